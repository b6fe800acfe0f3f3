"""Random calls, against the plain formulas and against libloss's own plain case."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import ml_dtypes
import numpy as np
import torch

import libloss
import libloss.jax

from .frameworks import Function, jax_call, torch_backward, torch_call, with_gradients
from .sections import Cell, Contender, Record, Section, Target
from .sweep_draws import Draw, make_arrays, random_draw
from .sweep_formulas import SPECIAL
from .tables import isa_name, shape, table, times
from .timing import check_agreement

SEED, DRAWS = int(os.environ.get("SWEEP_SEED", "1")), 500
PLAIN_CLASSES = 1000
CACHE_LINE = 64  # bytes
TURN = 0.002  # seconds
SEVERAL_GRADIENTS = {
    "cosine_embedding": ["first_grad", "second_grad"],
    "triplet_margin": ["anchor_grad", "positive_grad", "negative_grad"],
}


def as_tensor(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(x)


def widened(x: Any) -> Any:
    is_half = isinstance(x, np.ndarray) and x.dtype.name in ("float16", "bfloat16")
    return x.astype(np.float32) if is_half else x


def as_double(x: Any) -> Any:
    return x.astype(float) if isinstance(x, np.ndarray) and "float" in x.dtype.name else x


def in_torch(d: Draw, f: Function, arrays: list[Any], options: dict[str, Any]) -> Contender:
    loss = partial(f, reduction=d.reduction, **{k: as_tensor(x) for k, x in options.items()})
    tensors = [as_tensor(x) for x in arrays]
    if d.grad:
        return torch_backward(loss, tensors, d.formula.variables)
    return torch_call(lambda *a: [loss(*a)], tensors)


def pytorch_peer(d: Draw, arrays: list[Any], options: dict[str, Any]) -> Contender:
    def loss(*tensors: Any, reduction: str, sample_weight: Any = None, **options: Any) -> Any:
        *rest, target = tensors
        target = target.long() if "labels" in d.formula.arrays else target.to(tensors[0].dtype)
        if sample_weight is None:
            return d.formula.torch(*rest, target, reduction=reduction, **options)
        terms = sample_weight * d.formula.torch(*rest, target, reduction="none", **options)
        if reduction == "mean":
            return terms.sum() / sample_weight.sum()
        return terms if reduction == "none" else terms.sum()

    return in_torch(d, loss, arrays, options)


def numpy_peer(d: Draw, special: Any, arrays: list[Any], given: dict[str, Any]) -> Contender:
    """It computes 16-bit types in float32, where NumPy is several times as fast."""

    def run() -> list[Any]:
        assert d.formula.numpy
        (z, t), options = map(widened, arrays), {k: widened(x) for k, x in given.items()}
        t = t if "labels" in d.formula.arrays else t.astype(z.dtype, copy=False)
        weight = options.pop("sample_weight", None)
        if "class_weight" in options:
            weight = options.pop("class_weight")[t]
        if "ignore_index" in options:
            weight = (t != options.pop("ignore_index")).astype(z.dtype)
        terms, slopes = d.formula.numpy(special, z, t, **options)
        value, scale = terms if weight is None else terms * weight, 1.0
        if d.reduction == "mean":
            scale /= terms.size if weight is None else float(weight.sum())
        if d.reduction != "none":
            value = value.sum() * scale
        if not d.grad:
            return [value]
        gradient = slopes()
        if weight is not None:
            gradient *= weight[:, None] if d.formula.per_row else weight
        if scale != 1:
            gradient *= scale
        return [value, gradient.astype(arrays[0].dtype, copy=False)]

    return Contender(run)


def ours(d: Draw, arrays: list[Any], options: dict[str, Any]) -> Contender:
    f = d.formula
    if d.interface == "PyTorch":
        assert f.drop_in
        return in_torch(d, f.drop_in, arrays, options)
    assert f.function
    options = options | f.fixed | ({} if f.mean_only else {"reduction": d.reduction})
    options |= {"axis": 1} if f.couples else {}
    if d.interface == "NumPy":
        if not d.grad:
            names = SEVERAL_GRADIENTS.get(f.function, ["grad"])
            options |= dict.fromkeys(names, False)
        call = partial(getattr(libloss, f.function), *arrays, **options)
        return Contender(call, lambda r: list(r)[: 1 + d.grad * f.variables])
    traced = {k: x for k, x in options.items() if isinstance(x, np.ndarray)}

    def loss(*given: Any) -> Any:
        more = dict(zip(traced, given[len(arrays) :], strict=True))
        return getattr(libloss.jax, str(f.function))(*given[: len(arrays)], **options | more)

    program = with_gradients(jax.grad, loss, f.variables) if d.grad else lambda *a: [loss(*a)]
    return jax_call(program, [*arrays, *traced.values()])


def bytes_read(x: Any) -> int:
    """With the gaps that are shorter than a cache line, which memory delivers too."""
    if not isinstance(x, np.ndarray):
        return 0
    run, runs = x.itemsize, 1
    for stride, length in sorted(zip(x.strides, x.shape, strict=True)):
        if runs == 1 and stride - run < CACHE_LINE:
            run += stride * (length - 1)
        else:
            runs *= length
    return run * runs


def bytes_moved(d: Draw, arrays: list[Any], options: dict[str, Any]) -> int:
    terms = arrays[0].nbytes // (d.shape[1] if d.formula.per_row else 1)
    written = d.grad * d.formula.variables * arrays[0].nbytes + (d.reduction == "none") * terms
    return int(written + sum(map(bytes_read, (*arrays, *options.values()))))


def plain_case(d: Draw, size: int) -> Contender:
    """The same loss and interface with no option, on contiguous rows that move `size` bytes."""
    dtype = "float64" if d.dtype == "float64" else "float32"
    row = Draw(d.loss, (1, PLAIN_CLASSES), dtype, d.interface, grad=d.grad)
    arrays, _ = make_arrays(row)
    rows = round(size / bytes_moved(row, arrays, {}))
    whole = replace(row, shape=(rows, PLAIN_CLASSES))
    return Contender(ours(whole, *make_arrays(whole)).run, None, peer=False)


def contenders(d: Draw, cell: Cell) -> dict[str, Contender]:
    arrays, options = make_arrays(d)
    field = {"libloss": ours(d, arrays, options), "PyTorch": pytorch_peer(d, arrays, options)}
    if d.formula.numpy:
        field["NumPy"] = numpy_peer(d, SPECIAL["NumPy"], arrays, options)
    if d.formula.numpy and d.loss.startswith(("bce_logits", "softmax_ce")):
        field["SciPy"] = numpy_peer(d, SPECIAL["SciPy"], arrays, options)
    # The peers round too often to judge 16 bits, or Dice and multi-margin with many classes.
    if d.dtype.endswith("16") or d.loss in ("dice", "multi_margin"):
        exact = {name: as_double(x) for name, x in options.items()}
        judge = pytorch_peer(d, list(map(as_double, arrays)), exact)
        judge.outputs = lambda r: [r[0], *(x.to(getattr(torch, d.dtype)) for x in r[1:])]
        check_agreement(cell, {"libloss": field["libloss"], "PyTorch in float64": judge})
        field = {name: replace(c, outputs=None) for name, c in field.items()}
    return field | {"plain": plain_case(d, bytes_moved(d, arrays, options))}


def make_cell(index: int) -> Cell:
    d = random_draw(SEED, index)
    name = f"{SEED}.{index:03} {d}"
    cell = Cell(name, d.dtype, d.shape, 1, partial(contenders, d), avx2=True, turn=TURN)
    # PyTorch adds 1e-12 to each squared norm, which shows in the shortest of many short vectors.
    return replace(cell, tolerance=1e-5) if (d.loss, d.dtype) == ("cosine", "float64") else cell


# ---- Tables --------------------------------------------------------------------------------------


def over_plain(r: Record) -> float:
    return r.seconds["libloss"] / r.seconds["plain"]


def is_out_of_reach(r: Record) -> bool:
    """Whether it would not be twice as fast as its peer even at the speed of its plain case."""
    return r.speedup < 2 and r.speedup * over_plain(r) < 2


def distribution(records: list[Record]) -> str:
    rows = []
    for isa in dict.fromkeys(r.isa for r in records):
        for interface in ("NumPy", "PyTorch", "JAX", "all"):
            own = [r for r in records if r.isa == isa and interface in ("all", *r.name.split())]
            if not own:
                continue
            gains, costs = np.array([(r.speedup, over_plain(r)) for r in own]).T
            rows.append(
                [
                    *(isa_name(isa), interface, str(len(own)), str((gains < 1).sum())),
                    f"{(gains >= 2).mean():.0%}",
                    f"{np.mean([is_out_of_reach(r) for r in own]):.0%}",
                    *map(times, np.quantile(gains, [0, 0.05, 0.5])),
                    *map(times, np.quantile(costs, [0.5, 0.95])),
                ]
            )
    header = ["set", "interface", "draws", "lost", "2× or more", "2× out of reach", "worst"]
    return table(
        [*header, "5th percentile", "median", "cost, median", "cost, 95th percentile"], rows
    )


def ranking(records: list[Record]) -> str:
    rows = (
        [
            *(r.name, r.dtype, shape(r), isa_name(r.isa)),
            *(f"{times(r.speedup)} {r.fastest_peer}", times(over_plain(r))),
        ]
        for r in records
    )
    return table(["draw", "type", "shape", "set", "speed-up", "cost"], rows)


def report(records: list[Record], count: int) -> str:
    """The distribution, the `count` draws that gain least, and as many that cost most."""
    slowest = sorted(records, key=lambda r: r.speedup)
    dearest = sorted(slowest[count:], key=over_plain, reverse=True)
    return "\n\n".join([distribution(records), ranking(slowest[:count] + dearest[:count])])


SECTIONS = [
    Section(
        "sweep",
        "Random calls",
        "eager PyTorch, NumPy and SciPy",
        [make_cell(index) for index in range(DRAWS)],
        [
            Target("each draw: 1× the fastest peer", lambda r: r.speedup, 1, held=True),
            Target(
                "95% of draws: 2× the fastest peer", lambda r: r.speedup, 2, held=True, share=0.95
            ),
        ],
        page="sweep",
    )
]
