"""Input as users have it: any container, dtype and layout, and the mistakes that they make."""

import contextlib
import gc
import re
import sys
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.sparse
from reference import assert_close
from support import traced

import libloss


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def packed_field(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("field", array.dtype)])
    records["field"] = array
    return records["field"]


IN_PLACE = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "every second": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "misaligned and read-only": misaligned,
    "nothing masked": np.ma.masked_invalid,
    "memoryview": memoryview,
}
FORMS = {
    **IN_PLACE,
    "list": np.ndarray.tolist,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "packed field": packed_field,
    "objects": lambda a: a.astype(object),
    "decimals": np.vectorize(lambda x: Decimal(x.item() if hasattr(x, "item") else x), [object]),
    "long double": lambda a: a.astype(np.longdouble),
    "pandas": lambda a: pd.DataFrame(a, index=np.arange(len(a))[::-1]).squeeze(),
    "nullable pandas": lambda a: pd.DataFrame(a).convert_dtypes().squeeze(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_containers(rng, form):
    z, labels, weight = rng.normal(size=(5, 3)), rng.integers(3, size=5), rng.uniform(size=5)
    class_weight = np.array([1, 2, 0.5])
    terms = reference.terms(
        "softmax_cross_entropy", z, np.eye(3)[labels], class_weight=class_weight
    )
    options = {
        "sample_weight": form(weight),
        "class_weight": form(class_weight),
        "reduction": "none",
    }
    for target in labels, np.eye(3)[labels]:
        result = libloss.softmax_cross_entropy(form(z), form(target), **options)
        assert_close(result.value, terms * weight)


@pytest.mark.parametrize("form", IN_PLACE.values(), ids=IN_PLACE)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64, np.uint8, bool])
def test_what_the_library_can_read_is_not_copied(form, dtype):
    prediction, target = form(np.zeros((300, 300), np.float32)), form(np.ones((300, 300), dtype))
    options = {"sample_weight": target, "grad": False}
    assert libloss.mse(prediction, target, **options).value == 1
    assert traced(lambda: libloss.mse(prediction, target, **options))[1] < 10_000


def test_cropped_and_transposed_images_are_not_copied(rng):
    z, t = rng.normal(size=(2, 4, 40, 40, 3))[:, :, 4:-4, 4:-4]
    planes = np.ascontiguousarray(z.transpose(0, 3, 1, 2)).transpose(0, 2, 3, 1)
    for pair in (z, t), (planes, t.copy()):
        assert_close(libloss.mse(*pair).grad, 2 * (z - t) / z.size)
        assert traced(lambda pair=pair: libloss.mse(*pair, grad=False))[1] < 5_000
    assert_close(libloss.mse(z, t, reduction="batchmean").value, 3 * ((z - t) ** 2).mean())


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [2, 9])
def test_crops_that_must_be_copied_keep_their_values(rng, dtype, width):
    z, t = rng.integers(9, size=(2, 3, 4, 5, width + 1)).astype(dtype)[:, 1:, 1:, 1:, 1:]
    expected = (z.astype(float) - t) ** 2
    assert (libloss.mse(z.astype(float), t, reduction="none").value == expected).all()


def test_any_nonzero_byte_of_a_bool_is_true(rng):
    """Pillow's masks hold 255."""
    truth = rng.random((70, 2)) < 0.5
    odd = (truth * rng.integers(1, 256, truth.shape)).astype(np.uint8).view(bool)
    z, w = rng.uniform(0.1, 0.9, (70, 2)).astype(np.float32), np.eye(2) + 1
    for call in [
        lambda m: libloss.mse(z, m),
        lambda m: libloss.mse(m, z),
        lambda m: libloss.binary_cross_entropy(z, m, pos_weight=m),
        lambda m: libloss.mse(z, -z, sample_weight=m, class_weight=m[truth.all(1)][0]),
        lambda m: libloss.softmax_cross_entropy(z, m[:, 0], sample_weight=m[:, 1]),
        lambda m: libloss.softmax_cross_entropy(z, m),
        lambda m: (0, libloss.softmax_backward(z, m)),
        lambda m: libloss.linear(m, w, m[:, 0], offset=m),
        lambda m: libloss.linear(z, m[:2], m, "mse", bias=m[3]),
        lambda m: libloss.linear(scipy.sparse.csr_array(m), w, z, "mse"),
    ]:
        for actual, expected in zip(call(odd)[:2], call(truth * 1.0)[:2], strict=True):
            assert_close(actual, expected, 1e-6)


def test_a_bool_tensor_of_255_is_true():
    torch = pytest.importorskip("torch")
    import libloss.torch

    mask = torch.tensor([[0, 255], [255, 0]], dtype=torch.uint8).view(torch.bool)
    z = torch.tensor([[0.1, 0.9], [0.8, 0.2]])
    assert libloss.torch.mse_loss(z, mask).item() == pytest.approx(0.025)
    assert libloss.torch.mse_loss(z, 0 * z, weight=mask).item() == pytest.approx(0.725)


@pytest.mark.parametrize("nullable", [False, True])
def test_mixed_columns_never_become_objects(rng, nullable):
    rows = 20_000
    frame = pd.DataFrame({"a": rng.normal(size=rows), "b": np.arange(rows) % 2 > 0, "c": 7})
    x, frame = frame.to_numpy(float), frame.convert_dtypes() if nullable else frame

    def call(x=frame, y=frame["b"]):
        return libloss.linear(x, np.ones(3), y, "mse", threads=1)

    assert_close(call().grad_weight, call(x, x[:, 1]).grad_weight)
    assert traced(call)[1] < 2 * x.nbytes  # a float object alone has three times the bytes


@pytest.mark.parametrize("dtype", [np.float32, np.int8, object])
def test_an_endless_batch_is_refused_at_once(dtype):
    endless = np.broadcast_to(np.ones((), dtype), (2**25, 2**25))
    column = np.broadcast_to(1.0, (2**25, 1))
    for call in [
        lambda: libloss.mse(endless, endless),
        lambda: libloss.mse(endless, endless, grad=False),
        lambda: libloss.softmax(endless),
        lambda: libloss.linear(endless, endless[0], endless[0], "mse"),
        lambda: libloss.linear_predict(column, column),
    ]:

        def refused(call=call):
            with pytest.raises(ValueError, match=f"limit is {2**40}"):
                call()

        assert traced(refused)[1] < 100_000


def test_shifted_sequences_are_not_copied():
    logits, tokens = np.zeros((8, 200, 50), np.float32), np.zeros((8, 200), np.int64)
    shifted = logits[:, :-1], tokens[:, 1:]
    assert traced(lambda: libloss.softmax_cross_entropy(*shifted, grad=False))[1] < 5_000


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdg", ml_dtypes.bfloat16])
def test_every_dtype_in_every_role(dtype):
    ones_and_zeros = np.array([1, 0, 1]).astype(dtype)
    other = np.array([0.5, 3, 5], np.float32)
    assert libloss.l1(ones_and_zeros, other, reduction="sum").value == 7.5
    assert libloss.l1(other, ones_and_zeros, reduction="sum").value == 7.5
    assert libloss.l1(other, 0 * other, sample_weight=ones_and_zeros).value == 2.75
    assert libloss.nll([[1, 2], [4, 8], [16, 32]], ones_and_zeros, reduction="sum").value == -38


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_the_gradient_has_the_predictions_dtype(dtype):
    grad = libloss.mse(np.array([1, 2], dtype), np.array([0.5, 0])).grad
    assert grad.dtype == dtype
    assert grad.tolist() == [0.5, 2]


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize(
    "name", [name for name, loss in libloss._core.catalogue.items() if "residual" in loss.traits]
)
def test_a_wide_target_is_not_rounded(name, dtype):
    result = getattr(libloss, name)(np.float32([1e8]), np.array([10**8 + 1], dtype))
    assert_close(result.value, reference.terms(name, 0, 1), 1e-6)


def scrambled(rng, array):
    """The same values in a random order in memory, with gaps and reversals."""
    order = rng.permutation(array.ndim) if rng.random() < 0.5 else np.arange(array.ndim)
    steps = rng.choice([1, 1, 1, 1, -1, 2], array.ndim)
    padding = rng.random(array.ndim) < 0.2
    shape = np.array(array.shape, int)[order]
    view = np.zeros(shape * abs(steps) + padding, array.dtype)[
        (*(slice(None, None, s) for s in steps), ...)
    ]
    view = view[(*map(slice, shape), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


@pytest.mark.parametrize("seed", range(300))
def test_any_layout_and_axis(seed):
    rng = np.random.default_rng(seed)
    shape = (*rng.integers(1, 5, rng.integers(1, 5)), rng.integers(2, 5))
    axis = rng.integers(-len(shape), len(shape))
    z, target = rng.normal(size=(2, *shape))
    labels, weight = rng.integers(shape[-1], size=shape[:-1]), rng.uniform(size=shape[:-1])
    broadcast = rng.uniform(size=np.where(rng.random(len(shape)) < 0.5, shape, 1))

    def laid(array):
        return scrambled(rng, np.moveaxis(array, -1, axis))

    out = laid(np.zeros(shape)) if seed % 2 else None
    options = {"axis": axis, "reduction": "none", "out": out}
    one_hot = np.eye(shape[-1])[labels]
    result = libloss.softmax_cross_entropy(
        laid(z), scrambled(rng, labels), sample_weight=scrambled(rng, weight), **options
    )
    assert out is None or result.grad is out
    assert_close(result.value, weight * reference.terms("softmax_cross_entropy", z, one_hot))
    expected = weight[..., None] * (reference.softmax(z) - one_hot)
    assert_close(np.moveaxis(result.grad, axis, -1), expected)

    result = libloss.mse(laid(z), laid(target), sample_weight=laid(broadcast), **options)
    assert_close(np.moveaxis(result.value, axis, -1), broadcast * (z - target) ** 2)
    assert_close(np.moveaxis(result.grad, axis, -1), broadcast * 2 * (z - target))


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
@pytest.mark.parametrize("axis", range(3))
def test_outputs_are_aligned_and_laid_out_like_the_prediction(order, axis):
    z = np.zeros((2, 3, 5), np.float32).transpose(order)
    result = libloss.softmax_cross_entropy(z, z.copy(), axis=axis, hess=True)
    for output in result.grad, result.hess, libloss.softmax(z, axis=axis):
        assert output.strides == z.strides
        assert output.ctypes.data % 64 == 0
        assert output.flags.writeable


def test_columns_pair_with_vectors():
    vector = np.array([1.0, 3.0])
    assert libloss.mse(vector, vector[:, None], sample_weight=vector[:, None]).grad.shape == (2,)
    assert libloss.mse(vector[:, None], vector, sample_weight=vector).grad.shape == (2, 1)
    assert libloss.nll([[1, 2], [4, 8]], [[1], [0]], reduction="sum").value == -6


def test_scalars_and_empty_batches():
    value, grad = libloss.mse(3, 1)
    assert (value, grad.shape, grad) == (4, (), 4)
    for shape in (0,), (0, 3), (3, 0), (2, 0, 3):
        result = libloss.mse(np.zeros(shape), np.zeros(shape), reduction="none")
        assert result.value.shape == result.grad.shape == shape
        assert result.sum == result.total_weight == 0


def test_output_buffers():
    z, hess = np.array([1.0, 2.0]), np.zeros(2, np.float32)
    result = libloss.mse(z, [0, 0], reduction="sum", out=z, hess_out=hess)
    assert (result.grad is z, result.hess is hess, result.value) == (True, True, 5)
    assert (z.tolist(), hess.tolist()) == ([2, 4], [2, 2])
    assert libloss.mse(z, z, dtype=np.float32).grad.dtype == np.float32
    assert libloss.softmax(z, out=z) is z
    assert_close(z, reference.softmax(np.array([2, 4])))


def test_a_failed_call_leaves_the_prediction_alone():
    z = np.ones((3, 2))
    with pytest.raises(ValueError, match=r"target\[2\] is 2"):
        libloss.softmax_cross_entropy(z, [0, 1, 2], out=z)
    assert (z == 1).all()


def test_a_missing_label_of_weight_zero_is_not_checked():
    assert libloss.nll([[1, 2], [4, 8]], [np.nan, 1], sample_weight=[0, 1]).value == -8


@pytest.mark.parametrize("seed", range(40))
def test_errors_carry_the_callers_argument_and_index(seed):
    rng = np.random.default_rng(seed)
    shape, axis = tuple(rng.integers(2, 5, 4)), seed % 4
    rows = shape[:axis] + shape[axis + 1 :]
    thin = tuple(np.where(rng.random(4) < 0.5, shape, 1))
    for loss, argument, own_shape, bad in [
        (libloss.nll, "target", rows, 9),
        (libloss.nll, "target", rows, 0.5),
        (libloss.poisson, "target", shape, -1),
        (libloss.poisson, "sample_weight", rows, -1),
        (libloss.poisson, "sample_weight", thin, -1),
        (libloss.poisson, "class_weight", shape[axis], -1),
        (libloss.quantile, "level", shape[axis], 2),
        (libloss.binary_cross_entropy, "prediction", shape, 2),
    ]:
        wrong = np.ones(own_shape, type(bad) if argument != "prediction" else float)
        index = tuple(int(rng.integers(n)) for n in wrong.shape)
        wrong[index] = bad
        arrays = {"prediction": np.ones(shape), "target": np.ones(shape), argument: wrong}
        with pytest.raises(ValueError, match=re.escape(f"{argument}{list(index)} is {bad}")) as e:
            loss(**{name: scrambled(rng, a) for name, a in arrays.items()}, axis=axis)
        assert (e.value.status, e.value.argument, e.value.index) == (2, argument, index)


Z, LABELS = np.zeros((4, 3)), np.zeros(4, int)
CE = libloss.softmax_cross_entropy
MISTAKES = [
    (ValueError, r"\(4,\).*\(4, 3\)", lambda: libloss.mse(Z, LABELS)),
    (ValueError, r"\(3,\).*\(4, 3\)", lambda: libloss.mse(Z, Z[0])),
    (ValueError, r"\(1, 4\).*\(4,\)", lambda: libloss.mse(LABELS, LABELS[None])),
    (ValueError, r"\(\).*\(4,\)", lambda: libloss.mse(LABELS, 0)),
    (ValueError, r"\(3, 4\).*\(4, 3\)", lambda: CE(Z, Z.T)),
    (ValueError, r"\(4,\).*\(4, 3\)", lambda: libloss.kl_divergence(Z, LABELS)),
    (ValueError, r"sample_weight.*\(3,\).*per row", lambda: CE(Z, LABELS, sample_weight=Z[0])),
    (ValueError, "sample_weight", lambda: CE(Z, LABELS, sample_weight=Z + 1)),
    (ValueError, r"class_weight.*\(4,\).*\(3,\)", lambda: CE(Z, LABELS, class_weight=LABELS)),
    (ValueError, r"level.*\(4,\)", lambda: libloss.quantile(Z, Z, level=LABELS)),
    (ValueError, r"target\[1\] is 0.5.*labels", lambda: CE(Z, [0, 0.5, 1, 1])),
    (
        ValueError,
        r"target\[3\] is 1.8",
        lambda: CE(Z, np.uint64([0, 0, 0, 2**64 - 1]), ignore_index=-1),
    ),
    (ValueError, "softmax over one class", lambda: CE(Z[:, :1], LABELS[:, None] + 1)),
    (
        ValueError,
        "binary_cross_entropy_with_logits",
        lambda: libloss.binary_cross_entropy([2.0], [1]),
    ),
    (ValueError, "one class", lambda: libloss.linear(Z, Z[0], LABELS[:, None])),
    (ValueError, r"target\[1\] is 2.*-1 or 0", lambda: libloss.hinge([0.5, 0.5], [1, 2])),
    (ValueError, "swap", lambda: libloss.binary_cross_entropy([0, 1], [0.2, 0.9])),
    (ValueError, "comes first", lambda: libloss.categorical_cross_entropy(LABELS, Z + 0.3)),
    (ValueError, "scikit", lambda: libloss.sigmoid_focal(pd.Series([True]), np.float16([0.5]))),
    (
        TypeError,
        r"target\[1\].*NA",
        lambda: libloss.mse([1, 2], pd.Series([1, None], dtype="Int8")),
    ),
    (TypeError, "'label'", lambda: CE(Z, LABELS, label=True)),
    (ValueError, "masked", lambda: libloss.mse([1, 2], np.ma.masked_equal([1, 2], 2))),
    (ValueError, "target is not an array", lambda: libloss.mse(Z, [[1], [1, 2]])),
    (TypeError, r"target\[1\].*None", lambda: libloss.mse([1, 2], [1, None])),
    (TypeError, "target.*None", lambda: libloss.mse(1, None)),
    (TypeError, "upstream.*None", lambda: libloss.sigmoid_backward(1, None)),
    (TypeError, "target.*'1'", lambda: libloss.mse([1], pd.Series(["1"]))),
    (TypeError, "prediction.*complex", lambda: libloss.mse([1j], [1])),
    (ValueError, "no classes", lambda: CE(Z[:, :0], LABELS)),
    (ValueError, "pass axis=1", lambda: CE(Z[None], [[0, 0, 0]])),
    (ValueError, "axis 2", lambda: CE(Z, LABELS, axis=2)),
    (ValueError, "reduction.*None", lambda: CE(Z, LABELS, reduction=None)),
    (ValueError, "activation.*relu", lambda: libloss.mse(Z, Z, activation="relu")),
    (TypeError, "includes its activation", lambda: CE(Z, Z, activation="sigmoid")),
    (TypeError, "'weights'", lambda: CE(Z, LABELS, weights=LABELS)),
    (TypeError, "'activation'", lambda: libloss.softmax(Z, activation="sigmoid")),
    (TypeError, "'upstream'", lambda: libloss.softmax(Z, upstream=Z)),
    (TypeError, "'loss'", lambda: libloss.mse(Z, Z, loss="l1")),
    (ValueError, "softcap does not apply to mse", lambda: libloss.mse(Z, Z, softcap=1)),
    (ValueError, "delta must be positive", lambda: libloss.huber(Z, Z, delta=0)),
    (ValueError, "divisor must be positive", lambda: CE(Z, LABELS, divisor=0)),
    (TypeError, "softcap must be a number", lambda: CE(Z, LABELS, softcap="1")),
    (TypeError, "ignore_index must be an integer", lambda: CE(Z, LABELS, ignore_index=0.5)),
    (ValueError, "threads", lambda: CE(Z, LABELS, threads=0)),
    (TypeError, "dtype", lambda: CE(Z, LABELS, dtype=int)),
    (TypeError, "out must be", lambda: CE(Z, LABELS, out=Z.astype(int))),
    (ValueError, "read-only", lambda: CE(Z, LABELS, out=misaligned(Z))),
    (ValueError, r"out.*\(3, 4\)", lambda: CE(Z, LABELS, out=Z.T.copy())),
    (ValueError, "grad is false", lambda: CE(Z, LABELS, out=Z.copy(), grad=False)),
    (ValueError, "overlap", lambda: libloss.mse(Z[1:], Z[1:], out=Z[:-1])),
]


@pytest.mark.parametrize(("error", "message", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_name_their_cause(error, message, mistake):
    with pytest.raises(error, match=message) as caught:
        mistake()
    assert {"status", "argument", "index"} <= set(vars(caught.value))


def test_calls_leak_nothing():
    def calls():
        CE(Z.tolist(), LABELS * 1.0, hess=True, arg_max=True, reduction="none", dtype="f4")
        libloss.linear(Z, np.eye(3, dtype="f4"), LABELS, bias=[1, 2, 3], input_grad=True)
        for error, _, mistake in MISTAKES:
            with contextlib.suppress(error):
                mistake()

    def usage(repeats):
        for _ in range(repeats):
            calls()
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of methods that were looked up from C
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, (Z, LABELS, Z.dtype))])

    before = usage(1100)  # Python 3.10 gives a function a cache at its 1,024th call
    assert (abs(usage(500) - before) < 100).all()
