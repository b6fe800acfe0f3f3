"""The losses with arguments of their own. The NumPy functions of the same names define them."""

from typing import Any

from jax import Array

from libloss._sequences import padded_targets
from libloss.jax._arguments import as_array, evaluate, holds_arrays
from libloss.jax._description import JOBS
from libloss.jax._docs import as_in_numpy


def _evaluate(name: str, required: list[Any], options: dict[str, Any], **optional: Any) -> Array:
    job = JOBS[name]
    given = dict(zip(job.inputs, required, strict=False))
    given |= {keyword: value for keyword, value in optional.items() if value is not None}
    return evaluate(name, job, given, options)


@as_in_numpy("the prediction")
def ctc(
    prediction: Any,
    targets: Any,
    input_lengths: Any = None,
    target_lengths: Any = None,
    **options: Any,
) -> Array:
    if isinstance(targets, list | tuple) and holds_arrays(targets):  # which NumPy may not read
        targets = [as_array(labels, "targets") for labels in targets]
    targets, target_lengths = padded_targets(prediction, targets, target_lengths)
    lengths = {"input_lengths": input_lengths, "target_lengths": target_lengths}
    return _evaluate("ctc", [prediction, targets], options, **lengths)


@as_in_numpy("the prediction")
def dice(prediction: Any, target: Any, activation: str | None = "softmax", **options: Any) -> Array:
    return _evaluate("dice", [prediction, target], options | {"activation": activation})


@as_in_numpy("the mean, the target and the variance")
def gaussian_nll(mean: Any, target: Any, variance: Any, **options: Any) -> Array:
    return _evaluate("gaussian_nll", [mean, target, variance], options)


@as_in_numpy("both vectors")
def cosine_embedding(first: Any, second: Any, target: Any = None, **options: Any) -> Array:
    return _evaluate("cosine_embedding", [first, second], options, target=target)


@as_in_numpy("all three vectors")
def triplet_margin(anchor: Any, positive: Any, negative: Any, **options: Any) -> Array:
    return _evaluate("triplet_margin", [anchor, positive, negative], options)


@as_in_numpy("both images")
def ssim(prediction: Any, target: Any, data_range: Any, *, axis: int = 1, **options: Any) -> Array:
    return _evaluate(
        "ssim", [prediction, target], options | {"data_range": data_range, "axis": axis}
    )


@as_in_numpy("both images")
def ms_ssim(prediction: Any, target: Any, data_range: Any, **options: Any) -> Array:
    return ssim(prediction, target, data_range, multiscale=True, **options)
