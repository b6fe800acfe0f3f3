"""Gradients and Hessians that give a leaf a sound step, which is -sum(gradient) / sum(Hessian).

The gradient is always the loss's own, times one positive number, so the optimum stays in place.
Where the loss's own curvature would make the step far too long or too short, the Hessian is the
secant: a row's gradient over the distance to that row's optimum. A leaf then steps by a weighted
mean of those distances, at any scale and from any start.
"""

import numpy as np

from libloss._convert import Array
from libloss.boosting._loss import Loss

_NEAREST = 0.15  # of the typical residual: the shortest distance that a secant spans
_SAMPLED_ROWS = 10_000


def for_robust_loss(
    loss: Loss, scores: Array, target: Array, weight: Array | None
) -> tuple[Array, Array]:
    """Secants to the target, scaled to a mean of 1 for each output."""
    residual = np.subtract(scores, target, dtype=float)
    typical = _typical_size(residual, target, weight)
    distance = np.copysign(np.maximum(abs(residual), _NEAREST * typical), residual)
    np.copyto(distance, typical, where=residual == 0)  # or exact fits would outweigh the others
    zero = np.broadcast_to(0.0, scores.shape)
    grad, own_side, other_side = (
        loss(point, zero, weight, reduction="sum", value=False).grad
        for point in (residual, distance, -distance)
    )

    # Steps up a quantile's gentle side overfit, so the steeper side sets the slope, except as far
    # as all rows pull one way, as they do from a poor start.
    agreement = abs(grad.sum(axis=0)) / np.maximum(abs(grad).sum(axis=0), np.finfo(float).tiny)
    steeper = np.maximum(abs(own_side), abs(other_side))
    slope = steeper + agreement * (abs(own_side) - steeper)
    hess = np.divide(slope, abs(distance), out=slope, where=slope != 0)

    # XGBoost makes no split that gains under 1e-6, and a row's gain is near hess * residual^2.
    wanted = np.clip(1e-3 / typical, 1, 1e14) ** 2
    mean = _mean_per_weight(hess, weight)
    factor = wanted / np.where(mean > 0, mean, wanted)
    return grad * factor, hess * factor


def for_log_link(
    loss: Loss, scores: Array, target: Array, weight: Array | None
) -> tuple[Array, Array]:
    """Secants to the target's logarithm. Newton's step would be e^distance on one side."""
    scores, target = scores.astype(float, copy=False), target.astype(float)
    result = loss(scores, target, weight, reduction="sum", value=False, hess=True)
    counted = target if weight is None else target[weight != 0]
    with np.errstate(divide="ignore", invalid="ignore"):
        # A target of 0 has no optimum, so no row aims far below both its score and the mean.
        mean = counted.sum(axis=0) / len(counted)
        excess = np.where(mean > 0, np.maximum(scores - np.log(mean), 0), 0)
        distance = np.minimum(scores - np.log(target), excess + np.where(target > 0, 1, 0.5))
    hess = np.divide(result.grad, distance, out=result.hess, where=abs(distance) > 1e-3)

    # Keeps the Hessians clear of the boosters' least sum for a leaf, and of float's overflow.
    size = _mean_per_weight(hess, weight)
    factor = np.clip(size, 0.1, 1e12) / np.where(size > 0, size, 0.1)
    return result.grad * factor, hess * factor


def _typical_size(residual: Array, target: Array, weight: Array | None) -> Array:
    """Each output's mean |residual|, on a sample of the rows and with outliers cut short."""
    rows = np.arange(len(residual)) if weight is None else np.flatnonzero(weight)
    rows = rows[:: len(rows) // _SAMPLED_ROWS + 1]
    typical = np.ones(residual.shape[1:])
    for output in np.ndindex(typical.shape if len(rows) else 0):
        column = (rows, *output)
        sizes, targets = abs(residual[column]), target[column].astype(float)
        # The residuals' median alone vanishes where most targets are equal.
        spread = max(_median_size(sizes), _median_size(targets - np.median(targets)))
        typical[output] = np.minimum(sizes, 10 * spread).mean() or 1
    return typical


def _median_size(values: Array) -> float:
    return float(np.median(abs(values[values != 0]))) if values.any() else 0.0


def _mean_per_weight(hess: Array, weight: Array | None) -> Array:
    total = len(hess) if weight is None else weight.sum(dtype=float)
    mean: Array = hess.sum(axis=0) / (total or 1)
    return mean
