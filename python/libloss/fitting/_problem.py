"""From a caller's arguments to an objective and its parameters, and back."""

import sys
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss._convert import Array, to_values
from libloss._extras import require
from libloss._named_loss import Loss
from libloss.fitting._objective import Objective, Run
from libloss.fitting._optimality import Progress
from libloss.fitting._partition import Partition, Setup, new_key
from libloss.fitting._survey import Summary, survey

FINEST_TOL = 1e-12  # its square is near the rounding of a gradient's square
OTHER_NAMES = {  # of options, in other packages
    "alpha": "l2 or l1",
    "fit_intercept": "intercept",
    "quantile": "level",
    "weights": "sample_weight",
}


def nonnegative(name: str, number: Any) -> float:
    if not isinstance(number, float | Real) or not 0 <= float(number) < np.inf:
        raise ValueError(f"{name} must be a finite number from 0 up, not {number!r}")
    return float(number)


def new_progress(tol: float, max_iter: int, verbose: bool) -> Progress:
    if sys.modules.get("scipy") is None:
        require("scipy")
    if not isinstance(max_iter, int | Integral) or max_iter < 0:
        raise ValueError(f"max_iter must be a whole number from 0 up, not {max_iter!r}")
    return Progress(max(nonnegative("tol", tol), FINEST_TOL), int(max_iter), bool(verbose))


def new_objective(
    data: Partition | Run,
    name: str,
    l1: float,
    l2: float,
    /,
    *,
    intercept: bool = True,
    positive: bool = False,
    **options: Any,
) -> Objective:
    loss = _checked_loss(name, options)
    if isinstance(data, Partition):
        if loss.has_levels and np.size(levels := options.get("level", 0)) > 1:
            data = data.with_outputs(np.shape(levels)[-1])
        surveys = [survey(data, loss, intercept)]
    elif loss.is_kinked:
        raise ValueError(
            f"{name} has a kink, and its exact fit needs all the rows in one place: use fit, or "
            f"{'squared_hinge' if loss.is_margin else 'huber with a small delta'}"
        )
    else:
        surveys = list(data(partial(survey, loss=loss, intercept=intercept)))
    classes = options.get("class_weight")
    summary = Summary(surveys, loss, 0 if classes is None else np.size(classes))
    setup = Setup(name, options, summary.center, new_key())
    return Objective(data, setup, loss, summary, bool(intercept), bool(positive), l1, l2)


def _checked_loss(name: str, options: dict[str, Any]) -> Loss:
    if not isinstance(name, str):
        raise TypeError(f"loss must be the name of a loss, not {name!r}")
    loss = Loss(name, options)
    if not loss.has_hessian:
        raise ValueError(f"fit needs a Hessian, which the library does not give for {name}")
    if not loss.takes_scores:
        raise ValueError(
            f"fit needs a loss of scores, and {name} takes probabilities or their logs"
        )
    if options:
        allowed = loss.entry.options | {"activation", "labels", "threads"}
        allowed -= {"reduction", "divisor", "gradient_scale", "sample_weight"}
        if unknown := sorted(options.keys() - allowed):
            hint = f"; use {OTHER_NAMES[unknown[0]]}" if unknown[0] in OTHER_NAMES else ""
            raise TypeError(f"a fit with the {name} loss has no option {unknown[0]!r}{hint}")
    return loss


def parameters(objective: Objective, weight: ArrayLike, bias: ArrayLike) -> Array:
    """θ for the caller's start."""
    theta, center = np.zeros_like(objective.constant()), objective.setup.center
    weights, biases = np.atleast_2d(to_values(weight, "start")), to_values(bias, "start")
    if weights.T.shape != theta[:-1].shape or biases.size not in (1, theta.shape[1]):
        raise ValueError(
            f"start has a weight of shape {weights.shape} and {biases.size} biases, "
            f"but the model's weight has shape {theta[:-1].T.shape}"
        )
    theta[:-1] = weights.T
    if objective.summary.ignores_shifts and not objective.has_corners:
        theta[:-1] -= theta[:-1].mean(axis=1, keepdims=True)
    if objective.intercept:
        theta[-1] = biases.ravel() + (0 if center is None else center @ theta[:-1])
    if not np.isfinite(theta).all():
        raise ValueError("start must be finite")
    return objective.allowed(theta)


def coefficients(objective: Objective, theta: Array) -> tuple[Array, Array]:
    """The weight and the bias of θ, or of a stack of them. One output has no axis.

    Of the models that differ by a shift of all the classes, it is the one whose sums are 0."""
    weight, bias = theta[..., :-1, :].swapaxes(-1, -2), theta[..., -1, :]
    if theta.shape[-1] > 1:
        weight = weight.copy()
    if objective.summary.ignores_shifts and not objective.has_corners:
        weight -= weight.mean(axis=-2, keepdims=True)
    if objective.setup.center is not None:
        bias = bias - weight @ objective.setup.center
    if objective.summary.ignores_shifts:
        bias = bias - bias.mean(axis=-1, keepdims=True)
    return (
        (weight, bias.copy()) if theta.shape[-1] > 1 else (weight[..., 0, :], bias[..., 0].copy())
    )
