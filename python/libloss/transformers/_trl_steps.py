"""Lends a TRL trainer's models libloss's head for the length of each of its steps.

Between steps the models are as TRL left them. So several trainers can share one, and the model can
go on to a plain Trainer.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from libloss.transformers import _trl_scores
from libloss.transformers._deferring import is_deferring
from libloss.transformers._reports import report, watching_for

_METHODS = "training_step", "prediction_step", "compute_loss", "compute_ref_log_probs"
_OWN_LOGITS = (
    "this step of TRL takes a loss from all the logits, as with label_smoothing_factor, "
    "compute_loss_func or a trainer's own compute_loss. If that returns the model's own loss, "
    "also call patch(trainer.model)"
)


class Steps:
    """`scorers` are the models that TRL calls with `fused_lm_head=True`."""

    def __init__(self, trainer: Any, policy: Any, scorers: list[Any]) -> None:
        self.expects_logits = False
        self._trainer, self._policy, self._scorers = trainer, policy, scorers
        self._methods: dict[str, tuple[Any, Any]] = {}  # ours, and any that the object had before
        self._forwards: dict[nn.Module, tuple[Any, Any]] = {}  # TRL's, and ours in its place
        self._told: set[str] = set()
        self._is_running = False

    def install(self) -> None:
        own = vars(self._trainer)
        for name in _METHODS:
            if hasattr(self._trainer, name):
                self._methods[name] = self._as_step(getattr(self._trainer, name)), own.get(name)
                own[name] = self._methods[name][0]

    def remove(self) -> None:
        """A wrapper may still hold one of our methods, which then only passes calls on."""
        own = vars(self._trainer)
        for name, (ours, before) in self._methods.items():
            if own.get(name) is ours:
                del own[name]
                if before is not None:
                    own[name] = before
        self._methods = {}

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if not self._is_running:
                self._is_running = True
                stack.callback(setattr, self, "_is_running", False)
                for model in self._scorers:  # past __setattr__, which a patched model watches
                    stack.callback(vars(model).update, forward=model.forward)
                    vars(model).update(forward=self._forward(model))
                stack.enter_context(watching_for(self._policy, None))
                if not self.expects_logits:  # TRL runs the head's layer only for all the logits
                    head = self._policy.get_output_embeddings()
                    stack.enter_context(head.register_forward_pre_hook(self._notice_logits))
            yield

    def _as_step(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def step(*args: Any, **kwargs: Any) -> Any:
            with self.running() if self._methods else contextlib.nullcontext():
                return method(*args, **kwargs)

        return step

    def _forward(self, model: Any) -> Any:
        """Accelerate and later trainers wrap the model's forward after the patch."""
        if model not in self._forwards or self._forwards[model][0] is not model.forward:
            if reason := _trl_scores.obstacle(model):
                report(type(model).__name__, f"it {reason}", self._told)
                return model.forward
            ours = _trl_scores.answering(model, self._trainer.accelerator, self._told)
            self._forwards[model] = model.forward, ours
        return self._forwards[model][1]

    def _notice_logits(self, head: nn.Module, _: Any) -> None:
        if head.training and torch.is_grad_enabled() and not is_deferring():
            report(type(self._policy).__name__, _OWN_LOGITS, self._told)
