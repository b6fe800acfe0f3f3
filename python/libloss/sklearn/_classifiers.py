"""The classifiers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from scipy.special import log_expit
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from libloss._activations import log_softmax, sigmoid, softmax
from libloss._named_loss import Loss
from libloss.fitting import MAX_ITER, TOL
from libloss.sklearn._base import LinearModel, checked, chosen, total_weight

if TYPE_CHECKING:
    from typing_extensions import Self

    from libloss._convert import Array


class _Classifier(ClassifierMixin, LinearModel):
    class_weight: Any

    def decision_function(self, X: Any) -> Array:
        """The scores: one for each class, or with two classes the second one's."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        labels = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[labels])

    def sparsify(self) -> Self:
        """Stores coef_ as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Stores coef_ as an array."""
        check_is_fitted(self)
        self.coef_ = self._weights
        return self

    def _labelled_data(self, X: Any, y: Any, weight: Any) -> tuple[Any, Array, Any]:
        """Sets classes_, and gives their numbers and weights that include class_weight."""
        X, y, weight = self._training_data(X, y, weight)
        classes = np.unique(y)
        check_classification_targets(classes if len(classes) <= 20 else y)
        if len(classes) < 2:
            raise ValueError(f"a classifier needs two classes, but y has one class: {classes[0]}")
        self.classes_ = classes
        labels = y == classes[1] if len(classes) == 2 else np.searchsorted(classes, y)
        if self.class_weight is None:
            return X, labels, weight
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weight)
            by_class = totals.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        else:
            by_class = compute_class_weight(self.class_weight, classes=classes, y=y)
        return X, labels, by_class[labels.astype(int)] * (1 if weight is None else weight)

    def _fit_scores(
        self,
        X: Any,
        labels: Array,
        weight: Any,
        start: Any,
        loss: str,
        *penalty: Any,
        **options: Any,
    ) -> None:
        """One fit of all the classes under a softmax; otherwise each against the rest."""
        classes = len(self.classes_)
        if Loss(loss, options).is_softmax:
            if weight is not None and not weight[labels == classes - 1].any():
                options.setdefault("class_weight", np.ones(classes))  # or the last has no output
            fits = [self._solve(X, labels, weight, loss, *penalty, start=start, **options)]
        else:
            fits = []
            for row, label in enumerate([1] if classes == 2 else range(classes)):
                options["start"] = start and (start[0][row], start[1][row])
                fits.append(self._solve(X, labels == label, weight, loss, *penalty, **options))
        self.coef_ = np.vstack([fit.weight for fit in fits])
        self.intercept_ = np.hstack([fit.bias for fit in fits])
        self.n_iter_ = np.array([fit.iterations for fit in fits], np.int32)


def _probabilities(scores: Array, is_softmax: bool, log: bool) -> Array:
    if scores.ndim == 1:
        both = np.column_stack([-scores, scores])
        return np.asarray(log_expit(both)) if log else sigmoid(both)
    logits = scores if is_softmax else log_expit(scores)
    return log_softmax(logits) if log else softmax(logits)


class LogisticRegression(_Classifier):
    """Logistic and softmax regression, with the parameters of scikit-learn 1.5 to 1.10.

    The penalty's strength is `alpha` or 1 / `C`, and its kind `l1_ratio` or `penalty`. libloss
    picks its own method, so `dual`, `random_state` and `n_jobs` do nothing, and `solver` matters
    only where it changes the model: "liblinear" penalises the intercept, and fits each class
    against the rest. `tol` may only tighten the fit.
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
        self.penalty, self.alpha, self.C, self.l1_ratio = penalty, alpha, C, l1_ratio
        self.fit_intercept, self.intercept_scaling = fit_intercept, intercept_scaling
        self.class_weight, self.multi_class = class_weight, multi_class
        self.solver, self.dual, self.random_state, self.n_jobs = solver, dual, random_state, n_jobs
        self.tol, self.max_iter, self.verbose, self.warm_start = tol, max_iter, verbose, warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        alpha, l1_ratio = self._penalty()
        chosen("multi_class", self.multi_class, "auto", "deprecated", "ovr", "multinomial")
        X, labels, weight = self._labelled_data(X, y, sample_weight)
        alpha /= total_weight(labels, weight)
        classes, features = len(self.classes_), X.shape[1]
        start = self._last_fit(classes if classes > 2 else 1, features)
        loss = "softmax_cross_entropy" if self._is_softmax else "binary_cross_entropy_with_logits"

        options: dict[str, Any] = {}
        if self._is_halved:
            options = {"l2": alpha * (1 - l1_ratio) / 2}
            start = start and (2 * start[0], 2 * start[1])
        if penalises_bias := self.solver == "liblinear" and self.fit_intercept:
            scaling = checked("intercept_scaling", self.intercept_scaling)
            X, start, options["intercept"] = _with_column(X, scaling), None, False
        self._fit_scores(X, labels, weight, start, loss, alpha, l1_ratio, **options)
        if penalises_bias:
            self.coef_, self.intercept_ = self.coef_[:, :-1].copy(), scaling * self.coef_[:, -1]
        if self._is_halved:
            self.coef_, self.intercept_ = self.coef_ / 2, self.intercept_ / 2
        self.solver_ = self.solver
        return self

    def predict_proba(self, X: Any) -> Array:
        """A column for each of classes_."""
        return _probabilities(self._logits(X), self._is_softmax, log=False)

    def predict_log_proba(self, X: Any) -> Array:
        return _probabilities(self._logits(X), self._is_softmax, log=True)

    def _logits(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return 2 * scores if self._is_halved else scores

    @property
    def _is_softmax(self) -> bool:
        return len(self.classes_) > 2 and self.multi_class != "ovr" and self.solver != "liblinear"

    @property
    def _is_halved(self) -> bool:
        """A softmax of two classes has the scores -z/2 and z/2, for the logit z."""
        return len(self.classes_) == 2 and self.multi_class == "multinomial"

    def _penalty(self) -> tuple[float, float]:
        """Its weight against the summed loss, and the share of L1 in it."""
        if self.C == 0:
            raise ValueError("C must be positive")
        alpha, inverse = checked("alpha", self.alpha), 1 / checked("C", self.C)
        if alpha != 1 and inverse != 1:
            raise ValueError("set either alpha or C, which is 1 / alpha, but not both")
        kind = chosen("penalty", self.penalty, "deprecated", "elasticnet", "l1", "l2", "none", None)
        if kind in ("none", None):
            return 0.0, 0.0
        return alpha * inverse, {"l1": 1.0, "l2": 0.0}.get(kind, self.l1_ratio or 0.0)


def _with_column(X: Any, value: float) -> Any:
    column = np.full((X.shape[0], 1), value)
    if scipy.sparse.issparse(X):
        return scipy.sparse.hstack([X, scipy.sparse.csr_matrix(column)], format="csr")
    return np.hstack([X, column])


class LinearClassifier(_Classifier):
    """A classifier by any smooth loss of libloss, such as "squared_hinge" or "sigmoid_focal".

    It minimises the mean loss + alpha (l1_ratio |W|_1 + (1 - l1_ratio) |W|^2 / 2). `loss_options`
    is a dict of the loss's own. Without a softmax, each class is fitted against the rest.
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
        self.loss, self.loss_options, self.alpha, self.l1_ratio = (
            loss,
            loss_options,
            alpha,
            l1_ratio,
        )
        self.fit_intercept, self.class_weight = fit_intercept, class_weight
        self.tol, self.max_iter, self.verbose, self.warm_start = tol, max_iter, verbose, warm_start

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        loss = self._loss
        if loss.is_residual or loss.has_log_link or loss.has_teacher:
            raise ValueError(f"{self.loss} is not a loss of classes; LinearRegressor takes it")
        X, labels, weight = self._labelled_data(X, y, sample_weight)
        is_binary = len(self.classes_) == 2
        start = self._last_fit(1 if is_binary else len(self.classes_), X.shape[1])
        if start and is_binary and loss.is_softmax:
            start = np.outer([-0.5, 0.5], start[0]), np.outer([-0.5, 0.5], start[1])
        penalty = checked("alpha", self.alpha), self.l1_ratio
        self._fit_scores(X, labels, weight, start, self.loss, *penalty, **loss.options)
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
            return _probabilities(scores, is_softmax=False, log=False)
        return self._loss.predictions(np.outer(scores, [-0.5, 0.5]) if scores.ndim == 1 else scores)
