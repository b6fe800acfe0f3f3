"""One pass of a dense linear model: the loss and its gradient by the weights and the bias."""

from functools import partial
from typing import Any

import numpy as np
import torch.nn.functional as F
from sklearn.linear_model._linear_loss import LinearModelLoss

import libloss

from .definitions import LOGITS, SOFTMAX
from .frameworks import autodiff_peers
from .sections import Cell, Contender, Section


def make_problem(cell: Cell) -> tuple[Any, np.ndarray, np.ndarray]:
    """Features of unequal scales, weights, and noisy targets drawn from that model."""
    rows, features, outputs = cell.shape
    rng = np.random.default_rng(0)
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
        "scikit-learn": Contender(
            partial(
                model.loss_gradient, coefficients, x, t.astype(cell.dtype), n_threads=cell.threads
            ),
            lambda r: (r[0], r[1][..., :-1], r[1][..., -1]),
        ),
    }
    return contenders | autodiff_peers(
        lambda w, b, x, t: loss.torch(F.linear(x, w, b) if w.ndim > 1 else x @ w + b, t),
        lambda w, b, x, t: loss.jax(x @ w.T + b, t),
        (w, b, x, t),
        variables=2,
    )


SECTIONS = [
    Section(
        "linear",
        "libloss.linear on dense data, one gradient",
        "PyTorch, JAX, scikit-learn",
        [
            Cell("logistic", "float32", (250000, 100, 1), 1, gradient, quick=True),
            Cell("logistic", "float64", (200000, 100, 1), 2, gradient),
            Cell("logistic", "float32", (1000000, 7, 1), 1, gradient),
            Cell("softmax", "float32", (30000, 784, 10), 1, gradient, avx2=True),
            Cell("softmax", "float64", (20000, 784, 10), 2, gradient),
            Cell("softmax", "float32", (200000, 100, 3), 1, gradient),
            Cell("softmax", "float32", (10000, 512, 100), 1, gradient),
        ],
        method="Shapes are rows × features × outputs. scikit-learn's is `LinearModelLoss`.",
        order=30,
    )
]
