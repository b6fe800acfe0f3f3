"""Losses of a linear layer's logits, which never all exist at once."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from libloss.torch import _linear
from libloss.torch._dispatch import run
from libloss.torch._docs import documented
from libloss.torch._jobs import dense
from libloss.torch._loss import Dims, Divisor, Gradients, Loss, Options, OutType
from libloss.torch._module import LossModule
from libloss.torch.categorical import EXTRAS, KEYWORDS, covers, cross_entropy

_pytorchs_function = getattr(F, "linear_cross_entropy", None)
_PytorchsModule: Any = getattr(nn, "LinearCrossEntropyLoss", nn.Module)


def _covers(
    options: Options,
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
) -> Dims | str:
    if reason := _linear.uncovered(input, linear_weight, linear_bias):
        return reason
    if target.is_floating_point() and options["ignore_index"] is not None:
        return "the target must be labels"
    shape = (input.shape[0], linear_weight.shape[0])
    return covers({**options, "ignore_index": -100}, input, target, weight, shape)


def _job(
    gradients: Gradients,
    terms: Tensor | None,
    options: Options,
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
) -> float:
    options = _linear.weighted(options, None)
    if target.is_floating_point():
        options = dense(target, options)
    else:
        ignored = -100 if options["ignore_index"] is None else options["ignore_index"]
        options = {**options, "ignore_index": ignored, "label": target}
    head = input, linear_weight, linear_bias
    return _linear.run_head(
        "softmax_cross_entropy", options, head, gradients, terms=terms, class_weight=weight
    )


def _formula(
    input: Tensor,
    linear_weight: Tensor,
    linear_bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int | None,
    options: Any = None,
    **rest: Any,
) -> Tensor:
    rest["ignore_index"] = -100 if ignore_index is None else ignore_index
    logits = _linear.logits(input, linear_weight, linear_bias)
    wide = torch.promote_types(logits.dtype, torch.float32)
    return cross_entropy(logits, target, weight, out_dtype=wide, **rest)


def _original(input: Tensor, linear_weight: Tensor, target: Tensor, **options: Any) -> Tensor:
    if _pytorchs_function is not None:
        return _pytorchs_function(input, linear_weight, target, **options)
    if input.dim() > 2:
        raise RuntimeError(f"expected input with dimensionality 1 or 2, got {input.dim()}")
    logits = _linear.logits(input, linear_weight, options.pop("linear_bias")).to(input.dtype)
    options.pop("options", None)
    if options["ignore_index"] is None:
        del options["ignore_index"]
    return cross_entropy(logits, target, **options)


LINEAR_CROSS_ENTROPY = Loss(
    "linear_cross_entropy",
    ("input", "linear_weight", "linear_bias", "target", "weight"),
    _covers,
    _job,
    _formula,
    _original,
    extras=EXTRAS,
    variables=3,
    waits_for_upstream=_linear.waits_for_upstream,
    promoted=4,
    is_head=True,
    logits=(0, 2),  # which are linear in the input and the bias
)


@documented
def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: Any = None,
    shift: int = 0,
    softcap: float | Tensor | None = None,
    temperature: float | Tensor | None = None,
    z_loss: float | Tensor | None = None,
    divisor: Divisor = None,
    out_dtype: OutType = None,
) -> Tensor:
    """A linear layer and its cross-entropy, as `torch.nn.functional.linear_cross_entropy`.

    It equals `cross_entropy(input @ linear_weight.T + linear_bias, target)` with the classes last,
    but never holds all the logits, and skips ignored rows. It also works where PyTorch is too old
    to have this function.

    Parameters
    ----------
    {head}
    target : Tensor of shape (...) or (..., classes)
        The labels, or the probabilities of the classes.
    {linear_bias}
    weight : Tensor of shape (classes,), optional
        A weight for each class.
    {reduction}
    ignore_index : int, optional
        A label whose rows are left out. For labels it is -100 by default.
    {label_smoothing}
    options : object, optional
        PyTorch's options for chunking. They matter only to a call that PyTorch computes.
    {shift extras added}

    {result}

    Examples
    --------
    >>> hidden, head = torch.tensor([[1.0, 0.5]]), torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    >>> libloss.torch.linear_cross_entropy(hidden, head, torch.tensor([0]))
    tensor(0.2014)
    """
    given: Options = {
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "ignore_index": ignore_index,
    }
    if softcap is not None or temperature is not None or z_loss is not None:
        given.update(softcap=softcap, temperature=temperature, z_loss=z_loss)
    rows = None
    if shift or (input.dim() not in (0, 2) and linear_weight.dim() == 2):
        input, target = _linear.shifted(input, target, shift)
        rows = input.shape[:-1]
        target = target.reshape([math.prod(rows), *target.shape[len(rows) :]])
    if rows is not None or input.dim() == 2:
        input = _linear.as_rows(input)
    tensors = (input, linear_weight, linear_bias, target, weight)
    if options is not None and isinstance(_covers(given, *tensors), str):
        given["options"] = options
    loss = run(LINEAR_CROSS_ENTROPY, tensors, given, divisor, out_dtype)
    return loss.view(rows + loss.shape[1:]) if rows is not None and reduction == "none" else loss


@documented
class LinearCrossEntropyLoss(LossModule, _PytorchsModule):
    """`torch.nn.LinearCrossEntropyLoss`, computed by `linear_cross_entropy`.

    It holds its layer as `linear`, and also works where PyTorch is too old to have this module.
    {module}

    Parameters
    ----------
    in_features, num_classes : int
        The numbers of the layer's inputs and of the classes.
    out_features : tuple of int, default ()
        Further dimensions of the target. With any, PyTorch computes the loss.
    bias : bool, default False
        Whether the layer has a bias.
    device, dtype
        As in `torch.nn.Linear`.
    reduction, weight, ignore_index, label_smoothing, options, shift, softcap, temperature, z_loss
        As in `linear_cross_entropy`.

    Examples
    --------
    With an input of 0, the four classes are equally likely:

    >>> head = libloss.torch.LinearCrossEntropyLoss(in_features=8, num_classes=4)
    >>> head(torch.zeros(2, 8), torch.tensor([0, 3])).detach()
    tensor(1.3863)
    """

    _functional = linear_cross_entropy
    _keywords = (*KEYWORDS, "options", "shift")
    shift = 0  # for a module that was stored without one

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: Any = None,
        shift: int = 0,
        softcap: float | Tensor | None = None,
        temperature: float | Tensor | None = None,
        z_loss: float | Tensor | None = None,
    ) -> None:
        nn.Module.__init__(self)
        if weight is not None and weight.shape != (num_classes,):
            raise RuntimeError(
                f"expected weight shape to be {(num_classes,)}, got {tuple(weight.shape)}"
            )
        if not 0 <= label_smoothing <= 1:
            raise RuntimeError(
                f"expected label_smoothing to be in range [0, 1], got {label_smoothing}"
            )
        self.num_classes, self.out_features = num_classes, out_features
        self.reduction, self.ignore_index = reduction, ignore_index
        self.label_smoothing, self.options, self.shift = label_smoothing, options, shift
        self.softcap, self.temperature, self.z_loss = softcap, temperature, z_loss
        self.register_buffer("weight", weight)
        outputs = num_classes * math.prod(out_features)
        self.linear = nn.Linear(in_features, outputs, bias, device, dtype)

    def forward(
        self, input: Tensor, target: Tensor, *, divisor: Divisor = None, out_dtype: OutType = None
    ) -> Tensor:
        shape = (self.num_classes, *self.out_features)
        weight = self.linear.weight.reshape(*shape, self.linear.in_features)
        bias = None if self.linear.bias is None else self.linear.bias.reshape(shape)
        return self._call_libloss(
            input, weight, target, linear_bias=bias, divisor=divisor, out_dtype=out_dtype
        )
