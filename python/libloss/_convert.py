"""Input that the library cannot read as it lies. The extension calls these, off its fast path."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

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


def _is_sparse(value: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def to_plain(value: Any, name: str) -> Array:
    """An ndarray of no subclass, sharing the value's memory where it can."""
    masked = sys.modules.get("numpy.ma")
    if masked is not None and isinstance(value, masked.MaskedArray) and masked.is_masked(value):
        raise ValueError(
            f"{name} has masked entries; pass {name}.filled(0), and sample_weight=0 for them"
        )
    if _is_sparse(value):
        raise TypeError(f"{name} is sparse, which only linear's X may be")
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def _from_objects(array: Array, name: str) -> Array:
    """Unlike astype, this takes neither None for NaN nor a string for a number."""
    for index, item in np.ndenumerate(array):
        if not hasattr(item, "__float__") or isinstance(item, str | bytes | np.complexfloating):
            where = f"{name}{list(index)}" if index else name
            raise TypeError(f"{where} must be a real number, not {item!r:.80}")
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
        raise TypeError(f"{name} must hold real numbers, not {dtype}")
    packed = any(stride % array.itemsize for stride in array.strides)
    return array.astype(dtype.newbyteorder("="), copy=packed)


def to_floating(value: Any, name: str) -> Array:
    """An array of a floating type that the library reads; integers become float64."""
    array = to_plain(value, name)
    return array.astype(np.float64) if array.dtype.kind in "biu" else to_values(array, name)


def check_labels(values: Array, labels: Array, sample_weight: Any) -> None:
    """Refuses the first row that has weight, and whose label is not its value."""
    wrong = np.ravel(labels != values)
    if sample_weight is not None and np.size(sample_weight) == wrong.size:
        wrong &= np.ravel(sample_weight) != 0
    if wrong.any():
        row = int(np.argmax(wrong))
        raise ValueError(
            f"target has the shape of class labels, but row {row} holds {values.flat[row]}"
        )


def to_features(x: Any, weight: Any) -> Array | tuple[Array, Array, Array, tuple[int, int]]:
    """X in float32 or float64: an array, or a CSR matrix's values, columns, row starts, shape."""
    if not _is_sparse(x):
        return _as_features(to_plain(x, "X"), weight)
    if x.ndim != 2:
        raise ValueError(f"X must be (rows, features), but has shape {x.shape}")
    x = x.tocsr()
    if len(x.indptr) != x.shape[0] + 1 or len(x.indices) != len(x.data):
        raise ValueError("X is not a valid CSR matrix: the lengths of its arrays disagree")
    parts = _as_features(x.data, weight), to_values(x.indices, "X"), to_values(x.indptr, "X")
    values, columns, row_starts = map(np.ascontiguousarray, parts)
    return values, columns, row_starts, x.shape


def _as_features(x: Array, weight: Any) -> Array:
    """Where X has neither type, W decides, unless float32 cannot hold X's values."""
    narrow = x.itemsize <= 2 and getattr(weight, "dtype", None) == np.float32
    if x.dtype.kind not in "biu":
        x = to_values(x, "X")
    if x.dtype in (np.float32, np.float64):
        return x
    return x.astype(np.float32 if narrow else np.float64)
