"""Only the weights that count decide a mean, whatever the others hold."""

import numpy as np
import pytest

import libloss

LABELS = np.array([0, 1, 2, 1, 2, 1])  # class 3 is absent


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scale", "unused"), [(1e-3, 1e308), (1e-50, 1), (1e-300, 1e300), (1e40, 0)]
)
@pytest.mark.parametrize("dense", [False, True])
def test_an_absent_class_s_weight_is_of_no_account(rng, dtype, scale, unused, dense):
    z = rng.normal(size=(6, 4)).astype(dtype)
    used = np.array([1, 0.3, 0.05])
    terms = np.log(np.exp(z.astype(float)).sum(1)) - z[range(6), LABELS]
    target = np.eye(4, dtype=dtype)[LABELS] if dense else LABELS
    result = libloss.softmax_cross_entropy(z, target, class_weight=[*used * scale, unused])
    plain = libloss.softmax_cross_entropy(z, target, class_weight=[*used, 0])
    assert result.value == pytest.approx(np.average(terms, weights=used[LABELS]), rel=1e-6)
    np.testing.assert_allclose(result.grad, plain.grad, rtol=1e-5)


def test_an_ignored_row_s_weight_is_of_no_account(rng):
    z = rng.normal(size=(6, 4)).astype(np.float32)
    weight = np.array([1e60, *np.full(5, 1e-30)])
    result = libloss.softmax_cross_entropy(z, LABELS, ignore_index=0, sample_weight=weight)
    assert result.value == pytest.approx(libloss.softmax_cross_entropy(z[1:], LABELS[1:]).value)
