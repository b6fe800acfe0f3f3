"""Training and prediction with XGBoost, whose models keep an initial score as `base_score`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from libloss._extras import require

require("xgboost")

import numpy as np
import xgboost

from libloss.boosting._start import by_row

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.boosting import Adapter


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


def train(
    adapter: Adapter, params: dict[str, Any], data: Any, rounds: int, arguments: dict[str, Any]
) -> Any:
    # Of the built-in objective only the link matters, and this one has none.
    params = {"disable_default_eval_metric": True} | params | {"objective": "reg:squarederror"}
    if "custom_metric" not in arguments:
        arguments["custom_metric"] = metric = _ExactMetric(adapter.metric, adapter.loss)
        arguments["callbacks"] = [metric, *(arguments.get("callbacks") or [])]
    if arguments.get("xgb_model") is not None:
        return xgboost.train(params, data, rounds, obj=adapter.objective, **arguments)

    sets = [data, *(each for each, _ in arguments.get("evals") or [])]
    offsets = {each: _by_row(each, each.get_base_margin()) for each in sets}
    weight = data.get_weight()
    outputs = params.pop("num_class", params.get("num_target"))
    label = _by_row(data, data.get_label())
    start = adapter.initial_score(
        label,
        weight if weight.size else None,
        outputs,
        offsets[data] if offsets[data].size else None,
    )
    params |= {"num_target": start.size, "base_score": start.tolist()}
    offsets = {each: offset for each, offset in offsets.items() if offset.size}
    try:
        for each, offset in offsets.items():  # a base_margin takes the place of the base_score
            each.set_base_margin(offset + start)
        return xgboost.train(params, data, rounds, obj=adapter.objective, **arguments)
    finally:
        for each, offset in offsets.items():
            each.set_base_margin(offset)


def fit(adapter: Adapter, model: Any, x: Any, y: Any, arguments: dict[str, Any]) -> None:
    model.objective = adapter.sklearn_objective
    model.kwargs = {"disable_default_eval_metric": True} | (getattr(model, "kwargs", None) or {})
    if arguments.get("xgb_model") is None:
        _set_initial_score(adapter, model, y, arguments)

    own = model.eval_metric, model.callbacks
    if model.eval_metric is None:
        model.eval_metric = _ExactMetric(adapter.sklearn_metric, adapter.loss)
        model.callbacks = [model.eval_metric, *(model.callbacks or [])]
    try:
        model.fit(x, y, **arguments)
    finally:
        model.eval_metric, model.callbacks = own


def raw_scores(model: Any, x: Any, arguments: dict[str, Any]) -> Any:
    if isinstance(model, xgboost.Booster):
        if not isinstance(x, xgboost.DMatrix):
            x = xgboost.DMatrix(x, enable_categorical=True)
        elif x.get_base_margin().size:
            raise ValueError("a base_margin would replace the initial score: pass it as offset")
        if hasattr(model, "best_iteration"):
            arguments.setdefault("iteration_range", (0, model.best_iteration + 1))
    if arguments.get("base_margin") is not None:
        raise ValueError("a base_margin would replace the initial score: pass it as offset")
    return model.predict(x, output_margin=True, **arguments)


def _set_initial_score(adapter: Adapter, model: Any, y: Any, arguments: dict[str, Any]) -> None:
    is_classifier = isinstance(model, xgboost.XGBClassifier)
    classes = len(np.unique(y)) if is_classifier else 0
    offset = arguments.get("base_margin")
    outputs = classes if classes > 2 else None
    start = adapter.initial_score(y, arguments.get("sample_weight"), outputs, offset)
    if classes > 2:
        model.base_score = start.tolist()
    elif not is_classifier:
        model.base_score, model.kwargs["num_target"] = start.tolist(), start.size
    elif start.size == np.size(y) // len(y):
        model.base_score = (1 / (1 + np.exp(-start))).tolist()  # it takes a probability
    else:
        raise ValueError(
            f"XGBClassifier has one score for two classes, but {adapter.loss} needs two"
        )

    def with_start(offset: Any) -> Array | None:
        return None if offset is None else by_row(offset, len(offset)) + start

    arguments["base_margin"] = with_start(offset)
    if offsets := arguments.get("base_margin_eval_set"):
        arguments["base_margin_eval_set"] = list(map(with_start, offsets))


def _by_row(data: Any, field: Array) -> Array:
    """A copy, since a field is a view of the matrix's own memory."""
    return field.reshape(data.num_row(), field.size // max(data.num_row(), 1)).copy()
