"""Random problems of every loss, penalty, shape, scale and sparsity. Each result is checked against
the conditions of optimality, or for a loss with a kink against a bound from its dual problem."""

import os

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from fit_support import (
    LOGISTIC,
    SLOPES,
    SOFTMAX,
    correlated,
    targets,
    text,
)
from numpy.testing import assert_allclose, assert_array_less

import libloss

pytestmark = pytest.mark.filterwarnings("error")
DRAWS = int(os.environ.get("LOSS_TEST_FITS", "240"))
SHAPES = [(40, 3), (300, 12), (300, 100), (30, 60), (60, 700), (260, 1500), (6000, 8), (900, 200)]


def draw_features(rng, rows, features):
    form = rng.choice(["dense", "by columns", "few entries", "text", "categories"])
    if form == "text":
        X = text(rng, rows, features, 12)
    elif form == "categories":
        fields = np.array_split(np.arange(features), min(3, features))
        columns = np.column_stack([rng.choice(field, rows) for field in fields]).ravel()
        cells = np.repeat(np.arange(rows), len(fields)), columns
        X = scipy.sparse.csr_array((np.ones(len(columns)), cells), (rows, features))
    elif form == "few entries":
        X = correlated(rng, rows, features) * (
            rng.random((rows, features)) < max(0.02, 2 / features)
        )
        X = scipy.sparse.csr_array(X)
    else:
        X = correlated(rng, rows, features)
        X[:, -1] = X[:, 0] if rng.random() < 0.2 else X[:, -1]
        X = np.asfortranarray(X) if form == "by columns" else X
    return X.toarray() if scipy.sparse.issparse(X) and rng.random() < 0.25 else X


def draw(seed, losses):
    """X, y, the loss and the options of a problem that has an optimum."""
    rng = np.random.default_rng(seed)
    loss, (rows, features) = rng.choice(losses), SHAPES[rng.integers(len(SHAPES))]
    X = draw_features(rng, rows, features)
    y = targets(rng, X, {"quantile": "huber", "l1": "huber", "hinge": LOGISTIC}.get(loss, loss))
    if loss in (LOGISTIC, SOFTMAX, "hinge", "squared_hinge", "poisson", "tweedie"):
        y[:3] = np.arange(3) % (3 if loss == SOFTMAX else 2)
    options = {"intercept": rng.random() < 0.75, "positive": rng.random() < 0.1}
    if rng.random() < 0.3:
        options["sample_weight"] = np.r_[1, 1, 1, rng.integers(4, size=rows - 3)] / 2
    if rng.random() < 0.2:
        options["offset"] = rng.normal(0, 0.3, rows)

    units = 10.0 ** rng.uniform(-3, 3, features) if rng.random() < 0.4 else np.ones(features)
    if scipy.sparse.issparse(X):
        X = X @ scipy.sparse.diags_array(units)
    else:
        X = (X + (rng.random() < 0.3) * rng.uniform(0, 100, features)) * units
    kind = rng.choice(["l2", "l1", "both", "none"])
    is_bounded = loss in ("half_squared_error", "huber", "log_cosh", "gamma", "quantile", "l1")
    kind = "l2" if kind == "none" and not (is_bounded and rows > 10 * features) else kind
    options["l2"] = 10 ** rng.uniform(-5, -1) if kind in ("l2", "both") else 0
    options["l1"] = 10 ** rng.uniform(-3, -1) if kind in ("l1", "both") else 0
    return X, y, str(loss), options


def scores_and_weights(X, result, options):
    z = X @ result.weight.T + result.bias
    z += np.reshape(options.get("offset", 0), (-1, *[1] * (z.ndim - 1)))
    weights = options.get("sample_weight", np.ones(len(z)))
    return z, weights / weights.sum()


@pytest.mark.parametrize("seed", range(DRAWS))
def test_the_subgradient_holds_zero(seed):
    X, y, loss, options = draw(seed, list(SLOPES))
    result = libloss.fit(X, y, loss, **options)
    assert result.converged
    z, shares = scores_and_weights(X, result, options)
    slopes, w, l1 = (
        SLOPES[loss](z, y).reshape(len(y), -1),
        np.atleast_2d(result.weight),
        options["l1"],
    )
    gradient = (X.T @ (slopes * shares[:, None])).T + options["l2"] * w
    pull = -gradient if options["positive"] else abs(gradient)
    excess = np.where(w == 0, pull - l1, abs(gradient + l1 * np.sign(w)))
    assert not options["positive"] or (w >= 0).all()
    assert_array_less(excess / np.sqrt((X * X).T @ shares + options["l2"] + 1e-300), 1e-5)
    if options["intercept"]:
        assert_array_less(abs(shares @ slopes), 1e-5)
    else:
        assert not np.any(result.bias)


@pytest.mark.parametrize("seed", range(DRAWS // 4))
def test_a_loss_with_a_kink_has_slopes_that_balance(seed):
    """A row on its kink may take any slope between the two sides'. A linear program finds one."""
    X, y, loss, options = draw(seed, ["quantile", "l1", "hinge"])
    level = np.random.default_rng(seed).choice([0.05, 0.5, 0.8])
    result = libloss.fit(X, y, loss, **options, **({"level": level} if loss == "quantile" else {}))
    assert result.converged
    z, shares = scores_and_weights(X, result, options)
    low, high = {"quantile": (-level, 1 - level), "l1": (-1, 1), "hinge": (-y, 1 - y)}[loss]
    residual, w, l1 = z - (2 * y - 1 if loss == "hinge" else y), result.weight, options["l1"]
    value = shares @ np.maximum(low * residual, high * residual)
    value += l1 * abs(w).sum() + options["l2"] * (w @ w) / 2
    assert_allclose(result.value, value, rtol=1e-9, atol=1e-10)

    near = 1e-4 if options["l2"] else 1e-7
    bounds = np.c_[np.where(residual > near, high, low), np.where(residual < -near, low, high)]
    sizes = np.sqrt((X * X).T @ shares + options["l2"]) + 1e-9
    matrix = (X.toarray() if scipy.sparse.issparse(X) else X).T * shares / sizes[:, None]
    most = (np.where(w > 0, -l1, np.inf if options["positive"] else l1) - options["l2"] * w) / sizes
    least = (np.where(w < 0, l1, -l1) - options["l2"] * w) / sizes
    balance = [scipy.optimize.LinearConstraint(matrix, least - 1e-5, most + 1e-5)]
    if options["intercept"]:
        balance.append(scipy.optimize.LinearConstraint(shares, -1e-5, 1e-5))
    found = scipy.optimize.milp(0 * y, constraints=balance, bounds=scipy.optimize.Bounds(*bounds.T))
    assert found.success
