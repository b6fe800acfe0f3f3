"""A lasso's path from XᵀX, which gives the gradient of all the rows without a pass over them.

Of many features it takes those that have weights or are near to wanting them. Another's gradient
changes by at most its size times that of the change in the scores, which spares most passes too.
"""

from collections.abc import Iterator

import numpy as np

from libloss import _core
from libloss._convert import Array
from libloss.fitting._coordinates import MOST_PASSES, SOLVED, matrix_model
from libloss.fitting._costs import SMALL_MATRIX, gram_cost
from libloss.fitting._objective import Objective
from libloss.fitting._quadratic import diagonal_of

PASSES_PER_PENALTY = 3  # that a path without XᵀX takes
FEW_FEATURES = 500  # up to which all of a tall X's take part
CANDIDATES = 200  # features without a weight that take part, at least
STRETCH = 8  # penalties between the checks of the other features
CANCELLATION = 1e6  # of the objective's terms over itself, up to which it keeps ten digits


def on_gram(
    objective: Objective, penalties: Array, tol: float
) -> Iterator[tuple[Array, Array, Array]]:
    """For stretches of the falling penalties: the parameters that take part, their values, and the
    objective's. It stops early where XᵀX would be too large or too rounded."""
    data, smooth = objective.summary, objective.changed(l1=0, l2=0)
    penalties = penalties[penalties > 0]
    if data.features <= min(max(data.rows, CANDIDATES), FEW_FEATURES):
        if gram_cost(smooth) < PASSES_PER_PENALTY * len(penalties):
            gram, everything = _Gram(objective, smooth, tol), np.arange(data.features + 1)
            yield everything, *gram.solve(smooth.constant()[:, 0], penalties)
        return

    others, is_stuck = _Others(smooth), False
    while len(penalties):
        chosen = others.choose(objective.l1 * penalties[:STRETCH][-1], grow=is_stuck)
        if len(chosen) ** 2 > max(2 * data.entries, SMALL_MATRIX):
            return
        gram, count = _Gram(objective, smooth.restricted(chosen[:-1]), tol), STRETCH
        while count == STRETCH and len(penalties):
            thetas, values = gram.solve(others.theta, penalties[:STRETCH])
            if not len(values):
                return
            count = 0
            for theta, value, penalty in zip(thetas, values, penalties, strict=False):
                enough = objective.resolution(value, tol)
                if not others.stay_out(theta, gram.matrix, objective.l1 * penalty, enough):
                    break
                count += 1
            yield chosen, thetas[:count], values[:count]
            penalties, is_stuck = penalties[count:], count == 0


class _Gram:
    def __init__(self, objective: Objective, smooth: Objective, tol: float) -> None:
        """`smooth` is the objective without its penalties, perhaps of fewer features."""
        self.objective, self.tol = objective, tol
        self.origin = smooth.best([smooth.constant()], "hessian")
        assert self.origin.hessian is not None
        self.matrix = self.origin.hessian

    def solve(self, start: Array, penalties: Array) -> tuple[Array, Array]:
        """θ and the objective, for as many of the penalties as it can. The solver's last sweep is
        the test of optimality."""
        objective, origin, gram = self.objective, self.origin, self.matrix
        constant, slope = origin.theta[:, 0], origin.gradient[:, 0]
        hessian, weights = gram.copy() if objective.l2 else gram, len(start) - 1
        diagonal, squares = diagonal_of(hessian)[:-1], gram.diagonal()[:-1]
        model, size = matrix_model(hessian), weights + objective.intercept
        limits = objective.resolution(origin.value / CANCELLATION, self.tol), 0, MOST_PASSES
        moves, last = np.zeros((len(penalties), len(start))), start - constant
        for count, (penalty, move) in enumerate(zip(penalties.tolist(), moves, strict=True)):
            if objective.l2:
                np.add(squares, objective.l2 * penalty, diagonal)
            gradient, l1 = hessian.dot(last) + slope, objective.l1 * penalty
            problem = size, weights, gradient, last, move, l1, objective.positive
            if _core.solve_lasso(problem, model, limits)[0] != SOLVED:
                moves = moves[:count]
                break
            last = np.add(move, last, move)

        w = moves[:, :-1]
        norms = objective.l1 * abs(w).sum(axis=1) + objective.l2 * (w * w).sum(axis=1) / 2
        values = origin.value + ((moves @ gram / 2 + slope) * moves).sum(axis=1)
        values += penalties[: len(moves)] * norms
        terms = origin.value + (abs(moves) @ np.sqrt(gram.diagonal())) ** 2
        count = int(np.append(terms < CANCELLATION * values, False).argmin())
        return moves[:count] + constant, values[:count]


class _Others:
    """The features that take no part, as the last pass saw them. `theta`, the last optimum, and
    `seen`, where that pass was, hold the chosen parameters alone."""

    seen: Array
    pulls: Array  # each feature's steepest slope there
    wanting: Array  # the features that failed the test there

    def __init__(self, smooth: Objective) -> None:
        self.smooth, self.chosen = smooth, np.array([smooth.summary.features])
        self.sizes = np.sqrt(smooth.usual_diagonal()[:-1, 0]) + np.finfo(float).tiny
        self.theta = smooth.constant()[-1]
        self._look(self.theta)

    def choose(self, l1: float, grow: bool) -> Array:
        """Those in use and those nearest to wanting a weight. To `grow` is to drop none."""
        kept = self.chosen[:-1][((self.theta != 0) | (self.seen != 0) | grow)[:-1]]
        count = min(len(kept) + max(len(kept) // 2, CANDIDATES), len(self.sizes))
        distances = (l1 - self.pulls) / self.sizes
        distances[self.wanting], distances[kept] = -np.finfo(float).max, -np.inf
        chosen = np.append(np.sort(np.argpartition(distances, count - 1)[:count]), len(distances))
        self.theta, self.seen = (self._whole(x)[chosen, 0] for x in (self.theta, self.seen))
        self.chosen = chosen
        return chosen

    def stay_out(self, theta: Array, gram: Array, l1: float, enough: float) -> bool:
        """Whether they all pass the test of optimality at θ."""
        move = theta - self.seen
        if self._over(l1, abs(move @ gram @ move) ** 0.5 - enough**0.5).size:
            self._look(theta)
            self.wanting = self._over(l1, -(enough**0.5))
            if self.wanting.size:
                return False
        self.theta = theta
        return True

    def _over(self, l1: float, reach: float) -> Array:
        is_over = self.pulls + reach * self.sizes > l1
        is_over[self.chosen[:-1]] = False
        return np.flatnonzero(is_over)

    def _look(self, theta: Array) -> None:
        gradient = self.smooth.best([self._whole(theta)]).gradient[:-1, 0]
        self.seen, self.pulls = theta, -gradient if self.smooth.positive else abs(gradient)
        self.wanting = np.zeros(0, int)

    def _whole(self, theta: Array) -> Array:
        whole = np.zeros((len(self.sizes) + 1, 1))
        whole[self.chosen, 0] = theta
        return whole
