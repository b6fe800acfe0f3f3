"""Chooses who runs a call: the library, eager or compiled, or for a named reason PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, float32, float64, is_autocast_enabled, is_grad_enabled, strided
from torch.compiler import is_compiling
from torch.overrides import handle_torch_function, has_torch_function

from libloss.torch import _compiled, _divisor, _eager, _learned
from libloss.torch._arguments import as_weights, require_tensors
from libloss.torch._by_libloss import by_libloss, refused_data
from libloss.torch._by_pytorch import by_formula, by_original
from libloss.torch._loss import Call, Divisor, Loss, Options, OutType, Tensors
from libloss.torch._private import (
    dispatch_modes,
    is_forward_mode,
    is_exported,
    is_transformed,
)
from libloss.torch._strict import allow_fallback

_REDUCTIONS = ("mean", "sum", "none")
_PLAIN = {str, int, float, bool, type(None)}
_CLASSES = (Tensor, torch.nn.Parameter)
_HALVES = {torch.bfloat16, torch.float16}
_FLOATS = {float32, float64, *_HALVES}
_INTEGERS = {torch.int64, torch.int32, torch.uint8, torch.bool}
WIDENED_INTEGERS = {torch.int8, torch.int16, torch.uint16, torch.uint32}


def run(loss: Loss, tensors: Any, options: Options, divisor: Divisor, out_dtype: OutType) -> Tensor:
    """Looks at the tensors, the options and PyTorch's modes, in that order. It is one function,
    since each call of another would add 1% to the time of a small loss."""
    compiling = is_compiling()
    reason = dtype = None
    differentiate = special = False
    for i, tensor in enumerate(tensors):
        if tensor is None:
            continue
        if not (
            type(tensor) in _CLASSES
            and tensor.is_cpu
            and tensor.layout is strided
            and not tensor.is_nested
        ):
            if not isinstance(tensor, Tensor) and loss.tensors[i] in ("weight", "pos_weight"):
                given = [*tensors[:i], as_weights(tensor, tensors[0]), *tensors[i + 1 :]]
                return run(loss, given, options, divisor, out_dtype)
            if loss.original is None:
                require_tensors(**{loss.tensors[i]: tensor})
            if _is_foreign(tensor):
                why = f"{loss.tensors[i]} is not an ordinary dense tensor"
                return _as_they_are(loss, tensors, why, options, divisor, out_dtype)
            if not tensor.is_cpu:
                reason = f"{loss.tensors[i]} is on the device {tensor.device}"
            elif compiling:  # which hands a custom operator no subclass
                reason = f"{loss.tensors[i]} is of a subclass, and the call is compiled"
            else:
                return _unwrapped(loss, tensors, options, divisor, out_dtype)
        own = tensor.dtype
        if own is not dtype:
            if own in _FLOATS:
                if i < loss.promoted:
                    special = special or dtype is not None
                    dtype = own if dtype is None else torch.promote_types(dtype, own)
            elif i >= loss.variables and own in WIDENED_INTEGERS:
                widened = [*tensors[:i], tensor.long(), *tensors[i + 1 :]]
                return run(loss, widened, options, divisor, out_dtype)
            elif i < loss.variables or own not in _INTEGERS:
                why = f"{loss.tensors[i]} has the type {own}"
                return _as_they_are(loss, tensors, why, options, divisor, out_dtype)
        if tensor.requires_grad and is_grad_enabled():
            differentiate = True
            if i >= loss.variables:
                reason = f"{loss.tensors[i]} needs a gradient"
        if not compiling and (tensor.is_neg() or tensor.is_inference()):
            special = True

    if dtype is None:
        raise TypeError(f"{loss.tensors[0]} must be a tensor, not None")
    if special:
        tensors = _ordinary(loss, tensors, dtype, differentiate, compiling)
    if out_dtype is not None:
        dtype = _checked_type(out_dtype)
    elif dtype in _HALVES and _is_autocast(tensors[0]):
        dtype = float32

    if divisor is not None:
        divisor = _divisor.checked(divisor, options["reduction"])
        if compiling or isinstance(divisor, Tensor):
            wide = torch.promote_types(dtype, float32)  # a sum in float16 would overflow
            wide = torch.promote_types(wide, tensors[0].dtype)
            total = run(loss, tensors, {**options, "reduction": "sum"}, None, wide)
            return _divisor.divide(total, divisor).to(dtype)
        options["divisor"] = divisor

    held_in_tensors: list[str] = []
    learned: list[str] = []
    for name, value in options.items():
        if type(value) not in _PLAIN:
            options[name] = number = as_number(value)
            if isinstance(number, Tensor):
                is_learned = number.requires_grad and is_grad_enabled()
                (learned if is_learned else held_in_tensors).append(name)

    if options["reduction"] in _REDUCTIONS:
        dims = loss.covers(options, *tensors)
    elif loss.original is None:
        raise ValueError(f"{options['reduction']!r} is not a valid value for reduction")
    else:
        dims = f"reduction is {options['reduction']!r}"
    if isinstance(dims, str):
        return by_original(loss, tensors, options, dtype, dims)

    call = Call(loss, dtype, dims, options)
    if is_transformed():
        reason = "a transform of torch.func is active"
    elif is_forward_mode():
        reason = "forward-mode differentiation is active"
    elif is_exported():
        reason = "the graph is being exported or traced"
    elif learned and reason is None:
        if _learned.covers(loss, options, tensors[0], learned):
            call, tensors = _learned.rewritten(call, tensors, learned)
            options, differentiate = call.options, True
            tensors = _ordinary(loss, tensors, None, True, compiling)
        else:
            reason = f"{learned[0]} needs a gradient"
    if reason is not None:
        return by_formula(call, tensors, reason)

    if compiling or dispatch_modes():
        needs = [t is not None and t.requires_grad and differentiate for t in tensors]
        return _compiled.apply(call, tensors, needs, None)[0]

    for name in held_in_tensors:  # which may have changed by the backward pass
        if name in options:
            options[name] = options[name].item()
    try:
        if differentiate:
            return _eager.LibLoss.apply(call, *tensors)
        return by_libloss(call, tensors, ())[0]
    except ValueError as error:
        if not (reason := refused_data(call, error)):
            raise
        return by_formula(call, tensors, reason)


def as_number(option: Any) -> Any:
    """A tensor loses its dimensions. To a compiler, NumPy's scalars are arrays."""
    if isinstance(option, np.ndarray):
        option = torch.as_tensor(option)
    return option.reshape(()) if isinstance(option, Tensor) else option


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> Options:
    """The options that PyTorch's three arguments stand for, with its warning."""
    if size_average is not None or reduce is not None:
        reduction = torch.nn.L1Loss(size_average, reduce).reduction
    return {"reduction": reduction}


def _checked_type(out_dtype: Any) -> torch.dtype:
    if out_dtype not in _FLOATS:
        raise TypeError(f"out_dtype must be a floating type of 16 to 64 bits, not {out_dtype!r}")
    return out_dtype


def _is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and is_autocast_enabled(tensor.device.type)


def _is_foreign(tensor: Any) -> bool:
    """Whether its memory is not simply its values. An exporter's stand-ins pass for ordinary."""
    if not isinstance(tensor, Tensor) or tensor.layout is not strided or tensor.is_nested:
        return True
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__ and not is_exported()


def run_original(function: Callable[..., Tensor], tensors: Tensors, *rest: Any) -> Tensor:
    """As `run`, for a function of PyTorch's that the library has no form of."""
    allow_fallback(function.__name__, "libloss has no form of it")
    return _finished(lambda options: function(*tensors, **options), *rest)


def _as_they_are(loss: Loss, tensors: Tensors, reason: str, *rest: Any) -> Tensor:
    return _finished(lambda options: by_original(loss, tensors, options, None, reason), *rest)


def _finished(
    function: Callable[[Options], Tensor], options: Options, divisor: Divisor, out_dtype: OutType
) -> Tensor:
    if divisor is None:
        result = function(options)
    else:
        divisor = _divisor.checked(divisor, options["reduction"])
        result = _divisor.divide(function({**options, "reduction": "sum"}), divisor)
    return result if out_dtype is None else result.to(_checked_type(out_dtype))


def _unwrapped(loss: Loss, tensors: Tensors, *rest: Any) -> Tensor:
    """A subclass's __torch_function__ sees the loss as one function, and types its result."""

    def function(*given: Any) -> Tensor:
        return run(loss, [t if t is None else t.as_subclass(Tensor) for t in given], *rest)

    function.__name__ = loss.name
    if has_torch_function(tensors):
        return handle_torch_function(function, tensors, *tensors)
    return function(*tensors)


def _ordinary(
    loss: Loss, tensors: Any, dtype: OutType, to_be_saved: bool, compiling: bool
) -> Tensors:
    """The input decides the library's arithmetic, a lazy negation's memory has the wrong sign, and
    autograd saves no inference tensor."""
    if dtype is float64 and not loss.is_head:
        tensors = [tensors[0].to(dtype), *tensors[1:]]
    if compiling:
        return tensors
    return [
        t if t is None else t.clone() if to_be_saved and t.is_inference() else t.resolve_neg()
        for t in tensors
    ]
