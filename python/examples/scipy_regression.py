"""Logistic regression on raw measurements: by `fit`, and by SciPy for a penalty of one's own.

SciPy's optimisers stop by the size of the gradient or the step. On raw features they may stop far
from the optimum and still report success, so the second recipe centres and scales its variables.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import libloss

Array = NDArray[Any]
LOSS = "binary_cross_entropy_with_logits"


def fit_with_prior(X: Array, y: Array, precision: Array) -> tuple[Array, float]:
    """Minimises the mean loss + wᵀ precision w / 2, for any positive definite matrix."""
    data = libloss.LinearData(X, dtype=np.float64)
    mean, variance = data.moments()
    data = data.centered(mean)
    penalty = np.pad(precision, (0, 1))  # the bias comes last, and is spared
    scale = np.append(variance + precision.diagonal(), 1) ** -0.5

    def objective(scaled: Array) -> tuple[float, Array]:
        theta = scale * scaled
        r = libloss.linear(data, theta[:-1], y, LOSS, bias=theta[-1:])
        gradient = np.append(r.grad_weight, r.grad_bias) + penalty @ theta
        return r.value + theta @ penalty @ theta / 2, scale * gradient

    def hessian(scaled: Array) -> Array:
        theta = scale * scaled
        r = libloss.linear(data, theta[:-1], y, LOSS, bias=theta[-1:], hessian=True)
        return np.asarray(np.outer(scale, scale) * (r.hessian + penalty))

    start = np.zeros(len(scale))
    found = minimize(objective, start, method="trust-exact", jac=True, hess=hessian, tol=1e-9)
    if np.linalg.norm(found.jac) > 1e-7:
        raise RuntimeError(found.message)
    theta = scale * found.x
    return theta[:-1], theta[-1] - theta[:-1] @ data.center


if __name__ == "__main__":
    X, y = load_breast_cancer(return_X_y=True)  # its columns range from 0.001 to 4,000
    l2 = 1 / len(y)  # scikit-learn's default

    result = libloss.fit(X, y, LOSS, l2=l2)
    print(f"fit: objective {result.value:.10f} after {result.iterations} steps")

    weight, bias = fit_with_prior(X, y, l2 * np.eye(X.shape[1]))
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    for name, other in (
        ("SciPy", [*weight, bias]),
        ("scikit-learn", [*peer.coef_[0], *peer.intercept_]),
    ):
        difference = abs(np.append(result.weight, result.bias) - other).max()
        print(f"{name}: the coefficients differ by up to {difference:.0e}")
        assert difference < 1e-4
