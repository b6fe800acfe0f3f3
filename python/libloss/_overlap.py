"""Dice and Tversky."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from libloss import _core
from libloss._options import Activation, Array


def dice(
    prediction: ArrayLike, target: ArrayLike, activation: Activation = "softmax", **options: Any
) -> _core.DiceResult:
    """The mean over the classes of 1 - (I + s/2) / (I + alpha FP + beta FN + s/2).

    I, FP and FN sum p t, p (1 - t) and (1 - p) t over the batch, with p = activation(prediction).
    The target holds labels, or a mask for each class. The classes lie along `axis`, -1 by default.

    smooth            s; 0 by default
    alpha, beta       1/2 each by default, which is Dice; other values are Tversky's loss
    per_sample=True   sums over each index of the first axis by itself
    skip_absent=True  leaves out the classes that the target lacks
    include_background=False
                      leaves class 0 out of that mean; it stays in the softmax and the cross-entropy
    squared=True      the term is 1 - (2 I + s) / (sum p^2 + sum t^2 + s), and 0 at p = t
    ce_weight         adds that multiple of the mean cross-entropy
    class_terms=True  also gives each class's term
    statistics        the sum of dice_scan over a batch's parts: the result is then the whole
                      batch's loss, and the gradient by this part

    Also takes class_weight, ignore_index, labels, gradient_scale, grad, out, dtype and threads.
    """
    return _core.dice(prediction, target, options, activation=activation)


def dice_scan(
    prediction: ArrayLike, target: ArrayLike, activation: Activation = "softmax", **options: Any
) -> Array:
    """The statistics of one part of a batch. Add all parts', and pass them to `dice` with the same
    options."""
    return _core.dice_scan(prediction, target, options, activation=activation)
