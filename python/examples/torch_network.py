"""Trains a small network on three spirals twice: with PyTorch's loss, and with the drop-in."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import libloss.torch

torch.manual_seed(0)
labels = torch.arange(900) % 3
radius = torch.rand(900)
angle = 2 * torch.pi * labels / 3 + 5 * radius + 0.2 * torch.randn(900)
points = torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1)


def train(cross_entropy: Callable[..., Tensor]) -> Tensor:
    torch.manual_seed(1)
    network = nn.Sequential(
        nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 3)
    )
    optimizer = torch.optim.SGD(network.parameters(), lr=0.2, momentum=0.9)
    curve = []
    for _ in range(400):
        optimizer.zero_grad()
        loss = cross_entropy(network(points), labels, label_smoothing=0.02)
        loss.backward()
        optimizer.step()
        curve.append(loss.detach())
    return torch.stack(curve)


theirs, ours = train(F.cross_entropy), train(libloss.torch.cross_entropy)
print("step   PyTorch   libloss")
for step in range(0, len(ours), 57):
    print(f"{step:4}  {theirs[step]:.6f}  {ours[step]:.6f}")
torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
assert ours[-1] < ours[0] / 4
