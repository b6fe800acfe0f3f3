"""Data for the tests of fits, and a check of optimality that shares no code with the solver."""

import pickle

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import expit, softmax

LOGISTIC, SOFTMAX = "binary_cross_entropy_with_logits", "softmax_cross_entropy"
SQUARED = "half_squared_error"
SLOPES = {
    SQUARED: lambda z, y: z - y,
    "huber": lambda z, y: np.clip(z - y, -1, 1),
    "log_cosh": lambda z, y: np.tanh(z - y),
    "poisson": lambda z, y: np.exp(z) - y,
    "gamma": lambda z, y: 1 - y * np.exp(-z),
    "tweedie": lambda z, y: np.exp(z / 2) - y * np.exp(-z / 2),
    "squared_hinge": lambda z, y: -2 * (2 * y - 1) * np.maximum(0, 1 - (2 * y - 1) * z),
    LOGISTIC: lambda z, y: expit(z) - y,
    SOFTMAX: lambda z, y: softmax(z, axis=1) - np.eye(z.shape[1])[y],
}


def targets(rng, X, loss, classes=3):
    """Drawn from a linear model of X."""
    z = X @ rng.normal(size=(X.shape[1], classes))
    z = (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-9)
    if loss == SOFTMAX:
        return (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    z = z[:, 0]
    if loss in (LOGISTIC, "squared_hinge"):
        return (z > rng.logistic(size=len(z))).astype(float)
    if loss in ("poisson", "tweedie"):
        return rng.poisson(np.exp(z / 2)).astype(float)
    return rng.gamma(2, np.exp(z / 2)) if loss == "gamma" else z + rng.standard_t(3, len(z))


def correlated(rng, rows, features):
    return rng.normal(size=(rows, features)) + rng.normal(size=(rows, 1))


def text(rng, rows, words, length=20):
    """Counts of words whose frequencies follow Zipf's law."""
    columns = (words ** rng.random(rows * length)).astype(int)
    entries = np.ones(rows * length), (np.repeat(np.arange(rows), length), columns)
    return scipy.sparse.csr_array(entries, shape=(rows, words))


def problem(rng, loss, rows, features, make=correlated):
    X = make(rng, rows, features)
    return X, targets(rng, X, loss)


def in_parts(*parts):
    """The `run` of fit_partitions. Whatever would cross a network goes through pickle."""

    def sent(value):
        return pickle.loads(pickle.dumps(value))

    parts = sent(parts)
    return lambda task: [sent(sent(task)(part)) for part in parts]


def linear_program(X, y, level, l1=0.0):
    """The least objective, and its weights."""
    rows, features = X.shape
    X, ones, eye = scipy.sparse.csr_array(X), np.ones((rows, 1)), scipy.sparse.eye(rows)
    costs = np.r_[np.full(2 * features, l1), 0, 0, np.repeat([level, 1 - level], rows) / rows]
    matrix = scipy.sparse.hstack([X, -X, ones, -ones, eye, -eye])
    found = scipy.optimize.linprog(costs, A_eq=matrix, b_eq=y)
    return found.fun, found.x[:features] - found.x[features : 2 * features]


def assert_optimal(result, X, y, loss, l2=0.0, l1=0.0, intercept=True, tolerance=1e-7):
    """The subgradient holds 0, to within `tolerance` of the size of the gradient's terms."""
    assert result.converged
    slopes = SLOPES[loss](X @ result.weight.T + result.bias, y)
    gradient = (X.T @ slopes).T / len(y) + l2 * result.weight
    excess = np.where(
        result.weight == 0, abs(gradient) - l1, abs(gradient + l1 * np.sign(result.weight))
    )
    size = np.sqrt(np.mean(slopes**2))
    np.testing.assert_array_less(
        excess, tolerance * size * np.sqrt((X * X).mean(axis=0)) + 1e-300 + 0 * excess
    )
    if intercept:
        np.testing.assert_array_less(abs(slopes.mean(axis=0)), tolerance * size)
