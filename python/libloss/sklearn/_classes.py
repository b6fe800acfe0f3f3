"""What the classifiers share: class weights, fits against the rest, and a penalised intercept."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy.sparse
from scipy.special import log_expit
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from libloss._activations import log_softmax, sigmoid, softmax
from libloss._convert import Array
from libloss._named_loss import Loss
from libloss.fitting import Partition
from libloss.sklearn._base import LinearModel
from libloss.sklearn._inputs import classes_of, total_weight, training_data

if TYPE_CHECKING:
    from typing_extensions import Self

# How class_weight applies when one of over two classes is fitted against the rest:
#   rows       each row has its own class's weight
#   liblinear  the one class has its weight, and the rest have 1
#   sides      as "rows", but "balanced" weighs the one class and the rest alike
Weighing = Literal["rows", "liblinear", "sides"]


class Classifier(ClassifierMixin, LinearModel):
    class_weight: Any
    n_iter_: Any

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

    # ---- The problems that the solver is given ----

    @property
    def _constant(self) -> float | None:
        """The value of a last feature, if its penalised weight stands in for the intercept."""
        return None

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | ({"intercept": False} if self._constant else {})

    def _labelled_data(self, X: Any, y: Any, weight: Any) -> tuple[Any, Array, Array | None]:
        """Sets classes_, and gives X with any constant feature, and the classes' numbers."""
        X, y, weight = training_data(self, X, y, weight)
        self.classes_, labels = classes_of(y)
        return _with_column(X, value) if (value := self._constant) else X, labels, weight

    def _problems(
        self, labels: Array, weight: Array | None, is_softmax: bool, weighing: Weighing
    ) -> Iterator[tuple[Array, Array | None]]:
        """Each fit's target and row weights: one fit of all classes, or each against the rest."""
        classes, by_class, by_row = len(self.classes_), None, weight
        if is_balanced := self.class_weight == "balanced":
            by_class = _balanced(labels, weight)
        elif self.class_weight is not None:
            by_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_
            )
        if by_class is not None:
            by_row = _weighted(labels, weight, by_class)
        if is_softmax or classes == 2:
            yield labels, by_row
            return
        for label in range(classes):
            target = labels == label
            if by_class is not None and weighing == "liblinear":
                by_row = _weighted(target, weight, np.array([1, by_class[label]]))
            elif is_balanced and weighing == "sides":
                by_row = _weighted(target, weight, _balanced(target, weight))
            yield target, by_row

    def _every_class(self, labels: Array, weight: Array | None) -> dict[str, Any]:
        """The option that gives a softmax an output for a last class that has no weight."""
        is_last = labels == len(self.classes_) - 1
        if np.count_nonzero(is_last if weight is None else weight[is_last]):
            return {}
        return {"class_weight": np.ones(len(self.classes_))}

    def _fit_classes(
        self,
        data: tuple[Any, Array, Array | None],
        loss: Loss,
        penalty: tuple[float, float],
        start: tuple[Array, Array] | None = None,
        *,
        is_summed: bool,
        weighing: Weighing = "rows",
    ) -> None:
        """The penalty is alpha and l1_ratio. It is weighed against the summed or the mean loss."""
        (X, labels, weight), (alpha, l1_ratio), fits = data, penalty, []
        for k, (y, by_row) in enumerate(self._problems(labels, weight, loss.is_softmax, weighing)):
            if loss.is_softmax:
                options = self._every_class(y, by_row) | {"start": start} | loss.options
            else:
                options = {"start": start and (start[0][k], start[1][k])} | loss.options
            part = Partition(X, y, sample_weight=by_row)
            strength = alpha / (total_weight(y, by_row) or 1) if is_summed else alpha
            fits.append(self._solve(part, loss.name, strength, l1_ratio, **options))
        weights = np.array([fit.weight for fit in fits]).reshape(-1, X.shape[1])
        biases = np.array([fit.bias for fit in fits]).ravel()
        self.coef_, self.intercept_ = self._coefficients(weights, biases)
        self.n_iter_ = np.array([fit.iterations for fit in fits], np.int32)

    def _coefficients(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """coef_ and intercept_ from the solver's weight and bias, or from stacks of them."""
        if value := self._constant:
            return weight[..., :-1].copy(), value * weight[..., -1]
        return weight, bias


def probabilities(scores: Array, is_softmax: bool, log: bool) -> Array:
    if scores.ndim == 1:
        both = np.column_stack([-scores, scores])
        return np.asarray(log_expit(both)) if log else sigmoid(both)
    logits = scores if is_softmax else log_expit(scores)
    return log_softmax(logits) if log else softmax(logits)


def _balanced(labels: Array, weight: Array | None) -> Array:
    totals = np.bincount(labels, weight)
    return totals.sum() / len(totals) / np.where(totals > 0, totals, np.inf)


def _weighted(labels: Array, weight: Array | None, by_class: Array) -> Array:
    by_row = by_class.take(labels)
    return by_row if weight is None else by_row * weight


def _with_column(X: Any, value: float) -> Any:
    rows, features = X.shape
    if isinstance(X, np.ndarray):
        wider = np.empty((rows, features + 1))
        wider[:, :-1], wider[:, -1] = X, value
        return wider
    column = np.full(rows, value), np.zeros(rows, np.int32), np.arange(rows + 1)
    return scipy.sparse.hstack([X, scipy.sparse.csr_matrix(column, (rows, 1))], format="csr")
