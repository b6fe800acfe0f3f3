"""Newton steps, each from the cheapest model of the curvature that has kept working.

A Hessian is built when it costs no more than a few passes, or than the passes that steps without
one have taken. With far more rows than features it comes from a sample of them, which grows
whenever it disappoints. Between Hessians, conjugate gradients solve for the step, or under an L1
penalty coordinate descent on X's columns.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from libloss._convert import Array
from libloss.fitting import _coordinates
from libloss.fitting._coordinates import Solution
from libloss.fitting._costs import gram_cost, hessian_cost
from libloss.fitting._objective import Objective, Point
from libloss.fitting._optimality import fineness
from libloss.fitting._partition import Extra
from libloss.fitting._quadratic import (
    JITTER,
    Matrix,
    Operator,
    by_diagonal,
    conjugate_gradients,
    diagonal_of,
)

FEW_PASSES = 12  # that a step without a Hessian takes at least
WHOLE_FIT = 100  # passes, about, without a Hessian. One that serves the whole fit may cost as many
LEAST_PRODUCTS, MOST_PRODUCTS = 30, 1000  # for one step; between them, as many as a Hessian costs

ROWS_PER_FEATURE = 100  # in a sample, whose steps then gain about a digit each
LEAST_SAMPLE = 5000  # rows, so that the sample for a few features is not noisy
LEAST_STRIDE = 3  # a sample of more than one row in so many would save little
SAMPLE_GROWTH = 4  # which halves a sample's error
SAMPLE_COST = 0.25  # of a pass: a smaller sample would save little
SETTLED = 1e-3  # of the loss's scale. After a gain so small, the Hessian hardly changes
REUSE_COST = 2  # passes. A cheaper Hessian is made anew for every step
GOOD_PACE = 1e-2  # an old Hessian serves while each step leaves this share of the last one's gain

LOOSEST, TIGHTEST = 0.04, 1e-6  # the share of a step's gain that an iteration may leave
# These divide `enough`, so that what a solver leaves cannot decide the test of convergence. Sweeps
# over a Hessian go further, since they need no pass.
ITERATION_SAFETY, SWEEP_SAFETY = 4, 100
JITTER_IN_ENOUGH, JITTER_IN_GAIN = 1e4, 100  # jitter that is so many times smaller does no harm
# A diagonal preconditioner gains up to this many times l2, to keep the penalty's eigenvalues close.
PENALTY_EMPHASIS = 30
MOST_UNDERRATED = 10  # times. XᵀX may miss a feature's curvature, and would then overshoot along it

DAMPING_FACTOR = 8  # by which it falls after a whole step, and rises if there is no step
# Of the usual curvature: the least after a line search fails, and after a model of the curvature
# does. The most is far beyond what any finite Hessian needs.
SEARCH_DAMPING, MODEL_DAMPING, MOST_DAMPING = 1e-8, 1e-4, 1e100
SHORT_STEP = 0.1  # of its length. A step that is cut to less shows that damping must start
SLIGHT_DAMPING = 10  # times less than a step's gain, up to which it has not held the step back


class Step(NamedTuple):
    direction: Array
    gain: float  # the fall along it, to first order: the square of Newton's decrement
    diagonal: Array  # of the Hessian that gave it
    how: str
    is_sampled: bool = False
    is_partial: bool = False  # whether damping or a limit held it back, so that more may be gained
    left: float = 0.0  # about the most that an inexact solution has left to gain


class Stepper:
    def __init__(self, objective: Objective) -> None:
        self.objective, data, loss = objective, objective.summary, objective.loss
        # Then the Hessian is XᵀX times a number, the same for every output and every step.
        self.is_constant = loss.is_quadratic and (
            data.outputs == 1 or not (objective.has_corners or data.weighs_outputs)
        )
        self.cost = gram_cost(objective) if self.is_constant else hessian_cost(objective)
        rows = max(ROWS_PER_FEATURE * (data.features + 1) * min(data.outputs, 2), LEAST_SAMPLE)
        self.stride = int(min(data.rows / rows, self.cost / SAMPLE_COST))
        if self.stride < LEAST_STRIDE or data.sparse or loss.is_residual:
            self.stride = 1
        else:
            self.cost = hessian_cost(objective, self.stride)
        # XᵀX times this is added to the Hessian, as by Levenberg and Marquardt. Far from its
        # minimum a robust loss has no curvature of its own.
        self.damping = objective.usual_curvature if loss.is_robust else 0.0

        # Sweeps over a Hessian that is larger than X cost more than those over X's columns, unless
        # those prove unable to finish.
        size = (data.features + 1) * data.outputs
        self.may_buy = not (
            objective.has_corners
            and size**2 > data.entries * data.outputs
            and _coordinates.reads_columns(objective)
        )
        self.hessian: Matrix | None = None
        self.is_reusable = False
        self.hessians = self.pooled = 0  # how many were built; how many the last one is a mean of
        self.passes = 0  # since the last Hessian
        self.shortfalls = 0  # steps in a row that ran out of passes
        self.diagonal: Array | None = None  # of a recent Hessian, while it preconditions well
        self.last_gain = data.unit
        self.is_rough = False  # while the features that take part are still being chosen

    def follow(self, other: Stepper) -> None:
        """Goes on from a fit of other features."""
        self.last_gain, self.damping = other.last_gain, other.damping
        if other.passes >= _coordinates.MOST_PASSES:
            self.passes, self.may_buy = other.passes, other.may_buy

    def carry_over(self, objective: Objective) -> None:
        """Goes on with other penalties."""
        if self.hessian and objective.l2 != self.objective.l2:
            matrix, weights = self.hessian.matrix, self.hessian.diagonal[:-1].size
            diagonal_of(matrix)[:weights] += objective.l2 - self.objective.l2
            self.hessian = Matrix(matrix, self.hessian.shape, objective.intercept)
        self.objective, self.diagonal, self.shortfalls = objective, None, 0
        self.last_gain = objective.summary.unit * SETTLED
        self.is_reusable &= self.is_constant

    @property
    def extra(self) -> Extra:
        """What the next step wants from the pass that gives its gradient."""
        if self.iterates:
            return "scores" if self.objective.has_corners else "curvature"
        is_shared = self.is_constant and self.objective.summary.outputs > 1
        return None if self.is_reusable or self.stride > 1 or is_shared else "hessian"

    @property
    def iterates(self) -> bool:
        is_whole_fit = self.is_constant and not self.objective.summary.sparse
        affordable = max(WHOLE_FIT if is_whole_fit else FEW_PASSES, self.passes * self.may_buy)
        return self.cost > affordable and not self.is_reusable

    def step(self, point: Point, enough: float) -> Step:
        while True:
            try:
                find = self._by_iteration if self.iterates else self._by_hessian
                step = find(point, enough)
            except LinAlgError:
                self.diagonal, self.is_reusable = None, False
                point = point._replace(hessian=None)
                if self.stride > 1 and not self.iterates:
                    self.enlarge_sample()
                else:
                    self._damp(point)
            else:
                self.last_gain = step.gain
                return step

    def enlarge_sample(self) -> None:
        stride = self.stride // SAMPLE_GROWTH
        self.stride, self.pooled = stride if stride >= LEAST_STRIDE else 1, 0
        self.cost = hessian_cost(self.objective, self.stride)

    def learn(self, step: Step, length: float) -> None:
        """Takes note of how much of the step the line search accepted."""
        self.is_reusable &= length == 1
        if length == 1:
            self.damping /= DAMPING_FACTOR
        elif step.is_sampled:
            self.enlarge_sample()
        elif not length:
            least = SEARCH_DAMPING * self.objective.usual_curvature
            self.damping = max(DAMPING_FACTOR**2 * self.damping, least)
        elif self.objective.loss.is_margin and self.objective.l2:
            self.damping /= DAMPING_FACTOR  # it ended at a row's margin, which the next step knows
        elif length < SHORT_STEP or self.damping:
            self.damping += step.gain * (1 / length - 1) / self._stretch(step.direction)

    def _judged(
        self, point: Point, direction: Array, diagonal: Array, how: str, gain: float | None = None
    ) -> Step:
        if not diagonal.all():
            has_slope = point.gradient[: None if self.objective.intercept else -1] != 0
            if (has_slope & (diagonal[: len(has_slope)] == 0)).any():
                raise LinAlgError("a parameter has a slope, but no curvature")
        gain = -float(np.vdot(point.gradient, direction)) if gain is None else gain
        if not abs(gain) + diagonal.max() < np.inf:
            raise LinAlgError("the step is not finite")
        is_damped = (
            bool(self.damping) and self.damping * self._stretch(direction) > gain / SLIGHT_DAMPING
        )
        return Step(direction, gain, diagonal, how, self.stride > 1, is_damped)

    def _share(self, gain: float) -> float:
        """What an iteration may leave of a step's gain: as much as the quadratic model is wrong."""
        if self.objective.loss.is_quadratic and not self.objective.has_corners:
            return 0.0
        return min(max(gain / self.objective.summary.unit, TIGHTEST), LOOSEST)

    # ---- From the Hessian ----

    def _by_hessian(self, point: Point, enough: float) -> Step:
        if self.is_reusable:
            step = self._from_matrix(point, enough, "the last Hessian")
            if self.is_constant or step.gain <= max(GOOD_PACE * self.last_gain, enough):
                return step
        matrix = self._build_hessian(point)
        self.hessian = Matrix(matrix, point.theta.shape, self.objective.intercept)
        how = f"Hessian of 1 row in {self.stride}" if self.stride > 1 else "Hessian"
        step = self._from_matrix(point, enough, how)
        is_settled = step.gain < SETTLED * self.objective.summary.unit and self.stride == 1
        # A dear one does more as a preconditioner.
        is_worth_it = self.cost > REUSE_COST and (
            self.cost <= FEW_PASSES or self.objective.has_corners
        )
        self.is_reusable = not self.damping and (self.is_constant or (is_settled and is_worth_it))
        return step

    def _from_matrix(self, point: Point, enough: float, how: str) -> Step:
        model = self.hessian
        assert model is not None
        if self.objective.has_corners:
            solved = _coordinates.on_matrix(
                self.objective, point, model.matrix, enough / SWEEP_SAFETY, 0
            )
            return self._of_coordinates(point, model.diagonal, how, solved)
        step = self._judged(point, -model.divide(point.gradient), model.diagonal, how)
        if model.jitter_along(step.direction) <= max(
            enough / JITTER_IN_ENOUGH, step.gain / JITTER_IN_GAIN
        ):
            return step
        if step.is_sampled:
            raise LinAlgError("the sample's Hessian is singular")
        # The step lies where the Hessian's rounding hides its curvature. Products see further: they
        # lose digits as X's condition number, and not as its square.
        arguments = model.diagonal, model.divide, lambda gain: TIGHTEST * gain
        return self._by_products(point, *arguments, is_singular=True)

    def _build_hessian(self, point: Point) -> Array:
        objective, (features, outputs) = self.objective, point.theta.shape
        # Once the steps are short, all the samples estimate the same Hessian.
        is_settled = self.stride > 1 and self.last_gain < SETTLED * objective.summary.unit
        last = self.hessian.matrix if self.hessian and is_settled and self.pooled else None
        self.hessian, self.hessians = None, self.hessians + 1
        if not objective.has_corners:  # where it cannot precondition, other steps stay dear
            self.passes = 0
        if self.is_constant and outputs > 1:
            return self._penalised((objective.usual_curvature + self.damping) * objective.gram())
        matrix = point.hessian
        if matrix is None:
            rows = slice(self.hessians % self.stride, None, self.stride)
            matrix = objective.hessian(point.theta, rows if self.stride > 1 else slice(None))

        blocks = matrix.reshape(features, outputs, features, outputs)
        if self.damping:
            each = np.arange(outputs)
            blocks[:, each, :, each] += self.damping * objective.gram()
        if objective.summary.ignores_shifts:
            # The loss is flat along a shift of all the classes, and no step goes that way. Any
            # curvature there keeps the matrix regular. Only an L1 penalty prefers some shifts.
            shifted = np.arange(features)[-1 if objective.has_corners else 0 :]
            level = matrix.diagonal().reshape(features, outputs)[shifted].mean(axis=1) / outputs
            blocks[shifted, :, shifted, :] += level[:, None, None]

        self.pooled = 1 if last is None else self.pooled + 1
        return matrix if last is None else last + (matrix - last) / self.pooled

    def _penalised(self, matrix: Array) -> Array:
        diagonal_of(matrix)[:-1] += self.objective.l2
        return matrix

    # ---- Without one ----

    def _by_iteration(self, point: Point, enough: float) -> Step:
        objective = self.objective
        if self.diagonal is None:
            is_first = not self.passes and objective.is_penalised
            self.diagonal = (
                objective.usual_diagonal() if is_first else abs(objective.diagonal(point.theta))
            )
        diagonal = self.diagonal
        if self.damping:
            diagonal = diagonal + self.damping * self.objective.squares()
        fine = enough * fineness(objective, diagonal)
        if not objective.has_corners:

            def wanted(gain: float) -> float:
                least = min(fine / ITERATION_SAFETY, LOOSEST * gain)
                return max(self._share(gain) * gain, least) if gain > enough else least

            step = self._by_products(point, diagonal, self._preconditioner(diagonal), wanted)
            return step._replace(left=step.left * enough / fine)

        share = LOOSEST if self.is_rough else self._share(self.last_gain)
        limits = fine / ITERATION_SAFETY, share if self.last_gain > enough or self.is_rough else 0
        if _coordinates.reads_columns(objective):
            solved = _coordinates.on_columns(objective, point, self.damping, *limits)
        else:
            product = self._product_at(point)
            solved = _coordinates.on_products(objective, point, product, diagonal, *limits)
        self.passes += solved.passes + 1
        self.may_buy |= not solved.is_solved
        if solved.gain <= enough and self.last_gain <= enough:  # the test may need a fresh one
            self.diagonal = None
        step = self._of_coordinates(point, diagonal, f"{solved.passes} sweeps", solved)
        return step._replace(left=limits[1] * step.gain * enough / fine if fine < enough else 0)

    def _of_coordinates(self, point: Point, diagonal: Array, how: str, solved: Solution) -> Step:
        step = self._judged(point, solved.step, diagonal, how, solved.gain)
        return step if solved.is_solved else step._replace(is_partial=True)

    def _by_products(
        self,
        point: Point,
        diagonal: Array,
        precondition: Operator,
        wanted: Callable[[float], float],
        is_singular: bool = False,
    ) -> Step:
        limit = int(min(max(self.cost, LEAST_PRODUCTS), MOST_PRODUCTS))
        product = self._product_at(point)
        direction, left, count = conjugate_gradients(
            product, precondition, point.gradient, wanted, limit, diagonal if is_singular else None
        )
        step = self._judged(point, direction, diagonal, f"{count} products")
        self.passes += count + 1
        self.shortfalls = self.shortfalls + 1 if count == MOST_PRODUCTS else 0
        is_stale = count > 2 * FEW_PASSES and not self.objective.loss.is_quadratic
        if is_stale or not self.objective.is_penalised:
            self.diagonal = None
        return step._replace(
            is_sampled=False, is_partial=step.is_partial or count == limit, left=left
        )

    def _product_at(self, point: Point) -> Operator:
        damping = self.damping * self.objective.squares() if self.damping else None

        def product(step: Array) -> Array:
            result = self.objective.product(point.theta, step)
            return result if damping is None else result + damping * step

        return product

    def _preconditioner(self, diagonal: Array) -> Operator:
        objective, data = self.objective, self.objective.summary
        if self.hessian and not self.damping:
            return self.hessian.divide
        if data.outputs > 1 and gram_cost(objective) < WHOLE_FIT / 2:
            # As if every row and output had the mean curvature.
            matrix = self._penalised(diagonal[-1].mean() * objective.gram())
            least = diagonal.mean(axis=1) / MOST_UNDERRATED
            np.fill_diagonal(matrix, np.maximum(matrix.diagonal(), least))
            return Matrix(matrix, (len(matrix), data.outputs), objective.intercept).divide
        if objective.summary.ignores_shifts:  # with one scale for all classes, no step shifts them
            diagonal = diagonal.mean(axis=1, keepdims=True)
        # With few rows for its features, most of the Hessian's eigenvalues are the penalty's. A
        # preconditioner that is nearer to the penalty keeps them together.
        diagonal = diagonal.copy()
        diagonal[:-1] += PENALTY_EMPHASIS * min(data.features / data.rows, 1) * objective.l2
        return by_diagonal(diagonal, objective.intercept)

    # ---- Damping, by X's own second moments ----

    def _damp(self, point: Point) -> None:
        """Enough damping makes any Hessian positive definite, if the squares of X are numbers."""
        objective, usual = self.objective, self.objective.usual_curvature
        self.damping = max(DAMPING_FACTOR * self.damping, MODEL_DAMPING * usual)
        vanishes = (objective.squares()[:, 0] == 0) & point.gradient.any(axis=1)
        if vanishes.any() and not objective.l2:
            objective.refuse_column(int(vanishes.argmax()), "small")
        if not self.damping < MOST_DAMPING * usual:
            raise ValueError(f"the curvature of the {self.objective.loss.name} loss is not finite")

    def _stretch(self, direction: Array) -> float:
        """The mean square of the change in the scores, as the damping measures it."""
        if self.iterates:
            moved = self.objective.squares() * direction
        else:
            gram = self.objective.gram()
            moved = gram @ direction + JITTER * gram.diagonal()[:, None] * direction
        return max(float(np.vdot(direction, moved)), np.finfo(float).tiny)
