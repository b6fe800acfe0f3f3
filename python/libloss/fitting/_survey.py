"""A first look at the data: its shape, a centre for X, where to start, and the loss's scale."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss._core import evaluate

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss._core import Result
    from libloss._named_loss import Loss
    from libloss.fitting._partition import Partition

SAMPLE = 127  # rows whose medians are near enough to the middle of the data


@dataclass
class Survey:
    """Of one partition."""

    rows: int
    features: int
    entries: int
    sparse: bool
    width: tuple[int, ...]  # of a row of the target
    weight: float
    center: Array
    target_sums: Array  # for each output or class; this and the next two are weighted
    offset_sums: Array
    exposure_sums: Array  # of e^offset
    levels: Array  # some rows' targets, less their offsets


def survey(part: Partition, loss: Loss) -> Survey:
    (rows, features), y, weight = part.data.shape, part.target, part.row_weights()
    if (ignored := loss.options.get("ignore_index")) is not None and y.ndim == 1:
        weight = (y != ignored) * (1.0 if weight is None else weight)
    counted = slice(None) if weight is None else np.flatnonzero(weight)
    y, weight = y[counted], None if weight is None else weight[counted].astype(float)
    some = np.linspace(0, len(y) - 1, min(len(y), SAMPLE)).astype(int)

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
        entries=part.data.nonzeros,
        sparse=part.data.sparse,
        width=y.shape[1:],
        weight=total,
        center=_center(part, some if weight is None else np.asarray(counted)[some]),
        target_sums=_class_sums(y, weight) if loss.takes_labels and y.ndim == 1 else sums(y),
        offset_sums=offset_sums,
        exposure_sums=exposure_sums,
        levels=np.nan_to_num(levels, posinf=0, neginf=0),
    )


def _class_sums(labels: Array, weight: Array | None) -> Array:
    """The library names a label that is negative or not whole, in the first pass."""
    if labels.max(initial=0) >= 2**24:
        raise ValueError(f"y holds {labels.max()}, but class labels must count from 0")
    return np.bincount(np.maximum(labels, 0).astype(np.intp), weight).astype(float)


def _center(part: Partition, rows: Array) -> Array:
    """Medians of these rows. A constant column then becomes exactly 0, and outliers move nothing.

    Centring slows a pass, and takes a copy of a sparse X. So it is done only if some column lies
    far from 0, which in a sparse X means that every row stores it."""
    center = np.zeros(part.data.shape[1])
    sample, columns = part.data.matrix[rows], np.arange(len(center))
    if part.data.sparse:
        columns = np.flatnonzero(np.bincount(sample.indices) >= len(rows))
        sample = sample[:, columns].toarray()
    if not sample.size:
        return center
    sample = np.nan_to_num(np.asarray(sample, float), posinf=0, neginf=0)
    middle = _median(sample)
    distances = abs(sample - middle)
    spread = np.where((usual := _median(distances)) > 0, usual, distances.max(axis=0))
    if not (abs(middle) > (30 if part.data.sparse else 3) * spread).any():
        return center
    center[columns] = middle
    return np.asarray(part.data.centered(center).center)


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

        centers = np.array([x.center for x in surveys])
        center = _median(centers) if len(centers) > 1 else centers[0]
        if self.sparse:
            center = center * centers.all(axis=0)
        self.center = center if center.any() else None

        self.outputs = max(len(x.target_sums) for x in surveys)
        if loss.takes_labels and not surveys[0].width:
            self.outputs = max(self.outputs, least_classes, 2)
        means = np.zeros(self.outputs)
        for x in surveys:
            means[: len(x.target_sums)] += x.target_sums / self.weight
        self.ignores_shifts = loss.is_softmax and _ignores_shifts(loss)
        self._describe(loss, means, surveys)

    def _describe(self, loss: Loss, means: Array, surveys: list[Survey]) -> None:
        """Sets `bias`, a good constant score; `curvature`, the loss's usual second derivative;
        `unit`, a notable change in the mean loss; and `noise`, one that rounding hides."""
        offset = sum(x.offset_sums for x in surveys) / self.weight
        least = 0.5 / self.rows  # the share of an outcome that never occurs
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
        elif loss.is_sigmoid:
            means = np.clip(means, least, 1 - least)
            self.bias = np.log(means / (1 - means)) - offset

    def _measure(self, loss: Loss, spread: float, size: float) -> None:
        """For a loss of residuals, from the targets' spread and size."""
        typical = _term(loss, spread, 0)
        self.spread, self._size = spread, size
        self.curvature, self.unit = typical.grad[0] / spread, typical.value
        self.noise = _term(loss, 8 * np.finfo(float).eps * size, 0).value
        # Where a robust loss turns from a parabola into a line; the spread, if that comes first.
        self.knee = typical.grad[0] / _term(loss, 0, 0).hess[0]

    def shrunk(self, loss: Loss, shrink: float) -> Summary:
        """Of the targets divided by `shrink`."""
        summary = copy(self)
        summary._measure(loss, self.spread / shrink, self._size / shrink)
        return summary


def _ignores_shifts(loss: Loss) -> bool:
    """Then a row's gradient sums to 0 over the classes."""
    gradient = _evaluate(loss, [[1.0, 3.0]], [[0.75, 0.25]]).grad
    return bool(abs(gradient.sum()) <= 1e-14 * abs(gradient).sum())


def _term(loss: Loss, score: float, target: float) -> Result:
    return _evaluate(loss, [float(score)], [float(target)])


def _evaluate(loss: Loss, scores: list[Any], target: list[Any]) -> Result:
    about_rows = "labels", "ignore_index", "class_weight", "pos_weight"
    options = {name: x for name, x in loss.options.items() if name not in about_rows}
    return evaluate(loss.name, scores, target, options | {"hess": True})
