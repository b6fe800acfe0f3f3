"""Second-order models of the objective: a Hessian held as a matrix, or known by its products.

Vectors have the shape of θ. `free` is a mask of the parameters that a solution may move.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg import cholesky, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

if TYPE_CHECKING:
    from libloss._convert import Array

# Added to a Hessian of unit diagonal. It exceeds the rounding errors, so collinear columns factor.
JITTER = 1e-13


class Whitener(Protocol):
    """A factor L of an approximation LLᵀ to the Hessian."""

    def whiten(self, gradient: Array) -> Array:
        """L⁻¹ times a gradient, as a flat vector."""

    def color(self, white: Array) -> Array:
        """L⁻ᵀ times such a vector, as a step."""


class Diagonal:
    def __init__(self, diagonal: Array, free: Array) -> None:
        self.scale = np.zeros(free.shape)
        np.divide(1, np.sqrt(abs(diagonal)), out=self.scale, where=free & (diagonal != 0))

    def whiten(self, gradient: Array) -> Array:
        return np.ravel(self.scale * gradient)

    def color(self, white: Array) -> Array:
        return self.scale * white.reshape(self.scale.shape)


class Cholesky:
    """Of a matrix over all the parameters, or over the features alone and shared by the outputs.

    It is scaled to a unit diagonal first, so the features' units do not matter. Raises LinAlgError
    if the matrix is indefinite."""

    def __init__(self, matrix: Array, free: Array) -> None:
        self.shape, self.size = free.shape, len(matrix)
        self.index = np.flatnonzero(free.reshape(self.size, -1)[:, 0] & (matrix.diagonal() != 0))
        self.scale = abs(matrix.diagonal()[self.index, None]) ** -0.5
        if len(self.index) < self.size:
            matrix = matrix.take(self.index, axis=0).take(self.index, axis=1)
        unit = self.scale * matrix
        unit *= self.scale.T
        unit.flat[:: len(unit) + 1] += JITTER
        self.lower = cholesky(unit.T, lower=True, overwrite_a=True, check_finite=False)

    @property
    def is_singular(self) -> bool:
        return bool(self.lower.diagonal().min(initial=1) ** 2 < 1e4 * JITTER)

    def jitter_along(self, step: Array) -> float:
        """How much of stepᵀ LLᵀ step is not the matrix's."""
        return JITTER * float(np.square(step.reshape(self.size, -1)[self.index] / self.scale).sum())

    def whiten(self, gradient: Array) -> Array:
        return np.ravel(self._divide(self.scale * gradient.reshape(self.size, -1)[self.index], "N"))

    def color(self, white: Array) -> Array:
        step = np.zeros(self.shape).reshape(self.size, -1)
        step[self.index] = self.scale * self._divide(white.reshape(-1, step.shape[1]), "T")
        return step.reshape(self.shape)

    def _divide(self, right: Array, trans: str) -> Array:
        if not right.size:
            return right
        return np.asarray(solve_triangular(self.lower, right, trans, True, check_finite=False))


class Explicit:
    """Solves by factoring."""

    is_exact = True

    def __init__(self, matrix: Array, shape: tuple[int, ...]) -> None:
        self.matrix, self.diagonal = matrix, matrix.diagonal().reshape(shape)
        self._last: tuple[Array, Cholesky] | None = None

    def factor(self, free: Array) -> Cholesky:
        if self._last is None or not np.array_equal(self._last[0], free):
            self._last = free.copy(), Cholesky(self.matrix, free)
        return self._last[1]

    def times(self, step: Array) -> Array:
        return np.reshape(self.matrix @ step.ravel(), step.shape)

    def solve(self, gradient: Array, free: Array) -> Array:
        factor = self.factor(free)
        return factor.color(factor.whiten(gradient))


class Implicit:
    """Solves by conjugate gradients, to a relative tolerance in the whitened residual."""

    is_exact = False

    def __init__(
        self,
        product: Callable[[Array], Array],
        diagonal: Array,
        factor: Callable[[Array], Whitener],
        tolerance: float,
        limit: int,
    ) -> None:
        self.product, self.diagonal, self.factor = product, diagonal, factor
        self.tolerance, self.limit = tolerance, limit
        self.products, self.fell_short = 0, False

    def times(self, step: Array) -> Array:
        self.products += 1
        return self.product(step)

    def solve(self, gradient: Array, free: Array) -> Array:
        factor = self.factor(free)

        def apply(white: Array) -> Array:
            result = factor.whiten(self.times(factor.color(white)))
            if not np.vdot(white, result) > 0:
                raise LinAlgError("the Hessian is not positive definite")
            return result

        right = factor.whiten(gradient)
        operator = LinearOperator((right.size, right.size), apply, dtype=float)
        most = max(self.limit - self.products, 2)
        white, short = cg(operator, right, rtol=self.tolerance, maxiter=most)
        self.fell_short |= bool(short)
        return factor.color(white)


Quadratic = Explicit | Implicit
