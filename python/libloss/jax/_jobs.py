"""The losses with arguments of their own. The NumPy functions of the same names define them."""

from typing import Any

from jax import Array

from libloss._sequences import padded_targets
from libloss.jax._arguments import as_array, evaluate, holds_arrays
from libloss.jax._description import JOBS


def _evaluate(name: str, required: list[Any], options: dict[str, Any], **optional: Any) -> Array:
    job = JOBS[name]
    given = dict(zip(job.inputs, required, strict=False))
    given |= {keyword: value for keyword, value in optional.items() if value is not None}
    return evaluate(name, job, given, options)


def ctc(
    prediction: Any,
    targets: Any,
    input_lengths: Any = None,
    target_lengths: Any = None,
    **options: Any,
) -> Array:
    """The value of `libloss.ctc`, with a gradient by the prediction. See also `ctc_loss`."""
    if isinstance(targets, list | tuple) and holds_arrays(targets):  # which NumPy may not read
        targets = [as_array(labels, "targets") for labels in targets]
    targets, target_lengths = padded_targets(prediction, targets, target_lengths)
    lengths = {"input_lengths": input_lengths, "target_lengths": target_lengths}
    return _evaluate("ctc", [prediction, targets], options, **lengths)


def dice(prediction: Any, target: Any, activation: str | None = "softmax", **options: Any) -> Array:
    """The value of `libloss.dice`, with a gradient by the prediction."""
    return _evaluate("dice", [prediction, target], options | {"activation": activation})


def gaussian_nll(mean: Any, target: Any, variance: Any, **options: Any) -> Array:
    """The value of `libloss.gaussian_nll`, with gradients by all three arguments."""
    return _evaluate("gaussian_nll", [mean, target, variance], options)


def cosine_embedding(first: Any, second: Any, target: Any = None, **options: Any) -> Array:
    """The value of `libloss.cosine_embedding`, with gradients by both vectors."""
    return _evaluate("cosine_embedding", [first, second], options, target=target)


def triplet_margin(anchor: Any, positive: Any, negative: Any, **options: Any) -> Array:
    """The value of `libloss.triplet_margin`, with gradients by all three vectors."""
    return _evaluate("triplet_margin", [anchor, positive, negative], options)
