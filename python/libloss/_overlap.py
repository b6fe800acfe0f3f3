"""Dice and Tversky."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from libloss import _core
from libloss._docs import SharedText, documented
from libloss._options import Activation, Array

_documented = SharedText(
    """
ignore_index : int, optional
    A value of the target whose pixels are left out.
""",
    base=documented,
    arguments="""
prediction : array_like of shape (..., classes)
    Each pixel's logits. With one class, keep its axis, and use the sigmoid.
target : array_like of shape (...) or (..., classes)
    Each pixel's class number, or a mask for each class with values from 0 to 1.
{overlap_activation}
""",
    options="""
{smooth overlap_costs per_sample skip_absent include_background squared ce_weight}
{class_weight ignore_index labels axis}
""",
)


@_documented
def dice(
    prediction: ArrayLike, target: ArrayLike, activation: Activation = "softmax", **options: Any
) -> _core.DiceResult:
    """The Dice or Tversky loss, which measures how predicted regions overlap the true ones.

    {overlap}

    Parameters
    ----------
    {arguments}

    Returns
    -------
    DiceResult
        It unpacks as (value, grad): the loss, and its gradient with respect to the prediction.

    Other Parameters
    ----------------
    {options}
    class_terms : bool, default False
        Whether to compute each class's own term.
    statistics : array_like, optional
        The sum of what `dice_scan` gave for all the parts of a batch. The result is then the whole
        batch's loss, and its gradient with respect to this part.
    {gradient_scale value grad out dtype threads}

    References
    ----------
    {overlap_papers}

    Examples
    --------
    >>> logits, labels = np.array([[2.0, 0.0], [1.0, 0.0], [0.0, 3.0]]), np.array([0, 1, 1])
    >>> value, grad = libloss.dice(logits, labels)
    >>> print(round(value, 4), grad[0].round(4))
    0.3031 [-0.0379  0.0379]
    """
    return _core.dice(prediction, target, options, activation=activation)


@_documented
def dice_scan(
    prediction: ArrayLike, target: ArrayLike, activation: Activation = "softmax", **options: Any
) -> Array:
    """The sums that `dice` needs from one part of a batch.

    The Dice loss of a batch is not the mean of its parts' losses. So scan each part, add the
    results, and pass their sum to `dice` as `statistics`, with the same options.

    Parameters
    ----------
    {arguments}

    Returns
    -------
    ndarray of shape (classes, 8)
        This part's statistics, in float64.

    Other Parameters
    ----------------
    {options threads}

    Examples
    --------
    >>> logits, labels = np.array([[2.0, 0.0], [1.0, 0.0], [0.0, 3.0]]), np.array([0, 1, 1])
    >>> first, rest = (logits[:1], labels[:1]), (logits[1:], labels[1:])
    >>> statistics = libloss.dice_scan(*first) + libloss.dice_scan(*rest)
    >>> value, grad = libloss.dice(*first, statistics=statistics)
    >>> print(round(value, 4), grad.round(4))
    0.3031 [[-0.0379  0.0379]]
    """
    return _core.dice_scan(prediction, target, options, activation=activation)
