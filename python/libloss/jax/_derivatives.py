"""Reverse-mode derivatives. The forward pass also gives the gradient, for backward to weigh."""

import functools
from collections.abc import Callable, Set
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from libloss.jax._description import CATALOGUE
from libloss.jax._ffi import Arrays, Call

# For terms whose gradients overlap, and so cannot be weighed afterwards. It takes the call, its
# arrays, the names of those that vary, the terms and the upstream gradient.
SecondPass = Callable[[Call, Arrays, list[str], Array, Array], Arrays]


def differentiable(
    call: Call, arrays: Arrays, second_pass: SecondPass | None = None, apart: Set[str] = frozenset()
) -> Array:
    """`apart` names the arrays whose gradients do not overlap, and so need no second pass."""
    # Under shard_map a result varies between devices as any argument does. JAX cannot know that of
    # a foreign call, so it is told by adding zeros, which XLA removes again.
    zeros = (jnp.zeros_like(array, bool, shape=()) for array in arrays.values())
    zero = functools.reduce(jnp.logical_or, zeros)
    arrays = {name: array + zero.astype(array.dtype) for name, array in arrays.items()}
    types = {name: array.dtype for name, array in arrays.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    first = call.job.inputs[0]
    within = call.axes_within_a_term(len(shapes[first])) if call.is_unreduced else ()
    if call.is_unreduced and not within and call.settings.get("activation") == "softmax":
        second_pass = _through_a_softmax

    @jax.custom_vjp
    def value(arrays: Arrays) -> Array:
        return like(call.run(arrays, ())[0], arrays[first], ())

    def forward(primals: dict[str, Any]) -> tuple[Array, Any]:
        arrays = {name: primal.value for name, primal in primals.items()}
        varied = [
            n for n, p in primals.items() if p.perturbed and jnp.issubdtype(types[n], jnp.floating)
        ]
        if second_pass is None or set(varied) <= apart:
            return with_gradients(call, varied, arrays)
        _gradient_outputs(call, varied)
        terms, _ = with_gradients(call, [], arrays)
        return terms, (arrays, dict.fromkeys(varied), terms)

    def backward(kept: Any, upstream: Any) -> tuple[dict[str, Array | None]]:
        if not isinstance(upstream, Array):  # but a symbolic zero
            gradients = {}
        elif second_pass is None or isinstance(kept, dict):
            weight = jnp.expand_dims(upstream, within)
            # A term that the caller masks has no gradient, even if its data is NaN.
            gradients = {
                name: jnp.where(weight == 0, 0, weight * gradient.astype(weight.dtype))
                for name, gradient in kept.items()
            }
        else:
            arrays, varied, terms = kept
            gradients = second_pass(call, arrays, [*varied], terms, upstream) if varied else {}
        cotangents = {n: _summed_to(g, shapes[n]).astype(types[n]) for n, g in gradients.items()}
        return (dict.fromkeys(types) | cotangents,)

    value.defvjp(forward, backward, symbolic_zeros=True)
    return value(arrays)


def _is_residual(call: Call) -> bool:
    return "residual" in call.traits and not call.settings.get("labels")


def _gradient_outputs(call: Call, varied: list[str]) -> dict[str, str]:
    """For each array that varies, the job's output that holds the gradient by it."""
    outputs = dict(call.job.gradients)
    if _is_residual(call):
        outputs["target"] = "gradient"  # but for its sign
    elif call.job is CATALOGUE and "between_logits" not in call.traits:
        del outputs["target"]
    for name in varied:
        if name not in outputs:
            raise NotImplementedError(
                f"libloss.jax.{call.name} has no derivative by {name}; "
                "if that is a constant, pass it through jax.lax.stop_gradient"
            )
    return {name: outputs[name] for name in varied}


def with_gradients(call: Call, varied: list[str], arrays: Arrays) -> tuple[Array, Arrays]:
    """The value or the terms, and the gradients of their sum by the arrays that vary."""
    outputs = _gradient_outputs(call, varied)
    wanted = tuple(sorted(set(outputs.values())))
    value, *results = _once_differentiable(call, wanted, arrays)
    gradients = {
        name: like(results[wanted.index(output)], call.gradient_template(arrays, output))
        for name, output in outputs.items()
    }
    if _is_residual(call) and "target" in gradients:
        gradients["target"] = -gradients["target"]
    return like(value, arrays[call.job.inputs[0]], ()), gradients


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """An array that terms share has lengths of 1, or lacks the last axes."""
    if gradient.shape != shape:
        shared = [d for d in range(gradient.ndim) if d >= len(shape) or shape[d] == 1]
        gradient = gradient.sum(shared)
    return gradient.reshape(shape)


def is_ignored(labels: Array, index: Any) -> Array:
    """Without x64, an index that the library takes may be beyond every integer of JAX's."""
    labels = labels.astype(int)
    limits = jnp.iinfo(labels.dtype)
    if index is None or not (isinstance(index, Array) or limits.min <= index <= limits.max):
        return jnp.zeros_like(labels, bool)
    return labels == jnp.asarray(index, int)


def _through_a_softmax(
    call: Call, kept: Arrays, varied: list[str], terms: Array, upstream: Array
) -> Arrays:
    """Each term depends on its whole row, so the upstream gradient weighs a second pass."""
    arrays, axis = dict(kept), call.axis
    # Reading the terms also keeps XLA from dropping the first pass, which checks the labels.
    upstream = jnp.where(jnp.isnan(terms) & (upstream != 0), jnp.nan, upstream)
    prediction, target = arrays["prediction"], arrays["target"]
    rows = call.row_shape(prediction.shape)
    ignored = arrays.pop("ignore_index", call.settings.get("ignore_index"))

    def by_row(array: Array) -> Array:
        return jnp.expand_dims(array.reshape(rows), axis)

    weight = arrays.get("sample_weight", jnp.ones(())).astype(upstream.dtype)
    weight = jnp.broadcast_to(by_row(weight) if weight.shape == rows else weight, upstream.shape)
    if call.settings.get("labels") or target.size != prediction.size:
        labels = target.reshape(rows).astype(int)
        arrays["target"] = jax.nn.one_hot(labels, prediction.shape[axis], axis=axis)
        weight = jnp.where(is_ignored(by_row(labels), ignored), 0, weight)
    weight = jnp.where(weight == 0, 0, weight * upstream)
    is_finite = jnp.isfinite(weight).all(axis, keepdims=True)
    arrays["sample_weight"] = jnp.where(is_finite, weight, 0)
    summed = call.with_settings(reduction="sum", ignore_index=None, labels=None)
    _, gradients = with_gradients(summed, varied, arrays)
    return {"prediction": jnp.where(is_finite, gradients["prediction"], jnp.nan)}


def like(result: Array, argument: Array, shape: tuple[()] | None = None) -> Array:
    """The result, varying between devices as the argument does, and without `shape` sharded so."""
    return result + jnp.zeros_like(argument, result.dtype, shape=shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _once_differentiable(call: Call, wanted: tuple[str, ...], arrays: Arrays) -> list[Array]:
    return call.run(arrays, wanted)


@_once_differentiable.defjvp
def _refuse(call: Call, *_: Any) -> Any:
    has_one = call.job is CATALOGUE and "first_order" not in call.traits
    advice = f"; libloss.{call.name}(hess=True) has" if has_one else ""
    raise NotImplementedError(f"libloss.jax.{call.name} has no second derivative{advice}")
