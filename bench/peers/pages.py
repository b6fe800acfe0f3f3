"""Writes the results into the manual: the marked blocks, the page of every cell, and the chart."""

import re
import textwrap

from . import c, chart
from .environment import ROOT
from .results import Results
from .sections import Record, Section, mean_speedup
from .tables import every_cell, isa_name, shape, table, times

CELLS_PAGE = "performance-cells.md"
INTRODUCTION = """# Every benchmark cell

`bench/run --publish` writes this page. [performance.md](performance.md) has the summary and the
method. In a table against peers, the cell that gains least comes first."""
MOST_WORST_CELLS = 8
WORST_DRAWS = 3

Timed = list[tuple[Section, list[Record]]]


def native(records: list[Record]) -> list[Record]:
    return [r for r in records if not r.held]


def rounded(gain: float) -> str:
    """One decimal would hide most of a small gain."""
    return f"{gain:.{1 if gain >= 1.25 else 2}f}×"


def link(section: Section) -> str:
    anchor = re.sub(r"[^\w -]", "", section.title.lower()).replace(" ", "-")
    return f"[{section.title}]({'' if section.page else CELLS_PAGE}#{anchor})"


def summary(timed: Timed) -> str:
    rows = []
    for section, records in timed:
        ratios, held = [r.speedup for r in native(records)], [r for r in records if r.held]
        spread = f"{times(min(ratios))} to {times(max(ratios))} ({len(ratios)})"
        on_avx2 = f"{times(mean_speedup(held))} ({len(held)})" if held else ""
        mean = f"**{times(mean_speedup(native(records)))}**"
        rows.append([link(section), section.against, mean, spread, on_avx2])
    return table(["case", "against", "mean", "range (cells)", "all on AVX2 (cells)"], rows)


def least(timed: Timed) -> str:
    cells = sorted(((s, r) for s, records in timed for r in records), key=lambda x: x[1].speedup)
    lost = sum(r.speedup < 1 for _, r in cells)
    rows = (
        [
            s.title,
            f"{r.name}, {r.dtype}, {shape(r)}{', 2 threads' * (r.threads > 1)}{', AVX2' * r.held}",
            f"{times(r.speedup)} {r.fastest_peer}",
        ]
        for s, r in cells[:MOST_WORST_CELLS]
    )
    count = f"libloss is slower than a peer in {lost} of {len(cells)} cells. These are the lowest:"
    return f"{count}\n\n{table(['case', 'cell', 'speed-up'], rows)}"


def headline(timed: Timed, results: Results) -> str:
    ours = {section.key: records for section, records in timed}
    mean = {key: times(mean_speedup(native(records))) for key, records in ours.items()}
    held = [r for key in ("core", "other") for r in ours[key] if r.held]
    on_avx2 = (
        f" With all held to AVX2, a sample of both gives {times(mean_speedup(held))}."
        if held
        else ""
    )
    return textwrap.fill(
        f"On {results.cpu}, with {isa_name(native(ours['core'])[0].isa)}: from 65,536 elements, a"
        f" loss and its gradient are {mean['core']} as fast as the fastest of PyTorch, JAX and"
        f" scikit-learn for MSE and the cross-entropies, and {mean['other']} for the other losses"
        f" and options.{on_avx2} The PyTorch drop-in is {mean['torch']} as fast as PyTorch on such"
        f" tensors, and {mean['torch_small']} on small ones. Each is a geometric mean.",
        100,
        break_on_hyphens=False,
    )


def tables(sections: list[Section], results: Results) -> str:
    parts = []
    for section in sections:
        if records := section.of(results.records):
            render = c.TABLES.get(section.key, every_cell)
            method = textwrap.fill(" ".join(section.method.split()), 100, break_on_hyphens=False)
            parts += [f"## {section.title}", method, render(records)]
    return "\n\n".join(filter(None, parts))


def publish(sections: list[Section], results: Results) -> None:
    """Rewrites each page whose sections have all been timed."""
    machine = textwrap.fill(f"{results.machine}; {results.versions}.", 100, break_on_hyphens=False)
    writers = {"": publish_losses, "fits": publish_fits, "trl": publish_trl}
    writers |= {"ssim": publish_ssim, "sweep": publish_sweep, "builds": publish_builds}
    for page, write in writers.items():
        own = [s for s in sections if s.page == page]
        timed = [(s, s.of(results.records)) for s in own if s.key not in c.TABLES]
        if untimed := [s.key for s, records in timed if not native(records)]:
            print(f"A page stays as it is, for lack of results for {', '.join(untimed)}.")
        else:
            fill({f"mean {s.key}": rounded(mean_speedup(native(x))) for s, x in timed})
            write(timed, results, machine, tables(own, results))


def publish_losses(timed: Timed, results: Results, machine: str, cells: str) -> None:
    blocks = {
        "machine": machine,
        "headline": headline(timed, results),
        "summary": summary(timed),
        "least": least(timed),
        "c-summary": c.summary(results.records),
    }
    fill({name: f"\n\n{text}\n\n" for name, text in blocks.items()} | {"cpu": results.cpu})
    (ROOT / "docs" / CELLS_PAGE).write_text(f"{INTRODUCTION}\n\n{machine}\n\n{cells}\n", "utf-8")
    rows = [(s.title, sorted(r.speedup for r in native(records))) for s, records in timed]
    chart.draw(ROOT / "docs/performance.svg", rows, results.cpu)


def publish_fits(timed: Timed, results: Results, machine: str, cells: str) -> None:
    blocks = {"machine": machine, "summary": summary(timed), "least": least(timed), "cells": cells}
    fill({f"fits {name}": f"\n\n{text}\n\n" for name, text in blocks.items()})
    real = {s.title: native(x) for s, x in timed if s.key in ("dense_fits", "sparse_fits")}
    chart.draw_profiles(ROOT / "docs/performance-fits.svg", real, results.cpu)


def publish_trl(timed: Timed, results: Results, machine: str, cells: str) -> None:
    fill({"trl cells": f"\n\n{cells}\n\n{machine}\n\n"})


def publish_ssim(timed: Timed, results: Results, machine: str, cells: str) -> None:
    fill({"ssim cells": f"\n\n{cells}\n\n{machine}\n\n"})


def publish_builds(timed: Timed, results: Results, machine: str, cells: str) -> None:
    if records := [r for r in results.records if r.section == "c_builds"]:
        fill({"builds": f"\n\n{c.build_table(records)}\n\n"})


def publish_sweep(timed: Timed, results: Results, machine: str, cells: str) -> None:
    fill({"sweep": f"\n\n{sweep_report(results, WORST_DRAWS)}\n\n"})


def sweep_report(results: Results, count: int) -> str:
    from . import sweep  # which needs the build

    records = sweep.SECTIONS[0].of(results.records)
    return sweep.report(records, count) if records else f"No draw of seed {sweep.SEED} is timed."


def fill(blocks: dict[str, str]) -> None:
    """Rewrites what stands between each <!-- name --> and the next <!-- end -->, in any page."""
    pattern = re.compile(f"(<!-- ({'|'.join(blocks)}) -->).*?(<!-- end -->)", re.DOTALL)
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        text = pattern.sub(lambda m: m[1] + blocks[m[2]] + m[3], page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
