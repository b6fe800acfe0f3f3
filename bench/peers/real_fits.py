"""Single fits of real data, against every solver of scikit-learn, glum and skglm."""

import json
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from .calibrate import SAME_OPTIMUM, TOLERANCES
from .real_data import Data
from .real_problems import DENSE, SPARSE, Problem
from .sections import Cell, Contender, Section, each, mean

SOLVED: dict[str, dict[str, float]] = json.loads(TOLERANCES.read_text())
PROBLEMS = {problem.name: problem for problem in DENSE + SPARSE}


def contenders(problem: Problem, peers: dict[str, float], cell: Cell) -> dict[str, Contender]:
    import libloss.sklearn

    cell.data_shape = problem.arrays[0].shape
    warnings.simplefilter("ignore")
    estimators = {"libloss": problem.estimator(libloss.sklearn).fit(*problem.arrays)}
    goal = problem.objective(estimators["libloss"]) * (1 + SAME_OPTIMUM)
    for name, loosest in peers.items():  # where one stops varies with rounding, and with the size
        for tol in loosest * 0.1 ** np.arange(4):
            estimators[name] = problem.peers()[name](float(tol)).fit(*problem.arrays)
            if problem.objective(estimators[name]) <= goal:
                break
    return {
        name: Contender(partial(e.fit, *problem.arrays), lambda e: [problem.objective(e)])
        for name, e in estimators.items()
    }


def cell(problem: Problem) -> Cell:
    make = partial(contenders, problem, SOLVED[problem.name])
    is_first = problem is DENSE[0]
    return Cell(problem.name, "float64", (), 1, make, is_first, True, 2 * SAME_OPTIMUM)


def tenfold(problem: Problem) -> Data:
    x, y = problem.arrays
    if x.shape[0] > x.shape[1]:
        return (scipy.sparse.vstack if problem.is_sparse else np.vstack)([x] * 10), np.tile(y, 10)
    if problem.is_sparse:
        return scipy.sparse.block_diag([x] * 10, "csr"), np.tile(y, 10)
    rng = np.random.default_rng(0)
    return np.hstack([x, *(rng.permutation(x) for _ in range(9))]), y


def growth(name: str, peer: str) -> list[Cell]:
    problem, tol = PROBLEMS[name], SOLVED[name][peer]
    larger = replace(problem, load=partial(tenfold, problem))
    cell: Any = partial(Cell, dtype="float64", shape=(), threads=1, tolerance=1e-3, memory=True)
    return [
        cell(name + suffix, contenders=partial(contenders, each, {peer: tol}))
        for each, suffix in ((problem, ""), (larger, ", tenfold"))
    ]


GROWING = {
    "logistic, lending_club": "newton-cholesky",
    "ridge, diamonds": "cholesky",
    "ridge, NCI60": "cholesky",
    "lasso, NCI60": "Lasso",
    "logistic, flights, one-hot": "newton-cg",
    "logistic, text, no intercept": "liblinear, dual",
    "L1 logistic, text, no intercept": "liblinear",
    "softmax, text": "sag",
}
AGAINST = "scikit-learn's solvers, glum, skglm"

SECTIONS = [
    Section(
        "dense_fits",
        "Fits of real tables",
        AGAINST,
        [cell(problem) for problem in DENSE],
        [mean(2.5), each(0.8)],
        order=1,
        page="fits",
    ),
    Section(
        "sparse_fits",
        "Fits of real sparse data",
        AGAINST,
        [cell(problem) for problem in SPARSE],
        [mean(1.5), each(0.8)],
        order=2,
        page="fits",
    ),
    Section(
        "tenfold",
        "Ten times the size",
        "a peer that is among the fastest at the original size",
        [cell for name, peer in GROWING.items() for cell in growth(name, peer)],
        method="A tall X has its rows repeated. A wide table gains nine copies of its columns, "
        "each with the rows shuffled. Text has ten copies with a vocabulary each. The memory "
        "is what a fit takes beyond X.",
        order=8,
        page="fits",
    ),
]
