"""A call, run by PyTorch's operators. Each way in takes the reason, which `strict` reports."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from libloss.torch._loss import Call, Gradients, Loss, Options, Tensors, spread
from libloss.torch._modes import is_exported, is_transformed, is_vectorised
from libloss.torch._strict import allow_fallback


def by_formula(call: Call, tensors: Tensors, reason: str) -> Tensor:
    """What the library would give: from float32 or wider, rounded once."""
    loss = call.loss
    formula = _formula(loss, reason)
    allow_fallback(loss.name, reason)
    zeros: list[Tensor] = []
    if not loss.is_head:
        tensors = _widened(tensors)
        if is_grad_enabled() and not is_exported():
            tensors, zeros = _masked(call, tensors)
    options = call.options
    if call.learns_temperature:
        tensors, options = tensors[:-1], {**options, "temperature": tensors[-1]}
    result = _divided(functools.partial(formula, *tensors), options)
    for zero in zeros:
        result = result + torch.where(result == 0, 0, zero)
    return result.to(call.dtype)


def by_original(
    loss: Loss, tensors: Tensors, options: Options, dtype: torch.dtype | None, reason: str
) -> Tensor:
    """For a call that the library has no form of. Without a `dtype`, tensors stay as they are."""
    allow_fallback(loss.name, reason)
    if dtype is not None and not loss.is_head:
        tensors = _widened(tensors)
    if loss.original is not None:
        named = dict(zip(loss.tensors, tensors, strict=True))
        known = {name: value for name, value in options.items() if name not in loss.extras}
        result = _divided(functools.partial(loss.original, **named), known)
    if loss.original is None or any(options.get(name) is not None for name in loss.extras):
        result = _divided(functools.partial(_formula(loss, reason), *tensors), options)
    return result if dtype is None else result.to(dtype)


def _formula(loss: Loss, reason: str) -> Callable[..., Tensor]:
    if loss.formula is None:
        raise NotImplementedError(
            f"PyTorch has no operator for {loss.name}, and libloss covers only its first "
            f"derivative, through backward() or grad(): {reason}"
        )
    return loss.formula


def _widened(tensors: Tensors) -> Tensors:
    is_double = any(t is not None and t.dtype is torch.float64 for t in tensors)
    dtype = torch.float64 if is_double else torch.float32
    return [t.to(dtype) if t is not None and t.is_floating_point() else t for t in tensors]


def _divided(function: Callable[..., Tensor], options: Options) -> Tensor:
    if "divisor" not in options:
        return function(**options)
    summed = {**options, "reduction": "sum"}
    divisor = summed.pop("divisor")
    return function(**summed) / divisor


class _GradientMask(torch.autograd.Function):
    """Gives a tensor, and zeros to add to the loss. Through those it learns the upstream gradient,
    so that a term which the caller leaves out gives the tensor 0, and not 0 times NaN."""

    generate_vmap_rule = True

    @staticmethod
    def forward(tensor: Tensor, call: Call) -> tuple[Tensor, Tensor]:
        reduced = call.options["reduction"] != "none"
        return tensor.view_as(tensor), tensor.new_zeros([] if reduced else call.terms_shape(tensor))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Call], output: tuple[Tensor, Tensor]) -> None:
        ctx.call, ctx.shape = inputs[1], output[1].shape

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, upstream: Tensor) -> tuple[Tensor, None]:
        left_out = ctx.call.per_element(upstream) == 0
        return torch.where(left_out & gradient.isnan(), 0, gradient), None


class _DualGradientMask(_GradientMask):
    """With a forward derivative, which the compiler cannot trace."""

    @staticmethod
    def jvp(ctx: Any, tangent: Tensor, call: None) -> tuple[Tensor, Tensor]:
        return tangent.view_as(tangent), tangent.new_zeros(ctx.shape)


def _masked(call: Call, tensors: Any) -> tuple[Tensors, list[Tensor]]:
    if is_compiling() and is_transformed():  # where a custom function cannot be vectorised
        return tensors, []
    mask: Any = _GradientMask if is_compiling() else _DualGradientMask
    masked, zeros = [*tensors], []
    hidden = is_transformed()  # vmap does not say which tensors need gradients
    for i, tensor in enumerate(tensors):
        is_like_input = tensor is not None and tensor.shape == tensors[0].shape
        if is_like_input and tensor.is_floating_point() and (tensor.requires_grad or hidden):
            masked[i], zero = mask.apply(tensor, call)
            zeros.append(zero)
    return masked, zeros


def backward_reason(upstream: Tensor) -> str | None:
    """Why the library cannot run this backward pass, if it cannot."""
    if is_grad_enabled():
        return "the backward pass is differentiated (create_graph=True)"
    if is_transformed() or is_vectorised(upstream):
        return "the backward pass is vectorised"
    return None


def differentiate(
    function: Callable[[list[Any]], Any], tensors: Any, needs: Sequence[bool], upstream: Any
) -> tuple[Any, Gradients]:
    """The result and the gradients, which have a graph of their own if gradients are enabled."""
    create_graph = is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the derivatives partial where one tensor was computed from another, as a
        # head's input is from a tied weight.
        aliases = [t.view_as(t) if need else t for t, need in zip(tensors, needs, strict=True)]
        output = function(aliases)
        upstream = torch.ones_like(output) if upstream is None else upstream
        found: Sequence[Tensor] = ()
        if wanted := list(itertools.compress(aliases, needs)):
            found = torch.autograd.grad(output, wanted, upstream, create_graph=create_graph)
    return output, spread(found, needs)


def differentiate_by_formula(
    call: Call, tensors: Any, needs: Sequence[bool], upstream: Tensor | None, reason: str
) -> tuple[Tensor, Gradients]:
    if not (is_grad_enabled() or is_transformed()):  # which forbids making leaves
        pairs = zip(tensors, needs, strict=True)
        tensors = [t.detach().requires_grad_() if need else t for t, need in pairs]
    return differentiate(lambda given: by_formula(call, given, reason), tensors, needs, upstream)
