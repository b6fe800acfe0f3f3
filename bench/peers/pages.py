"""Writes the results into the manual: the marked blocks, the page of every cell, and the chart."""

import re
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import c, chart
from .environment import ROOT
from .results import Results
from .sections import Record, Section, mean_speedup, title
from .tables import every_cell, figure, shape, table, times

CELLS_PAGE = "performance-cells.md"
INTRODUCTION = """# Every benchmark cell

`bench/run --publish` writes this page. [performance.md](performance.md) has the summary and the
method. In a table against peers, the cell that gains least comes first."""
MOST_WORST_CELLS = 8
WORST_DRAWS = 3
QUOTATION = r"<!-- ((?:mean|cell|c) .*?) -->"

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


def quotations(section: Section, records: list[Record]) -> dict[str, str]:
    """What any page may quote: the section's mean, and each cell as three columns of a table."""

    def columns(r: Record) -> str:
        ours, theirs = (figure(r.seconds[name] * 1e3) for name in ("libloss", r.fastest_peer))
        return f"{ours} ms | {theirs} ms ({r.fastest_peer}) | {times(r.speedup)}"

    cells = {" ".join(["cell", section.key, *title(r).split()]): columns(r) for r in records}
    return cells | {f"mean {section.key}": rounded(mean_speedup(records))}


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
    writers: dict[str, Callable[[Timed, Results, str, str], None]] = {
        "": publish_losses,
        "fits": publish_fits,
        "sweep": publish_sweep,
        "builds": publish_builds,
        **{page: partial(publish_cells, page) for page in ("models", "trl", "ssim")},
    }
    quoted: dict[str, str] = {}
    for page, write in writers.items():
        own = [s for s in sections if s.page == page]
        timed = [(s, s.of(results.records)) for s in own if s.key not in c.TABLES]
        if untimed := [s.key for s, records in timed if not native(records)]:
            print(f"A page stays as it is, for lack of results for {', '.join(untimed)}.")
        else:
            for section, records in timed:
                quoted |= quotations(section, native(records))
            quoted |= c.quotations([r for s in own for r in s.of(results.records)])
            write(timed, results, machine, tables(own, results))
    fill(quoted)
    for path in pages():
        for name in re.findall(QUOTATION, path.read_text(encoding="utf-8")):
            if name not in quoted:
                print(f"{path.name} keeps its old figure for '{name}', which was not published.")


def publish_losses(timed: Timed, results: Results, machine: str, cells: str) -> None:
    blocks = {
        "machine": machine,
        "summary": summary(timed),
        "least": least(timed),
        "c-summary": c.summary(results.records),
    }
    fill({name: f"\n\n{text}\n\n" for name, text in blocks.items()})
    (ROOT / "docs" / CELLS_PAGE).write_text(f"{INTRODUCTION}\n\n{machine}\n\n{cells}\n", "utf-8")
    rows = [(s.title, sorted(r.speedup for r in native(records))) for s, records in timed]
    chart.draw(ROOT / "docs/performance.svg", rows, results.cpu)


def publish_fits(timed: Timed, results: Results, machine: str, cells: str) -> None:
    blocks = {"machine": machine, "summary": summary(timed), "least": least(timed), "cells": cells}
    fill({f"fits {name}": f"\n\n{text}\n\n" for name, text in blocks.items()})
    real = {s.title: native(x) for s, x in timed if s.key in ("dense_fits", "sparse_fits")}
    chart.draw_profiles(ROOT / "docs/performance-fits.svg", real, results.cpu)


def publish_cells(page: str, timed: Timed, results: Results, machine: str, cells: str) -> None:
    fill({f"{page} cells": f"\n\n{cells}\n\n{machine}\n\n"})


def publish_builds(timed: Timed, results: Results, machine: str, cells: str) -> None:
    if records := [r for r in results.records if r.section == "c_builds"]:
        fill({"builds": f"\n\n{c.build_table(records)}\n\n"})


def publish_sweep(timed: Timed, results: Results, machine: str, cells: str) -> None:
    fill({"sweep": f"\n\n{sweep_report(results, WORST_DRAWS)}\n\n{machine}\n\n"})


def sweep_report(results: Results, count: int) -> str:
    from . import sweep  # which needs the build

    records = sweep.SECTIONS[0].of(results.records)
    return sweep.report(records, count) if records else f"No draw of seed {sweep.SEED} is timed."


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def fill(blocks: dict[str, str]) -> None:
    """Rewrites what stands between each <!-- name --> and the next <!-- end -->, in any page."""
    names = "|".join(map(re.escape, blocks))
    pattern = re.compile(f"(<!-- ({names}) -->).*?(<!-- end -->)", re.DOTALL)
    for page in pages():
        text = pattern.sub(lambda m: m[1] + blocks[m[2]] + m[3], page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
