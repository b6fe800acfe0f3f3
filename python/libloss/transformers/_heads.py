"""Finds the linear layers of a model's head, and what would keep them from being fused."""

from typing import Any

from torch import Tensor, nn


def layers(model: Any) -> list[nn.Module]:
    """The head or, under PEFT's `modules_to_save`, the copies of it among which PEFT chooses."""
    head = model.get_output_embeddings()
    if _is_saved_by_peft(head):
        return [head.original_module, *head.modules_to_save.values()]
    return [] if head is None else [head]


def obstacle(model: Any, layer: Any, own_hook: Any) -> str | None:
    """Why a proxy cannot stand in for the layer's result, if it cannot."""
    if type(layer) is not nn.Linear:
        return f"the head is a {_full_name(layer)}, not a torch.nn.Linear"
    if not layer.weight.is_cpu:
        return f"the head is on the device {layer.weight.device}"
    if type(layer.weight) not in (Tensor, nn.Parameter):
        return f"the head's weight is a {type(layer.weight).__name__}"
    if nn.modules.module._has_any_global_hook():
        return "a global module hook could read the logits"
    if not is_last_hook(layer, own_hook):
        return "a hook reads the head's input"
    for module in _path(model, layer):
        kind = type(module)
        if module._forward_hooks or module._backward_hooks or module._backward_pre_hooks:
            return f"a hook on its {kind.__name__} could read the logits"
        is_known = kind.__module__.startswith(("transformers.", "torch.nn."))
        if "forward" in vars(module) or not (is_known or _is_saved_by_peft(module)):
            return f"the logits pass through unknown code in its {kind.__name__}"
    return None


def is_last_hook(layer: nn.Module, hook: Any) -> bool:
    return list(layer._forward_pre_hooks.values())[-1:] == [hook]


def _path(parent: nn.Module, layer: nn.Module) -> list[nn.Module]:
    """The modules below `parent` that hand the layer's result on, and the layer."""
    for child in reversed(list(parent.children())):  # a head is among the last
        if child is layer:
            return [layer]
        if below := _path(child, layer):
            return [child, *below]
    return []


def _is_saved_by_peft(module: Any) -> bool:
    return _full_name(module) == "peft.utils.other.ModulesToSaveWrapper"


def _full_name(module: Any) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"
