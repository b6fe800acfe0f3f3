"""Fast, accurate loss functions and their derivatives on the CPU.

    result = libloss.softmax_cross_entropy(logits, labels)
    result.value, result.grad

Every loss takes (prediction, target) and these options:

reduction       "mean" (by the terms' total weight), "batchmean" (by the rows'), "sum" or "none"
divisor         what a mean divides by instead
sample_weight   per row or, for a loss with a term per element, per element
class_weight    per class
ignore_index    a label whose rows have weight 0
axis            where the classes, or a sample's outputs, lie; -1 by default
labels          whether the target holds class labels; by default the loss and the shape tell
value, grad     False skips that output
hess            True adds the Hessian's diagonal
direction       makes `hess` the whole Hessian times this array
gradient_scale  multiplies the derivatives
out, hess_out   buffers for the derivatives; `out` may be the prediction itself
dtype           of new output arrays; the prediction's by default
threads         get_num_threads() by default

Bad input raises ValueError or TypeError.
"""

from pathlib import Path

from libloss import _core, _threads, boosting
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

_threads.follow_limits()


def get_include() -> str:
    """The directory of loss.h, for extensions that call the C API."""
    return str(Path(_core.__file__).with_name("include"))


def get_lib() -> str:
    """The directory of the shared library, for -L and -rpath beside -lloss."""
    return str(Path(_core.__file__).with_name("lib"))
