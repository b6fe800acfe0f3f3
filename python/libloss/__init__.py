"""Fast, accurate loss functions and their derivatives on the CPU.

Most losses take a prediction and a target, and return the value and the gradient:

>>> import numpy as np
>>> import libloss
>>> value, grad = libloss.mse(np.array([1.0, 3.0]), np.array([1.0, 1.0]))
>>> print(value, grad)
2.0 [0. 2.]

A row is one sample's classes or outputs. A loss has a term for each row or for each element, and
its value is by default their weighted mean. Bad input raises ValueError or TypeError.

Each function's help lists its options, and its examples assume the two imports above. For other
frameworks there are `libloss.torch`, `libloss.jax`, `libloss.sklearn`, `libloss.transformers` and
`libloss.boosting`.
"""

from pathlib import Path

from libloss import _core, _results, _threads, boosting
from libloss._activations import (
    log_softmax,
    log_softmax_backward,
    sigmoid,
    sigmoid_backward,
    softmax,
    softmax_backward,
)
from libloss._core import (
    CosineResult,
    CTCResult,
    DiceResult,
    GaussianResult,
    LinearResult,
    Result,
    SSIMResult,
    TripletResult,
    get_num_threads,
    isa,
)
from libloss._distributions import (
    entropy,
    js_divergence_with_logits,
    multi_margin,
    reverse_kl_divergence_with_logits,
    softmax_focal,
    squared_multi_margin,
)
from libloss._features import LinearData
from libloss._linear import linear, linear_predict
from libloss._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    categorical_cross_entropy,
    gamma,
    half_squared_error,
    hinge,
    huber,
    kl_divergence,
    kl_divergence_with_logits,
    l1,
    log_cosh,
    mse,
    negative_binomial,
    nll,
    poisson,
    quantile,
    shard_finish,
    shard_scan,
    sigmoid_focal,
    softmax_cross_entropy,
    squared_hinge,
    tweedie,
)
from libloss._overlap import dice, dice_scan
from libloss._pairs import cosine_embedding, gaussian_nll, triplet_margin
from libloss._sequences import ctc
from libloss._ssim import ms_ssim, ssim
from libloss.fitting import (
    ConvergenceWarning,
    FitResult,
    Partition,
    PathResult,
    fit,
    fit_partitions,
    fit_path,
)

__all__ = [
    "CTCResult",
    "ConvergenceWarning",
    "CosineResult",
    "DiceResult",
    "FitResult",
    "GaussianResult",
    "LinearData",
    "LinearResult",
    "Partition",
    "PathResult",
    "Result",
    "SSIMResult",
    "TripletResult",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "boosting",
    "categorical_cross_entropy",
    "cosine_embedding",
    "ctc",
    "dice",
    "dice_scan",
    "entropy",
    "fit",
    "fit_partitions",
    "fit_path",
    "gamma",
    "gaussian_nll",
    "get_include",
    "get_lib",
    "get_num_threads",
    "half_squared_error",
    "hinge",
    "huber",
    "isa",
    "js_divergence_with_logits",
    "kl_divergence",
    "kl_divergence_with_logits",
    "l1",
    "linear",
    "linear_predict",
    "log_cosh",
    "log_softmax",
    "log_softmax_backward",
    "ms_ssim",
    "mse",
    "multi_margin",
    "negative_binomial",
    "nll",
    "poisson",
    "quantile",
    "reverse_kl_divergence_with_logits",
    "shard_finish",
    "shard_scan",
    "sigmoid",
    "sigmoid_backward",
    "sigmoid_focal",
    "softmax",
    "softmax_backward",
    "softmax_cross_entropy",
    "softmax_focal",
    "squared_hinge",
    "squared_multi_margin",
    "ssim",
    "triplet_margin",
    "tweedie",
]
__version__ = _core.version

_results.document()
_threads.follow_limits()


def get_include() -> str:
    """The directory of loss.h in an installed package, for extensions that call the C API.

    Returns
    -------
    str
        The path to give the compiler after -I.

    Examples
    --------
    >>> libloss.get_include().endswith("include")
    True
    """
    return str(Path(_core.__file__).with_name("include"))


def get_lib() -> str:
    """The directory of the shared library in an installed package.

    Returns
    -------
    str
        The path to give the linker after -L and -rpath, beside -lloss.

    Examples
    --------
    >>> libloss.get_lib().endswith("lib")
    True
    """
    return str(Path(_core.__file__).with_name("lib"))
