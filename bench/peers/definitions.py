"""Every loss and option that is timed, as each library spells it."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
import torch
import torch.nn.functional as F
from optax.losses import sigmoid_binary_cross_entropy as optax_bce
from optax.losses import softmax_cross_entropy_with_integer_labels as optax_ce
from sklearn._loss import loss as sk

from .frameworks import Function


@dataclass(frozen=True)
class Loss:
    """`torch` and `jax` take (prediction, target) and the weights, if any, and return the value."""

    function: str  # in libloss
    prediction: str  # how the data is drawn: see losses.draw
    target: str
    torch: Function
    jax: Function
    sklearn: Function | None = None
    options: dict[str, Any] = field(default_factory=dict)  # of libloss's function
    weights: str | None = None  # the option that takes them
    drop_in: Function | None = None  # (namespace, ...), for what libloss.torch has too
    hessian: Function | None = None  # (prediction, torch or jax.nn) -> the diagonal


def functional(name: str, **options: Any) -> dict[str, Any]:
    """The fields of a loss that torch.nn.functional has. Weights are its third argument."""

    def call(namespace: Any, *arrays: Any) -> Any:
        return getattr(namespace, name)(*arrays, **options)

    return {"torch": partial(call, F), "drop_in": call}


def mean(f: Function, **options: Any) -> Function:
    return lambda z, t: f(z, t, **options).mean()


def total(f: Function) -> Function:
    return lambda z, t: f(z, t).sum()


def weighted(f: Function) -> Function:
    return lambda z, t, w: (f(z, t) * w).sum() / w.sum()


def jax_pick(x: Any, label: Any) -> Any:
    return jnp.take_along_axis(x, label[:, None], 1)


def jax_smoothed(z: Any, label: Any) -> Any:
    return (optax_ce(z, label) + 0.1 * (jax_pick(z, label)[:, 0] - z.mean(1))).mean()


def jax_ignoring(z: Any, label: Any) -> Any:
    return weighted(optax_ce)(z, label, (label != 1).astype(z.dtype))


def torch_focal(z: Any, t: Any) -> Any:
    p = z.sigmoid()
    return (torch_bce(z, t) * (p * (1 - t) + (1 - p) * t) ** 2 * (0.25 * t + 0.75 * (1 - t))).mean()


def torch_log_cosh(z: Any, t: Any) -> Any:
    return (F.softplus(2 * (t - z), threshold=50) + (z - t)).mean() - 0.6931471805599453


def torch_distillation(z: Any, t: Any) -> Any:
    return F.kl_div(z.log_softmax(1), t.log_softmax(1), reduction="batchmean", log_target=True)


def variance(p: Any) -> Any:
    return p * (1 - p)


torch_bce = partial(F.binary_cross_entropy_with_logits, reduction="none")
torch_ce = partial(F.cross_entropy, reduction="none")
torch_mse = partial(F.mse_loss, reduction="none")

# fmt: off
MSE = Loss("mse", "normal", "normal", **functional("mse_loss"),
           jax=mean(optax.squared_error), sklearn=sk.HalfSquaredError)
BCE = Loss("binary_cross_entropy", "unit", "binary", **functional("binary_cross_entropy"),
           jax=lambda p, t: -(t * jnp.log(p) + (1 - t) * jnp.log(1 - p)).mean())
LOGITS = Loss("binary_cross_entropy_with_logits", "normal", "binary",
              **functional("binary_cross_entropy_with_logits"),
              jax=mean(optax_bce), sklearn=sk.HalfBinomialLoss)
SOFTMAX = Loss("softmax_cross_entropy", "normal", "labels", **functional("cross_entropy"),
               jax=mean(optax_ce), sklearn=sk.HalfMultinomialLoss)
POISSON = Loss("poisson", "normal", "positive", **functional("poisson_nll_loss"),
               jax=lambda z, t: (jnp.exp(z) - t * z).mean(), sklearn=sk.HalfPoissonLoss)

CORE = {
    "mse": MSE,
    "bce": BCE,
    "bce:soft_targets": replace(BCE, target="unit"),
    "bce_logits": LOGITS,
    "bce_logits:soft_targets": replace(LOGITS, target="unit"),
    "softmax_ce": SOFTMAX,
}

OTHERS = {
    "half_squared": Loss("half_squared_error", "normal", "normal",
                         lambda z, t: F.mse_loss(z, t) / 2, mean(optax.l2_loss),
                         sk.HalfSquaredError),
    "l1": Loss("l1", "normal", "normal", **functional("l1_loss"),
               jax=lambda z, t: jnp.abs(z - t).mean(), sklearn=sk.AbsoluteError),
    "huber": Loss("huber", "normal", "normal", **functional("huber_loss"),
                  jax=mean(optax.huber_loss), sklearn=partial(sk.HuberLoss, delta=1.0),
                  options={"delta": 1.0}),
    "log_cosh": Loss("log_cosh", "normal", "normal", torch_log_cosh, mean(optax.log_cosh)),
    "quantile": Loss("quantile", "normal", "normal",
                     lambda z, t: torch.maximum(0.9 * (t - z), 0.1 * (z - t)).mean(),
                     lambda z, t: jnp.maximum(0.9 * (t - z), 0.1 * (z - t)).mean(),
                     partial(sk.PinballLoss, quantile=0.9), {"level": 0.9}),
    "poisson": POISSON,
    "gamma": Loss("gamma", "normal", "positive", lambda z, t: (z + t * (-z).exp()).mean(),
                  lambda z, t: (z + t * jnp.exp(-z)).mean(), sk.HalfGammaLoss),
    "tweedie": Loss("tweedie", "normal", "positive",
                    lambda z, t: ((0.7 * z).exp() / 0.7 + t * (-0.3 * z).exp() / 0.3).mean(),
                    lambda z, t: (jnp.exp(0.7 * z) / 0.7 + t * jnp.exp(-0.3 * z) / 0.3).mean(),
                    partial(sk.HalfTweedieLoss, power=1.3), {"power": 1.3}),
    "hinge": Loss("hinge", "normal", "signs", lambda z, t: (1 - t * z).relu().mean(),
                  mean(optax.hinge_loss)),
    "squared_hinge": Loss("squared_hinge", "normal", "signs",
                          lambda z, t: (1 - t * z).relu().square().mean(),
                          lambda z, t: (optax.hinge_loss(z, t) ** 2).mean()),
    "focal": Loss("sigmoid_focal", "normal", "binary", torch_focal,
                  mean(optax.sigmoid_focal_loss, alpha=0.25),
                  options={"gamma": 2.0, "alpha": 0.25}),
    "sigmoid_mse": Loss("mse", "normal", "binary", lambda z, t: F.mse_loss(z.sigmoid(), t),
                        lambda z, t: ((jax.nn.sigmoid(z) - t) ** 2).mean(),
                        options={"activation": "sigmoid"}),
    "softmax_mse": Loss("mse", "normal", "simplex", lambda z, t: F.mse_loss(z.softmax(1), t),
                        lambda z, t: ((jax.nn.softmax(z) - t) ** 2).mean(),
                        options={"activation": "softmax"}),
    "softmax_bce": Loss("binary_cross_entropy", "unit", "simplex",
                        lambda z, t: F.binary_cross_entropy(z.softmax(1), t),
                        lambda z, t: BCE.jax(jax.nn.softmax(z), t),
                        options={"activation": "softmax"}),
    "cce": Loss("categorical_cross_entropy", "simplex", "simplex",
                lambda p, t: -(t * p.log()).sum() / len(p),
                lambda p, t: -(t * jnp.log(p)).sum() / len(p)),
    "nll": Loss("nll", "log_simplex", "labels", **functional("nll_loss"),
                jax=lambda z, t: -jax_pick(z, t).mean()),
    "kl": Loss("kl_divergence", "log_simplex", "simplex",
               **functional("kl_div", reduction="batchmean"), jax=mean(optax.kl_divergence)),
    "kl_logits": Loss("kl_divergence_with_logits", "normal", "normal", torch_distillation,
                      lambda z, t: optax.losses.kl_divergence_with_log_targets(
                          jax.nn.log_softmax(z), jax.nn.log_softmax(t)).mean()),
}

VALUE_ONLY, TERMS = {"grad": False}, {"reduction": "none"}
HESSIAN = {"hess": True, "reduction": "sum"}

OPTIONS = {
    "mse:weights": replace(MSE, weights="sample_weight", torch=weighted(torch_mse),
                           jax=weighted(optax.squared_error)),
    "mse:terms": replace(MSE, options=TERMS, torch=torch_mse, jax=optax.squared_error),
    "mse:value_only": replace(MSE, options=VALUE_ONLY),
    "bce_logits:weights": replace(LOGITS, weights="sample_weight", torch=weighted(torch_bce),
                                  jax=weighted(optax_bce)),
    "bce_logits:saturated": replace(LOGITS, prediction="saturated"),
    "bce_logits:terms": replace(LOGITS, options=TERMS, jax=optax_bce,
                                **functional("binary_cross_entropy_with_logits", **TERMS)),
    "bce_logits:value_only": replace(LOGITS, options=VALUE_ONLY),
    "bce_logits:hessian": replace(LOGITS, options=HESSIAN, torch=total(torch_bce),
                                  jax=total(optax_bce),
                                  hessian=lambda z, nn: variance(nn.sigmoid(z))),
    "softmax_ce:weights": replace(SOFTMAX, weights="sample_weight", torch=weighted(torch_ce),
                                  jax=weighted(optax_ce)),
    "softmax_ce:class_weights": replace(SOFTMAX, weights="class_weight", sklearn=None,
                                        jax=lambda z, t, w: weighted(optax_ce)(z, t, w[t])),
    "softmax_ce:smoothing": replace(SOFTMAX, options={"label_smoothing": 0.1}, sklearn=None,
                                    **functional("cross_entropy", label_smoothing=0.1),
                                    jax=jax_smoothed),
    "softmax_ce:ignored": replace(SOFTMAX, options={"ignore_index": 1}, sklearn=None,
                                  **functional("cross_entropy", ignore_index=1), jax=jax_ignoring),
    "softmax_ce:dense": replace(SOFTMAX, target="simplex", sklearn=None,
                                jax=mean(optax.softmax_cross_entropy)),
    "softmax_ce:saturated": replace(SOFTMAX, prediction="saturated"),
    "softmax_ce:terms": replace(SOFTMAX, options=TERMS, **functional("cross_entropy", **TERMS),
                                jax=optax_ce),
    "softmax_ce:value_only": replace(SOFTMAX, options=VALUE_ONLY),
    "softmax_ce:hessian": replace(SOFTMAX, options=HESSIAN, torch=total(torch_ce),
                                  jax=total(optax_ce),
                                  hessian=lambda z, nn: variance(nn.softmax(z, 1))),
    "softmax_ce:nchw": replace(SOFTMAX, options={"axis": 1}, sklearn=None,
                               jax=mean(optax_ce, axis=1)),
}
# fmt: on

LOSSES = CORE | OTHERS | OPTIONS
