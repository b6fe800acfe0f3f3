"""Input that the library cannot read as it lies. The extension calls these, off its fast path."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libloss._core import MOST_ELEMENTS

Array = NDArray[Any]

# By kind and size. Every value converts exactly, except from uint64 and long double.
_STORED_AS = {
    "b1": np.bool_,
    "u1": np.uint8,
    "i1": np.float32,
    "i2": np.float32,
    "u2": np.float32,
    "i4": np.int32,
    "u4": np.int64,
    "i8": np.int64,
    "f2": np.float16,
    "f4": np.float32,
}


def refusal(
    kind: type[Exception], name: str, reason: str, index: tuple[int, ...] = ()
) -> Exception:
    """An exception with the attributes that the library's own have."""
    error = kind(f"{name}{list(index) if index else ''} {reason}")
    vars(error).update(status=2 if index else 1, argument=name, index=index)
    return error


def _is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def _from_pandas(table: Any) -> Any:
    """Left to itself, pandas makes Python objects of bool, nullable or mixed columns."""
    dtypes = set(table.dtypes) if table.ndim == 2 else {table.dtype}
    stored = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    if not stored or not all(isinstance(d, np.dtype) and d.kind in "biuf" for d in stored):
        return table
    nullable = not all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if nullable and table.isna().to_numpy().any():
        return table.to_numpy(object)  # which names the missing value
    return table.to_numpy(np.result_type(*stored))


def _check_size(shape: tuple[int, ...], name: str) -> None:
    if (size := math.prod(shape)) > MOST_ELEMENTS:
        reason = f"has {size} elements, but the limit is {MOST_ELEMENTS}; split the batch"
        raise refusal(ValueError, name, reason)


def to_plain(value: Any, name: str) -> Array:
    """An ndarray of no subclass, sharing the value's memory where it can."""
    if _is_sparse(value):
        raise refusal(TypeError, name, "is sparse, which only linear's X may be")
    if isinstance(value, np.ndarray):
        _check_size(value.shape, name)
    masked, pandas = sys.modules.get("numpy.ma"), sys.modules.get("pandas")
    if masked is not None and isinstance(value, masked.MaskedArray) and masked.is_masked(value):
        reason = f"has masked entries; pass {name}.filled(0), and sample_weight=0 for them"
        raise refusal(ValueError, name, reason)
    if pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series):
        value = _from_pandas(value)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise refusal(ValueError, name, f"is not an array: {error}") from None
    _check_size(array.shape, name)
    return array


def _from_objects(array: Array, name: str) -> Array:
    """Unlike astype alone, this takes neither None for NaN nor a string for a number."""
    wrong = {
        kind
        for kind in set(map(type, array.flat))
        if not hasattr(kind, "__float__") or issubclass(kind, str | bytes | np.complexfloating)
    }
    if wrong:
        index, item = next(pair for pair in np.ndenumerate(array) if type(pair[1]) in wrong)
        raise refusal(TypeError, name, f"must be a real number, not {item!r:.80}", index)
    return array.astype(np.float64)


def to_values(value: Any, name: str) -> Array:
    """An array of any type that the library reads."""
    array = to_plain(value, name)
    dtype = array.dtype
    if dtype.kind == "O":
        return _from_objects(array, name)
    if dtype.kind in "biuf":
        dtype = np.dtype(_STORED_AS.get(f"{dtype.kind}{dtype.itemsize}", np.float64))
    elif dtype.type.__name__ != "bfloat16":
        raise refusal(TypeError, name, f"must hold real numbers, not {dtype}")
    packed = any(stride % array.itemsize for stride in array.strides)
    return array.astype(dtype.newbyteorder("="), copy=packed)


def to_floating(value: Any, name: str, probabilities: Any = None) -> Array:
    """An array of a floating type that the library reads; integers become float64.

    `probabilities` is a cross-entropy's target, which shows whether the two were swapped.
    """
    array = to_plain(value, name)
    if array.dtype.kind not in "biu":
        return to_values(array, name)
    if probabilities is not None:
        target = to_values(probabilities, "target")
        if target.dtype.kind not in "biu" and (np.floor(target) < target).any():
            reason = (
                "holds integers and the target fractions. The prediction comes first, unlike in "
                "scikit-learn: swap the two or, if this is meant, give the prediction as floats"
            )
            raise refusal(ValueError, name, reason)
    return array.astype(np.float64)
