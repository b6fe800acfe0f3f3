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
from libloss.jax._description import CATALOGUE, Job
from libloss.jax._ffi import Arrays, Call

Settings = tuple[tuple[str, Any], ...]  # which jit can hash

# The options that jobs share, beside the fields of their own.
_SETTINGS = {"log_target", "reduction"}
WEIGHTS = {"class_weight", "entropy_weight", "sample_weight"}
_NUMBERS = set().union(*(loss.options for loss in _core.catalogue.values())) - _SETTINGS - WEIGHTS
_READABLE = {"bool", "uint8", "int32", "int64", "bfloat16", "float16", "float32", "float64"}


def evaluate(name: str, job: Job, given: dict[str, Any], options: dict[str, Any]) -> Array:
    """`given` holds the arguments that are arrays in every call."""
    settings, arrays = split(job, given, options)
    first = job.inputs[0]
    if not jnp.issubdtype(arrays[first].dtype, jnp.floating):
        if job is CATALOGUE and "cross_entropy" in _core.catalogue[name].traits:
            _refuse_a_swap(given["target"], arrays["target"])
        arrays[first] = arrays[first].astype(float)
    loss = [("loss", name)] if job is CATALOGUE else []
    result: Array = _run(name, job, (*settings, *loss), arrays)
    return result


def split(job: Job, given: dict[str, Any], options: dict[str, Any]) -> tuple[Settings, Arrays]:
    """The options that are static, and the arrays with the other options."""
    settings, values = {}, dict(given)
    for name, option in options.items():
        is_number = name in _NUMBERS or name in job.numbers
        is_setting = name in _SETTINGS or (name in job.settings and name != "loss")
        if is_setting or (is_number and np.isscalar(option)):
            settings[name] = option
        elif not (is_number or name in WEIGHTS):
            reason = "is no option of this function in libloss.jax"
            raise refusal(TypeError, name, reason)
        elif option is not None:
            values[name] = option
    return tuple(settings.items()), {name: as_array(value, name) for name, value in values.items()}


def holds_arrays(value: Any) -> bool:
    """Of JAX's, which may be traced."""
    return any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value))


def as_array(value: Any, name: str) -> Array:
    array = (
        value
        if isinstance(value, Array)
        else jnp.asarray(value if holds_arrays(value) else to_values(value, name))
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


def stand_in(shape: tuple[int, ...], dtype: Any) -> Any:
    """An array that takes no memory."""
    return np.broadcast_to(np.ones((), dtype), shape)


def rehearse(job: Job, settings: dict[str, Any], arrays: dict[str, Any]) -> None:
    """The NumPy function refuses bad shapes and options while JAX traces, and not when it runs."""
    stand_ins = {name: stand_in(a.shape, a.dtype) for name, a in arrays.items()}
    for name in arrays.keys() - job.inputs:
        if not arrays[name].ndim:  # a traced number is checked when it has a value
            if name == "ignore_index" and arrays[name].dtype.kind != "i":
                raise refusal(TypeError, name, f"must be an integer, not {arrays[name].dtype}")
            del stand_ins[name]
    if settings.get("divisor") == 0:  # which is valid if the sum turns out to be 0
        if settings.get("reduction") in ("sum", "none"):
            raise refusal(ValueError, "divisor", "is 0, but only a mean has one")
        settings = settings | {"divisor": 1}
    try:
        getattr(_core, job.name)(settings | stand_ins | job.without_outputs, threads=1)
    except ValueError as error:
        if getattr(error, "status", None) != 2:  # the stand-ins need not be valid data
            raise


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _run(name: str, job: Job, given: Settings, arrays: Arrays) -> Array:
    settings = dict(given)
    rehearse(job, settings, arrays)
    dtype = settings.pop("dtype", None)
    result = differentiable(Call(name, job, {}).with_settings(**settings), arrays)
    return result if dtype is None else result.astype(dtype)
