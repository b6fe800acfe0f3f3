"""Fits at a sequence of penalties, from the largest down. Each starts where the last two point to,
and the method keeps its Hessian, its working set or its slopes."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss._convert import to_values
from libloss.fitting._gram_path import on_gram
from libloss.fitting._interior import null_gradient
from libloss.fitting._methods import choose
from libloss.fitting._optimality import slopes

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
    thetas, values = np.zeros((count, *constant.shape)), np.empty(count)
    failures: list[str | None] = [None] * count
    steps, order = np.ones(count, int), np.argsort(-penalties, kind="stable")

    def show(first: int, stop: int, method: str) -> None:
        for number, i in enumerate(order[first:stop], first + 1) if verbose else ():
            print(
                f"penalty {number:3} of {count}: {penalties[i]:.3e}, objective {values[i]:.12g}, "
                f"{np.count_nonzero(thetas[i, :-1])} weights ({method}: {steps[i]} steps)",
                flush=True,
            )

    done, is_lasso = 0, objective.loss.is_quadratic and objective.l1 and constant.shape[1] == 1
    if is_lasso and progress.max_iter:
        for chosen, stretch, its_values in on_gram(objective, penalties[order], progress.tol):
            first, done = done, done + len(stretch)
            thetas[order[first:done, None], chosen, 0] = stretch
            values[order[first:done]] = its_values
            show(first, done, "coordinate descent on XᵀX")

    method = None
    for number, i in enumerate(order.tolist()[done:], done):
        penalty, progress.steps = float(penalties[i]), 0
        each = objective.changed(l1=objective.l1 * penalty, l2=objective.l2 * penalty)
        if method is None or not penalty:  # without a penalty, another method may suit
            method = choose(each, progress)
        before = [(penalties[j], thetas[j]) for j in order[max(number - 2, 0) : number]]
        start = _extended(each, before, penalty) if before else constant
        thetas[i], values[i], failures[i], _ = method.minimize(each, [start])
        steps[i] = progress.steps
        show(number, number + 1, progress.method)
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
