"""The regressors by the squared error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.metadata_routing import UNUSED

from libloss._convert import Array
from libloss.fitting import Partition
from libloss.fitting._partition import Setup
from libloss.sklearn._base import LinearModel
from libloss.sklearn._docs import documented
from libloss.sklearn._inputs import total_weight, training_data
from libloss.sklearn._parameters import checked

if TYPE_CHECKING:
    from typing_extensions import Self

SQUARES = "half_squared_error"
USUAL_TOL = 1e-6  # the default of scikit-learn's LinearRegression, which must be accepted


class LeastSquares(RegressorMixin, LinearModel):
    positive: bool
    n_iter_: Any

    _max_iter_counts_steps = False

    def predict(self, X: Any) -> Array:
        return self._scores(X)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"positive": self.positive}

    def _targets(self, X: Any, y: Any, weight: Any) -> tuple[Any, Array, Array | None]:
        return training_data(self, X, y, weight, y_numeric=True, multi_output=True)

    def _fit_together(
        self, X: Any, y: Array, weight: Array | None, alpha: float
    ) -> tuple[Array, Any, int]:
        """The weights, biases and steps under an L2 penalty against each target's summed loss.

        All the targets share one factorisation."""
        part = Partition(X, y, sample_weight=weight)
        terms = total_weight(y, weight) * (y.size // len(y))
        fit = self._solve(part, SQUARES, alpha / terms, 0)
        return fit.weight, fit.bias, fit.iterations

    def _store(self, y: Array, weight: Array, bias: Any) -> None:
        """In scikit-learn's shapes: one target's coef_ is a vector, even if y is a column."""
        self.coef_ = weight[0] if weight.ndim == 2 and len(weight) == 1 else weight
        self.intercept_ = np.asarray(bias).reshape(y.shape[1:])[()] if self.fit_intercept else 0.0


class LinearRegression(MultiOutputMixin, LeastSquares):
    """Ordinary least squares, as `sklearn.linear_model.LinearRegression`.

    Of several optima it gives the one with the shortest `coef_`. It takes no singular value
    decomposition, so it has no `rank_` or `singular_`. `copy_X` and `n_jobs` do nothing.

    Parameters
    ----------
    tol : float, default 1e-6
        A lower value tightens the fit. A higher one is refused for a dense X without `positive`,
        where it would ask to drop small singular values.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.LinearRegression().fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [2.] 1.0
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weight = self._targets(X, y, sample_weight)
        if checked("tol", self.tol) > USUAL_TOL and isinstance(X, np.ndarray) and not self.positive:
            raise ValueError(
                f"tol={self.tol} asks to drop the small singular values of a dense X, which "
                "libloss does not do; leave tol as it is, or use Ridge"
            )
        self._store(y, *self._fit_together(X, y, weight, 0)[:2])
        if y.ndim == 2:
            self.coef_ = np.atleast_2d(self.coef_)
        return self

    @property
    def rank_(self) -> int:
        raise AttributeError(
            "libloss takes no singular value decomposition, so it has no rank_ or singular_; use "
            "numpy.linalg.svd of the centred X, or the rank of libloss.fit(..., covariance=True)"
        )

    singular_ = rank_


@documented
class Ridge(MultiOutputMixin, LeastSquares):
    """Least squares with an L2 penalty, as `sklearn.linear_model.Ridge`.

    It minimises the sum of the squared errors plus `alpha |W|^2`. `copy_X`, `solver` and
    `random_state` do nothing.
    {stopping}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.Ridge(alpha=5.0).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [1.] 2.5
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
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weight = self._targets(X, y, sample_weight)
        outputs = y.size // len(y)
        alphas = [checked("alpha", x) for x in np.asarray(self.alpha).ravel().tolist()]
        if len(alphas) not in (1, outputs):
            raise ValueError(f"alpha has {len(alphas)} values, but y has {outputs} targets")

        self.n_iter_ = np.empty(outputs, np.int32)
        if len(set(alphas)) == 1:
            coef, bias, self.n_iter_[:] = self._fit_together(X, y, weight, alphas[0])
        else:
            coef, bias = np.empty((outputs, X.shape[1])), np.empty(outputs)
            for alpha in set(alphas):
                same = np.equal(alphas, alpha)
                fit = self._fit_together(X, y[:, same], weight, alpha)
                coef[same], bias[same], self.n_iter_[same] = fit
        self._store(y, coef, bias)
        self.solver_ = self.solver
        return self


class Net(LeastSquares):
    """The elastic net, with or without cross-validation."""

    def _fit_net(
        self,
        data: tuple[Any, Array, Array | None],
        alpha: float,
        l1_ratio: float,
        start: tuple[Array, Array] | None,
    ) -> None:
        """Each target by itself, since each keeps its own few features."""
        (X, y, weight), fits, gaps = data, [], []
        for k, target in enumerate([y] if y.ndim == 1 else np.ascontiguousarray(y.T)):
            part = Partition(X, target, sample_weight=weight)
            near = start and (start[0][k], start[1][k])
            fits.append(fit := self._solve(part, SQUARES, alpha, l1_ratio, start=near))
            gaps.append(self._gap(part, fit.weight, fit.bias, alpha * l1_ratio, alpha))
        if len(fits) == 1:
            self._store(y, fit.weight, fit.bias)
            self.n_iter_, self.dual_gap_ = fit.iterations, gaps[0]
        else:
            self._store(y, np.array([x.weight for x in fits]), [x.bias for x in fits])
            self.n_iter_, self.dual_gap_ = [x.iterations for x in fits], np.array(gaps)

    def _slope(self, part: Partition, weight: Array, bias: float, l2: float) -> tuple[Any, ...]:
        """Without L1: the objective, its gradient, and its steepest fall along one weight."""
        theta, setup = np.append(weight, bias)[:, None], Setup(SQUARES, {}, None, b"")
        _, value, by_theta = part.gradient(setup, theta, l2, None)
        gradient = by_theta[:-1, 0]
        falls = -gradient if self.positive else abs(gradient)
        return value, gradient, max(float(falls[falls.argmax()]), 0.0)

    def _gap(self, part: Partition, weight: Array, bias: float, l1: float, alpha: float) -> Any:
        """The objective less its dual, which bounds how far it is above the optimum."""
        l2 = alpha - l1
        value, gradient, steepest = self._slope(part, weight, bias, l2)
        if not l1:  # without any penalty there is no bound, and the squared gradient stands in
            free = gradient[(weight > 0) | (gradient < 0)] if self.positive else gradient
            return free @ free / (2 * l2 or 1)
        # The dual point is the residuals, shrunk until no slope exceeds l1.
        shrink = l1 / max(steepest, l1)
        rest = weight.dot(np.copysign(l1, weight) + shrink * gradient)
        return np.float64(max(value * (1 - shrink) ** 2 + rest, 0))


@documented
class ElasticNet(MultiOutputMixin, Net):
    """Least squares with L1 and L2 penalties, as `sklearn.linear_model.ElasticNet`.

    Its loss is half the squared error, and it minimises

    {objective}

    `precompute`, `copy_X`, `random_state` and `selection` do nothing.
    {stopping}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.ElasticNet(alpha=1.0, l1_ratio=0.5).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [1.143] 2.286
    """

    __metadata_request__fit: ClassVar[dict[str, Any]] = {"check_input": UNUSED}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """The input is checked whatever `check_input` says, since that costs little."""
        alpha = checked("alpha", self.alpha)
        data = X, y, _ = self._targets(X, y, sample_weight)
        self._fit_net(data, alpha, self.l1_ratio, self._last_fit(y.size // len(y), X.shape[1]))
        return self

    @property
    def sparse_coef_(self) -> Any:
        """coef_ as a sparse matrix, with a row for each target."""
        return scipy.sparse.csr_matrix(self.coef_)


@documented
class Lasso(ElasticNet):
    """Least squares with an L1 penalty, as `sklearn.linear_model.Lasso`.

    It minimises half the mean squared error plus `alpha |W|_1`. `precompute`, `copy_X`,
    `random_state` and `selection` do nothing.
    {stopping}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]
    >>> model = libloss.sklearn.Lasso(alpha=0.5).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [1.6] 1.6
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
    ) -> None:
        self._store_arguments(locals())
        self.l1_ratio = 1.0
