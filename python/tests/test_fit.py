"""libloss.fit reaches the optimum, or says why it has not."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from fit_support import (
    LOGISTIC,
    SLOPES,
    SOFTMAX,
    assert_optimal,
    correlated,
    in_parts,
    linear_program,
    problem,
    targets,
    text,
)
from numpy.testing import assert_allclose, assert_array_equal
from support import traced

import libloss
from libloss._core import catalogue

pytestmark = pytest.mark.filterwarnings("error")
SMOOTH = [
    entry
    for entry in catalogue.values()
    if entry.traits and not entry.traits & {"unnamed", "kinked", "on_probabilities", "first_order"}
]


def assert_same_model(a, b, rtol=1e-7):
    assert_allclose(a.weight, b.weight, rtol=0, atol=rtol * abs(b.weight).max())
    assert_allclose(a.bias, b.bias, rtol=rtol, atol=rtol)
    assert_allclose(a.value, b.value, rtol=rtol)


def test_a_fit_does_not_stop_at_its_start():
    result = libloss.fit([[1000], [2000], [3000]], [10, 20, 40], "poisson")
    assert_allclose([result.bias, *result.weight], [np.log(5), np.log(2) / 1000], rtol=1e-12)
    assert result.converged
    assert result.covariance is None


@pytest.mark.parametrize("entry", SMOOTH, ids=lambda entry: entry.name)
def test_every_smooth_loss_of_the_catalogue(entry, rng):
    X = correlated(rng, 200, 4) * [1e-3, 1, 10, 1e3]
    if "between_logits" in entry.traits:
        y = rng.normal(size=(200, 3))
    elif "per_row" in entry.traits:
        y = targets(rng, X, SOFTMAX)
    else:
        y = targets(rng, X, "gamma" if entry.traits & {"log_link", "residual"} else LOGISTIC)
    result = libloss.fit(X, y, entry.name, l2=1e-4)
    at = libloss.linear(X, result.weight, y, entry.name, bias=result.bias, l2=1e-4)
    assert_allclose(result.value, at.value, rtol=1e-12)
    assert_allclose(at.grad_weight / X.std(axis=0), 0, atol=1e-7)
    assert_allclose(at.grad_bias, 0, atol=1e-7)


@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (0.01, 0), (0, 0.03), (0.01, 0.03)])
@pytest.mark.parametrize("loss", SLOPES)
def test_penalties(loss, l2, l1, intercept, rng):
    X = correlated(rng, 300, 12)
    y = targets(rng, X[:, :4], loss)
    result = libloss.fit(X, y, loss, l2=l2, l1=l1, intercept=intercept)
    assert_optimal(result, X, y, loss, l2, l1, intercept)
    assert (result.weight == 0).any() == (l1 > 0)
    assert intercept or not np.any(result.bias)
    smooth = libloss.linear(X, result.weight, y, loss, bias=result.bias, l2=l2).value
    assert_allclose(result.value, smooth + l1 * abs(result.weight).sum(), rtol=1e-11)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("loss", SLOPES)
def test_scales_and_offsets_change_nothing(loss, form, rng):
    X = np.round(correlated(rng, 300, 5) * 64) / 64
    y = targets(rng, X, loss)
    scale, shift = 2.0 ** np.array([-27, -9, 0, 9, 27]), np.array([2e9, 0.3, -1e12, 1e6, 4e10]) // 1
    plain, raw = libloss.fit(X, y, loss), libloss.fit(form((X + shift) * scale), y, loss)
    assert_allclose(raw.weight * scale, plain.weight, rtol=1e-7)
    assert_allclose(raw.bias, plain.bias - plain.weight @ shift, rtol=1e-7)
    assert_allclose(raw.value, plain.value, rtol=1e-12)


@pytest.mark.parametrize(("l2", "l1"), [(1e-3, 0), (0, 1e-3)])
@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX, "poisson", "huber"])
def test_penalties_on_features_of_all_scales(loss, l2, l1, rng):
    X = correlated(rng, 300, 9) + 3
    y = targets(rng, X, loss)
    X *= np.logspace(-8, 8, 9)
    assert_optimal(libloss.fit(X, y, loss, l2=l2, l1=l1), X, y, loss, l2, l1)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
@pytest.mark.parametrize("loss", ["half_squared_error", "poisson", "gamma", "tweedie"])
def test_the_targets_scale_changes_nothing(loss, scale, rng):
    X, y = problem(rng, loss, 200, 4)
    weight = libloss.fit(X, y * scale, loss).weight / (scale if "squared" in loss else 1)
    assert_allclose(weight, libloss.fit(X, y, loss).weight, rtol=1e-9)


@pytest.mark.parametrize("loss", ["huber", "log_cosh"])
def test_a_robust_loss_of_huge_residuals_gives_the_median_regression(loss, rng):
    X, y = problem(rng, loss, 101, 4)
    median = linear_program(X, y, 0.5)[1]
    result = libloss.fit(X, 1e9 * y + 5e9, loss, offset=5e9)
    assert_allclose(result.weight / 1e9, median, atol=1e-7)
    assert libloss.fit(X, 1e9 * y + 5e9, loss, offset=5e9, start=result).iterations <= 20


def test_an_exact_fit_converges(rng):
    X = correlated(rng, 100, 4)
    result = libloss.fit(X, X @ [1, 2, 3, 4] + 1e6, "mse")
    assert_allclose([*result.weight, result.bias], [1, 2, 3, 4, 1e6], rtol=1e-9)
    assert not libloss.fit(X, np.zeros(100), "mse").weight.any()


def test_powers_whose_hessian_is_singular_in_double_precision(rng):
    x, y = rng.uniform(20, 80, 300), rng.normal(size=300)
    best = np.mean((np.polynomial.Polynomial.fit(x, y, 10)(x) - y) ** 2)
    assert_allclose(libloss.fit(np.vander(x, 11)[:, :-1], y, "mse").value, best, rtol=1e-9)


def test_a_column_of_ones_for_the_intercept(rng):
    X, y = problem(rng, "poisson", 300, 3)
    own = libloss.fit(np.c_[X + 1e7, np.ones(300)], y, "poisson", intercept=False)
    assert_allclose(own.weight[:3], libloss.fit(X, y, "poisson").weight, atol=1e-6)


def test_an_outlier_in_a_feature(rng):
    X, y = problem(rng, LOGISTIC, 300, 3)
    clean = libloss.fit(X[1:], y[1:], LOGISTIC)
    X[0], y[0] = [1e9, 0, 0], clean.weight[0] > 0
    assert_allclose(libloss.fit(X, y, LOGISTIC).weight, clean.weight, rtol=1e-7)


@pytest.mark.parametrize("loss", ["half_squared_error", LOGISTIC, SOFTMAX, "huber"])
def test_collinear_columns(loss, rng):
    X = correlated(rng, 300, 3)
    X = np.c_[X, np.eye(3)[rng.integers(3, size=300)][:, :2]]
    y = targets(rng, X, loss)
    extras = X[:, 0], 1e6 * (X[:, 1] - X[:, 2]), 1 - X[:, 3] - X[:, 4], np.full(300, 0.1), 0 * y
    wide = np.column_stack([X, *extras])
    plain, result = libloss.fit(X, y, loss), libloss.fit(wide, y, loss)
    assert_allclose(
        wide @ result.weight.T + result.bias, X @ plain.weight.T + plain.bias, atol=1e-7
    )
    assert_allclose(result.weight[..., 0], result.weight[..., 5], rtol=1e-9)
    assert not result.weight[..., -2:].any()
    assert_optimal(libloss.fit(wide[:, :-2], y, loss, l1=0.01), wide[:, :-2], y, loss, l1=0.01)


def test_positive_weights(rng):
    X, y = problem(rng, "huber", 100, 12)
    result = libloss.fit(X, y, "mse", intercept=False, positive=True)
    assert_allclose(result.weight, scipy.optimize.nnls(X, y)[0], rtol=1e-9)
    assert not result.weight.all()


def test_the_penalty_that_just_removes_every_weight(rng):
    X, y = problem(rng, LOGISTIC, 100, 5)
    most = abs(X.T @ (y - y.mean())).max() / 100
    assert not libloss.fit(X, y, LOGISTIC, l1=most).weight.any()
    assert np.count_nonzero(libloss.fit(X, y, LOGISTIC, l1=most * 0.999).weight) == 1


# ---- Each method ----


@pytest.mark.parametrize("l1", [0, 1e-3])
@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX, "poisson"])
def test_many_rows_sample_the_hessian(loss, l1, rng, capsys):
    X = correlated(rng, 30_000, 5) * np.logspace(-2, 4, 5)
    y = targets(rng, X / X.std(axis=0), loss)
    assert_optimal(libloss.fit(X, y, loss, l1=l1, verbose=True), X, y, loss, l1=l1, tolerance=1e-6)
    assert "1 row in" in capsys.readouterr().out


@pytest.mark.parametrize("l2", [0, 1e-7])
def test_samples_that_mislead(l2, rng):
    """A category of four rows, one that comes periodically, and a heavy tail."""
    rows = np.arange(30_000)
    X = np.c_[rng.normal(size=30_000), np.isin(rows, [6, 12, 18, 24]), rows % 6 == 0]
    y = targets(rng, X, LOGISTIC)
    y[[6, 12, 18, 24]] = 0, 1, 1, 1
    X = np.c_[X, rng.standard_cauchy(30_000)]
    assert_optimal(libloss.fit(X, y, LOGISTIC, l2=l2), X, y, LOGISTIC, l2, tolerance=1e-6)


@pytest.mark.parametrize(("l2", "l1"), [(1e-3, 0), (0, 8e-3), (1e-3, 5e-3)])
@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX, "poisson", "huber"])
def test_sparse_text(loss, l2, l1, rng):
    X, y = problem(rng, loss, 300, 4200, text)
    result = libloss.fit(X, y, loss, l2=l2, l1=l1)
    assert_optimal(result, X, y, loss, l2, l1, tolerance=1e-5)
    assert not l1 or 0 < np.count_nonzero(result.weight) < 1500


def test_wide_sparse_features_of_all_scales(rng, capsys):
    X, y = problem(rng, LOGISTIC, 1000, 5000, text)
    X = scipy.sparse.hstack([X, rng.normal(size=(1000, 3)) * [1e-8, 1e4, 1e8] + [0, 1e6, 0]])
    assert_optimal(
        libloss.fit(X, y, LOGISTIC, l2=1e-3, verbose=True), X, y, LOGISTIC, 1e-3, 0, 1, 1e-5
    )
    assert "Hessian" not in capsys.readouterr().out


def test_many_classes_of_dense_features(rng, capsys):
    X = correlated(rng, 2000, 60) * np.logspace(-3, 3, 60) + 100
    y = targets(rng, X / X.std(axis=0), SOFTMAX, classes=12)
    result = libloss.fit(X, y, SOFTMAX, l2=1e-4, verbose=True)
    assert_optimal(result, X, y, SOFTMAX, 1e-4, tolerance=1e-6)
    assert_allclose(result.weight.sum(axis=0), 0, atol=1e-12)
    assert "products" in capsys.readouterr().out


@pytest.mark.parametrize("l1", [0.1, 0.002])
def test_a_lasso_of_more_features_than_rows(l1, rng):
    X = rng.normal(size=(40, 800))
    y = X[:, :3].sum(axis=1) + rng.normal(size=40)
    result = libloss.fit(X, y, "half_squared_error", l1=l1)
    assert_optimal(result, X, y, "half_squared_error", l1=l1, tolerance=1e-5)
    assert np.count_nonzero(result.weight) < 40


@pytest.mark.parametrize("features", [4, 5000])
def test_a_loss_that_is_not_convex(features, rng):
    X = text(rng, 300, features)
    y = targets(rng, X, "gamma") ** 2
    result = libloss.fit(X, y, "tweedie", power=3, l2=0.01)
    at = libloss.linear(X, result.weight, y, "tweedie", power=3, bias=result.bias, l2=0.01)
    assert_allclose(at.grad_weight, 0, atol=1e-5)


# ---- No optimum ----


@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX])
def test_separable_classes(loss, form, rng):
    X = correlated(rng, 100, 3) * [1e-6, 1, 1e6]
    y = np.digitize(X[:, 0] * 1e6 + X[:, 1], [0] if loss == LOGISTIC else [-1, 1])
    with pytest.warns(libloss.ConvergenceWarning, match="separate the classes") as caught:
        result = libloss.fit(form(X), y, loss)
    assert caught[0].filename == __file__
    assert not result.converged
    scores = X @ result.weight.T + result.bias
    assert_array_equal(scores > 0 if loss == LOGISTIC else scores.argmax(axis=1), y)
    assert libloss.fit(form(X), y, loss, l2=1e-12).converged


@pytest.mark.parametrize("rows", [200, 30_000])
@pytest.mark.parametrize("loss", [LOGISTIC, "poisson"])
def test_a_category_whose_rows_are_all_zero(loss, rows, rng):
    X, y = problem(rng, loss, rows, 2)
    y[:2] = 0
    with pytest.warns(libloss.ConvergenceWarning, match="the features separate"):
        libloss.fit(np.c_[X, np.arange(rows) >= 2], y, loss)


@pytest.mark.parametrize(("loss", "y"), [(LOGISTIC, [1]), ("poisson", [0]), (SOFTMAX, [0, 2])])
def test_an_outcome_that_never_occurs(loss, y, rng):
    with pytest.warns(libloss.ConvergenceWarning, match="never occurs"):
        libloss.fit(correlated(rng, 50, 2), np.resize(y, 50), loss, l2=0.1)


@pytest.mark.parametrize(("first", "rows", "l2"), [(1, 200, 0), (2007, 150, 0.01)])
def test_classes_that_count_from_one_or_are_years(first, rows, l2, rng):
    X, y = problem(rng, SOFTMAX, rows, 2)
    with pytest.warns(libloss.ConvergenceWarning, match="class 0 never occurs"):
        libloss.fit(X, first + y, SOFTMAX, l2=l2)


@pytest.mark.parametrize(("features", "l1"), [(5, 0), (800, 0.01)])
def test_a_limit_on_the_steps(features, l1, rng):
    X = correlated(rng, 100, features)
    with pytest.warns(libloss.ConvergenceWarning, match="max_iter=1"):
        result = libloss.fit(X, targets(rng, X, LOGISTIC), LOGISTIC, l1=l1, max_iter=1)
    assert (result.converged, result.iterations) == (False, 1)


# ---- Options ----


@pytest.mark.parametrize("loss", [LOGISTIC, SOFTMAX, "tweedie", "huber"])
def test_weights_repeat_and_remove_rows(loss, rng):
    X, counts = correlated(rng, 200, 4), rng.integers(4, size=200)
    y = targets(rng, X, loss)
    repeated = libloss.fit(X.repeat(counts, 0), y.repeat(counts), loss, l2=0.01, covariance=True)
    X[counts == 0], y[counts == 0] = np.nan, 77
    weighted = libloss.fit(X, y, loss, l2=0.01, sample_weight=counts, covariance=True)
    assert_same_model(weighted, repeated)
    assert_allclose(weighted.covariance, repeated.covariance, atol=1e-8)
    assert_same_model(libloss.fit(X, y, loss, l2=0.01, sample_weight=counts * 1e-20), repeated)


def test_an_exposure_is_an_offset_or_a_weight(rng):
    X, exposure = correlated(rng, 200, 3), 10 ** rng.uniform(3, 6, 200)
    y = rng.poisson(exposure * np.exp(X[:, 0] - 10))
    offset = libloss.fit(X, y, "poisson", offset=np.log(exposure))
    rates = libloss.fit(X, y / exposure, "poisson", sample_weight=exposure)
    assert_allclose([*offset.weight, offset.bias], [*rates.weight, rates.bias], rtol=1e-8)


def test_several_outputs_are_separate_fits(rng):
    X = correlated(rng, 200, 3)
    y = np.column_stack([targets(rng, X, "poisson") * scale for scale in (1, 1e6)])
    both = libloss.fit(X, y, "poisson")
    assert_allclose(both.weight, [libloss.fit(X, t, "poisson").weight for t in y.T], rtol=1e-8)


def test_the_losss_options(rng):
    X, y = problem(rng, SOFTMAX, 200, 3)
    plain = libloss.fit(X, y, SOFTMAX)
    assert_same_model(libloss.fit(X, np.eye(3)[y], SOFTMAX), plain)
    assert_allclose(libloss.fit(X, y, SOFTMAX, temperature=4).weight, 4 * plain.weight, rtol=1e-7)
    weights = np.array([1.0, 2, 5])
    by_class = libloss.fit(X, y, SOFTMAX, class_weight=weights)
    assert_same_model(by_class, libloss.fit(X, y, SOFTMAX, sample_weight=weights[y]))
    ignoring = libloss.fit(X, np.r_[-100, y[1:]], SOFTMAX, ignore_index=-100)
    assert_same_model(ignoring, libloss.fit(X[1:], y[1:], SOFTMAX))
    anchored = libloss.fit(X, y, SOFTMAX, z_loss=0.1)  # a shift of all the scores changes this loss
    at = libloss.linear(X, anchored.weight, y, SOFTMAX, bias=anchored.bias, z_loss=0.1)
    assert_allclose(at.grad_bias, 0, atol=1e-9)
    against_the_rest = libloss.fit(X, y, LOGISTIC, labels=True)
    assert_allclose(against_the_rest.weight[2], libloss.fit(X, y == 2, LOGISTIC).weight, rtol=1e-7)


@pytest.mark.parametrize("l1", [0, 0.01])
@pytest.mark.parametrize("loss", ["poisson", SOFTMAX])
def test_a_warm_start(loss, l1, rng):
    X = correlated(rng, 200, 4) + 1000
    y = targets(rng, X, loss)
    cold = libloss.fit(X, y, loss, l1=l1)
    warm = libloss.fit(X, y, loss, l1=l1, start=pickle.loads(pickle.dumps(cold)))
    assert warm.iterations == 1
    assert_same_model(warm, cold)
    assert_same_model(libloss.fit(X, y, loss, l1=l1, start=(cold.weight * 50, 0)), cold)


def test_progress(rng, capsys):
    X, y = problem(rng, LOGISTIC, 100, 3)
    libloss.fit(X, y, LOGISTIC)
    assert not capsys.readouterr().out
    result = libloss.fit(X, y, LOGISTIC, verbose=True)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == result.iterations
    assert f"{result.value:.12g}" in lines[-1]


@pytest.mark.parametrize("l2", [0, 0.01])
def test_the_covariance_of_several_classes(l2, intercept, rng):
    X = correlated(rng, 200, 2) + 2
    y = targets(rng, X, SOFTMAX)
    result = libloss.fit(X, y, SOFTMAX, l2=l2, intercept=intercept, covariance=True)
    p = libloss.softmax(X @ result.weight.T + result.bias)
    by_scores = p[:, :, None] * (np.eye(3) - p[:, None, :])
    jacobian = np.array([np.c_[np.kron(np.eye(3), x), np.eye(3)] for x in X])
    hessian = np.einsum("nka,nkl,nlb->ab", jacobian, by_scores, jacobian)
    hessian[:6, :6] += 200 * l2 * np.eye(6)
    size = 9 if intercept else 6
    inverse = np.linalg.pinv(hessian[:size, :size], 1e-12)
    assert_allclose(result.covariance, inverse, atol=1e-10)


# ---- Input ----


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64, bool])
def test_a_narrow_x_is_fitted_in_double_precision(dtype, rng):
    X = (abs(correlated(rng, 300, 4)) * 2).astype(int).astype(dtype)
    y = targets(rng, X.astype(float), "poisson")
    assert_same_model(
        libloss.fit(X, y, "poisson"), libloss.fit(X.astype(float), y, "poisson"), 1e-12
    )


def test_input_as_users_have_it(rng):
    pandas = pytest.importorskip("pandas")
    X = correlated(rng, 100, 3) * (rng.random((100, 3)) < 0.7)
    y = targets(rng, X, LOGISTIC)
    clean = libloss.fit(X, y, LOGISTIC)
    sparse = scipy.sparse.csc_matrix(X), scipy.sparse.coo_array(X), scipy.sparse.lil_matrix(X)
    for given in X.tolist(), pandas.DataFrame(X), X.repeat(2, 1)[:, ::2], *sparse:
        assert_same_model(libloss.fit(given, y, LOGISTIC), clean)
    for given in y.tolist(), y[:, None], y > 0, pandas.Series(y), pandas.DataFrame(y):
        result = libloss.fit(X, given, LOGISTIC)
        assert result.weight.shape == (3,)
        assert_same_model(result, clean)


def test_no_features():
    assert_allclose(libloss.fit(np.empty((3, 0)), [1, 2, 6], "poisson").bias, np.log(3))


def test_a_memory_map_is_not_copied(rng, tmp_path):
    X = correlated(rng, 20_000, 60).astype(np.float32) + 1000
    y = targets(rng, X, LOGISTIC)
    in_memory = libloss.fit(X, y, LOGISTIC)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    result, peak = traced(lambda: libloss.fit(mapped, y, LOGISTIC))
    assert peak < X.nbytes / 5
    assert_same_model(result, in_memory, 1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("loss", [LOGISTIC, "squared_hinge", SOFTMAX])
def test_a_cell_that_is_not_finite_is_named(loss, bad, form, rng):
    X, y = problem(rng, loss, 50, 3)
    X[17, 2] = bad
    with pytest.raises(ValueError, match=rf"X\[17, 2\] is {bad}"):
        libloss.fit(form(X), y, loss)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [1, np.nan, 2]}, r"y\[1\] is nan"),
        ({"y": [1, 2]}, r"y has shape \(2,\), but X has 3 rows"),
        ({"y": [1, -2, 2]}, "-2"),
        ({"y": [0, 1, 0.5], "loss": SOFTMAX}, "0.5"),
        ({"y": [0, 1, -1], "loss": SOFTMAX}, "-1"),
        ({"y": [0, 1, 10**9], "loss": SOFTMAX}, "count from 0"),
        ({"offset": [0, 0, np.nan]}, r"offset\[2\] is nan"),
        ({"offset": [0, 0, -np.inf]}, "not finite where the fit starts"),
        ({"sample_weight": [1, -1, 1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": 0}, "sample_weight is zero"),
        ({"X": np.empty((0, 1)), "y": []}, "no rows"),
        ({"X": [[1e200], [-1e200], [3e200]]}, r"X\[:, 0\] is too large"),
        ({"X": [[1e-200], [-1e-200], [3e-200]]}, "too small"),
        ({"loss": "poison"}, "did you mean 'poisson'"),
        ({"loss": "logistic"}, "did you mean 'binary_cross_entropy_with_logits'"),
        ({"loss": "l1", "covariance": True}, "needs curvature"),
        ({"loss": "quantile", "covariance": True}, "needs curvature"),
        ({"covariance": "HC3"}, "covariance must be"),
        ({"loss": "softmax_focal"}, "needs a Hessian"),
        ({"loss": "binary_cross_entropy"}, "takes probabilities"),
        ({"l2": -1}, "l2 must be"),
        ({"l1": np.nan}, "l1 must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"start": ([1, 2], 0)}, "start has a weight of shape"),
        ({"start": ([np.nan], 0)}, "start must be finite"),
        ({"X": scipy.sparse.eye_array(3, 20_000), "covariance": True}, "up to 10000 weights"),
    ],
)
def test_bad_values(change, message):
    with pytest.raises(ValueError, match=message):
        libloss.fit(**{"X": [[1.0], [2], [4]], "y": [1, 3, 2], "loss": "poisson"} | change)


@pytest.mark.parametrize("option", ["reduction", "delta", "alpha", "bias"])
def test_options_that_do_not_apply(option):
    hint = "; use l2 or l1" if option == "alpha" else ""
    with pytest.raises(TypeError, match=f"no option '{option}'{hint}"):
        libloss.fit([[1.0], [2]], [1, 3], "poisson", **{option: 1})


@pytest.mark.parametrize(
    ("missing", "use", "message"),
    [
        ("scipy", "libloss.fit([[1]], [1], 'mse')", "libloss[scipy]"),
        ("sklearn", "import libloss.sklearn", "libloss[sklearn]"),
    ],
)
def test_a_missing_package_is_named(missing, use, message):
    program = f"import sys; sys.modules['{missing}'] = None; import libloss; print('ready'); {use}"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "ready" in done.stdout
    assert message in done.stderr


# ---- Partitions ----


@pytest.mark.parametrize("l1", [0, 0.01])
@pytest.mark.parametrize("loss", [SOFTMAX, "poisson", "huber"])
@pytest.mark.parametrize("sparse", [False, True])
def test_partitions_equal_the_single_fit(sparse, loss, l1, rng):
    """One partition is empty, one has no weight, and the others see different classes."""
    X = text(rng, 300, 5000) if sparse else correlated(rng, 300, 4) + 1e6
    y = targets(rng, X, loss)
    X, y, weight = X[np.argsort(y)], np.sort(y), rng.random(300) * (np.arange(300) >= 10)
    options = {"l1": l1, "l2": 0.01, "covariance": not sparse}
    whole = libloss.fit(X, y, loss, sample_weight=weight, **options)
    pieces = slice(10), slice(10, 10), slice(10, 70), slice(70, None)
    run = in_parts(*(libloss.Partition(X[i], y[i], sample_weight=weight[i]) for i in pieces))
    parts = libloss.fit_partitions(run, loss, **options)
    assert_same_model(parts, whole, 1e-5 if sparse else 1e-7)
    assert sparse or np.allclose(parts.covariance, whole.covariance, rtol=1e-5)


def test_partitions_must_have_the_same_columns():
    parts = [libloss.Partition(np.ones((2, columns)), [1, 2]) for columns in (2, 3)]
    with pytest.raises(ValueError, match=r"X \(2, 2\).*X \(2, 3\)"):
        libloss.fit_partitions(in_parts(*parts), "mse")
