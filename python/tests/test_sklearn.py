"""libloss.sklearn and fit, against scikit-learn and statsmodels on their own data, unscaled."""

import inspect
import pickle
import warnings

import numpy as np
import pytest
import scipy.sparse
from fit_support import LOGISTIC, SOFTMAX
from numpy.testing import assert_allclose, assert_array_equal

import libloss

pytest.importorskip("sklearn")
from sklearn import datasets, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import libloss.sklearn as ours

DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
CANCER = datasets.load_breast_cancer(return_X_y=True)
IRIS = datasets.load_iris(return_X_y=True)
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 1000}


def peer_fit(estimator, *data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecated parameters, and of rounding near 1e-12
        return estimator.fit(*data)


def assert_same_model(a, b, tolerance=1e-6):
    for name in "coef_", "intercept_":
        mine, theirs = getattr(a, name), getattr(b, name)
        assert np.shape(mine) == np.shape(theirs)
        assert_allclose(mine, theirs, rtol=0, atol=tolerance * np.max(abs(theirs)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ours.__all__)
def test_scikit_learns_checks(name):
    check_estimator(getattr(ours, name)())


@pytest.mark.parametrize("name", [x for x in ours.__all__ if hasattr(linear_model, x)])
def test_every_parameter_of_scikit_learn_is_taken(name):
    mine = inspect.signature(getattr(ours, name)).parameters
    parameters = inspect.signature(getattr(linear_model, name)).parameters
    assert mine.keys() >= parameters.keys()
    pytest.importorskip("sklearn", "1.10", "the defaults are those of the newest")
    for key, theirs in parameters.items():
        assert mine[key].default == theirs.default or theirs.default == "deprecated"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("class_weight", [None, "balanced", {0: 3, 1: 0.5}])
@pytest.mark.parametrize("name", ["breast_cancer", "wine", "iris"])
def test_logistic_regression(name, class_weight, rng):
    if class_weight == "balanced":
        pytest.importorskip("sklearn", "1.7", "earlier versions balance without the sample weights")
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    data = X, y, rng.integers(1, 4, len(y))
    mine = ours.LogisticRegression(C=0.5, class_weight=class_weight).fit(*data)
    peer = linear_model.LogisticRegression(C=0.5, class_weight=class_weight, **TIGHT)
    assert_same_model(mine, peer_fit(peer, *data))
    for method in "predict", "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(getattr(mine, method)(X), getattr(peer, method)(X), atol=1e-5)


def test_digits():
    X, y = datasets.load_digits(n_class=4, return_X_y=True)
    peer = peer_fit(linear_model.LogisticRegression(**TIGHT), X, y)
    assert_same_model(ours.LogisticRegression().fit(X, y), peer, 1e-5)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_l1_logistic_regression(l1_ratio):
    pytest.importorskip("sklearn", "1.10", "the peer's solver is new")
    data = CANCER[0][:, [0, 1, 2, 4, 5, 8, 9]], CANCER[1]
    settings = TIGHT | {"solver": "newton-cd-gram", "l1_ratio": l1_ratio, "alpha": 5.0}
    mine = ours.LogisticRegression(alpha=5.0, l1_ratio=l1_ratio).fit(*data)
    peer = peer_fit(linear_model.LogisticRegression(**settings), *data)
    assert_same_model(mine, peer, 1e-5)
    assert_array_equal(mine.coef_ == 0, peer.coef_ == 0)
    assert not mine.coef_.all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"C": 4, "n_jobs": -1, "multi_class": "auto", "solver": "sag"}, {"alpha": 0.25}),
        ({"penalty": "l1", "solver": "saga", "l1_ratio": None}, {"l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": 0.5, "dual": False}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.5}, {"l1_ratio": 0.5}),
        ({"penalty": None}, {"alpha": 0}),
        ({"C": np.inf}, {"alpha": 0}),
    ],
)
def test_each_versions_way_to_set_the_penalty(old, new):
    data = CANCER[0][:, :5], CANCER[1]
    assert_same_model(*(ours.LogisticRegression(**x).fit(*data) for x in (old, new)), 1e-12)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_liblinear_penalises_the_intercept(form):
    """scikit-learn's own liblinear is deprecated, so the peer has the constant feature instead."""
    X, y = IRIS
    mine = ours.LogisticRegression(solver="liblinear", intercept_scaling=3).fit(form(X), y)
    peer = OneVsRestClassifier(linear_model.LogisticRegression(fit_intercept=False, **TIGHT))
    extended = np.c_[X, np.full(len(X), 3)]
    assert_allclose(
        mine.predict_proba(X), peer_fit(peer, extended, y).predict_proba(extended), 1e-6
    )


def test_multi_class():
    X, y = IRIS
    peer = peer_fit(OneVsRestClassifier(linear_model.LogisticRegression(**TIGHT)), X, y)
    mine = ours.LogisticRegression(multi_class="ovr").fit(X, y)
    assert_allclose(mine.predict_proba(X), peer.predict_proba(X), rtol=1e-6)

    mine = ours.LogisticRegression(multi_class="multinomial", warm_start=True).fit(X, y == 1)
    both = libloss.fit(X, y == 1, SOFTMAX, l2=1 / len(y))
    assert_allclose(mine.coef_, both.weight[1:], rtol=1e-8)
    assert_allclose(mine.predict_proba(X), libloss.softmax(X @ both.weight.T + both.bias), 1e-8)
    assert mine.fit(X, y == 1).n_iter_ == 1


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": np.array([0, 10, 10])},
        {"fit_intercept": False},
        {"positive": True, "tol": 1e-14},
    ],
)
def test_ridge_of_several_targets(settings):
    X, y = datasets.load_linnerud(return_X_y=True)
    peer = peer_fit(linear_model.Ridge(**settings), X, y)
    assert_same_model(ours.Ridge(**settings).fit(X, y), peer, 1e-5 if "tol" in settings else 1e-9)


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_ridge(shape, rng):
    X, y = DIABETES
    data = X, y.reshape(shape), rng.random(len(y))
    mine, peer = ours.Ridge(30).fit(*data), linear_model.Ridge(30).fit(*data)
    assert_same_model(mine, peer, 1e-10)
    assert mine.predict(X).shape == peer.predict(X).shape
    assert_allclose(mine.predict(X), peer.predict(X))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PoissonRegressor", {}),
        ("PoissonRegressor", {"alpha": 0, "fit_intercept": False}),
        ("GammaRegressor", {"alpha": 0.01}),
        ("TweedieRegressor", {}),
        ("TweedieRegressor", {"power": 1.5}),
        ("TweedieRegressor", {"power": 3, "alpha": 1e-4}),
        ("TweedieRegressor", {"power": 0, "link": "log"}),
        ("TweedieRegressor", {"power": 1, "link": "identity"}),
    ],
)
def test_generalized_linear_models(name, settings, rng):
    X, y, weight = *DIABETES, rng.random(442)
    mine = getattr(ours, name)(**settings).fit(X, y, weight)
    peer = peer_fit(getattr(linear_model, name)(**settings, **TIGHT), X, y, weight)
    assert_same_model(mine, peer, 1e-5)
    assert_allclose(mine.score(X, y, weight), peer.score(X, y, weight), rtol=1e-6)


def test_the_elastic_net():
    mine = ours.LinearRegressor(alpha=20, l1_ratio=0.9).fit(*DIABETES)
    peer = linear_model.ElasticNet(20, l1_ratio=0.9, tol=1e-14, max_iter=10**5).fit(*DIABETES)
    assert_same_model(mine, peer, 1e-9)
    assert_array_equal(mine.coef_ == 0, peer.coef_ == 0)


def test_a_support_vector_machine():
    peer = LinearSVC(fit_intercept=False, dual=False, tol=1e-12).fit(*IRIS)
    mine = ours.LinearClassifier(alpha=1 / 150, fit_intercept=False).fit(*IRIS)
    assert_allclose(mine.coef_, peer.coef_, atol=1e-6)
    assert not hasattr(mine, "predict_proba")


@pytest.mark.parametrize(("loss", "classes"), [(LOGISTIC, 2), (SOFTMAX, 2), (SOFTMAX, 3)])
def test_a_linear_classifiers_probabilities(loss, classes):
    X, y = IRIS[0][:, :1], IRIS[1] % classes
    mine = ours.LinearClassifier(loss, alpha=0, warm_start=True).fit(X, y)
    peer = peer_fit(linear_model.LogisticRegression(C=np.inf, **TIGHT), X, y)
    assert_allclose(mine.predict_proba(X), peer.predict_proba(X), rtol=1e-6)
    assert mine.fit(X, y).n_iter_ == 1


def test_a_linear_regressors_options():
    mine = ours.LinearRegressor("huber", loss_options={"delta": 30}).fit(*DIABETES)
    assert_array_equal(mine.coef_, libloss.fit(*DIABETES, "huber", delta=30).weight)


def test_a_search_over_a_pipeline_of_a_frame_with_string_labels():
    wine = datasets.load_wine(as_frame=True)
    X, y = wine.data, wine.target_names[wine.target]

    def search(model):
        grid = {"logisticregression__C": [0.001, 0.1]}
        return GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=2)

    mine = pickle.loads(pickle.dumps(search(ours.LogisticRegression()).fit(X, y)))
    peer = peer_fit(search(linear_model.LogisticRegression(**TIGHT)), X, y)
    assert mine.best_params_ == peer.best_params_
    assert_array_equal(mine.predict(X), peer.predict(X))

    model = ours.LogisticRegression().fit(X, y)
    assert_array_equal(model.feature_names_in_, X.columns)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[X.columns[::-1]])


def test_the_warning_is_scikit_learns():
    with pytest.warns(ConvergenceWarning, match="separate the classes"):
        ours.LogisticRegression(alpha=0).fit(IRIS[0], IRIS[1] == 0)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ours.LogisticRegression(C=2, alpha=2), "not both"),
        (ours.LogisticRegression(C=0), "C must be"),
        (ours.LogisticRegression(C=-1), "C must be"),
        (ours.LogisticRegression(l1_ratio=2), "l1_ratio must be"),
        (ours.LogisticRegression(penalty="l3"), "penalty must be"),
        (ours.Ridge([1, 2]), "alpha has 2 values"),
        (ours.TweedieRegressor(link="logit"), "link must be"),
        (ours.LinearClassifier("poisson"), "LinearRegressor takes it"),
        (ours.LinearRegressor(SOFTMAX), "LinearClassifier takes it"),
    ],
)
def test_bad_parameters(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*IRIS)


@pytest.mark.parametrize(
    ("name", "loss", "options", "family"),
    [
        ("spector", LOGISTIC, {}, lambda f: f.Binomial()),
        ("cpunish", "poisson", {}, lambda f: f.Poisson()),
        ("randhie", "poisson", {}, lambda f: f.Poisson()),
        ("scotland", "gamma", {}, lambda f: f.Gamma(f.links.Log())),
        ("fair", "tweedie", {"power": 1.5}, lambda f: f.Tweedie(var_power=1.5)),
        ("longley", "half_squared_error", {}, lambda f: f.Gaussian()),
    ],
)
def test_coefficients_and_standard_errors_of_statsmodels(name, loss, options, family):
    sm = pytest.importorskip("statsmodels.api")
    data = getattr(sm.datasets, name).load_pandas()
    X, y = data.exog, data.endog
    model = sm.GLM(y, sm.add_constant(X, prepend=False), family(sm.families))
    peer = model.fit(tol=1e-13, scale=1.0)
    mine = libloss.fit(X, y, loss, covariance=True, **options)
    assert_allclose([*mine.weight, mine.bias], peer.params, rtol=1e-6)
    observed = -model.hessian(peer.params.to_numpy(), scale=1.0, observed=True)
    scale = np.outer(*2 * [observed.diagonal() ** -0.5])
    assert_allclose(mine.covariance, np.linalg.inv(observed * scale) * scale, rtol=1e-5)


def test_the_multinomial_logit_of_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    data = sm.datasets.anes96.load_pandas()
    peer = sm.MNLogit(data.endog, sm.add_constant(data.exog, prepend=False)).fit(disp=0, tol=1e-12)
    mine = libloss.fit(data.exog, data.endog, SOFTMAX, covariance=True)
    table = np.c_[mine.weight, mine.bias]
    assert_allclose(table[1:] - table[0], peer.params.T, rtol=1e-7)
    of_biases = mine.covariance[-7:, -7:]
    variances = of_biases.diagonal()[1:] + of_biases[0, 0] - 2 * of_biases[0, 1:]
    assert_allclose(np.sqrt(variances), peer.bse.iloc[-1], rtol=1e-7)


@pytest.mark.filterwarnings("ignore:.*never occurs")
def test_a_last_class_without_weight_keeps_its_column():
    X, y = datasets.load_wine(return_X_y=True)
    p = ours.LogisticRegression().fit(X, y, sample_weight=y < 2).predict_proba(X)
    assert p.shape == (len(y), 3)
    assert p[:, 2].max() < 1e-3


def test_the_score_of_a_tweedie_power_below_1():
    X, y = datasets.load_diabetes(return_X_y=True)
    theirs = linear_model.TweedieRegressor(power=0.5, solver="newton-cholesky", tol=1e-10)
    score = ours.TweedieRegressor(power=0.5).fit(X, y).score(X, y)
    assert_allclose(score, theirs.fit(X, y).score(X, y), rtol=1e-6)
