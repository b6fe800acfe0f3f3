"""The matrix A of an interior-point method: X's rows that have weight, each with a 1 appended, and
under an L1 penalty one more row for each weight."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from libloss._convert import Array
from libloss.fitting._objective import Objective
from libloss.fitting._quadratic import FLAT, diagonal_of

BLOCK = 4096  # rows at a time, so that the whitened matrix is the only copy of X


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

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """A as dense arrays of a few rows, each with its place."""
        design, ones = self.part.design(self.setup), float(self.intercept)
        counted = np.arange(design.shape[0])[self.counted]
        for i in range(0, self.rows, BLOCK):
            x = design.rows(counted[i : i + BLOCK]).dense()
            yield slice(i, i + len(x)), np.column_stack([x, np.full(len(x), ones)])
        if self.objective.has_corners:
            yield slice(self.rows, None), np.column_stack([np.diag(self.sizes), 0 * self.sizes])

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
        r = np.eye(len(stack.sizes), len(stack.sizes) + 1) * objective.l2**0.5
        for rows, block in stack.blocks():
            both = np.vstack([block * np.sqrt(weight[rows, None]), r])
            r = scipy.linalg.qr(both, True, mode="raw", check_finite=False)[1]
        sizes = np.linalg.norm(r, axis=0)
        if center is not None:  # X was rounded before it was centered
            sizes[:-1] += abs(center) * sizes[-1] * (sizes[:-1] > 0)
        sizes[sizes == 0] = 1
        r, order = scipy.linalg.qr(r / sizes, True, mode="r", pivoting=True, check_finite=False)
        rank = np.count_nonzero(abs(r.diagonal()) > FLAT)
        self.basis = np.zeros((len(sizes), rank))
        self.basis[order[:rank]] = scipy.linalg.solve_triangular(r[:rank, :rank], np.eye(rank))
        self.basis /= sizes[:, None]
        self.matrix = np.empty((len(weight), rank))
        for rows, block in stack.blocks():
            self.matrix[rows] = block @ self.basis
        self.ridge = objective.l2 * self.basis[:-1].T @ self.basis[:-1]

    def parameters(self, point: Array) -> Array:
        return np.asarray(self.basis @ point)

    def scores(self, point: Array) -> Array:
        return np.asarray(self.matrix @ point[:, 0])

    def transposed(self, vector: Array) -> Array:
        return np.asarray(vector @ self.matrix)[:, None]

    def system(self, point: Array, weight: Array, by_row: Array) -> tuple[Array, Array]:
        hessian = self.ridge.copy()
        for i in range(0, len(weight), BLOCK):
            root = self.matrix[i : i + BLOCK] * np.sqrt(weight[i : i + BLOCK, None])
            hessian += root.T @ root
        return hessian, self.transposed(weight * by_row) + self.ridge @ point
