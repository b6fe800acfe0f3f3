"""Training and prediction with LightGBM, which leaves an initial score out of its models."""

from __future__ import annotations

from contextlib import ExitStack
from os import PathLike
from typing import TYPE_CHECKING, Any

from libloss._extras import require

require("lightgbm")

import lightgbm
import numpy as np

from libloss.boosting import _settings
from libloss.boosting._settings import BUILT_IN, CLASS_WEIGHTS, OTHER_LOSS, listed, option
from libloss.boosting._start import by_row

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.boosting import Adapter

ESTIMATOR = lightgbm.LGBMModel
MODELS = ESTIMATOR, lightgbm.Booster, lightgbm.CVBooster

_OBJECTIVE = ["objective", "objective_type", "app", "application", "loss"]
_METRIC = ["metric", "metrics", "metric_types"]
_NUM_CLASS = ["num_class", "num_classes"]
_MONOTONE = ["monotone_constraints", "monotone_constraint", "monotonic_cst", "mc"]
_NONE = ["none", "null", "custom", "na"]
_BY_ORDER = {"auc", "auc_mu", "average_precision", "map", "multi_error", "ndcg", *_NONE}
_READ_BY_METRIC = {
    "quantile": "alpha",
    "huber": "alpha",
    "fair": "fair_c",
    "tweedie": "tweedie_variance_power",
}
_SQUARED = ["regression", "regression_l2", "l2", "mse", "mean_squared_error", "rmse"]
_SAME_LOSS = {
    "mse": _SQUARED,
    "half_squared_error": _SQUARED,
    "l1": ["regression_l1", "mae", "mean_absolute_error"],
    "binary_cross_entropy_with_logits": ["binary", "cross_entropy", "xentropy"],
    "softmax_cross_entropy": ["multiclass", "softmax"],
}


def train(adapter: Adapter, params: Any, data: Any, rounds: int, arguments: dict[str, Any]) -> Any:
    params, objective = _split_params(adapter, dict(params), adapter.objective, [])
    params |= _metric(params) | objective
    arguments["feval"] = [adapter.metric, *listed(arguments.get("feval"))]
    valid_sets = listed(arguments.get("valid_sets"))
    arguments["valid_sets"] = valid_sets or None
    for each in data, *valid_sets:
        if not isinstance(each, lightgbm.Dataset):
            raise TypeError(f"LightGBM takes Datasets, not {type(each).__name__}")
    _check_dart(adapter, params, data in valid_sets)
    earlier, sets = _earlier_model(arguments), list(dict.fromkeys([data, *valid_sets]))

    with ExitStack() as undo:
        for each in set().union(*(each.get_ref_chain() for each in sets)):
            _clear_null_handle(each)
            undo.callback(_restore_params, each, dict(each.params or {}))
            if earlier is not None:  # forgetting that model afterwards takes the raw data
                undo.callback(setattr, each, "free_raw_data", each.free_raw_data)
                each.free_raw_data = False
        for each in sets:
            _forget_earlier_model(each)
        fields = [_fields(each, data, params) for each in sets]
        label, weight, _ = fields[0]
        offsets = [offset for _, _, offset in fields]
        # Of a Dataset's parameters, training reads only those of its bins, such as linear_tree.
        start, params["num_class"] = _start(
            adapter, data.get_params() | params, earlier, label, weight, offsets
        )
        params.pop("num_classes", None)
        for each, (label, _, offset) in zip(sets, fields, strict=True):
            undo.callback(_restore, each, offset)
            if start is not None:
                each.set_init_score(_scores(start, offset, len(label)))
        arguments["callbacks"] = _callbacks(adapter, params, start, arguments)
        return lightgbm.train(params, data, rounds, **arguments)


def fit(adapter: Adapter, model: Any, x: Any, y: Any, arguments: dict[str, Any]) -> None:
    metrics = listed(arguments.get("eval_metric"))
    params = _settings.estimator_params(adapter, model)
    params, objective = _split_params(adapter, params, adapter.sklearn_objective, metrics)
    arguments["eval_metric"] = [adapter.sklearn_metric, *metrics]
    held_out = _held_out(arguments)
    _check_dart(adapter, params, any(pair[0] is x and pair[1] is y for pair in held_out))

    label, weight, temporary = y, arguments.get("sample_weight"), _metric(params)
    if isinstance(model, lightgbm.LGBMClassifier):
        classes, label = np.unique(np.ravel(y), return_inverse=True)
        temporary |= {"num_class": len(classes)} if len(classes) > 2 else {}
    if model.class_weight is not None:
        from sklearn.utils.class_weight import compute_sample_weight

        by_class = compute_sample_weight(model.class_weight, y)
        weight = by_class if weight is None else by_class * np.ravel(weight)

    given = arguments.get("eval_init_score") or []
    given = given if isinstance(given, dict) else dict(enumerate(given))
    offsets = [arguments.get("init_score"), *map(given.get, range(len(held_out)))]
    start, temporary["num_class"] = _start(
        adapter, params | temporary, _earlier_model(arguments), label, weight, offsets
    )
    if start is not None:
        labels = [y, *(pair[1] for pair in held_out)]
        scores = [_scores(start, o, len(each)) for o, each in zip(offsets, labels, strict=True)]
        arguments |= {"init_score": scores[0], "eval_init_score": scores[1:]}
    arguments["callbacks"] = _callbacks(adapter, params, start, arguments)
    _settings.fit_estimator(model, params, objective, temporary, x, y, arguments)


def raw_scores(adapter: Adapter, model: Any, x: Any, offset: Any, arguments: dict[str, Any]) -> Any:
    # The raw score of a forest is its trees' sum, and not their mean.
    return model.predict(x, raw_score=adapter.loss not in BUILT_IN, **arguments)


def _split_params(
    adapter: Adapter, params: dict[str, Any], custom: Any, more_metrics: list[Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The user's parameters, checked and without an objective, and the adapter's objective."""
    loss, objective = adapter.loss, {"objective": custom}
    if loss in BUILT_IN:
        level, *others = _settings.levels(adapter)
        if others:
            raise ValueError(
                "LightGBM learns one level at a time: train a model for each, or use "
                "libloss.boosting.xgboost"
            )
        objective = {"objective": loss} | ({"alpha": level} if loss == "quantile" else {})

    alpha = option(adapter, "delta", 1) if loss == "huber" else objective.get("alpha", 0.9)
    bagging = "bagging_fraction", "bagging", "sub_row", "subsample"
    shares = [f"{sign}_{name}" for sign in ("pos", "neg") for name in bagging]
    unread: _settings.Unread = {
        "alpha": (alpha, "give the adapter level (quantile), delta (huber) or alpha (focal)"),
        "tweedie_variance_power": (option(adapter, "power", 1.5), "give the adapter power"),
        "scale_pos_weight": (1, CLASS_WEIGHTS),
        **dict.fromkeys(["is_unbalance", "unbalance", "unbalanced_sets"], (False, CLASS_WEIGHTS)),
        **dict.fromkeys(shares, (1, "use bagging_fraction, and give the rows weights")),
        "reg_sqrt": (False, "take the root of the labels yourself"),
        "poisson_max_delta_step": (0.7, "use max_delta_step"),
        "sigmoid": (1, "scale learning_rate instead"),
        "fair_c": (1, OTHER_LOSS),
        "lambdarank_norm": (True, OTHER_LOSS),
        "lambdarank_truncation_level": (30, OTHER_LOSS),
        "lambdarank_position_bias_regularization": (0, OTHER_LOSS),
    }
    given = [*listed(_first(params, _METRIC)), *more_metrics]
    metrics = ",".join(each for each in given if isinstance(each, str)).replace(",", " ").split()
    _settings.refuse_metrics(adapter, metrics, _BY_ORDER)
    read = {_READ_BY_METRIC.get(each.lower()) for each in metrics}
    _settings.refuse_unread(adapter, params, unread, read - objective.keys())
    for name in _OBJECTIVE:
        same_loss = [loss, *_SAME_LOSS.get(loss, []), *_NONE]
        _settings.refuse_other_objective(adapter, name, params.get(name), same_loss)
    return {name: value for name, value in params.items() if name not in _OBJECTIVE}, objective


def _metric(params: dict[str, Any]) -> dict[str, Any]:
    """The user's or none, since the default one would take part in early stopping."""
    return {"metric": _first(params, _METRIC) or "None"}


def _check_dart(adapter: Adapter, params: dict[str, Any], evaluates_training_set: bool) -> None:
    if evaluates_training_set and _boosting(params) == "dart" and adapter.loss not in BUILT_IN:
        raise ValueError(
            "with boosting='dart', LightGBM drops trees from the model when a custom metric reads "
            "the training set: take that set out of valid_sets or eval_set"
        )


def _earlier_model(arguments: dict[str, Any]) -> Any:
    """Makes the init_model a Booster, since lightgbm.train would ignore an estimator."""
    model: Any = arguments.get("init_model")
    if isinstance(model, str | PathLike):
        model = lightgbm.Booster(model_file=model)
    arguments["init_model"] = model.booster_ if hasattr(model, "get_params") else model
    return arguments["init_model"]


def _start(
    adapter: Adapter,
    params: dict[str, Any],
    earlier: Any,
    label: Any,
    weight: Any,
    offsets: list[Any],
) -> tuple[Array | None, int]:
    """The initial score that the adapter must add, if any, and the number of outputs."""
    offset, outputs = offsets[0], int(_first(params, _NUM_CLASS) or 0)
    is_built_in = adapter.loss in BUILT_IN
    if is_built_in and outputs > 1:
        raise ValueError(f"num_class is {outputs}, but LightGBM's {adapter.loss} has one output")
    is_linear = _is_true(_first(params, ["linear_tree", "linear_trees"]))
    if is_built_in and (is_linear or listed(_first(params, _MONOTONE))):
        raise ValueError(
            f"LightGBM's {adapter.loss} refits each leaf, which rules out linear_tree and "
            "monotone_constraints: use huber with a small delta"
        )
    is_plain = is_built_in and offset is None and earlier is None
    if _boosting(params) in ("rf", "random_forest") and not is_plain:
        raise ValueError(
            "boosting='rf' takes no custom objective, so it serves only l1 and quantile, without "
            "an init_score or init_model: use bagging_fraction with boosting='gbdt'"
        )
    if earlier is not None:
        if any(each is not None and np.any(each) for each in offsets):
            raise ValueError(
                "LightGBM discards an init_score beside an init_model: add that model's raw "
                "scores to the init_score, train a second model, and sum the two models' scores"
            )
        return None, earlier.num_model_per_iteration()
    if is_plain:
        return None, 1

    columns = None if offset is None else _columns(offset, len(label))
    start = adapter.initial_score(label, weight, outputs, columns)
    if is_built_in and start.size > 1:
        raise ValueError(f"LightGBM's {adapter.loss} has one output: train a model for each")
    if not _is_true(params.get("boost_from_average", True)):
        start = np.zeros_like(start)
    if start.any() and is_linear:
        raise ValueError(
            "a linear_tree cannot keep an initial score: set boost_from_average to False"
        )
    return start, start.size


def _callbacks(
    adapter: Adapter, params: dict[str, Any], start: Array | None, arguments: dict[str, Any]
) -> list[Any]:
    callbacks = list(arguments.get("callbacks") or [])
    if adapter.loss not in BUILT_IN:
        callbacks.append(_RequireFeatures())
    if start is not None and start.any():
        add = _AddStart(start)
        callbacks += [add, _RemoveStart(add)] if _boosting(params) == "dart" else [add]
    return callbacks


class _AddStart:
    """Adds the initial score to the first trees, before other callbacks can save the model.

    LightGBM keeps its own initial score there. Training goes on from scores that it has cached.
    """

    def __init__(self, start: Array) -> None:
        self.order, self.start, self.is_added = -np.inf, start, False
        self.leaves: dict[tuple[int, int], float] = {}

    def __call__(self, env: Any) -> None:
        if self.is_added:
            return
        for number, tree in enumerate(env.model.dump_model(num_iteration=1)["tree_info"]):
            for leaf in range(tree["num_leaves"]):
                self.leaves[number, leaf] = value = env.model.get_leaf_output(number, leaf)
                env.model.set_leaf_output(number, leaf, value + self.start.flat[number])
        self.is_added = True


class _RemoveStart:
    """Takes it out for the length of a round, since dart drops and shrinks the first trees too."""

    def __init__(self, add: _AddStart) -> None:
        self.order, self.before_iteration, self.add = np.inf, True, add

    def __call__(self, env: Any) -> None:
        for (number, leaf), value in self.add.leaves.items():
            env.model.set_leaf_output(number, leaf, value)
        self.add.is_added = False


class _RequireFeatures:
    """With a custom objective and nothing to split, LightGBM fails an assertion."""

    before_iteration = True

    def __call__(self, env: Any) -> None:
        data = env.model.train_set
        if env.iteration == env.begin_iteration and not any(
            data.feature_num_bin(feature) for feature in range(data.num_feature())
        ):
            raise ValueError(
                f"no feature can be split: each is constant, or {data.num_data()} rows are too "
                "few for min_data_in_leaf (an estimator's min_child_samples)"
            )


def _clear_null_handle(data: Any) -> None:
    """A failed construction leaves one, and LightGBM crashes at the Dataset's next use."""
    data._handle = data._handle or None


def _fields(data: Any, train_set: Any, params: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Labels, weights and offsets. Only a file or a subset is constructed to get them."""
    if not data._handle:
        if data.label is not None and not isinstance(data.data, str | PathLike):
            return data.label, data.weight, data.init_score
        binning = {name: value for name, value in params.items() if name != "objective"}
        for each in data, train_set:  # as lightgbm.train would have binned them
            if not each._handle:
                each.params = (each.params or {}) | binning
        data.set_reference(train_set).construct()
    return data.get_field("label"), data.get_field("weight"), data.get_field("init_score")


def _forget_earlier_model(data: Any) -> None:
    """A Dataset remembers an init_model, whose scores then replace any init_score.

    It takes that model from each new reference, so one that has none clears it.
    """
    data.set_reference(
        lightgbm.Dataset(None, reference=data, categorical_feature=data.categorical_feature)
    )


def _restore_params(data: Any, before: dict[str, Any]) -> None:
    """LightGBM writes a run's parameters into a Dataset, and checks them again in later runs."""
    _clear_null_handle(data)
    of_loss = *_OBJECTIVE, *_METRIC, *_NUM_CLASS
    kept = {name: value for name, value in (data.params or {}).items() if name not in of_loss}
    data.params = kept if data._handle else before


def _restore(data: Any, offset: Any) -> None:
    _clear_null_handle(data)
    data.set_init_score(None)
    _forget_earlier_model(data)
    data.init_score = offset
    if data._handle:  # set_init_score cannot clear the field
        data.set_field("init_score", offset)


def _held_out(arguments: dict[str, Any]) -> list[Any]:
    """The pairs of X and y that an estimator's `fit` evaluates."""
    x, y, pairs = (arguments.get(name) for name in ("eval_X", "eval_y", "eval_set"))
    if x is not None and y is not None:
        return list(zip(x, y, strict=False)) if isinstance(y, tuple) else [(x, y)]
    return [pairs] if isinstance(pairs, tuple) else list(pairs or [])


def _columns(offset: Any, rows: int) -> Array:
    """A flat init_score holds all rows of one output, then those of the next."""
    is_flat = np.ndim(offset) == 1 and len(offset) % rows == 0
    return by_row(np.reshape(np.asarray(offset), (-1, rows)).T if is_flat else offset, rows)


def _scores(start: Array, offset: Any, rows: int) -> Array:
    offsets = 0 if offset is None else _columns(offset, rows)
    return np.full((rows, start.size), start + offsets).reshape(rows, *start.shape)


def _first(params: dict[str, Any], aliases: list[str]) -> Any:
    return next((params[name] for name in aliases if params.get(name) is not None), None)


def _boosting(params: dict[str, Any]) -> str:
    return str(_first(params, ["boosting", "boost", "boosting_type"])).lower()


def _is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "+", "1")
