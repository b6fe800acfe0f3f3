"""Arguments that are no tensors: weights become one, and for data it is an error."""

from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor

Weights = Tensor | ArrayLike | None


def as_weights(weights: Any, input: Tensor | None = None) -> Tensor | None:
    """A list or an array goes to the input's device, in float32 unless the input is float64."""
    if weights is None or isinstance(weights, Tensor):
        return weights
    if hasattr(weights, "tolist") and not torch.compiler.is_dynamo_compiling():
        weights = weights.tolist()  # of any strides. To the compiler, an array is a tensor already
    if input is None:
        return torch.as_tensor(weights, dtype=torch.get_default_dtype())
    dtype = torch.promote_types(input.dtype, torch.float32)
    return torch.as_tensor(weights, dtype=dtype, device=input.device)


def require_tensors(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
