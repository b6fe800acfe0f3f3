"""The library's error messages, in the names of the Python API."""

import re

_NAMES = {
    "loss_bce_logits": "binary_cross_entropy_with_logits",
    "loss_softmax_ce": "softmax_cross_entropy",
    "LOSS_SQUARED_ERROR": "mse",
    "LOSS_IDENTITY": "None",
    "ignore_label": "ignore_index",
    "pos_weights": "pos_weight",
}


def reword(message: str) -> str:
    """Enumerators that are not listed have the same name in lower case, without their prefix."""
    return re.sub(
        "|".join([*_NAMES, r"LOSS_\w+"]),
        lambda name: _NAMES.get(name[0]) or name[0].removeprefix("LOSS_").lower(),
        message,
    )
