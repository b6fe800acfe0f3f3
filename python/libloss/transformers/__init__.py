"""Trains Hugging Face's language models without holding their logits: call `patch(model)`.

The examples assume `import torch` and `import libloss.transformers`.
"""

import functools
import inspect
from typing import Any, TypeVar

from libloss._extras import require

require("transformers", "torch")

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
    """Makes a language model or a trainer compute its loss with libloss, in place.

    In training, a call with labels then computes the model's last linear layer and the loss
    together, with `libloss.torch.linear_cross_entropy`. Its `logits` are computed only if they are
    read, which must be before the optimiser's step. The loss and the gradients are the plain
    model's, up to rounding. Without labels or in evaluation, the logits are there as before.

    Parameters
    ----------
    model : torch.nn.Module or Trainer
        A causal, masked or encoder-decoder language model, which may be wrapped, as by PEFT. Given
        a trainer of transformers, it patches that and its model. Given one of TRL's, it patches the
        trainer alone.
    keep_logits : bool, default False
        Whether every call computes its logits, as suits a loop that reads them at each step. Only
        the loss is then libloss's.

    Returns
    -------
    torch.nn.Module or Trainer
        The object that was given.

    Raises
    ------
    TypeError
        If the model has no language-model head, or a loss that libloss does not replace.

    Warns
    -----
    NotFusedWarning
        In training, when the layer and the loss cannot be computed together.

    Examples
    --------
    >>> from transformers import GPT2Config, GPT2LMHeadModel
    >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12, n_head=1, vocab_size=100))
    >>> tokens = torch.tensor([[5, 6, 7]])
    >>> plain = model.eval()(tokens, labels=tokens).loss
    >>> model = libloss.transformers.patch(model)
    >>> torch.allclose(model(tokens, labels=tokens).loss, plain)
    True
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
    """Undoes `patch`, in place.

    Parameters
    ----------
    model : torch.nn.Module or Trainer
        What was given to `patch`.

    Returns
    -------
    torch.nn.Module or Trainer
        The object that was given.

    Examples
    --------
    >>> from transformers import GPT2Config, GPT2LMHeadModel
    >>> model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=12, n_head=1, vocab_size=100))
    >>> libloss.transformers.unpatch(libloss.transformers.patch(model)) is model
    True
    """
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
