"""CTC with optax's arguments, which mark padding where libloss counts lengths."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from libloss._convert import refusal
from libloss.jax._arguments import as_array
from libloss.jax._jobs import ctc


def ctc_loss(
    logits: Any,
    logit_paddings: Any,
    labels: Any,
    label_paddings: Any,
    *,
    blank_id: int = 0,
    zero_infinity: bool = False,
) -> Array:
    """Each sequence's CTC loss, in place of `optax.ctc_loss`.

    The logits are (sequences, frames, classes), and the labels (sequences, labels). A padding is 1
    at each frame or label to leave out, and otherwise 0. A sequence that cannot spell its labels
    has a loss of inf, or 0 with `zero_infinity`, and a gradient of 0.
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


def _padding_last(sequences: Array, skips: Array) -> Array:
    order = jnp.argsort(skips, axis=1, stable=True)
    return jnp.take_along_axis(sequences, jnp.expand_dims(order, range(2, sequences.ndim)), 1)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _padded_ctc(
    logits: Array,
    skips_frame: Array,
    labels: Array,
    skips_label: Array,
    blank: int,
    zero_infinity: bool,
) -> Array:
    lengths = [(~skips).sum(1, jnp.int32) for skips in (skips_frame, skips_label)]
    labels = _padding_last(labels, skips_label)
    options = {"from_logits": True, "batch_first": True, "reduction": "none"}

    def loss(logits: Array) -> Array:
        return ctc(logits, labels, *lengths, blank=blank, zero_infinity=zero_infinity, **options)

    # Padding before a frame that counts is rare, and moving it costs a copy of the logits.
    has_gaps = (skips_frame[:, :-1] & ~skips_frame[:, 1:]).any()
    return jax.lax.cond(has_gaps, lambda z: loss(_padding_last(z, skips_frame)), loss, logits)
