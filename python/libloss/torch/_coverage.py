"""Which calls the library covers, judged by types and shapes alone, so that it can be compiled.

Each function gives the type of the result, or None if the call is PyTorch's.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, int64, is_autocast_enabled, is_grad_enabled, strided

_HALVES = {torch.bfloat16, torch.float16}
_FLOATS = {torch.float32, torch.float64, *_HALVES}
_CLASSES = (Tensor, torch.nn.Parameter)


def _is_plain(tensor: Any) -> bool:
    return (
        type(tensor) in _CLASSES
        and tensor.is_cpu
        and tensor.layout is strided
        and not tensor.is_nested
    )


def _result_type(tensors: tuple[Any, ...], variables: int = 1) -> torch.dtype | None:
    """Only the first `variables` of the tensors may ask for a gradient."""
    result = None
    for tensor in tensors:
        variables -= 1
        if tensor is None:
            continue
        if not _is_plain(tensor) or (variables < 0 and tensor.requires_grad and is_grad_enabled()):
            return None
        # Autocast runs the losses in float32; otherwise all tensors must have the result's type.
        dtype = tensor.dtype
        if dtype in _HALVES and is_autocast_enabled("cpu"):
            dtype = torch.float32
        if result is not None and dtype is not result:
            return None
        result = dtype
    return result if result in _FLOATS else None


def elementwise(input: Tensor, target: Tensor, *weights: Tensor | None) -> torch.dtype | None:
    """For weights that broadcast."""
    dtype = _result_type((input, target, *weights))
    return dtype if dtype is not None and target.shape == input.shape else None


def regression(input: Tensor, target: Tensor, weight: Tensor | None) -> torch.dtype | None:
    """For a weight of the input's shape, with which PyTorch does not always follow autocast."""
    dtype = _result_type((input, target, weight))
    if dtype is None or target.shape != input.shape:
        return None
    return (
        dtype if weight is None or (weight.shape == input.shape and input.dtype is dtype) else None
    )


def _categorical(
    dtype: torch.dtype | None,
    shape: Sequence[int],
    target: Tensor,
    weight: Tensor | None,
    allow_dense: bool,
    vocabulary: int | None = None,
) -> torch.dtype | None:
    """For scores of this type and shape."""
    if dtype is None or not _is_plain(target) or not (rows := [*shape]):
        return None
    classes = rows.pop(1 if len(rows) > 1 else 0)
    if target.dtype is int64:
        fits = [*target.shape] == rows
    else:
        fits = allow_dense and target.shape == shape and _result_type((target,), 0) is dtype
    if weight is not None:
        fits = fits and _result_type((weight,), 0) is dtype
        fits = fits and weight.shape == (vocabulary or classes,)
    return dtype if fits and classes > 0 else None


def scores(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    allow_dense: bool,
    vocabulary: int | None = None,
) -> tuple[torch.dtype | None, int]:
    """Also gives the dimension of the classes."""
    dtype = _result_type((input,))
    shape = () if dtype is None else input.shape
    dim = 1 if len(shape) > 1 else 0
    return _categorical(dtype, shape, target, weight, allow_dense, vocabulary), dim


def linear(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    allow_dense: bool,
) -> torch.dtype | None:
    dtype = _result_type((input, linear_weight, linear_bias), 3)
    if dtype is None or input.dim() != 2 or linear_weight.dim() != 2:
        return None
    classes, features = linear_weight.shape
    if input.shape[1] != features or input.numel() == 0:
        return None
    if linear_bias is not None and linear_bias.shape != (classes,):
        return None
    return _categorical(dtype, (input.shape[0], classes), target, weight, allow_dense)
