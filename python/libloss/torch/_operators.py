"""The losses from PyTorch's own operators, for the calls that the library does not cover."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

EXTRAS = ("softcap", "temperature", "z_loss", "gamma", "alpha")


def widened(value: Any) -> Any:
    is_narrow = isinstance(value, Tensor) and value.dtype in (torch.float16, torch.bfloat16)
    return value.float() if is_narrow else value


def _extras_in_float32(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """As in the library. A tempered logit or a squared log-sum-exp would overflow float16."""

    def run(input: Tensor, target: Tensor, **options: Any) -> Tensor:
        wide = widened(input) if any(options.get(name) is not None for name in EXTRAS) else input
        if wide is input:
            return operator(input, target, **options)
        loss = operator(wide, widened(target), **{k: widened(v) for k, v in options.items()})
        return loss if torch._C._is_any_autocast_enabled() else loss.to(input.dtype)

    return run


def _check(name: str, value: Any, holds: Callable[[Any], Any], expected: str) -> None:
    """A compiler cannot branch on a tensor's value."""
    if (
        value is not None
        and not (isinstance(value, Tensor) and is_compiling())
        and not holds(value)
    ):
        raise ValueError(f"{name} must be {expected}, not {value}")


def _check_positive(name: str, value: Any) -> None:
    _check(name, value, lambda x: 0 < x < math.inf, "positive and finite")


def _check_nonnegative(name: str, value: Any) -> None:
    _check(name, value, lambda x: 0 <= x < math.inf, "finite and not negative")


def _reduce(terms: Tensor, reduction: str) -> Tensor:
    return terms if reduction == "none" else terms.sum() if reduction == "sum" else terms.mean()


def soften(logits: Tensor, softcap: float | None, temperature: float | None) -> Tensor:
    """Masked classes stay out of the arithmetic, or a learned option's gradient would be NaN."""
    _check_positive("softcap", softcap)
    _check_positive("temperature", temperature)
    masked = logits == -math.inf
    logits = logits.masked_fill(masked, 0)
    if softcap is not None:
        finite = logits.clamp(max=math.sqrt(torch.finfo(logits.dtype).max))
        logits = softcap * torch.tanh(finite / softcap)
    if temperature is not None:
        logits = logits / temperature
    return logits.masked_fill(masked, -math.inf)


@_extras_in_float32
def cross_entropy(
    input: Tensor,
    target: Tensor,
    *,
    softcap: float | None = None,
    temperature: float | None = None,
    z_loss: float | None = None,
    **options: Any,
) -> Tensor:
    _check_nonnegative("z_loss", z_loss)
    if softcap is not None or temperature is not None:
        input = soften(input, softcap, temperature)
    loss = F.cross_entropy(input, target, **options)
    if z_loss is None or (not isinstance(z_loss, Tensor) and z_loss == 0):
        return loss

    dim = min(1, input.dim() - 1)
    weight, reduction = options["weight"], options["reduction"]
    if target.is_floating_point():
        counts = torch.ones_like(target.select(dim, 0))
    else:
        kept = target != options["ignore_index"]
        counts = kept if weight is None else kept * weight[target * kept]
        input = torch.where(kept.unsqueeze(dim), input, 0)
        z_loss = z_loss * kept.to(loss.dtype)
    penalty = z_loss * input.to(loss.dtype).logsumexp(dim).square()
    if reduction == "none":
        return loss + penalty
    return loss + (penalty.sum() if reduction == "sum" else penalty.sum() / counts.sum())


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    ignore_index: int | None = None,
    options: Any = None,
    **rest: Any,
) -> Tensor:
    extras = [name for name in EXTRAS if name in rest]
    if not extras and hasattr(F, "linear_cross_entropy"):
        return F.linear_cross_entropy(
            input,
            linear_weight,
            target,
            linear_bias=linear_bias,
            ignore_index=ignore_index,
            options=options,
            **rest,
        )
    bias = None if linear_bias is None else linear_bias.flatten()
    logits = F.linear(input, linear_weight.flatten(0, -2), bias)
    logits = logits.unflatten(-1, linear_weight.shape[:-1])
    ignore_index = -100 if ignore_index is None else ignore_index
    return cross_entropy(logits, target, ignore_index=ignore_index, **rest)


@_extras_in_float32
def distillation_kl_div(
    input: Tensor, target: Tensor, *, reduction: str, axis: int, temperature: float
) -> Tensor:
    student, teacher = (soften(z, None, temperature).log_softmax(axis) for z in (input, target))
    masked = teacher == -math.inf
    student, teacher = student.masked_fill(masked, 0), teacher.masked_fill(masked, 0)
    terms = F.kl_div(student, teacher, reduction="none", log_target=True).sum(axis)
    return _reduce(terms, reduction)


@_extras_in_float32
def sigmoid_focal_loss(
    input: Tensor, target: Tensor, *, reduction: str, gamma: float, alpha: float | None = None
) -> Tensor:
    _check_nonnegative("gamma", gamma)
    _check("alpha", alpha, lambda x: 0 <= x <= 1, "in [0, 1]")
    miss = torch.sigmoid(input) * (1 - target) + torch.sigmoid(-input) * target
    # At 0 a power below 1 has no derivative.
    focus = miss.clamp(min=torch.finfo(miss.dtype).tiny) ** gamma
    weight = focus if alpha is None else focus * (alpha * target + (1 - alpha) * (1 - target))
    terms = weight * F.binary_cross_entropy_with_logits(input, target, reduction="none")
    return _reduce(terms, reduction)
