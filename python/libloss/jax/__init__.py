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
from libloss.jax._description import CATALOGUE
from libloss.jax._head import linear_cross_entropy
from libloss.jax._jobs import (
    cosine_embedding,
    ctc,
    dice,
    gaussian_nll,
    ms_ssim,
    ssim,
    triplet_margin,
)
from libloss.jax._optax import ctc_loss

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Array]: ...


def _function(name: str) -> Callable[..., Array]:
    def of_pair(prediction: Any, target: Any, **options: Any) -> Array:
        return evaluate(name, CATALOGUE, {"prediction": prediction, "target": target}, options)

    def of_one(prediction: Any, **options: Any) -> Array:
        return evaluate(name, CATALOGUE, {"prediction": prediction}, options)

    function: Callable[..., Array] = of_one if "targetless" in catalogue[name].traits else of_pair
    function.__name__ = function.__qualname__ = name
    function.__doc__ = getattr(libloss, name, libloss).__doc__
    return function


_NAMED = sorted(name for name, loss in catalogue.items() if "unnamed" not in loss.traits)
globals().update({name: _function(name) for name in _NAMED})

__all__ = [
    "cosine_embedding",
    "ctc",
    "ctc_loss",
    "dice",
    "gaussian_nll",
    "linear_cross_entropy",
    "ms_ssim",
    "ssim",
    "triplet_margin",
]
__all__ += _NAMED
