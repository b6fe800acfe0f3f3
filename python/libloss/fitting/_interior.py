"""An interior-point method for losses with a kink: Frisch and Newton's, with Mehrotra's corrector.

A row's loss is max(low r, high r) of its residual r = above - below, whose parts are positive. Its
slope lies between low and high. At the optimum, above (high - slope) and below (slope - low) are 0;
the method takes all those products there together. An L1 penalty is one more row for each weight.
"""

import numpy as np
from numpy.linalg import LinAlgError

from libloss._convert import Array
from libloss.fitting._costs import may_be_dense
from libloss.fitting._kinks import Kinks, kinks_of
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import ROUNDING, TOL, Outcome, Progress, slopes
from libloss.fitting._quadratic import JITTER, Matrix
from libloss.fitting._stacks import Stack, Whitened

LARGEST_SYSTEM = 10_000  # features at a time: 800 MB
MANY_FEATURES = 200  # features, past which an L1 fit works on those that matter
INSIDE = 0.9995  # of the way to the boundary
FIRST_INSET = 200  # the slopes start 1 / this of their range from its ends, or steps would be short
NEAR = 1e-8  # of the objective. With a gap so small, the rows that lie on their kinks stand out
NEAR_IF_CURVED = 1e-11  # under L2 the optimum is no vertex, and is only as close as √gap
CLOSEST = 1e-15  # of the objective. A smaller gap is lost in its rounding
# Tried in turn. Near the end the rows' weights differ so much that any jitter slows the steps.
JITTERS = 1e-15, JITTER, 1e-11, 1e-8
VERTEX_JITTER = NEAR / 100  # the rows on their kinks may be too few to fix every parameter
WEAK = 1e-5  # a pivot of AᵀA, below which the rows' weights may take it under the rounding


class InteriorPoint:
    def __init__(self, objective: Objective, progress: Progress) -> None:
        self.progress = progress

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        """It has no use for a start, since it begins far from every kink."""
        constant = objective.best([objective.constant()]).theta
        theta, failure, first, most = np.zeros(constant.shape), None, self.progress.steps, 0
        for k, kinks in enumerate(kinks_of(objective)):
            self.progress.steps = first
            theta[:, k : k + 1], failed = self._of_one_output(kinks, constant[:, k : k + 1])
            failure, most = failure or failed, max(most, self.progress.steps)
        self.progress.steps = most
        return Outcome(theta, objective.at(theta).value, failure)

    def _of_one_output(self, kinks: Kinks, theta: Array) -> tuple[Array, str | None]:
        objective = kinks.objective
        if not objective.has_corners or objective.summary.features <= MANY_FEATURES:
            return _Path(kinks, self.progress).follow(theta)[:2]
        chosen, theta = np.zeros(len(theta), bool), theta.copy()
        chosen[-1] = True
        row_slopes = np.where(kinks.residuals(theta) > 0, kinks.high, kinks.low)
        scale = np.sqrt(objective.usual_diagonal()[:, 0]) + np.finfo(float).tiny
        enough = self.progress.tol * objective.summary.unit**0.5
        is_first = True
        while True:
            wishes = slopes(objective, kinks.point(theta, 0, row_slopes))[:, 0] / scale
            wishes[chosen] = 0
            if not (is_first or (wishes > enough).any()):
                return theta, None
            is_first = False
            wanting = np.argsort(-wishes)[: max(np.count_nonzero(chosen), MANY_FEATURES // 2)]
            chosen[wanting[wishes[wanting] > 0]] = True
            part = kinks._replace(objective=objective.restricted(np.flatnonzero(chosen[:-1])))
            theta[chosen], failure, row_slopes = _Path(part, self.progress).follow(theta[chosen])
            if failure:
                return theta, failure


def best_constant(bare: Objective, progress: Progress) -> tuple[Array, str | None, Array]:
    """For an objective without features: θ, why it is no optimum, and slopes that balance there."""
    found = []
    for kinks, constant in zip(kinks_of(bare), bare.constant().T, strict=True):
        progress.steps = 0
        found.append(_Path(kinks, progress).follow(constant[:, None]))
    thetas, failures, row_slopes = zip(*found, strict=True)
    return np.hstack(thetas), next(filter(None, failures), None), np.column_stack(row_slopes)


class _Path:
    """The central path of one output's problem. Its vectors hold the rows that have weight, and
    then the penalty's."""

    def __init__(self, kinks: Kinks, progress: Progress) -> None:
        self.kinks, self.progress = kinks, progress
        objective = self.objective = kinks.objective
        if objective.summary.features > LARGEST_SYSTEM:
            raise ValueError(
                f"an exact fit of the {objective.loss.name} loss takes up to {LARGEST_SYSTEM} "
                f"features at a time, not {objective.summary.features}; a larger l1 needs fewer"
            )
        counts = kinks.low < kinks.high
        self.stack = stack = Stack(objective, counts)
        self.matrix: Stack | Whitened = stack
        self.jitters: tuple[float, ...] = JITTERS[1:]
        self.knot, self.low, self.high = (x[stack.counted] for x in kinks[1:])
        if objective.has_corners:
            # No gradient by a weight's row is steeper than `most`.
            most = 2 * np.sqrt(len(counts) * np.square(self.high - self.low).sum())
            bound = np.minimum(objective.l1 / stack.sizes, most)
            self.low = np.append(self.low, -bound - most * objective.positive)
            self.high = np.append(self.high, bound)

    def follow(self, theta: Array) -> tuple[Array, str | None, Array]:
        """The optimum, why it is none, and the rows' slopes there."""
        objective, progress = self.objective, self.progress
        width = self.high - self.low
        # The slopes start at 0, where they balance, unless that is too near an end.
        slope = np.clip(0, self.low + width / FIRST_INSET, self.high - width / FIRST_INSET)
        point = self._least_squares(theta, width)
        residual, matrix = self._residuals(point), self.matrix
        under, over = self.high - slope, slope - self.low
        spread = float(abs(residual) @ width / width.sum()) or objective.summary.unit
        above, below = np.maximum(residual, 0) + spread, np.maximum(-residual, 0) + spread
        last_ratio = np.ones(len(width))
        while True:
            theta = matrix.parameters(point)
            gap = float(above @ under + below @ over)
            value = float(np.maximum(self.low * residual, self.high * residual).sum())
            value += objective.l2 * float(np.vdot(theta[:-1], theta[:-1])) / 2
            size = objective.resolution(value, 1) if objective.loss.is_margin else value
            size += objective.summary.noise / NEAR
            # Tapia's indicator: on a kink the residual vanishes, and elsewhere the slope's room.
            ratio = (above + below) / np.minimum(under, over)
            on_kink, last_ratio = ratio < last_ratio, ratio
            if gap <= (NEAR_IF_CURVED if objective.l2 else NEAR) * size:
                row_slopes = self.stack.spread(self.low + over)
                zeros = np.flatnonzero(on_kink[self.stack.rows :])
                near = objective.allowed(theta).copy()
                near[zeros] = 0
                for candidate in self._vertex(near, on_kink, zeros), near:
                    if self._is_exact(candidate, value + NEAR * size, row_slopes):
                        return candidate, None, row_slopes
            if progress.is_spent or not gap > CLOSEST * size:
                row_slopes = self.stack.spread(self.low + over)
                theta = objective.allowed(theta)
                passes = self.kinks.violation(theta, row_slopes, max(progress.tol, TOL)) <= 1
                failure = progress.limit if progress.is_spent else ROUNDING
                return theta, None if passes else failure, row_slopes

            # The slopes change by stiffness (the scores' change + the pull of the products' aim).
            by_under, by_over = above / under, below / over
            stiffness = 1 / (by_under + by_over)
            model, force = self._system(point, stiffness, residual + (self.low + over) / stiffness)
            change = stiffness * (matrix.scores(-model.divide(force)) + residual)
            rise, fall = change / under, change / over
            # That step aims at products of 0. How far it gets sets the aim of the real one.
            dual = 1 / max(rise.max(), -fall.min(), 1)
            primal = 1 / max(1 - rise.min(), 1 + fall.max(), 1)
            d_above, d_below = above * (rise - 1), below * (-1 - fall)
            second = float(change @ (d_below - d_above))
            reached = gap + primal * float(d_above @ under + d_below @ over)
            reached += dual * float(change @ (below - above)) + primal * dual * second
            aim = max(reached / gap, 0) ** 3 * gap / (2 * len(width))
            to_above, to_below = aim / under + d_above * rise, aim / over - d_below * fall

            pull = to_below - to_above
            step = -model.divide(force + matrix.transposed(stiffness * pull))
            moved = matrix.scores(step)
            change = stiffness * (moved + residual + pull)
            d_above = to_above - above + by_under * change
            d_below = to_below - below - by_over * change
            dual = INSIDE / max((change / under).max(), -(change / over).min(), INSIDE)
            primal = INSIDE / max(-(d_above / above).min(), -(d_below / below).min(), INSIDE)
            if objective.l2:  # which ties the weights to the slopes
                primal = dual = min(primal, dual)
            point, residual = point + primal * step, residual + primal * moved
            above += primal * d_above
            below += primal * d_below
            change *= dual
            under -= change
            over += change
            how = "features" if matrix is self.stack else "features, whitened"
            progress.count(objective, value, gap, f"{len(theta) - 1} {how}")

    def _vertex(self, theta: Array, on_kink: Array, zeros: Array) -> Array:
        """The nearest parameters that put these rows on their kinks, and keep these zeros."""
        theta = theta.copy()
        weight, model = self.stack.spread(1.0 * on_kink), None
        for _ in range(2):
            residuals = self.kinks.residuals(theta)
            r = self.stack.part.sums(self.stack.setup, residuals, weight, hessian=not model)
            if model is None:
                matrix = r.hessian
                matrix[zeros], matrix[:, zeros] = 0, 0
                model = Matrix(matrix, theta.shape, self.objective.intercept, VERTEX_JITTER)
            theta -= model.divide(np.append(r.grad_weight, r.grad_bias)[:, None])
        return self.objective.allowed(theta)

    def _is_exact(self, vertex: Array, most: float, row_slopes: Array) -> bool:
        kinks, tol = self.kinks, max(self.progress.tol, TOL)
        is_lower = kinks.value(vertex, kinks.residuals(vertex)) <= most + kinks.rounding(vertex)
        return is_lower and kinks.violation(vertex, row_slopes, tol) <= 1

    def _least_squares(self, theta: Array, width: Array) -> Array:
        """The first point. It whitens the matrix if that needs it."""
        objective, rows, residual = self.objective, self.stack.rows, self._residuals(theta)
        typical = (np.mean(abs(residual[:rows])) + objective.summary.noise) or 1
        weight = width**2 / (width[:rows].mean() * typical)  # as in the middle of the path
        model, force = self._system(theta, weight, residual)
        if model.least_pivot < WEAK and may_be_dense(objective):
            self.matrix = Whitened(self.stack, weight)
            theta = np.zeros((self.matrix.basis.shape[1], 1))
            model, force = self._system(theta, weight, self._residuals(theta))
        if model.least_pivot >= WEAK:
            self.jitters = JITTERS
        return np.asarray(theta - model.divide(force))

    def _system(self, point: Array, weight: Array, by_row: Array) -> tuple[Matrix, Array]:
        hessian, force = self.matrix.system(point, weight, by_row)
        for jitter in self.jitters:
            model = Matrix(hessian, point.shape, self.matrix.intercept, jitter)
            try:
                model.divide(force)
            except LinAlgError:
                continue
            return model, force
        raise ValueError("X is too large or too small for float64 to square")

    def _residuals(self, point: Array) -> Array:
        residual = self.matrix.scores(point)
        residual[: self.stack.rows] -= self.knot
        return residual
