"""Stores the PyTorch modules that release 1.1 added or changed, and the results that they give.

    python python/tests/stored/1.1/modules.py

Release 1.1.0 made modules.pickle, modules.pt and state_dicts.pt, with Python 3.10 and PyTorch 2.10:
the oldest that it supports. They stand for what users have on disk: never make them again with a
later release.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import libloss.torch

FOLDER = Path(__file__).parent
ROWS, CLASSES = 6, 3


def cases() -> Iterator[dict[str, Any]]:
    """Each module's name, options and inputs. Every option leaves its default in some case."""
    scores, others, thirds = (torch.randn(ROWS, CLASSES) for _ in range(3))
    labels, signs = torch.tensor([0, 2, 1, 1, 0, 2]), torch.tensor([1.0, -1, -1, 1, 1, -1])
    weight, ones = torch.tensor([0.5, 2.0, 1.5]), (others > 0).float()
    sets = torch.stack([labels, -torch.ones_like(labels), labels], 1)
    frames, masks = torch.randn(4, 2, CLASSES), torch.tensor([[0, 1, 1, 9], [2, 0, 1, 2]])
    lengths = torch.tensor([4, 1]), torch.tensor([2, 2])  # the second sequence has no path
    tokens = torch.randn(2, 3, 4), labels.view(2, 3)
    triplet = scores, others, thirds

    rows = {"temperature": 2.0, "dim": 0}
    learned = {"temperature": torch.nn.Parameter(torch.tensor(2.0))}
    ctc = {"blank": 2, "zero_infinity": True, "from_logits": True}
    head = {"in_features": 4, "num_classes": CLASSES, "bias": True, "shift": 1}
    distance = {"distance_function": torch.nn.PairwiseDistance(1), "margin": 0.5, "swap": True}
    tversky = {"smooth": 1.0, "alpha": 0.3, "beta": 0.7, "per_sample": True, "skip_absent": True}
    tversky |= {"weight": weight, "ignore_index": 9, "ce_weight": 0.5}
    for name, options, *inputs in [
        ("EntropyLoss", rows, scores),
        ("DistillationKLDivLoss", rows, scores, others),
        ("DistillationJSDivLoss", rows | {"beta": 0.2}, scores, others),
        ("CrossEntropyLoss", learned, scores, labels),
        ("LinearCrossEntropyLoss", head, *tokens),
        ("SoftmaxFocalLoss", {"gamma": 1.5, "weight": weight, "ignore_index": 1}, scores, labels),
        ("MultiMarginLoss", {"p": 2, "margin": 0.5, "weight": weight}, scores, labels),
        ("SoftMarginLoss", {}, scores, 2 * ones - 1),
        ("MultiLabelSoftMarginLoss", {"weight": weight}, scores, ones),
        ("MultiLabelMarginLoss", {}, scores, sets),
        ("HingeEmbeddingLoss", {"margin": 0.5}, scores, 2 * ones - 1),
        ("MarginRankingLoss", {"margin": 0.5}, scores, others, 2 * ones - 1),
        ("GaussianNLLLoss", {"full": True, "eps": 0.5}, scores, others, thirds.exp()),
        ("CosineEmbeddingLoss", {"margin": -0.5}, scores, others, signs),
        ("TripletMarginLoss", {"margin": 0.5, "p": 3, "eps": 0.1, "swap": True}, *triplet),
        ("TripletMarginWithDistanceLoss", distance, *triplet),
        ("CTCLoss", ctc, frames, torch.tensor([[0, 1], [1, 1]]), *lengths),
        ("DiceLoss", tversky, torch.randn(2, CLASSES, 4), masks),
        ("DiceLoss", {"activation": "sigmoid"}, scores, ones),
    ]:
        if name != "DiceLoss":
            options = options | {"reduction": "sum"}
        module = getattr(libloss.torch, name)(**options)
        case = {"name": name, "options": options, "inputs": inputs}
        yield case | {"module": module, "value": module(*inputs).detach()}


if __name__ == "__main__":
    torch.manual_seed(0)
    stored = list(cases())
    (FOLDER / "modules.pickle").write_bytes(pickle.dumps(stored))
    torch.save([case["module"] for case in stored], FOLDER / "modules.pt")
    torch.save([case["module"].state_dict() for case in stored], FOLDER / "state_dicts.pt")
