"""Linear models: the loss and its derivatives by the model, in one pass over the data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from libloss import _core

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Array, LinearOptions


def linear(
    X: Any,
    W: ArrayLike,
    target: ArrayLike,
    loss: str = "softmax_cross_entropy",
    **options: Unpack[LinearOptions],
) -> _core.LinearResult:
    """The loss of the scores X @ W.T + bias + offset, and its gradients by W and the bias.

    X is (rows, features), dense or scipy.sparse; arithmetic and results have its floating type.
    W is (outputs, features), or (features,) for one output. `loss` names a function of this
    package, whose options pass through. The model's own are:

    bias, offset       one value per output; one per score or per row, such as a log exposure
    l2                 adds l2 |W|^2 / 2 after the reduction, and spares the bias
    input_grad=True    also computes grad_input, the gradient by X
    weight_grad=False  skips grad_weight; grad=False skips grad_bias too
    predict=True       also computes prediction, the activation of the scores
    weight_direction, bias_direction
                       also computes hvp_weight and hvp_bias, the Hessian times this direction
    out, bias_out, input_out
                       buffers for the three gradients, which accumulate=True adds to
    blas=False         keeps over 1,024 outputs off NumPy's BLAS, as do fewer `threads` than all
    """
    return _core.linear(loss, X, W, target, options)


def linear_predict(
    X: Any,
    W: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    activation: Literal["sigmoid", "softmax", "log_softmax"] | None = None,
    threads: int | None = None,
    blas: bool = True,
) -> Array:
    """activation(X @ W.T + bias + offset), with the arguments of `linear`."""
    model = {"bias": bias, "offset": offset, "activation": activation, "predict": True}
    return _core.linear(..., X, W, {**model, "threads": threads, "blas": blas}).prediction
