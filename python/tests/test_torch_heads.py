"""Shifted targets, scoring and distillation from heads, against PyTorch's operators on logits."""

import math

import pytest
from torch_support import (
    RELATIVE_ERROR,
    F,
    assert_near,
    compare,
    js,
    kl,
    labels,
    linear_layer,
    normal,
    reduced,
    torch,
)

import libloss.torch as lt

CLASSES = 1100
TARGET = labels(CLASSES, 3, 11)


@pytest.fixture(autouse=True)
def _no_fallback():
    with lt.strict():
        yield


def head(features=9, dtype=torch.float64, seed=0, classes=CLASSES):
    return linear_layer((3, 11), features, classes, dtype, seed)


@pytest.mark.parametrize("shift", [0, 1, 4])
def test_a_position_predicts_a_later_target(shift, reduction):
    def ours(x, w, b, target):
        return lt.linear_cross_entropy(
            x, w, target, linear_bias=b, shift=shift, reduction=reduction
        )

    def reference(x, w, b, target):
        logits = F.linear(x, w, b)[:, : 11 - shift].transpose(1, 2)
        return F.cross_entropy(logits, target[:, shift:], reduction=reduction)

    compare(ours, reference, *head(), TARGET, variables=3, covered=None)


def test_shift_of_one_sequence_of_probabilities_and_in_a_module():
    x, w, _ = head(classes=5)
    target = normal(11, 5).softmax(-1)
    expected = F.cross_entropy(x[0, :-2] @ w.T, target[2:])
    module = lt.LinearCrossEntropyLoss(9, 5, shift=2, dtype=torch.float64)
    module.linear.weight.data = w
    torch.testing.assert_close(module(x[0], target), expected)
    with pytest.raises(ValueError, match="shift must not be negative"):
        lt.linear_cross_entropy(x[0], w, target, shift=-1)


def scores(x, w, b, target, **options):
    return lt.linear_log_probs(x, w, target, linear_bias=b, entropy=True, shift=1, **options)


def expected_scores(x, w, b, target, temperature=1.0, softcap=None):
    logits, target = F.linear(x, w, b)[:, :-1], target[:, 1:]
    logits = (softcap * (logits / softcap).tanh() if softcap else logits) / temperature
    logs = logits.log_softmax(-1)
    log_prob = logs.gather(-1, target.clamp(min=0)[..., None])[..., 0] * (target != -100)
    return log_prob, -(logs.exp() * logs).sum(-1), logits.logsumexp(-1), logits.argmax(-1)


def stacked(function):
    return lambda *arguments, **options: torch.stack(function(*arguments, **options)[:2])


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "softcap": 3.0}])
def test_log_probs(dtype, options):
    data = *head(dtype=dtype), TARGET
    both = stacked(scores), stacked(expected_scores)
    compare(*both, *data, variables=3, covered=None, error=2 * RELATIVE_ERROR[dtype], **options)

    found = scores(*data, **options)
    expected = expected_scores(*(t.double() for t in data[:3]), data[3], **options)
    wide = torch.promote_types(dtype, torch.float32)
    for result, reference in zip(found[:3], expected, strict=False):
        assert result.dtype == wide
        assert_near(result, reference, RELATIVE_ERROR[wide])
    assert torch.equal(found.arg_max, expected[3])


def test_log_probs_without_entropy_and_with_a_masked_nan():
    x, w, _ = head()
    target = TARGET.clamp(min=0)
    x[0, 0] = math.nan
    found = lt.linear_log_probs(x, w.requires_grad_(), target)
    assert found.entropy is None
    assert not found.log_sum_exp.requires_grad
    found.log_prob[1:].sum().backward()
    loss = F.cross_entropy((x[1:] @ w.T).transpose(1, 2), target[1:], reduction="sum")
    assert_near(w.grad, -torch.autograd.grad(loss, w)[0], 1e-12)


@pytest.mark.parametrize("route", ["eager", "compiled", "formula"])
@pytest.mark.parametrize("labelled", [0.3, 0])
def test_log_probs_that_skip_ignored_positions(route, labelled):
    x, w, b = (t.requires_grad_() for t in head())
    is_kept = normal(3, 11).sigmoid() < labelled
    target = TARGET.clamp(min=0).masked_fill(~is_kept, -100)
    expected = [r * is_kept[:, 1:] for r in expected_scores(x, w, b, target, temperature=0.7)]

    # A learned temperature takes the formula.
    temperature = torch.tensor(0.7, dtype=torch.float64, requires_grad=route == "formula")
    function = scores
    if route == "compiled":
        function = torch.compile(scores, backend="aot_eager", fullgraph=True)
    poisoned = x.masked_fill(~is_kept.roll(-1, 1)[..., None], math.nan)
    with lt.strict(route != "formula"):
        found = function(poisoned, w, b, target, temperature=temperature, skip_ignored=True)
    torch.testing.assert_close(list(found), expected)
    ours, reference = (
        torch.autograd.grad((r[0] - r[1] / 2).sum(), (x, w, b)) for r in (found, expected)
    )
    torch.testing.assert_close(ours, reference)


def test_log_probs_by_other_routes():
    data = *head(classes=7), labels(7, 3, 11)
    reference = stacked(expected_scores)
    compiled = torch.compile(stacked(scores), backend="aot_eager", fullgraph=True)
    compare(compiled, reference, *data, variables=3, covered=None, temperature=0.5)

    def derivatives(function):
        w, temperature = data[1].clone().requires_grad_(), torch.tensor(0.5, requires_grad=True)
        total = function(data[0], w, *data[2:]).sum()
        (first,) = torch.autograd.grad(total, w, create_graph=True)
        tempered = function(*data, temperature=temperature).sum()
        return torch.autograd.grad(first.square().sum() + tempered, (w, temperature))

    with pytest.raises(lt.FallbackError, match="create_graph"):
        derivatives(stacked(scores))
    with lt.strict(False):
        torch.testing.assert_close(derivatives(stacked(scores)), derivatives(reference))


def distilled(x, w, b, teacher_x, teacher_w, teacher_b, **options):
    biases = {"linear_bias": b, "teacher_bias": teacher_b}
    return lt.linear_distillation(x, w, teacher_x, teacher_w, **biases, **options)


def expected_divergence(*heads, beta, temperature=1.0, weight=None, reduction="mean"):
    q, p = ((F.linear(*part) / temperature).softmax(-1) for part in (heads[:3], heads[3:]))
    return reduced({0: kl(p, q), 1: kl(q, p)}.get(beta, js(q, p, beta)), reduction, weight)


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_distillation(beta, reduction, dtype):
    heads = *head(9, dtype), *head(14, dtype, seed=1)
    options = {"beta": beta, "reduction": reduction, "error": 2 * RELATIVE_ERROR[dtype]}
    compare(distilled, expected_divergence, *heads, variables=3, covered=None, **options)
    options.update(temperature=2.0, weight=normal(3, 11).clamp(min=0))
    compare(distilled, expected_divergence, *heads, variables=6, covered=None, **options)


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_distillation_by_other_routes_and_with_a_masked_nan(beta):
    heads = *head(9, classes=7), *head(14, seed=1, classes=7)
    mask = normal(3, 11) > 0
    expected = expected_divergence(*heads, beta=beta, weight=mask)
    heads[0][~mask] = heads[3][~mask] = math.nan

    def loss(w):
        return distilled(heads[0], w, *heads[2:], beta=beta, weight=mask)

    with lt.strict(False):
        by_formula, value = torch.func.grad_and_value(loss)(heads[1])
    torch.testing.assert_close(value, expected)
    w = heads[1].requires_grad_()
    for route in (loss, torch.compile(loss, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(route(w), expected)
        torch.testing.assert_close(torch.autograd.grad(route(w), w)[0], by_formula)


@pytest.mark.parametrize(
    ("error", "words", "mistake"),
    [
        (IndexError, str(CLASSES), lambda: scores(*head(), torch.full_like(TARGET, CLASSES))),
        (ValueError, "temperature", lambda: scores(*head(), TARGET, temperature=0.0)),
        (ValueError, "expected input", lambda: scores(*head(), TARGET.T)),
        (TypeError, "labels", lambda: scores(*head(), TARGET.double())),
        (ValueError, "beta must be in", lambda: distilled(*head(), *head(), beta=1.5)),
        (ValueError, "may differ only", lambda: distilled(*head(), *head(classes=7))),
    ],
)
def test_mistakes_are_named(error, words, mistake):
    with pytest.raises(error, match=words):
        mistake()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["cross_entropy", "log_probs", "distillation"])
def test_the_formulas_do_not_round_logits_to_16_bits(name, dtype, autocast):
    x, w, b = head(dtype=dtype)
    b = b + 100  # as large as GPT-2's logits

    def by_temperature(x, w, b):
        temperature = torch.tensor(0.9, dtype=torch.float64, requires_grad=True)
        options = {"linear_bias": b, "temperature": temperature}
        if name == "log_probs":
            loss = lt.linear_log_probs(x, w, TARGET, **options)[0].mean()
        elif name == "distillation":
            loss = lt.linear_distillation(x, w, x, -w, out_dtype=torch.float32, **options)
        else:
            loss = lt.linear_cross_entropy(x, w, TARGET, out_dtype=torch.float32, **options)
        return torch.stack([loss, *torch.autograd.grad(loss, temperature)])

    with lt.strict(False):  # a learned temperature takes the formulas
        expected = by_temperature(x.double(), w.double(), b.double())
        with torch.autocast("cpu", dtype, enabled=autocast):
            found = by_temperature(*(t.float() if autocast else t for t in (x, w, b)))
    assert_near(found, expected, 2e-5)
