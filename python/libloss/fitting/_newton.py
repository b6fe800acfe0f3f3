"""Newton's method with a line search, and when to stop it.

SciPy's Newton methods take no preconditioner or L1 penalty, and stop by the size of the gradient
or the step, which depends on the features' units. The fall that a Newton step promises does not.
"""

import numpy as np

from libloss._convert import Array
from libloss.fitting._coordinates import penalty_change
from libloss.fitting._objective import FINEST, Objective, Point
from libloss.fitting._optimality import ROUNDING, TOL, Outcome, Progress, is_optimal
from libloss.fitting._partition import Extra
from libloss.fitting._quadratic import SINGULAR
from libloss.fitting._steps import SETTLED, Step, Stepper

FAST = 20  # times less gain than the step before had: Newton's method has taken hold
PARTIAL = 1e6  # times its own gain may lie beyond a step that was held back
MOST_IDLE_STEPS = 5  # in a row without a new low, after which rounding is taken to be the cause
MOST_SHORTFALLS = 25  # steps in a row that run out of products, which is too dear to keep up
# Of a logit or a log mean, in a step that gains nothing: one that has settled, and one that runs.
STILL, RUNNING = 0.01, 0.2
HOPELESS = 1e-8  # of `enough`. Scores that run on for so little gain are not just a few outliers'
CLEAR_GAIN = 100  # times `enough`. A step that promises more is neither on a flat tail nor done
ROUNDED_GAIN = 1e-10  # of the loss's scale, which idle steps may promise from rounding alone
BIAS_ALONE = 100  # times the weights' move. Scores that move so far are moved by the bias

# The line search.
MOST_TRIALS = 40  # so many halvings leave only 1e-12 of a step
ARMIJO = 0.01  # of the promised fall, which suffices. It is small so that whole steps pass
VALUE_NOISE = 1e-9  # of the objective and its scale. A smaller rise may be rounding
MOST_BEND = 1.8  # times the first slope. A parabola whose slope changes by under 2 has fallen
OVERFLOW_CUT = 100  # divides a length at which the objective is not finite, and so gives no hint
LEAST_CUT, MOST_CUT = 0.1, 0.5  # of the last length, as the parabola may fit badly
LEAST_MARGIN_CUT, MOST_MARGIN_CUT = 1e-3, 0.95  # wider, as a margin may lie anywhere along a step


class Newton:
    def __init__(self, objective: Objective, progress: Progress) -> None:
        self.progress, self.stepper = progress, Stepper(objective)

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        return self._descend(objective, self._start(objective, starts))

    def improve(self, objective: Objective, start: Array) -> Array:
        """One step."""
        point = self._start(objective, [start])
        step = self.stepper.step(point, objective.resolution(point.value, self.progress.tol))
        point, length = _search(objective, point, step, None)
        self.progress.count(objective, point.value, step.gain / 2, step.how)
        self.stepper.learn(step, length)
        return point.theta

    def _start(self, objective: Objective, starts: list[Array]) -> Point:
        if objective is not self.stepper.objective:
            self.stepper.carry_over(objective)
        return objective.best(starts, self.stepper.extra)

    def _descend(self, objective: Objective, point: Point) -> Outcome:
        progress, stepper, unit = self.progress, self.stepper, objective.summary.unit
        last_gain, lowest, idle, rounding = np.inf, point.value, 0, 0.0
        runaway = None  # why the scores seem to grow without end
        while True:
            enough = objective.resolution(point.value, progress.tol) + rounding
            step = stepper.step(point, enough)
            is_fast = step.gain < last_gain / FAST < np.inf
            is_small = (
                max(step.gain * PARTIAL**step.is_partial, step.left * (not step.is_partial))
                <= enough
            )
            if objective.loss.is_margin and point.value < FINEST:
                # At a hard margin, a step that gains nothing may free a row for the next one.
                is_small &= last_gain <= enough
            if step.is_sampled and not is_fast and (is_small or last_gain < SETTLED * unit):
                stepper.enlarge_sample()
            elif is_small:
                # On a loss's flat tail, a step that gains nothing may still move scores far. The
                # descent resumes if those rows are only outliers, whose curvature then vanishes.
                is_sure = is_fast and (objective.is_penalised or step.is_sampled)
                move = 0.0 if is_sure else objective.largest_move(step.direction)
                if move > RUNNING and not is_fast:
                    runaway = runaway or _runaway(objective, step, move)
                is_hopeless = runaway and step.gain < HOPELESS * enough
                if is_hopeless or (
                    move < STILL and is_optimal(objective, point, step.diagonal, enough)
                ):
                    return self._finish(objective, point, step, runaway)
            elif step.gain > CLEAR_GAIN * enough:
                runaway = None

            if progress.is_spent:
                failure = f"{progress.limit} with {step.gain / 2:.1e} to gain"
                return Outcome(point.theta, point.value, runaway or failure)
            if stepper.shortfalls >= MOST_SHORTFALLS:
                failure = (
                    "the Hessian is too large to factor, and too ill-conditioned to iterate on"
                )
                return Outcome(point.theta, point.value, runaway or f"{failure}; raise l2")
            # A step that iterates is dear, and is spared if this one should leave too little.
            pace = 0 if objective.loss.is_quadratic else step.gain / last_gain
            is_last = (
                stepper.iterates
                and objective.is_penalised
                and (is_fast or objective.loss.is_quadratic)
                and not step.is_partial
                and step.left + step.gain * pace <= enough
            )
            point, length = _search(objective, point, step, stepper.extra)
            progress.count(objective, point.value, step.gain / 2, step.how)
            enough = objective.resolution(point.value, progress.tol)
            if is_last and length == 1 and is_optimal(objective, point, step.diagonal, enough):
                return Outcome(point.theta, point.value, runaway)
            stepper.learn(step, length)

            is_idle = not point.value < lowest and (not length or step.gain > last_gain / 2)
            idle = idle + 1 if is_idle and not step.is_sampled else 0
            if not point.value < lowest:
                rounding = objective.rounding(point)
            last_gain, lowest = step.gain, min(lowest, point.value)
            if idle >= MOST_IDLE_STEPS:
                # A tolerance that is finer than rounding allows falls back on the default one.
                enough = max(
                    enough,
                    objective.resolution(
                        max(point.value, FINEST * unit * objective.loss.is_margin), TOL
                    ),
                )
                is_close = step.gain <= max(CLEAR_GAIN * enough, ROUNDED_GAIN * unit)
                is_close = is_close and is_optimal(objective, point, step.diagonal, enough)
                return Outcome(point.theta, point.value, runaway if is_close else ROUNDING)

    def _finish(
        self, objective: Objective, point: Point, step: Step, failure: str | None
    ) -> Outcome:
        """The last step is too short to need a line search."""
        theta, value = point.theta + step.direction, point.value - step.gain / 2
        if objective.loss.is_margin:  # but it may take rows over their margins
            theta, value, *_ = min(point, objective.at(theta), key=lambda x: x.value)
        self.progress.count(objective, value, step.gain / 2, step.how)
        hessian = None if objective.has_corners else self.stepper.hessian
        is_singular = hessian.least_pivot < SINGULAR if hessian else None
        return Outcome(theta, value, failure, is_singular)


def _search(objective: Objective, start: Point, step: Step, extra: Extra) -> tuple[Point, float]:
    """Backtracks until the objective falls. Where rounding hides that, the slope decides."""
    noise = VALUE_NOISE * (abs(start.value) + objective.summary.unit)
    length = 1.0
    for _ in range(MOST_TRIALS):
        trial = objective.at(start.theta + length * step.direction, extra if length == 1 else None)
        rise, promised = trial.value - start.value, length * step.gain
        slope = float(np.vdot(trial.gradient, step.direction))
        if not abs(rise + slope) < np.inf:
            length /= OVERFLOW_CUT
            continue
        if rise <= -ARMIJO * promised:
            return trial, length
        bend = slope + step.gain + penalty_change(objective, start.theta, step.direction)
        if rise <= noise and bend <= MOST_BEND * step.gain:
            return trial, length
        if objective.loss.is_margin and bend > 0:
            # To the minimum of a line that turns into a parabola. The rows that turn it then count.
            curved = 2 * (rise + promised) / (length * bend)
            length *= min(
                max(1 - curved * (1 - step.gain / bend), LEAST_MARGIN_CUT), MOST_MARGIN_CUT
            )
        else:  # to that of a parabola
            length *= min(max(promised / (2 * (rise + promised) or 1), LEAST_CUT), MOST_CUT)
    return start._replace(hessian=None), 0.0


def _runaway(objective: Objective, step: Step, move: float) -> str | None:
    """Why nothing would stop steps like this one. A penalty stops the weights, but not the bias."""
    if (absent := objective.summary.absent_classes) and (
        objective.intercept or not objective.is_penalised
    ):
        return (
            f"class {absent[0]} never occurs in y, so its score has no finite optimum; number the "
            "classes from 0, without gaps"
        )
    by_weights = step.direction.copy()
    by_weights[-1] = 0
    if objective.largest_move(by_weights) < move / BIAS_ALONE:
        return "an outcome never occurs in y, so the bias has no finite optimum"
    if objective.is_penalised:
        return None
    what = "some rows whose y is 0" if objective.loss.has_log_link else "the classes, or some rows"
    return f"the features separate {what}, so the weights have no finite optimum; l2 gives them one"
