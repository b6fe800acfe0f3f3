"""libloss.ctc, against a sum over every path."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import libloss

LOGITS = np.random.default_rng(0).standard_normal((5, 3, 4))
TARGETS, FRAMES = [[1, 1], [], [3, 1, 2]], [5, 2, 4]
PADDED, LENGTHS = np.array([[1, 1, -1], [9, 9, 9], [3, 1, 2]]), [2, 0, 3]


def by_paths(logs, target, blank=0):
    """The loss, and its gradient by the log-probabilities."""
    total, gradient = 0, np.zeros_like(logs)
    for path in itertools.product(range(logs.shape[1]), repeat=len(logs)):
        if [k for k, _ in itertools.groupby(path) if k != blank] == target:
            probability = np.exp(logs[range(len(logs)), path].sum())
            total += probability
            gradient[range(len(logs)), path] -= probability
    return -np.log(total), gradient / total


def test_every_path_counts_once():
    result = libloss.ctc(LOGITS, TARGETS, FRAMES, reduction="none")
    for i, frames in enumerate(FRAMES):
        value, gradient = by_paths(LOGITS[:frames, i], TARGETS[i])
        assert_allclose(result.value[i], value)
        assert_allclose(result.grad[:frames, i], gradient)
        assert not result.grad[frames:, i].any()
    assert_allclose(libloss.ctc(LOGITS, TARGETS, FRAMES).value, np.mean(result.value / [2, 1, 3]))
    batch_mean = libloss.ctc(LOGITS, TARGETS, FRAMES, reduction="batchmean")
    assert_allclose(batch_mean.value, result.value.mean())


def test_one_sequence_of_logits_with_the_blank_last():
    logs = libloss.log_softmax(LOGITS[:, 0])
    value, gradient = by_paths(logs, [0, 2], blank=3)
    result = libloss.ctc(LOGITS[:, 0], [0, 2], blank=3, from_logits=True, reduction="sum")
    assert_allclose(result.value, value)
    assert_allclose(result.grad, gradient + np.exp(logs))


def test_every_form_of_the_batch_gives_the_same_bits():
    expected = libloss.ctc(LOGITS, TARGETS, FRAMES)
    for arguments in [
        (LOGITS, PADDED, FRAMES, LENGTHS),
        (LOGITS, PADDED.astype(float), np.int32(FRAMES), np.uint8(LENGTHS)),
        (np.asfortranarray(LOGITS), np.array([1, 1, 3, 1, 2], np.int16), FRAMES, LENGTHS),
        (LOGITS.tolist(), [np.array(t, int) for t in TARGETS], FRAMES),
    ]:
        result = libloss.ctc(*arguments)
        assert result.value == expected.value
        assert_array_equal(result.grad, expected.grad)
    swapped = libloss.ctc(LOGITS.swapaxes(0, 1).copy(), TARGETS, FRAMES, batch_first=True)
    assert_array_equal(swapped.grad.swapaxes(0, 1), expected.grad)


def test_a_float_gradient_keeps_five_digits_over_2000_frames():
    rng = np.random.default_rng(1)
    logits, targets = rng.standard_normal((2000, 2, 30), np.float32), rng.integers(1, 30, (2, 400))
    narrow, wide = (
        libloss.ctc(z, targets, from_logits=True, reduction="sum").grad
        for z in (logits, logits.astype(np.float64))
    )
    assert np.abs(narrow - wide).max() < 1e-5


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((PADDED, FRAMES), r"targets\[0, 2\] is -1, but the 3 labels of sequence 0"),
        (([[1], [2, 0], [3]],), r"targets\[1, 1\] is the blank, 0, .* sequence 1"),
        (([[1], [2, 1], [3, None]],), r"targets\[2, 1\] must be a real number"),
        ((TARGETS, [5, 6, 5]), r"input_lengths\[1\] is 6, but sequence 1"),
        ((PADDED, FRAMES, [2, 0, 4]), r"target_lengths\[2\] is 4"),
        ((PADDED[:2], FRAMES, LENGTHS), r"targets has shape \(2, 3\)"),
        ((TARGETS, [5, 5]), r"input_lengths has shape \(2,\)"),
        (([1, 2, 3],), "target_lengths is missing"),
    ],
)
def test_errors_name_the_sequence(arguments, words):
    with pytest.raises((ValueError, TypeError), match=words):
        libloss.ctc(LOGITS, *arguments)


def test_targets_in_a_column_of_a_table():
    column = pytest.importorskip("pandas").Series(TARGETS, index=[7, 5, 3])
    for targets in column, column.to_numpy():
        assert libloss.ctc(LOGITS, targets).value == libloss.ctc(LOGITS, TARGETS).value


def test_ctc_takes_ragged_targets_beside_their_lengths():
    uniform = np.log(np.full((2, 2, 3), 1 / 3))
    terms = libloss.ctc(uniform, [[1], [1, 2]], [2, 2], [1, 2], reduction="none").value
    np.testing.assert_allclose(terms, np.log([9 / 3, 9 / 1]))


@pytest.mark.parametrize("frames", [1, 9, 200])
def test_a_slightly_negative_loss_stays_within_the_bound(frames):
    """With only the blank possible, the loss is minus the sum of its log-probabilities."""
    epsilon = np.finfo(np.float32).eps
    z = np.full((frames, 1, 2), -np.inf, np.float32)
    for excess in np.linspace(0, 5 * epsilon, 201, dtype=np.float32):
        z[..., 0] = excess
        loss = libloss.ctc(z, [[]], reduction="sum").value
        assert abs(loss + frames * float(excess)) <= 4 * epsilon * frames
