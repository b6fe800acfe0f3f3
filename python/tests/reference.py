"""The textbook definitions in long double, with derivatives by central differences."""

import numpy as np

SOFTMAX_EXTRAS = {"softcap": 2.0, "temperature": 0.7, "z_loss": 0.1}


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


ACTIVATIONS = {
    None: lambda z: z,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "log_softmax": lambda z: np.log(softmax(z)),
}


def bernoulli(h, t, pos_weight=1, label_smoothing=0):
    t = (1 - label_smoothing) * t + label_smoothing / 2
    return -np.asarray(pos_weight) * t * np.log(h) - (1 - t) * np.log(1 - h)


def nll(h, t, label_smoothing=0, class_weight=1):
    return -(class_weight * ((1 - label_smoothing) * t + label_smoothing / h.shape[-1]) * h).sum(-1)


def softmax_cross_entropy(z, t, softcap=None, temperature=1, z_loss=0, **options):
    u = (softcap * np.tanh(z / softcap) if softcap else z) / temperature
    return nll(np.log(softmax(u)), t, **options) + z_loss * np.log(np.exp(u).sum(-1)) ** 2


def kl_divergence(h, t, log_target=False):
    t = np.exp(t) if log_target else t
    return (t * (np.log(t) - h)).sum(-1)


def huber(h, t, delta=1):
    return np.where(abs(h - t) <= delta, (h - t) ** 2 / 2, delta * (abs(h - t) - delta / 2))


def quantile(h, t, level=0.5):
    return np.where(t > h, np.asarray(level), np.asarray(level) - 1) * (t - h)


def tweedie(h, t, power=1.5):
    return np.exp((2 - power) * h) / (2 - power) - t * np.exp((1 - power) * h) / (1 - power)


def hinge(h, t):
    return np.maximum(0, 1 - np.where(t > 0, h, -h))


def focal(z, t, gamma=2, alpha=None):
    balance = 1 if alpha is None else alpha * t + (1 - alpha) * (1 - t)
    return (
        balance * (1 - sigmoid(z) * t - sigmoid(-z) * (1 - t)) ** gamma * bernoulli(sigmoid(z), t)
    )


TERMS = {
    "mse": lambda h, t: (h - t) ** 2,
    "half_squared_error": lambda h, t: (h - t) ** 2 / 2,
    "binary_cross_entropy": bernoulli,
    "binary_cross_entropy_with_logits": lambda z, t, **o: bernoulli(sigmoid(z), t, **o),
    "categorical_cross_entropy": lambda h, t, **o: nll(np.log(h), t, **o),
    "softmax_cross_entropy": softmax_cross_entropy,
    "nll": nll,
    "kl_divergence": kl_divergence,
    "kl_divergence_with_logits": lambda z, t, temperature=1: kl_divergence(
        np.log(softmax(z / temperature)), softmax(t / temperature)
    ),
    "l1": lambda h, t: abs(h - t),
    "huber": huber,
    "log_cosh": lambda h, t: np.log(np.cosh(h - t)),
    "quantile": quantile,
    "poisson": lambda h, t: np.exp(h) - t * h,
    "gamma": lambda h, t: h + t * np.exp(-h),
    "tweedie": tweedie,
    "negative_binomial": lambda h, t, dispersion=1: (
        (t + 1 / dispersion) * np.log1p(dispersion * np.exp(h)) - t * h
    ),
    "hinge": hinge,
    "squared_hinge": lambda h, t: hinge(h, t) ** 2,
    "sigmoid_focal": focal,
}


def terms(name, prediction, target, activation=None, **options):
    """The classes are on the last axis, and the target is dense."""
    prediction, target = np.asarray(prediction, np.longdouble), np.asarray(target, np.longdouble)
    return TERMS[name](ACTIVATIONS[activation](prediction), target, **options)


def classic_softmax(y_true, y_pred, sample_weight):
    """XGBoost's multi:softprob up to 3.4. Version 3.5 has |gradient| for a Hessian."""
    p, weight = softmax(y_pred), 1 if sample_weight is None else sample_weight[:, None]
    return weight * (p - np.eye(p.shape[1])[y_true.astype(int)]), weight * 2 * p * (1 - p)


def valid_target(name, target):
    """From values in (0, 1)."""
    return np.round(target) if "hinge" in name else target


def _steps(at, size):
    at = np.asarray(at, np.longdouble)
    return at, np.eye(at.size, dtype=at.dtype).reshape(-1, *at.shape) * size


def gradient(function, at, size=1e-6):
    at, steps = _steps(at, size)
    return np.reshape([function(at + s) - function(at - s) for s in steps], at.shape) / (2 * size)


def hessian_diagonal(function, at, size=1e-4):
    at, steps = _steps(at, size)
    sums = np.reshape([function(at + s) + function(at - s) for s in steps], at.shape)
    return (sums - 2 * function(at)) / size**2


def hessian_times(function, at, direction, size=1e-4):
    step = size * np.asarray(direction, np.longdouble)
    return gradient(lambda x: function(x + step) - function(x - step), at, size) / (2 * size)


def assert_close(actual, expected, tolerance=1e-9):
    """Relative to the largest expected value, since differences have an absolute error."""
    expected = np.asarray(expected, np.float64)
    assert np.shape(actual) == expected.shape
    scale = np.abs(expected).max(initial=1e-2)
    actual = np.asarray(actual, np.float64)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
