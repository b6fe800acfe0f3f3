"""Linear models fitted in one line. The loops over X are C; the steps between them use SciPy."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from libloss._convert import Array
from libloss._docs import SharedText, documented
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

MAX_ITER = 1000  # a backstop: the test of optimality is what ends a fit
LARGEST_COVARIANCE = 10_000  # parameters: 800 MB

_documented = SharedText(
    """
X : array_like, data frame or sparse matrix of shape (rows, features)
    The features.
y : array_like of shape (rows,) or (rows, outputs)
    The targets. For a loss with a softmax, a vector holds class numbers from 0.
loss : str
    The name of a loss that takes raw scores and has a Hessian, such as "huber", "poisson" or
    "softmax_cross_entropy". Its own options, such as `delta`, may be given as keywords.
l2 : float, default 0.0
    The strength of the L2 penalty.
l1 : float, default 0.0
    The strength of the L1 penalty, which sets some weights to exactly 0.
intercept : bool, default True
    Whether the model has a bias, which is not penalised.
sample_weight : array_like of shape (rows,) or (rows, outputs), optional
    A weight of 2 counts a row twice, and 0 leaves it out.
offset : array_like of shape (rows,) or (rows, outputs), optional
    Is added to the scores, such as the logarithm of each row's exposure.
covariance : bool or "robust", default False
    Whether to compute the parameters' covariance. True gives the inverse Hessian of the summed
    objective, and "robust" the sandwich estimate (HC0). A loss with a kink has neither.
start : FitResult or (weight, bias), optional
    A model to start from, if it fits better than the best constant does.
""",
    base=documented,
    solver="""
positive : bool, default False
    Whether the weights are kept from being negative.
tol : float, default 1e-6
    A fit stops when no single parameter could lower the objective by `tol^2` of the loss's scale.
max_iter : int, default 1000
    The most steps of a fit.
verbose : bool, default False
    Whether to print the progress.
{threads}
""",
    warns="""
Warns
-----
ConvergenceWarning
    If a fit does not reach an optimum. The message says why.
""",
)


class ConvergenceWarning(UserWarning):
    """A fit did not reach an optimum. The message says why.

    Examples
    --------
    The feature separates the two classes, so without a penalty no finite weight is the best:

    >>> import warnings
    >>> with warnings.catch_warnings(record=True) as caught:
    ...     warnings.simplefilter("always")
    ...     result = libloss.fit([[-1.0], [1.0]], [0, 1], "binary_cross_entropy_with_logits")
    >>> print(result.converged, caught[0].category.__name__)
    False ConvergenceWarning
    """


@dataclass(frozen=True, eq=False)
class FitResult:
    """A model that `fit` or `fit_partitions` has fitted. Its scores are `X @ weight.T + bias`.

    Attributes
    ----------
    weight : ndarray of shape (features,) or (outputs, features)
        The weights, in float64.
    bias : float or ndarray of shape (outputs,)
        The intercept, which is 0 if none was fitted.
    value : float
        The mean loss plus the penalties.
    converged : bool
        Whether the model is the optimum.
    iterations : int
        The number of the solver's steps.
    covariance : ndarray or None
        If it was asked for, the covariance of `weight.ravel()` and then of any bias. The square
        roots of its diagonal are the standard errors.
    message : str
        That the fit has converged, or why it has not.
    rank : int or None
        With a covariance, the number of parameters that the data determine.

    Examples
    --------
    >>> result = libloss.fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], "mse")
    >>> print(result.weight.round(4), round(result.bias, 4), result.message)
    [2.] 1.0 the fit has converged
    """

    weight: Array
    bias: Any
    value: float
    converged: bool
    iterations: int
    covariance: Array | None
    message: str
    rank: int | None = None


@dataclass(frozen=True, eq=False)
class PathResult:
    """The models that `fit_path` has fitted, with one for each penalty.

    Attributes
    ----------
    penalties : ndarray of shape (penalties,)
        The strength of each model's penalty.
    weight : ndarray of shape (penalties, features) or (penalties, outputs, features)
        Each model's weights.
    bias : ndarray of shape (penalties,) or (penalties, outputs)
        Each model's intercept.
    value, converged, iterations : ndarray of shape (penalties,)
        For each model, as in `FitResult`.
    message : str
        That every fit has converged, or why one has not.

    Examples
    --------
    >>> path = libloss.fit_path([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], "mse", penalties=4)
    >>> print(path.penalties.round(4), path.weight.shape)
    [2.6667 0.2667 0.0267 0.0027] (4, 1)
    """

    penalties: Array
    weight: Array
    bias: Array
    value: Array
    converged: Array
    iterations: Array
    message: str


_Result = TypeVar("_Result", FitResult, PathResult)


@_documented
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
    """Fits a linear model with a loss of libloss, and with optional L2 and L1 penalties.

    It finds the weights W and the bias that minimise

        mean loss(X @ W.T + bias + offset, y) + l2 |W|^2 / 2 + l1 |W|_1

    The features need not be standardised, unless the penalty should treat them alike. It needs
    SciPy.

    Parameters
    ----------
    {X y loss l2 l1 intercept sample_weight offset covariance}

    Returns
    -------
    FitResult
        The weights and the bias, and whether they are the optimum.

    Other Parameters
    ----------------
    {start solver}

    {warns}

    Examples
    --------
    A Poisson regression, in which the mean count of one group is three times the other's:

    >>> X, counts = np.array([[0.0], [0.0], [1.0], [1.0]]), np.array([1, 3, 5, 7])
    >>> result = libloss.fit(X, counts, "poisson", covariance=True)
    >>> print(np.exp(result.weight).round(4), np.exp(result.bias).round(4))
    [3.] 2.0
    >>> print(np.sqrt(result.covariance.diagonal()).round(4))  # the standard errors
    [0.5774 0.5   ]
    """
    part = Partition(X, y, sample_weight=sample_weight, offset=offset)
    options |= {"l2": l2, "l1": l1, "intercept": intercept, "covariance": covariance}
    return warned(solve(part, loss, **options))


@_documented
def fit_partitions(run: Run, loss: str, **options: Any) -> FitResult:
    """Does what `fit` does, for rows that lie in several parts, perhaps on other machines.

    The losses with a kink, which are "quantile", "l1" and "hinge", cannot be fitted in this way.

    Parameters
    ----------
    run : callable
        `run(task)` must call `task(partition)` for each `Partition`, and return the list of the
        results. Tasks and results can be pickled.
    {loss}

    Returns
    -------
    FitResult
        The model of all the rows.

    Other Parameters
    ----------------
    {l2 l1 intercept covariance start solver}

    {warns}

    Examples
    --------
    >>> parts = [libloss.Partition([[0.0], [1.0]], [1.0, 3.0]), libloss.Partition([[2.0]], [5.0])]
    >>> result = libloss.fit_partitions(lambda task: [task(part) for part in parts], "mse")
    >>> print(result.weight.round(4), round(result.bias, 4))
    [2.] 1.0
    """
    return warned(solve(run, loss, **options))


@_documented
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
    """Fits a linear model for each of a series of penalties, faster than separate fits do.

    For each penalty p, the model is that of `fit` with `l1 = l1_ratio p` and
    `l2 = (1 - l1_ratio) p`.

    Parameters
    ----------
    {X y loss}
    penalties : int or array_like, default 100
        The penalties, in any order, or their number. Given a number, they fall in equal ratios from
        the least that makes every weight 0 to a thousandth of that.
    l1_ratio : float, default 1.0
        The share of L1 in the penalty, from 0 to 1. The default is the lasso. At 0, no penalty
        makes every weight 0, so list the penalties.
    {sample_weight offset}

    Returns
    -------
    PathResult
        The models, with the penalties along the first axis of each array.

    Other Parameters
    ----------------
    {intercept solver}

    {warns}

    References
    ----------
    J. Friedman, T. Hastie and R. Tibshirani, "Regularization paths for generalized linear models
    via coordinate descent", Journal of Statistical Software 33, 2010.

    Examples
    --------
    >>> X, y = np.array([[-1.0], [1.0]]), np.array([-2.0, 2.0])
    >>> path = libloss.fit_path(X, y, "half_squared_error", penalties=[3.0, 1.5, 0.5])
    >>> print(path.weight[:, 0].round(4))
    [0.  0.5 1.5]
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
