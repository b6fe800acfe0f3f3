"""Gradients and Hessians that give a leaf a sound step, which is -sum(gradient) / sum(Hessian).

Where the loss's own curvature would make the step far too long or too short, the Hessian is the
secant: a row's gradient over the distance to that row's optimum. A leaf then steps by a weighted
mean of those distances, at any scale and from any start. Rows with the same score have the
loss's own gradient, times one positive number, so their optimum stays in place.
"""

import numpy as np

from libloss._convert import Array
from libloss._named_loss import Loss
from libloss.boosting._start import initial_score

# The least that a secant spans, in typical residuals. XGBoost's default rate is 3 times as high.
_NEAREST = {"lightgbm": 1 / 2, "xgboost": 1 / 6}
_SAMPLED_ROWS = 10_000  # give a median to about 1% of the spread, and spare sorting them all
_LEAST_BIN = 20  # fewer rows with a score of their own may all be outliers
_ONE_SIDED = 0.5  # of the gradients' total size. Their sum exceeds this if 3/4 of it has one sign
_OUTLIER = 10  # spreads, at which a residual is cut so that it cannot set the typical size
# A row's Hessian may lie below the mean by a factor of 1 for each 100 rows, up to 8. Boosters tell
# a leaf's size by its Hessians, so distant rows must count for something.
_ROWS_PER_MULTIPLE, _MOST_BELOW_MEAN = 100, 8
# XGBoost makes no split that gains under 1e-6, and a row's gain is near hess * residual^2. So
# smaller residuals are magnified, as far as leaves the Hessians room in float32.
_LEAST_RESIDUAL, _MOST_MAGNIFIED = 1e-3, 1e14

_LEAST_DISTANCE = 1e-3  # of a log link's secant. A shorter one is the tangent, with fewer digits
# Of its mean Hessian: clear of the boosters' least sum for a leaf, and of float's overflow.
_LEAST_MEAN, _MOST_MEAN = 0.1, 1e12


def for_robust_loss(
    booster: str, loss: Loss, scores: Array, target: Array, weight: Array | None
) -> tuple[Array, Array]:
    """Secants to the target, scaled to a mean of 1 for each output."""
    zero = np.broadcast_to(0.0, scores.shape)

    def slope(residual: Array) -> Array:
        return loss(residual, zero, weight, reduction="sum", value=False).grad

    residual = np.subtract(scores, target, dtype=float)
    weights = np.ones(len(scores)) if weight is None else weight
    rows = np.flatnonzero(weights)
    if len(rows) > _SAMPLED_ROWS:
        rows = np.random.default_rng(0).choice(rows, _SAMPLED_ROWS)

    # From a poor start nearly all rows pull one way, and long steps would fit the outliers. So the
    # trees learn what remains after the best constant, and every leaf steps by that constant too.
    grad, shift = slope(residual), None
    off_centre = abs(grad.sum(axis=0)) > _ONE_SIDED * abs(grad).sum(axis=0)
    if off_centre.any():
        shift = off_centre * initial_score(
            loss, -residual[rows], weights[rows], scores[0].size, None
        )
        residual += shift
        grad = slope(residual)

    typical = _typical_size(residual[rows], target[rows])
    distance = np.maximum(abs(residual), _NEAREST[booster] * typical)
    hess = slope(distance) / distance

    for output in np.ndindex(typical.shape if len(rows) else 0):
        g, h, score = grad.T[output], hess.T[output], scores.T[output]
        factor = _balance(h, weights, (score - np.median(score[rows])) / typical[output])
        g *= factor
        h *= factor
        below_mean = np.clip(len(h) / _ROWS_PER_MULTIPLE, 1, _MOST_BELOW_MEAN)
        np.maximum(h, weights * _mean_per_weight(h, weight) / below_mean, out=h)
    if shift is not None:
        grad -= shift * hess

    wanted = (
        np.clip(_LEAST_RESIDUAL / typical, 1, _MOST_MAGNIFIED) ** 2 if booster == "xgboost" else 1
    )
    mean = _mean_per_weight(hess, weight)
    factor = wanted / np.where(mean > 0, mean, wanted)
    return grad * factor, hess * factor


def _balance(hess: Array, weight: Array, score: Array) -> Array:
    """Factors that raise the mean Hessian of rows with similar scores to half that of all.

    On a skewed target, the rows that score highest also have the largest residuals. Their secants
    would all lie under the floor, which would cut their steps short. A factor depends on a row's
    score and not on its target, so an outlier gains nothing from it.
    """
    bins = np.rint(np.arcsinh(np.nan_to_num(score))).astype(np.intp)  # wider away from 0
    bins -= bins.min()
    rows, weights, sums = (np.bincount(bins, each) for each in (weight != 0, weight, hess))
    factor = np.ones(len(rows))
    wanted = weights * _mean_per_weight(hess, weight) / 2
    np.divide(wanted, sums, out=factor, where=(rows >= _LEAST_BIN) & (sums > 0))
    by_row: Array = np.maximum(factor, 1)[bins]
    return by_row


def for_log_link(
    loss: Loss, scores: Array, target: Array, weight: Array | None
) -> tuple[Array, Array]:
    """Secants to the target's logarithm. Newton's step would be e^distance on one side."""
    wide = scores.astype(float, copy=False)
    result = loss(wide, target, weight, reduction="sum", value=False, hess=True)
    counted = target if weight is None else target[weight != 0]

    # Distances need few digits, and NumPy's passes over float32 take half the time.
    scores, narrow = scores.astype(np.float32, copy=False), target.astype(np.float32, copy=False)
    with np.errstate(divide="ignore", invalid="ignore"):
        # A target of 0 has no optimum, so no row aims far below both its score and the mean:
        # by 1 at most or, if its target is 0, by a half.
        mean = counted.sum(axis=0, dtype=float) / len(counted)
        aim = np.minimum(scores, np.where(mean > 0, np.log(mean), np.inf).astype(np.float32))
        aim -= np.multiply(narrow > 0, 0.5, dtype=np.float32)
        aim -= 0.5
        np.maximum(aim, np.log(narrow), out=aim)
        distance = np.subtract(scores, aim, out=aim)
    grad = result.grad
    hess = np.divide(grad, distance, out=result.hess, where=abs(distance) > _LEAST_DISTANCE)

    size = _mean_per_weight(hess, weight)
    factor = np.clip(size, _LEAST_MEAN, _MOST_MEAN) / np.where(size > 0, size, _LEAST_MEAN)
    return (grad, hess) if np.all(factor == 1) else (grad * factor, hess * factor)


def _typical_size(residual: Array, target: Array) -> Array:
    """Each output's mean |residual|, with outliers cut short."""
    typical = np.ones(residual.shape[1:])
    for output in np.ndindex(typical.shape if len(residual) else 0):
        sizes, targets = abs(residual.T[output]), target.T[output].astype(float)
        # The residuals' median alone vanishes where most targets are equal.
        spread = max(_median_size(sizes), _median_size(targets - np.median(targets)))
        typical[output] = np.minimum(sizes, _OUTLIER * spread).mean() or 1
    return typical


def _median_size(values: Array) -> float:
    return float(np.median(abs(values[values != 0]))) if values.any() else 0.0


def _mean_per_weight(hess: Array, weight: Array | None) -> Array:
    total = len(hess) if weight is None else weight.sum(dtype=float)
    mean: Array = hess.sum(axis=0) / (total or 1)
    return mean
