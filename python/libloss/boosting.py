"""Any loss as the objective, the metric and the initial score of LightGBM or XGBoost.

    focal = libloss.boosting.lightgbm("sigmoid_focal", gamma=2.0)
    lightgbm.train({"objective": focal.objective}, data, feval=focal.metric)

Neither booster is imported. The losses see raw scores, which is also what the model predicts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from libloss._activations import softmax
from libloss._convert import Array, to_values
from libloss._core import Result, evaluate

__all__ = ["Adapter", "lightgbm", "xgboost"]

_ON_PROBABILITIES = {"binary_cross_entropy", "categorical_cross_entropy", "nll", "kl_divergence"}
_ON_SOFTMAX = {"softmax_cross_entropy", "kl_divergence_with_logits"}

# The curvature of these is zero, or vanishes where the gradient is largest, so a Newton step has no
# bound. With a floor of 1 they take gradient steps, as the boosters' own L1 and Huber do.
_WITHOUT_CURVATURE = {"l1", "quantile", "huber", "log_cosh", "hinge"}
_TINY = 1e-16


@dataclass(frozen=True)
class Adapter:
    """A loss in one booster's conventions. `lightgbm` and `xgboost` make it."""

    booster: Literal["lightgbm", "xgboost"]
    loss: str
    min_hessian: float
    options: dict[str, Any]

    def objective(self, scores: Array, data: Any) -> tuple[Array, Array]:
        """LightGBM's `objective` parameter, or the `obj` of xgboost.train."""
        return self.sklearn_objective(data.get_label(), scores, _weights_of(data))

    def metric(self, scores: Array, data: Any) -> Any:
        """The weighted mean loss: the `feval` of lightgbm.train, or XGBoost's `custom_metric`."""
        result = self._evaluate(scores, data.get_label(), _weights_of(data), grad=False)
        is_higher_better = (False,) if self.booster == "lightgbm" else ()
        return self.loss, result.value, *is_higher_better

    def sklearn_objective(
        self, y_true: ArrayLike, y_pred: Array, sample_weight: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """The `objective` of either booster's scikit-learn estimators."""
        wanted = {"reduction": "sum", "value": False, "hess": True, "dtype": np.float32}
        result = self._evaluate(y_pred, y_true, sample_weight, **wanted)
        hessian = result.hess
        if self._is_softmax:
            # The diagonal understates softmax's curvature; each booster has its own correction.
            classes = y_pred.shape[1]
            hessian *= classes / (classes - 1) if self.booster == "lightgbm" else 2

        floor: Any = self.min_hessian
        if sample_weight is not None:
            floor *= np.asarray(sample_weight, np.float32).reshape(-1, *[1] * (y_pred.ndim - 1))
        return result.grad, np.maximum(hessian, floor, out=hessian)

    def initial_score(
        self, label: ArrayLike, weight: ArrayLike | None = None, outputs: int | None = None
    ) -> Array:
        """The constant score that fits best: a scalar, or a vector with a value for each output.

        Give it to every row as LightGBM's `init_score` or XGBoost's `base_margin`. `outputs` is
        needed only where neither the labels nor the quantile levels tell the number.
        """
        label = to_values(label, "label")
        if label.ndim == 2 and label.shape[1] == 1:
            label = label[:, 0]
        if outputs is None and label.ndim == 2:
            outputs = label.shape[1]
        elif outputs is None:
            levels = np.size(self.options.get("level", 0))
            outputs = int(label.max()) + 1 if self._is_softmax else levels
        shape = (len(label), outputs)

        def fit(score: Array) -> tuple[Any, Array]:
            scores = np.broadcast_to(score, shape)
            result = self._evaluate(scores, label, weight, reduction="sum", value=self._is_softmax)
            slope = result.grad.sum(axis=0) / (abs(result.total_weight) or 1)
            if np.isnan(slope).any():
                raise ValueError("the labels or weights hold NaN, so there is no best score")
            return result.value, slope

        if not self._is_softmax:
            score = _bisect(lambda score: fit(score)[1], outputs)
            return score if outputs > 1 else score.reshape(())[()]

        start = np.zeros(outputs)
        cap = self.options.get("softcap") or np.inf
        if self.loss in ("softmax_cross_entropy", "categorical_cross_entropy"):
            start = self._log_frequencies(shape, label, weight)
            if cap < np.inf:  # far past a cap, a score has no gradient to learn from
                start = np.clip(start - (start.min() + start.max()) / 2, -cap, cap)
            elif np.isfinite(start).all() and not self.options.get("z_loss"):
                return start
        return _descend(fit, start, self.options.get("temperature") or 1, 2 * cap)

    @property
    def _is_softmax(self) -> bool:
        return self.loss in _ON_SOFTMAX or self.options.get("activation") == "softmax"

    def _evaluate(
        self, scores: Array, label: ArrayLike, weight: ArrayLike | None, **wanted: Any
    ) -> Result:
        target = np.asarray(label)
        if self._is_softmax and (scores.ndim != 2 or scores.shape[1] < 2):
            raise ValueError(f"{self.loss} needs a score for each class: set num_class")
        if target.size == scores.size:
            target = target.reshape(scores.shape)
        elif self.loss == "quantile":
            target = np.broadcast_to(target.reshape(-1, 1), scores.shape)
        else:
            wanted["labels"] = True
        options = {**self.options, **wanted, "sample_weight": weight}
        return evaluate(self.loss, scores, target, options)

    def _log_frequencies(
        self, shape: tuple[int, int], label: Array, weight: ArrayLike | None
    ) -> Array:
        """NLL's gradient is minus the mass that weights and smoothing give to each class."""
        names = "class_weight", "label_smoothing", "ignore_index", "threads"
        options = {name: self.options[name] for name in names if name in self.options}
        options |= {"sample_weight": weight, "reduction": "sum"}
        mass = -evaluate("nll", np.broadcast_to(0.0, shape), label, options).grad.sum(axis=0)
        if not mass.any():
            return np.zeros(shape[1])
        score: Array = np.log(np.maximum(mass / mass.sum(), _TINY))
        return score * (self.options.get("temperature") or 1)


def _weights_of(data: Any) -> Array | None:
    """No weights are None to LightGBM, and an empty array to XGBoost."""
    weights: Array | None = data.get_weight()
    return weights if weights is not None and len(weights) else None


def _bisect(slope: Callable[[Array], Array], outputs: int) -> Array:
    """Where each output's slope changes sign. Unlike Newton's method, this works at a kink."""
    low, high = np.full(outputs, -1.0), np.full(outputs, 1.0)
    for end in low, high:
        while (short := (slope(end) * end < 0) & (abs(end) < 1e300)).any():
            end[short] *= 4
    for _ in range(np.finfo(float).nmant + 4):
        middle = (low + high) / 2
        falling = slope(middle) < 0
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    return high


def _descend(
    fit: Callable[[Array], tuple[float, Array]], score: Array, temperature: float, limit: float
) -> Array:
    """A minimum of a loss of the softmax, whose curvature is near each class's probability."""
    (value, slope), step = fit(score), 1.0
    for _ in range(1000):
        probability = np.maximum(softmax(score / temperature), _TINY)
        trial = score - np.clip(step * slope / probability, -temperature, temperature)
        trial = np.clip(trial, -limit, limit)
        trial_value, trial_slope = fit(trial)
        if trial_value < value - 1e-14 * abs(value):
            score, value, slope, step = trial, trial_value, trial_slope, 1.5 * step
        elif (step := step / 4) < 1e-6:
            break
    return score


def _adapt(
    booster: Literal["lightgbm", "xgboost"],
    loss: str,
    min_hessian: float | None,
    options: dict[str, Any],
) -> Adapter:
    if loss in _ON_PROBABILITIES and options.get("activation") is None:
        raise ValueError(
            f"{loss} takes probabilities or their logarithms, but a booster has raw scores: use "
            "binary_cross_entropy_with_logits or softmax_cross_entropy"
        )
    if fixed := options.keys() & {"reduction", "divisor", "sample_weight", "axis", "out"}:
        raise TypeError(f"the booster and its data set decide {', '.join(sorted(fixed))}")
    if min_hessian is None:
        min_hessian = 1.0 if loss in _WITHOUT_CURVATURE else _TINY
    return Adapter(booster, loss, min_hessian, options)


def lightgbm(loss: str, *, min_hessian: float | None = None, **options: Any) -> Adapter:
    """The libloss function named `loss`, with its options, for LightGBM.

    Hessians are at least `min_hessian` times the row's weight: by default 1 for l1, quantile,
    huber, log_cosh and hinge, and 1e-16 for the others.
    """
    return _adapt("lightgbm", loss, min_hessian, options)


def xgboost(loss: str, *, min_hessian: float | None = None, **options: Any) -> Adapter:
    """As `lightgbm`, for XGBoost."""
    return _adapt("xgboost", loss, min_hessian, options)
