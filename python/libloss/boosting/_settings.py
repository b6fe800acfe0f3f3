"""The user's parameters and estimator: what is refused, and how the rest is left as it was."""

from __future__ import annotations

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


def refuse_unread(adapter: Adapter, params: dict[str, Any], unread: Unread) -> None:
    for name, (harmless, advice) in unread.items():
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


def estimator_params(adapter: Adapter, model: Any, of_objective: list[str]) -> dict[str, Any]:
    """Without the objective of an earlier fit, and its parameters, which this fit replaces."""
    from sklearn.base import is_classifier

    if adapter.loss in BUILT_IN and is_classifier(model):
        raise ValueError(f"{adapter.loss} needs a regressor, not {type(model).__name__}")
    stale = of_objective if model.__sklearn_is_fitted__() else []
    params = model.get_params(deep=False) | {"random_state": model.random_state}
    return {name: value for name, value in params.items() if name not in stale}


def fit_estimator(
    model: Any,
    kept: dict[str, Any],
    temporary: dict[str, Any],
    x: Any,
    y: Any,
    arguments: dict[str, Any],
) -> None:
    """Fits a copy, so that `model` keeps no temporary parameter, and an error changes nothing."""
    working, final = type(model)(**kept | temporary), vars(type(model)(**kept))
    before = dict(vars(working))
    working.fit(x, y, **arguments)
    vars(model).update(vars(working))
    for name, value in before.items():
        if name not in final:
            delattr(model, name)
        elif getattr(model, name) is value:  # and so no result of the fit
            setattr(model, name, final[name])


def _equal(given: Any, expected: Any) -> bool:
    """Boosters take numbers and truth values as text too."""
    if str(given).lower() == str(expected).lower():
        return True
    try:
        first, second = (np.ravel(np.asarray(each, np.float32)) for each in (given, expected))
    except (TypeError, ValueError):
        return False
    return np.array_equal(first, second)
