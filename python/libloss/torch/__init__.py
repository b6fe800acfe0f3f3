"""PyTorch's losses, computed by libloss: `F.cross_entropy` becomes `libloss.torch.cross_entropy`.

The functions and modules have PyTorch's signatures, work with autograd, and run on PyTorch's
threads. A call that libloss does not cover, as on a GPU, gets the same result from PyTorch's
operators; `strict` makes that an error. Unlike in PyTorch:

- What is left out, such as an ignored row or a weight of 0, has a loss and a gradient of exactly
  0, even if its data is NaN.
- The input, the target and the weights may have different types.

The examples assume `import torch` and `import libloss.torch`.
"""

from libloss._extras import require

require("torch")

from libloss.torch._strict import FallbackError, strict
from libloss.torch.categorical import CrossEntropyLoss, NLLLoss, cross_entropy, nll_loss
from libloss.torch.divergences import (
    DistillationJSDivLoss,
    DistillationKLDivLoss,
    EntropyLoss,
    distillation_js_div,
    distillation_kl_div,
    entropy,
)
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
from libloss.torch.head_distillation import linear_distillation
from libloss.torch.heads import LinearCrossEntropyLoss, linear_cross_entropy
from libloss.torch.margins import (
    HingeEmbeddingLoss,
    MarginRankingLoss,
    MultiLabelMarginLoss,
    MultiLabelSoftMarginLoss,
    SoftMarginLoss,
    TripletMarginWithDistanceLoss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multilabel_margin_loss,
    multilabel_soft_margin_loss,
    soft_margin_loss,
    triplet_margin_with_distance_loss,
)
from libloss.torch.multiclass import (
    MultiMarginLoss,
    SoftmaxFocalLoss,
    multi_margin_loss,
    softmax_focal_loss,
)
from libloss.torch.overlap import DiceLoss, dice_loss
from libloss.torch.pairs import (
    CosineEmbeddingLoss,
    GaussianNLLLoss,
    TripletMarginLoss,
    cosine_embedding_loss,
    gaussian_nll_loss,
    triplet_margin_loss,
)
from libloss.torch.scoring import LogProbs, linear_log_probs
from libloss.torch.sequences import CTCLoss, ctc_loss
from libloss.torch.sharded import sharded_cross_entropy
from libloss.torch.ssim import MSSSIMLoss, SSIMLoss, ms_ssim_loss, ssim_loss

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "DiceLoss",
    "DistillationJSDivLoss",
    "DistillationKLDivLoss",
    "EntropyLoss",
    "FallbackError",
    "GaussianNLLLoss",
    "HingeEmbeddingLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "LinearCrossEntropyLoss",
    "LogProbs",
    "MSELoss",
    "MSSSIMLoss",
    "MarginRankingLoss",
    "MultiLabelMarginLoss",
    "MultiLabelSoftMarginLoss",
    "MultiMarginLoss",
    "NLLLoss",
    "PoissonNLLLoss",
    "SSIMLoss",
    "SigmoidFocalLoss",
    "SmoothL1Loss",
    "SoftMarginLoss",
    "SoftmaxFocalLoss",
    "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "ctc_loss",
    "dice_loss",
    "distillation_js_div",
    "distillation_kl_div",
    "entropy",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "linear_cross_entropy",
    "linear_distillation",
    "linear_log_probs",
    "margin_ranking_loss",
    "ms_ssim_loss",
    "mse_loss",
    "multi_margin_loss",
    "multilabel_margin_loss",
    "multilabel_soft_margin_loss",
    "nll_loss",
    "poisson_nll_loss",
    "sharded_cross_entropy",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax_focal_loss",
    "ssim_loss",
    "strict",
    "triplet_margin_loss",
    "triplet_margin_with_distance_loss",
]
