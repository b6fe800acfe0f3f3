"""Training and prediction with XGBoost, whose models keep an initial score as `base_score`."""

from __future__ import annotations

import json
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from libloss._extras import require

require("xgboost")

import numpy as np
import xgboost

from libloss._activations import sigmoid
from libloss.boosting import _settings
from libloss.boosting._settings import BUILT_IN, CLASS_WEIGHTS, OTHER_LOSS, listed, option
from libloss.boosting._start import by_row

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.boosting import Adapter

ESTIMATOR = xgboost.XGBModel
MODELS = ESTIMATOR, xgboost.Booster

# Before 3.4, l1 and quantile set each leaf to a quantile of its residuals. 3.4 smooths them.
_REFITS_LEAVES = tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4)
_BY_ORDER = {"auc", "aucpr", "map", "merror", "ndcg", "pre"}
_SAME_LOSS = {
    "mse": ["reg:squarederror"],
    "half_squared_error": ["reg:squarederror"],
    "l1": ["reg:absoluteerror"],
    "quantile": ["reg:quantileerror"],
    "poisson": ["count:poisson"],
    "gamma": ["reg:gamma"],
    "tweedie": ["reg:tweedie"],
    "hinge": ["binary:hinge"],
    "binary_cross_entropy_with_logits": ["binary:logistic", "binary:logitraw", "reg:logistic"],
    "softmax_cross_entropy": ["multi:softprob", "multi:softmax"],
}
_READ_BY_METRIC = {
    "quantile": "quantile_alpha",
    "expectile": "expectile_alpha",
    "mphe": "huber_slope",
}


class _ExactMetric(xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """Puts a metric's own values in the log. XGBoost's six decimals would stop training early."""

    def __init__(self, metric: Any, name: str) -> None:
        self.metric, self.__name__ = metric, name
        self.values: list[float] = []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self.metric(*arguments, **keywords)
        self.values.append(result[1] if isinstance(result, tuple) else result)
        return result

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        for log, value in zip(evals_log.values(), self.values, strict=False):
            log[self.__name__][-1] = value
        self.values.clear()
        return False


def train(adapter: Adapter, params: Any, data: Any, rounds: int, arguments: dict[str, Any]) -> Any:
    pairs = list(params.items() if hasattr(params, "items") else params)
    metrics = [each for name, value in pairs if name == "eval_metric" for each in listed(value)]
    params = {"disable_default_eval_metric": True} | dict(pairs) | {"eval_metric": metrics}
    _settings.refuse_metrics(adapter, metrics, _BY_ORDER)
    params |= _objective(adapter, params, "reg:squarederror")  # which has no link
    _settings.refuse_other_objective(adapter, "obj", arguments.get("obj"), [])
    arguments["obj"] = None if adapter.loss in BUILT_IN else adapter.objective
    if arguments.get("custom_metric") is None:
        arguments["custom_metric"] = metric = _ExactMetric(adapter.metric, adapter.loss)
        arguments["callbacks"] = [metric, *(arguments.get("callbacks") or [])]

    arguments["evals"] = list(arguments.get("evals") or [])
    sets = [data, *(each for each, _ in arguments["evals"])]
    for each in sets:
        if not isinstance(each, xgboost.DMatrix):
            raise TypeError(f"XGBoost takes a DMatrix, not {type(each).__name__}")
    offsets = {each: _by_row(each, each.get_base_margin()) for each in sets}
    offsets = {each: offset for each, offset in offsets.items() if offset.size}
    label = _by_row(data, data.get_label())
    weight = data.get_weight() if data.get_weight().size else None
    start = _start(adapter, params, arguments, label, weight, offsets.get(data), bool(offsets))
    params.pop("num_class", None)

    with ExitStack() as undo:
        if start is not None:
            params |= {"num_class": 0, "num_target": start.size, "base_score": start.tolist()}
            for each, offset in offsets.items():  # a base_margin takes the base_score's place
                undo.callback(each.set_base_margin, offset)
                each.set_base_margin(offset + start)
        return xgboost.train(params, data, rounds, **arguments)


def fit(adapter: Adapter, model: Any, x: Any, y: Any, arguments: dict[str, Any]) -> None:
    params = _settings.estimator_params(adapter, model, _copied_from_booster(model))
    is_classifier = isinstance(model, xgboost.XGBClassifier)
    defaults = ["binary:logistic", "multi:softprob"] if is_classifier else ["reg:squarederror"]
    if params.get("objective") in defaults:
        del params["objective"]
    if not is_classifier:  # whose built-in metrics get probabilities
        metrics = [each for each in listed(model.eval_metric) if isinstance(each, str)]
        _settings.refuse_metrics(adapter, metrics, _BY_ORDER)
    objective = _objective(adapter, params, adapter.sklearn_objective)

    temporary = {"disable_default_eval_metric": params.get("disable_default_eval_metric", True)}
    if model.eval_metric is None:
        temporary["eval_metric"] = metric = _ExactMetric(adapter.sklearn_metric, adapter.loss)
        if model.get_num_boosting_rounds() > 1:  # a forest has one round, and takes no callbacks
            temporary["callbacks"] = [metric, *(model.callbacks or [])]

    classes = len(np.unique(y)) if is_classifier else 0
    temporary |= {"num_class": classes} if classes > 2 else {}
    weight, offset = arguments.get("sample_weight"), _columns(arguments.get("base_margin"), y)
    held_out = arguments.get("base_margin_eval_set") or []
    has_offsets = offset is not None or len(held_out) > 0
    start = _start(adapter, params | temporary, arguments, y, weight, offset, has_offsets)
    if start is not None:
        temporary |= {"base_score": start.tolist(), "num_class": 0, "num_target": start.size}
        if classes > 2:
            temporary["num_target"] = 1  # the classifier sets num_class
        elif is_classifier and start.size == np.size(y) // len(y):
            temporary["base_score"] = sigmoid(np.atleast_1d(start)).tolist()  # a probability
        elif is_classifier:
            raise ValueError(
                f"XGBClassifier has one score for two classes, but {adapter.loss} needs two"
            )
        arguments["base_margin"] = None if offset is None else offset + start
        arguments["base_margin_eval_set"] = [
            None if each is None else _columns(each, pair[1]) + start
            for each, pair in zip(held_out, arguments.get("eval_set") or [], strict=False)
        ] or None
    _settings.fit_estimator(model, params, objective, temporary, x, y, arguments)


def raw_scores(adapter: Adapter, model: Any, x: Any, offset: Any, arguments: dict[str, Any]) -> Any:
    has_margin = isinstance(x, xgboost.DMatrix) and x.get_base_margin().size
    if has_margin or arguments.get("base_margin") is not None:
        raise ValueError("a base_margin would replace the initial score: pass it as offset")
    if isinstance(model, xgboost.Booster):
        if not isinstance(x, xgboost.DMatrix):
            x = xgboost.DMatrix(x, enable_categorical=True)
        if (
            model.attr("best_iteration")
            and _config(model)["gradient_booster"]["name"] != "gblinear"
        ):
            arguments.setdefault("iteration_range", (0, model.best_iteration + 1))
    # XGBoost's own predictions may sort a row's quantiles, which suits an offset that they share.
    may_sort = np.size(option(adapter, "level", 0)) > 1 and np.shape(offset)[1:] in ((), (1,))
    return model.predict(x, output_margin=not may_sort, **arguments)


def _objective(adapter: Adapter, params: dict[str, Any], custom: Any) -> dict[str, Any]:
    """Checks the user's parameters, and gives those that select the adapter's objective."""
    loss, objective = adapter.loss, {"objective": custom}
    if loss in BUILT_IN:
        levels = _settings.levels(adapter)
        objective = {"objective": _SAME_LOSS[loss][0]}
        objective |= {"quantile_alpha": levels} if loss == "quantile" else {}
        if _REFITS_LEAVES and "1" in str(params.get("monotone_constraints")):
            raise ValueError(
                f"before version 3.4, XGBoost's {loss} breaks monotone_constraints: upgrade it, "
                "or use huber with a small delta"
            )

    others = [name for name in params if name.startswith(("aft_", "expectile_", "lambdarank_"))]
    unread: _settings.Unread = {
        "base_score": (None, "the adapter chooses the initial score; an offset is a base_margin"),
        "boost_from_average": (True, "the adapter chooses the initial score"),
        "scale_pos_weight": (1, CLASS_WEIGHTS),
        "quantile_alpha": (objective.get("quantile_alpha"), "give the adapter level"),
        "huber_slope": (option(adapter, "delta", 1), "give the adapter delta"),
        "tweedie_variance_power": (option(adapter, "power", 1.5), "give the adapter power"),
        **dict.fromkeys(others, (None, OTHER_LOSS)),
    }
    read = {_READ_BY_METRIC.get(str(each)) for each in listed(params.get("eval_metric"))}
    _settings.refuse_unread(adapter, params, unread, read - objective.keys())
    same_loss = _SAME_LOSS.get(loss, [])
    _settings.refuse_other_objective(adapter, "objective", params.get("objective"), same_loss)
    return objective


def _start(
    adapter: Adapter,
    params: dict[str, Any],
    arguments: dict[str, Any],
    label: Any,
    weight: Any,
    offset: Array | None,
    has_offsets: bool,
) -> Array | None:
    """The initial raw score, or None where XGBoost's own objective finds it."""
    if adapter.loss == "quantile" and np.size(label) > len(label):
        raise ValueError("XGBoost's quantile takes one column of labels: train a model for each")
    if arguments.get("xgb_model") is not None:
        arguments["xgb_model"] = earlier = _resumable(arguments["xgb_model"])
        config = _config(earlier)
        score = np.squeeze(json.loads(config["learner_model_param"]["base_score"])).astype(float)
        objective = config["objective"]["name"]  # a base_score is a prediction of that objective
        if objective.endswith(":logistic"):
            score = np.log(score / (1 - score))
        elif objective.endswith(("poisson", "gamma", "tweedie", "aft", "cox")):
            score = np.log(score)
        return np.asarray(score)
    if adapter.loss in BUILT_IN and not has_offsets:
        return None
    outputs = int(params.get("num_class") or params.get("num_target") or 0)
    return adapter.initial_score(label, weight, outputs, offset)


def _resumable(model: Any) -> Any:
    """A copy without its best iteration, at which predictions would stop."""
    model = model.get_booster() if isinstance(model, xgboost.XGBModel) else model
    copy = model.copy() if isinstance(model, xgboost.Booster) else xgboost.Booster(model_file=model)
    copy.set_attr(best_iteration=None, best_score=None)
    return copy


def _copied_from_booster(model: Any) -> list[str]:
    """The parameters that XGBoost's `load_model`, or `fit` in release 1.1, took from the model."""
    if not model.__sklearn_is_fitted__():
        return []
    if isinstance(model.base_score, list) and model.booster is not None:
        return ["objective", "base_score"]
    is_from_1_1 = callable(model.objective) and "disable_default_eval_metric" in model.get_params()
    return ["base_score", "num_target"] if is_from_1_1 else []


def _config(model: Any) -> Any:
    return json.loads(model.save_config())["learner"]


def _columns(offset: Any, label: Any) -> Any:
    """A flat base_margin holds all outputs of one row, then those of the next."""
    if offset is None:
        return None
    is_flat = np.ndim(offset) == 1 and len(offset) % len(label) == 0
    return by_row(np.asarray(offset).reshape(len(label), -1) if is_flat else offset, len(label))


def _by_row(data: Any, field: Array) -> Array:
    """A copy, since a field is a view of the matrix's own memory."""
    return field.reshape(data.num_row(), field.size // max(data.num_row(), 1)).copy()
