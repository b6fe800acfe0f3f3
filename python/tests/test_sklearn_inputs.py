"""What the estimators take: frames, sparse formats, offsets, and input that skips the checks."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from support import traced

pytest.importorskip("sklearn")
from sklearn import config_context, datasets, linear_model
from sklearn.base import is_classifier
from sklearn.metrics import d2_tweedie_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn_support import IRIS, TIGHT, assert_same_model, peer_fit

import libloss.sklearn as ours
from libloss.sklearn import _inputs

X, Y = IRIS
EVERY = pytest.mark.parametrize("name", ours.__all__)


def new(name):
    return getattr(ours, name)(**({"alphas": [0.1, 0.01], "cv": 2} if "CV" in name else {}))


def scores(model, x):
    return model.decision_function(x) if is_classifier(model) else model.predict(x)


# ---- Frames and sparse matrices ----


@EVERY
def test_a_categorical_column_is_refused_by_name(name):
    frame = pd.DataFrame({"length": X[:, 0], "plot": np.arange(150) % 7})
    model, levels = new(name).fit(frame, Y + 1), frame.astype({"plot": "category"})
    with pytest.raises(ValueError, match="categorical column 'plot': encode it"):
        model.predict(levels)
    with pytest.raises(ValueError, match="categorical column 'plot': encode it"):
        model.fit(levels, Y + 1)


@EVERY
def test_repeated_entries_add_up_as_numbers(name):
    dense = (10 * X[:, :2]).round()
    dense[0, 0] = 300
    places = np.repeat(np.arange(dense.size), dense.ravel().astype(int))
    coo = scipy.sparse.coo_matrix((np.ones(len(places), np.uint8), np.divmod(places, 2)))
    right = new(name).fit(dense, Y + 1)
    assert_same_model(new(name).fit(coo, Y + 1), right)
    assert_allclose(scores(right, coo), scores(right, dense), atol=1e-12)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["Ridge", "LinearSVC"])
def test_a_frame_of_sparse_columns_stays_sparse(name, rng):
    table = pd.DataFrame({"age": rng.random(20_000), "town": rng.integers(0, 200, 20_000)})
    frame, y = pd.get_dummies(table, columns=["town"], sparse=True), rng.integers(0, 2, 20_000)
    dense = np.c_[table.age, np.eye(200)[table.town]]
    right = new(name).fit(scipy.sparse.csr_matrix(dense), y)
    model = new(name)
    predicted, peak = traced(lambda: scores(model.fit(frame, y), frame))
    assert peak < dense.nbytes / 4
    assert_allclose(predicted, scores(right, dense), atol=1e-9)
    assert_array_equal(model.feature_names_in_, frame.columns)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[frame.columns[::-1]])


# ---- The usual inputs, which skip scikit-learn's checks ----

USUAL = [np.asarray, np.asfortranarray, scipy.sparse.csr_matrix, scipy.sparse.csc_array]


@pytest.mark.parametrize("form", USUAL)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["LogisticRegression", "Lasso", "Ridge", "PoissonRegressor"])
def test_usual_input_skips_the_checks_and_gives_the_same(name, dtype, form, monkeypatch, rng):
    x, y, weight = X.astype(dtype), (Y == 1).astype(dtype), rng.random(150).astype(dtype)
    checked = new(name).fit(x.tolist(), y.tolist(), weight.tolist())
    for check in "validate_data", "check_array", "check_classification_targets":
        monkeypatch.delattr(_inputs, check)
    model = new(name).fit(form(x), y, weight)
    assert_same_model(model, checked)
    assert vars(model).keys() == vars(checked).keys()
    by_hand = x.astype(float) @ np.ravel(model.coef_) + model.intercept_
    by_hand = np.exp(by_hand) if name == "PoissonRegressor" else by_hand
    assert_allclose(scores(model, form(x)), by_hand, atol=1e-13)


def outcome(action):
    """The classes or the error, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action()
        except ValueError as error:
            result = str(error)
    return result, [str(x.message) for x in caught if x.category is not RuntimeWarning]


@pytest.mark.parametrize(
    "y",
    [
        Y == 1,
        np.where(Y, -1, 1).astype(np.int8),
        np.where(Y, 7, 2).astype(np.float32),
        Y.astype(np.uint16) * 1000,
        np.where(Y, 0.5, 1),
        np.where(Y, 1e30, 1),
        np.where(Y, np.nan, 1),
        np.where(Y, np.inf, 1),
        np.arange(150) % 80,
        Y[:, None],
        Y[1:],
        np.c_[Y, Y],
    ],
)
def test_labels_give_scikit_learns_classes_errors_and_warnings(y):
    def classes(model):
        found = model.fit(X[:, :1], y).classes_
        return found.dtype, found.tolist()

    theirs = outcome(lambda: classes(linear_model.LogisticRegression(solver="newton-cg")))
    assert outcome(lambda: classes(ours.LogisticRegression())) == theirs


@pytest.mark.parametrize("form", USUAL)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_predict_refuses_a_value_that_is_not_finite_even_if_its_weight_is_0(value, form):
    model, x = ours.Lasso(100).fit(X, Y), X.copy()
    assert not model.coef_.any()
    x[7, 2] = value
    peer = linear_model.Lasso(100).fit(X, Y)
    with pytest.raises(ValueError, match="Input X contains"):
        model.predict(form(x))
    assert outcome(lambda: model.predict(x)) == outcome(lambda: peer.predict(x))


def test_a_refit_to_an_array_drops_the_feature_names():
    frame = datasets.load_iris(as_frame=True).data
    model = ours.Ridge().fit(frame, Y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    model.fit(X[:, :3], Y)
    assert model.n_features_in_ == 3
    assert not hasattr(model, "feature_names_in_")
    with pytest.raises(ValueError, match="X has 4 features, but Ridge is expecting 3"):
        model.predict(X)


@pytest.mark.parametrize("name", ["LogisticRegression", "LinearRegression", "Lasso"])
def test_a_large_x_is_not_copied(name, rng):
    x, y = rng.normal(size=(20_000, 50)).astype(np.float32), rng.integers(0, 2, 20_000)
    new(name).fit(x[:100], y[:100])  # which imports the solver
    assert traced(lambda: new(name).fit(x, y).predict(x))[1] < x.nbytes / 2


# ---- Offsets ----


@pytest.fixture
def claims(rng):
    years = rng.uniform(0.1, 3, 150)
    return 1 + rng.poisson(years * np.exp(X[:, 0] / 2)), years


@pytest.mark.parametrize(
    ("model", "power"),
    [
        (ours.PoissonRegressor(alpha=0), 1),
        (ours.GammaRegressor(alpha=0), 2),
        (ours.TweedieRegressor(power=1.5, alpha=0), 1.5),
        (ours.LinearRegressor("poisson"), 1),
    ],
)
def test_an_offset_is_a_fit_of_the_rate_with_weights(model, power, matrix, claims, rng):
    (y, years), weight = claims, rng.random(150)
    model.fit(matrix(X), y, weight, offset=np.log(years))
    peer = linear_model.TweedieRegressor(power=power, alpha=0, **TIGHT)
    assert_same_model(model, peer_fit(peer, X, y / years, weight * years ** (2 - power)))
    means = peer.predict(X) * years
    assert_allclose(model.predict(matrix(X)), peer.predict(X), rtol=1e-6)
    assert_allclose(model.predict(matrix(X), offset=np.log(years).tolist()), means, rtol=1e-6)
    right = d2_tweedie_score(y, means, sample_weight=weight, power=power)
    if isinstance(model, ours.LinearRegressor):
        right = r2_score(y, means, sample_weight=weight)
    assert_allclose(model.score(matrix(X), y, weight, offset=np.log(years)), right, rtol=1e-6)


@pytest.mark.parametrize("outside", ["search", "pipeline"])
def test_an_offset_is_routed_through_searches_and_pipelines(outside, claims):
    (y, years), alphas = claims, [0.01, 10]
    offset, folds = np.log(years), KFold(3, shuffle=True, random_state=0)
    with config_context(enable_metadata_routing=True):
        model = ours.PoissonRegressor().set_fit_request(offset=True)
        model.set_predict_request(offset=True).set_score_request(offset=True, sample_weight=True)
        if outside == "search":
            pytest.importorskip("sklearn", "1.10", "1.6 gives a pipeline's score no metadata")
            pipeline = make_pipeline(FunctionTransformer(np.log), model)
            search = GridSearchCV(pipeline, {"poissonregressor__alpha": alphas}, cv=folds)
            predicted = search.fit(X, y, offset=offset).best_estimator_.predict(X, offset=offset)
        else:
            search = GridSearchCV(model, {"alpha": alphas}, cv=folds)
            make_pipeline(FunctionTransformer(np.log), search).fit(X, y, offset=offset)
            best = make_pipeline(FunctionTransformer(np.log), search.best_estimator_)
            predicted = best.predict(X, offset=offset)

    def by_hand(alpha, train, test):
        peer = linear_model.PoissonRegressor(alpha=alpha / years[train].mean(), **TIGHT)
        peer_fit(peer, np.log(X[train]), (y / years)[train], years[train])
        return peer.predict(np.log(X[test])) * years[test]

    for k, (train, test) in enumerate(folds.split(X)):
        right = [d2_tweedie_score(y[test], by_hand(x, train, test), power=1) for x in alphas]
        assert_allclose(search.cv_results_[f"split{k}_test_score"], right, rtol=1e-6)
    assert_allclose(predicted, by_hand(alphas[search.best_index_], ..., ...), rtol=1e-6)


def test_bad_offsets(claims):
    y, model = claims[0], ours.PoissonRegressor().fit(X, claims[0])
    assert not model.predict(X, offset=-np.inf).any()  # an exposure of 0
    for offset, message in (np.zeros(3), "offset has shape"), (np.nan, r"offset\[0\] is nan"):
        with pytest.raises(ValueError, match=message):
            model.predict(X, offset=offset)
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="takes no offset"):
        ours.TweedieRegressor(power=1, link="identity").fit(X, y, offset=np.ones(150))
