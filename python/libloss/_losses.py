"""The losses of a prediction and a target that have a Hessian."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss import _core
from libloss._core import Result, evaluate
from libloss._docs import documented

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Activation, Array, Options


@documented
def mse(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """The mean squared error.

    Each element has the term `(h - t)^2`, where h is the prediction after any activation and t is
    the target. With a softmax it is the Brier score, and the target may hold class numbers.

    Parameters
    ----------
    {regression activation}

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.array([0.5, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.mse(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    4.625 [0.5 3. ]
    """
    return evaluate("mse", prediction, target, options, activation=activation)


@documented
def half_squared_error(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """Half the squared error, whose gradient is the residual.

    Each element has the term `(h - t)^2 / 2`, where h is the prediction after any activation and t
    is the target.

    Parameters
    ----------
    {regression activation}

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.array([0.5, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.half_squared_error(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    2.3125 [0.25 1.5 ]
    """
    return evaluate("half_squared_error", prediction, target, options, activation=activation)


@documented
def binary_cross_entropy(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """The cross-entropy of two classes, from probabilities.

    Each element has the term `-t log h - (1 - t) log(1 - h)`, where h is the prediction after any
    activation. If you have logits, `binary_cross_entropy_with_logits` is more accurate than taking
    their sigmoid first.

    Parameters
    ----------
    prediction : array_like of shape (samples,) or (..., outputs)
        The predicted probabilities of the positive class, or with an activation the logits.
    {binary_target activation}

    {result_and_options pos_weight label_smoothing log_floor denominator_floor usual}

    Examples
    --------
    >>> prediction, target = np.array([0.8, 0.4]), np.array([1, 0])
    >>> value, grad = libloss.binary_cross_entropy(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.367 [-0.625   0.8333]
    """
    return evaluate("binary_cross_entropy", prediction, target, options, activation=activation)


@documented
def binary_cross_entropy_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """The logistic loss: the cross-entropy of two classes, from logits.

    Each element has the term `-t log h - (1 - t) log(1 - h)`, with `h = sigmoid(z)`. It is computed
    from z, so it stays accurate where h would round to 0 or 1.

    Parameters
    ----------
    {binary_logits binary_target}

    {result_and_options pos_weight label_smoothing usual}

    Examples
    --------
    >>> prediction, target = np.array([2.0, -1.0]), np.array([1, 0])
    >>> value, grad = libloss.binary_cross_entropy_with_logits(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.2201 [-0.0596  0.1345]
    """
    return evaluate("binary_cross_entropy_with_logits", prediction, target, options)


@documented
def categorical_cross_entropy(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """The cross-entropy of several classes, from probabilities.

    Each row has the term `-sum(t log h)`, where h is the prediction after any activation. Neither h
    nor t is rescaled to sum to 1. If you have logits, use `softmax_cross_entropy`.

    Parameters
    ----------
    prediction : array_like of shape (..., classes)
        The predicted probabilities, or with an activation the logits.
    {class_target activation}

    {result_and_options label_smoothing log_floor denominator_floor usual}

    Examples
    --------
    >>> prediction, target = np.array([[0.5, 0.3, 0.2]]), np.array([0])
    >>> value, grad = libloss.categorical_cross_entropy(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.6931 [[-2.  0.  0.]]
    """
    return evaluate("categorical_cross_entropy", prediction, target, options, activation=activation)


@documented
def softmax_cross_entropy(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """The cross-entropy of several classes, from logits.

    Each row has the term `-sum(t log softmax(z))`. For a class number y, that is
    `logsumexp(z) - z[y]`.

    Parameters
    ----------
    {logits class_target}

    {result_and_options}
    {label_smoothing softcap temperature z_loss entropy_weight log_sum_exp arg_max entropy usual}

    Examples
    --------
    >>> prediction, target = np.array([[2.0, 0.5, -1.0]]), np.array([0])
    >>> value, grad = libloss.softmax_cross_entropy(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.2413 [[-0.2144  0.1753  0.0391]]

    Each row's own term, where the second row is padding:

    >>> logits, labels = np.zeros((2, 4)), np.array([3, -1])
    >>> result = libloss.softmax_cross_entropy(logits, labels, ignore_index=-1, reduction="none")
    >>> print(result.value.round(4))
    [1.3863 0.    ]
    """
    return evaluate("softmax_cross_entropy", prediction, target, options)


@documented
def nll(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The negative log-likelihood, from log-probabilities.

    Each row has the term `-sum(t z)`. For a class number y, that is `-z[y]`.

    Parameters
    ----------
    {log_probabilities class_target}

    {result_and_options label_smoothing usual}

    Examples
    --------
    >>> prediction, target = np.log([[0.5, 0.3, 0.2]]), np.array([0])
    >>> value, grad = libloss.nll(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.6931 [[-1.  0.  0.]]
    """
    return evaluate("nll", prediction, target, options)


@documented
def kl_divergence(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The Kullback-Leibler divergence, from log-probabilities.

    Each row has the term `sum(t (log t - z))`, which is KL(target || prediction). The mean is over
    the rows, as with PyTorch's "batchmean".

    Parameters
    ----------
    {log_probabilities}
    target : array_like of shape (..., classes)
        The true probabilities t.

    {result_and_options}
    log_target : bool, default False
        Whether the target holds log t instead.
    {reducing axis second_order}

    References
    ----------
    S. Kullback and R. A. Leibler, "On information and sufficiency", Annals of Mathematical
    Statistics 22, 1951.

    Examples
    --------
    >>> prediction, target = np.log([[0.5, 0.5]]), np.array([[0.9, 0.1]])
    >>> value, grad = libloss.kl_divergence(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.3681 [[-0.9 -0.1]]
    """
    return evaluate("kl_divergence", prediction, target, options)


@documented
def kl_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """The Kullback-Leibler divergence of distillation, from a student's and a teacher's logits.

    Each row has the term `KL(p || q) = sum(p log(p / q))`, where p is the teacher's softmax and q
    is the student's. The term is not multiplied by the square of the temperature.

    Parameters
    ----------
    {student_and_teacher}

    {result_and_options temperature target_grad entropy reducing axis second_order}

    References
    ----------
    {distillation_paper}

    Examples
    --------
    >>> prediction, target = np.array([[1.0, 0.0, -1.0]]), np.array([[3.0, 0.0, 1.0]])
    >>> value, grad = libloss.kl_divergence_with_logits(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.1537 [[-0.1786  0.2027 -0.0242]]
    """
    return evaluate("kl_divergence_with_logits", prediction, target, options)


@documented
def l1(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The mean absolute error.

    Each element has the term `|prediction - target|`. Where the two are equal, the gradient is 0.

    Parameters
    ----------
    {regression}

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.array([0.5, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.l1(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    1.75 [0.5 0.5]
    """
    return evaluate("l1", prediction, target, options)


@documented
def huber(
    prediction: ArrayLike, target: ArrayLike, *, delta: float = 1.0, **options: Unpack[Options]
) -> Result:
    """Huber's loss, which is quadratic for small errors and linear for large ones.

    With `r = prediction - target`, each element has the term

        r^2 / 2                    if |r| <= delta
        delta (|r| - delta / 2)    otherwise

    Parameters
    ----------
    {regression}
    delta : float, default 1.0
        The size of error at which the loss becomes linear. It is positive.

    {result_and_options usual}

    References
    ----------
    P. J. Huber, "Robust estimation of a location parameter", Annals of Mathematical Statistics 35,
    1964.

    Examples
    --------
    >>> prediction, target = np.array([0.5, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.huber(prediction, target, delta=2.0)
    >>> print(round(value, 4), grad.round(4))
    2.0625 [0.25 1.  ]
    """
    return evaluate("huber", prediction, target, options, delta=delta)


@documented
def log_cosh(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The logarithm of the error's hyperbolic cosine, a smooth relative of Huber's loss.

    Each element has the term `log(cosh(prediction - target))`.

    Parameters
    ----------
    {regression}

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.array([0.5, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.log_cosh(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    1.2147 [0.2311 0.4975]
    """
    return evaluate("log_cosh", prediction, target, options)


@documented
def quantile(
    prediction: ArrayLike, target: ArrayLike, *, level: ArrayLike = 0.5, **options: Unpack[Options]
) -> Result:
    """The quantile or pinball loss, which is lowest at a given quantile of the target.

    With `r = prediction - target`, each element has the term `max(-level r, (1 - level) r)`. Where
    r is 0, so is the gradient.

    Parameters
    ----------
    {regression}
    level : float or array_like of shape (outputs,), default 0.5
        The quantile, from 0 to 1. The default is the median.

    {result_and_options usual}

    References
    ----------
    R. Koenker and G. Bassett, "Regression quantiles", Econometrica 46, 1978.

    Examples
    --------
    >>> prediction, target = np.array([-1.0, 4.0]), np.array([0.0, 1.0])
    >>> value, grad = libloss.quantile(prediction, target, level=0.9)
    >>> print(round(value, 4), grad.round(4))
    0.6 [-0.45  0.05]
    """
    return evaluate("quantile", prediction, target, options, level=level)


@documented
def poisson(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The negative log-likelihood of counts that follow a Poisson distribution.

    Each element has the term `exp(z) - t z`. That leaves out `log(t!)`, which does not depend on z,
    so the loss can be negative.

    Parameters
    ----------
    {log_means}
    target : array_like
        The observed counts t, which are at least 0, in the prediction's shape.

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.log([1.0, 2.0]), np.array([0, 3])
    >>> value, grad = libloss.poisson(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.4603 [ 0.5 -0.5]
    """
    return evaluate("poisson", prediction, target, options)


@documented
def gamma(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The negative log-likelihood of positive amounts that follow a gamma distribution.

    Each element has the term `z + t exp(-z)`. That is for a dispersion of 1, which has no effect on
    the best z.

    Parameters
    ----------
    {log_means}
    target : array_like
        The observed amounts t, which are positive, in the prediction's shape.

    {result_and_options reducing class_weight axis second_order}

    Examples
    --------
    >>> prediction, target = np.log([1.0, 2.0]), np.array([0.5, 3.0])
    >>> value, grad = libloss.gamma(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    1.3466 [ 0.25 -0.25]
    """
    return evaluate("gamma", prediction, target, options)


@documented
def tweedie(
    prediction: ArrayLike, target: ArrayLike, *, power: float = 1.5, **options: Unpack[Options]
) -> Result:
    """The negative log-likelihood of a Tweedie distribution, as for amounts that are often 0.

    With the power p, and without the parts that do not depend on z, each element has the term

        exp((2 - p) z) / (2 - p) - t exp((1 - p) z) / (1 - p)

    At p = 1 the loss is `poisson`, and at p = 2 it is `gamma`.

    Parameters
    ----------
    {log_means}
    target : array_like
        The observed amounts t, in the prediction's shape. They are at least 0 if p > 0, and
        positive if p >= 2.
    power : float, default 1.5
        The power p of the mean to which the variance is proportional.

    {result_and_options usual}

    References
    ----------
    B. Jørgensen, "Exponential dispersion models", Journal of the Royal Statistical Society B 49,
    1987.

    Examples
    --------
    >>> prediction, target = np.log([1.0, 2.0]), np.array([0, 3])
    >>> value, grad = libloss.tweedie(prediction, target, power=1.5)
    >>> print(round(value, 4), grad.round(4))
    4.5355 [ 0.5    -0.3536]
    """
    return evaluate("tweedie", prediction, target, options, power=power)


@documented
def negative_binomial(
    prediction: ArrayLike, target: ArrayLike, *, dispersion: float = 1.0, **options: Unpack[Options]
) -> Result:
    """The negative log-likelihood of counts that vary more than Poisson counts do.

    With the dispersion a, and without the parts that do not depend on z, each element has the term
    `(t + 1 / a) log(1 + a exp(z)) - t z`.

    Parameters
    ----------
    {log_means}
    target : array_like
        The observed counts t, which are at least 0, in the prediction's shape.
    dispersion : float, default 1.0
        At the mean m, the variance is `m + a m^2`. At a = 0 the loss is `poisson`.

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.log([1.0, 2.0]), np.array([0, 3])
    >>> value, grad = libloss.negative_binomial(prediction, target, dispersion=0.5)
    >>> print(round(value, 4), grad.round(4))
    1.0986 [ 0.3333 -0.25  ]
    """
    return evaluate("negative_binomial", prediction, target, options, dispersion=dispersion)


@documented
def hinge(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The hinge loss of a support vector machine.

    Each element has the term `max(0, 1 - y z)`, where y is 1 for the positive class and -1 for the
    negative one. Where y z is 1, the gradient is 0.

    Parameters
    ----------
    {scores_and_signs}

    {result_and_options usual}

    References
    ----------
    C. Cortes and V. Vapnik, "Support-vector networks", Machine Learning 20, 1995.

    Examples
    --------
    >>> prediction, target = np.array([2.0, 0.5]), np.array([1, -1])
    >>> value, grad = libloss.hinge(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.75 [0.  0.5]
    """
    return evaluate("hinge", prediction, target, options)


@documented
def squared_hinge(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """The square of the hinge loss, which has a continuous gradient.

    Each element has the term `max(0, 1 - y z)^2`, where y is 1 for the positive class and -1 for
    the negative one.

    Parameters
    ----------
    {scores_and_signs}

    {result_and_options usual}

    Examples
    --------
    >>> prediction, target = np.array([2.0, 0.5]), np.array([1, -1])
    >>> value, grad = libloss.squared_hinge(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    1.125 [-0.   1.5]
    """
    return evaluate("squared_hinge", prediction, target, options)


@documented
def sigmoid_focal(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """The focal loss of two classes, which gives less weight to easy examples.

    With `h = sigmoid(z)`, the probability of the wrong class is `m = h (1 - t) + (1 - h) t`, and
    each element has the term

        m^gamma (-t log h - (1 - t) log(1 - h))

    Parameters
    ----------
    {binary_logits binary_target}
    {gamma}
    alpha : float, optional
        The weight of the positive class, from 0 to 1. The negative class gets 1 - alpha.

    {result_and_options usual}

    References
    ----------
    {focal_paper}

    Examples
    --------
    >>> prediction, target = np.array([2.0, -1.0]), np.array([1, 0])
    >>> value, grad = libloss.sigmoid_focal(prediction, target)
    >>> print(round(value, 4), grad.round(4))
    0.0122 [-0.0024  0.0263]
    """
    return evaluate("sigmoid_focal", prediction, target, options, gamma=gamma, alpha=alpha)


@documented
def shard_scan(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    first_class: int,
    vocabulary: int,
    **options: Unpack[Options],
) -> Array:
    """The first of two steps of `softmax_cross_entropy` on a part of the classes.

    Use it when each process holds a range of a large vocabulary, called a shard. Each scans its own
    logits, all exchange the results, and each then calls `shard_finish`.

    Parameters
    ----------
    {shard place}

    Returns
    -------
    ndarray of shape (rows, 12)
        This shard's statistics, in float64.

    Other Parameters
    ----------------
    {label_smoothing softcap temperature z_loss reducing classes threads}

    Examples
    --------
    >>> logits, labels = np.array([[2.0, 0.5, -1.0]]), np.array([0])
    >>> libloss.shard_scan(logits[:, :2], labels, first_class=0, vocabulary=3).shape
    (1, 12)
    """
    place = {"first_class": first_class, "vocabulary": vocabulary}
    return _core.shard_scan("softmax_cross_entropy", prediction, target, options, **place)


@documented
def shard_finish(
    prediction: ArrayLike,
    target: ArrayLike,
    statistics: ArrayLike,
    *,
    first_class: int,
    vocabulary: int,
    **options: Unpack[Options],
) -> Result:
    """The second step of `softmax_cross_entropy` on a part of the classes.

    Give it the arguments and options that this shard's `shard_scan` had.

    Parameters
    ----------
    {shard}
    statistics : array_like of shape (shards, rows, 12)
        What the scans of all the shards returned, in the same order on every shard.
    {place}

    Returns
    -------
    Result
        It unpacks as (value, grad): the loss over the whole vocabulary, and its gradient with
        respect to this shard's logits.

    Other Parameters
    ----------------
    {label_smoothing softcap temperature z_loss log_sum_exp reducing classes}
    {value grad out hess hess_out dtype threads}

    Examples
    --------
    >>> left, right, labels = np.array([[2.0, 0.5]]), np.array([[-1.0]]), np.array([0])
    >>> statistics = [
    ...     libloss.shard_scan(left, labels, first_class=0, vocabulary=3),
    ...     libloss.shard_scan(right, labels, first_class=2, vocabulary=3),
    ... ]
    >>> value, grad = libloss.shard_finish(left, labels, statistics, first_class=0, vocabulary=3)
    >>> print(round(value, 4), grad.round(4))
    0.2413 [[-0.2144  0.1753]]
    """
    if statistics is None:
        raise TypeError("statistics must list what the shards' scans returned, not None")
    place = {"first_class": first_class, "vocabulary": vocabulary, "statistics": statistics}
    return _core.shard_finish("softmax_cross_entropy", prediction, target, options, **place)
