"""CTC, Dice and the losses of several predictions in libloss.torch."""

import functools
import math

import pytest
from torch_routes import ROUTES, assert_routes_agree
from torch_support import (
    RELATIVE_ERROR,
    F,
    assert_near,
    compare,
    labels,
    normal,
    on_logits,
    torch,
    uniform,
)

import libloss
import libloss.torch as lt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# ---- CTC -----------------------------------------------------------------------------------------

TARGETS = torch.tensor([[1, 1, 2], [3, 0, 0], [2, 2, 2], [0, 0, 0]])
LENGTHS = torch.tensor([6, 4, 3, 5]), torch.tensor([3, 1, 3, 0])  # the third has no alignment


@pytest.mark.parametrize("from_logits", [False, True])
def test_ctc_routes_agree(reduction, from_logits, monkeypatch):
    monkeypatch.delitem(ROUTES, "fallback")  # PyTorch cannot vectorise its own
    z = normal(6, 4, 5)
    z[4:, 1], z[0, 0, 3], z[1, 1, 3] = math.nan, -math.inf, -math.inf
    criterion = lt.CTCLoss(0, reduction, reduction != "none", from_logits=from_logits)
    upstream = normal(4) if reduction == "none" else None
    compiles = from_logits and reduction == "mean"
    _, gradient = assert_routes_agree(
        lambda x: criterion(x, TARGETS, *LENGTHS), z, upstream=upstream, compiles=compiles
    )
    assert gradient.isfinite().all()
    assert not gradient[:, 2].any()


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("low", [-3.0, -2e4, -1e9])
def test_ctcs_fallback_tells_a_masked_class_from_an_unlikely_one(low, from_logits):
    z = torch.zeros(6, 1, 3, dtype=torch.float64)
    z[:3, :, 1], z[3:, :, 1] = -math.inf, low

    def loss(z):
        return lt.ctc_loss(z, torch.tensor([[1]]), [6], [1], from_logits=from_logits)

    gradient, value = torch.func.grad_and_value(loss)(z)
    assert_near(value, loss(z), 1e-12)
    assert_near(gradient, torch.autograd.grad(loss(z.requires_grad_()), z)[0], 1e-6)
    assert value > -low - 2


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_a_frame_whose_classes_are_all_masked_has_no_path(zero_infinity, monkeypatch):
    monkeypatch.delitem(ROUTES, "fallback")
    z = normal(6, 4, 5)
    z[2, 0] = z[5, 1] = -math.inf  # the second is padding
    criterion = lt.CTCLoss(reduction="none", zero_infinity=zero_infinity)
    terms, gradient = assert_routes_agree(lambda x: criterion(x, TARGETS, *LENGTHS), z)
    assert terms[0] == (0 if zero_infinity else math.inf)
    assert not gradient[:, 0].any()


def test_ctc_has_the_true_gradient_by_log_probabilities():
    loss = functools.partial(lt.ctc_loss, zero_infinity=True)
    assert torch.autograd.gradcheck(loss, (normal(6, 4, 5).requires_grad_(), TARGETS, *LENGTHS))


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
def test_ctc_forms(dtype):
    fused, theirs = functools.partial(lt.ctc_loss, from_logits=True), on_logits(F.ctc_loss)
    batch_major = normal(4, 6, 5, dtype=dtype).transpose(0, 1)
    concatenated = torch.tensor([1, 1, 2, 3, 2, 2, 2], dtype=torch.int32)
    error = 2 * RELATIVE_ERROR[dtype]
    compare(fused, theirs, batch_major, concatenated, *LENGTHS, zero_infinity=True, error=error)
    one = batch_major[:, 0], TARGETS[0], torch.tensor(6), torch.tensor([3])
    compare(fused, theirs, *one, reduction="none", blank=4, error=error)


def test_a_ctc_divisor_replaces_the_count_of_sequences():
    arguments = normal(6, 4, 5), TARGETS, *LENGTHS, 0, "mean", True
    for divisor in (8, torch.tensor(8.0)):
        assert_near(lt.ctc_loss(*arguments, divisor=divisor), lt.ctc_loss(*arguments) / 2, 1e-12)


def test_ctc_errors_name_the_sequence():
    with pytest.raises(ValueError, match=r"targets\[1, 1\] is the blank, 0, .* sequence 1"):
        lt.ctc_loss(normal(6, 4, 5), TARGETS, LENGTHS[0], [3, 2, 3, 0])
    with pytest.raises(ValueError, match=r"input_lengths\[2\] is 7, but sequence 2"):
        lt.ctc_loss(normal(6, 4, 5), TARGETS, [6, 6, 7, 6], LENGTHS[1])


# ---- Dice ----------------------------------------------------------------------------------------


def dice_by_definition(z, target):
    p, t = z.softmax(1), F.one_hot(target.long(), z.shape[1]).movedim(-1, 1)
    terms = 1 - 2 * (p * t).sum((0, 2, 3)) / (p + t).sum((0, 2, 3))
    return terms.mean() + F.cross_entropy(z, target.long())


@pytest.mark.parametrize("dtype", RELATIVE_ERROR, ids=str)
def test_dice_in_every_type_and_layout(dtype):
    z, target = normal(2, 3, 5, 7, dtype=dtype), labels(3, 2, 5, 7).clamp(min=0)
    criterion = lt.DiceLoss(ce_weight=1)
    compare(criterion, dice_by_definition, z, target)
    compare(criterion, dice_by_definition, z.to(memory_format=torch.channels_last), target.byte())
    compare(lambda z, t: criterion(z, t[:, None].float()), dice_by_definition, z, target)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("per_sample", [False, True])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid", None])
def test_dice_routes_agree(activation, dense, per_sample, squared):
    z, target = uniform(3, 4, 9), labels(3, 3, 9)  # the last class is absent
    z.movedim(1, -1)[target < 0] = math.nan
    if dense:
        target = torch.where(
            z.isnan(), -100, uniform(3, 4, 9, seed=5) * (torch.arange(4) < 3)[:, None]
        )
    criterion = lt.DiceLoss(
        activation,
        0.5 * dense,
        0.3,
        0.3 if squared else 0.7,
        per_sample,
        not dense,
        uniform(4),
        ce_weight=activation is not None,
        include_background=squared == dense,
        squared=squared,
    )
    compiles = activation == "softmax" and not dense and not per_sample
    assert_routes_agree(lambda x: criterion(x, target), z, compiles=compiles)


def test_dice_of_one_class_takes_a_mask():
    z, mask = normal(2, 1, 5), normal(2, 5, seed=1) > 0
    expected = 1 - 2 * (z.sigmoid()[:, 0] * mask).sum() / (z.sigmoid().sum() + mask.sum())
    for arguments in [(z, mask), (z, mask[:, None]), (z.flatten(), mask.flatten())]:
        assert_near(lt.dice_loss(*arguments, "sigmoid"), expected, 1e-12)
    with pytest.raises(ValueError, match="over one class"):
        lt.dice_loss(z, mask)


def test_dice_over_a_group_is_the_whole_batchs(monkeypatch):
    z, target = normal(4, 3, 6).requires_grad_(), labels(3, 4, 6)
    parts, blocks = [slice(0, 1), slice(1, 4)], []
    criterion = lt.DiceLoss(ce_weight=1)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda x, group: blocks.append(x.clone()))
    for i in parts:
        criterion(z[i], target[i], group="all")
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda x, group: x.copy_(sum(blocks)))
    losses = [criterion(z[i], target[i], group="all") for i in parts]
    whole = criterion(z, target)
    assert_near(torch.stack(losses), whole.expand(2), 1e-12)
    assert_near(torch.autograd.grad(sum(losses), z)[0], torch.autograd.grad(whole, z)[0], 1e-12)


# ---- Several predictions -------------------------------------------------------------------------

SIGNS = torch.tensor([1, -1, -1, 1, -1, 1])


def triple(dtype=torch.float64):
    return [normal(6, 4, dtype=dtype, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_routes_of_several_predictions_agree(reduction, dtype):
    a, b, c = triple(dtype)
    compiles = reduction == "none" and dtype is torch.float32
    variance = c.square() * (c > -1)  # some lie below the floor
    gaussian = lt.GaussianNLLLoss(full=True, eps=0.125, reduction=reduction)
    assert_routes_agree(gaussian, a, b, variance, compiles=compiles)
    assert_routes_agree(gaussian, a, b[:1], variance[:, 0])
    b[0], b[1], b[3] = a[0], 0, a[3] * 2.0**70
    cosine = lt.CosineEmbeddingLoss(-0.2, reduction=reduction)
    assert_routes_agree(lambda x, y: cosine(x, y, SIGNS), a, b, compiles=compiles)
    for p in (1, 2, 3, math.inf):
        triplet = lt.TripletMarginLoss(1.5, p, 0, p > 2, reduction=reduction)
        assert_routes_agree(triplet, a, b.clamp(-9, 9), c, compiles=compiles and p == 2)


def test_shared_inputs_get_the_sum_of_their_gradients():
    a, b, c = triple()
    compare(lt.cosine_embedding_loss, F.cosine_embedding_loss, a[:1], b, SIGNS, variables=2)
    compare(lt.triplet_margin_loss, F.triplet_margin_loss, a, b[:1], c, variables=3, swap=True)
    compare(lt.gaussian_nll_loss, F.gaussian_nll_loss, a, b, variables=2, var=0.7)


def test_data_that_the_library_refuses_is_treated_as_pytorch_does():
    a, b, c = triple()
    functions = lt.cosine_embedding_loss, F.cosine_embedding_loss
    compare(*functions, a, b, SIGNS.clamp(min=0), covered=False, error=1e-10)  # PyTorch's epsilon
    with pytest.raises(ValueError, match="var has negative entry/entries"):
        lt.gaussian_nll_loss(a, b, c)


@pytest.mark.parametrize("ce_weight", [0, 1e-30])
@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize(("logit", "term"), [(-20, 1), (-95, 1), (-800, 1), (-math.inf, 0)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_absent_class_keeps_its_term_when_its_probability_underflows(
    dtype, logit, term, activation, ce_weight
):
    def loss(z):
        return lt.dice_loss(z, torch.tensor([0, 0]), activation, alpha=1e-3, ce_weight=ce_weight)

    z = torch.tensor([[50, logit], [50, logit]], dtype=dtype)
    gradient, by_formula = torch.func.grad_and_value(loss)(z)
    assert [loss(z).item(), by_formula.item()] == pytest.approx([term / 2] * 2, abs=1e-6)
    assert gradient.abs().max() < 1e-6


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.uint16, torch.uint32], ids=str)
def test_a_mask_of_any_integer_type_is_widened_and_checked(dtype):
    p, mask = torch.full((1, 1, 2**18), 0.5, dtype=torch.float16), torch.ones(1, 1, 2**18)
    assert lt.dice_loss(p, mask.to(dtype), None).item() == pytest.approx(1 / 3, rel=1e-3)
    with pytest.raises(ValueError, match="target"):
        lt.dice_loss(p, (mask * 100).to(dtype), None)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16, torch.uint16, torch.uint32], ids=str)
def test_softmax_focal_takes_labels_of_any_integer_type(dtype):
    z, y = normal(5, 3), torch.tensor([2, 0, 1, 1, 2])
    expected = torch.nn.functional.cross_entropy(z, y)
    torch.testing.assert_close(lt.softmax_focal_loss(z, y.to(dtype), gamma=0), expected)


def test_dices_formula_refuses_what_the_library_does():
    z, y = torch.zeros(2, 1, 3), torch.zeros(2, 1, 3)
    with pytest.raises(ValueError, match="one class"):
        torch.func.grad(lambda z: lt.dice_loss(z, y))(z)
    with pytest.raises(ValueError, match="ce_weight"):
        torch.func.grad(lambda z: lt.dice_loss(z, y, None, ce_weight=1))(z)
    z, y = normal(2, 3, 4), labels(3, 2, 4)
    for words, options in {
        "include_background=False.*ignore_index": {
            "weight": torch.tensor([0.0, 1, 1]),
            "ce_weight": 1,
        },
        "must be equal": {"squared": True, "alpha": 0.3},
        r"has shape \(2,\)": {"weight": torch.ones(2), "include_background": False},
    }.items():
        loss = functools.partial(lt.dice_loss, target=y, **options)
        for route in loss, torch.func.grad(loss):
            with pytest.raises(ValueError, match=words):
                route(z)


def test_weights_may_be_lists_or_arrays():
    z, y = normal(3, 3), torch.tensor([0, 2, 1])
    weight = torch.tensor([0.5, 0, 2], dtype=torch.float64)
    losses = [
        lambda w: lt.dice_loss(z, y, weight=w),
        lambda w: lt.DiceLoss(weight=w)(z, y),
        lambda w: lt.softmax_focal_loss(z, y, weight=w),
        lambda w: lt.SoftmaxFocalLoss(weight=w)(z, y),
        lambda w: lt.cross_entropy(z, y, w),
        lambda w: lt.linear_cross_entropy(z, z, y, weight=w),
        lambda w: lt.binary_cross_entropy_with_logits(z, z.sigmoid(), w, pos_weight=w),
        lambda w: lt.entropy(z, weight=w),
        lambda w: lt.distillation_js_div(z, -z, weight=w),
        lambda w: lt.linear_distillation(z, z, -z, z, weight=w),
    ]
    for loss in losses:
        for plain in [0.5, 0, 2], (0.5, 0, 2), weight.flip(0).numpy()[::-1]:
            with lt.strict():
                assert loss(plain) == loss(weight)
    for loss in lt.dice_loss, lt.softmax_focal_loss, lt.distillation_kl_div:
        with pytest.raises(TypeError, match="target must be a tensor, not ndarray"):
            loss(z, y.numpy())


@pytest.mark.parametrize("name", ["dice_loss", "cross_entropy", "softmax_focal_loss"])
def test_an_array_of_weights_compiles_in_one_graph(name):
    z, y, weight = normal(3, 3), torch.tensor([0, 2, 1]), torch.tensor([0.5, 1, 2]).double()
    loss, array = getattr(lt, name), weight.numpy()
    compiled = torch.compile(
        lambda z: loss(z, y, weight=array), fullgraph=True, backend="aot_eager"
    )
    torch.testing.assert_close(compiled(z), loss(z, y, weight=weight))


def test_the_manuals_margin_losses_in_numpy():
    a, b, c = normal(3, 6, 5).double()
    y = c.sign()
    A, B, Y = a.detach().numpy(), b.detach().numpy(), y.detach().numpy()
    bce, quantile = libloss.binary_cross_entropy_with_logits, libloss.quantile
    for theirs, ours in [
        (F.soft_margin_loss(a, y), bce(A, Y > 0)),
        (F.multilabel_soft_margin_loss(a, (y + 1) / 2), bce(A, Y > 0)),
        (F.margin_ranking_loss(a, b, y, 0.5), quantile(Y * B + 0.5, Y * A, level=0)),
        (F.hinge_embedding_loss(a.abs(), y, 0.5), quantile(Y * abs(A), -0.5 * (Y < 0), level=0)),
    ]:
        assert ours.value == pytest.approx(theirs.item(), rel=1e-14)
