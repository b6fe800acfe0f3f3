"""Structural similarity as a loss, for images and volumes."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from libloss import _core
from libloss._docs import SharedText, documented

_documented = SharedText(
    "",
    base=documented,
    arguments="""
Parameters
----------
prediction, target : array_like of shape (samples, channels, [depth,] height, width)
    The two images or volumes. One grey image is `image[None, None]`.
{data_range}
axis : int, default 1
    The axis of the channels. With -1 they are last.

Returns
-------
SSIMResult
    It unpacks as (value, grad): the loss, and its gradient with respect to the prediction.

Other Parameters
----------------
{window sigma k1 k2 reduction divisor gradient_scale}
sample_weight : array_like of shape (samples,), optional
    A weight for each sample.
{target_grad target_out first_order}
""",
)


@_documented
def ssim(
    prediction: ArrayLike, target: ArrayLike, data_range: float, *, axis: int = 1, **options: Any
) -> _core.SSIMResult:
    """One minus the structural similarity (SSIM) of two images or volumes.

    At each position where a Gaussian window fits whole, the two images have the local means mx and
    my, the variances vx and vy, and the covariance vxy. With `C1 = (k1 data_range)^2` and
    `C2 = (k2 data_range)^2`, they are compared by

        l = (2 mx my + C1) / (mx^2 + my^2 + C1)
        c = (2 vxy + C2) / (vx + vy + C2)

    A sample's term is the mean of `1 - l c` over its channels and positions. Equal images give 0.

    {arguments}

    References
    ----------
    {ssim_paper}

    Examples
    --------
    >>> image = np.tile(np.linspace(0, 1, 16), (1, 1, 16, 1))
    >>> value, grad = libloss.ssim(0.5 * image, image, data_range=1)
    >>> print(round(value, 4), grad.shape)
    0.3492 (1, 1, 16, 16)
    """
    return _core.ssim(prediction, target, options, data_range=data_range, axis=axis)


@_documented
def ms_ssim(
    prediction: ArrayLike, target: ArrayLike, data_range: float, *, axis: int = 1, **options: Any
) -> _core.SSIMResult:
    """One minus the multi-scale structural similarity (MS-SSIM) of two images or volumes.

    The images are halved four times. With l and c as in `ssim`, a channel's similarity is the
    product of the mean of c at the first four scales and the mean of `l c` at the last, raised to
    the powers 0.0448, 0.2856, 0.3001, 0.2363 and 0.1333. If one of the means is not positive, the
    similarity and its gradient are 0. A sample's term is 1 minus the mean over its channels.

    Each side must be longer than `16 (window - 1)`, which is 160 by default.

    {arguments}

    References
    ----------
    {ms_ssim_paper}

    Examples
    --------
    >>> image = np.tile(np.linspace(0, 1, 176), (1, 1, 176, 1))
    >>> value, grad = libloss.ms_ssim(0.5 * image, image, data_range=1)
    >>> print(round(value, 4), grad.shape)
    0.1485 (1, 1, 176, 176)
    """
    return ssim(prediction, target, data_range, axis=axis, multiscale=True, **options)
