"""Newton's method with a line search, and when to stop it.

SciPy's Newton methods take no preconditioner or L1 penalty, and stop by the size of the gradient
or the step, which depends on the features' units. The fall that a Newton step promises does not.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from libloss.fitting._lasso import penalty_change, pull, strongest
from libloss.fitting._steps import Step, Stepper

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective, Point
    from libloss.fitting._partition import Extra

NARROWING = 4
LARGE = 500_000  # multiplications in a pass
WIDE = 500  # parameters, past which an L1 fit works on those that matter


class Outcome(NamedTuple):
    theta: Array
    value: float
    failure: str | None = None  # why this is not the optimum
    may_be_collinear: bool = False


@dataclass
class Newton:
    tol: float
    max_iter: int
    verbose: bool
    iterations: int = 0

    def minimize(self, objective: Objective, constant: Array, warm: Array | None) -> Outcome:
        """Descends from the better of a constant model and the caller's start."""
        starts, data = [constant] if warm is None else [constant, warm], objective.summary
        if not (objective.loss.is_robust and data.spread > 30 * data.knee):
            return self._solve(objective, starts, self.tol)
        if warm is not None:
            brief = replace(self, max_iter=min(self.max_iter, 20))
            outcome, self.iterations = brief._solve(objective, starts, self.tol), brief.iterations
            if not outcome.failure:
                return outcome
            starts = [outcome.theta]
        return self._solve(objective, starts + self._narrow(objective, starts), self.tol)

    def _narrow(self, objective: Objective, starts: list[Array]) -> list[Array]:
        """Good starts for a robust loss whose knee is far narrower than the residuals.

        That is nearly a kink, where Newton steps are short. So the knee starts wide and narrows.
        The optimum follows a nearly straight path, which each stage extends."""
        data, last = objective.summary, None
        for stage in range(int(np.log(data.spread / data.knee) / np.log(NARROWING)), 0, -1):
            shrink = float(NARROWING) ** stage
            wider = objective.shrunk(shrink)
            tol = max(0.1 * data.knee / np.sqrt(data.rows * wider.summary.unit), self.tol)
            theta = shrink * self._solve(wider, [x / shrink for x in starts], tol).theta
            starts, last = (
                [theta] if last is None else [theta, theta + (theta - last) / NARROWING],
                theta,
            )
            starts = [objective.allowed(x) for x in starts]
        return starts

    def _solve(self, objective: Objective, starts: list[Array], tol: float) -> Outcome:
        stepper = Stepper(objective, starts[0])
        point = _best(objective, starts, stepper.extra)
        if objective.has_corners and point.theta.size > WIDE and len(point.theta) > 100:
            return self._on_working_sets(objective, point, tol)
        return self._descend(objective, stepper, point, tol)

    def _descend(self, objective: Objective, stepper: Stepper, point: Point, tol: float) -> Outcome:
        last_gain, lowest, idle, unit = np.inf, point.value, 0, objective.summary.unit
        is_large = objective.summary.entries * objective.summary.outputs > LARGE
        runaway = None  # why the scores seem to grow without end
        while True:
            enough = objective.resolution(point.value, tol)
            step = stepper.step(point, enough)
            is_fast = step.gain < last_gain / 20 < np.inf
            left = step.gain * (1e6 if step.is_partial else 1)
            if is_fast and is_large:  # what the step will leave, where one more would be costly
                left *= max(step.gain / last_gain, step.unsolved, 1e-4)
            is_small = left <= enough
            if step.is_sampled and not is_fast and (is_small or last_gain < 1e-3 * unit):
                stepper.enlarge_sample()
            elif is_small:
                # On a loss's flat tail, a step that gains nothing may still move scores far. The
                # descent resumes if those rows are only outliers, whose curvature then vanishes.
                is_sure = is_fast and (objective.is_penalised or step.is_sampled)
                move = 0.0 if is_sure else objective.largest_move(step.direction)
                if move > 0.2 and not is_fast:
                    runaway = runaway or _runaway(objective, step, move)
                if move < 0.01 or (runaway and step.gain < 1e-8 * enough):
                    return self._finish(objective, stepper, point, step, runaway)
            elif step.gain > 100 * enough:
                runaway = None

            if self.iterations >= self.max_iter:
                failure = f"it reached max_iter={self.max_iter} with {step.gain / 2:.1e} to gain"
                return Outcome(point.theta, point.value, runaway or failure)
            if stepper.shortfalls >= 25:
                failure = (
                    "the Hessian is too large to factor, and too ill-conditioned to iterate on"
                )
                return Outcome(point.theta, point.value, runaway or f"{failure}; raise l2")
            point, length = _search(objective, point, step, stepper.extra)
            self._count(objective, point.value, step)
            stepper.learn(step, length or 1e-3)

            is_idle = not point.value < lowest and (not length or step.gain > last_gain / 2)
            idle = idle + 1 if is_idle and not step.is_sampled else 0
            last_gain, lowest = step.gain, min(lowest, point.value)
            if idle >= 5:
                is_close = step.gain <= max(100 * enough, 1e-10 * unit)
                failure = "rounding errors hide the way down, as columns are nearly collinear"
                return Outcome(point.theta, point.value, runaway if is_close else failure)

    def _finish(
        self, objective: Objective, stepper: Stepper, point: Point, step: Step, failure: str | None
    ) -> Outcome:
        """The last step is too short to need a line search."""
        value = point.value - step.gain / 2
        self._count(objective, value, step)
        hessian = None if objective.has_corners else stepper.hessian
        is_singular = hessian is not None and hessian.factor(stepper.free).is_singular
        return Outcome(point.theta + step.direction, value, failure, is_singular)

    def _on_working_sets(self, objective: Objective, point: Point, goal: float) -> Outcome:
        """Fits the features that have weights or most want them, until no other wants one."""
        scale = np.sqrt(np.maximum(objective.gram(diagonal=True)[:, 0], np.finfo(float).tiny))
        chosen, outcome, tol, products = np.zeros(len(scale), bool), None, 1.0, 0
        while True:
            in_use = point.theta.any(axis=1)
            wishes = pull(objective, point.gradient).max(axis=1) / scale * ~in_use
            missing = np.count_nonzero(wishes[~chosen])
            if outcome and tol == goal and (outcome.failure or not missing):
                return outcome
            if self.iterations >= self.max_iter:
                return Outcome(point.theta, point.value, f"it reached max_iter={self.max_iter}")
            # Until few are missing, a close fit is wasted.
            is_early = missing > np.count_nonzero(in_use) / 50 and tol > goal
            tol = max(tol / 10, goal) if is_early else goal
            if missing or not outcome:
                chosen = in_use if is_early else in_use | chosen
                chosen[
                    strongest(wishes, max(int(in_use.sum()), WIDE // objective.summary.outputs))
                ] = True
                chosen[-1] = True
                part = objective.restricted(np.flatnonzero(chosen[:-1]))
            stepper = Stepper(part, point.theta[chosen], products)
            start = part.at(point.theta[chosen], stepper.extra)
            outcome = self._descend(part, stepper, start, tol)
            theta, products = np.zeros(point.theta.shape), stepper.products
            theta[chosen] = outcome.theta
            point, outcome = objective.at(theta), outcome._replace(theta=theta)

    def _count(self, objective: Objective, value: float, step: Step) -> None:
        self.iterations = min(self.iterations + 1, self.max_iter)
        if self.verbose:
            value, fall = value * objective.setup.shrink, step.gain / 2 * objective.setup.shrink
            print(
                f"step {self.iterations:3}: objective {value:.12g}, "
                f"promised fall {fall:.1e} ({step.method})",
                flush=True,
            )


def _best(objective: Objective, starts: list[Array], extra: Extra) -> Point:
    points = [objective.at(theta, extra) for theta in starts]
    points = [x for x in points if np.isfinite(x.value) and np.isfinite(x.gradient).all()]
    if not points:
        objective.check_features()
        raise ValueError(f"the {objective.loss.name} loss is not finite where the fit starts")
    return min(points, key=lambda point: point.value)


def _search(objective: Objective, start: Point, step: Step, extra: Extra) -> tuple[Point, float]:
    """Backtracks until the objective falls. Where rounding hides that, the slope decides."""
    noise = 1e-9 * (abs(start.value) + objective.summary.unit)
    slope = -step.gain - penalty_change(objective, start.theta, step.direction)
    length = 1.0
    for _ in range(40):
        trial = objective.at(start.theta + length * step.direction, extra)
        rise, promised = trial.value - start.value, length * step.gain
        bend = float(np.vdot(trial.gradient, step.direction)) - slope
        if not np.isfinite(rise + bend):
            length /= 100
        elif rise <= -0.01 * promised or (rise <= noise and bend <= 1.8 * step.gain):
            return trial, length
        else:  # to the minimum of a parabola
            length *= float(np.clip(promised / (2 * (rise + promised) or 1), 0.1, 0.5))
    return start, 0.0


def _runaway(objective: Objective, step: Step, move: float) -> str | None:
    """Why nothing would stop steps like this one. A penalty stops the weights, but not the bias."""
    by_weights = step.direction.copy()
    by_weights[-1] = 0
    if objective.largest_move(by_weights) < move / 100:
        return "an outcome never occurs in y, so the bias has no finite optimum"
    if objective.is_penalised:
        return None
    what = "some rows whose y is 0" if objective.loss.has_log_link else "the classes, or some rows"
    return f"the features separate {what}, so the weights have no finite optimum; l2 gives them one"
