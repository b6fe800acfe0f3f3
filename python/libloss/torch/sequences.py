"""Connectionist temporal classification."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libloss._core import tensor_ctc
from libloss.torch import _divisor
from libloss.torch._by_libloss import final
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._formulas import reduce
from libloss.torch._loss import Dims, Divisor, Gradients, Options, OutType, drop_in
from libloss.torch._module import LossModule

Lengths = Tensor | Sequence[int] | int

_pytorchs = F.ctc_loss


def _covers(options: Options, log_probs: Tensor, targets: Tensor, *lengths: Tensor) -> Dims | str:
    if log_probs.dim() not in (2, 3) or log_probs.numel() == 0:
        return "log_probs is empty, or is not (frames, sequences, classes) or (frames, classes)"
    batch = log_probs.shape[1:-1]
    if targets.dim() != 1 and targets.shape[:-1] != batch:
        return "the targets are neither concatenated nor a row for each sequence"
    if any(t.shape != batch or t.is_floating_point() for t in lengths):
        return "the lengths are not an integer for each sequence"
    return 0, log_probs.dim() - 1


def _job(gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Tensor) -> float:
    options = options.copy()
    from_logits = options.pop("activation") is not None
    try:
        return tensor_ctc(
            *tensors, options, from_logits=from_logits, terms=terms, gradient=gradients[0]
        )
    except ValueError as error:
        lengths = {"frame_count": "input_lengths", "label_count": "target_lengths"}
        raise final(error, label="targets", **lengths) from None


def _formula(
    input: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    *,
    reduction: str,
    blank: int,
    zero_infinity: bool,
    activation: str | None,
) -> Tensor:
    """PyTorch's gradient is right after a log-softmax. That divides every path's probability by the
    frames' sums, which the loss of log-probabilities then takes out again."""
    frame = torch.arange(len(input), device=input.device).view(-1, *[1] * (input.dim() - 1))
    counts = frame < input_lengths.to(input.device).unsqueeze(-1)
    is_masked = counts & (input == -math.inf)
    # A frame whose classes are all masked has no softmax, and lies on no path.
    is_closed = is_masked.all(-1, keepdim=True) & (activation is None)
    input = torch.where(counts & ~is_closed, input, 0)
    # PyTorch's gradient is NaN at -inf, so it is not let through there.
    logs = input.log_softmax(-1)
    logs = torch.where(is_masked & ~logs.isnan(), -math.inf, logs)
    rest = targets, input_lengths, target_lengths, blank, "none"
    impossible = _pytorchs(logs.detach(), *rest).isinf()
    terms = _pytorchs(logs, *rest, True)
    if activation is None:
        terms = terms - torch.where(counts, input.logsumexp(-1, keepdim=True), 0).sum((0, -1))
    terms = torch.where(impossible, 0 if zero_infinity else math.inf, terms)
    if reduction == "mean":
        terms = terms / target_lengths.to(input.device).clamp(min=1)
    return reduce(terms, reduction)


CTC = drop_in(
    "ctc_loss",
    ("log_probs", "targets", "input_lengths", "target_lengths"),
    _covers,
    _job,
    _formula,
    extras=("activation",),
    promoted=1,
)


def _as_lengths(lengths: Any, log_probs: Tensor) -> Tensor:
    if not isinstance(lengths, Tensor):
        lengths = torch.tensor(lengths, device="cpu")
    if log_probs.dim() == 2 and lengths.numel() == 1:
        return lengths.reshape(())
    return lengths if lengths.dim() == 1 else lengths.reshape(-1)


@documented
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    from_logits: bool = False,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """Connectionist temporal classification, as `torch.nn.functional.ctc_loss`.

    The gradient is the true one with respect to the input, whereas PyTorch's is right only after a
    `log_softmax`. A sequence that cannot spell its target has a gradient of 0. If the batch comes
    first, pass `log_probs.transpose(0, 1)`, which is not copied.

    {drop_in from_logits added}

    Examples
    --------
    >>> log_probs, targets = torch.full((2, 1, 2), 0.5).log(), torch.tensor([[1]])
    >>> libloss.torch.ctc_loss(log_probs, targets, [2], [1])
    tensor(0.2877)
    """
    lengths = _as_lengths(input_lengths, log_probs), _as_lengths(target_lengths, log_probs)
    options = {
        "blank": blank,
        "reduction": reduction,
        "zero_infinity": zero_infinity,
        "activation": "softmax" if from_logits else None,
    }
    tensors = log_probs, targets, *lengths
    if divisor is None:
        return run(CTC, tensors, options, None, out_dtype)
    # This mean is no sum over a count: it divides each term by its target's length first.
    divisor = _divisor.checked(divisor, reduction)
    mean = run(CTC, tensors, options, None, torch.promote_types(log_probs.dtype, torch.float32))
    return _divisor.divide(mean * lengths[1].numel(), divisor).to(out_dtype or log_probs.dtype)


class CTCLoss(LossModule, nn.CTCLoss, function=ctc_loss):
    """`torch.nn.CTCLoss`, computed by `ctc_loss`.

    {drop_in from_logits}
    """

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        from_logits: bool = False,
    ) -> None:
        super().__init__(blank, reduction, zero_infinity)
        self.from_logits = from_logits

    def forward(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
        *,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        tensors = log_probs, targets, input_lengths, target_lengths
        return self._call_libloss(*tensors, divisor=divisor, out_dtype=out_dtype)
