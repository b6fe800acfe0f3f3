"""The mean loss over all partitions with its penalties."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from libloss._convert import Array
from libloss._named_loss import Loss
from libloss.fitting._partition import Extra, Partition, Setup, new_key
from libloss.fitting._survey import Summary

Run = Callable[[Callable[[Partition], Any]], Iterable[Any]]

# A loss that tends to 0 is resolved relative to its value, down to this share of its usual size.
FINEST, FINEST_IF_PENALISED = 1e-3, 1e-9
MOST_ROUNDING = 1e-12  # of the loss's scale, that a fit is excused


class Point(NamedTuple):
    theta: Array
    value: float  # with both penalties
    gradient: Array  # without the L1 penalty's
    hessian: Array | None = None


@dataclass
class Objective:
    data: Partition | Run  # all the rows, or a way to reach them
    setup: Setup
    loss: Loss
    summary: Summary
    intercept: bool
    positive: bool
    l1: float = 0.0
    l2: float = 0.0
    _grams: dict[str, Array] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        """Whether all the rows lie here."""
        return isinstance(self.data, Partition)

    @property
    def rows(self) -> Partition:
        assert isinstance(self.data, Partition)
        return self.data

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def has_corners(self) -> bool:
        """Whether weights come to rest at exactly 0."""
        return bool(self.l1) or self.positive

    def constant(self) -> Array:
        """The parameters of a good constant model."""
        theta = np.zeros((self.summary.features + 1, self.summary.outputs))
        theta[-1] = self.summary.bias * self.intercept
        return theta

    def allowed(self, theta: Array) -> Array:
        """The nearest parameters whose weights are not negative, if they must not be."""
        return np.vstack([np.maximum(theta[:-1], 0), theta[-1]]) if self.positive else theta

    # ---- Related objectives ----

    def changed(self, **fields: Any) -> Objective:
        other = object.__new__(Objective)
        vars(other).update(vars(self), **fields)
        return other

    def restricted(self, columns: Array) -> Objective:
        """The same objective, with the other features' weights left out."""
        setup = self.setup._replace(columns=columns, columns_key=new_key())
        summary = copy(self.summary)
        summary.features, summary.entries = len(columns), sum(self.each(Partition.entries, setup))
        return self.changed(setup=setup, summary=summary, _grams={})

    def on(self, matrix: Any, center: Array | None = None) -> Objective:
        """The same loss and penalties of other features, for rows that all lie here."""
        summary = copy(self.summary)
        summary.features, summary.entries = matrix.shape[1], matrix.size
        summary.sparse = not isinstance(matrix, np.ndarray)
        setup = self.setup._replace(center=center, key=new_key())
        data = self.rows.with_features(matrix)
        return self.changed(data=data, setup=setup, summary=summary, _grams={})

    def shrunk(self, shrink: float) -> Objective:
        """The objective by θ / shrink, if a robust loss's knee were that many times wider."""
        setup, summary = self.setup._replace(shrink=shrink), self.summary.shrunk(self.loss, shrink)
        return self.changed(setup=setup, summary=summary, l2=self.l2 * shrink)

    # ---- Passes ----

    def at(self, theta: Array, extra: Extra = None) -> Point:
        value, *derivatives = self.mean(Partition.gradient, theta, self.l2, extra)
        if self.l1:
            value += self.l1 * float(abs(theta[:-1]).sum())
        return Point(theta, value, *derivatives)

    def best(self, starts: list[Array], extra: Extra = None) -> Point:
        points = [self.at(theta, extra if len(starts) == 1 else None) for theta in starts]
        points = [x for x in points if np.isfinite(x.value + x.gradient.sum())]
        if not points:
            self.each(Partition.check_features)
            raise ValueError(
                f"the {self.loss.name} loss is not finite where the fit starts; y or an offset may "
                "be too large"
            )
        return min(points, key=lambda point: point.value)

    def product(self, theta: Array, step: Array) -> Array:
        product: Array = self.mean(Partition.product, theta, self.l2, step)
        return product

    def hessian(self, theta: Array, rows: slice = slice(None)) -> Array:
        """Of these rows of each partition."""
        matrix: Array = self.mean(Partition.hessian, theta, self.l2, rows)
        return matrix

    def diagonal(self, theta: Array) -> Array:
        """The Hessian's."""
        diagonal: Array = self.mean(Partition.diagonal, theta)
        diagonal[:-1] += self.l2
        return diagonal

    def usual_diagonal(self) -> Array:
        """The same as a column, if every score had the loss's usual curvature."""
        diagonal = self.usual_curvature * self.squares()
        diagonal[:-1] += self.l2
        return diagonal

    @property
    def usual_curvature(self) -> float:
        """Of the mean, by one output's score in every row."""
        return self.summary.curvature / (1 if self.loss.is_softmax else self.summary.outputs)

    def gram(self) -> Array:
        """The mean of xxᵀ over the rows, each with a 1 appended."""
        if "whole" not in self._grams:
            self._grams["whole"] = self.mean(Partition.gram, False)
        return self._grams["whole"]

    def squares(self) -> Array:
        """Its diagonal, as a column."""
        if "diagonal" not in self._grams:
            self._grams["diagonal"] = squares = self.mean(Partition.gram, True)
            if not squares.max() < np.inf:
                self.each(Partition.check_features)
                self.refuse_column(int(np.isfinite(squares).argmin()), "large")
        return self._grams["diagonal"]

    def refuse_column(self, feature: int, size: str) -> NoReturn:
        column = feature if self.setup.columns is None else self.setup.columns[feature]
        raise ValueError(f"X[:, {column}] is too {size} for float64 to square")

    def largest_move(self, step: Array) -> float:
        """The most that a step changes a logit or a log mean. Other scores have no unit: 0."""
        if self.loss.is_residual:
            return 0.0
        return float(max(self.each(Partition.largest_score, self.setup, step)))

    def total_weight(self, theta: Array) -> float:
        """What the mean divides by."""
        return float(sum(x[0] for x in self.each(Partition.gradient, self.setup, theta, 0, None)))

    def each(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results of task(partition, *arguments)."""
        if isinstance(self.data, Partition):
            return [task(self.data, *arguments)]
        return list(self.data(partial(_apply, task, arguments)))

    def mean(self, task: Callable[..., Any], *arguments: Any) -> Any:
        """Runs a pass on each partition, and averages the results by the partitions' weights."""
        results = self.each(task, self.setup, *arguments)
        weighted = [result for result in results if result[0]] or results[:1]
        means = weighted[0][1:]
        if len(weighted) > 1:
            total = sum(result[0] for result in weighted)
            shares = [[result[0] / total * x for x in result[1:]] for result in weighted]
            means = tuple(map(sum, zip(*shares, strict=True)))
        return means if len(means) > 1 else means[0]

    def resolution(self, value: float, tol: float) -> float:
        """The fall in the objective that is not worth another step.

        It scales as the loss does. A log link's value has an arbitrary constant, so its curvature
        stands in; the other losses are resolved more finely as they approach 0."""
        unit = self.summary.unit
        if self.loss.is_quadratic and self.summary.outputs == 1:
            unit = value
        elif self.loss.is_residual:  # beside outliers, or beside an output of a larger scale
            unit = min(unit, value)
        elif not self.loss.has_log_link:
            has_optimum = self.is_penalised and not self.loss.is_kinked
            unit = min(unit, abs(value) + (FINEST_IF_PENALISED if has_optimum else FINEST))
        return tol**2 * unit + self.summary.noise

    def blur(self, theta: Array) -> float:
        """The usual rounding error of a score. It is large where the terms cancel."""
        terms = float((np.sqrt(self.squares()) * abs(theta)).sum(axis=0).max())
        return 2 * float(np.finfo(float).eps) * terms

    def rounding(self, point: Point) -> float:
        """The fall in a loss of residuals that this error alone would promise."""
        if not self.loss.is_residual:
            return 0.0
        most = MOST_ROUNDING * max(self.summary.unit, point.value)
        return min(self.summary.curvature * self.blur(point.theta) ** 2, most)


def _apply(task: Callable[..., Any], arguments: tuple[Any, ...], part: Partition) -> Any:
    return task(part, *arguments)
