"""Quantile, L1 and hinge fits, against linear programs."""

import numpy as np
import pytest
import scipy.sparse
from fit_support import (
    LOGISTIC,
    correlated,
    in_parts,
    linear_program,
    problem,
    targets,
    text,
)
from numpy.testing import assert_allclose, assert_array_equal

import libloss

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("level", [0.01, 0.5, 0.9])
@pytest.mark.parametrize(("shape", "l1"), [((401, 6), 0), ((401, 30), 0.005), ((41, 1000), 1e-3)])
def test_quantiles_are_exact(shape, l1, level, rng, capsys):
    X, y = problem(rng, "huber", *shape)
    result = libloss.fit(X, y, "quantile", level=level, l1=l1, verbose=True)
    assert "interior point" in capsys.readouterr().out
    value, weight = linear_program(X, y, level, l1)
    assert_allclose(result.value, value, rtol=1e-7)
    if shape[0] > shape[1]:
        assert_allclose(result.weight, weight, atol=1e-9)
        assert_array_equal(result.weight == 0, weight == 0)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_change_nothing(scale, rng):
    X = correlated(rng, 301, 4)
    y, units = targets(rng, X, "huber"), np.array([1e-6, 1, 1e3, 1e8])
    plain = libloss.fit(X, y, "l1")
    moved = libloss.fit((X + 1e4) * units, (y + 100) * scale, "l1")
    assert_allclose(moved.weight * units / scale, plain.weight, rtol=1e-7)


def test_counts_with_ties_and_collinear_dummies(form, rng):
    X = np.hstack([np.eye(k)[rng.integers(k, size=900)] for k in (3, 5)])
    y = rng.poisson(1 + X[:, 0] + 3 * X[:, 4]).astype(float)
    result = libloss.fit(form(X), y, "quantile", level=0.7)
    assert_allclose(result.value, linear_program(X, y, 0.7)[0], rtol=1e-8)


@pytest.mark.parametrize("y", [np.zeros(50), np.full(50, 7.0), 2 * np.arange(50.0) + 1])
def test_an_exact_line(y):
    X = np.arange(50.0)[:, None]
    result = libloss.fit(X, y, "l1")
    assert_allclose(X @ result.weight + result.bias, y, atol=1e-11)


def test_several_levels_are_separate_fits(rng):
    X = correlated(rng, 201, 3)
    y, levels = targets(rng, X, "huber"), [0.1, 0.5, 0.9]
    result = libloss.fit(X, y, "quantile", level=levels)
    for weight, level in zip(result.weight, levels, strict=True):
        assert_allclose(weight, linear_program(X, y, level)[1], atol=1e-9)


def test_the_hinge_is_the_same_by_every_method(rng, capsys):
    X, y = problem(rng, LOGISTIC, 300, 900, text)
    sparse = libloss.fit(X, y, "hinge", l2=0.05, verbose=True)
    assert "dual ascent" in capsys.readouterr().out
    dense = libloss.fit(X.toarray(), y, "hinge", l2=0.05, verbose=True)
    assert "among the rows" in capsys.readouterr().out
    assert_allclose(sparse.value, dense.value, rtol=1e-7)
    assert_allclose(sparse.weight, dense.weight, atol=1e-4)


def test_an_interior_point_takes_over_where_dual_ascent_is_slow(rng, capsys):
    X = text(rng, 150, 900)
    X = scipy.sparse.vstack([X, X], "csr")
    y = targets(rng, X, LOGISTIC)
    result = libloss.fit(X, y, "hinge", l2=1e-5, verbose=True)
    printed = capsys.readouterr().out
    assert printed.index("dual ascent") < printed.index("interior point")
    assert_allclose(result.value, libloss.fit(X.toarray(), y, "hinge", l2=1e-5).value)


def test_what_a_kink_rules_out(rng):
    X, y = rng.normal(size=(20, 2)), rng.normal(size=20)
    with pytest.raises(ValueError, match=r"one place.*huber"):
        libloss.fit_partitions(in_parts(libloss.Partition(X, y)), "l1")
    with pytest.raises(ValueError, match="up to 10000 features"):
        libloss.fit(text(rng, 20_000, 10_001, 2), np.ones(20_000), "l1")
