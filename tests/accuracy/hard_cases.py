"""Rewrites the table of hard cases in docs/accuracy.md. Needs libloss and PyTorch."""

import math
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, tensor

import libloss

INF, LN2, TAIL = math.inf, math.log(2), 4.248354255291589e-18
CE, BCE = libloss.softmax_cross_entropy, libloss.binary_cross_entropy
LOGITS = libloss.binary_cross_entropy_with_logits


class Case(NamedTuple):
    name: str
    prediction: Any
    exact: tuple[float, float]  # the loss and the gradient's first item, from mpmath
    ours: Callable[[Any], libloss.Result]
    theirs: Callable[[Tensor], Tensor]


def focal(z: Tensor, gamma: float) -> Tensor:
    """The textbook form for a target of 1. PyTorch has none of its own."""
    loss: Tensor = (-((1 - z.sigmoid()) ** gamma) * F.logsigmoid(z)).mean()
    return loss


def on_logits(name: str, z: Any, t: float, exact: tuple[float, float], weight: float = 1) -> Case:
    return Case(
        f"BCE on logits, {name}",
        z,
        exact,
        lambda z: LOGITS(z, [t], pos_weight=weight),
        lambda z: F.binary_cross_entropy_with_logits(
            z, z.new_tensor([t]), pos_weight=None if weight == 1 else z.new_tensor(weight)
        ),
    )


def on_probability(name: str, p: float, exact: tuple[float, float]) -> Case:
    return Case(
        f"BCE, p = {name}, t = 1",
        single(p),
        exact,
        lambda p: BCE(p, [1]),
        lambda p: F.binary_cross_entropy(p, torch.ones(1)),
    )


def single(*values: float) -> Any:
    return np.array(values, np.float32)


CASES = [
    Case(
        "CE, z = [2²⁵, 2²⁵], label 0",
        single(2**25, 2**25),
        (LN2, -0.5),
        lambda z: CE(z, 0),
        lambda z: F.cross_entropy(z, tensor(0)),
    ),
    Case(
        "CE, z = [20, 0], label 0",
        single(20, 0),
        (2.0611536203143807e-9, -2.0611536181902036e-9),
        lambda z: CE(z, 0),
        lambda z: F.cross_entropy(z, tensor(0)),
    ),
    Case(
        "CE, z = [−∞, 0, 1], t = [0, 0, 1]",
        single(-INF, 0, 1),
        (0.31326168751822283, 0),
        lambda z: CE(z, [0, 0, 1]),
        lambda z: F.cross_entropy(z, tensor([0.0, 0, 1])),
    ),
    Case(
        "CE, every row ignored",
        single(0, 1)[None],
        (0, 0),
        lambda z: CE(z, [-100], ignore_index=-100),
        lambda z: F.cross_entropy(z, tensor([-100])),
    ),
    on_logits("double, z = 40, t = 1", np.array([40.0]), 1, (TAIL, -TAIL)),
    on_logits("double, z = −40, t = 0", np.array([-40.0]), 0, (TAIL, TAIL)),
    on_logits("double, z = −800, t = 1", np.array([-800.0]), 1, (800, -1)),
    on_logits("z = −128, t = 1, `pos_weight` 3", single(-128), 1, (384, -3), 3),
    on_logits("z = 0, t = 0", single(0), 0, (LN2, 0.5)),
    on_logits("z = −∞, t = 0", single(-INF), 0, (0, 0)),
    on_logits("z = +∞, t = 1", single(INF), 1, (0, 0)),
    on_logits("z = −∞, t = ¼", single(-INF), 0.25, (INF, -0.25)),
    on_probability("1", 1, (0, -1)),
    on_probability("2⁻⁶⁰", 2**-60, (41.588830833596719, -(2.0**60))),
    Case(
        "softmax then BCE, summed, z = [20, 0], t = [0, 1]",
        single(20, 0),
        (40.000000004122307, 1.9999999958776928),
        lambda z: BCE(z, [0, 1], activation="softmax", reduction="sum"),
        lambda z: F.binary_cross_entropy(z.softmax(0), tensor([0.0, 1]), reduction="sum"),
    ),
    Case(
        "focal, z = 20, t = 1, `gamma` ½",
        single(20),
        (9.3576229495526762e-14, -1.4036434405041516e-13),
        lambda z: libloss.sigmoid_focal(z, [1], gamma=0.5),
        lambda z: focal(z, 0.5),
    ),
    Case(
        "KL, log-prediction [−∞, ln ¼, ln ¾], t = [0, ½, ½]",
        single(-INF, math.log(0.25), math.log(0.75)),
        (0.14384103622589046, 0),
        lambda z: libloss.kl_divergence(z, [0, 0.5, 0.5]),
        lambda z: F.kl_div(z, tensor([0, 0.5, 0.5]), reduction="sum"),
    ),
    Case(
        "Huber, residual 3, `delta` +∞",
        single(3),
        (4.5, 3),
        lambda z: libloss.huber(z, [0], delta=INF),
        lambda z: F.huber_loss(z, torch.zeros(1), delta=INF),
    ),
    Case(
        "MSE, 2²⁵ residuals of 1",
        np.ones(2**25, np.float32),
        (1, 2**-24),
        lambda z: libloss.mse(z, np.zeros_like(z)),
        lambda z: F.mse_loss(z, torch.zeros_like(z)),
    ),
    Case(
        "MSE, prediction [[1], [3]], target [1, 3]",
        single(1, 3)[:, None],
        (0, 0),
        lambda z: libloss.mse(z, [1, 3]),
        lambda z: F.mse_loss(z, tensor([1.0, 3])),
    ),
]


def cell(case: Case, results: tuple[float, float]) -> str:
    """A result that is more than 8 epsilons from the exact one is bold."""
    tolerance = 8 * float(np.finfo(case.prediction.dtype).eps)
    return "; ".join(
        f"{x + 0:.6g}" if math.isclose(x, exact, rel_tol=tolerance) else f"**{x + 0:.6g}**"
        for x, exact in zip(results, case.exact, strict=True)
    )


def row(case: Case) -> str:
    value, gradient = case.ours(case.prediction)
    z = tensor(case.prediction, requires_grad=True)
    loss = case.theirs(z)
    (their_gradient,) = torch.autograd.grad(loss, z)
    ours = float(value), float(gradient.flat[0])
    theirs = loss.item(), their_gradient.flatten()[0].item()
    return f"| {case.name} | {' | '.join(cell(case, x) for x in (case.exact, ours, theirs))} |"


def main() -> None:
    warnings.filterwarnings("ignore", "Using a target size")  # where PyTorch broadcasts
    version = torch.__version__.partition("+")[0]
    head = [f"| input | exact | libloss | PyTorch {version} |", "|---|---|---|---|"]
    table = "\n".join([*head, *map(row, CASES)])
    page = Path(__file__).parents[2] / "docs/accuracy.md"
    section = r"(?s)(?<=<!-- hard cases -->\n).*?(?=<!-- end -->)"
    page.write_text(re.sub(section, table + "\n", page.read_text("utf-8")), "utf-8")
    print(table)


if __name__ == "__main__":
    main()
