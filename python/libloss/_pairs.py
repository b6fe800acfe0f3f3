"""Losses of several predictions, with a gradient with respect to each."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core
from libloss._convert import Array
from libloss._docs import SharedText, documented

_documented = SharedText(
    """
sample_weight : array_like of shape (...), optional
    A weight for each row.
axis : int, default -1
    The axis along which the vectors lie.
""",
    base=documented,
    of_vectors="{reduction divisor gradient_scale sample_weight axis value dtype threads}",
)


@_documented
def gaussian_nll(
    mean: ArrayLike, target: ArrayLike, variance: ArrayLike, **options: Any
) -> _core.GaussianResult:
    """The negative log-likelihood of a normal distribution with a predicted mean and variance.

    With `v = max(variance, eps)`, each element has the term `(log v + (mean - target)^2 / v) / 2`.

    Parameters
    ----------
    mean : array_like of shape (samples,) or (..., outputs)
        The predicted means.
    target : array_like
        The observed values, in the mean's shape.
    variance : float or array_like
        The predicted variances: one for each element, one for each row or one for all. An axis of
        length 1 is broadcast. None may be negative, or 0 unless `eps` is positive.

    Returns
    -------
    GaussianResult
        It unpacks as (value, grad_mean, grad_variance). Each gradient has its argument's shape.

    Other Parameters
    ----------------
    eps : float, default 0.0
        The lowest variance that the formula uses.
    full : bool, default False
        Whether each term includes the constant `log(2 pi) / 2`.
    mean_grad, variance_grad : bool, default True
        Whether to compute the gradient with respect to that argument.
    {target_grad}
    mean_out, variance_out, target_out : ndarray, optional
        Arrays of the mean's shape to write the gradients into.
    {reducing value dtype threads}

    References
    ----------
    D. A. Nix and A. S. Weigend, "Estimating the mean and variance of the target probability
    distribution", ICNN, 1994.

    Examples
    --------
    >>> mean, target, variance = np.array([0.0, 1.0]), np.array([1.0, 1.0]), np.array([2.0, 4.0])
    >>> value, grad_mean, grad_variance = libloss.gaussian_nll(mean, target, variance)
    >>> print(round(value, 4), grad_mean.round(4))
    0.6449 [-0.25  0.  ]
    """
    result = _core.gaussian_nll(mean, target, variance, options)
    each, shape = result.grad_variance, np.shape(variance)
    if each is None or each.shape == shape or options.get("variance_out") is not None:
        return result
    others = {name: getattr(result, name) for name in ("total_weight", "sum", "grad_target")}
    return _core.GaussianResult((*result[:2], _summed_to(each, shape)), others)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    shared = tuple(d for d in range(gradient.ndim) if d >= len(shape) or shape[d] == 1)
    return np.asarray(gradient.sum(shared, np.float64), gradient.dtype).reshape(shape)


@_documented
def cosine_embedding(
    first: ArrayLike, second: ArrayLike, target: ArrayLike | None = None, **options: Any
) -> _core.CosineResult:
    """A loss that aligns similar pairs of vectors, and turns dissimilar pairs apart.

    With the cosine c of the angle between two vectors, a similar pair has the term `1 - c`, and a
    dissimilar pair `max(0, c - margin)`. If either vector is 0, so are c and the gradients.

    Parameters
    ----------
    first, second : array_like of shape (..., features)
        The two vectors of each pair.
    target : array_like of shape (...), optional
        1 for a similar pair, and -1 for a dissimilar one. By default every pair is similar.

    Returns
    -------
    CosineResult
        It unpacks as (value, grad_first, grad_second). Each gradient has its argument's shape.

    Other Parameters
    ----------------
    margin : float, default 0.0
        The cosine below which a dissimilar pair costs nothing.
    first_grad, second_grad : bool, default True
        Whether to compute the gradient with respect to that argument.
    first_out, second_out : ndarray, optional
        Arrays to write the gradients into.
    {of_vectors}

    Examples
    --------
    >>> first, second = np.array([[1.0, 0.0]]), np.array([[3.0, 4.0]])
    >>> value, grad_first, grad_second = libloss.cosine_embedding(first, second)
    >>> print(round(value, 4), grad_first.round(4))
    0.4 [[ 0.  -0.8]]
    """
    return _core.cosine_embedding(first, second, options, target=target)


@_documented
def triplet_margin(
    anchor: ArrayLike, positive: ArrayLike, negative: ArrayLike, **options: Any
) -> _core.TripletResult:
    """A loss that moves each anchor nearer to its positive example than to its negative one.

    With the distance d(x, y), which is the p-norm of `x - y + eps`, each triplet has the term

        max(0, d(anchor, positive) - d(anchor, negative) + margin)

    Parameters
    ----------
    anchor, positive, negative : array_like of shape (..., features)
        The three vectors of each triplet.

    Returns
    -------
    TripletResult
        It unpacks as (value, grad_anchor, grad_positive, grad_negative). Each gradient has its
        argument's shape.

    Other Parameters
    ----------------
    margin : float, default 1.0
        How much farther away than the positive example the negative one should be.
    p : float, default 2.0
        The order of the norm. It is positive, and may be inf.
    eps : float, default 0.0
        Is added to each difference, as PyTorch adds 1e-6.
    swap : bool, default False
        Whether d(positive, negative) replaces d(anchor, negative) where it is smaller.
    anchor_grad, positive_grad, negative_grad : bool, default True
        Whether to compute the gradient with respect to that argument.
    anchor_out, positive_out, negative_out : ndarray, optional
        Arrays to write the gradients into.
    {of_vectors}

    References
    ----------
    F. Schroff, D. Kalenichenko and J. Philbin, "FaceNet: a unified embedding for face recognition
    and clustering", CVPR, 2015. It squares the distances.

    Examples
    --------
    >>> anchor, positive, negative = np.array([[[0.0, 0.0]], [[3.0, 4.0]], [[0.0, 2.0]]])
    >>> value, grad_anchor, *others = libloss.triplet_margin(anchor, positive, negative)
    >>> print(round(value, 4), grad_anchor.round(4))
    4.0 [[-0.6  0.2]]
    """
    return _core.triplet_margin(anchor, positive, negative, options)
