"""Losses of several predictions, each with its gradient.

For an argument `x`, the result has `grad_x`; `x_grad=False` skips it, and `x_out` is a buffer for
it. All take reduction, divisor, sample_weight, gradient_scale, value, dtype and threads.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core
from libloss._convert import Array


def gaussian_nll(
    mean: ArrayLike, target: ArrayLike, variance: ArrayLike, **options: Any
) -> _core.GaussianResult:
    """(log v + (mean - target)^2 / v) / 2 for each element, with v = max(variance, eps).

    Unpacks as (value, grad_mean, grad_variance); target_grad=True adds grad_target. The variance
    may be a number, one for each row, or have lengths of 1 where it is shared, and its gradient
    has its shape. `eps` is 0 by default, and full=True adds log(2 pi) / 2.
    """
    result = _core.gaussian_nll(mean, target, variance, options)
    each, shape = result.grad_variance, np.shape(variance)
    if each is None or each.shape == shape or options.get("variance_out") is not None:
        return result
    others = {name: getattr(result, name) for name in ("total_weight", "sum", "grad_target")}
    return _core.GaussianResult((*result[:2], _summed_to(each, shape)), others)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    shared = tuple(d for d in range(gradient.ndim) if d >= len(shape) or shape[d] == 1)
    return np.asarray(gradient.sum(shared, np.float64), gradient.dtype).reshape(shape)


def cosine_embedding(
    first: ArrayLike, second: ArrayLike, target: ArrayLike | None = None, **options: Any
) -> _core.CosineResult:
    """For each row, 1 - cos(first, second) if the target is 1, and max(0, cos - margin) if -1.

    Unpacks as (value, grad_first, grad_second). Without a target every pair is similar. `margin`
    is 0 by default, and the vectors lie along `axis`. With a zero vector, the cosine is 0.
    """
    return _core.cosine_embedding(first, second, options, target=target)


def triplet_margin(
    anchor: ArrayLike, positive: ArrayLike, negative: ArrayLike, **options: Any
) -> _core.TripletResult:
    """For each row, max(0, d(anchor, positive) - d(anchor, negative) + margin).

    Unpacks as (value, grad_anchor, grad_positive, grad_negative). d(x, y) is the p-norm of
    x - y + eps along `axis`; by default margin is 1, p is 2 and eps is 0. With swap=True,
    d(positive, negative) serves where it is the smaller.
    """
    return _core.triplet_margin(anchor, positive, negative, options)
