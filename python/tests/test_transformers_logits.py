"""The logits of a fused call, which are computed when they are read."""

import copy
import weakref

import pytest
from test_transformers import (
    VOCABULARY,
    assert_same_gradients,
    is_unread,
    new_batch,
    new_model,
    pair,
    patch,
    seeded,
    strict,
    torch,
)
from torch_support import reloaded

import libloss.torch

LABELS = new_batch()["input_ids"]


def test_their_shape_and_type_cost_nothing():
    with torch.autocast("cpu"):
        plain, logits = (seeded(model).logits for model in pair("roberta"))
    assert isinstance(logits, torch.Tensor)
    for name in "shape", "dtype", "device", "ndim", "requires_grad":
        assert getattr(logits, name) == getattr(plain, name)
    assert (len(logits), logits.size(-1), logits.dim()) == (3, VOCABULARY, 3)
    wide = logits.float()
    assert wide.dtype is torch.float32
    assert is_unread(logits)
    assert is_unread(wide)
    assert torch.equal(wide, plain.float())  # as under the call's autocast


READINGS = {
    "method": lambda z: z.argmax(-1),
    "index": lambda z: z[LABELS > 500],
    "in a list": lambda z: torch.cat([z, z]),
    "by keyword": lambda z: torch.add(torch.ones(()), other=z),
    "numpy": lambda z: z.detach().numpy(),
    "tolist": lambda z: z.tolist()[0][0],
    "data": lambda z: z.data,
    "iteration": list,
    "saving": reloaded,
    "deepcopy": lambda z: copy.deepcopy(z.detach()),
    "compiled": lambda z: torch.compile(lambda z: z.softmax(-1), backend="eager")(z),
}


@pytest.mark.parametrize("reading", READINGS)
def test_reading_them_after_the_backward_pass(reading):
    outputs = [seeded(model) for model in pair("bart")]
    for output in outputs:
        output.loss.backward()
    expected, found = (READINGS[reading](output.logits) for output in outputs)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits):
        return logits.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


def after_a_look(logits):
    with torch.inference_mode():
        logits.argmax()
    return logits.square().mean()


def in_place(logits):
    before = logits.clone()
    logits[..., :100] = 0
    logits /= 2
    return (logits * before).mean() + logits.float().clone().mean()


def by_libloss(logits):
    ones = torch.ones(logits.shape)
    with strict():
        return (
            libloss.torch.mse_loss(logits, ones)
            + libloss.torch.sigmoid_focal_loss(logits, ones, reduction="mean")
            + libloss.torch.distillation_kl_div(ones, logits)
            + libloss.torch.cross_entropy(logits.mT, LABELS)
        )


def against_their_own_softmax(logits):
    with torch.no_grad():
        targets = logits / 2, logits.tanh(), logits.float() * 2
    return sum((logits * target.softmax(-1)).mean() for target in targets) * VOCABULARY


PENALTIES = {
    "plain": lambda z: z.logsumexp(-1).square().mean(),
    "an autograd function": lambda z: Reversed.apply(z).square().mean(),
    "after a look": after_a_look,
    "in place": in_place,
    "libloss": by_libloss,
    "a target without gradients": against_their_own_softmax,
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("family", ["gemma2", "roberta", "bart"])
def test_a_second_loss_of_them_has_its_gradients(family, penalty):
    models = pair(family)
    for model in models:
        output = seeded(model)
        (output.loss + PENALTIES[penalty](output.logits)).backward()
    assert_same_gradients(*models)


def test_a_second_loss_of_a_compiled_calls_logits_has_its_gradients():
    plain, patched = pair(use_cache=False)
    models = plain, torch.compile(patched, fullgraph=True, backend="eager")
    for penalty in after_a_look, by_libloss, against_their_own_softmax:
        for model in models:
            model.zero_grad()
            output = seeded(model)
            (output.loss + penalty(output.logits)).backward()
        assert_same_gradients(plain, patched)

    with pytest.raises(TypeError, match="would lose the gradient"):
        Reversed.apply(seeded(models[1]).logits)
    logits = seeded(models[1]).logits
    patched.lm_head.weight.data.add_(1)
    with pytest.raises(RuntimeError, match="head has changed"):
        logits.argmax(-1)


@pytest.mark.parametrize("change", [lambda z: z.mul_(3), lambda z: z[..., :100].zero_()])
@pytest.mark.filterwarnings("ignore:.*own loss goes unused")
def test_an_autograd_function_does_not_miss_a_change_in_place(change):
    models = pair()
    for model in models:
        logits = seeded(model).logits
        change(logits)
        Reversed.apply(logits.clone()).square().mean().backward()
    assert_same_gradients(*models)
    with pytest.raises(RuntimeError, match=r"changed in place.*logits\.clone\(\)"):
        Reversed.apply(logits)


@pytest.mark.filterwarnings("ignore:.*own loss goes unused")
def test_a_second_loss_holds_nothing_after_its_backward_pass():
    logits = seeded(patch(new_model())).logits
    hidden, loss = weakref.ref(logits.deferred.operands[0].untyped_storage()), logits.mean()
    loss.backward()
    del logits
    assert hidden() is None


CHANGES = {
    "SGD": lambda model: torch.optim.SGD(model.parameters(), 0.1).step(),
    "fused AdamW": lambda model: torch.optim.AdamW(model.parameters(), fused=True).step(),
    "data": lambda model: model.lm_head.weight.data.mul_(2),
    "one weight": lambda model: model.lm_head.weight.detach()[5, 5].zero_(),
    "a later bias": lambda model: model.final_logits_bias.data[0, 7].zero_(),
    "type": lambda model: model.double(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_reading_them_after_the_head_has_changed_is_an_error(change):
    plain, patched = pair("bart")
    read, unread = seeded(patched), seeded(patched)
    read.loss.backward()
    read.logits.sum()
    CHANGES[change](patched)
    assert torch.equal(read.logits, seeded(plain).logits)
    assert unread.logits.shape == read.logits.shape
    assert "unread before their head changed" in repr(unread)
    with pytest.raises(RuntimeError, match=r"head has changed.*keep_logits=True"):
        unread.logits.argmax(-1)


def test_a_frozen_head_leaves_them_readable_after_a_step():
    plain, patched = pair()
    patched.lm_head.requires_grad_(False)
    output = seeded(patched)
    output.loss.backward()
    CHANGES["fused AdamW"](patched)
    assert torch.equal(output.logits, seeded(plain).logits)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_training_call_without_gradients(mode):
    models = pair("roberta")
    with mode():
        expected, found = map(seeded, models)
    assert is_unread(found.logits)
    assert not found.logits.requires_grad
    assert torch.equal(found.logits, expected.logits)
    found.logits.transpose_(0, 1)
    found.logits.requires_grad_()
    assert (found.logits.shape, found.logits.requires_grad) == ((12, 3, VOCABULARY), True)


def test_waiting_for_the_losss_gradient_in_them_is_an_error():
    with pytest.raises(RuntimeError, match="keep_logits=True"):
        seeded(patch(new_model())).logits.retain_grad()


def test_c_code_that_takes_their_memory_gets_an_error():
    plain, logits = (seeded(model).logits for model in pair())
    has_own_message = hasattr(torch._C, "_set_storage_data_ptr_access_error_msg")
    message = r"pass logits\.detach\(\)" if has_own_message else "Cannot access data pointer"
    for lazy in logits, logits.clone():
        with pytest.raises(RuntimeError, match=message):
            torch.utils.dlpack.to_dlpack(lazy)
    assert torch.equal(torch.from_dlpack(torch.utils.dlpack.to_dlpack(logits.detach())), plain)
