"""Good starts for a robust loss whose knee is far narrower than the residuals.

That is nearly a kink, where Newton steps are short. So the knee starts wide and narrows. The
optimum follows a nearly straight path, which each stage extends.
"""

import numpy as np

from libloss._convert import Array
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Maker, Outcome, Progress

NARROW = 30  # knees in the targets' spread
NARROWING = 4  # from stage to stage
WARM_STEPS = 20  # that the caller's start gets to show that it needs no stages
STAGE_ERROR = 0.1  # of the knee. A stage only starts the next, so it need not be exact


def has_narrow_knee(objective: Objective) -> bool:
    return objective.loss.is_robust and objective.summary.spread > NARROW * objective.summary.knee


class Narrowing:
    def __init__(self, method: Maker, progress: Progress) -> None:
        self.method, self.progress = method, progress

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        data, progress = objective.summary, self.progress
        if starts[-1][:-1].any():
            outcome = self._stage(objective, starts, progress.tol, progress.steps + WARM_STEPS)
            if not outcome.failure:
                return outcome
            starts = [outcome.theta]
        guesses, last = starts, None
        for stage in range(int(np.log(data.spread / data.knee) / np.log(NARROWING)), 0, -1):
            shrink = float(NARROWING) ** stage
            wider = objective.shrunk(shrink)
            tol = max(
                STAGE_ERROR * data.knee / np.sqrt(data.rows * wider.summary.unit), progress.tol
            )
            theta = shrink * self._stage(wider, [x / shrink for x in guesses], tol).theta
            guesses = [theta] if last is None else [theta, theta + (theta - last) / NARROWING]
            guesses, last = [objective.allowed(x) for x in guesses], theta
        return self._stage(objective, starts + guesses, progress.tol)

    def _stage(
        self, objective: Objective, starts: list[Array], tol: float, limit: float = np.inf
    ) -> Outcome:
        progress = self.progress
        own = progress.tol, progress.max_iter
        progress.tol, progress.max_iter = tol, int(min(limit, progress.max_iter))
        outcome = self.method(objective, progress).minimize(objective, starts)
        progress.tol, progress.max_iter = own
        return outcome
