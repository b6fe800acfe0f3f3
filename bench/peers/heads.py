"""Language-model heads of GPT-2's size in libloss.torch, and the example that fine-tunes one."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import libloss.torch as lt

from .frameworks import compiled, torch_backward, torch_call
from .sections import Cell, Contender, Record, Section, Target, each

HEAD = 768, 50257
EXAMPLE = Path(__file__).parents[2] / "python/examples/transformers_fine_tune.py"
UNFUSED = "product, then libloss"
NO_ENTROPY = "libloss without entropy"


def draw(cell: Cell, seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    rows, features, classes = cell.shape
    torch.manual_seed(seed)
    dtype = getattr(torch, cell.dtype)
    weight = torch.empty(classes, features).uniform_(-0.1, 0.1)
    return torch.randn(rows, features).to(dtype), weight.to(dtype), torch.randint(classes, (rows,))


def plain_head(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(x @ w.T, labels)


def training(cell: Cell) -> dict[str, Contender]:
    data = draw(cell)
    return {
        "libloss": torch_backward(lt.linear_cross_entropy, data, 2),
        "PyTorch": torch_backward(plain_head, data, 2),
        "torch.compile": torch_backward(compiled(plain_head), data, 2),
    }


def fusing(cell: Cell) -> dict[str, Contender]:
    data = draw(cell)
    return {
        "libloss": torch_backward(lt.linear_cross_entropy, data, 2),
        UNFUSED: torch_backward(lambda x, w, y: lt.cross_entropy(x @ w.T, y), data, 2),
    }


def plain_scores(x: Tensor, w: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logs = (x @ w.T).float().log_softmax(1)
    return logs.gather(1, labels[:, None]), -(logs.exp() * logs).sum(1)


def scoring(cell: Cell) -> dict[str, Contender]:
    data = draw(cell)
    return {
        "libloss": torch_call(lambda *head: lt.linear_log_probs(*head, entropy=True)[:2], data),
        "PyTorch": torch_call(plain_scores, data),
        "torch.compile": torch_call(compiled(plain_scores), data),
        NO_ENTROPY: Contender(lambda: lt.linear_log_probs(*data), None, peer=False),
    }


def plain_reverse_kl(x: Tensor, w: Tensor, teacher_x: Tensor, teacher_w: Tensor) -> Tensor:
    q, p = (x @ w.T).log_softmax(1), (teacher_x @ teacher_w.T).log_softmax(1)
    return F.kl_div(p, q, reduction="batchmean", log_target=True)


def distilling(cell: Cell) -> dict[str, Contender]:
    data = *draw(cell)[:2], *draw(cell, seed=1)[:2]
    return {
        "libloss": torch_backward(functools.partial(lt.linear_distillation, beta=1), data, 2),
        "PyTorch": torch_backward(plain_reverse_kl, data, 2),
        "torch.compile": torch_backward(compiled(plain_reverse_kl), data, 2),
    }


@functools.cache
def example_output(*flags: str) -> str:
    defaults = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    command = [sys.executable, str(EXAMPLE), "--steps=2", *flags]
    return subprocess.run(command, env=defaults, check=True, capture_output=True, text=True).stdout


def example(cell: Cell) -> dict[str, Contender]:
    def report(*flags: str) -> tuple[float, float]:
        output = example_output(*flags, *["--autocast"] * (cell.dtype == "bfloat16"))
        seconds, megabytes = re.findall(rf"{cell.name} (\S+) s,.* memory (\d+) MB", output)[0]
        return float(seconds), 1e6 * float(megabytes)

    return {
        "libloss": Contender(tuple, None, reported=report),
        "PyTorch": Contender(tuple, None, reported=lambda: report("--plain")),
    }


def is_float(r: Record) -> bool:
    return r.dtype == "float32" and r.name in ("cross_entropy", "step")


def is_bfloat(r: Record) -> bool:
    return r.dtype == "bfloat16" and r.name in ("cross_entropy", "step")


def scratch(r: Record) -> float | None:
    return r.memory["libloss"] / 1e6 if r.memory and is_float(r) else None


SECTIONS = [
    Section(
        "fine_tuning",
        "Fine-tuning and scoring distilgpt2",
        against="the unpatched model",
        cells=[
            Cell(name, dtype, (4, 256), 2, example, memory=True)
            for name in ("step", "scoring")
            for dtype in ("float32", "bfloat16")
        ],
        targets=[each(1.5, "a step in float32", is_float), each(1.6, "under autocast", is_bfloat)],
        method="""`python/examples/transformers_fine_tune.py`, with and without `--plain`, under the
        default allocator. A step is the whole model's forward and backward pass and AdamW's update.
        Scoring gives each token's log-probability and entropy. bfloat16 is autocast. The memory is
        the whole program's peak.""",
        order=10,
    ),
    Section(
        "heads",
        "Language-model heads",
        against="PyTorch, eager and compiled",
        cells=[
            Cell("cross_entropy", "float32", (512, *HEAD), 2, training, quick=True, memory=True),
            Cell("cross_entropy", "float32", (2048, *HEAD), 2, training),
            Cell("cross_entropy", "bfloat16", (1024, *HEAD), 2, training, memory=True),
            Cell("log_probs", "bfloat16", (512, *HEAD), 2, scoring),
            Cell("reverse_kl", "float32", (128, *HEAD), 2, distilling),
        ],
        targets=[
            each(2.3, "float32", is_float),
            each(1.3, "bfloat16", is_bfloat),
            Target("float32: at most 128 MB of scratch", scratch, most=128),
            Target(
                "entropy: at most 1.2× the time without it",
                lambda r: r.ratio("libloss", NO_ENTROPY),
                most=1.2,
            ),
        ],
        method="""The shape is tokens × features × classes. Losses include the gradients by the
        input and the head. `log_probs` is the forward pass alone, with the entropy.""",
        order=20,
    ),
    Section(
        "head_sizes",
        "A bfloat16 head on few and many tokens",
        against="PyTorch's product, followed by `libloss.torch.cross_entropy`",
        cells=[Cell("cross_entropy", "bfloat16", (n, *HEAD), 2, fusing) for n in (1, 32, 8192)],
        targets=[each(0.9)],
        order=21,
    ),
]
