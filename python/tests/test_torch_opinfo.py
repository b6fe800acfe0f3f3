"""The sample and error inputs with which PyTorch tests its own losses."""

import pytest
from torch_support import (
    LOSSES,
    RELATIVE_ERROR,
    F,
    assert_near,
    assert_raises_pytorchs_errors,
    compare,
    op_infos,
    ran_on_libloss,
    torch,
    widen,
)

import libloss.torch as lt

MARGINS = ["soft_margin_loss", "hinge_embedding_loss", "margin_ranking_loss", "multi_margin_loss"]
# The first one's samples have targets outside [0, 1], and the others are PyTorch's own.
UNCOVERED = [
    "multilabel_soft_margin_loss",
    "multilabel_margin_loss",
    "triplet_margin_with_distance_loss",
]
NAMES = {
    f"nn.functional.{name}": name
    for name in (*LOSSES, "linear_cross_entropy", *MARGINS, *UNCOVERED)
}
OPS = [op for op in op_infos() if op.name in NAMES and not op.variant_test_name]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def evaluate(function, sample, convert):
    """The loss, and its gradients by the inputs and by a linear layer's weight."""
    variables = 2 if function.__name__ in ("linear_cross_entropy", "margin_ranking_loss") else 1
    arguments = [convert(a) for a in (sample.input, *sample.args)]
    leaves = [a.detach().requires_grad_() for a in arguments[:variables]]
    options = {name: convert(value) for name, value in sample.kwargs.items()}
    loss = function(*leaves, *arguments[variables:], **options)
    upstream = torch.arange(loss.numel()).view(loss.shape) % 5 - 1.5
    return loss, *torch.autograd.grad(loss, leaves, upstream.to(loss.dtype))


def test_pytorch_has_samples_for_every_loss():
    assert {NAMES[op.name] for op in OPS} == {name for name in NAMES.values() if hasattr(F, name)}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_sample_inputs(op, dtype):
    name, covered = NAMES[op.name], 0
    for sample in op.sample_inputs("cpu", dtype):
        ours = evaluate(getattr(lt, name), sample, lambda a: a)
        # What libloss ran must be near the exact result, and the rest near PyTorch's.
        on_libloss = ran_on_libloss(ours[0])
        expected = evaluate(getattr(F, name), sample, widen if on_libloss else lambda a: a)
        covered += on_libloss
        for actual, reference in zip(ours, expected, strict=True):
            assert actual.dtype == dtype
            assert_near(actual, reference, (10 if on_libloss else 1) * RELATIVE_ERROR[dtype])
    assert covered > 0 or name in UNCOVERED


def test_the_multilabel_samples_with_targets_that_libloss_takes():
    (op,) = (op for op in OPS if NAMES[op.name] == "multilabel_soft_margin_loss")
    for sample in op.sample_inputs("cpu", torch.float64):
        data = sample.input, sample.args[0].sigmoid()
        compare(lt.multilabel_soft_margin_loss, op.op, *data, **sample.kwargs)


@pytest.mark.parametrize("op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.name)
def test_error_inputs(op):
    assert_raises_pytorchs_errors(getattr(lt, NAMES[op.name]), op)
