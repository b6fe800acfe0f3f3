"""Dice and Tversky, with cross-entropy from the same exponentials."""

from typing import Any

import torch
import torch.distributed
import torch.nn.functional as F
from torch import Tensor

from libloss._core import DICE_STATISTICS, tensor_dice
from libloss.torch._arguments import WIDENED_INTEGERS, Weights, as_weights, require_tensors
from libloss.torch._by_libloss import final
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._formulas import check_nonnegative, is_readable, log_softmax, magnitude, times
from libloss.torch._loss import Dims, Gradients, Loss, Options, OutType
from libloss.torch._module import LossModule


def _covers(options: Options, input: Tensor, *_: Any) -> Dims:
    return tuple(range(input.dim()))


def _job(
    gradients: Gradients,
    terms: None,
    options: Options,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    statistics: Tensor | None = None,
    block: Tensor | None = None,
) -> float:
    is_dense = target.dim() == input.dim()
    try:
        return tensor_dice(
            input,
            options,
            axis=1,
            target=target if is_dense else None,
            label=None if is_dense else target,
            class_weight=weight,
            statistics=statistics,
            block=block,
            gradient=gradients[0],
        )
    except ValueError as error:
        raise final(error, prediction="input", label="target", class_weight="weight") from None


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    return torch.where(b == 0, 0, a / torch.where(b == 0, 1, b))


def _counted(input: Tensor, target: Tensor, options: Options) -> tuple[Tensor, Tensor]:
    """Which elements count, and the dense target, which is 0 at the others."""
    counts = torch.ones_like(target, dtype=torch.bool)
    if (ignored := options["ignore_index"]) is not None:
        counts = (target if target.is_floating_point() else target.long()) != ignored
    if target.dim() < input.dim():
        counts = counts.unsqueeze(1)
        labels = torch.where(counts, target.unsqueeze(1).long(), 0)
        target = torch.zeros_like(input).scatter(1, labels, 1.0)
    elif options["activation"] == "softmax":
        counts = counts.all(1, keepdim=True)
    return counts, torch.where(counts, target.to(input.dtype), 0)


def _check(input: Tensor, target: Tensor, weight: Tensor | None, options: Options) -> None:
    """What the library refuses."""
    for name in ("smooth", "alpha", "beta", "ce_weight"):
        check_nonnegative(name, options[name])
    is_softmax = options["activation"] == "softmax"
    if is_softmax and input.shape[1] == 1:
        raise ValueError("the softmax over one class is always 1; use the sigmoid")
    if not options["include_background"] and input.shape[1] == 1:
        raise ValueError("with one class, leaving out the background leaves no term")
    if options["squared"] and options["alpha"] != options["beta"]:
        raise ValueError("with squared, alpha and beta must be equal")
    if options["activation"] is None and options["ce_weight"] != 0:
        raise ValueError("ce_weight needs logits, with the softmax or the sigmoid")
    if target.dim() == input.dim() and options["ignore_index"] in (0, 1):
        raise ValueError("ignore_index is 0 or 1, which every mask holds")
    if weight is not None and weight.shape != input.shape[1:2]:
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}, but there are {input.shape[1]} classes"
        )
    if is_softmax and is_readable(weight) and options["ce_weight"] != 0 and not weight.all():
        raise ValueError(
            "a weight of 0 hides its class from the cross-entropy. To leave the background out of "
            "Dice's terms, pass include_background=False; to leave out pixels, ignore_index"
        )


def _formula(input: Tensor, target: Tensor, weight: Tensor | None, **options: Any) -> Tensor:
    _check(input, target, weight, options)
    counts, t = _counted(input, target, options)
    z, not_t = torch.where(counts, input, 0), torch.where(counts, 1 - t, 0)
    if options["activation"] == "softmax":
        logs = log_softmax(z, 1)[0]
        p, not_p, entropy, mass = logs.exp(), -logs.expm1(), -times(t, logs), t
        possible = logs > -torch.inf
    elif options["activation"] == "sigmoid":
        entropy = -times(t, F.logsigmoid(z)) - times(not_t, F.logsigmoid(-z))
        p, not_p, mass = z.sigmoid(), (-z).sigmoid(), t + not_t
        possible = z > -torch.inf
    else:
        p, not_p, entropy, mass = z, 1 - z, torch.zeros_like(z), t
        possible = z > 0

    def total(x: Tensor) -> Tensor:
        sums = x.unsqueeze(-1).flatten(2).sum(2)
        return sums if options["per_sample"] else sums.sum(0, keepdim=True)

    if options["squared"]:
        errors = options["alpha"] * total((p * not_t - not_p * t).square())
    else:
        errors = options["alpha"] * total(p * not_t) + options["beta"] * total(not_p * t)
    overlap = total(p * t) + options["smooth"] / 2
    # Without overlap the term is 1, even where the false positives underflow, and has no slope.
    is_lost = (overlap == 0) & (total(t) == 0) & (options["alpha"] * total(possible * not_t) > 0)
    is_lost = is_lost & ~errors.isnan()
    terms = _ratio(errors, torch.where(is_lost, 0, overlap + errors)) + is_lost
    w = torch.ones_like(terms) if weight is None else (weight / magnitude(weight)).expand_as(terms)
    kept = torch.where(total(t) != 0, w, 0) if options["skip_absent"] else w
    if not options["include_background"]:
        kept = F.pad(kept[:, 1:], (1, 0))
    cross_entropy = _ratio(times(w, total(entropy)).sum(), (w * total(mass)).sum())
    ce_weight = torch.ones_like(cross_entropy) * options["ce_weight"]
    return _ratio(times(kept, terms).sum(), kept.sum()) + times(ce_weight, cross_entropy)


_TENSORS = ("input", "target", "weight")
DICE = Loss("dice_loss", _TENSORS, _covers, _job, _formula, promoted=1)
SPLIT_DICE = Loss(
    "dice_loss_over_a_group", (*_TENSORS, "statistics"), _covers, _job, None, promoted=1
)


def _with_class_axis(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """An input with a class axis, and a target that is dense if it has one too."""
    if input.dim() == 1:
        input = input.unsqueeze(1)
    if input.dim() > 1:
        rows = (len(input), *input.shape[2:])
        if target.shape == input.shape:
            return input, target
        if target.shape == rows:
            return input, target.unsqueeze(1) if input.shape[1] == 1 else target
        if target.shape == (rows[0], 1, *rows[1:]):
            return input, target.squeeze(1)
    raise ValueError(
        f"the input has shape {tuple(input.shape)} and the target {tuple(target.shape)}, but they "
        "must be (N, C, ...) and either the same, or labels (N, ...) or (N, 1, ...)"
    )


@documented
def dice_loss(
    input: Tensor,
    target: Tensor,
    activation: str | None = "softmax",
    smooth: float = 0.0,
    alpha: float = 0.5,
    beta: float = 0.5,
    per_sample: bool = False,
    skip_absent: bool = False,
    weight: Weights = None,
    ignore_index: int | None = -100,
    ce_weight: float = 0.0,
    *,
    include_background: bool = True,
    squared: bool = False,
    group: Any = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The Dice or Tversky loss of segmentation, with an optional cross-entropy.

    {overlap}

    Parameters
    ----------
    input : Tensor of shape (N, C, ...)
        The logits of C classes. With one class, keep its dimension, and use the sigmoid.
    target : Tensor of shape (N, ...), (N, 1, ...) or (N, C, ...)
        The labels, or a mask for each class with values from 0 to 1.
    {overlap_activation smooth overlap_costs per_sample skip_absent}
    weight : Tensor of shape (C,), optional
        A weight for each class, in the mean of the terms and in the cross-entropy.
    ignore_index : int or None, default -100
        A value of the target whose pixels are left out.
    {ce_weight include_background squared}
    group : torch.distributed.ProcessGroup, optional
        The batch is then that of all these processes together. Each gets the whole loss, and the
        gradient with respect to its own input.
    {out_dtype}

    Returns
    -------
    Tensor
        The loss, a scalar.

    References
    ----------
    {overlap_papers}

    Examples
    --------
    >>> logits = torch.tensor([[2.0, 0.0], [1.0, 0.0], [0.0, 3.0]])
    >>> labels = torch.tensor([0, 1, 1])
    >>> libloss.torch.dice_loss(logits, labels)
    tensor(0.3031)
    """
    if activation not in ("softmax", "sigmoid", None):
        raise ValueError(f"activation must be 'softmax', 'sigmoid' or None, not {activation!r}")
    require_tensors(input=input, target=target)
    input, target = _with_class_axis(input, target)
    weight = as_weights(weight, input)
    options = {
        "reduction": "mean",
        "activation": activation,
        "smooth": smooth,
        "alpha": alpha,
        "beta": beta,
        "per_sample": per_sample,
        "skip_absent": skip_absent,
        "ignore_index": ignore_index,
        "ce_weight": ce_weight,
        "include_background": include_background,
        "squared": squared,
    }
    if group is None:
        return run(DICE, (input, target, weight), options, None, out_dtype)
    target = target.long() if target.dtype in WIDENED_INTEGERS else target
    statistics = input.new_empty(input.shape[1], DICE_STATISTICS, dtype=torch.float64)
    _job([None], None, options, input, target, weight, block=statistics)
    torch.distributed.all_reduce(statistics, group=group)
    return run(SPLIT_DICE, (input, target, weight, statistics), options, None, out_dtype)


class DiceLoss(LossModule, function=dice_loss):
    """`dice_loss` as a module.

    Parameters
    ----------
    activation, smooth, alpha, beta, per_sample, skip_absent
        As in `dice_loss`.
    weight, ignore_index, ce_weight, include_background, squared
        As in `dice_loss`.
    """

    weight: Tensor | None
    include_background, squared = True, False  # for modules that were pickled without them

    def __init__(
        self,
        activation: str | None = "softmax",
        smooth: float = 0.0,
        alpha: float = 0.5,
        beta: float = 0.5,
        per_sample: bool = False,
        skip_absent: bool = False,
        weight: Weights = None,
        ignore_index: int | None = -100,
        ce_weight: float = 0.0,
        *,
        include_background: bool = True,
        squared: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.smooth, self.alpha, self.beta = activation, smooth, alpha, beta
        self.per_sample, self.skip_absent = per_sample, skip_absent
        self.register_buffer("weight", as_weights(weight))
        self.ignore_index, self.ce_weight = ignore_index, ce_weight
        self.include_background, self.squared = include_background, squared

    def forward(
        self, input: Tensor, target: Tensor, *, group: Any = None, out_dtype: OutType = None
    ) -> Tensor:
        return self._call_libloss(input, target, group=group, out_dtype=out_dtype)
