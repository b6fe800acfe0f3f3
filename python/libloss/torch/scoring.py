"""Each token's log-probability and entropy under a head, without the logits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from libloss.torch import _linear
from libloss.torch._arguments import as_number, is_dense, materialised
from libloss.torch._by_pytorch import backward_reason, differentiate
from libloss.torch._docs import documented
from libloss.torch._formulas import cap_and_scale, log_softmax, times, without_inactive_rows
from libloss.torch._loss import spread
from libloss.torch._modes import needs_operator, unsupported_mode
from libloss.torch._strict import allow_fallback
from libloss.torch.categorical import labelled

_NAME = "linear_log_probs"
_LABELS = (torch.int64, torch.int32, torch.uint8)


class LogProbs(NamedTuple):
    """What `linear_log_probs` returns. Each field has a value for each position.

    They describe the logits after any cap and temperature.

    Attributes
    ----------
    log_prob : Tensor
        The log-probability of the target, or 0 where that is ignored. It is differentiable.
    entropy : Tensor or None
        The entropy of the softmax, if it was asked for. It is differentiable.
    log_sum_exp : Tensor
        The log-sum-exp of the logits.
    arg_max : Tensor
        The first class with the largest logit.

    Examples
    --------
    >>> hidden, head = torch.tensor([[1.0, 0.5]]), torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    >>> scores = libloss.torch.linear_log_probs(hidden, head, torch.tensor([1]))
    >>> scores.log_sum_exp, scores.arg_max, scores.entropy
    (tensor([2.2014]), tensor([0]), None)
    """

    log_prob: Tensor
    entropy: Tensor | None
    log_sum_exp: Tensor
    arg_max: Tensor


@documented
def linear_log_probs(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    temperature: float | Tensor | None = None,
    softcap: float | Tensor | None = None,
    shift: int = 0,
    entropy: bool = False,
    ignore_index: int = -100,
    skip_ignored: bool = False,
    out_dtype: torch.dtype | None = None,
) -> LogProbs:
    """Each target's log-probability under a linear layer and a softmax, without all the logits.

    That is `log_softmax(input @ linear_weight.T + linear_bias)` at the target, as in scoring text
    or in reinforcement learning. The backward pass computes the logits again.

    Parameters
    ----------
    {head}
    target : Tensor of shape (...)
        The labels.
    {linear_bias temperature softcap shift entropy}
    ignore_index : int, default -100
        A label whose log-probability is given as 0.
    skip_ignored : bool, default False
        Whether ignored positions are skipped altogether. All their results are then 0.
    out_dtype : torch.dtype, optional
        The type of the results. By default it is float32, or float64 for such an input.

    Returns
    -------
    LogProbs
        The log-probabilities and other statistics, each in the target's shape.

    Examples
    --------
    >>> hidden, head = torch.tensor([[1.0, 0.5]]), torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    >>> scores = libloss.torch.linear_log_probs(hidden, head, torch.tensor([0]), entropy=True)
    >>> scores.log_prob, scores.entropy
    (tensor([-0.2014]), tensor([0.4751]))
    """
    if target.dtype not in _LABELS:
        raise TypeError(f"target must hold labels, not {target.dtype}")
    if input.dim() == 0 or target.shape != input.shape[:-1] or linear_weight.dim() != 2:
        raise ValueError(
            f"expected input (..., features), linear_weight (classes, features) and target (...), "
            f"not {input.shape}, {linear_weight.shape} and {target.shape}"
        )
    input, target = _linear.shifted(input, target, shift)
    tensors = _linear.as_rows(input), linear_weight, linear_bias, target.reshape(-1)
    numbers = as_number(temperature), as_number(softcap)
    if reason := _uncovered(tensors, numbers):
        allow_fallback(_NAME, reason)
        results = _formula(*tensors, *numbers, ignore_index, skip_ignored)
    else:
        # As tensors, numbers may follow a schedule without a compilation for each value.
        one = torch.ones((), dtype=torch.float64, device="cpu")
        varying = (n if n is None else one * n for n in numbers)
        saved = (materialised(t, torch.is_grad_enabled()) for t in tensors)
        results = _Scores.apply(*saved, *varying, ignore_index, skip_ignored, entropy)
    log_prob, entropies, log_sum_exp = (r.to(out_dtype or r.dtype) for r in results[:3])
    return LogProbs(
        log_prob.view(target.shape),
        entropies.view(target.shape) if entropy else None,
        log_sum_exp.view(target.shape),
        results[3].view(target.shape),
    )


def _uncovered(tensors: Sequence[Any], numbers: Sequence[Any]) -> str | None:
    if reason := unsupported_mode(is_compiling()):
        return reason
    if not all(t is None or (is_dense(t) and t.is_cpu) for t in tensors):
        return "a tensor is not an ordinary dense one on the CPU"
    if torch.is_grad_enabled() and any(getattr(n, "requires_grad", False) for n in numbers):
        return "temperature or softcap needs a gradient"
    return _linear.uncovered(*tensors[:3])


def _formula(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    temperature: Any,
    softcap: Any,
    ignore_index: int,
    skip_ignored: bool,
) -> tuple[Tensor, ...]:
    is_ignored = target.long() == ignore_index
    logits = _linear.logits(input, weight, bias).to(_result_type(input))
    if skip_ignored:
        logits = logits.masked_fill(is_ignored[:, None], 0)
    logits = without_inactive_rows(logits, is_ignored, 1)
    logs, log_sum_exp = log_softmax(cap_and_scale(logits, softcap, temperature), 1)
    entropy = -times(logs.exp(), logs).sum(1)
    log_prob = 0 - labelled(logs, target, None, ignore_index)[0]
    results = log_prob, entropy, log_sum_exp.detach(), logits.argmax(1)
    return tuple(r.masked_fill(is_ignored, 0) for r in results) if skip_ignored else results


def _result_type(input: Tensor) -> torch.dtype:
    return torch.promote_types(input.dtype, torch.float32)


def _options(temperature: Tensor | None, softcap: Tensor | None) -> dict[str, Any]:
    numbers = {"temperature": temperature, "softcap": softcap}
    return {"reduction": "none"} | {k: n.item() for k, n in numbers.items() if n is not None}


def _new_scores(input: Tensor, *_: Any) -> list[Tensor]:
    types = [_result_type(input)] * 3 + [torch.int64]
    return [input.new_zeros(input.shape[0], dtype=dtype) for dtype in types]


def _score(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    temperature: Tensor | None,
    softcap: Tensor | None,
    ignore_index: int,
    skip_ignored: bool,
    entropy: bool,
) -> list[Tensor]:
    if skip_ignored:  # the library would score ignored rows too
        results, kept = _new_scores(input), target.long() != ignore_index
        if kept.any():
            rest = temperature, softcap, ignore_index, False, entropy
            found = _score(input[kept], weight, bias, target[kept], *rest)
            for result, values in zip(results, found, strict=True):
                result[kept] = values
        return results
    terms, entropies, log_sum_exp, arg_max = _new_scores(input)
    try:
        _linear.run_head(
            "softmax_cross_entropy",
            _options(temperature, softcap),
            (input, weight, bias),
            [None] * 3,
            label=target,
            ignore_index=ignore_index,
            terms=terms,
            entropy=entropies if entropy else None,
            log_sum_exp=log_sum_exp,
            arg_max=arg_max,
        )
    except ValueError:
        labels = target.long()
        bad = labels[(labels != ignore_index) & ((labels < 0) | (labels >= len(weight)))]
        if len(bad):
            raise IndexError(f"Target {bad[0]} is out of bounds.") from None
        raise
    return [0 - terms, entropies, log_sum_exp, arg_max]


def _new_gradients(head: Sequence[Tensor | None], needs: Sequence[bool], *_: Any) -> list[Tensor]:
    return [
        torch.empty_like(t) for t, need in zip(head, needs, strict=True) if need and t is not None
    ]


def _differentiate(
    head: Sequence[Tensor | None],
    needs: Sequence[bool],
    target: Tensor,
    temperature: Tensor | None,
    softcap: Tensor | None,
    ignore_index: int,
    skip_ignored: bool,
    by_log_prob: Tensor,
    by_entropy: Tensor | None,
) -> list[Tensor]:
    """The gradients of sum(a log_prob + b entropy). Where a = b = 0, a row is not multiplied."""
    labels = target.long()
    is_ignored = labels == ignore_index
    a = by_log_prob.masked_fill(is_ignored, 0)
    b = None if by_entropy is None else by_entropy.masked_fill(is_ignored & skip_ignored, 0)
    options = _options(temperature, softcap) | {"reduction": "sum", "ignore_index": -1}

    def run(head: Sequence[Any], **rows: Tensor) -> list[Tensor]:
        found = _new_gradients(head, needs)
        _linear.run_head("softmax_cross_entropy", options, head, spread(found, needs), **rows)
        return found

    if b is None or not b.any():  # as when the entropy is only logged
        return run(head, label=labels.masked_fill(a == 0, -1), sample_weight=-a)
    # With an entropy_weight the library multiplies every row that it is given.
    input: Any = head[0]
    kept = (a != 0) | (b != 0)
    labels = labels.masked_fill(a == 0, 0)[kept]
    found = run(
        (input[kept], *head[1:]), label=labels, sample_weight=-a[kept], entropy_weight=b[kept]
    )
    if needs[0]:
        found[0] = torch.zeros_like(input).index_put_((kept,), found[0])
    return found


_score_operator = torch.library.custom_op("libloss::log_probs", _score, mutates_args=())
_score_operator.register_fake(_new_scores)
_differentiate_operator = torch.library.custom_op(
    "libloss::log_probs_backward", _differentiate, mutates_args=()
)
_differentiate_operator.register_fake(_new_gradients)


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        results = (_score_operator if needs_operator() else _score)(*arguments)
        ctx.save_for_backward(*arguments[:6])
        ctx.ignoring, ctx.has_entropy = arguments[6:8], arguments[8]
        ctx.mark_non_differentiable(results[2], results[3])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, by_log_prob: Tensor, by_entropy: Tensor, *_: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors  # once, since a checkpoint hands them over only once
        head, needs = list(saved[:3]), list(ctx.needs_input_grad[:3])
        rest = *saved[3:], *ctx.ignoring
        if not is_compiling() and (reason := backward_reason(by_log_prob)):
            allow_fallback(_NAME, reason)
            both = by_log_prob, by_entropy
            _, found = differentiate(lambda given: _formula(*given, *rest)[:2], head, needs, both)
        else:
            function: Any = _differentiate_operator if needs_operator() else _differentiate
            upstream = by_log_prob, by_entropy if ctx.has_entropy else None
            found = spread(function(head, needs, *rest, *upstream), needs)
        return *found, *[None] * 6
