"""Cross-entropy of a linear layer, whose logits never all exist at once."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from libloss._convert import refusal
from libloss.jax._arguments import WEIGHTS, Settings, rehearse, split, stand_in
from libloss.jax._derivatives import differentiable, is_ignored, with_gradients
from libloss.jax._description import CATALOGUE, JOBS
from libloss.jax._ffi import Arrays, Call, term_type
from libloss.jax._primitive import with_vmap_rule

_NAME = "linear_cross_entropy"
_ROW_WEIGHTS = "sample_weight", "entropy_weight"
_BY_ROW = "X", "target", *_ROW_WEIGHTS
_MODERATE_EXPONENT = 32  # of a weight, which leaves most of float32's range to the terms


def linear_cross_entropy(
    input: Any, kernel: Any, labels: Any, bias: Any = None, class_axis: int = -1, **options: Any
) -> Array:
    """A linear layer and its softmax cross-entropy, without holding all the logits.

    It equals `softmax_cross_entropy(input @ kernel + bias, labels, **options)`, and skips rows that
    are ignored or have no weight. To predict the next token, pass `input[..., :-1, :]` and
    `labels[..., 1:]`.

    Parameters
    ----------
    input : array of shape (..., features)
        The input of the layer, such as a model's last hidden states.
    kernel : array of shape (features, classes)
        The weight of the layer, as Flax's `Dense` stores it.
    labels : array of shape (...) or (..., classes)
        Each row's class number, or its probabilities of the classes.
    bias : array of shape (classes,), optional
        The bias of the layer.
    class_axis : int, default -1
        With 0, the kernel has the shape (classes, features), as a tied embedding does.
    **options
        The options of `softmax_cross_entropy`, except `axis` and `labels`.

    Returns
    -------
    jax.Array
        The loss, or with reduction="none" the terms. It is differentiable with respect to the
        input, the kernel and the bias.

    Examples
    --------
    >>> hidden, kernel = np.array([[1.0, 0.5]]), np.array([[2.0, 0.0], [0.0, 1.0]])
    >>> print(f"{libloss.jax.linear_cross_entropy(hidden, kernel, np.array([0])):.4f}")
    0.2014
    """
    if "axis" in options:
        raise refusal(
            TypeError, "axis", "does not apply: class_axis is the kernel's axis of classes"
        )
    if "shift" in options:
        reason = "is no option in JAX: for shift=1, pass input[..., :-1, :] and labels[..., 1:]"
        raise refusal(TypeError, "shift", reason)
    if class_axis not in (-2, -1, 0, 1):
        raise refusal(ValueError, "class_axis", f"must be 0 or -1, not {class_axis!r}")
    given = {"input": input, "kernel": kernel, "labels": labels}
    given |= {} if bias is None else {"bias": bias}
    result: Array = _run(int(class_axis) % 2, *split(CATALOGUE, given, options))
    return result


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(class_axis: int, given: Settings, arrays: Arrays) -> Array:
    settings, arrays = dict(given, loss="softmax_cross_entropy"), dict(arrays)
    input, kernel, labels = (arrays.pop(name) for name in ("input", "kernel", "labels"))
    bias = arrays.pop("bias", None)
    *rows, classes = logits_shape = _logits_shape(input, kernel, bias, class_axis)
    is_dense = _is_dense(labels, logits_shape)
    settings["labels"] = not is_dense
    dtype = _common_type(input, kernel, bias)
    logits = stand_in(logits_shape, dtype)
    rehearse(CATALOGUE, settings, {"prediction": logits, "target": labels, **arrays})

    count = math.prod(rows)
    for name in arrays.keys() & _ROW_WEIGHTS:
        arrays[name] = _for_each_row(arrays[name], name, logits_shape[:-1]).reshape(count)
    arrays["target"] = labels.reshape((count, classes) if is_dense else count)
    model = {"X": input.reshape(count, input.shape[-1]), "W": kernel, "bias": bias}
    arrays |= {name: array.astype(dtype) for name, array in model.items() if array is not None}

    result_type = settings.pop("dtype", None)
    transposed = ("W", "weight_gradient") if class_axis else ()
    # SciPy's BLAS would bring threads of its own, and finding it takes the GIL.
    call = Call(_NAME, JOBS["linear"], {"blas": False}, transposed).with_settings(**settings)
    result = _head(call, arrays).reshape(rows if call.is_unreduced else ())
    return result if result_type is None else result.astype(result_type)


def _logits_shape(
    input: Array, kernel: Array, bias: Array | None, class_axis: int
) -> tuple[int, ...]:
    if not input.ndim:
        raise refusal(ValueError, "input", "is a number, but must be (..., features)")
    if kernel.ndim != 2 or kernel.shape[1 - class_axis] != input.shape[-1]:
        reason = (
            f"has shape {kernel.shape}, but the input has shape {input.shape}; expected "
            "(features, classes), or (classes, features) with class_axis=0"
        )
        raise refusal(ValueError, "kernel", reason)
    classes = kernel.shape[class_axis]
    if bias is not None and bias.shape != (classes,):
        reason = f"has shape {bias.shape}, but the kernel has {classes} classes"
        raise refusal(ValueError, "bias", reason)
    return *input.shape[:-1], classes


def _is_dense(labels: Array, logits_shape: tuple[int, ...]) -> bool:
    rows = logits_shape[:-1]
    if labels.shape not in (rows, (*rows, 1), logits_shape):
        reason = (
            f"has shape {labels.shape}, but must have {rows}, or as probabilities {logits_shape}"
        )
        raise refusal(ValueError, "labels", reason)
    return labels.shape not in (rows, (*rows, 1))


def _for_each_row(weight: Array, name: str, rows: tuple[int, ...]) -> Array:
    if weight.shape[len(rows) :] not in ((), (1,)):
        raise refusal(ValueError, name, f"has shape {weight.shape}, but must have {rows}")
    return jnp.broadcast_to(weight.reshape(weight.shape[: len(rows)]), rows)


def _common_type(*model: Array | None) -> Any:
    """That of input @ kernel + bias, even if the caller has made promotion strict."""
    with jax.numpy_dtype_promotion("standard"):
        return jnp.result_type(float, *(array for array in model if array is not None))


def _weighted_pass(
    call: Call, kept: Arrays, varied: list[str], _terms: Array, upstream: Array
) -> Arrays:
    """The kernel's gradient sums over the rows, so the upstream gradient weighs a second pass."""
    arrays = {"sample_weight": jnp.ones_like(upstream)} | kept
    for name in arrays.keys() & _ROW_WEIGHTS:
        weight = arrays[name].astype(upstream.dtype)
        product = jnp.where(weight == 0, 0, weight * upstream)
        # The library refuses a weight that is not finite, so such a row's input becomes NaN.
        overflows = jnp.isfinite(weight) & ~jnp.isfinite(product)
        arrays[name] = jnp.where(overflows, 1, product)
        arrays["X"] = jnp.where(overflows[:, None], jnp.nan, arrays["X"])
    return with_gradients(call.with_settings(reduction="sum"), varied, arrays)[1]


def _one_head(call: Call, arrays: Arrays) -> Array:
    return differentiable(call, arrays, _weighted_pass if call.is_unreduced else None, {"X"})


def _mapped_head(call: Call, arrays: Arrays, mapped: set[str]) -> Array:
    """Examples that share a head become rows of one batch, which has one gradient by the kernel."""
    if not mapped <= {*_BY_ROW, *([] if call.is_unreduced else ["divisor"])}:
        axes = {name: 0 if name in mapped else None for name in arrays}
        return jax.vmap(functools.partial(_one_head, call), (axes,))(arrays)

    size = len(arrays[min(mapped)])
    arrays = {
        name: a
        if name in mapped or name not in (*_BY_ROW, "divisor")
        else jax.lax.broadcast(a, [size])
        for name, a in arrays.items()
    }
    if _divides_by_weights(call, arrays) and arrays.keys() & {"sample_weight", "class_weight"}:
        arrays |= _moderate_weights(call, arrays)
    batch = {
        name: jax.lax.collapse(a, 0, 2) if name in _BY_ROW else a for name, a in arrays.items()
    }
    if call.is_unreduced:
        return _head(call, batch).reshape(arrays["X"].shape[:2])
    batch.pop("divisor", None)
    terms = _head(call.with_settings(reduction="none", divisor=None), batch)
    return _reduce_each(call, arrays, terms.reshape(arrays["X"].shape[:2]))


_head = with_vmap_rule("libloss_head", _one_head, _mapped_head)


def _divides_by_weights(call: Call, arrays: Arrays) -> bool:
    is_mean = call.settings.get("reduction", "mean") in ("mean", "batchmean")
    return is_mean and "divisor" not in arrays.keys() | call.settings.keys()


def _moderating_scale(weights: Array) -> Array:
    """The power of 2 for the last axis, which is 1 unless its largest weight is extreme."""
    _, exponent = jnp.frexp(weights.max(-1, keepdims=True, initial=0))
    shift = exponent.clip(-_MODERATE_EXPONENT, _MODERATE_EXPONENT) - exponent
    return jnp.ldexp(jnp.ones_like(shift, weights.dtype), shift)


def _moderate_weights(call: Call, arrays: Arrays) -> Arrays:
    """A mean does not depend on its weights' scale, but its terms could leave their range."""
    dtype = term_type(arrays["X"])
    given = {"sample_weight": jnp.ones(arrays["X"].shape[:2])} | arrays
    weights = {name: given[name].astype(dtype) for name in given.keys() & WEIGHTS}
    if "class_weight" in weights:
        scale = _moderating_scale(jax.lax.stop_gradient(weights["class_weight"]))
        for name in weights.keys() - {"sample_weight"}:
            weights[name] *= scale[0]
    scale = _moderating_scale(_row_weights(call, arrays | weights))
    return weights | {name: weights[name] * scale for name in weights.keys() & _ROW_WEIGHTS}


def _reduce_each(call: Call, arrays: Arrays, terms: Array) -> Array:
    """The NLL of one class is minus its score. It divides, so that the library's checks apply."""
    reduction, sums = call.settings.get("reduction", "mean"), terms.sum(1)
    nll = Call(_NAME, CATALOGUE, {"loss": "nll", "reduction": reduction, "labels": True})

    def as_scores(terms: Array) -> Arrays:
        return {"prediction": -terms[..., None], "target": jnp.zeros_like(terms, np.int32)}

    def total_weight(weights: Array) -> Array:
        return nll.run(as_scores(weights) | {"sample_weight": weights}, ("total_weight",))[1]

    if "divisor" in arrays:
        divisor = arrays["divisor"]
    elif "divisor" in call.settings:
        divisor = jnp.full_like(sums, call.settings["divisor"])
    elif reduction == "sum":
        return sums
    else:
        divisor = jax.vmap(total_weight)(_row_weights(call, arrays))
        sums = jnp.where(divisor == 0, 0, sums)
    return jax.vmap(functools.partial(differentiable, nll))(as_scores(sums) | {"divisor": divisor})


def _row_weights(call: Call, arrays: Arrays) -> Array:
    """What each row counts as in a mean."""
    arrays = jax.lax.stop_gradient(arrays)
    x, target = arrays["X"], arrays["target"]
    dtype = term_type(x)
    weights = arrays.get("sample_weight", jnp.ones(x.shape[:2])).astype(dtype)
    of_class = None
    if "class_weight" in arrays and call.settings["labels"]:
        of_class = arrays["class_weight"].astype(dtype).take(target.astype(int), mode="clip")
    elif "class_weight" in arrays:
        mass = target.sum(-1, dtype)
        weighted = target.astype(dtype) @ arrays["class_weight"].astype(dtype)
        of_class = jnp.where(mass == 0, 1, weighted / mass)
    if of_class is not None:
        weights = jnp.where(weights == 0, 0, weights * of_class)
    if call.settings["labels"]:
        index = arrays.get("ignore_index", call.settings.get("ignore_index"))
        weights = jnp.where(is_ignored(target, index), 0, weights)
    return weights
