"""The entropy of a softmax, and divergences between a student's and a teacher's, from logits."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from libloss._core import tensor_loss
from libloss.torch._arguments import Weights, as_weights, require_tensors
from libloss.torch._by_libloss import scaled
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._formulas import (
    cap_and_scale,
    check,
    log_softmax,
    magnitude,
    reduce,
    times,
    without_inactive_rows,
)
from libloss.torch._loss import Divisor, Gradients, Loss, Options, OutType
from libloss.torch._module import LossModule
from libloss.torch.elementwise import batch_mean


def _job(loss: str) -> Callable[..., float]:
    """For one or two tensors of logits, and then the rows' weights."""

    def job(gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Any) -> float:
        input, *teacher, weight = tensors
        if weight is not None:
            upstream = options.get("sample_weight")
            weight = weight if upstream is None else scaled(weight, upstream)
            options = {**options, "sample_weight": weight}
        return tensor_loss(
            loss,
            options,
            prediction=input,
            target=teacher[0] if teacher else None,
            terms=terms,
            gradient=gradients[0],
            target_gradient=gradients[1] if teacher else None,
        )

    return job


def _formula(terms_of: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Given the elements' terms as a function of the log-probabilities."""

    def formula(
        *tensors: Any, reduction: str, axis: int, temperature: Any, **options: Any
    ) -> Tensor:
        logits, weight = [z.to(tensors[0].dtype) for z in tensors[:-1]], tensors[-1]
        if weight is not None:
            weight = weight.to(tensors[0].dtype)
            logits = [without_inactive_rows(z, weight == 0, axis) for z in logits]
        logs = [log_softmax(cap_and_scale(z, None, temperature), axis)[0] for z in logits]
        terms = terms_of(*logs, **options).sum(axis)
        terms = terms - terms.detach().clamp(max=0)  # rounding may leave it negative
        if weight is None:
            return reduce(terms, reduction)
        if reduction == "mean":
            weight = weight / magnitude(weight)
        return reduce(times(weight, terms), reduction, weight)

    return formula


def _described(name: str, loss: str, logits: int, terms_of: Callable[..., Tensor]) -> Loss:
    return Loss(
        name,
        (*("input", "target")[:logits], "weight"),
        lambda options, *tensors: (options["axis"],),
        _job(loss),
        _formula(terms_of),
        extras=("temperature", "beta"),
        variables=logits,
        promoted=logits,
        logits=tuple(range(logits)),
    )


def _kl_terms(student: Tensor, teacher: Tensor) -> Tensor:
    return times(teacher.exp(), teacher - student)


def _js_terms(student: Tensor, teacher: Tensor, beta: Any) -> Tensor:
    check("beta", beta, lambda x: 0 < x < 1, "between 0 and 1, and neither")
    q, p = (logs.clamp(min=torch.finfo(logs.dtype).min) for logs in (student, teacher))
    larger = torch.maximum(p, q).detach()
    mixture = larger + (beta * (p - larger).expm1() + (1 - beta) * (q - larger).expm1()).log1p()
    return beta * _kl_terms(mixture, p) + (1 - beta) * _kl_terms(mixture, q)


ENTROPY = _described("entropy", "entropy", 1, lambda logs: times(logs.exp(), -logs))
DISTILLATION_KL = _described("distillation_kl_div", "kl_divergence_with_logits", 2, _kl_terms)
DISTILLATION_JS = _described("distillation_js_div", "js_divergence_with_logits", 2, _js_terms)


def _run_on_rows(
    loss: Loss, tensors: Any, dim: int, options: Options, divisor: Divisor, out_dtype: OutType
) -> Tensor:
    input, *teacher, weight = tensors
    require_tensors(**dict(zip(loss.tensors, (input, *teacher), strict=False)))
    weight = as_weights(weight, input)
    if teacher and teacher[0].shape != input.shape:
        raise ValueError(f"the target's shape {teacher[0].shape} is not the input's, {input.shape}")
    if not -input.dim() <= dim < input.dim():
        raise ValueError(f"dim {dim} is out of range for the shape {input.shape}")
    options["axis"] = dim = dim % input.dim()
    if weight is not None and weight.shape != (rows := input.shape[:dim] + input.shape[dim + 1 :]):
        raise ValueError(f"the weight's shape {weight.shape} is not that of the rows, {rows}")
    return run(
        loss, (input, *teacher, weight), options, batch_mean(input, options, divisor), out_dtype
    )


@documented
def entropy(
    input: Tensor,
    *,
    weight: Weights = None,
    temperature: float | Tensor = 1.0,
    dim: int = -1,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The entropy of a softmax, from logits.

    Each row has the term `-sum(q log q)`, with `q = softmax(input / temperature)`.

    Parameters
    ----------
    input : Tensor of shape (..., classes)
        The logits.
    {of_rows}

    {result}

    Examples
    --------
    >>> logits = torch.tensor([[2.0, 0.5, -1.0]])
    >>> libloss.torch.entropy(logits)
    tensor(0.6216)
    """
    options = {"reduction": reduction, "temperature": temperature}
    return _run_on_rows(ENTROPY, (input, weight), dim, options, divisor, out_dtype)


@documented
def distillation_kl_div(
    input: Tensor,
    target: Tensor,
    *,
    weight: Weights = None,
    temperature: float | Tensor = 1.0,
    dim: int = -1,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The Kullback-Leibler divergence of distillation, from a student's and a teacher's logits.

    Each row has the term `KL(p || q) = sum(p log(p / q))`, where p is the teacher's softmax and q
    is the student's. For the reverse divergence, swap the two arguments.

    Parameters
    ----------
    {student_and_teacher of_rows}

    {result}

    References
    ----------
    {distillation_paper}

    Examples
    --------
    >>> student, teacher = torch.tensor([[1.0, 0.0, -1.0]]), torch.tensor([[3.0, 0.0, 1.0]])
    >>> libloss.torch.distillation_kl_div(student, teacher)
    tensor(0.1537)
    """
    options = {"reduction": reduction, "temperature": temperature}
    return _run_on_rows(DISTILLATION_KL, (input, target, weight), dim, options, divisor, out_dtype)


@documented
def distillation_js_div(
    input: Tensor,
    target: Tensor,
    beta: float = 0.5,
    *,
    weight: Weights = None,
    temperature: float | Tensor = 1.0,
    dim: int = -1,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The Jensen-Shannon divergence, from a student's and a teacher's logits.

    {jensen_shannon}

    Parameters
    ----------
    {student_and_teacher beta of_rows}

    {result}

    References
    ----------
    {jensen_shannon_paper}

    Examples
    --------
    >>> student, teacher = torch.tensor([[1.0, 0.0, -1.0]]), torch.tensor([[3.0, 0.0, 1.0]])
    >>> libloss.torch.distillation_js_div(student, teacher)
    tensor(0.0457)
    """
    options = {"reduction": reduction, "temperature": temperature, "beta": beta}
    return _run_on_rows(DISTILLATION_JS, (input, target, weight), dim, options, divisor, out_dtype)


class _RowLoss(LossModule):
    def __init__(
        self, *, temperature: float | Tensor = 1.0, dim: int = -1, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.temperature, self.dim, self.reduction = temperature, dim, reduction


class EntropyLoss(_RowLoss, function=entropy):
    """`entropy` as a module."""

    def forward(
        self,
        input: Tensor,
        *,
        weight: Weights = None,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(input, weight=weight, divisor=divisor, out_dtype=out_dtype)


class _DistillationLoss(_RowLoss):
    def forward(
        self,
        input: Tensor,
        target: Tensor,
        *,
        weight: Weights = None,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(
            input, target, weight=weight, divisor=divisor, out_dtype=out_dtype
        )


class DistillationKLDivLoss(_DistillationLoss, function=distillation_kl_div):
    """`distillation_kl_div` as a module."""


class DistillationJSDivLoss(_DistillationLoss, function=distillation_js_div):
    """`distillation_js_div` as a module."""

    def __init__(self, beta: float = 0.5, **options: Any) -> None:
        super().__init__(**options)
        self.beta = beta
