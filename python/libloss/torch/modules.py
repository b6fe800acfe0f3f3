"""Where pickles that 1.0 made look for its modules."""

# ruff: noqa: F401
from libloss.torch.categorical import CrossEntropyLoss, NLLLoss
from libloss.torch.divergences import DistillationKLDivLoss
from libloss.torch.elementwise import (
    BCELoss,
    BCEWithLogitsLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    PoissonNLLLoss,
    SigmoidFocalLoss,
    SmoothL1Loss,
)
from libloss.torch.heads import LinearCrossEntropyLoss
