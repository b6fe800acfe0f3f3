"""Stores the installed release's booster adapters, their bound methods, and what those return.

    python python/tests/stored/1.1/adapters.py

Release 1.1.0 made adapters.pickle, with Python 3.10 and NumPy 1.24. The file stands for what users
have on disk: never make it again with a later release.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from libloss import boosting

ROWS, CLASSES = 6, 3


def cases(rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """The loss that release 1.1 added, and those whose steps it changed."""
    one, several = rng.normal(size=ROWS), rng.normal(size=(ROWS, CLASSES))
    real, labels = rng.normal(size=ROWS), np.arange(ROWS) % CLASSES
    counts, weight = labels + 1.0, rng.uniform(1, 2, ROWS)
    for booster in "lightgbm", "xgboost":
        for loss, options, scores, label in [
            ("negative_binomial", {"dispersion": 0.5}, one, counts),
            ("poisson", {}, one, counts),
            ("gamma", {}, one, counts),
            ("tweedie", {"power": 1.2}, one, counts),
            ("l1", {}, one, real),
            ("quantile", {"level": [0.1, 0.5, 0.9]}, several, real),
            ("huber", {"delta": 0.5}, one, real),
            ("log_cosh", {}, one, real),
            ("sigmoid_focal", {"gamma": 1.5, "alpha": 0.75}, 4 * one, labels % 2),
            ("softmax_cross_entropy", {"class_weight": [1, 2, 0.5]}, several, labels),
        ]:
            adapter = getattr(boosting, booster)(loss, **options)
            data = SimpleNamespace(get_label=label.copy, get_weight=weight.copy)
            grad, hess = adapter.objective(scores, data)
            yield {
                "made_by": (booster, loss, options),
                "fields": dict(vars(adapter)),
                "adapter": adapter,
                "methods": (adapter.objective, adapter.metric, adapter.sklearn_objective),
                "inputs": (label.tolist(), scores.tolist(), weight.tolist()),
                "grad": grad.tolist(),
                "hess": hess.tolist(),
                "metric": adapter.metric(scores, data),
                "initial_score": adapter.initial_score(label, weight).tolist(),
            }


if __name__ == "__main__":
    stored = list(cases(np.random.default_rng(0)))
    Path(__file__).with_suffix(".pickle").write_bytes(pickle.dumps(stored))
