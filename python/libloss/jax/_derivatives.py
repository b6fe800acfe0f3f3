"""Reverse-mode derivatives. The forward pass also gives the gradient, for backward to weigh."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from libloss.jax._ffi import Arrays, Call


def differentiable(call: Call, arrays: Arrays) -> Array:
    # Under shard_map a result varies between devices as any argument does. JAX cannot know that of
    # a foreign call, so it is told by adding zeros, which XLA removes again.
    zeros = (jnp.zeros_like(array, bool, shape=()) for array in arrays.values())
    zero = functools.reduce(jnp.logical_or, zeros)
    arrays = {name: array + zero.astype(array.dtype) for name, array in arrays.items()}
    axis = call.axis if call.is_unreduced and "per_row" in call.traits else None
    types = {name: array.dtype for name, array in arrays.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    is_coupled = call.is_unreduced and axis is None and call.settings.get("activation") == "softmax"

    @jax.custom_vjp
    def value(arrays: Arrays) -> Array:
        return _like(call.run(arrays, ())[0], arrays["prediction"], ())

    def forward(primals: dict[str, Any]) -> tuple[Array, Arrays]:
        arrays = {name: primal.value for name, primal in primals.items()}
        varied = [
            n for n, p in primals.items() if p.perturbed and jnp.issubdtype(types[n], jnp.floating)
        ]
        terms, gradients = _with_gradients(call, varied, arrays)
        return terms, (arrays | {"terms": terms} if is_coupled and gradients else gradients)

    def backward(gradients: Arrays, upstream: Any) -> tuple[dict[str, Array | None]]:
        cotangents: dict[str, Array | None] = dict.fromkeys(types)
        if isinstance(upstream, Array) and "terms" in gradients:
            gradient = _through_a_softmax(call, gradients, upstream)
            cotangents["prediction"] = gradient.astype(types["prediction"])
        elif isinstance(upstream, Array):  # and not a symbolic zero
            weight = upstream if axis is None else jnp.expand_dims(upstream, axis)
            for name, gradient in gradients.items():
                # A term that the caller masks has no gradient, even if its data is NaN.
                product = jnp.where(weight == 0, 0, weight * gradient.astype(weight.dtype))
                cotangents[name] = product.astype(types[name]).reshape(shapes[name])
        return (cotangents,)

    value.defvjp(forward, backward, symbolic_zeros=True)
    return value(arrays)


def _with_gradients(call: Call, varied: list[str], arrays: Arrays) -> tuple[Array, Arrays]:
    is_residual = "residual" in call.traits and not call.settings.get("labels")
    outputs = {"prediction": "gradient"}
    if is_residual or "between_logits" in call.traits:
        outputs["target"] = "gradient" if is_residual else "target_gradient"
    for name in varied:
        if name not in outputs:
            raise NotImplementedError(
                f"libloss.jax.{call.loss} has no derivative by {name}; "
                "if that is a constant, pass it through jax.lax.stop_gradient"
            )
    wanted = tuple(sorted({outputs[name] for name in varied}))
    value, *results = _once_differentiable(call, wanted, arrays)
    gradients = {name: results[wanted.index(outputs[name])] for name in varied}
    if is_residual and "target" in gradients:
        gradients["target"] = -gradients["target"]
    prediction = arrays["prediction"]
    return _like(value, prediction, ()), {n: _like(g, prediction) for n, g in gradients.items()}


def _through_a_softmax(call: Call, kept: Arrays, upstream: Array) -> Array:
    """Each term depends on its whole row, so the upstream gradient weighs a second pass."""
    arrays, axis = dict(kept), call.axis
    # Reading the terms also keeps XLA from dropping the first pass, which checks the labels.
    upstream = jnp.where(jnp.isnan(arrays.pop("terms")) & (upstream != 0), jnp.nan, upstream)
    prediction, target = arrays["prediction"], arrays["target"]
    rows = call.row_shape(prediction.shape)
    settings = call.settings | {"reduction": "sum"}
    ignored = arrays.pop("ignore_index", settings.pop("ignore_index", None))

    def by_row(array: Array) -> Array:
        return jnp.expand_dims(array.reshape(rows), axis)

    weight = arrays.get("sample_weight", jnp.ones(())).astype(upstream.dtype)
    weight = jnp.broadcast_to(by_row(weight) if weight.shape == rows else weight, upstream.shape)
    if settings.pop("labels", False) or target.size != prediction.size:
        labels = target.reshape(rows).astype(int)
        arrays["target"] = jax.nn.one_hot(labels, prediction.shape[axis], axis=axis)
        if ignored is not None:
            weight = jnp.where(by_row(labels) == jnp.asarray(ignored, int), 0, weight)
    weight = jnp.where(weight == 0, 0, weight * upstream)
    is_finite = jnp.isfinite(weight).all(axis, keepdims=True)
    arrays["sample_weight"] = jnp.where(is_finite, weight, 0)
    gradient = _once_differentiable(Call(call.loss, settings), ("gradient",), arrays)[1]
    return _like(jnp.where(is_finite, gradient, jnp.nan), prediction)


def _like(result: Array, argument: Array, shape: tuple[()] | None = None) -> Array:
    """The result, varying between devices as the argument does, and without `shape` sharded so."""
    return result + jnp.zeros_like(argument, result.dtype, shape=shape)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _once_differentiable(call: Call, wanted: tuple[str, ...], arrays: Arrays) -> list[Array]:
    return call.run(arrays, wanted)


@_once_differentiable.defjvp
def _refuse(call: Call, *_: Any) -> Any:
    raise NotImplementedError(
        f"libloss.jax.{call.loss} has no second derivative; libloss.{call.loss}(hess=True) has"
    )
