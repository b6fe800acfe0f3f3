"""For compilers only: the decorator imports the compiler, which takes a second."""

import torch


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """PyTorch 2.10's compiler takes is_exporting() for True, unless it is made to run it."""
    return torch.compiler.is_exporting()
