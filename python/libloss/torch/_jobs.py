"""Each of PyTorch's losses as a job for the library.

A job takes a list of gradients to fill (None where one is not wanted), the loss's tensors, and its
options under PyTorch's names. It passes `terms`, `reduction`, `divisor` and the extras on as they
are, and returns the reduced value, or None if the tensors must first be made contiguous.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from libloss import _core
from libloss._core import tensor_loss

Gradients = list[Tensor | None]
Value = float | None

try:
    # The loader searches an extension's dependencies too, libtorch_cpu among them.
    _parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    _exchange = torch.Tensor.__dlpack_c_exchange_api__
except AttributeError as error:
    raise ImportError(f"libloss.torch needs PyTorch 2.10, not {torch.__version__}") from error
_core.bind_torch(Tensor, _exchange, bytes(_parallel_for))


def _mean_over(count: int, job: dict[str, Any]) -> None:
    """Make a mean divide by `count`, where the library would use the total weight."""
    if job["reduction"] == "mean" and job.get("divisor") is None:
        job["divisor"] = count


def _elementwise(loss: str) -> Callable[..., Value]:
    """The job of a loss whose conventions are the library's."""

    def run(
        gradients: Gradients,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        **job: Any,
    ) -> Value:
        return tensor_loss(
            loss,
            prediction=input,
            target=target,
            sample_weight=weight,
            gradient=gradients[0],
            **job,
        )

    return run


mse_loss = _elementwise("mse")
l1_loss = _elementwise("l1")
kl_div = _elementwise("kl_divergence")
sigmoid_focal_loss = _elementwise("sigmoid_focal")
poisson_nll_loss = _elementwise("poisson")
_huber = _elementwise("huber")
_binary = _elementwise("binary_cross_entropy")
_logistic = _elementwise("binary_cross_entropy_with_logits")
_distillation = _elementwise("kl_divergence_with_logits")


def huber_loss(
    gradients: Gradients, input: Tensor, target: Tensor, weight: Tensor | None, **job: Any
) -> Value:
    _mean_over(input.numel(), job)
    return _huber(gradients, input, target, weight, **job)


def smooth_l1_loss(
    gradients: Gradients, input: Tensor, target: Tensor, *, beta: float, **job: Any
) -> Value:
    """Huber's loss over beta."""
    if beta == 0:
        return l1_loss(gradients, input, target, **job)
    if job["reduction"] == "none":
        weight = torch.scalar_tensor(1 / beta, dtype=torch.float64, device="cpu")
        return _huber(gradients, input, target, weight, delta=beta, **job)
    _mean_over(input.numel(), job)
    job.update(reduction="mean", divisor=job.get("divisor", 1) * beta)
    return _huber(gradients, input, target, delta=beta, **job)


def binary_cross_entropy(
    gradients: Gradients, input: Tensor, target: Tensor, weight: Tensor | None, **job: Any
) -> Value:
    _mean_over(input.numel(), job)
    return _binary(
        gradients, input, target, weight, log_floor=-100.0, denominator_floor=1e-12, **job
    )


def binary_cross_entropy_with_logits(
    gradients: Gradients,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    pos_weight: Tensor | None,
    **job: Any,
) -> Value:
    _mean_over(input.numel(), job)
    if pos_weight is not None and pos_weight.numel() == 1 and pos_weight.dim() <= input.dim():
        job["pos_weight"] = pos_weight.item()
    else:
        job["pos_weights"] = pos_weight
    return _logistic(gradients, input, target, weight, **job)


def with_target(target: Tensor, rows: int, job: dict[str, Any]) -> dict[str, Any]:
    """`job` with labels, or with a dense target, whose mean is over the rows."""
    if target.dtype is torch.int64:
        job["label"] = target
    else:
        job["target"], job["ignore_index"] = target, None
        _mean_over(rows, job)
    return job


def cross_entropy(
    gradients: Gradients,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    statistics: Tensor | None = None,
    **job: Any,
) -> Value:
    axis = min(1, input.dim() - 1)
    return tensor_loss(
        "softmax_cross_entropy",
        axis=axis,
        prediction=input,
        class_weight=weight,
        statistics=statistics,
        gradient=gradients[0],
        **with_target(target, input.numel() // input.shape[axis], job),
    )


def nll_loss(
    gradients: Gradients,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    **job: Any,
) -> Value:
    return tensor_loss(
        "nll",
        axis=min(1, input.dim() - 1),
        prediction=input,
        label=target,
        class_weight=weight,
        gradient=gradients[0],
        **job,
    )


def distillation_kl_div(
    gradients: Gradients, input: Tensor, target: Tensor, *, dim: int, **job: Any
) -> Value:
    return _distillation(gradients, input, target, axis=dim, **job)
