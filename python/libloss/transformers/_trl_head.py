"""A language model's head as TRL describes it, in the terms of libloss.torch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from libloss.torch import LogProbs, linear_cross_entropy, linear_log_probs

IGNORED = -100


class Head(NamedTuple):
    """Its logits are softcap tanh(z / softcap) / temperature, where z = input weight' + bias."""

    input: Tensor
    weight: Tensor
    bias: Tensor | None
    temperature: float
    softcap: float | None

    def score(self, labels: Tensor, entropy: bool = False) -> LogProbs:
        return linear_log_probs(
            self.input, self.weight, labels, entropy=entropy, skip_ignored=True, **self._options()
        )

    @torch.no_grad()
    def mean_logits(self, labels: Tensor, log_sum_exp: Tensor) -> Tensor:
        if self.softcap is not None:  # against a uniform target, the loss is lse - the mean logit
            return log_sum_exp - linear_cross_entropy(
                self.input,
                self.weight,
                labels,
                label_smoothing=1.0,
                reduction="none",
                **self._options(),
            )
        wide = torch.promote_types(self.weight.dtype, torch.float32)
        means = (self.input * self.weight.mean(0, dtype=wide)).sum(-1)
        if self.bias is not None:
            means += self.bias.mean(dtype=wide)
        return (means / self.temperature).masked_fill(labels == IGNORED, 0).float()

    @torch.no_grad()
    def log_sum_squared_probs(self, labels: Tensor, log_sum_exp: Tensor) -> Tensor:
        """log sum p^2 = lse(2 u) - 2 lse(u), for logits u."""
        sharper = self._replace(temperature=self.temperature / 2)
        return sharper.score(labels).log_sum_exp - 2 * log_sum_exp

    def _options(self) -> dict[str, Any]:
        return {
            "linear_bias": self.bias,
            "temperature": None if self.temperature == 1 else self.temperature,
            "softcap": self.softcap,
            "out_dtype": torch.float32,
        }


def as_head(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    classes: int | None,
    temperature: float,
    scale: float,
    softcap: float | None = None,
) -> Head:
    """TRL takes the first `classes` logits, and scales, caps and tempers them in that order."""
    if classes is not None:
        weight, bias = weight[:classes], bias if bias is None else bias[:classes]
    if not torch.is_autocast_enabled("cpu"):
        dtype = torch.promote_types(hidden.dtype, weight.dtype)
        hidden, weight = hidden.to(dtype), weight.to(dtype)
        bias = bias if bias is None else bias.to(dtype)
    # c tanh(s z / c) / T = (c / s) tanh(z / (c / s)) / (T / s)
    return Head(hidden, weight, bias, temperature / scale, softcap and softcap / scale)
