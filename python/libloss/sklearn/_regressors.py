"""The regressors by other losses than the squared error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import linear_model
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score, r2_score

from libloss._convert import Array
from libloss._core import catalogue
from libloss._named_loss import Loss
from libloss.fitting import MAX_ITER, Partition
from libloss.fitting._optimality import TOL
from libloss.sklearn._base import LinearModel
from libloss.sklearn._docs import documented
from libloss.sklearn._inputs import offsets, training_data
from libloss.sklearn._least_squares import Ridge  # noqa: F401  where 1.1's pickles look for it
from libloss.sklearn._parameters import checked, chosen

if TYPE_CHECKING:
    from typing_extensions import Self


class QuantileRegressor(RegressorMixin, LinearModel):
    """Quantile regression, as `sklearn.linear_model.QuantileRegressor`.

    It finds the exact minimum of the mean pinball loss plus `alpha |W|_1` by its own method, so
    `solver` and `solver_options` do nothing.

    Examples
    --------
    >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.QuantileRegressor(quantile=0.9, alpha=0).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [4.] 3.0
    """

    def __init__(
        self,
        *,
        quantile: float = 0.5,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "highs",
        solver_options: dict[str, Any] | None = None,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alpha, level = checked("alpha", self.alpha), checked("quantile", self.quantile, 1)
        if level in (0, 1):
            raise ValueError(f"quantile must be above 0 and below 1, not {self.quantile!r}")
        X, y, weight = training_data(self, X, y, sample_weight, y_numeric=True)
        fit = self._solve(Partition(X, y, sample_weight=weight), "quantile", alpha, 1, level=level)
        self.coef_, self.intercept_, self.n_iter_ = fit.weight, np.float64(fit.bias), fit.iterations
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

    @documented
    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fits the model, and returns it.

        Parameters
        ----------
        {X y sample_weight offset}
        """
        loss, penalty = self._loss, (checked("alpha", self.alpha), self.l1_ratio)
        X, y, weight = training_data(self, X, y, sample_weight, y_numeric=True)
        part = Partition(X, y, sample_weight=weight, offset=offsets(offset, len(y)))
        start = self._last_fit(1, X.shape[1])
        fit = self._solve(part, loss.name, *penalty, start=start, **loss.options)
        self.coef_, self.intercept_, self.n_iter_ = fit.weight, np.float64(fit.bias), fit.iterations
        return self

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Each row's mean. With a log link, it is the exponential of the score plus `offset`."""
        scores = self._scores(X)
        if (by_row := offsets(offset, len(scores))) is not None:
            if not (allowed := by_row < np.inf).all():
                row = allowed.argmin()
                raise ValueError(f"offset[{row}] is {by_row[row]}, but must be finite, and not NaN")
            np.add(scores.T, by_row, out=scores.T)
        return self._loss.predictions(scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))


@documented
class LinearRegressor(_Regressor):
    """A linear regressor with any regression loss that `libloss.fit` takes.

    `fit`, `predict` and `score` also take an `offset`, which is added to each row's score. With a
    loss such as "poisson", whose score is the logarithm of the mean, `predict` gives the mean. It
    minimises

    {objective}

    Parameters
    ----------
    loss : str, default "half_squared_error"
        The name of the loss, such as "huber" or "negative_binomial".
    {loss_options}
    alpha : float, default 0.0
        The strength of the penalty.
    {l1_ratio fit_intercept solver}

    Attributes
    ----------
    coef_ : ndarray of shape (features,)
        The weights.
    intercept_ : float
        The intercept.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [1.0, 3.0, 50.0, 7.0, 9.0]  # one outlier
    >>> model = libloss.sklearn.LinearRegressor("huber", loss_options={"delta": 1.0}).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [2.] 1.25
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
        self._store_arguments(locals())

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
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        super().fit(X, y, sample_weight, offset)
        self.solver_ = self.solver
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """D², the share of the deviance from y's mean that the model explains."""
        predicted = self.predict(X, offset)
        if 0 < self.power < 1:  # which scikit-learn's estimator takes, and its metric does not
            p, y = self.power, np.asarray(y, float)

            def deviance(mean: Array) -> Array:
                terms = y * (y ** (1 - p) - mean ** (1 - p)) / (1 - p)
                terms -= (y ** (2 - p) - mean ** (2 - p)) / (2 - p)
                return np.asarray(np.average(terms, weights=sample_weight))

            return float(1 - deviance(predicted) / deviance(np.average(y, 0, sample_weight)))
        return float(d2_tweedie_score(y, predicted, sample_weight=sample_weight, power=self.power))


@documented
class PoissonRegressor(_GeneralizedRegressor):
    """Poisson regression, as `sklearn.linear_model.PoissonRegressor`.

    {generalized}

    Examples
    --------
    >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.PoissonRegressor(alpha=0).fit(X, y, offset=np.log([2, 2, 2, 2]))
    >>> print(model.predict([[0.0], [1.0]]).round(3))  # for an exposure of 1
    [1. 3.]
    """

    power, _loss = 1, Loss("poisson", {})


@documented
class GammaRegressor(_GeneralizedRegressor):
    """Gamma regression, as `sklearn.linear_model.GammaRegressor`.

    {generalized}

    Examples
    --------
    >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.GammaRegressor(alpha=0).fit(X, y)
    >>> print(model.predict([[0.0], [1.0]]).round(3))
    [2. 6.]
    """

    power, _loss = 2, Loss("gamma", {})


@documented
class TweedieRegressor(_GeneralizedRegressor):
    """Tweedie regression, as `sklearn.linear_model.TweedieRegressor`.

    With the identity link and a power other than 0, scikit-learn does the fit, and an offset is
    refused.

    {generalized}

    Examples
    --------
    >>> X, y = [[0.0], [0.0], [1.0], [1.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.TweedieRegressor(power=1.5, alpha=0).fit(X, y)
    >>> print(model.predict([[0.0], [1.0]]).round(3))
    [2. 6.]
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
        self._store_arguments(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(self.power, int | float) and self.power > 0
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        if self._loss.has_log_link or self.power == 0:
            return super().fit(X, y, sample_weight, offset)
        peer = linear_model.TweedieRegressor()
        needs = f"with the identity link and power={self.power}, scikit-learn does the fit"
        if offset is not None:
            raise ValueError(f"{needs}, and it takes no offset; use link='log'")
        if self.l1_ratio and self.alpha and "l1_ratio" not in peer.get_params():
            raise ValueError(f"{needs}, and this version has no l1_ratio; upgrade it to 1.10")
        peer.set_params(**{x: getattr(self, x) for x in peer.get_params() if x != "solver"})
        if not self.l1_ratio:
            peer.set_params(solver="newton-cholesky")
        peer.fit(*training_data(self, X, y, sample_weight, y_numeric=True))
        self.coef_, self.intercept_, self.n_iter_ = peer.coef_, peer.intercept_, peer.n_iter_
        self.solver_ = peer.solver
        return self

    @property
    def _loss(self) -> Loss:
        link = chosen("link", self.link, "auto", "identity", "log")
        if link == "log" or (link == "auto" and self.power > 0):
            return Loss("tweedie", {"power": self.power})
        return Loss("half_squared_error", {})
