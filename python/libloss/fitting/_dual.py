"""Dual coordinate ascent, for an L2 penalty on wide, sparse data. src/solvers has the loop.

Each row keeps the slope of its loss, and the weights are -Xᵀ slopes / l2. Where rows share few of
their features, they hardly disturb one another, and a few passes settle them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from libloss import _core
from libloss._convert import Array
from libloss.fitting._coordinates import INDEFINITE, is_plain, masses_and_targets
from libloss.fitting._kinks import Kinks, clipped_lines, kinks_of
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Method, Outcome, Progress, fineness, slopes

CLIPPED_LINE, SIGMOID, SOFTMAX = range(3)
_PIECEWISE = "mse", "half_squared_error", "huber", "l1", "quantile", "hinge", "squared_hinge"

PASSES = 100  # in a step
SLOW = 1e-3  # a step that leaves more of the change is slower than Newton's method would be
BIAS_SHARE = 0.05  # of a row's squared norm, which the bias adds to it. Less would slow the bias
MOST_LARGE = 32  # columns that are treated as the bias is
LARGE = 0.5  # of the other columns' share of a row's squared norm
FIRST_GOAL = 6  # the slopes' squared change at which the test of optimality tends to pass


def has_dual(objective: Objective) -> bool:
    if objective.loss.is_softmax:
        return is_plain(objective)
    is_known = objective.loss.entry.name in _PIECEWISE or is_plain(objective)
    return is_known and (objective.summary.outputs == 1 or objective.loss.is_kinked)


class Dual:
    """`rescue` makes the method that goes on if this one proves slow."""

    def __init__(
        self,
        objective: Objective,
        progress: Progress,
        rescue: Callable[[Objective, Progress], Method | None],
    ) -> None:
        self.progress, self.rescue = progress, rescue
        self.rescuer: Method | None = None
        self.ascents = (
            [_Smooth(objective)]
            if not objective.loss.is_kinked
            else [*map(_Kinked, kinks_of(objective))]
        )

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        progress, first, most = self.progress, self.progress.steps, 0
        columns, failure = [], None
        for ascent in self.ascents if not self.rescuer else ():
            progress.steps = first
            theta, value, is_done = self._ascend(ascent, objective, starts[-1])
            if self.rescuer:
                starts = [*starts, theta] if len(self.ascents) == 1 else starts
                break
            columns.append(theta)
            failure, most = failure if is_done else progress.limit, max(most, progress.steps)
        if self.rescuer:
            return self.rescuer.minimize(objective, starts)
        progress.steps = most
        if len(columns) > 1:
            theta = np.hstack(columns)
            value = objective.at(theta).value
        return Outcome(theta, value, failure)

    def _ascend(
        self, ascent: _Ascent, objective: Objective, start: Array
    ) -> tuple[Array, float, bool]:
        data, progress = objective.summary, self.progress
        last = data.unit * data.curvature / data.rows
        goal = FIRST_GOAL * progress.tol**2 * last
        ascent.start(objective, start)
        while True:
            status, passes, change = ascent.run(objective, goal, progress.steps * PASSES)
            theta, value, violation = ascent.judge(objective, progress.tol)
            left = violation * objective.resolution(value, progress.tol) / 2
            progress.count(objective, value, left, f"{passes} passes")
            if violation <= 1 or progress.is_spent:
                return theta, value, violation <= 1
            is_slow = status == INDEFINITE or (change > goal and change > SLOW * last)
            if is_slow or change == 0:
                self.rescuer = self.rescue(objective, progress)
                if self.rescuer:
                    return theta, value, False
            goal, last = min(goal, change / violation / 2), change


class _Ascent:
    """The rows' slopes, and the parameters that they stand for.

    A column that dwarfs the rest, such as a constant one, ties all the rows together. So it is
    shrunk, and its weight's penalty is centred anew after each pass, as the bias's is."""

    losses: tuple[Any, ...]
    shrunk: Array  # θ, for the shrunk columns

    def __init__(self, objective: Objective, outputs: int) -> None:
        self.rows = objective.rows.design(objective.setup).row_lines
        self.slopes = np.zeros((objective.summary.rows, outputs))
        self.scores = np.zeros((len(self.slopes), 2, outputs))  # logits, and their probabilities
        self.scores[:, 1] = 1 / max(outputs, 2)

        squares = objective.squares()[:-1, 0]
        rest = np.partition(squares, -MOST_LARGE)[:-MOST_LARGE].sum()
        self.large = np.flatnonzero(squares > (LARGE * rest or np.inf)).astype(np.int64)
        self.shrink = np.ones(len(squares) + 1)
        self.shrink[self.large] = np.sqrt(BIAS_SHARE * rest / squares[self.large])
        self.norm = float(squares @ self.shrink[:-1] ** 2)  # a row's mean squared one
        if self.large.size:
            count, length, values, starts, indices = self.rows
            values = np.asarray(values) * self.shrink.take(np.asarray(indices))
            self.rows = count, length, values, starts, indices

    @property
    def theta(self) -> Array:
        return self.shrunk * self.shrink[:, None]

    def start(self, objective: Objective, start: Array) -> None:
        """From the last fit's slopes, if there was one, and from this bias."""
        theta, shrink = np.zeros((len(start), self.slopes.shape[1])), self.shrink[:, None]
        if self.slopes.any():
            theta = objective.rows.transposed(objective.setup, self.slopes) / -objective.l2
        theta[-1] = start[-1]
        self.centres = theta[self.large] * (1 / shrink[self.large] - shrink[self.large])
        self.shrunk = np.ascontiguousarray(theta / shrink)

    def run(self, objective: Objective, goal: float, seed: int) -> tuple[int, int, float]:
        """The status, the passes, and the slopes' squared change in the last one."""
        bias_step = BIAS_SHARE * (self.norm or 1) / objective.l2 * objective.intercept
        large = len(self.large), self.large, self.shrink[self.large], self.centres
        state, outputs = (self.shrunk, self.slopes, self.scores, seed), self.slopes.shape[1]
        return _core.solve_dual(
            self.rows, outputs, self.losses, objective.l2, bias_step, large, state, goal, PASSES
        )

    def judge(self, objective: Objective, tol: float) -> tuple[Array, float, float]:
        """θ, the objective, and how many times too far it is from passing the test."""
        raise NotImplementedError


class _Smooth(_Ascent):
    def __init__(self, objective: Objective) -> None:
        super().__init__(objective, objective.summary.outputs)
        if is_plain(objective):
            offset = objective.rows.offset
            if offset is not None:
                offset = np.broadcast_to(offset.reshape(len(offset), -1), self.slopes.shape)
                offset = np.ascontiguousarray(np.nan_to_num(offset, nan=0, posinf=0), float)
            form = SOFTMAX if objective.loss.is_softmax else SIGMOID
            self.losses = form, None, None, None, None, *masses_and_targets(objective), offset
        else:
            lines = [np.ascontiguousarray(x[:, 0]) for x in clipped_lines(objective)]
            self.losses = CLIPPED_LINE, *lines, None, None, None

    def start(self, objective: Objective, start: Array) -> None:
        part, setup = objective.rows, objective.setup
        if not self.slopes.any() and start[:-1].any():
            self.slopes[:] = part.by_row(setup, part.scores(setup, start)).grad
        super().start(objective, start)

    def judge(self, objective: Objective, tol: float) -> tuple[Array, float, float]:
        point, diagonal = objective.at(self.theta), objective.usual_diagonal()
        enough = objective.resolution(point.value, tol) * fineness(objective, diagonal)
        violation = float((slopes(objective, point) ** 2 / diagonal).max() / enough)
        return point.theta, point.value, violation


class _Kinked(_Ascent):
    """One output."""

    def __init__(self, kinks: Kinks) -> None:
        objective, knot, low, high = self.kinks = kinks
        super().__init__(objective, 1)
        self.bias = float(np.median(knot)) * (objective.intercept and objective.loss.is_residual)
        self.losses = CLIPPED_LINE, knot, 0 * knot, low, high, None, None, None

    def start(self, objective: Objective, start: Array) -> None:
        super().start(objective, np.full((len(start), 1), self.bias))

    def judge(self, objective: Objective, tol: float) -> tuple[Array, float, float]:
        theta, kinks = self.theta, self.kinks._replace(objective=objective)
        self.bias = float(theta[-1, 0])
        value = kinks.value(theta, kinks.residuals(theta))
        return theta, value, kinks.violation(theta, self.slopes[:, 0], tol)
