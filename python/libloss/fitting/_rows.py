"""Fits among the rows, for more features than rows.

Without an L1 penalty the weights are a combination of the rows. So X = L Qᵀ, where Q's columns are
orthonormal and L has no more columns than rows, and a fit v of L gives the weights Q v.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs

from libloss import _core
from libloss.fitting._design import Design, lines_of
from libloss.fitting._optimality import Outcome, is_optimal
from libloss.fitting._partition import Partition
from libloss.fitting._quadratic import diagonal_of

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._methods import Method
    from libloss.fitting._objective import Objective
    from libloss.fitting._optimality import Progress

EPSILON = float(np.finfo(float).eps)
WELL_CONDITIONED = 1e8  # XXᵀ keeps enough digits while its trace is within this many penalties


def row_products(objective: Objective) -> Array:
    """XXᵀ, which is the Hessian of a sum of squares of Xᵀ."""
    assert objective.local is not None
    matrix, threads = objective.local.matrix, objective.setup.options.get("threads")
    rows, features = matrix.shape
    options = {"hessian": True, "grad": False, "value": False, "reduction": "sum", "threads": threads}
    transposed = Design(matrix.T).by_rows.features
    arguments = "half_squared_error", transposed, np.zeros(rows), np.zeros(features), options
    return _core.linear(*arguments).hessian


class ByProducts:
    """L is the Cholesky factor of XXᵀ. X is not centered, which would take a copy of it."""

    def __init__(self, objective: Objective, products: Array) -> None:
        self.whole = objective
        assert objective.local is not None
        self.part, self.plain = objective.local, objective.setup._replace(center=None, key=b"")
        self.products = products
        self.center = objective.setup.center

    @property
    def objective(self) -> Objective:
        products = self.products
        # This jitter gives each row a tiny feature of its own, so that equal rows factor.
        diagonal_of(products)[:] += 4 * EPSILON * (products.trace() or 1)
        self.factor = dpotrf(products.T, lower=True, overwrite_a=True)[0]
        return self.whole.on(np.ascontiguousarray(self.factor))

    def reduced(self, theta: Array) -> Array:
        weights = np.vstack([theta[:-1], 0 * theta[-1]])
        scores = self.part.scores(self.plain, weights, offset=False)
        bias = theta[-1] - (0 if self.center is None else self.center @ theta[:-1])
        return np.vstack([dtrtrs(self.factor, scores, lower=True)[0], bias])

    def expanded(self, theta: Array) -> Array:
        return self.combined(dtrtrs(self.factor, theta[:-1], lower=True, trans=1)[0], theta[-1])

    def combined(self, shares: Array, bias: Array) -> Array:
        """The parameters whose weights are this combination of the rows."""
        theta = self.part.transposed(self.plain, shares)
        theta[-1] = bias + (0 if self.center is None else self.center @ theta[:-1])
        return theta

    def solve_squares(self, objective: Objective) -> Array:
        """The ridge in one solve: (XXᵀ + l2 / curvature) shares + bias = target, Σ shares = 0."""
        data = objective.summary
        scores = np.zeros((data.rows, data.outputs))
        if self.part.offset is not None:
            scores += self.part.offset.reshape(data.rows, -1)
        at_zero = self.part.by_row(objective.setup, scores)
        root = np.sqrt(at_zero.hess[:, :1])
        right = np.hstack([-at_zero.grad / np.where(root > 0, root, 1), root])
        matrix = self.products * root
        matrix *= root.T
        diagonal_of(matrix)[:] += objective.l2
        solved = dpotrs(dpotrf(matrix.T, lower=True, overwrite_a=True)[0], right, lower=True)[0]
        solved *= root
        bias = solved[:, :-1].sum(axis=0) / solved[:, -1].sum() * objective.intercept
        return self.combined(solved[:, :-1] - solved[:, -1:] * bias, bias)


class ByReflections:
    """Householder's QR of Xᵀ. With the largest features first, it keeps the small ones' digits."""

    def __init__(self, objective: Objective) -> None:
        assert objective.local is not None
        x = objective.local.design(objective.setup).dense()
        self.order = np.argsort(-objective.gram(diagonal=True)[:-1, 0], kind="stable")
        ordered = np.ascontiguousarray(x.take(self.order, axis=1)).T
        q, r, rows = scipy.linalg.qr(
            ordered, True, mode="economic", pivoting=True, check_finite=False
        )
        # A direction is rounding's work if it is that small beside the features that are left.
        sizes = np.sqrt(objective.gram(diagonal=True)[self.order, 0] * len(x))
        noise = 8 * EPSILON * np.sqrt(np.cumsum(sizes[::-1] ** 2)[::-1][: len(r)])
        is_real = abs(r.diagonal()) > noise
        rank = len(r) if is_real.all() else int(is_real.argmin())
        self.q, lower = q[:, :rank], np.empty((len(x), rank))
        lower[rows] = r[:rank].T
        self.objective = objective.on(lower)

    def reduced(self, theta: Array) -> Array:
        return np.vstack([self.q.T @ theta[self.order], theta[-1]])

    def expanded(self, theta: Array) -> Array:
        whole = np.empty((len(self.q) + 1, theta.shape[1]))
        whole[self.order], whole[-1] = self.q @ theta[:-1], theta[-1]
        return whole


class ByFolding:
    """For a sparse X, L is X with the columns that only one row stores folded into one for it."""

    def __init__(self, objective: Objective) -> None:
        assert objective.local is not None
        self.matrix = objective.local.design(objective.setup).matrix
        rows, features = self.matrix.shape
        self.place = np.empty(features, np.int32)
        entries = self.matrix.indptr[-1]
        folded = np.empty(entries), np.empty(rows + 1, np.int64), np.empty(entries, np.int32)
        self.shared = _core.fold_columns(lines_of(self.matrix), self.place, *folded)
        if self.shared < 0:
            self.matrix = Design(self.matrix)._csc.tocsr()
            self.shared = _core.fold_columns(lines_of(self.matrix), self.place, *folded)
        values, starts, indices = folded
        last = np.maximum(starts[1:] - 1, 0)
        has_own = (starts[1:] > starts[:-1]) & (indices[last] >= self.shared) if entries else False
        self.inverse_norms = np.zeros((rows, 1))
        self.inverse_norms[has_own, 0] = 1 / values[last[has_own]]
        if starts[-1] < 2**31:  # or SciPy would widen the indices to match
            starts = starts.astype(np.int32)
        arrays = values[: starts[-1]], indices[: starts[-1]], starts
        self.objective = objective.on(scipy.sparse.csr_array(arrays, (rows, self.shared + rows)))
        self.is_shared = np.flatnonzero(self.place >= 0)

    def reduced(self, theta: Array) -> Array:
        own = self.matrix @ np.where(self.place[:, None] < 0, theta[:-1], 0) * self.inverse_norms
        return np.vstack([theta[self.is_shared], own, theta[-1]])

    def expanded(self, theta: Array) -> Array:
        m = self.matrix
        widened = scipy.sparse.csc_array(
            (m.data, m.indices, m.indptr), (m.shape[1] + 1, m.shape[0])
        )
        whole: Array = widened @ (theta[self.shared : -1] * self.inverse_norms)
        whole[self.is_shared], whole[-1] = theta[: self.shared], theta[-1]
        return whole


class Folded:
    """A method on folded columns. They pass the test of optimality as the original ones do."""

    def __init__(
        self,
        objective: Objective,
        progress: Progress,
        method: Callable[[Objective, Progress], Method],
    ) -> None:
        self.folding = ByFolding(objective)
        try:
            self.method = method(self.folding.objective, progress)
        except ValueError:
            objective.best([objective.constant()])
            raise

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        try:
            return _through(self.folding, self.folding.objective, self.method, objective, starts)
        except ValueError:
            objective.each(Partition.check_features)  # which names the cell as the caller knows it
            raise


class AmongRows:
    """`method` fits L, and finishes on X if rounding has left anything to do."""

    def __init__(
        self,
        objective: Objective,
        progress: Progress,
        method: Callable[[Objective, Progress], Method],
    ) -> None:
        assert objective.local is not None
        self.progress, self.method = progress, method
        self.products = row_products(objective) if objective.l2 else None
        self.inner: tuple[Any, Objective, Method] | None = None

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        data, progress = objective.summary, self.progress
        size = np.inf if self.products is None else float(self.products.trace())
        is_safe = size * objective.usual_curvature / data.rows < WELL_CONDITIONED * objective.l2
        if is_safe and objective.loss.is_quadratic and not data.weighs_outputs:
            assert self.products is not None
            outcome = Outcome(ByProducts(objective, self.products).solve_squares(objective), 0)
            is_direct = True
        else:
            if self.inner is None or (isinstance(self.inner[0], ByProducts) and not is_safe):
                reduction: Any
                if is_safe and self.products is not None:
                    reduction = ByProducts(objective, self.products.copy())
                else:
                    objective.best([objective.constant()])
                    reduction = ByReflections(objective)
                reduced = reduction.objective
                self.inner = reduction, reduced, self.method(reduced, progress)
            outcome, is_direct = _through(*self.inner, objective, starts), False
        if outcome.failure or objective.loss.is_kinked:
            return outcome._replace(value=objective.at(outcome.theta).value)

        point = objective.best([outcome.theta])
        if is_direct:
            progress.count(objective, point.value, 0, "XXᵀ")
        enough = objective.resolution(point.value, progress.tol)
        least = np.full((len(point.theta), 1), objective.l2)  # which spares a pass, as a rule
        least[-1] = objective.usual_curvature
        if is_optimal(objective, point, least, enough) or is_optimal(
            objective, point, objective.usual_diagonal(), enough
        ):
            return Outcome(point.theta, point.value)
        return self.method(objective, progress).minimize(objective, [point.theta])


def _through(
    reduction: Any, reduced: Objective, method: Method, objective: Objective, starts: list[Array]
) -> Outcome:
    if reduced.l2 != objective.l2:
        reduced = reduced.changed(l2=objective.l2)
    constant = reduced.constant()
    inner = [reduction.reduced(x) if x[:-1].any() else constant for x in starts]
    outcome = method.minimize(reduced, inner)
    return Outcome(reduction.expanded(outcome.theta), outcome.value, outcome.failure)
