"""PyTorch's private names. Where one is missing, its stand-in costs speed and changes no result."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling


def _find(path: str, stand_in: Callable[..., Any]) -> Callable[..., Any]:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found or stand_in


def bare_apply(function: Any) -> Callable[..., Any]:
    """`function.apply` without the wrappers that serve torch.func and `vjp`, which take a tenth of
    the time of a small loss."""
    if hasattr(function, "_backward_cls"):
        function._backward_cls.apply = function.backward
    base: Any = super(torch.autograd.Function, function)
    return base.apply


class _Probe(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def _refuses_bare_functions() -> bool:
    try:
        is_compiling() or bare_apply(_Probe)()
    except RuntimeError:
        return True
    return False


is_transformed = _find("_C._are_functorch_transforms_active", _refuses_bare_functions)
is_vectorised = _find("_C._functorch.is_legacy_batchedtensor", lambda tensor: False)
is_tracing = _find("_C._is_tracing", _find("jit.is_tracing", lambda: False))
dispatch_modes = _find("_C._len_torch_dispatch_stack", lambda: 1)
saved_tensor_hooks = _find("_C._autograd._top_saved_tensors_default_hooks", lambda ignore: None)


def is_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_exporting() -> bool:
    """PyTorch 2.10's compiler takes is_exporting() for True, unless it is made to run it."""
    return torch.compiler.is_exporting()


# As by torch.compiler.assume_constant_result, which would spend a second importing the compiler.
vars(is_exporting)["_dynamo_marked_constant"] = True


def is_leaving() -> bool:
    """Whether a graph is being recorded for another process, which may lack libloss."""
    return is_exporting() if is_compiling() else is_tracing()
