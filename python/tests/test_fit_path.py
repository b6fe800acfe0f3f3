"""Paths of penalties."""

from types import SimpleNamespace

import numpy as np
import pytest
from fit_support import (
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    assert_optimal,
    correlated,
    problem,
    targets,
    text,
)
from numpy.testing import assert_allclose, assert_array_equal

import libloss
from libloss.fitting._design import Design

pytestmark = pytest.mark.filterwarnings("error")


def at(path, i):
    return SimpleNamespace(converged=path.converged[i], weight=path.weight[i], bias=path.bias[i])


@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC, SOFTMAX, "poisson", "huber"])
@pytest.mark.parametrize(("l1_ratio", "intercept"), [(1, True), (0.5, True), (1, False)])
@pytest.mark.parametrize(
    ("make", "shape"), [(correlated, (300, 12)), (correlated, (50, 700)), (text, (300, 2000))]
)
def test_every_fit_is_optimal(make, shape, l1_ratio, intercept, loss, rng, capsys):
    X, y = problem(rng, loss, *shape, make)
    path = libloss.fit_path(X, y, loss, 20, l1_ratio, intercept=intercept, verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 20
    assert ("XᵀX" in lines[3]) == (loss == SQUARED)
    assert_allclose(path.penalties, path.penalties[0] * np.geomspace(1, 1e-3, 20))
    for i, p in enumerate(path.penalties):
        penalties = {"l1": l1_ratio * p, "l2": (1 - l1_ratio) * p, "intercept": intercept}
        assert_optimal(at(path, i), X, y, loss, tolerance=1e-5, **penalties)
        if i % 6 == 0:
            alone = libloss.fit(X, y, loss, **penalties)
            assert_allclose(path.value[i], alone.value, rtol=1e-8)


@pytest.mark.parametrize("loss", [SQUARED, LOGISTIC, SOFTMAX, "gamma", "huber", "quantile"])
@pytest.mark.parametrize("positive", [False, True])
def test_the_first_penalty_is_the_least_that_zeroes_every_weight(loss, positive, rng):
    X = rng.normal(size=(201, 5)) + 50
    y = targets(rng, X, "huber" if loss == "quantile" else loss)
    options = {
        "sample_weight": rng.random(201),
        "offset": rng.normal(0, 0.3, 201),
        "positive": positive,
    }
    path = libloss.fit_path(X, y, loss, 3, **options)
    assert not path.weight[0].any()
    assert libloss.fit(X, y, loss, l1=0.99 * path.penalties[0], **options).weight.any()
    last = libloss.fit(X, y, loss, l1=path.penalties[2], **options)
    assert_allclose(path.value[2], last.value, rtol=1e-9)


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("shape", [(100, 5), (30, 200)])
def test_penalties_in_any_order(shape, l1_ratio, rng):
    X = correlated(rng, *shape)
    y, penalties = targets(rng, X, SQUARED), [0.01, 1, 0, 0.1, 0.1]
    path = libloss.fit_path(X, y, SQUARED, penalties, l1_ratio)
    assert_array_equal(path.penalties, penalties)
    for i, p in enumerate(penalties):
        alone = libloss.fit(X, y, SQUARED, l1=l1_ratio * p, l2=(1 - l1_ratio) * p)
        assert_allclose(path.weight[i], alone.weight, atol=1e-7)
        assert_allclose(path.bias[i], alone.bias, atol=1e-7)


@pytest.mark.parametrize("loss", [LOGISTIC, "poisson"])
def test_close_penalties_start_from_the_line_through_the_last_two(loss, rng):
    X, y = problem(rng, loss, 100, 5)
    path = libloss.fit_path(X, y, loss, np.geomspace(0.1, 0.01, 12))
    for i, l1 in enumerate(path.penalties):
        assert_optimal(at(path, i), X, y, loss, l1=l1, tolerance=1e-5)


def test_a_nearly_exact_fit_leaves_the_gram_matrix(rng, capsys):
    X = correlated(rng, 200, 5)
    y, penalties = X @ np.arange(5.0) + rng.normal(0, 1e-7, 200), np.geomspace(1, 1e-14, 8)
    path = libloss.fit_path(X, y, SQUARED, penalties, verbose=True)
    assert ["XᵀX" in line for line in capsys.readouterr().out.splitlines()[::7]] == [True, False]
    residuals = X @ path.weight.T + path.bias - y[:, None]
    values = (residuals**2).mean(axis=0) / 2 + penalties * abs(path.weight).sum(axis=1)
    assert_allclose(path.value, values, rtol=1e-8)


def test_a_fit_that_fails_is_named(rng):
    X = rng.normal(size=(40, 2))
    with pytest.warns(libloss.ConvergenceWarning, match=r"1 of the fits.*penalty 0: .*separate"):
        path = libloss.fit_path(X, X[:, 0] > 0, LOGISTIC, [0.1, 0])
    assert path.converged.tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalties": 0}, "at least 1"),
        ({"penalties": 0.1}, "their number, or a list"),
        ({"penalties": [1, -1]}, "from 0 up"),
        ({"penalties": []}, "their number, or a list"),
        ({"l1_ratio": 0}, "list the penalties"),
        ({"l1_ratio": 2}, "from 0 to 1"),
        ({"l2": 1}, "no option 'l2'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        libloss.fit_path(np.eye(3), [1, 2, 3], SQUARED, **options)


@pytest.mark.parametrize("shape", [(30, 4), (10, 300)])
@pytest.mark.parametrize("penalties", [5, [0.1]])
def test_a_cell_that_is_not_finite_is_named(shape, penalties, rng):
    X = rng.normal(size=shape)
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match=r"\[7, 2\]"):
        libloss.fit_path(X, X[:, 0], SQUARED, penalties)


@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX])
def test_words_too_rare_for_a_weight_are_dropped(loss, rng, monkeypatch):
    kept, columns = [], Design.columns
    monkeypatch.setattr(Design, "columns", lambda x, i: kept.append(len(i)) or columns(x, i))
    X = text(rng, 600, 5000) * rng.choice([-1, 1], 5000)
    y, penalties = targets(rng, X, loss), np.geomspace(0.05, 1e-3, 8)
    path = libloss.fit_path(X, y, loss, penalties)
    assert 0 < kept[0] < kept[-1] < 2500
    for i, l1 in enumerate(penalties):
        assert_optimal(at(path, i), X, y, loss, l1=l1, tolerance=1e-5)
