"""The charts: every cell's speed-up over its fastest peer, and the fits' performance profiles."""

from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from .sections import Record

FASTER, SLOWER, INK, FAINT = "#2a78b5", "#d1492e", "#222222", "#666666"
OWN_NAMES = {"glum": "glum", "skglm": "skglm"}
PROFILES: dict[str, dict[str, Any]] = {
    "libloss": {"color": FASTER, "linewidth": 2.5},
    "the fastest peer": {"color": INK, "linestyle": "--"},
    "scikit-learn's fastest": {"color": "#e08a1e"},
    "glum": {"color": "#3a9a5c"},
    "skglm": {"color": "#8a5cb5"},
}
WIDEST = 70  # the factor at which a profile ends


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
    _save(figure, path)


def draw_profiles(path: Path, groups: dict[str, list[Record]], cpu: str) -> None:
    """Dolan and Moré's: the share of the problems that each solves within a factor of the best."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, (title, records) in zip(figure.subplots(1, 2), groups.items(), strict=True):
        factors: dict[str, list[float]] = {}
        for r in records:
            best = min(r.seconds.values())
            factors.setdefault("libloss", []).append(r.seconds["libloss"] / best)
            factors.setdefault("the fastest peer", []).append(r.seconds[r.fastest_peer] / best)
            own = dict.fromkeys(r.peers, "scikit-learn's fastest") | OWN_NAMES
            for name in dict.fromkeys(own[peer] for peer in r.peers):
                seconds = min(r.seconds[peer] for peer in r.peers if own[peer] == name)
                factors.setdefault(name, []).append(seconds / best)
        for name, style in PROFILES.items():
            if steps := sorted(factors.get(name, [])):
                shares = [100 * i / len(records) for i in (*range(len(steps) + 1), len(steps))]
                axes.step([0.9, *steps, WIDEST], shares, where="post", label=name, **style)
        ticks = [1, 2, 3, 5, 10, 20, 50]
        axes.set(xscale="log", xlim=(0.95, WIDEST), ylim=(0, 103))
        axes.set(title=f"{title} ({len(records)})", ylabel="% of the problems solved")
        axes.set_xticks(ticks, [f"{t}×" for t in ticks])
        axes.minorticks_off()
        axes.grid(color="#eeeeee")
    figure.axes[-1].legend(loc="center right", frameon=False)
    figure.supxlabel(
        f"Within this factor of the fastest time for each. {cpu}.", color=FAINT, fontsize=9
    )
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with mpl.rc_context({"svg.hashsalt": "libloss"}):  # the same results give the same file
        figure.savefig(path, metadata={"Date": None})
