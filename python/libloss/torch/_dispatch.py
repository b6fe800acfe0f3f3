"""Chooses who runs a call, and runs it."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, float32, is_autocast_enabled, is_grad_enabled
from torch.compiler import is_compiling
from torch.overrides import handle_torch_function, has_torch_function

from libloss.torch import _compiled, _divisor, _learned
from libloss.torch._arguments import FLOATS, HALVES, Arguments, read_options, read_tensors
from libloss.torch._by_libloss import by_libloss, refused_data
from libloss.torch._by_pytorch import by_formula, by_original
from libloss.torch._eager import LibLoss
from libloss.torch._loss import Call, Dims, Divisor, Loss, Options, OutType, Tensors
from libloss.torch._modes import dispatch_modes, unsupported_mode
from libloss.torch._strict import allow_fallback

# The library runs the first three: by itself, in an autograd function, or in a custom operator. The
# others are PyTorch's operators: the loss's formula, or PyTorch's own function.
Route = Literal["direct", "autograd", "operator", "formula", "original"]


def route(
    loss: Loss, arguments: Arguments, options: Options, learned: list[str], compiling: bool
) -> tuple[Route, str, Dims]:
    """Who runs a call, why, and the input's dimensions that its terms lack. It reads no values.
    The options in `learned` need gradients."""
    if arguments.dtype is None:
        return "original", str(arguments.obstacle), ()
    if options["reduction"] not in ("mean", "sum", "none"):
        if loss.original is None:
            raise ValueError(f"{options['reduction']!r} is not a valid value for reduction")
        return "original", f"reduction is {options['reduction']!r}", ()
    dims = loss.covers(options, *arguments.tensors)
    if isinstance(dims, str):
        return "original", dims, ()
    if reason := unsupported_mode(compiling) or arguments.obstacle:
        return "formula", reason, dims
    if learned and not _learned.covers(loss, options, arguments.tensors[0], learned):
        return "formula", f"{learned[0]} needs a gradient", dims
    if compiling or dispatch_modes():
        return "operator", "a compiler or a dispatch mode is recording", dims
    if arguments.needs_gradient or learned:
        return "autograd", "a gradient is needed", dims
    return "direct", "no gradient is needed", dims


def run(loss: Loss, tensors: Any, options: Options, divisor: Divisor, out_dtype: OutType) -> Tensor:
    compiling = is_compiling()
    arguments = read_tensors(loss, tensors, compiling)
    tensors, dtype = arguments.tensors, arguments.dtype
    if arguments.has_subclass:
        return _unwrapped(loss, tensors, options, divisor, out_dtype)
    constant, learned = read_options(options)
    who, why, dims = route(loss, arguments, options, learned, compiling)

    if dtype is None:
        original = functools.partial(by_original, loss, tensors, dtype=None, reason=why)
        return _finished(original, options, divisor, out_dtype)
    if out_dtype is not None:
        dtype = _checked_type(out_dtype)
    elif dtype in HALVES and _is_autocast(tensors[0]):
        dtype = float32
    if divisor is not None:
        divisor = _divisor.checked(divisor, options["reduction"])
        if compiling or isinstance(divisor, Tensor):
            return _divided_sum(loss, tensors, options, divisor, dtype)
        options["divisor"] = divisor

    if who == "original":
        return by_original(loss, tensors, options, dtype, why)
    call = Call(loss, dtype, dims, options)
    if who == "formula":
        return by_formula(call, tensors, why)
    if learned:
        call, tensors = _learned.rewritten(call, tensors, learned)
    if who == "operator":
        needs = [t is not None and t.requires_grad and is_grad_enabled() for t in tensors]
        return _compiled.apply(call, tensors, needs, None)[0]

    # Only now are the values read, and PyTorch gets those that the library refuses.
    for name in constant:  # which may have changed by the backward pass
        if name in call.options:
            call.options[name] = call.options[name].item()
    try:
        if who == "autograd":
            return LibLoss.apply(call, *tensors)
        return by_libloss(call, tensors, ())[0]
    except ValueError as error:
        if not (reason := refused_data(call, error)):
            raise
        return by_formula(call, tensors, reason)


def run_original(function: Callable[..., Tensor], tensors: Tensors, *rest: Any) -> Tensor:
    """As `run`, for a function of PyTorch's that the library has no form of."""
    allow_fallback(function.__name__, "libloss has no form of it")
    return _finished(lambda options: function(*tensors, **options), *rest)


def legacy_reduction(size_average: Any, reduce: Any, reduction: str, **options: Any) -> Options:
    """The options, and the reduction that PyTorch's three arguments stand for, with its warning."""
    if size_average is not None or reduce is not None:
        reduction = torch.nn.L1Loss(size_average, reduce).reduction
    options["reduction"] = reduction
    return options


def _checked_type(out_dtype: Any) -> torch.dtype:
    if out_dtype not in FLOATS:
        raise TypeError(f"out_dtype must be a floating type of 16 to 64 bits, not {out_dtype!r}")
    return out_dtype


def _is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and is_autocast_enabled(tensor.device.type)


def _divided_sum(
    loss: Loss, tensors: Any, options: Options, divisor: float | Tensor, dtype: torch.dtype
) -> Tensor:
    """For a divisor that the library cannot read, or that a compiled graph must not fix."""
    wide = torch.promote_types(dtype, float32)  # a sum in float16 would overflow
    wide = torch.promote_types(wide, tensors[0].dtype)
    total = run(loss, tensors, {**options, "reduction": "sum"}, None, wide)
    return _divisor.divide(total, divisor).to(dtype)


def _finished(
    function: Callable[[Options], Tensor], options: Options, divisor: Divisor, out_dtype: OutType
) -> Tensor:
    """Gives the two keywords to a function of PyTorch's, whose tensors are not converted."""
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
