"""A call of the extension's XLA handler (python/src/jax.c), alone or under vmap."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from libloss import _core

Arrays = dict[str, Array]

# Under vmap the handler loops over the examples. Below this size its overhead would show.
SMALL_EXAMPLE = 4096

jax.ffi.register_ffi_target("libloss_evaluate", _core.xla_handler, platform="cpu")


@dataclass(frozen=True, eq=False)
class Call:
    """A loss and its static options, none of which is None."""

    loss: str
    settings: dict[str, Any]

    @property
    def traits(self) -> frozenset[str]:
        named = _core.catalogue[self.loss]
        pair = named.function, self.settings.get("activation", named.activation)
        return next(
            x.traits for x in _core.catalogue.values() if (x.function, x.activation) == pair
        )

    @property
    def axis(self) -> int:
        return int(self.settings.get("axis", -1))

    @property
    def is_unreduced(self) -> bool:
        return bool(self.settings.get("reduction") == "none")

    def row_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n for d, n in enumerate(shape) if d != self.axis % len(shape))

    def term_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.row_shape(shape) if "per_row" in self.traits else shape

    def run(self, arrays: Arrays, gradients: tuple[str, ...]) -> list[Array]:
        """The value or the terms, and then the gradients, named as the job's outputs."""

        @jax.custom_batching.custom_vmap
        def mappable(arrays: Arrays) -> list[Array]:
            return self._on_the_cpu(arrays, gradients)

        @mappable.def_vmap
        def mapped(size: int, is_mapped: Any, arrays: Arrays) -> tuple[list[Array], list[bool]]:
            axes = {name: 0 if is_mapped[0][name] else None for name in arrays}
            results = self._as_one_batch(size, axes, arrays, gradients)
            if results is None:
                results = jax.vmap(lambda a: self._on_the_cpu(a, gradients), (axes,))(arrays)
            return results, [True] * len(results)

        results: list[Array] = mappable(arrays)
        return results

    def _on_the_cpu(self, arrays: Arrays, gradients: tuple[str, ...]) -> list[Array]:
        prediction = arrays["prediction"]
        wide = np.float64 if prediction.dtype == np.float64 else np.float32
        # A float16 gradient would underflow before a loss scale could lift it.
        stored = wide if prediction.dtype == np.float16 else prediction.dtype
        shape = self.term_shape(prediction.shape) if self.is_unreduced else ()
        results = {"terms" if self.is_unreduced else "value": jax.ShapeDtypeStruct(shape, wide)}
        results |= dict.fromkeys(gradients, jax.ShapeDtypeStruct(prediction.shape, stored))

        operands = {"prediction": prediction} | arrays
        attributes = {name: _attribute(value) for name, value in self.settings.items()}
        for names in operands, results:
            attributes |= {name: np.int32(position) for position, name in enumerate(names)}
        attributes |= {"loss": self.loss, "rank": np.int32(prediction.ndim)}
        call = jax.ffi.ffi_call("libloss_evaluate", [*results.values()], vmap_method="expand_dims")
        return list(
            jax.lax.platform_dependent(*operands.values(), cpu=lambda *a: call(*a, **attributes))
        )

    def _as_one_batch(
        self, size: int, axes: dict[str, int | None], arrays: Arrays, gradients: tuple[str, ...]
    ) -> list[Array] | None:
        """Small examples without weights become rows of one batch, whose terms are summed here."""
        shapes = {name: a.shape[axes[name] is not None :] for name, a in arrays.items()}
        shape = shapes.pop("prediction")
        target = shapes.pop("target", shape)
        reduction = self.settings.get("reduction", "mean")
        has_rows = "per_row" in self.traits and shape[self.axis] > 1
        if (
            shapes
            or not 0 < math.prod(shape) < SMALL_EXAMPLE
            or reduction == "batchmean"
            or self.settings.keys() & {"divisor", "gradient_scale", "ignore_index", "labels"}
            or not (target == shape or (has_rows and target == self.row_shape(shape)))
        ):
            return None

        term_shape = self.term_shape(shape)
        count = math.prod(term_shape) if reduction == "mean" else 1
        axis = self.axis + (self.axis >= 0) if shape else -1
        settings = {"reduction": "none", "axis": axis, "gradient_scale": 1 / count}
        whole = {
            name: jnp.broadcast_to(a, (size, *a.shape)) if axes[name] is None else a
            for name, a in arrays.items()
        }
        terms, *rest = Call(self.loss, self.settings | settings).run(whole, gradients)
        if not self.is_unreduced:
            terms = (terms / count).sum(tuple(range(1, terms.ndim)))
        return [terms, *rest]


def _attribute(value: Any) -> Any:
    """The handler reads an int32 as a position."""
    if isinstance(value, str):
        return value
    return np.int64(value) if isinstance(value, int | np.integer | np.bool_) else np.float64(value)
