"""A proxy for a head's logits, which computes them only if somebody looks at them.

Between its head and its loss a model may add a bias to the logits, scale them, cap them with tanh,
widen them and reshape their rows. Those steps are noted, and become options of the fused loss. Any
other use computes the logits just as the model would have, so the result is right without a list
of what each family does.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._pytree import tree_map_only

from libloss.torch import cross_entropy, linear_cross_entropy
from libloss.torch._arguments import Uncomputed

Operands = Sequence[Tensor | None]  # the head's input, weight and bias, and any biases added later


class Usage:
    """What became of the logits in one call of a model."""

    def __init__(self, may_fuse: bool) -> None:
        self.may_fuse = may_fuse
        self.is_deferred = False
        self.is_fused = False
        self.reader: str | None = None  # the first operation that needed their values


class HeadInput:
    """Given to a linear layer in place of its input, it makes that return `DeferredLogits`."""

    def __init__(self, input: Tensor, usage: Usage) -> None:
        self.input, self.usage = input, usage

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not kwargs:
            return DeferredLogits((args[0].input, args[1], args[2]), args[0].usage)
        args, kwargs = tree_map_only(HeadInput, lambda given: given.input, (args, kwargs or {}))
        return function(*args, **kwargs)


class Snapshot:
    """Notices a change of the operands. Fused optimisers and writes to `.data` leave a tensor's
    version as it was, so a row and a column of the weight and all of each bias are kept too."""

    def __init__(self, operands: Operands) -> None:
        self._samples = [sample.clone() for sample in _samples(operands)]
        self._versions = None if is_compiling() else _versions(operands)

    def matches(self, operands: Operands) -> bool:
        return self._versions in (None, _versions(operands)) and all(
            (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
            and torch.allclose(old, new, rtol=0, atol=0, equal_nan=True)
            for old, new in zip(self._samples, _samples(operands), strict=True)
        )


def _samples(operands: Operands) -> list[Tensor]:
    weight, *biases = (tensor.detach() for tensor in operands[1:] if tensor is not None)
    return [weight[:1], weight[:, :1], *biases]


def _versions(operands: Operands) -> list[int]:
    return [t._version for t in operands if t is not None and not t.is_inference()]


class DeferredLogits(Uncomputed):
    """inner z or, once capped, outer tanh(inner z), where z = input weight' + the biases."""

    def __init__(self, operands: Any, usage: Usage) -> None:
        input, weight = operands[:2]
        self.operands, self._usage = operands, usage
        self._autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        self._records_gradients = torch.is_grad_enabled()
        self._steps: tuple[tuple[Any, ...], ...] = ()  # each a method's name and its arguments
        self._inner = 1.0
        self._outer: float | None = None
        self._viewed: DeferredLogits | None = None  # whose memory a view shares
        self._tensor: Tensor | None = None
        self._snapshot: Snapshot | None = None
        self.shape = torch.Size((*input.shape[:-1], len(weight)))
        self.device = input.device
        is_cast = self._autocast[1] and input.dtype != torch.float64
        self.dtype = self._autocast[0] if is_cast else input.dtype

    # Their values

    def compute(self, operands: Any) -> Tensor:
        with torch.autocast("cpu", *self._autocast, cache_enabled=False):
            logits, biases = F.linear(*operands[:3]), list(operands[3:])
            for name, *arguments in self._steps:
                logits = getattr(logits, name)(*([biases.pop(0)] if name == "add" else arguments))
        return logits.view(self.shape)

    def tensor(self, reader: str | None = None) -> Tensor:
        self._usage.reader = self._usage.reader or reader
        if self._snapshot is not None and self._records_gradients and is_in_autograd_function():
            raise TypeError(
                "an autograd function would lose the gradient of these logits, which a compiled "
                "model has deferred: pass it logits.clone(), or patch with keep_logits=True"
            )
        if self._viewed is not None:
            return self._viewed.tensor().view(self.shape)
        if self._tensor is None:
            self.check_head()
            # They get the call's gradients, in whatever mode they are first read.
            has_history = not is_compiling() and self._records_gradients
            recording = torch.inference_mode(False) if has_history else contextlib.nullcontext()
            with recording, torch.set_grad_enabled(self._records_gradients):
                self._tensor = self.compute(self.operands)
        return self._tensor

    def recipe(self) -> Callable[[Operands], Tensor]:
        """`compute`, with no reference to a tensor."""
        twin = self._copy()
        twin.operands, twin._snapshot = (), None
        return twin.compute

    def is_unseen(self) -> bool:
        """Logits that exist may have been changed in place."""
        return (self if self._viewed is None else self._viewed)._tensor is None

    def take_snapshot(self) -> None:
        """For logits that outlive the model's call."""
        self._snapshot, self._viewed = Snapshot(self.operands), None

    def is_stale(self) -> bool:
        return self._snapshot is not None and not self._snapshot.matches(self.operands)

    def check_head(self) -> None:
        if self.is_stale():
            raise RuntimeError(
                "a patched model computes these logits when they are first read, but its head has "
                "changed since the call: read them before optimizer.step(), or patch with "
                "keep_logits=True"
            )

    def cross_entropy(self, target: Tensor, options: dict[str, Any]) -> Tensor:
        is_labels = target.shape == self.shape[:1] and not target.is_floating_point()
        is_fusable = self._usage.may_fuse and len(self.shape) == 2 and is_labels
        if not (is_fusable and self.is_unseen() and self._snapshot is None):
            return cross_entropy(self.tensor("cross_entropy"), target, **options)
        input, weight, bias, *more = self.operands
        for added in more:
            bias = (added if bias is None else bias + added).to(weight.dtype)
        scale = self._inner * (self._outer or 1)
        self._usage.is_fused = True
        with torch.autocast("cpu", *self._autocast):
            return linear_cross_entropy(
                input.reshape(self.shape[0], input.shape[-1]),
                weight,
                target,
                linear_bias=bias,
                softcap=None if self._outer is None else 1 / self._inner,
                temperature=None if math.isclose(scale, 1, rel_tol=1e-15) else 1 / scale,
                **options,
            )

    # The steps that are noted

    def _copy(self) -> "DeferredLogits":
        twin = DeferredLogits(self.operands, self._usage)  # PyTorch 2.10 cannot compile copy.copy
        twin._autocast, twin._records_gradients = self._autocast, self._records_gradients
        twin._steps, twin._inner, twin._outer = self._steps, self._inner, self._outer
        twin._snapshot, twin.shape, twin.dtype = self._snapshot, self.shape, self.dtype
        return twin

    def fusable(self) -> "DeferredLogits":
        """Logits that a model has returned, for a loss that follows at once."""
        twin = self._copy()
        twin._snapshot = None
        return twin

    def _can_note(self) -> bool:
        """A noted step is run later, in the call's mode of differentiation."""
        return self.is_unseen() and torch.is_grad_enabled() == self._records_gradients

    def _then(self, *step: Any) -> "DeferredLogits":
        after = self._copy()
        after._steps = (*self._steps, step)
        return after

    def _scaled(self, name: str, number: Any) -> Any:
        if not (self._can_note() and type(number) in (int, float) and 0 < number < math.inf):
            return getattr(self.tensor(name), name)(_computed(number, name))
        after, factor = self._then(name, number), number if name == "mul" else 1 / number
        if self._outer is None:
            after._inner = self._inner * factor
        else:
            after._outer = self._outer * factor
        return after

    def __mul__(self, factor: Any) -> Any:
        return self._scaled("mul", factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self._scaled("div", divisor)

    def __add__(self, bias: Any) -> Any:
        is_bias = (
            isinstance(bias, Tensor)
            and 0 < bias.dim() <= len(self.shape)
            and bias.shape[-1] == bias.numel() == self.shape[-1]
        )
        if not (is_bias and self._can_note() and self._inner == 1 and self._outer is None):
            return self.tensor("add") + _computed(bias, "add")
        after = self._then("add")
        after.operands = (*self.operands, bias.flatten())
        after.dtype = torch.promote_types(self.dtype, bias.dtype)
        if self._snapshot is not None:
            self.check_head()
            after.take_snapshot()
        return after

    def tanh(self) -> Any:
        if not self._can_note() or self._outer is not None:
            return self.tensor("tanh").tanh()
        after = self._then("tanh")
        after._outer = 1.0
        return after

    def contiguous(self) -> Any:
        return self

    def reshape(self, *shape: Any) -> Any:
        sizes = _with_same_rows(self.shape, shape)
        if sizes is None or not self._can_note():
            return self.tensor("reshape").reshape(*shape)
        after = self._copy()
        after.shape, after._viewed = sizes, self if self._viewed is None else self._viewed
        return after

    def view(self, *shape: Any) -> Any:
        if _with_same_rows(self.shape, shape) is None:
            return self.tensor("view").view(*shape)
        return self.reshape(*shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return len(self.shape)

    ndim = property(dim)

    def float(self) -> Any:
        if self.dtype == torch.float32:
            return self
        return self.widened() if self._can_note() else self.tensor("float").float()

    def widened(self) -> "DeferredLogits":
        after = self._then("float")
        after.dtype = torch.float32
        return after

    # Every other use

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.tanh and not kwargs:
            return args[0].tanh()
        if function in (operator.add, torch.add, Tensor.add) and len(args) == 2 and not kwargs:
            logits, other = args if isinstance(args[0], cls) else args[::-1]
            return logits.__add__(other)  # a compiler sends + here
        if function is F.cross_entropy:
            return _cross_entropy(*args, **(kwargs or {}))
        args, kwargs = _computed((args, kwargs or {}), getattr(function, "__name__", "a function"))
        return function(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.tensor(name), name)


def is_in_autograd_function() -> bool:
    """Its `forward` runs with both kinds of differentiation turned off. PyTorch has no public way
    to ask for the second."""
    if is_compiling() or torch.is_grad_enabled() or torch.is_inference_mode_enabled():
        return False
    return not torch._C._is_fwd_grad_enabled()


def _with_same_rows(old: torch.Size, given: tuple[Any, ...]) -> torch.Size | None:
    """The shape that was asked for, if it is valid and has the classes along its last axis."""
    sizes = list(given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given)
    if not sizes or not all(isinstance(size, int | torch.SymInt) for size in sizes):
        return None
    known = math.prod([size for size in sizes if size != -1])
    if known <= 0 or len([size for size in sizes if size < 0]) > 1:
        return None
    sizes = [math.prod(old) // known if size == -1 else size for size in sizes]
    return (
        torch.Size(sizes) if math.prod(sizes) == math.prod(old) and sizes[-1] == old[-1] else None
    )


def _cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy`, of which an argument is deferred."""
    options = {
        "weight": _computed(weight, "cross_entropy"),
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
    }
    target = _computed(target, "cross_entropy")
    if isinstance(input, DeferredLogits) and size_average is None and reduce is None:
        wide = torch.promote_types(input.dtype, torch.float32)
        return input.cross_entropy(target, options | {"out_dtype": wide})
    input = _computed(input, "cross_entropy")
    return cross_entropy(input, target, size_average=size_average, reduce=reduce, **options)


def _computed(tree: Any, reader: str) -> Any:
    return tree_map_only(DeferredLogits, lambda logits: logits.tensor(reader), tree)


def _operator(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(Tensor, name)(*_computed(operands, name))


# Python looks operators up on the class, past __getattr__.
_OPERATORS = "radd sub rsub rtruediv pow rpow matmul rmatmul neg abs lt le gt ge eq ne"
for _name in [*_OPERATORS.split(), "getitem", "setitem", "len", "iter", "array"]:
    setattr(DeferredLogits, f"__{_name}__", _operator(f"__{_name}__"))
