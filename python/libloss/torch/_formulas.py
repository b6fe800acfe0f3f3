"""The library's conventions in PyTorch's operators, for the losses' formulas to share.

A formula branches on no value, so that it can be vectorised, compiled and exported. It masks by
selecting *before* the arithmetic, since autograd would multiply a NaN derivative by 0.
"""

import math
from collections.abc import Callable
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.compiler import is_compiling

from libloss.torch._modes import is_transformed


def is_readable(tensor: Tensor | None) -> TypeGuard[Tensor]:
    """Whether its values can be looked at, which they cannot in a graph or if vmap maps it."""
    if tensor is None or is_compiling() or tensor.is_meta:
        return False
    return not is_transformed() or torch.func.debug_unwrap(tensor).dim() == tensor.dim()


def check(name: str, value: Any, holds: Callable[[Any], Any], expected: str) -> None:
    """For an option that may be None, or a tensor whose value cannot be read."""
    if isinstance(value, Tensor) and not is_readable(value):
        return
    if value is not None and not holds(value):
        raise ValueError(f"{name} must be {expected}, not {value}")


def check_positive(name: str, value: Any) -> None:
    check(name, value, lambda x: 0 < x < math.inf, "positive and finite")


def check_nonnegative(name: str, value: Any) -> None:
    check(name, value, lambda x: 0 <= x < math.inf, "finite and not negative")


def times(weight: Tensor, value: Tensor) -> Tensor:
    """The product, which is 0 for a weight of 0 even if the value is not finite."""
    return weight * torch.where((weight == 0) & ~value.isfinite(), 0, value)


def reduce(terms: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """A mean divides by the sum of any `weights`. If that is 0 it is NaN, with a gradient of 0."""
    if reduction != "mean":
        return terms if reduction == "none" else terms.sum()
    if weights is None:
        return terms.mean()
    total = weights.sum()
    return torch.where(total == 0, math.nan, terms.sum() / torch.where(total == 0, 1, total))


def magnitude(weight: Tensor) -> Tensor | float:
    """What to divide a mean's weights by, so that their scale cannot overflow or underflow it."""
    if weight.numel() == 0:
        return 1.0
    largest = weight.detach().abs().max()
    return torch.where(largest > 0, largest, 1)


def cap_and_scale(logits: Tensor, softcap: Any, temperature: Any) -> Tensor:
    """Logits that are not finite stay out of a learned option's gradient, which would be NaN."""
    check_positive("softcap", softcap)
    check_positive("temperature", temperature)
    if softcap is not None:
        largest = math.sqrt(torch.finfo(logits.dtype).max)
        finite = logits.nan_to_num(0).clamp(-largest, largest)
        logits = torch.where(logits > -math.inf, softcap * torch.tanh(finite / softcap), logits)
    if isinstance(temperature, Tensor):
        finite = logits.isfinite()
        tempered = torch.where(finite, logits, 0) / temperature
        return torch.where(finite, tempered, logits / temperature.detach())
    return logits if temperature is None else logits / temperature


def log_softmax(logits: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """With the log-sum-exp. The largest logit is set aside, so that a confident row keeps its
    digits and +inf gives the limit. An accelerator keeps its fused kernel."""
    top = logits.argmax(dim, keepdim=True)
    peak = logits.gather(dim, top)
    if not logits.is_cpu or logits.shape[dim] == 1:
        logs = logits.log_softmax(dim)
        return logs, (peak - logs.gather(dim, top)).squeeze(dim)
    is_top = torch.zeros_like(logits, dtype=torch.bool).scatter(dim, top, 1)
    below = (logits - peak).masked_fill(is_top, 0)
    log_sum = below.exp().masked_fill(is_top, 0).sum(dim, keepdim=True).log1p()
    return below - log_sum, (peak + log_sum).squeeze(dim)


def without_inactive_rows(logits: Tensor, inactive: Tensor, dim: int) -> Tensor:
    """Zeros in the place of each row that is ignored or weighs 0, and has no softmax."""
    broken = ~logits.detach().amax(dim).isfinite()
    return torch.where((inactive & broken).unsqueeze(dim), 0, logits)
