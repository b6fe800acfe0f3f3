"""The cells of linear models: one gradient, a language model's head, and a whole fit."""

import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import scipy.special
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._linear_loss import LinearModelLoss

import libloss

from .definitions import LOGITS, SOFTMAX
from .frameworks import autodiff_peers, torch_backward
from .losses import F32, F64, QUICK
from .timing import Cell, Contender

TOLERANCE = 1e-4  # of the gradient at the end of a fit: scikit-learn's default


def make_problem(cell: Cell) -> tuple[Any, np.ndarray, np.ndarray]:
    """Features of unequal scales, weights, and noisy targets drawn from that model."""
    rows, features, outputs = cell.shape
    rng = np.random.default_rng(0)
    x: Any
    if cell.name.endswith("csr"):
        x = scipy.sparse.random_array(
            (rows, features), density=50 / features, format="csr", dtype=cell.dtype, rng=rng
        )
    else:
        x = rng.standard_normal((rows, features), np.dtype(cell.dtype))
        x *= np.geomspace(0.2, 2, features, dtype=cell.dtype)
    w = (rng.standard_normal((outputs, features)) * 2 / np.sqrt(features)).astype(cell.dtype)
    if outputs == 1:
        return x, w[0], (x @ w[0] > rng.logistic(size=rows)).astype(cell.dtype)
    return x, w, (x @ w.T + rng.gumbel(size=(rows, outputs))).argmax(1)


def gradient(cell: Cell) -> dict[str, Contender]:
    x, w, t = make_problem(cell)
    w, outputs = w / 2, cell.shape[2]
    b, loss = np.full(outputs, 0.5, cell.dtype), LOGITS if outputs == 1 else SOFTMAX
    assert loss.sklearn
    model = LinearModelLoss(
        loss.sklearn(n_classes=outputs) if outputs > 1 else loss.sklearn(), True
    )
    coefficients = np.asfortranarray(np.c_[w, b]) if outputs > 1 else np.r_[w, b]
    contenders = {
        "libloss": Contender(
            partial(libloss.linear, x, w, t, loss=loss.function, bias=b),
            lambda r: (r.value, r.grad_weight, r.grad_bias),
        ),
        "sklearn": Contender(
            partial(
                model.loss_gradient, coefficients, x, t.astype(cell.dtype), n_threads=cell.threads
            ),
            lambda r: (r[0], r[1][..., :-1], r[1][..., -1]),
        ),
    }
    if scipy.sparse.issparse(x):
        return contenders
    return contenders | autodiff_peers(
        lambda w, b, x, t: loss.torch(F.linear(x, w, b) if w.ndim > 1 else x @ w + b, t),
        lambda w, b, x, t: loss.jax(x @ w.T + b, t),
        (w, b, x, t),
        variables=2,
    )


def head(cell: Cell) -> dict[str, Contender]:
    rows, features, words = cell.shape
    torch.manual_seed(0)
    x, w = torch.randn(rows, features), torch.randn(words, features) / features**0.5
    forms = {
        "libloss": importlib.import_module("libloss.torch").linear_cross_entropy,
        "torch": F.linear_cross_entropy,
        "chunked": partial(F.linear_cross_entropy, options=torch.nn.LinearCrossEntropyOptions()),
    }
    arrays = (x, w, torch.randint(words, (rows,)))
    return {name: torch_backward(f, arrays, variables=2) for name, f in forms.items()}


def fit_with_libloss(x: np.ndarray, t: np.ndarray, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """SciPy's L-BFGS with the settings that LogisticRegression gives it."""
    name = (LOGITS if outputs == 1 else SOFTMAX).function

    def split(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        theta = theta.astype(x.dtype, copy=False)
        return theta[:-outputs].reshape(outputs, -1), theta[-outputs:]

    def objective(theta: np.ndarray) -> tuple[Any, np.ndarray]:
        w, b = split(theta)
        r: Any = libloss.linear(x, w, t, loss=name, bias=b, l2=1 / len(x))
        return r.value, np.concatenate([r.grad_weight.ravel(), r.grad_bias], dtype=float)

    options = {"maxiter": 1000, "maxls": 50, "gtol": TOLERANCE, "ftol": 64 * np.finfo(float).eps}
    start = np.zeros(outputs * (x.shape[1] + 1))
    return split(
        scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    )


def fit(cell: Cell) -> dict[str, Contender]:
    if cell.name == "digits":
        x, t = load_digits(return_X_y=True)
        x = np.ascontiguousarray(x / 16, cell.dtype)
    else:
        x, _, t = make_problem(cell)

    def objective(w: np.ndarray, b: np.ndarray) -> list[float]:
        z = x @ w.astype(float).T + b
        z = np.c_[np.zeros(len(z)), z] if z.shape[1] == 1 else z
        terms = scipy.special.logsumexp(z, 1) - z[np.arange(len(z)), t.astype(int)]
        return [(terms.sum() + np.square(w, dtype=float).sum() / 2) / len(x)]

    return {
        "libloss": Contender(
            partial(fit_with_libloss, x, t, cell.shape[2]), lambda r: objective(*r)
        ),
        "sklearn": Contender(
            partial(LogisticRegression(tol=TOLERANCE, max_iter=1000).fit, x, t),
            lambda r: objective(r.coef_, r.intercept_),
        ),
    }


# Each is (group, name, dtype, (rows, features, outputs), threads) and perhaps QUICK.
MODELS: list[tuple[Any, ...]] = [
    ("linear", "logistic", F32, (500000, 100, 1), 1, QUICK),
    ("linear", "logistic", F64, (200000, 100, 1), 2),
    ("linear", "logistic", F32, (1000000, 7, 1), 1),
    ("linear", "logistic:csr", F64, (100000, 20000, 1), 1),
    ("linear", "softmax", F32, (60000, 784, 10), 1, QUICK),
    ("linear", "softmax", F32, (60000, 784, 10), 2),
    ("linear", "softmax", F64, (20000, 784, 10), 1),
    ("linear", "softmax", F32, (200000, 100, 3), 1),
    ("linear", "softmax", F32, (4000, 5000, 16), 1),
    ("linear", "softmax", F32, (20000, 512, 100), 1),
    ("fit", "logistic", F64, (200000, 100, 1), 1, QUICK),
    ("fit", "logistic", F32, (500000, 100, 1), 2),
    ("fit", "softmax", F32, (20000, 256, 10), 1),
    ("fit", "softmax", F64, (20000, 256, 10), 2),
    ("fit", "digits", F64, (1797, 64, 10), 1),
    ("head", "linear_cross_entropy", F32, (2048, 768, 50257), 2),
]


def cells() -> Iterator[Cell]:
    contenders = {"linear": gradient, "fit": fit, "head": head}
    for group, name, dtype, shape, threads, *quick in MODELS:
        yield Cell(group, name, dtype, shape, threads, contenders[group], *quick)
