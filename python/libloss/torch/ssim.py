"""Structural similarity as a loss, for images and volumes."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from libloss._core import tensor_ssim
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._formulas import check, reduce
from libloss.torch._loss import Dims, Divisor, Gradients, Loss, Options, OutType
from libloss.torch._module import TargetModule

_EXPONENTS = 0.0448, 0.2856, 0.3001, 0.2363, 0.1333


def _covers(options: Options, input: Tensor, target: Tensor) -> Dims:
    """PyTorch has no such loss, so what the library does not cover is an error on every route."""
    window, shape = options["window"], tuple(input.shape)
    if len(shape) not in (4, 5) or shape[1] == 0:
        raise ValueError(f"input has shape {shape}, but must be (N, C, H, W) or (N, C, D, H, W)")
    if target.shape != input.shape:
        raise ValueError(f"target has shape {tuple(target.shape)}, but input has shape {shape}")
    if input.is_complex() or target.is_complex():
        raise TypeError(f"the images must be real, not {input.dtype} and {target.dtype}")
    if options["data_range"] is None:
        raise TypeError("data_range is missing: give the largest possible value less the smallest")
    if isinstance(window, float):
        raise TypeError(f"window must be an integer, not {window}")
    if window not in range(3, 64, 2):
        raise ValueError(f"window is {window}, but must be odd, and from 3 to 63")
    least = (window - 1) * (16 if options["multiscale"] else 1) + 1
    if min(shape[2:]) < least:
        hint = ". If the channels are last, pass input.movedim(-1, 1)" if shape[-1] <= 4 else ""
        raise ValueError(
            f"input has shape {shape}, but with a window of {window} each side after the channels "
            f"must be at least {least}{hint}"
        )
    return tuple(range(1, len(shape)))


def _job(gradients: Gradients, terms: Any, options: Options, *images: Tensor) -> float:
    by_input, by_target = gradients
    return tensor_ssim(
        *images, options, axis=1, terms=terms, gradient=by_input, target_gradient=by_target
    )


def _moments(images: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each window's mean and variance, about its centre, so that a flat one keeps its digits."""
    mean, variance = images, torch.zeros_like(images)
    for dim in range(2, images.dim()):
        length = images.shape[dim] - len(weights) + 1
        centre = mean.narrow(dim, len(weights) // 2, length)
        shift = squares = torch.zeros_like(centre)
        for k in range(len(weights)):
            away = mean.narrow(dim, k, length) - centre
            shift = shift + weights[k] * away
            squares = squares + weights[k] * (variance.narrow(dim, k, length) + away.square())
        mean, variance = centre + shift, squares - shift.square()
    return mean, variance


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """NaN where pixels are too large for their squares, as in the library."""
    return above / below.masked_fill(below >= torch.finfo(below.dtype).max / 2**20, math.nan)


def _mean_terms(pair: Tensor, weights: Tensor, c1: Any, c2: Any, contrast_only: bool) -> Tensor:
    """Of each sample and channel, given x + y and x - y one after the other."""
    (ms, md), (vs, vd) = (each.chunk(2) for each in _moments(pair, weights))
    terms = _ratio(vd, (vs + vd) / 2 + c2)
    if not contrast_only:
        luminance = _ratio(md.square(), (ms.square() + md.square()) / 2 + c1)
        terms = luminance + (1 - luminance) * terms
    return terms.flatten(2).mean(2)


def _halved(images: Tensor) -> Tensor:
    """An odd length gets a 0 before it."""
    pads = [pad for length in reversed(images.shape[2:]) for pad in (length % 2, 0)]
    pool = F.avg_pool2d if images.dim() == 4 else F.avg_pool3d
    return pool(F.pad(images, pads), 2)


def _formula(input: Tensor, target: Tensor, **options: Any) -> Tensor:
    _covers(options, input, target)  # types that the library lacks come here unchecked
    for name in "data_range", "sigma":
        check(name, options[name], lambda x: 1e-30 <= x <= 1e30, "positive, from 1e-30 to 1e30")
    for name in "k1", "k2":
        check(name, options[name], lambda x: 1e-6 <= x <= 1e6, "from 1e-6 to 1e6")
    window, target = options["window"], target.to(input.dtype)
    distances = torch.arange(window, dtype=input.dtype, device=input.device) - window // 2
    weights = (-(distances / options["sigma"]).square() / 2).softmax(0)
    constants = weights, options["k1"] ** 2, options["k2"] ** 2
    pair = torch.cat([input + target, input - target]) / options["data_range"]
    if not options["multiscale"]:
        return reduce(_mean_terms(pair, *constants, False).mean(1), options["reduction"])
    log_similarity: Any = 0
    for scale, exponent in enumerate(_EXPONENTS, 1):
        terms = _mean_terms(pair, *constants, scale < len(_EXPONENTS))
        logs = exponent * (-terms.masked_fill(terms >= 1, 0)).log1p()
        log_similarity = log_similarity + logs.masked_fill(terms >= 1, -math.inf)
        pair = _halved(pair)
    return reduce((0 - log_similarity.expm1()).mean(1), options["reduction"])


SSIM = Loss(
    "ssim_loss",
    ("input", "target"),
    _covers,
    _job,
    _formula,
    extras=("data_range", "sigma", "k1", "k2"),
    variables=2,
    takes_integers=True,
)


@documented
def ssim_loss(
    input: Tensor,
    target: Tensor,
    data_range: float,
    window: int = 11,
    sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """One minus the structural similarity (SSIM) of two images or volumes.

    Each sample has one term, which is 0 for equal images. `libloss.ssim` has the formula.

    {of_images}

    References
    ----------
    {ssim_paper}

    Examples
    --------
    >>> image = torch.linspace(0, 1, 16).expand(1, 1, 16, 16)
    >>> libloss.torch.ssim_loss(0.5 * image, image, data_range=1)
    tensor(0.3492)
    """
    options = {"data_range": data_range, "window": window, "sigma": sigma, "k1": k1, "k2": k2}
    rest: Options = {"reduction": reduction, "multiscale": False}
    return run(SSIM, (input, target), {**options, **rest}, divisor, out_dtype)


@documented
def ms_ssim_loss(
    input: Tensor,
    target: Tensor,
    data_range: float,
    window: int = 11,
    sigma: float = 1.5,
    k1: float = 0.01,
    k2: float = 0.03,
    reduction: str = "mean",
    *,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """One minus the multi-scale structural similarity (MS-SSIM) of two images or volumes.

    Each sample has one term, and `libloss.ms_ssim` has the formula. Each side must be longer than
    `16 (window - 1)`, which is 160 by default.

    {of_images}

    References
    ----------
    {ms_ssim_paper}

    Examples
    --------
    >>> image = torch.linspace(0, 1, 176).expand(1, 1, 176, 176)
    >>> libloss.torch.ms_ssim_loss(0.5 * image, image, data_range=1)
    tensor(0.1485)
    """
    options = {"data_range": data_range, "window": window, "sigma": sigma, "k1": k1, "k2": k2}
    rest: Options = {"reduction": reduction, "multiscale": True}
    return run(SSIM, (input, target), {**options, **rest}, divisor, out_dtype)


class SSIMLoss(TargetModule, function=ssim_loss):
    """`ssim_loss` as a module."""

    def __init__(
        self,
        data_range: float,
        window: int = 11,
        sigma: float = 1.5,
        k1: float = 0.01,
        k2: float = 0.03,
        reduction: str = "mean",
    ) -> None:
        super().__init__()
        self.data_range, self.window, self.sigma = data_range, window, sigma
        self.k1, self.k2, self.reduction = k1, k2, reduction


class MSSSIMLoss(SSIMLoss, function=ms_ssim_loss):
    """`ms_ssim_loss` as a module."""
