"""The test that a fit must pass to have converged, whichever method found it; and the progress
towards that."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from libloss._convert import Array
from libloss.fitting._objective import Objective, Point

TOL = 1e-6  # the default, whose square is still well above the rounding of the objective
LEAST_CURVATURE = 1e-4  # of the usual, for a loss that is straight in places
HIDDEN = 1e4  # times `enough` may lie in a valley
FINEST_SHARE = 1e-12  # of `enough`, so that an iteration ends however unequal the columns are
ROUNDING = "rounding errors hide the way down, as columns are nearly collinear"


class Outcome(NamedTuple):
    theta: Array
    value: float
    failure: str | None = None  # why this is not the optimum
    is_singular: bool | None = None  # the Hessian, if one was factored


def slopes(objective: Objective, point: Point) -> Array:
    """How steeply the objective falls along each parameter, in the better direction.

    For a weight that rests at 0, it is negative: by how much the penalty outweighs the gradient."""
    gradient = point.gradient
    slope: Array = abs(gradient)
    if objective.has_corners:
        weights, by_weights = point.theta[:-1], gradient[:-1]
        slope[:-1] = -by_weights if objective.positive else slope[:-1]
        slope[:-1] -= objective.l1
        moving = weights.nonzero()
        slope[moving] = abs(by_weights[moving] + np.copysign(objective.l1, weights[moving]))
    if not objective.intercept:
        slope[-1] = 0
    return slope


def is_optimal(objective: Objective, point: Point, diagonal: Array, enough: float) -> bool:
    """Whether no single parameter could lower the objective by `enough`.

    The gradient is that of all the rows. A parameter's slope² / curvature does not depend on its
    feature's unit."""
    slope = slopes(objective, point)
    passes = slope <= np.sqrt(enough * abs(diagonal))
    if not passes.all() and (objective.loss.is_robust or objective.loss.is_margin):
        passes |= slope <= np.sqrt(enough * LEAST_CURVATURE * objective.usual_diagonal())
    if not passes.all():
        passes |= slope <= np.sqrt(objective.rounding(point) * abs(diagonal))
    return bool(passes.all())


def fineness(objective: Objective, diagonal: Array) -> float:
    """The share of `enough` down to which an iteration must go, unlike a factored Hessian.

    Two large columns, such as a start and an end time, may hide a valley whose floor has only the
    penalty's curvature. Its slope is then tiny beside either column's own."""
    by_weights, floor = diagonal[:-1], objective.l2 + objective.l1**2 / objective.summary.unit
    if not (largest := by_weights.max(initial=0)) > 0:
        return 1.0
    floor = floor or np.median(by_weights[by_weights > 0])
    return min(max(float(HIDDEN * floor / largest), FINEST_SHARE), 1.0)


@dataclass
class Progress:
    """A fit's limits, and its steps so far."""

    tol: float
    max_iter: int
    verbose: bool
    steps: int = 0
    method: str = ""

    @property
    def is_spent(self) -> bool:
        return self.steps >= self.max_iter

    @property
    def limit(self) -> str:
        return f"it reached max_iter={self.max_iter}"

    def count(self, objective: Objective, value: float, left: float, how: str) -> None:
        self.steps = min(self.steps + 1, self.max_iter)
        if self.verbose:
            value, left = value * objective.setup.shrink, left * objective.setup.shrink
            print(
                f"step {self.steps:3}: objective {value:.12g}, promised fall {left:.1e} "
                f"({self.method}: {how})",
                flush=True,
            )


class Method(Protocol):
    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        """From the best of the starts. It may be called again with other penalties, and then keeps
        what it has learnt."""


Maker = Callable[[Objective, Progress], Method]
