"""A call, run by the library."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, empty_like, float16, scalar_tensor

from libloss.torch import _learned
from libloss.torch._loss import Call, Gradients

_CPU = torch.device("cpu")
_INVALID_DATA = 2  # a loss_status


def new_terms(call: Call, input: Tensor) -> Tensor:
    if call.dims:
        return input.new_empty(call.terms_shape(input), dtype=call.dtype)
    return empty_like(input, dtype=call.dtype)


def new_gradient(call: Call, tensor: Tensor) -> Tensor:
    """A mean's gradient would underflow in float16 before a loss scaler could multiply it."""
    if tensor.dtype is float16 and not call.loss.is_head:
        return empty_like(tensor, dtype=torch.float32)
    return empty_like(tensor)


def by_libloss(
    call: Call, tensors: Any, needs: Sequence[bool], upstream: Tensor | None = None
) -> tuple[Tensor, Gradients, float]:
    """The result, the gradients of its sum (times `upstream`, if given), and that sum."""
    options = call.options
    terms = new_terms(call, tensors[0]) if options["reduction"] == "none" else None
    gradients: Gradients = [None] * len(tensors)
    for i, need in enumerate(needs):
        if need:
            gradients[i] = new_gradient(call, tensors[i])
    if upstream is not None:  # autograd may hand over a lazy zero or negation
        options = {**options, "sample_weight": upstream.clone()}
    if call.learns_temperature:
        value = _learned.job(call.loss, gradients, terms, options, *tensors)
    else:
        value = call.loss.job(gradients, terms, options, *tensors)
    output = scalar_tensor(value, dtype=call.dtype, device=_CPU) if terms is None else terms
    return output, gradients, value


def refused_data(call: Call, error: ValueError) -> str | None:
    """Why to fall back, if the library refused a value in a tensor. PyTorch accepts more (any
    target for a logit, say), and has its own errors for the rest."""
    if getattr(error, "status", None) != _INVALID_DATA or call.loss.formula is None:
        return None
    return str(error)


def refusal(reason: str) -> ValueError:
    """An error that is a reason to fall back."""
    error = ValueError(reason)
    vars(error)["status"] = _INVALID_DATA
    return error


def final(error: ValueError, **names: str) -> ValueError:
    """A refusal that is no reason to fall back, since the data has no meaning in PyTorch either.
    It lacks the status, and has the function's name for the argument."""
    argument = getattr(error, "argument", None) or ""
    return ValueError(names.get(argument, argument) + str(error).removeprefix(argument))


def scaled(gradient: Tensor, upstream: Tensor) -> Tensor:
    """The product, which is 0 where either factor is, even if the other is not finite."""
    return torch.where((gradient == 0) | (upstream == 0), 0, gradient * upstream)
