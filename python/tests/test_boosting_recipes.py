"""The recipes of docs/boosting.md, with the boosters' default settings, on real data."""

import pickle

import numpy as np
import pytest
from reference import assert_close

import libloss
from libloss import boosting
from libloss._core import catalogue

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
datasets, metrics = pytest.importorskip("sklearn.datasets"), pytest.importorskip("sklearn.metrics")

PATIENTS, PROGRESSION = datasets.load_diabetes(return_X_y=True)
QUIET = {"lightgbm": {"verbosity": -1, "n_jobs": 1}, "xgboost": {"n_jobs": 1}}
ESTIMATORS = {
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier),
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier),
}

# LightGBM's and XGBoost's own objectives.
BUILT_IN = {
    "l1": ("l1", "reg:absoluteerror"),
    "quantile": ("quantile", "reg:quantileerror"),
    "poisson": ("poisson", "count:poisson"),
    "tweedie": ("tweedie", "reg:tweedie"),
    "gamma": ("gamma", "reg:gamma"),
}
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@pytest.fixture(params=["lightgbm", "xgboost"])
def booster(request):
    return request.param


@pytest.fixture(params=["train", "fit"])
def route(request):
    return request.param


def split(x, y):
    held_out = np.arange(len(y)) % 4 == 0
    return x[~held_out], y[~held_out], x[held_out], y[held_out]


def estimator(booster, classifier=False, **settings):
    return ESTIMATORS[booster][classifier](**QUIET[booster], **settings)


def data_set(booster, x, y, weight=None, offset=None):
    if booster == "lightgbm":
        return lightgbm.Dataset(x, y, weight=weight, init_score=offset)
    return xgboost.DMatrix(x, y, weight=weight, base_margin=offset)


def learn(adapter, route, x, y, weight=None, offset=None, classifier=False, rounds=100):
    booster = adapter.booster
    if route == "train":
        return adapter.train(QUIET[booster], data_set(booster, x, y, weight, offset), rounds)
    extras = {"init_score" if booster == "lightgbm" else "base_margin": offset}
    model = estimator(booster, classifier, n_estimators=rounds)
    return adapter.fit(model, x, y, sample_weight=weight, **extras)


def built_in(booster, loss, level=None):
    settings = {"alpha" if booster == "lightgbm" else "quantile_alpha": level} if level else {}
    return estimator(booster, objective=BUILT_IN[loss][booster == "xgboost"], **settings)


@pytest.mark.parametrize(("scale", "route"), [(100, "train"), (1e-5, "fit"), (1e-10, "train")])
@pytest.mark.parametrize(
    ("loss", "level"),
    [
        (name, level)
        for name, loss in catalogue.items()
        if "robust" in loss.traits
        for level in ([0.1, 0.9] if "level" in loss.options else [None])
    ],
)
def test_robust_losses_learn_at_any_scale(booster, route, loss, level, scale):
    x, y, new_x, new_y = split(PATIENTS, PROGRESSION * scale)
    adapter = getattr(boosting, booster)(loss, **{"level": level} if level else {})
    ours = adapter.predict(learn(adapter, route, x, y), new_x)

    # At a scale of 1e-10 XGBoost's own objectives make no split, so they get ordinary targets.
    unit = scale if scale < 1e-6 else 1
    theirs = built_in(booster, "quantile" if level else "l1", level).fit(x, y / unit)
    errors = [
        metrics.mean_pinball_loss(new_y, prediction, alpha=level or 0.5)
        for prediction in (ours, unit * theirs.predict(new_x))
    ]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("level", [0.1, 0.9])
def test_quantiles_need_no_initial_score(booster, level):
    x, y, new_x, new_y = split(PATIENTS, PROGRESSION * 100)
    adapter = getattr(boosting, booster)("quantile", level=level)
    ours, theirs = (
        metrics.mean_pinball_loss(new_y, model.fit(x, y).predict(new_x), alpha=level)
        for model in (
            estimator(booster, objective=adapter.sklearn_objective),
            built_in(booster, "quantile", level),
        )
    )
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("noise", [0, 20])
def test_a_small_distant_group_is_reached(booster, noise, rng):
    group = np.arange(2000) % 10 == 0
    x, y = group.reshape(-1, 1), rng.normal(1000 * group, noise)
    adapter = getattr(boosting, booster)("l1")
    assert_close(adapter.predict(learn(adapter, "train", x, y), x[:2]), [1000, 0], 0.05)


def test_wild_targets_do_not_set_the_step(booster):
    x, y, new_x, new_y = split(PATIENTS, PROGRESSION)
    y[::10] *= 1e4
    adapter = getattr(boosting, booster)("l1")
    error = abs(adapter.predict(learn(adapter, "train", x, y), new_x) - new_y)
    assert error.mean() < 1.1 * abs(built_in(booster, "l1").fit(x, y).predict(new_x) - new_y).mean()
    assert np.median(error) < np.median(abs(np.median(y) - new_y))


@pytest.mark.parametrize(("scale", "route"), [(100, "fit"), (1e-5, "train")])
@pytest.mark.parametrize("loss", POWERS)
def test_log_links_learn_at_any_scale(booster, route, loss, scale):
    x, y, new_x, new_y = split(PATIENTS, PROGRESSION * scale)
    adapter = getattr(boosting, booster)(loss)
    ours = adapter.predict(learn(adapter, route, x, y), new_x)
    theirs = built_in(booster, loss).fit(x, y).predict(new_x)
    errors = [metrics.mean_tweedie_deviance(new_y, p, power=POWERS[loss]) for p in (ours, theirs)]
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("loss", [*POWERS, "l1", "huber"])
@pytest.mark.parametrize(("scale", "start"), [(1, None), (1e7, None), (1e-9, None), (1, 100)])
def test_the_bare_objective_converges_from_any_start(booster, loss, scale, start):
    group = np.arange(200) % 2
    x, y = group.reshape(-1, 1), np.where(group, 300, 100) * scale
    if loss not in POWERS and scale < 1:
        start = 0  # XGBoost's 0.5 would leave no digits of a float for such targets
    adapter = getattr(boosting, booster)(loss)
    offset = None if start is None else np.full(200, float(start))
    extras = {"init_score" if booster == "lightgbm" else "base_margin": offset}
    model = estimator(booster, objective=adapter.sklearn_objective).fit(x, y, **extras)
    scores = (
        model.predict(x) + (start or 0) if booster == "lightgbm" else model.predict(x, **extras)
    )
    assert_close((np.exp(scores) if loss in POWERS else scores) / y, np.ones(200), 0.02)


@pytest.mark.parametrize(
    "entry",
    [
        entry
        for entry in libloss._core.catalogue.values()
        if not entry.traits & {"unnamed", "on_probabilities", "first_order"}
    ],
    ids=lambda entry: entry.name,
)
def test_every_loss_of_the_catalogue_learns(booster, entry):
    y = PROGRESSION
    if "between_logits" in entry.traits:
        y = np.column_stack([y / 100, -y / 100])
    elif entry.activation == "softmax":
        y = np.digitize(y, [100, 200])
    elif entry.traits & {"cross_entropy", "margin"}:
        y = (y > 140).astype(float)
    if y.ndim == 2 and booster == "lightgbm":
        pytest.skip("LightGBM's labels have one column")

    adapter = getattr(boosting, booster)(entry.name)
    model = learn(adapter, "train", PATIENTS, y, rounds=60)
    scores, start = model.predict(_matrix(model, PATIENTS)), adapter.initial_score(y)
    loss = getattr(libloss, entry.name)
    gain = loss(np.broadcast_to(start, scores.shape), y).value - loss(scores, y).value
    best = loss(np.log(y), y).value if "log_link" in entry.traits else 0
    assert gain > loss(scores, y).value - best  # over half of what can be gained


def test_several_quantiles(booster, route):
    x, y, new_x, _ = split(PATIENTS, PROGRESSION * 100)
    adapter = getattr(boosting, booster)("quantile", level=[0.1, 0.5, 0.9])
    model = learn(adapter, route, x, y, rounds=3)
    for column, level in enumerate([0.1, 0.5, 0.9]):
        single = getattr(boosting, booster)("quantile", level=level)
        expected = single.predict(learn(single, route, x, y, rounds=3), x)
        assert_close(adapter.predict(model, x)[:, column], expected, 1e-4)
    assert_close(adapter.predict(model, new_x), model.predict(_matrix(model, new_x)))


def _matrix(model, x):
    return xgboost.DMatrix(x) if isinstance(model, xgboost.Booster) else x


def test_xgboost_gives_scores_with_num_class():
    adapter = boosting.xgboost("quantile", level=[0.1, 0.5, 0.9])
    data = xgboost.DMatrix(PATIENTS, PROGRESSION)
    scores = adapter.train({"num_class": 3, "eta": 0, "n_jobs": 1}, data, 1).predict(data)
    expected = np.quantile(PROGRESSION, [0.1, 0.5, 0.9], method="inverted_cdf")
    assert_close(scores, np.tile(expected, (442, 1)), 0.01)


@pytest.mark.parametrize(
    ("loss", "load"),
    [
        ("binary_cross_entropy_with_logits", datasets.load_breast_cancer),
        ("softmax_cross_entropy", datasets.load_wine),
    ],
)
def test_probabilities_match_the_built_in_classifier(booster, route, loss, load, rng):
    x, y, new_x, new_y = split(*load(return_X_y=True))
    weight = rng.uniform(1, 2, len(y))
    adapter = getattr(boosting, booster)(loss)
    model = learn(adapter, route, x, y, weight, classifier=True, rounds=10)
    ours = adapter.predict(pickle.loads(pickle.dumps(model)), new_x)
    theirs = estimator(booster, True, n_estimators=10).fit(x, y, sample_weight=weight)
    expected = metrics.log_loss(new_y, theirs.predict_proba(new_x))
    assert_close(metrics.log_loss(new_y, ours), expected, 0.02)
    if isinstance(model, xgboost.XGBClassifier):
        assert_close(model.predict_proba(new_x)[:, -1], ours.reshape(len(ours), -1)[:, -1], 1e-5)


def test_lightgbm_classifier_with_named_and_weighted_classes():
    x, y = datasets.load_iris(return_X_y=True)
    adapter = boosting.lightgbm("softmax_cross_entropy", temperature=2.0)
    model = estimator("lightgbm", True, n_estimators=1, class_weight={"a": 2}, learning_rate=1e-9)
    adapter.fit(model, x, np.array(["c", "b", "a"])[y])
    assert_close(adapter.predict(model, x[:1]), [[0.5, 0.25, 0.25]], 1e-6)


def test_a_saved_model_keeps_its_initial_score(booster, tmp_path):
    adapter = getattr(boosting, booster)("gamma")
    model = learn(adapter, "train", PATIENTS, np.full(442, 1e6), rounds=1)
    path = str(tmp_path / "model.json")
    model.save_model(path)
    means = adapter.predict(type(model)(model_file=path), PATIENTS[:2])
    assert_close(means, [1e6, 1e6], 1e-5)


def test_offsets(booster, route, rng):
    group, exposure = np.arange(200) % 2, rng.uniform(1e3, 1e6, 200)
    x, counts = group.reshape(-1, 1), np.where(group, 3e-3, 1e-3) * exposure
    adapter = getattr(boosting, booster)("poisson")
    model = learn(adapter, route, x, counts, offset=np.log(exposure))
    assert_close(adapter.predict(model, x, offset=np.log(exposure)), counts, 1e-3)
    assert_close(1e3 * adapter.predict(model, x[:2]), [1, 3], 1e-3)


@pytest.mark.parametrize("offset", [None, np.ones(442)], ids=["plain", "offset"])
def test_training_leaves_the_data_set_as_it_was(booster, offset):
    adapter, data = (
        getattr(boosting, booster)("l1"),
        data_set(booster, PATIENTS, PROGRESSION, None, offset),
    )
    first, second = (
        adapter.predict(adapter.train(QUIET[booster], data, 3), PATIENTS) for _ in "12"
    )
    assert first.tolist() == second.tolist()
    kept = data.get_init_score() if booster == "lightgbm" else data.get_base_margin()
    assert np.sum(0 if kept is None else kept) == (0 if offset is None else 442)


def test_training_continues(booster):
    adapter = getattr(boosting, booster)("poisson")
    whole, half = (learn(adapter, "train", PATIENTS, PROGRESSION, rounds=n) for n in (6, 3))
    earlier = {"init_model" if booster == "lightgbm" else "xgb_model": half}
    both = adapter.train(QUIET[booster], data_set(booster, PATIENTS, PROGRESSION), 3, **earlier)
    assert_close(adapter.predict(both, PATIENTS), adapter.predict(whole, PATIENTS), 1e-5)


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize(("loss", "scale"), [("poisson", 100), ("l1", 1e-10)])
def test_early_stopping_follows_the_loss(booster, route, loss, scale):
    x, y, new_x, new_y = split(PATIENTS, PROGRESSION * scale)
    adapter = getattr(boosting, booster)(loss)
    train, valid = data_set(booster, x, y), data_set(booster, new_x, new_y)
    if route == "fit":
        model = estimator(booster, early_stopping_rounds=5)
        adapter.fit(model, x, y, eval_set=[(new_x, new_y)])
        model = pickle.loads(pickle.dumps(model))
    elif booster == "lightgbm":
        stop = lightgbm.early_stopping(5)
        model = adapter.train(QUIET[booster], train, valid_sets=[valid], callbacks=[stop])
    else:
        model = adapter.train(QUIET[booster], train, evals=[(valid, "v")], early_stopping_rounds=5)

    if booster == "lightgbm":
        model = getattr(model, "booster_", model)
        assert list(model.best_score["valid_0"]) == [loss]
    best = model.best_score["valid_0"][loss] if booster == "lightgbm" else model.best_score
    means = adapter.predict(model, new_x)
    value = getattr(libloss, loss)(np.log(means) if loss == "poisson" else means, new_y).value
    assert_close(best / value, 1, 1e-5)
    assert 3 < model.best_iteration < 90


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_a_metric_beside_a_built_in_objective(booster, route):
    x, y = datasets.load_breast_cancer(return_X_y=True)

    def evaluate(loss):
        adapter, data = getattr(boosting, booster)(loss), data_set(booster, x, y)
        if route == "fit" and booster == "lightgbm":
            model = estimator(booster, True, n_estimators=2)
            model.fit(x, y, eval_set=[(x, y)], eval_metric=adapter.sklearn_metric)
            (log,) = model.best_score_.values()
            return log[loss], model.predict_proba(x)[:, 1]
        if route == "fit":
            model = estimator(booster, True, n_estimators=2, eval_metric=adapter.sklearn_metric)
            log = model.fit(x, y, eval_set=[(x, y)]).evals_result()["validation_0"]
            return log["sklearn_metric"][-1], model.predict_proba(x)[:, 1]
        if booster == "lightgbm":
            params = QUIET[booster] | {"objective": "binary"}
            model = lightgbm.train(params, data, 2, valid_sets=[data], feval=adapter.metric)
            return model.best_score["training"][loss], model.predict(x)
        params, log = QUIET[booster] | {"objective": "binary:logistic"}, {}
        watch = {"evals": [(data, "train")], "evals_result": log, "custom_metric": adapter.metric}
        model = xgboost.train(params, data, 2, **watch)
        return log["train"][loss][-1], model.predict(data)

    value, probabilities = evaluate("mse")
    assert_close(value, metrics.brier_score_loss(y, probabilities), 1e-4)
    with pytest.raises(ValueError, match="built-in objective binary"):
        evaluate("binary_cross_entropy_with_logits")


def test_what_would_lose_the_initial_score_is_refused():
    with pytest.raises(ValueError, match="linear_tree"):
        boosting.lightgbm("l1").train(
            {"linear_tree": True}, lightgbm.Dataset(PATIENTS, PROGRESSION)
        )
    adapter, margins = boosting.xgboost("l1"), np.zeros(442)
    model = learn(adapter, "train", PATIENTS, PROGRESSION, rounds=1)
    with pytest.raises(ValueError, match="offset"):
        adapter.predict(model, xgboost.DMatrix(PATIENTS, base_margin=margins))
    softmax = boosting.xgboost("softmax_cross_entropy")
    with pytest.raises(ValueError, match="one score for two classes"):
        softmax.fit(xgboost.XGBClassifier(), PATIENTS, PROGRESSION > 100)
