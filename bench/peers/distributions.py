"""The entropy, divergences between logits, and the focal and multi-margin losses in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import libloss.torch as lt

from .frameworks import compiled, torch_backward
from .sections import Cell, Contender, Record, Section, Target, each

VOCABULARY = (256, 50257)


def kl(p: Tensor, q: Tensor) -> Tensor:
    """Of log-probabilities."""
    return F.kl_div(q, p, reduction="batchmean", log_target=True)


def jensen_shannon(student: Tensor, teacher: Tensor) -> Tensor:
    q, p = student.log_softmax(1), teacher.log_softmax(1)
    m = torch.logaddexp(p, q) - 0.6931471805599453
    return (kl(p, m) + kl(q, m)) / 2


def entropy(logits: Tensor) -> Tensor:
    logs = logits.log_softmax(1)
    return -(logs.exp() * logs).sum(1).mean()


def focal(logits: Tensor, labels: Tensor) -> Tensor:
    surprise = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - (-surprise).exp()).square() * surprise).mean()


# What follows the logits, libloss's function, and PyTorch's.
LOSSES: dict[str, tuple[str, Callable[..., Any], Callable[..., Any]]] = {
    "entropy": ("", lt.entropy, entropy),
    "KL": ("teacher", lt.distillation_kl_div, lambda s, t: kl(t.log_softmax(1), s.log_softmax(1))),
    "reverse KL": (
        "teacher",
        lambda s, t: lt.distillation_kl_div(t, s),
        lambda s, t: kl(s.log_softmax(1), t.log_softmax(1)),
    ),
    "Jensen-Shannon": ("teacher", lt.distillation_js_div, jensen_shannon),
    "softmax focal": ("labels", lt.softmax_focal_loss, focal),
    "multi-margin": ("labels", lt.multi_margin_loss, F.multi_margin_loss),
}


def contenders(cell: Cell) -> dict[str, Contender]:
    second, ours, theirs = LOSSES[cell.name]
    torch.manual_seed(0)
    arrays = [2 * torch.randn(cell.shape) for _ in range(2 if second == "teacher" else 1)]
    if second == "labels":
        arrays.append(torch.randint(cell.shape[1], (cell.shape[0], *cell.shape[2:])))
    found = {
        "libloss": torch_backward(ours, arrays),
        "PyTorch": torch_backward(theirs, arrays),
        "torch.compile": torch_backward(compiled(theirs), arrays),
    }
    if cell.name == "Jensen-Shannon":
        found["our KL"] = Contender(torch_backward(lt.distillation_kl_div, arrays).run, None, False)
    return found


def named(*names: str) -> Callable[[Record], bool]:
    return lambda record: record.name in names


SECTIONS = [
    Section(
        "distributions",
        "PyTorch: entropy, divergences, focal and multi-margin",
        "PyTorch, eager and compiled",
        [
            *(Cell(name, "float32", VOCABULARY, 2, contenders) for name in [*LOSSES][:4]),
            Cell("softmax focal", "float32", (8, 21, 256, 256), 1, contenders, avx2=True),
            Cell("multi-margin", "float32", (1024, 1000), 1, contenders, avx2=True),
        ],
        [
            each(2.2, "KL in both directions", named("KL", "reverse KL")),
            each(4, "Jensen-Shannon", named("Jensen-Shannon")),
            Target(
                "Jensen-Shannon: within 1.6× of our KL",
                lambda r: r.ratio("libloss", "our KL"),
                most=1.6,
            ),
            each(3, "focal and multi-margin", named("softmax focal", "multi-margin")),
        ],
        "Forward and backward, with the gradient by the student's logits.",
    )
]
