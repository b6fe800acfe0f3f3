"""What stands in for `forward` on a model and on its head. They are attributes of those two
objects, and no class changes. Hooks would not do: PEFT calls a model's `forward` past them."""

import inspect
import threading
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling
from transformers.utils import ModelOutput

from libloss.transformers._logits import DeferredLogits


def _thread() -> int:
    return 0 if is_compiling() else threading.get_ident()


class _HeadForward:
    def __init__(self, head: nn.Linear) -> None:
        self.head = head
        self.deferring_thread: int | None = None  # any other gets logits

    def __call__(self, input: Tensor) -> Tensor | DeferredLogits:
        head = self.head
        if self.deferring_thread == _thread() and input.is_cpu:
            return DeferredLogits(input, head.weight, head.bias)
        return type(head).forward(head, input)


def _is_plain(head: Any) -> bool:
    """Whether it is a product and nothing else, whose result nobody is waiting to see."""
    return (
        type(head) is nn.Linear
        and type(head.weight) in (Tensor, nn.Parameter)
        and ("forward" not in vars(head) or isinstance(head.forward, _HeadForward))
        and not (head._forward_hooks or head._backward_hooks or head._backward_pre_hooks)
        and not nn.modules.module._has_any_global_hook()
    )


class Forward:
    """Defers the logits of a training step, and leaves them out if only the loss wanted them."""

    def __init__(self, model: Any) -> None:
        self.model = model
        names = list(self.__signature__.parameters)
        self.labels_place = names.index("labels") if "labels" in names else len(names)

    @property
    def __signature__(self) -> inspect.Signature:
        """By which the Trainer chooses a data set's columns, and `generate` its arguments."""
        return inspect.signature(type(self.model).forward.__get__(self.model))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = self.model
        labels = args[self.labels_place] if len(args) > self.labels_place else kwargs.get("labels")
        # The head is found anew, since resizing the vocabulary or adding an adapter replaces it.
        head = model.get_output_embeddings() if model.training and labels is not None else None
        if head is None or not _is_plain(head):
            return type(model).forward(model, *args, **kwargs)
        if "forward" not in vars(head):
            head.forward = _HeadForward(head)
        head.forward.deferring_thread = _thread()
        try:
            return _settled(type(model).forward(model, *args, **kwargs))
        finally:
            head.forward.deferring_thread = None


def restore(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(vars(module).get("forward"), Forward | _HeadForward):
            del module.forward


def _settled(output: Any) -> Any:
    if isinstance(output, DeferredLogits):
        return output.result()
    if isinstance(output, ModelOutput):
        return type(output)(**{name: _settled(value) for name, value in output.items()})
    return tuple(map(_settled, output)) if type(output) is tuple else output
