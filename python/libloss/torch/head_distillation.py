"""Divergences between a student's head and a teacher's, whose logits never all exist at once."""

from typing import Any

import torch
from torch import Tensor

from libloss.torch import _linear
from libloss.torch._arguments import Weights, as_weights
from libloss.torch._by_libloss import by_libloss
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._eager import LibLoss
from libloss.torch._loss import Call, Dims, Divisor, Gradients, Loss, Options, OutType
from libloss.torch.divergences import distillation_js_div, distillation_kl_div

_LOSSES = {0: "kl_divergence_with_logits", 1: "reverse_kl_divergence_with_logits"}


def _covers(options: Options, *tensors: Any) -> Dims | str:
    return _linear.uncovered(*tensors[:3]) or _linear.uncovered(*tensors[3:6]) or (1,)


def _job(gradients: Gradients, terms: Tensor | None, options: Options, *tensors: Any) -> float:
    """The teacher's gradients take a second pass, with the heads swapped and beta mirrored."""
    options = _linear.weighted(options, tensors[6])
    beta = float(options.pop("beta"))

    def one_side(own: slice, other: slice, beta: float) -> float:
        input, linear_weight, bias = tensors[other]
        return _linear.run_head(
            _LOSSES.get(beta, "js_divergence_with_logits"),  # type: ignore[call-overload]
            options if beta in _LOSSES else {**options, "beta": beta},
            tensors[own],
            gradients[own],
            teacher_x=input,
            teacher_weight=linear_weight,
            teacher_bias=bias,
            terms=terms,
        )

    student, teacher = slice(0, 3), slice(3, 6)
    if any(gradient is not None for gradient in gradients[teacher]):
        one_side(teacher, student, 1 - beta)
    return one_side(student, teacher, beta)


def _formula(*tensors: Any, beta: float, **options: Any) -> Tensor:
    options.pop("entropy", None)  # an output, which the forward pass has filled
    sides = [_linear.logits(*head) for head in (tensors[:3], tensors[3:6])]
    options.update(weight=tensors[6], out_dtype=torch.promote_types(sides[0].dtype, torch.float32))
    if beta in _LOSSES:
        return distillation_kl_div(*(sides[::-1] if beta else sides), **options)
    return distillation_js_div(sides[0], sides[1], beta=beta, **options)


LINEAR_DISTILLATION = Loss(
    "linear_distillation",
    (
        *("input", "linear_weight", "linear_bias"),
        *("teacher_input", "teacher_weight", "teacher_bias"),
        "weight",
    ),
    _covers,
    _job,
    _formula,
    extras=("temperature",),
    variables=6,
    waits_for_upstream=_linear.waits_for_upstream,
    promoted=3,
    is_head=True,
)


@documented
def linear_distillation(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_weight: Tensor,
    beta: float = 0.0,
    *,
    linear_bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    weight: Weights = None,
    temperature: float | Tensor = 1.0,
    reduction: str = "mean",
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A divergence between a student's and a teacher's last linear layers, without all the logits.

    Each row's term compares the student's softmax q with the teacher's softmax p:

        KL(p || q)                                 if beta = 0
        KL(q || p)                                 if beta = 1
        beta KL(p || m) + (1 - beta) KL(q || m)    otherwise, with m = beta p + (1 - beta) q

    A teacher that requires gradients gets them from a second pass, so detach one that is not being
    trained.

    Parameters
    ----------
    {head}
    teacher_input : Tensor of shape (..., teacher's features)
        The input of the teacher's layer.
    teacher_weight : Tensor of shape (classes, teacher's features)
        The weight of the teacher's layer.
    beta : float, default 0.0
        Chooses the divergence. It is from 0 to 1.
    linear_bias, teacher_bias : Tensor of shape (classes,), optional
        The biases of the two layers.
    {row_weight}
    temperature : float or Tensor, default 1.0
        Divides both sides' logits. The loss is not multiplied by its square.
    {reduction added}

    {result}

    Examples
    --------
    >>> hidden, head = torch.tensor([[1.0, 0.5]]), torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    >>> teacher_hidden, teacher_head = torch.tensor([[1.0]]), torch.tensor([[0.0], [1.0]])
    >>> libloss.torch.linear_distillation(hidden, head, teacher_hidden, teacher_head)
    tensor(0.7158)
    """
    rows = input.shape[:-1]
    if not 0 <= beta <= 1:
        raise ValueError(f"beta must be in [0, 1], not {beta}")
    if teacher_input.shape[:-1] != rows or teacher_weight.shape[:-1] != linear_weight.shape[:-1]:
        raise ValueError(
            f"the teacher's input and weight, {teacher_input.shape} and {teacher_weight.shape}, "
            f"may differ only in their last dimension from {input.shape} and {linear_weight.shape}"
        )
    if (weight := as_weights(weight, input)) is not None:
        weight = weight.expand(rows).reshape(-1)
    student = _linear.as_rows(input), linear_weight, linear_bias
    teacher = _linear.as_rows(teacher_input), teacher_weight, teacher_bias
    options = {"reduction": reduction, "beta": float(beta), "temperature": temperature}
    loss = run(LINEAR_DISTILLATION, (*student, *teacher, weight), options, divisor, out_dtype)
    return loss.view(rows) if reduction == "none" else loss


def distil_with_entropy(
    student: Any, teacher: Any, beta: float, temperature: float, divisor: float
) -> tuple[Tensor, Tensor]:
    """For libloss.transformers: the divergence, and from the same pass the student's entropy in
    each row, which has no gradient. Each side is a matrix of inputs, a weight and a bias."""
    input = _linear.as_rows(student[0])
    entropy = torch.empty(len(input), dtype=torch.float32)
    options = {"reduction": "mean", "beta": beta, "temperature": temperature, "divisor": divisor}
    call = Call(LINEAR_DISTILLATION, torch.float32, (1,), options | {"entropy": entropy})
    constants = (t if t is None else t.detach() for t in teacher)
    tensors = input, *student[1:], *constants, None
    if torch.is_grad_enabled():
        return LibLoss.apply(call, *tensors), entropy
    return by_libloss(call, tensors, ())[0], entropy
