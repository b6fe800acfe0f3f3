"""A call as a custom operator, for compilers to trace. It costs too much for eager mode."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from libloss.torch._by_libloss import by_libloss, new_gradient, new_terms, refused_data, scaled
from libloss.torch._by_pytorch import backward_reason, differentiate_by_formula
from libloss.torch._loss import LOSSES, Call, Gradients, Tensors, spread


def apply(
    call: Call, tensors: Tensors, needs: Sequence[bool], upstream: Tensor | None
) -> tuple[Tensor, Gradients]:
    if upstream is None and call.waits_for_upstream(tensors[0]):
        needs = [False] * len(needs)
    words, fixed, varying = [], {}, {}
    for name, value in call.options.items():
        if value is None or isinstance(value, str):
            words.append(f"{name}={value or ''}")
        elif name in call.loss.extras or isinstance(value, Tensor):
            # As tensors, numbers may follow a schedule without a compilation for each value.
            varying[name] = torch.ones((), dtype=torch.float64, device="cpu") * value
        else:
            fixed[name] = value
    # Autograd passes over a list that holds a None, and takes an empty one for one of tensors.
    output, *gradients = torch.ops.libloss.loss(
        [t for t in tensors if t is not None],
        upstream,
        list(needs),
        [t is not None for t in tensors],
        call.loss.name,
        call.dtype,
        list(call.dims) if call.dims else None,
        " ".join(words),
        " ".join([*fixed, *varying]),
        list(fixed.values()) if fixed else None,
        torch.stack(list(varying.values())) if varying else None,
    )
    return output, spread(gradients, needs)


def _unpack(inputs: tuple[Any, ...]) -> tuple[Call, list[Any], list[bool], Tensor | None]:
    """The arguments of `apply`, from the operator's."""
    tensors, upstream, needs, present, name, dtype, dims, words, names, fixed, varying = inputs
    numbers = [*(fixed or ()), *(() if varying is None else varying.unbind())]
    options = dict(zip(names.split(), numbers, strict=True))
    options.update((k, v or None) for k, v in (word.split("=") for word in words.split()))
    loss = LOSSES[name]
    call = Call(loss, dtype, tuple(dims or ()), options, len(present) > len(loss.tensors))
    return call, spread(tensors, present), needs, upstream


def _new_outputs(*inputs: Any) -> list[Tensor]:
    call, tensors, needs, _ = _unpack(inputs)
    reduced = call.options["reduction"] != "none"
    output = tensors[0].new_empty((), dtype=call.dtype) if reduced else new_terms(call, tensors[0])
    return [output, *(new_gradient(call, t) for t in itertools.compress(tensors, needs))]


@torch.library.custom_op(
    "libloss::loss",
    mutates_args=(),
    schema="(Tensor[] tensors, Tensor? upstream, bool[] needs, bool[] present, str name, "
    "ScalarType dtype, int[]? dims, str words, str names, Scalar[]? fixed, Tensor? varying) "
    "-> Tensor[]",
)
def _operator(*inputs: Any) -> list[Tensor]:
    """The result, then the gradients that are needed."""
    call, tensors, needs, upstream = _unpack(inputs)
    try:
        output, gradients, _ = by_libloss(call, tensors, needs, upstream)
    except ValueError as error:
        if not (reason := refused_data(call, error)):
            raise
        # An operator runs below autograd, which leaving inference mode brings back.
        with torch.inference_mode(False), torch.no_grad():
            output, gradients = differentiate_by_formula(call, tensors, needs, upstream, reason)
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
    if reason := backward_reason(upstream):
        gradients = differentiate_by_formula(call, tensors, needs, upstream, reason)[1]
    elif ready:
        gradients = spread([scaled(g, call.per_element(upstream)) for g in ready], needs)
    else:
        gradients = apply(call, tensors, needs, upstream)[1]
    return [g for g, t in zip(gradients, tensors, strict=True) if t is not None], *[None] * 10


_operator.register_fake(_new_outputs)
_operator.register_autograd(_backward, setup_context=_setup_context)
