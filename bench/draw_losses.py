"""Draws docs/losses.svg from libloss's own terms and gradients. Needs libloss and Matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import libloss

PATH = Path(__file__).parents[1] / "docs/losses.svg"
COLOURS = ("#2a78b5", "#e08a1e", "#3a9a5c", "#d1492e", "#8a5cb5")
STYLE: dict[str, object] = {
    "svg.hashsalt": "libloss",  # the same results give the same file
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass
class Panel:
    title: str
    abscissa: str
    target: float
    limits: tuple[float, float]
    losses: dict[str, Callable[..., libloss.Result]]
    #: Whether each curve is moved so that its minimum is 0, since the loss omits a constant.
    from_minimum: bool = False


PANELS = [
    Panel(
        "Regression",
        "residual z - t",
        0,
        (-3, 3),
        {
            "half squared error": libloss.half_squared_error,
            "L1": libloss.l1,
            "Huber": libloss.huber,
            "log-cosh": libloss.log_cosh,
            "quantile at 0.8": partial(libloss.quantile, level=0.8),
        },
    ),
    Panel(
        "Two classes, t = 1",
        "logit or score z",
        1,
        (-3, 3),
        {
            "cross-entropy": libloss.binary_cross_entropy_with_logits,
            "sigmoid focal": libloss.sigmoid_focal,
            "hinge": libloss.hinge,
            "squared hinge": libloss.squared_hinge,
        },
    ),
    Panel(
        "Counts and amounts, t = 3",
        "logarithm of the mean z",
        3,
        (-2, 4),
        {
            "Poisson": libloss.poisson,
            "gamma": libloss.gamma,
            "Tweedie": libloss.tweedie,
            "negative binomial": libloss.negative_binomial,
        },
        from_minimum=True,
    ),
]


def draw(panel: Panel, above: Axes, below: Axes) -> None:
    z = np.linspace(*panel.limits, 600)  # an even number misses the kinks, whose gradient is 0
    for (name, loss), colour in zip(panel.losses.items(), COLOURS, strict=False):
        terms, gradient = loss(z, np.full_like(z, panel.target), reduction="none")
        above.plot(z, terms - panel.from_minimum * terms.min(), color=colour, label=name)
        below.plot(z, gradient, color=colour)
    label = "loss above its minimum" if panel.from_minimum else "loss"
    above.set(title=panel.title, ylabel=label, xlim=panel.limits, ylim=(-0.1, 4))
    below.set(xlabel=panel.abscissa, ylabel="gradient", xlim=panel.limits, ylim=(-3, 3))
    above.legend(
        loc="upper center" if panel.target == 0 else "best",
        fontsize=9,
        edgecolor="none",
        framealpha=0.9,
    )
    for axes in above, below:
        axes.axhline(0, color="#cccccc", linewidth=0.8, zorder=0)


with mpl.rc_context(STYLE):
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    for panel, column in zip(PANELS, figure.subplots(2, len(PANELS)).T, strict=True):
        draw(panel, *column)
    figure.savefig(PATH, metadata={"Date": None})
