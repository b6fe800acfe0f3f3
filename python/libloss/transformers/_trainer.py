"""Patches transformers' Trainer, which with label smoothing keeps the labels from its model."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor

from libloss.transformers._deferring import expecting_loss
from libloss.transformers._lazy import LazyLogits
from libloss.transformers._logits import DeferredLogits
from libloss.transformers._losses import Count, next_tokens, token_loss
from libloss.transformers._reports import report, watching_for

_OWN_LOSS = (
    "the trainer's compute_loss keeps the labels from the model. Pass them, and return the "
    "model's own loss"
)


def is_trainer(x: Any) -> bool:
    module = sys.modules.get("transformers.trainer")  # which takes seconds to import
    return module is not None and isinstance(x, module.Trainer)


def install(trainer: Any, patch_model: Callable[[Any], Any], fuses: bool) -> None:
    from transformers.trainer_pt_utils import LabelSmoother

    base = patch_model(trainer.model)
    remove(trainer)
    if type(trainer.label_smoother) is LabelSmoother:
        trainer.label_smoother = _Smoother(trainer.label_smoother)
    trainer.compute_loss = _ComputeLoss(trainer, base, patch_model, fuses)


def remove(trainer: Any) -> None:
    if isinstance(trainer.label_smoother, _Smoother):
        trainer.label_smoother = trainer.label_smoother.plain()
    if isinstance(own := vars(trainer).get("compute_loss"), _ComputeLoss):
        del trainer.compute_loss
        if trainer.compute_loss != own.__wrapped__:
            trainer.compute_loss = own.__wrapped__


class _Smoother:
    """transformers' LabelSmoother, whose loss is the cross-entropy with `label_smoothing`."""

    def __init__(self, plain: Any) -> None:
        self._kind, self.epsilon, self.ignore_index = type(plain), plain.epsilon, plain.ignore_index
        self.has_fused = False

    def plain(self) -> Any:
        return self._kind(self.epsilon, self.ignore_index)

    def __call__(
        self,
        output: Any,
        labels: Tensor,
        shift_labels: bool = False,
        num_items_in_batch: Count = None,
    ) -> Tensor:
        logits = output["logits"] if isinstance(output, dict) else output[0]
        if isinstance(logits, LazyLogits | DeferredLogits) and logits.is_unseen():
            logits = (logits.deferred if isinstance(logits, LazyLogits) else logits).fusable()
            self.has_fused = True
        ignored = self.ignore_index
        target = next_tokens(labels, ignored) if shift_labels else labels
        classes = logits.shape[-1]
        return token_loss(logits, target, classes, num_items_in_batch, ignored, self.epsilon)


class _ComputeLoss:
    """The trainer's `compute_loss`, in which a training call without labels defers its logits."""

    __wrapped__: Callable[..., Any]

    def __init__(
        self, trainer: Any, base: Any, patch_model: Callable[[Any], Any], fuses: bool
    ) -> None:
        functools.update_wrapper(self, trainer.compute_loss)
        self._trainer, self._patch_model, self._fuses = trainer, patch_model, fuses
        self._model, self._base = trainer.model, base
        self._told: set[str] = set()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        trainer, smoother = self._trainer, self._trainer.label_smoother
        if trainer.model is not self._model:  # `model_init` makes one for each training
            self._model, self._base = trainer.model, self._patch_model(trainer.model)
        withholds_labels = smoother is not None or trainer.compute_loss_func is not None
        if not (self._fuses and withholds_labels and trainer.model.training):
            with watching_for(self._base, _OWN_LOSS):
                return self.__wrapped__(*args, **kwargs)
        if reason := self._obstacle():
            self._report(reason)
            with expecting_loss(fuses=False):
                return self.__wrapped__(*args, **kwargs)
        smoother.has_fused = False
        with expecting_loss(fuses=True) as caller:
            result = self.__wrapped__(*args, **kwargs)
        is_settled = smoother.has_fused or caller.passed_labels
        if not is_settled and self.__wrapped__.__module__ != "transformers.trainer":
            self._report("the trainer's own compute_loss does not leave the logits to its smoother")
        return result

    def _obstacle(self) -> str | None:
        arguments = self._trainer.args
        if self._trainer.compute_loss_func is not None:
            return "the trainer's compute_loss_func takes the logits"
        if not isinstance(self._trainer.label_smoother, _Smoother):
            return "the trainer has a label smoother of its own"
        # DistributedDataParallel then follows the gradient through the model's outputs.
        is_static = getattr(arguments, "ddp_static_graph", None)
        if arguments.world_size > 1 and (is_static or arguments.torch_compile):
            return "label smoothing on several processes needs an uncompiled, dynamic graph"
        return None

    def _report(self, reason: str) -> None:
        report(type(self._model).__name__, reason, self._told)
