"""Fits among the rows, for more features than rows.

Without an L1 penalty the weights are a combination of the rows. So X = L Qᵀ, where Q's columns are
orthonormal and L has no more columns than rows, and a fit v of L gives the weights Q v.
"""

from typing import Protocol

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs

from libloss import _core
from libloss._convert import Array
from libloss.fitting._costs import may_be_dense
from libloss.fitting._design import Design
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Maker, Method, Outcome, Progress, is_optimal
from libloss.fitting._quadratic import EPSILON, diagonal_of

WELL_CONDITIONED = 1e8  # XXᵀ keeps enough digits while its trace is within this many penalties
ROW_JITTER = 4 * EPSILON  # of the trace of XXᵀ, which exceeds the rounding of its entries
QR_ROUNDING = 8 * EPSILON  # of the features' size: what a few reflections may leave of a 0


class Reduction(Protocol):
    objective: Objective  # of L

    def reduced(self, theta: Array) -> Array: ...

    def expanded(self, theta: Array) -> Array: ...


def fit_through(
    reduction: Reduction, method: Method, objective: Objective, starts: list[Array]
) -> Outcome:
    reduced = reduction.objective
    if reduced.l2 != objective.l2:
        reduced = reduced.changed(l2=objective.l2)
    inner = [reduction.reduced(x) if x[:-1].any() else reduced.constant() for x in starts]
    outcome = method.minimize(reduced, inner)
    return outcome._replace(theta=reduction.expanded(outcome.theta))


class AmongRows:
    """`maker`'s method fits L, and finishes on X if rounding has left anything to do."""

    def __init__(self, objective: Objective, progress: Progress, maker: Maker) -> None:
        self.progress, self.maker = progress, maker
        self.products = RowProducts(objective) if objective.l2 else None
        self.inner: tuple[Reduction, Method] | None = None

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        products = self.products if self.products and self.products.suit(objective) else None
        if products and objective.loss.is_quadratic and not objective.summary.weighs_outputs:
            point = objective.best([products.ridge(objective)])
            self.progress.count(objective, point.value, 0, "XXᵀ")
        elif not (products or objective.loss.is_kinked or may_be_dense(objective)):
            return self.maker(objective, self.progress).minimize(objective, starts)
        else:
            if self.inner is None or (isinstance(self.inner[0], ByCholesky) and not products):
                reduction = ByCholesky(products) if products else ByReflections(objective)
                self.inner = reduction, self.maker(reduction.objective, self.progress)
            theta, _, failure, _ = fit_through(*self.inner, objective, starts)
            point = objective.at(theta)
            if failure or objective.loss.is_kinked:
                return Outcome(theta, point.value, failure)

        enough = objective.resolution(point.value, self.progress.tol)
        least = np.full((len(point.theta), 1), objective.l2)  # which spares a pass, as a rule
        least[-1] = objective.usual_curvature
        passes = is_optimal(objective, point, least, enough)
        if passes or is_optimal(objective, point, objective.usual_diagonal(), enough):
            return Outcome(point.theta, point.value)
        return self.maker(objective, self.progress).minimize(objective, [point.theta])


class RowProducts:
    """XXᵀ. X is not centered, which would take a copy of it."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.part = objective, objective.rows
        self.center, self.setup = objective.setup.center, objective.setup.uncentered()
        # It is the Hessian of a sum of squares of Xᵀ.
        transposed, (rows, features) = Design(self.part.matrix.T).by_rows, self.part.matrix.shape
        options = {"hessian": True, "grad": False, "value": False, "reduction": "sum"}
        options["threads"] = self.setup.options.get("threads")
        arguments = transposed.features, np.zeros(rows), np.zeros(features), options
        self.matrix: Array = _core.linear("half_squared_error", *arguments).hessian

    def suit(self, objective: Objective) -> bool:
        size = self.matrix.trace() * objective.usual_curvature / len(self.matrix)
        return bool(size < WELL_CONDITIONED * objective.l2)

    def combined(self, shares: Array, bias: Array) -> Array:
        """The parameters whose weights are this combination of the rows."""
        theta = self.part.transposed(self.setup, shares)
        theta[-1] = bias + (0 if self.center is None else self.center @ theta[:-1])
        return theta

    def ridge(self, objective: Objective) -> Array:
        """In one solve: (XXᵀ + l2 / curvature) shares + bias = target, and Σ shares = 0."""
        scores = np.zeros((len(self.matrix), objective.summary.outputs))
        if self.part.offset is not None:
            scores += self.part.offset.reshape(len(scores), -1)
        at_zero = self.part.by_row(objective.setup, scores)
        root = np.sqrt(at_zero.hess[:, :1])
        right = np.hstack([-at_zero.grad / np.where(root > 0, root, 1), root])
        matrix = self.matrix * root
        matrix *= root.T
        diagonal_of(matrix)[:] += objective.l2
        solved = dpotrs(dpotrf(matrix.T, lower=True, overwrite_a=True)[0], right, lower=True)[0]
        solved *= root
        bias = solved[:, :-1].sum(axis=0) / solved[:, -1].sum() * objective.intercept
        return self.combined(solved[:, :-1] - solved[:, -1:] * bias, bias)


class ByCholesky:
    """L is the Cholesky factor of XXᵀ."""

    def __init__(self, products: RowProducts) -> None:
        self.products, matrix = products, products.matrix.copy()
        # This gives each row a tiny feature of its own, so that equal rows factor.
        diagonal_of(matrix)[:] += ROW_JITTER * (matrix.trace() or 1)
        self.factor = dpotrf(matrix.T, lower=True, overwrite_a=True)[0]
        self.objective = products.objective.on(np.ascontiguousarray(self.factor))

    def reduced(self, theta: Array) -> Array:
        products, weights = self.products, np.vstack([theta[:-1], 0 * theta[-1]])
        scores = products.part.scores(products.setup, weights, offset=False)
        bias = theta[-1] - (0 if products.center is None else products.center @ theta[:-1])
        return np.vstack([dtrtrs(self.factor, scores, lower=True)[0], bias])

    def expanded(self, theta: Array) -> Array:
        shares = dtrtrs(self.factor, theta[:-1], lower=True, trans=1)[0]
        return self.products.combined(shares, theta[-1])


class ByReflections:
    """Householder's QR of Xᵀ. With the largest features first, it keeps the small ones' digits."""

    def __init__(self, objective: Objective) -> None:
        squares, x = objective.squares()[:-1, 0], objective.rows.design(objective.setup).dense()
        self.order = np.argsort(-squares, kind="stable")
        ordered = np.ascontiguousarray(x.take(self.order, axis=1)).T
        q, r, rows = scipy.linalg.qr(ordered, True, mode="economic", pivoting=True)
        # A direction is rounding's work if it is that small beside the features that are left, or
        # beside those of which it is made.
        left = np.cumsum(squares[self.order[::-1]])[::-1][: len(r)]
        if (center := objective.setup.center) is not None:
            squares = squares + center**2 * (squares > 0)
        sizes = np.sqrt(len(x) * np.maximum(left, squares[self.order] @ q**2))
        is_real = abs(r.diagonal()) > QR_ROUNDING * sizes
        self.q, lower = q[:, is_real], np.empty((len(x), np.count_nonzero(is_real)))
        lower[rows] = r[is_real].T
        self.objective = objective.on(lower)

    def reduced(self, theta: Array) -> Array:
        return np.vstack([self.q.T @ theta[self.order], theta[-1]])

    def expanded(self, theta: Array) -> Array:
        whole = np.empty((len(self.q) + 1, theta.shape[1]))
        whole[self.order], whole[-1] = self.q @ theta[:-1], theta[-1]
        return whole
