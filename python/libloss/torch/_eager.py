"""A call as an autograd function.

The forward pass computes the gradient along with the value. The backward pass hands it over, after
a multiplication in place unless the upstream gradient is 1.
"""

import math
import weakref
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from libloss._core import is_one
from libloss.torch._by_libloss import by_libloss, refused_data, scaled
from libloss.torch._by_pytorch import backward_reason, differentiate_by_formula
from libloss.torch._loss import Call, Tensors
from libloss.torch._modes import saved_tensor_hooks

# A gradient that is kept for its backward pass doubles what its input holds. Past this many bytes
# of them, as when losses are summed, a call leaves its gradient to the backward pass.
_MOST_PENDING = 32 << 20
_LEAST_COUNTED = 1 << 18  # below this, counting would cost a noticeable part of the call


class _Token:
    """Only a node of a graph refers to it, for as long as that keeps a gradient."""


# For each, the address and the size of the gradient's input.
_pending: dict[weakref.ref[_Token], tuple[int, int]] = {}


def _pending_bytes(input: Tensor) -> int:
    """Losses of one input hold it only once, and PyTorch's would each hold as much again."""
    kept = _pending.copy().values()  # for other threads' sake
    return sum(size for address, size in kept if address != input.data_ptr())


class LibLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Any) -> Tensor:
        # Hooks on saved tensors mean checkpointing or offloading, where memory is what counts.
        hooked = saved_tensor_hooks(False) is not None
        if hooked:
            ctx.save_for_backward(*tensors, _versions(tensors))
        else:
            ctx.save_for_backward(*tensors)
        input, token = tensors[0], None
        is_counted = input.nbytes > _LEAST_COUNTED and not call.loss.is_head
        if (
            hooked
            or call.waits_for_upstream(input)
            or (is_counted and _pending and _pending_bytes(input) > _MOST_PENDING)
        ):
            ctx.state = call, None, None, None
            return by_libloss(call, tensors, ())[0]
        output, gradients, value = by_libloss(call, tensors, ctx.needs_input_grad[1:])
        if is_counted:
            token = _Token()
            _pending[weakref.ref(token, _pending.pop)] = input.data_ptr(), input.nbytes
        ctx.state = call, gradients, value, token
        return output

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # With no reference left here, autograd keeps a gradient instead of copying it. A retained
        # graph computes it again.
        call, gradients, value, _ = ctx.state
        ctx.state = call, None, None, None
        unscaled = is_one(upstream) and not upstream.is_neg()
        if gradients is not None and unscaled and not is_grad_enabled():
            return None, *gradients

        needs = ctx.needs_input_grad[1:]
        reason = backward_reason(upstream)
        # A checkpoint gives its tensors only once.
        tensors: Any = _saved(ctx) if reason or gradients is None else ()
        if not reason and gradients is None:
            try:
                if call.waits_for_upstream(tensors[0]):
                    return None, *by_libloss(call, tensors, needs, upstream)[1]
                _, gradients, value = by_libloss(call, tensors, needs)
            except ValueError as error:  # which the value alone did not raise
                if not (reason := refused_data(call, error)):
                    raise
        if reason:
            return None, *differentiate_by_formula(call, tensors, needs, upstream, reason)[1]
        if not unscaled:
            finite = math.isfinite(value + (upstream.sum() if upstream.dim() else upstream).item())
            multiply, factor = Tensor.mul_ if finite else scaled, call.per_element(upstream)
            gradients = [g if g is None else multiply(g, factor) for g in gradients]
        return None, *gradients


# Autograd does not check the versions of tensors that pass through hooks. So those versions pass
# through the hooks too, where a checkpoint recomputes them with the tensors. They say nothing of a
# copy that a hook made, which no forward pass has seen and nobody can have changed.
_seen: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _version(tensor: Tensor | None) -> int:
    return getattr(tensor, "_version", 0)


def _versions(tensors: Tensors) -> Tensor:
    _seen.update(t.untyped_storage() for t in tensors if t is not None)
    return torch.tensor([_version(t) for t in tensors], device="cpu")


def _saved(ctx: Any) -> Tensors:
    loss, saved = ctx.state[0].loss, ctx.saved_tensors
    tensors = saved[: len(ctx.needs_input_grad) - 1]
    if len(saved) > len(tensors):
        # A learned temperature has no name here, and is a copy.
        for name, tensor, version in zip(loss.tensors, tensors, saved[-1].tolist(), strict=False):
            if _version(tensor) > version and tensor.untyped_storage() in _seen:
                raise RuntimeError(
                    "one of the variables needed for gradient computation has been modified by an "
                    f"inplace operation: the {name} of {loss.name} is at version "
                    f"{_version(tensor)}; expected version {version} instead"
                )
    return tensors
