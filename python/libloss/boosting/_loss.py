"""A loss with its options, as a function of a booster's raw scores and labels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss._activations import sigmoid, softmax
from libloss._convert import Array
from libloss._core import Result, evaluate


class Loss:
    """What the catalogue says of a loss, once its options have chosen the activation."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.name, self.options = name, options
        activation = options.get("activation")
        self.takes_scores = bool(activation) or name not in {
            "binary_cross_entropy",
            "categorical_cross_entropy",
            "nll",
            "kl_divergence",
        }
        self.is_softmax = activation == "softmax" or name in {
            "softmax_cross_entropy",
            "kl_divergence_with_logits",
        }
        self.is_sigmoid = activation == "sigmoid" or name in {
            "binary_cross_entropy_with_logits",
            "sigmoid_focal",
        }
        self.is_robust = name in {"l1", "quantile", "huber", "log_cosh"}
        self.is_residual = not activation and (
            self.is_robust or name in {"mse", "half_squared_error"}
        )
        self.has_log_link = name in {"poisson", "gamma", "tweedie"}
        self.has_teacher = name == "kl_divergence_with_logits"
        self.lacks_curvature = self.is_robust or name == "hinge"
        self.has_levels = name == "quantile"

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
