"""Answers `model(..., labels=labels, fused_lm_head=True)` with `linear_log_probs`.

TRL documents that call under `add_fused_lm_head`, and its result as `FusedCausalLMOutput`. Its
trainers take their losses and statistics from that result, so their own code is left as it is.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from libloss.transformers._reports import report
from libloss.transformers._trl_head import IGNORED, as_head

_TRL = "trl.trainer.utils"
_MIXED_PRECISION = "accelerate.utils.operations", "torch.amp.autocast_mode"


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
    """What about this model keeps `install` from working, if anything."""
    forward = _under_mixed_precision(model)
    if _home(forward) == __name__:
        return None
    if _home(forward) != _TRL:
        return f"has a forward from {_home(forward)}, not the one that add_fused_lm_head gave it"
    found = inspect.getclosurevars(forward).nonlocals
    if missing := [name for name in _Settings._fields if name not in found]:
        return f"has a fused head without the setting {missing[0]}"
    if not found["logit_scale"] > 0:
        return f"scales its logits by {found['logit_scale']}, which is not positive"
    return None


def install(model: Any, accelerator: Any) -> None:
    bare, outer = _under_mixed_precision(model), model.forward.__func__
    if _home(bare) == _TRL:
        found = inspect.getclosurevars(bare).nonlocals
        settings = _Settings(*(found[name] for name in _Settings._fields))
        # If Accelerate came first, fused calls no longer reach its autocast, so they need ours.
        autocast = contextlib.nullcontext if bare is outer else accelerator.autocast
        model.forward = MethodType(_answering(outer, settings, autocast), model)
    model._libloss_scores = set()  # the reasons that were reported


def is_installed(model: Any) -> bool:
    return "_libloss_scores" in vars(model)


def remove(model: Any) -> None:
    """Accelerate's wrapper may hold our `forward`, so it stays, and only passes calls on."""
    vars(model).pop("_libloss_scores", None)


def _home(function: Any) -> str:
    """The module that defines it. A wrapper's __module__ is that of what it wraps."""
    is_function = inspect.isfunction(function)
    return function.__globals__["__name__"] if is_function else type(function).__module__


def _under_mixed_precision(model: Any) -> Any:
    forward = getattr(model.forward, "__func__", model.forward)
    return inspect.unwrap(forward, stop=lambda f: _home(f) not in _MIXED_PRECISION)


def _answering(inner: Callable[..., Any], settings: _Settings, autocast: Any) -> Callable[..., Any]:
    """A method that holds no model, so that a copy of the model runs its own layers."""
    from trl.trainer.utils import FusedCausalLMOutput

    @functools.wraps(inner)  # `generate` checks its arguments against the signature
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not (kwargs.get("fused_lm_head") and is_installed(self)):
            return inner(self, *args, **kwargs)
        for name in ("support_ids", "score_ids"):
            if kwargs.get(name) is not None:
                report(type(self).__name__, f"TRL's call has {name}", self._libloss_scores)
                return inner(self, *args, **kwargs)
            kwargs.pop(name, None)
        del kwargs["fused_lm_head"]
        with autocast():
            return FusedCausalLMOutput(**_fields(self, settings, *args, **kwargs))

    return forward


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
