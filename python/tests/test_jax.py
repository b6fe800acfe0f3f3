"""libloss.jax against the textbook definitions and the NumPy API, under each transformation."""

import re
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import reference
from jax_support import RUNTIME_ERRORS, J, jax, jnp
from layouts import assert_in_c, same_members
from reference import assert_close
from support import ROOT, run_program

import libloss

CE = J.softmax_cross_entropy
NAMED = [name for name, loss in libloss._core.catalogue.items() if "unnamed" not in loss.traits]
MANUAL = ROOT / "docs/jax.md"
UNOPTIMISED = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # as jax_support.py has it for this process


@pytest.fixture
def z(rng):
    return rng.normal(size=(6, 4, 5)).astype(np.float32)


@pytest.fixture
def labels(rng, z):
    return rng.integers(5, size=z.shape[:-1])


def test_every_loss_of_the_catalogue_is_there():
    assert set(J.__all__) >= set(NAMED) >= set(reference.TERMS)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_loss_gives_numpys_bits_and_meets_its_definition(rng, dtype):
    z, t = rng.uniform(0.1, 0.9, (2, 4, 3)).astype(dtype)

    def targets(name):
        traits = libloss._core.catalogue[name].traits
        given = t.argmax(1) if "labels_only" in traits else reference.valid_target(name, t)
        return () if "targetless" in traits else (given,)

    def mean(name, z):
        return reference.terms(name, z, *targets(name)).mean()

    with jax.enable_x64(dtype is np.float64):
        results = jax.jit(
            lambda z: {n: jax.value_and_grad(getattr(J, n))(z, *targets(n)) for n in NAMED}
        )(z)
    for name, (value, gradient) in jax.device_get(results).items():
        expected = getattr(libloss, name)(z, *targets(name))
        assert value == dtype(expected.value)
        assert (gradient == expected.grad).all()
        if dtype is np.float64 and name in reference.TERMS:
            assert_close(value, mean(name, z))
            assert_close(gradient, reference.gradient(partial(mean, name), z))


OPTIONS = [
    {**reference.SOFTMAX_EXTRAS, "label_smoothing": np.float32(0.1)},
    {"ignore_index": 2, "class_weight": [1, 2, 3, 4, 5], "reduction": "sum", "divisor": None},
    {"sample_weight": np.arange(24.0).reshape(6, 4), "divisor": 7, "gradient_scale": 3},
    {"sample_weight": 2, "reduction": "batchmean", "labels": True},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("dtype", [np.int32, np.int8, np.float32])
def test_options_and_labels_give_numpys_bits(z, labels, options, dtype):
    expected = libloss.softmax_cross_entropy(z, labels, **options)
    value, gradient = jax.value_and_grad(CE)(z, jnp.asarray(labels, dtype), **options)
    assert value == np.float32(expected.value)
    assert (gradient == expected.grad).all()


def test_options_may_be_traced(z, labels):
    options = {"temperature": 2.0, "divisor": 7, "ignore_index": 1, "label_smoothing": 0.25}
    expected = libloss.softmax_cross_entropy(z, labels, **options).grad
    assert (jax.jit(jax.grad(CE))(z, labels, **options) == expected).all()
    for level in 0.25, np.linspace(0, 1, 5, dtype=np.float32):
        expected = libloss.quantile(z, -z, level=level).value
        assert_close(jax.jit(J.quantile)(z, -z, level=level), expected, 1e-6)


def test_terms_take_their_own_upstream_and_masks_hide_nan(z, labels, rng):
    weight = rng.normal(size=labels.shape).astype(np.float32)
    z[0, 0], weight[0, 0] = np.nan, 0
    expected = libloss.softmax_cross_entropy(z, labels, sample_weight=weight, reduction="sum").grad
    moved = np.moveaxis(z, -1, 1)
    terms, pull = jax.vjp(lambda z: CE(z, labels, axis=1, reduction="none"), moved)
    assert terms.shape == labels.shape
    assert_close(np.moveaxis(pull(weight)[0], 1, -1), expected, 1e-6)


def test_a_residual_has_a_gradient_by_its_target():
    by_z, by_t = jax.grad(J.huber, (0, 1))(jnp.array([0.5, 3.0]), jnp.zeros((2, 1)))
    assert (by_z.tolist(), by_t.tolist()) == ([0.25, 0.5], [[-0.25], [-0.5]])


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_16_bits_give_a_float32_value_and_keep_a_scaled_gradient(dtype):
    z = jnp.full(1 << 16, 2.0**-12, dtype)
    value, gradient = jax.value_and_grad(lambda z: 2.0**14 * J.mse(z, jnp.zeros_like(z)))(z)
    assert (value.dtype, gradient.dtype) == (np.float32, dtype)
    assert (value, gradient[0]) == (2.0**-10, 2.0**-13)
    assert J.mse(z, z, dtype=dtype).dtype == dtype


@pytest.mark.parametrize(
    "options", [{}, {"reduction": "none"}, {"reduction": "sum", "axis": -1}, {"ignore_index": 1}]
)
def test_vmap_gives_each_example_its_own_loss(z, labels, options):

    def both(z, label):
        return jax.value_and_grad(lambda z: CE(z, label, **options).sum())(z)

    each = [libloss.softmax_cross_entropy(*pair, **options) for pair in zip(z, labels, strict=True)]
    values, gradients = jax.vmap(both)(z, labels)
    assert_close(values, [np.sum(r.value) for r in each], 1e-6)
    assert_close(gradients, [r.grad for r in each], 1e-6)
    outside = jax.grad(lambda z: jax.vmap(partial(CE, **options))(z, labels).sum())(z)
    assert_close(outside, gradients, 1e-6)

    # Nested, with the labels shared by the outer one and the logits by the inner one.
    table = jax.vmap(jax.vmap(partial(CE, **options), (None, 0)), (0, None))(z, labels)
    expected = [[libloss.softmax_cross_entropy(a, b, **options).value for b in labels] for a in z]
    assert_close(table, expected, 1e-6)


def test_vmap_over_scalars_and_options(rng):
    z, t = rng.normal(size=(2, 3000)).astype(np.float32)
    assert_close(jax.vmap(jax.grad(J.mse))(z, t), 2 * (z - t), 1e-6)
    delta = np.abs(z) + 0.1
    values = jax.vmap(lambda t, delta: J.huber(0.0, t, delta=delta))(t, delta)
    assert_close(values, reference.huber(0, t, delta), 1e-6)
    assert jax.vmap(partial(J.mse, divisor=2))(z[:0], t[:0]).shape == (0,)


def test_large_calls_side_by_side_give_numpys_bits(rng):
    z, labels = rng.normal(size=(4, 3000, 100)).astype(np.float32), rng.integers(100, size=3000)
    results = jax.jit(lambda z: [jax.value_and_grad(CE)(part, labels) for part in z])(z)
    for part, (value, gradient) in zip(z, results, strict=True):
        expected = libloss.softmax_cross_entropy(part, labels, threads=1)
        assert value == np.float32(expected.value)
        assert (gradient == expected.grad).all()


def test_scan_checkpoint_and_empty_batches(z, labels):

    def total(z):
        step = jax.checkpoint(lambda c, pair: (c + CE(*pair, reduction="sum"), None))
        return jax.lax.scan(step, 0.0, (z, labels.astype(np.float32)))[0]

    expected = libloss.softmax_cross_entropy(z, labels, reduction="sum").grad
    assert_close(jax.grad(total)(z), expected, 1e-6)
    assert jax.value_and_grad(CE)(z[:0], labels[:0])[0] == 0


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_strict_promotion_changes_nothing(z, labels, dtype):
    mask = labels > 0
    z, labels = jnp.asarray(z, dtype), jnp.asarray(labels, np.uint8)
    losses = [
        lambda z: CE(z, labels),
        lambda z: CE(z, labels, sample_weight=mask, divisor=mask.sum(), temperature=jnp.ones(())),
        lambda z: CE(z, labels, reduction="none", class_weight=np.arange(5)),
        lambda z: jax.vmap(CE)(z, labels),
        lambda z: J.huber(z, z[::-1]),
        lambda z: J.js_divergence_with_logits(z, z[::-1], reduction="none"),
        lambda z: J.mse(z, labels, activation="softmax", reduction="none", sample_weight=mask),
        lambda z: J.mse(
            z, labels, activation="softmax", reduction="none", ignore_index=jnp.array(1)
        ),
    ]
    for loss in losses:
        both = jax.value_and_grad(lambda z, loss=loss: loss(z).sum())
        expected = both(z)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            value, gradient = both(z)
        assert value == expected[0]
        assert (gradient == expected[1]).all()


def test_an_ignore_index_beyond_int32_ignores_nothing(z, labels):
    def gradient(**options):
        terms = partial(J.mse, activation="softmax", reduction="none", **options)
        return jax.grad(lambda z: terms(z, labels).sum())(z)

    assert (gradient(ignore_index=2**40) == gradient()).all()


def test_a_divisor_may_be_0_where_all_is_padding(z, labels):

    def loss(z, labels):
        return CE(z, labels, ignore_index=-1, divisor=(labels >= 0).sum())

    padding = np.full_like(labels, -1)
    for function in loss, partial(CE, ignore_index=-1, divisor=0):
        value, gradient = jax.jit(jax.value_and_grad(function))(z, padding)
        assert value == 0
        assert (gradient == 0).all()
    labels[0] = -1
    each = [libloss.softmax_cross_entropy(z[i], labels[i]).value for i in range(1, 6)]
    assert_close(jax.vmap(loss)(z, labels), [0, *each], 1e-6)
    with pytest.raises(RUNTIME_ERRORS, match="divisor is 0, but the sum"):
        CE(z[1], labels[1], divisor=0).block_until_ready()
    for reduction in "none", "sum":
        with pytest.raises(ValueError, match="divisor is 0, but only a mean has one"):
            CE(z, labels, divisor=0, reduction=reduction)


def test_a_gradient_by_each_argument_in_turn():
    z, t = jnp.array([1.0, 2.0]), jnp.zeros(2)
    assert [jax.grad(J.mse, i)(z, t).tolist() for i in (0, 1)] == [[1, 2], [-1, -2]]


def test_bad_data_raises_when_the_program_runs(z, labels):
    labels[3, 2] = 9
    for function, message in [
        (jax.jit(jax.grad(CE)), r"target\[3, 2\] is 9"),
        (jax.vmap(CE), r"target\[3, 2\] is 9"),
        (jax.vmap(partial(CE, ignore_index=0)), r"target\[2\] is 9.*example 3"),
    ]:
        with pytest.raises(RUNTIME_ERRORS, match=message):
            function(z, labels).block_until_ready()


Z, LABELS = np.zeros((4, 3), np.float32), np.zeros(4, np.int32)
MISTAKES = [
    (ValueError, r"\(4,\).*\(4, 3\)", lambda: J.mse(Z, LABELS)),
    (ValueError, "softcap does not apply", lambda: J.mse(Z, Z, softcap=1)),
    (ValueError, "one class", lambda: CE(Z[:, :1], LABELS)),
    (ValueError, "swap", lambda: jax.jit(J.binary_cross_entropy)(LABELS, Z[:, 0])),
    (TypeError, "hess is no option", lambda: J.mse(Z, Z, hess=True)),
    (TypeError, "target.*None", lambda: J.mse(Z, None)),
    (TypeError, "complex", lambda: J.mse(jnp.array(1j), 1)),
    (TypeError, "ignore_index must be an", lambda: CE(Z, LABELS, ignore_index=jnp.array(0.5))),
    (NotImplementedError, "by target", lambda: jax.grad(CE, 1)(Z, Z)),
    (NotImplementedError, "by delta", lambda: jax.grad(lambda d: J.huber(Z, Z, delta=d))(1.0)),
    (NotImplementedError, "second derivative", lambda: jax.hessian(J.mse)(Z, Z)),
    (TypeError, "forward-mode", lambda: jax.jacfwd(J.mse)(Z, Z)),
    (
        (NotImplementedError, ValueError),
        "cuda",
        lambda: jax.jit(J.mse).trace(Z, Z).lower(lowering_platforms=("cuda",)),
    ),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_and_what_is_not_covered_raise_while_tracing(error, message, mistake):
    with pytest.raises(error, match=message):
        mistake()


def test_sharded_arrays_and_shard_map():
    program = """
import jax, numpy as np, libloss, libloss.jax as J
from jax.sharding import AxisType, PartitionSpec as P
z, labels = np.random.default_rng(0).normal(size=(8, 5)).astype("f4"), np.arange(8) % 5
options = {"class_weight": np.arange(5.0), "divisor": 8}
whole = lambda z, y: J.softmax_cross_entropy(z, y, **options)
terms = lambda z, y: J.softmax_cross_entropy(z, y, class_weight=range(5), reduction="none").mean()
local = lambda z, y: jax.lax.psum(whole(z, y), "rows")
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((2,), ("rows",), (kind,))
    for f in whole, terms, jax.shard_map(local, mesh=mesh, in_specs=P("rows"), out_specs=P()):
        with jax.set_mesh(mesh):
            gradient = jax.jit(jax.grad(f))(*jax.device_put((z, labels), P("rows")))
        assert np.allclose(gradient, libloss.softmax_cross_entropy(z, labels, **options).grad)

    head = lambda x, k, y, **more: J.linear_cross_entropy(x, k, y, class_weight=range(5), **more)
    part = lambda *arrays: jax.lax.psum(head(*arrays, divisor=8), "rows")
    specs = P("rows"), P(), P("rows")
    expected = libloss.linear(z, z[:5].T, labels, input_grad=True, **options)
    for f in (
        lambda *arrays: head(*arrays, divisor=8),
        lambda *arrays: head(*arrays, reduction="none").mean(),
        jax.shard_map(part, mesh=mesh, in_specs=specs, out_specs=P()),
    ):
        with jax.set_mesh(mesh):
            by_x, by_k = jax.jit(jax.grad(f, (0, 1)))(*jax.device_put((z, z[:5], labels), specs))
        assert np.allclose(by_x, expected.grad_input, atol=1e-6)
        assert np.allclose(by_k, expected.grad_weight.T, atol=1e-6)

frames = z.reshape(2, 4, 5), np.eye(2, 4), np.ones((2, 1), int), np.zeros((2, 1))
ctc = lambda *arrays: J.ctc_loss(*arrays).sum()
expected = jax.grad(ctc)(*frames)
part = lambda *arrays: jax.lax.psum(ctc(*arrays), "rows")
with jax.set_mesh(mesh):
    f = jax.shard_map(part, mesh=mesh, in_specs=P("rows"), out_specs=P())
    assert np.allclose(jax.jit(jax.grad(f))(*jax.device_put(frames, P("rows"))), expected)
"""
    run_program(program, timeout=120, JAX_NUM_CPU_DEVICES="2")


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_manuals_line_for_keras_trains_as_keras_does(backend, tmp_path):
    if not (find_spec("keras") and find_spec(backend)):
        pytest.skip(f"needs keras and {backend}")
    (line,) = re.findall(rf"model\.compile\([^`]*libloss\.{backend}\.[^`]*", MANUAL.read_text())
    program = f"""
import keras, numpy as np, libloss.{backend}
rng = np.random.default_rng(0)
def train(ours, x, y, w):
    keras.utils.set_random_seed(0)
    layers = [keras.Input(x.shape[1:]), keras.layers.Masking(), keras.layers.Dense(3)]
    model = keras.Sequential(layers)
    if ours:
        {line}
    else:
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(x, y, sample_weight=w, epochs=3, shuffle=False, verbose=0).history["loss"]
    return [*losses, *model.get_weights()[0].flat]
# Rows, sequences as long as there are classes, others, and images. A last batch has one sample.
for rows, column in [((), ()), ((), (1,)), ((3,), ()), ((5,), (1,)), ((2, 3), ())]:
    x, y = rng.normal(size=(65, *rows, 4)), rng.integers(3, size=(65, *rows, *column))
    x[rng.random((65, *rows)) < 0.2] = 0
    data = x, y, rng.random((65, *rows))
    np.testing.assert_allclose(train(True, *data), train(False, *data), rtol=1e-5, err_msg=rows)
"""
    run_program(program, KERAS_BACKEND=backend, KERAS_HOME=tmp_path, **UNOPTIMISED)


def test_a_keras_model_with_the_manuals_named_loss_loads(tmp_path):
    if not find_spec("keras"):
        pytest.skip("needs keras")
    (block,) = re.findall(r"(?s)```python\n([^`]*load_model.*?)```", MANUAL.read_text())
    check = """
assert loaded.loss is model.loss
x, y = keras.random.normal((8, 4), seed=0), keras.ops.arange(8) % 3
assert loaded.train_on_batch(x, y) == model.train_on_batch(x, y)
"""
    run_program(block + check, cwd=tmp_path, KERAS_HOME=tmp_path, **UNOPTIMISED)


# For each struct of xla.h: XLA's, and its names for the members that differ.
STRUCTS = {
    "xla_version": "Api_Version major=major_version minor=minor_version",
    "xla_metadata": "Metadata version=api_version traits",
    "xla_extension": "Metadata_Extension type=extension_base.type metadata",
    "xla_buffer": "Buffer type=dtype data rank shape=dims",
    "xla_buffers": "Args count=size items=args",
    "xla_buffers ": "Rets count=size items=rets",
    "xla_text": "ByteSpan start=ptr length=len",
    "xla_scalar": "Scalar type=dtype value",
    "xla_attributes": "Attrs count=size kinds=types names items=attrs",
    "xla_new_error": "Error_Create_Args message code=errc",
    "xla_old_error": "Error_Destroy_Args error",
    "xla_task": "ThreadPool_Schedule_Args context=ctx run=task data",
    "xla_threads": "ThreadPool_NumThreads_Args context=ctx count=num_threads",
    "xla_api": "Api create_error=XLA_FFI_Error_Create destroy_error=XLA_FFI_Error_Destroy "
    "schedule=XLA_FFI_ThreadPool_Schedule count_threads=XLA_FFI_ThreadPool_NumThreads",
    "xla_frame": "CallFrame extensions=extension_start api context=ctx arguments=args "
    "results=rets attributes=attrs",
}
CONSTANTS = {
    "Error_Code": "INVALID_ARGUMENT RESOURCE_EXHAUSTED",
    "AttrType": "SCALAR STRING",
    "DataType": "PRED S32 S64 U8 F16 F32 F64 BF16",
}


def test_the_declarations_match_jaxs_header():
    facts = ["XLA_MAJOR == XLA_FFI_API_MAJOR", "XLA_MINOR <= XLA_FFI_API_MINOR"]
    facts.append("XLA_METADATA == (int)XLA_FFI_Extension_Metadata")
    for kind, names in CONSTANTS.items():
        facts += [f"XLA_{name} == (int)XLA_FFI_{kind}_{name}" for name in names.split()]
    for ours, description in STRUCTS.items():
        theirs, *members = description.split()
        facts += same_members(ours, f"XLA_FFI_{theirs}", members)
        if theirs.endswith("_Args"):
            facts.append(f"sizeof({ours}) >= XLA_FFI_{theirs}_STRUCT_SIZE")
    source = '#include "xla.h"\n#include "xla/ffi/api/c_api.h"\n'
    assert_in_c(source, facts, jax.ffi.include_dir())


def test_a_divergence_has_a_gradient_by_the_teacher(rng):
    name = "kl_divergence_with_logits"
    z, t = rng.normal(size=(2, 4, 3)).astype(np.float32)
    expected = reference.gradient(lambda t: reference.terms(name, z, t).mean(), t)
    by_teacher = jax.grad(getattr(J, name), 1)
    assert_close(by_teacher(z, t), expected, 1e-5)
    assert_close(jax.vmap(by_teacher)(z, t) / 4, expected, 1e-5)


@pytest.mark.parametrize("dense", [True, False])
def test_terms_that_share_a_softmax_take_their_own_upstream(z, labels, dense, rng):
    upstream = rng.normal(size=z.shape).astype(np.float32)
    t = rng.random(z.shape, np.float32) if dense else np.eye(5, dtype=np.float32)[labels]

    def ours(z):
        terms = J.mse(z, t if dense else labels, activation="softmax", reduction="none")
        return (terms * upstream).sum()

    expected = jax.grad(lambda z: ((jax.nn.softmax(z) - t) ** 2 * upstream).sum())(z)
    np.testing.assert_allclose(jax.jit(jax.grad(ours))(z), expected, atol=1e-6)
