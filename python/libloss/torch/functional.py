"""Where pickles that 1.0 made look for its functions."""

# ruff: noqa: F401
from libloss.torch.categorical import cross_entropy, nll_loss
from libloss.torch.divergences import distillation_kl_div
from libloss.torch.elementwise import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    poisson_nll_loss,
    sigmoid_focal_loss,
    smooth_l1_loss,
)
from libloss.torch.heads import linear_cross_entropy
