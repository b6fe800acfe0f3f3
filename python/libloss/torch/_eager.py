"""A call as an autograd function.

The forward pass computes the gradient along with the value. The backward pass hands it over, after
a multiplication in place unless the upstream gradient is 1.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from libloss._core import is_one
from libloss.torch._calls import (
    Call,
    by_libloss,
    differentiate_by_pytorch,
    needs_pytorch,
    per_element,
    times,
    waits_for_upstream,
)

_saved_tensor_hooks = torch._C._autograd._top_saved_tensors_default_hooks


class LibLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Tensor:
        ctx.save_for_backward(*tensors)
        # Hooks on saved tensors mean checkpointing or offloading, where memory is what counts.
        if _saved_tensor_hooks(False) is not None or waits_for_upstream(call, tensors[0]):
            ctx.state = call, None
            return by_libloss(call, tensors, ())[0]
        output, gradients = by_libloss(call, tensors, ctx.needs_input_grad[1:])
        ctx.state = call, gradients
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # With no reference left here, autograd keeps a gradient instead of copying it. A retained
        # graph computes it again.
        call, gradients = ctx.state
        ctx.state = call, None
        unscaled = is_one(upstream) and not upstream.is_neg()
        if gradients is not None and unscaled and not is_grad_enabled():
            return None, *gradients

        needs = ctx.needs_input_grad[1:]
        if needs_pytorch(upstream):
            return None, *differentiate_by_pytorch(call, ctx.saved_tensors, needs, upstream)[1]
        if gradients is None:
            tensors = ctx.saved_tensors
            if waits_for_upstream(call, tensors[0]):
                return None, *by_libloss(call, tensors, needs, upstream)[1]
            gradients = by_libloss(call, tensors, needs)[1]
        if not unscaled:
            finite = call.dim is None or math.isfinite(upstream.sum().item())
            multiply, factor = Tensor.mul_ if finite else times, per_element(call, upstream)
            gradients = [g if g is None else multiply(g, factor) for g in gradients]
        return None, *gradients


# PyTorch's wrappers around these two serve features that are not used here (torch.func, which the
# caller rules out, and `vjp`), and take a tenth of the time of a small loss.
apply: Callable[..., Tensor] = super(torch.autograd.Function, LibLoss).apply
LibLoss._backward_cls.apply = LibLoss.backward  # type: ignore[attr-defined, unused-ignore]
