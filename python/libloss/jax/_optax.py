"""CTC with optax's arguments, which mark padding where libloss counts lengths."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from libloss._convert import refusal
from libloss.jax._arguments import as_array, rehearse
from libloss.jax._derivatives import differentiable, like
from libloss.jax._description import JOBS
from libloss.jax._ffi import Arrays, Call


def ctc_loss(
    logits: Any,
    logit_paddings: Any,
    labels: Any,
    label_paddings: Any,
    *,
    blank_id: int = 0,
    zero_infinity: bool = False,
) -> Array:
    """Each sequence's CTC loss, with the arguments of `optax.ctc_loss`.

    `ctc` defines the loss. A sequence that cannot spell its labels has a loss of inf and a gradient
    of 0, so there is no `log_epsilon`. Padding may lie anywhere in a sequence.

    Parameters
    ----------
    logits : array of shape (sequences, frames, classes)
        The logits of the classes at each frame.
    logit_paddings : array of shape (sequences, frames)
        1 at each frame to leave out, and otherwise 0.
    labels : array of shape (sequences, labels)
        Each sequence's labels.
    label_paddings : array of shape (sequences, labels)
        1 at each label to leave out, and otherwise 0.
    blank_id : int, default 0
        The class of the blank.
    zero_infinity : bool, default False
        Whether a sequence that cannot spell its labels has a loss of 0 instead of inf.

    Returns
    -------
    jax.Array of shape (sequences,)
        The losses, which are differentiable with respect to the logits.

    Examples
    --------
    >>> logits, labels = np.zeros((1, 2, 2)), np.array([[1]])
    >>> losses = libloss.jax.ctc_loss(logits, np.zeros((1, 2)), labels, np.zeros((1, 1)))
    >>> print(f"{losses[0]:.4f}")
    0.2877
    """
    logits, labels = as_array(logits, "logits"), as_array(labels, "labels")
    for name, array, axes in ("logits", logits, 3), ("labels", labels, 2):
        if array.ndim != axes:
            raise refusal(ValueError, name, f"must have {axes} dimensions, not {array.ndim}")
    skips_frame = _as_mask(logit_paddings, "logit_paddings", logits.shape[:2])
    skips_label = _as_mask(label_paddings, "label_paddings", labels.shape)
    return _padded_ctc(logits, skips_frame, labels, skips_label, blank_id, zero_infinity)


def _as_mask(paddings: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_array(paddings, name)
    if array.shape != shape:
        raise refusal(ValueError, name, f"has shape {array.shape}, but must have {shape}")
    return array.astype(bool)


def _reordered(sequences: Array, order: Array) -> Array:
    return jnp.take_along_axis(sequences, jnp.expand_dims(order, range(2, sequences.ndim)), 1)


def _padding_last(skips: Array) -> Array:
    return jnp.argsort(skips, axis=1, stable=True)


class _PaddedCall(Call):
    """Padding before a frame that counts is rare, and moving it costs a copy of the logits. The
    choice lies below the derivative, so that XLA can scale the gradient in place."""

    def run(self, arrays: Arrays, outputs: tuple[str, ...]) -> list[Array]:
        rest, run = dict(arrays), super().run
        skips, logits = rest.pop("skips"), rest.pop("prediction")

        def on(logits: Array) -> list[Array]:
            results = run(rest | {"prediction": logits}, outputs)
            return [like(result, logits, ()) for result in results]

        def without_gaps(logits: Array) -> list[Array]:
            order = _padding_last(skips)
            terms, *gradients = on(_reordered(logits, order))
            return [terms, *(_reordered(each, order.argsort(1)) for each in gradients)]

        has_gaps = (skips[:, :-1] & ~skips[:, 1:]).any()
        results: list[Array] = jax.lax.cond(has_gaps, without_gaps, on, logits)
        return results


@functools.partial(jax.jit, static_argnums=(4, 5))
def _padded_ctc(
    logits: Array,
    skips_frame: Array,
    labels: Array,
    skips_label: Array,
    blank: int,
    zero_infinity: bool,
) -> Array:
    arrays = {
        "prediction": logits.astype(jnp.result_type(logits, float)),
        "targets": _reordered(labels, _padding_last(skips_label)),
        "input_lengths": (~skips_frame).sum(1, jnp.int32),
        "target_lengths": (~skips_label).sum(1, jnp.int32),
    }
    settings: dict[str, Any] = {"from_logits": True, "batch_first": True, "reduction": "none"}
    settings |= {"blank": blank, "zero_infinity": zero_infinity}
    rehearse(JOBS["ctc"], settings, arrays)
    call = _PaddedCall("ctc_loss", JOBS["ctc"], {}).with_settings(**settings)
    return differentiable(call, arrays | {"skips": skips_frame})
