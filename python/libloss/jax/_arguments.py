"""From a user's arguments to a call: what is static, what is traced, and what is refused."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from libloss import _core
from libloss._convert import refusal, to_floating, to_values
from libloss.jax._derivatives import differentiable
from libloss.jax._ffi import Arrays, Call

_SETTINGS = {"activation", "axis", "dtype", "labels", "log_target", "reduction"}
_OPTIONS = _SETTINGS.union(*(loss.options for loss in _core.catalogue.values()))
_NUMBERS = _OPTIONS - {"class_weight", "entropy_weight", "sample_weight"}
_READABLE = {"bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32", "float64"}


def evaluate(loss: str, given: dict[str, Any], options: dict[str, Any]) -> Array:
    settings = {}
    for name, option in options.items():
        if name not in _OPTIONS:
            reason = "is no option of libloss.jax, whose functions return the value alone"
            raise refusal(TypeError, name, reason)
        if name in _SETTINGS or (np.isscalar(option) and name in _NUMBERS):
            settings[name] = option
        elif option is not None:
            given[name] = option

    arrays = {name: _as_array(value, name) for name, value in given.items()}
    if not jnp.issubdtype(arrays["prediction"].dtype, jnp.floating):
        if "cross_entropy" in _core.catalogue[loss].traits and "target" in given:
            _refuse_a_swap(given["target"], arrays["target"])
        arrays["prediction"] = arrays["prediction"].astype(float)
    result: Array = _run(loss, tuple(settings.items()), arrays)
    return result


def _as_array(value: Any, name: str) -> Array:
    traced = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value))
    array = (
        value
        if isinstance(value, Array)
        else jnp.asarray(value if traced else to_values(value, name))
    )
    if array.dtype.name in _READABLE:
        return array
    if jnp.issubdtype(array.dtype, jnp.complexfloating):
        raise refusal(TypeError, name, f"must hold real numbers, not {array.dtype}")
    if jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize < 4:
        return array.astype(np.int32)
    return array.astype(np.float32 if array.dtype.itemsize < 4 else float)


def _refuse_a_swap(given: Any, target: Array) -> None:
    """Traced floats cannot be seen, and count as fractions."""
    if jnp.issubdtype(target.dtype, jnp.floating):
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        to_floating(0, "prediction", 0.5 if traced else given)


def _rehearse(loss: str, settings: dict[str, Any], arrays: Arrays) -> None:
    """The NumPy function refuses bad shapes and options while JAX traces, and not when it runs."""
    stand_ins = {name: np.broadcast_to(np.ones((), a.dtype), a.shape) for name, a in arrays.items()}
    for name in arrays.keys() - {"prediction", "target"}:
        if not arrays[name].ndim:  # a traced number is checked when it has a value
            if name == "ignore_index" and arrays[name].dtype.kind != "i":
                raise refusal(TypeError, name, f"must be an integer, not {arrays[name].dtype}")
            del stand_ins[name]
    if settings.get("divisor") == 0:  # which is valid if the sum turns out to be 0
        if settings.get("reduction") in ("sum", "none"):
            raise refusal(ValueError, "divisor", "is 0, but only a mean has one")
        settings = settings | {"divisor": 1}
    try:
        first = [stand_ins.pop(name) for name in ("prediction", "target") if name in stand_ins]
        _core.evaluate(loss, *first, settings | stand_ins, value=False, grad=False, threads=1)
    except ValueError as error:
        if getattr(error, "status", None) != 2:  # the stand-ins need not be valid data
            raise


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(loss: str, given: tuple[tuple[str, Any], ...], arrays: Arrays) -> Array:
    settings = dict(given)
    _rehearse(loss, settings, arrays)
    dtype = settings.pop("dtype", None)
    call = Call(loss, {name: value for name, value in settings.items() if value is not None})
    result = differentiable(call, arrays)
    return result if dtype is None else result.astype(dtype)
