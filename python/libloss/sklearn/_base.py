"""What all the estimators share: the call of the solver, warm starts, and the scores."""

import sys
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from libloss._convert import Array
from libloss.fitting import MAX_ITER, FitResult, Partition, solve, warned
from libloss.fitting._optimality import TOL
from libloss.sklearn._inputs import scores_of
from libloss.sklearn._parameters import checked

USUAL_MAX_ITER = 100  # scikit-learn's default, which stands for the solver's own


class LinearModel(BaseEstimator):
    coef_: Any
    intercept_: Any
    fit_intercept: bool

    # Otherwise max_iter counts the sweeps of a method of scikit-learn's, which say nothing of the
    # steps that ours needs. It may then only raise the solver's own limit.
    _max_iter_counts_steps = True

    def _store_arguments(self, arguments: dict[str, Any]) -> None:
        """Stores a constructor's arguments unchanged, as scikit-learn asks."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self) -> dict[str, Any]:
        """The solver's options. scikit-learn's tolerances bound other quantities, so `tol` may only
        tighten the fit."""
        steps = getattr(self, "max_iter", None)
        if steps is None or steps == USUAL_MAX_ITER:
            steps = MAX_ITER
        elif not self._max_iter_counts_steps:
            steps = int(max(checked("max_iter", steps, sys.maxsize), MAX_ITER))
        return {
            "intercept": self.fit_intercept,
            "tol": min(checked("tol", getattr(self, "tol", TOL)), TOL),
            "max_iter": steps,
            "verbose": getattr(self, "verbose", False),
        }

    def _solve(
        self, part: Partition, loss: str, alpha: float, l1_ratio: float, /, **options: Any
    ) -> FitResult:
        """alpha weighs the penalty against the mean loss."""
        l1, l2 = alpha * checked("l1_ratio", l1_ratio, 1), alpha * (1 - l1_ratio)
        result = solve(part, loss, l1=l1, l2=l2, **self._settings() | options)
        return warned(result, ConvergenceWarning)

    def _last_fit(self, outputs: int, features: int) -> tuple[Array, Array] | None:
        """The coefficients and intercepts for a warm start, if it is wanted and they match."""
        if not getattr(self, "warm_start", False) or not hasattr(self, "coef_"):
            return None
        weight = np.atleast_2d(self._weights)
        if weight.shape != (outputs, features):
            return None
        return weight, np.full(outputs, getattr(self, "intercept_", 0.0))

    @property
    def _weights(self) -> Array:
        return np.asarray(self.coef_.toarray() if issparse(self.coef_) else self.coef_)

    def _scores(self, X: Any) -> Array:
        if not hasattr(self, "coef_"):
            check_is_fitted(self, "coef_")
        weight = self._weights
        bias = np.full(len(weight) if weight.ndim == 2 else 1, self.intercept_, float)
        return scores_of(self, X, weight, bias)
