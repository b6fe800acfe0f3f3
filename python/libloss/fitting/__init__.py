"""Linear models fitted in one line. The passes over X are C; the steps between them use SciPy."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from libloss._convert import Array, to_values
from libloss._core import catalogue
from libloss._extras import require
from libloss._named_loss import Loss, _entry
from libloss.fitting._objective import Objective, Run
from libloss.fitting._partition import Partition, Setup
from libloss.fitting._survey import Summary, survey

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["ConvergenceWarning", "FitResult", "Partition", "fit", "fit_partitions"]

TOL, MAX_ITER = 1e-6, 1000
LARGEST_COVARIANCE = 10_000  # parameters: 800 MB


class ConvergenceWarning(UserWarning):
    """A fit did not reach an optimum."""


@dataclass(frozen=True, eq=False)
class FitResult:
    """A fitted model, whose scores are X @ weight.T + bias."""

    weight: Array  # (features,), or (outputs, features)
    bias: Any  # a float, or (outputs,)
    value: float  # the mean loss and the penalties
    converged: bool
    iterations: int
    covariance: Array | None  # by weight.ravel(), and then the bias if there is an intercept
    message: str


def fit(
    X: Any,
    y: ArrayLike,
    loss: str,
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    covariance: bool = False,
    **options: Any,
) -> FitResult:
    """Minimises `linear`'s mean loss + l2 |W|^2 / 2 + l1 |W|_1, whatever the features' scales.

    X is (rows, features): dense, a memory map or scipy.sparse. `loss` names a function of this
    package, whose options pass through. The fit's own are:

    intercept      whether there is a bias, which no penalty touches
    sample_weight  per row
    offset         added to the scores, such as a log exposure
    covariance     also computes the inverse Hessian of the summed objective
    positive       keeps the weights from being negative
    start          an earlier result, or (weight, bias), to start from
    tol, max_iter  stops when a step would gain under tol^2 of the loss's scale; the most steps
    verbose        prints a line for each step
    threads        get_num_threads() by default

    A fit that does not reach an optimum says why, in a ConvergenceWarning.
    """
    part = Partition(X, y, sample_weight=sample_weight, offset=offset)
    options |= {"l2": l2, "l1": l1, "intercept": intercept, "covariance": covariance}
    return warned(solve(lambda task: [task(part)], loss, **options))


def fit_partitions(run: Run, loss: str, **options: Any) -> FitResult:
    """`fit` for rows that lie in several `Partition`s, perhaps on other machines.

    `run(task)` must call `task(partition)` for each of them, and return the results. Tasks and
    results can be pickled. The options are those of `fit`, but for what a partition holds.
    """
    return warned(solve(run, loss, **options))


def solve(
    run: Run,
    name: str,
    /,
    *,
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    covariance: bool = False,
    positive: bool = False,
    start: FitResult | tuple[ArrayLike, ArrayLike] | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    verbose: bool = False,
    **loss_options: Any,
) -> FitResult:
    """`fit_partitions` without the warning, for callers that have their own."""
    require("scipy")
    from libloss.fitting._newton import Newton
    from libloss.fitting._solution import Spectrum

    loss = _checked_loss(name, loss_options)
    for what, number in ("l2", l2), ("l1", l1), ("tol", tol):
        if not isinstance(number, Real) or not 0 <= number < np.inf:
            raise ValueError(f"{what} must be a finite number from 0 up, not {number!r}")
    if not isinstance(max_iter, Integral) or max_iter < 0:
        raise ValueError(f"max_iter must be a whole number from 0 up, not {max_iter!r}")

    surveys = list(run(partial(survey, loss=loss)))
    summary = Summary(surveys, loss, np.size(loss_options.get("class_weight", ())))
    if covariance and (size := summary.features * summary.outputs) > LARGEST_COVARIANCE:
        raise ValueError(f"a covariance takes up to {LARGEST_COVARIANCE} weights, not {size}")
    setup = Setup(name, loss_options, float(l2), summary.center if intercept else None)
    objective = Objective(run, setup, loss, summary, bool(intercept), float(l1), bool(positive))

    newton = Newton(max(tol, 1e-12), int(max_iter), bool(verbose))
    with np.errstate(all="ignore"):  # a trial step may overflow
        theta, value, failure, may_be_collinear = newton.minimize(
            objective, *_starts(objective, start)
        )
    if may_be_collinear and not failure:
        theta = Spectrum(objective, theta).shortest(objective.resolution(value, TOL))
    theta = _unshifted(objective, theta)

    weight = np.ascontiguousarray(theta[:-1].T)
    bias = theta[-1] - (0 if setup.center is None else weight @ setup.center)
    return FitResult(
        weight=weight if len(weight) > 1 else weight[0],
        bias=bias if len(bias) > 1 else float(bias[0]),
        value=float(value),
        converged=not failure,
        iterations=newton.iterations,
        covariance=Spectrum(objective, theta).covariance() if covariance else None,
        message=f"the fit has not converged: {failure}" if failure else "the fit has converged",
    )


def warned(result: FitResult, category: type[Warning] = ConvergenceWarning) -> FitResult:
    if not result.converged:
        warnings.warn(result.message, category, stacklevel=3)
    return result


def _checked_loss(name: str, options: dict[str, Any]) -> Loss:
    if not isinstance(name, str):
        raise TypeError(f"loss must be the name of a loss, not {name!r}")
    loss, entry = Loss(name, options), _entry(name, options.get("activation"))
    if "kinked" in entry.traits:
        kind = entry.traits & {"robust", "margin"}
        smooth = [
            x.name for x in catalogue.values() if x.traits & kind and "kinked" not in x.traits
        ]
        raise ValueError(f"fit needs a smooth loss, and {name} has a kink; see {', '.join(smooth)}")
    if not loss.has_hessian:
        raise ValueError(f"fit needs a Hessian, which the library does not give for {name}")
    if not loss.takes_scores:
        raise ValueError(
            f"fit needs a loss of scores, and {name} takes probabilities or their logs"
        )
    allowed = entry.options | {"activation", "labels", "threads"}
    allowed -= {"reduction", "divisor", "gradient_scale", "sample_weight"}
    if unknown := sorted(options.keys() - allowed):
        raise TypeError(f"a fit with the {name} loss has no option {unknown[0]!r}")
    return loss


def _starts(objective: Objective, start: Any) -> tuple[Array, Array | None]:
    """The best constant model, and the caller's start if there is one."""
    summary, center = objective.summary, objective.setup.center
    constant = np.zeros((summary.features + 1, summary.outputs))
    constant[-1] = summary.bias * objective.intercept
    if start is None:
        return constant, None

    weight, bias = (start.weight, start.bias) if isinstance(start, FitResult) else start
    weight, bias = np.atleast_2d(to_values(weight, "start")), to_values(bias, "start")
    if weight.T.shape != constant[:-1].shape or bias.size not in (1, summary.outputs):
        raise ValueError(
            f"start has a weight of shape {weight.shape} and {bias.size} biases, "
            f"but the model's weight has shape {constant[:-1].T.shape}"
        )
    theta = np.zeros(constant.shape)
    theta[:-1] = weight.T
    if objective.intercept:
        theta[-1] = bias.ravel() + (0 if center is None else center @ theta[:-1])
    if not np.isfinite(theta).all():
        raise ValueError("start must be finite")
    return constant, _unshifted(objective, objective.allowed(theta))


def _unshifted(objective: Objective, theta: Array) -> Array:
    """Of the models that differ by a shift of all the classes, the one whose sums are 0."""
    if objective.ignores_shifts:
        center = objective.setup.center
        if not objective.has_corners:
            theta[:-1] -= theta[:-1].mean(axis=1, keepdims=True)
        theta[-1] -= theta[-1].mean() - (0 if center is None else (center @ theta[:-1]).mean())
    return theta
