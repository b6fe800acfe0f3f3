"""The chart: every cell's speed-up over its fastest peer, lost cells included."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure

FASTER, SLOWER, INK, FAINT = "#2a78b5", "#d1492e", "#222222", "#666666"


def draw(path: Path, rows: list[tuple[str, list[float]]], cpu: str) -> None:
    figure = Figure(figsize=(10, 1.3 + 0.4 * len(rows)))
    figure.set_layout_engine("constrained", w_pad=0.12, h_pad=0.08)
    axes = figure.subplots()
    for y, (_, ratios) in enumerate(rows):
        # Ratios are sorted, so this fans out the neighbours that would hide each other.
        heights = [y + 0.11 * ((2 * i + 2) % 5 - 2) for i in range(len(ratios))]
        colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
        axes.scatter(ratios, heights, 24, colours, alpha=0.75, linewidths=0, zorder=2)
        axes.axhspan(y - 0.46, y + 0.46, color="#f5f5f5", linewidth=0, zorder=0)
        mean = geometric_mean(ratios)
        axes.vlines(mean, y - 0.36, y + 0.36, INK, linewidth=2, zorder=3)
        axes.text(
            1.02,
            y,
            f"{mean:.1f}×",
            transform=axes.get_yaxis_transform(),
            va="center",
            weight="bold",
        )

    every = [ratio for _, ratios in rows for ratio in ratios]
    ticks = [0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 20, 50, 100]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{t:g}×" for t in ticks])
    axes.set_xlim(min(*every, 0.9) / 1.15, max(*every, 2) * 1.15)
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.minorticks_off()
    axes.tick_params(length=0, pad=6)
    axes.grid(axis="x", color="#dddddd")
    axes.axvline(1, color=FAINT, linewidth=1)
    axes.spines[:].set_visible(False)
    figure.suptitle("libloss's speed-up over the fastest peer in each cell", weight="bold")
    figure.supxlabel(
        "A dot is one job, type, size and thread count, red if libloss is slower. "
        "Bars and figures are geometric means. Log scale.\n"
        f"Each row's peers are named in the summary. {cpu}.",
        color=FAINT,
        fontsize=9,
    )
    with mpl.rc_context({"svg.hashsalt": "libloss"}):  # the same results give the same file
        figure.savefig(path, metadata={"Date": None})
