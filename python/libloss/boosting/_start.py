"""The constant score that fits best."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from libloss._activations import softmax
from libloss._convert import Array, to_values
from libloss._core import evaluate
from libloss._named_loss import Loss

Fit = Callable[[Array], tuple[float, Array]]  # from a score to the loss and its slopes

_GROWTH = 4  # of a bracket at a time, which then reaches any scale in few passes
_FARTHEST = 1e300  # for a bracket's end, which can still grow once without overflow
_HALVINGS = np.finfo(float).nmant + 4  # a double's digits, and a few for the bracket's overshoot
_FAR_BEYOND = 4  # times a score. If the slope is 0 there too, the loss has only flattened out

# The descent for a softmax.
_MOST_STEPS = 1000  # a backstop: it ends when no step falls
_LEAST_PROBABILITY = 1e-16  # which divides a slope, and so must not underflow to 0
_MOST_CAPS = 2  # in a score. Further out, the cap leaves it little gradient
_LEAST_FALL = 1e-14  # of the value. A smaller one may be rounding
_LONGER, _SHORTER = 1.5, 4  # a step grows slowly and shrinks fast, so that most trials succeed
_SHORTEST = 1e-6  # of the first step. If this does not fall, the score is good enough for a start


def initial_score(
    loss: Loss,
    label: ArrayLike,
    weight: ArrayLike | None,
    outputs: int | None,
    offset: ArrayLike | None,
) -> Array:
    label = to_values(label, "label")
    if label.ndim == 0 or label.size == 0:
        raise ValueError(f"an initial score needs rows, but the labels have shape {label.shape}")
    if label.ndim == 2 and label.shape[1] == 1:
        label = label[:, 0]
    offsets = np.zeros((1, 1)) if offset is None else by_row(offset, len(label))
    shape = (len(label), outputs or max(_count_outputs(loss, label), offsets.shape[1]))

    # The search runs near 0, whatever the offsets' level.
    level = np.array([np.mean(x[np.isfinite(x)] if np.isfinite(x).any() else 0) for x in offsets.T])
    offsets = offsets - level

    def fit(score: Array) -> tuple[Any, Array]:
        scores = np.broadcast_to(score + offsets, shape)
        result = loss(scores, label, weight, reduction="sum", value=loss.is_softmax)
        slope = result.grad.sum(axis=0) / (abs(result.total_weight) or 1)
        if np.isnan(slope).any():
            raise ValueError("the labels, weights or offsets hold NaN, so there is no best score")
        return result.value, slope

    # An outcome that never occurs has no best score. It gets the share of half a row.
    weighted = np.ones(1) if weight is None else np.atleast_1d(weight)
    rows = len(label) * np.count_nonzero(weighted) / weighted.size
    if rows == 0:
        score = np.zeros(shape[1])
    elif loss.is_softmax:
        score = (
            _for_softmax(loss, fit, _class_shares(loss, shape, label, weight), 0.5 / rows) - level
        )
    else:
        unit = min(float(np.nanmax(abs(label))), 1) if loss.is_residual else 1
        score = _bisect(lambda score: fit(score)[1], shape[1], unit or 1)
        if not loss.is_residual:
            limit = np.log(2 * rows + 1)
            score = np.where(fit(_FAR_BEYOND * score)[1] == 0, np.clip(score, -limit, limit), score)
        score -= level
    return cast("Array", score if shape[1] > 1 else score.reshape(())[()])


def by_row(offset: ArrayLike, rows: int) -> Array:
    """Offsets in two dimensions: a column for all outputs, or one for each."""
    offsets = np.asarray(to_values(offset, "offset"), float)
    if offsets.ndim > 2 or (offsets.ndim and len(offsets) != rows):
        raise ValueError(f"offset has shape {offsets.shape}, but there are {rows} rows")
    return offsets.reshape(rows if offsets.ndim else 1, -1)


def _count_outputs(loss: Loss, label: Array) -> int:
    if label.ndim == 2:
        return int(label.shape[1])
    named = max(np.size(loss.options.get(name, 0)) for name in ("level", "class_weight"))
    if named > 1 or not loss.takes_labels:
        return named
    counted = label[(label != loss.options.get("ignore_index")) & np.isfinite(label)]
    return int(counted.max(initial=1)) + 1


def _bisect(slope: Callable[[Array], Array], outputs: int, unit: float) -> Array:
    """Where each output's slope changes sign. Unlike Newton's method, this works at a kink."""
    low, high = np.full(outputs, -unit, float), np.full(outputs, unit, float)
    for end in low, high:
        while (short := (slope(end) * np.sign(end) < 0) & (abs(end) < _FARTHEST)).any():
            end[short] *= _GROWTH
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        falling = slope(middle) < 0
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    return high


def _class_shares(
    loss: Loss, shape: tuple[int, int], label: Array, weight: ArrayLike | None
) -> Array:
    """NLL's gradient is minus the mass that weights and smoothing give to each class."""
    mass = np.zeros(shape[1])
    if not loss.has_teacher:
        names = "class_weight", "label_smoothing", "ignore_index", "threads"
        options = {name: loss.options[name] for name in names if name in loss.options}
        options |= {"sample_weight": weight, "reduction": "sum"}
        mass = -evaluate("nll", np.broadcast_to(0.0, shape), label, options).grad.sum(axis=0)
    return mass / mass.sum() if mass.any() else np.full(shape[1], 1 / shape[1])


def _for_softmax(loss: Loss, fit: Fit, shares: Array, absent_share: float) -> Array:
    """Descends from the classes' shares, with each probability standing for the curvature."""
    temperature = loss.options.get("temperature") or 1
    cap = loss.options.get("softcap") or np.inf
    absent = ~(shares > 0)
    score: Array = temperature * np.log(np.where(absent, absent_share, shares))
    if cap < np.inf:  # far past a cap, a score has no gradient to learn from
        score = np.clip(score - (score.min() + score.max()) / 2, -cap, cap)

    (value, slope), step = fit(score), 1.0
    for _ in range(_MOST_STEPS):
        # Absent classes move with the others' mean, or they would fall without end.
        probability = np.maximum(softmax(score / temperature), _LEAST_PROBABILITY)
        move = np.clip(step * slope / probability, -temperature, temperature)
        move[absent] = np.average(move[~absent], weights=probability[~absent])
        trial = np.clip(score - move, -_MOST_CAPS * cap, _MOST_CAPS * cap)
        trial_value, trial_slope = fit(trial)
        if trial_value < value - _LEAST_FALL * abs(value):
            score, value, slope, step = trial, trial_value, trial_slope, _LONGER * step
        elif (step := step / _SHORTER) < _SHORTEST:
            break
    return score
