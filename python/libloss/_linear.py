"""Linear models: the loss and its derivatives by the model, in one pass over the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from libloss import _core
from libloss._convert import _is_sparse
from libloss._features import LinearData, from_frame, to_features

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Array, LinearOptions


def linear(
    X: Any,
    W: ArrayLike,
    target: ArrayLike | None,
    loss: str = "softmax_cross_entropy",
    **options: Unpack[LinearOptions],
) -> _core.LinearResult:
    """The loss of the scores X @ W.T + bias + offset, and its gradients by W and the bias.

    X is (rows, features): dense, scipy.sparse or a LinearData. Arithmetic and results have its
    type, if that is float32 or float64. W is (outputs, features), or (features,) for one output.
    `loss` names a function of this package, whose options pass through. The model's own are:

    bias, offset       one value per output; one per score or per row, such as a log exposure
    l2                 adds l2 |W|^2 / 2 after the reduction, and spares the bias
    input_grad=True    also computes grad_input, the gradient by X
    weight_grad=False  skips grad_weight; grad=False skips grad_bias too
    predict=True       also computes prediction, the activation of the scores
    scores=True        also returns the scores, before any activation, cap or temperature
    weight_direction, bias_direction
                       also computes hvp_weight and hvp_bias, the Hessian times this direction
    hessian=True       also computes the Hessian by W.ravel() and then the bias
    diagonal=True      also computes its diagonal alone, as diagonal_weight and diagonal_bias
    curvature=True     also computes curvature. Given back as known_curvature, it lets a call
                       compute products at this point, and nothing else, without the scores
    log_sum_exp=True, arg_max=True, entropy=True
                       also computes each row's, for softmax_cross_entropy
    teacher_X, teacher_W, teacher_bias
                       a second model whose scores are the target, which is then None
    out, bias_out, input_out
                       buffers for the three gradients, which accumulate=True adds to
    blas               whether over 1,024 outputs use SciPy's BLAS; by default, not on x86
    """
    given = ... if target is None else target
    if type(X) is np.ndarray and X.dtype.char in "fd":
        return _core.linear(loss, X, W, given, options)
    X = from_frame(X)
    if _is_sparse(X) and (options.get("hessian") or options.get("diagonal")):
        X = LinearData(X, np.float64 if to_features(X, W).doubles else np.float32)
    if isinstance(X, LinearData):
        return X._call(loss, W, given, options)
    return _core.linear(loss, to_features(X, W), W, given, options)


def linear_predict(
    X: Any,
    W: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    activation: Literal["sigmoid", "softmax", "log_softmax"] | None = None,
    threads: int | None = None,
    blas: bool | None = None,
) -> Array:
    """activation(X @ W.T + bias + offset), with the arguments of `linear`."""
    x = X if type(X) is np.ndarray and X.dtype.char in "fd" else to_features(X, W)
    model = {"bias": bias, "offset": offset, "activation": activation, "predict": True}
    return _core.linear(..., x, W, {**model, "threads": threads, "blas": blas}).prediction
