"""What the losses of a head share: its checks, its job, and the choice of a matrix product."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from libloss import _core
from libloss.torch._loss import Gradients, Options

Operand = tuple[memoryview, tuple[int, int], tuple[int, int]]


def as_rows(input: Tensor) -> Tensor:
    """A matrix, in autocast's type if that is on. The head follows as the product reads it."""
    if torch.is_autocast_enabled("cpu") and input.is_cpu and input.dtype is not torch.float64:
        input = input.to(torch.get_autocast_dtype("cpu"))
    if input.dim() == 2:
        return input
    return input.reshape(math.prod(input.shape[:-1]), input.shape[-1])


def shifted(input: Tensor, target: Tensor, shift: int) -> tuple[Tensor, Tensor]:
    """The positions that predict a target, and those targets."""
    rows = input.shape[:-1]
    if target.shape[: len(rows)] != rows:
        raise RuntimeError(
            f"expected input with dimensionality 1 or 2, got {input.dim()}: for that, the target's "
            f"shape must start with {rows}, but is {target.shape}"
            if input.dim() > 2
            else f"the target's shape must start with {rows}, but is {target.shape}"
        )
    if shift == 0:
        return input, target
    if shift < 0 or not rows:
        raise ValueError(
            f"shift must not be negative, and needs an axis of positions: it is {shift}, and the "
            f"input's shape is {input.shape}"
        )
    kept = max(rows[-1] - shift, 0)
    return input[..., :kept, :], target.narrow(len(rows) - 1, rows[-1] - kept, kept)


def uncovered(input: Tensor, weight: Tensor, bias: Tensor | None) -> str | None:
    """Why the library does not take this head, if it does not."""
    if not input.is_cpu:  # where PyTorch's chunking bounds the memory
        return f"input is on the device {input.device}"
    if input.dim() != 2 or weight.dim() != 2:
        return "the head is not a matrix"
    classes, features = weight.shape
    if input.shape[1] != features or (bias is not None and bias.shape != (classes,)):
        return "the head's shape does not fit the input"
    if input.numel() == 0 or classes == 0:
        return "the input is empty"
    types = [t.dtype for t in (input, weight, bias) if t is not None]
    is_cast = torch.is_autocast_enabled("cpu") and torch.float64 not in types
    if not is_cast and any(dtype is not input.dtype for dtype in types):
        return "the head's type is not the input's"
    return None


def logits(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """On the CPU they are in float32 or wider, as the library's are, even under autocast.

    A row that is not finite has NaN logits, which reach the head's gradient only if it counts.
    """
    if input.is_cpu and torch.is_autocast_enabled("cpu"):
        with torch.autocast("cpu", enabled=False):
            return logits(input, weight, bias)
    if input.is_cpu:
        input = input.to(torch.promote_types(input.dtype, torch.float32))
    is_finite = input.isfinite()
    bias = None if bias is None else bias.flatten().to(input.dtype)
    flat = F.linear(torch.where(is_finite, input, 0), weight.flatten(0, -2).to(input.dtype), bias)
    nans = torch.where(is_finite.all(-1, keepdim=True), 0, math.nan).to(flat.dtype)
    return (flat + nans).unflatten(-1, weight.shape[:-1])


def weighted(options: Options, weight: Tensor | None) -> Options:
    """Joins the rows' weight and any upstream gradient, which must stay out of a mean's divisor."""
    options = options.copy()
    upstream = options.pop("sample_weight", None)
    if upstream is not None and options["reduction"] != "none":
        options["gradient_scale"] = upstream.item()
    elif upstream is not None:
        wide = upstream.to(torch.promote_types(upstream.dtype, torch.float32))
        weight = wide if weight is None else torch.where(weight == 0, 0, wide * weight)
    return options | {"sample_weight": weight}


def waits_for_upstream(options: Options, input: Tensor) -> bool:
    """A head's gradient is a sum over rows: it cannot be weighted by row or widened afterwards."""
    return options["reduction"] == "none" or input.dtype is torch.float16


def _uses_pytorchs_gemm(dtype: torch.dtype) -> bool:
    """The library's own product is timed on x86, where only AMX's tiles would beat it."""
    if _core.isa() not in ("avx2", "avx512"):
        return True
    tiles = {torch.bfloat16: "_is_amx_tile_supported", torch.float16: "_is_amx_fp16_supported"}
    return getattr(torch.cpu, tiles.get(dtype, ""), bool)()


def _gemm(
    dtype: torch.dtype, alpha: float, a: Operand, b: Operand, beta: float, c: Operand
) -> None:
    sums = torch.promote_types(dtype, torch.float32)
    left, right, out = (
        torch.frombuffer(memory, dtype=own).as_strided(shape, strides)
        for (memory, shape, strides), own in zip((a, b, c), (dtype, dtype, sums), strict=True)
    )
    with torch.autocast("cpu", enabled=False):
        if dtype is sums:
            out.addmm_(left, right, beta=beta, alpha=alpha)
        else:  # PyTorch has no such product on the CPU. The library's alpha is 1, and beta 0 or 1
            (out.add_ if beta else out.copy_)(left @ right)


def run_head(loss: str, options: Options, head: Any, gradients: Gradients, **more: Any) -> float:
    """`head` is the input, the weight and the bias, and `gradients` are by those."""
    input, weight, bias = head
    _core.advise_huge_pages(gradients[1])
    return _core.tensor_linear(
        loss,
        options,
        x=input,
        weight=weight,
        bias=bias,
        x_gradient=gradients[0],
        weight_gradient=gradients[1],
        bias_gradient=gradients[2],
        gemm=functools.partial(_gemm, input.dtype) if _uses_pytorchs_gemm(input.dtype) else None,
        **more,
    )
