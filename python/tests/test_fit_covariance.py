"""Standard errors: robust ones, and those of nearly collinear columns."""

from fractions import Fraction

import numpy as np
import pytest
from fit_support import LOGISTIC, SLOPES, SOFTMAX, SQUARED, correlated, problem, targets
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import libloss

pytestmark = pytest.mark.filterwarnings("error")


def exact_inverse(X):
    """Of XᵀX, in rational numbers."""
    X = np.vectorize(Fraction)(X)
    size = X.shape[1]
    both = np.hstack([X.T @ X, np.eye(size, dtype=int).astype(object)])
    for i in range(size):
        both[i] /= both[i, i]
        both -= np.outer(both[:, i] * (np.arange(size) != i), both[i])
    return both[:, size:]


@pytest.mark.parametrize("loss", ["poisson", LOGISTIC, SQUARED])
def test_the_sandwich(loss, form, rng):
    X = correlated(rng, 300, 3) + 40
    y, counts = targets(rng, X, loss), rng.integers(3, size=300)
    result = libloss.fit(form(X), y, loss, covariance="robust", sample_weight=counts)
    X, y = np.c_[X, np.ones(300)].repeat(counts, axis=0), y.repeat(counts)
    z = X @ np.append(result.weight, result.bias)
    curvature = {"poisson": np.exp(z), LOGISTIC: expit(z) * expit(-z), SQUARED: 1}[loss]
    influence = np.linalg.solve(X.T * curvature @ X, X.T * SLOPES[loss](z, y))
    assert_allclose(result.covariance, influence @ influence.T, rtol=1e-7)
    assert result.rank == 4


def test_the_sandwich_of_several_classes(rng):
    X, y = problem(rng, SOFTMAX, 300, 2)
    result = libloss.fit(X, y, SOFTMAX, covariance="robust", intercept=False)
    p = softmax(X @ result.weight.T, axis=1)
    curvature = p[:, :, None] * (np.eye(3) - p[:, None])
    hessian = np.einsum("nkl,ni,nj->kilj", curvature, X, X).reshape(6, 6)
    gradients = np.einsum("nk,ni->kin", p - np.eye(3)[y], X).reshape(6, -1)
    influence = np.linalg.pinv(hessian, 1e-10) @ gradients
    assert_allclose(result.covariance, influence @ influence.T, atol=1e-10)
    assert result.rank == 4


@pytest.mark.parametrize("covariance", [True, "robust"])
@pytest.mark.parametrize("span", [1e3, 3e7, 1e9])
def test_a_start_and_an_end_time(span, covariance, rng):
    start, duration = 1.7e9 + rng.integers(span, size=2000), rng.integers(1, 10, 2000)
    y = rng.random(2000) < expit(duration / 3 - 1)
    raw = libloss.fit(np.c_[start, start + duration], y, LOGISTIC, covariance=covariance)
    good = libloss.fit(np.c_[start, duration], y, LOGISTIC, covariance=covariance)
    change = np.array([[1, -1, 0], [0, 1, 0], [0, 0, 1]])
    assert_allclose(raw.weight[1], good.weight[1], rtol=1e-5)
    assert_allclose(
        raw.covariance.diagonal(), (change @ good.covariance @ change.T).diagonal(), rtol=1e-5
    )
    assert raw.rank == 3


@pytest.mark.parametrize(
    ("x", "degree", "digits"),
    [
        (np.arange(1950.0, 2021), 4, 6),
        (np.linspace(-8.8, -3.1, 82), 10, 6),
        (np.arange(21.0), 5, 9),
    ],
)
def test_polynomials_keep_their_digits(x, degree, digits, rng):
    """Calendar years; and the designs of NIST's Filip and Wampler sets."""
    X, y = (
        x[:, None] ** np.arange(1, degree + 1),
        np.sin(x / np.ptp(x) * 9) + rng.normal(0, 0.01, len(x)),
    )
    result = libloss.fit(X, y, SQUARED, covariance=True)
    X = np.c_[X, np.ones(len(x))]
    inverse = exact_inverse(X)
    best = inverse @ (np.vectorize(Fraction)(X).T @ np.vectorize(Fraction)(y))
    assert_allclose(np.append(result.weight, result.bias), best.astype(float), rtol=10.0**-digits)
    assert_allclose(
        result.covariance.diagonal(), inverse.diagonal().astype(float), rtol=10.0**-digits
    )
    assert result.rank == degree + 1


def test_collinear_columns_lower_the_rank(rng):
    X = np.c_[np.eye(3)[rng.integers(3, size=100)], rng.normal(size=100), np.zeros(100)]
    result = libloss.fit(X, rng.normal(size=100), SQUARED, covariance=True)
    assert result.rank == 4
    determined = np.linalg.inv(X[:, :4].T @ X[:, :4])
    assert_allclose(result.covariance[3, 3], determined[3, 3], rtol=1e-10)
    assert libloss.fit(X, X[:, 3], SQUARED).rank is None
