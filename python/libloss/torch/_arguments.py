"""A call's tensors and options, converted for the library, and what keeps a call from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, float64, is_grad_enabled, strided
from torch.compiler import is_compiling

from libloss.torch._loss import Loss, Options, OutType
from libloss.torch._modes import is_exported

Weights = Tensor | ArrayLike | None

HALVES = {torch.bfloat16, torch.float16}
FLOATS = {torch.float32, float64, *HALVES}
WIDENED_INTEGERS = {torch.int8, torch.int16, torch.uint16, torch.uint32}
_INTEGERS = {torch.int64, torch.int32, torch.uint8, torch.bool}
_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
_PLAIN_OPTIONS = {str, int, float, bool, type(None)}


class Uncomputed:
    """It acts as a tensor, whose values exist only once they are asked for."""

    def tensor(self) -> Tensor:
        raise NotImplementedError


@dataclass(slots=True)
class Arguments:
    tensors: Any
    dtype: OutType  # their common type, or None if the library has no form of one of them
    obstacle: str | None  # why the library cannot take them
    needs_gradient: bool = False
    has_subclass: bool = False


def read_tensors(loss: Loss, given: Any, compiling: bool) -> Arguments:
    """In one pass, since each costs a small loss some percent of its time."""
    tensors, dtype, obstacle = [*given], None, None
    needs_gradient = has_subclass = is_mixed = is_lazy = False
    for i, tensor in enumerate(given):
        if tensor is None:
            continue
        if not (
            type(tensor) in _PLAIN_TENSORS
            and tensor.is_cpu
            and tensor.layout is strided
            and not tensor.is_nested
        ):
            name = loss.tensors[i]
            if isinstance(tensor, Uncomputed):
                tensors[i] = tensor = tensor.tensor()
            if name in ("weight", "pos_weight"):
                tensors[i] = tensor = as_weights(tensor, given[0])
            if loss.original is None:
                require_tensors(**{name: tensor})
            if not is_dense(tensor):
                return Arguments(tensors, None, f"{name} is not an ordinary dense tensor")
            if not tensor.is_cpu:
                obstacle = f"{name} is on the device {tensor.device}"
            elif type(tensor) not in _PLAIN_TENSORS:
                if compiling:  # which hands a custom operator no subclass
                    obstacle = f"{name} is of a subclass, and the call is compiled"
                has_subclass = not compiling
        if (own := tensor.dtype) is not dtype:
            if own in FLOATS:
                if i < loss.promoted:
                    is_mixed = dtype is not None
                    dtype = own if dtype is None else torch.promote_types(dtype, own)
            elif i >= loss.variables and own in WIDENED_INTEGERS:
                tensors[i] = tensor = tensor.long()
            elif i < loss.variables or own not in _INTEGERS:
                return Arguments(tensors, None, f"{loss.tensors[i]} has the type {own}")
        if tensor.requires_grad and is_grad_enabled():
            needs_gradient = True
            if i >= loss.variables:
                obstacle = f"{loss.tensors[i]} needs a gradient"
        is_lazy = is_lazy or (not compiling and (tensor.is_neg() or tensor.is_inference()))

    if dtype is None:
        raise TypeError(f"{loss.tensors[0]} must be a tensor, not None")
    if is_mixed and dtype is float64 and not loss.is_head:  # the input decides the arithmetic
        tensors[0] = tensors[0].to(dtype)
    if is_lazy:
        tensors = [materialised(t, needs_gradient) for t in tensors]
    return Arguments(tensors, dtype, obstacle, needs_gradient, has_subclass)


def read_options(options: Options) -> tuple[list[str], list[str]]:
    """Converts them in place, and names those that are tensors: the constant and the learned."""
    constant: list[str] = []
    learned: list[str] = []
    for name, value in options.items():
        if type(value) not in _PLAIN_OPTIONS:
            options[name] = number = as_number(value)
            if isinstance(number, Tensor):
                (learned if number.requires_grad and is_grad_enabled() else constant).append(name)
    return constant, learned


def is_dense(tensor: Any) -> bool:
    """Whether its memory is simply its values. An exporter's fake tensors pass for that."""
    if not isinstance(tensor, Tensor) or tensor.layout is not strided or tensor.is_nested:
        return False
    return type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__ or is_exported()


def materialised(tensor: Tensor | None, is_saved: bool) -> Tensor | None:
    """A lazy negation's memory has the wrong sign, and autograd saves no inference tensor."""
    if tensor is None or is_compiling():
        return tensor
    return tensor.clone() if is_saved and tensor.is_inference() else tensor.resolve_neg()


def as_number(option: Any) -> Any:
    """A tensor loses its dimensions. To a compiler, NumPy's scalars are arrays."""
    if isinstance(option, np.ndarray):
        option = torch.as_tensor(option)
    return option.reshape(()) if isinstance(option, Tensor) else option


def as_weights(weights: Any, input: Tensor | None = None) -> Tensor | None:
    """A list or an array goes to the input's device, in float32 unless the input is float64."""
    if weights is None or isinstance(weights, Tensor):
        return weights
    if hasattr(weights, "tolist") and not torch.compiler.is_dynamo_compiling():
        weights = weights.tolist()  # of any strides. To the compiler, an array is a tensor already
    if input is None:
        return torch.as_tensor(weights, dtype=torch.get_default_dtype())
    dtype = torch.promote_types(input.dtype, torch.float32)
    return torch.as_tensor(weights, dtype=dtype, device=input.device)


def require_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, (Tensor, Uncomputed)):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
