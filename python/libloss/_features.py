"""A linear model's X, as the library reads it."""

from __future__ import annotations

import copy
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from libloss import _core
from libloss._convert import Array, _is_sparse, refusal, to_plain, to_values


class Features(NamedTuple):
    """The arrays of loss_linear_job, in the order in which the extension unpacks them."""

    x: Array
    doubles: bool  # whether the arithmetic is in float64
    shape: tuple[int, ...]
    center: Array | None = None
    row_start: Array | None = None
    column: Array | None = None
    column_start: Array | None = None
    row: Array | None = None
    column_x: Array | None = None


def _values(x: Any) -> Array:
    is_plain = type(x) is np.ndarray and x.dtype.char in "fd" and x.dtype.isnative
    return x if is_plain and x.flags.forc else to_values(x, "X")


def from_frame(x: Any) -> Any:
    """A data frame with sparse columns as a sparse matrix. Anything else is returned as it is."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(x, pandas.DataFrame):
        return x
    dtypes = list(x.dtypes)
    if not any(isinstance(d, pandas.CategoricalDtype | pandas.SparseDtype) for d in set(dtypes)):
        return x
    for name, dtype in zip(x.columns, dtypes, strict=True):
        if isinstance(dtype, pandas.CategoricalDtype):
            reason = (
                f"has the categorical column {name!r}: encode it, as by pandas.get_dummies(X), or "
                "convert it with astype(float) if its levels are amounts"
            )
            raise refusal(ValueError, "X", reason)
    import scipy.sparse

    is_sparse = np.array([isinstance(d, pandas.SparseDtype) and d.fill_value == 0 for d in dtypes])
    if not is_sparse.any():
        return x
    others = to_values(x.loc[:, ~is_sparse], "X").astype(float, copy=False)
    parts = x.loc[:, is_sparse].sparse.to_coo().astype(float), scipy.sparse.coo_matrix(others)
    places = np.argsort(np.argsort(~is_sparse, kind="stable"))
    return scipy.sparse.hstack(parts, "csc")[:, places]


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise refusal(ValueError, "X", f"must be (rows, features), but has shape {shape}")


_LONG_LINE = 16  # entries, from which the gain of CSR or CSC repays the search for a line's start
_SAMPLED_ENTRIES, _SAMPLED_ROWS = 64, 16  # cost little, and rule out most cases without a pass


def _starts_of(lines: Array, count: int) -> Array | None:
    """Where each of `count` lines starts, if they are long and the entries are sorted by line."""
    if len(lines) < _LONG_LINE * count or lines[0] < 0 or lines[-1] >= count:
        return None
    sample = lines[:: len(lines) // _SAMPLED_ENTRIES + 1]
    if any((some[1:] < some[:-1]).any() for some in (sample, lines)):
        return None
    return np.searchsorted(lines, np.arange(count + 1, dtype=lines.dtype))


def _sparse_features(x: Any, doubles: bool) -> Features:
    values, (rows, features) = np.ascontiguousarray(_values(x.data)), x.shape
    if x.format == "coo":
        row, column = np.ascontiguousarray(x.row), np.ascontiguousarray(x.col)
        if (starts := _starts_of(row, rows)) is not None:
            return Features(values, doubles, x.shape, None, starts, column)
        if (starts := _starts_of(column, features)) is not None:
            return Features(values, doubles, x.shape, column_start=starts, row=row)
        return Features(values, doubles, x.shape, column=column, row=row)

    starts, indices = np.ascontiguousarray(x.indptr), np.ascontiguousarray(x.indices)
    if len(starts) != (rows if x.format == "csr" else features) + 1 or len(indices) != len(values):
        reason = f"is not a valid {x.format.upper()} matrix: the lengths of its arrays disagree"
        raise refusal(ValueError, "X", reason)
    if x.format == "csr":
        return Features(values, doubles, x.shape, None, starts, indices)
    return Features(values, doubles, x.shape, column_start=starts, row=indices)


def _to_csr(x: Any) -> Any:
    """Repeated entries add up as numbers. In their own type, two bools would make 1."""
    is_narrow = x.format == "coo" and x.dtype.itemsize <= 2 and not x.has_canonical_format
    matrix = x.tocsr()
    if is_narrow and matrix.nnz < x.nnz:
        return type(x)((x.data.astype(float), (x.row, x.col)), x.shape).tocsr()
    return matrix


def _needs_doubles(x: np.dtype[Any], weight: Any) -> bool:
    """Where X has neither type, W decides, unless float32 cannot hold X's values."""
    if x.itemsize > 2:
        return not (x.kind == "f" and x.itemsize == 4)
    dtype = getattr(weight, "dtype", None)
    return not (isinstance(dtype, np.dtype) and dtype.kind in "fV" and dtype.itemsize <= 4)


def to_features(x: Any, weight: Any) -> Features:
    """X for one call. CSR, CSC and COO are read where they lie."""
    if isinstance(x, LinearData):
        return x._features
    x = from_frame(x)
    if not _is_sparse(x):
        array = to_plain(x, "X")
        return Features(_values(array), _needs_doubles(array.dtype, weight), array.shape)
    _check_shape(x.shape)
    doubles = _needs_doubles(x.dtype, weight)
    # A call on few entries is spared a pass over W only as CSR.
    if x.format not in ("csr", "csc") and not (x.format == "coo" and x.nnz > x.shape[1]):
        x = _to_csr(x)
    return _sparse_features(x, doubles)


class LinearData:
    """A linear model's X, converted once for many calls of `linear` and `linear_predict`.

    An array is not copied to widen its type, and a sparse matrix becomes CSR.

    Parameters
    ----------
    X : array_like, data frame or sparse matrix of shape (rows, features)
        The data.
    dtype : {float32, float64}, optional
        The type of the arithmetic and the results. By default it is X's, or float64 if X has
        neither type.
    transpose : bool, default False
        Whether a sparse X is also kept as CSC. That doubles its memory, and speeds up the
        derivatives of a model with several outputs.

    Attributes
    ----------
    matrix : ndarray or CSR matrix
        The data, without `center` subtracted.
    center : ndarray of shape (features,), or None
        What is subtracted from each row.
    dtype : numpy.dtype
        The type of the arithmetic.

    Examples
    --------
    >>> data = libloss.LinearData([[1.0, 10.0], [3.0, 30.0]])
    >>> mean, variance = data.moments()
    >>> print(mean, variance)
    [ 2. 20.] [  1. 100.]
    >>> print(libloss.linear_predict(data.centered(mean), [1.0, 1.0]))
    [-11.  11.]
    """

    matrix: Any
    center: Array | None
    dtype: np.dtype[Any]

    def __init__(self, X: Any, dtype: DTypeLike | None = None, *, transpose: bool = False) -> None:
        center = None
        if isinstance(X, LinearData):
            X, center, dtype = X.matrix, X.center, X.dtype if dtype is None else dtype
        X = from_frame(X)
        matrix: Any = X if _is_sparse(X) else _values(X)
        _check_shape(matrix.shape)
        if dtype is None:
            dtype = np.float64 if _needs_doubles(matrix.dtype, None) else np.float32
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise refusal(TypeError, "dtype", f"must be float32 or float64, not {self.dtype}")
        if self.dtype == np.float32 and matrix.dtype.kind == "f" and matrix.dtype.itemsize > 4:
            matrix = matrix.astype(np.float32)
        self.matrix = _to_csr(matrix) if _is_sparse(matrix) else matrix
        self._transposes = transpose
        self._bind(center)

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, features)."""
        rows, features = self.matrix.shape
        return rows, features

    @property
    def sparse(self) -> bool:
        """Whether `matrix` is CSR."""
        return not isinstance(self.matrix, np.ndarray)

    @property
    def nonzeros(self) -> int:
        """The number of values that are stored."""
        return int(self.matrix.size)

    def centered(self, center: ArrayLike) -> LinearData:
        """The same data with `center` subtracted from each row.

        A dense matrix is shared, and the center is subtracted as it is read. In a sparse one, only
        the columns that every row stores are centered, in a copy. The result's `center` is 0 for
        the others.

        Parameters
        ----------
        center : array_like of shape (features,)
            What to subtract from `matrix`, such as the features' means.

        Returns
        -------
        LinearData
            The centered data.
        """
        values = np.array(to_values(center, "center"), self.dtype)
        if values.shape != self.shape[1:]:
            reason = f"has shape {values.shape}, but X has shape {self.shape}"
            raise refusal(ValueError, "center", reason)
        data = copy.copy(self)
        was_centered = self.center is not None and self.center.any()
        if self.sparse and not self._full_columns(values != 0).any() and not was_centered:
            data.center = np.zeros_like(values)
        else:
            data._bind(values)
        return data

    def moments(
        self, sample_weight: ArrayLike | None = None, threads: int | None = None
    ) -> tuple[Array, Array]:
        """Each feature's mean and variance, which stay accurate however far it lies from 0.

        A constant feature's variance is 0. NaN or infinity in a row that has weight is an error.

        Parameters
        ----------
        sample_weight : array_like of shape (rows,), optional
            A weight for each row.
        threads : int, optional
            The most threads to use.

        Returns
        -------
        mean, variance : ndarray of shape (features,)
            Both are float64. The variance divides by the total weight.
        """
        # A sparse matrix of float32 has been centered in that type.
        data = LinearData(self, np.float64) if self.dtype != np.float64 else self
        options = {"sample_weight": sample_weight, "threads": threads}
        mean, variance = _core.moments(data._features, options)
        return mean, variance

    def _bind(self, center: Array | None) -> None:
        doubles = self.dtype == np.float64
        self.center = center
        if not self.sparse:
            self._features = Features(self.matrix, doubles, self.shape, center)
            return
        matrix = self.matrix
        self._features = _sparse_features(matrix, doubles)
        if center is not None:
            self.center = np.where(self._full_columns(center != 0), center, 0)
        if self.center is not None and self.center.any():
            matrix = self._without_repeats()
            self.center[np.bincount(matrix.indices, minlength=self.shape[1]) < self.shape[0]] = 0
            matrix.data -= self.center[matrix.indices]
            self._features = _sparse_features(matrix, doubles)
        if self._transposes:
            matrix.check_format()  # or a bad index would take SciPy out of its arrays
            other = _sparse_features(matrix.tocsc(), doubles)
            self._features = self._features._replace(
                column_start=other.column_start, row=other.row, column_x=other.x
            )

    def _full_columns(self, candidates: Array) -> Array:
        """Those that have an entry for each row. A few rows rule out most."""
        starts, indices = self.matrix.indptr, self.matrix.indices
        columns = np.flatnonzero(candidates)
        for row in range(0, self.shape[0], self.shape[0] // _SAMPLED_ROWS + 1):
            in_row = np.unique(indices[starts[row] : starts[row + 1]])
            columns = in_row[candidates[in_row]] if row == 0 else np.intersect1d(columns, in_row)
        full = np.zeros(self.shape[1], bool)
        if len(columns):
            full[columns] = np.bincount(indices, minlength=len(full))[columns] >= self.shape[0]
        return full

    def _without_repeats(self) -> Any:
        """A copy of the CSR matrix, in the arithmetic's type."""
        m = self.matrix
        values = _values(m.data).astype(self.dtype)
        matrix = type(m)((values, m.indices.copy(), m.indptr.copy()), m.shape)
        matrix.sum_duplicates()
        return matrix

    def _call(self, loss: str, W: ArrayLike, target: Any, options: Any) -> _core.LinearResult:
        try:
            return _core.linear(loss, self._features, W, target, options)
        except ValueError as error:
            # The library refuses a column that is in range only if it repeats, for a diagonal.
            if getattr(error, "argument", None) != "X's columns" or not (
                0 <= self.matrix.indices[vars(error)["index"]] < self.shape[1]
            ):
                raise
        self.matrix = self._without_repeats()
        self._bind(self.center)
        return _core.linear(loss, self._features, W, target, options)
