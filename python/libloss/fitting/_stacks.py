"""The matrix A of an interior-point method: X's rows that have weight, each with a 1 appended, and
under an L1 penalty one more row for each weight."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from libloss.fitting._quadratic import FLAT, diagonal_of

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective


class Stack:
    def __init__(self, objective: Objective, counts: Array) -> None:
        self.objective, self.part, self.setup = objective, objective.rows, objective.setup
        self.counted = slice(None) if counts.all() else np.flatnonzero(counts)
        self.rows, self.intercept = np.count_nonzero(counts), objective.intercept
        self.sizes = np.sqrt(objective.squares()[:-1, 0])  # a weight's row is this times it
        self.sizes[self.sizes == 0] = 1

    def parameters(self, point: Array) -> Array:
        """θ for a point in this matrix's coordinates."""
        return point

    def scores(self, point: Array) -> Array:
        scores = self.part.scores(self.setup, point, offset=False)[self.counted, 0]
        if self.objective.has_corners:
            return np.append(scores, point[:-1, 0] * self.sizes)
        return scores

    def transposed(self, vector: Array) -> Array:
        result = self.part.transposed(self.setup, self.spread(vector))
        if self.objective.has_corners:
            result[:-1, 0] += vector[self.rows :] * self.sizes
        return result

    def system(self, point: Array, weight: Array, by_row: Array) -> tuple[Array, Array]:
        """Aᵀ weight A and Aᵀ (weight by_row), each with the L2 penalty's part."""
        objective = self.objective
        r = self.part.sums(self.setup, self.spread(by_row), self.spread(weight), hessian=True)
        force = np.append(r.grad_weight[0] + objective.l2 * point[:-1, 0], r.grad_bias)[:, None]
        diagonal = diagonal_of(r.hessian)[:-1]
        diagonal += objective.l2
        if objective.has_corners:
            diagonal += weight[self.rows :] * self.sizes**2
            force[:-1, 0] += (weight * by_row)[self.rows :] * self.sizes
        return r.hessian, force

    def spread(self, vector: Array) -> Array:
        """Over all the data's rows."""
        if isinstance(self.counted, slice):
            return vector[: self.rows]
        whole = np.zeros(self.objective.summary.rows)
        whole[self.counted] = vector[: self.rows]
        return whole


class Whitened:
    """A times a basis that makes its columns orthonormal under these weights, as a dense array.

    The rounding of AᵀA hides the directions in which A is under 10⁻⁷ of its size; QR's does not."""

    intercept = True  # every coordinate is free

    def __init__(self, stack: Stack, weight: Array) -> None:
        objective, center = stack.objective, stack.setup.center
        if center is not None and stack.setup.columns is not None:
            center = center[stack.setup.columns]
        x = stack.part.design(stack.setup).dense()[stack.counted]
        each = np.eye(x.shape[1], x.shape[1] + 1)
        matrix = np.column_stack([x, np.full(len(x), float(objective.intercept))])
        if objective.has_corners:
            matrix = np.vstack([matrix, each * stack.sizes[:, None]])
        weighted = np.vstack([matrix * np.sqrt(weight)[:, None], each * objective.l2**0.5])
        r = scipy.linalg.qr(weighted, True, mode="raw", check_finite=False)[1]
        sizes = np.linalg.norm(r, axis=0)
        if center is not None:  # X was rounded before it was centered
            sizes[:-1] += abs(center) * sizes[-1] * (sizes[:-1] > 0)
        sizes[sizes == 0] = 1
        r, order = scipy.linalg.qr(r / sizes, True, mode="r", pivoting=True, check_finite=False)
        rank = np.count_nonzero(abs(r.diagonal()) > FLAT)
        self.basis = np.zeros((len(sizes), rank))
        self.basis[order[:rank]] = scipy.linalg.solve_triangular(r[:rank, :rank], np.eye(rank))
        self.basis /= sizes[:, None]
        self.matrix = matrix @ self.basis
        self.ridge = objective.l2 * self.basis[:-1].T @ self.basis[:-1]

    def parameters(self, point: Array) -> Array:
        return np.asarray(self.basis @ point)

    def scores(self, point: Array) -> Array:
        return np.asarray(self.matrix @ point[:, 0])

    def transposed(self, vector: Array) -> Array:
        return np.asarray(vector @ self.matrix)[:, None]

    def system(self, point: Array, weight: Array, by_row: Array) -> tuple[Array, Array]:
        root = self.matrix * np.sqrt(weight)[:, None]
        return root.T @ root + self.ridge, self.transposed(weight * by_row) + self.ridge @ point
