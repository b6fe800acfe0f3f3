"""The extension, bound to PyTorch's tensors and threads, and the two common kinds of job."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, int64

from libloss import _core
from libloss._core import tensor_loss
from libloss.torch._by_libloss import refusal
from libloss.torch._loss import Gradients, Options

try:
    # The loader searches an extension's dependencies too, libtorch_cpu among them.
    _parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    _exchange = torch.Tensor.__dlpack_c_exchange_api__
except AttributeError as error:
    raise ImportError(f"libloss.torch needs PyTorch 2.10, not {torch.__version__}") from error
_core.bind_torch(Tensor, _exchange, bytes(_parallel_for))


def mean_over(count: int, options: Options) -> Options:
    """Options with which a mean divides by `count`, instead of the total weight."""
    if options["reduction"] == "mean" and "divisor" not in options and count:
        return {**options, "divisor": count}
    return options


def elementwise(
    loss: str, *, weighted_mean: bool = False, **constants: float
) -> Callable[..., float]:
    """The job of the library's `loss` on an input, a target like it, and weights that broadcast."""

    def job(
        gradients: Gradients,
        terms: Tensor | None,
        options: Options,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
    ) -> float:
        if weight is not None and not weighted_mean:
            options = mean_over(input.numel(), options)
        if pos_weight is not None and pos_weight.numel() == 1:
            number = pos_weight.item()
            if 0 <= number < math.inf:
                options, pos_weight = {**options, "pos_weight": number}, None
        return tensor_loss(
            loss,
            options | constants if constants else options,
            prediction=input,
            target=target,
            sample_weight=weight,
            pos_weights=pos_weight,
            terms=terms,
            gradient=gradients[0],
        )

    return job


def dense(target: Tensor, options: Options) -> Options:
    """The options for a dense target, which has no ignored label and is averaged over the rows."""
    rows = target.numel() // target.shape[min(1, target.dim() - 1)]
    return {**mean_over(rows, options), "target": target, "ignore_index": None}


def categorical(loss: str) -> Callable[..., float]:
    """The job of the library's `loss` on scores with their classes in PyTorch's place."""

    def job(
        gradients: Gradients,
        terms: Tensor | None,
        options: Options,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        statistics: Tensor | None = None,
    ) -> float:
        is_dense = False
        if target.dtype is not int64:
            is_dense = target.is_floating_point()
            target = target if is_dense else target.long()
        return tensor_loss(
            loss,
            dense(target, options) if is_dense else options,
            axis=1 if input.dim() > 1 else 0,
            prediction=input,
            label=None if is_dense else target,
            class_weight=weight,
            statistics=statistics,
            terms=terms,
            gradient=gradients[0],
        )

    return job


def with_target_slope(
    job: Callable[..., float], slope: Callable[..., Tensor], per_row: bool = False
) -> Callable[..., float]:
    """Adds the gradient by the target, which the library lacks. `slope` takes a factor, the options
    and the tensors, in float32 or wider, and gives that multiple of the terms' derivatives."""

    def both(gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Any) -> float:
        value, input = job(gradients, terms, options, *tensors), tensors[0]
        if gradients[1] is None or not input.numel():
            return value
        count = input.numel() // (input.shape[min(1, input.dim() - 1)] if per_row else 1)
        wide = torch.promote_types(input.dtype, torch.float32)
        widened = (t if t is None else t.detach().to(wide) for t in tensors)
        found = slope(1 / mean_over(count, options).get("divisor", 1), options, *widened)
        if not math.isfinite(value + found.sum().item()):
            is_masked = (input == -math.inf) & (tensors[1] == 0) & found.isinf()
            # The formula has the conventions for all else that is not finite.
            if not math.isfinite(value + found.masked_fill_(is_masked, 0).sum().item()):
                raise refusal("the loss or its gradient by the target is not finite")
        gradients[1] = found
        return value

    return both
