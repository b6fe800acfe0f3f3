"""Linear models fitted in one line. The loops over X are C; the steps between them use SciPy."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from libloss._convert import Array
from libloss.fitting._objective import Run
from libloss.fitting._optimality import TOL
from libloss.fitting._partition import Partition
from libloss.fitting._problem import (
    coefficients,
    new_objective,
    new_progress,
    nonnegative,
    parameters,
)

__all__ = [
    "ConvergenceWarning",
    "FitResult",
    "Partition",
    "PathResult",
    "fit",
    "fit_partitions",
    "fit_path",
]

MAX_ITER = 1000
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
    rank: int | None = None  # of the Hessian, if there is a covariance


@dataclass(frozen=True, eq=False)
class PathResult:
    """Fitted models, with the penalties along the first axis of each array."""

    penalties: Array
    weight: Array  # (penalties, features), or (penalties, outputs, features)
    bias: Array
    value: Array
    converged: Array
    iterations: Array
    message: str


_Result = TypeVar("_Result", FitResult, PathResult)


def fit(
    X: Any,
    y: ArrayLike,
    loss: str,
    l2: float = 0.0,
    l1: float = 0.0,
    intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    covariance: bool | Literal["robust"] = False,
    **options: Any,
) -> FitResult:
    """Minimises `linear`'s mean loss + l2 |W|^2 / 2 + l1 |W|_1, whatever the features' scales.

    X is (rows, features): dense, a memory map or scipy.sparse. `loss` names a function of this
    package, whose options pass through. The fit's own are:

    intercept      whether there is a bias, which no penalty touches
    sample_weight  per row
    offset         added to the scores, such as a log exposure
    covariance     also computes the inverse Hessian of the summed objective; or with "robust",
                   the sandwich estimate (HC0)
    positive       keeps the weights from being negative
    start          an earlier result, or (weight, bias), to start from
    tol, max_iter  stops when a step would gain under tol^2 of the loss's scale; the most steps
    verbose        prints a line for each step
    threads        get_num_threads() by default

    A fit that does not reach an optimum says why, in a ConvergenceWarning.
    """
    part = Partition(X, y, sample_weight=sample_weight, offset=offset)
    options |= {"l2": l2, "l1": l1, "intercept": intercept, "covariance": covariance}
    return warned(solve(part, loss, **options))


def fit_partitions(run: Run, loss: str, **options: Any) -> FitResult:
    """`fit` for rows that lie in several `Partition`s, perhaps on other machines.

    `run(task)` must call `task(partition)` for each of them, and return the results. Tasks and
    results can be pickled. The options are those of `fit`, but for what a partition holds.
    """
    return warned(solve(run, loss, **options))


def fit_path(
    X: Any,
    y: ArrayLike,
    loss: str,
    penalties: int | ArrayLike = 100,
    l1_ratio: float = 1.0,
    *,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    **options: Any,
) -> PathResult:
    """`fit` at l1 = l1_ratio p and l2 = (1 - l1_ratio) p, for each of the penalties p.

    `penalties` is an array of them, or their number. They then fall in equal ratios, from the least
    that makes every weight 0 to a thousandth of it. The options are those of `fit`, but for l1, l2,
    start and covariance. `verbose` prints a line for each penalty.
    """
    part = Partition(X, y, sample_weight=sample_weight, offset=offset)
    return warned(solve_path(part, loss, penalties, l1_ratio, **options))


def solve(
    data: Partition | Run,
    name: str,
    /,
    *,
    l2: float = 0.0,
    l1: float = 0.0,
    covariance: bool | Literal["robust"] = False,
    start: FitResult | tuple[ArrayLike, ArrayLike] | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    verbose: bool = False,
    **options: Any,
) -> FitResult:
    """A fit without the warning, for callers that have their own."""
    progress = new_progress(tol, max_iter, verbose)
    from libloss.fitting._methods import choose
    from libloss.fitting._spectrum import Spectrum

    l1, l2 = nonnegative("l1", l1), nonnegative("l2", l2)
    objective = new_objective(data, name, l1, l2, **options)
    if covariance not in (False, None, True, "robust"):
        raise ValueError(f"covariance must be True, False or 'robust', not {covariance!r}")
    size = objective.summary.features * objective.summary.outputs
    if covariance and size > LARGEST_COVARIANCE:
        raise ValueError(f"a covariance takes up to {LARGEST_COVARIANCE} weights, not {size}")
    if covariance and objective.loss.is_kinked:
        raise ValueError(f"a covariance needs curvature, which {name} lacks; use the bootstrap")

    starts = [objective.constant()]
    if start is not None:
        weight, bias = (start.weight, start.bias) if isinstance(start, FitResult) else start
        starts.append(parameters(objective, weight, bias))
    with np.errstate(all="ignore"):  # a trial step may overflow
        method = choose(objective, progress)
        theta, value, failure, _ = method.minimize(objective, starts)
    spectrum = Spectrum(objective, theta) if covariance else None

    weight, bias = coefficients(objective, theta)
    return FitResult(
        weight=weight,
        bias=bias if bias.ndim else float(bias),
        value=float(value),
        converged=not failure,
        iterations=progress.steps,
        covariance=spectrum.covariance(robust=covariance == "robust") if spectrum else None,
        message=f"the fit has not converged: {failure}" if failure else "the fit has converged",
        rank=spectrum.rank if spectrum else None,
    )


def solve_path(
    part: Partition,
    name: str,
    penalties: int | ArrayLike,
    l1_ratio: float,
    /,
    *,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    verbose: bool = False,
    **options: Any,
) -> PathResult:
    """A path without the warning."""
    progress = new_progress(tol, max_iter, verbose=False)
    from libloss.fitting._path import follow, listed, spaced

    if taken := sorted(options.keys() & {"l1", "l2", "start", "covariance"}):
        raise TypeError(f"a path has no option {taken[0]!r}")
    if nonnegative("l1_ratio", l1_ratio) > 1:
        raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio!r}")
    objective = new_objective(part, name, l1_ratio, 1 - l1_ratio, **options)
    with np.errstate(all="ignore"):
        if isinstance(penalties, Integral):
            given, first = spaced(objective, int(penalties), progress)
        else:
            given, first = listed(penalties), None
        theta, values, failures, steps = follow(objective, given, first, progress, verbose)

    weight, bias = coefficients(objective, theta)
    failed = [i for i, failure in enumerate(failures) if failure]
    message = "every fit has converged"
    if failed:
        message = (
            f"{len(failed)} of the fits have not converged, such as that at the penalty "
            f"{given[failed[0]]:g}: {failures[failed[0]]}"
        )
    converged = np.array([not failure for failure in failures], bool)
    return PathResult(given, weight, bias, values, converged, steps, message)


def warned(result: _Result, category: type[Warning] = ConvergenceWarning) -> _Result:
    if not (result.converged if isinstance(result, FitResult) else result.converged.all()):
        warnings.warn(result.message, category, stacklevel=3)
    return result
