"""Cross-entropy over a vocabulary that is split between processes."""

from typing import Any

import torch
import torch.distributed
from torch import Tensor

from libloss import _core
from libloss.torch import _jobs
from libloss.torch._arguments import Weights, as_weights
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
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
    _jobs.categorical("softmax_cross_entropy"),
    None,
    extras=EXTRAS,
)


@documented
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
    """`cross_entropy` where each process of a group holds the logits of some of the classes.

    Every process gets the whole loss, and the gradient with respect to its own logits. That takes
    one all-gather of 96 bytes a row.

    Parameters
    ----------
    input : Tensor of shape (rows, classes)
        This process's logits, on the CPU.
    target : Tensor of shape (rows,) or (rows, classes)
        The labels in the whole vocabulary, or the probabilities of this process's classes.
    weight : Tensor of shape (vocabulary,), optional
        A weight for each class of the whole vocabulary.
    {place}
    group : torch.distributed.ProcessGroup, optional
        The processes. By default they are all those of `torch.distributed`.
    {ignore_index reduction label_smoothing added}

    {result}

    Other Parameters
    ----------------
    {extras}

    Examples
    --------
    A group of one process, which holds all three classes:

    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> logits, labels = torch.tensor([[2.0, 0.5, -1.0]]), torch.tensor([0])
    >>> libloss.torch.sharded_cross_entropy(logits, labels, first_class=0, vocabulary=3)
    tensor(0.2413)
    >>> dist.destroy_process_group()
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
