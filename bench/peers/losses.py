"""The cells of losses: through NumPy against all peers, and libloss.torch against PyTorch."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np
import torch

import libloss

from .definitions import LOSSES, OPTIONS, OTHERS, Loss
from .frameworks import (
    autodiff_peers,
    compiled,
    jax_call,
    tensors,
    torch_backward,
    torch_call,
    with_gradients,
)
from .timing import Cell, Contender


def draw(rng: np.random.Generator, kind: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    if kind == "labels":
        return rng.integers(shape[1], size=shape[:1] + shape[2:])
    if kind == "normal":
        return np.asarray(2 * rng.standard_normal(shape, dtype))
    u = 0.001 + 0.998 * rng.random(shape, dtype)
    forms: dict[str, Callable[[], Any]] = {
        "unit": lambda: u,
        "binary": u.round,
        "signs": lambda: 2 * u.round() - 1,
        "positive": lambda: 4 * u,
        "saturated": lambda: 220 * (u - 0.5),  # their exponentials are often subnormal in float32
        "simplex": lambda: u / u.sum(1, keepdims=True),
        "log_simplex": lambda: np.log(u / u.sum(1, keepdims=True)),
    }
    return np.asarray(forms[kind]())


def make_arrays(loss: Loss, shape: tuple[int, ...], dtype: str) -> list[np.ndarray]:
    """The prediction, the target and the weights, if any."""
    rng = np.random.default_rng(0)
    arrays = [draw(rng, kind, shape, dtype) for kind in (loss.prediction, loss.target)]
    if loss.weights:
        arrays.append(draw(rng, "positive", (shape[loss.weights == "class_weight"],), dtype))
    return arrays


def sklearn_peer(loss: Loss, arrays: list[np.ndarray], threads: int) -> Contender:
    """scikit-learn writes into buffers that are ready, and is spared scaling its gradient."""
    assert loss.sklearn
    z, t, w = arrays[0], arrays[1].astype(arrays[0].dtype), (*arrays, None)[2]
    base = loss.sklearn(n_classes=z.shape[1]) if z.ndim > 1 else loss.sklearn()
    terms, gradient, hessian = np.empty_like(t), np.empty_like(z), np.empty_like(z)
    factor = 2 if loss.function == "mse" else 1  # it has only the half squared error
    scale = factor / (len(t) if w is None else w.sum())
    if loss.hessian:  # it gives no value with its Hessian
        run = partial(base.gradient_hessian, t, z, w, gradient, hessian, threads)
        return Contender(run, lambda r: (None, *r))
    if "grad" in loss.options:
        return Contender(lambda: base.loss(t, z, w, terms, threads).sum(), lambda r: [r * scale])
    run = partial(base.loss_gradient, t, z, w, terms, gradient, threads)
    if "reduction" in loss.options:
        return Contender(run, lambda r: [factor * x for x in r])
    return Contender(lambda: run()[0].sum(), lambda r: (r * scale, gradient * scale))


def stream(arrays: list[np.ndarray], threads: int) -> Contender:
    """A loop that reads the prediction and any dense target, and writes a gradient."""
    z, t = arrays[:2]
    operands = [z, t if t.shape == z.shape else z, np.empty_like(z)]
    if threads == 1:
        return Contender(partial(np.subtract, *operands), None)
    a, b, out = tensors(operands)
    return Contender(partial(torch.subtract, a, b, out=out), None)


def autodiff(loss: Loss, arrays: list[np.ndarray]) -> dict[str, Contender]:
    if "grad" in loss.options:
        return {
            "torch": torch_call(lambda *a: (loss.torch(*a),), arrays),
            "compiled": torch_call(compiled(lambda *a: (loss.torch(*a),)), arrays),
            "jax": jax_call(lambda *a: (loss.jax(*a),), arrays),
        }
    if hessian := loss.hessian:  # in closed form, which is cheaper than a second derivative
        eager = torch_backward(loss.torch, arrays)
        in_torch = with_gradients(torch.func.grad, loss.torch)
        in_jax = with_gradients(jax.grad, loss.jax)
        return {
            "torch": torch_call(lambda z, _: (*eager.run(), hessian(z, torch)), arrays),
            "compiled": torch_call(
                compiled(lambda z, t: (*in_torch(z, t), hessian(z, torch))), arrays
            ),
            "jax": jax_call(lambda z, t: (*in_jax(z, t), hessian(z, jax.nn)), arrays),
        }
    return autodiff_peers(loss.torch, loss.jax, arrays)


def through_numpy(cell: Cell) -> dict[str, Contender]:
    loss = LOSSES[cell.name]
    arrays = make_arrays(loss, cell.shape, cell.dtype)
    options = loss.options | ({loss.weights: arrays[2]} if loss.weights else {})
    ours = Contender(
        partial(getattr(libloss, loss.function), *arrays[:2], **options),
        lambda r: [x for x in (r.value, r.grad, r.hess) if x is not None],
    )
    contenders = {"libloss": ours} | autodiff(loss, arrays)
    if loss.sklearn:
        contenders["sklearn"] = sklearn_peer(loss, arrays, cell.threads)
    if cell.group == "core" and prod(cell.shape) >= 65536:
        contenders["stream"] = stream(arrays, cell.threads)
    return contenders


def through_torch(cell: Cell) -> dict[str, Contender]:
    loss = LOSSES[cell.name]
    assert loss.drop_in
    arrays = tensors(make_arrays(loss, cell.shape, cell.dtype.replace("bfloat16", "float32")))
    arrays = [a.to(getattr(torch, cell.dtype)) if a.is_floating_point() else a for a in arrays]
    drop_in = partial(loss.drop_in, importlib.import_module("libloss.torch"))
    return {
        "libloss": torch_backward(drop_in, arrays),
        "torch": torch_backward(loss.torch, arrays),
        "compiled": torch_backward(compiled(lambda *a: loss.torch(*a)), arrays),
    }


F32, F64, BF16 = "float32", "float64", "bfloat16"
QUICK = True
SMALL, ODD, HUGE = (65536,), (1000003,), (1 << 24,)
NARROW, WIDE, VOCABULARY, IMAGES = (65536, 10), (256, 1000), (256, 50257), (8, 21, 64, 64)

# Each is (dtype, shape, threads) and, if quick mode has it, QUICK.
Size = tuple[Any, ...]
ELEMENT_SIZES: list[Size] = [
    *[(F32, (32,), 1), (F32, (4099,), 1), (F32, SMALL, 1, QUICK), (F32, HUGE, 1)],
    *[(F64, (32,), 1), (F64, SMALL, 1), (F64, (1 << 23,), 1)],
    *[(F32, ODD, 2), (F32, HUGE, 2), (F64, ODD, 2, QUICK)],
]
SOFTMAX_SIZES: list[Size] = [
    *[(F32, (4, 10), 1, QUICK), (F32, (65536, 2), 1), (F32, NARROW, 1, QUICK)],
    *[(F32, (10007, 33), 1), (F32, (1 << 20, 10), 1), (F32, (4096, 100), 1)],
    *[(F32, WIDE, 1, QUICK), (F32, VOCABULARY, 1)],
    *[(F64, NARROW, 1), (F64, WIDE, 1), (F64, (128, 50257), 1)],
    *[(F32, NARROW, 2), (F32, VOCABULARY, 2, QUICK), (F64, (20011, 7), 2)],
]
DROP_IN_SIZES: dict[str, list[Size]] = {
    "mse": [(F32, (32,), 1, QUICK), (F32, SMALL, 1), (F32, HUGE, 2), (BF16, ODD, 1)],
    "bce": [(F32, SMALL, 1), (F64, ODD, 2)],
    "bce_logits": [(F32, (32,), 1), (F32, SMALL, 1, QUICK), (F32, ODD, 2), (BF16, ODD, 1)],
    "softmax_ce": [
        *[(F32, (32, 10), 1), (F32, NARROW, 1, QUICK), (F32, WIDE, 1), (F64, NARROW, 2)],
        *[(F32, VOCABULARY, 2), (BF16, VOCABULARY, 2)],
    ],
    "softmax_ce:smoothing": [(F32, WIDE, 1)],
    "softmax_ce:class_weights": [(F32, NARROW, 1)],
    "softmax_ce:terms": [(F32, WIDE, 1)],
    "softmax_ce:nchw": [(F32, IMAGES, 2)],
    "l1": [(F32, ODD, 1)],
    "huber": [(F32, ODD, 1)],
    "poisson": [(F32, ODD, 1)],
    "nll": [(F32, (32, 10), 1), (F32, NARROW, 1)],
    "kl": [(F32, WIDE, 1)],
}
QUICK_OTHERS = {"huber", "poisson", "bce_logits:weights", "softmax_ce:smoothing"}


def other_sizes(name: str) -> list[Size]:
    loss, quick = LOSSES[name], name in QUICK_OTHERS
    if name.endswith("nchw"):
        return [(F32, IMAGES, 1), (F64, IMAGES, 2)]
    if loss.target in ("labels", "simplex") or name == "kl_logits":
        second = (F32, WIDE, 1) if name in OPTIONS else (F64, (1009, 997), 2)
        return [(F32, NARROW, 1, quick), second]
    return [(F32, SMALL, 1, quick)] + [(F64, ODD, 2)] * (name in OTHERS or "hessian" in name)


def cells() -> Iterator[Cell]:
    core = dict.fromkeys(("mse", "bce", "bce_logits"), ELEMENT_SIZES)
    for group, contenders, sizes in (
        ("core", through_numpy, core | {"softmax_ce": SOFTMAX_SIZES}),
        ("other", through_numpy, {name: other_sizes(name) for name in OTHERS | OPTIONS}),
        ("torch", through_torch, DROP_IN_SIZES),
    ):
        for name in sizes:
            for dtype, shape, threads, *quick in sizes[name]:
                yield Cell(group, name, dtype, shape, threads, contenders, *quick)
