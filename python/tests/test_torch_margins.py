"""The margin losses give PyTorch's results, on every route."""

import functools
import math

import pytest
from torch_routes import assert_routes_agree, eager
from torch_support import RELATIVE_ERROR, F, compare, normal, torch, uniform

import libloss.torch as lt

MODULES = {
    "soft_margin_loss": ("SoftMarginLoss", {}),
    "multilabel_soft_margin_loss": ("MultiLabelSoftMarginLoss", {"weight": uniform(5)}),
    "hinge_embedding_loss": ("HingeEmbeddingLoss", {"margin": 0.5}),
    "margin_ranking_loss": ("MarginRankingLoss", {"margin": 0.5}),
}


def data(name, dtype=torch.float64):
    """The variables and the target."""
    inputs = [normal(9, 5, dtype=dtype, seed=s) for s in range(1 + ("ranking" in name))]
    signs = normal(9, 5, dtype=dtype, seed=7).sign()
    return inputs, signs.clamp(min=0) if "multilabel" in name else signs


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
@pytest.mark.parametrize("name", MODULES)
def test_functions_and_modules(name, reduction, dtype):
    (inputs, target), (module, options) = data(name, dtype), MODULES[name]
    options = {**options, "reduction": reduction}
    reference = functools.partial(getattr(F, name), **options)
    for ours in (functools.partial(getattr(lt, name), **options), getattr(lt, module)(**options)):
        assert compare(ours, reference, *inputs, target, variables=len(inputs)).dtype == dtype


@pytest.mark.parametrize("options", [{"reduction": "none"}, {"divisor": 7}], ids=str)
@pytest.mark.parametrize("name", MODULES)
def test_routes(name, options):
    inputs, target = data(name, torch.float32)
    inputs[0][1], target[1] = math.inf, 1 if name != "hinge_embedding_loss" else -1

    def loss(*inputs):
        return getattr(lt, name)(*inputs, target.bfloat16(), **MODULES[name][1], **options)

    found = assert_routes_agree(loss, *inputs, compiles="divisor" in options)
    assert all(tensor.isfinite().all() for tensor in found)
    if "divisor" in options:
        total = getattr(lt, name)(*inputs, target, **MODULES[name][1], reduction="sum")
        torch.testing.assert_close(found[0], total / 7)
    else:
        inputs[0][2] = target[2] = math.nan
        _, *gradients = assert_routes_agree(lambda *x: loss(*x)[3:], *inputs)
        assert not any(gradient[:3].any() for gradient in gradients)


@pytest.mark.parametrize("name", ["hinge_embedding_loss", "margin_ranking_loss"])
def test_a_tie_has_pytorchs_slope(name):
    signs, inputs = torch.tensor([1.0, -1]), [torch.ones(2)] * len(data(name)[0])
    found = assert_routes_agree(lambda *x: getattr(lt, name)(*x, signs), *inputs)
    torch.testing.assert_close(found, eager(lambda *x: getattr(F, name)(*x, signs), inputs, None))


def test_soft_margin_does_not_overflow():
    loss = lt.soft_margin_loss(torch.tensor([200.0, 30]), torch.tensor([-1, 1]), reduction="none")
    assert loss.tolist() == pytest.approx([200, math.exp(-30)], rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("name", "options", "arguments"),
    [
        ("MultiLabelMarginLoss", {}, (normal(2, 3), torch.tensor([[1, -1, 0], [0, 2, -1]]))),
        (
            "TripletMarginWithDistanceLoss",
            {"distance_function": F.cosine_similarity, "margin": 0.5, "swap": True},
            [normal(9, 5, seed=seed) for seed in range(3)],
        ),
    ],
)
def test_two_are_pytorchs_own(name, options, arguments):
    total = getattr(torch.nn, name)(reduction="sum", **options)(*arguments)
    assert getattr(lt, name)(**options)(*arguments, divisor=4) == total / 4
    with lt.strict(), pytest.raises(lt.FallbackError, match="no form"):
        getattr(lt, name)(**options)(*arguments)
