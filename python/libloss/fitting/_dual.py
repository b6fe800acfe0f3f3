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
from libloss.fitting._kinks import Kinks, clipped_lines
from libloss.fitting._optimality import Outcome, is_optimal, slopes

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
FIRST_GOAL = 2  # the slopes' squared change at which the test of optimality tends to pass


def has_dual(objective: Objective) -> bool:
    if objective.loss.is_softmax:
        return is_plain(objective)
    is_known = objective.loss.entry.name in _PIECEWISE or is_plain(objective)
    return is_known and objective.summary.outputs == 1


class Dual:
    """`rescue` makes the method that goes on if this one proves slow."""

    def __init__(
        self,
        objective: Objective,
        progress: Progress,
        rescue: Callable[[Objective, Progress], Method | None],
    ) -> None:
        part, data = objective.rows, objective.summary
        self.progress, self.rescue = progress, rescue
        self.rescuer: Method | None = None
        self.rows = part.design(objective.setup).row_lines
        self.slopes = np.zeros((data.rows, data.outputs))
        self.scores = np.zeros((data.rows, 2, data.outputs))  # logits, and their probabilities
        self.scores[:, 1] = 1 / max(data.outputs, 2)
        self.losses: tuple[Any, ...]
        if is_plain(objective):
            offset = part.offset
            if offset is not None:
                offset = np.broadcast_to(offset.reshape(data.rows, -1), self.slopes.shape)
                offset = np.ascontiguousarray(np.nan_to_num(offset, nan=0, posinf=0), float)
            form = SOFTMAX if objective.loss.is_softmax else SIGMOID
            self.losses = form, None, None, None, None, *masses_and_targets(objective), offset
        else:
            lines = [np.ascontiguousarray(x[:, 0]) for x in clipped_lines(objective)]
            self.losses = CLIPPED_LINE, *lines, None, None, None

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        if self.rescuer:
            return self.rescuer.minimize(objective, starts)
        data, progress = objective.summary, self.progress
        theta = self._start(objective, starts[-1])
        diagonal = objective.usual_diagonal()
        norm = float(objective.squares()[:-1].sum())
        bias_step = BIAS_SHARE * (norm or 1) / objective.l2 * objective.intercept
        goal = FIRST_GOAL * progress.tol**2 * data.unit * data.curvature / data.rows
        last = data.unit * data.curvature / data.rows
        while True:
            state = theta, self.slopes, self.scores, progress.steps
            problem = self.rows, data.outputs, self.losses, objective.l2, bias_step, state
            status, passes, change = _core.solve_dual(*problem, goal, PASSES)
            point = objective.best([theta] if status != INDEFINITE else starts)
            enough = objective.resolution(point.value, progress.tol)
            if objective.loss.is_kinked:
                kinks = Kinks(objective, self.losses[1], *self.losses[3:5])
                excess = kinks.excess(theta, self.slopes[:, 0], progress.tol)
                is_done = excess <= 1
            else:
                excess = float((slopes(objective, point) ** 2 / diagonal).max() / enough)
                is_done = is_optimal(objective, point, diagonal, enough)
            progress.count(objective, point.value, excess * enough / 2, f"{passes} passes")
            if is_done or progress.is_spent:
                return Outcome(theta, point.value, None if is_done else progress.limit)
            is_slow = status == INDEFINITE or (change > goal and change > SLOW * last)
            if (is_slow or change == 0) and (rescuer := self.rescue(objective, progress)):
                self.rescuer = rescuer
                return rescuer.minimize(objective, [*starts, point.theta])
            goal, last = min(goal, change / excess / 2), change

    def _start(self, objective: Objective, start: Array) -> Array:
        """The parameters that the slopes stand for. Those are the last fit's, or the start's."""
        part, setup = objective.rows, objective.setup
        if not self.slopes.any() and start[:-1].any() and not objective.loss.is_kinked:
            self.slopes[:] = part.by_row(setup, part.scores(setup, start)).grad
        if not self.slopes.any():
            return objective.constant()
        theta = part.transposed(setup, self.slopes) / -objective.l2
        theta[-1] = start[-1]
        return np.ascontiguousarray(theta)
