"""Trains a reader of handwritten strings of four digits twice: with PyTorch's CTC loss after a
log-softmax, and with libloss's on the logits. A frame is two columns of pixels."""

import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import libloss.torch

BLANK = 10
table = np.loadtxt(Path(__file__).parents[2] / "examples/data/digits.csv", np.int64, delimiter=",")
digits = torch.from_numpy(table[:1792]).view(448, 4, 65)
strings = digits[..., :64].view(448, 4, 8, 8).transpose(1, 2).flatten(2) / 8 - 0.6  # 8 x 32 pixels
labels = digits[..., 64]
frames, lengths = [16] * 32, [4] * 32


def composed(logits: Tensor, targets: Tensor) -> Tensor:
    return F.ctc_loss(logits.log_softmax(2), targets, frames, lengths, BLANK)  # type: ignore[arg-type]


def fused(logits: Tensor, targets: Tensor) -> Tensor:
    return libloss.torch.ctc_loss(logits, targets, frames, lengths, BLANK, from_logits=True)


def train(criterion: Callable[[Tensor, Tensor], Tensor]) -> tuple[nn.Module, Tensor]:
    torch.manual_seed(1)
    network = nn.Sequential(nn.Conv1d(8, 48, 8, 2, padding=3), nn.Tanh(), nn.Conv1d(48, 11, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    curve = []
    for step in range(300):
        batch = slice(step % 12 * 32, step % 12 * 32 + 32)
        optimizer.zero_grad()
        loss = criterion(network(strings[batch]).permute(2, 0, 1), labels[batch])
        loss.backward()
        optimizer.step()
        curve.append(loss.detach())
    return network, torch.stack(curve)


def read(network: nn.Module, image: Tensor) -> list[int]:
    likeliest = network(image).argmax(0).tolist()
    return [label for label, _ in itertools.groupby(likeliest) if label != BLANK]


(_, theirs), (reader, ours) = train(composed), train(fused)
print("step   PyTorch   libloss")
for step in range(0, len(ours), 33):
    print(f"{step:4}  {theirs[step]:.6f}  {ours[step]:.6f}")
right = sum(read(reader, strings[i]) == labels[i].tolist() for i in range(384, 448))
print(f"It reads {right} of 64 new strings without a mistake.")
torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)
assert right > 32
