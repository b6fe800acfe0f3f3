"""Cross-entropy and the negative log-likelihood, with a term for each row of classes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, int64, nn

from libloss._core import tensor_activate
from libloss.torch import _jobs
from libloss.torch._arguments import WIDENED_INTEGERS
from libloss.torch._dispatch import legacy_reduction, run
from libloss.torch._docs import documented
from libloss.torch._formulas import (
    cap_and_scale,
    check_nonnegative,
    log_softmax,
    magnitude,
    reduce,
    times,
    without_inactive_rows,
)
from libloss.torch._loss import LEARNED_TARGET, Dims, Divisor, Options, OutType, drop_in
from libloss.torch._module import TargetModule

EXTRAS = ("softcap", "temperature", "z_loss")
KEYWORDS = ("weight", "reduction", "ignore_index", "label_smoothing", *EXTRAS)  # of its modules
_TENSORS = ("input", "target", "weight")
_LABELS = {int64, torch.int32, torch.uint8, *WIDENED_INTEGERS}
_pytorchs_nll = F.nll_loss


def covers(
    options: Options, input: Tensor, target: Tensor, weight: Tensor | None, shape: Any = None
) -> Dims | str:
    """For scores of the input's shape, or of `shape`, with their classes in PyTorch's place."""
    shape = shape or input.shape
    if not (rows := [*shape]):
        return "the input has no dimensions"
    dim = 1 if len(rows) > 1 else 0
    classes, smoothing = rows.pop(dim), options.get("label_smoothing")
    if target.dtype in _LABELS:
        if [*target.shape] != rows:
            return "the labels' shape is not that of the input's rows"
    elif not target.is_floating_point() or target.shape != shape:
        return "the target is neither labels nor probabilities of the input's shape"
    elif smoothing is None or options["ignore_index"] >= 0:  # nll_loss has no smoothing
        return "the target must be labels"
    if weight is not None and weight.shape != (options.get("vocabulary", classes),):
        return "the weight is not one for each class"
    if smoothing and not 0 <= smoothing <= 1:
        return "label_smoothing is not in [0, 1]"
    return (dim,) if classes else "there are no classes"


def labelled(
    logs: Tensor, labels: Tensor, weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Each row's weighted -logs[label], and its weight. A bad label raises PyTorch's error."""
    terms = _pytorchs_nll(logs, labels.long(), ignore_index=ignore_index, reduction="none")
    weights = label_weights(labels, weight, ignore_index).to(logs.dtype)
    return times(weights, terms), weights


def label_weights(labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    labels = labels.long()
    kept = labels != ignore_index
    if weight is None:
        return kept
    found = weight.index_select(0, labels.clamp(0, len(weight) - 1).flatten())
    return torch.where(kept, found.view(labels.shape), 0)


def _nll_formula(
    input: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str, ignore_index: int
) -> Tensor:
    if weight is not None and reduction == "mean":
        weight = weight.to(input.dtype) / magnitude(weight.to(input.dtype))
    terms, weights = labelled(input, target, weight, ignore_index)
    return reduce(terms, reduction, weights)


NLL = drop_in("nll_loss", _TENSORS, covers, _jobs.categorical("nll"), _nll_formula)


@documented
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The negative log-likelihood, as `torch.nn.functional.nll_loss`.

    {drop_in added}

    Examples
    --------
    >>> log_probs, labels = torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([0])
    >>> libloss.torch.nll_loss(log_probs, labels)
    tensor(0.6931)
    """
    options = legacy_reduction(size_average, reduce, reduction, ignore_index=ignore_index)
    return run(NLL, (input, target, weight), options, divisor, out_dtype)


class NLLLoss(TargetModule, nn.NLLLoss, function=nll_loss):
    """`torch.nn.NLLLoss`, computed by `nll_loss`."""


def _cross_entropy_formula(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    *,
    reduction: str,
    ignore_index: int,
    label_smoothing: float,
    softcap: Any = None,
    temperature: Any = None,
    z_loss: Any = None,
) -> Tensor:
    """-sum(q log softmax(u)) + z_loss logsumexp(u)^2, with q = weight ((1 - s) target + s / K)."""
    check_nonnegative("z_loss", z_loss)
    dim, is_dense = min(1, input.dim() - 1), target.is_floating_point()
    z_loss = z_loss if isinstance(z_loss, Tensor) or z_loss != 0 else None
    by_class: Any = 1
    if weight is not None:
        weight = weight.to(input.dtype)
        if reduction == "mean" and not is_dense:
            scale = magnitude(weight)
            weight, z_loss = weight / scale, z_loss if z_loss is None else z_loss / scale
        by_class = weight.view(-1, *[1] * (input.dim() - 1 - dim))

    # The part of q that is spread over the classes, and the rows in which all of q is 0.
    spread = by_class * (1 - label_smoothing) * target if is_dense else None
    if label_smoothing > 0:
        present = (input != -math.inf).to(input.dtype)
        smooth = by_class * label_smoothing * present / present.sum(dim, keepdim=True).clamp(min=1)
        spread = smooth if spread is None else spread + smooth
    inactive: Any = True if is_dense else label_weights(target, weight, ignore_index) == 0
    if spread is not None:
        inactive = (spread == 0).all(dim) & inactive
    if z_loss is not None:
        inactive = inactive & (z_loss == 0)
    if not is_dense:
        ignored = target.long() == ignore_index
        inactive = inactive | ignored

    logits = cap_and_scale(without_inactive_rows(input, inactive, dim), softcap, temperature)
    logs, log_sum_exp = log_softmax(logits, dim)
    terms: Any = 0 if spread is None else times(spread, -logs).sum(dim)
    if z_loss is not None:
        terms = terms + z_loss * log_sum_exp.square()
    if is_dense:
        return reduce(terms, reduction)
    own, weights = labelled(logs, target, weight, ignore_index)
    terms = terms + times(own.new_full((), 1 - label_smoothing), own)
    return reduce(terms.masked_fill(ignored, 0), reduction, weights)


def _target_slope(
    factor: float, options: Options, input: Tensor, target: Tensor, weight: Tensor | None
) -> Tensor:
    logits = cap_and_scale(input, options.get("softcap"), options.get("temperature"))
    dim, logs = min(1, input.dim() - 1), torch.empty_like(input)
    tensor_activate({}, activation="log_softmax", axis=dim, logit=logits, output=logs)
    by_class = 1 if weight is None else weight.view(-1, *[1] * (input.dim() - 1 - dim))
    logs *= by_class * ((options["label_smoothing"] - 1) * factor)
    upstream = options.get("sample_weight")
    return logs if upstream is None else logs.mul_(upstream.unsqueeze(dim))


CROSS_ENTROPY = drop_in(
    "cross_entropy",
    _TENSORS,
    covers,
    _jobs.with_target_slope(
        _jobs.categorical("softmax_cross_entropy"), _target_slope, per_row=True
    ),
    _cross_entropy_formula,
    extras=EXTRAS,
    logits=(0,),
    **LEARNED_TARGET,
)


@documented
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    softcap: float | Tensor | None = None,
    temperature: float | Tensor | None = None,
    z_loss: float | Tensor | None = None,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """Softmax cross-entropy, as `torch.nn.functional.cross_entropy`.

    A logit of -inf masks its class, and label smoothing gives that class nothing.

    {drop_in extras added}

    Examples
    --------
    >>> logits, labels = torch.tensor([[2.0, 0.5, -1.0]]), torch.tensor([0])
    >>> libloss.torch.cross_entropy(logits, labels)
    tensor(0.2413)
    >>> libloss.torch.cross_entropy(logits, labels, temperature=2.0)
    tensor(0.5280)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    options["ignore_index"], options["label_smoothing"] = ignore_index, label_smoothing
    if softcap is not None or temperature is not None or z_loss is not None:
        options.update(softcap=softcap, temperature=temperature, z_loss=z_loss)
    return run(CROSS_ENTROPY, (input, target, weight), options, divisor, out_dtype)


class CrossEntropyLoss(TargetModule, nn.CrossEntropyLoss, function=cross_entropy):
    """`torch.nn.CrossEntropyLoss`, computed by `cross_entropy`.

    {drop_in extras}
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        softcap: float | Tensor | None = None,
        temperature: float | Tensor | None = None,
        z_loss: float | Tensor | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.softcap, self.temperature, self.z_loss = softcap, temperature, z_loss
