"""The sample and error inputs with which PyTorch tests its own losses."""

import pytest
from torch_support import LOSSES, RELATIVE_ERROR, F, assert_near, ran_on_libloss, torch, widen

import libloss.torch as lt

pytest.importorskip("expecttest")
op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db

NAMES = {f"nn.functional.{name}": name for name in (*LOSSES, "linear_cross_entropy")}
OPS = [op for op in op_db if op.name in NAMES and not op.variant_test_name]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def evaluate(function, sample, convert):
    """The loss, and its gradients by the input and by a linear layer's weight."""
    variables = 2 if function.__name__ == "linear_cross_entropy" else 1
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
        # What PyTorch ran itself must be its own result, and the rest near the exact one.
        on_libloss = ran_on_libloss(ours[0])
        expected = evaluate(getattr(F, name), sample, widen if on_libloss else lambda a: a)
        covered += on_libloss
        for actual, reference in zip(ours, expected, strict=True):
            assert actual.dtype == dtype
            assert_near(actual, reference, 10 * RELATIVE_ERROR[dtype] * on_libloss)
    assert covered > 0


@pytest.mark.parametrize("op", [op for op in OPS if op.error_inputs_func], ids=lambda op: op.name)
def test_error_inputs(op):
    for error in op.error_inputs("cpu"):
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex or None):
            getattr(lt, NAMES[op.name])(sample.input, *sample.args, **sample.kwargs)
