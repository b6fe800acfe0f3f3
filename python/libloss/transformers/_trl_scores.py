"""Answers `model(..., labels=labels, fused_lm_head=True)` with `linear_log_probs`.

TRL documents that call under `add_fused_lm_head`, and its result as `FusedCausalLMOutput`. Its
trainers take their losses and statistics from that result, so their own code is left as it is.
"""

import contextlib
import functools
import inspect
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from libloss.transformers._deferring import TRL, home_of
from libloss.transformers._reports import report
from libloss.transformers._trl_head import IGNORED, as_head

_MIXED_PRECISION = "accelerate.utils.operations", "torch.amp.autocast_mode"
_PASSING_ON = *_MIXED_PRECISION, f"{__package__}._deferring"


class _Settings(NamedTuple):
    """What `add_fused_lm_head` was given, and what it read from the model's configuration. They
    are taken from its closure, so that libloss needs no list of trainers' or families' options."""

    temperature: float
    cast_lm_head_to_fp32: bool
    outputs: tuple[str, ...]
    logit_scale: float
    final_logit_softcapping: float | None
    vocab_size: int | None


def obstacle(model: Any) -> str | None:
    """What about this model keeps `answering` from working, if anything."""
    forward = _wrappers(model)[-1]
    if home_of(forward) != TRL:
        return f"has a forward from {home_of(forward)}, not the one that add_fused_lm_head gave it"
    found = inspect.getclosurevars(forward).nonlocals
    if missing := [name for name in _Settings._fields if name not in found]:
        return f"has a fused head without the setting {missing[0]}"
    if not found["logit_scale"] > 0:
        return f"scales its logits by {found['logit_scale']}, which is not positive"
    return None


def answering(model: Any, accelerator: Any, told: set[str]) -> MethodType:
    """A `forward` for the model, which passes every other call on to its present one."""
    from trl.trainer.utils import FusedCausalLMOutput

    inner, *_ = wrappers = _wrappers(model)
    found = inspect.getclosurevars(wrappers[-1]).nonlocals
    settings = _Settings(*(found[name] for name in _Settings._fields))
    # Fused calls no longer reach Accelerate's autocast, so they need ours.
    is_mixed = any(home_of(wrapper) in _MIXED_PRECISION for wrapper in wrappers)
    autocast = accelerator.autocast if is_mixed else contextlib.nullcontext

    @functools.wraps(inner)  # `generate` checks its arguments against the signature
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("fused_lm_head"):
            return inner(self, *args, **kwargs)
        for name in ("support_ids", "score_ids"):
            if kwargs.get(name) is not None:
                report(type(self).__name__, f"TRL's call has {name}", told)
                return inner(self, *args, **kwargs)
            kwargs.pop(name, None)
        del kwargs["fused_lm_head"]
        with autocast():
            return FusedCausalLMOutput(**_fields(self, settings, *args, **kwargs))

    return MethodType(forward, model)


def _wrappers(model: Any) -> list[Any]:
    """Its forward and what that wraps, down to the first that does more than pass a call on."""
    found: list[Any] = [getattr(model.forward, "__func__", model.forward)]
    while home_of(found[-1]) in _PASSING_ON and hasattr(found[-1], "__wrapped__"):
        found.append(found[-1].__wrapped__)
    return found


def _fields(
    model: Any,
    settings: _Settings,
    *args: Any,
    labels: Any = None,
    shift_labels: Tensor | None = None,
    num_items_in_batch: Tensor | int | None = None,
    router_aux_loss_coef: float | None = None,
    **kwargs: Any,
) -> dict[str, Tensor]:
    if labels is None and shift_labels is None:
        raise ValueError("a call with fused_lm_head=True needs labels or shift_labels")
    config = model.config.get_text_config()
    if getattr(config, "output_router_logits", False):
        kwargs.setdefault("output_router_logits", True)
    states = model.base_model(*args, **{**kwargs, "use_cache": False})
    hidden = states.last_hidden_state
    if shift_labels is None:
        hidden, shift_labels = hidden[:, :-1], labels[:, 1:]
    fields = _per_token(hidden, model.get_output_embeddings(), shift_labels, settings)

    if num_items_in_batch is None:
        num_items_in_batch = fields["label_mask"].sum().clamp(min=1)
    fields["loss"] = -fields["log_probs"].sum() / num_items_in_batch
    if kwargs.get("output_router_logits"):
        fields["aux_loss"] = _balance(states.router_logits, config, kwargs.get("attention_mask"))
        if router_aux_loss_coef is None:
            router_aux_loss_coef = getattr(config, "router_aux_loss_coef", 0.0)
        fields["loss"] = fields["loss"] + router_aux_loss_coef * fields["aux_loss"]
    return fields


def _per_token(
    hidden: Tensor, layer: Any, labels: Tensor, settings: _Settings
) -> dict[str, Tensor]:
    """The fields that the trainer asked for. Each is 0 where the label is ignored."""
    wanted, in_float32 = settings.outputs, settings.cast_lm_head_to_fp32
    with torch.autocast("cpu", enabled=False) if in_float32 else contextlib.nullcontext():
        head = as_head(
            hidden.float() if in_float32 else hidden,
            layer.weight,
            layer.bias,
            settings.vocab_size,
            settings.temperature,
            settings.logit_scale,
            settings.final_logit_softcapping,
        )
        scores = head.score(labels, entropy="entropy" in wanted)
        fields = {"log_probs": scores.log_prob, "label_mask": labels != IGNORED}
        if scores.entropy is not None:
            fields["entropy"] = scores.entropy
        if "is_top1" in wanted:
            fields["is_top1"] = scores.arg_max == labels
        if "mean_logits" in wanted:
            fields["mean_logits"] = head.mean_logits(labels, scores.log_sum_exp)
        if "log_sum_sq_probs" in wanted:
            fields["log_sum_sq_probs"] = head.log_sum_squared_probs(labels, scores.log_sum_exp)
    return fields


def _balance(router_logits: Any, config: Any, attention_mask: Tensor | None) -> Tensor:
    """The load-balancing loss of a mixture of experts. TRL uses Mixtral's for every family."""
    from transformers.models.mixtral.modeling_mixtral import load_balancing_loss_func

    if not router_logits:
        return torch.zeros(())
    experts, chosen = router_logits[0].shape[-1], config.num_experts_per_tok
    return load_balancing_loss_func(router_logits, experts, chosen, attention_mask)
