"""Tells the user when a patch fuses nothing.

A call that reaches the model's `forward` with labels reports for itself. Until one has, a hook on
the model's backbone notices training that goes another way. Under TRL the hook is on the head,
which a fused call never runs. Saved models name that hook.
"""

import warnings
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling

from libloss.torch._modes import unsupported_mode
from libloss.torch._strict import allow_fallback


class NotFusedWarning(UserWarning):
    """A patched model was trained without the fused head. The message says why."""


def report(name: str, reason: str, told: set[str]) -> None:
    """Warns unless the reason is among those `told`. Under `strict` it is an error each time."""
    allow_fallback(f"the head of {name}", reason)
    if is_compiling():
        _warn(name, reason)
    elif reason not in told:
        told.add(reason)
        _warn(name, reason)


@torch.compiler.assume_constant_result  # so it runs while a compiler traces, and breaks no graph
def _warn(name: str, reason: str) -> None:
    warnings.warn(f"libloss does not fuse the head of {name}: {reason}", NotFusedWarning, 1)


def watch(model: Any, reason: str) -> None:
    """Reports `reason` if the model is trained before `stop_watching`."""
    if (backbone := _backbone(model)) is not model:
        watch_module(model, backbone, reason)


def watch_module(model: Any, module: nn.Module, reason: str) -> None:
    """Reports `reason` if that module of the model is run in training."""
    vars(module)["_libloss_bypass"] = type(model).__name__, reason, set()
    if "_libloss_hook" not in vars(module):
        vars(module)["_libloss_hook"] = module.register_forward_pre_hook(_notice_bypass)


def stop_watching(model: Any) -> None:
    object.__setattr__(_backbone(model), "_libloss_bypass", None)  # which a compiler can trace


def _backbone(model: Any) -> nn.Module:
    backbone = model.base_model
    return getattr(model, "decoder", model) if backbone is model else backbone


def _notice_bypass(module: nn.Module, _: Any) -> None:
    bypass = getattr(module, "_libloss_bypass", None)
    is_trained = module.training and torch.is_grad_enabled()
    if bypass is not None and is_trained and not unsupported_mode(is_compiling()):
        report(*bypass)
