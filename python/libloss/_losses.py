"""The losses. Each returns a Result; help(libloss) lists the options that they share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from libloss import _core
from libloss._core import Result, evaluate

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from libloss._options import Activation, Array, Options


def mse(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """Squared error, (h - t)^2 for each element, with h = activation(prediction).

    With activation="softmax" this is the Brier score, and the target may hold labels.
    """
    return evaluate("mse", prediction, target, options, activation=activation)


def half_squared_error(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """(h - t)^2 / 2 for each element, with h = activation(prediction)."""
    return evaluate("half_squared_error", prediction, target, options, activation=activation)


def binary_cross_entropy(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """-t log h - (1 - t) log(1 - h) for each element, with h = activation(prediction).

    Without an activation the prediction holds probabilities. Takes pos_weight, label_smoothing,
    log_floor and denominator_floor.
    """
    return evaluate("binary_cross_entropy", prediction, target, options, activation=activation)


def binary_cross_entropy_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """Binary cross-entropy of sigmoid(prediction). Takes pos_weight and label_smoothing."""
    return evaluate("binary_cross_entropy_with_logits", prediction, target, options)


def categorical_cross_entropy(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    activation: Activation = None,
    **options: Unpack[Options],
) -> Result:
    """-sum(t log h) for each row, with h = activation(prediction).

    Without an activation the prediction holds probabilities. The target holds labels, or has the
    prediction's shape. Takes label_smoothing, log_floor and denominator_floor.
    """
    return evaluate("categorical_cross_entropy", prediction, target, options, activation=activation)


def softmax_cross_entropy(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """Categorical cross-entropy of softmax(prediction); a logit of -inf is a masked class.

    The target holds labels, or has the prediction's shape. Takes label_smoothing, softcap,
    temperature and z_loss; log_sum_exp=True and arg_max=True add those outputs.
    """
    return evaluate("softmax_cross_entropy", prediction, target, options)


def nll(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """Negative log-likelihood, -sum(t h) for each row, on log-probabilities h.

    The target holds labels, or has the prediction's shape. Takes label_smoothing.
    """
    return evaluate("nll", prediction, target, options)


def kl_divergence(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """sum(t (log t - h)) for each row, on log-probabilities h.

    With log_target=True the target holds log t.
    """
    return evaluate("kl_divergence", prediction, target, options)


def kl_divergence_with_logits(
    prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]
) -> Result:
    """KL(softmax(target / T) || softmax(prediction / T)) for each row, with T = temperature.

    The prediction holds a student's logits, and the target a teacher's.
    """
    return evaluate("kl_divergence_with_logits", prediction, target, options)


def l1(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """|h - t| for each element."""
    return evaluate("l1", prediction, target, options)


def huber(
    prediction: ArrayLike, target: ArrayLike, *, delta: float = 1.0, **options: Unpack[Options]
) -> Result:
    """With r = h - t: r^2 / 2 while |r| <= delta, then delta (|r| - delta / 2)."""
    return evaluate("huber", prediction, target, options, delta=delta)


def log_cosh(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """log cosh(h - t) for each element."""
    return evaluate("log_cosh", prediction, target, options)


def quantile(
    prediction: ArrayLike, target: ArrayLike, *, level: ArrayLike = 0.5, **options: Unpack[Options]
) -> Result:
    """The pinball loss, max(level (t - h), (1 - level) (h - t)). Each output may have its level."""
    return evaluate("quantile", prediction, target, options, level=level)


def poisson(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """exp(h) - t h for each element: h is the log of the mean, and t >= 0."""
    return evaluate("poisson", prediction, target, options)


def gamma(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """h + t exp(-h) for each element: h is the log of the mean, and t > 0."""
    return evaluate("gamma", prediction, target, options)


def tweedie(
    prediction: ArrayLike, target: ArrayLike, *, power: float = 1.5, **options: Unpack[Options]
) -> Result:
    """exp((2 - p) h) / (2 - p) - t exp((1 - p) h) / (1 - p), with h the log of the mean.

    It is `poisson` at power 1 and `gamma` at power 2.
    """
    return evaluate("tweedie", prediction, target, options, power=power)


def negative_binomial(
    prediction: ArrayLike, target: ArrayLike, *, dispersion: float = 1.0, **options: Unpack[Options]
) -> Result:
    """(t + 1/a) log(1 + a e^h) - t h for each element, with a = dispersion; Poisson at a = 0."""
    return evaluate("negative_binomial", prediction, target, options, dispersion=dispersion)


def hinge(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """max(0, 1 - y h) for each element, with y = 1 where t > 0 and otherwise -1."""
    return evaluate("hinge", prediction, target, options)


def squared_hinge(prediction: ArrayLike, target: ArrayLike, **options: Unpack[Options]) -> Result:
    """max(0, 1 - y h)^2 for each element, with y = 1 where t > 0 and otherwise -1."""
    return evaluate("squared_hinge", prediction, target, options)


def sigmoid_focal(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    gamma: float = 2.0,
    alpha: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Binary cross-entropy on logits, times the probability of the wrong class to the power gamma.

    If alpha is given, it weights the positive class, and 1 - alpha the negative one.
    """
    return evaluate("sigmoid_focal", prediction, target, options, gamma=gamma, alpha=alpha)


def shard_scan(
    prediction: ArrayLike,
    target: ArrayLike,
    *,
    first_class: int,
    vocabulary: int,
    **options: Unpack[Options],
) -> Array:
    """The first half of softmax cross-entropy on logits for a range of the vocabulary.

    Returns this shard's statistics, for every shard's `shard_finish`. Labels and class weights
    refer to the whole vocabulary, and a dense target to this shard.
    """
    place = {"first_class": first_class, "vocabulary": vocabulary}
    return _core.shard_scan("softmax_cross_entropy", prediction, target, options, **place)


def shard_finish(
    prediction: ArrayLike,
    target: ArrayLike,
    statistics: ArrayLike,
    *,
    first_class: int,
    vocabulary: int,
    **options: Unpack[Options],
) -> Result:
    """The whole loss and this shard's derivatives, from the arguments that `shard_scan` had.

    `statistics` lists what all shards' scans returned, in the same order on every shard.
    """
    if statistics is None:
        raise TypeError("statistics must list what the shards' scans returned, not None")
    place = {"first_class": first_class, "vocabulary": vocabulary, "statistics": statistics}
    return _core.shard_finish("softmax_cross_entropy", prediction, target, options, **place)
