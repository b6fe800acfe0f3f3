"""A booster's objective, which gives a gradient and a Hessian in every round."""

import importlib
from functools import partial
from typing import Any

import numpy as np
import scipy.special

from .sections import Cell, Contender, Section


def logistic(t: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
    p = scipy.special.expit(z)
    return p - t, p * (1 - p)


def softmax(t: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
    p = scipy.special.softmax(z, 1)
    hessian = p * (1 - p)
    p[np.arange(len(p)), t.astype(int)] -= 1
    return p, hessian


def tweedie(t: np.ndarray, z: np.ndarray) -> tuple[Any, Any]:
    a = np.exp(0.5 * z)
    b = t / a
    return a - b, 0.5 * (a + b)


IN_NUMPY = {
    "binary_cross_entropy_with_logits": logistic,
    "softmax_cross_entropy": softmax,
    "tweedie": tweedie,
}


def objective(cell: Cell) -> dict[str, Contender]:
    rng = np.random.default_rng(0)
    z = rng.standard_normal(cell.shape, np.dtype(cell.dtype))
    t = rng.integers(z.shape[1] if z.ndim > 1 else 2, size=len(z)).astype(np.float32)
    boosting = importlib.import_module("libloss.boosting")
    adapter = (boosting.lightgbm if cell.dtype == "float64" else boosting.xgboost)(cell.name)

    def gradient(outputs: Any) -> Any:  # an adapter scales or bounds the Hessian
        return outputs[:1]

    return {
        "libloss": Contender(partial(adapter.sklearn_objective, t, z), gradient),
        "NumPy": Contender(partial(IN_NUMPY[cell.name], t, z), gradient),
    }


SECTIONS = [
    Section(
        "boosters",
        "A booster's custom objective",
        "plain NumPy",
        [
            Cell(name, dtype, shape, 1, objective, tolerance=1e-5)
            for name, shape in zip(IN_NUMPY, [(1000000,), (100000, 10), (1000000,)], strict=True)
            for dtype in ("float32", "float64")
        ],
        method="""One call of `sklearn_objective`: XGBoost's adapter in float32, and LightGBM's in
        float64. Growing the trees is not timed, and takes most of a round.""",
        order=80,
    )
]
