"""What the tests of the estimators share."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

datasets = pytest.importorskip("sklearn.datasets")

DIABETES = datasets.load_diabetes(return_X_y=True, scaled=False)
CANCER = datasets.load_breast_cancer(return_X_y=True)
IRIS = datasets.load_iris(return_X_y=True)
TIGHT = {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 1000}


def peer_fit(estimator, *data, **metadata):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of deprecated parameters, and of rounding near 1e-12
        return estimator.fit(*data, **metadata)


def assert_same_model(a, b, tolerance=1e-6):
    for name in "coef_", "intercept_":
        mine, theirs = getattr(a, name), getattr(b, name)
        assert np.shape(mine) == np.shape(theirs)
        assert_allclose(mine, theirs, rtol=0, atol=tolerance * np.max(abs(theirs)))
