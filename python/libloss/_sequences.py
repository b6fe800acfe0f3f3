"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core


def ctc(
    prediction: ArrayLike,
    targets: Any,
    input_lengths: ArrayLike | None = None,
    target_lengths: ArrayLike | None = None,
    *,
    blank: int = 0,
    from_logits: bool = False,
    zero_infinity: bool = False,
    batch_first: bool = False,
    **options: Any,
) -> _core.CTCResult:
    """-log of the probability that a sequence's frames spell its target.

    The prediction holds log-probabilities or, with `from_logits`, logits, and the gradient is by
    those. It is (frames, sequences, classes), with `batch_first` (sequences, frames, classes), or
    (frames, classes) for one sequence. `targets` is a list of each sequence's labels, or an array
    that is padded (sequences, labels) or concatenated. Lengths default to the arrays'.

    A sequence that cannot spell its target has a loss of inf, or 0 with `zero_infinity`, and a
    gradient of 0. reduction="mean" divides each loss by its target's length before it averages,
    and "batchmean" does not. Also takes divisor, sample_weight, gradient_scale, grad, out, dtype
    and threads.
    """
    targets, target_lengths = padded_targets(prediction, targets, target_lengths)
    return _core.ctc(
        prediction,
        targets,
        options,
        input_lengths=input_lengths,
        target_lengths=target_lengths,
        blank=blank,
        from_logits=from_logits,
        zero_infinity=zero_infinity,
        batch_first=batch_first,
    )


def padded_targets(prediction: Any, targets: Any, target_lengths: Any) -> tuple[Any, Any]:
    """The targets and their lengths, with a list of sequences padded to one width."""
    if getattr(getattr(targets, "dtype", None), "kind", None) == "O" and np.ndim(targets) == 1:
        targets = list(targets)  # a column of sequences
    is_nested = isinstance(targets, list | tuple) and targets and np.ndim(targets[0]) == 1
    if is_nested and np.ndim(prediction) == 3:
        lengths = [len(labels) for labels in targets]
        if target_lengths is None or np.array_equal(target_lengths, lengths):
            width, target_lengths = max(lengths), lengths
            targets = [[*labels, *[0] * (width - len(labels))] for labels in targets]
    return targets, target_lengths
