"""Losses whose slope is a clipped line, and the test of optimality for those that have a kink."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from libloss._convert import Array
from libloss.fitting._objective import MOST_ROUNDING, Objective, Point
from libloss.fitting._optimality import slopes

GAP_SAFETY = 100  # divides tol for the duality gap, which shrinks as the error and not its square


def clipped_lines(objective: Objective) -> tuple[Array, Array, Array, Array]:
    """The mean's slope by a score z without its offset is (z - knot) / compliance, held between low
    and high. All four are rows x outputs, and come from the library's own derivatives."""
    part, setup, data = objective.rows, objective.setup, objective.summary
    shape = data.rows, data.outputs
    low, high = (part.by_row(setup, np.full(shape, end)).grad for end in (-np.inf, np.inf))
    counts = low < high
    if objective.loss.is_margin:
        knot = np.where(low < 0, 1.0, -1.0)
    elif objective.loss.takes_labels:
        knot = 1.0 * (part.target[:, None] == np.arange(data.outputs))
    else:
        knot = np.where(counts, part.target.reshape(data.rows, -1), 0.0)
    compliance = np.zeros(shape)
    if not objective.loss.is_kinked:
        curvature = part.by_row(setup, 0 * knot if objective.loss.is_margin else knot).hess
        np.divide(1, curvature, compliance, where=counts)
    if part.offset is not None:
        knot = np.where(counts, knot - part.offset.reshape(data.rows, -1), 0)
    return knot, compliance, low, high


def kinks_of(objective: Objective) -> list[Kinks]:
    knot, _, low, high = (np.ascontiguousarray(x.T) for x in clipped_lines(objective))
    return [Kinks(objective, *each) for each in zip(knot, low, high, strict=True)]


class Kinks(NamedTuple):
    """One output's loss: the sum of max(low r, high r), where r is a score less its knot."""

    objective: Objective
    knot: Array
    low: Array
    high: Array

    def residuals(self, theta: Array) -> Array:
        part = self.objective.rows
        return np.asarray(part.scores(self.objective.setup, theta, offset=False)[:, 0] - self.knot)

    def value(self, theta: Array, residuals: Array) -> float:
        weights, objective = theta[:-1], self.objective
        penalty = objective.l1 * abs(weights).sum() + objective.l2 * np.vdot(weights, weights) / 2
        return float(np.maximum(self.low * residuals, self.high * residuals).sum() + penalty)

    def rounding(self, theta: Array) -> float:
        """What the scores' errors may add to the value."""
        most = MOST_ROUNDING**0.5 * self.objective.summary.unit
        return min(self.objective.blur(theta) * float((self.high - self.low).sum()), most)

    def point(self, theta: Array, value: float, row_slopes: Array) -> Point:
        part = self.objective.rows
        gradient = part.transposed(self.objective.setup, row_slopes)
        gradient[:-1] += self.objective.l2 * theta[:-1]
        return Point(theta, value, gradient)

    def violation(self, theta: Array, row_slopes: Array, tol: float) -> float:
        """How many times too far these are from an optimum; at most 1 if they pass the test.

        The common test takes the gradient that the rows' slopes give. They must be the loss's own
        slopes, but for rows that lie so near their kinks that it costs under tol / GAP_SAFETY.
        Likewise a weight may count as 0."""
        objective, residuals = self.objective, self.residuals(theta)
        value = self.value(theta, residuals)
        point, enough = self.point(theta, value, row_slopes), tol**2 * objective.summary.unit
        slope, diagonal = slopes(objective, point), objective.usual_diagonal()
        gap = float((np.where(residuals > 0, self.high, self.low) - row_slopes) @ residuals)
        if objective.has_corners:
            is_steep = slope[:-1] ** 2 > enough * diagonal[:-1]
            gap += float(np.vdot(slope[:-1] * is_steep, abs(theta[:-1])))
            rested = np.vstack([theta[:-1] * ~is_steep, theta[-1]])
            slope = slopes(objective, point._replace(theta=rested))
        falls = np.divide(slope**2, diagonal, np.zeros(slope.shape), where=slope > 0)
        allowed = objective.resolution(value, (tol / GAP_SAFETY) ** 0.5) + self.rounding(theta)
        both = falls.max() / enough, np.square(gap / allowed)
        return float(np.max(both))  # which keeps a NaN
