"""Hugging Face's causal language models on libloss: `patch(model)` is the whole migration."""

import inspect
from typing import Any, TypeVar

from libloss._extras import require

require("transformers")

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForCausalLMLoss

from libloss.torch import cross_entropy
from libloss.transformers._deferring import defer, restore
from libloss.transformers._logits import DeferredLogits
from libloss.transformers._trl import is_trl_trainer, patch_trainer, unpatch_trainer

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)


def patch(model: Model, *, keep_logits: bool = False) -> Model:
    """Changes one causal language model in place, and returns it. It may be wrapped, as by PEFT.

    In training, a call with labels computes the head and the loss together, and its `logits` are
    None. Without labels, in evaluation, with `keep_logits` or where the head is not a plain linear
    layer, the logits are there as before, and only the loss is libloss's.
    """
    if is_trl_trainer(model):
        patch_trainer(model)
        return model
    base = _language_model(model)
    unpatch(base)
    name = type(base).__name__
    if not _calls_loss_function(type(base)):
        raise TypeError(f"cannot patch {name}: its forward does not call self.loss_function")
    if base.loss_function is not ForCausalLMLoss:
        own = getattr(base.loss_function, "__name__", type(base.loss_function).__name__)
        raise TypeError(f"cannot patch {name}: its loss is {own}, not ForCausalLMLoss")
    base.loss_function = _causal_loss
    if not keep_logits:
        defer(base)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, and returns the model."""
    if is_trl_trainer(model):
        unpatch_trainer(model)
        return model
    base = _language_model(model)
    if vars(base).get("_loss_function") is _causal_loss:
        del base._loss_function
    restore(base)
    return model


def _language_model(model: nn.Module) -> Any:
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(f"expected a model of transformers, not {type(model).__name__}")


def _calls_loss_function(kind: type) -> bool:
    forwards = (vars(owner).get("forward") for owner in kind.__mro__)
    codes = (getattr(inspect.unwrap(f), "__code__", None) for f in forwards if f is not None)
    return any("loss_function" in code.co_names for code in codes if code is not None)


def _causal_loss(
    logits: Tensor | DeferredLogits,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """transformers' ForCausalLMLoss, with no copy of the logits."""
    if shift_labels is None:
        shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
    target = shift_labels.reshape(-1).to(logits.device)
    divisor: Any = num_items_in_batch
    if isinstance(divisor, Tensor) and divisor.is_cpu and not torch.compiler.is_compiling():
        divisor = divisor.item()  # which spares a pass over the gradients
    options: dict[str, Any] = {"ignore_index": ignore_index, "out_dtype": torch.float32}
    if isinstance(divisor, int | float) and divisor > 0:
        options["divisor"], divisor = divisor, None
    elif divisor is not None:
        options["reduction"] = "sum"

    if isinstance(logits, DeferredLogits) and logits.can_fuse(vocab_size):
        loss = logits.cross_entropy(target, options)
    else:
        loss = cross_entropy(logits.reshape(-1, vocab_size), target, **options)
    if isinstance(divisor, Tensor):
        divisor = divisor.to(loss.device)
    return loss if divisor is None else loss / divisor
