"""The classifiers of a single penalty."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from libloss._convert import Array
from libloss._named_loss import Loss
from libloss.fitting import MAX_ITER
from libloss.fitting._optimality import TOL
from libloss.sklearn._classes import Classifier, Weighing, probabilities
from libloss.sklearn._docs import documented
from libloss.sklearn._parameters import above_zero, checked, chosen, given

if TYPE_CHECKING:
    from typing_extensions import Self


class Logistic(Classifier):
    """The model that `solver` and `multi_class` choose, with or without cross-validation."""

    solver: str
    multi_class: str
    intercept_scaling: Any

    def predict_proba(self, X: Any) -> Array:
        """A column for each of classes_."""
        return probabilities(self._logits(X), self._is_softmax, log=False)

    def predict_log_proba(self, X: Any) -> Array:
        return probabilities(self._logits(X), self._is_softmax, log=True)

    def _logits(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return 2 * scores if self._is_halved else scores

    def _check_multi_class(self) -> None:
        chosen("multi_class", self.multi_class, "auto", "deprecated", "ovr", "multinomial")
        if self.multi_class == "multinomial" and self.solver == "liblinear":
            raise ValueError(
                "solver='liblinear' fits each class against the rest, so multi_class cannot be "
                "'multinomial'"
            )

    @property
    def _loss(self) -> Loss:
        name = "softmax_cross_entropy" if self._is_softmax else "binary_cross_entropy_with_logits"
        return Loss(name, {})

    @property
    def _is_softmax(self) -> bool:
        return len(self.classes_) > 2 and self.multi_class != "ovr" and self.solver != "liblinear"

    @property
    def _is_halved(self) -> bool:
        """A softmax of two classes has the scores -z/2 and z/2, for the logit z."""
        return len(self.classes_) == 2 and self.multi_class == "multinomial"

    @property
    def _constant(self) -> float | None:
        if self.solver == "liblinear" and self.fit_intercept:
            return above_zero("intercept_scaling", given(self.intercept_scaling, 1))
        return None

    def _of_logit(self, alpha: Any, l1_ratio: float) -> tuple[Any, float]:
        """The penalty as the solver needs it. Two halves have the whole's L1, and half its L2."""
        if self._is_halved:
            return alpha * (1 + l1_ratio) / 2, 2 * l1_ratio / (1 + l1_ratio)
        return alpha, l1_ratio

    def _coefficients(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        return (weight / 2, bias / 2) if self._is_halved else super()._coefficients(weight, bias)


@documented
class LogisticRegression(Logistic):
    """Logistic and softmax regression, as `sklearn.linear_model.LogisticRegression`.

    It takes the parameters of scikit-learn 1.5 to 1.10, whichever is installed. Those that differ
    between the versions are below.

    libloss picks its own method, so `dual` and `random_state` do nothing. `solver` matters only
    where it changes the model: "liblinear" penalises the intercept, and fits each class against the
    rest. `tol` has an effect only below 1e-6. `max_iter` counts the solver's steps, except that the
    default of 100 allows 1,000.

    Parameters
    ----------
    penalty : {"l1", "l2", "elasticnet", None}, optional
        "l1" and "l2" override `l1_ratio`, and None removes the penalty.
    alpha : float, default 1.0
        The strength of the penalty, against the summed loss.
    C : float, default 1.0
        The inverse of that strength. Set either this or `alpha`.
    {l1_ratio multi_class}
    n_jobs : int, optional
        It does nothing.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]
    >>> model = libloss.sklearn.LogisticRegression(C=1.0).fit(X, y)
    >>> print(model.predict([[2.5]]), model.predict_proba([[2.5]]).round(3))
    ['yes'] [[0.277 0.723]]
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        penalty = self._penalty()
        self._check_multi_class()
        data = self._labelled_data(X, y, sample_weight)
        outputs = len(self.classes_) if len(self.classes_) > 2 else 1
        start = None if self._constant else self._last_fit(outputs, self.n_features_in_)
        if start and self._is_halved:
            start = 2 * start[0], 2 * start[1]
        weighing: Weighing = "liblinear" if self.solver == "liblinear" else "sides"
        penalty = self._of_logit(*penalty)
        self._fit_classes(data, self._loss, penalty, start, is_summed=True, weighing=weighing)
        self.solver_ = self.solver
        return self

    def _penalty(self) -> tuple[float, float]:
        """Its weight against the summed loss, and the share of L1 in it."""
        alpha, inverse = checked("alpha", self.alpha), 1 / above_zero("C", given(self.C, 1))
        if alpha != 1 and inverse != 1:
            raise ValueError("set either alpha or C, which is 1 / alpha, but not both")
        kind = chosen("penalty", self.penalty, "deprecated", "elasticnet", "l1", "l2", "none", None)
        if kind in ("none", None):
            return 0.0, 0.0
        l1_ratio = {"l1": 1.0, "l2": 0.0}.get(kind, self.l1_ratio or 0.0)
        return alpha * inverse, checked("l1_ratio", l1_ratio, 1)


@documented
class LinearSVC(Classifier):
    """A linear support vector machine, as `sklearn.svm.LinearSVC`.

    The model is liblinear's: the intercept is penalised, and each class is fitted against the rest.
    Either `loss` goes with either `penalty`, and `multi_class="crammer_singer"` is refused. `dual`
    and `random_state` do nothing.
    {stopping}

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]
    >>> model = libloss.sklearn.LinearSVC(C=1.0).fit(X, y)
    >>> print(model.coef_.round(3), model.intercept_.round(3))
    [[0.634]] [-0.829]
    """

    _max_iter_counts_steps = False

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.multi_class == "crammer_singer":
            raise ValueError(
                "libloss does not fit multi_class='crammer_singer'; use 'ovr', or "
                "sklearn.svm.LinearSVC"
            )
        chosen("multi_class", self.multi_class, "ovr")
        loss = Loss(chosen("loss", self.loss, "hinge", "squared_hinge"), {})
        is_l1 = chosen("penalty", self.penalty, "l1", "l2") == "l1"
        penalty = 1 / above_zero("C", self.C), float(is_l1)
        data = self._labelled_data(X, y, sample_weight)
        self._fit_classes(data, loss, penalty, is_summed=True, weighing="liblinear")
        self.n_iter_ = max(self.n_iter_.tolist())
        if not self.fit_intercept:
            self.intercept_ = 0.0
        return self

    @property
    def _constant(self) -> float | None:
        if self.fit_intercept:
            return above_zero("intercept_scaling", self.intercept_scaling)
        return None


@documented
class LinearClassifier(Classifier):
    """A linear classifier with any classification loss that `libloss.fit` takes.

    Unless the loss has a softmax, each class is fitted against the rest. A loss with a sigmoid or a
    softmax also gives it `predict_proba`. It minimises

    {objective}

    Parameters
    ----------
    loss : str, default "squared_hinge"
        The name of the loss, such as "hinge", "sigmoid_focal" or "softmax_cross_entropy".
    {loss_options}
    alpha : float, default 1e-4
        The strength of the penalty.
    {l1_ratio fit_intercept}
    class_weight : dict or "balanced", optional
        The weight of each class, as in scikit-learn.
    {solver}

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The classes, in order.
    coef_ : ndarray of shape (classes, features)
        The weights. With two classes there is one row.
    intercept_ : ndarray of shape (classes,)
        The intercepts. With two classes there is one.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["no", "no", "yes", "yes"]
    >>> model = libloss.sklearn.LinearClassifier("hinge").fit(X, y)
    >>> print(model.predict([[0.5], [2.5]]), model.coef_.round(3))
    ['no' 'yes'] [[2.]]
    """

    def __init__(
        self,
        loss: str = "squared_hinge",
        *,
        loss_options: dict[str, Any] | None = None,
        alpha: float = 1e-4,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        tol: float = TOL,
        max_iter: int = MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = self._loss
        if loss.is_residual or loss.has_log_link or loss.has_teacher:
            raise ValueError(f"{self.loss} is not a loss of classes; LinearRegressor takes it")
        data = self._labelled_data(X, y, sample_weight)
        is_binary = len(self.classes_) == 2
        start = self._last_fit(1 if is_binary else len(self.classes_), self.n_features_in_)
        if start and is_binary and loss.is_softmax:
            start = np.outer([-0.5, 0.5], start[0]), np.outer([-0.5, 0.5], start[1])
        penalty = checked("alpha", self.alpha), self.l1_ratio
        self._fit_classes(data, loss, penalty, start, is_summed=False)
        if is_binary and loss.is_softmax:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        return self

    @property
    def _loss(self) -> Loss:
        return Loss(self.loss, dict(self.loss_options or {}))

    def _has_probabilities(self) -> bool:
        try:
            return self._loss.is_softmax or self._loss.is_sigmoid
        except ValueError:  # fit names an unknown loss
            return False

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Array:
        """A column for each of classes_."""
        scores = self.decision_function(X)
        if not self._loss.is_softmax:
            return probabilities(scores, is_softmax=False, log=False)
        return self._loss.predictions(np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)
