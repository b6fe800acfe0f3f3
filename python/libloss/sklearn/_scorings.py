"""scikit-learn's common scores of a classifier, for many models at once.

The logits are (rows, models, outputs), where two classes have one output.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import log_expit

from libloss._activations import log_softmax
from libloss._convert import Array

Scoring = Callable[[Array, Array, Array | None], Array]

EPSILON = float(np.finfo(float).eps)  # scikit-learn keeps a probability this far from 0 and 1


def at_once(scoring: Any, labels: Array) -> Scoring | None:
    """The function for this scoring, if there is one. Two classes have bools for labels."""
    if scoring == "roc_auc" and labels.dtype == bool and labels.any() and not labels.all():
        return _area_under_roc
    if scoring == "neg_log_loss":
        return _log_likelihood
    return _accuracy if scoring in (None, "accuracy") else None


def _accuracy(logits: Array, labels: Array, weight: Array | None) -> Array:
    guesses = logits[..., 0] > 0 if logits.shape[-1] == 1 else logits.argmax(axis=-1)
    return _means(guesses == labels[:, None], weight)


def _log_likelihood(logits: Array, labels: Array, weight: Array | None) -> Array:
    if logits.shape[-1] == 1:
        logs = log_expit(logits[..., 0] * np.where(labels, 1, -1)[:, None])
    else:
        logs = log_softmax(logits)[np.arange(len(labels)), :, labels]
    return _means(logs.clip(np.log(EPSILON), -EPSILON), weight)


def _area_under_roc(logits: Array, labels: Array, weight: Array | None) -> Array:
    """The share of (positive, negative) pairs of rows that are in order. A tie counts half."""
    weight = np.ones(len(labels)) if weight is None else weight
    of_positives, of_negatives, areas = weight[labels], weight[~labels], []
    for positives, negatives in zip(logits[labels, :, 0].T, logits[~labels, :, 0].T, strict=True):
        order = negatives.argsort()
        ranked, below = negatives[order], np.append(0, of_negatives[order].cumsum())
        twice = (
            below[ranked.searchsorted(positives)] + below[ranked.searchsorted(positives, "right")]
        )
        areas.append(of_positives @ twice)
    return np.array(areas) / (2 * of_positives.sum() * of_negatives.sum())


def _means(values: Array, weight: Array | None) -> Array:
    """Each model's sum is rounded as scikit-learn rounds it, since ties decide the choice."""
    return np.average(np.ascontiguousarray(values.T), axis=1, weights=weight)
