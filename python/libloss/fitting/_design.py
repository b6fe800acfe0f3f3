"""X in the forms that the methods read: centered, some of its rows or columns, or by columns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from libloss._convert import Array
from libloss._features import Features, LinearData, _sparse_features

# A matrix for the solvers in C: the number of lines, their length, values, starts and indices.
Lines = tuple[int, int, Array | None, Array | None, Array | None]
NO_LINES: Lines = (0, 0, None, None, None)


class Design:
    """An array less its `center`, or a CSR or CSC matrix, which has none."""

    def __init__(self, matrix: Any, center: Array | None = None) -> None:
        self.is_sparse = not isinstance(matrix, np.ndarray)
        if self.is_sparse and center is not None:
            moved = LinearData(matrix, np.float64).centered(center)._features
            matrix = type(matrix)((moved.x, moved.column, moved.row_start), matrix.shape)
            center = None
        self.matrix, self.center, self.shape = matrix, center, matrix.shape
        # For one output, plain sums over these take a third of the time of `linear`'s exact ones.
        self.has_plain_rows = self.is_sparse and matrix.dtype == float
        self.features = (
            _sparse_features(matrix, True)
            if self.is_sparse
            else Features(matrix, True, matrix.shape, center)
        )

    @property
    def by_rows(self) -> Design:
        return self._as_csr if self.is_sparse and self.matrix.format == "csc" else self

    @cached_property
    def transposed(self) -> Any:
        return self.matrix.T

    def rows(self, index: Any) -> Design:
        return Design(self.by_rows.matrix[index], self.center)

    def columns(self, index: Array) -> Design:
        """A copy of these columns, in float64 and centered."""
        if self.is_sparse:
            return Design(self.by_columns[:, index])
        matrix = self.matrix
        taken = matrix.take(index, axis=1) if matrix.flags.c_contiguous else matrix[:, index]
        taken = taken.astype(float, copy=False)
        if self.center is not None:
            taken -= self.center[index]
        return Design(taken)

    def dense(self, order: Any = "K") -> Array:
        """In float64 and centered. It is no copy if it need not be."""
        if self.is_sparse:
            return np.asarray(self.matrix.astype(float).toarray(), order=order)
        if self.center is None:
            return np.asarray(self.matrix, float, order=order)
        return np.asarray(np.subtract(self.matrix, self.center, dtype=float, order=order))

    @cached_property
    def column_lines(self) -> Lines:
        rows, features = self.shape
        if self.is_sparse:
            return lines_of(self.by_columns)
        return features, rows, self.dense("F").T, None, None

    @cached_property
    def row_lines(self) -> Lines:
        return lines_of(self.by_rows.matrix)

    def sums_of(self, function: np.ufunc, by_row: Array) -> Array:
        """function(X).T @ by_row, for a sparse X."""
        m = self.matrix
        mapped = type(m)((function(m.data, dtype=float), m.indices, m.indptr), m.shape)
        return np.asarray(mapped.T @ by_row)

    @cached_property
    def _as_csr(self) -> Design:
        return Design(self.matrix.tocsr())

    @cached_property
    def by_columns(self) -> Any:
        """A CSC matrix of float64, in which no entry repeats."""
        if self.matrix.format == "csc":
            return self.matrix  # which is a part of another design's
        matrix = self.matrix
        if matrix.dtype != float:  # as a matrix of its own, which SciPy may change in place
            matrix = type(matrix)(
                (matrix.data.astype(float), matrix.indices, matrix.indptr), self.shape
            )
        matrix = matrix.tocsc()
        matrix.sum_duplicates()
        return matrix


def lines_of(matrix: Any) -> Lines:
    """The rows of a CSR matrix, or the columns of a CSC one."""
    count, length = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    if max(count, length) >= 2**31:
        raise ValueError(f"X has shape {matrix.shape}, but this fit takes under 2**31 of each")
    arrays = (matrix.data, float), (matrix.indptr, np.int64), (matrix.indices, np.int32)
    values, starts, indices = (np.require(array, dtype, ["C", "A"]) for array, dtype in arrays)
    return count, length, values, starts, indices
