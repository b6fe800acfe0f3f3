"""Heads in NumPy: a teacher's scores as the target, and each row's summaries."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import libloss


def head(features, seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(40, features)), random.normal(size=(1100, features)) / 2


@pytest.mark.parametrize("loss", ["kl_divergence_with_logits", "mse"])
@pytest.mark.parametrize("blas", [None, True])
def test_a_teacher_gives_what_its_scores_would(loss, blas):
    (X, W), (teacher_X, teacher_W) = head(30, 0), head(45, 1)
    bias, weight = np.linspace(-1, 1, 1100), np.arange(40) % 3
    teacher = {"teacher_X": teacher_X, "teacher_W": teacher_W, "teacher_bias": bias}
    found = libloss.linear(X, W, None, loss, sample_weight=weight, blas=blas, **teacher)
    scores = X @ W.T, teacher_X @ teacher_W.T + bias
    value, gradient = getattr(libloss, loss)(*scores, sample_weight=weight)
    assert found.value == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(found.grad_weight, gradient.T @ X, atol=1e-14)


def test_a_teacher_of_another_shape_is_refused():
    (X, W), (teacher_X, teacher_W) = head(30, 0), head(45, 1)
    with pytest.raises(ValueError, match="teacher_W"):
        libloss.linear(X, W, None, "mse", teacher_X=teacher_X, teacher_W=teacher_W[1:])


def test_summaries_of_ignored_rows_too():
    X, W = head(30, 0)
    labels = np.arange(40) % 3
    wanted = {"log_sum_exp": True, "arg_max": True, "entropy": True}
    found = libloss.linear(X, W, labels, ignore_index=1, **wanted)
    np.testing.assert_allclose(found.log_sum_exp, logsumexp(X @ W.T, axis=1), rtol=1e-13)
    np.testing.assert_array_equal(found.arg_max, (X @ W.T).argmax(1))
    logs = log_softmax(X @ W.T, axis=1)
    np.testing.assert_allclose(found.entropy, -(np.exp(logs) * logs).sum(1), rtol=1e-13)
    assert found.value == pytest.approx(-logs[np.arange(40), labels][labels != 1].mean())


@pytest.mark.parametrize("has_scipy", [True, False])
def test_blas_is_scipys_and_without_scipy_the_librarys(has_scipy):
    """Two products that sum in different orders differ in some last bit."""
    program = f"""
import sys, numpy as np, libloss
if not {has_scipy}:
    sys.modules["scipy"] = None
X, W = (np.random.default_rng(n).normal(size=(n, 3000)) for n in (40, 1100))
own, chosen = (libloss.linear_predict(X, W, blas=blas) for blas in (False, True))
np.testing.assert_allclose(chosen, own, atol=1e-10)
assert np.array_equal(chosen, own) != {has_scipy}
"""
    subprocess.run([sys.executable, "-c", program], check=True)
