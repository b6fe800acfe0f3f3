"""Every route to a loss gives one answer, with masks, zero weights and mixed types."""

import functools
import math
import random

import pytest
from torch_routes import ROUTES, assert_routes_agree, backward, compiled, eager
from torch_support import LOSSES, F, assert_near, batch, normal, run_program, torch, uniform

import libloss.torch as lt

INF, NAN = math.inf, math.nan
TYPES = [torch.float64, torch.float32, torch.float32, torch.bfloat16, torch.float16]
ROWS, CLASSES = 6, 5


class Draw(random.Random):
    """Row 0 is an ordinary one. Row 1 may be left out by its weight, and row 2 by the caller."""

    def __init__(self, seed):
        super().__init__(seed)
        self.generator = torch.Generator().manual_seed(self.getrandbits(32))
        self.dtype = self.choice(TYPES)
        self.options = {"reduction": self.choice(["mean", "sum", "none"])}
        self.shape = self.choice([(ROWS, CLASSES), (ROWS, CLASSES, 3)])

    def maybe(self, **options):
        self.options |= {k: v for k, v in options.items() if self.random() < 0.5}

    def any_type(self):
        return self.choice([self.dtype, self.choice(TYPES)])

    def uniform(self, shape=None, dtype=None):
        values = 0.05 + 0.9 * torch.rand(shape or self.shape, generator=self.generator)
        return values.to(dtype or self.any_type())

    def scores(self, dtype=None):
        scores = (6 * self.uniform() - 3).to(dtype or self.dtype)
        if self.options["reduction"] == "none":
            self.spoil(scores, 2)
        return scores

    def spoil(self, tensor, row):
        tensor[row] = self.choice([NAN, -INF, INF])


def elementwise(name, draw):
    input, target = draw.scores(), draw.uniform()
    if name == "binary_cross_entropy":
        input = input.sigmoid()
    elif name in ("poisson_nll_loss", "kl_div", "binary_cross_entropy_with_logits"):
        input[3], target[3] = -INF, 0
    if name == "kl_div" and draw.random() < 0.5:
        target, draw.options["log_target"] = target.log(), True
    if name == "sigmoid_focal_loss":
        input[3], target[3], input[4], target[4] = -INF, 0, INF, 1
        draw.maybe(gamma=0.5, alpha=-1.0)
    if name == "binary_cross_entropy_with_logits":
        draw.maybe(pos_weight=draw.uniform(draw.shape[-1:]))
    if name in ("mse_loss", "l1_loss", "huber_loss") or name.startswith("binary"):
        draw.maybe(weight=draw.uniform())
    if "weight" in draw.options:
        draw.options["weight"][1] = 0
        draw.spoil(draw.choice([input, target]), 1)
    return [input], [target]


def categorical(name, draw):
    input = draw.scores()
    input[3:, 4] = -INF
    target = torch.randint(1, 4, (ROWS, *draw.shape[2:]), generator=draw.generator)
    draw.maybe(weight=draw.uniform([CLASSES]))
    if name == "cross_entropy":
        draw.maybe(label_smoothing=0.1, temperature=0.7, softcap=2.0, z_loss=0.01)
    is_plain = "label_smoothing" not in draw.options and "z_loss" not in draw.options
    if name == "cross_entropy" and draw.random() < 0.3:
        target = draw.uniform()
        target[3:, 4] = 0
        if is_plain:
            target[1] = 0
            draw.spoil(input, 1)
        return [input], [target]
    target[1] = -100
    if "weight" in draw.options and is_plain:
        draw.options["weight"][0], target[1] = 0, 0
    draw.spoil(input, 1)
    return [input], [target]


def distillation(name, draw):
    student, teacher = draw.scores(), draw.scores(draw.any_type())
    student[3, 4] = teacher[3:, 4] = -INF
    draw.options["dim"] = 1
    draw.maybe(temperature=2.0)
    return [student], [teacher]


def head(name, draw):
    draw.dtype = draw.choice(TYPES[:2])
    input = draw.uniform((*draw.shape[::2], 4), draw.dtype)
    target = torch.randint(4, input.shape[:-1], generator=draw.generator)
    bias = draw.uniform([CLASSES], draw.dtype)
    target[1], bias[4] = -100, -INF
    draw.spoil(input, 1)
    if draw.options["reduction"] == "none":
        draw.spoil(input, 2)
    draw.maybe(linear_bias=bias, weight=draw.uniform([CLASSES]))
    draw.maybe(label_smoothing=0.1, temperature=0.7, softcap=2.0, z_loss=0.01)
    return [input, 4 * draw.uniform((CLASSES, 4), draw.dtype)], [target]


CASES = dict.fromkeys([*LOSSES, "sigmoid_focal_loss"], elementwise) | {
    "nll_loss": categorical,
    "cross_entropy": categorical,
    "distillation_kl_div": distillation,
    "linear_cross_entropy": head,
}


@pytest.mark.parametrize("name", CASES)
def test_random_calls(name):
    for seed in range(40 if name == "cross_entropy" else 12):
        draw = Draw(f"{name} {seed}")
        variables, constants = CASES[name](name, draw)
        draw.maybe(out_dtype=draw.choice(TYPES))
        if draw.options["reduction"] == "mean":
            draw.maybe(divisor=draw.choice([7, torch.tensor(7)]))

        def loss(*variables, constants=constants, options=draw.options):
            return getattr(lt, name)(*variables, *constants, **options)

        result = loss(*variables)
        upstream = 1 + torch.rand(result.shape, generator=draw.generator).to(result.dtype)
        if result.dim():
            upstream[2] = 0
        _, *gradients = assert_routes_agree(loss, *variables, upstream=upstream, compiles=seed == 0)
        assert (result[upstream != 0].isfinite()).all(), seed
        assert all(g.isfinite().all() and g.any() for g in gradients), seed


def test_smoothing_leaves_out_a_masked_class():
    loss = functools.partial(lt.cross_entropy, target=torch.tensor([1]), label_smoothing=0.1)
    value, gradient = assert_routes_agree(loss, torch.tensor([[0, 1, -INF]]).double())
    assert value.item() == pytest.approx(0.36326168751822283, rel=1e-14)
    slope = 1 / (1 + math.e) - 0.05
    assert gradient[0].tolist() == pytest.approx([slope, -slope, 0], rel=1e-14)


@pytest.mark.parametrize(
    ("logits", "value", "gradient"),
    [
        ([30, 0, 0], 2 * math.exp(-30), [-2 * math.exp(-30), math.exp(-30), math.exp(-30)]),
        ([INF, 0, 1], 0, [0, 0, 0]),
        ([0, INF, 1], INF, [-1, 1, 0]),
        ([-INF, 0, 0], INF, [-1, 0.5, 0.5]),
    ],
)
def test_confident_and_infinite_logits(logits, value, gradient):
    capped = functools.partial(lt.cross_entropy, target=torch.tensor([0]), softcap=3.0)
    assert_routes_agree(capped, torch.tensor([logits], dtype=torch.float64))
    loss = functools.partial(lt.cross_entropy, target=torch.tensor([0]))
    found = assert_routes_agree(loss, torch.tensor([logits], dtype=torch.float32))
    assert [found[0].item(), *found[1][0].tolist()] == pytest.approx([value, *gradient], 1e-5, 0)


@pytest.mark.parametrize("name", [*LOSSES, "sigmoid_focal_loss", "distillation_kl_div"])
def test_a_nan_that_counts_reaches_the_gradient(name):
    input, target = batch(name if name in LOSSES else "kl_div")
    (target if name == "kl_div" else input)[0] = NAN
    value, gradient = assert_routes_agree(
        lambda x: getattr(lt, name)(x, target, reduction="sum"), input
    )
    assert value.isnan()
    assert gradient[0].isnan().all() or name == "nll_loss"


@pytest.mark.parametrize("name", ["mse_loss", "cross_entropy", "nll_loss"])
def test_a_mean_without_weight_is_nan_and_has_no_gradient(name):
    input, target = batch(name)
    weight = torch.zeros((9, 5) if name == "mse_loss" else 5)
    value, gradient = assert_routes_agree(
        lambda x: getattr(lt, name)(x, target, weight=weight), input
    )
    assert value.isnan()
    assert not gradient.any()


def test_an_infinite_upstream_gradient_spares_a_weight_of_0():
    def root(x):
        return lt.mse_loss(
            x, torch.zeros(2), reduction="none", weight=torch.tensor([0, 1.0])
        ).sqrt()

    assert assert_routes_agree(root, torch.ones(2))[1].tolist() == [0, 1]


def test_a_weight_of_0_has_its_own_gradient():
    weight = torch.zeros(2, requires_grad=True)
    lt.mse_loss(torch.tensor([2, 3.0]), torch.zeros(2), reduction="sum", weight=weight).backward()
    assert weight.grad.tolist() == [4, 9]


@pytest.mark.parametrize("teacher_type", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_a_teacher_of_another_type(teacher_type):
    student = torch.tensor([[8.0, 7, 5]])
    loss = functools.partial(lt.distillation_kl_div, target=student.to(teacher_type))
    for route in (eager, *ROUTES.values()):
        value, gradient = route(loss, [student], None)
        assert value == 0
        assert gradient.abs().max() < 2**-24


def test_a_teachers_row_that_is_left_out():
    teacher = torch.tensor([[0, 0], [-INF, -INF]])
    loss = functools.partial(lt.distillation_kl_div, target=teacher, reduction="none")
    student = torch.tensor([[math.log(3), 0]] * 2)
    _, gradient = assert_routes_agree(lambda z: loss(z)[0], student, compiles=True)
    assert_near(gradient, torch.tensor([[0.25, -0.25], [0, 0]]), 1e-6)


@pytest.mark.parametrize("extra", [{}, {"temperature": 1.0}, {"z_loss": 0.0}, {"softcap": 1e9}])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_head_takes_its_softmax_over_the_classes(reduction, extra):
    x, w, target = normal(2, 50, 16), normal(50, 16, seed=5), torch.arange(100).view(2, 50) % 50
    loss = functools.partial(lt.linear_cross_entropy, target=target, reduction=reduction, **extra)
    expected = F.cross_entropy((x @ w.T).mT, target, reduction=reduction)
    assert_near(assert_routes_agree(loss, x, w)[0], expected, 1e-12)
    with pytest.raises(RuntimeError, match="shape"):
        loss(x, w, target=target.T)


# ---- Tensors that change before the backward pass ------------------------------------------------


@pytest.mark.parametrize("route", ["checkpointed", "offloaded"])
@pytest.mark.parametrize("name", ["cross_entropy", "mse_loss"])
@pytest.mark.parametrize("edited", [0, 1], ids=["input", "target"])
def test_an_edit_after_the_loss_is_noticed_under_hooks(edited, name, route):
    input, target = batch(name)

    def loss(x):
        tensors = [x * 1, target.clone()]
        value = getattr(lt, name)(*tensors)
        tensors[edited].zero_()
        return value.exp()  # which a checkpoint has to recompute, and the edit with it

    with pytest.raises(RuntimeError, match="inplace"):
        ROUTES[route](loss, [input], None)


def test_edits_before_the_loss_and_copies_by_hooks_are_no_error():
    input, target = batch("cross_entropy")
    assert_routes_agree(lambda x: lt.cross_entropy((x * 1).mul_(2).add_(1), target), input)

    def loss(x):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.clone().mul_(1), lambda t: t):
            logits = x * 1
            value = lt.cross_entropy(logits, target)
        logits.zero_()
        return value

    expected = eager(lambda x: F.cross_entropy(x, target), [input], None)
    torch.testing.assert_close(eager(loss, [input], None), expected)


# ---- The divisor ---------------------------------------------------------------------------------


@pytest.mark.parametrize("divisor", [0, torch.tensor(0), torch.zeros(1, requires_grad=True)])
def test_a_divisor_of_0_where_every_label_is_ignored(divisor):
    ignored = torch.full((9,), -100)
    for loss in (
        lambda x: lt.cross_entropy(x, ignored, divisor=divisor),
        lambda x: lt.linear_cross_entropy(x, torch.eye(5).double(), ignored, divisor=divisor),
    ):
        value, gradient = assert_routes_agree(loss, normal(9, 5), compiles=type(divisor) is int)
        assert value == 0
        assert not gradient.any()


@pytest.mark.parametrize("route", [eager, compiled, *ROUTES.values()])
def test_a_bad_divisor_is_an_error_on_every_route(route):
    (input, target), divisor = batch("cross_entropy"), torch.zeros(())
    for value in (-3, 0) if route is compiled else (-3, 0, INF, NAN):
        divisor.fill_(value)
        with pytest.raises(ValueError, match="divisor must be positive"):
            route(lambda x: lt.cross_entropy(x, target, divisor=divisor), [input], None)


def test_a_divisor_for_each_sample_under_vmap():
    input, target, divisors = normal(3, 4), uniform(3, 4), torch.tensor([1.0, 2, 4])
    each = torch.vmap(lambda x, t, d: lt.mse_loss(x, t, divisor=d))
    assert_near(each(input, target, divisors), (input - target).square().sum(1) / divisors, 1e-12)
    with pytest.raises(ValueError, match="divisor"):
        each(input, target, divisors - 2)


# ---- PyTorch's names -----------------------------------------------------------------------------


@pytest.mark.parametrize("name", [*LOSSES, "linear_cross_entropy"])
def test_a_function_may_replace_pytorchs(monkeypatch, name):
    input, target = batch(name)
    rest = [torch.eye(5).double(), target] if name == "linear_cross_entropy" else [target]
    expected = getattr(lt, name)(input, *rest)
    for each in [*LOSSES, "linear_cross_entropy"]:
        monkeypatch.setattr(F, each, getattr(lt, each), raising=False)
    assert assert_routes_agree(lambda x: getattr(F, name)(x, *rest), input)[0] == expected
    assert getattr(F, name)(*(t.to("meta") for t in (input, *rest))).is_meta
    with pytest.raises(ValueError, match="all"):
        getattr(F, name)(input, *rest, reduction="all")


def test_the_import_survives_the_loss_of_private_names():
    program = """
import torch
C, forward_ad = torch._C, torch.autograd.forward_ad
names = [(C, "_are_functorch_transforms_active"), (C._functorch, "is_legacy_batchedtensor"),
         (C, "_is_tracing"), (torch.jit, "is_tracing"), (C, "_len_torch_dispatch_stack"),
         (C._autograd, "_top_saved_tensors_default_hooks"), (forward_ad, "_current_level")]
held = [getattr(*name) for name in names]
for name in names:
    delattr(*name)
import libloss.torch as lt
for name, value in zip(names, held):  # PyTorch itself still needs them
    setattr(*name, value)
x, y = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 1, 2, 0])
expected = torch.autograd.grad(torch.nn.functional.cross_entropy(x, y), x)[0]
with lt.strict():
    torch.testing.assert_close(torch.autograd.grad(2 * lt.cross_entropy(x, y), x)[0], 2 * expected)
torch.testing.assert_close(torch.func.grad(lt.cross_entropy)(x, y), expected)
"""
    run_program(program)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss"])
def test_a_residuals_target_has_a_gradient(name, reduction, dtype):
    input, target = normal(9, 5, dtype=dtype), normal(5, 9, dtype=torch.float32, seed=1).T
    weights = {} if name == "smooth_l1_loss" else {"weight": uniform(9, 5).float()}
    wide_weights = {key: weight.double() for key, weight in weights.items()}
    loss = functools.partial(getattr(lt, name), reduction=reduction, **weights)
    reference = functools.partial(getattr(F, name), reduction=reduction, **wide_weights)

    upstream = uniform(9, 5).float() if reduction == "none" else torch.tensor(3.0)
    *_, by_target = assert_routes_agree(loss, input, target, upstream=upstream)
    *_, expected = eager(reference, (input.double(), target.double()), upstream.double())
    assert_near(by_target, expected, 1e-6)
    assert_near(eager(lambda t: loss(input, t), [target], upstream)[1], expected, 1e-6)


# A loss, what makes its input and its target from logits, and its options.
LEARNED_TARGETS = [
    ("kl_div", F.logsigmoid, torch.sigmoid, {}),
    ("kl_div", F.logsigmoid, F.logsigmoid, {"log_target": True}),
    ("poisson_nll_loss", torch.clone, torch.exp, {}),
    ("cross_entropy", torch.clone, torch.sigmoid, {"weight": 5, "label_smoothing": 0.2}),
    ("binary_cross_entropy", torch.sigmoid, torch.sigmoid, {"weight": 5}),
    ("binary_cross_entropy_with_logits", torch.clone, torch.sigmoid, {}),
    (
        "binary_cross_entropy_with_logits",
        torch.clone,
        torch.sigmoid,
        {"weight": 5, "pos_weight": 5},
    ),
]


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize(("name", "make_input", "make_target", "options"), LEARNED_TARGETS)
def test_other_targets_have_a_gradient(name, make_input, make_target, options, reduction):
    input, target = make_input(normal(9, 5)), make_target(normal(5, 9, seed=1)).T
    options = {k: uniform(v) if "weight" in k else v for k, v in options.items()}
    ours, theirs = (
        functools.partial(getattr(m, name), reduction=reduction, **options) for m in (lt, F)
    )
    upstream = uniform(*theirs(input, target).shape) if reduction == "none" else normal(1)[0]
    found = assert_routes_agree(ours, input, target, upstream=upstream, roundings=8)
    torch.testing.assert_close(
        found, eager(theirs, (input, target), upstream), rtol=1e-12, atol=1e-14
    )
    assert_near(eager(lambda t: ours(input, t), [target], upstream)[1], found[2], 1e-15)


def test_a_learned_target_beside_a_learned_temperature(reduction):
    def loss(input, target, temperature):
        return lt.cross_entropy(input, target, reduction=reduction, temperature=temperature)

    variables = normal(4, 3), uniform(4, 3), uniform(1)[0] + 1
    upstream = uniform(4) if reduction == "none" else normal(1)[0]
    expected = eager(
        lambda z, t, T: F.cross_entropy(z / T, t, reduction=reduction), variables, upstream
    )
    torch.testing.assert_close(eager(loss, variables, upstream), expected)


@pytest.mark.parametrize(("name", "make_input", "make_target", "options"), LEARNED_TARGETS[:4])
def test_a_masked_class_of_a_learned_target_stays_in_libloss(
    name, make_input, make_target, options
):
    logits = normal(2, 9, 5)
    logits[:, :, 2] = logits[1, 3, 0] = -INF
    options = {k: uniform(v) if "weight" in k else v for k, v in options.items()}
    loss = functools.partial(getattr(lt, name), reduction="sum", **options)
    *_, by_target = assert_routes_agree(
        loss, make_input(logits[0]), make_target(logits[1]), roundings=8
    )
    assert by_target.isfinite().all()
    assert not by_target[:, 2].any()


def test_an_infinite_gradient_by_the_target_falls_back_in_a_checkpoints_backward_pass():
    from torch.utils.checkpoint import checkpoint

    variables = torch.tensor([1.0, 0.5]), torch.tensor([1.0, 0.25])
    loss = functools.partial(checkpoint, lt.binary_cross_entropy, use_reentrant=False)
    torch.testing.assert_close(
        backward(loss, variables, None), backward(F.binary_cross_entropy, variables, None)
    )


def test_smooth_l1_fits_though_beta_times_the_residual_does_not(reduction):
    loss = lt.smooth_l1_loss(torch.tensor([1e30]), torch.zeros(1), reduction=reduction, beta=1e12)
    assert loss.item() == pytest.approx(1e30)
