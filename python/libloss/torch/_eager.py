"""A call as an autograd function.

The forward pass computes the gradient along with the value. The backward pass hands it over, after
a multiplication in place unless the upstream gradient is 1.
"""

import math
from typing import Any

import torch
from torch import Tensor

from libloss.torch._calls import (
    Call,
    by_libloss,
    differentiate_by_pytorch,
    needs_pytorch,
    per_element,
    times,
    waits_for_upstream,
)


class LibLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(
            *[t.clone() if t is not None and t.is_inference() else t for t in tensors]
        )
        # Hooks on saved tensors mean checkpointing or offloading, where memory is what counts.
        hooked = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        if hooked or waits_for_upstream(call, tensors[0]):
            ctx.gradients = None
            return by_libloss(call, tensors, [False] * len(tensors))[0]
        output, ctx.gradients = by_libloss(call, tensors, ctx.needs_input_grad[1:])
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # With no reference left here, autograd keeps a gradient instead of copying it. A retained
        # graph computes it again.
        call, gradients, ctx.gradients = ctx.call, ctx.gradients, None
        if needs_pytorch(upstream):
            needs = ctx.needs_input_grad[1:]
            return None, *differentiate_by_pytorch(call, ctx.saved_tensors, needs, upstream)[1]
        if gradients is None:
            tensors, needs = ctx.saved_tensors, ctx.needs_input_grad[1:]
            if waits_for_upstream(call, tensors[0]):
                return None, *by_libloss(call, tensors, needs, upstream)[1]
            gradients = by_libloss(call, tensors, needs)[1]

        if upstream.dim() and upstream.numel() and not any(upstream.stride()):
            upstream = upstream.as_strided((), ())  # one number, as sum() hands back
        if upstream.dim() or upstream.item() != 1:
            factor = per_element(call, upstream)
            finite = call.dim is None or math.isfinite(upstream.sum().item())
            gradients = [
                g if g is None else g.mul_(factor) if finite else times(g, factor)
                for g in gradients
            ]
        return None, *gradients


# Function.apply only adds the handling of torch.func, which the caller rules out, and a tenth to
# the time of a small loss.
apply = super(torch.autograd.Function, LibLoss).apply
