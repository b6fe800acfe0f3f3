"""The equivalents that docs/losses.md gives for PyTorch and scikit-learn."""

import re
from pathlib import Path

import numpy as np
import pytest
import reference
from reference import assert_close

import libloss

RNG = np.random.default_rng(0)
Z, T = RNG.normal(size=(2, 40, 3))
S, P = reference.softmax(Z), reference.softmax(T)
SIGMOID, COUNTS = 1 / (1 + np.exp(-Z)), np.exp(T)
LABELS, WEIGHT, BY_CLASS = np.arange(40) % 3, RNG.uniform(0.5, 2, 40), np.array([0.5, 2, 1])
BINARY, IGNORED = LABELS % 2, np.where(np.arange(40) % 7, LABELS, -100)
EDGES = np.array([0, 1, 1e-30, 1 - 1e-15]), np.array([1.0, 0, 1, 0])

BCE, LOGITS = "binary_cross_entropy", "binary_cross_entropy_with_logits"
BY_ELEMENT = {"sample_weight": COUNTS, "divisor": Z.size}
BY_LABEL = {"class_weight": BY_CLASS, "ignore_index": -100}
BY_ROW = {"class_weight": BY_CLASS, "divisor": len(Z)}

# PyTorch's function, the inputs and its options; then libloss's function and options.
PYTORCH = [
    ("mse_loss", (Z, T), {}, "mse", {}),
    ("l1_loss", (Z, T), {}, "l1", {}),
    ("huber_loss", (Z, T), {"delta": 0.7}, "huber", {"delta": 0.7}),
    ("smooth_l1_loss", (Z, T), {"beta": 0.7}, "huber", {"delta": 0.7, "divisor": 0.7 * Z.size}),
    ("poisson_nll_loss", (Z, COUNTS), {}, "poisson", {}),
    (BCE, (S, P), {}, BCE, {}),
    (BCE, EDGES, {}, BCE, {"log_floor": -100, "denominator_floor": 1e-12}),
    (BCE, (S, P), {"weight": COUNTS}, BCE, BY_ELEMENT),
    (LOGITS, (Z, P), {}, LOGITS, {}),
    (LOGITS, (Z, P), {"weight": COUNTS}, LOGITS, BY_ELEMENT),
    ("cross_entropy", (Z, P), {}, "softmax_cross_entropy", {}),
    ("cross_entropy", (Z, IGNORED), {"weight": BY_CLASS}, "softmax_cross_entropy", BY_LABEL),
    ("cross_entropy", (Z, P), {"weight": BY_CLASS}, "softmax_cross_entropy", BY_ROW),
    ("nll_loss", (np.log(S), IGNORED), {"weight": BY_CLASS}, "nll", BY_LABEL),
    ("kl_div", (np.log(S), P), {"reduction": "batchmean"}, "kl_divergence", {}),
    ("kl_div", (np.log(S), P), {"reduction": "mean"}, "kl_divergence", {"divisor": S.size}),
]

BRIER = {"activation": "softmax", "reduction": "batchmean"}
TWO = Z[:, :2]

# scikit-learn's function, prediction and options; libloss's; the target; their values' ratio.
SCIKIT_LEARN = [
    ("mean_squared_error", Z, {}, "mse", Z, {}, T, 1),
    ("mean_absolute_error", Z, {}, "l1", Z, {}, T, 1),
    ("mean_pinball_loss", Z, {"alpha": 0.2}, "quantile", Z, {"level": 0.2}, T, 1),
    ("brier_score_loss", SIGMOID[:, 0], {}, "mse", Z[:, 0], {"activation": "sigmoid"}, BINARY, 1),
    ("brier_score_loss", S, {}, "mse", Z, BRIER, LABELS, 1),
    ("brier_score_loss", reference.softmax(TWO), {}, "mse", TWO, BRIER, BINARY, 2),
    ("log_loss", S[:, 0], {}, "binary_cross_entropy", S[:, 0], {}, BINARY, 1),
    ("log_loss", S, {}, "categorical_cross_entropy", S, {}, LABELS, 1),
    ("hinge_loss", Z[:, 0], {}, "hinge", Z[:, 0], {}, BINARY, 1),
]


@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize("case", PYTORCH, ids=lambda case: case[0])
def test_pytorch(case):
    torch = pytest.importorskip("torch")
    theirs, inputs, their_options, ours, options = case
    prediction, target = map(torch.tensor, inputs)
    tensors = {name: torch.tensor(x) for name, x in their_options.items() if np.ndim(x)}
    function = getattr(torch.nn.functional, theirs)
    expected = function(prediction.requires_grad_(), target, **their_options | tensors)
    expected.backward()
    value, grad = getattr(libloss, ours)(*inputs, **options)
    assert_close(value, expected.item())
    assert_close(grad, prediction.grad, 1e-7)  # PyTorch's floor of 1e-12 is a float


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("case", SCIKIT_LEARN, ids=lambda case: case[0])
def test_scikit_learn(case, weight):
    metrics = pytest.importorskip("sklearn.metrics")
    theirs, their_prediction, their_options, ours, prediction, options, target, ratio = case
    if theirs == "brier_score_loss" and their_prediction.ndim == 2:
        pytest.importorskip("sklearn", "1.7")
    expected = getattr(metrics, theirs)(
        target, their_prediction, sample_weight=weight, **their_options
    )
    value, _ = getattr(libloss, ours)(prediction, target, sample_weight=weight, **options)
    assert_close(value, ratio * expected)


@pytest.mark.parametrize(("loss", "power"), [("poisson", 1), ("tweedie", 1.5), ("gamma", 2)])
def test_deviances(loss, power):
    metrics = pytest.importorskip("sklearn.metrics")
    z, t = Z[:, 0], COUNTS[:, 0]
    at_z, at_best = (
        getattr(libloss, loss)(x, t, sample_weight=WEIGHT).value for x in (z, np.log(t))
    )
    expected = metrics.mean_tweedie_deviance(t, np.exp(z), sample_weight=WEIGHT, power=power)
    assert_close(2 * (at_z - at_best), expected)


TOTAL, Y = WEIGHT.sum(), COUNTS[:, 0]
ESTIMATORS = [
    ("Ridge", {"alpha": 3}, T[:, 0], "half_squared_error", {"l2": 3 / TOTAL}),
    ("Ridge", {"alpha": 3}, T, "half_squared_error", {"l2": 3 / TOTAL, "reduction": "batchmean"}),
    ("LogisticRegression", {"C": 0.5}, BINARY, LOGITS, {"l2": 2 / TOTAL}),
    ("LogisticRegression", {"C": 0.5}, LABELS, "softmax_cross_entropy", {"l2": 2 / TOTAL}),
    ("PoissonRegressor", {"alpha": 0.3}, Y, "poisson", {"l2": 0.3}),
    ("GammaRegressor", {"alpha": 0.3}, Y, "gamma", {"l2": 0.3}),
    ("TweedieRegressor", {"alpha": 0.3, "power": 1.5, "link": "log"}, Y, "tweedie", {"l2": 0.3}),
]


@pytest.mark.parametrize("case", ESTIMATORS, ids=lambda case: case[0])
def test_an_estimator_minimises_the_linear_loss(case):
    estimators = pytest.importorskip("sklearn.linear_model")
    name, settings, target, loss, options = case
    model = getattr(estimators, name)(tol=1e-12, **settings).fit(Z, target, WEIGHT)
    bias = np.atleast_1d(model.intercept_)
    result = libloss.linear(
        Z, np.atleast_2d(model.coef_), target, loss, bias=bias, sample_weight=WEIGHT, **options
    )
    assert max(abs(result.grad_weight).max(), abs(result.grad_bias).max()) < 1e-6


def test_every_equivalent_in_the_manual_has_a_case():
    manual = (Path(__file__).parents[2] / "docs/losses.md").read_text()

    def names(header, column):
        table = manual[manual.index(header) :].split("\n\n")[0]
        cells = [row.split("|")[column] for row in table.splitlines()[2:]]
        return set(re.findall(r"`(\w+)[`(]", " ".join(cells)))

    assert names("| libloss | PyTorch", 2) <= {case[0] for case in PYTORCH}
    assert names("| libloss | PyTorch", 4) == {case[0] for case in SCIKIT_LEARN}
    assert names("| estimator |", 1) == {case[0] for case in ESTIMATORS}
