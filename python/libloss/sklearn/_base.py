"""What the estimators share: scikit-learn's conventions for input, the fit, and the scores."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from libloss._convert import Array
from libloss._linear import LinearData, linear_predict
from libloss.fitting import MAX_ITER, TOL, FitResult, Partition, solve, warned


class LinearModel(BaseEstimator):
    coef_: Any
    intercept_: Any
    fit_intercept: bool
    tol: float
    max_iter: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_data(
        self, X: Any, y: Any, weight: Any, **about_y: bool
    ) -> tuple[Any, Array, Any]:
        """X keeps its type and layout. The fit's first pass finds a NaN in it."""
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False, **about_y)
        if weight is None:
            return X, y, None
        if isinstance(weight, Real):
            weight = np.full(len(y), weight)
        weight = check_array(weight, ensure_2d=False, dtype=float, input_name="sample_weight")
        if weight.shape != (len(y),):
            raise ValueError(f"sample_weight has shape {weight.shape}, but X has {len(y)} rows")
        if not weight.any():
            raise ValueError("there is nothing to fit: every row's sample_weight is zero")
        return X, y, weight

    def _solve(
        self,
        X: Any,
        y: Array,
        weight: Any,
        loss: str,
        alpha: float,
        l1_ratio: float,
        **options: Any,
    ) -> FitResult:
        """alpha weighs the penalty against the mean loss.

        scikit-learn's tolerances bound other quantities, so `tol` may only tighten the fit."""
        part = Partition(X, y, sample_weight=weight)
        settings: dict[str, Any] = {
            "l1": alpha * checked("l1_ratio", l1_ratio, 1),
            "l2": alpha * (1 - l1_ratio),
            "intercept": self.fit_intercept,
            "tol": min(checked("tol", self.tol), TOL),
            "max_iter": MAX_ITER if self.max_iter is None else self.max_iter,
            "verbose": getattr(self, "verbose", False),
        }
        result = solve(part, loss, **settings | options)
        return warned(result, ConvergenceWarning)

    def _last_fit(self, outputs: int, features: int) -> tuple[Array, Array] | None:
        """The coefficients and intercepts for a warm start, if it is wanted and they match."""
        if not getattr(self, "warm_start", False) or not hasattr(self, "coef_"):
            return None
        weight = np.atleast_2d(self._weights)
        return (weight, np.ravel(self.intercept_)) if weight.shape == (outputs, features) else None

    @property
    def _weights(self) -> Array:
        return np.asarray(self.coef_.toarray() if issparse(self.coef_) else self.coef_)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        weight = self._weights
        bias = np.broadcast_to(self.intercept_, len(np.atleast_2d(weight)))
        return linear_predict(LinearData(X, dtype=np.float64), weight, bias=bias)


def checked(name: str, value: Any, most: float = np.inf) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
    return float(value)


def chosen(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return value


def total_weight(y: Array, weight: Array | None) -> float:
    return float(len(y) if weight is None else weight.sum())
