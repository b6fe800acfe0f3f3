"""libloss.jax against optax: the mean loss and its gradient, under jit."""

from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import optax

import libloss.jax

from .frameworks import Function, jax_call
from .sections import Cell, Contender, Section, each, mean

Target = Callable[[np.random.Generator, Cell], np.ndarray]


def normal(rng: np.random.Generator, cell: Cell) -> np.ndarray:
    return rng.standard_normal(cell.shape, np.dtype(cell.dtype))


def binary(rng: np.random.Generator, cell: Cell) -> np.ndarray:
    return (rng.random(cell.shape) < 0.5).astype(cell.dtype)


def labels(rng: np.random.Generator, cell: Cell) -> np.ndarray:
    return rng.integers(cell.shape[1], size=cell.shape[0], dtype=np.int32)


def contenders(theirs: Function, target: Target, cell: Cell) -> dict[str, Contender]:
    rng = np.random.default_rng(0)
    arrays = normal(rng, cell), target(rng, cell)
    return {
        "libloss": jax_call(jax.value_and_grad(getattr(libloss.jax, cell.name)), arrays),
        "optax": jax_call(jax.value_and_grad(lambda z, t: theirs(z, t).mean()), arrays),
    }


VECTORS = [(1 << 16,), (1 << 20,)]
MATRICES = [(8192, 10), (1024, 1000), (64, 32000)]
LOSSES: list[tuple[str, Function, Target, list[tuple[int, ...]]]] = [
    ("mse", optax.squared_error, normal, [*VECTORS]),
    ("huber", optax.huber_loss, normal, [*VECTORS]),
    ("binary_cross_entropy_with_logits", optax.sigmoid_binary_cross_entropy, binary, [*VECTORS]),
    ("sigmoid_focal", optax.sigmoid_focal_loss, binary, [*VECTORS]),
    ("softmax_cross_entropy", optax.softmax_cross_entropy_with_integer_labels, labels, [*MATRICES]),
]

SECTIONS = [
    Section(
        "jax",
        "JAX",
        "optax under jit",
        [
            Cell(name, "float32", shape, threads, partial(contenders, theirs, target))
            for name, theirs, target, shapes in LOSSES
            for shape in shapes
            for threads in (1, 2)
        ],
        [mean(2.5), each(1.3)],
        "The mean loss and its gradient, as one jitted `value_and_grad`, from 65,536 elements.",
        order=55,
    )
]
