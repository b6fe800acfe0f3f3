"""Every loss, activation, option and output against its textbook definition."""

import pickle

import numpy as np
import pytest
import reference
from reference import assert_close

import libloss

COMPOSED = ["mse", "half_squared_error", "binary_cross_entropy", "categorical_cross_entropy"]
CASES = [
    *[(name, {}) for name in reference.TERMS],
    *[(name, {"activation": a}) for name in COMPOSED for a in ("sigmoid", "softmax")],
    ("binary_cross_entropy", {"pos_weight": 0, "label_smoothing": 0.2}),
    ("binary_cross_entropy_with_logits", {"pos_weight": [1, 2, 3]}),
    ("binary_cross_entropy_with_logits", {"pos_weight": np.arange(4.0)[:, None]}),
    ("softmax_cross_entropy", reference.SOFTMAX_EXTRAS),
    ("nll", {"label_smoothing": 0.1}),
    ("kl_divergence", {"log_target": True}),
    ("kl_divergence_with_logits", {"temperature": 2}),
    ("huber", {"delta": 0.2}),
    ("quantile", {"level": 0}),
    ("quantile", {"level": [0.1, 0.5, 0.9]}),
    ("tweedie", {"power": 0}),
    ("sigmoid_focal", {"gamma": 0, "alpha": 0}),
    ("sigmoid_focal", {"gamma": 1.5, "alpha": 0.25}),
]


@pytest.fixture
def batch(rng):
    """Valid for every loss."""
    return rng.uniform(0.1, 0.9, (2, 4, 3))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-9)])
@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
def test_value_and_derivatives(batch, name, options, dtype, tolerance):
    prediction, target = batch.astype(dtype)
    target = reference.valid_target(name, target)
    result = getattr(libloss, name)(prediction, target, hess=True, **options)

    def mean(z):
        return reference.terms(name, z, target, **options).mean()

    assert result.grad.dtype == result.hess.dtype == dtype
    assert_close(result.value, mean(prediction), tolerance)
    assert_close(result.grad, reference.gradient(mean, prediction), tolerance)
    assert_close(result.hess, reference.hessian_diagonal(mean, prediction), 1e-5)


@pytest.mark.parametrize("name", ["poisson", "softmax_cross_entropy"])
@pytest.mark.parametrize("reduction", ["mean", "batchmean", "sum", "none"])
def test_weighted_reductions(batch, name, reduction):
    weight = np.array([1, 0, 2, 4.5])
    terms = (reference.terms(name, *batch).T * weight).T
    total = weight.sum() * (3 if terms.ndim == 2 and reduction != "batchmean" else 1)
    expected = {"sum": terms.sum(), "none": terms}.get(reduction, terms.sum() / total)

    result = getattr(libloss, name)(*batch, sample_weight=weight, reduction=reduction)
    assert_close(result.value, expected)
    assert_close(result.sum, terms.sum())
    assert_close(result.total_weight, total)


@pytest.mark.parametrize("shape", [(), (4, 1), (1, 3), (4, 3)])
def test_weights_broadcast_over_elements(batch, rng, shape):
    weight = rng.uniform(1, 2, shape)
    terms = reference.terms("mse", *batch)
    expected = np.average(terms, weights=np.broadcast_to(weight, terms.shape))
    assert_close(libloss.mse(*batch, sample_weight=weight).value, expected)


@pytest.mark.parametrize("name", ["softmax_cross_entropy", "categorical_cross_entropy", "nll"])
def test_labels_with_class_weights_and_an_ignored_one(batch, name):
    labels, weight = np.array([2, 0, 1, 2]), np.array([1, 2, 3.5])
    options = {"class_weight": weight, "label_smoothing": 0.1}
    kept = labels != 0
    terms = reference.terms(name, batch[0], np.eye(3)[labels], **options)
    result = getattr(libloss, name)(batch[0], labels, ignore_index=0, **options)
    assert_close(result.value, terms[kept].sum() / weight[labels[kept]].sum())
    assert not result.grad[~kept].any()


def test_labels_stand_for_one_hot_targets(batch):
    z, labels = batch[0], [2, 0, 1, 2]
    brier = reference.terms("mse", z, np.eye(3)[labels], "softmax").mean()
    assert_close(libloss.mse(z, labels, activation="softmax").value, brier)
    one_against_rest = reference.terms("hinge", z, np.eye(3)[labels]).mean()
    assert_close(libloss.hinge(z, labels, labels=True).value, one_against_rest)


def test_a_vector_is_one_row():
    for target in [0, 1, 0], 1:
        value, grad = libloss.categorical_cross_entropy([0.2, 0.7, 0.1], target)
        assert_close(value, 0.356674943938732)
        assert_close(grad, [0, -1 / 0.7, 0])


def test_divisor_and_gradient_scale():
    value, grad = libloss.mse([1, 2], [0, 0], divisor=10, gradient_scale=5)
    assert value == 0.5
    assert_close(grad, [1, 2])
    assert not libloss.mse([1, 2], [0, 0], gradient_scale=0).grad.any()


def test_floors():
    value, grad = libloss.binary_cross_entropy([0.0], [1], log_floor=-100, denominator_floor=1e-12)
    assert_close(value, 100)
    assert_close(grad, [-1e12])


def test_outputs_are_made_only_on_request(batch):
    result = libloss.softmax_cross_entropy(*batch, grad=False)
    assert result.grad is result.hess is result.log_sum_exp is result.arg_max is None
    result = libloss.softmax_cross_entropy(*batch, value=False, log_sum_exp=True, arg_max=True)
    assert result.value is result.sum is None
    assert_close(result.log_sum_exp, np.log(np.exp(batch[0]).sum(-1)))
    assert result.arg_max.tolist() == batch[0].argmax(-1).tolist()


def test_a_result_can_be_pickled():
    result = pickle.loads(pickle.dumps(libloss.mse([3], [1], hess=True)))
    assert (result.value, result.grad[0], result.hess[0], result.total_weight) == (4, 4, 2, 1)


@pytest.mark.parametrize("name", ["softmax_cross_entropy", "poisson"])
def test_hessian_times_a_direction(batch, rng, name):
    z, target = batch
    direction = rng.normal(size=z.shape)
    expected = reference.hessian_times(
        lambda x: reference.terms(name, x, target).mean(), z, direction
    )
    assert_close(getattr(libloss, name)(z, target, direction=direction).hess, expected, 1e-6)


@pytest.mark.parametrize("name", ["sigmoid", "softmax", "log_softmax"])
def test_activations(batch, name):
    z, upstream = batch
    forward, backward = getattr(libloss, name), getattr(libloss, f"{name}_backward")
    definition = reference.ACTIVATIONS[name]
    expected = reference.gradient(lambda x: (definition(x) * upstream).sum(), z)
    assert_close(forward(z), definition(z))
    assert_close(backward(z, upstream), expected)
    assert_close(backward(z.T, upstream.T.copy(), axis=0), expected.T)
    assert_close(forward(z[0]), definition(z[0]))


@pytest.mark.parametrize("dense", [False, True])
def test_shards_add_up_to_the_whole_vocabulary(rng, dense):
    z, labels = rng.normal(size=(2, 3, 7)), rng.integers(7, size=(2, 3))
    one_hot = np.eye(7)[labels]
    formula = {"label_smoothing": 0.1, "class_weight": rng.uniform(1, 2, 7)}
    options = {"reduction": "sum", **formula}

    def total(x):
        return reference.terms("softmax_cross_entropy", x, one_hot, **formula).sum()

    # The shards need not agree on their layouts.
    cuts = [(slice(0, 4), "C"), (slice(4, 5), "C"), (slice(5, 7), "F")]
    shards = [
        (
            (z[..., cut].copy(order), one_hot[..., cut] if dense else labels),
            {"first_class": cut.start, "vocabulary": 7, "arg_max": True, **options},
        )
        for cut, order in cuts
    ]
    statistics = [libloss.shard_scan(*arrays, **keywords) for arrays, keywords in shards]
    results = [libloss.shard_finish(*arrays, statistics, **keywords) for arrays, keywords in shards]
    assert_close([r.value for r in results], [total(z)] * 3)
    assert all((r.arg_max == z.argmax(-1)).all() for r in results)
    assert_close(np.concatenate([r.grad for r in results], -1), reference.gradient(total, z))

    arrays, keywords = shards[0]
    with pytest.raises(ValueError, match=r"statistics.*stack"):
        libloss.shard_finish(*arrays, statistics[0], **keywords)
    statistics[1][-1] = statistics[0][-1]
    with pytest.raises(ValueError, match="once in row 5"):
        libloss.shard_finish(*arrays, statistics, **keywords)
