"""A loss by name with its options, as a function of a model's raw scores and labels."""

from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core
from libloss._activations import sigmoid, softmax
from libloss._convert import Array
from libloss._core import Result, catalogue, evaluate

# What statistical packages call a loss. An error suggests the library's name.
_OTHER_NAMES = {
    **dict.fromkeys(("logistic", "binomial", "log_loss"), "binary_cross_entropy_with_logits"),
    **dict.fromkeys(("gaussian", "normal", "squared_error"), "half_squared_error"),
    **dict.fromkeys(("multinomial", "softmax"), "softmax_cross_entropy"),
}


class Loss:
    """What the catalogue says of a loss, once its options have chosen the activation."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        entry = entry_of(name, options.get("activation"))
        traits = entry.traits
        self.takes_scores = "on_probabilities" not in traits
        self.is_softmax = entry.activation == "softmax"
        self.is_sigmoid = not self.is_softmax and (
            entry.activation == "sigmoid" or "cross_entropy" in traits
        )
        self.is_residual, self.is_robust = "residual" in traits, "robust" in traits
        self.has_log_link = "log_link" in traits
        self.has_teacher = "between_logits" in traits
        self.has_hessian = "first_order" not in traits
        self.has_levels = "level" in entry.options
        self.is_kinked, self.is_margin = "kinked" in traits, "margin" in traits
        self.lacks_curvature = self.is_robust or self.is_kinked
        self.is_quadratic = self.is_residual and not self.is_robust
        self.entry = entry

    def check_options(self) -> None:
        """Evaluates one row, so that the library refuses what it would refuse in training."""
        shape = np.broadcast_shapes((1, 1), *map(np.shape, self.options.values()))
        if shape[1] == 1 and (self.is_softmax or self.takes_labels):
            shape = (shape[0], 2)
        self(np.zeros(shape), np.ones(shape[0] if self.takes_labels else shape), None, grad=False)

    @property
    def takes_labels(self) -> bool:
        """Whether a target of one column holds class numbers."""
        asked = self.options.get("labels") or self.options.get("ignore_index") is not None
        return bool(asked) or (self.is_softmax and not self.has_teacher)

    def target(self, label: ArrayLike, shape: tuple[int, ...]) -> Array:
        """The target in the scores' shape, unless it holds class numbers."""
        target = np.asarray(label)
        if target.size == np.prod(shape):
            return target.reshape(shape)
        if self.has_levels and not self.takes_labels:
            return np.broadcast_to(target.reshape(-1, 1), shape)
        return target

    def __call__(
        self, scores: Array, label: ArrayLike, weight: ArrayLike | None, **wanted: Any
    ) -> Result:
        if self.is_softmax and (scores.ndim != 2 or scores.shape[1] < 2):
            raise ValueError(f"{self.name} needs a score for each class: set num_class")
        target = self.target(label, scores.shape)
        if target.shape != scores.shape:
            wanted["labels"] = True
        options = {**self.options, **wanted, "sample_weight": weight}
        return evaluate(self.name, scores, target, options)

    def predictions(self, scores: Array) -> Array:
        """The means or probabilities that the loss compares with the target."""
        if self.is_softmax:
            if cap := self.options.get("softcap"):
                scores = cap * np.tanh(scores / cap)
            return softmax(scores / (self.options.get("temperature") or 1))
        if self.is_sigmoid:
            return sigmoid(scores)
        return np.exp(scores) if self.has_log_link else scores


@cache
def entry_of(name: str, activation: str | None) -> "_core.Loss":
    """The library itself refuses an activation that it lacks, when the loss is evaluated."""
    names = [entry.name for entry in catalogue.values() if "unnamed" not in entry.traits]
    if name not in names:
        near = [_OTHER_NAMES[name]] if name in _OTHER_NAMES else get_close_matches(name, names, 1)
        advice = f"did you mean {near[0]!r}?" if near else f"a model can have {', '.join(names)}"
        raise ValueError(f"unknown loss {name!r}; {advice}")
    named = catalogue[name]
    wanted = named.function, activation or named.activation
    return next((x for x in catalogue.values() if (x.function, x.activation) == wanted), named)
