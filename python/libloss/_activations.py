"""The activations, and their vector-Jacobian products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss._core import activate

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import ActivationOptions, Array


def sigmoid(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """1 / (1 + exp(-z)) for each element."""
    return activate("sigmoid", logits, ..., options)


def sigmoid_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient by the logits, given the gradient by sigmoid(logits)."""
    return activate("sigmoid", logits, upstream, options)


def softmax(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """exp(z) / sum(exp(z)) along `axis`; a logit of -inf is a masked class."""
    return activate("softmax", logits, ..., options)


def softmax_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient by the logits, given the gradient by softmax(logits)."""
    return activate("softmax", logits, upstream, options)


def log_softmax(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """z - log(sum(exp(z))) along `axis`."""
    return activate("log_softmax", logits, ..., options)


def log_softmax_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient by the logits, given the gradient by log_softmax(logits)."""
    return activate("log_softmax", logits, upstream, options)
