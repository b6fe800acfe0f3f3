"""Trains a small denoiser on SSIM twice: composed from PyTorch's convolutions, and with libloss.

It learns from one of scikit-learn's two photographs, and saves the other, noisy and denoised, as
denoised.png. `--steps 300` gives a good picture.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from matplotlib.image import imsave
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

import libloss.torch

SIDE, NOISE = 96, 0.1


def composed(x: Tensor, y: Tensor) -> Tensor:
    window = (-((torch.arange(11.0) - 5) / 1.5).square() / 2).softmax(0).expand(3, 1, 1, 11)

    def blur(z: Tensor) -> Tensor:
        return F.conv2d(F.conv2d(z, window, groups=3), window.mT, groups=3)

    mx, my = blur(x), blur(y)
    luminance = (2 * mx * my + 0.01**2) / (mx * mx + my * my + 0.01**2)
    covariance, variances = blur(x * y) - mx * my, blur(x * x + y * y) - mx * mx - my * my
    return 1 - (luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean()


def crops(photograph: Tensor) -> Tensor:
    tops, lefts = (torch.randint(n - SIDE, (8,)) for n in photograph.shape[2:])
    parts = [photograph[..., i : i + SIDE, j : j + SIDE] for i, j in zip(tops, lefts, strict=True)]
    return torch.cat(parts).contiguous(memory_format=torch.channels_last)


def train(loss: Callable[..., Tensor], photograph: Tensor, steps: int) -> tuple[nn.Module, float]:
    """A network that predicts the noise, and the median time of its steps."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(i, o, 3, padding=1) for i, o in [(3, 16), (16, 16), (16, 3)]]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)
    times = []
    for _ in range(steps):
        clean = crops(photograph)
        noisy = clean + NOISE * torch.randn_like(clean)
        start = time.perf_counter()
        optimizer.zero_grad()
        loss(noisy - network(noisy), clean).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    return network, sorted(times)[steps // 2]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=40)
steps = parser.parse_args().steps
seen, held_out = (torch.tensor(a).permute(2, 0, 1)[None] / 255 for a in load_sample_images().images)
ssim = libloss.torch.SSIMLoss(data_range=1)
(theirs, their_time), (ours, our_time) = train(composed, seen, steps), train(ssim, seen, steps)

noisy = held_out + NOISE * torch.randn_like(held_out)
with torch.no_grad():
    pictures = {"noisy": noisy, "PyTorch": noisy - theirs(noisy), "libloss": noisy - ours(noisy)}
scores = {name: 1 - ssim(picture, held_out).item() for name, picture in pictures.items()}
print("held-out SSIM:", ", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
print(f"a step: PyTorch {1e3 * their_time:.1f} ms, libloss {1e3 * our_time:.1f} ms")
print(f"speed-up: {their_time / our_time:.2f}")
side_by_side = torch.cat([noisy, pictures["libloss"], held_out], 3)
imsave("denoised.png", side_by_side[0].permute(1, 2, 0).clamp(0, 1).contiguous().numpy())
assert scores["libloss"] > scores["noisy"] + 0.1
assert abs(scores["libloss"] - scores["PyTorch"]) < 0.03
