"""The entropy, the divergences of logits, and the focal and multi-margin losses, from PyTorch."""

import functools
import math

import pytest
from torch_routes import assert_routes_agree
from torch_support import (
    F,
    assert_near,
    compare,
    js,
    kl,
    labels,
    normal,
    reduced,
    torch,
    uniform,
)

import libloss.torch as lt

INF = math.inf


# The function, its module, how many tensors of logits it takes, and its terms.
ROW_LOSSES = {
    "entropy": (lt.entropy, lt.EntropyLoss, 1, lambda q: -kl(q, 1, dim=1)),
    "kl": (lt.distillation_kl_div, lt.DistillationKLDivLoss, 2, lambda q, p: kl(p, q, dim=1)),
    "js": (
        functools.partial(lt.distillation_js_div, beta=0.3),
        functools.partial(lt.DistillationJSDivLoss, 0.3),
        2,
        functools.partial(js, beta=0.3, dim=1),
    ),
}


def logits(count, dtype=torch.float64):
    return [normal(5, 7, 3, dtype=dtype, seed=i) for i in range(count)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ROW_LOSSES)
def test_weighted_rows(name, reduction, dtype):
    function, module, count, terms = ROW_LOSSES[name]

    def reference(*tensors, weight, temperature, dim, reduction):
        return reduced(terms(*((z / temperature).softmax(dim) for z in tensors)), reduction, weight)

    data, options = logits(count, dtype), {"temperature": 2.0, "dim": 1, "reduction": reduction}
    for weight in uniform(5, 3), uniform(5, 3) < 0.7:
        loss = compare(function, reference, *data, variables=count, weight=weight, **options)
        assert torch.equal(module(**options)(*data, weight=weight), loss)


@pytest.mark.parametrize("name", ROW_LOSSES)
def test_a_learned_temperature_runs_in_the_library(name, reduction):
    function, _, count, terms = ROW_LOSSES[name]
    weight = uniform(5, 3)

    def ours(temperature, *tensors):
        with lt.strict():
            return function(
                *tensors, weight=weight, temperature=temperature, dim=1, reduction=reduction
            )

    def reference(temperature, *tensors):
        return reduced(terms(*((z / temperature).softmax(1) for z in tensors)), reduction, weight)

    compare(ours, reference, torch.tensor(1.5, dtype=torch.float64), *logits(count), variables=2)


@pytest.mark.parametrize("name", ROW_LOSSES)
def test_masked_classes_and_rows_on_every_route(name, reduction):
    function, _, count, _ = ROW_LOSSES[name]
    data, weight = logits(count), uniform(5, 3)
    for z in data:
        z[0, 2], z[1], weight[1] = -INF, math.nan, 0
    data[-1][3, 4] = -INF
    loss = functools.partial(function, weight=weight, dim=1, reduction=reduction)
    found = assert_routes_agree(loss, *data, compiles=name == "js" and reduction == "mean")
    assert all(x.isfinite().all() and x.any() for x in found)


def test_swapped_sides_give_the_reverse_kl():
    student, teacher = logits(2)
    compare(
        lambda s: lt.distillation_kl_div(teacher, s, dim=1),
        lambda s: kl(s.softmax(1), teacher.softmax(1), dim=1).mean(),
        student,
    )


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
def test_softmax_focal(gamma, reduction):
    def reference(input, target, gamma, weight, reduction):
        nll = F.cross_entropy(input, target, reduction="none")
        kept = target >= 0
        miss = torch.where(kept, 1 - (-nll).exp(), 1)
        return reduced(miss**gamma * nll, reduction, weight[target * kept] * kept)

    (input,), target, weight = logits(1), labels(6, 5, 3), uniform(7)
    options = {"gamma": gamma, "weight": weight, "reduction": reduction}
    loss = compare(lt.softmax_focal_loss, reference, input, target, **options)
    assert torch.equal(lt.SoftmaxFocalLoss(**options)(input, target), loss)

    input[:, 6], input[1, :, 0], target[0, 0], input[0, 0, 0] = -INF, math.nan, 0, 1000
    loss = functools.partial(lt.softmax_focal_loss, target=target, **options)
    assert all(x.isfinite().all() for x in assert_routes_agree(loss, input))


@pytest.mark.parametrize("p", [1, 2])
def test_multi_margin(p, reduction):
    input, target = normal(9, 70), labels(70, 9).clamp(min=0)
    options = {"p": p, "margin": 0.5, "weight": uniform(70), "reduction": reduction}
    loss = compare(lt.multi_margin_loss, F.multi_margin_loss, input, target, **options)
    assert_near(lt.MultiMarginLoss(**options)(input, target), loss, 0)
    assert_routes_agree(functools.partial(lt.multi_margin_loss, target=target, **options), input)
