"""Linear models: the loss and its derivatives, in one pass over the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from libloss import _core
from libloss._convert import _is_sparse
from libloss._docs import SharedText, documented
from libloss._features import LinearData, from_frame, to_features

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Array, LinearOptions

_documented = SharedText(
    """
X : array_like, sparse matrix or LinearData of shape (rows, features)
    The features. If they are float32 or float64, so is the arithmetic.
W : array_like of shape (outputs, features) or (features,)
    The weights.
bias : float or array_like of shape (outputs,), optional
    The intercept of each output.
offset : array_like of shape (rows,) or (rows, outputs), optional
    Is added to the scores, such as the logarithm of each row's exposure.
blas : bool, optional
    Whether a model of over 1,024 outputs uses SciPy's BLAS. By default it does, except on x86.
    It never does with fewer `threads` than the default.
""",
    base=documented,
)


@_documented
def linear(
    X: Any,
    W: ArrayLike,
    target: ArrayLike | None,
    loss: str = "softmax_cross_entropy",
    **options: Unpack[LinearOptions],
) -> _core.LinearResult:
    """The loss of a linear model, and its derivatives with respect to the model's parameters.

    It computes `loss(X @ W.T + bias + offset, target) + l2 |W|^2 / 2` in one pass over X. Use it
    under an optimiser of your own. To fit a model in one line, use `fit`.

    Parameters
    ----------
    {X W}
    target : array_like of shape (rows,) or (rows, outputs), or None
        The target, as the loss takes it. It is None if a teacher is given, and for "entropy".
    loss : str, default "softmax_cross_entropy"
        The name of a loss of libloss, such as "poisson". Its own options, such as `delta`, may be
        given as keywords.

    Returns
    -------
    LinearResult
        It unpacks as (value, grad_weight, grad_bias). The last is None without a bias. Any other
        output that was asked for is an attribute.

    Other Parameters
    ----------------
    {bias offset}
    l2 : float, default 0.0
        The strength of the penalty. It is added after the reduction, and spares the bias.
    grad : bool, default True
        Whether to compute the gradients with respect to W and the bias.
    weight_grad : bool, default True
        Whether to compute the gradient with respect to W.
    input_grad : bool, default False
        Whether to compute the gradient with respect to X.
    hessian : bool, default False
        Whether to compute the Hessian with respect to `W.ravel()` and then the bias.
    diagonal : bool, default False
        Whether to compute that Hessian's diagonal alone.
    weight_direction, bias_direction : array_like, optional
        A direction, in the shapes of W and the bias, to multiply the Hessian by.
    curvature : bool, default False
        Whether to compute what `known_curvature` takes.
    known_curvature : array_like, optional
        The `curvature` of an earlier call with the same model and data. The call then computes only
        the Hessian's product with the direction, and does not need the scores again.
    scores : bool, default False
        Whether to return the scores, before any activation, cap or temperature.
    predict : bool, default False
        Whether to compute the activation of the scores, such as probabilities.
    log_sum_exp, arg_max, entropy : bool, default False
        Whether to compute these for each row, as `softmax_cross_entropy` does.
    teacher_X, teacher_W, teacher_bias : array_like, optional
        A second linear model, whose scores are the target.
    out, bias_out, input_out : ndarray, optional
        Arrays to write the gradients with respect to W, the bias and X into.
    accumulate : bool, default False
        Whether to add to those arrays. Each call adds its `l2` part, so give `l2` to only one.
    {reducing class_weight ignore_index labels value blas threads}

    Examples
    --------
    >>> X, y = np.array([[1.0, 0.0], [0.0, 2.0]]), np.array([1.0, 3.0])
    >>> result = libloss.linear(X, np.zeros(2), y, "half_squared_error", hessian=True)
    >>> print(result.value, result.grad_weight)
    2.5 [-0.5 -3. ]
    >>> print(-np.linalg.solve(result.hessian, result.grad_weight))  # one step of Newton's method
    [1.  1.5]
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


@_documented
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
    """The predictions of a linear model, `activation(X @ W.T + bias + offset)`.

    Parameters
    ----------
    {X W bias offset}
    activation : {None, "sigmoid", "softmax", "log_softmax"}, default None
        What is applied to the scores.
    {threads blas}

    Returns
    -------
    ndarray of shape (rows, outputs) or (rows,)
        The predictions, with one dimension if W has one.

    Examples
    --------
    >>> X, W = np.array([[1.0, 0.0], [0.0, 2.0]]), np.array([1.0, -1.0])
    >>> print(libloss.linear_predict(X, W, bias=1.0, activation="sigmoid").round(4))
    [0.8808 0.2689]
    """
    x = X if type(X) is np.ndarray and X.dtype.char in "fd" else to_features(X, W)
    model = {"bias": bias, "offset": offset, "activation": activation, "predict": True}
    return _core.linear(..., x, W, {**model, "threads": threads, "blas": blas}).prediction
