"""Paths of penalties, cross-validation and quantile regression, on real data."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from sklearn import linear_model

from .real_data import Data, diabetes, one_hot, table, text
from .sections import Cell, Contender, Record, Section, each, mean

PENALTIES = 100
NEAR_ENOUGH = 2e-2  # the peers' own tolerances leave them up to 1.5% above the optimum

DATA: dict[str, Callable[[], Data]] = {
    "diabetes": diabetes,
    "diamonds": partial(table, "ggplot2/diamonds", "price", scaled=True),
    "ames": partial(
        table, "modeldata/ames", "Sale_Price", "Mas_Vnr_Type", "Misc_Feature", scaled=True
    ),
    "meats": partial(table, "modeldata/meats", "fat", "water", "protein", scaled=True),
    "NCI60": partial(table, "ISLR/NCI60", "labs"),
    "movielens": partial(one_hot, "dslabs/movielens", "rating", "userId", "movieId"),
    "text": text,
    "cells": partial(table, "modeldata/cells", "class", "case", scaled=True),
    "Caravan": partial(table, "ISLR/Caravan", "Purchase", scaled=True),
    "pd_speech": partial(table, "modeldata/pd_speech", "class", scaled=True),
    "hpc_data": partial(table, "modeldata/hpc_data", "class", scaled=True),
    "CPS1988": partial(table, "AER/CPS1988", "wage"),
    "concrete": partial(table, "modeldata/concrete", "compressive_strength"),
    "NMES1988": partial(table, "AER/NMES1988", "visits"),
}


def load(cell: Cell, name: str) -> Data:
    warnings.simplefilter("ignore")
    x, y = DATA[name]()
    cell.data_shape = x.shape
    return x, y


def penalties_of(x: Any, y: np.ndarray) -> np.ndarray:
    """Down to a thousandth of the largest, or as in glmnet to a hundredth for wide data."""
    span = 1e-3 if x.shape[0] > x.shape[1] and not scipy.sparse.issparse(x) else 1e-2
    return np.asarray(abs(x.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, span, PENALTIES))


def lasso_paths(cell: Cell) -> dict[str, Contender]:
    import libloss

    x, y = load(cell, cell.name)
    x = x.tocsc() if scipy.sparse.issparse(x) else np.asfortranarray(x - x.mean(axis=0))
    y = y - y.mean()
    penalties = penalties_of(x, y)

    def values(w: np.ndarray) -> list[np.ndarray]:
        return [np.square(x @ w - y[:, None]).mean(axis=0) / 2 + penalties * abs(w).sum(axis=0)]

    ours = partial(libloss.fit_path, x, y, "half_squared_error", penalties, intercept=False)
    theirs = partial(linear_model.lasso_path, x, y, alphas=penalties)
    return {
        "libloss": Contender(ours, lambda path: values(path.weight.T)),
        "lasso_path": Contender(theirs, lambda path: values(path[1])),
    }


def logistic_paths(cell: Cell) -> dict[str, Contender]:
    from glum import GeneralizedLinearRegressor
    from skglm import SparseLogisticRegression

    import libloss

    x, y = load(cell, cell.name)
    is_sparse = scipy.sparse.issparse(x)
    x, penalties = x.tocsc() if is_sparse else np.asfortranarray(x), penalties_of(x, y)

    def values(w: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        margins = (x @ w.T + bias) * (2 * y - 1)[:, None]
        return [np.logaddexp(0, -margins).mean(axis=0) + penalties * abs(w).sum(axis=1)]

    def skglm() -> tuple[np.ndarray, np.ndarray]:
        model, w, bias = SparseLogisticRegression(warm_start=True), [], []
        for penalty in penalties:
            model.set_params(alpha=penalty).fit(x, y)
            w.append(model.coef_.flatten())
            bias.append(np.ravel(model.intercept_)[0])
        return np.array(w), np.array(bias)

    ours = partial(libloss.fit_path, x, y, "binary_cross_entropy_with_logits", penalties)
    glum = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha_search=True, alpha=list(penalties)
    )
    contenders = {
        "libloss": Contender(ours, lambda path: values(path.weight, path.bias)),
        "skglm": Contender(skglm, lambda path: values(*path)),
        "glum": Contender(
            partial(glum.fit, x, y), lambda m: values(m.coef_path_, m.intercept_path_)
        ),
    }
    if is_sparse:  # glum would hold a Hessian of all the features
        del contenders["glum"]
    return contenders


def cross_validation(cell: Cell) -> dict[str, Contender]:
    import libloss.sklearn

    name, data = cell.name.split(", ")
    x, y = load(cell, data)
    modules = {"libloss": libloss.sklearn, "scikit-learn": linear_model}
    return {
        label: Contender(partial(getattr(module, name)().fit, x, y), lambda m: [m.predict(x) + 1])
        for label, module in modules.items()
    }


def quantiles(cell: Cell) -> dict[str, Contender]:
    from statsmodels.api import QuantReg

    import libloss

    data, _, number = cell.name.partition(" at ")
    (x, y), level = load(cell, data), float(number)
    with_ones = np.c_[x, np.ones(len(y))]

    def value(parameters: np.ndarray) -> list[float]:
        residual = y - with_ones @ parameters
        return [np.maximum(level * residual, (level - 1) * residual).mean()]

    ours = partial(libloss.fit, x, y, "quantile", level=level)
    return {
        "libloss": Contender(ours, lambda r: value(np.append(r.weight, r.bias))),
        "statsmodels": Contender(
            lambda: QuantReg(y, with_ones).fit(level), lambda r: value(r.params)
        ),
    }


def cells(contenders: Any, names: list[str], tolerance: float) -> list[Cell]:
    return [Cell(name, "float64", (), 1, contenders, tolerance=tolerance) for name in names]


def is_named(name: str, record: Record) -> bool:
    return record.name.startswith(name)


ESTIMATORS = "LassoCV", "ElasticNetCV", "LogisticRegressionCV"
REGRESSIONS = ["diabetes", "diamonds", "ames", "meats", "NCI60"]
VALIDATED = [f"{name}, {data}" for name in ESTIMATORS[:2] for data in REGRESSIONS]
VALIDATED += [f"LogisticRegressionCV, {x}" for x in ("cells", "Caravan", "pd_speech", "hpc_data")]
QUANTILES = [
    f"{data} at {level}"
    for data in ("diamonds", "CPS1988", "NMES1988", "concrete")
    for level in (0.5, 0.9)
]

SECTIONS = [
    Section(
        "lasso_paths",
        "Lasso paths",
        "scikit-learn's `lasso_path`",
        cells(lasso_paths, [*REGRESSIONS, "movielens", "text"], NEAR_ENOUGH),
        [each(1.5)],
        "`fit_path` at 100 penalties, from the least that zeroes every weight down to a thousandth "
        "of it, or a hundredth for wide or sparse data. X is stored by columns. The peer has its "
        "default tolerance, although that leaves it up to 1.5% above the optimum.",
        order=3,
        page="fits",
    ),
    Section(
        "logistic_paths",
        "L1 logistic paths",
        "skglm, glum",
        cells(logistic_paths, ["cells", "Caravan", "pd_speech", "text"], 0.1),
        [each(2)],
        "The same, with an intercept. skglm starts each fit from the last, and on text it ends up "
        "to 9% above the optimum.",
        order=4,
        page="fits",
    ),
    Section(
        "cross_validation",
        "Cross-validated estimators",
        "scikit-learn's",
        cells(cross_validation, VALIDATED, 0.2),
        [mean(2, name, partial(is_named, name)) for name in ESTIMATORS],
        "Both have their default settings. On meats scikit-learn does not converge, and its "
        "predictions are 11% off.",
        order=5,
        page="fits",
    ),
    Section(
        "quantiles",
        "Quantile regression",
        "statsmodels",
        cells(quantiles, QUANTILES, 1e-4),
        [mean(10)],
        "Without a penalty, at two levels. statsmodels has its default settings.",
        order=6,
        page="fits",
    ),
]
