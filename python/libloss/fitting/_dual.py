"""Dual coordinate ascent, for an L2 penalty on wide, sparse data. src/solvers has the loop.

Each row keeps the slope of its loss, and the weights are -Xᵀ slopes / l2. Where rows share few of
their features, they hardly disturb one another, and a few passes settle them all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss import _core
from libloss.fitting._coordinates import INDEFINITE, is_plain, masses_and_targets
from libloss.fitting._kinks import Kinks, clipped_lines, kinks_of
from libloss.fitting._optimality import Outcome, fineness, slopes

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._methods import Method
    from libloss.fitting._objective import Objective
    from libloss.fitting._optimality import Progress

CLIPPED_LINE, SIGMOID, SOFTMAX = range(3)
_PIECEWISE = "mse", "half_squared_error", "huber", "l1", "quantile", "hinge", "squared_hinge"

PASSES = 100  # in a step
SLOW = 1e-3  # a step that leaves more of the change is slower than Newton's method would be
BIAS_SHARE = 0.05  # of a row's squared norm, which the bias adds to it. Less would slow the bias
MOST_LARGE = 32  # columns that are treated as the bias is
FIRST_GOAL = 2  # the slopes' squared change at which the test of optimality tends to pass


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
            theta, value, excess = ascent.judge(objective, progress.tol)
            left = excess * objective.resolution(value, progress.tol) / 2
            progress.count(objective, value, left, f"{passes} passes")
            if excess <= 1 or progress.is_spent:
                return theta, value, excess <= 1
            is_slow = status == INDEFINITE or (change > goal and change > SLOW * last)
            if is_slow or change == 0:
                self.rescuer = self.rescue(objective, progress)
                if self.rescuer:
                    return theta, value, False
            goal, last = min(goal, change / excess / 2), change


class _Ascent:
    """The rows' slopes, and the parameters that they stand for."""

    losses: tuple[Any, ...]
    theta: Array

    def __init__(self, objective: Objective, outputs: int) -> None:
        self.rows = objective.rows.design(objective.setup).row_lines
        self.norm = float(objective.squares()[:-1].sum())  # a row's mean squared one
        self.slopes = np.zeros((objective.summary.rows, outputs))
        self.scores = np.zeros((len(self.slopes), 2, outputs))  # logits, and their probabilities
        self.scores[:, 1] = 1 / max(outputs, 2)

    def start(self, objective: Objective, start: Array) -> None:
        """From the last fit's slopes, if there was one."""
        self.theta = np.zeros((len(start), self.slopes.shape[1]))
        if self.slopes.any():
            self.theta[:-1] = (
                objective.rows.transposed(objective.setup, self.slopes)[:-1] / -objective.l2
            )

    def run(
        self, objective: Objective, goal: float, seed: int, passes: int = PASSES
    ) -> tuple[int, int, float]:
        """The status, the passes, and the slopes' squared change in the last one."""
        bias_step = BIAS_SHARE * (self.norm or 1) / objective.l2 * objective.intercept
        state = self.theta, self.slopes, self.scores, seed
        outputs = self.slopes.shape[1]
        return _core.solve_dual(
            self.rows, outputs, self.losses, objective.l2, bias_step, state, goal, passes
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
        self.theta[-1] = start[-1]

    def judge(self, objective: Objective, tol: float) -> tuple[Array, float, float]:
        point, diagonal = objective.at(self.theta.copy()), objective.usual_diagonal()
        enough = objective.resolution(point.value, tol) * fineness(objective, diagonal)
        excess = float((slopes(objective, point) ** 2 / diagonal).max() / enough)
        return point.theta, point.value, excess


class _Kinked(_Ascent):
    """One output. No other method takes over from it on large data, so it must cope with a few
    columns that dwarf the rest. They are shrunk, and their penalty is centred anew after each pass,
    as the bias's is."""

    def __init__(self, kinks: Kinks) -> None:
        super().__init__(kinks.objective, 1)
        self.kinks, self.bias = (
            kinks,
            float(np.median(kinks.knot))
            * kinks.objective.intercept
            * kinks.objective.loss.is_residual,
        )
        self.losses = (
            CLIPPED_LINE,
            kinks.knot,
            0 * kinks.knot,
            kinks.low,
            kinks.high,
            None,
            None,
            None,
        )
        squares = kinks.objective.squares()[:-1, 0]
        rest = np.partition(squares, -MOST_LARGE)[:-MOST_LARGE].sum()
        self.large = np.flatnonzero(squares > rest) if rest else np.zeros(0, int)
        self.shrink = np.ones(len(squares) + 1)
        self.shrink[self.large] = np.sqrt(BIAS_SHARE * rest / squares[self.large])
        if self.large.size:
            count, length, values, starts, indices = self.rows
            assert values is not None
            self.rows = count, length, values * self.shrink[indices], starts, indices
            self.norm = float(squares @ self.shrink[:-1] ** 2)

    def start(self, objective: Objective, start: Array) -> None:
        super().start(objective, start)
        self.theta[-1] = self.bias
        self.centres = self.theta[self.large, 0] * (1 / self.shrink - self.shrink)[self.large]
        self.theta /= self.shrink[:, None]

    def run(
        self, objective: Objective, goal: float, seed: int, passes: int = PASSES
    ) -> tuple[int, int, float]:
        if not self.large.size:
            return super().run(objective, goal, seed)
        for count in range(1, passes + 1):
            status, _, change = super().run(objective, goal, seed + count, 1)
            centres = (1 - self.shrink[self.large] ** 2) * self.theta[self.large, 0]
            self.theta[self.large, 0] += centres - self.centres
            self.centres = centres
            if change <= goal:
                break
        return status, count, change

    def judge(self, objective: Objective, tol: float) -> tuple[Array, float, float]:
        theta, kinks = self.theta * self.shrink[:, None], self.kinks._replace(objective=objective)
        self.bias = float(theta[-1, 0])
        return (
            theta,
            kinks.value(theta, kinks.residuals(theta)),
            kinks.excess(theta, self.slopes[:, 0], tol),
        )
