"""Inputs on which loss libraries have been known to go wrong. Values are from mpmath."""

import mmap

import numpy as np
import pytest
from reference import assert_close

import libloss

F, D, INF = np.float32, np.float64, np.inf
CE, BCE = libloss.softmax_cross_entropy, libloss.binary_cross_entropy
LOGITS = libloss.binary_cross_entropy_with_logits
LOG2, TAIL = 0.69314718055994531, 4.248354255291589e-18

CASES = {
    "a shared offset": (lambda: CE(F([2**25, 2**25]), 0), LOG2, [-0.5, 0.5]),
    "a confident prediction": (
        lambda: CE(F([20, 0]), 0),
        2.0611536203143807e-9,
        [-2.0611536181902036e-9, 2.0611536181902036e-9],
    ),
    "sigmoid - 1": (
        lambda: LOGITS([40, -40], [1, 0], reduction="none"),
        [TAIL, TAIL],
        [-TAIL, TAIL],
    ),
    "exp overflows": (lambda: LOGITS([-800], [1]), 800, [-1]),
    "exp overflows, no value": (lambda: LOGITS([-800], [1], value=False), None, [-1]),
    "pos_weight": (lambda: LOGITS(F([-128]), [1], pos_weight=3), 384, [-3]),
    "softmax + Bernoulli": (
        lambda: BCE(F([20, 0]), [0, 1], activation="softmax", reduction="sum", grad=False),
        40.000000004122307,
        None,
    ),
    "sigmoid + categorical": (
        lambda: libloss.categorical_cross_entropy(F([-200]), [1], activation="sigmoid"),
        200,
        [-1],
    ),
    "weights that cancel": (
        lambda: libloss.mse([1, 2], [0, 0], sample_weight=[1, -1], reduction="sum"),
        -3,
        [2, -4],
    ),
    "0 to a negative power": (
        lambda: libloss.sigmoid_focal(F([20]), [1], gamma=0.5),
        9.3576229495526762e-14,
        [-1.4036434405041516e-13],
    ),
    "0 * inf": (
        lambda: CE([-INF, 0, 1], [0, 0, 1]),
        0.31326168751822283,
        [0, 0.26894142136999512, -0.26894142136999512],
    ),
    "0 log 0": (
        lambda: libloss.kl_divergence([-INF, np.log(0.25), np.log(0.75)], [0, 0.5, 0.5]),
        0.14384103622589046,
        [0, -0.5, -0.5],
    ),
    "inf - inf": (
        lambda: LOGITS([-INF, -INF, INF], [0.25, 0, 1], reduction="none"),
        [INF, 0, 0],
        [-0.25, 0, 0],
    ),
    "a clip": (lambda: BCE(F([1]), [1]), 0, [-1]),
    "a hidden epsilon": (lambda: BCE(F([2**-60]), [1]), 41.588830833596719, [-(2.0**60)]),
    "a false kink": (
        lambda: LOGITS([0.0, -0.0], [0, 0], reduction="none"),
        [LOG2, LOG2],
        [0.5, 0.5],
    ),
    "an infinite delta": (lambda: libloss.huber([3], [0], delta=INF), 4.5, [3]),
    "options together": (
        lambda: CE(
            [[0, 0], [0, 1]],
            [-100, 1],
            ignore_index=-100,
            class_weight=[1, 3],
            label_smoothing=0.25,
        ),
        0.32882321355837093,
        [[0, 0], [0.20486296958916219, -0.20486296958916219]],
    ),
    "silent broadcasting": (lambda: libloss.mse([[1], [3]], [1, 3]), 0, [[0], [0]]),
    "integers wrap": (lambda: libloss.mse(np.uint8([3]), np.uint8([35])), 1024, [-64]),
    "a dropped stride": (lambda: libloss.mse([1, 2], D([1, 9, 2, 9])[::2]), 0, [0, 0]),
}


@pytest.mark.parametrize(("call", "value", "grad"), CASES.values(), ids=CASES)
def test_known_results(call, value, grad):
    result = call()
    single = result.grad is None or result.grad.dtype == F
    for actual, expected in zip(result, (value, grad), strict=True):
        if expected is not None:
            np.testing.assert_allclose(actual, expected, rtol=8 * np.finfo(F if single else D).eps)


def test_a_float_sum_does_not_stall():
    value, grad = libloss.mse(np.broadcast_to(F(1), 2**25), np.broadcast_to(F(0), 2**25))
    assert value == 1
    assert (grad == 2.0**-24).all()


@pytest.mark.parametrize(
    ("rows", "options"), [(0, {}), (2, {"ignore_index": 0}), (2, {"sample_weight": [0, 0]})]
)
def test_nothing_to_average(rows, options):
    result = CE(np.ones((rows, 3)), [0] * rows, **options)
    assert result.value == result.total_weight == 0
    assert result.grad.tolist() == [[0, 0, 0]] * rows


def test_unequal_micro_batches():
    parts = CE([[0, 2]], [0], divisor=4), CE([[0, 0]] * 3, [0] * 3, divisor=4)
    assert sum(part.value for part in parts) == pytest.approx(1.0515923881807021, rel=1e-15)


@pytest.mark.parametrize("label", [2, -1, 2**32])
def test_a_label_is_not_used_as_an_index(label):
    with pytest.raises(ValueError, match=r"\b5\b") as caught:
        CE(np.zeros((6, 2)), [0] * 5 + [label])
    assert str(label) in str(caught.value)


def test_read_only_misaligned_memory():
    prediction = np.frombuffer(b"\0" + np.arange(1.0, 65).tobytes(), offset=1)
    assert libloss.mse(prediction, np.zeros(64)).value == 1397.5


def test_offsets_beyond_32_bits(tmp_path):
    stride = 2 * (2**31 + 8)
    with open(tmp_path / "sparse", "w+b") as file:
        file.truncate(2 * stride + 4)
        z = np.ndarray((3, 2), np.float16, mmap.mmap(file.fileno(), 0), strides=(stride, 2))
    z[2] = 0, 2
    terms = CE(z, [0, 0, 0], reduction="none", dtype=F).value
    np.testing.assert_allclose(terms, [LOG2, LOG2, 2.1269280110429727], rtol=1e-6)


SCALES = [1e-320, 1e-300, 1e-50, 1e-38, 1e38, 1e40, 1e300, 4e307]


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_mean_does_not_depend_on_the_weights_scale(rng, dtype, scale):
    z, t = rng.uniform(0.1, 0.9, (2, 40, 3)).astype(dtype)
    w, labels = np.eye(3, dtype=dtype), rng.integers(3, size=40)
    rows, classes, elements = (rng.integers(1, 5, shape) for shape in (40, 3, (40, 3)))
    calls = [
        lambda s: libloss.mse(z, t, sample_weight=rows * s),
        lambda s: libloss.mse(z, t, sample_weight=elements * s),
        lambda s: libloss.huber(z, t, class_weight=classes * s, reduction="mean"),
        lambda s: libloss.l1(z, t, sample_weight=rows * s, reduction="batchmean"),
        lambda s: libloss.softmax_cross_entropy(z, labels, sample_weight=rows * s),
        lambda s: libloss.softmax_cross_entropy(z, t, class_weight=classes * s),
        lambda s: libloss.nll(z, labels, sample_weight=rows * s, class_weight=classes * s),
        lambda s: libloss.linear(z, w, labels, sample_weight=rows * s),
        lambda s: libloss.linear(z, w, t, "mse", class_weight=classes * s),
    ]
    if scale > 1e-308:  # a divisor is a normal number
        calls.append(lambda s: libloss.mse(z, t, sample_weight=rows * s, divisor=4 * s))
    tolerance = 20 * np.finfo(dtype).eps
    for call in calls:
        for actual, expected in zip(call(scale)[:2], call(1.0)[:2], strict=True):
            assert_close(actual, expected, tolerance)

    # Unreduced, the weights' scale shows until the terms overflow.
    if 1e-300 <= scale <= float(np.finfo(dtype).max) / 1e3:
        terms = libloss.mse(z, t, sample_weight=rows * scale, reduction="none", dtype=np.float64)
        assert_close(terms.sum / scale, (rows[:, None] * (z - t) ** 2).sum(), tolerance)
        assert_close(terms.total_weight / scale, 3 * rows.sum(), tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kl_between_close_logits_is_not_negative(rng, dtype):
    assert libloss.kl_divergence_with_logits(dtype([3e-5, 0]), dtype([0, 0])).value >= 0
    for classes in 2, 7, 300:
        t = rng.normal(size=(200, classes)).astype(dtype)
        z = t + (np.logspace(-12, -3, 200)[:, None] * rng.normal(size=t.shape)).astype(dtype)
        assert (libloss.kl_divergence_with_logits(z, t, reduction="none").value >= 0).all()


def test_shards_with_different_labels_are_refused(rng):
    z, labels = rng.normal(size=(3, 8)), np.array([1, 5, 7])
    places = [{"first_class": first, "vocabulary": 8} for first in (0, 4)]
    left = libloss.shard_scan(z[:, :4], labels, **places[0])
    right = libloss.shard_scan(z[:, 4:], labels % 4, **places[1])
    with pytest.raises(ValueError, match=r"target\[1\].*same labels"):
        libloss.shard_finish(z[:, :4], labels, [left, right], **places[0])


def test_the_negative_binomial_nears_poisson():
    result = libloss.negative_binomial([1.0], [5], dispersion=np.exp(-18))
    assert result.grad[0] == pytest.approx(-2.2817180770792475, rel=1e-14)
    assert libloss.negative_binomial([1.0], [5], dispersion=0).value == pytest.approx(np.e - 5)


# ---- Only the weights that count decide a mean, whatever the others hold ----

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
    result = CE(z, target, class_weight=[*used * scale, unused])
    plain = CE(z, target, class_weight=[*used, 0])
    assert result.value == pytest.approx(np.average(terms, weights=used[LABELS]), rel=1e-6)
    np.testing.assert_allclose(result.grad, plain.grad, rtol=1e-5)


def test_an_ignored_row_s_weight_is_of_no_account(rng):
    z = rng.normal(size=(6, 4)).astype(np.float32)
    weight = np.array([1e60, *np.full(5, 1e-30)])
    result = CE(z, LABELS, ignore_index=0, sample_weight=weight)
    assert result.value == pytest.approx(CE(z[1:], LABELS[1:]).value)
