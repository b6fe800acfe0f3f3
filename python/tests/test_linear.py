"""Linear models against the textbook loss of X @ W.T + bias."""

import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from reference import assert_close

import libloss

CE = "softmax_cross_entropy"


def with_int64_indices(x):
    matrix = scipy.sparse.csr_array(x)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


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
@pytest.mark.parametrize("options", [{}, {"blas": False}, {"threads": 1}], ids=str)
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
