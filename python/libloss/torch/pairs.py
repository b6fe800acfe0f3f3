"""Losses of several predictions, each with its gradient."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from libloss._core import tensor_cosine_embedding, tensor_gaussian_nll, tensor_triplet_margin
from libloss.torch._dispatch import legacy_reduction, run
from libloss.torch._docs import documented
from libloss.torch._formulas import reduce
from libloss.torch._loss import Dims, Divisor, Gradients, Options, OutType, drop_in
from libloss.torch._modes import is_transformed
from libloss.torch._module import LossModule, PairModule, TripletModule


def _broadcast(*tensors: Any) -> tuple[Any, ...]:
    """The library's gradients have one shape. Autograd sums those of a tensor that was expanded."""
    shape = tensors[0].shape
    for tensor in tensors:
        if tensor.shape != shape:
            return tuple(torch.broadcast_tensors(*tensors))
    return tensors


def _job(function: Callable[..., float], *variables: str) -> Callable[..., float]:
    """Given the library's function, and its names for the tensors that have gradients."""
    places = {f"{name}_gradient": i for i, name in enumerate(variables)}.items()

    def job(gradients: Gradients, terms: Any, options: Options, *tensors: Tensor) -> float:
        return function(*tensors, options, terms=terms, **{k: gradients[i] for k, i in places})

    return job


def _is_below(option: Any, bound: float) -> bool:
    """An option that is held in a tensor is left to the library."""
    return not isinstance(option, Tensor) and option < bound


# ---- Gaussian NLL --------------------------------------------------------------------------------


def _covers_gaussian(options: Options, input: Tensor, target: Tensor, var: Tensor) -> Dims | str:
    if not input.shape == target.shape == var.shape:
        return "var has a shape that PyTorch refuses"
    return "eps is negative" if _is_below(options["eps"], 0) else ()


def _gaussian_formula(
    input: Tensor, target: Tensor, var: Tensor, *, reduction: str, full: bool, eps: Any
) -> Tensor:
    if not (is_compiling() or is_transformed() or var.is_meta) and (var < 0).any():
        raise ValueError(f"var has negative entry/entries, down to {var[var < 0].min():g}")
    var = torch.where(var < eps, eps + (var - var.detach()), var)  # the floor keeps the gradient
    residual = input - target
    terms = (var.log() + residual * (residual / var) + (math.log(2 * math.pi) if full else 0)) / 2
    return reduce(terms, reduction)


GAUSSIAN_NLL = drop_in(
    "gaussian_nll_loss",
    ("input", "target", "var"),
    _covers_gaussian,
    _job(tensor_gaussian_nll, "mean", "target", "variance"),
    _gaussian_formula,
    variables=3,
    promoted=3,
)


def _aligned(var: Tensor | float, input: Tensor) -> Tensor:
    """With the input's shape, if PyTorch takes it: a number, or shared along one dimension."""
    if not isinstance(var, Tensor):
        return (input.new_ones(()) * var).expand_as(input)
    if var.shape == input.shape:
        return var
    if var.shape == input.shape[:-1]:
        return var.unsqueeze(-1).expand_as(input)
    differing = [own for own, other in zip(var.shape, input.shape, strict=False) if own != other]
    return var.expand_as(input) if var.dim() == input.dim() and differing == [1] else var


@documented
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """The loss of a predicted mean and variance, as `torch.nn.functional.gaussian_nll_loss`.

    {drop_in added}

    Examples
    --------
    >>> mean = torch.tensor([0.0, 1.0])
    >>> target = torch.tensor([1.0, 1.0])
    >>> var = torch.tensor([2.0, 4.0])
    >>> libloss.torch.gaussian_nll_loss(mean, target, var)
    tensor(0.6449)
    """
    var = _aligned(var, input)
    tensors = _broadcast(input, target, var) if var.shape == input.shape else (input, target, var)
    options = {"full": full, "eps": eps, "reduction": reduction}
    return run(GAUSSIAN_NLL, tensors, options, divisor, out_dtype)


class GaussianNLLLoss(LossModule, nn.GaussianNLLLoss, function=gaussian_nll_loss):
    """`torch.nn.GaussianNLLLoss`, computed by `gaussian_nll_loss`."""

    def forward(
        self,
        input: Tensor,
        target: Tensor,
        var: Tensor | float,
        *,
        divisor: Divisor = None,
        out_dtype: OutType = None,
    ) -> Tensor:
        return self._call_libloss(input, target, var, divisor=divisor, out_dtype=out_dtype)


# ---- Cosine embedding ----------------------------------------------------------------------------


def _covers_cosine(options: Options, input1: Tensor, input2: Tensor, target: Tensor) -> Dims | str:
    if input1.shape != input2.shape or target.dim() > 1 or input1.dim() != target.dim() + 1:
        return "the inputs are not vectors with a target for each"
    if input1.shape[-1] == 0 or (target.numel() != 1 and target.shape != input1.shape[:-1]):
        return "the vectors are empty, or the target has another length"
    return (target.dim(),)


def _rescaled(x: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose largest size is 1, so that their powers stay in range, and what they were divided
    by. A row of zeros becomes ones, which have derivatives, and its divisor is 0."""
    largest = x.detach().abs().amax(-1, keepdim=True)
    return torch.where(largest == 0, 1, x / torch.where(largest == 0, 1, largest)), largest[..., 0]


def _cosine_formula(
    input1: Tensor, input2: Tensor, target: Tensor, *, reduction: str, margin: Any
) -> Tensor:
    (a, a_size), (b, b_size) = _rescaled(input1), _rescaled(input2)
    a, b = a / a.norm(dim=-1, keepdim=True), b / b.norm(dim=-1, keepdim=True)
    is_zero = (a_size == 0) | (b_size == 0)
    gap = torch.where(is_zero, 1, (a - b).square().sum(-1) / 2)
    hinge = (torch.where(is_zero, 0, (a * b).sum(-1)) - margin).relu()
    return reduce(torch.where(target == 1, gap, torch.where(target == -1, hinge, 0)), reduction)


COSINE_EMBEDDING = drop_in(
    "cosine_embedding_loss",
    ("input1", "input2", "target"),
    _covers_cosine,
    _job(tensor_cosine_embedding, "first", "second"),
    _cosine_formula,
    variables=2,
)


@documented
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A loss of the angle between vectors, as `torch.nn.functional.cosine_embedding_loss`.

    No epsilon is added to the norms, so the vectors' scale has no effect. If either vector is 0, so
    are the cosine and its gradients.

    {drop_in added}

    Examples
    --------
    >>> first = torch.tensor([[1.0, 0.0]])
    >>> second = torch.tensor([[3.0, 4.0]])
    >>> signs = torch.tensor([1])
    >>> libloss.torch.cosine_embedding_loss(first, second, signs)
    tensor(0.4000)
    """
    options = legacy_reduction(size_average, reduce, reduction, margin=margin)
    inputs = _broadcast(input1, input2) if input1.dim() == input2.dim() else (input1, input2)
    return run(COSINE_EMBEDDING, (*inputs, target), options, divisor, out_dtype)


class CosineEmbeddingLoss(PairModule, nn.CosineEmbeddingLoss, function=cosine_embedding_loss):
    """`torch.nn.CosineEmbeddingLoss`, computed by `cosine_embedding_loss`."""


# ---- Triplet margin ------------------------------------------------------------------------------


def _covers_triplet(options: Options, anchor: Tensor, *others: Tensor) -> Dims | str:
    if anchor.dim() == 0 or anchor.shape[-1] == 0 or any(t.shape != anchor.shape for t in others):
        return "the tensors are not vectors of one shape"
    if _is_below(options["margin"], math.ulp(0)) or _is_below(options["p"], math.ulp(0)):
        return "the margin or p is not positive"
    return (anchor.dim() - 1,)


def _triplet_formula(anchor: Tensor, positive: Tensor, negative: Tensor, **options: Any) -> Tensor:
    def distance(x: Tensor, y: Tensor) -> Tensor:
        unit, size = _rescaled(x - y + options["eps"])
        norm: Tensor = torch.linalg.vector_norm(unit, options["p"], -1)
        return size * norm

    far = distance(anchor, negative)
    if options["swap"]:
        far = torch.minimum(far, distance(positive, negative))
    return reduce(
        (distance(anchor, positive) - far + options["margin"]).relu(), options["reduction"]
    )


TRIPLET_MARGIN = drop_in(
    "triplet_margin_loss",
    ("anchor", "positive", "negative"),
    _covers_triplet,
    _job(tensor_triplet_margin, "anchor", "positive", "negative"),
    _triplet_formula,
    variables=3,
    promoted=3,
)


@documented
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A hinge on two distances, as `torch.nn.functional.triplet_margin_loss`.

    {drop_in added}

    Examples
    --------
    >>> anchor = torch.tensor([[0.0, 0.0]])
    >>> positive = torch.tensor([[3.0, 4.0]])
    >>> negative = torch.tensor([[0.0, 2.0]])
    >>> libloss.torch.triplet_margin_loss(anchor, positive, negative)
    tensor(4.0000)
    """
    options = legacy_reduction(size_average, reduce, reduction)
    options.update(margin=margin, p=p, eps=eps, swap=swap)
    tensors: tuple[Tensor, ...] = anchor, positive, negative
    if anchor.dim() == positive.dim() == negative.dim():
        tensors = _broadcast(*tensors)
    return run(TRIPLET_MARGIN, tensors, options, divisor, out_dtype)


class TripletMarginLoss(TripletModule, nn.TripletMarginLoss, function=triplet_margin_loss):
    """`torch.nn.TripletMarginLoss`, computed by `triplet_margin_loss`."""
