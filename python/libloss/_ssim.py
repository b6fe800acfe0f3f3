"""Structural similarity as a loss, for images and volumes."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from libloss import _core


def ssim(
    prediction: ArrayLike, target: ArrayLike, data_range: float, *, axis: int = 1, **options: Any
) -> _core.SSIMResult:
    """1 - SSIM for each sample, averaged over its channels and the positions of a Gaussian window.

    The arrays are (samples, channels, [depth,] height, width) or, with axis=-1, have their channels
    last. `data_range` is the largest possible value less the smallest, such as 1 or 255. The window
    has the side `window` (11) and the deviation `sigma` (1.5), and `k1` and `k2` are 0.01 and 0.03.

    Unpacks as (value, grad); target_grad=True adds grad_target. It takes reduction, divisor,
    sample_weight, gradient_scale, value, grad, out, target_out, dtype and threads.
    """
    return _core.ssim(prediction, target, options, data_range=data_range, axis=axis)


def ms_ssim(
    prediction: ArrayLike, target: ArrayLike, data_range: float, *, axis: int = 1, **options: Any
) -> _core.SSIMResult:
    """1 - MS-SSIM, over five scales with Wang's weights. The arguments are those of `ssim`.

    Each side must be longer than 16 (window - 1), which is 160 by default.
    """
    return ssim(prediction, target, data_range, axis=axis, multiscale=True, **options)
