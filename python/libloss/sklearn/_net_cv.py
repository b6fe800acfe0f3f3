"""The lasso and the elastic net, with the penalty chosen by cross-validation."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss._convert import Array
from libloss.fitting import Partition, PathResult
from libloss.sklearn._docs import documented
from libloss.sklearn._folds import CrossValidated, Scored, rows_of
from libloss.sklearn._inputs import product, training_data
from libloss.sklearn._least_squares import SQUARES, Net
from libloss.sklearn._parameters import above_zero, checked_list, given

if TYPE_CHECKING:
    from typing_extensions import Self

COUNT = 100  # of alphas, by default
LEAST_ALPHA = 1e-15  # the whole grid, where no feature helps


class _NetCV(CrossValidated, Net):
    def __init__(
        self,
        *,
        eps: float = 1e-3,
        n_alphas: Any = COUNT,
        alphas: Any = COUNT,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_arguments(locals())

    def _search(self, X: Any, y: Any, weight: Any, params: dict[str, Any], ratios: Array) -> Any:
        """Fits the best model, and gives its l1_ratio."""
        routed, alphas = self._routed("fit", weight, params), self._alphas()
        data = X, y, weight = training_data(self, X, y, weight, y_numeric=True)
        folds = self._folds(X, y, weight, routed)
        if isinstance(alphas, int):
            grids = self._grids(Partition(X, y, sample_weight=weight), alphas, ratios)
            self.alphas_ = grids if len(ratios) > 1 else grids[0]
        else:
            grids, self.alphas_ = np.tile(alphas, (len(ratios), 1)), alphas

        def on_fold(train: Any, test: Any) -> list[Scored]:
            part = Partition(X[train], y[train], sample_weight=rows_of(weight, train))
            paths = [self._path(part, SQUARES, *each) for each in zip(grids, ratios, strict=True)]
            held_out = X[test], y[test], rows_of(weight, test)
            return [(path, _squared_errors(path, *held_out)) for path in paths]

        results = self._on_folds(on_fold, folds)
        errors = np.array([[scores for _, scores in fold] for fold in results])
        self.mse_path_ = errors.transpose(1, 2, 0).squeeze()  # by l1_ratio, alpha and fold
        i, j = np.unravel_index(errors.mean(axis=0).argmin(), grids.shape)
        self.alpha_, path = grids[i, j], results[0][i][0]
        start = path.weight[j, None], path.bias[j, None]
        self._fit_net(data, float(self.alpha_), float(ratios[i]), start)
        return ratios[i]

    def _alphas(self) -> int | Array:
        """Their number, or the alphas from the largest down."""
        alphas, count = given(self.alphas), given(self.n_alphas, COUNT)
        if alphas is not None and not isinstance(alphas, Integral):
            return np.sort(checked_list("alphas", alphas))[::-1].copy()
        if alphas not in (None, COUNT):
            if count not in (COUNT, alphas):
                raise ValueError("set the number of alphas by alphas or n_alphas, but not both")
            count = alphas
        if not isinstance(count, Integral) or count < 1:
            raise ValueError(f"the number of alphas must be whole and at least 1, not {count!r}")
        return int(count)

    def _grids(self, part: Partition, count: int, ratios: Array) -> Array:
        """For each l1_ratio, from the least alpha that makes every weight 0 to eps times that."""
        if not ratios.all():
            raise ValueError("with l1_ratio=0 no alpha makes every weight 0, so list the alphas")
        y = part.target.astype(float, copy=False)
        mean = float(np.average(y, weights=part.weight)) if self.fit_intercept else 0.0
        largest = self._slope(part, np.zeros(part.matrix.shape[1]), mean, 0)[2] / ratios[:, None]
        grids = largest * np.geomspace(1, above_zero("eps", self.eps), count)
        return np.where(largest > LEAST_ALPHA, grids, LEAST_ALPHA)


def _squared_errors(path: PathResult, X: Any, y: Array, weight: Array | None) -> Array:
    """Each model's mean, from one product with X."""
    errors = product(X, path.weight, path.bias)
    errors -= y[:, None]
    if weight is not None:
        errors *= np.sqrt(weight / weight.mean())[:, None]
    return np.einsum("ij,ij->j", errors, errors) / len(y)


@documented
class LassoCV(_NetCV):
    """`Lasso` with `alpha` chosen by cross-validation, as `sklearn.linear_model.LassoCV`.

    It differs from scikit-learn's as `Lasso` does, and `n_jobs` runs the folds in threads.

    Parameters
    ----------
    {alphas}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.LassoCV(alphas=[0.1, 1.0], cv=2).fit(X, y)
    >>> print(model.alpha_, model.coef_.round(3))
    0.1 [1.92]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` are metadata for the splitter."""
        self._search(X, y, sample_weight, params, np.ones(1))
        return self


@documented
class ElasticNetCV(_NetCV):
    """`ElasticNet` with cross-validated penalties, as `sklearn.linear_model.ElasticNetCV`.

    It differs from scikit-learn's as `ElasticNet` does, and `n_jobs` runs the folds in threads.

    Parameters
    ----------
    {alphas}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.ElasticNetCV(l1_ratio=[0.5, 1.0], alphas=[0.1, 1.0], cv=2).fit(X, y)
    >>> print(model.alpha_, model.l1_ratio_)
    0.1 1.0
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        n_alphas: Any = COUNT,
        alphas: Any = COUNT,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` are metadata for the splitter."""
        ratios = checked_list("l1_ratio", np.atleast_1d(self.l1_ratio), 1)
        self.l1_ratio_ = self._search(X, y, sample_weight, params, ratios)
        return self
