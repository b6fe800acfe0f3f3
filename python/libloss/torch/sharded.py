"""Cross-entropy over a vocabulary that is split between processes."""

from typing import Any

import torch
import torch.distributed
from torch import Tensor

from libloss import _core
from libloss.torch._arguments import Weights, as_weights
from libloss.torch._dispatch import run
from libloss.torch._loss import Dims, Divisor, Loss, Options, OutType
from libloss.torch.categorical import CROSS_ENTROPY, EXTRAS, covers


def _covers(options: Options, input: Tensor, target: Tensor, weight: Any, *_: Any) -> Dims | str:
    if not input.is_cpu or not input.is_floating_point() or input.dim() != 2:
        return "the input must be floating logits (rows x classes) on the CPU"
    if options["vocabulary"] < 1:
        return "the vocabulary must be positive"
    return covers(options, input, target, weight)


SHARDED = Loss(
    "sharded_cross_entropy",
    (*CROSS_ENTROPY.tensors, "statistics"),
    _covers,
    CROSS_ENTROPY.job,
    None,
    extras=EXTRAS,
)


def sharded_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Weights = None,
    *,
    first_class: int,
    vocabulary: int,
    group: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    divisor: Divisor = None,
    out_dtype: OutType = None,
    **extras: float | None,
) -> Tensor:
    """`cross_entropy`, with its extras, where each process of `group` holds some of the classes.

    `input` (rows x classes) has the classes from `first_class` on, out of `vocabulary`, and so
    does a dense target. Labels and `weight` refer to the whole vocabulary. Every process gets the
    whole loss and the gradient by its own logits, for one all-gather of 96 bytes a row.
    """
    if unknown := [name for name in extras if name not in EXTRAS]:
        raise TypeError(f"sharded_cross_entropy got an unexpected keyword argument {unknown[0]!r}")
    weight = as_weights(weight, input)
    options = {
        "reduction": reduction,
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "first_class": first_class,
        "vocabulary": vocabulary,
        **extras,
    }
    if isinstance(reason := _covers(options, input, target, weight), str):
        raise ValueError(reason)
    if target.dtype is torch.float64:  # both passes need the same arithmetic
        input = input.double()

    shards = torch.distributed.get_world_size(group)
    own = input.new_empty(len(input), _core.SHARD_STATISTICS, dtype=torch.float64)
    statistics = own.new_empty(shards, *own.shape)
    SHARDED.job([None], None, options, input, target, weight, own)
    torch.distributed.all_gather(list(statistics), own, group)
    return run(SHARDED, (input, target, weight, statistics), options, divisor, out_dtype)
