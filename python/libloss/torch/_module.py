"""The bases of the modules, which hold a function's options."""

from collections.abc import Callable
from inspect import signature
from types import FunctionType
from typing import Any, ClassVar

from torch import Tensor, nn

from libloss.torch._docs import completed_docstring
from libloss.torch._loss import Divisor, OutType


class LossModule(nn.Module):
    """Comes before PyTorch's module among a class's bases, and leaves `__init__` to that.

    A class names its `function`, which gets each option that the constructor takes too. Unless
    the class's docstring has an example, it is completed from that function's.
    """

    _functional: ClassVar[Callable[..., Tensor]]
    _keywords: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None, **rest: Any) -> None:
        super().__init_subclass__(**rest)
        if function is None:
            return
        constructors = [vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)]
        held = {name for init in constructors for name in signature(init).parameters}
        held -= {"size_average", "reduce"}  # which become the reduction
        cls._functional = function
        cls._keywords = tuple(name for name in signature(function).parameters if name in held)
        if "forward" not in vars(cls):  # torch.compile allows each code object only eight graphs
            shared: Any = cls.forward
            own = FunctionType(shared.__code__.replace(), shared.__globals__)
            own.__kwdefaults__, own.__annotations__ = shared.__kwdefaults__, shared.__annotations__
            own.__qualname__, own.__module__ = f"{cls.__qualname__}.forward", cls.__module__
            own.__doc__ = f"Calls `{function.__name__}` with the module's options."
            cls.forward = own
        if cls.__doc__ and ">>>" not in cls.__doc__:  # python -OO removes it
            cls.__doc__ = completed_docstring(cls)

    def _call_libloss(self, *tensors: Any, **keywords: Any) -> Tensor:
        for name in self._keywords:
            keywords[name] = getattr(self, name)
        return type(self)._functional(*tensors, **keywords)


class TargetModule(LossModule):
    def forward(
        self, input: Tensor, target: Tensor, *, divisor: Divisor = None, out_dtype: OutType = None
    ) -> Tensor:
        return self._call_libloss(input, target, divisor=divisor, out_dtype=out_dtype)


class PairModule(LossModule):
    def forward(
        self,
        input1: Tensor,
        input2: Tensor,
        target: Tensor,
        *,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(input1, input2, target, divisor=divisor, out_dtype=out_dtype)


class TripletModule(LossModule):
    def forward(
        self,
        anchor: Tensor,
        positive: Tensor,
        negative: Tensor,
        *,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(anchor, positive, negative, divisor=divisor, out_dtype=out_dtype)
