"""Awkward data and layouts, against plain NumPy on the same arrays and libloss on tidy ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import libloss

from .sections import Cell, Contender, Record, Section, Target, each

Pair = tuple[np.ndarray, np.ndarray]
IMAGES = (8, 3, 224, 224)


def with_nan(z: np.ndarray, t: np.ndarray, step: int) -> Pair:
    z = z.copy()
    z.reshape(-1)[::step] = np.nan
    return z, t


def channels_last(x: np.ndarray, margin: int = 0) -> np.ndarray:
    padded = np.pad(x.transpose(0, 2, 3, 1), [(0, 0), (margin,) * 2, (margin,) * 2, (0, 0)])
    inside = slice(margin, -margin or None)
    return np.ascontiguousarray(padded)[:, inside, inside].transpose(0, 3, 1, 2)


def unaligned(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


AWKWARD: dict[str, Callable[[np.ndarray, np.ndarray], Pair]] = {
    "one NaN in 1,000": partial(with_nan, step=1000),
    "all NaN": partial(with_nan, step=1),
    "cropped NHWC": lambda z, t: (channels_last(z, 16), channels_last(t, 16)),
    "NCHW against NHWC": lambda z, t: (z, channels_last(t)),
    "unaligned": lambda z, t: (unaligned(z), unaligned(t)),
}


def finite_parts(outputs: Any) -> list[np.ndarray]:
    """NaN must stand in the same places."""
    return [np.nan_to_num(x, nan=1) for x in outputs]


def ours(function: Any, *arrays: np.ndarray, **options: Any) -> Contender:
    return Contender(
        partial(function, *arrays, **options), lambda r: finite_parts((r.value, r.grad))
    )


def squared(cell: Cell) -> dict[str, Contender]:
    tidy = np.random.default_rng(0).standard_normal((2, *cell.shape), np.dtype(cell.dtype))
    z, t = AWKWARD[cell.name.removeprefix("mse, ")](*tidy)

    def in_numpy() -> tuple[Any, np.ndarray]:
        r = z - t
        value = np.square(r).mean()
        r *= 2 / r.size
        return value, r

    return {
        "libloss": ours(libloss.mse, z, t),
        "NumPy": Contender(in_numpy, finite_parts),
        "tidy": Contender(partial(libloss.mse, *tidy), None, peer=False),
    }


def softmax(cell: Cell) -> dict[str, Contender]:
    """The classes are along the second of three axes."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal(cell.shape, np.dtype(cell.dtype))
    label = rng.integers(cell.shape[1], size=cell.shape[::2])
    rows = np.ascontiguousarray(z.transpose(0, 2, 1))

    def in_numpy() -> tuple[Any, np.ndarray]:
        s = np.exp(z - z.max(1, keepdims=True))
        s /= s.sum(1, keepdims=True) * label.size
        picked = np.take_along_axis(s, label[:, None], 1)
        np.put_along_axis(s, label[:, None], picked - 1 / label.size, 1)
        return -np.log(picked * label.size).mean(), s

    return {
        "libloss": ours(libloss.softmax_cross_entropy, z, label, axis=1),
        "NumPy": Contender(in_numpy),
        "tidy": Contender(partial(libloss.softmax_cross_entropy, rows, label), None, peer=False),
    }


def over_tidy(r: Record) -> float | None:
    return r.ratio("libloss", "tidy")


SECTIONS = [
    Section(
        "cliffs",
        "NumPy: NaN and awkward layouts",
        "plain NumPy",
        [
            *(Cell(f"mse, {name}", "float32", IMAGES, 1, squared, avx2=True) for name in AWKWARD),
            Cell("softmax, tiny inner axis", "float32", (18, 32768, 2), 1, softmax, avx2=True),
            Cell("softmax, class-major", "float32", (1, 1000, 1200), 1, softmax, avx2=True),
        ],
        [each(1), Target("each cell: within 1.5× of tidy data", over_tidy, most=1.5)],
        "Tidy is libloss on as much data that is contiguous, aligned, row-major and free of NaN.",
        order=75,
    )
]
