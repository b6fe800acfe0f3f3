"""A call of the extension's XLA handler (python/src/jax.c), alone or under vmap."""

import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from libloss import _core
from libloss._named_loss import entry_of
from libloss.jax._description import CATALOGUE, Job

Arrays = dict[str, Array]

# Under vmap the handler loops over the examples. Below this size its overhead would show.
SMALL_EXAMPLE = 4096

jax.ffi.register_ffi_target("libloss_evaluate", _core.xla_handler, platform="cpu")


@dataclass(frozen=True, eq=False)
class Call:
    """A job and its static options, none of which is None."""

    name: str  # of the function that the user called
    job: Job
    settings: dict[str, Any]
    transposed: tuple[str, ...] = ()  # the matrices that the job sees transposed

    def with_settings(self, **changes: Any) -> "Call":
        settings = self.settings | changes
        return replace(self, settings={n: v for n, v in settings.items() if v is not None})

    @property
    def traits(self) -> frozenset[str]:
        if "loss" not in self.settings:
            return frozenset({"per_row"} if self.job.has_row_terms else ())
        return entry_of(self.settings["loss"], self.settings.get("activation")).traits

    @property
    def axis(self) -> int:
        return int(self.settings.get("axis", -1))

    @property
    def is_unreduced(self) -> bool:
        return bool(self.settings.get("reduction") == "none")

    def row_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n for d, n in enumerate(shape) if d != self.axis % len(shape))

    def axes_within_a_term(self, ndim: int) -> tuple[int, ...]:
        """The axes of the first input that the terms lack."""
        if self.job.name == "ctc":  # the frames and the classes
            return (0 if ndim == 2 else int(bool(self.settings.get("batch_first"))), ndim - 1)
        if self.job.name == "ssim":
            return tuple(range(1, ndim))
        return (self.axis % ndim,) if "per_row" in self.traits else ()

    def term_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        within = self.axes_within_a_term(len(shape))
        return tuple(n for d, n in enumerate(shape) if d not in within)

    def gradient_template(self, arrays: Arrays, output: str) -> Array:
        """The array whose shape that output has. A model's gradients have shapes of their own."""
        (name,) = (name for name, own in self.job.gradients.items() if own == output)
        return arrays[name if self.job.name == "linear" else self.job.inputs[0]]

    def run(self, arrays: Arrays, outputs: tuple[str, ...]) -> list[Array]:
        """The value or the terms, and then the outputs, which are gradients or totals."""

        @jax.custom_batching.custom_vmap
        def mappable(arrays: Arrays) -> list[Array]:
            return self._on_the_cpu(arrays, outputs)

        @mappable.def_vmap
        def mapped(size: int, is_mapped: Any, arrays: Arrays) -> tuple[list[Array], list[bool]]:
            axes = {name: 0 if is_mapped[0][name] else None for name in arrays}
            results = self._as_one_batch(size, axes, arrays, outputs)
            if results is None:
                results = jax.vmap(lambda a: self._on_the_cpu(a, outputs), (axes,))(arrays)
            return results, [True] * len(results)

        results: list[Array] = mappable(arrays)
        return results

    def _result_types(self, arrays: Arrays, outputs: tuple[str, ...]) -> dict[str, Any]:
        first = arrays[self.job.inputs[0]]
        wide = term_type(first)
        shape = self.term_shape(first.shape) if self.is_unreduced else ()
        results = {"terms" if self.is_unreduced else "value": jax.ShapeDtypeStruct(shape, wide)}
        results |= dict.fromkeys(outputs, jax.ShapeDtypeStruct((), wide))
        for name, output in self.job.gradients.items():
            if output in outputs:
                # A float16 gradient would underflow before a loss scale could lift it, and one that
                # JAX sums, as it does a shared variance's, would lose its digits.
                own, shape = arrays[name], self.gradient_template(arrays, output).shape
                is_whole = own.size == math.prod(shape)
                stored = (
                    own.dtype if first.dtype == own.dtype == jnp.bfloat16 and is_whole else wide
                )
                results[output] = jax.ShapeDtypeStruct(shape, stored)
        return results

    def _on_the_cpu(self, arrays: Arrays, outputs: tuple[str, ...]) -> list[Array]:
        first = self.job.inputs[0]
        operands, results = {first: arrays[first]} | arrays, self._result_types(arrays, outputs)
        attributes = {name: _attribute(value) for name, value in self.settings.items()}
        for names in operands, results:
            for position, name in enumerate(names):
                attributes[f"{name}.T" if name in self.transposed else name] = np.int32(position)
        attributes |= {"job": self.job.name, "rank": np.int32(arrays[first].ndim)}
        call = jax.ffi.ffi_call("libloss_evaluate", [*results.values()], vmap_method="expand_dims")
        return list(
            jax.lax.platform_dependent(*operands.values(), cpu=lambda *a: call(*a, **attributes))
        )

    def _as_one_batch(
        self, size: int, axes: dict[str, int | None], arrays: Arrays, outputs: tuple[str, ...]
    ) -> list[Array] | None:
        """Small examples without weights become rows of one batch, whose terms are summed here."""
        if self.job is not CATALOGUE:
            return None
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
        terms, *rest = self.with_settings(**settings).run(whole, outputs)
        if not self.is_unreduced:
            terms = (terms / count).sum(tuple(range(1, terms.ndim)))
        return [terms, *rest]


def term_type(first_input: Array) -> Any:
    return np.float64 if first_input.dtype == np.float64 else np.float32


def _attribute(value: Any) -> Any:
    """The handler reads an int32 as a position."""
    if isinstance(value, str):
        return value
    return np.int64(value) if isinstance(value, int | np.integer | np.bool_) else np.float64(value)
