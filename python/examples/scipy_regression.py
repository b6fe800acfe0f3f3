"""Logistic and softmax regression by scipy.optimize, checked against scikit-learn's optimum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import libloss

Array = NDArray[Any]
L2 = 1e-3


def objective(flat: Array, x: Array, y: Array, loss: str) -> tuple[float, Array]:
    """The parameters have a row for each output: its weights, then its bias."""
    model = flat.reshape(-1, x.shape[1] + 1)
    result = libloss.linear(x, model[:, :-1], y, loss, bias=model[:, -1], l2=L2)
    return result.value, np.column_stack([result.grad_weight, result.grad_bias]).ravel()


def hessian_times(flat: Array, direction: Array, x: Array, y: Array, loss: str) -> Array:
    model, step = flat.reshape(-1, x.shape[1] + 1), direction.reshape(-1, x.shape[1] + 1)
    result = libloss.linear(
        x,
        model[:, :-1],
        y,
        loss,
        bias=model[:, -1],
        l2=L2,
        value=False,
        grad=False,
        weight_direction=step[:, :-1],
        bias_direction=step[:, -1],
    )
    return np.column_stack([result.hvp_weight, result.hvp_bias]).ravel()


def fit(x: Array, y: Array, loss: str) -> None:
    peer = LogisticRegression(C=1 / (L2 * len(y)), solver="newton-cg", tol=1e-10).fit(x, y)
    optimum = np.column_stack([peer.coef_, peer.intercept_])
    best, _ = objective(optimum.ravel(), x, y, loss)

    solvers: dict[str, dict[str, Any]] = {
        "L-BFGS-B": {"options": {"ftol": 1e-14, "gtol": 1e-9}},
        "Newton-CG": {"hessp": hessian_times, "options": {"xtol": 1e-9}},
    }
    for method, settings in solvers.items():
        start = np.zeros(optimum.size)
        found = minimize(objective, start, (x, y, loss), method, jac=True, **settings)
        print(f"{loss}, {method}: {found.fun:.10f} in {found.nit} steps; scikit-learn {best:.10f}")
        np.testing.assert_allclose(found.x.reshape(optimum.shape)[:, :-1], peer.coef_, atol=1e-3)


if __name__ == "__main__":
    pixels, digits = load_digits(return_X_y=True)
    fit(pixels / 16, digits % 2 == 1, "binary_cross_entropy_with_logits")
    fit(pixels / 16, digits, "softmax_cross_entropy")
