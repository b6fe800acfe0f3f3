"""Fits at a sequence of penalties, from the largest down. Each starts where the last two point to,
and the method keeps its Hessian, its working set or its slopes."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss._convert import to_values
from libloss.fitting._interior import null_gradient
from libloss.fitting._methods import choose
from libloss.fitting._optimality import slopes
from libloss.fitting._spectrum import shortest

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective
    from libloss.fitting._optimality import Progress

SPAN = 1e-3  # the last penalty over the first


def penalties_of(objective: Objective, given: Any, progress: Progress) -> Array:
    """The objective's own penalties are those for p = 1."""
    if not isinstance(given, Integral):
        penalties = np.array(to_values(given, "penalties"), float)
        is_valid = penalties.ndim == 1 and ((penalties >= 0) & (penalties < np.inf)).all()
        if not (is_valid and penalties.size):
            raise ValueError(
                "penalties must be their number, or a list of finite numbers from 0 up"
            )
        return penalties
    if given < 1:
        raise ValueError(f"penalties must be at least 1, not {given}")
    if not objective.l1:
        raise ValueError("with l1_ratio=0 no penalty makes every weight 0, so list the penalties")
    largest = least_l1(objective, progress) / objective.l1
    return np.asarray(largest * np.geomspace(1, SPAN, int(given)))


def least_l1(objective: Objective, progress: Progress) -> float:
    """The least L1 penalty under which every weight is 0: the steepest slope of the best constant."""
    point = objective.best([theta := objective.constant()])
    if objective.loss.is_kinked:
        point = point._replace(gradient=null_gradient(objective, progress))
    elif objective.intercept:
        assert objective.local is not None
        bare = objective.on(np.zeros((objective.summary.rows, 0))).changed(l1=0, positive=False)
        theta[-1:] = choose(bare, progress).minimize(bare, [theta[-1:]]).theta
        point = objective.at(theta)
    steepest = float(slopes(objective.changed(l1=0), point)[:-1].max(initial=0))
    return steepest or float(np.finfo(float).eps)  # where no feature helps, any penalty serves


def follow(
    objective: Objective, penalties: Array, progress: Progress, verbose: bool
) -> tuple[Array, Array, list[str | None], Array]:
    """Each penalty's θ, objective, failure and number of steps."""
    constant, count = objective.constant(), len(penalties)
    thetas, values = np.empty((count, *constant.shape)), np.empty(count)
    failures: list[str | None] = [None] * count
    steps, method, before = np.zeros(count, int), None, []
    for number, i in enumerate(np.argsort(-penalties, kind="stable").tolist()):
        penalty = float(penalties[i])
        each = objective.changed(l1=objective.l1 * penalty, l2=objective.l2 * penalty)
        progress.steps = 0
        if method is None or not penalty:  # without a penalty, another method may suit
            method = choose(each, progress)
        start = _extended(each, before, penalty) if before else constant
        theta, values[i], failures[i], may_be_collinear = method.minimize(each, [start])
        thetas[i] = shortest(each, theta) if may_be_collinear and not failures[i] else theta
        steps[i], before = progress.steps, [*before[-1:], (penalty, theta)]
        if verbose:
            print(
                f"penalty {number + 1:3} of {count}: {penalty:.3e}, objective {values[i]:.12g}, "
                f"{np.count_nonzero(theta[:-1])} weights ({progress.method}: {steps[i]} steps)",
                flush=True,
            )
    return thetas, values, failures, steps


def _extended(objective: Objective, before: list[tuple[float, Array]], penalty: float) -> Array:
    """The line through the last two optima, if they lie close enough to tell. Weights stop at 0."""
    (earlier, first), (later, second) = before[0], before[-1]
    if not earlier > later > penalty > earlier / 2:
        return second
    # A lasso's path is straight in the penalty, and others are nearer to that in its logarithm.
    reach = np.log(later / penalty) / np.log(earlier / later)
    if objective.loss.is_quadratic and objective.l1:
        reach = (later - penalty) / (earlier - later)
    theta: Array = second + min(reach, 2) * (second - first)
    if objective.has_corners:
        theta[:-1] *= theta[:-1] * second[:-1] > 0
    return theta
