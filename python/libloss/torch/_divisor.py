"""The keyword `divisor`: positive, or 0 for a sum of 0, as the count of no tokens is."""

import math
from typing import Any

import torch
from torch import Tensor

from libloss.torch._modes import is_exported, is_forward_mode, is_transformed, needs_operator

_RULE = "divisor must be positive and finite, or 0 where every term is ignored"


def checked(divisor: Any, reduction: str) -> float | Tensor:
    """A number if the library can divide by it, and otherwise a tensor for `divide`."""
    if reduction != "mean":
        raise ValueError(f"a divisor needs reduction='mean', not {reduction!r}")
    if isinstance(divisor, Tensor):
        if divisor.numel() != 1:
            raise ValueError(f"divisor must be one number, but has the shape {divisor.shape}")
        if not divisor.is_cpu or divisor.requires_grad or _is_recorded() or is_forward_mode():
            return divisor.reshape(())
        divisor = divisor.item()
    if divisor == 0:
        return torch.zeros((), device="cpu")
    if not 0 < divisor < math.inf:
        raise ValueError(f"{_RULE}, not {divisor}")
    return float(divisor)


def _is_recorded() -> bool:
    return needs_operator() or is_transformed() or is_exported()


def divide(total: Tensor, divisor: float | Tensor) -> Tensor:
    if not isinstance(divisor, Tensor):
        return total / divisor
    values = total.detach(), divisor.detach()
    if is_exported() or not (
        total.is_cpu and divisor.is_cpu
    ):  # which cannot wait to raise an error
        is_zero = divisor == 0
        total = torch.where(_is_valid(*values), total, math.nan)
    else:
        is_zero = (_recorded_is_zero if _is_recorded() else _is_zero)(*values)
    return torch.where(is_zero & (total == 0), 0, total) / torch.where(is_zero, 1, divisor)


def _is_valid(total: Tensor, divisor: Tensor) -> Tensor:
    return torch.where(divisor == 0, total == 0, (divisor > 0) & divisor.isfinite())


def _is_zero(total: Tensor, divisor: Tensor) -> Tensor:
    if not _is_valid(total, divisor).all():
        raise ValueError(f"{_RULE}, not {divisor.tolist()} for a sum of {total.tolist()}")
    return divisor == 0


_recorded_is_zero = torch.library.custom_op("libloss::is_zero_divisor", _is_zero, mutates_args=())
_recorded_is_zero.register_fake(lambda total, divisor: divisor == 0)
_recorded_is_zero.register_vmap(lambda info, dims, *values: (_recorded_is_zero(*values), dims[1]))
