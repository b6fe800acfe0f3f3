"""The losses of libloss for JAX on the CPU, under jit, grad and vmap.

Each has the name and the arguments of the NumPy function, and returns the value alone. Weights and
numeric options may be traced, and the other options are static. There are no second derivatives,
and no forward mode.

The examples assume `import jax`, `import numpy as np` and `import libloss.jax`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from libloss._core import catalogue
from libloss._extras import require

require("jax")

from jax import Array

from libloss.jax._arguments import evaluate
from libloss.jax._description import CATALOGUE
from libloss.jax._docs import as_in_numpy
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
    variables = "the prediction"
    if "between_logits" in catalogue[name].traits:
        variables += " and the target"
    elif "residual" in catalogue[name].traits:
        variables += " and, without an activation or\n    labels, the target"
    return as_in_numpy(variables)(function)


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
