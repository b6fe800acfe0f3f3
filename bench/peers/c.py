"""The C API: runs loss-bench, and holds the targets and the tables of its cells."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .environment import run
from .sections import Record, Section, Target, mean_speedup
from .tables import figure, isa_name, shape, table, times

# loss-bench's filters. The scalar kernels and the linear models take long to run in full.
VECTORS = ["--isa", "avx|neon"]
RUNS = [
    ["--group", "losses|options", *VECTORS],
    ["--group", "losses", "--isa", "scalar", "--size", "L2"],
    ["--group", "linear", "--isa", "avx512|neon", "--type", "f32"],
]
QUICK_RUNS = [["--group", "losses", *VECTORS, "--size", "tiny|L2"]]
OTHER_BUILDS_RUN = [
    *("--group", "losses", *VECTORS, "--type", "f32", "--size", "L2", "--ms", "50", "--name"),
    "^(softmax|sigmoid|softmax_cross_entropy|binary_cross_entropy_with_logits|poisson)$",
]
PEERS = {"losses": "textbook", "options": "plain", "linear": "unfused"}


def measure(
    build: Path, others: list[list[str]], release: Path | None, name: str, quick: bool
) -> Iterator[list[Record]]:
    def cells(*options: str | Path) -> list[Record]:
        parts = json.loads(run(build / "loss-bench", "--json", *options))
        return [record(cell, part["isa"]) for part in parts for cell in part["cells"]]

    beside = ["--release", str(release)] if release else []
    for filters in QUICK_RUNS if quick else RUNS:
        yield cells("--name", name or ".", *beside, *filters)
    for label, library in others:
        timed = cells("--release", Path(library).resolve(), *OTHER_BUILDS_RUN)
        yield [replace(r, section="c_builds", isa=f"{r.isa}, {label}") for r in timed]


def record(cell: dict[str, Any], isa: str) -> Record:
    level, _, dimensions = cell["size"].rpartition(" ")
    peer = PEERS[cell["group"]]
    return Record(
        f"c_{cell['group']}",
        *(cell["name"], cell["type"], [int(n) for n in dimensions.split("x")], 1, isa),
        seconds={name: ns / 1e9 for name, ns in cell["ns"].items()},
        peers=[peer] * (peer in cell["ns"]),
        memory=cell["bytes"],
        level=level,
    )


# ---- Targets ----

Where = Callable[[Record], bool]
SOFTMAX = "softmax_cross_entropy"


def classes(r: Record) -> int:
    return r.shape[1] if len(r.shape) > 1 else 1


def over(rival: str, least: float, of: str, where: Where, of_mean: bool = False) -> Target:
    """A bound on the speed-up over a rival."""

    def measure(r: Record) -> float | None:
        return r.ratio(rival) if where(r) else None

    return Target(
        f"{of}: {'a mean of ' * of_mean}{least:g}× {rival}", measure, least, of_mean=of_mean
    )


def tiny(least: float, *names: str) -> Target:
    def where(r: Record) -> bool:
        return r.level == "tiny" and r.name in names

    return over("release", least, f"8 elements of {' and '.join(names)}", where)


def softmax_widths(isa: str, least: float, low: int, high: int) -> Target:
    def where(r: Record) -> bool:
        return (r.isa, r.name) == (isa, SOFTMAX) and r.level != "tiny" and low <= classes(r) <= high

    widths = f"{low} to {high}" if low < high else f"{low:,}"
    return over("release", least, f"softmax on {widths} classes, {isa}", where)


def all_losses(isa: str, least: float) -> Target:
    return over("textbook", least, isa, lambda r: r.isa == isa and r.level != "tiny", of_mean=True)


def share_of_floor(r: Record) -> float | None:
    """At least 1 if the cell has either."""
    if r.level == "tiny" or r.isa == "scalar" or not r.peers:
        return None
    return max(r.speedup / 0.95, 1.15 * (r.ratio("sleef") or 0))


def cost_per_byte(r: Record) -> float | None:
    option = r.name.partition(":")[2]
    is_cliff = option in ("sample_weights", "bfloat16", "float16")
    if not (is_cliff or (option == "class_major" and classes(r) == 1000)):
        return None
    return r.memory["plain"] / r.memory["libloss"] / r.speedup


def has_hard_logits(r: Record) -> bool:
    return r.name in (f"{SOFTMAX}:{option}" for option in ("saturated", "far_from_0", "masked"))


NO_SLOWER = over("release", 0.97, "each cell", bool)

SECTIONS = [
    Section(
        "c_losses",
        "C: losses and activations",
        "the textbook loop",
        (),
        [
            tiny(3, "mse"),
            tiny(2, "binary_cross_entropy", "binary_cross_entropy_with_logits", SOFTMAX),
            over(
                "release",
                2,
                "1,024 elements of mse",
                lambda r: (r.name, r.shape) == ("mse", [1024]),
            ),
            softmax_widths("avx512", 1.4, 10, 100),
            softmax_widths("avx512", 1.2, 1000, 1000),
            softmax_widths("avx2", 1.3, 10, 100),
            softmax_widths("avx2", 1.05, 1000, 1000),
            all_losses("avx512", 1.6),
            all_losses("avx2", 1.2),
            all_losses("scalar", 0.95),
            Target("each cell: 0.95× textbook, or within 1.15× of SLEEF", share_of_floor, 1),
            NO_SLOWER,
        ],
        """In ns per element on one thread, with the speed-up over the textbook loop. The prediction
        takes 8 KiB in L1, 128 KiB in L2 (4 MiB from 50,257 classes) and 64 MiB in memory. Tiny is
        the time of a whole call on 8 elements. A loss with a term per row has labels if it takes
        them, and a binary one targets of 0 and 1; "/soft" gives either dense probabilities.
        Tweedie has its default power here, which needs one exponential; against the peers it has
        1.3, which needs two.""",
        order=90,
    ),
    Section(
        "c_options",
        "C: options, layouts and shards",
        "the plain call",
        (),
        [
            Target("weights, 16 bits, class-major: 1.5× plain, per byte", cost_per_byte, most=1.5),
            over("release", 0.9, "distant, masked or saturated logits", has_hard_logits),
            NO_SLOWER,
        ],
        """The time with the option over the time without it. Cells that give a number of classes
        are softmax cross-entropy. The data is in L2, but for layouts of 21 classes (64 MiB), and of
        100 or more and shards (4 MiB). Two shards are scanned and finished in turn on one thread,
        which is all the work but the exchange.""",
        order=90,
    ),
    Section(
        "c_linear",
        "C: linear models",
        "OpenBLAS",
        (),
        [over("peak", 0.85, "a head", lambda r: r.name.startswith("linear_head"))],
        """In ms per call, for the loss and the gradient by W; `linear_head` also has the gradient
        by X. The OpenBLAS column is separate products around `loss_evaluate`, and "with GEMM" lends
        OpenBLAS to `loss_linear`. Peak is the time that the multiply-adds alone would take at the
        core's measured rate. CSR rows have 50 entries.""",
        order=90,
    ),
    Section("c_builds", "C: other builds", "the default build", (), page="builds"),
]


# ---- Tables ----


def summary(records: list[Record]) -> str:
    rows = []
    losses = [r for r in records if r.section == "c_losses" and r.peers]
    for isa in dict.fromkeys(r.isa for r in losses):
        ours = [r for r in losses if r.isa == isa]
        large = [r for r in ours if r.level != "tiny"]
        main = [r for r in large if r.name.startswith(("binary_cross_entropy", SOFTMAX))]
        calls = [r.seconds["libloss"] * 1e9 * prod(r.shape) for r in ours if r.level == "tiny"]
        worst = min(large, key=lambda r: r.speedup)
        rows.append(
            [
                isa_name(isa) + ", in L2" * all(r.level == "L2" for r in ours),
                *(times(mean_speedup(cells)) for cells in (main, large)),
                f"{sum(r.speedup < 1 for r in large)} of {len(large)}",
                f"{times(worst.speedup)}, {worst.name}",
                f"{geometric_mean(calls):.0f} ns" if calls else "",
            ]
        )
    header = ["BCE and softmax cross-entropy", "all losses", "cells lost", "worst", "8 elements"]
    return table(["kernels", *header], rows)


def quotations(records: list[Record]) -> dict[str, str]:
    """For <!-- c ISA LOSS CLASSES -->: an element's time and the speed-up, for floats in L2."""
    return {
        f"c {r.isa} {r.name} {classes(r)}": (
            f"{figure(r.seconds['libloss'] * 1e9)} ns, {times(r.speedup)}"
        )
        for r in records
        if (r.section, r.dtype, r.level) == ("c_losses", "f32", "L2") and r.peers
    }


def loss_table(records: list[Record]) -> str:
    """A row for each loss and width, and a column for each type and size."""
    grid: dict[str, dict[str, str]] = defaultdict(dict)
    for r in records:
        ns, width = r.seconds["libloss"] * 1e9, classes(r)
        text = figure(ns) + (f" ({times(r.speedup)})" if r.peers else "")
        if r.level == "tiny":  # its 8 elements are one row, listed with the 10 classes
            text, width = f"{8 * ns:.0f}", 10 if width > 1 else 1
        row = r.name + f" × {width:,}" * (width > 1)
        grid[row][f"{r.dtype} {'L2' if r.level == 'L3' else r.level}"] = text
    columns = [f"{t} {level}" for t in ("f32", "f64") for level in ("tiny", "L1", "L2", "memory")]
    columns = [c for c in columns if any(c in row for row in grid.values())]
    rows = ([name, *(row.get(c, "") for c in columns)] for name, row in grid.items())
    return table(["loss × classes", *columns], rows)


def option_table(records: list[Record]) -> str:
    """A row for each option, and a column for each type."""
    grid: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for r in records:
        loss, option = r.name.split(":")
        label = f"{classes(r):,} classes" if loss == SOFTMAX else loss
        grid[option][r.dtype].append(f"{label} {1 / r.speedup:.2f}")
    rows = ([name, "; ".join(row["f32"]), "; ".join(row["f64"])] for name, row in grid.items())
    return table(["option", "f32", "f64"], rows)


def linear_table(records: list[Record]) -> str:
    columns = {"libloss": "libloss", "callback": "with GEMM", "unfused": "OpenBLAS"}
    columns |= {"stream": "reading X", "peak": "peak"}
    rows = (
        [
            *(r.name, r.dtype, shape(r)),
            *(figure(r.seconds[c] * 1e3) if c in r.seconds else "" for c in columns),
            f"{r.memory['libloss'] / 1e6:.2f}",
        ]
        for r in records
    )
    header = ["cell", "type", "rows × features × outputs", *columns.values(), "scratch, MB"]
    return table(header, rows)


def build_table(records: list[Record]) -> str:
    """A row for each loss and width, and a column for each instruction set and build."""
    grid: dict[str, dict[str, str]] = defaultdict(dict)
    for r in records:
        row = f"`{r.name}`" + f" × {classes(r):,}" * (classes(r) > 1)
        grid[row][r.isa] = times(r.seconds["libloss"] / r.seconds["release"])
    columns = list(dict.fromkeys(r.isa for r in records))
    rows = ([name, *(row.get(c, "") for c in columns)] for name, row in grid.items())
    return table(["function × classes", *map(isa_name, columns)], rows)


def by_isa(render: Callable[[list[Record]], str]) -> Callable[[list[Record]], str]:
    return lambda records: "\n\n".join(
        f"### {isa_name(isa)}\n\n{render([r for r in records if r.isa == isa])}"
        for isa in dict.fromkeys(r.isa for r in records)
    )


TABLES = {
    "c_losses": by_isa(loss_table),
    "c_options": by_isa(option_table),
    "c_linear": by_isa(linear_table),
    "c_builds": build_table,
}
