"""The mean loss over all partitions with its penalties, and what its derivatives cost."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from libloss._convert import Array
from libloss.fitting._partition import Extra, Partition, Setup

if TYPE_CHECKING:
    from libloss._named_loss import Loss
    from libloss.fitting._survey import Summary

LARGEST_HESSIAN = 4096  # parameters: 128 MB

Run = Callable[[Callable[[Partition], Any]], Iterable[Any]]


class Point(NamedTuple):
    theta: Array
    value: float  # with both penalties
    gradient: Array  # without the L1 penalty's
    diagonal: Array | None = None  # of the Hessian


@dataclass(frozen=True)
class Objective:
    run: Run
    setup: Setup
    loss: Loss
    summary: Summary
    intercept: bool
    l1: float
    positive: bool

    @property
    def is_penalised(self) -> bool:
        return bool(self.l1 or self.setup.l2)

    @property
    def has_corners(self) -> bool:
        """Whether weights come to rest at exactly 0."""
        return bool(self.l1) or self.positive

    @property
    def ignores_shifts(self) -> bool:
        """Whether adding one number to all of a row's scores leaves its loss as it is."""
        return self.summary.ignores_shifts

    def movable(self, theta: Array) -> Array:
        """A mask of the parameters. Without an intercept, the bias is there but stays 0."""
        mask = np.ones(theta.shape, bool)
        mask[-1] = self.intercept
        return mask

    def allowed(self, theta: Array) -> Array:
        """The nearest parameters whose weights are not negative, if they must not be."""
        return np.vstack([np.maximum(theta[:-1], 0), theta[-1]]) if self.positive else theta

    def restricted(self, columns: Array) -> Objective:
        """The same objective, with the other features' weights left out."""
        center = None if self.setup.center is None else self.setup.center[columns]
        setup, summary = replace(self.setup, center=center, columns=columns), copy(self.summary)
        summary.features = len(columns)
        summary.entries = sum(self.run(methodcaller("entries", setup)))
        return replace(self, setup=setup, summary=summary)

    def shrunk(self, shrink: float) -> Objective:
        """The objective by θ / shrink, if a robust loss's knee were that many times wider."""
        setup = replace(self.setup, shrink=shrink, l2=self.setup.l2 * shrink)
        return replace(self, setup=setup, summary=self.summary.shrunk(self.loss, shrink))

    def at(self, theta: Array, extra: Extra = None) -> Point:
        _, value, *derivatives = self._mean("gradient", theta, extra)
        penalty = self.l1 and self.l1 * float(abs(theta[:-1]).sum())
        return Point(theta, value + penalty, *derivatives)

    def product(self, theta: Array, direction: Array) -> Array:
        product: Array = self._mean("product", theta, direction)[1]
        return product

    def hessian(self, theta: Array, rows: slice = slice(None)) -> tuple[float, Array]:
        """The total weight of these rows of each partition, and their Hessian."""
        weight, matrix = self._mean("hessian", theta, rows)
        return weight, matrix

    def gram(self, diagonal: bool = False) -> Array:
        gram: Array = self._mean("gram", diagonal)[1]
        return gram

    def largest_move(self, step: Array) -> float:
        """The most that a step changes a logit or a log mean. Other scores have no unit: 0."""
        if self.loss.is_residual:
            return 0.0
        return float(max(self.run(methodcaller("largest_score", self.setup, step))))

    def check_features(self) -> None:
        list(self.run(methodcaller("check_features")))

    def resolution(self, value: float, tol: float) -> float:
        """The fall in the objective that is not worth another step.

        It scales as the loss does. A log link's value has an arbitrary constant, so its curvature
        stands in; the other losses are resolved more finely as they approach 0."""
        unit = self.summary.unit
        if self.loss.is_residual:
            unit = min(unit, value)
        elif not self.loss.has_log_link:
            unit = min(unit, abs(value) + 1e-3)
        return tol**2 * unit + self.summary.noise

    def hessian_cost(self, stride: int) -> float:
        """Of the Hessian of every stride-th row and its factors, as a number of gradient passes."""
        outputs = self.summary.outputs
        blocks = outputs * (outputs + 1) / 2 if self.loss.is_softmax else outputs
        return self._cost(stride, blocks, (self.summary.features + 1) * outputs)

    def gram_cost(self) -> float:
        return self._cost(1, 1, self.summary.features + 1)

    def _cost(self, stride: int, blocks: float, size: int) -> float:
        """The figures are rough nanoseconds. They choose the method, and not the result."""
        if size > LARGEST_HESSIAN:
            return np.inf
        data = self.summary
        width = data.entries / data.rows + 1
        per_entry, per_product = (0.7 + 0.3 * data.outputs, 1.0) if data.sparse else (0.3, 0.025)
        per_row = 3 * data.outputs + width * max(per_entry, 0.05 * data.outputs)
        gradient = 60e3 + data.rows * per_row + 8 * data.features * data.outputs
        matrix = data.rows / stride * (per_row + blocks * width**2 / 2 * per_product)
        return float((matrix + size**3 / 150 + 8 * size**2) / gradient)

    def _mean(self, name: str, *arguments: Any) -> Any:
        """Runs a pass on each partition, and averages the results by the partitions' weights."""
        results = list(self.run(methodcaller(name, self.setup, *arguments)))
        weighted = [result for result in results if result[0]]
        if len(weighted) < 2:
            return (weighted or results)[0]
        total = sum(result[0] for result in weighted)
        shares = [[result[0] / total * x for x in result[1:]] for result in weighted]
        return total, *map(sum, zip(*shares, strict=True))
