"""Logits that are computed only if somebody looks at them.

Between its head and its loss a model may scale the logits, cap them with tanh, and widen them.
Those steps are noted, and become options of the fused loss. Any other use computes the logits just
as the model would have, so the result is right without a list of what each family does.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from libloss.torch import linear_cross_entropy


class HeadInput:
    """Given to a linear layer in place of its input, it makes that return `DeferredLogits`."""

    def __init__(self, input: Tensor) -> None:
        self.input = input

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not kwargs:
            return DeferredLogits(args[0].input, *args[1:])
        args, kwargs = tree_map_only(HeadInput, lambda given: given.input, (args, kwargs or {}))
        return function(*args, **kwargs)


class DeferredLogits:
    """inner z or, once capped, outer tanh(inner z), where z = input weight' + bias."""

    def __init__(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
        self._head = input, weight, bias
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        self._inner = 1.0
        self._outer: float | None = None
        self._step: tuple[DeferredLogits, Callable[[Tensor], Tensor]] | None = None
        self._tensor: Tensor | None = None
        self._is_fused = False
        self.shape = torch.Size((*input.shape[:-1], len(weight)))
        self.device = input.device
        is_cast = self._autocast[1] and input.dtype != torch.float64
        self.dtype = self._autocast[0] if is_cast else input.dtype  # Accelerate asks every output

    def tensor(self) -> Tensor:
        if self._tensor is None:
            if self._step is not None:
                self._tensor = self._step[1](self._step[0].tensor())
            else:
                with torch.autocast("cpu", *self._autocast):
                    self._tensor = F.linear(*self._head)
        return self._tensor

    def result(self) -> Tensor | None:
        """What the model returns: nothing, if only the fused loss has had them."""
        return None if self._is_fused and self._is_unseen() else self.tensor()

    def can_fuse(self, classes: int) -> bool:
        return self._is_unseen() and self.shape[-1] == classes

    def cross_entropy(self, target: Tensor, options: dict[str, Any]) -> Tensor:
        input, weight, bias = self._head
        scale = self._inner * (self._outer or 1)
        self._is_fused = True
        with torch.autocast("cpu", *self._autocast):
            return linear_cross_entropy(
                input.flatten(0, -2),
                weight,
                target,
                linear_bias=bias,
                softcap=None if self._outer is None else 1 / self._inner,
                temperature=None if math.isclose(scale, 1, rel_tol=1e-15) else 1 / scale,
                **options,
            )

    def _is_unseen(self) -> bool:
        """Logits that exist may have been changed in place."""
        return self._tensor is None and (self._step is None or self._step[0]._is_unseen())

    def _then(self, step: Callable[[Tensor], Tensor], factor: Any = 1) -> Any:
        if not (self._is_unseen() and type(factor) in (int, float) and 0 < factor < math.inf):
            return step(self.tensor())
        after = DeferredLogits(*self._head)  # PyTorch 2.10 cannot compile copy.copy
        after._autocast, after.dtype, after._is_fused = self._autocast, self.dtype, self._is_fused
        after._step = self, step
        if self._outer is None:
            after._inner = self._inner * factor
        else:
            after._inner, after._outer = self._inner, self._outer * factor
        return after

    def __mul__(self, factor: Any) -> Any:
        return self._then(lambda z: z * _computed(factor), factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        factor = 1 / divisor if type(divisor) in (int, float) and divisor else None
        return self._then(lambda z: z / _computed(divisor), factor)

    def tanh(self) -> Any:
        after = self._then(torch.tanh, 1 if self._outer is None else None)
        if isinstance(after, DeferredLogits):
            after._outer = 1.0
        return after

    def contiguous(self) -> Any:
        return self._then(Tensor.contiguous)

    def float(self) -> Any:
        after = self._then(Tensor.float)
        if isinstance(after, DeferredLogits):
            after.dtype = torch.float32
        return after

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.tanh and not kwargs:
            return args[0].tanh()
        return function(*_computed(args), **_computed(kwargs or {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.tensor(), name)


def _computed(tree: Any) -> Any:
    return tree_map_only(DeferredLogits, DeferredLogits.tensor, tree)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(Tensor, name)(*_computed(operands))


# Python looks operators up on the class, past __getattr__.
_OPERATORS = "add radd sub rsub rtruediv pow rpow matmul rmatmul neg abs lt le gt ge eq ne"
for _name in [*_OPERATORS.split(), "getitem", "setitem", "len"]:
    setattr(DeferredLogits, f"__{_name}__", _operator(f"__{_name}__"))
