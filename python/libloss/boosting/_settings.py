"""The user's parameters and estimator: what is refused, and how the rest is left as it was."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from libloss.boosting import Adapter

# These have no curvature to size a step by. Both boosters' own objectives do far better.
BUILT_IN = "l1", "quantile"

# For a parameter that only a built-in objective reads: the one value that changes nothing, and
# what to use instead.
Unread = dict[str, tuple[Any, str]]
CLASS_WEIGHTS = "give the rows weights, or give the adapter pos_weight (sigmoid_focal: alpha)"
OTHER_LOSS = "it belongs to another loss, so leave it out"


# Pickled estimators name this class.
class ChosenObjective(str):
    """A built-in objective that `fit` set, with the `params` that it set for it.

    Unlike an attribute of the estimator, this record survives scikit-learn's `clone`.
    """

    params: dict[str, Any]


def levels(adapter: Adapter) -> list[float]:
    """The quantiles that `l1` or `quantile` asks of the built-in objective."""
    options = {name for name, value in adapter.options.items() if value is not None}
    options |= {"min_hessian"} if adapter.min_hessian != 1 else set()
    if extra := options - {"level", "threads"}:
        raise ValueError(
            f"{adapter.loss} trains on the booster's own objective, which has no "
            f"{', '.join(sorted(extra))}: leave that out, or use huber with a small delta"
        )
    level = np.atleast_1d(option(adapter, "level", 0.5))
    if level.ndim > 1 or not (np.diff([0, *level, 1]) > 0).all():
        raise ValueError(
            f"level is {level.tolist()}, but the booster's own objective needs levels in "
            "increasing order, above 0 and below 1"
        )
    return [float(each) for each in level]


def option(adapter: Adapter, name: str, default: float) -> Any:
    value = adapter.options.get(name)
    return default if value is None else value


def listed(items: Any) -> list[Any]:
    is_several = isinstance(items, Iterable) and not isinstance(items, str)
    return list(items) if is_several else [items] if items else []


def refuse_unread(
    adapter: Adapter, params: dict[str, Any], unread: Unread, read_by_metrics: set[str | None]
) -> None:
    for name, (harmless, advice) in unread.items():
        if name in read_by_metrics:
            continue
        if params.get(name) is not None and not _equal(params[name], harmless):
            raise ValueError(
                f"{name}={params[name]!r} does not apply to the {adapter.loss} adapter: {advice}"
            )


def refuse_other_objective(adapter: Adapter, name: str, given: Any, same_loss: list[str]) -> None:
    is_adapters = isinstance(getattr(given, "__self__", None), type(adapter))
    if given is not None and not is_adapters and str(given).lower() not in same_loss:
        raise ValueError(
            f"{name}={given!r} is not the adapter's loss, {adapter.loss}: leave it out"
        )


def refuse_metrics(adapter: Adapter, metrics: list[str], by_order: set[str]) -> None:
    """Beside a custom objective, a built-in metric takes raw scores for predictions."""
    for metric in [] if adapter._loss.is_residual else metrics:
        if metric.strip().lower().split("@")[0].rstrip("-") not in by_order:
            raise ValueError(
                f"the built-in metric {metric!r} would take the raw scores of {adapter.loss} for "
                "predictions: leave it out, or use one that needs only their order, such as auc"
            )


def estimator_params(adapter: Adapter, model: Any, stale: Iterable[str] = ()) -> dict[str, Any]:
    """The user's parameters: neither the `stale` ones, nor those that an adapter set."""
    from sklearn.base import is_classifier

    if adapter.loss in BUILT_IN and is_classifier(model):
        raise ValueError(f"{adapter.loss} needs a regressor, not {type(model).__name__}")
    params = model.get_params(deep=False)
    if isinstance(objective := params.get("objective"), ChosenObjective):
        own = [name for name, value in objective.params.items() if _equal(params.get(name), value)]
        stale = [*stale, "objective", *own]
    return {name: value for name, value in params.items() if name not in stale}


def fit_estimator(
    model: Any,
    params: dict[str, Any],
    objective: dict[str, Any],
    temporary: dict[str, Any],
    x: Any,
    y: Any,
    arguments: dict[str, Any],
) -> None:
    """Fits a copy, so that `model` keeps no temporary parameter, and an error changes nothing."""
    stale = model.get_params(deep=False).keys() - params.keys()
    final, working = _copy(model, stale, objective), _copy(model, stale, objective | temporary)
    if isinstance(objective["objective"], str):
        chosen = ChosenObjective(objective["objective"])
        chosen.params = {
            name: value for name, value in objective.items() if params.get(name) is None
        }
        final.set_params(objective=chosen)
    before = dict(vars(working))
    working.fit(x, y, **arguments)
    vars(model).clear()
    for name, value in vars(working).items():
        if name not in before or value is not before[name]:  # a result of the fit
            vars(model)[name] = value
        elif name in vars(final):
            vars(model)[name] = vars(final)[name]


def _copy(model: Any, removed: set[str], changed: dict[str, Any]) -> Any:
    """A copy with other parameters. What `set_params` changes in place is not shared."""
    other = copy.copy(model)
    state = vars(other)
    state.pop("_Booster", None)
    for name in state.keys() & {"_other_params", "kwargs"}:  # LightGBM's keywords, and XGBoost's
        state[name] = {key: value for key, value in state[name].items() if key not in removed}
    state.update(dict.fromkeys(state.keys() & removed))
    return other.set_params(**changed)


def _equal(given: Any, expected: Any) -> bool:
    """Boosters take numbers and truth values as text too."""
    if str(given).lower() == str(expected).lower():
        return True
    try:
        first, second = (np.ravel(np.asarray(each, np.float32)) for each in (given, expected))
    except (TypeError, ValueError):
        return False
    return np.array_equal(first, second)
