"""A learned temperature T in the library. A loss of z / T has dL/dT = -sum(z dL/dz) / T."""

import math
from typing import Any

import torch
from torch import Tensor

from libloss.torch._arguments import materialised
from libloss.torch._formulas import cap_and_scale
from libloss.torch._loss import Call, Gradients, Loss, Options, Tensors
from libloss.torch._strict import allow_fallback

_BLOCK = 1 << 18  # elements: a copy of them stays in the cache


def job(
    loss: Loss, gradients: Gradients, terms: Tensor | None, options: Options, *given: Any
) -> float:
    """The loss's job, with the temperature as one more tensor."""
    *tensors, temperature = given
    *wanted, by_temperature = gradients
    options = {**options, "temperature": temperature.item()}
    # The sum cancels, and so needs gradients that were not rounded to 16 bits.
    found = [*wanted]
    scaled = [i for i in loss.logits if tensors[i] is not None and by_temperature is not None]
    for i in scaled:
        if (gradient := wanted[i]) is None or gradient.element_size() == 2:
            wide = torch.promote_types(tensors[i].dtype, torch.float32)
            found[i] = torch.empty_like(tensors[i], dtype=wide)
    value = loss.job(found, terms, options, *tensors)
    if by_temperature is not None:
        total = sum(_dot(found[i], tensors[i]) for i in scaled)
        by_temperature.copy_(
            temperature.new_tensor(-total / options["temperature"], dtype=torch.float64)
        )
    for gradient, wide_gradient in zip(wanted, found, strict=True):
        if gradient is not None and wide_gradient is not None and gradient is not wide_gradient:
            gradient.copy_(wide_gradient)
    return value


def _dot(gradient: Any, logits: Tensor) -> float:
    """Logits that are not finite do not depend on the temperature."""
    order = sorted(range(gradient.dim()), key=gradient.stride, reverse=True)
    flat = [t.detach().permute(order).reshape(-1) for t in (gradient, logits)]
    total, is_masked = 0.0, False
    for g, z in zip(*(t.split(_BLOCK) for t in flat), strict=True):
        z = z.to(g.dtype)
        is_masked = is_masked or not math.isfinite(part := g.dot(z).item())
        total += g.dot(z.nan_to_num(0, 0, 0)).item() if is_masked else part
    return total


def covers(loss: Loss, options: Options, input: Tensor, learned: list[str]) -> bool:
    """Whether `rewritten` can take a call in which these options need gradients."""
    if not loss.logits:
        return False
    if loss.is_head and (options.get("softcap") is not None or input.element_size() == 2):
        return False
    return all(name in ("temperature", "softcap") for name in learned)


def rewritten(call: Call, tensors: Any, learned: list[str]) -> tuple[Call, Tensors]:
    """The same call without an option that needs a gradient."""
    loss, options = call.loss, {**call.options}
    if options.get("softcap") is not None:
        # Where the cap saturates, the gradient by z has lost the gradient by the capped logits.
        allow_fallback(loss.name, f"{learned[0]} needs a gradient through the soft cap")
        logits = tensors[0].to(torch.promote_types(tensors[0].dtype, torch.float32))
        tensors = [cap_and_scale(logits, options.pop("softcap"), None), *tensors[1:]]
    if "temperature" in learned:
        # A copy, since the parameter may have changed by the backward pass.
        tensors = [*tensors, options.pop("temperature").to("cpu", copy=True)]
    tensors = [materialised(t, is_saved=True) for t in tensors]
    return Call(loss, call.dtype, call.dims, options, "temperature" in learned), tensors
