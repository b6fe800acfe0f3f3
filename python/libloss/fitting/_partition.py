"""Some rows of the data, and the passes over them. Only this module calls `linear`.

The parameters θ have a row for each feature and a last one for the bias, and a column for each
output. A Hessian numbers them as θ.ravel() does. A pass that gives means gives its rows' total
weight first.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID, uuid4

import numpy as np

from libloss._convert import Array, to_values
from libloss._linear import LinearData, linear, linear_predict

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# Besides a gradient: the rows' curvature, kept for products; or that and the Hessian's diagonal.
Extra = Literal["curvature", "diagonal"] | None


@dataclass(frozen=True)
class Setup:
    """What is the same in every pass of a fit."""

    loss: str
    options: dict[str, Any]
    l2: float
    center: Array | None  # is subtracted from X, so that nothing cancels under a large offset
    columns: Array | None = None  # the features that take part, if not all do
    shrink: float = 1.0  # divides the target and the offset
    key: UUID = field(init=False, default_factory=uuid4)


class Partition:
    """Some rows of the data of `fit_partitions`, with the arguments of `fit`."""

    def __init__(
        self,
        X: Any,
        y: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        self.data = LinearData(X, dtype=np.float64)
        rows = self.data.shape[0]
        self.target = _by_row(y, "y", rows)
        self.weight = self.offset = None
        if sample_weight is not None:
            self.weight = _by_row(sample_weight, "sample_weight", rows)
            allowed = (self.weight >= 0) & (self.weight < np.inf)
            _require(allowed, self.weight, "sample_weight", "finite and not negative")
        if offset is not None:
            self.offset = _by_row(offset, "offset", rows)
            self._require_where_weighted(self.offset < np.inf, self.offset, "offset")
        self._require_where_weighted(np.isfinite(self.target), self.target, "y")
        self._views: dict[bool, tuple[UUID, LinearData]] = {}
        self._kept: tuple[UUID, Array, Any] | None = None  # a point, and the pass there

    def row_weights(self) -> Array | None:
        """The mean weight of each row's elements."""
        weight = self.weight
        return weight if weight is None or weight.ndim == 1 else weight.mean(axis=1)

    def check_features(self) -> None:
        """Names the first cell of X that is not finite, if there is one."""
        try:
            self.data.moments(sample_weight=self.row_weights())
        except ValueError as error:
            raise ValueError(f"{error}; a fit takes no NaN or infinity") from None

    def entries(self, setup: Setup) -> int:
        return int(self._view(setup).nonzeros)

    def gradient(self, setup: Setup, theta: Array, extra: Extra) -> tuple[Any, ...]:
        """The value and the gradient, and perhaps the Hessian's diagonal."""
        self._kept = None
        r = self._pass(setup, theta, curvature=bool(extra), diagonal=extra == "diagonal")
        if extra:
            self._kept = setup.key, theta, r
        sums = r.total_weight, r.value, _joined(r.grad_weight, r.grad_bias)
        return (*sums, _joined(r.diagonal_weight, r.diagonal_bias)) if extra == "diagonal" else sums

    def product(self, setup: Setup, theta: Array, direction: Array) -> tuple[float, Array]:
        """The Hessian times a direction."""
        key, at, there = self._kept or (None, theta, None)
        if there is None or key != setup.key or not (at is theta or np.array_equal(at, theta)):
            there = self._pass(setup, theta, value=False, grad=False, curvature=True)
            self._kept = setup.key, theta, there
        along = {"weight_direction": direction[:-1].T, "bias_direction": direction[-1]}
        r = self._pass(setup, theta, known_curvature=there.curvature, **along)
        return there.total_weight, _joined(r.hvp_weight, r.hvp_bias)

    def hessian(self, setup: Setup, theta: Array, rows: slice) -> tuple[float, Array]:
        """The Hessian of the mean loss of these rows."""
        r = self._pass(setup, theta, rows, value=False, grad=False, hessian=True)
        if theta.shape[1] == 1:
            return r.total_weight, r.hessian
        weights = np.arange(theta[:-1].size).reshape(theta.shape[1], -1)
        order = _joined(weights, np.arange(weights.size, theta.size)).ravel()
        return r.total_weight, r.hessian.take(order, axis=0).take(order, axis=1)

    def gram(self, setup: Setup, diagonal: bool) -> tuple[float, Array]:
        """The mean of xxᵀ over the rows, each with a 1 appended; or its diagonal, as a column."""
        data = self._view(setup)
        r = linear(
            data,
            np.zeros((1, data.shape[1])),
            np.zeros(data.shape[0]),
            "half_squared_error",
            bias=np.zeros(1),
            sample_weight=self.row_weights(),
            threads=setup.options.get("threads"),
            hessian=not diagonal,
            diagonal=diagonal,
        )
        gram = _joined(r.diagonal_weight, r.diagonal_bias) if diagonal else r.hessian
        return r.total_weight, gram

    def largest_score(self, setup: Setup, theta: Array) -> float:
        """The largest |score| in a row that has weight, without the offset."""
        threads, weight = setup.options.get("threads"), self.row_weights()
        scores = linear_predict(self._view(setup), theta[:-1].T, bias=theta[-1], threads=threads)
        counted = True if weight is None else weight[:, None] > 0
        return float(np.fmax.reduce(np.abs(scores, out=scores), None, where=counted, initial=0))

    def _pass(self, setup: Setup, theta: Array, rows: slice = slice(None), **wanted: Any) -> Any:
        per_row = {"sample_weight": self.weight, "offset": self.offset}
        options = dict(setup.options)
        options |= {name: x[rows] for name, x in per_row.items() if x is not None}
        for name, value in setup.options.items():
            if np.ndim(value) == 2 and len(value) == len(self.target):
                options[name] = np.asarray(value)[rows]
        options |= wanted | {"bias": theta[-1], "l2": setup.l2}
        target = self.target[rows]
        if setup.shrink != 1:
            target = np.divide(target, setup.shrink, dtype=float)
            if self.offset is not None:
                options["offset"] = np.divide(options["offset"], setup.shrink, dtype=float)
        return linear(self._view(setup, rows), theta[:-1].T, target, setup.loss, **options)

    def _view(self, setup: Setup, rows: slice = slice(None)) -> LinearData:
        """X as the fit sees it. The last view of all the columns is kept, and that of some."""
        whole = setup.columns is None
        key, view = self._views.get(whole, (None, self.data))
        if key != setup.key:
            view = self.data
            if not whole:
                self._views.pop(whole, None)
                view = LinearData(view.matrix[:, setup.columns], dtype=np.float64)
            if setup.center is not None:
                view = view.centered(setup.center)
            self._views[whole] = setup.key, view
        if rows == slice(None):
            return view
        sample = LinearData(view.matrix[rows], dtype=np.float64)
        return sample if setup.center is None else sample.centered(setup.center)

    def _require_where_weighted(self, allowed: Array, values: Array, name: str) -> None:
        if self.weight is not None and not allowed.all():
            unused = (self.weight == 0).reshape(len(values), -1)
            if unused.size != values.size:
                unused = unused.all(axis=1, keepdims=True)
            allowed = allowed.reshape(len(values), -1) | unused
        _require(allowed.reshape(values.shape), values, name, "finite, and not NaN")


def _joined(weight: Array, bias: Array) -> Array:
    return np.concatenate([weight.T, bias[None]])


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
