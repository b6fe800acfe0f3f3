"""libloss.torch gives PyTorch's results, with PyTorch's signatures and conventions."""

import functools
import inspect
import itertools
import math
import sys

import pytest
from torch_support import (
    ELEMENTWISE,
    LOSSES,
    REDUCTIONS,
    RELATIVE_ERROR,
    F,
    assert_near,
    batch,
    compare,
    kl,
    labels,
    normal,
    reduced,
    run_program,
    torch,
    uniform,
)

import libloss.torch as lt

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")


def same(name, *arguments, **options):
    return compare(getattr(lt, name), getattr(F, name), *arguments, **options)


def through_pytorch(function):
    """A transform is active, so the call takes the route that another device would."""
    return lambda *a, **options: torch.vmap(lambda _: function(*a, **options))(torch.zeros(1))[0]


def compare_both_ways(function, *arguments, **options):
    compare(through_pytorch(function), *arguments, covered=False, **options)
    return compare(function, *arguments, **options)


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_in_every_type(name, reduction, dtype):
    assert same(name, *batch(name, (37, 11), dtype), reduction=reduction).dtype == dtype


OPTIONS = [
    ("mse_loss", {"weight": uniform(9, 5)}),
    ("l1_loss", {"weight": uniform(9, 5)}),
    ("huber_loss", {"delta": 0.3, "weight": normal(9, 5)}),
    ("smooth_l1_loss", {"beta": 0.3}),
    ("smooth_l1_loss", {"beta": 0.0}),
    ("kl_div", {"log_target": True}),
    ("binary_cross_entropy", {"weight": uniform(5)}),
    ("binary_cross_entropy_with_logits", {"weight": normal(9, 1), "pos_weight": uniform(5)}),
    ("binary_cross_entropy_with_logits", {"pos_weight": uniform(9, 5)}),
    ("binary_cross_entropy_with_logits", {"pos_weight": uniform(1)}),
    ("binary_cross_entropy_with_logits", {"pos_weight": torch.zeros(()).double()}),
    ("nll_loss", {"weight": uniform(5)}),
    ("cross_entropy", {"weight": uniform(10)[::2], "label_smoothing": 0.2}),
]


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_options(name, options, reduction):
    same(name, *batch(name), reduction=reduction, **options)


@pytest.mark.parametrize("shape", [(5,), (9, 5), (3, 5, 4, 2)])
def test_dense_targets_are_averaged_over_rows(shape, reduction):
    options = {"weight": uniform(5), "label_smoothing": 0.1, "reduction": reduction}
    same("cross_entropy", normal(*shape), uniform(*shape), **options)


@pytest.mark.parametrize("shape", [(), (7,), (9, 5), (3, 5, 4)])
def test_batchmean_divides_by_the_first_dimension(shape):
    same("kl_div", normal(*shape), uniform(*shape), reduction="batchmean")


def test_an_ignored_class_and_a_single_row():
    same("cross_entropy", normal(6, 3), torch.tensor([0, 1, 2, 0, 1, 2]), ignore_index=0)
    same("nll_loss", normal(3), torch.tensor(2), reduction="none")


def test_legacy_reductions():
    with pytest.warns(UserWarning, match="deprecated"):
        same("mse_loss", *batch("mse_loss"), size_average=False)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "reversed dimensions": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 2, 1, 0),
    "padded classes": lambda x: F.pad(x, (0, 0, 0, 0, 0, 3))[:, :-3],
    "cropped": lambda x: F.pad(x, (1, 1, 1, 1, 1, 1))[:, 1:-1, 1:-1, 1:-1],
    "broadcast": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["mse_loss", "kl_div", "cross_entropy"])
def test_layouts(name, layout, reduction):
    input, target = batch(name, (3, 5, 4, 6))
    same(name, LAYOUTS[layout](input), target, reduction=reduction)


@pytest.mark.parametrize("shape", [(5, 1, 1), (6,), (3, 1, 4, 1), (3, 1, 1, 1)])
def test_weights_broadcast(shape):
    name = "binary_cross_entropy_with_logits"
    same(name, *batch(name, (3, 5, 4, 6)), weight=uniform(*shape), pos_weight=uniform(5, 1, 1))


def test_a_lazily_negated_input():
    input = torch.complex(normal(9), normal(9)).conj().imag
    assert input.is_neg()
    same("mse_loss", input, uniform(9))


def test_a_lazy_zero_is_not_taken_for_an_absent_weight():
    zero = torch._efficientzerotensor(9, 5, dtype=torch.float64)
    name = "binary_cross_entropy_with_logits"
    assert getattr(lt, name)(*batch(name), weight=zero) == 0


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("beta", [1e-50, 1e-36, 1e-12, 1e12, 1e30])
def test_smooth_l1_with_an_extreme_beta(beta, reduction):
    input, target = (1e-9 if beta < 1 else 1) * normal(99, dtype=torch.float32), torch.zeros(99)
    same("smooth_l1_loss", input, target, beta=beta, reduction=reduction, covered=None)


def test_subnormal_probabilities():
    teacher = torch.tensor([[0, -90.0]]).softmax(1)
    assert 0 < teacher[0, 1] < torch.finfo().tiny
    loss = lt.kl_div(torch.full((1, 2), math.log(0.5)), teacher, reduction="batchmean")
    assert loss.item() == pytest.approx(math.log(2))
    loss = lt.binary_cross_entropy(torch.tensor([1e-40]), torch.ones(1))
    assert loss.item() == pytest.approx(40 * math.log(10))


def test_out_dtype_keeps_the_digits_of_a_16_bit_loss(reduction):
    logits, label = torch.tensor([[32, 28, 27.0]]).bfloat16(), torch.tensor([0])
    for function in (lt.cross_entropy, through_pytorch(lt.cross_entropy)):
        loss = function(logits, label, reduction=reduction, out_dtype=torch.float32)
        assert loss.item() == pytest.approx(0.02474489013882265, rel=1e-6)
    with pytest.raises(TypeError, match="out_dtype"):
        lt.cross_entropy(logits, label, out_dtype=torch.int64)


@pytest.mark.parametrize("dtype", [*RELATIVE_ERROR, torch.int64, torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize("name", ["mse_loss", "binary_cross_entropy_with_logits"])
def test_a_target_of_another_type(name, dtype):
    def reference(input, target):
        return getattr(F, name)(input, target.double())

    input, target = batch(name, dtype=torch.float32)
    loss = compare(getattr(lt, name), reference, input, target.round().to(dtype))
    assert loss.dtype == torch.promote_types(torch.float32, dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32], ids=str)
@pytest.mark.parametrize("ignore_index", [255, -100])
@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
def test_narrow_labels_of_any_shape(name, ignore_index, dtype):
    def reference(input, target, **options):
        return getattr(F, name)(input, target.long(), **options)

    target = torch.tensor([0, 156, 255, 3] * 3, dtype=dtype).view(2, 2, 3)  # 156 is -100 as a byte
    data = normal(2, 256, 2, 3), target
    options = {"ignore_index": ignore_index, "weight": uniform(256)}
    compare_both_ways(getattr(lt, name), reference, *data, **options)


def test_subclasses_run_in_libloss_and_type_the_result():
    class Tagged(torch.Tensor):
        pass

    class Mask(torch.Tensor):
        """As torchvision's, whose results are plain tensors."""

        @classmethod
        def __torch_function__(cls, function, types, arguments=(), options=None):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments, **(options or {}))

    input, target = batch("cross_entropy", (2, 5, 3, 4))
    with lt.strict():
        masked = same("cross_entropy", input, target.as_subclass(Mask))
        tagged = same("cross_entropy", input.as_subclass(Tagged), target, covered=None)
    assert (type(masked), type(tagged)) == (torch.Tensor, Tagged)


def test_the_two_floors_of_binary_cross_entropy():
    input = torch.tensor([0.0, 0.0, 1.0, 1.0, 1e-14, 1e-60], dtype=torch.float64)
    target = torch.tensor([0.0, 1.0, 0.0, 1.0, 1.0, 1.0], dtype=torch.float64)
    # PyTorch rounds its 1e-12 to a float.
    loss = same("binary_cross_entropy", input, target, reduction="none", error=1e-8)
    assert loss.tolist() == pytest.approx([0, 100, 100, 0, 14 * math.log(10), 100])


@pytest.mark.parametrize("name", LOSSES)
def test_the_mean_of_nothing_is_nan(name, reduction):
    loss = same(name, *batch(name, (0, 5)), reduction=reduction, covered=None)
    assert loss.isnan().any() == (reduction == "mean")


def test_all_rows_ignored():
    assert same("cross_entropy", normal(4, 3), torch.full((4,), -100)).isnan()


def test_a_float_sum_overflows_to_infinity():
    input = torch.full((100,), 1e19)
    assert lt.mse_loss(input, torch.zeros(100), reduction="sum") == math.inf


def test_results_that_are_better_than_pytorchs():
    confident = lt.cross_entropy(torch.tensor([[20.0, 0.0]]), torch.tensor([0]))
    assert confident.item() == pytest.approx(math.log1p(math.exp(-20)), rel=1e-5)
    masked = lt.cross_entropy(torch.tensor([[-math.inf, 0, 1]]), torch.tensor([[0.0, 0, 1]]))
    assert masked.item() == pytest.approx(math.log1p(math.exp(-1)))


@pytest.mark.parametrize("name", LOSSES)
def test_autocast_gives_float32(name):
    input, target = batch(name, dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        loss = same(name, input.bfloat16(), target)
        expected = getattr(F, name)(input.bfloat16(), target)
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize("name", ["mse_loss", "cross_entropy"])
def test_any_thread_count_gives_the_same_bits(name):
    input, target = batch(name, (4000, 100), torch.float32)
    threads, results = torch.get_num_threads(), []
    try:
        for count in (1, 2, 3):
            torch.set_num_threads(count)
            loss = getattr(lt, name)(input.requires_grad_(), target)
            results.append((loss, *torch.autograd.grad(loss, input)))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
    same(name, input, target)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("imports", ["libloss, torch", "torch, libloss"])
def test_loading_beside_pytorch_in_either_order(imports):
    """Both give right results, PyTorch keeps its SLEEF, and libloss starts no thread of its own."""
    program = f"""
import {imports}, libloss.torch, math, os, pathlib, sys
for sleef in pathlib.Path(sys.prefix).glob("lib/libsleef.so.3"):  # conda's
    assert str(sleef.resolve()) in pathlib.Path("/proc/self/maps").read_text()
torch.set_num_threads(2)
z = torch.linspace(-9, 9, 1_000_000)
assert math.isclose(torch.log1p(z.exp()).mean(), 2.3414, rel_tol=1e-4)
threads = len(os.listdir("/proc/self/task"))
loss = libloss.torch.binary_cross_entropy_with_logits(z, torch.zeros_like(z))
assert math.isclose(loss, 2.3414, rel_tol=1e-4)
assert len(os.listdir("/proc/self/task")) == threads
assert "torch._dynamo" not in sys.modules, "it doubles the time of the import"
"""
    run_program(program)


# ---- What goes to PyTorch ------------------------------------------------------------------------


def test_input_that_only_pytorch_accepts():
    x = normal(9, 5)
    same("binary_cross_entropy_with_logits", x, 3 * x, covered=False)
    same("poisson_nll_loss", x, -uniform(9, 5), covered=False)
    same("poisson_nll_loss", x, 5 * uniform(9, 5), full=True, covered=False)
    same("poisson_nll_loss", uniform(9, 5), x, log_input=False, covered=False)
    same("mse_loss", x, uniform(9, 5), weight=normal(9, 5), covered=False)
    with pytest.warns(UserWarning, match="broadcasting"):
        same("mse_loss", normal(9, 1), normal(9), covered=False)


@pytest.mark.parametrize("name", [*ELEMENTWISE, "cross_entropy"])
def test_a_gradient_by_the_target(name):
    same(name, uniform(9, 5, seed=3), uniform(9, 5), variables=2, covered=True)


def test_symbolic_tracing_records_pytorchs_function():
    traced = torch.fx.symbolic_trace(lambda x, y: lt.cross_entropy(x, y))
    assert traced(*batch("cross_entropy")) == F.cross_entropy(*batch("cross_entropy"))


def test_a_fault_in_a_job_is_not_hidden_by_a_fallback(monkeypatch):
    def broken(*arguments, **options):
        raise ValueError("a fault")

    monkeypatch.setattr("libloss.torch._jobs.tensor_loss", broken)
    with pytest.raises(ValueError, match="a fault"):
        lt.mse_loss(*batch("mse_loss"))


def test_a_bad_label_raises_pytorchs_error_after_the_librarys():
    with pytest.raises(IndexError, match="7") as raised:
        lt.cross_entropy(normal(2, 3), torch.tensor([0, 7]))
    assert "label" in str(raised.value.__context__)


X, T, Y, BEYOND = normal(9, 5), uniform(9, 5), labels(5, 9), torch.tensor([[0], [5]])
MISTAKES = [
    (RuntimeError, "between 0 and 1", lambda: lt.binary_cross_entropy(3 * X, T)),
    (RuntimeError, "size", lambda: lt.binary_cross_entropy_with_logits(X, T, weight=uniform(4))),
    (RuntimeError, "weight", lambda: lt.cross_entropy(X, Y, weight=uniform(4))),
    (ValueError, "batch", lambda: lt.cross_entropy(X, Y[:1])),
    (ValueError, "reduction", lambda: lt.mse_loss(X, T, reduction="batchmean")),
    (RuntimeError, "beta", lambda: lt.smooth_l1_loss(X, T, beta=-1.0)),
    (ValueError, "softcap", lambda: lt.cross_entropy(X, Y, softcap=0.0)),
    (ValueError, "temperature", lambda: lt.cross_entropy(X, Y, temperature=-1.0)),
    (ValueError, "z_loss", lambda: lt.cross_entropy(X, Y, z_loss=-1.0)),
    (ValueError, "divisor", lambda: lt.cross_entropy(X, Y, divisor=0)),
    (ValueError, "divisor", lambda: lt.cross_entropy(X, Y, divisor=2, reduction="sum")),
    (ValueError, "gamma", lambda: lt.sigmoid_focal_loss(X, T, gamma=-1.0)),
    (ValueError, "alpha", lambda: lt.sigmoid_focal_loss(X, T, alpha=2.0)),
    (ValueError, "reduction", lambda: lt.sigmoid_focal_loss(X, T, reduction="all")),
    (ValueError, "weight's shape", lambda: lt.entropy(X, weight=X)),
    (ValueError, "dim 2", lambda: lt.entropy(X, dim=2)),
    (ValueError, "beta", lambda: lt.distillation_js_div(X, X, 1.0)),
    (ValueError, "beta", lambda: lt.distillation_js_div(X, X, 0.0)),
    (ValueError, "must be labels", lambda: lt.softmax_focal_loss(X, X)),
    (ValueError, "gamma", lambda: lt.softmax_focal_loss(X, Y, -1.0)),
    (ValueError, r"target\[1, 0\] is 5", lambda: lt.dice_loss(X[:2, :, None], BEYOND)),
    (ValueError, r"the target \(4, 5\)", lambda: lt.dice_loss(normal(2, 3, 4, 5), labels(3, 4, 5))),
]


@pytest.mark.parametrize(("error", "words", "mistake"), MISTAKES, ids=[m[1] for m in MISTAKES])
def test_mistakes_are_named_in_pytorchs_errors_where_it_has_the_loss(error, words, mistake):
    with pytest.raises(error, match=words):
        mistake()


# ---- Signatures and modules ----------------------------------------------------------------------


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", [n for n in lt.__all__ if hasattr(F, n) or hasattr(torch.nn, n)])
def test_signatures_add_only_keywords(name):
    ours = parameters(getattr(lt, name))
    theirs = parameters(getattr(F, name, None) or getattr(torch.nn, name))
    assert [p for p in ours if p in theirs] == theirs
    assert all(p[1] is inspect.Parameter.KEYWORD_ONLY for p in ours if p not in theirs)


MODULES = [
    ("MSELoss", "mse_loss", {}),
    ("L1Loss", "l1_loss", {}),
    ("HuberLoss", "huber_loss", {"delta": 0.3}),
    ("SmoothL1Loss", "smooth_l1_loss", {"beta": 0.3}),
    ("PoissonNLLLoss", "poisson_nll_loss", {}),
    ("KLDivLoss", "kl_div", {"log_target": True}),
    ("BCELoss", "binary_cross_entropy", {"weight": uniform(5)}),
    ("BCEWithLogitsLoss", "mse_loss", {"weight": uniform(5), "pos_weight": uniform(5, seed=5)}),
    ("NLLLoss", "nll_loss", {"weight": uniform(5)}),
    ("CrossEntropyLoss", "cross_entropy", {"weight": uniform(5), "label_smoothing": 0.1}),
]


@pytest.mark.parametrize(("name", "data", "options"), MODULES)
def test_modules(name, data, options):
    ours, theirs = (getattr(home, name)(reduction="sum", **options) for home in (lt, torch.nn))
    compare(ours, theirs, *batch(data))


@pytest.mark.parametrize("name", [n for n in lt.__all__ if n.endswith("Loss")])
def test_a_module_is_pytorchs_and_hands_on_every_option_that_its_function_shares(name):
    kind = getattr(lt, name)
    assert issubclass(kind, getattr(torch.nn, name, torch.nn.Module))
    required = {"LinearCrossEntropyLoss": (3, 2), "SSIMLoss": (1,), "MSSSIMLoss": (1,)}
    module = kind(*required.get(name, ()))
    taken = inspect.signature(kind._functional).parameters
    assert set(kind._keywords) == {option for option in taken if hasattr(module, option)}


@pytest.mark.parametrize(
    "name",
    [name for name in lt.__all__ if name.lower().endswith("loss")] + ["cross_entropy", "kl_div"],
)
def test_everything_takes_divisor_and_out_dtype(name):
    found = getattr(lt, name)
    taken = inspect.signature(getattr(found, "forward", found)).parameters
    assert "out_dtype" in taken
    assert ("divisor" in taken) == ("dice" not in name.lower())  # a ratio is no sum over the batch


@pytest.mark.parametrize(
    ("name", "data"),
    [
        *(module[:2] for module in MODULES),
        ("SigmoidFocalLoss", "mse_loss"),
        ("DistillationKLDivLoss", "mse_loss"),
    ],
)
def test_a_module_passes_them_on(name, data):
    total = getattr(lt, name)(reduction="sum")(*batch(data))
    loss = getattr(lt, name)()(*batch(data), divisor=4, out_dtype=torch.float32)
    torch.testing.assert_close(loss, (total / 4).float())


# ---- Extras --------------------------------------------------------------------------------------


def capped_cross_entropy(input, target, softcap, temperature, z_loss, reduction, weight):
    logits = softcap * torch.tanh(input / softcap) / temperature
    kept = target != -100
    terms = F.cross_entropy(logits, target, weight, reduction="none")
    terms = terms + z_loss * logits.logsumexp(1) ** 2 * kept
    total = {"none": None, "sum": 1, "mean": weight[target[kept]].sum()}[reduction]
    return terms if total is None else terms.sum() / total


def test_softcap_temperature_and_z_loss(reduction):
    options = {"softcap": 2.0, "temperature": 0.7, "z_loss": 0.1}
    options |= {"weight": uniform(5), "reduction": reduction}
    data = batch("cross_entropy")
    loss = compare_both_ways(lt.cross_entropy, capped_cross_entropy, *data, **options)
    assert torch.equal(lt.CrossEntropyLoss(**options)(*data), loss)


@pytest.mark.parametrize("divisor", [40, torch.tensor(40)])
@pytest.mark.parametrize("name", LOSSES)
def test_divisor(name, divisor):
    def reference(input, target, divisor):
        return getattr(F, name)(input, target, reduction="sum") / divisor

    compare_both_ways(getattr(lt, name), reference, *batch(name), divisor=divisor)


@pytest.mark.parametrize("reduction", [*REDUCTIONS, "batchmean"])
@pytest.mark.parametrize("dim", [-1, 1])
def test_distillation(dim, reduction):
    def reference(student, teacher, temperature, dim, reduction):
        p, q = (torch.softmax(z / temperature, dim) for z in (teacher, student))
        terms = kl(p, q, dim)
        return terms.sum() / 3 if reduction == "batchmean" else reduced(terms, reduction)

    options = {"temperature": 2.0, "dim": dim, "reduction": reduction}
    data = normal(3, 4, 7), normal(3, 4, 7, seed=5)
    loss = compare(lt.distillation_kl_div, reference, *data, **options)
    compare(lt.distillation_kl_div, reference, *data, variables=2, **options)
    assert torch.equal(lt.DistillationKLDivLoss(**options)(*data), loss)


def test_a_teacher_may_run_in_inference_mode():
    with torch.inference_mode():
        teacher = normal(4, 7, seed=5)
    student = normal(4, 7).requires_grad_()
    lt.distillation_kl_div(student, teacher, reduction="sum").backward()
    assert_near(student.grad, student.detach().softmax(1) - teacher.softmax(1), 1e-12)


@pytest.mark.parametrize("alpha", [0.25, -1.0])
def test_focal_loss(alpha, reduction):
    def reference(z, t, alpha, gamma, reduction):
        miss = torch.where(t == 1, torch.sigmoid(-z), torch.sigmoid(z))
        terms = -torch.log1p(-miss) * miss**gamma
        terms = terms * torch.where(t == 1, alpha, 1 - alpha) if alpha >= 0 else terms
        return reduced(terms, reduction)

    options = {"alpha": alpha, "gamma": 1.5, "reduction": reduction}
    data = normal(9, 5), uniform(9, 5) > 0.5
    loss = compare_both_ways(lt.sigmoid_focal_loss, reference, *data, **options)
    assert torch.equal(lt.SigmoidFocalLoss(**options)(*data), loss)


def test_focal_loss_has_a_second_derivative_and_one_by_the_target():
    def loss(z, t):
        return lt.sigmoid_focal_loss(z, t, gamma=0.5)

    input, target = normal(9).requires_grad_(), uniform(9)
    assert torch.autograd.gradgradcheck(lambda z: loss(z, target), input)
    assert torch.autograd.gradcheck(loss, (input, target.requires_grad_()))
    sure = torch.tensor([900.0], requires_grad=True)
    assert torch.autograd.grad(loss(sure, torch.ones(1)), sure, create_graph=True) == (0,)


# ---- A sharded vocabulary ------------------------------------------------------------------------


def test_a_single_shard_has_a_first_derivative_and_refuses_a_second(monkeypatch):
    """The example torch_sharded.py has two processes."""
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 1)
    monkeypatch.setattr(torch.distributed, "all_gather", lambda to, own, group: to[0].copy_(own))
    sharded = functools.partial(lt.sharded_cross_entropy, first_class=0, vocabulary=5)
    input, target = batch("cross_entropy")
    for reduction, each in itertools.product(REDUCTIONS, (target, uniform(9, 5))):
        options = {"weight": uniform(5), "label_smoothing": 0.1, "reduction": reduction}
        compare(sharded, F.cross_entropy, input, each, **options)
    with pytest.raises(NotImplementedError, match="first derivative"):
        torch.autograd.grad(sharded(input.requires_grad_(), target), input, create_graph=True)
