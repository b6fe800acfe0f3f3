"""The softmax focal and multi-margin losses, of a label among a row's classes."""

from typing import Any

import torch
from torch import Tensor, nn

from libloss.torch import _jobs, categorical
from libloss.torch._arguments import Weights, as_weights, require_tensors
from libloss.torch._dispatch import legacy_reduction, run
from libloss.torch._docs import documented
from libloss.torch._formulas import (
    check_nonnegative,
    log_softmax,
    magnitude,
    reduce,
    times,
    without_inactive_rows,
)
from libloss.torch._loss import Dims, Divisor, Gradients, Loss, Options, OutType, drop_in
from libloss.torch._module import TargetModule

_TENSORS = ("input", "target", "weight")
_SATURATED = 1e4  # exp(-x) is 0 here in any type


def _focal_formula(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    *,
    reduction: str,
    ignore_index: int,
    gamma: Any,
) -> Tensor:
    check_nonnegative("gamma", gamma)
    dim = min(1, input.dim() - 1)
    if weight is not None and reduction == "mean":
        weight = weight.to(input.dtype) / magnitude(weight.to(input.dtype))
    weights = categorical.label_weights(target, weight, ignore_index).to(input.dtype)
    logs = log_softmax(without_inactive_rows(input, weights == 0, dim), dim)[0]
    nll = categorical.labelled(logs, target, None, ignore_index)[0]
    miss = -(-nll.clamp(max=_SATURATED)).expm1()
    terms = torch.where(miss == 0, 1, miss) ** gamma * nll
    return reduce(times(weights, terms), reduction, weights)


SOFTMAX_FOCAL = Loss(
    "softmax_focal_loss",
    _TENSORS,
    categorical.covers,
    _jobs.categorical("softmax_focal"),
    _focal_formula,
    extras=("gamma",),
    promoted=1,
)


@documented
def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    weight: Weights = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The focal loss of several classes, which gives less weight to easy examples.

    Each row has the term `-weight[y] (1 - p)^gamma log p`, where p is the softmax's probability of
    the row's label y. As in `cross_entropy`, a mean divides by the total weight of the labels.

    Parameters
    ----------
    input : Tensor of shape (C,), (N, C) or (N, C, ...)
        The logits of C classes.
    target : Tensor of shape (), (N,) or (N, ...)
        The labels.
    {gamma}
    weight : Tensor of shape (C,), optional
        A weight for each class.
    {ignore_index reduction added}

    {result}

    References
    ----------
    {focal_paper}

    Examples
    --------
    >>> logits, labels = torch.tensor([[2.0, 0.5, -1.0]]), torch.tensor([1])
    >>> libloss.torch.softmax_focal_loss(logits, labels)
    tensor(1.1843)
    """
    require_tensors(input=input, target=target)
    weight = as_weights(weight, input)
    options = {"reduction": reduction, "ignore_index": ignore_index, "gamma": gamma}
    if isinstance(fault := categorical.covers(options, input, target, weight), str):
        raise ValueError(f"{fault}: the input is {input.shape}, and the target {target.shape}")
    return run(SOFTMAX_FOCAL, (input, target, weight), options, divisor, out_dtype)


class SoftmaxFocalLoss(TargetModule, function=softmax_focal_loss):
    """`softmax_focal_loss` as a module."""

    weight: Tensor | None

    def __init__(
        self,
        gamma: float = 2.0,
        weight: Weights = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.register_buffer("weight", as_weights(weight))
        self.gamma, self.ignore_index, self.reduction = gamma, ignore_index, reduction


_MARGIN_JOBS = {1: _jobs.categorical("multi_margin"), 2: _jobs.categorical("squared_multi_margin")}


def _covers_margin(
    options: Options, input: Tensor, target: Tensor, weight: Tensor | None
) -> Dims | str:
    if options["p"] not in (1, 2):
        return "p is neither 1 nor 2"
    if input.dim() > 2 or input.numel() == 0 or target.dtype is not torch.int64:
        return "the input is empty or has too many dimensions, or the target is not int64"
    return categorical.covers(options, input, target, weight)


def _margin_job(
    gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Any
) -> float:
    """A mean is over the rows, whatever their labels' weights."""
    options = {**_jobs.mean_over(tensors[1].numel(), options)}
    return _MARGIN_JOBS[options.pop("p")](gradients, terms, options, *tensors)


def _margin_formula(
    input: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str, p: int, margin: Any
) -> Tensor:
    place = target.unsqueeze(-1)
    inactive = torch.zeros_like(input, dtype=torch.bool).scatter(-1, place, 1)
    weights = input.new_ones(()) if weight is None else weight.gather(0, target.flatten())
    if weight is not None:
        weights = weights.view(target.shape)
        inactive = inactive | (weights == 0).unsqueeze(-1)
    hinges = (input - input.gather(-1, place) + margin).masked_fill(inactive, 0).relu()
    return reduce(weights * (hinges**p).mean(-1), reduction)


MULTI_MARGIN = drop_in(
    "multi_margin_loss", _TENSORS, _covers_margin, _margin_job, _margin_formula, promoted=1
)


@documented
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The hinge loss of several classes, as `torch.nn.functional.multi_margin_loss`.

    {drop_in added}

    Examples
    --------
    >>> scores, labels = torch.tensor([[2.0, 1.5, -1.0]]), torch.tensor([0])
    >>> libloss.torch.multi_margin_loss(scores, labels)
    tensor(0.1667)
    """
    options = legacy_reduction(size_average, reduce, reduction, p=p, margin=margin)
    return run(MULTI_MARGIN, (input, target, weight), options, divisor, out_dtype)


class MultiMarginLoss(TargetModule, nn.MultiMarginLoss, function=multi_margin_loss):
    """`torch.nn.MultiMarginLoss`, computed by `multi_margin_loss`."""
