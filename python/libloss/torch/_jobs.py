"""Each of PyTorch's losses as a job for the library.

A job takes a list of gradients to fill (None where one is not wanted), a tensor for the terms if
they are wanted, the options and the loss's tensors. It returns the reduced value, or None if the
tensors must first be made contiguous.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from libloss import _core
from libloss._core import tensor_loss

Gradients = list[Tensor | None]
Options = dict[str, Any]
Value = float | None
Job = Callable[..., Value]

try:
    # The loader searches an extension's dependencies too, libtorch_cpu among them.
    _parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    _exchange = torch.Tensor.__dlpack_c_exchange_api__
except AttributeError as error:
    raise ImportError(f"libloss.torch needs PyTorch 2.10, not {torch.__version__}") from error
_core.bind_torch(Tensor, _exchange, bytes(_parallel_for))


def _mean_over(count: int, options: Options) -> Options:
    """Options with which a mean divides by `count`, instead of the total weight."""
    if options["reduction"] == "mean" and "divisor" not in options:
        return {**options, "divisor": count}
    return options


def _elementwise(loss: str, *, weighted_mean: bool = False, **constants: float) -> Job:
    def job(
        gradients: Gradients,
        terms: Tensor | None,
        options: Options,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
    ) -> Value:
        if weight is not None and not weighted_mean:
            options = _mean_over(input.numel(), options)
        if pos_weight is not None and pos_weight.numel() == 1 and pos_weight.dim() <= input.dim():
            options, pos_weight = {**options, "pos_weight": pos_weight.item()}, None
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


mse_loss = _elementwise("mse", weighted_mean=True)
l1_loss = _elementwise("l1", weighted_mean=True)
huber_loss = _elementwise("huber")
poisson_nll_loss = _elementwise("poisson")
kl_div = _elementwise("kl_divergence")
distillation_kl_div = _elementwise("kl_divergence_with_logits")
sigmoid_focal_loss = _elementwise("sigmoid_focal")
binary_cross_entropy = _elementwise("binary_cross_entropy", log_floor=-100, denominator_floor=1e-12)
binary_cross_entropy_with_logits = _elementwise("binary_cross_entropy_with_logits")


def smooth_l1_loss(
    gradients: Gradients, terms: Tensor | None, options: Options, input: Tensor, target: Tensor
) -> Value:
    """Huber's loss over beta."""
    options = _mean_over(input.numel(), options).copy()
    beta = options.pop("beta")
    if beta == 0:
        return l1_loss(gradients, terms, options, input, target)
    options["delta"] = beta
    if terms is None:
        options.update(reduction="mean", divisor=options.get("divisor", 1) * beta)
        return huber_loss(gradients, terms, options, input, target)
    weight = torch.scalar_tensor(1 / beta, dtype=torch.float64, device="cpu")
    return huber_loss(gradients, terms, options, input, target, weight)


def dense(target: Tensor, options: Options) -> Options:
    """The options for a dense target, which has no ignored label and is averaged over the rows."""
    rows = target.numel() // target.shape[min(1, target.dim() - 1)]
    return {**_mean_over(rows, options), "target": target, "ignore_index": None}


def _categorical(loss: str) -> Job:
    def job(
        gradients: Gradients,
        terms: Tensor | None,
        options: Options,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None,
        statistics: Tensor | None = None,
    ) -> Value:
        is_dense = target.is_floating_point()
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


cross_entropy = _categorical("softmax_cross_entropy")
nll_loss = _categorical("nll")
