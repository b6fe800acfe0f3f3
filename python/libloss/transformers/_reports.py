"""Tells the user when a patch fuses nothing.

A call that reaches the model's `forward` with labels reports for itself. Until one has, a hook on
the model's backbone notices training that goes another way. Saved models name that hook.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from libloss.torch._modes import unsupported_mode
from libloss.torch._strict import allow_fallback


class NotFusedWarning(UserWarning):
    """A patched model was trained in a way that computes all its logits. The message says why.

    The results are still right, but the step does not save the time and the memory.

    Examples
    --------
    A call without labels leaves the loss to the caller, so there is nothing to fuse:

    >>> import warnings
    >>> from transformers import GPT2Config, GPT2LMHeadModel
    >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12, n_head=1, vocab_size=100))
    >>> model = libloss.transformers.patch(model)
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always", libloss.transformers.NotFusedWarning)
    ...     model(torch.tensor([[5, 6, 7]])).logits.sum().backward()
    >>> caught[0].category.__name__
    'NotFusedWarning'
    """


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
        vars(backbone)["_libloss_bypass"] = type(model).__name__, reason, set()
        if "_libloss_hook" not in vars(backbone):
            vars(backbone)["_libloss_hook"] = backbone.register_forward_pre_hook(_notice_bypass)


@contextlib.contextmanager
def watching_for(model: Any, reason: str | None) -> Iterator[None]:
    """For a trainer that knows better: a model that is being watched gives this reason, or none."""
    state = vars(_backbone(model))
    if (usual := state.get("_libloss_bypass")) is None:
        yield
        return
    state["_libloss_bypass"] = given = reason and (usual[0], reason, usual[2])
    try:
        yield
    finally:
        if state.get("_libloss_bypass") is given:
            state["_libloss_bypass"] = usual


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


def on_backward(tensor: Tensor, action: Callable[[], None]) -> None:
    """Acts whenever the tensor gets a gradient. A hook on the tensor would make pickle warn."""
    if tensor.grad_fn is not None:
        tensor.grad_fn.register_prehook(lambda given: None if given[0] is None else action())


def on_backward_without(tensor: Tensor, other: Tensor, action: Callable[[], None]) -> None:
    """Acts at the end of a backward pass that reached `tensor`, if none has reached `other`."""
    reached: list[bool] = []
    engine: Any = torch.autograd.Variable._execution_engine  # as DistributedDataParallel does
    on_backward(other, lambda: reached.append(True))
    on_backward(tensor, lambda: engine.queue_callback(lambda: None if reached else action()))
