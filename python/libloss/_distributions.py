"""Losses with a term for each row and no Hessian. help(libloss) lists the options they share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss._core import Result, evaluate

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Options


def entropy(prediction: ArrayLike, **options: Unpack[Options]) -> Result:
    """-sum(q log q) for each row, with q = softmax(prediction / temperature)."""
    return evaluate("entropy", prediction, ..., options)


def reverse_kl_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """KL(softmax(prediction / T) || softmax(target / T)) for each row, with T = temperature.

    The prediction holds a student's logits, and the target a teacher's. target_grad=True adds the
    gradient by those.
    """
    return evaluate("reverse_kl_divergence_with_logits", prediction, target, options)


def js_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, *, beta: float = 0.5, **options: Unpack[Options]
) -> Result:
    """beta KL(p || m) + (1 - beta) KL(q || m) for each row, with m = beta p + (1 - beta) q.

    q is the softmax of a student's logits, the prediction, and p that of a teacher's, the target.
    Takes temperature; target_grad=True adds the gradient by the teacher's logits.
    """
    return evaluate("js_divergence_with_logits", prediction, target, options, beta=beta)


def softmax_focal(
    prediction: ArrayLike, target: ArrayLike, *, gamma: float = 2.0, **options: Unpack[Options]
) -> Result:
    """-(1 - p)^gamma log p for each row, with p the softmax's probability of the row's label."""
    return evaluate("softmax_focal", prediction, target, options, gamma=gamma)


def multi_margin(
    prediction: ArrayLike, target: ArrayLike, *, margin: float = 1.0, **options: Unpack[Options]
) -> Result:
    """The sum of max(0, margin + h - h[label]) over a row's other classes, over its length."""
    return evaluate("multi_margin", prediction, target, options, margin=margin)


def squared_multi_margin(
    prediction: ArrayLike, target: ArrayLike, *, margin: float = 1.0, **options: Unpack[Options]
) -> Result:
    """`multi_margin`, with each item of the sum squared."""
    return evaluate("squared_multi_margin", prediction, target, options, margin=margin)
