"""The losses of several predictions, against their definitions in NumPy."""

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

import libloss

A, B, C = np.random.default_rng(0).standard_normal((3, 6, 4))
SIGNS = np.array([1, -1, -1, 1, -1, 1])


def assert_agrees(result, definition, *arrays):
    """The gradients are checked along one direction each, by central differences."""
    assert_allclose(result.value, definition(*arrays))
    for i, gradient in enumerate(result[1:]):
        assert gradient.shape == np.shape(arrays[i])
        step = 1e-6 * np.random.default_rng(i + 1).standard_normal(gradient.shape)
        up, down = ([*arrays[:i], arrays[i] + s, *arrays[i + 1 :]] for s in (step, -step))
        assert_allclose(2 * (gradient * step).sum(), definition(*up) - definition(*down), 1e-6)


@pytest.mark.parametrize("variance", [np.exp(C), np.exp(C[:, 0]), np.exp(C[:1]), 2.5])
def test_a_variances_gradient_has_its_shape(variance):
    def definition(mean, v):
        v = v[:, None] if np.ndim(v) == 1 else v
        return np.mean(np.log(2 * np.pi * v) + (mean - B) ** 2 / v) / 2

    result = libloss.gaussian_nll(A, B, variance, full=True, target_grad=True)
    assert_agrees(result, definition, A, variance)
    assert_allclose(result.grad_target, -result.grad_mean)
    assert result.total_weight == A.size


def test_a_wide_target_keeps_its_digits():
    assert libloss.gaussian_nll(np.float32([1e8]), [1e8 + 1], 1).value == 0.5


def test_cosine_embedding():
    def definition(a, b):
        cosine = (a * b).sum(1) / norm(a, axis=1) / norm(b, axis=1)
        return np.where(SIGNS > 0, 1 - cosine, np.maximum(cosine + 0.2, 0)).mean()

    assert_agrees(libloss.cosine_embedding(A, B, SIGNS, margin=-0.2), definition, A, B)
    by_columns = libloss.cosine_embedding(A.T, B.T, SIGNS, margin=-0.2, axis=0, reduction="none")
    assert_allclose(by_columns.value.mean(), definition(A, B))
    assert libloss.cosine_embedding([3, 4], [1, 0]).value == pytest.approx(0.4)


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
def test_triplet_margin(p):
    def definition(a, b, c):
        far = np.minimum(norm(a - c, p, 1), norm(b - c, p, 1))
        return np.maximum(norm(a - b, p, 1) - far + 1, 0).mean()

    assert_agrees(libloss.triplet_margin(A, B, C, p=p, swap=True), definition, A, B, C)


def test_gradients_can_be_skipped_or_given_a_buffer():
    out = np.empty_like(A, np.float32)
    result = libloss.triplet_margin(A, B, C, anchor_grad=False, negative_out=out)
    assert result.grad_anchor is None
    assert result.grad_negative is out
    assert_allclose(out, libloss.triplet_margin(A, B, C).grad_negative, 1e-6)


def test_errors_name_the_value():
    with pytest.raises(ValueError, match=r"variance\[1\] is -1"):
        libloss.gaussian_nll(A, B, SIGNS)
    with pytest.raises(ValueError, match=r"target\[1\] is 0, but must be 1"):
        libloss.cosine_embedding(A, B, SIGNS > 0)
    with pytest.raises(ValueError, match="p must be positive"):
        libloss.triplet_margin(A, B, C, p=0)
    with pytest.raises(ValueError, match="negative has shape"):
        libloss.triplet_margin(A, B, C[1:])
