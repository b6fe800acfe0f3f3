"""The keyword options, for type checkers. _docs.py describes them."""

from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Activation = Literal["sigmoid", "softmax"] | None


class _Common(TypedDict, total=False):
    reduction: Literal["mean", "batchmean", "sum", "none"]
    divisor: float | None
    gradient_scale: float | None
    sample_weight: ArrayLike | None
    class_weight: ArrayLike | None
    pos_weight: ArrayLike | None
    ignore_index: int | None
    labels: bool | None
    label_smoothing: float
    log_floor: float | None
    denominator_floor: float | None
    softcap: float | None
    temperature: float | None
    z_loss: float
    entropy_weight: ArrayLike | None
    log_target: bool
    value: bool
    grad: bool
    log_sum_exp: bool
    arg_max: bool
    entropy: bool
    out: Array | None
    threads: int | None


class Options(_Common, total=False):
    """What every loss accepts. An option that does not apply to a loss is refused."""

    axis: int
    hess: bool
    hess_out: Array | None
    direction: ArrayLike | None
    dtype: DTypeLike | None
    target_grad: bool


class ActivationOptions(TypedDict, total=False):
    """What the activations accept."""

    axis: int
    out: Array | None
    threads: int | None


class LinearOptions(_Common, total=False):
    """What `linear` accepts: the model's options, and the loss's."""

    bias: ArrayLike | None
    offset: ArrayLike | None
    l2: float
    weight_grad: bool
    input_grad: bool
    predict: bool
    scores: bool
    weight_direction: ArrayLike | None
    bias_direction: ArrayLike | None
    hessian: bool
    diagonal: bool
    curvature: bool
    known_curvature: ArrayLike | None
    teacher_X: ArrayLike | None
    teacher_W: ArrayLike | None
    teacher_bias: ArrayLike | None
    bias_out: Array | None
    input_out: Array | None
    accumulate: bool
    blas: bool | None
    activation: Activation
    delta: float
    level: ArrayLike
    power: float
    beta: float
    margin: float
    dispersion: float
    gamma: float
    alpha: float | None
