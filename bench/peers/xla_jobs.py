"""The head, CTC, Dice and the pairs of libloss.jax, and the example that trains a Flax model."""

import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import libloss.jax as lj

from .environment import ROOT
from .frameworks import Function, jax_call, with_gradients
from .sections import Cell, Contender, Section, each, title

EXAMPLE = ROOT / "python/examples/flax_language_model.py"
UNREDUCED = "terms", "frozen"


def race(
    ours: Function, theirs: Function, arrays: list[Any], variables: int = 1, peer: str = "optax"
) -> dict[str, Contender]:
    return {
        name: jax_call(with_gradients(jax.grad, f, variables), arrays)
        for name, f in {"libloss": ours, peer: theirs}.items()
    }


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def integers(low: int, high: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(low, high, shape, np.int32)


@functools.cache
def with_default_allocator(*command: str) -> str:
    """The output of a Python program. Here glibc keeps its pages, but a user's logits fault."""
    defaults = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    return subprocess.check_output([sys.executable, *command], env=defaults, text=True)


def reported(seconds: Callable[[str], float]) -> dict[str, Contender]:
    def contender(name: str) -> Contender:
        return Contender(tuple, None, reported=lambda: (seconds(name), 0))

    return {name: contender(name) for name in ("libloss", "optax")}


def example(cell: Cell) -> dict[str, Contender]:
    command = str(EXAMPLE), "--steps=10"
    return reported(
        lambda n: float(re.findall(rf"{n}: (\S+)", with_default_allocator(*command))[0])
    )


def faulting_head(cell: Cell) -> dict[str, Contender]:
    """The cell is timed by a worker of its own."""
    if "MALLOC_MMAP_MAX_" not in os.environ:
        return head(cell)
    job = {
        "only": ["xla_jobs"],
        "pattern": f"faulting_heads {title(cell)}",
        "threads": cell.threads,
    }
    command = (
        "-m",
        "peers.worker",
        json.dumps(job | dict.fromkeys(["held", "quick", "warm"], False)),
    )
    return reported(lambda name: json.loads(with_default_allocator(*command))["seconds"][name])


def head(cell: Cell) -> dict[str, Contender]:
    rows, features, classes = cell.shape
    is_tied, reduction = cell.name == "tied", "none" if cell.name in UNREDUCED else "mean"
    kernel = normal(*((classes, features) if is_tied else (features, classes))) / features**0.5
    model = [jnp.asarray(a, cell.dtype) for a in (normal(rows, features), kernel)]

    def ours(x: Any, kernel: Any, labels: Any) -> Any:
        class_axis = 0 if is_tied else -1
        return lj.linear_cross_entropy(
            x, kernel, labels, None, class_axis, reduction=reduction
        ).mean()

    def theirs(x: Any, kernel: Any, labels: Any) -> Any:
        logits = jnp.matmul(x, kernel.T if is_tied else kernel, preferred_element_type=np.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return race(
        ours, theirs, [*model, integers(0, classes, rows)], 1 if cell.name == "frozen" else 2
    )


def ctc(cell: Cell) -> dict[str, Contender]:
    sequences, frames, classes, labels = cell.shape
    kept = np.linspace(1, 0.75, sequences)[:, None]
    paddings = [(np.arange(n) >= kept * n).astype(np.float32) for n in (frames, labels)]
    logits, targets = normal(sequences, frames, classes), integers(1, classes, sequences, labels)
    return race(lj.ctc_loss, optax.ctc_loss, [logits, paddings[0], targets, paddings[1]])


def plain_dice(z: Any, labels: Any) -> Any:
    p, t = jax.nn.softmax(z), jax.nn.one_hot(labels, z.shape[-1], dtype=z.dtype)
    return (1 - 2 * (p * t).sum((0, 1, 2)) / (p + t).sum((0, 1, 2))).mean()


def plain_gaussian(mean: Any, target: Any, variance: Any) -> Any:
    return (jnp.log(variance) + (mean - target) ** 2 / variance).mean() / 2


def other(cell: Cell) -> dict[str, Contender]:
    a, b, c = normal(3, *cell.shape)
    labels = integers(0, cell.shape[-1], *cell.shape[:-1])
    jobs: dict[str, tuple[Function, list[Any], int]] = {
        "dice": (plain_dice, [a, labels], 1),
        "gaussian_nll": (plain_gaussian, [a, b, np.exp(c)], 3),
        "cosine_embedding": (lambda *x: optax.cosine_distance(*x).mean(), [a, b], 2),
        "triplet_margin": (lambda *x: optax.losses.triplet_margin_loss(*x).mean(), [a, b, c], 3),
    }
    theirs, arrays, variables = jobs[cell.name]
    return race(getattr(lj, cell.name), theirs, arrays, variables, "JAX")


SMALL_LM = 1024, 256, 32000
LARGE_HEADS = [
    Cell("mean", "float32", SMALL_LM, 2, head, avx2=True, memory=True),
    Cell("tied", "float32", SMALL_LM, 2, head),
    *(Cell(name, "float32", SMALL_LM, 2, head) for name in UNREDUCED),
    Cell("mean", "bfloat16", SMALL_LM, 2, head),
    Cell("mean", "float32", (512, 768, 50257), 2, head),
]
OTHERS: dict[str, list[tuple[int, ...]]] = {
    "dice": [(4, 128, 128, 21), (2, 32, 32, 4)],
    "gaussian_nll": [(4096, 256), (64, 128)],
    "cosine_embedding": [(1024, 384), (64, 128)],
    "triplet_margin": [(1024, 384), (64, 128)],
}

SECTIONS = [
    Section(
        "flax",
        "Training a small Flax language model",
        "the same model with optax's loss",
        [Cell("step", "float32", (8, 128), 2, example)],
        [each(1.6)],
        """`python/examples/flax_language_model.py`, under the default allocator: the median of nine
        steps, each the forward and backward pass of 4 layers of width 256 and AdamW's update.""",
        order=12,
    ),
    Section(
        "jax_heads",
        "JAX: language-model heads",
        "the product and optax's loss, under jit",
        [
            *LARGE_HEADS,
            Cell("mean", "float32", (256, 128, 4096), 2, head, avx2=True),
            Cell("mean", "float32", (32, 64, 100), 1, head),
        ],
        [],
        """The loss and its gradients by the input and the kernel. The shape is tokens × features ×
        classes. "tied" has `class_axis=0`, and "terms" is the mean of `reduction="none"`, whose
        gradient takes a second pass. "frozen" is the same without the kernel's gradient, and takes
        one. The AVX2 cells hold only libloss back: XLA's matrix products take as long with its
        switch for AVX2 as without.""",
        order=22,
    ),
    Section(
        "jax_faulting_heads",
        "JAX: heads under the default allocator",
        "the product and optax's loss, under jit",
        [
            *(replace(cell, contenders=faulting_head, memory=False) for cell in LARGE_HEADS),
            Cell("mean", "float32", (4096, 256, 32000), 2, faulting_head),
        ],
        [each(2, "a mean", lambda r: r.name not in UNREDUCED)],
        "Such heads without the setting that keeps glibc's pages, as most programs run.",
        order=23,
    ),
    Section(
        "jax_ctc",
        "JAX: CTC",
        "optax under jit",
        [
            *(
                Cell("ctc_loss", "float32", shape, 1, ctc, avx2=True, tolerance=1e-2)
                for shape in [(16, 500, 32, 150), (48, 90, 83, 17), (8, 250, 5000, 40)]
            ),
            Cell("ctc_loss", "float32", (16, 500, 32, 150), 2, ctc, tolerance=1e-2),
            Cell("ctc_loss", "float32", (4, 32, 11, 4), 1, ctc),
        ],
        [each(8)],
        """Each sequence's loss and the gradient by the logits. A shape is sequences, frames,
        classes and labels, and up to a quarter of a sequence is padding.""",
        order=56,
    ),
    Section(
        "jax_others",
        "JAX: Dice and the pairs",
        "optax or the textbook formula, under jit",
        [
            Cell(name, "float32", shape, 1, other, avx2=shape == shapes[0])
            for name, shapes in OTHERS.items()
            for shape in shapes
        ],
        [],
        "The mean loss and its gradient by each prediction, with the classes on the last axis.",
        order=57,
    ),
]
