"""A random call: its loss, options, types, layouts, shape and interface, and then its arrays."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from .losses import LARGE, draw
from .sweep_formulas import FORMULAS, Formula

MOST_ELEMENTS = 1 << 22
TYPES = ["float32"] * 5 + ["float64"] * 2 + ["bfloat16"] * 2 + ["float16"]
OTHER_TARGET_TYPES = {
    "labels": ["int32", "int16"],
    "binary": ["bool", "uint8", "int64"],
    "signs": ["int8", "int64"],
    "row_signs": ["int64"],
}


def classes_last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if x.ndim > 1 else x


def sliced(x: np.ndarray, margin: int = 0, axis: int = 0, step: int = 1) -> np.ndarray:
    """A slice of a larger array, which is longer by `margin` along every axis."""
    steps = [step if d == axis % x.ndim else 1 for d in range(x.ndim)]
    whole = np.ones([n * s + margin for n, s in zip(x.shape, steps, strict=True)], x.dtype)
    part = whole[tuple(slice(margin, None, s) for s in steps)]
    part[...] = x
    return part


LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "C": np.ascontiguousarray,
    "Fortran": np.asfortranarray,
    "classes-last": classes_last,
    "cropped": lambda x: sliced(x, margin=1),
    "alternate-rows": lambda x: sliced(x, step=2),
    "alternate-items": lambda x: sliced(x, axis=-1, step=2),
}


@dataclass(frozen=True)
class Draw:
    loss: str
    shape: tuple[int, ...]  # the classes are second
    dtype: str
    interface: str = "NumPy"
    layouts: tuple[str, str] = ("C", "C")  # of the first array, and of the others
    target_type: str | None = None  # if it is not the usual one
    reduction: str = "mean"
    grad: bool = True
    weights: str | None = None  # how each term's weight is drawn
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def formula(self) -> Formula:
        return FORMULAS[self.loss]

    def __str__(self) -> str:
        words = [self.loss, self.interface, "/".join(dict.fromkeys(self.layouts))]
        unusual = {"target": self.target_type, "weights": self.weights, **self.options}
        words += [f"{name}={value}" for name, value in unusual.items() if value is not None]
        words += [self.reduction] * (self.reduction != "mean") + ["value-only"] * (not self.grad)
        return " ".join(words)


def random_shape(rng: random.Random, axes: int) -> tuple[int, ...]:
    """Small sizes are likelier, and so are axes that are very short or very long."""
    size = LARGE * (MOST_ELEMENTS / LARGE) ** (rng.random() ** 2)
    shares = [rng.gammavariate(0.7, 1) for _ in range(axes)]
    shape = [max(round(size ** (x / sum(shares))), 1 + (d == 1)) for d, x in enumerate(shares)]
    longest = shape.index(max(shape))
    shape[longest] = math.ceil(size * shape[longest] / math.prod(shape))
    return tuple(shape)


def random_draw(seed: int, index: int) -> Draw:
    rng = random.Random(f"{seed}.{index}")

    def sometimes(values: Any, chance: float = 0.25) -> Any:
        return rng.choice(list(values)) if values and rng.random() < chance else None

    loss = rng.choice(list(FORMULAS))
    f = FORMULAS[loss]
    interfaces = ["NumPy", "NumPy", "JAX"] * bool(f.function) + ["PyTorch"] * 2 * bool(f.drop_in)
    interface, dtype = rng.choice(interfaces), rng.choice(TYPES)
    layout = sometimes(LAYOUTS, 0.6) or "C"
    option = sometimes(f.options, 0.6)
    takes_weights = interface != "PyTorch" and not (option or f.mean_only)
    reductions = ["none"] if dtype == "float16" else ["none", "sum"]  # a sum would overflow
    return Draw(
        loss,
        random_shape(rng, 2 if f.matrices_only else rng.choice([2, 2, 3, 4])),
        dtype,
        interface,
        ("C", "C") if interface == "JAX" else (layout, sometimes(LAYOUTS) or layout),
        sometimes(OTHER_TARGET_TYPES.get(f.arrays[-1]), 0.4),
        sometimes([] if f.mean_only else reductions) or "mean",
        rng.random() > 0.15,
        sometimes(["positive", "binary"] * takes_weights),
        {option: rng.choice(f.options[option])} if option else {},
    )


def make_arrays(d: Draw) -> tuple[list[np.ndarray], dict[str, Any]]:
    """The draw's arrays and options."""
    rng, rows = np.random.default_rng(0), d.shape[:1] + d.shape[2:]
    dtype = ml_dtypes.bfloat16 if d.dtype == "bfloat16" else d.dtype

    def values(kind: str, shape: tuple[int, ...] = d.shape) -> np.ndarray:
        if kind == "row_signs":
            return values("signs", rows)
        if kind == "open_unit":  # it rounds to neither 0 nor 1
            return values("unit").clip(0.01, 0.99).astype(dtype)
        x = draw(rng, kind, shape, np.promote_types(dtype, np.float32))
        return x if kind == "labels" else x.astype(dtype, copy=False)

    arrays = [values(kind) for kind in d.formula.arrays]
    if d.target_type and not (d.target_type == "int16" and d.shape[1] > 1 << 15):
        arrays[-1] = arrays[-1].astype(d.target_type)
    options = dict(d.options)
    for name in (name for name, value in d.options.items() if value == "classes"):
        weights = values("positive", d.shape[1:2])
        options[name] = weights.reshape(1, -1, *[1] * len(rows[1:])) if "pos" in name else weights
    if d.weights:
        weights = values(d.weights, rows if d.formula.per_row else d.shape)
        weights.flat[0] = 1  # a mean needs some weight
        options["sample_weight"] = LAYOUTS[d.layouts[1]](weights)
    if "ignore_index" in options:
        arrays[-1].flat[0] = 1
    return [LAYOUTS[d.layouts[i > 0]](x) for i, x in enumerate(arrays)], options
