"""A function with a vmap rule of its own that also has reverse-mode derivatives.

Under grad(vmap(f)), JAX maps the derivative of a custom_vjp: each example then has its own gradient
by an argument that all share, and those are summed afterwards. A primitive's rule comes before the
derivative instead. jax.custom_batching would do the same, but has no reverse mode.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from libloss.jax._ffi import Arrays, Call

Function = Callable[[Call, Arrays], Array]
Rule = Callable[[Call, Arrays, set[str]], Array]


def with_vmap_rule(name: str, function: Function, rule: Rule) -> Function:
    """The rule also gets the names of the arrays that are mapped, each along its first axis."""
    primitive = Primitive(name)

    def evaluate(*values: Array, call: Call, names: tuple[str, ...]) -> Array:
        return function(call, dict(zip(names, values, strict=True)))

    def result_type(*types: Any, **static: Any) -> Any:
        return jax.make_jaxpr(lambda *values: evaluate(*values, **static))(*types).out_avals[0]

    def derive(values: Any, tangents: Any, *, call: Call, names: tuple[str, ...]) -> Any:
        arrays = dict(zip(names, values, strict=True))
        varied = {n: t for n, t in zip(names, tangents, strict=True) if type(t) is not ad.Zero}
        point = {name: arrays[name] for name in varied}
        return jax.jvp(lambda point: function(call, arrays | point), (point,), (varied,))

    def map_over(values: Any, axes: Any, *, call: Call, names: tuple[str, ...]) -> Any:
        arrays = dict(zip(names, values, strict=True))
        mapped = {name: axis for name, axis in zip(names, axes, strict=True) if axis is not None}
        arrays |= {name: jnp.moveaxis(arrays[name], axis, 0) for name, axis in mapped.items()}
        return rule(call, arrays, set(mapped)), 0

    primitive.def_impl(evaluate)
    primitive.def_abstract_eval(result_type)
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate, multiple_results=False))
    ad.primitive_jvps[primitive] = derive
    batching.primitive_batchers[primitive] = map_over
    return lambda call, arrays: primitive.bind(*arrays.values(), call=call, names=tuple(arrays))
