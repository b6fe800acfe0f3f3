"""The cells of losses: through NumPy against all peers, and libloss.torch against PyTorch."""

import importlib
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import jax
import numpy as np
import torch

import libloss

from .definitions import CORE, LOSSES, OPTIONS, OTHERS, Loss
from .frameworks import (
    autodiff_peers,
    compiled,
    jax_call,
    tensors,
    torch_backward,
    torch_call,
    with_gradients,
)
from .sections import Cell, Contender, Record, Section, Target, each, mean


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
        return Contender(partial(np.subtract, *operands), None, peer=False)
    a, b, out = tensors(operands)
    return Contender(partial(torch.subtract, a, b, out=out), None, peer=False)


def autodiff(loss: Loss, arrays: list[np.ndarray]) -> dict[str, Contender]:
    if "grad" in loss.options:
        return {
            "PyTorch": torch_call(lambda *a: (loss.torch(*a),), arrays),
            "torch.compile": torch_call(compiled(lambda *a: (loss.torch(*a),)), arrays),
            "JAX": jax_call(lambda *a: (loss.jax(*a),), arrays),
        }
    if hessian := loss.hessian:  # in closed form, which is cheaper than a second derivative
        eager = torch_backward(loss.torch, arrays)
        in_torch = with_gradients(torch.func.grad, loss.torch)
        in_jax = with_gradients(jax.grad, loss.jax)
        return {
            "PyTorch": torch_call(lambda z, _: (*eager.run(), hessian(z, torch)), arrays),
            "torch.compile": torch_call(
                compiled(lambda z, t: (*in_torch(z, t), hessian(z, torch))), arrays
            ),
            "JAX": jax_call(lambda z, t: (*in_jax(z, t), hessian(z, jax.nn)), arrays),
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
        contenders["scikit-learn"] = sklearn_peer(loss, arrays, cell.threads)
    if cell.name in CORE and prod(cell.shape) >= LARGE:
        contenders["streaming"] = stream(arrays, cell.threads)
    return contenders


def through_torch(cell: Cell) -> dict[str, Contender]:
    loss = LOSSES[cell.name]
    assert loss.drop_in
    arrays = tensors(make_arrays(loss, cell.shape, cell.dtype.replace("bfloat16", "float32")))
    arrays = [a.to(getattr(torch, cell.dtype)) if a.is_floating_point() else a for a in arrays]
    drop_in = partial(loss.drop_in, importlib.import_module("libloss.torch"))
    return {
        "libloss": torch_backward(drop_in, arrays),
        "PyTorch": torch_backward(loss.torch, arrays),
        "torch.compile": torch_backward(compiled(lambda *a: loss.torch(*a)), arrays),
    }


def learned_temperature(cell: Cell) -> dict[str, Contender]:
    z, label = make_arrays(LOSSES["softmax_ce"], cell.shape, cell.dtype)
    arrays = (z, np.array(0.7, cell.dtype), label)
    ours = importlib.import_module("libloss.torch").cross_entropy

    def in_torch(z: Any, temperature: Any, label: Any) -> Any:
        return torch.nn.functional.cross_entropy(z / temperature, label)

    return {
        "libloss": torch_backward(lambda z, s, t: ours(z, t, temperature=s), arrays, 2),
        "PyTorch": torch_backward(in_torch, arrays, 2),
        "torch.compile": torch_backward(compiled(in_torch), arrays, 2),
    }


F32, F64, BF16 = "float32", "float64", "bfloat16"
LARGE = 65536  # elements
SMALL, ODD, HUGE = (LARGE,), (1000003,), (1 << 24,)
NARROW, WIDE, VOCABULARY, IMAGES = (65536, 10), (256, 1000), (256, 50257), (8, 21, 64, 64)

# Each is (dtype, shape, threads) and, if it is in the sample for --quick and AVX2, SAMPLED.
Size = tuple[Any, ...]
SAMPLED = True
ELEMENT_SIZES: list[Size] = [
    *[(F32, (32,), 1), (F32, (4099,), 1), (F32, SMALL, 1, SAMPLED), (F32, HUGE, 1)],
    *[(F64, SMALL, 1), (F32, ODD, 2), (F64, (1 << 23,), 2)],
]
SOFTMAX_SIZES: list[Size] = [
    *[(F32, (4, 10), 1, SAMPLED), (F32, (65536, 2), 1), (F32, NARROW, 1, SAMPLED)],
    *[(F32, (10007, 33), 1), (F32, (1 << 20, 10), 1), (F32, (4096, 100), 1, SAMPLED)],
    *[(F32, WIDE, 1, SAMPLED), (F32, VOCABULARY, 1), (F64, NARROW, 1), (F64, WIDE, 1)],
    *[(F32, VOCABULARY, 2), (F64, (20011, 7), 2)],
]
DROP_IN_SIZES: dict[str, list[Size]] = {
    "mse": [(F32, (32,), 1, SAMPLED), (F32, SMALL, 1), (F32, HUGE, 2), (BF16, ODD, 1)],
    "bce": [(F32, SMALL, 1), (F64, ODD, 2)],
    "bce_logits": [(F32, (32,), 1), (F32, SMALL, 1, SAMPLED), (BF16, ODD, 1)],
    "softmax_ce": [
        *[(F32, (32, 10), 1), (F32, NARROW, 1, SAMPLED), (F32, WIDE, 1, SAMPLED)],
        *[(F32, VOCABULARY, 2), (BF16, VOCABULARY, 2)],
    ],
    "softmax_ce:smoothing": [(F32, WIDE, 1)],
    "softmax_ce:class_weights": [(F32, NARROW, 1)],
    "softmax_ce:nchw": [(F32, IMAGES, 2)],
    "l1": [(F32, ODD, 1)],
    "huber": [(F32, ODD, 1)],
    "poisson": [(F32, ODD, 1)],
    "nll": [(F32, (32, 10), 1), (F32, NARROW, 1)],
    "kl": [(F32, WIDE, 1)],
}
SAMPLED_OTHERS = {"huber", "poisson", "focal", "kl_logits", "softmax_mse", "bce_logits:weights"}


def numpy_sizes(name: str) -> list[Size]:
    loss, sampled = LOSSES[name], name in SAMPLED_OTHERS
    if name in CORE:
        sizes = SOFTMAX_SIZES if loss.target == "labels" else ELEMENT_SIZES
        return [s for s in sizes if ":" not in name or prod(s[1]) >= LARGE]
    if name.endswith("nchw"):
        return [(F32, IMAGES, 1)]
    if loss.target in ("labels", "simplex") or name == "kl_logits":
        second = (F32, WIDE, 1) if name in OPTIONS else (F64, (1009, 997), 2)
        return [(F32, NARROW, 1, sampled), second]
    return [(F32, SMALL, 1, sampled)] + [(F64, ODD, 2)] * (name in OTHERS)


def make_cells(sizes: dict[str, list[Size]], contenders: Any, large: bool) -> list[Cell]:
    return [
        Cell(name, dtype, shape, threads, contenders, quick=any(sampled), avx2=any(sampled))
        for name in sizes
        for dtype, shape, threads, *sampled in sizes[name]
        if (prod(shape) >= LARGE) == large
    ]


def numpy_cells(losses: dict[str, Loss], large: bool) -> list[Cell]:
    return make_cells({name: numpy_sizes(name) for name in losses}, through_numpy, large)


def softmax_over_jax(r: Record) -> float | None:
    return r.ratio("JAX") if r.name == "softmax_ce" else None


ALL_PEERS = "PyTorch, JAX, scikit-learn"
BOTH_TORCHES = "PyTorch, eager and compiled"

SECTIONS = [
    Section(
        "torch",
        "libloss.torch, from 65,536 elements",
        BOTH_TORCHES,
        make_cells(DROP_IN_SIZES, through_torch, large=True),
        order=40,
    ),
    Section(
        "temperature",
        "libloss.torch, a learned temperature",
        BOTH_TORCHES,
        [
            Cell("softmax_ce", F32, shape, threads, learned_temperature)
            for shape, threads in ((NARROW, 1), (WIDE, 1), (VOCABULARY, 2))
        ],
        [each(1)],
        order=41,
    ),
    Section(
        "torch_small",
        "libloss.torch, small tensors",
        BOTH_TORCHES,
        make_cells(DROP_IN_SIZES, through_torch, large=False),
        order=42,
    ),
    Section(
        "core",
        "NumPy: MSE and cross-entropies, from 65,536 elements",
        ALL_PEERS,
        numpy_cells(CORE, large=True),
        [mean(3.5), Target("softmax, every width: 1.7× JAX", softmax_over_jax, 1.7)],
        "Streaming is one subtraction over the same arrays, into a ready buffer.",
        order=70,
    ),
    Section(
        "other",
        "NumPy: other losses and options, from 65,536 elements",
        ALL_PEERS,
        numpy_cells(OTHERS | OPTIONS, large=True),
        [
            mean(2.8),
            each(
                1.3, "MSE and BCE of a softmax", lambda r: r.name in ("softmax_mse", "softmax_bce")
            ),
        ],
        order=71,
    ),
    Section("small", "NumPy: small arrays", ALL_PEERS, numpy_cells(CORE, large=False), order=72),
]
