"""Some rows of the data, and the passes over them. Only this module calls `linear`.

The parameters θ have a row for each feature and a last one for the bias, and a column for each
output. A Hessian numbers them as θ.ravel() does. A pass that gives means gives its rows' total
weight first.
"""

from __future__ import annotations

import os
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core
from libloss._convert import Array, to_values
from libloss._features import LinearData
from libloss.fitting._design import Design

# Besides a gradient: the Hessian; or, to be kept, the scores or the rows' curvature for products.
Extra = Literal["hessian", "scores", "curvature"] | None

HUGE_SUM = 1e100  # of X. A smaller one is taken to show that no entry's square overflows


class Setup(NamedTuple):
    """What is the same in every pass. A partition keeps what it makes of this, under the key."""

    loss: str
    options: dict[str, Any]
    center: Array | None  # is subtracted from X, so that nothing cancels under a large offset
    key: bytes
    columns: Array | None = None  # the features that take part, if not all do
    columns_key: bytes = b""
    shrink: float = 1.0  # divides the target and the offset

    def uncentered(self) -> Setup:
        return self._replace(center=None, key=b"")


def new_key() -> bytes:
    return os.urandom(16)


class Partition:
    """Some of the rows of the data, for `fit_partitions`. Its methods are for the solver only.

    Parameters
    ----------
    X, y : array_like
        These rows' features and targets, as for `fit`.
    sample_weight, offset : array_like, optional
        These rows' weights and offsets, as for `fit`.

    Examples
    --------
    >>> part = libloss.Partition([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0])
    >>> print(libloss.fit_partitions(lambda task: [task(part)], "mse").weight.round(4))
    [2.]
    """

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        is_plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype == float and X.flags.forc
        self.matrix = X if is_plain else _matrix_of(LinearData(X, dtype=np.float64))
        rows = self.matrix.shape[0]
        if not isinstance(self.matrix, np.ndarray):
            _check_indices(self.matrix)
        self.target = _by_row(y, "y", rows)
        self.weight = self.offset = None
        if sample_weight is not None:
            self.weight = _by_row(sample_weight, "sample_weight", rows)
            allowed = (self.weight >= 0) & (self.weight < np.inf)
            _require(allowed, self.weight, "sample_weight", "finite and not negative")
            if not self.weight.all():
                self._clear_stray_values()
        if offset is not None:
            self.offset = _by_row(offset, "offset", rows)
            self._require_where_weighted(self.offset < np.inf, self.offset, "offset")
        if self.target.dtype.kind not in "biu":
            self._require_where_weighted(np.isfinite(self.target), self.target, "y")
        self._designs: dict[bool, tuple[bytes, Design]] = {}
        self._kept: tuple[Any, Array, dict[str, Any]] | None = None

    def with_features(self, matrix: Any) -> Partition:
        part = object.__new__(Partition)
        vars(part).update(vars(self), matrix=matrix, _designs={}, _kept=None)
        return part

    def with_outputs(self, count: int) -> Partition:
        """A target of one column serves each of the outputs."""
        part = self.with_features(self.matrix)
        if self.target.ndim == 1:
            part.target = np.broadcast_to(self.target[:, None], (len(self.target), count))
        return part

    def _clear_stray_values(self) -> None:
        """A row of weight 0 may hold NaN or huge values, which only the library's own passes would
        leave out."""
        is_dense = isinstance(self.matrix, np.ndarray)
        with np.errstate(all="ignore"):
            if abs((self.matrix if is_dense else self.matrix.data).sum(dtype=float)) < HUGE_SUM:
                return
        self.check_features()
        self.matrix, is_unused = self.matrix.copy(), self.row_weights() == 0
        if is_dense:
            self.matrix[is_unused] = 0
        else:
            self.matrix.data[np.repeat(is_unused, np.diff(self.matrix.indptr))] = 0

    def row_weights(self) -> Array | None:
        """The mean weight of each row's elements."""
        weight = self.weight
        return weight if weight is None or weight.ndim == 1 else weight.mean(axis=1)

    def check_features(self) -> None:
        """Names the first cell of X that is not finite, if there is one."""
        try:
            LinearData(self.matrix, np.float64).moments(sample_weight=self.row_weights())
        except ValueError as error:
            raise ValueError(f"{error}; a fit takes no NaN or infinity") from None

    def design(self, setup: Setup) -> Design:
        """X as the fit sees it. The last design of all the columns is kept, and that of some."""
        is_whole, key = setup.columns is None, setup.key + setup.columns_key
        if self._designs.get(is_whole, (None,))[0] != key:
            self._designs.pop(is_whole, None)
            if setup.columns is None:
                design = Design(self.matrix, setup.center)
            else:
                whole = self.design(setup._replace(columns=None, columns_key=b""))
                design = whole.columns(setup.columns)
            self._designs[is_whole] = key, design
        return self._designs[is_whole][1]

    def entries(self, setup: Setup) -> int:
        return int(self.design(setup).matrix.size)

    # ---- Passes of the loss ----

    def gradient(self, setup: Setup, theta: Array, l2: float, extra: Extra) -> tuple[Any, ...]:
        """The value and the gradient, and perhaps the Hessian."""
        self._kept = None
        design = self.design(setup)
        if extra != "hessian" and design.has_plain_rows and theta.shape[1] == 1:
            rows = self.rows_at(setup, theta)
            gradient = self.transposed(setup, rows.grad)
            if not l2:
                return rows.total_weight, rows.value, gradient
            gradient[:-1] += l2 * theta[:-1]
            penalty = l2 * float(np.vdot(theta[:-1], theta[:-1])) / 2
            return rows.total_weight, rows.value + penalty, gradient
        gradient = np.empty(theta.shape)
        wanted = {"l2": l2, "out": gradient[:-1].T, "bias_out": gradient[-1]}
        if extra:
            wanted[extra] = True
        r = self._pass(setup, design.by_rows if extra == "hessian" else design, theta, wanted)
        if extra == "hessian":
            return r.total_weight, r.value, gradient, _in_order(r.hessian, theta)
        if extra:
            self._kept_at(setup, theta)[extra] = r
        return r.total_weight, r.value, gradient

    def kept_scores(self, setup: Setup, theta: Array) -> Array:
        kept = self._kept_at(setup, theta)
        return np.asarray(kept["scores"].scores) if "scores" in kept else self.scores(setup, theta)

    def rows_at(self, setup: Setup, theta: Array) -> _core.Result:
        """`by_row` at the scores of θ."""
        kept = self._kept_at(setup, theta)
        if "rows" not in kept:
            kept["rows"] = self.by_row(setup, self.kept_scores(setup, theta))
        rows: _core.Result = kept["rows"]
        return rows

    def product(self, setup: Setup, theta: Array, l2: float, step: Array) -> tuple[float, Array]:
        """The Hessian times a step."""
        design, kept = self.design(setup), self._kept_at(setup, theta)
        if design.has_plain_rows and theta.shape[1] == 1:
            rows, product = self.rows_at(setup, theta), l2 * step
            product[-1] = 0
            _core.multiply_by_rows(design.row_lines, rows.hess, step, product)
            return rows.total_weight, product
        if "curvature" not in kept:
            wanted = {"value": False, "grad": False, "curvature": True}
            kept["curvature"] = self._pass(setup, design, theta, wanted)
        along = {"weight_direction": step[:-1].T, "bias_direction": step[-1], "l2": l2}
        r = self._pass(
            setup, design, theta, along | {"known_curvature": kept["curvature"].curvature}
        )
        return kept["curvature"].total_weight, _joined(r.hvp_weight, r.hvp_bias)

    def _kept_at(self, setup: Setup, theta: Array) -> dict[str, Any]:
        """The results of passes at this point. Those at any other are dropped."""
        here = setup.key, setup.columns_key, setup.shrink
        kept = self._kept
        if not kept or kept[0] != here or not (kept[1] is theta or np.array_equal(kept[1], theta)):
            self._kept = kept = here, theta, {}
        return kept[2]

    def hessian(self, setup: Setup, theta: Array, l2: float, rows: slice) -> tuple[float, Array]:
        """The Hessian of the mean loss of these rows."""
        design = self.design(setup).by_rows
        design = design if rows == slice(None) else design.rows(rows)
        wanted = {"value": False, "grad": False, "hessian": True, "l2": l2}
        r = self._pass(setup, design, theta, wanted, rows)
        return r.total_weight, _in_order(r.hessian, theta)

    def diagonal(self, setup: Setup, theta: Array) -> tuple[float, Array]:
        """The Hessian's diagonal, without the penalty's."""
        design = self.design(setup)
        if design.is_sparse:
            rows = self.rows_at(setup, theta)
            sums = _joined(design.sums_of(np.square, rows.hess).T, rows.hess.sum(axis=0))
            return rows.total_weight, sums
        r = self._pass(setup, design, theta, {"value": False, "grad": False, "diagonal": True})
        return r.total_weight, _joined(r.diagonal_weight, r.diagonal_bias)

    def by_row(self, setup: Setup, scores: Array, **wanted: Any) -> _core.Result:
        """The mean loss of these scores, which include the offset, with its derivatives by them."""
        target, options = self._arguments(setup)
        options.pop("offset", None)
        return _core.evaluate(setup.loss, scores, target, options | {"hess": True} | wanted)

    # ---- Products with X alone ----

    def scores(self, setup: Setup, theta: Array, *, offset: bool = True) -> Array:
        design = self.design(setup)
        if design.has_plain_rows and theta.shape[1] == 1:
            scores = (design.matrix @ theta[:-1, 0])[:, None]
            scores += theta[-1]
        else:
            options = {"bias": theta[-1], "predict": True, "threads": setup.options.get("threads")}
            scores = _core.linear(..., design.features, theta[:-1].T, options).prediction
        if offset and self.offset is not None:
            by_row = self._arguments(setup)[1]["offset"]
            scores += by_row if by_row.ndim == 2 else by_row[:, None]
        return np.asarray(scores)

    def largest_score(self, setup: Setup, theta: Array) -> float:
        """The largest |score| in a row that has weight, without the offset."""
        scores, weight = self.scores(setup, theta, offset=False), self.row_weights()
        counted = True if weight is None else weight[:, None] > 0
        return float(np.fmax.reduce(np.abs(scores, out=scores), None, where=counted, initial=0))

    def sums(self, setup: Setup, by_row: Array, weight: Array | None = None, **wanted: bool) -> Any:
        """With a 1 appended to each row x, `linear`'s gradient is Σ weight by_row x, and its
        Hessian Σ weight xxᵀ."""
        design = self.design(setup)
        design = design.by_rows if wanted else design
        outputs = by_row.size // max(len(by_row), 1) or 1
        zeros = np.zeros((outputs, design.shape[1]))
        options = {"threads": setup.options.get("threads"), "reduction": "sum", **wanted}
        options |= {"bias": np.zeros(outputs), "sample_weight": weight}
        return _core.linear("half_squared_error", design.features, zeros, -by_row, options)

    def transposed(self, setup: Setup, by_row: Array) -> Array:
        """Σ by_row x, shaped like θ."""
        design = self.design(setup)
        if design.has_plain_rows and by_row.size == len(by_row):
            return np.append(design.transposed @ by_row.ravel(), by_row.sum())[:, None]
        r = self.sums(setup, by_row)
        return _joined(r.grad_weight, r.grad_bias)

    def gram(self, setup: Setup, diagonal: bool) -> tuple[float, Array]:
        """The mean of xxᵀ over the rows, each with a 1 appended; or its diagonal, as a column."""
        design, weight = self.design(setup), self.row_weights()
        rows = design.shape[0]
        total = rows if weight is None else float(weight.sum(dtype=float))
        if not diagonal:
            sums = self.sums(setup, np.zeros(rows), weight, hessian=True).hessian
        elif design.is_sparse:
            by_row = np.ones(rows) if weight is None else weight.astype(float)
            sums = np.append(design.sums_of(np.square, by_row), total)[:, None]
        else:
            r = self.sums(setup, np.zeros(rows), weight, diagonal=True)
            sums = _joined(r.diagonal_weight, r.diagonal_bias)
        sums /= total or 1
        return total, sums

    def _pass(
        self,
        setup: Setup,
        design: Design,
        theta: Array,
        wanted: dict[str, Any],
        rows: slice | None = None,
    ) -> Any:
        target, options = self._arguments(setup, rows)
        options.update(wanted, bias=theta[-1])
        return _core.linear(setup.loss, design.features, theta[:-1].T, target, options)

    def _arguments(self, setup: Setup, rows: slice | None = None) -> tuple[Array, dict[str, Any]]:
        """The target and the options, for all the rows or some."""
        target, options = self.target, setup.options.copy()
        if rows is not None:
            for name, value in setup.options.items():
                if np.ndim(value) == 2 and len(value) == len(target):
                    options[name] = np.asarray(value)[rows]
            target = target[rows]
        if self.weight is not None:
            options["sample_weight"] = self.weight if rows is None else self.weight[rows]
        if self.offset is not None:
            options["offset"] = self.offset if rows is None else self.offset[rows]
        if setup.shrink != 1:
            target = np.divide(target, setup.shrink, dtype=float)
            if self.offset is not None:
                options["offset"] = np.divide(options["offset"], setup.shrink, dtype=float)
        return target, options

    def _require_where_weighted(self, allowed: Array, values: Array, name: str) -> None:
        if self.weight is not None and not allowed.all():
            unused = (self.weight == 0).reshape(len(values), -1)
            if unused.size != values.size:
                unused = unused.all(axis=1, keepdims=True)
            allowed = allowed.reshape(len(values), -1) | unused
        _require(allowed.reshape(values.shape), values, name, "finite, and not NaN")


def _matrix_of(data: LinearData) -> Any:
    if data.center is None:
        return data.matrix
    design = Design(data.matrix, data.center)
    return design.matrix if design.is_sparse else design.dense()


def _check_indices(matrix: Any) -> None:
    """SciPy's loops and the solvers' would follow a bad one out of their arrays."""
    starts, indices, (rows, features) = matrix.indptr, matrix.indices, matrix.shape
    is_valid = len(starts) == rows + 1 and starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
    is_valid = is_valid and starts[-1] <= len(indices) == len(matrix.data)
    if not is_valid or (len(indices) and not 0 <= indices.min() <= indices.max() < features):
        _core.linear(..., Design(matrix).features, np.zeros(features), {"predict": True})
        raise ValueError("X is not a valid CSR matrix: its indices are out of range or of order")


def _joined(weight: Array, bias: Array) -> Array:
    return np.concatenate([weight.T, bias[None]])


def _in_order(hessian: Array, theta: Array) -> Array:
    """`linear` numbers the weights output by output, and the biases last."""
    if theta.shape[1] == 1:
        return hessian
    weights = np.arange(theta[:-1].size).reshape(theta.shape[1], -1)
    order = _joined(weights, np.arange(weights.size, theta.size)).ravel()
    return hessian.take(order, axis=0).take(order, axis=1)


def _by_row(value: ArrayLike, name: str, rows: int) -> Array:
    """A vector over the rows, or a matrix with a column for each of several outputs."""
    array = to_values(value, name)
    if array.ndim == 0 and name != "y":
        return np.full(rows, array)
    if array.ndim not in (1, 2) or len(array) != rows:
        raise ValueError(f"{name} has shape {array.shape}, but X has {rows} rows")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _require(allowed: Array, values: Array, name: str, rule: str) -> None:
    if not allowed.all():
        cell = tuple(np.argwhere(~allowed)[0].tolist())
        raise ValueError(f"{name}{list(cell)} is {values[cell]}, but must be {rule}")
