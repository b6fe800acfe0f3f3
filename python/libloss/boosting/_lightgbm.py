"""Training and prediction with LightGBM, which leaves an initial score out of its models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from libloss._extras import require

require("lightgbm")

import lightgbm
import numpy as np

from libloss.boosting._start import by_row

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.boosting import Adapter


def train(
    adapter: Adapter, params: dict[str, Any], data: Any, rounds: int, arguments: dict[str, Any]
) -> Any:
    params = _with_own_metric(params) | {"objective": adapter.objective}
    arguments["feval"] = [adapter.metric, *_listed(arguments.get("feval"))]
    if arguments.get("init_model") is not None:
        return lightgbm.train(params, data, rounds, **arguments)

    label, weight, offset = _fields(data)
    outputs = params.pop("num_classes", params.get("num_class"))
    start = adapter.initial_score(label, weight, outputs, offset)
    params["num_class"] = start.size
    sets = {each: _fields(each) for each in [data, *_listed(arguments.get("valid_sets"))]}
    try:
        for each, (label, _, offset) in sets.items():
            each.set_init_score(_scores(start, offset, len(label)))
        model = lightgbm.train(params, data, rounds, **arguments)
    finally:
        for each, (_, _, offset) in sets.items():
            each.init_score = offset
            if each._handle is not None:  # set_init_score cannot clear the field
                each.set_field("init_score", offset)
    _add_to_first_trees(model, start)
    return model


def fit(adapter: Adapter, model: Any, x: Any, y: Any, arguments: dict[str, Any]) -> None:
    params = _with_own_metric(model.get_params())
    model.set_params(objective=adapter.sklearn_objective, metric=params.get("metric"))
    arguments["eval_metric"] = [adapter.sklearn_metric, *_listed(arguments.get("eval_metric"))]
    if arguments.get("init_model") is not None:
        model.fit(x, y, **arguments)
        return

    label, weight, outputs = y, arguments.get("sample_weight"), None
    if isinstance(model, lightgbm.LGBMClassifier):
        from sklearn.utils.class_weight import compute_sample_weight

        classes, label = np.unique(np.ravel(y), return_inverse=True)
        outputs = len(classes) if len(classes) > 2 else None
        by_class = compute_sample_weight(model.class_weight, y)
        weight = by_class if weight is None else by_class * np.ravel(weight)
    offset = arguments.get("init_score")
    start = adapter.initial_score(label, weight, outputs, offset)
    if start.size > 1 or "num_class" in params:
        model.set_params(num_class=start.size)

    arguments["init_score"] = _scores(start, offset, len(label))
    held_out = arguments.get("eval_y")
    if held_out is None:
        held_out = tuple(pair[1] for pair in _listed(arguments.get("eval_set")))
    given = arguments.get("eval_init_score") or []
    offsets = given if isinstance(given, dict) else dict(enumerate(given))
    arguments["eval_init_score"] = [
        _scores(start, offsets.get(number), len(labels))
        for number, labels in enumerate(held_out if isinstance(held_out, tuple) else [held_out])
    ]
    model.fit(x, y, **arguments)
    _add_to_first_trees(model.booster_, start)


def raw_scores(model: Any, x: Any, arguments: dict[str, Any]) -> Any:
    return model.predict(x, raw_score=True, **arguments)


def _with_own_metric(params: dict[str, Any]) -> dict[str, Any]:
    """Without the default metric, which would stop training early."""
    if params.get("linear_tree") or params.get("linear_trees"):
        raise ValueError("a linear_tree cannot keep an initial score: use the adapter's objective")
    return (
        dict(params) if params.keys() & {"metrics", "metric_types"} else {"metric": "None"} | params
    )


def _listed(items: Any) -> list[Any]:
    return items if isinstance(items, list) else [] if items is None else [items]


def _fields(data: Any) -> tuple[Any, Any, Any]:
    """Labels, weights and offsets. Only a file or a subset is constructed to get them."""
    if data.label is None:
        return data.construct().get_label(), data.get_weight(), data.get_init_score()
    return data.label, data.weight, data.init_score


def _scores(start: Array, offset: Any, rows: int) -> Array:
    offsets = 0 if offset is None else by_row(offset, rows)
    return np.full((rows, start.size), start + offsets).reshape(rows, *start.shape)


def _add_to_first_trees(model: Any, start: Array) -> None:
    """As LightGBM keeps the initial score of its own objectives."""
    trees = model.dump_model(num_iteration=1)["tree_info"]
    for number, (tree, score) in enumerate(zip(trees, start.flat, strict=True)):
        for leaf in range(tree["num_leaves"]):
            model.set_leaf_output(number, leaf, model.get_leaf_output(number, leaf) + score)
