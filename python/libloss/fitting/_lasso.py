"""The step that minimises a quadratic model plus an L1 penalty, or within non-negative weights.

Once each weight has a sign, the penalty is linear and the minimum solves a linear system. A round
gives signs to the zeros that most want to move, solves, and puts the weights that would change
sign at exactly 0.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective, Point
    from libloss.fitting._quadratic import Quadratic


def pull(objective: Objective, gradient: Array) -> Array:
    """By how much the gradient outweighs the penalty, for weights of 0. Ties stay at 0."""
    force = -gradient if objective.positive else abs(gradient)
    excess: Array = np.maximum(force - objective.l1 * (1 + 1e-10), 0)
    excess[-1] = 0
    return excess


def room(objective: Objective, in_use: int) -> int:
    """How many weights to admit. Without L2, more weights than scores make the Hessian singular."""
    scores = objective.summary.rows * objective.summary.outputs
    return min(max(2 * in_use, 100), scores if objective.setup.l2 else max(scores - in_use - 1, 1))


def strongest(scores: Array, count: int) -> Array:
    """The flat indices of the largest positive scores."""
    index = np.flatnonzero(scores > 0)
    if len(index) <= count:
        return index
    return index[np.argpartition(scores.ravel()[index], -count)[-count:]]


def penalty_change(objective: Objective, theta: Array, step: Array) -> float:
    if not objective.l1:
        return 0.0
    start, step = theta[:-1], step[:-1]
    keeps_sign = start * (start + step) > 0  # then no digits of a small step are lost
    change = np.where(keeps_sign, np.sign(start) * step, abs(start + step) - abs(start))
    return objective.l1 * float(change.sum())


def lasso_step(objective: Objective, model: Quadratic, point: Point, enough: float) -> Array:
    x, gradient, total = point.theta, point.gradient, 0.0
    scale = np.sqrt(np.maximum(model.diagonal, np.finfo(float).tiny))
    is_shiftable = objective.ignores_shifts and not objective.setup.l2
    for rounds in range(100 + 2 * x.size):
        if is_shiftable:
            x = _shifted(x, objective.positive)
        sign = np.sign(x)
        sign[-1] = 0
        wishes = pull(objective, gradient) * (sign == 0) / scale
        if is_shiftable:  # a feature's last 0 stays, or the Hessian would be singular
            wishes[np.arange(len(x)), np.where(sign == 0, wishes, np.inf).argmin(axis=1)] = 0
        entering = strongest(wishes, room(objective, int(np.count_nonzero(sign))))
        sign.flat[entering] = -np.sign(gradient.flat[entering])

        orthant = _Orthant(objective, model, x, gradient, sign)
        step, bend, fall = orthant.descend()
        x, gradient, total = x + step, gradient + bend, total + fall
        # Further solutions are better spent on a model at the new point.
        is_done = total > enough and (not model.is_exact or rounds >= 3)
        if is_done or orthant.promise <= 0.01 * max(enough, total) or not fall > 0:
            break
    return x - point.theta


def _shifted(x: Array, positive: bool) -> Array:
    """Shifts each feature's weights for all the classes, so that their L1 norm is least."""
    ordered, classes = np.sort(x, axis=1), x.shape[1]
    low, high = ordered[:, (classes - 1) // 2], ordered[:, classes // 2]
    shift = ordered[:, 0] if positive else np.where(abs(low) <= abs(high), low, high)
    shift[-1] = 0
    return np.asarray(x - shift[:, None])


class _Orthant:
    """The model around x, among the points whose weights have these signs or are 0."""

    def __init__(
        self, objective: Objective, model: Quadratic, x: Array, gradient: Array, sign: Array
    ) -> None:
        self.model, self.x, self.sign = model, x, sign
        self.slope = gradient + objective.l1 * sign
        self.free = sign != 0
        self.free[-1] = objective.intercept
        self.newton = -model.solve(self.slope, self.free)
        self.promise = -float(np.vdot(self.slope, self.newton))

    def descend(self) -> tuple[Array, Array, float]:
        """A step, the Hessian times it, and by how much it lowers the model."""
        step, free = self.newton, self.free
        while (crossing := self._crosses(step)).any():
            free = free & ~crossing
            # Conjugate gradients resume from the last solution. Factors need not, and that one
            # may be huge along collinear columns.
            step = np.where(self.free & ~free, -self.x, 0 if self.model.is_exact else step)
            step -= self.model.solve(self.slope + self.model.times(step), free)
        bold = self._judge(step)
        return bold if bold[2] > 0 else self._descend_surely()

    def _descend_surely(self) -> tuple[Array, Array, float]:
        """At worst, this stops where the first weight reaches 0. The model falls up to there."""
        step, free = self.newton, self.free
        while (wrong_way := self._crosses(step) & (self.x == 0)).any():
            free = free & ~wrong_way
            step = -self.model.solve(self.slope, free)
        crossing = self._crosses(step)
        stops = np.full(step.shape, np.inf)
        stops[crossing] = -self.x[crossing] / step[crossing]
        ordered, count = np.sort(stops[crossing]), np.count_nonzero(crossing)
        while True:
            count //= 2
            length = ordered[count] if len(ordered) else 1.0
            trial = self._judge(np.where(stops <= length, -self.x, length * step))
            if trial[2] > 0 or not count:
                return trial

    def _crosses(self, step: Array) -> Array:
        return np.asarray((self.x + step) * self.sign < 0)

    def _judge(self, step: Array) -> tuple[Array, Array, float]:
        bend = self.model.times(step)
        return step, bend, -float(np.vdot(self.slope + bend / 2, step))
