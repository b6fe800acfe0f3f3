"""The losses that the sweep draws from, each with its plain formulas. Classes lie along axis 1."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F

import libloss.torch as lt

from .frameworks import Function


@dataclass(frozen=True)
class Formula:
    function: str | None  # in libloss and libloss.jax
    arrays: tuple[str, ...]  # how each is drawn: see losses.draw
    #: (*tensors, reduction, **options) -> the loss. The options have libloss's names.
    torch: Function
    #: (special functions, *arrays, **options) -> the terms, and a function that gives their slopes.
    numpy: Function | None = None
    drop_in: Function | None = None  # as `torch`, in libloss.torch
    #: A draw takes at most one option, with one of its values. "classes" is an array of weights.
    options: dict[str, Sequence[Any]] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)  # what libloss's function always takes
    per_row: bool = False  # it has a term for each row, and not for each element
    couples: bool = False  # it takes the class axis
    variables: int = 1
    matrices_only: bool = False  # PyTorch's function takes no more axes
    mean_only: bool = False


def functional(name: str, **fixed: Any) -> dict[str, Any]:
    """The two formulas of a loss that torch.nn.functional has."""

    def call(namespace: Any, *tensors: Any, **options: Any) -> Any:
        renamed = {"weight" if k == "class_weight" else k: v for k, v in options.items()}
        return getattr(namespace, name)(*tensors, **renamed, **fixed)

    return {"torch": partial(call, F), "drop_in": partial(call, lt)}


def reduced(terms: Function) -> Function:
    def loss(*tensors: Any, reduction: str, **options: Any) -> Any:
        each = terms(*tensors, **options)
        return each if reduction == "none" else getattr(each, reduction)()

    return loss


# ---- NumPy and SciPy -----------------------------------------------------------------------------


def _log_softmax(z: Any, axis: int) -> Any:
    shifted = z - z.max(axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis, keepdims=True))
    return shifted


SPECIAL = {
    "NumPy": SimpleNamespace(
        expit=lambda z: 1 / (1 + np.exp(-z)),
        log_expit=lambda z: np.minimum(z, 0) - np.log1p(np.exp(-abs(z))),
        log_softmax=_log_softmax,
    ),
    "SciPy": scipy.special,
}


def squared(s: Any, z: Any, t: Any) -> Any:
    r = z - t
    return r * r, lambda: 2 * r


def absolute(s: Any, z: Any, t: Any) -> Any:
    r = z - t
    return abs(r), lambda: np.sign(r)


def huber(s: Any, z: Any, t: Any, delta: float = 1) -> Any:
    r = z - t
    clipped = r.clip(-delta, delta)
    return clipped * (r - clipped / 2), lambda: clipped


def pinball(s: Any, z: Any, t: Any, level: float = 0.5) -> Any:
    r = z - t
    slope = np.sign(r) / 2 + (0.5 - level)
    return slope * r, lambda: slope


def poisson(s: Any, z: Any, t: Any) -> Any:
    mean = np.exp(z)
    return mean - t * z, lambda: mean - t


def gamma(s: Any, z: Any, t: Any) -> Any:
    ratio = t * np.exp(-z)
    return z + ratio, lambda: 1 - ratio


def tweedie(s: Any, z: Any, t: Any, power: float = 1.5) -> Any:
    a, b = np.exp((2 - power) * z), t * np.exp((1 - power) * z)
    return a / (2 - power) - b / (1 - power), lambda: a - b


def hinge(s: Any, z: Any, t: Any) -> Any:
    gap = np.maximum(1 - t * z, 0)
    return gap, lambda: -t * (gap > 0)


def squared_hinge(s: Any, z: Any, t: Any) -> Any:
    gap = np.maximum(1 - t * z, 0)
    return gap * gap, lambda: -2 * t * gap


def bernoulli(s: Any, p: Any, t: Any) -> Any:
    return -t * np.log(p) - (1 - t) * np.log(1 - p), lambda: (p - t) / (p * (1 - p))


def logistic(s: Any, z: Any, t: Any, pos_weight: Any = None) -> Any:
    other = 1 - t
    if pos_weight is None:
        return other * z - s.log_expit(z), lambda: s.expit(z) - t
    a = pos_weight * t
    return other * z - (a + other) * s.log_expit(z), lambda: (a + other) * s.expit(z) - a


def nll(s: Any, z: Any, label: Any) -> Any:
    def slopes() -> Any:
        gradient = np.zeros_like(z)
        np.put_along_axis(gradient, label[:, None], -1, 1)
        return gradient

    return -np.take_along_axis(z, label[:, None], 1)[:, 0], slopes


def labelled(s: Any, z: Any, label: Any, label_smoothing: float = 0) -> Any:
    logs = s.log_softmax(z, 1)
    picked = np.take_along_axis(logs, label[:, None], 1)

    def slopes() -> Any:
        p = np.exp(logs)
        np.put_along_axis(p, label[:, None], np.exp(picked) - (1 - label_smoothing), 1)
        return p - label_smoothing / z.shape[1] if label_smoothing else p

    terms = (label_smoothing - 1) * picked[:, 0]
    return terms - label_smoothing * logs.mean(1) if label_smoothing else terms, slopes


def dense(s: Any, z: Any, t: Any) -> Any:
    logs = s.log_softmax(z, 1)
    return -(t * logs).sum(1), lambda: np.exp(logs) - t


def divergence(s: Any, z: Any, t: Any) -> Any:
    return (t * (np.log(t) - z)).sum(1), lambda: -t


# ---- PyTorch -------------------------------------------------------------------------------------


def focal(z: Any, t: Any, gamma: float = 2) -> Any:
    p = z.sigmoid()
    wrong = p * (1 - t) + (1 - p) * t
    return F.binary_cross_entropy_with_logits(z, t, reduction="none") * wrong**gamma


def softmax_focal(z: Any, label: Any, gamma: float = 2) -> Any:
    terms = F.cross_entropy(z, label, reduction="none")
    return (1 - (-terms).exp()) ** gamma * terms


def between_logits(p: Any, q: Any, temperature: float = 1) -> Any:
    """KL(softmax(p) || softmax(q))."""
    if temperature != 1:
        p, q = p / temperature, q / temperature
    p, q = p.log_softmax(1), q.log_softmax(1)
    return (p.exp() * (p - q)).sum(1)


def jensen_shannon(z: Any, t: Any) -> Any:
    p, q = t.log_softmax(1), z.log_softmax(1)
    mixture = ((p.exp() + q.exp()) / 2).log()
    return (p.exp() * (p - mixture) + q.exp() * (q - mixture)).sum(1) / 2


def entropy(z: Any) -> Any:
    logs = z.log_softmax(1)
    return -(logs.exp() * logs).sum(1)


def nll_loss(z: Any, label: Any, class_weight: Any = None, **options: Any) -> Any:
    """PyTorch's copies an image anyway, and its backward pass refuses some other layouts."""
    return F.nll_loss(z.contiguous() if z.dim() > 2 else z, label, class_weight, **options)


def multi_margin(z: Any, label: Any, **options: Any) -> Any:
    """PyTorch's has no kernel for 16 bits."""
    return F.multi_margin_loss(z.to(torch.promote_types(z.dtype, torch.float32)), label, **options)


def dice(z: Any, t: Any, reduction: str, per_sample: bool = False, ce_weight: float = 0) -> Any:
    if z.shape == t.shape:
        p, mask = z.sigmoid(), t
    else:
        p, mask = z.softmax(1), torch.zeros_like(z).scatter_(1, t[:, None], 1)
    dims = [0] * (not per_sample) + [*range(2, z.dim())]
    both, either = (x.sum(dims) if dims else x for x in (p * mask, p + mask))
    loss = (1 - (2 * both + 1) / (either + 1)).mean()
    return loss + ce_weight * F.cross_entropy(z, t) if ce_weight else loss


def our_dice(z: Any, t: Any, reduction: str, **options: Any) -> Any:
    activation = "sigmoid" if z.shape == t.shape else "softmax"
    return lt.dice_loss(z, t, activation=activation, smooth=1, **options)


REAL, COUNTS, MARGINS = ("normal", "normal"), ("normal", "positive"), ("normal", "signs")
LABELS, BINARY = ("normal", "labels"), ("normal", "binary")
ROWS: dict[str, Any] = {"per_row": True, "couples": True}
LABEL_OPTIONS: dict[str, Sequence[Any]] = {"class_weight": ["classes"], "ignore_index": [0]}
BCE, LOGITS = "binary_cross_entropy", "binary_cross_entropy_with_logits"

# fmt: off
FORMULAS = {
    "mse": Formula("mse", REAL, **functional("mse_loss"), numpy=squared),
    "l1": Formula("l1", REAL, **functional("l1_loss"), numpy=absolute),
    "huber": Formula("huber", REAL, **functional("huber_loss"), numpy=huber,
                     options={"delta": [0.1, 3.0]}),
    "log_cosh": Formula("log_cosh", REAL, reduced(lambda z, t: (z - t).cosh().log()),
                        lambda s, z, t: (np.log(np.cosh(r := z - t)), lambda: np.tanh(r))),
    "quantile": Formula("quantile", REAL, reduced(lambda z, t, level=0.5: torch.maximum(
                            level * (t - z), (1 - level) * (z - t))),
                        pinball, options={"level": [0.9]}),
    "poisson": Formula("poisson", COUNTS, **functional("poisson_nll_loss"), numpy=poisson),
    "gamma": Formula("gamma", COUNTS, reduced(lambda z, t: z + t * (-z).exp()), gamma),
    "tweedie": Formula("tweedie", COUNTS, reduced(lambda z, t, power=1.5: (
                           ((2 - power) * z).exp() / (2 - power)
                           - t * ((1 - power) * z).exp() / (1 - power))),
                       tweedie, options={"power": [1.2, 1.9]}),
    "negative_binomial": Formula("negative_binomial", COUNTS,
                                 reduced(lambda z, t: (t + 1) * F.softplus(z) - t * z)),
    "hinge": Formula("hinge", MARGINS, reduced(lambda z, t: (1 - t * z).relu()), hinge),
    "squared_hinge": Formula("squared_hinge", MARGINS,
                             reduced(lambda z, t: (1 - t * z).relu().square()), squared_hinge),
    "bce": Formula(BCE, ("open_unit", "binary"), **functional(BCE), numpy=bernoulli),
    "bce/soft": Formula(BCE, ("open_unit", "unit"), **functional(BCE), numpy=bernoulli),
    "bce_logits": Formula(LOGITS, BINARY, **functional(LOGITS), numpy=logistic,
                          options={"pos_weight": ["classes"]}),
    "bce_logits/soft": Formula(LOGITS, ("normal", "unit"), **functional(LOGITS), numpy=logistic,
                               options={"pos_weight": ["classes"]}),
    "focal": Formula("sigmoid_focal", BINARY, reduced(focal), options={"gamma": [1.0, 1.5]},
                     drop_in=partial(lt.sigmoid_focal_loss, alpha=-1)),
    "sigmoid_mse": Formula("mse", BINARY, lambda z, t, **o: F.mse_loss(z.sigmoid(), t, **o),
                           fixed={"activation": "sigmoid"}),
    "softmax_mse": Formula("mse", ("normal", "simplex"),
                           lambda z, t, **o: F.mse_loss(z.softmax(1), t, **o),
                           fixed={"activation": "softmax"}, couples=True),
    "softmax_ce": Formula("softmax_cross_entropy", LABELS, **functional("cross_entropy"), **ROWS,
                          numpy=labelled, options=LABEL_OPTIONS | {"label_smoothing": [0.1]}),
    "softmax_ce/soft": Formula("softmax_cross_entropy", ("normal", "simplex"), **ROWS,
                               **functional("cross_entropy"), numpy=dense),
    "cce": Formula("categorical_cross_entropy", ("open_unit", "simplex"),
                   reduced(lambda p, t: -(t * p.log()).sum(1)),
                   lambda s, p, t: (-(t * np.log(p)).sum(1), lambda: -t / p), **ROWS),
    "nll": Formula("nll", ("log_simplex", "labels"), nll_loss, nll, **ROWS,
                   drop_in=functional("nll_loss")["drop_in"], options=LABEL_OPTIONS),
    "kl": Formula("kl_divergence", ("log_simplex", "open_unit"),
                  reduced(lambda z, t: F.kl_div(z, t, reduction="none").sum(1)), divergence,
                  **ROWS),
    "kl_logits": Formula("kl_divergence_with_logits", REAL,
                         reduced(lambda z, t, **o: between_logits(t, z, **o)), **ROWS,
                         drop_in=partial(lt.distillation_kl_div, dim=1),
                         options={"temperature": [2.0]}),
    "reverse_kl": Formula("reverse_kl_divergence_with_logits", REAL, reduced(between_logits),
                          **ROWS, options={"temperature": [2.0]}),
    "js": Formula("js_divergence_with_logits", REAL, reduced(jensen_shannon), **ROWS,
                  drop_in=partial(lt.distillation_js_div, dim=1)),
    "entropy": Formula("entropy", ("normal",), reduced(entropy), **ROWS,
                       drop_in=partial(lt.entropy, dim=1)),
    "softmax_focal": Formula("softmax_focal", LABELS, reduced(softmax_focal), **ROWS,
                             drop_in=lt.softmax_focal_loss, options={"gamma": [1.5]}),
    "multi_margin": Formula("multi_margin", LABELS, multi_margin, **ROWS,
                            drop_in=lambda z, t, **o: lt.multi_margin_loss(z, t.long(), **o),
                            options={"margin": [0.5]}, matrices_only=True),
    "dice": Formula("dice", LABELS, dice, drop_in=our_dice, couples=True, mean_only=True,
                    fixed={"smooth": 1}, options={"per_sample": [True], "ce_weight": [1.0]}),
    "sigmoid_dice": Formula("dice", BINARY, dice, drop_in=our_dice, couples=True, mean_only=True,
                            fixed={"smooth": 1, "activation": "sigmoid"},
                            options={"per_sample": [True]}),
    "cosine": Formula("cosine_embedding", (*REAL, "row_signs"), variables=2, **ROWS,
                      **functional("cosine_embedding_loss"), matrices_only=True),
    "triplet": Formula("triplet_margin", (*REAL, "normal"), variables=3, **ROWS,
                       **functional("triplet_margin_loss"), matrices_only=True,
                       fixed={"eps": 1e-6}, options={"swap": [True], "p": [1.0, 3.0]}),
    "gaussian": Formula(None, (*REAL, "open_unit"), **functional("gaussian_nll_loss"), variables=3),
    "smooth_l1": Formula(None, REAL, **functional("smooth_l1_loss"), options={"beta": [0.1]}),
    "soft_margin": Formula(None, MARGINS, **functional("soft_margin_loss")),
    "hinge_embedding": Formula(None, MARGINS, **functional("hinge_embedding_loss")),
    "ranking": Formula(None, (*REAL, "signs"), **functional("margin_ranking_loss"), variables=2),
    "multilabel": Formula(None, BINARY, **functional("multilabel_soft_margin_loss"), **ROWS,
                          matrices_only=True, options={"class_weight": ["classes"]}),
}
# fmt: on
