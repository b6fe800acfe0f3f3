"""X, y and the values that go with each row, by scikit-learn's conventions.

Its checks take as long as a small fit. Input that plainly passes them is spared them, and all other
input goes through them, so that the errors and warnings are scikit-learn's.
"""

from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y, validate_data

from libloss._convert import Array
from libloss._features import LinearData, from_frame
from libloss._linear import linear_predict

# With COO among them, libloss adds up repeated entries. SciPy would add them in their own type.
_FORMATS = "csr", "csc", "coo"
_FEW_LABELS = 20  # past which scikit-learn warns of labels that are mostly distinct


def training_data(
    estimator: Any, X: Any, y: Any, weight: Any, **about_y: bool
) -> tuple[Any, Array, Array | None]:
    """X as an array or CSR, of its own type. The fit's first pass finds a NaN in it."""
    if _is_usual(X) and _is_vector(y, X.shape[0]) and (y.dtype.kind != "f" or _is_finite(y)):
        vars(estimator).pop("feature_names_in_", None)
        estimator.n_features_in_ = X.shape[1]
    else:
        checks = {"accept_sparse": _FORMATS, "ensure_all_finite": False, **about_y}
        if (matrix := from_frame(X)) is X:
            X, y = validate_data(estimator, X, y, **checks)
        else:
            validate_data(estimator, X, y, skip_check_array=True)
            X, y = check_X_y(matrix, y, estimator=estimator, **checks)
    if type(X) is not np.ndarray or X.dtype != float:  # once, for all classes, targets and folds
        X = LinearData(X, np.float64).matrix
    return X, y, sample_weights(weight, X.shape[0])


def scores_of(estimator: Any, X: Any, weight: Array, bias: Array) -> Array:
    """X @ weight.T + bias, for an X like the one that the estimator was fitted to."""
    is_expected = _is_usual(X) and X.shape[1] == getattr(estimator, "n_features_in_", None)
    if is_expected and not hasattr(estimator, "feature_names_in_"):
        scores = product(X, weight, bias)
        if _is_finite(scores):  # then so is X, which spares a pass over it
            return scores
    if (matrix := from_frame(X)) is X:
        X = validate_data(estimator, X, accept_sparse=_FORMATS, reset=False)
    else:
        validate_data(estimator, X, skip_check_array=True, reset=False)
        X = check_array(matrix, accept_sparse=_FORMATS, estimator=estimator, input_name="X")
    return product(X, weight, bias)


def product(X: Any, weight: Array, bias: Array) -> Array:
    """X @ weight.T + bias, in float64 whatever X's type."""
    return linear_predict(X if X.dtype == float else LinearData(X, np.float64), weight, bias=bias)


def sample_weights(weight: Any, rows: int) -> Array | None:
    if weight is None:
        return None
    if _is_vector(weight, rows) and _is_finite(weight):
        weight = weight.astype(float, copy=False)
    else:
        weight = _by_row(weight, "sample_weight", rows, ensure_all_finite=True)
    if not np.count_nonzero(weight):
        raise ValueError("there is nothing to fit: every row's sample_weight is zero")
    return weight


def offsets(offset: Any, rows: int) -> Array | None:
    """Minus infinity passes, as the log of an exposure of 0."""
    if offset is None:
        return None
    if not _is_vector(offset, rows):
        offset = _by_row(offset, "offset", rows, ensure_all_finite=False)
    return offset


def total_weight(y: Array, weight: Array | None) -> float:
    return float(len(y) if weight is None else weight.sum())


def classes_of(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's number among them, which for two classes is a bool."""
    classes = np.unique(y)
    are_whole = y.dtype.kind in "biu" or (
        y.dtype.kind == "f" and all(x % 1 == 0 and abs(x) < 2**63 for x in classes.tolist())
    )
    if 2 * len(classes) > len(y):  # scikit-learn suspects a regression
        check_classification_targets(y)
    elif not are_whole:
        check_classification_targets(classes if len(classes) <= _FEW_LABELS else y)
    if len(classes) < 2:
        raise ValueError(f"a classifier needs two classes, but y has one class: {classes[0]}")
    return classes, y == classes[1] if len(classes) == 2 else np.searchsorted(classes, y)


def _is_usual(X: Any) -> bool:
    is_matrix = type(X) is np.ndarray or (issparse(X) and X.format in ("csr", "csc"))
    return is_matrix and X.dtype.char in "fd" and len(X.shape) == 2 and 0 not in X.shape


def _is_vector(values: Any, rows: int) -> bool:
    return type(values) is np.ndarray and values.shape == (rows,) and values.dtype.kind in "biuf"


def _is_finite(values: Array) -> bool:
    """It may err towards no, for huge values. Unlike a sum, this product never warns of them."""
    return isfinite(np.vdot(values, values))


def _by_row(values: Any, name: str, rows: int, **checks: bool) -> Array:
    if isinstance(values, Real):
        values = np.full(rows, values)
    values = check_array(values, ensure_2d=False, dtype=float, input_name=name, **checks)
    if values.shape != (rows,):
        raise ValueError(f"{name} has shape {values.shape}, but X has {rows} rows")
    return values
