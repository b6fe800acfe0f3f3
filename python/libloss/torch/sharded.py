"""Cross-entropy over a vocabulary that is split between processes."""

from typing import Any

import torch
import torch.distributed
from torch import Tensor

from libloss import _core
from libloss.torch import _coverage, _jobs
from libloss.torch._dispatch import run
from libloss.torch.functional import Divisor


def sharded_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    first_class: int,
    vocabulary: int,
    group: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    temperature: float | None = None,
    z_loss: float | None = None,
    divisor: Divisor = None,
) -> Tensor:
    """`cross_entropy` where each process of `group` holds some of the columns of the logits.

    `input` (rows x classes) has the classes from `first_class` on, out of `vocabulary`, and so
    does a dense target. Labels and `weight` refer to the whole vocabulary. Every process gets the
    whole loss and the gradient by its own logits, for one all-gather of 96 bytes a row.
    """
    dtype, dim = _coverage.scores(input, target, weight, ignore_index < 0, vocabulary)
    if dtype is None or input.dim() != 2 or vocabulary < 1:
        raise ValueError(
            "expected floating logits (rows x classes) on the CPU, with an int64 label for each "
            "row or a constant target like them, and any weight over the whole vocabulary"
        )
    options = {
        "reduction": reduction,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "softcap": softcap,
        "temperature": temperature,
        "z_loss": z_loss,
        "first_class": first_class,
        "vocabulary": vocabulary,
    }

    shards = torch.distributed.get_world_size(group)
    own = input.new_empty(len(input), _core.SHARD_STATISTICS, dtype=torch.float64)
    statistics = own.new_empty(shards, *own.shape)
    _jobs.cross_entropy([None], None, options, input, target, weight, own)
    torch.distributed.all_gather(list(statistics), own, group)
    tensors = (input, target, weight, statistics)
    return run("sharded_cross_entropy", dtype, tensors, options, divisor, dim)
