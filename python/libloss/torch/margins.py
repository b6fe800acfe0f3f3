"""Margin losses that stand on the library's other formulas, and two that stay PyTorch's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libloss.torch import _jobs
from libloss.torch._dispatch import legacy_reduction, run, run_original
from libloss.torch._docs import documented
from libloss.torch._formulas import reduce
from libloss.torch._loss import Dims, Divisor, Gradients, Options, OutType, drop_in
from libloss.torch._module import PairModule, TargetModule, TripletModule
from libloss.torch.elementwise import BCE_WITH_LOGITS, covers

_PAIR = ("input", "target")
_positive_part = _jobs.elementwise("quantile", level=0)


def _in_wide_type(job: Callable[..., float]) -> Callable[..., float]:
    """For a job that has steps in PyTorch's operators, which must not round to 16 bits."""

    def wide_job(gradients: Gradients, terms: Any, options: Options, *tensors: Any) -> float:
        dtype = torch.promote_types(tensors[0].dtype, torch.float32)
        outputs: list[Any] = [*gradients, terms]
        wide = [
            t if t is None or t.dtype is dtype else torch.empty_like(t, dtype=dtype)
            for t in outputs
        ]
        value = job(
            wide[:-1],
            wide[-1],
            options,
            *(t if t is None else t.detach().to(dtype) for t in tensors),
        )
        for output, found in zip(outputs, wide, strict=True):
            if output is not found:
                output.copy_(found)
        return value

    return wide_job


def _slope(options: Options, input: Tensor) -> float:
    """The result's derivative by a term."""
    return 1 / options.get("divisor", input.numel() or 1) if options["reduction"] == "mean" else 1


def _covers_signs(options: Options, input: Tensor, target: Tensor) -> Dims | str:
    return covers(options, input, input, target)


# ---- log(1 + exp(-y x)): the cross-entropy of the logit y x against 1 ----------------------------


@_in_wide_type
def _soft_margin_job(
    gradients: Gradients, terms: Tensor | None, options: Options, input: Tensor, target: Tensor
) -> float:
    logits = torch.mul(input, target, out=gradients[0])
    value = BCE_WITH_LOGITS.job(gradients, terms, options, logits, input.new_ones(()))
    if gradients[0] is not None:
        gradients[0].mul_(target)
    return value


def _soft_margin_formula(input: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    return reduce(-F.logsigmoid(input * target), reduction)


SOFT_MARGIN = drop_in(
    "soft_margin_loss", _PAIR, _covers_signs, _soft_margin_job, _soft_margin_formula
)


@documented
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The logistic loss for targets of 1 and -1, as `torch.nn.functional.soft_margin_loss`.

    {drop_in added}

    Examples
    --------
    >>> logits, signs = torch.tensor([2.0, -1.0]), torch.tensor([1.0, -1.0])
    >>> libloss.torch.soft_margin_loss(logits, signs)
    tensor(0.2201)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(SOFT_MARGIN, (input, target), options, divisor, out_dtype)


class SoftMarginLoss(TargetModule, nn.SoftMarginLoss, function=soft_margin_loss):
    """`torch.nn.SoftMarginLoss`, computed by `soft_margin_loss`."""


# ---- The mean of a row's binary cross-entropies --------------------------------------------------


def _covers_multilabel(options: Options, input: Tensor, *rest: Any) -> Dims | str:
    if input.dim() == 0 or input.numel() == 0:
        return "the input has no classes or no rows"
    return covers(options, input, *rest) or (input.dim() - 1,)


def _multilabel_job(
    gradients: Gradients, terms: Tensor | None, options: Options, input: Tensor, *rest: Any
) -> float:
    classes = input.shape[-1]
    mean = {"reduction": "mean", "divisor": classes / _slope(options, input[..., 0])}
    wide = torch.promote_types(input.dtype, torch.float32)
    each = None if terms is None else torch.empty_like(input, dtype=wide)
    value = BCE_WITH_LOGITS.job(gradients, each, mean, input, *rest)
    if terms is not None and each is not None:
        terms.copy_(each.mean(-1))
    return value


def _multilabel_formula(*tensors: Any, reduction: str) -> Tensor:
    assert BCE_WITH_LOGITS.formula is not None
    return reduce(BCE_WITH_LOGITS.formula(*tensors, reduction="none").mean(-1), reduction)


MULTILABEL_SOFT_MARGIN = drop_in(
    "multilabel_soft_margin_loss",
    (*_PAIR, "weight"),
    _covers_multilabel,
    _multilabel_job,
    _multilabel_formula,
)


@documented
def multilabel_soft_margin_loss(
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
    """Each class's logistic loss, as `torch.nn.functional.multilabel_soft_margin_loss`.

    {drop_in added}

    Examples
    --------
    >>> logits, target = torch.tensor([[2.0, -1.0]]), torch.tensor([[1.0, 0.0]])
    >>> libloss.torch.multilabel_soft_margin_loss(logits, target)
    tensor(0.2201)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run(MULTILABEL_SOFT_MARGIN, (input, target, weight), options, divisor, out_dtype)


class MultiLabelSoftMarginLoss(
    TargetModule, nn.MultiLabelSoftMarginLoss, function=multilabel_soft_margin_loss
):
    """`torch.nn.MultiLabelSoftMarginLoss`, computed by `multilabel_soft_margin_loss`."""


# ---- Hinges --------------------------------------------------------------------------------------


def _has_slope_at_kink() -> bool:
    """PyTorch 2.13 gives a tie the rising side's slope, and 2.16 gives it 0."""
    with torch.inference_mode(False), torch.enable_grad():
        tie = torch.zeros((), device="cpu", requires_grad=True)
        derivative: Any = tie.clamp_min(0).grad_fn  # the engine's threads would forbid a fork
        return bool(derivative(torch.ones_like(tie)))


_to_slopes = Tensor.ge_ if _has_slope_at_kink() else Tensor.gt_


# On a target t of 0 or 1, KL's term t (log t - x) selects -x.
_selected_negative = _jobs.elementwise("kl_divergence", gradient_scale=-1)


@_in_wide_type
def _hinge_embedding_job(
    gradients: Gradients, terms: Tensor | None, options: Options, input: Tensor, target: Tensor
) -> float:
    """x where y is not -1, plus max(0, margin - x) where y is not 1."""
    options = options.copy()
    shortfall = float(options.pop("margin")) - input
    mask = torch.empty_like(input).copy_(target).ne_(-1)  # only dense comparisons are vectorised
    negated = None if terms is None else torch.empty_like(terms)
    value = -_selected_negative(gradients, negated, options, input, mask)
    mask.copy_(target).ne_(1)
    value += _positive_part([None], terms, options, shortfall, input.new_zeros(()), mask)
    if terms is not None and negated is not None:
        terms.sub_(negated)
    if gradients[0] is not None:
        gradients[0].addcmul_(_to_slopes(shortfall, 0), mask, value=-_slope(options, input))
    return value


def _hinge_embedding_formula(
    input: Tensor, target: Tensor, *, reduction: str, margin: Any
) -> Tensor:
    apart = torch.where(target != 1, (margin - input).clamp_min(0), 0)
    return reduce(torch.where(target != -1, input, 0) + apart, reduction)


HINGE_EMBEDDING = drop_in(
    "hinge_embedding_loss",
    _PAIR,
    _covers_signs,
    _hinge_embedding_job,
    _hinge_embedding_formula,
    promoted=1,
)


@documented
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A hinge on distances, as `torch.nn.functional.hinge_embedding_loss`.

    {drop_in added}

    Examples
    --------
    >>> distances, signs = torch.tensor([0.5, 0.25]), torch.tensor([1.0, -1.0])
    >>> libloss.torch.hinge_embedding_loss(distances, signs)
    tensor(0.6250)
    """
    options = legacy_reduction(size_average, reduce, reduction, margin=margin)
    return run(HINGE_EMBEDDING, (input, target), options, divisor, out_dtype)


class HingeEmbeddingLoss(TargetModule, nn.HingeEmbeddingLoss, function=hinge_embedding_loss):
    """`torch.nn.HingeEmbeddingLoss`, computed by `hinge_embedding_loss`."""


def _covers_ranking(options: Options, input1: Tensor, input2: Tensor, target: Tensor) -> Dims | str:
    if input2.shape != input1.shape or target.dim() != input1.dim():
        return "the inputs' shapes differ, or the target has other dimensions"
    return _covers_signs(options, input1, target)


@_in_wide_type
def _ranking_job(
    gradients: Gradients,
    terms: Tensor | None,
    options: Options,
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
) -> float:
    options = options.copy()
    margin, zero = input1.new_tensor(float(options.pop("margin"))), input1.new_zeros(())
    shortfall = input2 - input1
    if target.stride() != shortfall.stride():  # only dense operands are vectorised
        target = torch.empty_like(shortfall).copy_(target)
    torch.addcmul(margin, shortfall, target, out=shortfall)
    value = _positive_part([None], terms, options, shortfall, zero)
    if gradients[0] is not None or gradients[1] is not None:
        _to_slopes(shortfall, 0)
    for gradient, sign in zip(gradients, (-1, 1), strict=False):
        if gradient is not None:
            torch.addcmul(
                zero, shortfall, target, value=sign * _slope(options, input1), out=gradient
            )
    return value


def _ranking_formula(
    input1: Tensor, input2: Tensor, target: Tensor, *, reduction: str, margin: Any
) -> Tensor:
    return reduce((margin + (input2 - input1) * target).clamp_min(0), reduction)


MARGIN_RANKING = drop_in(
    "margin_ranking_loss",
    ("input1", "input2", "target"),
    _covers_ranking,
    _ranking_job,
    _ranking_formula,
    variables=2,
    promoted=3,
)


@documented
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A hinge on the difference of two scores, as `torch.nn.functional.margin_ranking_loss`.

    {drop_in added}

    Examples
    --------
    >>> first = torch.tensor([1.0, 3.0])
    >>> second = torch.tensor([2.0, 1.0])
    >>> signs = torch.tensor([1.0, 1.0])
    >>> libloss.torch.margin_ranking_loss(first, second, signs)
    tensor(0.5000)
    """
    options = legacy_reduction(size_average, reduce, reduction, margin=margin)
    return run(MARGIN_RANKING, (input1, input2, target), options, divisor, out_dtype)


class MarginRankingLoss(PairModule, nn.MarginRankingLoss, function=margin_ranking_loss):
    """`torch.nn.MarginRankingLoss`, computed by `margin_ranking_loss`."""


# ---- PyTorch's own -------------------------------------------------------------------------------

_pytorchs_multilabel_margin = F.multilabel_margin_loss
_pytorchs_triplet = F.triplet_margin_with_distance_loss


@documented
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A hinge for several right classes, as `torch.nn.functional.multilabel_margin_loss`.

    PyTorch computes it, so it is no faster here.

    {drop_in added}

    Examples
    --------
    >>> scores, labels = torch.tensor([[2.0, 1.5, -1.0]]), torch.tensor([[0, 2, -1]])
    >>> libloss.torch.multilabel_margin_loss(scores, labels)
    tensor(1.3333)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    return run_original(_pytorchs_multilabel_margin, (input, target), options, divisor, out_dtype)


class MultiLabelMarginLoss(TargetModule, nn.MultiLabelMarginLoss, function=multilabel_margin_loss):
    """`torch.nn.MultiLabelMarginLoss`, computed by `multilabel_margin_loss`."""


@documented
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A triplet loss, as `torch.nn.functional.triplet_margin_with_distance_loss`.

    PyTorch computes it, so it is no faster here.

    {drop_in added}

    Examples
    --------
    >>> anchor = torch.tensor([[0.0, 0.0]])
    >>> positive = torch.tensor([[3.0, 4.0]])
    >>> negative = torch.tensor([[0.0, 2.0]])
    >>> libloss.torch.triplet_margin_with_distance_loss(anchor, positive, negative)
    tensor(4.0000)
    """
    options = {
        "distance_function": distance_function,
        "margin": margin,
        "swap": swap,
        "reduction": reduction,
    }
    return run_original(
        _pytorchs_triplet, (anchor, positive, negative), options, divisor, out_dtype
    )


class TripletMarginWithDistanceLoss(
    TripletModule, nn.TripletMarginWithDistanceLoss, function=triplet_margin_with_distance_loss
):
    """`torch.nn.TripletMarginWithDistanceLoss`, computed by `triplet_margin_with_distance_loss`."""
