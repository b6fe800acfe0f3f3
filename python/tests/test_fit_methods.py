"""Each method of fitting runs on the problems that fit.md gives it, and finds the optimum."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from fit_support import (
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    assert_optimal,
    correlated,
    in_parts,
    problem,
    targets,
    text,
)
from numpy.testing import assert_allclose, assert_array_equal

import libloss

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("words", "make", "shape", "loss", "penalty"),
    [
        ("least squares: Hessian", correlated, (500, 20), SQUARED, {}),
        ("products", text, (9000, 4500), SQUARED, {"l2": 0.01}),
        ("among the rows: XXᵀ", correlated, (40, 500), SQUARED, {"l2": 0.1}),
        ("among the rows: Hessian", correlated, (40, 500), LOGISTIC, {"l2": 0.1}),
        ("among the rows: Hessian", correlated, (40, 500), "huber", {"l2": 1e-9}),
        ("among the rows", text, (150, 3000), SOFTMAX, {"l2": 0.01}),
        ("Newton: Hessian", correlated, (500, 20), "poisson", {}),
        ("dual ascent", text, (600, 5000), LOGISTIC, {"l2": 0.01}),
        ("dual ascent", text, (600, 5000), SOFTMAX, {"l2": 0.01}),
        ("dual ascent", text, (600, 5000), "squared_hinge", {"l2": 0.1}),
        ("dual ascent", text, (600, 5000), "huber", {"l2": 0.1}),
        ("dual ascent", text, (600, 5000), SQUARED, {"l2": 0.1}),
        ("products", text, (600, 5000), "poisson", {"l2": 0.01}),
        ("coordinate descent: Hessian", correlated, (500, 20), LOGISTIC, {"l1": 0.01}),
        ("coordinate descent: Hessian", correlated, (60, 3000), SQUARED, {"l1": 0.1}),
        ("sweeps", text, (600, 5000), LOGISTIC, {"l1": 0.002}),
        ("sweeps", text, (600, 5000), SOFTMAX, {"l1": 0.002, "l2": 0.001}),
    ],
)
def test_the_shape_chooses_the_method(words, make, shape, loss, penalty, intercept, rng, capsys):
    X, y = problem(rng, loss, *shape, make)
    result = libloss.fit(X, y, loss, intercept=intercept, verbose=True, **penalty)
    assert words in capsys.readouterr().out
    assert_optimal(result, X, y, loss, intercept=intercept, tolerance=1e-5, **penalty)
    again = libloss.fit(X, y, loss, intercept=intercept, **penalty)
    assert_array_equal(again.weight, result.weight)


def test_newton_takes_over_where_dual_ascent_is_slow(rng, capsys):
    X = text(rng, 400, 2000)
    X = scipy.sparse.vstack([X, X], "csr")
    y = targets(rng, X, LOGISTIC)
    result = libloss.fit(X, y, "squared_hinge", l2=1e-5, verbose=True)
    printed = capsys.readouterr().out
    assert printed.index("dual ascent") < printed.index("Newton")
    assert_optimal(result, X, y, "squared_hinge", l2=1e-5, tolerance=1e-5)


def test_a_large_lasso_of_partitions_needs_only_products(rng, capsys):
    X = text(rng, 800, 4000, 40)
    y = targets(rng, X, SOFTMAX)
    parts = [libloss.Partition(X[i : i + 400], y[i : i + 400]) for i in (0, 400)]
    options = {"l1": 1e-3, "l2": 0.01, "verbose": True}
    result = libloss.fit_partitions(in_parts(*parts), SOFTMAX, **options)
    assert "sweeps" in capsys.readouterr().out
    assert_optimal(result, X, y, SOFTMAX, l1=1e-3, l2=0.01, tolerance=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_a_weight_whose_rows_have_all_left_the_margin_goes_on(seed):
    rng = np.random.default_rng(seed)
    X = scipy.sparse.csr_array(rng.normal(size=(300, 100)) * (rng.random((300, 100)) < 0.02))
    y = targets(rng, X, "squared_hinge")
    result = libloss.fit(X, y, "squared_hinge", l1=1e-3)
    assert_optimal(result, X, y, "squared_hinge", l1=1e-3, tolerance=1e-5)


@pytest.mark.parametrize("spread", [1, 4])
def test_a_ridge_of_more_features_than_rows(spread, rng):
    X, y = np.exp(rng.normal(size=(60, 7000)) + rng.normal(0, spread, 7000)), rng.normal(size=60)
    u, s, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = vt.T @ (s / (s * s + 1) * (u.T @ (y - y.mean())))
    result = libloss.fit(X, y, SQUARED, l2=1 / 60)
    assert_allclose(result.weight, expected, atol=1e-7 * abs(expected).max())


def test_of_many_optima_the_shortest():
    X, y = np.array([[1.0, 0, 10], [0, 2, 30]]), [1, 2]
    result = libloss.fit(X, y, SQUARED, intercept=False)
    assert_allclose(result.weight, np.linalg.pinv(X) @ y, rtol=1e-10)


@pytest.mark.parametrize("loss", [SQUARED, "huber", "gamma"])
@pytest.mark.parametrize(
    ("rows", "features", "sparse"),
    [(300, 10, False), (2000, 450, False), (3000, 600, True), (300, 5000, True)],
)
def test_the_shortest_optimum_is_the_same_by_every_method(
    rows, features, sparse, intercept, loss, rng
):
    """With a column and three times it, the weight is shared as 1 to 3."""
    X = rng.normal(size=(rows, features)) * (
        rng.random((rows, features)) < (10 / features if sparse else 1)
    )
    X = np.hstack([X, 3 * X[:, :5]])
    y = targets(rng, X, loss)
    result = libloss.fit(scipy.sparse.csr_array(X) if sparse else X, y, loss, intercept=intercept)
    centered = X - intercept * X.mean(axis=0)
    shortest = np.linalg.lstsq(centered, centered @ result.weight, rcond=None)[0]
    assert_allclose(result.weight, shortest, atol=1e-4 * abs(shortest).max())


def test_a_vanishing_penalty_gives_the_shortest_optimum(rng):
    x = rng.normal(size=200)
    result = libloss.fit(np.c_[x, 3 * x], 10 * x + 1, SQUARED, l2=1e-20)
    assert_allclose(result.weight, [1, 3], rtol=1e-9)


def test_a_categorical_column_is_refused():
    X = pd.DataFrame({"age": [1.0, 2, 3, 4], "region": pd.Categorical([10, 30, 20, 10])})
    with pytest.raises((TypeError, ValueError), match=r"'region'.*get_dummies"):
        libloss.fit(X, [1, 2, 3, 4], SQUARED)


def test_a_frame_of_sparse_columns_stays_sparse(rng):
    X = pd.get_dummies(pd.Series(rng.integers(50, size=400)), sparse=True)
    y = rng.normal(size=400)
    assert scipy.sparse.issparse(libloss.Partition(X, y).matrix)
    dense = libloss.fit(X.to_numpy(float), y, SQUARED, l2=0.01)
    assert_allclose(libloss.fit(X, y, SQUARED, l2=0.01).weight, dense.weight, atol=1e-9)
