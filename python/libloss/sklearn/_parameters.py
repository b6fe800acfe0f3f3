"""Checks of the estimators' parameters."""

from numbers import Real
from typing import Any

import numpy as np


def checked(name: str, value: Any, most: float = np.inf) -> float:
    if not isinstance(value, float | int | Real) or not 0 <= float(value) <= most:
        raise ValueError(f"{name} must be a number from 0 to {most}, not {value!r}")
    return float(value)


def checked_list(name: str, values: Any, most: float = np.inf) -> Any:
    if np.ndim(values) != 1 or not len(values):
        raise ValueError(f"{name} must be a list of numbers, not {values!r}")
    return np.array([checked(f"each of {name}", value, most) for value in values])


def above_zero(name: str, value: Any) -> float:
    if not checked(name, value):
        raise ValueError(f"{name} must be positive")
    return float(value)


def chosen(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return value


def given(value: Any, default: Any = None) -> Any:
    """While scikit-learn changes or removes a parameter, a word stands for its default."""
    return default if isinstance(value, str) and value in ("deprecated", "warn") else value
