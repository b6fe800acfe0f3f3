"""libloss.dice, against its definition in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import libloss

RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.standard_normal((4, 5, 6, 3)), RNG.integers(3, size=(4, 5, 6))
MASKS = np.eye(3, dtype=np.uint8)[LABELS]


def terms_of(p, t, axes):
    return 1 - 2 * (p * t).sum(axes) / (p + t).sum(axes)


@pytest.mark.parametrize("per_sample", [False, True])
def test_every_layout_and_kind_of_target_agrees(per_sample):
    p = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)
    terms = terms_of(p, MASKS, (1, 2) if per_sample else (0, 1, 2))
    expected = libloss.dice(LOGITS, LABELS, per_sample=per_sample, class_terms=True)
    assert_allclose(expected.class_terms, terms)
    for target in (LABELS[..., None], LABELS.astype(np.float32), MASKS, MASKS.astype(bool)):
        value, grad = libloss.dice(np.asfortranarray(LOGITS), target, per_sample=per_sample)
        assert_allclose(value, terms.mean())
        assert_allclose(grad, expected.grad)
    first = libloss.dice(np.moveaxis(LOGITS, -1, 1).copy(), LABELS, axis=1, per_sample=per_sample)
    assert_allclose(np.moveaxis(first.grad, 1, -1), expected.grad)


def test_one_class_takes_a_mask():
    z, t = LOGITS[..., :1], MASKS[..., 0]
    expected = terms_of(1 / (1 + np.exp(-z[..., 0])), t, None)
    for arguments in [(z, t), (z, t[..., None]), (z.ravel(), t.ravel())]:
        assert_allclose(libloss.dice(*arguments, "sigmoid").value, expected)
    halves = np.full(1 << 18, 0.5, np.float16)
    assert_allclose(libloss.dice(halves, np.ones(1 << 18, np.uint8), None).value, 1 / 3)


def test_the_cross_entropy_is_the_librarys():
    options = {"class_weight": [1, 2, 0.5], "ignore_index": 255}
    labels = np.where(LOGITS[..., 0] > 1, 255, LABELS).astype(np.uint8)
    alone = libloss.dice(LOGITS, labels, **options)
    entropy = libloss.softmax_cross_entropy(LOGITS, labels, **options)
    both = libloss.dice(LOGITS, labels, ce_weight=0.3, **options)
    assert_allclose(both.value, alone.value + 0.3 * entropy.value)
    assert_allclose(both.grad, alone.grad + 0.3 * entropy.grad)


def test_the_background_is_left_out_of_the_terms_alone():
    terms = terms_of(libloss.softmax(LOGITS), MASKS, (0, 1, 2))
    entropy = libloss.softmax_cross_entropy(LOGITS, LABELS)
    alone = libloss.dice(LOGITS, LABELS, class_weight=[0, 1, 1])
    value, grad = libloss.dice(LOGITS, LABELS, include_background=False, ce_weight=1)
    assert_allclose(value, terms[1:].mean() + entropy.value)
    assert_allclose(grad, alone.grad + entropy.grad)


def test_a_soft_target_is_the_optimum_of_the_squared_form():
    p, t = RNG.random((2, 50, 3))
    expected = 1 - (2 * (p * t).sum(0) + 1) / ((p**2 + t**2).sum(0) + 1)
    assert_allclose(libloss.dice(p, t, None, squared=True, smooth=1).value, expected.mean())
    value, grad = libloss.dice(t, t, None, squared=True)
    assert value == 0
    assert not grad.any()


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("per_sample", [False, True])
def test_parts_merge(per_sample, squared):
    options = {"per_sample": per_sample, "ce_weight": 1, "smooth": 1}
    options |= {"squared": squared, "include_background": not squared}
    whole = libloss.dice(LOGITS, LABELS, **options)
    parts = [slice(0, 1), slice(1, 1), slice(1, 4)]
    statistics = sum(libloss.dice_scan(LOGITS[i], LABELS[i], **options) for i in parts)
    for i in parts:
        value, grad = libloss.dice(LOGITS[i], LABELS[i], statistics=statistics, **options)
        assert_allclose(value, whole.value)
        assert_allclose(grad, whole.grad[i])


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        (LABELS + 1, {}, r"target\[0, \d, \d\] is 3, but must be in \[0, 3\)"),
        (MASKS * 255, {}, r"target\[0, 0, 0, \d\] is 255"),
        (MASKS, {"activation": None}, "a probability must be in"),
        (LABELS[0], {}, "target has shape"),
        (LABELS, {"alpha": 0, "beta": 0}, "both 0"),
        (LABELS, {"class_weight": [0, 1, 1], "ce_weight": 1}, "include_background.*ignore_index"),
        (LABELS, {"squared": True, "beta": 0.7}, "must be equal"),
        (LABELS, {"reduction": "sum"}, "reduction does not apply"),
        (MASKS, {"per_sample": True, "axis": 2}, "per_sample needs"),
    ],
)
def test_errors(target, options, words):
    with pytest.raises(ValueError, match=words):
        libloss.dice(LOGITS, target, **options)
