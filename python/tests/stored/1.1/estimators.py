"""Stores the installed release's fitted estimators and a FitResult, with their predictions.

    python python/tests/stored/1.1/estimators.py

Release 1.1.0 made estimators.pickle, with Python 3.10, NumPy 1.24 and scikit-learn 1.6: the oldest
that it supports, since they read no pickle of later ones. The file stands for what users have on
disk: never make it again with a later release.
"""

import pickle
from pathlib import Path

import numpy as np

import libloss
import libloss.sklearn as estimators

ROWS = 40


def cases(x, rng):
    counts = 1 + rng.poisson(np.exp(1 + x[:, 0] / 2))
    classes = np.array(["a", "b", "c"])[(x + rng.gumbel(size=x.shape)).argmax(axis=1)]
    for name, options, y in [
        ("LogisticRegression", {"C": 2.0, "class_weight": "balanced"}, classes),
        ("LogisticRegression", {"solver": "liblinear", "intercept_scaling": 2}, classes),
        ("LogisticRegression", {"multi_class": "multinomial", "l1_ratio": 0.5}, classes == "a"),
        ("LinearClassifier", {"alpha": 0.1, "warm_start": True}, classes),
        ("LinearClassifier", {"loss": "softmax_cross_entropy"}, classes == "b"),
        ("Ridge", {}, counts),
        ("Ridge", {"alpha": [1, 9], "fit_intercept": False}, np.c_[counts, x[:, 1] ** 2]),
        ("PoissonRegressor", {"alpha": 0.1, "warm_start": True}, counts),
        ("GammaRegressor", {"alpha": 0.1}, counts),
        ("TweedieRegressor", {"power": 1.5, "alpha": 0.1, "l1_ratio": 0.5}, counts),
        ("LinearRegressor", {"loss": "huber", "loss_options": {"delta": 2.0}}, counts),
    ]:
        model = getattr(estimators, name)(**options).fit(x, y)
        methods = "predict", "predict_proba", "decision_function"
        yield {
            "name": name,
            "options": options,
            "y": y.tolist(),
            "model": pickle.dumps(model),  # so that the file opens without scikit-learn
            "results": {m: getattr(model, m)(x).tolist() for m in methods if hasattr(model, m)},
        }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 3))
    y = rng.poisson(np.exp(x[:, 0]))
    result = libloss.fit(x, y, "poisson", l2=0.1, covariance=True)
    fit = {"y": y.tolist(), "result": result, "fields": dict(vars(result))}
    stored = {"x": x.tolist(), "cases": list(cases(x, rng)), "fit": fit}
    Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(stored))
