"""CTC, Dice and the pairs in libloss.jax, against optax, plain formulas and the other fronts."""

from functools import partial

import numpy as np
import pytest
from jax_support import RUNTIME_ERRORS, J, jax, jnp
from reference import assert_close

import libloss

optax = pytest.importorskip("optax")

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(3, 4, 7, 5))
LABELS, SIGNS = RNG.integers(5, size=(4, 7)), RNG.choice([-1, 1], (4, 7))
TARGETS = np.array([[1, 1, 2], [3, 4, 3], [2, 0, 0], [0, 0, 0]])
LISTS = [[1, 1, 2], [3, 4, 3], [2], []]
FRAMES, LENGTHS = np.array([7, 5, 6, 2]), np.array([3, 3, 1, 0])
PADDED = np.arange(7) >= FRAMES[:, None], TARGETS, np.arange(3) >= LENGTHS[:, None]


def pulled_back(function, variables):
    """The result, and the gradients under an upstream gradient of mixed signs."""

    def both(*variables):
        result, pull = jax.vjp(function, *variables)
        mixed = np.cos(2 + np.arange(result.size)).reshape(result.shape)
        return result, *pull(jnp.asarray(mixed, result.dtype))

    return jax.jit(both)(*variables)


def assert_all_close(ours, theirs, tolerance=1e-11):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_close(a, b, tolerance)


def optax_ctc(z, frame_paddings=PADDED[0], targets=TARGETS, **options):
    return optax.ctc_loss(z, 1.0 * frame_paddings, targets, 1.0 * PADDED[2], **options)


def dice(p, t, axes=(0, 1), smooth=0):
    return (1 - (2 * (p * t).sum(axes) + smooth) / ((p + t).sum(axes) + smooth)).mean()


def gaussian(mean, target, variance):
    return (jnp.log(variance) + (mean - target) ** 2 / variance) / 2


def cosine(a, b):
    similarity = optax.cosine_similarity(a, b)
    return jnp.where(SIGNS > 0, 1 - similarity, jnp.maximum(similarity - 0.1, 0))


NONE = {"reduction": "none"}
LOGITS = {"from_logits": True, "batch_first": True}
CASES = {
    "ctc_loss": (lambda z: J.ctc_loss(z, *PADDED), optax_ctc, [A]),
    "ctc, frames first": (
        lambda z: J.ctc(jax.nn.log_softmax(z).swapaxes(0, 1), TARGETS, FRAMES, LENGTHS, **NONE),
        optax_ctc,
        [A],
    ),
    "ctc, a mean of lists": (
        lambda z: J.ctc(z, LISTS, [*FRAMES], **LOGITS),
        lambda z: (optax_ctc(z) / LENGTHS.clip(1)).mean(),
        [A],
    ),
    "ctc, lists that jit traces": (
        lambda z: jax.jit(partial(J.ctc, **LOGITS, **NONE))(z, LISTS, FRAMES),
        optax_ctc,
        [A],
    ),
    "ctc, concatenated": (
        lambda z: J.ctc(z, TARGETS[~PADDED[2]], FRAMES, LENGTHS, reduction="sum", **LOGITS),
        lambda z: optax_ctc(z).sum(),
        [A],
    ),
    "ctc, vmap of one sequence": (
        lambda z: jax.vmap(partial(J.ctc, **LOGITS, **NONE))(z, TARGETS, FRAMES, LENGTHS),
        optax_ctc,
        [A],
    ),
    "dice": (
        lambda z: J.dice(z, LABELS, ce_weight=jnp.array(0.5)),
        lambda z: (
            dice(jax.nn.softmax(z), np.eye(5)[LABELS])
            + optax.softmax_cross_entropy_with_integer_labels(z, LABELS).mean() / 2
        ),
        [A],
    ),
    "dice, per sample": (
        lambda z: J.dice(z, B > 0, "sigmoid", per_sample=True, smooth=1, axis=1),
        lambda z: dice(jax.nn.sigmoid(z), B > 0, 2, 1),
        [A],
    ),
    "dice, vmap of probabilities": (
        lambda p: jax.vmap(partial(J.dice, activation=None))(p, LABELS),
        lambda p: jax.vmap(partial(dice, axes=0))(p, np.eye(5)[LABELS]),
        [np.exp(-(A**2))],
    ),
    "gaussian": (partial(J.gaussian_nll, **NONE), gaussian, [A, B, np.exp(C)]),
    "gaussian, a variance for each row": (
        partial(J.gaussian_nll, **NONE),
        lambda m, t, v: gaussian(m, t, v[..., None]),
        [A, B, np.exp(C[..., 0])],
    ),
    "gaussian, a shared variance": (
        J.gaussian_nll,
        lambda *a: gaussian(*a).mean(),
        [A, B, np.exp(C[:1, :, :1])],
    ),
    "gaussian, columns and one variance": (
        lambda *a: J.gaussian_nll(*a, **NONE),
        lambda m, t, v: gaussian(m, t[:, 0], v),
        [A[0, 0], B[0, 0, :, None], 2.0],
    ),
    "cosine": (partial(J.cosine_embedding, target=SIGNS, margin=0.1, **NONE), cosine, [A, B]),
    "cosine, vmap": (
        jax.vmap(partial(J.cosine_embedding, axis=0)),
        lambda a, b: optax.cosine_distance(a, b, axis=1).mean(1),
        [A, B],
    ),
    "triplet": (
        partial(J.triplet_margin, axis=1, margin=np.array(0.5), **NONE),
        partial(optax.losses.triplet_margin_loss, axis=1, margin=0.5, eps=0),
        [A, B, C],
    ),
}


@pytest.mark.parametrize(("ours", "theirs", "variables"), CASES.values(), ids=CASES)
def test_against_optax_or_a_formula(ours, theirs, variables):
    with jax.enable_x64():
        expected = pulled_back(theirs, variables)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            assert_all_close(pulled_back(ours, variables), expected)


# The arguments, of which so many vary, and options.
CALLS = {
    "ctc": ([A, TARGETS, FRAMES, LENGTHS], 1, LOGITS | {"sample_weight": [1, 2, 0, 3]}),
    "dice": ([A, LABELS], 1, {"alpha": 0.3, "ignore_index": 2, "include_background": False}),
    "gaussian_nll": ([A, B, np.exp(C)], 1, {"eps": 0.5, "full": True, "divisor": 3}),
    "cosine_embedding": ([A, B, SIGNS], 2, {"reduction": "sum"}),
    "triplet_margin": ([A, B, C], 3, {"p": 3, "swap": True, "gradient_scale": 2}),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_numpy_gives_the_same_bits(name, dtype):
    arrays, count, options = CALLS[name]
    arrays = [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]
    value, *gradients = getattr(libloss, name)(*arrays, **options)
    ours = jax.value_and_grad(getattr(J, name), range(count))(*arrays, **options)
    assert_all_close(ours, [np.float32(value), *gradients[:count]], 0)
    assert {gradient.dtype for gradient in ours[1]} == {np.dtype(dtype)}


def test_pytorch_agrees():
    torch, T = pytest.importorskip("torch"), pytest.importorskip("libloss.torch")
    a, b, c = (x[0].astype(np.float32) for x in (A, B, np.exp(C)))
    for ours, theirs, arrays in [
        (J.ctc, T.ctc_loss, [-c, TARGETS[0], FRAMES[0], LENGTHS[0]]),
        (J.dice, T.dice_loss, [a, LABELS[0]]),
        (J.gaussian_nll, T.gaussian_nll_loss, [a, b, c]),
        (J.cosine_embedding, T.cosine_embedding_loss, [a, b, SIGNS[0]]),
        (J.triplet_margin, partial(T.triplet_margin_loss, eps=0), [a, b, c]),
    ]:
        first, *rest = map(torch.tensor, arrays)
        value = theirs(first.requires_grad_(), *rest)
        value.backward()
        expected = value.item(), first.grad.numpy()
        assert_all_close(jax.value_and_grad(ours)(*arrays), expected, 1e-6)


def test_ctc_loss_skips_padding_anywhere_as_optax_does():
    paddings = np.stack([PADDED[0], PADDED[0][:, ::-1], np.roll(PADDED[0], 3, 1)])
    shifted = (TARGETS - 1) % 5

    def ours(z, paddings):
        return J.ctc_loss(z, paddings, shifted, PADDED[2], blank_id=4)

    def each_and_mapped(f):
        def both(z):
            each = jax.lax.map(partial(f, z), paddings)
            return jnp.stack([each, jax.vmap(f, (None, 0))(z, paddings)])

        return pulled_back(both, [A])

    theirs = partial(optax_ctc, targets=shifted, blank_id=4)
    with jax.enable_x64():
        assert_all_close(each_and_mapped(ours), each_and_mapped(theirs))


def test_ctc_loss_skips_padded_labels_anywhere():
    logits, frames = A[:3], np.zeros(A[:3].shape[:2])
    labels, paddings = [[0, 1, 2], [1, 3, 2], [-1, 1, 2]], [[1, 0, 0], [0, 1, 0], [1, 0, 0]]
    last = np.array([[1, 2, 0]] * 3), np.array([[0.0, 0, 1]] * 3)
    with jax.enable_x64():
        assert_all_close(
            pulled_back(lambda z: J.ctc_loss(z, frames, labels, paddings), [logits]),
            pulled_back(lambda z: optax.ctc_loss(z, frames, *last), [logits]),
        )


@pytest.mark.parametrize(("zero_infinity", "loss"), [(False, np.inf), (True, 0)])
def test_a_sequence_that_is_too_short_has_no_gradient(zero_infinity, loss):
    rest = PADDED[0][:, :3], *PADDED[1:]
    function = partial(J.ctc_loss, zero_infinity=zero_infinity)
    terms, gradient = pulled_back(lambda z: function(z, *rest), [A[:, :3]])
    assert terms[0] == loss
    assert gradient.any((1, 2)).tolist() == [False, True, True, True]


MISTAKES = [
    (ValueError, "logit_paddings has shape", lambda: J.ctc_loss(A, FRAMES, *PADDED[1:])),
    (ValueError, "logits must have 3", lambda: J.ctc_loss(A[0], *PADDED)),
    (ValueError, "blank", lambda: J.ctc_loss(A, *PADDED, blank_id=5)),
    (ValueError, "input_lengths has shape", lambda: J.ctc(A, TARGETS, FRAMES[:2], **LOGITS)),
    (ValueError, "reduction", lambda: J.dice(A, LABELS, **NONE)),
    (ValueError, "second has shape", lambda: J.cosine_embedding(A, B[0])),
    (ValueError, "margin", lambda: J.triplet_margin(A, B, C, margin=-1)),
    (TypeError, "class_terms is no option", lambda: J.dice(A, LABELS, class_terms=True)),
    (TypeError, "variance.*None", lambda: J.gaussian_nll(A, B, None)),
    (
        RUNTIME_ERRORS,
        r"targets\[1, 1\] is 5",
        lambda: J.ctc(A, TARGETS + 1, **LOGITS).block_until_ready(),
    ),
    (NotImplementedError, "dice has no derivative by target", lambda: jax.grad(J.dice, 1)(A, B)),
    (
        NotImplementedError,
        "by margin",
        lambda: jax.grad(lambda m: J.triplet_margin(A, B, C, margin=m))(1.0),
    ),
    (NotImplementedError, "dice has no second", lambda: jax.hessian(J.dice)(A, LABELS)),
    (
        NotImplementedError,
        "ctc_loss has no second",
        lambda: jax.hessian(lambda z: J.ctc_loss(z, *PADDED).sum())(A),
    ),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_and_what_is_not_covered_raise(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()
