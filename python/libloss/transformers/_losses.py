"""transformers' losses of language models, with no copy of the logits.

Saved models name these functions, so they must stay in this module.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.loss.loss_utils import ForCausalLMLoss, ForMaskedLMLoss

from libloss.torch import cross_entropy
from libloss.transformers._logits import DeferredLogits

Logits = Tensor | DeferredLogits
Count = Tensor | int | None


def causal_loss(
    logits: Logits,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Count = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    if shift_labels is None:
        shift_labels = next_tokens(labels, ignore_index)
    return token_loss(logits, shift_labels, vocab_size, num_items_in_batch, ignore_index)


def masked_loss(
    logits: Logits,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Count = None,
    ignore_index: int = -100,
    **_: Any,
) -> Tensor:
    return token_loss(logits, labels, vocab_size, num_items_in_batch, ignore_index)


REPLACEMENTS = {ForCausalLMLoss: causal_loss, ForMaskedLMLoss: masked_loss}


def next_tokens(labels: Tensor, ignore_index: int) -> Tensor:
    return F.pad(labels[..., 1:], (0, 1), value=ignore_index)


def token_loss(
    logits: Logits,
    labels: Tensor,
    classes: int,
    count: Count,
    ignore_index: int,
    label_smoothing: float = 0.0,
) -> Tensor:
    """The sum of the labelled tokens' cross-entropies, over `count` or else over their number."""
    divisor: Any = count
    if isinstance(divisor, Tensor) and divisor.is_cpu and not torch.compiler.is_compiling():
        divisor = divisor.item()  # which spares a pass over the gradients
    options: dict[str, Any] = {
        "ignore_index": ignore_index,
        "label_smoothing": label_smoothing,
        "out_dtype": torch.float32,
    }
    if isinstance(divisor, int | float) and divisor > 0:
        options["divisor"], divisor = divisor, None
    elif divisor is not None:
        options["reduction"] = "sum"

    rows, target = logits.reshape(-1, classes), labels.reshape(-1).to(logits.device)
    if isinstance(rows, DeferredLogits):
        loss = rows.cross_entropy(target, options)
    else:
        loss = cross_entropy(rows, target, **options)
    if isinstance(divisor, Tensor):
        divisor = divisor.to(loss.device)
    return loss if divisor is None else loss / divisor
