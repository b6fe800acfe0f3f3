"""Trains LightGBM and XGBoost on losses that they lack.

`lightgbm` and `xgboost` each make an `Adapter` from a loss. Call its `train` or `fit` where you
would call the booster's, and its `predict` for the results.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from libloss._convert import Array
from libloss._docs import SharedText
from libloss._named_loss import Loss
from libloss.boosting import _settings, _start, _steps
from libloss.boosting._rounds import this_round

__all__ = ["Adapter", "lightgbm", "xgboost"]

_Estimator = TypeVar("_Estimator")
_TINY = 1e-16  # the least Hessian, so that a leaf never divides by 0
_NO_SCORES = re.compile("pred_leaf|leaf_index|contrib|interactions")  # keywords of `predict`
_BUILT_IN_NAMES = {
    ("lightgbm", "l1"): "objective='l1'",
    ("lightgbm", "quantile"): "objective='quantile' with alpha",
    ("xgboost", "l1"): "objective='reg:absoluteerror'",
    ("xgboost", "quantile"): "objective='reg:quantileerror' with quantile_alpha",
}


_documented = SharedText(
    """
scores : ndarray of shape (rows,) or (rows, outputs)
    The model's raw scores.
data : lightgbm.Dataset or xgboost.DMatrix
    The data set, for its labels and weights.
y_true : array_like of shape (rows,) or (rows, outputs)
    The targets.
y_pred : ndarray of shape (rows,) or (rows, outputs)
    The model's raw scores.
sample_weight : array_like of shape (rows,), optional
    A weight for each row.
""",
    derivatives="""
Returns
-------
grad, hess : ndarray
    Each score's gradient and Hessian, in float32. Where the true ones would give the
    booster too long or too short a step, they are adjusted.
""",
    arguments="""
Parameters
----------
loss : str
    The name of a loss that takes raw scores and has a Hessian, such as "sigmoid_focal".
min_hessian : float, optional
    Hessians are at least this times the row's weight. By default it is 1e-16, or 1 for "hinge",
    "huber" and "log_cosh". For the last two, 1 selects adjusted steps, and any other value the
    loss's own derivatives.
**options
    The loss's own options, such as `gamma`.

Returns
-------
Adapter
    The loss, with methods to train and to predict.
""",
)


# Pickles hold this class's place and its fields.
@dataclass(frozen=True)
class Adapter:
    """A loss in the conventions of one booster. Make it with `lightgbm` or `xgboost`.

    `train`, `fit` and `predict` are all that most programs need. The other methods are the parts,
    for a search, a pipeline or a training loop of your own.

    Attributes
    ----------
    booster : {"lightgbm", "xgboost"}
        The booster that it serves.
    loss : str
        The name of the loss.
    min_hessian : float
        The lowest Hessian of a row of weight 1.
    options : dict
        The loss's options.

    Examples
    --------
    >>> adapter = libloss.boosting.lightgbm("binary_cross_entropy_with_logits")
    >>> grad, hess = adapter.sklearn_objective(np.array([1, 0]), np.zeros(2))
    >>> print(grad, hess)
    [-0.5  0.5] [0.25 0.25]
    >>> print(adapter.initial_score([1, 1, 1, 0]).round(4))  # the log-odds
    1.0986
    """

    booster: Literal["lightgbm", "xgboost"]
    loss: str
    min_hessian: float
    options: dict[str, Any]

    def train(
        self,
        params: Mapping[str, Any] | Iterable[tuple[str, Any]],
        data: Any,
        num_boost_round: int = 100,
        **arguments: Any,
    ) -> Any:
        """Calls the booster's `train`, with this loss as the objective and the metric.

        Training starts from the constant that fits best, which the model keeps. "l1" and "quantile"
        train on the booster's own objective.

        Parameters
        ----------
        params : mapping
            The booster's parameters. One that only a built-in objective reads is an error.
        data : lightgbm.Dataset or xgboost.DMatrix
            The training data. Its `init_score` or `base_margin` is an offset to the scores.
        num_boost_round : int, default 100
            The number of rounds.
        **arguments
            Are passed on to the booster's `train`.

        Returns
        -------
        Booster
            The model. Its own `predict` gives raw scores, so use the adapter's.
        """
        with this_round.by_adapter():
            return self._interface.train(self, params, data, num_boost_round, arguments)

    def fit(self, estimator: _Estimator, X: Any, y: Any, **arguments: Any) -> _Estimator:
        """Does what `train` does, with one of the booster's scikit-learn estimators.

        Parameters
        ----------
        estimator : lightgbm.LGBMModel or xgboost.XGBModel
            The estimator, whose objective is set to this loss.
        X, y : array_like
            The features and the targets.
        **arguments
            Are passed on to the estimator's `fit`.

        Returns
        -------
        estimator
            The same estimator, fitted.
        """
        if not isinstance(estimator, self._interface.ESTIMATOR):
            raise TypeError(
                f"fit takes an estimator of {self.booster}, not {type(estimator).__name__}: inside "
                "a pipeline or a search, give the estimator the adapter's sklearn_objective"
            )
        with this_round.by_adapter():
            self._interface.fit(self, estimator, X, y, arguments)
        return estimator

    def predict(
        self, model: Any, X: Any, *, offset: ArrayLike | None = None, **arguments: Any
    ) -> Array:
        """Predicts with a model that `train` or `fit` made.

        Parameters
        ----------
        model : Booster, estimator, or a Pipeline that ends in one
            The model.
        X : array_like of shape (rows, features)
            The features.
        offset : array_like, optional
            Is added to each row's scores, such as the logarithm of an exposure.
        **arguments
            Are passed on to the model's `predict`.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
            Means for a loss with a log link, probabilities for a sigmoid or a softmax, and
            otherwise the scores.
        """
        last = model
        while isinstance(getattr(last, "steps", None), list):  # a Pipeline hands keywords on
            last = last.steps[-1][1]
        if not isinstance(last, self._interface.MODELS):
            raise TypeError(
                f"predict takes a model of {self.booster}, not {type(last).__name__}: for a "
                "search, pass its best_estimator_"
            )
        for name, value in arguments.items():
            if _NO_SCORES.search(name) and value:
                raise ValueError(f"{name} gives no scores: call the model's own predict")
        scores = np.asarray(self._interface.raw_scores(self, model, X, offset, arguments), float)
        if offset is not None:
            columns = scores.reshape(len(scores), -1) + _start.by_row(offset, len(scores))
            scores = columns.reshape(scores.shape)
        return self._loss.predictions(scores)

    @_documented
    def objective(self, scores: Array, data: Any) -> tuple[Array, Array]:
        """The function to pass as LightGBM's `objective`, or as the `obj` of `xgboost.train`.

        Parameters
        ----------
        {scores data}

        {derivatives}
        """
        label, weight = _label_and_weight(data, "objective")
        return self.sklearn_objective(label, scores, weight)

    @_documented
    def metric(self, scores: Array, data: Any) -> Any:
        """The function to pass as LightGBM's `feval`, or as XGBoost's `custom_metric`.

        Parameters
        ----------
        {scores data}

        Returns
        -------
        tuple
            The loss's name and its weighted mean. For LightGBM, False follows: lower is better.
        """
        label, weight = _label_and_weight(data, "metric")
        value = self._mean_loss(label, scores, weight, data)
        return (self.loss, value, False) if self.booster == "lightgbm" else (self.loss, value)

    @_documented
    def sklearn_objective(
        self, y_true: ArrayLike, y_pred: Array, sample_weight: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """The function to pass as the `objective` of the booster's scikit-learn estimators.

        Parameters
        ----------
        {y_true y_pred sample_weight}

        {derivatives}
        """
        if self.loss in _settings.BUILT_IN:
            raise ValueError(
                f"as a custom objective, {self.loss} ends far worse than the booster's own: use "
                f"the adapter's train or fit, or {_BUILT_IN_NAMES[self.booster, self.loss]}"
            )
        this_round.begin()
        loss, scores = self._loss, np.asarray(y_pred)
        label = loss.target(y_true, scores.shape)
        is_dense = label.shape == scores.shape
        weight = None if sample_weight is None else np.ravel(sample_weight)
        floor: Any = self.min_hessian
        if is_dense and loss.is_robust and self.min_hessian == 1:
            grad, hess = _steps.for_robust_loss(self.booster, loss, scores, label, weight)
            floor = _TINY
        elif is_dense and loss.has_log_link:
            grad, hess = _steps.for_log_link(loss, scores, label, weight)
        else:
            wanted = {"reduction": "sum", "value": False, "hess": True, "dtype": np.float32}
            result = loss(scores, label, weight, **wanted)
            grad, hess = result.grad, result.hess
            if self.min_hessian == _TINY and hess.min(initial=0) < 0:
                np.abs(grad, out=hess, where=hess < 0)  # where a loss is concave, a step of 1
        if loss.is_softmax:
            # The diagonal understates softmax's curvature; each booster has its own correction.
            classes = scores.shape[1]
            hess *= classes / (classes - 1) if self.booster == "lightgbm" else 2

        if weight is not None:
            floor *= weight.reshape(-1, *[1] * (scores.ndim - 1))
        np.maximum(hess, floor, out=hess)
        return grad.astype(np.float32, copy=False), hess.astype(np.float32, copy=False)

    @_documented
    def sklearn_metric(
        self, y_true: ArrayLike, y_pred: Array, sample_weight: ArrayLike | None = None
    ) -> Any:
        """The function to pass as the `eval_metric` of the booster's scikit-learn estimators.

        Parameters
        ----------
        {y_true y_pred sample_weight}

        Returns
        -------
        tuple or float
            For LightGBM, what `metric` returns. For XGBoost, the weighted mean loss alone.
        """
        value = self._mean_loss(y_true, y_pred, sample_weight, None)
        return (self.loss, value, False) if self.booster == "lightgbm" else value

    def initial_score(
        self,
        label: ArrayLike,
        weight: ArrayLike | None = None,
        outputs: int | None = None,
        offset: ArrayLike | None = None,
    ) -> Array:
        """The constant score that fits the labels best.

        Give it to every row as LightGBM's `init_score` or XGBoost's `base_margin`.

        Parameters
        ----------
        label : array_like of shape (rows,) or (rows, outputs)
            The targets.
        weight : array_like of shape (rows,), optional
            A weight for each row.
        outputs : int, optional
            The number of outputs, if neither the labels nor the options tell it.
        offset : array_like, optional
            Each row's offset, to which the constant is added.

        Returns
        -------
        ndarray of shape () or (outputs,)
            The score of each output.
        """
        return _start.initial_score(self._loss, label, weight, outputs, offset)

    def _mean_loss(self, label: ArrayLike, given: Array, weight: Any, data: Any) -> Any:
        """An estimator hands over no data set, so there the labels stand for it."""
        loss, scores = self._loss, np.asarray(given, float)
        value = loss(scores, label, weight, grad=False).value
        if loss.is_residual:
            return value
        data_set = hash(np.asarray(label).tobytes()) if data is None else id(data)
        is_training = this_round.includes((id(self), data_set))
        if not is_training and _look_like_predictions(loss, scores, label, weight):
            raise ValueError(
                f"the {self.loss} metric needs raw scores, but these look like a built-in "
                "objective's predictions: train with an adapter's objective, or if they are raw "
                f"scores, give them to libloss.{self.loss}"
            )
        return value

    @property
    def _loss(self) -> Loss:
        return Loss(self.loss, self.options)

    @property
    def _interface(self) -> Any:
        return import_module(f"libloss.boosting._{self.booster}")


def _look_like_predictions(loss: Loss, scores: Array, label: ArrayLike, weight: Any) -> bool:
    """Whether they fit the labels better so than as raw scores, by the link's plain likelihood.

    A built-in objective fits that. The adapter's own loss may weigh or smooth, and prefer others.
    """
    is_logit = not (loss.has_log_link or loss.is_softmax)
    with np.errstate(all="ignore"):  # what cannot be a prediction gives NaN
        inverted = np.log(scores / (1 - scores) if is_logit else scores)
    if loss.has_teacher or np.isnan(inverted).any():
        return False
    name = "softmax_cross_entropy" if loss.is_softmax else "poisson"
    kept = {key: value for key, value in loss.options.items() if key in ("labels", "ignore_index")}
    plain = Loss("binary_cross_entropy_with_logits" if is_logit else name, kept)
    target = loss.target(label, scores.shape)
    if target.shape == scores.shape:  # a margin's -1 becomes 0
        target = np.clip(target, 0, None if loss.has_log_link else 1)
    as_predictions, as_scores = (plain(z, target, weight, grad=False) for z in (inverted, scores))
    return bool(as_predictions.value < as_scores.value)


def _label_and_weight(data: Any, method: str) -> tuple[Array, Array | None]:
    if not hasattr(data, "get_label"):
        raise TypeError(f"a scikit-learn estimator takes the adapter's sklearn_{method}")
    if hasattr(data, "get_field"):  # LightGBM's get_label and get_weight can miss a set_field
        return data.get_field("label"), data.get_field("weight")
    weight = data.get_weight()  # no weights are an empty array to XGBoost
    return data.get_label(), weight if weight is not None and len(weight) else None


def _adapt(
    booster: Literal["lightgbm", "xgboost"],
    name: str,
    min_hessian: float | None,
    options: dict[str, Any],
) -> Adapter:
    loss = Loss(name, options)
    if not loss.takes_scores:
        raise ValueError(
            f"{name} takes probabilities or their logarithms, but a booster has raw scores: use "
            "binary_cross_entropy_with_logits or softmax_cross_entropy"
        )
    if not loss.has_hessian:
        raise ValueError(f"{name} has no Hessian, which a booster needs")
    if fixed := options.keys() & {"reduction", "divisor", "sample_weight", "axis", "out"}:
        raise TypeError(f"the booster and its data set decide {', '.join(sorted(fixed))}")
    loss.check_options()
    if min_hessian is None:
        min_hessian = 1.0 if loss.lacks_curvature else _TINY
    elif not 0 <= min_hessian < np.inf:
        raise ValueError(f"min_hessian is {min_hessian}, but must be finite and at least 0")
    return Adapter(booster, name, min_hessian, options)


@_documented
def lightgbm(loss: str, *, min_hessian: float | None = None, **options: Any) -> Adapter:
    """Makes a loss of libloss the objective of LightGBM.

    {arguments}

    Examples
    --------
    >>> import lightgbm
    >>> X, counts = np.repeat([[0.0], [1.0]], 40, axis=0), np.tile([[1, 3], [5, 7]], 20).ravel()
    >>> adapter = libloss.boosting.lightgbm("negative_binomial", dispersion=0.5)
    >>> model = adapter.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, counts))
    >>> print(adapter.predict(model, np.array([[0.0], [1.0]])).round(1))  # each group's mean
    [2. 6.]
    """
    return _adapt("lightgbm", loss, min_hessian, options)


@_documented
def xgboost(loss: str, *, min_hessian: float | None = None, **options: Any) -> Adapter:
    """Makes a loss of libloss the objective of XGBoost.

    {arguments}

    Examples
    --------
    >>> import xgboost
    >>> X, counts = np.repeat([[0.0], [1.0]], 40, axis=0), np.tile([[1, 3], [5, 7]], 20).ravel()
    >>> adapter = libloss.boosting.xgboost("negative_binomial", dispersion=0.5)
    >>> model = adapter.train({"nthread": 1}, xgboost.DMatrix(X, counts), num_boost_round=30)
    >>> print(adapter.predict(model, np.array([[0.0], [1.0]])).round(1))  # each group's mean
    [2. 6.]
    """
    return _adapt("xgboost", loss, min_hessian, options)
