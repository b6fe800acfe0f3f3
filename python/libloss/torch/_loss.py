"""What describes a loss, and a call of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Tensors = Sequence[Tensor | None]
Gradients = list[Tensor | None]
Options = dict[str, Any]  # `reduction`, and numbers (maybe as tensors), words or None
Dims = tuple[int, ...]
Divisor = float | Tensor | None
OutType = torch.dtype | None

LOSSES: dict[str, "Loss"] = {}  # by name, since an operator takes no Python object


def spread(tensors: Sequence[Tensor], present: Sequence[bool]) -> list[Any]:
    """With None in the places that are not present."""
    return [tensors[sum(present[:i])] if here else None for i, here in enumerate(present)]


@dataclass(frozen=True, slots=True)
class Loss:
    """To add a loss, make this record beside its function, which ends in

        return run(RECORD, tensors, options, divisor, out_dtype)

    That gives it every route of `_dispatch.route`, checkpointing, mixed types, subclasses and
    strictness. Export it in __init__.py, and test it with `assert_routes_agree`.
    """

    name: str
    # The names of its tensors, any of which but the first may be None.
    tensors: tuple[str, ...]
    # (options, *tensors) -> the input's dimensions that the terms lack, ascending; or, in words,
    # why the library does not cover the call. It looks at no values, so that it can be compiled.
    covers: Callable[..., Dims | str]
    # (gradients, terms, options, *tensors) -> the reduced value, or the terms' sum. Where they are
    # not None, it fills `terms`, and fills or replaces `gradients`. A mean divides by any
    # options["divisor"].
    job: Callable[..., float]
    # (*tensors, **options) -> the same loss, with the library's conventions, from PyTorch's
    # operators (see _formulas.py). Its floating tensors have one type, float32 or float64.
    formula: Callable[..., Tensor] | None
    # PyTorch's function, if it has one, which takes the tensors by name. It gets what `covers`
    # refuses, so that the errors are PyTorch's, and tensors of kinds that only PyTorch knows.
    original: Callable[..., Tensor] | None = None
    # The options that `original` lacks. They may change between calls without a new compilation.
    extras: tuple[str, ...] = ()
    # The job differentiates by this many leading tensors, which have the input's shape...
    variables: int = 1
    # ...unless this holds of (options, input): a gradient then mixes terms, and is computed in the
    # backward pass, by a job that weights the terms by options["sample_weight"].
    waits_for_upstream: Callable[[Options, Tensor], bool] | None = None
    # This many leading tensors decide the result's type. The others, weights, are converted.
    promoted: int = 2
    # A head's variables are factors of a matrix product. They and their gradients keep their types.
    is_head: bool = False
    # The variables that the option `temperature` divides, if it does nothing else. The library can
    # then differentiate by the temperature.
    logits: tuple[int, ...] = ()
    # Whether the last variable may hold integers instead, as an image does.
    takes_integers: bool = False

    @property
    def floating(self) -> int:
        """How many leading tensors must have a floating type."""
        return self.variables - self.takes_integers

    def __post_init__(self) -> None:
        LOSSES[self.name] = self


LEARNED_TARGET = {"variables": 2, "takes_integers": True}  # fields, if the target has a gradient


def drop_in(name: str, *fields: Any, **more: Any) -> Loss:
    """The record of a loss whose original is PyTorch's function of that name."""
    return Loss(name, *fields, **more | {"original": getattr(torch.nn.functional, name)})


@dataclass(slots=True)
class Call:
    """All of a call but its tensors."""

    loss: Loss
    dtype: torch.dtype  # of the result
    dims: Dims
    options: Options
    learns_temperature: bool = False  # which then follows the loss's tensors, and is no option

    def terms_shape(self, input: Tensor) -> list[int]:
        return [length for dim, length in enumerate(input.shape) if dim not in self.dims]

    def per_element(self, upstream: Tensor) -> Tensor:
        for dim in self.dims if upstream.dim() else ():
            upstream = upstream.unsqueeze(dim)
        return upstream

    def waits_for_upstream(self, input: Any) -> bool:
        if self.learns_temperature:
            return self.options["reduction"] == "none"
        waits = self.loss.waits_for_upstream
        return waits is not None and waits(self.options, input)
