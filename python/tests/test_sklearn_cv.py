"""The cross-validated estimators against scikit-learn's: grids, scores, choice and refit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("sklearn")
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, get_scorer, make_scorer
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit
from sklearn_support import CANCER, DIABETES, IRIS, TIGHT, assert_same_model, peer_fit

import libloss.sklearn as ours

CANCER = CANCER[0][::2, [0, 1, 2, 4, 5, 8, 9]], CANCER[1][::2]
SWEEPS = {"tol": 1e-13, "max_iter": 10**5}
COUNT = "n_alphas" if "n_alphas" in linear_model.LassoCV().get_params() else "alphas"
HAS_MULTI_CLASS = "multi_class" in linear_model.LogisticRegressionCV().get_params()

pytestmark = pytest.mark.filterwarnings("error", "ignore::FutureWarning")


def assert_same_search(mine, peer, names, rtol):
    for name in names:
        a, b = getattr(mine, name), getattr(peer, name)
        if isinstance(b, dict):
            assert list(a) == list(b)
            a, b = list(a.values()), list(b.values())
        assert np.shape(a) == np.shape(b), name
        atol = rtol * np.abs(b).max() if name == "coefs_paths_" else 0
        assert_allclose(a, b, rtol, atol, err_msg=name)
    assert_same_model(mine, peer, rtol)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("LassoCV", {COUNT: 20}),
        ("LassoCV", {"alphas": [1, 100, 10], "positive": True, "n_jobs": 2}),
        ("LassoCV", {COUNT: 5, "eps": 1e-4, "fit_intercept": False, "cv": 2}),
        ("ElasticNetCV", {COUNT: 8, "cv": ShuffleSplit(1, random_state=0)}),
        ("ElasticNetCV", {COUNT: 8, "l1_ratio": [0.1, 1, 0.9], "cv": 3}),
        ("ElasticNetCV", {"alphas": [0.1, 3], "l1_ratio": [0.2, 0.8], "cv": 3}),
    ],
)
def test_the_lasso_and_the_elastic_net(name, settings, is_weighted, matrix, rng):
    X, y, weight = *DIABETES, rng.integers(0, 4, 442) if is_weighted else None
    mine = getattr(ours, name)(**settings).fit(matrix(X), y, weight)
    peer = peer_fit(getattr(linear_model, name)(**settings, **SWEEPS), X, y, weight)
    names = ["alphas_", "mse_path_", "alpha_"] + ["l1_ratio_"] * (name == "ElasticNetCV")
    assert_same_search(mine, peer, names, 1e-7)


def test_a_positive_grid_starts_where_a_weight_first_rises():
    X, y = DIABETES[0], -DIABETES[1]
    top = ours.LassoCV(alphas=2, positive=True).fit(X, y).alphas_[0]
    assert not linear_model.Lasso(1.001 * top, positive=True).fit(X, y).coef_.any()
    assert linear_model.Lasso(0.999 * top, positive=True, tol=1e-10).fit(X, y).coef_.any()


def test_a_constant_target():
    data = DIABETES[0], np.full(442, 3.0)
    mine, peer = ours.LassoCV(**{COUNT: 3}), linear_model.LassoCV(**{COUNT: 3})
    assert_same_search(mine.fit(*data), peer_fit(peer, *data), ["alphas_", "alpha_"], 1e-12)


LOGISTIC = "Cs_", "scores_", "C_", "coefs_paths_"


@pytest.mark.parametrize("data", [CANCER, IRIS], ids=["binary", "softmax"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"Cs": [10, 0.1, 1], "scoring": "neg_log_loss"},
        {"Cs": 4, "refit": False, "fit_intercept": False},
        {"Cs": 4, "scoring": "balanced_accuracy"},
    ],
)
def test_logistic_regression(settings, data, matrix, rng):
    X, y, weight = data[0], np.array(["b", "c", "a"])[data[1]], rng.uniform(1, 3, len(data[1]))
    mine = ours.LogisticRegressionCV(cv=3, **settings).fit(matrix(X), y, weight)
    peer = linear_model.LogisticRegressionCV(cv=3, **settings, **TIGHT)
    if data is IRIS:  # in scikit-learn 1.6, newton-cholesky loses its way on a softmax's path
        peer.set_params(solver="newton-cg")
    peer_fit(peer, X, y, weight)
    assert_same_search(mine, peer, LOGISTIC, 1e-5)
    assert_allclose(mine.predict_proba(X), peer.predict_proba(X), atol=1e-6)
    assert_allclose(mine.score(X, y, weight), peer.score(X, y, sample_weight=weight), 1e-6)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "roc_auc"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_scores_from_one_product_are_the_scorers(scoring, is_weighted, rng):
    X, y = CANCER[0].round(-1), CANCER[1]  # so that rows tie
    data = X, y, rng.integers(0, 3, len(y)) if is_weighted else None
    settings = {"Cs": [1e-6, 0.1, 10], "cv": 3, "l1_ratios": [0, 1]}
    at_once = ours.LogisticRegressionCV(scoring=scoring, **settings).fit(*data)
    each = ours.LogisticRegressionCV(scoring=get_scorer(scoring), **settings).fit(*data)
    assert_same_search(at_once, each, ["scores_"], 1e-12)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("refit", [False, True])
def test_l1_ratios_and_class_weights(refit, legacy):
    pytest.importorskip("sklearn", "1.10", "the peer's solver and parameters are new")
    settings = {"alphas": [30, 3, 0.3], "l1_ratios": [1, 0.5], "class_weight": "balanced", "cv": 3}
    settings |= {"refit": refit, "use_legacy_attributes": legacy, "scoring": "neg_log_loss"}
    mine = ours.LogisticRegressionCV(**settings).fit(*CANCER)
    peer = linear_model.LogisticRegressionCV(**settings, **TIGHT | {"solver": "newton-cd-gram"})
    names = *LOGISTIC, "alphas_", "alpha_", "l1_ratio_", "l1_ratios_"
    assert_same_search(mine, peer_fit(peer, *CANCER), names, 1e-5)
    assert mine.n_iter_.shape == peer.n_iter_.shape


def test_the_older_shapes_of_an_elastic_net():
    X = IRIS[0] - IRIS[0].mean(axis=0)  # or saga would take long
    settings = {"Cs": [0.02, 0.1], "l1_ratios": [0.9, 0.1, 0.5], "cv": 2, "solver": "saga"}
    settings |= {"scoring": "neg_log_loss"}
    peer = linear_model.LogisticRegressionCV(tol=1e-10, max_iter=10**4, random_state=0)
    known = peer.get_params()
    settings |= {"penalty": "elasticnet"} if "penalty" in known else {}
    settings |= {"use_legacy_attributes": True} if "use_legacy_attributes" in known else {}
    mine = ours.LogisticRegressionCV(**settings).fit(X, IRIS[1])
    peer_fit(peer.set_params(**settings), X, IRIS[1])
    assert_same_search(mine, peer, [*LOGISTIC, "l1_ratio_"], 1e-5)
    assert mine.n_iter_.shape == peer.n_iter_.shape


@pytest.mark.parametrize(
    "settings",
    [
        {"multi_class": "ovr", "class_weight": "balanced"},
        {"solver": "liblinear", "class_weight": {0: 5}, "scoring": "balanced_accuracy"},
    ],
)
def test_each_class_against_the_rest_has_its_own_penalty(settings):
    X, y = IRIS[0][25:140], IRIS[1][25:140]
    mine = ours.LogisticRegressionCV(Cs=5, cv=3, **settings).fit(X, y)
    assert len(set(mine.C_)) > 1
    weight = 1 + 4 * (y == 0) if "solver" in settings else len(y) / 3 / np.bincount(y)[y]
    for k, C in enumerate(mine.C_):
        peer = linear_model.LogisticRegression(C=C, **TIGHT | {"solver": mine.solver})
        if mine.solver == "auto":
            peer.set_params(**TIGHT)
        assert_allclose(mine.coef_[k], peer_fit(peer, X, y == k, weight).coef_[0], rtol=1e-4)
    if HAS_MULTI_CLASS:
        peer = linear_model.LogisticRegressionCV(Cs=5, cv=3, **TIGHT | settings)
        assert_same_search(mine, peer_fit(peer, X, y), LOGISTIC, 1e-4)


def test_a_softmax_of_two_classes():
    settings = {"multi_class": "multinomial", "scoring": "neg_log_loss", "Cs": [0.1, 1], "cv": 2}
    mine = ours.LogisticRegressionCV(**settings).fit(*CANCER)
    peer = peer_fit(linear_model.LogisticRegression(C=2 * np.mean(mine.C_), **TIGHT), *CANCER)
    assert_allclose(2 * mine.coef_, peer.coef_, rtol=1e-6)
    assert_allclose(mine.predict_proba(CANCER[0]), peer.predict_proba(CANCER[0]), atol=1e-8)


def test_a_fold_that_lacks_the_last_class_warns():
    model = ours.LogisticRegressionCV(Cs=[1], cv=KFold(3), use_legacy_attributes=False)
    with pytest.warns(ConvergenceWarning, match="on a fold.*never occurs"):
        model.fit(*IRIS)
    assert_array_equal(model.scores_, np.zeros((3, 1, 1)))
    assert_same_model(model, peer_fit(linear_model.LogisticRegression(**TIGHT), *IRIS))


@pytest.mark.parametrize("name", ["LassoCV", "LogisticRegressionCV"])
def test_groups_are_routed_to_the_splitter(name, rng):
    (X, y), kind = CANCER, getattr(ours, name)
    groups, weight = rng.integers(0, 9, len(y)), rng.random(len(y))
    listed = kind(alphas=4, cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y, weight)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        kind(cv=GroupKFold(3)).fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        routed = kind(alphas=4, cv=GroupKFold(3)).fit(X, y, weight, groups=groups)
    assert_same_search(routed, listed, ["mse_path_" if name == "LassoCV" else "scores_"], 0)


@pytest.mark.parametrize("request_", [True, False])
def test_weights_reach_a_scorer_that_asks_for_them(request_, rng):
    data = *CANCER, rng.random(len(CANCER[1]))
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(f1_score).set_score_request(sample_weight=request_)
        mine = ours.LogisticRegressionCV(Cs=3, cv=3, scoring=scorer).fit(*data)
        score = mine.score(*data)
    weight = data[2] if request_ else np.ones(len(data[2]))
    assert_allclose(score, f1_score(data[1], mine.predict(data[0]), sample_weight=weight))

    def by_hand(model, X, y, sample_weight):
        return f1_score(y, model.predict(X), sample_weight=sample_weight if request_ else None)

    unrouted = ours.LogisticRegressionCV(Cs=3, cv=3, scoring=by_hand).fit(*data)
    assert_same_search(mine, unrouted, ["scores_"], 1e-12)


def test_an_error_names_the_row_of_the_whole_table():
    X = DIABETES[0].copy()
    X[400, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[400, 2\]"):
        ours.LassoCV().fit(X, DIABETES[1])
