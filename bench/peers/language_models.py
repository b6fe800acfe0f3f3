"""Whole steps of masked and encoder-decoder models under the Trainer, and InfoNCE as a head."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor

import libloss.torch as lt

from .frameworks import compiled, torch_backward
from .sections import Cell, Contender, Record, Section, each

EXAMPLE = Path(__file__).parents[2] / "python/examples/transformers_trainer.py"
MODELS = {
    "XLM-R": "FacebookAI/xlm-roberta-base",
    "DistilBERT": "distilbert/distilbert-base-uncased",
    "BART": "facebook/bart-base",
    "Flan-T5": "google/flan-t5-small",
}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEMPERATURE = 0.05


def trained(cell: Cell, *flags: str) -> tuple[float, float, float]:
    """The mean loss, the seconds of the fastest step, and the program's peak bytes."""
    defaults = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}
    command = [sys.executable, str(EXAMPLE), f"--model={MODELS[cell.name]}", "--steps=6", *flags]
    command += ["--autocast"] * (cell.dtype == "bfloat16")
    done = subprocess.run(command, env=defaults, check=True, capture_output=True, text=True)
    found = re.findall(r"loss (\S+), step (\S+) s, peak memory (\d+) MB", done.stdout)[0]
    return float(found[0]), float(found[1]), 1e6 * float(found[2])


def steps(cell: Cell) -> dict[str, Contender]:
    def contender(*flags: str) -> Contender:
        loss, seconds, memory = trained(cell, *flags)
        return Contender(lambda: [loss], reported=lambda: (seconds, memory))

    return {"libloss": contender(), "PyTorch": contender("--plain")}


@torch.no_grad()
def passage_pairs(count: int) -> tuple[Tensor, Tensor]:
    """Unit vectors for runs of 16 tokens, and for the runs that follow them."""
    from transformers import AutoModel, AutoTokenizer

    text = " ".join(topics.values())
    tokens = AutoTokenizer.from_pretrained(ENCODER)(text, return_tensors="pt", verbose=False)
    vectors = AutoModel.from_pretrained(ENCODER).get_input_embeddings()(tokens.input_ids[0])
    runs = F.normalize(vectors.unfold(0, 16, 4).mean(-1))
    return runs[:count].clone(), runs[4 : count + 4].clone()


def plain_infonce(queries: Tensor, keys: Tensor, own: Tensor) -> Tensor:
    return F.cross_entropy((queries / TEMPERATURE) @ keys.T, own)


def infonce(cell: Cell) -> dict[str, Contender]:
    data = *passage_pairs(cell.shape[0]), torch.arange(cell.shape[0])
    return {
        "libloss": torch_backward(
            lambda *head: lt.linear_cross_entropy(*head, temperature=TEMPERATURE), data, 2
        ),
        "PyTorch": torch_backward(plain_infonce, data, 2),
        "torch.compile": torch_backward(compiled(plain_infonce), data, 2),
    }


def in_float(name: str) -> Callable[[Record], bool]:
    return lambda r: (r.name, r.dtype) == (name, "float32")


SECTIONS = [
    Section(
        "masked_models",
        "Speed of masked and encoder-decoder models",
        against="the unpatched model",
        cells=[
            *(Cell(name, "float32", (8, 128), 2, steps, memory=True) for name in MODELS),
            Cell("DistilBERT", "bfloat16", (8, 128), 2, steps, memory=True),
        ],
        targets=[
            each(2.4, "XLM-R", in_float("XLM-R")),
            each(1.5, "DistilBERT", in_float("DistilBERT")),
            each(1),
        ],
        method="""`python/examples/transformers_trainer.py`, with and without `--plain`, under the
        default allocator. It is the fastest of six steps of the Trainer with its default
        settings: the forward and backward pass, clipping, and AdamW's update. Masked models have
        15% of their tokens labelled, and the others all. bfloat16 is autocast. The memory is the
        whole program's peak.""",
        order=11,
        page="models",
    ),
    Section(
        "infonce",
        "Speed of InfoNCE",
        against="PyTorch, eager and compiled",
        cells=[Cell("infonce", "float32", (n, 384), 2, infonce) for n in (256, 4096, 16384)],
        targets=[each(2, "4,096 pairs or more", lambda r: r.shape[0] >= 4096)],
        method="""`linear_cross_entropy` with the keys as its head, and the gradients by the queries
        and the keys. The shape is pairs × features. A pair is two neighbouring runs of Python's
        language reference, each the mean of all-MiniLM-L6-v2's token embeddings.""",
        order=22,
        page="models",
    ),
]
