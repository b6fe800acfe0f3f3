"""Connectionist temporal classification."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from libloss import _core
from libloss._docs import documented


@documented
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
    """The loss of connectionist temporal classification, for labels that are not aligned to frames.

    A path picks one class at each frame. It spells the labels that are left once repeats are merged
    and blanks are dropped. A sequence's term is -log of the total probability of the paths that
    spell its target. If there is no such path, the term is inf and its gradient is 0.

    Parameters
    ----------
    prediction : array_like of shape (frames, sequences, classes) or (frames, classes)
        The log-probabilities of the classes at each frame.
    targets : list of sequences, or array_like
        Each sequence's labels, none of which is the blank. An array is either padded, with the
        shape (sequences, labels), or holds one sequence's labels after another's.
    input_lengths : array_like of shape (sequences,), optional
        How many frames each sequence has. By default it has all of them.
    target_lengths : array_like of shape (sequences,), optional
        How many labels each sequence has. By default it has all those of its list or row, so only
        concatenated targets need this.
    blank : int, default 0
        The class of the blank.
    from_logits : bool, default False
        Whether the prediction holds logits, which saves a `log_softmax` before the call.
    zero_infinity : bool, default False
        Whether a sequence that cannot spell its target has a term of 0 instead of inf.
    batch_first : bool, default False
        Whether the prediction has the shape (sequences, frames, classes).

    Returns
    -------
    CTCResult
        It unpacks as (value, grad): the loss, and its gradient with respect to the prediction.

    Other Parameters
    ----------------
    reduction : {"mean", "batchmean", "sum", "none"}, default "mean"
        "mean" divides each term by the length of its target, and then averages over the sequences.
        "batchmean" only averages. "none" gives the array of terms.
    sample_weight : array_like of shape (sequences,), optional
        A weight for each sequence.
    {divisor gradient_scale first_order}

    References
    ----------
    A. Graves, S. Fernández, F. Gomez and J. Schmidhuber, "Connectionist temporal classification:
    labelling unsegmented sequence data with recurrent neural networks", ICML, 2006.

    Examples
    --------
    Of the four equally likely paths through two frames, three spell the label 1:

    >>> log_probs = np.log(np.full((2, 1, 2), 0.5))
    >>> value, grad = libloss.ctc(log_probs, [[1]])
    >>> print(round(value, 4), grad[0].round(4))
    0.2877 [[-0.3333 -0.6667]]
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
