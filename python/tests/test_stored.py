"""What users stored with a release opens, whole, in this one. stored/ has the files' makers."""

import copy
import dataclasses
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close

import libloss
from libloss import boosting

STORED = Path(__file__).with_name("stored")

# The losses whose steps have changed since a release. The gradient keeps its direction.
RESCALED = {
    "1.0": {"huber", "poisson", "gamma", "tweedie"},  # they depended on the targets' scale
    "1.1": {"huber", "log_cosh"},  # they did badly on skewed targets
}


def unpickle(name):
    return pickle.loads((STORED / name).read_bytes())


@pytest.mark.parametrize("route", ["pickle", "torch.save", "state_dict"])
@pytest.mark.parametrize(("release", "classes"), [("1.0", 13), ("1.1", 18)])
def test_modules(release, classes, route):
    torch = pytest.importorskip("torch")
    import libloss.torch

    cases = unpickle(f"{release}/modules.pickle")
    assert len({case["name"] for case in cases}) == classes
    saved = torch.load(STORED / release / "modules.pt", weights_only=False)
    states = torch.load(STORED / release / "state_dicts.pt")
    for case, whole, state in zip(cases, saved, states, strict=True):
        kind, options = getattr(libloss.torch, case["name"]), case["options"]
        module = case["module"] if route == "pickle" else whole
        if route == "state_dict":
            module = kind(**copy.deepcopy(options))
            for tensor in module.state_dict().values():
                tensor.zero_()
            module.load_state_dict(state)

        assert type(module) is kind
        assert repr(module) == repr(kind(**options))
        torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
        for opened in module, pickle.loads(pickle.dumps(module)):
            torch.testing.assert_close(opened(*case["inputs"]), case["value"], msg=case["name"])


@pytest.mark.parametrize(
    ("release", "case"),
    [
        pytest.param(release, case, id="-".join([release, *case["made_by"][:2]]))
        for release in ("1.0", "1.1")
        for case in unpickle(f"{release}/adapters.pickle")
    ],
)
def test_adapters(release, case):
    adapter, (objective, metric, sklearn_objective) = case["adapter"], case["methods"]
    label, scores, weight = map(np.array, case["inputs"])
    data = SimpleNamespace(get_label=lambda: label, get_weight=lambda: weight)
    booster, loss, options = case["made_by"]

    assert {name: getattr(adapter, name) for name in case["fields"]} == case["fields"]
    assert adapter == getattr(boosting, booster)(loss, **options)
    assert pickle.loads(pickle.dumps(adapter)) == adapter
    start, stored_start = adapter.initial_score(label, weight), np.array(case["initial_score"])
    if "softmax" in repr(case["made_by"]) or loss.startswith("kl"):  # any shift fits as well
        start, stored_start = start - start.mean(), stored_start - stored_start.mean()
    assert_close(start, stored_start, 1e-6)

    name, value, *rest = metric(scores, data)
    assert (name, *rest) == (case["metric"][0], *case["metric"][2:])
    assert_close(value, case["metric"][1])

    if loss in ("l1", "quantile"):
        with pytest.raises(ValueError, match="train or fit"):
            objective(scores, data)
        return
    for grad, hess in objective(scores, data), sklearn_objective(label, scores, weight):
        if loss in RESCALED[release]:
            assert (grad.sum(axis=0) * np.sum(case["grad"], axis=0) > 0).all()
            assert (hess > 0).all()
        else:
            assert_close(grad, case["grad"], 1e-6)
            convex = np.array(case["hess"]) > 1e-15
            assert_close(hess[convex], np.array(case["hess"])[convex], 1e-6)


BOOSTERS, FITS = unpickle("1.1/boosters.pickle"), unpickle("1.1/estimators.pickle")
X = np.array(FITS["x"])


@pytest.mark.filterwarnings("ignore::UserWarning")  # of pickles from their own older versions
@pytest.mark.parametrize("case", BOOSTERS["cases"], ids=lambda case: "-".join(case["made_by"]))
def test_trained_models(case):
    booster, loss, route = case["made_by"]
    package, _ = pytest.importorskip(booster), pytest.importorskip("sklearn")
    adapter, model, x = case["adapter"], pickle.loads(case["model"]), np.array(BOOSTERS["x"])
    assert adapter == getattr(boosting, booster)(loss, **adapter.options)
    assert_close(adapter.predict(model, x), case["predictions"], 1e-6)
    if loss == "quantile":  # no built-in objective continues from its two descending levels
        return

    # A round with no step shows that training resumes from the same scores.
    label = np.array(case["label"])
    earlier = {"init_model" if booster == "lightgbm" else "xgb_model": model}
    if route == "fit":
        resumed = adapter.fit(model.set_params(learning_rate=1e-9), x, label, **earlier)
    else:
        data = (package.Dataset if booster == "lightgbm" else package.DMatrix)(x, label)
        resumed = adapter.train({"learning_rate": 1e-9, "n_jobs": 1}, data, 1, **earlier)
    assert_close(adapter.predict(resumed, x), case["predictions"], 1e-6)


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("case", FITS["cases"], ids=lambda case: case["name"])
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
    y, result, fields = (FITS["fit"][key] for key in ("y", "result", "fields"))
    assert type(result) is libloss.FitResult
    np.testing.assert_equal(dataclasses.asdict(result), fields | {"rank": None})
    pytest.importorskip("scipy")
    again = libloss.fit(X, y, "poisson", l2=0.1, covariance=True, start=result)
    assert again.iterations == 1
    for name in "weight", "bias", "value", "covariance":
        assert_allclose(getattr(again, name), fields[name], rtol=1e-6)
