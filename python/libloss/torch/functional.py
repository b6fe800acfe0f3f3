"""The losses of torch.nn.functional, under the same names and signatures, and a few more.

Every function also takes the keyword `divisor`: what a mean divides by, such as the token count of
a batch that is accumulated in parts. It is a positive number or a tensor of one.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn._reduction import legacy_get_string

from libloss.torch import _coverage
from libloss.torch._dispatch import as_number, run
from libloss.torch._operators import soften, widened

Divisor = float | Tensor | None


def _options(size_average: bool | None, reduce: bool | None, reduction: str) -> dict[str, Any]:
    if size_average is not None or reduce is not None:
        reduction = legacy_get_string(size_average, reduce)
    return {"reduction": reduction}


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The squared error, as `torch.nn.functional.mse_loss`."""
    dtype = _coverage.regression(input, target, weight)
    options = _options(size_average, reduce, reduction)
    return run("mse_loss", dtype, (input, target, weight), options, divisor)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The absolute error, as `torch.nn.functional.l1_loss`."""
    dtype = _coverage.regression(input, target, weight)
    options = _options(size_average, reduce, reduction)
    return run("l1_loss", dtype, (input, target, weight), options, divisor)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """Huber's loss, as `torch.nn.functional.huber_loss`."""
    dtype = _coverage.regression(input, target, weight)
    options = {"reduction": reduction, "delta": delta}
    return run("huber_loss", dtype, (input, target, weight), options, divisor)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """Huber's loss over `beta`, as `torch.nn.functional.smooth_l1_loss`."""
    options = _options(size_average, reduce, reduction)
    options["beta"] = beta
    # Huber's terms are beta times these, which an extreme beta would push out of a float's range.
    dtype = _coverage.elementwise(input, target) if beta == 0 or 1e-12 <= beta <= 1e12 else None
    return run("smooth_l1_loss", dtype, (input, target), options, divisor)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The Poisson negative log-likelihood, as `torch.nn.functional.poisson_nll_loss`."""
    options = _options(size_average, reduce, reduction)
    dtype = None
    if log_input and not full:
        dtype = _coverage.elementwise(input, target)
    else:
        options.update(log_input=log_input, full=full, eps=eps)
    return run("poisson_nll_loss", dtype, (input, target), options, divisor)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The KL divergence from log-probabilities, as `torch.nn.functional.kl_div`."""
    options = _options(size_average, reduce, reduction)
    options["log_target"] = log_target
    dtype = _coverage.elementwise(input, target)
    divisor = _batch_mean(input, options, divisor)
    return run("kl_div", dtype, (input, target), options, divisor)


def _batch_mean(input: Tensor, options: dict[str, Any], divisor: Divisor) -> Divisor:
    """Turn "batchmean" into a mean, and give its divisor."""
    if options["reduction"] != "batchmean":
        return divisor
    options["reduction"] = "mean"
    if divisor is not None or input.dim() == 0 or input.shape[0] == 0:
        return divisor
    return input.shape[0]


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
) -> Tensor:
    """Cross-entropy on probabilities, as `torch.nn.functional.binary_cross_entropy`."""
    dtype = _coverage.elementwise(input, target, weight)
    options = _options(size_average, reduce, reduction)
    return run("binary_cross_entropy", dtype, (input, target, weight), options, divisor)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    *,
    divisor: Divisor = None,
) -> Tensor:
    """Sigmoid and cross-entropy, as `torch.nn.functional.binary_cross_entropy_with_logits`."""
    tensors = (input, target, weight, pos_weight)
    dtype = _coverage.elementwise(*tensors)
    options = _options(size_average, reduce, reduction)
    return run("binary_cross_entropy_with_logits", dtype, tensors, options, divisor)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The negative log-likelihood, as `torch.nn.functional.nll_loss`."""
    options = _options(size_average, reduce, reduction)
    options["ignore_index"] = ignore_index
    dtype, dim = _coverage.scores(input, target, weight, allow_dense=False)
    return run("nll_loss", dtype, (input, target, weight), options, divisor, dim)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    softcap: float | None = None,
    temperature: float | None = None,
    z_loss: float | None = None,
    divisor: Divisor = None,
) -> Tensor:
    """Softmax cross-entropy, as `torch.nn.functional.cross_entropy`.

    The softmax sees `softcap * tanh(input / softcap) / temperature`. Each row that is not ignored
    also pays `z_loss` times the square of those logits' log-sum-exp.
    """
    options = _options(size_average, reduce, reduction)
    options["ignore_index"], options["label_smoothing"] = ignore_index, label_smoothing
    dtype, dim = _coverage.scores(input, target, weight, allow_dense=ignore_index < 0)
    if softcap is not None or temperature is not None or z_loss is not None:
        options["z_loss"] = z_loss
        if dtype is not None and _are_learned(softcap, temperature):
            logits = soften(widened(input), as_number(softcap), as_number(temperature))
            rest = widened(target), widened(weight)
            return cross_entropy(logits, *rest, divisor=divisor, **options).to(dtype)
        options.update(softcap=softcap, temperature=temperature)
    return run("cross_entropy", dtype, (input, target, weight), options, divisor, dim)


def _are_learned(*options: Any) -> bool:
    return any(isinstance(option, Tensor) and option.requires_grad for option in options)


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    softcap: float | None = None,
    temperature: float | None = None,
    z_loss: float | None = None,
    divisor: Divisor = None,
) -> Tensor:
    """`cross_entropy` of a linear layer, as `torch.nn.functional.linear_cross_entropy`.

    The logits never all exist at once, and ignored rows are not multiplied. PyTorch's chunking
    `options` matter only to calls that go to PyTorch.
    """
    given: dict[str, Any] = {
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "ignore_index": ignore_index,
    }
    if softcap is not None or temperature is not None or z_loss is not None:
        given.update(softcap=softcap, temperature=temperature, z_loss=z_loss)
    dtype = _coverage.linear(
        input, linear_weight, linear_bias, target, weight, ignore_index is None
    )
    if dtype is None:
        given["options"] = options
    elif _are_learned(softcap, temperature):
        given["ignore_index"] = -100 if ignore_index is None else ignore_index
        logits = torch.nn.functional.linear(input, linear_weight, linear_bias)
        return cross_entropy(logits, target, weight, divisor=divisor, **given)
    elif dtype is torch.float32 and torch.is_autocast_enabled("cpu"):
        input = input.to(torch.get_autocast_dtype("cpu"))  # the head follows, slice by slice
    tensors = (input, linear_weight, linear_bias, target, weight)
    return run("linear_cross_entropy", dtype, tensors, given, divisor, 1)


def distillation_kl_div(
    input: Tensor,
    target: Tensor,
    *,
    temperature: float = 1.0,
    dim: int = -1,
    reduction: str = "mean",
    divisor: Divisor = None,
) -> Tensor:
    """KL(softmax(target / T) || softmax(input / T)), from a student's and a teacher's logits.

    There is a term for each row of classes along `dim`, with no factor T**2. "mean" averages the
    rows, and "batchmean" divides their sum by `len(input)`.
    """
    if reduction not in ("mean", "batchmean", "sum", "none"):
        raise ValueError(f"{reduction!r} is not a valid value for reduction")
    if target.shape != input.shape:
        raise ValueError(f"the target's shape {target.shape} is not the input's, {input.shape}")
    if not -input.dim() <= dim < input.dim():
        raise ValueError(f"dim {dim} is out of range for the shape {input.shape}")
    dim %= input.dim()
    options = {"reduction": reduction, "temperature": temperature, "axis": dim}
    divisor = _batch_mean(input, options, divisor)
    dtype = _coverage.elementwise(input, target)
    return run("distillation_kl_div", dtype, (input, target), options, divisor, dim)


def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    *,
    divisor: Divisor = None,
) -> Tensor:
    """The focal loss on logits, as `torchvision.ops.sigmoid_focal_loss`.

    A negative `alpha` leaves the classes unweighted.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction!r} is not a valid value for reduction")
    if targets.shape != inputs.shape:
        raise ValueError(f"the targets' shape {targets.shape} is not the inputs', {inputs.shape}")
    common = torch.promote_types(inputs.dtype, targets.dtype)
    inputs, targets = inputs.to(common), targets.to(common)
    unweighted = (isinstance(alpha, int | float) or not torch.compiler.is_compiling()) and alpha < 0
    options = {"reduction": reduction, "gamma": gamma, "alpha": None if unweighted else alpha}
    dtype = _coverage.elementwise(inputs, targets)
    return run("sigmoid_focal_loss", dtype, (inputs, targets), options, divisor)
