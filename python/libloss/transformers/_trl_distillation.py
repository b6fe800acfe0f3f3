"""Gives one DistillationTrainer `linear_distillation` in place of TRL's chunked divergence.

TRL documents no way in. Its method `_compute_loss` runs the backbones, and hands their heads to one
function of its module. The trainer gets a copy of that method in which the function's name means
`_divergence`, so that the module, and with it every other trainer, stays as it is.
"""

import inspect
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor

from libloss.torch.head_distillation import distil_with_entropy
from libloss.transformers._trl_head import as_head

_distil = torch.compiler.disable(distil_with_entropy)

_REPLACED = "_chunked_divergence_loss"


def model_obstacle(model: Any) -> str | None:
    if getattr(model.config.get_text_config(), "final_logit_softcapping", None) is not None:
        return "caps its logits (final_logit_softcapping), and linear_distillation has no cap"
    return None


def obstacle(trainer: Any) -> str | None:
    method = getattr(trainer._compute_loss, "__func__", None)
    if not (isinstance(method, FunctionType) and _REPLACED in method.__code__.co_names):
        return "its _compute_loss is not TRL's"
    theirs, ours = (
        list(inspect.signature(f).parameters) for f in (method.__globals__[_REPLACED], _divergence)
    )
    return None if theirs == ours else f"TRL's divergence takes the arguments {theirs}, not {ours}"


def install(trainer: Any) -> None:
    method = trainer._compute_loss.__func__
    names = method.__globals__ | {_REPLACED: _divergence}
    copy = FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)
    trainer._compute_loss = MethodType(copy, trainer)


def remove(trainer: Any) -> None:
    own = vars(trainer).get("_compute_loss")
    if getattr(own, "__globals__", {}).get(_REPLACED) is _divergence:
        del trainer._compute_loss


def _divergence(
    student_hidden_states: Tensor,
    teacher_hidden_states: Tensor,
    student_lm_head_weight: Tensor,
    teacher_lm_head_weight: Tensor,
    completion_mask: Tensor,
    beta: float,
    num_items_in_batch: Tensor | int,
    student_lm_head_bias: Tensor | None,
    teacher_lm_head_bias: Tensor | None,
    student_logit_scale: float,
    teacher_logit_scale: float,
    student_final_logit_softcapping: None,
    teacher_final_logit_softcapping: None,
    temperature: float,
    vocab_size: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the sum of the student's entropies, and the number of tokens that count."""
    counts = completion_mask != 0
    shared = vocab_size, temperature, student_logit_scale
    student = as_head(
        student_hidden_states[counts], student_lm_head_weight, student_lm_head_bias, *shared
    )
    # One temperature serves both heads, so the teacher's input and bias take the scales' ratio.
    ratio = teacher_logit_scale / student_logit_scale
    bias = None if teacher_lm_head_bias is None else teacher_lm_head_bias * ratio
    teacher = as_head(teacher_hidden_states[counts] * ratio, teacher_lm_head_weight, bias, *shared)
    loss, entropies = _distil(
        student[:3], teacher[:3], beta, student.temperature, float(num_items_in_batch)
    )
    return loss, entropies.sum(), counts.sum()
