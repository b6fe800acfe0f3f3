"""The job of linear_cross_entropy, on PyTorch's matrix products and in bounded memory."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from libloss import _core
from libloss.torch._jobs import dense
from libloss.torch._loss import Gradients, Options
from libloss.torch.categorical import CROSS_ENTROPY

Operand = tuple[memoryview, tuple[int, int], tuple[int, int]]

# For 16-bit types: the bytes of a block of rows with its logits, the elements of one product on a
# slice of the classes, and how many blocks may each add a rounding error to the head's gradient.
BLOCK_BYTES = 72 << 20
SLICE_ELEMENTS = 3 << 19
MOST_ROUNDINGS = 4


def linear_cross_entropy(
    gradients: Gradients,
    terms: Tensor | None,
    options: Options,
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
) -> float:
    options = options.copy()
    if options.get("ignore_index") is None:
        options["ignore_index"] = -100
    target = target if target.is_floating_point() else target.long()
    if input.element_size() == 2:
        head = _Head(linear_weight, linear_bias, input.dtype)
        return _in_16_bits(gradients, terms, options, input, head, target, weight)
    is_dense = target.is_floating_point()
    return _core.tensor_linear(
        "softmax_cross_entropy",
        dense(target, options) if is_dense else options,
        label=None if is_dense else target,
        terms=terms,
        x=input,
        weight=linear_weight,
        bias=linear_bias,
        class_weight=weight,
        x_gradient=gradients[0],
        weight_gradient=gradients[1],
        bias_gradient=gradients[2],
        gemm=functools.partial(_gemm, input.dtype),
    )


def _gemm(
    dtype: torch.dtype, alpha: float, a: Operand, b: Operand, beta: float, c: Operand
) -> None:
    left, right, out = (
        torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)
        for memory, shape, strides in (a, b, c)
    )
    out.addmm_(left, right, beta=beta, alpha=alpha)


class _Head:
    """A head in slices of its classes, so that no product needs much memory of its own."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.weight, self.bias, self.dtype = weight, bias, dtype
        self.classes, self.features = weight.shape

    def slices(self, rows: int) -> list[slice]:
        width = max(1, SLICE_ELEMENTS // max(rows, self.features))
        return [slice(first, first + width) for first in range(0, self.classes, width)]

    def logits(self, x: Tensor, part: slice) -> Tensor:
        bias = None if self.bias is None else self.bias[part].to(self.dtype)
        return torch.nn.functional.linear(x, self.weight[part].to(self.dtype), bias)


def _in_16_bits(
    gradients: Gradients,
    terms: Tensor | None,
    options: Options,
    input: Tensor,
    head: _Head,
    target: Tensor,
    weight: Tensor | None,
) -> float:
    """The library's linear call has no 16-bit products, so this one blocks by rows itself."""
    x_gradient, weight_gradient, bias_gradient = gradients[:3]
    sample_weight = options.pop("sample_weight", None)
    is_dense = target.is_floating_point()
    kept = torch.arange(len(input), device="cpu")
    kept = kept if is_dense else kept[target != options["ignore_index"]]
    for output in (terms, *gradients):
        if output is not None:
            output.zero_()
    if options["reduction"] == "mean" and "divisor" not in options:
        options["divisor"] = len(kept)
        if weight is not None and not is_dense:
            labels = target[kept]
            if (negative := labels[labels < 0]).numel():  # an index would wrap round
                raise IndexError(f"Target {negative[0]} is out of bounds.")
            options["divisor"] = weight[labels].double().sum()
        if options["divisor"] == 0:
            return math.nan

    row_bytes = head.classes * (2 + is_dense * target.element_size()) + 10 * head.features
    blocks = kept.tensor_split(max(1, math.ceil(len(kept) / max(1, BLOCK_BYTES // row_bytes))))
    parts = head.slices(len(blocks[0]))

    def evaluate(logits: Tensor, rows: Tensor, part: slice, gradient: bool, **more: Any) -> float:
        if sample_weight is not None:
            more["sample_weight"] = sample_weight.expand(len(input))[rows]
        own_target = target[rows, part] if is_dense else target[rows]
        return CROSS_ENTROPY.job(
            [logits if gradient else None], None, options | more, logits, own_target, weight
        )

    # A second sweep, over the classes, sums each slice of the head's gradient in float. It has to
    # compute the logits again, and finishes them from the statistics of the whole rows.
    narrow = weight_gradient is not None and weight_gradient.element_size() == 2
    second_sweep = narrow and len(blocks) > MOST_ROUNDINGS
    scanned = []
    value = 0.0
    bias_sum = input.new_zeros(head.classes, dtype=torch.float32)
    buffer = input.new_empty(len(blocks[0]), head.classes)
    for rows in blocks:
        x, logits = input[rows], buffer[: len(rows)]
        for part in parts:
            logits[:, part] = head.logits(x, part)
        if second_sweep:
            scanned.append(x.new_empty(len(rows), _core.SHARD_STATISTICS, dtype=torch.float64))
            evaluate(
                logits, rows, slice(None), False, statistics=scanned[-1], vocabulary=head.classes
            )
        row_terms = None if terms is None else terms.new_empty(len(rows))
        wanted = any(gradient is not None for gradient in gradients)
        value += evaluate(logits, rows, slice(None), wanted, terms=row_terms)
        if terms is not None and row_terms is not None:
            terms[rows] = row_terms

        x.nan_to_num_(0, 0, 0)  # a row that counts has spoiled its logits, and another must not
        x_sum = torch.zeros_like(x, dtype=torch.float32)
        for part in parts if wanted else ():
            by_logit = logits[:, part].contiguous()
            if x_gradient is not None:
                x_sum += by_logit @ head.weight[part].to(head.dtype)
            if weight_gradient is not None and not second_sweep:
                weight_gradient[part] += by_logit.T @ x
            if bias_gradient is not None:
                bias_sum[part] += by_logit.sum(0, dtype=torch.float32)
        if x_gradient is not None:
            x_gradient[rows] = x_sum.to(x_gradient.dtype)

    if bias_gradient is not None:
        bias_gradient.copy_(bias_sum)
    if weight_gradient is not None and second_sweep:
        for part in parts:
            total = torch.zeros_like(weight_gradient[part], dtype=torch.float32)
            shard = {"first_class": part.start, "vocabulary": head.classes}
            for rows, statistics in zip(blocks, scanned, strict=True):
                x = input[rows]
                logits = head.logits(x, part)
                evaluate(logits, rows, part, True, statistics=statistics[None], **shard)
                total += logits.T @ x.nan_to_num_(0, 0, 0)
            weight_gradient[part] = total
    return value
