"""The losses with a term for each element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libloss.torch import _jobs
from libloss.torch._by_libloss import refusal
from libloss.torch._dispatch import legacy_reduction, run
from libloss.torch._docs import documented
from libloss.torch._formulas import check, check_nonnegative, magnitude, reduce, times
from libloss.torch._loss import (
    LEARNED_TARGET,
    Dims,
    Divisor,
    Gradients,
    Loss,
    Options,
    OutType,
    drop_in,
)
from libloss.torch._module import LossModule, TargetModule

_PAIR = ("input", "target")
_WEIGHTED = (*_PAIR, "weight")


def covers(options: Options, input: Tensor, target: Tensor, *weights: Tensor | None) -> Dims | str:
    """For weights that broadcast to the input."""
    shape = input.shape
    if target.shape != shape:
        return "the target's shape is not the input's"
    for weight in weights:
        if weight is not None and not _broadcasts(weight.shape, shape):
            return "a weight does not broadcast to the input"
    return ()


def _broadcasts(shape: torch.Size, to: torch.Size) -> bool:
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(own == 1 or own == other for own, other in pairs)


def _weighted(
    terms: Callable[..., Tensor],
    *,
    weighted_mean: bool = False,
    low: float = -1e18,
    high: float = 1e18,
) -> Callable[..., Tensor]:
    """The formula with these terms, which are finite for data from `low` to `high`. Where its
    weight is 0, other data is replaced."""

    def formula(
        input: Tensor,
        target: Tensor,
        weight: Any = None,
        *more: Any,
        reduction: str,
        **options: Any,
    ) -> Tensor:
        data = [t if t is None else t.to(input.dtype) for t in (input, target, *more)]
        if weight is None:
            return reduce(terms(*data, **options), reduction)
        inactive = weight == 0
        data = [
            t if t is None else torch.where(inactive & ~((t >= low) & (t <= high)), 0.5, t)
            for t in data
        ]
        weight = weight.to(input.dtype)
        if weighted_mean and reduction == "mean":
            weight = weight / magnitude(weight)
        return reduce(
            weight * terms(*data, **options), reduction, weight if weighted_mean else None
        )

    return formula


# ---- Regression ----------------------------------------------------------------------------------


def _covers_regression(options: Options, input: Tensor, target: Tensor, weight: Any) -> Dims | str:
    shape = input.shape
    if target.shape != shape or (weight is not None and weight.shape != shape):
        return "the target's or the weight's shape is not the input's"
    return () if options.get("delta", 1) > 0 else "delta is not positive"


def _of_residual(job: Callable[..., float]) -> Callable[..., float]:
    """Adds the gradient with respect to the target, which is the opposite of the input's."""

    def both(gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Any) -> float:
        by_input, by_target = gradients[:2]
        if by_target is None:
            return job(gradients, terms, options, *tensors)
        if by_input is not None:
            value = job(gradients, terms, options, *tensors)
            if by_input.dtype is by_target.dtype:
                torch.neg(by_input, out=by_target)
                return value
        return job([by_target], terms, {**options, "gradient_scale": -1}, *tensors)

    return both


def _regression(name: str, terms: Callable[..., Tensor], weighted_mean: bool) -> Loss:
    job = _of_residual(_jobs.elementwise(name, weighted_mean=weighted_mean))
    formula = _weighted(terms, weighted_mean=weighted_mean)
    return drop_in(
        f"{name}_loss", _WEIGHTED, _covers_regression, job, formula, promoted=3, **LEARNED_TARGET
    )


def _absolute(input: Tensor, target: Tensor) -> Tensor:
    """A NaN has a NaN gradient."""
    residual = input - target
    return residual * torch.where(residual.isnan(), residual, residual.sign()).detach()


MSE = _regression("mse", functools.partial(F.mse_loss, reduction="none"), weighted_mean=True)
L1 = _regression("l1", _absolute, weighted_mean=True)
HUBER = _regression("huber", functools.partial(F.huber_loss, reduction="none"), weighted_mean=False)


@documented
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The squared error, as `torch.nn.functional.mse_loss`.

    {drop_in added}

    Examples
    --------
    >>> input, target = torch.tensor([0.5, 4.0]), torch.tensor([0.0, 1.0])
    >>> libloss.torch.mse_loss(input, target)
    tensor(4.6250)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(MSE, (input, target, weight), options, divisor, out_dtype)


@documented
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The absolute error, as `torch.nn.functional.l1_loss`.

    An error of NaN has a gradient of NaN, where PyTorch gives 0.

    {drop_in added}

    Examples
    --------
    >>> input, target = torch.tensor([0.5, 4.0]), torch.tensor([0.0, 1.0])
    >>> libloss.torch.l1_loss(input, target)
    tensor(1.7500)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(L1, (input, target, weight), options, divisor, out_dtype)


@documented
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """Huber's loss, as `torch.nn.functional.huber_loss`.

    {drop_in added}

    Examples
    --------
    >>> input, target = torch.tensor([0.5, 4.0]), torch.tensor([0.0, 1.0])
    >>> libloss.torch.huber_loss(input, target, delta=2.0)
    tensor(2.0625)
    """
    options = {"reduction": reduction, "delta": delta}
    return run(HUBER, (input, target, weight), options, divisor, out_dtype)


class MSELoss(TargetModule, nn.MSELoss, function=mse_loss):
    """`torch.nn.MSELoss`, computed by `mse_loss`."""


class L1Loss(TargetModule, nn.L1Loss, function=l1_loss):
    """`torch.nn.L1Loss`, computed by `l1_loss`."""


class HuberLoss(TargetModule, nn.HuberLoss, function=huber_loss):
    """`torch.nn.HuberLoss`, computed by `huber_loss`."""


def _covers_smooth_l1(options: Options, input: Tensor, target: Tensor) -> Dims | str:
    """Huber's terms are beta times these, which an extreme beta would push out of range."""
    if not 1e-12 <= options["beta"] <= 1e12:
        return "beta is neither 0 nor from 1e-12 to 1e12"
    return covers(options, input, target)


def _smooth_l1_job(
    gradients: Gradients, terms: Tensor | None, options: Options, input: Tensor, target: Tensor
) -> float:
    options = _jobs.mean_over(input.numel(), options).copy()
    options["delta"] = beta = options.pop("beta")
    weight = None
    if terms is None and input.numel():
        options.update(reduction="mean", divisor=options.get("divisor", 1) * beta)
    elif beta != 1:
        weight = torch.scalar_tensor(1 / beta, dtype=torch.float64, device="cpu")
    value = HUBER.job(gradients, terms, options, input, target, weight)
    if beta > 1 and value == math.inf:
        raise refusal("beta times a residual overflows")
    return value


_pytorchs_smooth_l1 = F.smooth_l1_loss


def _smooth_l1_terms(input: Tensor, target: Tensor, beta: float) -> Tensor:
    """PyTorch's own loses a NaN's gradient if its backward pass is vectorised."""
    residual = input - target
    nans = torch.where(residual.isnan(), residual, 0).square()
    return _pytorchs_smooth_l1(input, target, reduction="none", beta=beta) + nans


SMOOTH_L1 = drop_in(
    "smooth_l1_loss",
    _PAIR,
    _covers_smooth_l1,
    _smooth_l1_job,
    _weighted(_smooth_l1_terms),
    **LEARNED_TARGET,
)


@documented
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """Huber's loss divided by `beta`, as `torch.nn.functional.smooth_l1_loss`.

    {drop_in added}

    Examples
    --------
    >>> input, target = torch.tensor([0.5, 4.0]), torch.tensor([0.0, 1.0])
    >>> libloss.torch.smooth_l1_loss(input, target, beta=2.0)
    tensor(1.0312)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    if beta == 0:
        return run(L1, (input, target, None), options, divisor, out_dtype)
    options["beta"] = beta
    return run(SMOOTH_L1, (input, target), options, divisor, out_dtype)


class SmoothL1Loss(TargetModule, nn.SmoothL1Loss, function=smooth_l1_loss):
    """`torch.nn.SmoothL1Loss`, computed by `smooth_l1_loss`."""


def _covers_poisson(options: Options, input: Tensor, target: Tensor) -> Dims | str:
    return "full=True or log_input=False" if "full" in options else covers(options, input, target)


def _poisson_terms(input: Tensor, target: Tensor) -> Tensor:
    return input.exp() - times(target, input.masked_fill(input == math.inf, 0))


POISSON = drop_in(
    "poisson_nll_loss",
    _PAIR,
    _covers_poisson,
    _jobs.with_target_slope(
        _jobs.elementwise("poisson"), lambda factor, options, input, target: input * -factor
    ),
    _weighted(_poisson_terms),
    **LEARNED_TARGET,
)


@documented
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The Poisson negative log-likelihood, as `torch.nn.functional.poisson_nll_loss`.

    With `full=True` or `log_input=False`, PyTorch computes it.

    {drop_in added}

    Examples
    --------
    >>> log_means, counts = torch.tensor([1.0, 2.0]).log(), torch.tensor([0.0, 3.0])
    >>> libloss.torch.poisson_nll_loss(log_means, counts)
    tensor(0.4603)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    if full or not log_input:
        options.update(log_input=log_input, full=full, eps=eps)
    return run(POISSON, (input, target), options, divisor, out_dtype)


class PoissonNLLLoss(LossModule, nn.PoissonNLLLoss, function=poisson_nll_loss):
    """`torch.nn.PoissonNLLLoss`, computed by `poisson_nll_loss`."""

    def forward(
        self,
        log_input: Tensor,
        target: Tensor,
        *,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(log_input, target, divisor=divisor, out_dtype=out_dtype)


# ---- Probabilities -------------------------------------------------------------------------------


def _kl_terms(input: Tensor, target: Tensor, log_target: bool) -> Tensor:
    if log_target:
        return times(target.exp(), target - input)
    return times(target, target.masked_fill(target == 0, 1).log() - input)


def _kl_slope(factor: float, options: Options, input: Tensor, target: Tensor) -> Tensor:
    if options["log_target"]:
        probability = target.exp().mul_(factor)
        return probability.addcmul_(probability, (target - input).nan_to_num_(0, 0, 0))
    return target.log().nan_to_num_(math.nan, math.inf, -1).sub_(input).add_(1).mul_(factor)


KL = drop_in(
    "kl_div",
    _PAIR,
    covers,
    _jobs.with_target_slope(_jobs.elementwise("kl_divergence"), _kl_slope),
    _weighted(_kl_terms),
    **LEARNED_TARGET,
)


@documented
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The Kullback-Leibler divergence, as `torch.nn.functional.kl_div`.

    {drop_in added}

    Examples
    --------
    >>> log_probs, target = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]])
    >>> libloss.torch.kl_div(log_probs, target, reduction="batchmean")
    tensor(0.3681)
    """
    options = legacy_reduction(size_average, reduce, reduction, log_target=log_target)
    return run(KL, (input, target), options, batch_mean(input, options, divisor), out_dtype)


def batch_mean(input: Tensor, options: Options, divisor: Divisor) -> Divisor:
    """Turns "batchmean" into a mean, and gives its divisor."""
    if options["reduction"] != "batchmean":
        return divisor
    options["reduction"] = "mean"
    if divisor is not None or input.dim() == 0 or input.shape[0] == 0:
        return divisor
    return input.shape[0]


class KLDivLoss(TargetModule, nn.KLDivLoss, function=kl_div):
    """`torch.nn.KLDivLoss`, computed by `kl_div`."""


_pytorchs_bce = F.binary_cross_entropy


def _bce_terms(input: Tensor, target: Tensor) -> Tensor:
    """A NaN gives NaN, where PyTorch raises an error."""
    is_nan = input.isnan() | target.isnan()
    p, t = (data.masked_fill(data.isnan(), 0.5) for data in (input, target))
    nans = (input + target) * torch.where(is_nan, math.nan, 0)
    return _pytorchs_bce(p, t, reduction="none") + nans


def _bce_slope(
    factor: float, options: Options, input: Tensor, target: Tensor, weight: Any
) -> Tensor:
    return (1 - input).div_(input).log_().mul_(factor if weight is None else factor * weight)


BCE = drop_in(
    "binary_cross_entropy",
    _WEIGHTED,
    covers,
    _jobs.with_target_slope(
        _jobs.elementwise("binary_cross_entropy", log_floor=-100, denominator_floor=1e-12),
        _bce_slope,
    ),
    _weighted(_bce_terms, low=0, high=1),
    **LEARNED_TARGET,
)


@documented
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """Cross-entropy from probabilities, as `torch.nn.functional.binary_cross_entropy`.

    A probability of NaN gives NaN, where PyTorch raises an error.

    {drop_in added}

    Examples
    --------
    >>> probabilities, target = torch.tensor([0.8, 0.4]), torch.tensor([1.0, 0.0])
    >>> libloss.torch.binary_cross_entropy(probabilities, target)
    tensor(0.3670)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(BCE, (input, target, weight), options, divisor, out_dtype)


class BCELoss(TargetModule, nn.BCELoss, function=binary_cross_entropy):
    """`torch.nn.BCELoss`, computed by `binary_cross_entropy`."""


# ---- Logits --------------------------------------------------------------------------------------


def _logit_terms(input: Tensor, target: Tensor, pos_weight: Tensor | None = None) -> Tensor:
    positive = target if pos_weight is None else pos_weight * target
    return times(positive, -F.logsigmoid(input)) + times(1 - target, -F.logsigmoid(-input))


def _logit_slope(
    factor: Any, options: Options, input: Tensor, target: Tensor, weight: Any, pos_weight: Any
) -> Tensor:
    if pos_weight is not None:
        input = pos_weight * F.logsigmoid(input) - F.logsigmoid(-input)
    return input * (-factor if weight is None else -factor * weight)


BCE_WITH_LOGITS = drop_in(
    "binary_cross_entropy_with_logits",
    (*_WEIGHTED, "pos_weight"),
    covers,
    _jobs.with_target_slope(_jobs.elementwise("binary_cross_entropy_with_logits"), _logit_slope),
    _weighted(_logit_terms),
    **LEARNED_TARGET,
)


@documented
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The logistic loss, as `torch.nn.functional.binary_cross_entropy_with_logits`.

    {drop_in added}

    Examples
    --------
    >>> logits, target = torch.tensor([2.0, -1.0]), torch.tensor([1.0, 0.0])
    >>> libloss.torch.binary_cross_entropy_with_logits(logits, target)
    tensor(0.2201)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(BCE_WITH_LOGITS, (input, target, weight, pos_weight), options, divisor, out_dtype)


class BCEWithLogitsLoss(
    TargetModule, nn.BCEWithLogitsLoss, function=binary_cross_entropy_with_logits
):
    """`torch.nn.BCEWithLogitsLoss`, computed by `binary_cross_entropy_with_logits`."""


def _focal_terms(input: Tensor, target: Tensor, gamma: Any, alpha: Any) -> Tensor:
    check_nonnegative("gamma", gamma)
    check("alpha", alpha, lambda x: 0 <= x <= 1, "in [0, 1]")
    miss = torch.sigmoid(input) * (1 - target) + torch.sigmoid(-input) * target
    # At 0 a power below 1 has no derivative, and at an infinite logit the focus is constant.
    miss = torch.where(input.isinf(), miss.detach(), miss)
    focus = miss.clamp(min=torch.finfo(miss.dtype).tiny) ** gamma
    weight = focus if alpha is None else focus * (alpha * target + (1 - alpha) * (1 - target))
    return times(weight, _logit_terms(input, target))


SIGMOID_FOCAL = Loss(
    "sigmoid_focal_loss",
    _PAIR,
    covers,
    _jobs.elementwise("sigmoid_focal"),
    _weighted(_focal_terms),
    extras=("gamma", "alpha"),
)


@documented
def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The focal loss of two classes, with the signature of `torchvision.ops.sigmoid_focal_loss`.

    With `p = sigmoid(inputs)` and the target t, each element's binary cross-entropy is multiplied
    by `(p (1 - t) + (1 - p) t)^gamma` and by `alpha t + (1 - alpha) (1 - t)`.

    Parameters
    ----------
    inputs : Tensor
        The logits, in any shape.
    targets : Tensor
        The probabilities of the positive class, often 0 or 1, in the same shape.
    alpha : float, default 0.25
        The weight of the positive class. A negative value leaves the classes unweighted.
    {gamma}
    reduction : {"none", "mean", "sum"}, default "none"
        Whether to return all the terms, average them, or add them.
    {added}

    {result}

    References
    ----------
    {focal_paper}

    Examples
    --------
    >>> logits, target = torch.tensor([2.0, -1.0]), torch.tensor([1.0, 0.0])
    >>> libloss.torch.sigmoid_focal_loss(logits, target)
    tensor([0.0005, 0.0170])
    """
    if targets.shape != inputs.shape:
        raise ValueError(f"the targets' shape {targets.shape} is not the inputs', {inputs.shape}")
    if not inputs.is_floating_point():
        inputs = inputs.to(torch.promote_types(inputs.dtype, targets.dtype))
    unweighted = (isinstance(alpha, int | float) or not torch.compiler.is_compiling()) and alpha < 0
    options = {"reduction": reduction, "gamma": gamma, "alpha": None if unweighted else alpha}
    return run(SIGMOID_FOCAL, (inputs, targets), options, divisor, out_dtype)


@documented
class SigmoidFocalLoss(TargetModule, function=sigmoid_focal_loss):
    """`sigmoid_focal_loss` as a module.

    Unlike the function, it gives the mean by default.
    {module}

    Parameters
    ----------
    alpha, gamma, reduction
        As in `sigmoid_focal_loss`.

    Examples
    --------
    >>> logits, target = torch.tensor([2.0, -1.0]), torch.tensor([1.0, 0.0])
    >>> libloss.torch.SigmoidFocalLoss()(logits, target)
    tensor(0.0087)
    """

    def __init__(self, alpha: float = 0.25, gamma: float = 2.0, reduction: str = "mean") -> None:
        super().__init__()
        self.alpha, self.gamma, self.reduction = alpha, gamma, reduction
