"""Hugging Face's language models on libloss: `patch(model)` is the whole migration."""

import functools
import inspect
from typing import Any, TypeVar

from libloss._extras import require

require("transformers")

from torch import nn
from transformers import PreTrainedModel

from libloss.transformers import _trainer
from libloss.transformers._deferring import defer, restore
from libloss.transformers._losses import REPLACEMENTS, causal_loss
from libloss.transformers._reports import NotFusedWarning
from libloss.transformers._trl import is_trl_trainer, patch_trainer, unpatch_trainer

__all__ = ["NotFusedWarning", "patch", "unpatch"]

ModelOrTrainer = TypeVar("ModelOrTrainer")

_causal_loss = causal_loss  # its name in the models that release 1.1 saved


def patch(model: ModelOrTrainer, *, keep_logits: bool = False) -> ModelOrTrainer:
    """Changes one causal, masked or encoder-decoder language model in place, and returns it. The
    model may be wrapped, as by PEFT. Given a trainer, it patches that and its model; given one of
    TRL's, that trainer alone.

    In training, a call with labels computes the head and the loss together, and its `logits` only
    if they are read. Where it cannot, it says why in a `NotFusedWarning`. Without labels, in
    evaluation or with `keep_logits`, the logits are there as before, and the loss is libloss's.
    """
    given: Any = model
    if is_trl_trainer(given):
        patch_trainer(given, keep_logits)
    elif _trainer.is_trainer(given):
        patch_model = functools.partial(_patch_model, keep_logits=keep_logits)
        _trainer.install(model, patch_model, fuses=not keep_logits)
    else:
        _patch_model(model, keep_logits)
    return model


def unpatch(model: ModelOrTrainer) -> ModelOrTrainer:
    """Undoes `patch`, and returns the model or the trainer."""
    given: Any = model
    if is_trl_trainer(given):
        unpatch_trainer(given)
    elif _trainer.is_trainer(given):
        _trainer.remove(given)
        _unpatch_model(given.model)
    else:
        _unpatch_model(given)
    return model


def _patch_model(model: Any, keep_logits: bool) -> Any:
    """Returns the language model that it found inside."""
    base = _language_model(model)
    _unpatch_model(base)
    refusal = f"cannot patch {type(base).__name__}"
    has_own_loss = not _calls_loss_function(type(base))
    if has_own_loss:
        if base.get_output_embeddings() is None:
            raise TypeError(f"{refusal}: get_output_embeddings() finds no language-model head")
    elif base.loss_function in REPLACEMENTS:
        base.loss_function = REPLACEMENTS[base.loss_function]
    else:
        own = getattr(base.loss_function, "__name__", type(base.loss_function).__name__)
        raise TypeError(f"{refusal}: its loss is {own}, not ForCausalLMLoss or ForMaskedLMLoss")
    if has_own_loss or not keep_logits:
        defer(base, fuses=not keep_logits)
    return base


def _unpatch_model(model: Any) -> None:
    base = _language_model(model)
    if vars(base).get("_loss_function") in REPLACEMENTS.values():
        del base._loss_function
    restore(base)


def _language_model(model: Any) -> Any:
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if isinstance(module, PreTrainedModel):
            return module
    raise TypeError(f"expected a model or a trainer of transformers, not {type(model).__name__}")


def _calls_loss_function(kind: type) -> bool:
    forwards = (vars(owner).get("forward") for owner in kind.__mro__)
    codes = (getattr(inspect.unwrap(f), "__code__", None) for f in forwards if f is not None)
    return any("loss_function" in code.co_names for code in codes if code is not None)
