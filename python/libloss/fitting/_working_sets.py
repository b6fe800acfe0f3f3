"""An L1 fit of many features works on those that have weights or most want them, until no other
wants one."""

import numpy as np

from libloss._convert import Array
from libloss.fitting._newton import Newton
from libloss.fitting._objective import Objective, Point
from libloss.fitting._optimality import Outcome, Progress, slopes

LEAST_CANDIDATES = 64  # features without a weight in a set; and at least as many as have one
FEW_MISSING = 1 / 20  # of the features in use. Until so few want in, a close fit is wasted


class WorkingSets:
    def __init__(self, objective: Objective, progress: Progress) -> None:
        self.progress = progress
        self.chosen = np.zeros(objective.summary.features + 1, bool)  # the bias always is
        self.point: Point | None = None  # the last of all the features
        self.newton: Newton | None = None

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        # Along a path, the last penalty's gradient tells which features will want a weight.
        point = self.point._replace(theta=starts[0]) if self.point else objective.best(starts)
        diagonal = objective.usual_diagonal()[:, 0]
        scale = np.divide(1, np.sqrt(diagonal), np.zeros(len(diagonal)), where=diagonal > 0)
        outcome = None
        while True:
            # For a feature outside the set, this is the common test of optimality.
            wishes = slopes(objective, point).max(axis=1) * scale
            enough = objective.resolution(point.value, self.progress.tol)
            missing = np.count_nonzero((wishes > enough**0.5) & ~self.chosen)
            if outcome and (outcome.failure or not missing):
                self.point = point
                return outcome._replace(theta=point.theta, value=point.value)
            if self.progress.is_spent:
                return Outcome(point.theta, point.value, self.progress.limit)

            in_use = point.theta.any(axis=1)
            is_early = bool(missing > FEW_MISSING * in_use.sum()) and not self.point
            if missing or self.newton is None:
                wishes[scale == 0] = -np.inf
                self._choose(objective, wishes, in_use if is_early or not outcome else self.chosen)
            assert self.newton is not None
            stepper, theta = self.newton.stepper, np.zeros(point.theta.shape)
            part = stepper.objective
            if (part.l1, part.l2) != (objective.l1, objective.l2):
                part = part.changed(l1=objective.l1, l2=objective.l2)
            stepper.is_rough, outcome = is_early, None
            if is_early:
                theta[self.chosen] = self.newton.improve(part, point.theta[self.chosen])
            else:
                outcome = self.newton.minimize(part, [point.theta[self.chosen]])
                theta[self.chosen] = outcome.theta
            point = objective.at(theta)

    def _choose(self, objective: Objective, wishes: Array, kept: Array) -> None:
        self.chosen = kept.copy()
        self.chosen[-1] = True
        wishes[self.chosen] = -np.inf
        candidates = np.flatnonzero(wishes > 0)
        count = max(min(int(kept.sum()), 2 * len(candidates)), LEAST_CANDIDATES)
        if len(candidates) < count:
            candidates = np.flatnonzero(wishes > -np.inf)
        if len(candidates) > count:
            candidates = candidates[np.argpartition(wishes[candidates], -count)[-count:]]
        self.chosen[candidates] = True
        last = self.newton.stepper if self.newton else None
        part = objective.restricted(np.flatnonzero(self.chosen[:-1]))
        self.newton = Newton(part, self.progress)
        if last:
            self.newton.stepper.follow(last)
