"""Linear models against the textbook loss of X @ W.T + bias."""

import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from reference import assert_close
from scipy.special import log_softmax, logsumexp
from support import run_program, traced

import libloss

CE = "softmax_cross_entropy"


def with_int64_indices(x):
    matrix = scipy.sparse.csr_array(x)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def shuffled_coo(x):
    m = scipy.sparse.coo_array(x)
    order = np.random.default_rng(0).permutation(m.nnz)
    return scipy.sparse.coo_array((m.data[order], (m.row[order], m.col[order])), m.shape)


def with_repeats(x):
    m = scipy.sparse.csr_array(x)
    return scipy.sparse.csr_array(
        (m.data.repeat(2) / 2, m.indices.repeat(2), 2 * m.indptr), m.shape
    )


FORMS = {
    "dense": np.asarray,
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x[::-1], 2, 1)[::-1, ::2],
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "integers": lambda x: x.astype(np.int8),
    "byte-swapped": lambda x: x.astype(">f8"),
    "csr": scipy.sparse.csr_matrix,
    "csr, 64-bit": with_int64_indices,
    "csc of integers": lambda x: scipy.sparse.csc_array(x.astype(int)),
    "csr with repeats": with_repeats,
    "coo by rows": scipy.sparse.coo_matrix,
    "coo by columns": lambda x: scipy.sparse.csc_array(x).tocoo(),
    "coo": shuffled_coo,
    "lil": scipy.sparse.lil_array,
    "float16": lambda x: x.astype(np.float16),
    "prepared": lambda x: libloss.LinearData(x.astype(np.float32), np.float64),
    "centered": lambda x: libloss.LinearData(x + 1e15).centered(np.full(4, 1e15)),
    "centered csr": lambda x: libloss.LinearData(with_repeats(x + 1e15)).centered([1e15] * 4),
    "transposed": lambda x: libloss.LinearData(with_repeats(x), transpose=True),
    "pickled": lambda x: pickle.loads(pickle.dumps(libloss.LinearData(shuffled_coo(x)))),
}


@pytest.fixture
def model(rng):
    x = rng.integers(-1, 2, (7, 4)).astype(float)
    return x, rng.normal(size=(3, 4)), rng.normal(size=3), rng.integers(3, size=7)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_output(model, rng, form):
    x, w, b, labels = model
    offset, weight, direction = (
        rng.normal(size=(7, 3)),
        rng.uniform(size=7),
        rng.normal(size=(3, 5)),
    )
    joined = np.column_stack([w, b])

    def objective(joined, x=x):
        terms = reference.terms(CE, x @ joined[:, :4].T + joined[:, 4] + offset, np.eye(3)[labels])
        return np.average(terms, weights=weight) + 0.3 / 2 * (joined[:, :4] ** 2).sum()

    r = libloss.linear(
        form(x),
        w,
        labels,
        loss=CE,
        bias=b,
        offset=offset,
        l2=0.3,
        sample_weight=weight,
        input_grad=True,
        predict=True,
        weight_direction=direction[:, :4],
        bias_direction=direction[:, 4],
    )
    assert_close(r.value, objective(joined))
    assert_close(r.sum / r.total_weight, objective(joined) - 0.15 * (w**2).sum())
    assert_close(
        np.column_stack([r.grad_weight, r.grad_bias]), reference.gradient(objective, joined)
    )
    assert_close(r.grad_input, reference.gradient(lambda x: objective(joined, x), x))
    expected = reference.hessian_times(objective, joined, direction)
    assert_close(np.column_stack([r.hvp_weight, r.hvp_bias]), expected, 1e-6)
    assert_close(r.prediction, reference.softmax(x @ w.T + b + offset))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("loss", [CE, "poisson"])
def test_second_order(model, rng, form, loss):
    x, w, b, labels = model
    weight, direction = rng.uniform(size=7), rng.normal(size=15)
    scores = x @ w.T + b
    means = reference.softmax(scores) if loss == CE else np.exp(scores)
    expected = np.diag([0.3] * 12 + [0] * 3)
    for row, mean, share in zip(x, means, weight, strict=True):
        jacobian = np.hstack([np.kron(np.eye(3), row), np.eye(3)])
        by_scores = np.diag(mean) - (np.outer(mean, mean) if loss == CE else 0)
        expected += share * jacobian.T @ by_scores @ jacobian

    job = form(x), np.asfortranarray(w), np.eye(3)[labels], loss
    options = {"bias": b, "l2": 0.3, "sample_weight": weight, "reduction": "sum"}
    r = libloss.linear(*job, **options, hessian=True, diagonal=True, curvature=True)
    assert_close(r.hessian, expected, 1e-13)
    assert (r.hessian == r.hessian.T).all()
    assert_close(np.append(r.diagonal_weight, r.diagonal_bias), expected.diagonal(), 1e-13)
    along = {"weight_direction": direction[:12].reshape(3, 4), "bias_direction": direction[12:]}
    product = libloss.linear(*job, **options, **along, known_curvature=r.curvature)
    assert_close(np.append(product.hvp_weight, product.hvp_bias), expected @ direction, 1e-13)
    assert product.value is product.grad_weight is None


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.int64])
@pytest.mark.parametrize("model_type", [np.float16, np.float32, np.float64])
def test_narrow_features_are_read_in_place(rng, dtype, model_type):
    x = rng.integers(2, size=(4000, 100)).astype(dtype)
    w, y = (rng.normal(size=100) / 8).astype(model_type), rng.normal(size=4000)
    r, peak = traced(lambda: libloss.linear(x, w, y, "half_squared_error", reduction="sum"))
    assert peak < x.size / 4
    wide = model_type == np.float64 or dtype == np.int64
    assert r.grad_weight.dtype == (np.float64 if wide else np.float32)
    x = x.astype(float)
    assert_close(r.grad_weight, (x @ w - y) @ x, 1e-12 if wide else 1e-5)


@pytest.mark.parametrize("order", "CF")
def test_few_rows_against_many_features(rng, order):
    x = scipy.sparse.random_array((40, 5000), density=0.002, format="lil", random_state=rng)
    x[:, 7] = 1
    x, w, y = x.tocsr(), np.asarray(rng.normal(size=(3, 5000)), order=order), np.ones((40, 3))
    expected = (x.T @ (x @ w.T - y)).T
    r = libloss.linear(x, w, y, "half_squared_error", reduction="sum", l2=0.5)
    assert_close(r.grad_weight, expected + 0.5 * w, 1e-13)
    out = np.ones_like(w)
    for accumulate in (False, True):
        options = {"reduction": "sum", "out": out, "accumulate": accumulate}
        libloss.linear(x, w, y, "half_squared_error", **options)
    assert_close(out, 2 * expected, 1e-13)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, with_repeats])
def test_moments_whatever_the_offsets(rng, form):
    noise = rng.integers(-3, 4, (500, 4)) * [1, 2.0**-70, 0, 1]
    offsets, weight = np.array([2.0**50, 0, 0.1, 0]), rng.uniform(size=500)
    x = noise + offsets
    x[3, 1], weight[3] = np.nan, 0
    mean, variance = libloss.LinearData(form(x)).moments(weight)
    expected = np.average(noise, 0, weight)
    np.testing.assert_allclose(mean, expected + offsets, 1e-12)
    np.testing.assert_allclose(variance, np.average((noise - expected) ** 2, 0, weight), 1e-12)
    x[9, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[9, 2\] is inf"):
        libloss.LinearData(form(x)).moments(weight)


@pytest.mark.parametrize("form", [np.asarray, with_repeats])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_moments_of_centered_data(rng, form, dtype):
    x = rng.normal(1000, size=(50, 3)).astype(dtype)
    data = libloss.LinearData(form(x), transpose=True).centered([1000, 0.1, 0])
    mean, variance = data.moments()
    assert mean.dtype == variance.dtype == np.float64
    np.testing.assert_allclose(mean, (x.astype(float) - data.center).mean(0), 1e-13)
    np.testing.assert_allclose(variance, x.astype(float).var(0), 1e-13)


def test_linear_data_names_its_mistakes():
    with pytest.raises(TypeError, match="float32 or float64"):
        libloss.LinearData([[1.0]], int)
    with pytest.raises(ValueError, match="rows, features"):
        libloss.LinearData([1.0])
    with pytest.raises(ValueError, match="center has shape"):
        libloss.LinearData([[1.0]]).centered([1, 2])


@pytest.mark.parametrize("form", [np.asarray, with_repeats, shuffled_coo])
@pytest.mark.parametrize("classes", [3, 1100])
def test_scores_are_raw_in_every_row(rng, form, classes):
    x, w, b = rng.normal(size=(9, 4)), rng.normal(size=(classes, 4)), rng.normal(size=classes)
    labels, offset = np.arange(9) % 3, rng.normal(size=(9, classes))
    options = {"bias": b, "offset": offset, "temperature": 5, "softcap": 0.5, "ignore_index": 1}
    r = libloss.linear(form(x), w, labels, scores=True, **options)
    without = libloss.linear(form(x), w, labels, **options)
    assert without.scores is None
    assert_close(r.scores, x @ w.T + b + offset)
    assert_close(r.value, without.value)
    assert_close(r.grad_weight, without.grad_weight)


def test_predictions_are_the_probabilities_of_the_loss(model):
    x, w, b, labels = model
    options = {"temperature": 5, "softcap": 0.5, "predict": True, "arg_max": True}
    r = libloss.linear(x, w, labels, bias=b, log_sum_exp=True, **options)
    logits = 0.5 * np.tanh((x @ w.T + b) / 0.5) / 5
    assert_close(r.prediction, reference.softmax(logits))
    assert_close(r.log_sum_exp, np.log(np.exp(logits).sum(1)))
    assert (r.arg_max == logits.argmax(1)).all()


def test_a_teacher_is_its_scores(model, rng):
    x, w, b, _ = model
    teacher = {"teacher_X": rng.normal(size=(7, 5)), "teacher_W": rng.normal(size=(3, 5))}
    scores = teacher["teacher_X"] @ teacher["teacher_W"].T + b
    r = libloss.linear(x, w, None, "half_squared_error", reduction="sum", teacher_bias=b, **teacher)
    assert_close(r.grad_weight, (x @ w.T - scores).T @ x)


def test_weights_of_any_scale(model):
    x, w, _, labels = model
    weight = np.arange(1.0, 8)
    expected = (reference.softmax(x @ w.T) - np.eye(3)[labels]).T * (weight / weight.sum()) @ x
    for scale in (1e-300, 1e-50, 1e40, 1e300):
        r = libloss.linear(x.astype(np.float32), w, labels, sample_weight=weight * scale)
        assert_close(r.grad_weight, expected, 1e-6)


def test_absurd_work_is_refused_at_once():
    x, w = np.broadcast_to(1.0, (2**25, 2**15)), np.broadcast_to(1.0, (2**10, 2**15))
    with pytest.raises(ValueError, match="limit"):
        libloss.linear(x, w, np.broadcast_to(0, 2**25), grad=False)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        *((name, {}) for name in reference.TERMS),
        ("mse", {"activation": "sigmoid"}),
        ("huber", {"delta": 0.1}),
    ],
    ids=str,
)
def test_every_loss(rng, loss, options):
    x, w, target = (
        rng.uniform(0.1, 0.4, (5, 2)),
        rng.uniform(0.5, 1, (3, 2)),
        reference.valid_target(loss, rng.uniform(size=(5, 3))),
    )

    def terms(w):
        return reference.terms(loss, x @ w.T, target, **options)

    r = libloss.linear(x, np.asfortranarray(w), target, loss, reduction="none", **options)
    assert_close(r.value, terms(w))
    assert_close(r.grad_weight, reference.gradient(lambda w: terms(w).sum(), w))
    assert r.grad_bias is r.grad_input is r.prediction is r.hvp_weight is None


@pytest.mark.parametrize("column", [False, True])
def test_one_output_keeps_the_shapes_that_it_was_given(model, column):
    x, w, b, y = model
    w, b, y_given = (w[:1], b[:1], y) if column else (w[0], b[0], y[:, None])
    r = libloss.linear(
        x, w, y_given, "poisson", bias=b, offset=x[:, 0], reduction="sum", predict=True
    )
    scores = x @ w.ravel() + b + x[:, 0]
    assert_close(r.grad_weight, ((np.exp(scores) - y) @ x).reshape(w.shape))
    assert_close(r.grad_bias, (np.exp(scores) - y).sum().reshape(b.shape))
    assert_close(r.prediction, scores[:, None] if column else scores)


@pytest.mark.parametrize("activation", reference.ACTIVATIONS)
def test_predictions_alone(model, activation):
    x, w, b, _ = model
    expected = reference.ACTIVATIONS[activation](x @ w.T + b)
    assert_close(libloss.linear_predict(x, w, bias=b, activation=activation), expected)


def test_gradients_accumulate_over_parts_of_a_batch(model):
    x, w, b, labels = model
    buffers = {"out": np.zeros_like(w), "bias_out": np.zeros_like(b)}
    parts = [
        libloss.linear(
            x[rows], w, labels[rows], bias=b, divisor=7, accumulate=True, input_grad=True, **buffers
        )
        for rows in (slice(2), slice(2, 2), slice(2, 7))
    ]
    by_scores = (reference.softmax(x @ w.T + b) - np.eye(3)[labels]) / 7
    assert parts[0].grad_weight is buffers["out"]
    assert_close(buffers["out"], by_scores.T @ x)
    assert_close(buffers["bias_out"], by_scores.sum(0))
    assert_close(np.vstack([part.grad_input for part in parts]), by_scores @ w)


def test_gradients_can_be_skipped(model):
    x, w, b, labels = model
    r = libloss.linear(x, w, labels, bias=b, weight_grad=False)
    assert (r.grad_weight, r.grad_bias.shape) == (None, (3,))
    assert libloss.linear(x, w, labels, bias=b, grad=False)[1:] == (None, None)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("options", [{}, {"blas": True}, {"threads": 1}], ids=str)
def test_wide_outputs(rng, dtype, tolerance, options):
    x, w = rng.normal(size=(300, 70)).astype(dtype), rng.normal(size=(1500, 70)) / 8
    labels = rng.integers(-1, 1500, 300)
    by_scores = (reference.softmax(x @ w.T) - np.eye(1500)[labels]) * (labels >= 0)[:, None]
    r = libloss.linear(x, w, labels, ignore_index=-1, reduction="sum", input_grad=True, **options)
    assert (r.grad_weight.dtype, r.grad_input.dtype) == (np.float64, dtype)
    assert_close(r.grad_weight, by_scores.T @ x, tolerance)
    assert_close(r.grad_input, by_scores @ w, tolerance)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (ValueError, r"W has shape \(4, 3\).*\(7, 4\)", {"W": np.zeros((4, 3))}),
        (ValueError, r"target has shape \(6,\).*\(7, 3\)", {"target": [0] * 6}),
        (ValueError, "X must be", {"X": np.zeros(4)}),
        (ValueError, "one value per output", {"bias": 0.0}),
        (ValueError, "offset", {"offset": np.zeros(4)}),
        (ValueError, "one of.*'huber'.*not 'log_loss'", {"loss": "log_loss"}),
        (ValueError, "l2", {"l2": -1}),
        (ValueError, "weight_direction", {"weight_direction": np.zeros(12)}),
        (ValueError, "needs a bias", {"bias_direction": np.zeros(3)}),
        (ValueError, "bias_out", {"bias_out": np.zeros(3)}),
        (ValueError, "out has shape", {"out": np.zeros((4, 3))}),
        (TypeError, "X's dtype", {"out": np.zeros((3, 4), np.float32)}),
        (TypeError, "'axis'", {"axis": 0}),
        (TypeError, "W is sparse", {"W": scipy.sparse.eye(3, 4)}),
    ],
)
def test_mistakes_name_their_cause(model, error, message, change):
    x, w, _, labels = model
    with pytest.raises(error, match=message):
        libloss.linear(**{"X": x, "W": w, "target": labels, **change})


def test_a_corrupt_sparse_matrix_is_refused(model):
    x, w, _, labels = model
    matrix = scipy.sparse.csr_array(x)
    matrix.indices[-1] = 4
    with pytest.raises(ValueError, match="column"):
        libloss.linear(matrix, w, labels)
    matrix.indptr = matrix.indptr[:-1]
    with pytest.raises(ValueError, match="CSR"):
        libloss.linear(matrix, w, labels)


@pytest.mark.parametrize(("dtype", "entry"), [(bool, 1), (np.uint8, 200)])
def test_repeated_narrow_entries_add_up_as_numbers(dtype, entry):
    X = scipy.sparse.coo_array((np.full(4, entry, dtype), ([0, 0, 1, 2], [0, 0, 1, 0])), (3, 2))
    for given in X, libloss.LinearData(X):
        assert libloss.linear_predict(given, np.ones(2)).tolist() == [2 * entry, entry, entry]


# ---- Wide heads: a teacher's scores as the target, and each row's summaries ----


def head(features, seed):
    random = np.random.default_rng(seed)
    return random.normal(size=(40, features)), random.normal(size=(1100, features)) / 2


@pytest.mark.parametrize("loss", ["kl_divergence_with_logits", "mse"])
@pytest.mark.parametrize("blas", [None, True])
def test_a_teacher_gives_what_its_scores_would(loss, blas):
    (X, W), (teacher_X, teacher_W) = head(30, 0), head(45, 1)
    bias, weight = np.linspace(-1, 1, 1100), np.arange(40) % 3
    teacher = {"teacher_X": teacher_X, "teacher_W": teacher_W, "teacher_bias": bias}
    found = libloss.linear(X, W, None, loss, sample_weight=weight, blas=blas, **teacher)
    scores = X @ W.T, teacher_X @ teacher_W.T + bias
    value, gradient = getattr(libloss, loss)(*scores, sample_weight=weight)
    assert found.value == pytest.approx(value, rel=1e-12)
    np.testing.assert_allclose(found.grad_weight, gradient.T @ X, atol=1e-14)


def test_a_teacher_of_another_shape_is_refused():
    (X, W), (teacher_X, teacher_W) = head(30, 0), head(45, 1)
    with pytest.raises(ValueError, match="teacher_W"):
        libloss.linear(X, W, None, "mse", teacher_X=teacher_X, teacher_W=teacher_W[1:])


def test_summaries_of_ignored_rows_too():
    X, W = head(30, 0)
    labels = np.arange(40) % 3
    wanted = {"log_sum_exp": True, "arg_max": True, "entropy": True}
    found = libloss.linear(X, W, labels, ignore_index=1, **wanted)
    np.testing.assert_allclose(found.log_sum_exp, logsumexp(X @ W.T, axis=1), rtol=1e-13)
    np.testing.assert_array_equal(found.arg_max, (X @ W.T).argmax(1))
    logs = log_softmax(X @ W.T, axis=1)
    np.testing.assert_allclose(found.entropy, -(np.exp(logs) * logs).sum(1), rtol=1e-13)
    assert found.value == pytest.approx(-logs[np.arange(40), labels][labels != 1].mean())


@pytest.mark.parametrize("has_scipy", [True, False])
def test_blas_is_scipys_and_without_scipy_the_librarys(has_scipy):
    """Two products that sum in different orders differ in some last bit."""
    program = f"""
import sys, numpy as np, libloss
if not {has_scipy}:
    sys.modules["scipy"] = None
X, W = (np.random.default_rng(n).normal(size=(n, 3000)) for n in (40, 1100))
own, chosen = (libloss.linear_predict(X, W, blas=blas) for blas in (False, True))
np.testing.assert_allclose(chosen, own, atol=1e-10)
assert np.array_equal(chosen, own) != {has_scipy}
"""
    run_program(program)


@pytest.mark.parametrize("by", ["csr", "csc"])
def test_sorted_coo_with_long_lines(rng, by):
    x, w = rng.normal(size=(40, 30)), rng.normal(size=30)
    x[3] = x[-1] = x[:, 0] = x[:, 7] = 0
    coo, y = scipy.sparse.coo_array(x).asformat(by).tocoo(), rng.normal(size=40)
    features = libloss._features.to_features(coo, w)
    assert (features.row_start if by == "csr" else features.column_start) is not None
    np.testing.assert_allclose(libloss.linear(coo, w, y, "mse")[1], x.T @ (x @ w - y) / 20)
