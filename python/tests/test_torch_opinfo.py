"""The sample and error inputs with which PyTorch tests its own losses."""

import pytest
from torch_support import (
    LOSSES,
    RELATIVE_ERROR,
    F,
    assert_near,
    compare,
    on_logits,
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
NAMES = [n for n in (*LOSSES, "linear_cross_entropy", *MARGINS, *UNCOVERED) if hasattr(F, n)]
# These run in libloss on every sample, and have this many variables.
OWN = {"ctc_loss": 1, "gaussian_nll_loss": 3, "cosine_embedding_loss": 2, "triplet_margin_loss": 3}
pytest.importorskip("expecttest")
EVERY_OP = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
OPS = {op.name.removeprefix("nn.functional."): op for op in EVERY_OP if not op.variant_test_name}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def samples(name, dtype):
    """`op.sample_inputs` gives the same kinds, after a slow search of the stack for a TestCase."""
    torch.testing._internal.common_utils.set_rng_seed(0)
    return OPS[name].sample_inputs_func(OPS[name], "cpu", dtype, False)


def evaluate(function, sample, convert):
    """The loss, and its gradients by the inputs and by a linear layer's weight."""
    variables = 2 if function.__name__ in ("linear_cross_entropy", "margin_ranking_loss") else 1
    arguments = [convert(a) for a in (sample.input, *sample.args)]
    leaves = [a.detach().requires_grad_() for a in arguments[:variables]]
    options = {name: convert(value) for name, value in sample.kwargs.items()}
    loss = function(*leaves, *arguments[variables:], **options)
    upstream = torch.arange(loss.numel()).view(loss.shape) % 5 - 1.5
    return loss, *torch.autograd.grad(loss, leaves, upstream.to(loss.dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_sample_inputs(name, dtype):
    covered = 0
    for sample in samples(name, dtype):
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
    for sample in samples("multilabel_soft_margin_loss", torch.float64):
        data = sample.input, sample.args[0].sigmoid()
        compare(
            lt.multilabel_soft_margin_loss, F.multilabel_soft_margin_loss, *data, **sample.kwargs
        )


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("name", OWN)
def test_samples_that_all_run_in_libloss(name, dtype):
    ours, theirs = getattr(lt, name), getattr(F, name)
    if name == "ctc_loss":
        ours, theirs = on_logits(ours), on_logits(theirs)
    for sample in samples(name, dtype):
        arguments = sample.input, *sample.args
        tensors = [torch.tensor(a) if isinstance(a, list) else a for a in arguments]
        error = 10 * RELATIVE_ERROR[dtype]
        with lt.strict():
            ours(*arguments, **sample.kwargs)
            if all(map(torch.is_tensor, tensors)):
                compare(ours, theirs, *tensors, variables=OWN[name], error=error, **sample.kwargs)


@pytest.mark.parametrize("name", [n for n in (*NAMES, *OWN) if OPS[n].error_inputs_func])
def test_error_inputs(name):
    for error in OPS[name].error_inputs_func(OPS[name], "cpu"):
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex or None):
            getattr(lt, name)(sample.input, *sample.args, **sample.kwargs)
