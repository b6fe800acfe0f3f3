"""What the PyTorch tests share. Importing it skips a test module where PyTorch is missing."""

import io

import pytest
from support import run_program as run_program

torch = pytest.importorskip("torch")
F = torch.nn.functional

REDUCTIONS = ["mean", "sum", "none"]
ELEMENTWISE = [
    "mse_loss",
    "l1_loss",
    "huber_loss",
    "smooth_l1_loss",
    "poisson_nll_loss",
    "kl_div",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
]
LOSSES = [*ELEMENTWISE, "nll_loss", "cross_entropy"]
RELATIVE_ERROR = {
    torch.float64: 1e-12,
    torch.float32: 3e-6,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
}


def normal(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def uniform(*shape, dtype=torch.float64, seed=1):
    return (0.02 + 0.96 * torch.rand(shape, generator=torch.Generator().manual_seed(seed))).to(
        dtype
    )


def labels(classes, *shape):
    """With every fourth one ignored."""
    drawn = torch.randint(classes, shape, generator=torch.Generator().manual_seed(2))
    drawn.view(-1)[3::4] = -100
    return drawn


def batch(name, shape=(9, 5), dtype=torch.float64):
    """A valid input and target for a loss."""
    if name == "binary_cross_entropy":
        return uniform(*shape, dtype=dtype, seed=3), uniform(*shape, dtype=dtype)
    if name in ELEMENTWISE:
        return normal(*shape, dtype=dtype), uniform(*shape, dtype=dtype)
    return normal(*shape, dtype=dtype), labels(shape[1], shape[0], *shape[2:])


def linear_layer(rows, features, classes, dtype=torch.float64, seed=0):
    """An input of shape (*rows, features), a weight and a bias."""
    x = normal(*rows if isinstance(rows, tuple) else [rows], features, dtype=dtype, seed=seed)
    w = normal(classes, features, seed=seed + 5) / features**0.5
    return x, w.to(dtype), normal(classes, dtype=dtype, seed=seed + 6)


def reduced(terms, reduction, weight=None):
    weight = torch.ones_like(terms) if weight is None else weight
    total = (terms := terms * weight).sum()
    return {"none": terms, "sum": total, "mean": total / weight.sum()}[reduction]


def kl(p, q, dim=-1):
    return (p * (p / q).log()).sum(dim)


def js(q, p, beta, dim=-1):
    m = beta * p + (1 - beta) * q
    return beta * kl(p, m, dim) + (1 - beta) * kl(q, m, dim)


def on_logits(ctc_loss):
    return lambda z, *rest, **options: ctc_loss(z.log_softmax(-1), *rest, **options)


def reloaded(value, **options):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **options)


def ran_on_libloss(loss):
    return loss.grad_fn.name() == "LibLossBackward"


def widen(value):
    return value.double() if torch.is_tensor(value) and value.is_floating_point() else value


def assert_near(actual, expected, error):
    """Within `error` of the largest expected magnitude."""
    scale = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=error, atol=error * scale, equal_nan=True
    )


def compare(ours, reference, *arguments, variables=1, covered=True, error=None, **options):
    """The value and, under a random upstream gradient, the first arguments' gradients agree with
    those of the reference in double, and no argument changes."""
    leaves = [a.detach().requires_grad_() for a in arguments[:variables]]
    wide = [a.detach().double().requires_grad_() for a in arguments[:variables]]
    rest = arguments[variables:]
    before = [a.clone() for a in arguments]

    loss = ours(*leaves, *rest, **options)
    expected = reference(*wide, *map(widen, rest), **{k: widen(v) for k, v in options.items()})
    assert covered is None or ran_on_libloss(loss) == covered
    error = error or RELATIVE_ERROR[arguments[0].dtype]
    assert_near(loss, expected, error)

    upstream = normal(*loss.shape, dtype=loss.dtype, seed=4)
    loss.backward(upstream)
    expected.backward(upstream.double())
    for leaf, twin in zip(leaves, wide, strict=True):
        assert_near(leaf.grad, twin.grad, error)
    torch.testing.assert_close(arguments, before, rtol=0, atol=0, equal_nan=True)
    return loss
