"""Fits at a sequence of penalties, from the largest down. Each starts where the last two point to,
and the method keeps its Hessian, its working set or its slopes."""

import math
from typing import Any

import numpy as np

from libloss._convert import Array, to_values
from libloss.fitting._gram_path import on_gram
from libloss.fitting._interior import best_constant
from libloss.fitting._methods import choose
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Method, Outcome, Progress, slopes
from libloss.fitting._screening import Screened, can_screen

SPAN = 1e-3  # the last penalty over the first, as in scikit-learn's paths
MOST_REACH = 2  # times the distance between two optima, beyond which their line is a poor guess


def listed(given: Any) -> Array:
    penalties = np.array(to_values(given, "penalties"), float)
    if not (
        penalties.ndim == 1 and penalties.size and 0 <= penalties.min() <= penalties.max() < np.inf
    ):
        raise ValueError("penalties must be their number, or a list of finite numbers from 0 up")
    return penalties


def spaced(objective: Objective, count: int, progress: Progress) -> tuple[Array, Outcome]:
    """The penalties, and the optimum at the first. That is the best constant model, and its
    steepest slope is the least L1 penalty that holds every weight at 0."""
    if count < 1:
        raise ValueError(f"penalties must be at least 1, not {count}")
    if not objective.l1:
        raise ValueError("with l1_ratio=0 no penalty makes every weight 0, so list the penalties")
    bare = objective.on(np.zeros((objective.summary.rows, 0))).changed(l1=0, l2=0, positive=False)
    theta, row_slopes, failure = objective.constant(), None, None
    if objective.loss.is_kinked:
        theta[-1:], failure, row_slopes = best_constant(bare, progress)
    elif objective.intercept:
        theta[-1:], _, failure, _ = choose(bare, progress).minimize(bare, [theta[-1:]])
    point = objective.best([theta])
    if row_slopes is not None:
        point = point._replace(gradient=objective.rows.transposed(objective.setup, row_slopes))
    steepest = float(slopes(objective.changed(l1=0), point)[:-1].max(initial=0))
    largest = (steepest or np.finfo(float).eps) / objective.l1  # if no feature helps, any serves
    return largest * np.geomspace(1, SPAN, count), Outcome(theta, point.value, failure)


def follow(
    objective: Objective, penalties: Array, first: Outcome | None, progress: Progress, verbose: bool
) -> tuple[Array, Array, list[str | None], Array]:
    """Each penalty's θ, objective, failure and number of steps. The objective's own penalties are
    those for p = 1."""
    constant, count = objective.constant(), len(penalties)
    thetas, values = np.zeros((count, *constant.shape)), np.empty(count)
    failures: list[str | None] = [None] * count
    steps, order = np.ones(count, int), np.argsort(-penalties, kind="stable")

    def show(start: int, stop: int, method: str) -> None:
        for number, i in enumerate(order[start:stop], start + 1) if verbose else ():
            print(
                f"penalty {number:3} of {count}: {penalties[i]:.3e}, objective {values[i]:.12g}, "
                f"{np.count_nonzero(thetas[i, :-1])} weights ({method}: {steps[i]} steps)",
                flush=True,
            )

    done, is_lasso = 0, objective.loss.is_quadratic and objective.l1 and constant.shape[1] == 1
    if first:
        done, (thetas[0], values[0], failures[0], _) = 1, first
        show(0, 1, "a constant")
    if is_lasso and progress.max_iter:
        for chosen, stretch, found in on_gram(objective, penalties[order[done:]], progress.tol):
            start, done = done, done + len(stretch)
            thetas[order[start:done, None], chosen, 0], values[order[start:done]] = stretch, found
            show(start, done, "coordinate descent on XᵀX")

    method: Method | None = None
    for number, i in enumerate(order.tolist()[done:], done):
        penalty, progress.steps = float(penalties[i]), 0
        each = objective.changed(l1=objective.l1 * penalty, l2=objective.l2 * penalty)
        if method is None or not penalty:  # without a penalty, another method may suit
            method = Screened(each, progress) if can_screen(each) else choose(each, progress)
        before = [(penalties[j], thetas[j]) for j in order[max(number - 2, 0) : number]]
        guess = _extended(each, before, penalty) if before else constant
        thetas[i], values[i], failures[i], _ = method.minimize(each, [guess])
        steps[i] = progress.steps
        show(number, number + 1, progress.method)
    return thetas, values, failures, steps


def _extended(objective: Objective, before: list[tuple[float, Array]], penalty: float) -> Array:
    """The line through the last two optima, if they lie close enough to tell. Weights stop at 0."""
    (earlier, first), (later, second) = before[0], before[-1]
    if not earlier > later > penalty > earlier / 2:
        return second
    # A lasso's path is straight in the penalty, and others are nearer to that in its logarithm.
    reach = math.log(later / penalty) / math.log(earlier / later)
    if objective.loss.is_quadratic and objective.l1:
        reach = (later - penalty) / (earlier - later)
    theta: Array = second + min(reach, MOST_REACH) * (second - first)
    if objective.has_corners:
        theta[:-1] *= theta[:-1] * second[:-1] > 0
    return theta
