"""PyTorch's modes. Most can be read only through a private name. Where that is missing, its default
costs speed and changes no result."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling


def _find(path: str, default: Callable[..., Any]) -> Callable[..., Any]:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found or default


class _Probe(torch.autograd.Function):
    """The transforms of torch.func refuse a function without `setup_context`."""

    @staticmethod
    def forward(ctx: Any) -> None:
        pass


def _refuses_probe() -> bool:
    try:
        is_compiling() or _Probe.apply()
    except RuntimeError:
        return True
    return False


is_transformed = _find("_C._are_functorch_transforms_active", _refuses_probe)
is_vectorised = _find("_C._functorch.is_legacy_batchedtensor", lambda tensor: False)
is_tracing = _find("jit.is_tracing", lambda: False)
dispatch_modes = _find("_C._len_torch_dispatch_stack", lambda: 1)
saved_tensor_hooks = _find("_C._autograd._top_saved_tensors_default_hooks", lambda ignore: None)


def is_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def is_exported() -> bool:
    """Whether a graph is being recorded for another process, which may lack libloss."""
    if not is_compiling():
        return is_tracing()
    from libloss.torch._exporting import is_exporting

    return is_exporting()


def unsupported_mode(compiling: bool) -> str | None:
    """Why only PyTorch's operators can run now, if so."""
    if is_transformed():
        return "a transform of torch.func is active"
    if is_forward_mode():
        return "forward-mode differentiation is active"
    if is_exported() if compiling else is_tracing():
        return "the graph is being exported or traced"
    return None


def needs_operator() -> bool:
    """Whether a compiler or a dispatch mode is recording, which sees only operators."""
    return is_compiling() or bool(dispatch_modes())
