"""The text that the docstrings of libloss.torch share."""

import inspect
import re
from typing import Any

from torch import nn

from libloss import _docs

documented = _docs.SharedText(
    """
divisor : float or Tensor, optional
    What a mean divides by instead, such as the token count of a batch that is accumulated in
    parts.
out_dtype : torch.dtype, optional
    The type of the result. With torch.float32, the loss of a bfloat16 input keeps its digits.
reduction : {"mean", "sum", "none"}, default "mean"
    Whether to average the terms, add them, or return them all.
ignore_index : int, default -100
    A label whose rows are left out.
softcap : float or Tensor, optional
    With a cap c, each logit z becomes c tanh(z / c), before any temperature applies.
temperature : float or Tensor, optional
    Divides the logits before the softmax.
z_loss : float or Tensor, optional
    Adds this multiple of the squared log-sum-exp of a row's logits to the row's term.
from_logits : bool, default False
    Whether the input holds logits, which saves a `log_softmax` before the call.
shift : int, default 0
    Position t predicts the target at t + shift, along the last axis of (...). Results for each
    position are that much shorter. A causal language model needs 1.
linear_bias : Tensor of shape (classes,), optional
    The bias of the linear layer.
""",
    base=_docs.documented,
    added="{divisor out_dtype}",
    extras="{softcap temperature z_loss}",
    drop_in="""
It takes PyTorch's arguments, and adds the keywords below.

Parameters
----------
""",
    module="A call also takes that function's `divisor` and `out_dtype`.",
    result="""
Returns
-------
Tensor
    The loss, or with reduction="none" the terms.
""",
    head="""
input : Tensor of shape (..., features)
    The input of the linear layer, such as a model's last hidden states.
linear_weight : Tensor of shape (classes, features)
    The weight of the linear layer.
""",
    student_and_teacher="""
input : Tensor of shape (..., classes)
    The student's logits.
target : Tensor of shape (..., classes)
    The teacher's logits. It gets a gradient too, if it requires one.
""",
    row_weight="""
weight : Tensor of shape (...), optional
    A weight or a bool for each row. A row of weight 0 is left out.
""",
    of_rows="""
{row_weight}
temperature : float or Tensor, default 1.0
    Divides the logits before the softmax. The loss is not multiplied by its square.
dim : int, default -1
    The dimension of the classes.
reduction : {"mean", "batchmean", "sum", "none"}, default "mean"
    "mean" divides by the rows' total weight, and "batchmean" by `len(input)`.
{added}
""",
    of_images="""
Parameters
----------
input, target : Tensor of shape (N, C, H, W) or (N, C, D, H, W)
    The two images or volumes. Either may require a gradient.
{data_range window sigma k1 k2 reduction added}

{result}
""",
)


def completed_docstring(module: Any) -> str:
    """A module's docstring, with what a call takes, its options and an example.

    Any text after the summary stands for the options. A drop-in otherwise leaves them to PyTorch.
    """
    summary, _, options = inspect.cleandoc(module.__doc__).partition("\n\n")
    if not options and not hasattr(nn, module.__name__):
        options = _options(module)
    paragraphs = summary, _call_keywords(module), options, _example(module)
    return documented.fill("\n\n".join(filter(None, paragraphs)))


def _call_keywords(module: Any) -> str:
    *others, last = (f"`{name}`" for name in module.forward.__kwdefaults__)
    return f"A call also takes that function's {', '.join(others)} and {last}."


def _options(module: Any) -> str:
    names, function = ", ".join(module._keywords), module._functional.__name__
    return f"Parameters\n----------\n{names}\n    As in `{function}`."


def _example(module: Any) -> str:
    """The function's first. Its keywords go to the constructor, and its tensors to the call."""
    examples = _docs.sections(inspect.cleandoc(module._functional.__doc__))["Examples"]
    call = r"libloss\.torch\.\w+\((.*?)(?:, (\w+=.*))?\)\n(.*)"
    setup, tensors, keywords, result, _ = re.split(call, examples, maxsplit=1)
    module_call = f"libloss.torch.{module.__name__}({keywords or ''})({tensors})"
    return f"Examples\n--------\n{setup}{module_call}\n{result}"
