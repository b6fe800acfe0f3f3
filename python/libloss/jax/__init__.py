"""The losses of libloss for JAX on the CPU, under jit, grad and vmap.

    value, gradient = jax.value_and_grad(libloss.jax.softmax_cross_entropy)(logits, labels)

Each has the name and the options of the NumPy function, and returns the value alone, or the terms
with reduction="none". docs/jax.md has the details.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import libloss
from libloss._core import catalogue
from libloss._extras import require

require("jax")

from jax import Array

from libloss.jax._arguments import evaluate

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Array]: ...


def _function(name: str) -> Callable[..., Array]:
    def of_pair(prediction: Any, target: Any, **options: Any) -> Array:
        return evaluate(name, {"prediction": prediction, "target": target}, options)

    def of_one(prediction: Any, **options: Any) -> Array:
        return evaluate(name, {"prediction": prediction}, options)

    function: Callable[..., Array] = of_one if "targetless" in catalogue[name].traits else of_pair
    function.__name__ = function.__qualname__ = name
    function.__doc__ = getattr(libloss, name, libloss).__doc__
    return function


__all__ = sorted(name for name, loss in catalogue.items() if "unnamed" not in loss.traits)
globals().update({name: _function(name) for name in __all__})
