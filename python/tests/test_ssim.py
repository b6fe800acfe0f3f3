"""SSIM and MS-SSIM in NumPy, PyTorch and JAX. The C tests hold the bounds against MPFR."""

from functools import cache

import numpy as np
import pytest
from reference import assert_close

import libloss


@cache
def photographs():
    """Crops of scikit-learn's two, and the same with noise, as bytes with their channels last."""
    images = pytest.importorskip("sklearn.datasets").load_sample_images().images
    clean = np.stack(images)[:, 100:271, 200:390]
    noise = np.random.default_rng(0).normal(0, 12, clean.shape)
    return (clean + noise).clip(0, 255).astype(np.uint8), clean


def planar(images, dtype=float):
    return np.ascontiguousarray(np.moveaxis(images, -1, 1), dtype)


def noisy_pair(rng, *shape):
    x = rng.random(shape)
    return x, x + rng.normal(0, 0.1, shape)


@pytest.mark.parametrize("is_volume", [False, True])
def test_scikit_image_agrees(is_volume):
    theirs = pytest.importorskip("skimage.metrics").structural_similarity
    x, y = (a.reshape(2, 9, 19, 190, 3).repeat(2, 1) if is_volume else a for a in photographs())
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}
    expected = [1 - theirs(a, b, data_range=255, **options) for a, b in zip(x, y, strict=True)]
    assert_close(libloss.ssim(x, y, 255, axis=-1, reduction="none").value, expected, 1e-11)


@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
def test_pytorch_msssim_agrees(name):
    theirs, torch = getattr(pytest.importorskip("pytorch_msssim"), name), __import__("torch")
    x, y = (torch.tensor(planar(a), requires_grad=True) for a in photographs())
    distances = (torch.arange(11.0).double() - 5) / 1.5  # its own window is float32
    window = (-(distances**2) / 2).softmax(0)
    expected = 1 - theirs(x, y, data_range=255, win=window.expand(3, 1, 1, 11))
    expected.backward()
    ours = getattr(libloss, name)(*(planar(a, "f") for a in photographs()), 255, target_grad=True)
    assert_close(ours.value, expected.item(), 1e-6)
    for gradient, leaf in (ours.grad, x), (ours.grad_target, y):
        assert abs(gradient - leaf.grad.numpy()).max() < 1e-4 * abs(leaf.grad.numpy()).max()


@pytest.mark.parametrize("loss", [libloss.ssim, libloss.ms_ssim])
def test_layouts_types_and_threads_change_no_bit(loss):
    x, y = photographs()
    value, gradient = loss(planar(x, "f"), planar(y, "f"), 255, threads=1)
    padded = np.pad(planar(x, "f"), [(0, 0), (0, 0), (1, 1), (2, 2)])
    calls = [
        (planar(x, "f"), planar(y, np.uint8), 1),
        (x.astype("f"), y, -1),
        (np.moveaxis(x.astype("f"), -1, 1), np.asfortranarray(planar(y, np.float16)), 1),
        (padded[..., 1:-1, 2:-2], planar(y, "f"), 1),
    ]
    for prediction, target, axis in calls:
        result = loss(prediction, target, 255, axis=axis, threads=3)
        assert result.value == value
        assert np.array_equal(np.moveaxis(result.grad, axis, 1), gradient)
    assert loss(x.astype("f"), y, 255, axis=-1, grad=False).value == pytest.approx(value, 1e-6)


def test_weights_and_reductions(rng):
    x, y = noisy_pair(rng, 3, 2, 12, 13)
    terms, gradient = libloss.ssim(x, y, 1, reduction="none")
    x[1] = np.nan
    weighted = libloss.ssim(x, y, 1, sample_weight=[3e300, 0, 1e300])
    assert_close(weighted.value, (3 * terms[0] + terms[2]) / 4)
    assert_close(weighted.grad, gradient * np.array([0.75, 0, 0.25]).reshape(3, 1, 1, 1))
    assert np.isnan(libloss.ssim(x, y, 1, reduction="none").value).tolist() == [0, 1, 0]


def test_a_negative_contrast_gives_1_and_no_nan(rng):
    x = rng.random((1, 1, 40, 40))
    value, gradient = libloss.ms_ssim(x, 1 - x, 1, window=3)
    assert value == 1
    assert not gradient.any()
    assert libloss.ms_ssim(x, x, 1, window=3).value == 0
    x[0, 0, 7, 7] = np.nan
    assert np.isnan(libloss.ms_ssim(x, 1 - x, 1, window=3).value)


IMAGE = np.zeros((1, 3, 16, 16))
MISTAKES = [
    ((IMAGE[..., :10], IMAGE[..., :10], 1), {}, "window"),
    ((IMAGE, IMAGE[:, :1], 1), {}, "target has shape"),
    ((IMAGE, IMAGE + 1j, 1), {}, "complex"),
    ((IMAGE[0], IMAGE[0], 1), {}, "dimensions|must be .N, C, H, W"),
    ((IMAGE, IMAGE, None), {}, "data_range is missing"),
    ((IMAGE, IMAGE, 0), {}, "data_range.*positive"),
    ((IMAGE, IMAGE, -1), {}, "data_range.*positive"),
    ((IMAGE, IMAGE, 1), {"window": 4}, "odd"),
    ((IMAGE, IMAGE, 1), {"window": 0}, "odd"),
    ((IMAGE, IMAGE, 1), {"sigma": 0}, "sigma"),
]


@pytest.mark.parametrize(("arguments", "options", "words"), MISTAKES)
@pytest.mark.parametrize("front", ["numpy", "torch", "jax"])
def test_mistakes_are_named(front, arguments, options, words):
    loss, (x, y, data_range) = libloss.ssim, arguments
    if front == "torch":
        x, y = map(pytest.importorskip("torch").tensor, (x, y))
        loss = pytest.importorskip("libloss.torch").ssim_loss
    elif front == "jax":
        pytest.importorskip("jax")
        loss = pytest.importorskip("libloss.jax").ssim
    with pytest.raises((ValueError, TypeError), match=words):
        loss(x, y, data_range, **options)


@pytest.mark.parametrize(
    ("name", "shape", "window"),
    [
        ("ssim", (2, 3, 12, 14), 11),
        ("ssim", (2, 1, 5, 6, 7), 5),
        ("ms_ssim", (2, 2, 33, 38), 3),
        ("ms_ssim", (1, 1, 33, 34, 35), 3),
    ],
)
def test_every_route_of_pytorch_agrees(name, shape, window, rng):
    torch = pytest.importorskip("torch")
    from torch_routes import assert_routes_agree

    x, y = noisy_pair(rng, *shape)
    weight = rng.normal(size=len(x))
    ours = getattr(pytest.importorskip("libloss.torch"), f"{name}_loss")
    found = assert_routes_agree(
        lambda x, y: ours(x, y, 1.5, window, reduction="none"),
        *map(torch.tensor, (x, y)),
        upstream=torch.tensor(weight),
        compiles=window == 11,
        roundings=100,
    )
    options = {"window": window, "reduction": "sum", "sample_weight": weight, "target_grad": True}
    expected = getattr(libloss, name)(x, y, 1.5, **options)
    assert_close(found[0].detach() @ torch.tensor(weight), expected.value)
    assert_close(found[1], expected.grad)
    assert_close(found[2], expected.grad_target)


@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
def test_modules_take_channels_last_and_bytes(name):
    torch, lt = pytest.importorskip("torch"), pytest.importorskip("libloss.torch")
    x, y = (torch.tensor(a).permute(0, 3, 1, 2) for a in photographs())
    x = x.float().requires_grad_()
    with lt.strict():
        value = {"ssim": lt.SSIMLoss, "ms_ssim": lt.MSSSIMLoss}[name](255, sigma=2)(x, y)
    value.backward()
    expected = getattr(libloss, name)(x.detach().numpy(), y.numpy(), 255, sigma=2)
    assert value.item() == np.float32(expected.value)
    assert np.array_equal(x.grad, expected.grad)


@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
@pytest.mark.parametrize("target_type", [np.uint8, np.float32])
def test_pytorch_scores_an_input_of_bytes(name, target_type):
    torch, lt = pytest.importorskip("torch"), pytest.importorskip("libloss.torch")
    x, y = planar(photographs()[0], np.uint8), planar(photographs()[1], target_type)
    with lt.strict():
        value = getattr(lt, f"{name}_loss")(torch.tensor(x), torch.tensor(y), 255)
    assert_close(value.item(), getattr(libloss, name)(x, y, 255).value, 1e-6)


@pytest.mark.parametrize("size", [1e15, 1e19])
def test_the_formula_gives_nan_where_the_library_does(size, rng):
    torch, lt = pytest.importorskip("torch"), pytest.importorskip("libloss.torch")
    x, y = (torch.tensor(a, dtype=torch.float32) for a in noisy_pair(rng, 1, 1, 12, 13))
    by_formula, _ = torch.func.vjp(lambda x: lt.ssim_loss(x, y, 1), size * x)
    for value in by_formula, lt.ssim_loss(size * x, y, 1):
        assert value.item() == pytest.approx(1 if size == 1e15 else np.nan, nan_ok=True)


@pytest.mark.parametrize("name", ["ssim", "ms_ssim"])
def test_jax_agrees_under_jit_grad_and_vmap(name, rng):
    jax, ours = pytest.importorskip("jax"), getattr(pytest.importorskip("libloss.jax"), name)
    x, y = (a.astype("f") for a in noisy_pair(rng, 2, 3, 33, 35, 2))
    weight, options = np.float32([1, -2, 3]), {"axis": -1, "window": 3, "reduction": "none"}

    def loss(x, y, data_range):
        return ours(x, y, data_range, **options) @ weight

    mapped = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, 0, None)))
    values, gradients = mapped(x, y, 2.0)
    for i in range(2):
        expected = getattr(libloss, name)(
            x[i], y[i], 2, sample_weight=weight, target_grad=True, **options
        )
        assert_close(values[i], expected.sum, 1e-5)
        assert_close(gradients[0][i], expected.grad, 1e-6)
        assert_close(gradients[1][i], expected.grad_target, 1e-6)


def test_channels_last_without_the_axis_gets_a_hint():
    with pytest.raises(ValueError, match=r"width is 3.*pass axis=-1"):
        libloss.ssim(*photographs(), 255)


def test_a_float_window_is_refused_on_every_route():
    torch, lt = pytest.importorskip("torch"), pytest.importorskip("libloss.torch")
    x = torch.zeros(1, 1, 1, 12, 12)
    for loss, images in (lt.ssim_loss, x[0]), (torch.vmap(lt.ssim_loss), x):
        with pytest.raises(TypeError, match="window must be an integer"):
            loss(images, images, data_range=1, window=3.0)
