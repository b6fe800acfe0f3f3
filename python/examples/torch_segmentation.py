"""Trains a small network to segment discs and squares twice, on Dice plus cross-entropy: composed
from PyTorch's operators, and in one call of libloss."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import libloss.torch

torch.manual_seed(0)
y, x = torch.meshgrid(torch.arange(24), torch.arange(24), indexing="ij")
disc_y, disc_x, square_y, square_x = torch.randint(4, 20, (4, 8, 1, 1))
masks = torch.where((y - disc_y).square() + (x - disc_x).square() < 20, 1, 0)
masks[torch.maximum((y - square_y).abs(), (x - square_x).abs()) < 3] = 2
images = torch.tensor([0.0, 1.0, -1.0])[masks][:, None] + 0.7 * torch.randn(8, 1, 24, 24)


def composed(logits: Tensor, labels: Tensor) -> Tensor:
    p, t = logits.softmax(1), F.one_hot(labels, 3).movedim(-1, 1)
    dice = 1 - 2 * (p * t).sum((0, 2, 3)) / (p + t).sum((0, 2, 3))
    return dice.mean() + F.cross_entropy(logits, labels)


def train(criterion: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    torch.manual_seed(1)
    network = nn.Sequential(nn.Conv2d(1, 8, 3, padding=1), nn.Tanh(), nn.Conv2d(8, 3, 3, padding=1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9)
    curve = []
    for _ in range(100):
        optimizer.zero_grad()
        loss = criterion(network(images), masks)
        loss.backward()
        optimizer.step()
        curve.append(loss.detach())
    return torch.stack(curve)


theirs, ours = train(composed), train(libloss.torch.DiceLoss(ce_weight=1))
print("step   PyTorch   libloss")
for step in range(0, len(ours), 11):
    print(f"{step:4}  {theirs[step]:.6f}  {ours[step]:.6f}")
torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
assert ours[-1] < ours[0] / 4
