"""A first look at the data: its shape, a centre for X, where to start, and the loss's scale."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from libloss._convert import Array
from libloss._core import Result, evaluate
from libloss._features import LinearData
from libloss._named_loss import Loss
from libloss.fitting._partition import Partition

SAMPLE = 127  # rows whose medians are near enough to the middle of the data
SAMPLED_SHARE = 64  # but X's columns are sorted in only one of this many rows, and at least 3
FAR, FAR_IF_SPARSE = 1.5, 15  # from 0, for a median, in distances between the quartiles
MOST_CLASSES = 2**24  # a larger label is taken for a mistake, before it sizes an array
SCORE_ROUNDING = 8 * np.finfo(float).eps  # of a score's size: a few operations' errors
ZERO_SUM = 1e-14  # of its terms' sizes. A smaller sum is their rounding


@dataclass
class Survey:
    """Of one partition."""

    rows: int
    features: int
    entries: int
    sparse: bool
    weighs_outputs: bool
    width: tuple[int, ...]  # of a row of the target
    weight: float
    center: Array | None
    target_sums: Array  # for each output or class; this and the next two are weighted
    offset_sums: Array
    exposure_sums: Array  # of e^offset
    levels: Array  # some rows' targets, less their offsets


def survey(part: Partition, loss: Loss, intercept: bool) -> Survey:
    (rows, features), y, weight = part.matrix.shape, part.target, part.row_weights()
    if (ignored := loss.options.get("ignore_index")) is not None and y.ndim == 1:
        weight = (y != ignored) * (1.0 if weight is None else weight)
    counted = slice(None) if weight is None else np.flatnonzero(weight)
    y, weight = y[counted], None if weight is None else weight[counted].astype(float)
    some, few = (_spaced(len(y), x) for x in (SAMPLE, min(max(len(y) // SAMPLED_SHARE, 3), SAMPLE)))
    few = few if weight is None else np.asarray(counted)[few]

    def sums(values: Array) -> Array:
        values = np.where(np.isfinite(values), values, 0) if values.ndim == 2 else values
        total = values.sum(axis=0, dtype=float) if weight is None else weight @ values
        return np.atleast_1d(total)

    total = len(y) if weight is None else float(weight.sum())
    levels, offset_sums, exposure_sums = y[some].astype(float), np.zeros(1), np.full(1, total)
    levels = levels if y.ndim == 2 else levels[:, None]
    if part.offset is not None:
        offset = part.offset[counted].astype(float)
        offset = offset if offset.ndim == 2 else offset[:, None]
        levels, offset_sums = levels - offset[some], sums(offset)
        if loss.has_log_link:
            exposure_sums = sums(np.exp(offset))
    return Survey(
        rows=rows,
        features=features,
        entries=part.matrix.size,
        sparse=not isinstance(part.matrix, np.ndarray),
        weighs_outputs=part.weight is not None and part.weight.ndim == 2,
        width=y.shape[1:],
        weight=total,
        center=_center(part.matrix, few) if intercept else None,
        target_sums=_class_sums(y, weight) if loss.takes_labels and y.ndim == 1 else sums(y),
        offset_sums=offset_sums,
        exposure_sums=exposure_sums,
        levels=np.where(np.isfinite(levels), levels, 0),
    )


def _class_sums(labels: Array, weight: Array | None) -> Array:
    """The library names a label that is negative or not whole, in the first pass."""
    if labels.max(initial=0) >= MOST_CLASSES:
        raise ValueError(f"y holds {labels.max()}, but class labels must count from 0")
    return np.bincount(np.maximum(labels, 0).astype(np.intp), weight).astype(float)


def _spaced(rows: int, most: int) -> Array:
    count = min(rows, most)
    return np.arange(count) * (rows - 1) // max(count - 1, 1)


def _center(matrix: Any, rows: Array) -> Array | None:
    """Medians of these rows. A constant column then becomes exactly 0, and outliers move nothing.

    Centering slows a pass, and takes a copy of a sparse X. So it is done only if some column lies
    far from 0, which in a sparse X means that every row stores it."""
    if not len(rows):
        return None
    is_dense = isinstance(matrix, np.ndarray)
    columns: Any = slice(None) if is_dense else _stored_by(matrix, rows)
    if not (is_dense or np.size(columns)):
        return None
    sample = matrix[rows] if is_dense else matrix[rows][:, columns].astype(float).toarray()
    if len(sample) == 3:  # which is sorted far faster by hand
        low, high = np.minimum(sample[0], sample[1]), np.maximum(sample[0], sample[1])
        middle = np.maximum(low, np.minimum(high, sample[2]))
        sample = np.array([np.minimum(low, sample[2]), middle, np.maximum(high, sample[2])])
    else:
        sample = np.sort(sample, axis=0)
    sample, quarter = sample.astype(float, copy=False), len(sample) // 4
    middle = sample[len(sample) // 2]
    spread = sample[-1 - quarter] - sample[quarter]
    spread = np.where(spread > 0, spread, sample[-1] - sample[0])
    if not (abs(middle) > (FAR if is_dense else FAR_IF_SPARSE) * spread).any():
        return None
    center = np.zeros(matrix.shape[1])
    center[columns] = np.where(np.isfinite(middle), middle, 0)
    return center if is_dense else LinearData(matrix, np.float64).centered(center).center


def _stored_by(matrix: Any, rows: Array) -> Array:
    """The columns that each of these rows stores."""
    common: set[int] | None = None
    for row in rows:
        stored = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist()
        if not (common := set(stored) if common is None else common.intersection(stored)):
            break
    return np.array(sorted(common or ()), int)


def _median(values: Array) -> Array:
    """Of each column: one of its values, and not the mean of two."""
    return np.asarray(np.sort(values, axis=0)[len(values) // 2])


class Summary:
    """What the surveys of all partitions say together."""

    def __init__(self, surveys: list[Survey], loss: Loss, least_classes: int) -> None:
        if len({(x.features, x.width) for x in surveys}) > 1:
            shapes = [f"X {x.rows, x.features} and y {x.rows, *x.width}" for x in surveys]
            raise ValueError(f"the partitions' columns differ: {'; '.join(shapes)}")
        self.rows, self.entries = sum(x.rows for x in surveys), sum(x.entries for x in surveys)
        self.weight = sum(x.weight for x in surveys)
        if not self.weight:
            cause = "every row's sample_weight is zero" if self.rows else "X has no rows"
            raise ValueError(f"there is nothing to fit: {cause}")
        surveys = [x for x in surveys if x.weight]
        self.features, self.sparse = surveys[0].features, any(x.sparse for x in surveys)

        self.weighs_outputs = least_classes > 0 or any(x.weighs_outputs for x in surveys)
        self.center = surveys[0].center
        if len(surveys) > 1:
            zeros = np.zeros(self.features)
            centers = np.array([zeros if x.center is None else x.center for x in surveys])
            center = _median(centers) * (centers.all(axis=0) if self.sparse else 1)
            self.center = center if center.any() else None

        self.outputs = max(len(x.target_sums) for x in surveys)
        if is_labelled := loss.takes_labels and not surveys[0].width:
            self.outputs = max(self.outputs, least_classes, 2)
        means = np.zeros(self.outputs)
        for x in surveys:
            means[: len(x.target_sums)] += x.target_sums / self.weight
        self.absent_classes = np.flatnonzero(means == 0).tolist() if is_labelled else []
        # Whether adding one number to all of a row's scores leaves its loss as it is.
        self.ignores_shifts = loss.is_softmax and _ignores_shifts(loss)
        self._describe(loss, means, surveys)

    def _describe(self, loss: Loss, means: Array, surveys: list[Survey]) -> None:
        """Sets `bias`, a good constant score; `curvature`, the loss's usual second derivative;
        `unit`, a notable change in the mean loss; and `noise`, one that rounding hides."""
        offset = sum(x.offset_sums for x in surveys) / self.weight
        least = 0.5 / self.rows  # an outcome that never occurs gets the share of half a row
        self.bias, self.curvature, self.unit, self.noise = np.zeros(self.outputs), 0.25, 1.0, 0.0
        if loss.is_residual:
            levels = np.concatenate([x.levels for x in surveys])
            self.bias = _median(levels)
            distances = abs(levels - self.bias)
            spread = _median(distances).min() or distances.mean() or abs(means).max() or 1.0
            self._measure(loss, float(spread), abs(self.bias).max() + spread + np.abs(offset).max())
        elif loss.has_log_link:
            means = np.where(means > 0, means, least)
            exposure = sum(x.exposure_sums for x in surveys) / self.weight
            self.bias = np.log(means / np.where(exposure > 0, exposure, 1))
            self.curvature = self.unit = min(_term(loss, np.log(x), x).hess[0] for x in means)
        elif loss.is_softmax and not loss.has_teacher:
            self.bias = np.log(np.maximum(means, least)) * (loss.options.get("temperature") or 1)
            self.bias = (self.bias - self.bias.mean()) * self.ignores_shifts - offset
            self.curvature = (1 - 1 / self.outputs) / self.outputs
        elif loss.is_sigmoid:
            means = np.clip(means, least, 1 - least)
            self.bias = np.log(means / (1 - means)) - offset
            self.curvature = float((means * (1 - means)).max())
        elif loss.is_margin:
            self.curvature = 1.0

    def _measure(self, loss: Loss, spread: float, size: float) -> None:
        """For a loss of residuals, from the targets' spread and size."""
        typical = _term(loss, spread, 0)
        self.spread, self._size = spread, size
        self.curvature, self.unit = typical.grad[0] / spread, typical.value
        self.noise = _term(loss, SCORE_ROUNDING * size, 0).value
        # Where a robust loss turns from a parabola into a line; the spread, if that comes first.
        is_curved = loss.is_robust and not loss.is_kinked
        self.knee = typical.grad[0] / _term(loss, 0, 0).hess[0] if is_curved else spread

    def shrunk(self, loss: Loss, shrink: float) -> Summary:
        """Of the targets divided by `shrink`."""
        summary = copy(self)
        summary._measure(loss, self.spread / shrink, self._size / shrink)
        return summary


def _ignores_shifts(loss: Loss) -> bool:
    """Then a row's gradient sums to 0 over the classes."""
    gradient = _evaluate(loss, [[1.0, 3.0]], [[0.75, 0.25]]).grad
    return bool(abs(gradient.sum()) <= ZERO_SUM * abs(gradient).sum())


def _term(loss: Loss, score: float, target: float) -> Result:
    return _evaluate(loss, [float(score)], [float(target)])


def _evaluate(loss: Loss, scores: list[Any], target: list[Any]) -> Result:
    about_rows = "labels", "ignore_index", "class_weight", "pos_weight", "level"
    options = {name: x for name, x in loss.options.items() if name not in about_rows}
    return evaluate(loss.name, scores, target, options | {"hess": True})
