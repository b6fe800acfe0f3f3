"""Results as Markdown tables, which also read well in a terminal."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from .results import PEERS, SECTIONS, Record, Results, goal, met, speedup


def table(header: Sequence[str], rows: Iterable[Sequence[str]], padded: bool = False) -> str:
    lines = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) * padded for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figure(x: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{x:,.{0 if x >= 99.95 else 1 if x >= 9.995 else 2 if x >= 0.9995 else 3}f}"


def times(x: float) -> str:
    return f"{x:.{1 if x >= 9.995 else 2}f}×"


def shape(r: Record) -> str:
    return " × ".join(f"{n:,}" for n in r["shape"])


def summary(records: list[Record], padded: bool = False) -> str:
    rows = []
    for section in SECTIONS:
        if ours := section.of(records):
            ratios = [speedup(r) for r in ours]
            spread = [times(x) for x in (geometric_mean(ratios), min(ratios), max(ratios))]
            rows.append(
                [section.name, str(len(ours)), *spread, section.target, section.verdict(ours)]
            )
    return table(["", "cells", "mean", "worst", "best", "target", "verdict"], rows, padded)


def headline(results: Results) -> str:
    def mean(group: str) -> str:
        section = next(s for s in SECTIONS if s.group == group)
        return times(geometric_mean(map(speedup, section.of(results.peers))))

    return textwrap.fill(
        "Against the fastest of PyTorch, JAX and scikit-learn, a loss and its gradient are"
        f" {mean('core')} as fast for MSE and the cross-entropies, and {mean('other')} for the"
        f" other losses and options. The PyTorch drop-in is {mean('torch')} as fast as PyTorch on"
        f" large tensors, and a whole regression fit {mean('fit')} as fast as scikit-learn's."
        " Each is a geometric mean.",
        100,
        break_on_hyphens=False,
    )


def peer_cells(records: list[Record], padded: bool = False) -> str:
    names = {"libloss": "libloss"} | PEERS | {"stream": "streaming"}
    parts = []
    for section in SECTIONS:
        if not (ours := section.of(records)):
            continue
        unit, scale = ("µs", 1e6) if section.group in ("core", "other", "torch") else ("ms", 1e3)
        columns = [n for n in names if any(n in r["seconds"] for r in ours)]
        rows = []
        for r in ours:
            cells = [figure(r["seconds"][n] * scale) if n in r["seconds"] else "" for n in columns]
            if "scratch" in r:
                sizes = (r["scratch"][n] / 1e6 for n in columns)
                cells = [f"{t} in {mb:,.0f} MB" for t, mb in zip(cells, sizes, strict=True)]
            verdict = times(speedup(r)) + ("" if met(r) else f", **missed** {goal(r):g}×")
            rows.append([r["name"], r["dtype"], shape(r), str(r["threads"]), *cells, verdict])
        header = ["cell", "type", "shape", "threads", *(names[n] for n in columns), "speed-up"]
        parts.append(f"### {section.name}\n\nIn {unit} per call.\n\n{table(header, rows, padded)}")
    return "\n\n".join(parts)


# ---- loss-bench ----


def over(r: Record, numerator: str, denominator: str) -> float:
    return float(r["ns"][numerator] / r["ns"][denominator])


def marked(r: Record, text: str) -> str:
    return f"**{text}**" if r["target"] and not r["met"] else text


def variant(r: Record) -> str:
    return f"{r['isa']}{', inline exp' * (r['build'] == 'inline')}"


def c_summary(records: list[Record], padded: bool = False) -> str:
    rows = []
    for name in dict.fromkeys(map(variant, records)):
        ours = [r for r in records if variant(r) == name]
        row = [name]
        losses = [r for r in ours if r["group"] == "losses" and "tiny" not in r["size"]]
        partial = ours[0]["build"] == "inline"  # which times only softmax cross-entropy
        for cells in ([r for r in losses if r["headline"]], [] if partial else losses):
            ratios = [over(r, "textbook", "libloss") for r in cells]
            row.append(times(geometric_mean(ratios)) if ratios else "")
        for group in ("losses", "options", "linear"):
            judged = [r["met"] for r in ours if r["group"] == group and r["target"]]
            row.append(f"{sum(judged)} of {len(judged)}" if judged else "")
        rows.append(row)
    header = ["", "BCEs and softmax (target 1.7×)", "all losses"]
    return table([*header, "loss targets met", "option targets", "linear targets"], rows, padded)


def c_losses(records: list[Record]) -> str:
    """A row for each loss and width, and a column for each type and size."""
    grid: dict[str, dict[str, str]] = defaultdict(dict)
    for r in records:
        level, dimensions = r["size"].split()
        classes = dimensions.partition("x")[2]
        if level != "tiny":
            text = f"{figure(r['ns']['libloss'])} ({times(over(r, 'textbook', 'libloss'))})"
        else:  # its 8 elements are one row, listed with the 10 classes
            text, classes = f"{8 * r['ns']['libloss']:.0f}", classes and "10"
        row = r["name"] + (f" × {int(classes):,}" if classes else "")
        grid[row][f"{r['type']} {'L2' if level == 'L3' else level}"] = marked(r, text)
    columns = [f"{t} {level}" for t in ("f32", "f64") for level in ("tiny", "L1", "L2", "memory")]
    columns = [c for c in columns if any(c in row for row in grid.values())]
    rows = ([name, *(row.get(c, "") for c in columns)] for name, row in grid.items())
    return table(["loss × classes", *columns], rows)


def c_options(records: list[Record]) -> str:
    """A row for each option, and a column for each type."""
    grid: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for r in records:
        (loss, option), classes = r["name"].split(":"), r["size"].partition("x")[2]
        label = f"{int(classes):,} classes" if classes else loss
        grid[option][r["type"]].append(marked(r, f"{label} {over(r, 'libloss', 'plain'):.2f}"))
    rows = ([name, "; ".join(row["f32"]), "; ".join(row["f64"])] for name, row in grid.items())
    return table(["option", "f32", "f64"], rows)


def c_linear(records: list[Record]) -> str:
    columns = ["libloss", "callback", "unfused", "stream", "peak"]
    rows = (
        [
            *(r["name"], r["type"], r["size"].replace("x", " × ")),
            *(figure(r["ns"][c] / 1e6) if c in r["ns"] else "" for c in columns),
            *(f"{r['scratch'] / 1e6:.2f}", marked(r, r["target"])),
        ]
        for r in records
    )
    header = ["libloss", "with GEMM", "OpenBLAS", "reading X", "peak", "scratch, MB", "target"]
    return table(["cell", "type", "rows × features × outputs", *header], rows)


def refresh(page: Path, results: Results) -> None:
    """Rewrites what stands between each <!-- name --> and the next <!-- end --> in the page."""
    blocks = {
        "machine": "; ".join([results.machine, *{r["versions"] for r in results.peers}]) + ".",
        "headline": headline(results),
        "summary": summary(results.peers),
        "peers": peer_cells(results.peers),
        "c-summary": c_summary(results.c),
    }
    for group, render in (("losses", c_losses), ("options", c_options), ("linear", c_linear)):
        ours = [r for r in results.c if r["group"] == group]
        blocks[f"c-{group}"] = "\n\n".join(
            f"#### {name}\n\n{render([r for r in ours if variant(r) == name])}"
            for name in dict.fromkeys(map(variant, ours))
        )
    pattern = r"(<!-- ([\w-]+) -->).*?(<!-- end -->)"
    text = page.read_text(encoding="utf-8")
    text = re.sub(pattern, lambda m: f"{m[1]}\n\n{blocks[m[2]]}\n\n{m[3]}", text, flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
