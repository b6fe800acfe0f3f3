"""The docstrings of the extension's result types."""

from libloss import _core
from libloss._docs import SharedText

_shared = SharedText(
    """
value : float or ndarray
    The loss, or with reduction="none" the array of weighted terms.
grad : ndarray
    The gradient with respect to the prediction, in its shape.
total_weight : float
    What a mean divides by, unless it is given a `divisor`.
sum : float
    The sum of the weighted terms.
log_sum_exp : ndarray
    The log-sum-exp of each row's logits.
arg_max : ndarray
    Each row's first class with the largest logit.
entropy : ndarray
    The entropy of each row's softmax.
grad_target : ndarray
    The gradient with respect to the target.
""",
    attributes="""
An output that was not asked for is None.

Attributes
----------
""",
)

_DOCSTRINGS = {
    _core.Result: """What most losses return. It unpacks as (value, grad).

{attributes value grad}
hess : ndarray
    The Hessian's diagonal or, given a `direction`, the whole Hessian times that.
{total_weight sum log_sum_exp arg_max entropy}
target_grad : ndarray
    The gradient with respect to a teacher's logits.

Examples
--------
>>> result = libloss.mse([1.0, 3.0], [1.0, 1.0], hess=True)
>>> print(result.value, result.sum, result.total_weight, result.hess)
2.0 4.0 2.0 [1. 1.]
""",
    _core.LinearResult: """What `linear` returns. It unpacks as (value, grad_weight, grad_bias).

{attributes value}
grad_weight, grad_bias, grad_input : ndarray
    The gradients with respect to W, the bias and X, in their shapes.
hessian : ndarray of shape (parameters, parameters)
    The Hessian with respect to `W.ravel()` and then the bias.
diagonal_weight, diagonal_bias : ndarray
    The two parts of the Hessian's diagonal.
hvp_weight, hvp_bias : ndarray
    The two parts of the Hessian's product with the direction.
curvature : ndarray
    What `known_curvature` takes, for further products at this point.
scores : ndarray
    `X @ W.T + bias + offset`.
prediction : ndarray
    The activation of the scores.
{log_sum_exp arg_max entropy total_weight sum}

Examples
--------
>>> result = libloss.linear([[1.0], [2.0]], [3.0], [3.0, 5.0], "mse", scores=True)
>>> print(result.value, result.grad_weight, result.scores)
0.5 [2.] [3. 6.]
""",
    _core.CTCResult: """What `ctc` returns. It unpacks as (value, grad).

{attributes value grad total_weight sum}

Examples
--------
>>> result = libloss.ctc(np.log([[0.5, 0.5]]), [1])
>>> print(round(result.value, 4), result.grad.shape)
0.6931 (1, 2)
""",
    _core.DiceResult: """What `dice` returns. It unpacks as (value, grad).

{attributes}
value : float
    The loss.
{grad}
class_terms : ndarray of shape (classes,) or (samples, classes)
    The unweighted term of each class or, with `per_sample`, of each sample and class.

Examples
--------
>>> result = libloss.dice([[1.0, 0.0], [0.5, 0.5]], [0, 1], activation=None, class_terms=True)
>>> print(result.class_terms.round(4))
[0.2    0.3333]
""",
    _core.SSIMResult: """What `ssim` and `ms_ssim` return. It unpacks as (value, grad).

{attributes value grad grad_target total_weight sum}

Examples
--------
>>> images = np.ones((2, 1, 11, 11))
>>> result = libloss.ssim(images, images, data_range=1, reduction="none", grad=False)
>>> print(result.value, result.grad)
[0. 0.] None
""",
    _core.GaussianResult: """What `gaussian_nll` returns.

It unpacks as (value, grad_mean, grad_variance).
{attributes value}
grad_mean, grad_variance, grad_target : ndarray
    The gradients with respect to those arguments.
{total_weight sum}

Examples
--------
>>> result = libloss.gaussian_nll([0.0], [2.0], [1.0], target_grad=True)
>>> print(result.value, result.grad_variance, result.grad_target)
2.0 [-1.5] [2.]
""",
    _core.CosineResult: """What `cosine_embedding` returns.

It unpacks as (value, grad_first, grad_second).
{attributes value}
grad_first, grad_second : ndarray
    The gradients with respect to those arguments.
{total_weight sum}

Examples
--------
>>> result = libloss.cosine_embedding([1.0, 0.0], [0.0, 1.0], second_grad=False)
>>> print(round(result.value, 4), result.grad_second)
1.0 None
""",
    _core.TripletResult: """What `triplet_margin` returns.

It unpacks as (value, grad_anchor, grad_positive, grad_negative).
{attributes value}
grad_anchor, grad_positive, grad_negative : ndarray
    The gradients with respect to those arguments.
{total_weight sum}

Examples
--------
>>> result = libloss.triplet_margin([0.0], [2.0], [1.0])
>>> print(result.value, result.grad_positive, result.grad_negative)
2.0 [1.] [-1.]
""",
}


def document() -> None:
    for result, docstring in _DOCSTRINGS.items():
        result.__doc__ = _shared.fill(docstring)
