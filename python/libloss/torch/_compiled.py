"""A call as a custom operator, for compilers to trace. It costs too much for eager mode."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from libloss.torch._calls import (
    LOSSES,
    Call,
    Tensors,
    by_libloss,
    differentiate_by_pytorch,
    needs_pytorch,
    new_gradient,
    new_terms,
    per_element,
    times,
    waits_for_upstream,
)
from libloss.torch._jobs import Gradients
from libloss.torch._operators import EXTRAS


def apply(
    call: Call, tensors: Tensors, needs: Sequence[bool], upstream: Tensor | None
) -> tuple[Tensor, Gradients]:
    if upstream is None and waits_for_upstream(call, tensors[0]):
        needs = [False] * len(needs)
    numbers = {k: v for k, v in call.options.items() if k != "reduction" and v is not None}
    # As tensors, numbers may follow a schedule without the graph being compiled for each value.
    varying = {
        k: torch.ones((), dtype=torch.float64, device="cpu") * numbers.pop(k)
        for k in list(numbers)
        if k in EXTRAS or isinstance(numbers[k], Tensor)
    }
    # Autograd passes over a list that holds a None, and takes an empty one for one of tensors.
    output, *gradients = torch.ops.libloss.loss(
        [t for t in tensors if t is not None],
        upstream,
        list(needs),
        [t is not None for t in tensors],
        call.name,
        call.dtype,
        call.dim,
        call.options["reduction"],
        " ".join([*numbers, *varying]),
        list(numbers.values()) if numbers else None,
        torch.stack(list(varying.values())) if varying else None,
    )
    return output, _spread(gradients, needs)


def _spread(tensors: Sequence[Tensor], present: Sequence[bool]) -> list[Any]:
    return [tensors[sum(present[:i])] if here else None for i, here in enumerate(present)]


def _unpack(inputs: tuple[Any, ...]) -> tuple[Call, list[Any], list[bool], Tensor | None]:
    """The arguments of `apply`, from the operator's."""
    tensors, upstream, needs, present, name, dtype, dim, reduction, names, fixed, varying = inputs
    numbers = [*(fixed or ()), *(() if varying is None else varying.unbind())]
    options = dict(zip(names.split(), numbers, strict=True), reduction=reduction)
    return Call(name, dtype, dim, options), _spread(tensors, present), needs, upstream


def _new_outputs(*inputs: Any) -> list[Tensor]:
    call, tensors, needs, _ = _unpack(inputs)
    reduced = call.options["reduction"] != "none"
    output = tensors[0].new_empty((), dtype=call.dtype) if reduced else new_terms(call, tensors[0])
    return [output, *(new_gradient(call, t) for t in itertools.compress(tensors, needs))]


@torch.library.custom_op(
    "libloss::loss",
    mutates_args=(),
    schema="(Tensor[] tensors, Tensor? upstream, bool[] needs, bool[] present, str name, "
    "ScalarType dtype, int? dim, str reduction, str names, Scalar[]? fixed, Tensor? varying) "
    "-> Tensor[]",
)
def _operator(*inputs: Any) -> list[Tensor]:
    """The result, then the gradients that are needed."""
    arguments = _unpack(inputs)
    try:
        output, gradients = by_libloss(*arguments)
    except ValueError:
        if LOSSES[arguments[0].name].operator is None:
            raise
        # An operator runs below autograd, which PyTorch's gradient needs back.
        autograd = torch._C.DispatchKey.AutogradFunctionality
        with torch._C._SetExcludeDispatchKeyGuard(autograd, False), torch.no_grad():
            output, gradients = differentiate_by_pytorch(*arguments)
    results = [output.detach(), *(gradient for gradient in gradients if gradient is not None)]
    return list(map(_laid_out_as, results, _new_outputs(*inputs)))


def _laid_out_as(result: Tensor, model: Tensor) -> Tensor:
    """Compiled code relies on the type and strides that were announced to it."""
    same = result.dtype is model.dtype and result.stride() == model.stride()
    return result if same else model.copy_(result)


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.call, tensors, _, _ = _unpack(inputs)
    ctx.needs = [t is not None and t.requires_grad for t in tensors]
    ctx.save_for_backward(*tensors, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstreams: list[Tensor]) -> tuple[Any, ...]:
    call, needs, upstream, saved = ctx.call, ctx.needs, upstreams[0], ctx.saved_tensors
    tensors, ready = saved[: len(needs)], saved[len(needs) :]
    if needs_pytorch(upstream):
        gradients = differentiate_by_pytorch(call, tensors, needs, upstream)[1]
    elif ready:
        gradients = _spread([times(g, per_element(call, upstream)) for g in ready], needs)
    else:
        gradients = apply(call, tensors, needs, upstream)[1]
    return [g for g, t in zip(gradients, tensors, strict=True) if t is not None], *[None] * 10


_operator.register_fake(_new_outputs)
_operator.register_autograd(_backward, setup_context=_setup_context)
