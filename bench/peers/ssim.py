"""SSIM and MS-SSIM in PyTorch, on photographs."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import libloss.torch as lt

from .frameworks import Function, compiled, torch_backward
from .sections import Cell, Contender, Record, Section, Target


def photographs(shape: tuple[int, ...]) -> list[Tensor]:
    """Noisy and clean. They are mirrored to any size, and a volume pans across one."""
    from sklearn.datasets import load_sample_images

    torch.manual_seed(0)
    both = torch.stack([torch.tensor(a) for a in load_sample_images().images])
    both = both.permute(0, 3, 1, 2)[:, : shape[1]] / 255
    count = math.prod(shape[:1] + shape[2:-2])
    while min(both.shape[2:]) < max(shape[-2:]) + count:
        both = F.pad(both, (0, both.shape[3] - 1, 0, both.shape[2] - 1), mode="reflect")
    height, width = shape[-2:]
    is_volume = len(shape) == 5
    parts = [
        both[0 if is_volume else i % 2, :, i : i + height, i : i + width] for i in range(count)
    ]
    clean = torch.stack(parts).unflatten(0, shape[:1] + shape[2:-2]).movedim(-3, 1).contiguous()
    return [clean + 0.05 * torch.randn_like(clean), clean]


def peers(cell: Cell) -> dict[str, Function]:
    """Each gives the similarity."""
    import pytorch_msssim

    if cell.name == "MS-SSIM":
        return {"pytorch-msssim": partial(pytorch_msssim.ms_ssim, data_range=1)}
    if len(cell.shape) == 5:
        vars(torch.jit).setdefault("interface", lambda cls: cls)  # MONAI 1.6 needs it to import
        from monai.losses import SSIMLoss

        loss = SSIMLoss(3)
        return {
            "MONAI": lambda x, y: 1 - loss(x, y),
            "pytorch-msssim": partial(pytorch_msssim.ssim, data_range=1),
        }
    from kornia.metrics import ssim
    from torchmetrics.functional.image import structural_similarity_index_measure

    return {
        "pytorch-msssim": partial(pytorch_msssim.ssim, data_range=1),
        "kornia": lambda x, y: ssim(x, y, 11, padding="valid").mean(),
        "torchmetrics": partial(structural_similarity_index_measure, data_range=1.0),
    }


def contenders(cell: Cell) -> dict[str, Contender]:
    planar = photographs(cell.shape)
    last = [a.movedim(1, -1).contiguous().movedim(-1, 1) for a in planar]
    ours = partial(lt.ms_ssim_loss if cell.name == "MS-SSIM" else lt.ssim_loss, data_range=1.0)
    found = {"libloss": torch_backward(ours, planar)}
    if cell.shape[1] > 1:
        found["libloss, channels last"] = torch_backward(ours, last)
        found["libloss, channels last"].peer = False
    for name, similarity in peers(cell).items():

        def loss(x: Tensor, y: Tensor, similarity: Function = similarity) -> Tensor:
            return 1 - similarity(x, y)  # type: ignore[no-any-return]

        found[name] = torch_backward(loss, last)
        if name == "torchmetrics":  # which pads the images, and so averages other positions
            found[name].outputs = None
        elif name != "MONAI":
            found[f"{name}, compiled"] = torch_backward(compiled(loss), last)
    return found


def cell(name: str, *shape: int, threads: int = 1, avx2: bool = False) -> Cell:
    return Cell(name, "float32", shape, threads, contenders, avx2=avx2, tolerance=1e-2)


def of_images(held: bool) -> Function:
    def measure(r: Record) -> float | None:
        return r.speedup if len(r.shape) == 4 and r.held == held else None

    return measure


SECTIONS = [
    Section(
        "ssim",
        "Speed of SSIM",
        "pytorch-msssim, kornia, torchmetrics and MONAI",
        [
            cell("SSIM", 32, 3, 64, 64, avx2=True),
            cell("SSIM", 8, 3, 256, 256, avx2=True),
            cell("SSIM", 8, 3, 256, 256, threads=2),
            cell("SSIM", 4, 1, 320, 320),
            cell("SSIM", 1, 3, 2048, 2048),
            cell("SSIM", 1, 1, 64, 64, 64),
            cell("MS-SSIM", 8, 3, 256, 256, avx2=True),
        ],
        [
            Target("images: 10× the fastest peer", of_images(False), 10),
            Target("images on AVX2: 6× the fastest peer", of_images(True), 6, held=True),
            Target("volumes: 20× MONAI", lambda r: r.ratio("MONAI"), 20),
        ],
        """The loss and `backward()`, on scikit-learn's two photographs with noise added. Peers get
        their images with the channels last, which is faster for each of them. torchmetrics and
        MONAI are not compiled.""",
        page="ssim",
    )
]
