"""Losses with a term for each row and no Hessian."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss._core import Result, evaluate
from libloss._docs import documented

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Options


@documented
def entropy(prediction: ArrayLike, **options: Unpack[Options]) -> Result:
    """The entropy of a softmax, from logits. It takes no target.

    Each row has the term `-sum(q log q)`, with `q = softmax(z)`.

    Parameters
    ----------
    {logits}

    {result_and_options temperature reducing axis first_order}

    Examples
    --------
    >>> prediction = np.array([[2.0, 0.5, -1.0]])
    >>> value, grad = libloss.entropy(prediction)
    >>> print(round(value, 4), grad.round(4))
    0.6216 [[-0.2987  0.1963  0.1025]]
    """
    return evaluate("entropy", prediction, ..., options)


@documented
def reverse_kl_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """The reverse Kullback-Leibler divergence, from a student's and a teacher's logits.

    Each row has the term `KL(q || p) = sum(q log(q / p))`, where q is the student's softmax and p
    is the teacher's.

    Parameters
    ----------
    {student_and_teacher}

    {result_and_options temperature target_grad entropy reducing axis first_order}

    Examples
    --------
    >>> prediction, target = np.array([[1.0, 0.0, -1.0]]), np.array([[3.0, 0.0, 1.0]])
    >>> value, grad = libloss.reverse_kl_divergence_with_logits(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.2517 [[-0.3256  0.3697 -0.0441]]
    """
    return evaluate("reverse_kl_divergence_with_logits", prediction, target, options)


@documented
def js_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, *, beta: float = 0.5, **options: Unpack[Options]
) -> Result:
    """The Jensen-Shannon divergence, from a student's and a teacher's logits.

    {jensen_shannon}

    Parameters
    ----------
    {student_and_teacher}
    {beta}

    {result_and_options temperature target_grad entropy reducing axis first_order}

    References
    ----------
    {jensen_shannon_paper}

    Examples
    --------
    >>> prediction, target = np.array([[1.0, 0.0, -1.0]]), np.array([[3.0, 0.0, 1.0]])
    >>> value, grad = libloss.js_divergence_with_logits(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.0457 [[-0.0538  0.0611 -0.0073]]
    """
    return evaluate("js_divergence_with_logits", prediction, target, options, beta=beta)


@documented
def softmax_focal(
    prediction: ArrayLike, target: ArrayLike, *, gamma: float = 2.0, **options: Unpack[Options]
) -> Result:
    """The focal loss of several classes, which gives less weight to easy examples.

    Each row has the term `-(1 - p)^gamma log p`, where `p = softmax(z)[y]` is the probability of
    the right class.

    Parameters
    ----------
    {logits class_numbers}
    {gamma}

    {result_and_options reducing class_weight ignore_index axis first_order}

    References
    ----------
    {focal_paper}

    Examples
    --------
    >>> prediction, target = np.array([[2.0, 0.5, -1.0]]), np.array([1])
    >>> value, grad = libloss.softmax_focal(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    1.1843 [[ 0.9298 -0.9761  0.0463]]
    """
    return evaluate("softmax_focal", prediction, target, options, gamma=gamma)


@documented
def multi_margin(
    prediction: ArrayLike, target: ArrayLike, *, margin: float = 1.0, **options: Unpack[Options]
) -> Result:
    """The hinge loss of several classes.

    Each class k but the right one, y, has the hinge `max(0, margin + z[k] - z[y])`. A row's term is
    the sum of these hinges, divided by the number of classes.

    Parameters
    ----------
    {scores_and_margin}

    {result_and_options reducing class_weight ignore_index axis first_order}

    References
    ----------
    J. Weston and C. Watkins, "Support vector machines for multi-class pattern recognition", ESANN,
    1999.

    Examples
    --------
    >>> prediction, target = np.array([[2.0, 1.5, -1.0]]), np.array([0])
    >>> value, grad = libloss.multi_margin(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.1667 [[-0.3333  0.3333  0.    ]]
    """
    return evaluate("multi_margin", prediction, target, options, margin=margin)


@documented
def squared_multi_margin(
    prediction: ArrayLike, target: ArrayLike, *, margin: float = 1.0, **options: Unpack[Options]
) -> Result:
    """The squared hinge loss of several classes.

    Each class k but the right one, y, has the hinge `max(0, margin + z[k] - z[y])`. A row's term is
    the sum of their squares, divided by the number of classes.

    Parameters
    ----------
    {scores_and_margin}

    {result_and_options reducing class_weight ignore_index axis first_order}

    Examples
    --------
    >>> prediction, target = np.array([[2.0, 1.5, -1.0]]), np.array([0])
    >>> value, grad = libloss.squared_multi_margin(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.0833 [[-0.3333  0.3333  0.    ]]
    """
    return evaluate("squared_multi_margin", prediction, target, options, margin=margin)
