"""The step that minimises a quadratic model plus an L1 penalty, or within non-negative weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from libloss import _core
from libloss._activations import softmax
from libloss._convert import Array
from libloss.fitting._design import NO_LINES
from libloss.fitting._objective import Objective, Point
from libloss.fitting._quadratic import Operator

SOLVED, UNFINISHED, INDEFINITE = range(3)  # the C solvers' statuses
MOST_PASSES = 1000  # for one step


class Solution(NamedTuple):
    step: Array
    gain: float  # the fall along it, to first order
    is_solved: bool  # whether it leaves under `enough`, or that `share` of its gain
    passes: int


def penalty_change(objective: Objective, theta: Array, step: Array) -> float:
    if not objective.l1:
        return 0.0
    start, step = theta[:-1], step[:-1]
    end = start + step
    # Where the sign stays, no digits of a small step are lost.
    change = np.where(start * end > 0, np.sign(start) * step, abs(end) - abs(start))
    return objective.l1 * float(change.sum())


def on_matrix(
    objective: Objective, point: Point, hessian: Array, enough: float, share: float
) -> Solution:
    return _descend(objective, point, matrix_model(hessian), enough, share)


def matrix_model(hessian: Array) -> tuple[Any, ...]:
    return np.ascontiguousarray(hessian), len(hessian), NO_LINES, 1, None, None, None, 0.0


def reads_columns(objective: Objective) -> bool:
    """Whether `on_columns` can model the loss: its rows lie here, and their Hessians are simple."""
    return objective.is_local and (not objective.loss.is_softmax or is_plain(objective))


def is_plain(objective: Objective) -> bool:
    """Whether a row's slopes are mass softmax(z) - target, or the same with a sigmoid."""
    shaping = "softcap", "temperature", "z_loss", "entropy_weight"
    names = "softmax_cross_entropy", "binary_cross_entropy_with_logits"
    loss = objective.loss
    return loss.entry.name in names and all(loss.options.get(name) is None for name in shaping)


def masses_and_targets(objective: Objective) -> tuple[Array, Array]:
    """Those of a plain loss, from its derivatives where all the scores are 0."""
    data = objective.summary
    at_zero = objective.rows.by_row(objective.setup, np.zeros((data.rows, data.outputs)))
    share = 1 / max(data.outputs, 2)
    mass = at_zero.hess[:, 0] / (share * (1 - share))
    return mass, share * mass[:, None] - at_zero.grad


def on_columns(
    objective: Objective, point: Point, damping: float, enough: float, share: float
) -> Solution:
    """`damping` is added to the curvature of the mean by each output's scores."""
    part, setup = objective.rows, objective.setup
    probability = None
    if objective.loss.is_softmax:
        probability = np.ascontiguousarray(softmax(part.kept_scores(setup, point.theta)).T)
        curvature = masses_and_targets(objective)[0] * probability
    else:
        curvature = np.ascontiguousarray(part.rows_at(setup, point.theta).hess.T)
    if damping:
        weights = part.row_weights()
        extra = damping / objective.summary.weight * (1 if weights is None else weights)
        if probability is not None:  # c pᵀ stays as it is, if the softmax is nearly certain
            probability = probability * curvature / (curvature + extra + np.finfo(float).tiny)
        curvature = curvature + extra
    columns, outputs = part.design(setup).column_lines, objective.summary.outputs
    diagonal = curvature if probability is None else curvature * (1 - probability)
    model = None, 0, columns, outputs, curvature, probability, diagonal, objective.l2
    return _descend(objective, point, model, enough, share)


def _descend(
    objective: Objective, point: Point, model: Any, enough: float, share: float
) -> Solution:
    theta, step = np.ascontiguousarray(point.theta), np.zeros(point.theta.shape)
    weights = theta.size - theta.shape[1]
    size = theta.size if objective.intercept else weights
    problem = size, weights, point.gradient, theta, step, objective.l1, objective.positive
    status, passes, gain = _core.solve_lasso(problem, model, (enough, share, MOST_PASSES))
    if status == INDEFINITE:
        raise LinAlgError("the Hessian is not positive definite")
    return Solution(step, gain, status == SOLVED, passes)


def on_products(
    objective: Objective,
    point: Point,
    product: Operator,
    diagonal: Array,
    enough: float,
    share: float,
) -> Solution:
    """By accelerated proximal gradients, where nothing but products can be had."""
    scale = np.divide(1, diagonal, np.zeros(point.theta.shape), where=diagonal > 0)
    scale[-1] *= objective.intercept
    x = ahead = point.theta
    slope = slope_ahead = point.gradient
    total, momentum = 0.0, 0
    for count in range(1, MOST_PASSES + 1):
        new = ahead - scale * slope_ahead
        new[:-1] -= np.clip(new[:-1], -objective.l1 * scale[:-1], objective.l1 * scale[:-1])
        new = objective.allowed(new)
        new_slope, move = point.gradient + product(new - point.theta), new - ahead
        expected = float(np.divide(move * move, scale, np.zeros(move.shape), where=scale > 0).sum())
        if np.vdot(move, new_slope - slope_ahead) > expected:
            scale /= 2
            continue
        fall = -float(np.vdot(new - x, slope + new_slope)) / 2 - penalty_change(
            objective, x, new - x
        )
        total += fall
        if expected * count <= max(enough, share * total):
            x = new
            break
        momentum = momentum + 1 if fall > 0 else 0
        pace = momentum / (momentum + 3)
        ahead, slope_ahead = new + pace * (new - x), new_slope + pace * (new_slope - slope)
        x, slope = new, new_slope
    step = x - point.theta
    gain = -float(np.vdot(point.gradient, step)) - penalty_change(objective, point.theta, step)
    return Solution(step, gain, count < MOST_PASSES, count)
