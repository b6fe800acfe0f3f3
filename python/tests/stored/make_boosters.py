"""Stores models that the installed release's adapters trained, and their predictions.

    python python/tests/stored/make_boosters.py python/tests/stored/1.1

Release 1.1.0 made boosters.pickle, with Python 3.10, NumPy 1.24, scikit-learn 1.6, LightGBM 4.0.0
and XGBoost 3.1.2: the oldest that it supports, since a booster reads no pickle of a later one. The
file stands for what users have on disk: never make it again with a later release.
"""

import pickle
import sys
from pathlib import Path

import lightgbm
import numpy as np
import xgboost

from libloss import boosting

ROWS, ROUNDS = 60, 2
PARAMS = {
    "lightgbm": {"n_jobs": 1, "num_leaves": 2, "verbosity": -1},
    "xgboost": {"n_jobs": 1, "max_depth": 1},
}
ESTIMATORS = {
    "lightgbm": (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier),
    "xgboost": (xgboost.XGBRegressor, xgboost.XGBClassifier),
}


def cases(x, y):
    losses = [
        ("l1", {}, y),
        ("quantile", {"level": [0.9, 0.1]}, y),
        ("negative_binomial", {"dispersion": 0.5}, y),
        ("sigmoid_focal", {"gamma": 1.5}, (y > 20).astype(int)),
    ]
    for booster, make_data in ("lightgbm", lightgbm.Dataset), ("xgboost", xgboost.DMatrix):
        for loss, options, label in losses:
            adapter, params = getattr(boosting, booster)(loss, **options), PARAMS[booster]
            estimator = ESTIMATORS[booster][loss == "sigmoid_focal"](n_estimators=ROUNDS, **params)
            models = {
                "train": adapter.train(params, make_data(x, label), ROUNDS),
                "fit": adapter.fit(estimator, x, label),
            }
            for route, model in models.items():
                yield {
                    "made_by": (booster, loss, route),
                    "adapter": adapter,
                    "model": pickle.dumps(model),  # so that the file opens without the boosters
                    "label": label.tolist(),
                    "predictions": adapter.predict(model, x).tolist(),
                }


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 2))
    y = rng.poisson(np.exp(3 + x[:, 0] / 2))
    stored = {"x": x.tolist(), "cases": list(cases(x, y))}
    (Path(sys.argv[1]) / "boosters.pickle").write_bytes(pickle.dumps(stored))
