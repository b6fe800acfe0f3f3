"""The regressors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import linear_model
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import d2_tweedie_score

from libloss._core import catalogue
from libloss._named_loss import Loss
from libloss.fitting import MAX_ITER, TOL
from libloss.sklearn._base import LinearModel, checked, chosen, total_weight

if TYPE_CHECKING:
    from typing_extensions import Self

    from libloss._convert import Array


class Ridge(MultiOutputMixin, RegressorMixin, LinearModel):
    """Least squares + alpha |W|^2, with scikit-learn's parameters.

    X is never written to and libloss picks its own method, so `copy_X`, `solver` and `random_state`
    do nothing. `tol` may only tighten the fit.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.positive = alpha, fit_intercept, positive
        self.tol, self.max_iter = tol, max_iter
        self.copy_X, self.solver, self.random_state = copy_X, solver, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weight = self._training_data(X, y, sample_weight, y_numeric=True, multi_output=True)
        targets = np.asarray(y, float).reshape(len(y), -1)
        outputs = targets.shape[1]
        if np.size(self.alpha) not in (1, outputs):
            raise ValueError(f"alpha has {np.size(self.alpha)} values, but y has {outputs} targets")
        alphas = np.array([checked("alpha", x) for x in np.ravel(self.alpha)]) * np.ones(outputs)

        coef, intercept = np.empty((outputs, X.shape[1])), np.empty(outputs)
        self.n_iter_ = np.empty(outputs, np.int32)
        for alpha in np.unique(alphas):
            same = alphas == alpha
            mean_alpha = alpha / total_weight(y, weight) / np.count_nonzero(same)
            problem = X, targets[:, same], weight, "half_squared_error", mean_alpha
            fit = self._solve(*problem, l1_ratio=0, positive=self.positive)
            coef[same], intercept[same], self.n_iter_[same] = fit.weight, fit.bias, fit.iterations
        self.coef_ = coef if outputs > 1 else coef[0]
        self.intercept_ = (intercept if y.ndim > 1 else intercept[0]) if self.fit_intercept else 0.0
        self.solver_ = self.solver
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X)


class _Regressor(RegressorMixin, LinearModel):
    """Minimises the mean loss + alpha (l1_ratio |W|_1 + (1 - l1_ratio) |W|^2 / 2)."""

    alpha: float
    l1_ratio: float

    @property
    def _loss(self) -> Loss:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        entry = catalogue.get(getattr(self, "loss", "poisson"))
        tags.target_tags.positive_only = entry is not None and entry.target != "any"
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss, penalty = self._loss, (checked("alpha", self.alpha), self.l1_ratio)
        X, y, weight = self._training_data(X, y, sample_weight, y_numeric=True)
        start = self._last_fit(1, X.shape[1])
        fit = self._solve(X, y, weight, loss.name, *penalty, start=start, **loss.options)
        self.coef_, self.intercept_, self.n_iter_ = fit.weight, np.float64(fit.bias), fit.iterations
        return self

    def predict(self, X: Any) -> Array:
        """The mean, which under a log link is e to the score."""
        return self._loss.predictions(self._scores(X))


class LinearRegressor(_Regressor):
    """A regressor by any smooth loss of libloss, such as "huber".

    It minimises the mean loss + alpha (l1_ratio |W|_1 + (1 - l1_ratio) |W|^2 / 2). `loss_options`
    is a dict of the loss's own.
    """

    def __init__(
        self,
        loss: str = "half_squared_error",
        *,
        loss_options: dict[str, Any] | None = None,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self.loss, self.loss_options, self.alpha, self.l1_ratio = (
            loss,
            loss_options,
            alpha,
            l1_ratio,
        )
        self.fit_intercept = fit_intercept
        self.tol, self.max_iter, self.verbose, self.warm_start = tol, max_iter, verbose, warm_start

    @property
    def _loss(self) -> Loss:
        loss = Loss(self.loss, dict(self.loss_options or {}))
        if loss.is_softmax or "margin" in catalogue[self.loss].traits:
            raise ValueError(f"{self.loss} is a loss of classes; LinearClassifier takes it")
        return loss


class _GeneralizedRegressor(_Regressor):
    power: float

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.alpha, self.l1_ratio, self.fit_intercept = alpha, l1_ratio, fit_intercept
        self.solver, self.tol, self.max_iter = solver, tol, max_iter
        self.verbose, self.warm_start = verbose, warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        super().fit(X, y, sample_weight)
        self.solver_ = self.solver
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D², the share of the deviance that the model explains."""
        if 0 < self.power < 1:  # which scikit-learn's estimator takes, and its metric does not
            p, y = self.power, np.asarray(y, float)

            def deviance(mean: Array) -> Array:
                terms = y * (y ** (1 - p) - mean ** (1 - p)) / (1 - p)
                terms -= (y ** (2 - p) - mean ** (2 - p)) / (2 - p)
                return np.asarray(np.average(terms, weights=sample_weight))

            return float(1 - deviance(self.predict(X)) / deviance(np.average(y, 0, sample_weight)))
        options = {"sample_weight": sample_weight, "power": self.power}
        return float(d2_tweedie_score(y, self.predict(X), **options))


class PoissonRegressor(_GeneralizedRegressor):
    """With scikit-learn's parameters. `solver` does nothing, and `tol` may only tighten the fit."""

    power = 1

    @property
    def _loss(self) -> Loss:
        return Loss("poisson", {})


class GammaRegressor(_GeneralizedRegressor):
    """With scikit-learn's parameters. `solver` does nothing, and `tol` may only tighten the fit."""

    power = 2

    @property
    def _loss(self) -> Loss:
        return Loss("gamma", {})


class TweedieRegressor(_GeneralizedRegressor):
    """With scikit-learn's parameters. `solver` does nothing, and `tol` may only tighten the fit.

    libloss has no loss for the identity link with a power other than 0: scikit-learn fits that.
    """

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.power, self.link, self.alpha, self.l1_ratio = power, link, alpha, l1_ratio
        self.fit_intercept, self.solver, self.tol = fit_intercept, solver, tol
        self.max_iter, self.warm_start, self.verbose = max_iter, warm_start, verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.power, int | float) and self.power > 0
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self._loss.has_log_link or self.power == 0:
            return super().fit(X, y, sample_weight)
        peer = linear_model.TweedieRegressor()
        peer.set_params(**{x: getattr(self, x) for x in peer.get_params() if x != "solver"})
        if not self.l1_ratio:
            peer.set_params(solver="newton-cholesky")
        peer.fit(*self._training_data(X, y, sample_weight, y_numeric=True))
        self.coef_, self.intercept_, self.n_iter_ = peer.coef_, peer.intercept_, peer.n_iter_
        self.solver_ = peer.solver
        return self

    @property
    def _loss(self) -> Loss:
        link = chosen("link", self.link, "auto", "identity", "log")
        if link == "log" or (link == "auto" and self.power > 0):
            return Loss("tweedie", {"power": self.power})
        return Loss("half_squared_error", {})
