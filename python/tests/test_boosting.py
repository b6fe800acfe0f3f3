"""Models trained through the adapters against the boosters' own objectives."""

from types import SimpleNamespace

import numpy as np
import pytest
import reference
from fit_support import LOGISTIC, SOFTMAX
from reference import assert_close

import libloss
from libloss import boosting
from libloss._core import catalogue

# The loss, LightGBM's objective and metric, and XGBoost's.
BUILT_IN = {
    "half_squared_error": (("l2", "l2"), ("reg:squarederror", "rmse")),
    LOGISTIC: (("binary", "binary_logloss"), ("binary:logistic", "logloss")),
    SOFTMAX: (("multiclass", "multi_logloss"), ("multi:softprob", "mlogloss")),
}


@pytest.fixture(
    params=[(loss, weighted) for loss in BUILT_IN for weighted in (False, True)], ids=str
)
def task(request, rng):
    loss, weighted = request.param
    x = rng.normal(size=(400, 4))
    signal = x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(size=400)
    labels = [signal + 3, signal > 1, np.digitize(signal, [-1, 0.3])][list(BUILT_IN).index(loss)]
    weight = rng.uniform(0.2, 3, 400) if weighted else None
    shared = {"num_class": 3} if loss == SOFTMAX else {}
    return loss, x, labels.astype(np.float32), weight, shared


def for_each_row(score, rows):
    return np.full((rows, *np.shape(score)), score)


def test_lightgbm(task):
    lightgbm = pytest.importorskip("lightgbm")
    loss, x, y, weight, shared = task
    objective, metric = BUILT_IN[loss][0]
    shared |= {"num_leaves": 5, "lambda_l2": 1, "verbosity": -1, "num_threads": 1}
    adapter = boosting.lightgbm(loss)
    start = adapter.initial_score(y, weight)

    def train(params, init_score=None, feval=None):
        data = lightgbm.Dataset(x, y, weight=weight, init_score=init_score)
        model = lightgbm.train(shared | params, data, 10, valid_sets=[data], feval=feval)
        return model.predict(x, raw_score=True), *model.best_score["training"].values()

    scores, value = train(
        {"objective": adapter.objective, "metric": "None"}, for_each_row(start, 400), adapter.metric
    )
    expected_scores, expected_value = train({"objective": objective, "metric": metric})
    assert_close(scores + start, expected_scores, 1e-5)
    assert_close(value, expected_value / 2 if metric == "l2" else expected_value, 1e-5)


def test_xgboost(task, rng):
    xgboost = pytest.importorskip("xgboost")
    loss, x, y, weight, shared = task
    objective, metric = BUILT_IN[loss][1]
    shared |= {"max_depth": 2, "nthread": 1}
    adapter = boosting.xgboost(loss)
    start = for_each_row(adapter.initial_score(y, weight), 400)
    start += rng.normal(0, 0.1, start.shape)  # Otherwise splits tie, and rounding picks one.
    data = xgboost.DMatrix(x, y, weight=weight, base_margin=start)

    def train(params, **custom):
        history = {}
        watch = {"evals": [(data, "train")], "evals_result": history, "verbose_eval": False}
        model = xgboost.train(shared | params, data, 10, **watch, **custom)
        (values,) = history["train"].values()
        return model.predict(data, output_margin=True), values[-1]

    scores, value = train(
        {"disable_default_eval_metric": True}, obj=adapter.objective, custom_metric=adapter.metric
    )
    is_changed = loss == SOFTMAX and tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 5)
    obj = (lambda z, _: reference.classic_softmax(y, z, weight)) if is_changed else None
    expected_scores, expected_value = train(
        {"objective": objective, "eval_metric": metric}, obj=obj
    )
    assert_close(scores, expected_scores, 1e-5)
    assert_close(value, expected_value**2 / 2 if metric == "rmse" else expected_value, 1e-5)


@pytest.mark.parametrize(
    ("booster", "estimator", "settings"),
    [
        ("lightgbm", "LGBMClassifier", {"boost_from_average": False, "verbosity": -1}),
        ("xgboost", "XGBClassifier", {"base_score": 0.5}),
    ],
)
def test_scikit_learn_estimators(rng, booster, estimator, settings):
    pytest.importorskip("sklearn")
    make = getattr(pytest.importorskip(booster), estimator)
    x, weight = rng.normal(size=(200, 2)), rng.uniform(1, 2, 200)
    y = x[:, 0] + rng.normal(size=200) > 0
    raw = {"raw_score" if booster == "lightgbm" else "output_margin": True}

    def scores(objective):
        model = make(objective=objective, n_estimators=5, n_jobs=1, **settings)
        return model.fit(x, y, sample_weight=weight).predict(x, **raw)

    adapter = getattr(boosting, booster)(LOGISTIC)
    built_in = "binary" if booster == "lightgbm" else "binary:logistic"
    assert_close(scores(adapter.sklearn_objective), scores(built_in), 1e-5)


def test_initial_scores(rng):
    y, weight = rng.gamma(2, 500, 101), rng.uniform(size=101)
    for loss in "poisson", "gamma", "tweedie":
        score = boosting.lightgbm(loss).initial_score(y, weight)
        assert_close(score, np.log(np.average(y, weights=weight)))
    assert_close(boosting.lightgbm("l1").initial_score(-y), -np.median(y))
    levels = boosting.xgboost("quantile", level=[0.1, 0.9])
    assert_close(levels.initial_score(y), np.quantile(y, [0.1, 0.9]))
    several = np.column_stack([y, weight])
    assert_close(boosting.xgboost("mse").initial_score(several), several.mean(0))
    assert_close(boosting.xgboost("mse").initial_score(np.eye(2), [[1, 3], [3, 1]]), [0.25, 0.25])

    softmax = boosting.lightgbm(SOFTMAX, class_weight=[1, 4, 1])
    assert_close(np.exp(softmax.initial_score([0, 1])), [0.2, 0.8, 0.25])
    assert_close(boosting.xgboost("mse").initial_score([1, 2, 3], [1, 1, -0.5]), 1)
    assert_close(
        reference.softmax(softmax.initial_score([0, 1, 1, 2], [1, 1, -0.5, 1])), [0.25, 0.5, 0.25]
    )


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (SOFTMAX, {}),
        (SOFTMAX, {"z_loss": 0.1, "softcap": 10.0, "temperature": 3.0}),
        ("kl_divergence_with_logits", {"temperature": 2.0}),
        ("mse", {"activation": "softmax", "class_weight": [1, 9, 2]}),
        ("binary_cross_entropy", {"activation": "softmax", "pos_weight": 5.0}),
    ],
)
def test_no_constant_fits_a_softmax_better_than_the_initial_score(rng, loss, options):
    from scipy.optimize import minimize

    y = rng.normal(size=(9, 3)) if loss.startswith("kl") else np.array([0, 1, 1, *[2] * 6])

    def value(score):
        return getattr(libloss, loss)(np.tile(score, (9, 1)), y, **options).value

    score = boosting.xgboost(loss, **options).initial_score(y.reshape(9, -1))
    best = minimize(value, np.zeros(3), method="Nelder-Mead", tol=1e-12)
    assert value(score) <= best.fun + 1e-9


def test_initial_scores_stay_where_a_booster_can_move_them():
    capped = boosting.xgboost(SOFTMAX, softcap=3.0)
    score = capped.initial_score(np.repeat([0, 1, 2], [900, 90, 10]))
    assert abs(score).max() <= 6
    assert_close(reference.softmax(3 * np.tanh(score / 3)), [0.9, 0.09, 0.01], 1e-5)
    assert capped.initial_score([0, 1], [0, 0]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("loss", "options", "label"),
    [
        (LOGISTIC, {}, 0),
        (LOGISTIC, {}, 1),
        ("sigmoid_focal", {}, 0),
        ("sigmoid_focal", {}, 1),
        ("mse", {"activation": "sigmoid"}, 0),
        ("mse", {"activation": "sigmoid"}, 1),
        ("poisson", {}, 0),
        ("tweedie", {"power": 1.99}, 0),
    ],
)
def test_an_outcome_that_never_occurs_counts_as_half_a_row(loss, options, label):
    adapter, expected = boosting.lightgbm(loss, **options), (2 * label - 1) * np.log(201)
    assert_close(adapter.initial_score(np.full(100, label)), expected)
    assert_close(adapter.initial_score([label] * 100 + [1 - label], [1] * 100 + [0]), expected)
    assert_close(adapter.initial_score([label] * 100, offset=[20.0] * 100), expected - 20)


@pytest.mark.parametrize(
    ("loss", "options"),
    [(SOFTMAX, {"z_loss": 0.1}), ("mse", {"activation": "softmax"})],
)
def test_initial_scores_of_absent_and_ignored_classes(loss, options):
    adapter = boosting.xgboost(loss, ignore_index=255, **options)
    assert adapter.initial_score([0, 2, 255, 1]).shape == (3,)
    assert_close(np.diff(adapter.initial_score([0] * 100)), [np.log(0.005)], 1e-3)
    assert abs(adapter.initial_score([255, 255], outputs=3)).max() < 2


def test_initial_scores_with_offsets_and_at_any_scale(rng):
    exposure, counts = rng.uniform(1e6, 1e9, 51), rng.poisson(3, 51)
    score = boosting.xgboost("poisson").initial_score(counts, offset=np.log(exposure))
    assert_close(score, np.log(counts.sum() / exposure.sum()))
    score = boosting.xgboost("l1").initial_score(counts, offset=exposure)
    assert_close(score, np.median(counts - exposure))
    for scale in 1e-30, 1e30:
        score = boosting.xgboost("l1").initial_score(scale * exposure)
        assert_close(score / scale, np.median(exposure))
        score = boosting.xgboost("gamma").initial_score(scale * exposure)
        assert_close(score, np.log(scale * exposure.mean()))

    labels, offset = counts % 3, rng.normal([0, 50, -9], 1, (51, 3))
    score = boosting.xgboost(SOFTMAX).initial_score(labels, offset=offset)
    assert_close(reference.softmax(score + offset).mean(0), np.bincount(labels) / 51, 1e-6)


@pytest.mark.parametrize("loss", ["huber", "log_cosh", "poisson", "gamma"])
def test_near_the_optimum_the_gradient_is_a_multiple_of_the_loss_s(rng, loss):
    y, weight = rng.gamma(2, 1e-3, 100), rng.uniform(size=100)
    adapter = boosting.xgboost(loss)
    scores = adapter.initial_score(y, weight) + rng.normal(0, 1e-4, 100)
    grad, _ = adapter.sklearn_objective(y, scores, weight)
    expected = getattr(libloss, loss)(scores, y, sample_weight=weight).grad
    assert_close(grad / abs(grad).max(), expected / abs(expected).max(), 1e-6)


def test_a_large_batch_far_from_its_targets_steps_to_their_median(rng):
    y = 1e6 + np.tile([-100, 0, 100], 9000) + rng.normal(size=27000)
    grad, hess = boosting.xgboost("huber").sklearn_objective(y, np.zeros(27000))
    assert abs(-grad.sum(dtype=float) / hess.sum(dtype=float) - 1e6) < 2


def test_a_concave_stretch_takes_a_bounded_step():
    grad, hess = boosting.lightgbm("mse", activation="sigmoid").sklearn_objective([1], [-5.0])
    assert (grad / hess).tolist() == [-1]


def test_hessians_are_floored_in_proportion_to_the_weights():
    data = SimpleNamespace(get_label=lambda: np.ones(3), get_weight=lambda: np.array([2.0, 0, 3]))
    scores = np.full(3, -5.0)
    grad, hess = boosting.lightgbm("huber").objective(scores, data)
    assert_close(grad, [-12, 0, -18], 1e-6)
    assert_close(hess, [2, 0, 3], 1e-6)
    grad, hess = boosting.lightgbm("huber", min_hessian=0.5).objective(scores, data)
    assert (grad.tolist(), hess.tolist()) == ([-2, 0, -3], [1, 0, 1.5])
    _, hess = boosting.lightgbm("sigmoid_focal", min_hessian=0.25).objective(scores, data)
    assert hess.tolist() == [0.5, 0, 0.75]


MISTAKES = [
    (ValueError, "raw scores", lambda make: make("binary_cross_entropy")),
    (ValueError, "hubr", lambda make: make("hubr")),
    (TypeError, "detla", lambda make: make("huber", detla=2)),
    ((TypeError, ValueError), "delta", lambda make: make("poisson", delta=2)),
    (ValueError, "level", lambda make: make("quantile", level=[0.5, 90])),
    (ValueError, "min_hessian", lambda make: make("l1", min_hessian=-1)),
    (ValueError, "needs rows", lambda make: make("mse").initial_score([])),
    (ValueError, "needs rows", lambda make: make(SOFTMAX).initial_score([])),
    (ValueError, "offset has shape", lambda make: make("mse").initial_score([1], offset=[1, 2])),
    (ValueError, "NaN", lambda make: make("mse").initial_score([1, np.nan])),
    (TypeError, "sklearn_metric", lambda make: make("mse").metric(np.zeros(2), np.zeros(2))),
    (TypeError, "sample_weight", lambda make: make("mse", sample_weight=[1])),
    (ValueError, "num_class", lambda make: make(SOFTMAX).sklearn_objective([0, 1], np.zeros(2))),
]


@pytest.mark.parametrize("make", [boosting.lightgbm, boosting.xgboost])
@pytest.mark.parametrize(("error", "words", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_name_their_cause(error, words, mistake, make):
    with pytest.raises(error, match=words):
        mistake(make)


@pytest.mark.parametrize("loss", [x.name for x in catalogue.values() if "first_order" in x.traits])
def test_a_loss_without_a_hessian_is_refused_at_once(loss):
    with pytest.raises(ValueError, match=f"{loss} has no Hessian"):
        boosting.lightgbm(loss)
