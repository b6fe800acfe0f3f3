"""Newton steps, each from the cheapest model of the curvature that has kept working.

A Hessian is built when it costs no more than a few passes, or than the Hessian-vector products
since the last one. Between Hessians, conjugate gradients solve for the step, preconditioned by the
last Hessian or else by X's Gram matrix or the Hessian's diagonal. With far more rows than features
the Hessian comes from a sample of them, which grows whenever it disappoints.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from libloss.fitting._lasso import lasso_step, penalty_change
from libloss.fitting._quadratic import JITTER, Cholesky, Diagonal, Explicit, Implicit, Whitener

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective, Point
    from libloss.fitting._partition import Extra

FEW_PASSES = 8
ROWS_PER_FEATURE = 100  # in a sample, whose steps then gain about a digit each
SAMPLE_COST = 0.25  # of a pass: a smaller sample would save little
MOST_PRODUCTS = 1000  # for one step
PENALTY_EMPHASIS = 30


class Step(NamedTuple):
    direction: Array
    gain: float  # the fall along it, to first order: the square of Newton's decrement
    method: str
    is_sampled: bool = False
    is_partial: bool = False  # whether damping or a limit held it back, so that more may be gained
    unsolved: float = 0.0  # about what share of the gain an inexact solution has left


class Stepper:
    def __init__(self, objective: Objective, theta: Array, products: int = 0) -> None:
        self.objective, self.free = objective, objective.movable(theta)
        data = objective.summary
        rows = max(ROWS_PER_FEATURE * len(theta) * min(data.outputs, 2), 5000)
        self.stride = int(min(data.rows / rows, objective.hessian_cost(1) / SAMPLE_COST))
        if self.stride < 3 or data.sparse or objective.loss.is_robust:
            self.stride = 1
        # The Gram matrix times this is added to the Hessian, as by Levenberg and Marquardt. Far
        # from its minimum a robust loss has no curvature of its own.
        self.damping = data.curvature if objective.loss.is_robust else 0.0

        self.hessian: Explicit | None = None
        self.hessians = self.pooled = 0  # how many were built; how many the last one is a mean of
        self.products = products  # since the last Hessian
        self.shortfalls = 0  # steps in a row that ran out of products
        self.diagonal: Array | None = None  # of a recent Hessian, while it preconditions well
        self.last_gain, self.gain_per_norm = data.unit, np.inf

    @property
    def extra(self) -> Extra:
        """What the next step wants from the pass that gives its gradient."""
        if not self._uses_products:
            return None
        return "diagonal" if self.diagonal is None else "curvature"

    def step(self, point: Point, enough: float) -> Step:
        while True:
            try:
                if self._uses_products:
                    step = self._from_products(point, enough)
                else:
                    step = self._from_hessian(point, enough)
            except LinAlgError:
                self.diagonal = None
                if self.stride > 1 and not self._uses_products:
                    self.enlarge_sample()
                else:
                    self._damp(point)
            else:
                self.last_gain = step.gain
                return step

    def enlarge_sample(self) -> None:
        self.stride, self.pooled = self.stride // 4 if self.stride >= 12 else 1, 0

    def learn(self, step: Step, length: float) -> None:
        """Takes note of how much of the step the line search accepted."""
        if length == 1:
            self.damping /= 8
        elif step.is_sampled:
            self.enlarge_sample()
        elif length < 0.1 or self.damping:
            self.damping += step.gain * (1 / length - 1) / self._stretch(step.direction)

    @property
    def _cost(self) -> float:
        return self.objective.hessian_cost(self.stride)

    @property
    def _uses_products(self) -> bool:
        return self._cost > max(FEW_PASSES, self.products)

    def _solve(self, model: Explicit | Implicit, point: Point, enough: float, method: str) -> Step:
        if not model.diagonal.all() and point.gradient[self.free & (model.diagonal == 0)].any():
            raise LinAlgError("a parameter has a slope, but no curvature")
        if self.objective.has_corners:
            direction = lasso_step(self.objective, model, point, enough)
        else:
            direction = model.solve(point.gradient, self.free)
            direction *= -1
        gain = -float(np.vdot(point.gradient, direction))
        gain -= penalty_change(self.objective, point.theta, direction)
        if not np.isfinite(gain):
            raise LinAlgError("the step is not finite")
        is_damped = bool(self.damping) and self.damping * self._stretch(direction) > gain / 10
        return Step(direction, gain, method, is_partial=is_damped)

    # ---- From the Hessian ----

    def _from_hessian(self, point: Point, enough: float) -> Step:
        if self.hessian and not self.damping and self.last_gain < 1e7 * enough and self._cost > 1:
            # The last step was so short that its Hessian can confirm the end.
            step = self._solve(self.hessian, point, enough, "the last Hessian")
            if step.gain <= min(100 * enough, self.last_gain / 1e4):
                return step._replace(is_sampled=self.stride > 1)

        self.hessian = model = Explicit(self._build_hessian(point.theta), point.theta.shape)
        method = f"Hessian of 1 row in {self.stride}" if self.stride > 1 else "Hessian"
        step = self._solve(model, point, enough, method)._replace(is_sampled=self.stride > 1)
        if self.objective.has_corners:
            return step
        factor = model.factor(self.free)
        if factor.jitter_along(step.direction) <= max(enough / 1e4, step.gain / 100):
            return step
        if step.is_sampled:
            raise LinAlgError("the sample's Hessian is singular")
        # The step lies where the Hessian's rounding hides its curvature. Products see further: they
        # lose digits as X's condition number, and not as its square.
        return self._iterate(point, enough, model.diagonal, model.factor, 1e-3)

    def _build_hessian(self, theta: Array) -> Array:
        # Once the steps are short, all the samples estimate the same Hessian.
        is_settled = self.stride > 1 and self.last_gain < 1e-3 * self.objective.summary.unit
        last = self.hessian.matrix if self.hessian and is_settled and self.pooled else None
        self.hessian, self.hessians = None, self.hessians + 1
        if not self.objective.has_corners:  # where it cannot precondition products, they stay dear
            self.products = 0
        rows = slice(self.hessians % self.stride, None, self.stride)
        _, matrix = self.objective.hessian(theta, rows if self.stride > 1 else slice(None))

        features, outputs = theta.shape
        blocks = matrix.reshape(features, outputs, features, outputs)
        if self.damping:
            each = np.arange(outputs)
            blocks[:, each, :, each] += self.damping / self._terms * self._gram
        if self.objective.ignores_shifts:
            # The loss is flat along a shift of all the classes, and no step goes that way. Any
            # curvature there keeps the matrix regular. Only an L1 penalty prefers some shifts.
            shifted = np.arange(features)[-1 if self.objective.has_corners else 0 :]
            level = matrix.diagonal().reshape(theta.shape)[shifted].mean(axis=1) / outputs
            blocks[shifted, :, shifted, :] += level[:, None, None]

        self.pooled = 1 if last is None else self.pooled + 1
        return matrix if last is None else last + (matrix - last) / self.pooled

    # ---- From products ----

    def _from_products(self, point: Point, enough: float) -> Step:
        if point.diagonal is not None:
            self.diagonal = point.diagonal
        elif self.diagonal is None:
            self.diagonal = self.objective.at(point.theta, "diagonal").diagonal
        assert self.diagonal is not None
        diagonal = abs(self.diagonal)
        if self.damping:
            diagonal += self.damping / self._terms * self._squares
        factor, unit = self._preconditioner(diagonal), self.objective.summary.unit

        # Solve as closely as the quadratic model is right, but not past the goal.
        if self.objective.has_corners:
            tolerance = np.clip(abs(self.last_gain / unit) ** 0.25, 0.03, 0.3)
            step = self._iterate(point, enough, diagonal, factor, tolerance)
        else:
            whitener = factor(self.free)
            norm = np.linalg.norm(whitener.whiten(point.gradient)) ** 2 or np.finfo(float).tiny
            gain = min(norm * self.gain_per_norm, self.last_gain) or np.finfo(float).tiny
            tolerance = np.clip(max(gain / unit, 0.25 * enough / gain) ** 0.5, 1e-3, 0.2)
            step = self._iterate(point, enough, diagonal, lambda _: whitener, tolerance)
            self.gain_per_norm = step.gain / norm
        return step

    def _iterate(
        self,
        point: Point,
        enough: float,
        diagonal: Array,
        factor: Callable[[Array], Whitener],
        tolerance: float,
    ) -> Step:
        damping = self.damping / self._terms * self._squares if self.damping else None

        def product(direction: Array) -> Array:
            result = self.objective.product(point.theta, direction)
            return result if damping is None else result + damping * direction

        limit = int(np.clip(self._cost, 30, MOST_PRODUCTS))
        model = Implicit(product, diagonal, factor, tolerance, limit)
        step = self._solve(model, point, enough, "")
        self.products += model.products + 1
        self.shortfalls = self.shortfalls + 1 if model.products >= MOST_PRODUCTS else 0
        if model.products > FEW_PASSES or not self.objective.is_penalised:
            self.diagonal = None
        return step._replace(
            method=f"{model.products} products",
            is_partial=step.is_partial or model.fell_short,
            unsolved=tolerance**2,
        )

    def _preconditioner(self, diagonal: Array) -> Callable[[Array], Whitener]:
        objective, l2 = self.objective, self.objective.setup.l2
        if not objective.has_corners:
            if self.hessian and not self.damping:
                return self.hessian.factor
            if objective.summary.outputs > 1 and objective.gram_cost() < 5 * FEW_PASSES:
                # As if every row and output had the mean curvature.
                matrix = diagonal[-1].mean() * self._gram
                least = diagonal.mean(axis=1) / 10
                np.fill_diagonal(matrix, np.maximum(matrix.diagonal() + l2, least))
                return partial(Cholesky, matrix)
            if objective.ignores_shifts:  # with one scale for all classes, no step shifts them
                diagonal = diagonal.mean(axis=1, keepdims=True)
        # With few rows for its features, most of the Hessian's eigenvalues are the penalty's. A
        # preconditioner that is nearer to the penalty keeps them together.
        diagonal = diagonal.copy()
        diagonal[:-1] += PENALTY_EMPHASIS * l2
        return partial(Diagonal, diagonal)

    # ---- Damping, by X's own second moments ----

    def _damp(self, point: Point) -> None:
        """Enough damping makes any Hessian positive definite, if the squares of X are numbers."""
        usual, squares = self.objective.summary.curvature, self._squares[:, 0]
        self.damping = max(8 * self.damping, 1e-4 * usual)
        vanishes = (squares == 0) & point.gradient.any(axis=1) & (not self.objective.setup.l2)
        if (lost := np.flatnonzero(vanishes | ~np.isfinite(squares))).size:
            columns = self.objective.setup.columns
            column = lost[0] if columns is None else columns[lost[0]]
            raise ValueError(f"X[:, {column}] is too large or too small for float64 to square")
        if not self.damping < 1e100 * usual:
            raise ValueError(f"the curvature of the {self.objective.loss.name} loss is not finite")

    def _stretch(self, direction: Array) -> float:
        """The mean square of the change in the scores, as the damping measures it."""
        if self._uses_products:
            moved = self._squares * direction
        else:
            moved = self._gram @ direction + JITTER * self._gram.diagonal()[:, None] * direction
        return max(float(np.vdot(direction, moved)) / self._terms, np.finfo(float).tiny)

    @property
    def _terms(self) -> int:
        """How many terms of the mean a row has."""
        return 1 if self.objective.loss.is_softmax else self.objective.summary.outputs

    @cached_property
    def _gram(self) -> Array:
        return self.objective.gram()

    @cached_property
    def _squares(self) -> Array:
        return self.objective.gram(diagonal=True)
