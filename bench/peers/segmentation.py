"""A whole training step of MONAI's UNet, with Dice and cross-entropy."""

from functools import partial

import torch

import libloss.torch as lt

from .families import dice_in_pytorch
from .frameworks import Function, compiled
from .sections import Cell, Contender, Section

CHANNELS = (16, 32, 64, 128, 256)

# MONAI 1.6 uses this decorator on import, for a network that is not timed. PyTorch 2.16 lacks it.
vars(torch.jit).setdefault("interface", lambda cls: cls)


def training_step(cell: Cell, loss: Function) -> Contender:
    from monai.networks.nets import UNet

    torch.manual_seed(0)
    samples, classes, *image = cell.shape
    inputs = 3 if len(image) == 2 else 1
    images, mask = torch.randn(samples, inputs, *image), torch.randint(classes, (samples, *image))
    network = UNet(len(image), inputs, classes, CHANNELS, strides=(2, 2, 2, 2), num_res_units=2)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)

    def run() -> list[torch.Tensor | None]:
        optimizer.zero_grad()
        value = loss(network(images), mask)
        value.backward()
        optimizer.step()
        return [value, next(network.parameters()).grad]

    return Contender(run)


def contenders(cell: Cell) -> dict[str, Contender]:
    from monai.losses import DiceCELoss

    textbook = partial(dice_in_pytorch, ce_weight=1)
    monai = DiceCELoss(to_onehot_y=True, softmax=True, batch=True)
    losses: dict[str, Function] = {
        "libloss": partial(lt.dice_loss, ce_weight=1),
        "MONAI": lambda logits, mask: monai(logits, mask[:, None]),
        "PyTorch": textbook,
        "torch.compile": compiled(textbook),
    }
    return {name: training_step(cell, loss) for name, loss in losses.items()}


SECTIONS = [
    Section(
        "segmentation",
        "A UNet's training step",
        "MONAI's loss, and PyTorch's eager and compiled",
        [
            Cell("Dice with cross-entropy", "float32", shape, 1, contenders, tolerance=1e-2)
            for shape in [(4, 2, 256, 256), (2, 21, 256, 256), (1, 14, 64, 64, 64)]
        ],
        [],
        "Forward, backward and Adam's update, for MONAI's UNet with 16 to 256 channels and two "
        "residual units, on random images and masks. The shape is that of the logits. Only the "
        "loss differs between the contenders.",
        order=11,
    )
]
