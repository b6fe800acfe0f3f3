"""libloss.torch under autograd's features, PyTorch's transforms and its compiler."""

import math

import numpy as np
import pytest
from torch_routes import assert_routes_agree, eager
from torch_support import (
    LOSSES,
    F,
    assert_near,
    batch,
    compare,
    labels,
    normal,
    torch,
    uniform,
)

import libloss.torch as lt
from libloss.torch import _eager, _jobs

pytestmark = pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")


@pytest.fixture
def gradients_filled(monkeypatch):
    """The address of the gradient, or None, for each job that the library is given."""
    addresses, tensor_loss = [], _jobs.tensor_loss

    def record(*arguments, gradient, **job):
        addresses.append(None if gradient is None else gradient.data_ptr())
        return tensor_loss(*arguments, gradient=gradient, **job)

    monkeypatch.setattr(_jobs, "tensor_loss", record)
    return addresses


def variable_batch(name="cross_entropy", **options):
    input, target = batch(name, **options)
    return input.requires_grad_(), target


def expected_gradient(input, target):
    return torch.autograd.grad(F.cross_entropy(input, target), input)[0]


@pytest.mark.parametrize(
    ("reduction", "finish"), [("mean", lambda loss: loss), ("none", torch.sum)]
)
def test_backward_hands_over_the_forward_passs_gradient(gradients_filled, reduction, finish):
    input, target = variable_batch()
    finish(lt.cross_entropy(input, target, reduction=reduction)).backward()
    assert gradients_filled == [input.grad.data_ptr()]
    assert input.grad._version == 0


def test_no_gradient_is_computed_unless_one_can_be_asked_for(gradients_filled):
    input, target = variable_batch()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not lt.cross_entropy(input, target).requires_grad
    assert not lt.cross_entropy(input.detach(), target).requires_grad
    assert gradients_filled == [None] * 3


def test_summed_losses_do_not_all_keep_a_gradient(gradients_filled, monkeypatch):
    monkeypatch.setattr(_eager, "_MOST_PENDING", 1 << 19)
    input, target = variable_batch(shape=(100, 1000))
    for _ in range(2):  # the backward pass ends the wait
        gradients_filled.clear()
        first = input * 1
        losses = [lt.cross_entropy(z, target) for z in (first, first, input * 1, input * 1)]
        assert [address is not None for address in gradients_filled] == [True, True, False, False]
        (gradient,) = torch.autograd.grad(sum(losses), input)
        assert_near(gradient, 4 * expected_gradient(input, target), 1e-12)
    lt.cross_entropy(input * 1, target)  # and so does dropping the graph
    assert not _eager._pending


def test_a_retained_graph_is_unaffected_by_earlier_gradients():
    input, target = variable_batch()
    loss, expected = lt.cross_entropy(input, target), expected_gradient(input, target)
    for factor in (3.0, 1.0, -2.0):
        (gradient,) = torch.autograd.grad(factor * loss, input, retain_graph=True)
        assert_near(gradient, factor * expected, 1e-12)
        gradient.zero_()
    loss.backward()
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_changed_input_never_gives_a_wrong_gradient():
    input, target = variable_batch()
    logits = input * 1
    loss = lt.cross_entropy(logits, target)
    logits.zero_()
    loss.backward(retain_graph=True)
    assert_near(input.grad, expected_gradient(input, target), 1e-12)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_the_loss_may_be_changed_in_place():
    input, target = variable_batch()
    loss = lt.cross_entropy(input, target)
    loss /= 4
    loss.backward()
    assert_near(input.grad, expected_gradient(input, target) / 4, 1e-12)


@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_ignored_rows_get_zero_under_an_infinite_upstream_gradient(reduction):
    input, target = variable_batch()
    (lt.cross_entropy(input, target, reduction=reduction) * math.inf).sum().backward()
    assert (input.grad[target == -100] == 0).all()
    assert input.grad[target != -100].isinf().all()


def test_a_loss_scale_keeps_float16_gradients_from_underflow():
    input = torch.full((1 << 16,), 2.0**-12, dtype=torch.float16, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        loss = lt.mse_loss(input, torch.zeros_like(input))
    (loss * 2.0**20).backward()
    assert (input.grad == 2.0**-7).all()


def test_checkpointing_keeps_no_gradient(gradients_filled):
    from torch.utils.checkpoint import checkpoint

    input, target = variable_batch()
    loss = checkpoint(lambda x: lt.cross_entropy(x * 1, target), input, use_reentrant=False)
    assert gradients_filled == [None]
    loss.backward()
    assert_near(input.grad, expected_gradient(input, target), 1e-12)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("name", LOSSES)
def test_higher_forward_and_batched_derivatives(name, reduction):
    input, target = variable_batch(name, shape=(4, 3))

    def loss(x):
        return getattr(lt, name)(x, target, reduction=reduction)

    assert torch.autograd.gradcheck(loss, input, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(loss, input)


def test_per_sample_gradients_with_torch_func():
    input, target = normal(6, 5), torch.arange(6) % 5
    ours, theirs = (torch.vmap(torch.func.grad(m.cross_entropy))(input, target) for m in (lt, F))
    assert_near(ours, theirs, 1e-12)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["mse_loss", "cross_entropy"])
def test_traces_hold_no_constant_result(name):
    from torch.fx.experimental.proxy_tensor import make_fx

    data, other = batch(name), (normal(9, 5, seed=7), batch(name)[1].flip(0))
    module = lt.MSELoss() if name == "mse_loss" else lt.CrossEntropyLoss()
    traces = [make_fx(module)(*data)]
    for strict in (False, True):
        exported = torch.export.export(module, data, strict=strict)
        assert "libloss" not in exported.graph_module.code
        traces.append(exported.module())
    if hasattr(torch.jit, "trace"):
        traces.append(torch.jit.trace(module, data))
    for traced in traces:
        assert_near(traced(*other), getattr(F, name)(*other), 1e-12)


# ---- torch.compile -------------------------------------------------------------------------------


@pytest.fixture
def compiled():
    """Compiles a whole graph, and checks that the library's operator is in it."""
    torch.compiler.reset()

    def compile(function, backend="aot_eager", **options):
        def checked(graph, inputs):
            assert "libloss.loss" in graph.code
            return torch._dynamo.lookup_backend(backend)(graph, inputs)

        return torch.compile(function, backend=checked, fullgraph=True, **options)

    return compile


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_compiles(compiled, name):
    function = compiled(getattr(lt, name))
    for reduction in ("mean", "none"):
        compare(function, getattr(F, name), *batch(name), reduction=reduction, covered=None)


def test_modules_do_not_share_the_compilers_limit_on_recompiling(compiled):
    names = "MSE L1 Huber SmoothL1 KLDiv BCE BCEWithLogits SigmoidFocal SoftMargin CrossEntropy"
    data = uniform(4, 3, seed=3), uniform(4, 3)
    for name in names.split():
        module = getattr(lt, name + "Loss")()
        assert_near(compiled(module)(*data), module(*data), 1e-12)


def test_extras_compile(compiled):
    def losses(x, y, t):
        capped = lt.CrossEntropyLoss(softcap=3.0, z_loss=0.1)(x, y, divisor=(y >= 0).sum())
        distilled = lt.distillation_kl_div(x, t, temperature=2.0, reduction="batchmean")
        return capped + distilled + lt.sigmoid_focal_loss(x, t).sum()

    function = compiled(losses, dynamic=True)
    for rows in (9, 14):
        compare(
            function, losses, *batch("cross_entropy", (rows, 5)), uniform(rows, 5), covered=None
        )


def test_compiled_calls_still_go_to_pytorch_on_data_that_only_it_accepts(compiled):
    name = "binary_cross_entropy_with_logits"
    function = compiled(getattr(lt, name))
    compare(function, getattr(F, name), normal(9, 5).T, 3 * normal(5, 9, seed=5), covered=None)


def test_compiled_under_autocast_and_no_grad(compiled, gradients_filled):
    input, target = variable_batch(dtype=torch.bfloat16)
    with torch.autocast("cpu"), torch.no_grad():
        loss = compiled(lt.cross_entropy)(input, target)
        torch.testing.assert_close(loss, F.cross_entropy(input, target))
    assert gradients_filled == [None]


def test_linear_cross_entropy_compiles(compiled, reduction):
    def reference(x, w, y, reduction):
        return F.cross_entropy(x @ w.T, y, reduction=reduction)

    data = normal(9, 4), normal(7, 4), labels(7, 9)
    function = compiled(lt.linear_cross_entropy)
    compare(function, reference, *data, variables=2, reduction=reduction, covered=None)


def test_a_subclass_stays_out_of_the_compiled_operator():
    """PyTorch would refuse to dispatch it."""

    class Mask(torch.Tensor):
        pass

    input, target = batch("cross_entropy")

    def backend(graph, inputs):
        assert "libloss" not in graph.code
        return graph

    function = torch.compile(lt.cross_entropy, backend=backend, fullgraph=True)
    compare(function, F.cross_entropy, input, target.as_subclass(Mask), covered=None)


def test_inductor(compiled):
    def model(losses):
        return lambda x, y: losses.cross_entropy(2 * x.transpose(1, 2), y, label_smoothing=0.1)

    function = compiled(model(lt), "inductor")
    compare(function, model(F), normal(3, 8, 5), labels(5, 3, 8), covered=None)


def test_an_extra_follows_a_schedule_without_recompiling(compiled):
    input, target = batch("cross_entropy")
    function = compiled(lambda x, t: lt.cross_entropy(x, target, temperature=t, z_loss=0.0))
    for t in [*(1 + step / 8 for step in range(12)), torch.tensor([0.5]), np.float64(3)]:
        compare(function, lambda x, t: F.cross_entropy(x / t, target), input, t=t, covered=None)


@pytest.mark.parametrize("compiles", [False, True])
def test_learned_options_get_their_gradients(compiles):
    input, target = normal(9, 5), torch.arange(9) % 4
    input[:, 4] = -math.inf
    focal = normal(9), uniform(9)

    def losses(a, b):
        return (
            lt.cross_entropy(input, target, temperature=a, softcap=b, z_loss=a / 8)
            + lt.distillation_kl_div(input, input.flip(0), temperature=b)
            + lt.sigmoid_focal_loss(*focal, a / 4, b, "mean")
        )

    options = torch.tensor([1.5, 3.0], dtype=torch.float64, requires_grad=True)
    function = torch.compile(losses, backend="aot_eager", fullgraph=True) if compiles else losses
    function(*options).backward()
    h = 1e-6
    differences = [losses(1.5 + h, 3) - losses(1.5 - h, 3), losses(1.5, 3 + h) - losses(1.5, 3 - h)]
    assert_near(options.grad, torch.stack(differences) / (2 * h), 1e-7)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_a_learned_temperature_runs_in_libloss(reduction, dtype):
    """The logits lie near -100, as GPT-2's do."""
    input, target = (normal(8, 5, 3) - 100).to(dtype).mT.contiguous().mT, labels(4, 8, 3)
    input[3:, 4], input[1, :, 0] = -math.inf, math.nan
    options = {"reduction": reduction, "label_smoothing": 0.1, "out_dtype": torch.float64}

    def loss(z, t):
        return lt.cross_entropy(z, target, temperature=t, **options)

    temperature, h = torch.tensor([1.5], dtype=torch.float64), 1e-5
    found = assert_routes_agree(loss, input, temperature, compiles=reduction == "none")
    difference = (loss(input.double(), 1.5 + h) - loss(input.double(), 1.5 - h)).sum()
    assert_near(found[2][0], difference / (2 * h), 1e-7 if dtype is torch.float64 else 1e-4)
    assert eager(lambda t: loss(input, t).sum(), [temperature], None)[1] == found[2]


def test_a_learned_temperature_of_a_head_runs_in_libloss():
    target = labels(7, 9)

    def loss(x, w, b, t):
        return lt.linear_cross_entropy(x, w, target, linear_bias=b, temperature=t, z_loss=0.1)

    variables = normal(9, 4), normal(7, 4, seed=5), normal(7), torch.tensor(1.5).double()
    assert_routes_agree(loss, *variables)
    assert torch.autograd.gradcheck(loss, [v.requires_grad_() for v in variables])
    assert torch.autograd.gradgradcheck(loss, variables)


def test_a_float16_sum_is_divided_before_it_is_rounded(compiled):
    input, target = torch.zeros(20000, 100).half(), torch.zeros(20000, dtype=torch.int64)
    learned = torch.tensor([20000.0], requires_grad=True)
    for loss in (
        compiled(lt.cross_entropy)(input, target, divisor=20000),
        lt.cross_entropy(input, target, divisor=learned),
        lt.cross_entropy(input, target, divisor=20000, temperature=learned[0] / 20000),
    ):
        torch.testing.assert_close(loss, torch.tensor(math.log(100)).half())
    with pytest.raises(ValueError, match="positive"):
        lt.cross_entropy(input, target, divisor=torch.tensor(-1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_learning_an_option_does_not_change_the_loss(dtype):
    input = torch.tensor([[700, 690, -math.inf], [300, 300, 300]], dtype=dtype)
    weight, eye = torch.tensor([1, 2, 3], dtype=dtype), torch.eye(3, dtype=dtype)
    target = torch.tensor([1, 0])
    for loss in (
        lambda t: lt.cross_entropy(input, target, weight, label_smoothing=0.1, temperature=t / 64),
        lambda t: lt.cross_entropy(input, eye[target], temperature=t, z_loss=1e-4),
        lambda t: lt.cross_entropy(input.abs(), target, softcap=t),
        lambda t: lt.linear_cross_entropy(eye[:2], eye, target, linear_bias=input[0], softcap=t),
        lambda t: lt.distillation_kl_div(input, input - weight, temperature=t / 128),
        lambda t: lt.sigmoid_focal_loss(input[1:], eye[:1], torch.tensor(-1.0), t, "mean"),
    ):
        learned = torch.nn.Parameter(torch.ones(1))
        torch.testing.assert_close(loss(learned), loss(1.0))
        assert torch.autograd.grad(loss(learned), learned)[0].isfinite()


def test_an_option_may_change_before_the_backward_pass():
    (input, target), temperature = variable_batch(), torch.tensor(1.0)
    loss = lt.linear_cross_entropy(
        input, torch.eye(5).double(), target, temperature=temperature, reduction="none"
    )
    temperature /= 4
    (loss.sum() / (target >= 0).sum()).backward()
    assert_near(input.grad, expected_gradient(input, target), 1e-12)
