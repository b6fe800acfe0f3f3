"""Makes a model's head return `DeferredLogits` during a training call with labels.

Nothing here keeps a reference to a model or its head, since a copy would inherit it and run the
original. The model gets a subclass, whose `forward` is an ordinary method. A hook would not do, as
PEFT calls `forward` past it. The head gets a hook, because quantisers look layers up by class.

Saved models name `_blank`, `_subclass` and `_defer_input`, so those must stay in this module.
"""

import copyreg
import functools
import inspect
import threading
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling
from transformers.utils import ModelOutput

from libloss.transformers._logits import DeferredLogits, HeadInput

# Other code might need real logits for what no proxy notices, such as an autograd function.
_KNOWN_WRAPPERS = "transformers.", "accelerate.", "torch.amp.", __name__


class _Call(threading.local):
    """The head that defers its logits in this thread, if any."""

    def __init__(self) -> None:
        self.head: nn.Module | None = None


_call = _Call()


def defer(model: Any) -> None:
    """Starts deferring, unless the model's `forward` is not transformers' own."""
    own, kind = vars(model).get("forward"), model.__class__
    if not kind.forward.__module__.startswith("transformers.models."):
        return
    if own is not None and not _is_known(own, model):
        return
    if not hasattr(model, "_libloss_plain_class"):
        model.__class__ = _subclass(kind)
    if own is not None and not hasattr(own, "_libloss_forward"):
        # Accelerate came first, and its wrapper calls the plain class's method.
        model.forward = MethodType(_deferring(own.__func__), model)
    model._libloss_defers = True
    _hook_head(model)


def restore(model: Any) -> None:
    """Undoes `defer`. A wrapper may still hold our `forward`, which then only passes calls on."""
    vars(model).pop("_libloss_defers", None)
    model.__class__ = vars(type(model)).get("_libloss_plain_class", type(model))
    for module in model.modules():
        if "_libloss_hook" in vars(module):
            vars(module).pop("_libloss_hook").remove()


def _is_known(forward: Any, model: Any) -> bool:
    """Whether it is the model's own method, in known wrappers only."""

    def is_unknown(wrapper: Any) -> bool:
        # A function's __module__ is that of what it wraps.
        is_function = inspect.isfunction(wrapper)
        home = wrapper.__globals__.get("__name__", "") if is_function else type(wrapper).__module__
        return not home.startswith(_KNOWN_WRAPPERS)

    bare = inspect.unwrap(model.__class__.forward)
    return (
        isinstance(forward, MethodType)
        and forward.__self__ is model
        and inspect.unwrap(forward.__func__, stop=is_unknown) is bare
    )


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
        # Accelerate's unwrap_model strips `forward` of all its wrappers, ours among them.
        if name == "forward" and value == MethodType(inspect.unwrap(forward), self):
            value = MethodType(_deferring(value.__func__), self)
        plain.__setattr__(self, name, value)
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
    """A method that calls `inner`, and leaves the logits out if only the loss wanted them."""
    names = list(inspect.signature(inner).parameters)[1:]
    place = names.index("labels") if "labels" in names else len(names)

    # By its signature the Trainer chooses a data set's columns, and `generate` its arguments.
    @functools.wraps(inner)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        labels = args[place] if len(args) > place else kwargs.get("labels")
        if labels is None or not self.training or not getattr(self, "_libloss_defers", False):
            return inner(self, *args, **kwargs)
        return _run_deferring(inner, self, args, kwargs)

    vars(forward)["_libloss_forward"] = True  # functools.wraps hands it on to later wrappers
    return forward


def _run_deferring(forward: Callable[..., Any], model: Any, args: Any, kwargs: Any) -> Any:
    # The head is found anew, since resizing the vocabulary or adding an adapter replaces it.
    _hook_head(model)
    head = model.get_output_embeddings()
    if not _is_plain(head):
        return forward(model, *args, **kwargs)
    outer, _call.head = _call.head, head
    try:
        return _materialised(forward(model, *args, **kwargs))
    finally:
        _call.head = outer


def _hook_head(model: Any) -> None:
    """A compiler cannot trace this, so it is also done whenever a head is set."""
    if is_compiling() or not getattr(model, "_libloss_defers", False):
        return
    head = model.get_output_embeddings()
    if type(head) is nn.Linear and _defer_input not in head._forward_pre_hooks.values():
        vars(head)["_libloss_hook"] = head.register_forward_pre_hook(_defer_input)


def _defer_input(head: nn.Module, args: tuple[Any, ...]) -> tuple[HeadInput] | None:
    if _call.head is head and args and isinstance(args[0], Tensor) and args[0].is_cpu:
        return (HeadInput(args[0]),)
    return None


def _is_plain(head: Any) -> bool:
    """Whether it is a product and nothing else, whose proxies nobody is waiting to see."""
    return (
        type(head) is nn.Linear
        and type(head.weight) in (Tensor, nn.Parameter)
        and "forward" not in vars(head)
        and list(head._forward_pre_hooks.values())[-1:] == [_defer_input]
        and not (head._forward_hooks or head._backward_hooks or head._backward_pre_hooks)
        and not nn.modules.module._has_any_global_hook()
    )


def _materialised(output: Any) -> Any:
    if isinstance(output, DeferredLogits):
        return output.result()
    if isinstance(output, ModelOutput):
        return type(output)(**{name: _materialised(value) for name, value in output.items()})
    return tuple(map(_materialised, output)) if type(output) is tuple else output
