"""libloss.jax.linear_cross_entropy against optax, the unfused loss and the other fronts."""

from functools import partial

import numpy as np
import pytest
from jax_support import RUNTIME_ERRORS, J, jax, jnp
from reference import SOFTMAX_EXTRAS, assert_close

import libloss

optax = pytest.importorskip("optax")
head = J.linear_cross_entropy
MODEL = 0, 1, 3  # the positions of the input, the kernel and the bias


def draw(rng, rows=(3, 4), features=6, classes=5, dtype=np.float32):
    shapes = (*rows, features), (features, classes), (classes,)
    x, kernel, bias = (rng.normal(size=shape).astype(dtype) for shape in shapes)
    return x, kernel, rng.integers(classes, size=rows), bias


def by_optax(x, kernel, labels, bias):
    return optax.softmax_cross_entropy_with_integer_labels(x @ kernel + bias, labels)


def unfused(x, kernel, labels, bias, **options):
    return J.softmax_cross_entropy(x @ kernel + bias, labels, **options)


def pulled_back(function, arrays, upstream=None):
    """The result, and the model's gradients under an upstream gradient of mixed signs."""

    def both(x, kernel, labels, bias):
        result, pull = jax.vjp(lambda x, k, b: function(x, k, labels, b), x, kernel, bias)
        mixed = np.cos(2 + np.arange(result.size)).reshape(result.shape)
        return result, *pull(jnp.asarray(mixed if upstream is None else upstream, result.dtype))

    return jax.jit(both)(*arrays)


def assert_all_close(ours, theirs, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert_close(a, b, tolerance)


@pytest.mark.parametrize(("rows", "classes"), [((), 5), ((3, 4), 5), ((40,), 1100)])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_against_optax_on_both_class_axes(rng, rows, classes, reduction):
    arrays = draw(rng, rows, classes=classes, dtype=np.float64)
    reduce = jnp.mean if reduction == "mean" else jnp.asarray

    def tied(x, kernel, labels, bias):
        return head(x, kernel.T, labels, bias, class_axis=0, reduction=reduction)

    with jax.enable_x64():
        expected = pulled_back(lambda *a: reduce(by_optax(*a)), arrays)
        assert_all_close(pulled_back(partial(head, reduction=reduction), arrays), expected, 1e-12)
        assert_all_close(pulled_back(tied, arrays), expected, 1e-12)


def test_numpy_and_pytorch_agree(rng):
    x, kernel, labels, bias = arrays = draw(rng, (70,), 33, 1100)
    options = {"label_smoothing": 0.1, "ignore_index": int(labels[0]), **SOFTMAX_EXTRAS}
    ours = jax.value_and_grad(head, MODEL)(*arrays, **options)
    r = libloss.linear(x, kernel.T, labels, bias=bias, input_grad=True, blas=False, **options)
    expected = np.float32(r.value), r.grad_input, r.grad_weight.T, r.grad_bias
    assert_all_close(ours, expected, 0)

    torch = pytest.importorskip("torch")
    x, kernel, bias = model = [torch.tensor(arrays[i], requires_grad=True) for i in MODEL]
    function = pytest.importorskip("libloss.torch").linear_cross_entropy
    value = function(x, kernel.T, torch.tensor(labels), linear_bias=bias, **options)
    assert_all_close(ours, [value.item(), *(g.numpy() for g in torch.autograd.grad(value, model))])


WEIGHT = np.array([0, 1, 2.5, 0.5], np.float32)
OPTIONS = [
    {"label_smoothing": 0.1, "gradient_scale": 3, "reduction": "sum", **SOFTMAX_EXTRAS},
    {"ignore_index": 2, "class_weight": [1, 0, 3, 4, 5], "sample_weight": WEIGHT, "z_loss": 0.1},
    {"sample_weight": 2, "divisor": 7, "temperature": np.array(2.0)},
    {"entropy_weight": WEIGHT - 1, "sample_weight": WEIGHT[:, None], "reduction": "batchmean"},
    {"entropy_weight": WEIGHT - 1, "sample_weight": WEIGHT, "reduction": "none"},
    {"ignore_index": np.array(1), "class_weight": [1, 2, 3, 4, 5], "reduction": "none"},
    {"dense": True, "class_weight": [1, 2, 3, 4, 5]},
    {"sample_weight": 0 * WEIGHT, "entropy_weight": WEIGHT},
    {"sample_weight": 1e38 * WEIGHT},
    {"sample_weight": 1e12 * WEIGHT, "class_weight": [1e12] * 5, "entropy_weight": 1e24 * WEIGHT},
    {"sample_weight": np.full(4, 1.5e-38, np.float32), "ignore_index": 2**40},
    {"class_weight": np.full(5, 2e38, np.float32), "z_loss": 0.1},
]


@pytest.mark.parametrize("options", OPTIONS, ids=", ".join)
def test_options_mean_what_they_do_on_logits_alone_and_under_vmap(rng, options):
    x, kernel, labels, bias = draw(rng)
    options = dict(options)
    if options.pop("dense", False):
        labels = rng.random((*labels.shape, len(bias)), np.float32)

    def first_and_each(function):
        one = partial(function, **options)

        def both(x, kernel, labels, bias):
            each = jax.vmap(one, (0, None, 0, None))(x, kernel, labels, bias)
            return jnp.concatenate([one(x[0], kernel, labels[0], bias)[None], each])

        return pulled_back(both, (x, kernel, labels, bias))

    assert_all_close(first_and_each(head), first_and_each(unfused))


@pytest.mark.parametrize("varied", [(0,), (1,), (3,)])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_a_gradient_by_each_part_alone(rng, varied, reduction):
    arrays = draw(rng)
    ours = jax.grad(lambda *a: head(*a, reduction=reduction).sum(), varied)
    theirs = jax.grad(lambda *a: by_optax(*a).sum(), varied)
    assert_all_close(*jax.jit(lambda *a: (ours(*a), theirs(*a)))(*arrays))


@pytest.mark.parametrize("form", ["none", "vmap"])
def test_a_frozen_head_takes_one_pass(rng, form):
    x, kernel, labels, bias = draw(rng, classes=1100)
    labels[0, 1] = -1
    options = {"ignore_index": -1, "entropy_weight": WEIGHT - 1, "gradient_scale": 3}

    def step(function, x):
        def each(x, labels):
            reduction = "none" if form == "none" else "mean"
            return function(x, kernel, labels, bias, reduction=reduction, **options)

        result, pull = jax.vjp(lambda x: jax.vmap(each)(x, labels), x)
        return result, *pull(jnp.sin(np.arange(result.size)).reshape(result.shape))

    ours = jax.jit(partial(step, head))
    assert ours.lower(x).as_text().count('job = "linear"') == 1
    expected = jax.jit(partial(step, unfused))(x)
    x[0, 1] = np.nan
    assert_all_close(ours(x), expected)


@pytest.mark.parametrize("class_axis", [0, 1])
def test_bfloat16_gradients_of_many_tiles_need_no_wide_copy(rng, class_axis):
    x, kernel, labels, bias = draw(rng, (2100,), 8, 1100, jnp.bfloat16)
    expected = jax.grad(lambda *a: by_optax(*a).mean(), MODEL)(
        x.astype("f4"), kernel.astype("f4"), labels, bias.astype("f4")
    )
    turned = jnp.asarray if class_axis else jnp.transpose
    arrays = x, turned(kernel), labels, bias
    step = jax.jit(jax.grad(partial(head, class_axis=class_axis), MODEL)).lower(*arrays).compile()
    assert step.memory_analysis().temp_size_in_bytes < kernel.nbytes
    by_x, by_kernel, by_bias = step(*arrays)
    assert_all_close([by_x, turned(by_kernel), by_bias], expected, float(jnp.finfo(x.dtype).eps))


@pytest.mark.parametrize(
    "axes",
    [(0, None, 0, None), (None, None, 1, None), (None, 2, None, 0), (1, 0, 0, None)],
    ids=str,
)
def test_vmap_inside_and_outside_grad(rng, axes):
    examples = [draw(rng, (4,)) for _ in range(3)]
    arrays = [
        parts[0] if axis is None else np.stack(parts, axis)
        for parts, axis in zip(zip(*examples, strict=True), axes, strict=True)
    ]

    def both_orders(function):
        each = jax.vmap(jax.value_and_grad(function, MODEL), axes)
        return jax.jit(each)(*arrays), pulled_back(jax.vmap(function, axes), arrays)

    assert_all_close(both_orders(head), both_orders(lambda *a: by_optax(*a).mean()))


def test_nested_vmap_scan_checkpoint_and_jacobians(rng):
    arrays = draw(rng)
    rows = 0, None, 0, None

    def transformed(function):
        def scanned(x, kernel, labels, bias):
            step = jax.checkpoint(lambda pair: function(pair[0], kernel, pair[1], bias))
            return jax.lax.map(step, (x, labels))

        each = jax.vmap(jax.vmap(function, rows), rows)
        results = [pulled_back(f, arrays) for f in (each, scanned)]
        return results, jax.jit(jax.jacrev(each, 1))(*arrays)

    assert_all_close(transformed(head), transformed(lambda *a: by_optax(*a).mean()))


@pytest.mark.parametrize("form", ["mean", "none", "vmap"])
def test_the_program_holds_neither_the_logits_nor_a_gradient_for_each_example(form):
    rows, features, classes = 4096, 16, 8192
    shapes = ((rows, features), "f4"), ((features, classes), "f4"), ((rows,), "i4")
    each = jax.vmap(head, (0, None, 0)) if form == "vmap" else partial(head, reduction=form)
    step = jax.jit(jax.value_and_grad(lambda *a: each(*a).sum(), (0, 1)))
    compiled = step.lower(*(jax.ShapeDtypeStruct(*shape) for shape in shapes)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 2 * 4 * features * (rows + classes)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("types", ["bbb", "hhh", "fbf", "bfh"])
def test_narrow_and_mixed_types_under_strict_promotion(rng, types, reduction):
    x, kernel, labels, bias = draw(rng, (2, 20), 16, 1100)
    dtypes = [{"b": jnp.bfloat16, "h": jnp.float16, "f": jnp.float32}[letter] for letter in types]
    x, kernel, bias = (a.astype(t) for a, t in zip((x, kernel / 4, bias), dtypes, strict=True))
    mask = labels % 3 > 0

    def ours(x, kernel, labels, bias):
        one = partial(head, reduction=reduction, class_weight=np.ones(1100, int), ignore_index=-1)
        each = jax.vmap(lambda x, y, w: one(x, kernel, y, bias, sample_weight=w))
        return each(x, labels, mask) + one(x, kernel, labels, bias, sample_weight=mask)

    def theirs(*arrays):
        terms = by_optax(*arrays) * mask
        return (
            2 * terms
            if reduction == "none"
            else terms.sum(1) / mask.sum(1) + terms.sum() / mask.sum()
        )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        results = pulled_back(ours, (x, kernel, labels.astype(np.int16), bias))
    assert [r.dtype for r in results] == [np.float32, *dtypes]
    expected = pulled_back(theirs, (x.astype("f4"), kernel.astype("f4"), labels, bias.astype("f4")))
    assert_close(results[0], expected[0], 1e-5)
    assert_all_close(results[1:], expected[1:], 2 * float(max(jnp.finfo(t).eps for t in dtypes)))


def test_masked_rows_hide_nan_and_an_overflowed_upstream_shows(rng):
    x, *rest = draw(rng, (4,))
    upstream, terms = np.array([0, 1, -2, 3.0]), partial(head, reduction="none")
    expected = pulled_back(by_optax, (x, *rest), upstream)[1:]
    x[0] = np.nan
    assert_all_close(pulled_back(terms, (x, *rest), upstream)[1:], expected)

    upstream[1] = np.inf
    _, by_x, by_kernel, by_bias = pulled_back(terms, (x, *rest), upstream)
    assert np.isfinite(by_x).all(1).tolist() == [True, False, True, True]
    assert not np.isfinite(by_kernel).any()
    assert not np.isfinite(by_bias).any()


def test_padding_alone_and_empty_batches_give_zeros(rng):
    x, kernel, labels, bias = draw(rng)
    labels[0] = -1

    def counted(x, kernel, labels, bias):
        return head(x, kernel, labels, bias, ignore_index=-1, divisor=(labels >= 0).sum())

    each = jax.vmap(counted, (0, None, 0, None))
    for function, part in (counted, 0), (head, slice(0)), (each, slice(1)), (each, slice(0)):
        assert not any(
            r.any() for r in pulled_back(function, (x[part], kernel, labels[part], bias))
        )
    expected = [0, *by_optax(x[1:], kernel, labels[1:], bias).mean(1)]
    assert_close(each(x, kernel, labels, bias), expected, 1e-6)


def test_lists_columns_of_labels_and_no_jit(rng):
    x, kernel, labels, bias = draw(rng)
    expected = by_optax(x, kernel, labels, bias).mean()
    assert_close(head(x.tolist(), kernel, labels[..., None].astype("f4"), [*bias]), expected, 1e-6)
    assert head(x.astype(int), kernel.astype(int), labels, dtype=jnp.float16).dtype == jnp.float16
    with jax.disable_jit():
        assert_close(jax.value_and_grad(head)(x, kernel, labels, bias)[0], expected, 1e-6)


X, K, Y = np.ones((4, 2), np.float32), np.ones((2, 3), np.float32), np.zeros(4, np.int32)
MISTAKES = [
    (ValueError, r"kernel has shape \(3, 2\).*class_axis=0", lambda: head(X, K.T, Y)),
    (ValueError, r"labels has shape \(3,\)", lambda: head(X, K, Y[:3])),
    (ValueError, "bias has shape", lambda: head(X, K, Y, X[0])),
    (ValueError, "class_axis must", lambda: head(X, K, Y, class_axis=2)),
    (ValueError, "sample_weight", lambda: head(X, K, Y, sample_weight=X @ K)),
    (ValueError, "delta does not apply", lambda: head(X, K, Y, delta=1)),
    (TypeError, "axis does not apply", lambda: head(X, K, Y, axis=0)),
    (TypeError, r"shift .* labels\[..., 1:\]", lambda: head(X, K, Y, shift=1)),
    (TypeError, "l2 is no option", lambda: head(X, K, Y, l2=1)),
    (RUNTIME_ERRORS, r"\[0\] is 3", lambda: jax.grad(head)(X, K, Y + 3).block_until_ready()),
    (
        RUNTIME_ERRORS,
        "sample_weight.* is -1",
        lambda: jax.vmap(lambda w: head(X, K, Y, sample_weight=w))(-X.T).block_until_ready(),
    ),
    (NotImplementedError, "by target", lambda: jax.grad(head, 2)(X, K, X @ K)),
    (NotImplementedError, "by softcap", lambda: jax.grad(lambda c: head(X, K, Y, softcap=c))(1.0)),
    (
        NotImplementedError,
        "by sample_weight",
        lambda: jax.grad(lambda w: jax.vmap(lambda x: head(x, K, 0, sample_weight=w))(X)[0])(1.0),
    ),
    (NotImplementedError, "second derivative", lambda: jax.hessian(head)(X, K, Y)),
    (
        NotImplementedError,
        "no second",
        lambda: jax.jacrev(jax.jacrev(partial(head, reduction="none")))(X, K, Y),
    ),
    (TypeError, "forward-mode", lambda: jax.jacfwd(head)(X, K, Y)),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_and_what_is_not_covered_raise(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()
