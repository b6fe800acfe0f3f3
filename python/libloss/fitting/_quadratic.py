"""Second-order models of the objective: a Hessian held as a matrix, or known by its products.

Vectors have the shape of θ. Each model gives the step to its minimum, and raises LinAlgError if it
has none.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.linalg import LinAlgError
from scipy.linalg.lapack import dpotrf, dpotrs

from libloss._convert import Array

Operator = Callable[[Array], Array]

EPSILON = float(np.finfo(float).eps)
# The share by which a diagonal grows. It exceeds the rounding errors, so collinear columns factor.
JITTER = 1e-13
FLAT = 1e-13  # of the columns' size. A combination of them that is smaller is their rounding
SINGULAR = 1e4 * JITTER  # a squared pivot below this share of its diagonal may be only jitter


def diagonal_of(matrix: Array) -> Array:
    """A view that can be written to."""
    return np.asarray(np.einsum("ii->i", matrix))


class Matrix:
    """A Hessian by all the parameters, or by one output's if the outputs share it.

    Cholesky's factors are as accurate whatever the features' units, so nothing is scaled."""

    def __init__(
        self, matrix: Array, shape: tuple[int, ...], intercept: bool, jitter: float = JITTER
    ) -> None:
        self.matrix, self.shape, self.jitter = matrix, shape, jitter
        self.diagonal = matrix.diagonal().reshape(shape[0], -1)
        self.size = len(matrix) - (0 if intercept else self.diagonal.shape[1])  # that may move

    @cached_property
    def _factor(self) -> Array:
        free = self.matrix[: self.size, : self.size].copy()
        diagonal = diagonal_of(free)
        diagonal *= 1 + self.jitter
        if not diagonal.all():
            diagonal[diagonal == 0] = np.inf  # so that the parameter stays
        factor, failed = dpotrf(free.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise LinAlgError("the Hessian is not positive definite")
        return np.asarray(factor)

    @property
    def least_pivot(self) -> float:
        """The least share of a parameter's curvature that the earlier ones leave to it."""
        pivots, diagonal = self._factor.diagonal() ** 2, self.diagonal.ravel()[: self.size]
        return float(np.min(pivots[diagonal > 0] / diagonal[diagonal > 0], initial=1))

    def jitter_along(self, step: Array) -> float:
        """How much of the step's curvature is not the matrix's own."""
        return self.jitter * float(np.vdot(step * self.diagonal, step))

    def divide(self, gradient: Array) -> Array:
        right = gradient.reshape(len(self.matrix), -1)
        result = np.zeros(right.shape)
        if self.size:
            result[: self.size] = dpotrs(self._factor, right[: self.size], lower=True)[0]
        return result.reshape(self.shape)


def by_diagonal(diagonal: Array, intercept: bool) -> Operator:
    """A preconditioner. Parameters without curvature stay."""
    inverse = np.divide(1, diagonal, np.zeros(diagonal.shape), where=diagonal != 0)
    inverse[-1] *= intercept
    return lambda gradient: inverse * gradient


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    gradient: Array,
    wanted: Callable[[float], float],
    limit: int,
    diagonal: Array | None = None,
) -> tuple[Array, float, int]:
    """The step, about how much it leaves to gain, and the products that it took.

    It stops once that is below `wanted(what it has gained)`. SciPy's stops by the residual's
    Euclidean norm, which depends on the features' units. Given the Hessian's `diagonal`, it also
    stops at a direction whose curvature is only rounding."""
    residual, step = -gradient, np.zeros(gradient.shape)
    direction = precondition(residual)
    size, gain, per_size, left = float(np.vdot(residual, direction)), 0.0, 0.0, 0.0
    for count in range(limit):
        if not size > 0 or (count and left <= wanted(gain)):
            return step, left, count
        image = product(direction)
        bend = float(np.vdot(direction, image))
        if diagonal is not None and abs(bend) < FLAT**2 * np.vdot(direction * diagonal, direction):
            return step, 0.0, count
        if not bend > 0:
            raise LinAlgError("the Hessian is not positive definite")
        length = size / bend
        step += length * direction
        image *= length
        residual -= image
        # A unit of the residual has been worth at most this much, and may be so again.
        gain, per_size = gain + length * size, max(per_size, length)
        image, last = precondition(residual), size
        size = float(np.vdot(residual, image))
        left = per_size * size
        direction *= size / last
        direction += image
    return step, left, limit
