"""Makes a model's head return `DeferredLogits` during a call that computes a loss.

Nothing here keeps a reference to a model or its head, since a copy would inherit it and run the
original. The model gets a subclass, whose `forward` is an ordinary method. A hook would not do, as
PEFT calls `forward` past it. The head gets a hook, because quantisers look layers up by class.

Saved models name `_blank`, `_subclass` and `_defer_input`, so those must stay in this module.
"""

import contextlib
import copyreg
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from transformers.utils import ModelOutput

from libloss.torch._modes import unsupported_mode
from libloss.torch._strict import allow_fallback
from libloss.transformers import _heads
from libloss.transformers._lazy import LazyLogits, lazy
from libloss.transformers._logits import DeferredLogits, HeadInput, Usage
from libloss.transformers._reports import (
    on_backward,
    on_backward_without,
    report,
    stop_watching,
    watch,
)

TRL = "trl.trainer.utils"  # where the forward that TRL gives a model is defined

# Other code might need real logits for what no proxy notices, such as an autograd function.
_KNOWN_WRAPPERS = "transformers.", "accelerate.", "torch.amp."
_NO_LABELS = (
    "it is trained without labels being passed to its forward. "
    "Under TRL, or a Trainer with label smoothing, call patch(trainer)"
)
_IN_EVALUATION = (
    "it is trained in evaluation mode, in which from_pretrained leaves it. Call model.train(), "
    "or patch with keep_logits=True if you mean to"
)
_LOSS_UNUSED = (
    "a loss is taken from its logits, and its own loss goes unused, so the head runs twice. Use "
    "its own loss, or else leave out the labels and patch with keep_logits=True"
)


class Caller:
    """One that computes the loss itself. If it `fuses`, training calls return lazy logits."""

    def __init__(self, fuses: bool) -> None:
        self.fuses = fuses
        self.passed_labels = False  # after all, so the model has reported for itself


class _Call(threading.local):
    """The call that this thread is in, if any."""

    def __init__(self) -> None:
        self.layers: list[nn.Module] = []  # which defer their logits
        self.usage = Usage(may_fuse=False)
        self.caller: Caller | None = None


_call = _Call()


@contextlib.contextmanager
def expecting_loss(fuses: bool) -> Iterator[Caller]:
    """For a caller that keeps the labels."""
    outer, _call.caller = _call.caller, Caller(fuses)
    try:
        yield _call.caller
    finally:
        _call.caller = outer


def is_deferring() -> bool:
    """Whether this thread is in a patched model's call, which reports for itself."""
    return bool(_call.layers)


def defer(model: Any, fuses: bool = True) -> None:
    """Starts deferring. Unless it `fuses`, that only gives the model libloss's cross-entropy."""
    if not hasattr(model, "_libloss_plain_class"):
        model.__class__ = _subclass(model.__class__)
    model._libloss_defers, model._libloss_told = fuses, set()
    if "forward" in vars(model):
        model.forward = model.forward  # for `_adopted`
    elif fuses:
        watch(model, _NO_LABELS)
    _hook_head(model)


def restore(model: Any) -> None:
    """Undoes `defer`. A wrapper may still hold our `forward`, which then only passes calls on."""
    model.__class__ = vars(type(model)).get("_libloss_plain_class", type(model))
    for module in model.modules():
        for name in "_libloss_defers", "_libloss_told", "_libloss_bypass":
            vars(module).pop(name, None)
        if "_libloss_hook" in vars(module):
            vars(module).pop("_libloss_hook").remove()


def _adopted(forward: Any, model: Any) -> Any:
    """What to store for a `forward` that is set on the object. Other code's is left as it is."""
    is_method = isinstance(forward, MethodType) and forward.__self__ is model
    function = forward.__func__ if isinstance(forward, MethodType) else forward
    first, passes_trl = _beneath_known_wrappers(function)
    home, reason = home_of(first), _NO_LABELS
    if is_method and first is inspect.unwrap(type(model).forward):
        # Accelerate or TRL came first, or unwrap_model has stripped every wrapper, and ours too.
        forward = MethodType(_deferring(function), model)
    elif home != __name__:
        reason = f"its forward was replaced by {home}, or {_NO_LABELS}"
    if passes_trl:
        reason = f"TRL computes the head itself, past the model's forward, or {_NO_LABELS}"
    if getattr(model, "_libloss_defers", False):
        watch(model, reason)
    return forward


def _beneath_known_wrappers(function: Any) -> tuple[Any, bool]:
    """The function that an ordinary call reaches, and whether it passes TRL's on the way."""
    first = inspect.unwrap(function, stop=lambda f: not home_of(f).startswith(_KNOWN_WRAPPERS))
    if home_of(first) != TRL:  # ours may lie over it
        return first, home_of(inspect.unwrap(first, stop=lambda f: home_of(f) == TRL)) == TRL
    below = inspect.getclosurevars(first).nonlocals.get("original_forward")
    return _beneath_known_wrappers(getattr(below, "__func__", below))[0], True


def home_of(function: Any) -> str:
    """The module that defines it. A wrapper's __module__ is that of what it wraps."""
    is_function = inspect.isfunction(function)
    return function.__globals__.get("__name__", "") if is_function else type(function).__module__


class _Patched(type):
    """The type of `_subclass`'s classes, by which pickle tells them from the plain ones."""


def _reduce_class(kind: type) -> Any:
    plain = vars(kind).get("_libloss_plain_class")
    return kind.__qualname__ if plain is None else (_subclass, (plain,))


copyreg.pickle(_Patched, _reduce_class)


@functools.cache
def _subclass(plain: Any) -> Any:
    """It has the plain class's names, which transformers saves and uses as keys."""

    @functools.wraps(plain.forward)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return plain.forward(self, *args, **kwargs)  # as it is now, if a library has replaced it

    def set_attribute(self: Any, name: str, value: Any) -> None:
        plain.__setattr__(self, name, _adopted(value, self) if name == "forward" else value)
        if isinstance(value, nn.Module):
            _hook_head(self)

    def set_head(self: Any, *args: Any, **kwargs: Any) -> None:  # which may lie in a submodule
        plain.set_output_embeddings(self, *args, **kwargs)
        _hook_head(self)

    def reduce(self: Any, protocol: int) -> Any:
        reduced = plain.__reduce_ex__(self, protocol)
        # By name a pickler would find the plain class, and cloudpickle would store ours by value.
        return (_blank, (plain,), *reduced[2:]) if type(self) is subclass else reduced

    members = {name: getattr(plain, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {
        "forward": _deferring(forward),
        "__setattr__": set_attribute,
        "set_output_embeddings": set_head,
        "__reduce_ex__": reduce,
        "_libloss_plain_class": plain,
    }
    subclass = (_Patched if type(plain) is type else type)(plain.__name__, (plain,), members)
    return subclass


def _blank(plain: Any) -> Any:
    return object.__new__(_subclass(plain))


def _deferring(inner: Callable[..., Any]) -> Callable[..., Any]:
    """A method that calls `inner`, and computes no logits if only the loss wants them."""
    names = list(inspect.signature(inner).parameters)[1:]
    place = names.index("labels") if "labels" in names else None

    # By its signature the Trainer chooses a data set's columns, and `generate` its arguments.
    @functools.wraps(inner)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        labels = args[place] if place is not None and len(args) > place else kwargs.get("labels")
        return _run(inner, self, labels is not None, args, kwargs)

    return forward


def _run(forward: Callable[..., Any], model: Any, has_labels: bool, args: Any, kwargs: Any) -> Any:
    defers = getattr(model, "_libloss_defers", None)
    caller = _call.caller
    has_loss = has_labels or caller is not None
    if defers is None or not has_loss or kwargs.get("fused_lm_head"):  # which is TRL's to answer
        return forward(model, *args, **kwargs)
    if mode := unsupported_mode(is_compiling()):
        allow_fallback(f"the head of {type(model).__name__}", mode)
        return forward(model, *args, **kwargs)
    if defers and model.training:
        stop_watching(model)
        if has_labels and caller is not None:
            caller.passed_labels = True
        if has_labels or (caller is not None and caller.fuses):
            return _run_fusing(forward, model, has_labels, args, kwargs)
        return forward(model, *args, **kwargs)
    if not has_labels or is_compiling():
        return forward(model, *args, **kwargs)
    if _has_own_loss(model) and not _obstacle(model):
        output = _run_deferring(forward, model, Usage(may_fuse=False), False, args, kwargs)
    else:
        output = forward(model, *args, **kwargs)
    if defers and (loss := _loss(output)) is not None:
        on_backward(loss, _reporter(model, _IN_EVALUATION))
    return output


def _fields(output: Any) -> tuple[Any, ...]:
    return output.to_tuple() if isinstance(output, ModelOutput) else tuple(output)


def _loss(output: Any) -> Tensor | None:
    """Of a call with labels. A remote model may return anything."""
    first = _fields(output)[0] if isinstance(output, ModelOutput | tuple) else None
    return first if type(first) is Tensor else None


def _reporter(model: Any, reason: str) -> Callable[[], None]:
    return functools.partial(report, type(model).__name__, reason, model._libloss_told)


def _has_own_loss(model: Any) -> bool:
    """Whether it calls PyTorch's cross-entropy, which only the proxy can make libloss's."""
    return "_loss_function" not in vars(model)


def _run_fusing(
    forward: Callable[..., Any], model: Any, has_labels: bool, args: Any, kwargs: Any
) -> Any:
    name = type(model).__name__
    if reason := _obstacle(model):
        report(name, reason, model._libloss_told)
        return forward(model, *args, **kwargs)
    usage = Usage(may_fuse=True)
    breaks_graph = has_labels and is_compiling() and _has_own_loss(model)
    run = _run_outside_graph if breaks_graph else _run_deferring
    output = run(forward, model, usage, not has_labels, args, kwargs)
    if usage.reader is not None:
        report(
            name, f"its forward applies {usage.reader} to the head's result", model._libloss_told
        )
    elif not usage.is_deferred:
        report(name, "its forward does not call its output embeddings", model._libloss_told)
    elif has_labels and not usage.is_fused:
        report(name, "its forward takes no cross-entropy of the logits", model._libloss_told)
    elif has_labels and not is_compiling() and (loss := _loss(output)) is not None:
        for field in _fields(output):
            if isinstance(field, LazyLogits):
                on_backward_without(field, loss, _reporter(model, _LOSS_UNUSED))
    return output


def _run_deferring(
    forward: Callable[..., Any],
    model: Any,
    usage: Usage,
    loss_follows: bool,
    args: Any,
    kwargs: Any,
) -> Any:
    outer = _call.layers, _call.usage
    _call.layers, _call.usage = _heads.layers(model), usage
    try:
        output = forward(model, *args, **kwargs)
    finally:
        _call.layers, _call.usage = outer
    return _without_proxies(output, (usage.is_fused or loss_follows) and usage.reader is None)


# The model's layers are still compiled, each backbone as a graph of its own.
_run_outside_graph = torch.compiler.disable(
    _run_deferring,
    recursive=False,
    reason="torch.compile gives nn.CrossEntropyLoss only real logits, so libloss fuses this head "
    "between two graphs: compile without fullgraph=True, or patch with keep_logits=True",
)


def _obstacle(model: Any) -> str | None:
    # The head is found anew, since resizing the vocabulary or adding an adapter replaces it.
    _hook_head(model)
    home = model._libloss_plain_class.forward.__module__
    if not home.startswith("transformers.models."):
        return f"its forward is from {home}, and not transformers' own"
    layers = _heads.layers(model)
    for layer in layers:
        if reason := _heads.obstacle(model, layer, _defer_input):
            return reason
    return None if layers else "it has no output embeddings"


def _hook_head(model: Any) -> None:
    """A compiler cannot trace this, so it is also done whenever a head is set."""
    if is_compiling() or not hasattr(model, "_libloss_defers"):
        return
    for layer in _heads.layers(model):
        if type(layer) is not nn.Linear:
            continue
        if _defer_input not in layer._forward_pre_hooks.values():
            vars(layer)["_libloss_hook"] = layer.register_forward_pre_hook(_defer_input)
        elif not _heads.is_last_hook(layer, _defer_input):  # the others need the real input
            vars(layer).pop("_libloss_hook").remove()
            _hook_head(model)


def _defer_input(layer: nn.Module, args: tuple[Any, ...]) -> tuple[HeadInput] | None:
    is_chosen = any(layer is chosen for chosen in _call.layers)
    if is_chosen and args and isinstance(args[0], Tensor) and args[0].is_cpu:
        _call.usage.is_deferred = True
        return (HeadInput(args[0], _call.usage),)
    return None


def _without_proxies(output: Any, is_lazy: bool) -> Any:
    if isinstance(output, DeferredLogits):
        if not is_lazy:
            return output.tensor()
        output.take_snapshot()
        return output if is_compiling() else lazy(output)  # a graph cannot make a lazy tensor
    if isinstance(output, ModelOutput):
        return type(output)(**{k: _without_proxies(v, is_lazy) for k, v in output.items()})
    if type(output) is tuple:
        return tuple(_without_proxies(item, is_lazy) for item in output)
    return output
