"""Each route of a call is chosen for its reason, and is the one that runs."""

import contextlib
import functools

import pytest
from torch_routes import Watching
from torch_support import F, assert_near, batch, torch

import libloss.torch as lt
from libloss.torch import _dispatch, _jobs

ROUTES = ["direct", "autograd", "operator", "formula", "original"]


@pytest.fixture
def routes(monkeypatch):
    """Who was chosen for each call, and why."""
    chosen, route = [], _dispatch.route

    def record(*arguments):
        result = route(*arguments)
        chosen.append(result[:2])
        return result

    monkeypatch.setattr(_dispatch, "route", record)
    return chosen


def within(context, function):
    def call(*arguments):
        with context():
            return function(*arguments)

    return call


def learning(name):
    return functools.partial(lt.cross_entropy, **{name: torch.ones((), requires_grad=True)})


@pytest.mark.parametrize(
    ("call", "who", "why"),
    [
        (lambda x, t: lt.mse_loss(x.detach(), t), "direct", "no gradient"),
        (within(torch.no_grad, lt.mse_loss), "direct", "no gradient"),
        (lt.mse_loss, "autograd", "a gradient is needed"),
        (lambda x, t: learning("temperature")(x.detach(), t), "autograd", "a gradient is needed"),
        (within(Watching, lt.mse_loss), "operator", "dispatch mode"),
        (learning("z_loss"), "formula", "z_loss needs a gradient"),
        (lambda x, t: lt.mse_loss(t, x), "autograd", "a gradient is needed"),
        (lambda x, t: lt.sigmoid_focal_loss(t, x), "formula", "target needs a gradient"),
        (lambda x, t: lt.mse_loss(x.to("meta"), t.to("meta")), "formula", "device meta"),
        (torch.vmap(lt.mse_loss), "formula", "torch.func"),
        (within(torch.autograd.forward_ad.dual_level, lt.mse_loss), "formula", "forward-mode"),
        (functools.partial(lt.poisson_nll_loss, full=True), "original", "full=True"),
        (
            lambda x, t: lt.l1_loss(x.cdouble(), t),
            "original",
            "input has the type torch.complex128",
        ),
    ],
)
def test_the_choice_and_its_reason(routes, call, who, why):
    input, target = batch("mse_loss")
    call(input.requires_grad_(), target)
    ((chosen, reason),) = routes
    assert chosen == who
    assert why in reason
    if who in ("formula", "original"):
        with lt.strict(), pytest.raises(lt.FallbackError, match=why):
            call(input, target)


def differentiated_twice(x, t):
    return torch.autograd.grad(lt.mse_loss(x.requires_grad_(), t), x, create_graph=True)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x, t: lt.mse_loss(x.to_sparse(), t), "input is not an ordinary dense tensor"),
        (lambda x, t: lt.mse_loss(x, t[0]), "shape"),
        (lambda x, t: lt.poisson_nll_loss(x, -t), r"target\[0.* must not be negative"),
        (learning("softcap"), "softcap needs"),
        (differentiated_twice, "create_graph"),
    ],
)
def test_the_strict_switch_names_other_reasons_too(call, reason):
    with lt.strict(), pytest.raises(lt.FallbackError, match=reason):
        call(*batch("mse_loss"))


def test_the_strict_switch_nests_and_ends():
    with lt.strict(), lt.strict(False):
        differentiated_twice(*batch("mse_loss"))
    differentiated_twice(*batch("mse_loss"))


@pytest.mark.parametrize("who", ROUTES)
def test_a_forced_route_runs(monkeypatch, who):
    input, target = batch("cross_entropy")
    expected = F.cross_entropy(input.requires_grad_(), target)
    route, tensor_loss, jobs = _dispatch.route, _jobs.tensor_loss, []
    monkeypatch.setattr(_dispatch, "route", lambda *given: (who, "forced", route(*given)[2]))
    monkeypatch.setattr(
        _jobs, "tensor_loss", lambda *a, **k: jobs.append(a) or tensor_loss(*a, **k)
    )

    loss = lt.cross_entropy(input, target)
    assert_near(loss, expected, 1e-12)
    node = loss.grad_fn and loss.grad_fn.name()
    assert {
        "direct": len(jobs) == 1 and node is None,
        "autograd": len(jobs) == 1 and node == "LibLossBackward",
        "operator": len(jobs) == 1 and "libloss_loss" in str(node),
        "formula": not jobs and node != expected.grad_fn.name(),
        "original": not jobs and node == expected.grad_fn.name(),
    } == {each: each == who for each in ROUTES}
    if who != "direct":
        assert_near(*(torch.autograd.grad(each, input)[0] for each in (loss, expected)), 1e-12)

    refusal = pytest.raises(lt.FallbackError, match="forced")
    with lt.strict(), contextlib.nullcontext() if jobs else refusal:
        lt.cross_entropy(input, target)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64], ids=str)
def test_integer_inputs_do_not_wrap_around(dtype):
    x = (torch.arange(2 * 3 * 12 * 12) * 89 % 256).view(2, 3, 12, 12).to(dtype)
    labels = (x[:, 0] % 3).long()
    losses = [
        lambda x: lt.dice_loss(x, labels),
        lambda x: lt.softmax_focal_loss(x, labels),
        lambda x: lt.entropy(x),
        lambda x: lt.distillation_kl_div(x, x.flip(1)),
        lambda x: lt.ssim_loss(x, x.flip(1), 255),
    ]
    with lt.strict():
        assert [loss(x) for loss in losses] == [loss(x.float()) for loss in losses]
