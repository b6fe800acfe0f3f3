"""The activations, and their vector-Jacobian products."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss._core import activate
from libloss._docs import SharedText, documented

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import ActivationOptions, Array

_documented = SharedText(
    """
logits : array_like
    The logits z, in any shape.
upstream : array_like
    The gradient v with respect to the activation's result, in the logits' shape.
""",
    base=documented,
    result_and_options="""
Returns
-------
ndarray
    It has the logits' shape and floating type.

Other Parameters
----------------
axis : int, default -1
    The axis of the classes.
out : ndarray, optional
    An array to write the result into. It may be the logits themselves.
{threads}
""",
)


@_documented
def sigmoid(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """The logistic function, `h = 1 / (1 + exp(-z))`, of each element.

    Parameters
    ----------
    {logits}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.sigmoid([2.0, 0.0, -1.0]).round(4))
    [0.8808 0.5    0.2689]
    """
    return activate("sigmoid", logits, ..., options)


@_documented
def sigmoid_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient with respect to the logits, given that with respect to their `sigmoid`.

    It is `v h (1 - h)`, with `h = sigmoid(z)`.

    Parameters
    ----------
    {logits upstream}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.sigmoid_backward([2.0, 0.0, -1.0], [1.0, 0.0, 0.0]).round(4))
    [0.105 0.    0.   ]
    """
    return activate("sigmoid", logits, upstream, options)


@_documented
def softmax(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """Probabilities from logits: `exp(z) / sum(exp(z))` in each row.

    Large logits do not overflow, and a logit of -inf gets the probability 0.

    Parameters
    ----------
    {logits}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.softmax([2.0, 0.0, -1.0]).round(4))
    [0.8438 0.1142 0.042 ]
    """
    return activate("softmax", logits, ..., options)


@_documented
def softmax_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient with respect to the logits, given that with respect to their `softmax`.

    In each row it is `h (v - sum(v h))`, with `h = softmax(z)`.

    Parameters
    ----------
    {logits upstream}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.softmax_backward([2.0, 0.0, -1.0], [1.0, 0.0, 0.0]).round(4))
    [ 0.1318 -0.0964 -0.0354]
    """
    return activate("softmax", logits, upstream, options)


@_documented
def log_softmax(logits: ArrayLike, **options: Unpack[ActivationOptions]) -> Array:
    """Log-probabilities from logits: `z - log(sum(exp(z)))` in each row.

    It stays accurate where the softmax would round to 0 or 1.

    Parameters
    ----------
    {logits}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.log_softmax([2.0, 0.0, -1.0]).round(4))
    [-0.1698 -2.1698 -3.1698]
    """
    return activate("log_softmax", logits, ..., options)


@_documented
def log_softmax_backward(
    logits: ArrayLike, upstream: ArrayLike, **options: Unpack[ActivationOptions]
) -> Array:
    """The gradient with respect to the logits, given that with respect to their `log_softmax`.

    In each row it is `v - softmax(z) sum(v)`.

    Parameters
    ----------
    {logits upstream}

    {result_and_options}

    Examples
    --------
    >>> print(libloss.log_softmax_backward([2.0, 0.0, -1.0], [1.0, 0.0, 0.0]).round(4))
    [ 0.1562 -0.1142 -0.042 ]
    """
    return activate("log_softmax", logits, upstream, options)
