"""The logits that a fused call returns: a tensor whose values are computed when they are read.

It has its place in the autograd graph from the start, so code that no `__torch_function__` sees,
such as a custom autograd function or DistributedDataParallel, gets the right gradients too.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from libloss.torch._arguments import Uncomputed
from libloss.torch._by_pytorch import differentiate
from libloss.transformers._logits import DeferredLogits, is_in_autograd_function

_PROPERTIES = "shape dtype device layout ndim requires_grad grad_fn is_leaf is_cpu is_cuda is_meta"
_PROPERTIES += " is_sparse is_nested is_quantized itemsize nbytes"
_METHODS = "size dim ndimension numel nelement element_size stride __len__ __hash__"
_METHODS += " is_floating_point is_complex is_contiguous"
# Accelerate widens every output, and DistributedDataParallel clones it.
_WITHOUT_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split()),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    *(torch.numel, torch.is_floating_point, Tensor.float, Tensor.clone),
}
_NO_MEMORY = "the logits of a fused call have no memory of their own: pass logits.detach()"


@torch.compiler.disable
def lazy(deferred: DeferredLogits) -> Tensor:
    return _FromHead.apply(deferred, *deferred.operands)


class LazyLogits(Tensor, Uncomputed):
    deferred: DeferredLogits
    _logits: Tensor | None = None
    _with_history: Tensor | None = None  # the values as autograd knows them
    _reading: Any = None  # their node in the graph, until they are changed in place

    @staticmethod
    def __new__(cls: Any, deferred: DeferredLogits) -> "LazyLogits":
        logits = Tensor._make_wrapper_subclass(  # PyTorch's only way to a CPU tensor without memory
            cls, deferred.shape, dtype=deferred.dtype, device=deferred.device
        )
        with torch._C.DisableTorchFunctionSubclass():  # C code would otherwise read a null pointer
            if hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"):
                storage = logits.untyped_storage()
                torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, _NO_MEMORY)
            else:  # PyTorch 2.10 has that only in its builds for CUDA
                torch._C._set_throw_on_mutable_data_ptr(logits)
        return logits

    def __init__(self, deferred: DeferredLogits) -> None:
        self.deferred = deferred

    def is_unseen(self) -> bool:
        return self._logits is None

    def _computed(self) -> Tensor:
        if self._logits is None:
            self.deferred.check_head()
            with torch.inference_mode(False), torch.no_grad():
                self._logits = self.deferred.compute(self.deferred.operands)
        return self._logits

    @torch.compiler.disable
    def tensor(self) -> Tensor:
        """The ordinary tensor that takes its place from the first reading on."""
        if self._with_history is None:
            with torch.inference_mode(False), torch.enable_grad():
                self._with_history = _Read.apply(self)
            self._reading = self._with_history.grad_fn
        elif is_in_autograd_function() and self._with_history.grad_fn is not self._reading:
            raise RuntimeError(  # autograd has connected the function to `self`
                "these logits were changed in place, which the gradient of an autograd function "
                "would miss: pass it logits.clone(), or patch with keep_logits=True"
            )
        return self._with_history

    @classmethod
    @torch.compiler.disable
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _WITHOUT_VALUES and args and args[0]._with_history is None:
            if function not in (Tensor.float, Tensor.clone) or args[0].is_unseen():
                inherited: Any = super().__torch_function__
                return inherited(function, types, args, kwargs)
        elif function in (Tensor.retain_grad, Tensor.register_hook):
            raise RuntimeError(
                "the gradient of a fused loss does not pass through the logits: to see it there, "
                "patch with keep_logits=True"
            )
        elif function is Tensor.__repr__ and args[0].is_unseen() and args[0].deferred.is_stale():
            return f"<logits of shape {tuple(args[0].shape)}, unread before their head changed>"
        args, kwargs = tree_map_only(cls, cls.tensor, (tuple(args), kwargs or {}))
        return function(*args, **kwargs)

    @classmethod
    def _dispatch(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.ops.aten.clone.default and args[0].is_unseen():
            return cls(args[0].deferred)
        is_float = (
            function is torch.ops.aten._to_copy.default and kwargs.get("dtype") is torch.float
        )
        if is_float and args[0].is_unseen() and kwargs.get("device") in (None, args[0].device):
            return cls(args[0].deferred.widened())
        args, kwargs = tree_map_only(cls, cls._computed, (args, kwargs or {}))
        return function(*args, **kwargs)

    __torch_dispatch__: Any = _dispatch


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: LazyLogits) -> Tensor:
        return logits._computed().detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


class _FromHead(torch.autograd.Function):
    """Its backward pass, which runs only if the logits were used, computes them again."""

    @staticmethod
    def forward(ctx: Any, deferred: DeferredLogits, *operands: Any) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*operands)
        ctx.compute = deferred.recipe()
        return LazyLogits(deferred)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> Any:
        needs = ctx.needs_input_grad
        if gradient is None:
            return (None,) * len(needs)
        return None, *differentiate(ctx.compute, ctx.saved_tensors, needs[1:], gradient)[1]
