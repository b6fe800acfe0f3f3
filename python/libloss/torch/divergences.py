"""Divergences between a student's and a teacher's softmax, from their logits."""

from typing import Any

from torch import Tensor, nn

from libloss.torch import _jobs
from libloss.torch._dispatch import run
from libloss.torch._formulas import log_softmax, reduce, soften, times
from libloss.torch._loss import Divisor, Loss, OutType
from libloss.torch.elementwise import batch_mean


def _kl_formula(
    input: Tensor, target: Tensor, *, reduction: str, axis: int, temperature: Any
) -> Tensor:
    student, teacher = (
        log_softmax(soften(z.to(input.dtype), None, temperature), axis)[0] for z in (input, target)
    )
    terms = times(teacher.exp(), teacher - student).sum(axis)
    return reduce(terms - terms.detach().clamp(max=0), reduction)  # rounding may leave it negative


DISTILLATION_KL = Loss(
    "distillation_kl_div",
    ("input", "target"),
    lambda options, input, target: (options["axis"],),
    _jobs.elementwise("kl_divergence_with_logits"),
    _kl_formula,
    extras=("temperature",),
)


def distillation_kl_div(
    input: Tensor,
    target: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    dim: int = -1,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """KL(softmax(target / T) || softmax(input / T)), from a student's and a teacher's logits.

    There is a term for each row of classes along `dim`, with no factor T**2. "mean" averages the
    rows, and "batchmean" divides their sum by `len(input)`.
    """
    if target.shape != input.shape:
        raise ValueError(f"the target's shape {target.shape} is not the input's, {input.shape}")
    if not -input.dim() <= dim < input.dim():
        raise ValueError(f"dim {dim} is out of range for the shape {input.shape}")
    options = {"reduction": reduction, "temperature": temperature, "axis": dim % input.dim()}
    divisor = batch_mean(input, options, divisor)
    return run(DISTILLATION_KL, (input, target), options, divisor, out_dtype)


class DistillationKLDivLoss(nn.Module):
    """`distillation_kl_div` as a module."""

    def __init__(
        self, *, temperature: float | Tensor = 1.0, dim: int = -1, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.temperature, self.dim, self.reduction = temperature, dim, reduction

    def forward(
        self, input: Tensor, target: Tensor, *, divisor: Divisor = None, out_dtype: OutType = None
    ) -> Tensor:
        return distillation_kl_div(
            input,
            target,
            temperature=self.temperature,
            dim=self.dim,
            reduction=self.reduction,
            divisor=divisor,
            out_dtype=out_dtype,
        )
