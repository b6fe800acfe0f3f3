"""CTC, Dice and the losses of several predictions, in PyTorch."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import torch
import torch.nn.functional as F
from torch import Tensor

import libloss.torch as lt

from .frameworks import Function, compiled, jax_call, torch_backward, with_gradients
from .sections import Cell, Contender, Record, Section, Target, each


def normal(cell: Cell) -> Tensor:
    return torch.randn(cell.shape).to(getattr(torch, cell.dtype))


def race(
    ours: Function, theirs: Function, arrays: list[Tensor], variables: int = 1
) -> dict[str, Contender]:
    return {
        "libloss": torch_backward(ours, arrays, variables),
        "PyTorch": torch_backward(theirs, arrays, variables),
        "torch.compile": torch_backward(compiled(theirs), arrays, variables),
    }


# ---- CTC: the shape is frames, sequences, classes and labels -------------------------------------


def optax_ctc(logits: Tensor, targets: Tensor) -> Contender:
    """With the sequences first, as optax has them, and PyTorch's mean."""
    z, labels = logits.transpose(0, 1).numpy(), targets.int().numpy()
    paddings = [np.zeros(x.shape[:2], z.dtype) for x in (z, labels)]
    loss = with_gradients(jax.grad, lambda *a: optax.ctc_loss(*a).mean() / labels.shape[1])
    peer = jax_call(loss, [z, paddings[0], labels, paddings[1]])
    return replace(peer, outputs=lambda r: [r[0], r[1].swapaxes(0, 1)])


def ctc(cell: Cell) -> dict[str, Contender]:
    torch.manual_seed(0)
    frames, sequences, classes, labels = cell.shape
    logits = torch.randn(frames, sequences, classes, dtype=getattr(torch, cell.dtype))
    targets = torch.randint(1, classes, (sequences, labels))
    rest = [targets, torch.full((sequences,), frames), torch.full((sequences,), labels)]

    def composed(z: Tensor, *rest: Tensor) -> Tensor:
        return F.ctc_loss(z.log_softmax(2), *rest)  # type: ignore[arg-type]

    if cell.name == "from logits":
        return {
            "libloss": torch_backward(partial(lt.ctc_loss, from_logits=True), [logits, *rest]),
            "PyTorch": torch_backward(composed, [logits, *rest]),
            "optax": optax_ctc(logits, targets),
        }
    arrays = [logits.log_softmax(2), *rest]
    contenders = {
        "libloss": torch_backward(lt.ctc_loss, arrays),
        "PyTorch": torch_backward(F.ctc_loss, arrays),
        "optax": optax_ctc(logits, targets),
    }
    for contender in contenders.values():  # the peers' gradients are by the logits
        contender.outputs = lambda outputs: outputs[:1]
    return contenders


CTC_CELLS = [
    *(
        Cell("log-probabilities", "float32", shape, 1, ctc, avx2=True, quick=shape[0] == 500)
        for shape in [(500, 16, 32, 150), (2000, 2, 29, 400), (64, 64, 97, 12), (200, 16, 1000, 40)]
    ),
    Cell("log-probabilities", "float32", (90, 48, 83, 17), 1, ctc, avx2=True),
    Cell("log-probabilities", "float64", (300, 8, 40, 80), 1, ctc),
    Cell("from logits", "float32", (500, 16, 32, 150), 2, ctc, tolerance=1e-2),
    Cell("from logits", "float32", (40, 32, 6625, 12), 1, ctc, avx2=True),
    Cell("from logits", "float32", (250, 8, 5000, 40), 1, ctc, tolerance=1e-2),
]


# ---- Dice ----------------------------------------------------------------------------------------


def dice_in_pytorch(
    z: Tensor, target: Tensor, *, ce_weight: float, per_sample: bool = False
) -> Tensor:
    dims = [*([] if per_sample else [0]), *range(2, z.dim())]
    if z.shape == target.shape:
        p, t = z.sigmoid(), target.to(z.dtype)
    else:
        classes = torch.arange(z.shape[1]).view(-1, *[1] * (z.dim() - 2))
        p, t = z.softmax(1), (target.unsqueeze(1) == classes).to(z.dtype)
    loss = (1 - 2 * (p * t).sum(dims) / (p.sum(dims) + t.sum(dims))).mean()
    return loss + F.cross_entropy(z, target) if ce_weight else loss


def dice(cell: Cell) -> dict[str, Contender]:
    torch.manual_seed(0)
    z, (samples, classes, *image) = normal(cell), cell.shape
    if "channels last" in cell.name:
        z = z.contiguous(memory_format=torch.channels_last)
    if classes == 1:
        activation, target = "sigmoid", torch.randint(2, cell.shape, dtype=torch.uint8)
    else:
        activation, target = "softmax", torch.randint(classes, (samples, *image))
    ce_weight, per_sample = float("cross-entropy" in cell.name), "per sample" in cell.name
    ours = partial(lt.dice_loss, activation=activation, ce_weight=ce_weight, per_sample=per_sample)
    theirs = partial(dice_in_pytorch, ce_weight=ce_weight, per_sample=per_sample)
    return race(ours, theirs, [z, target])


DICE_CELLS = [
    Cell("Dice", "float32", (8, 21, 256, 256), 1, dice, avx2=True, quick=True),
    Cell("Dice", "float32", (2, 4, 64, 64, 64), 1, dice),
    Cell("Dice of a sigmoid", "float32", (16, 1, 256, 256), 1, dice),
    Cell("Dice with cross-entropy", "float32", (8, 21, 256, 256), 1, dice),
    Cell("Dice with cross-entropy", "float32", (2, 150, 128, 128), 1, dice),
    Cell("Dice with cross-entropy, channels last", "float32", (2, 19, 128, 256), 1, dice),
    Cell("Short sums", "float32", (4000, 1000), 1, dice, avx2=True, memory=True),
    Cell("Short sums", "float32", (32, 32768), 1, dice, memory=True),
    Cell("Short sums per sample", "float32", (4000, 1000, 1), 1, dice, avx2=True, memory=True),
    Cell("Short sums per sample", "float32", (4096, 21, 2, 2), 1, dice, memory=True),
    Cell("Short sums per sample, of a sigmoid", "float32", (16384, 1, 4, 4), 1, dice),
    Cell("Short sums per sample, channels last", "float32", (256, 150, 4, 4), 1, dice),
]


# ---- Several predictions -------------------------------------------------------------------------


def gaussian_in_pytorch(mean: Tensor, var: Tensor, target: Tensor) -> Tensor:
    """F.gaussian_nll_loss without its check on the values, which would break the compiled graph."""
    var = var + (var.clamp(min=1e-6) - var).detach()
    return (0.5 * (var.log() + (mean - target) ** 2 / var)).mean()


def pairs(cell: Cell) -> dict[str, Contender]:
    torch.manual_seed(0)
    a, b, c = normal(cell), normal(cell), normal(cell)
    if cell.name == "triplet margin":
        return race(lt.triplet_margin_loss, F.triplet_margin_loss, [a, b, c], 3)
    if cell.name == "cosine embedding":
        signs = torch.randint(2, cell.shape[:1]) * 2 - 1
        return race(lt.cosine_embedding_loss, F.cosine_embedding_loss, [a, b, signs], 2)

    def ours(mean: Tensor, var: Tensor, target: Tensor) -> Tensor:
        return lt.gaussian_nll_loss(mean, target, var)

    return race(ours, gaussian_in_pytorch, [a, b.exp(), c], 2)


PAIR_CELLS = [
    Cell(name, "float32", shape, 1, pairs, avx2=name == "Gaussian NLL")
    for name, shapes in {
        "Gaussian NLL": [(4096, 256), (64, 128)],
        "cosine embedding": [(1024, 384), (64, 128)],
        "triplet margin": [(1024, 384), (64, 128)],
    }.items()
    for shape in shapes
]


def alone(least: float, of: str, *words: str, lacking: str = "?") -> Target:
    """A target for the cells on one thread whose names have one of the words."""

    def picks(r: Record) -> bool:
        return r.threads == 1 and any(w in r.name for w in words) and lacking not in r.name

    return each(least, of, picks)


def ctc_over_pytorch(r: Record) -> float | None:
    return r.ratio("PyTorch") if r.threads == 1 and "log-prob" in r.name else None


SECTIONS = [
    Section(
        "ctc",
        "PyTorch: CTC",
        "PyTorch, and optax under jit",
        CTC_CELLS,
        [
            Target("up to 1,000 classes: 15× PyTorch", ctc_over_pytorch, 15),
            alone(4, "5,000 classes or more", "logits"),
        ],
        "Forward and backward. A shape is frames, sequences, classes and labels. From logits, "
        "PyTorch takes a log-softmax first, and optax always does. PyTorch's compiler has no "
        "kernel of its own for CTC.",
        order=42,
    ),
    Section(
        "dice",
        "PyTorch: Dice",
        "PyTorch, eager and compiled",
        DICE_CELLS,
        [
            alone(4, "Dice", "Dice", lacking="cross"),
            alone(5, "with cross-entropy", "cross"),
            alone(1.5, "short sums", "Short"),
        ],
        "Forward and backward, against the textbook formula in PyTorch's operators. Targets are "
        "labels, or for one class a uint8 mask. Short sums have few pixels or very many classes.",
        order=43,
    ),
    Section(
        "pairs",
        "PyTorch: Gaussian NLL, cosine, triplet",
        "PyTorch, eager and compiled",
        PAIR_CELLS,
        [alone(3, "Gaussian NLL", "Gaussian"), alone(1.5, "embeddings", "cosine", "triplet")],
        "Forward, and backward into every prediction.",
        order=44,
    ),
]
