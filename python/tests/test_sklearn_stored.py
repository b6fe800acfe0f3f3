"""What users pickled with 1.1 still works. stored/1.1/estimators.py made the file."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import libloss

STORED = pickle.loads((Path(__file__).with_name("stored") / "1.1/estimators.pickle").read_bytes())
X = np.array(STORED["x"])


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: case["name"])
def test_an_estimator_predicts_clones_and_refits(case):
    sklearn = pytest.importorskip("sklearn")
    import libloss.sklearn

    def assert_as_stored(model, tolerance):
        for method, stored in case["results"].items():
            if method == "predict" and hasattr(model, "classes_"):
                assert_array_equal(model.predict(X), stored)
            else:
                assert_allclose(getattr(model, method)(X), stored, rtol=0, atol=tolerance)

    model, kind = pickle.loads(case["model"]), getattr(libloss.sklearn, case["name"])
    assert type(model) is kind
    assert model.get_params() == kind(**case["options"]).get_params()
    assert_as_stored(model, 1e-12)
    assert_as_stored(pickle.loads(pickle.dumps(model)), 1e-12)
    assert_as_stored(sklearn.clone(model).fit(X, case["y"]), 1e-6)
    assert_as_stored(model.fit(X, case["y"]), 1e-6)


def test_a_fit_result_opens_and_starts_another_fit():
    y, result, fields = (STORED["fit"][key] for key in ("y", "result", "fields"))
    assert type(result) is libloss.FitResult
    np.testing.assert_equal(dataclasses.asdict(result), fields | {"rank": None})
    again = libloss.fit(X, y, "poisson", l2=0.1, covariance=True, start=result)
    assert again.iterations == 1
    for name in "weight", "bias", "value", "covariance":
        assert_allclose(getattr(again, name), fields[name], rtol=1e-6)
