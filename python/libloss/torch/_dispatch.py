"""Chooses who runs a call: PyTorch, or the library in eager or compiled form."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, is_grad_enabled
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

from libloss.torch import _compiled, _eager
from libloss.torch._calls import (
    LOSSES,
    Call,
    Tensors,
    by_libloss,
    by_pytorch,
    is_transformed,
)

_REDUCTIONS = ("mean", "sum", "none")
_PLAIN = {str, int, float, bool, type(None)}


def run(
    name: str,
    dtype: torch.dtype | None,
    tensors: Tensors,
    options: dict[str, Any],
    divisor: float | Tensor | None,
    dim: int | None = None,
) -> Tensor:
    """The loss `name` as a `dtype`, which is None if the library does not cover the tensors."""
    compiling = is_compiling()
    if divisor is not None:
        options["divisor"] = divisor = _checked_divisor(divisor, options["reduction"], compiling)
    held_in_tensors = []
    for option, value in options.items():
        if type(value) not in _PLAIN and option not in ("divisor", "options"):
            options[option] = number = as_number(value)
            if isinstance(number, Tensor):
                held_in_tensors.append(option)
                dtype = None if number.requires_grad else dtype

    if (
        dtype is None
        or options["reduction"] not in _REDUCTIONS
        or is_transformed()
        or forward_ad._current_level >= 0
        or (_is_exporting() if compiling else _is_tracing())
    ):
        return by_pytorch(name, tensors, options)

    if divisor is not None and (compiling or isinstance(divisor, Tensor)):
        summed = {**options, "reduction": "sum"}
        del summed["divisor"]
        wide = torch.promote_types(dtype, torch.float32)  # a sum in float16 would overflow
        return (run(name, wide, tensors, summed, None, dim) / divisor).to(dtype)

    call = Call(name, dtype, dim, options)
    if compiling or _len_torch_dispatch_stack():
        needs = [t is not None and t.requires_grad and is_grad_enabled() for t in tensors]
        return _compiled.apply(call, tensors, needs, None)[0]

    for option in held_in_tensors:  # which may have changed by the backward pass
        options[option] = options[option].item()
    differentiate = special = False
    for tensor in tensors:
        if tensor is not None:
            differentiate = differentiate or tensor.requires_grad
            special = special or tensor.is_neg() or tensor.is_inference()
    differentiate = differentiate and is_grad_enabled()
    if special:
        tensors = [t if t is None else _ordinary(t, differentiate) for t in tensors]
    try:
        if differentiate:
            return _eager.apply(call, *tensors)
        return by_libloss(call, tensors, ())[0]
    except ValueError:
        # PyTorch accepts more (any target for a logit, say), and has its own errors for the rest.
        if LOSSES[name].operator is None:
            raise
        return by_pytorch(name, tensors, options)


def as_number(option: Any) -> Any:
    """A tensor loses its dimensions. To a compiler, NumPy's scalars are arrays."""
    if isinstance(option, np.ndarray):
        option = torch.as_tensor(option)
    return option.reshape(()) if isinstance(option, Tensor) else option


def _is_exporting() -> bool:
    """PyTorch 2.10's compiler takes is_exporting() for True, unless it is made to run it."""
    return is_exporting()


# As by torch.compiler.assume_constant_result, which would spend a second importing the compiler.
vars(_is_exporting)["_dynamo_marked_constant"] = True


def _ordinary(tensor: Tensor, to_be_saved: bool) -> Tensor:
    """A lazy negation's memory has the wrong sign, and autograd saves no inference tensor."""
    return tensor.clone() if to_be_saved and tensor.is_inference() else tensor.resolve_neg()


def _checked_divisor(divisor: Any, reduction: str, compiling: bool) -> float | Tensor:
    """A number if the library can divide by it. A tensor may be 0: the count of no tokens."""
    if reduction != "mean":
        raise ValueError(f"a divisor needs reduction='mean', not {reduction!r}")
    if isinstance(divisor, Tensor):
        if divisor.numel() != 1:
            raise ValueError(f"divisor must be one number, but has the shape {divisor.shape}")
        if compiling or not divisor.is_cpu or divisor.requires_grad or divisor == 0:
            return divisor.reshape(())
    if not 0 < divisor < math.inf:
        raise ValueError(f"divisor must be positive and finite, not {divisor}")
    return float(divisor)
