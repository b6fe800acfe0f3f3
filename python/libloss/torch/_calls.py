"""One call of a loss: run by the library where it can be, and otherwise by PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, empty_like, float16, scalar_tensor

from libloss.torch import _jobs, _linear, _operators
from libloss.torch._jobs import Gradients

Tensors = Sequence[Tensor | None]
_CPU = torch.device("cpu")
is_transformed = torch._C._are_functorch_transforms_active


class Loss(NamedTuple):
    job: _jobs.Job
    operator: Callable[..., Tensor] | None
    tensors: tuple[str, ...]  # the operator's names for them


_PAIR = ("input", "target")
_WEIGHTED = (*_PAIR, "weight")
LOSSES = {
    "mse_loss": Loss(_jobs.mse_loss, F.mse_loss, _WEIGHTED),
    "l1_loss": Loss(_jobs.l1_loss, F.l1_loss, _WEIGHTED),
    "huber_loss": Loss(_jobs.huber_loss, F.huber_loss, _WEIGHTED),
    "smooth_l1_loss": Loss(_jobs.smooth_l1_loss, F.smooth_l1_loss, _PAIR),
    "poisson_nll_loss": Loss(_jobs.poisson_nll_loss, F.poisson_nll_loss, _PAIR),
    "kl_div": Loss(_jobs.kl_div, F.kl_div, _PAIR),
    "binary_cross_entropy": Loss(_jobs.binary_cross_entropy, F.binary_cross_entropy, _WEIGHTED),
    "binary_cross_entropy_with_logits": Loss(
        _jobs.binary_cross_entropy_with_logits,
        F.binary_cross_entropy_with_logits,
        (*_WEIGHTED, "pos_weight"),
    ),
    "nll_loss": Loss(_jobs.nll_loss, F.nll_loss, _WEIGHTED),
    "cross_entropy": Loss(_jobs.cross_entropy, _operators.cross_entropy, _WEIGHTED),
    "linear_cross_entropy": Loss(
        _linear.linear_cross_entropy,
        _operators.linear_cross_entropy,
        ("input", "linear_weight", "linear_bias", "target", "weight"),
    ),
    "distillation_kl_div": Loss(_jobs.distillation_kl_div, _operators.distillation_kl_div, _PAIR),
    "sharded_cross_entropy": Loss(_jobs.cross_entropy, None, (*_WEIGHTED, "statistics")),
    "sigmoid_focal_loss": Loss(_jobs.sigmoid_focal_loss, _operators.sigmoid_focal_loss, _PAIR),
}


@dataclass(slots=True)
class Call:
    """All of a call but its tensors."""

    name: str
    dtype: torch.dtype  # of the result
    dim: int | None  # the input's dimension that the terms lack, if any
    options: dict[str, Any]  # `reduction`, and numbers (maybe as tensors) or None


def by_pytorch(name: str, tensors: Tensors, options: dict[str, Any]) -> Tensor:
    _, operator, names = LOSSES[name]
    if operator is None:
        raise NotImplementedError(
            f"PyTorch has no operator for {name}, and libloss covers only its first derivative, "
            "through backward() or grad()"
        )
    arguments = {**dict(zip(names, tensors, strict=True)), **options}
    divisor = arguments.pop("divisor", None)
    if divisor is None:
        return operator(**arguments)
    if tensors[0] is not None and tensors[0].dtype is float16:  # whose sum would overflow
        terms = operator(**{**arguments, "reduction": "none"})
        return (terms.sum(dtype=torch.float32) / divisor).to(terms.dtype)
    return operator(**{**arguments, "reduction": "sum"}) / divisor


def differentiate_by_pytorch(
    call: Call, tensors: Tensors, needs: Sequence[bool], upstream: Tensor | None
) -> tuple[Tensor, Gradients]:
    """The result and the gradients, which have a graph of their own if gradients are enabled."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases keep the derivatives partial where one tensor was computed from another.
        aliases = [
            (t.view_as(t) if create_graph else t.detach().requires_grad_())
            if t is not None and need
            else t
            for t, need in zip(tensors, needs, strict=True)
        ]
        widened = [
            t.to(call.dtype) if t is not None and t.is_floating_point() else t for t in aliases
        ]
        output = by_pytorch(call.name, widened, call.options)
        wanted = [t for t, need in zip(aliases, needs, strict=True) if t is not None and need]
        upstream = torch.ones_like(output) if upstream is None else upstream
        found = iter(
            torch.autograd.grad(output, wanted, upstream, create_graph=create_graph)
            if wanted
            else ()
        )
    return output, [next(found) if need else None for need in needs]


def new_terms(call: Call, input: Tensor) -> Tensor:
    if call.dim is None:
        return empty_like(input, dtype=call.dtype)
    shape = list(input.shape)
    del shape[call.dim]
    return input.new_empty(shape, dtype=call.dtype)


def new_gradient(call: Call, tensor: Tensor) -> Tensor:
    """A mean's gradient would underflow in float16 before a loss scaler could multiply it."""
    if tensor.dtype is float16 and call.name != "linear_cross_entropy":
        return empty_like(tensor, dtype=torch.float32)
    return empty_like(tensor)


def by_libloss(
    call: Call, tensors: Any, needs: Sequence[bool], upstream: Tensor | None = None
) -> tuple[Tensor, Gradients]:
    """The result, and the gradients of its sum (times `upstream`, if given) in the same pass."""
    options = call.options
    terms = new_terms(call, tensors[0]) if options["reduction"] == "none" else None
    gradients: Gradients = [None] * len(tensors)
    for i, need in enumerate(needs):
        if need:
            gradients[i] = new_gradient(call, tensors[i])
    if upstream is not None:  # autograd may hand over a lazy zero or negation
        options = {**options, "sample_weight": upstream.clone()}
    value = LOSSES[call.name].job(gradients, terms, options, *tensors)
    if value is None:
        return by_libloss(call, _contiguous(tensors, broadcast=call.dim is None), needs)
    output = scalar_tensor(value, dtype=call.dtype, device=_CPU) if terms is None else terms
    return output, gradients


def _contiguous(tensors: Any, broadcast: bool) -> Tensors:
    return [
        t if t is None else (t.expand_as(tensors[0]) if broadcast else t).contiguous()
        for t in tensors
    ]


def waits_for_upstream(call: Call, input: Any) -> bool:
    """A head's gradient is a sum over rows: it cannot be weighted by row or widened afterwards."""
    return call.name == "linear_cross_entropy" and (
        call.options["reduction"] == "none" or input.dtype is float16
    )


def needs_pytorch(upstream: Tensor) -> bool:
    """Whether this backward pass is to be differentiated, or is vectorised."""
    return (
        torch.is_grad_enabled()
        or is_transformed()
        or torch._C._functorch.is_legacy_batchedtensor(upstream)
    )


def per_element(call: Call, upstream: Tensor) -> Tensor:
    return upstream if call.dim is None or upstream.dim() == 0 else upstream.unsqueeze(call.dim)


def times(gradient: Tensor, factor: Tensor) -> Tensor:
    """The product, in which an ignored row stays 0 even if its factor is not finite."""
    return torch.where(gradient == 0, 0, gradient * factor)
