"""Stores modules and adapters with the release that is installed, and the results that they give.

    python python/tests/stored/make.py python/tests/stored/1.0

Release 1.0.0 made that folder, with Python 3.12, NumPy 2.5 and PyTorch 2.13. Such a folder stands
for what users have on disk: never make it again with a later release.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch

import libloss.torch
from libloss import boosting

ROWS, CLASSES = 6, 3


def modules():
    """Each module's name, options and inputs, with no option at its default."""
    scores, others = torch.randn(2, ROWS, CLASSES).unbind()
    scores, others, features = scores.clone(), others.clone(), torch.randn(ROWS, 4)
    labels, shares = torch.tensor([0, 2, 1, 1, 0, 2]), others.softmax(1)
    weight = torch.tensor([0.5, 2.0, 1.5])
    classes = {"weight": weight, "ignore_index": 1}
    extras = {"label_smoothing": 0.1, "softcap": 3.0, "temperature": 2.0, "z_loss": 0.01}
    head = {"in_features": 4, "num_classes": CLASSES, "bias": True}
    grid = torch.stack([labels, labels.flip(0)], 1)
    cases = [
        ("MSELoss", {}, scores, others),
        ("L1Loss", {}, scores, others),
        ("HuberLoss", {"delta": 0.5}, scores, others),
        ("SmoothL1Loss", {"beta": 0.5}, scores, others),
        ("PoissonNLLLoss", {"full": True}, scores, 5 * shares),
        ("PoissonNLLLoss", {"log_input": False, "eps": 1e-3}, scores.exp(), 5 * shares),
        ("KLDivLoss", {"log_target": True}, scores.log_softmax(1), shares.log()),
        ("BCELoss", {"weight": weight}, scores.sigmoid(), shares),
        ("BCEWithLogitsLoss", {"weight": weight, "pos_weight": weight + 1}, scores, shares),
        ("NLLLoss", classes, scores.log_softmax(1), labels),
        ("CrossEntropyLoss", classes | extras, scores, labels),
        ("LinearCrossEntropyLoss", head | classes | extras, features, labels),
        ("LinearCrossEntropyLoss", head | {"out_features": (2,)}, features, grid),
        ("DistillationKLDivLoss", {"temperature": 2.0, "dim": 0}, scores, others),
        ("SigmoidFocalLoss", {"alpha": 0.6, "gamma": 1.5}, scores, shares),
    ]
    for name, options, *inputs in cases:
        options = options | {"reduction": "sum"}
        module = getattr(libloss.torch, name)(**options)
        case = {"name": name, "options": options, "inputs": inputs}
        yield case | {"module": module, "value": module(*inputs).detach()}


def adapters(rng):
    """Each kind of adapter, its bound methods, and what they return."""
    one, several = rng.normal(size=ROWS), rng.normal(size=(ROWS, CLASSES))
    real, labels = rng.normal(size=ROWS), np.arange(ROWS) % CLASSES
    counts, binary, weight = labels + 1.0, labels % 2, rng.uniform(1, 2, ROWS)
    softmax = {"class_weight": [1, 2, 0.5], "label_smoothing": 0.1, "temperature": 2.0}
    cases = [
        ("mse", {}, one, real),
        ("half_squared_error", {"min_hessian": 3.0}, several, several[::-1].copy()),
        ("mse", {"activation": "softmax"}, several, labels),
        ("l1", {}, one, real),
        ("huber", {"delta": 0.5}, one, real),
        ("log_cosh", {"min_hessian": 0.25}, one, real),
        ("quantile", {"level": [0.1, 0.5, 0.9]}, several, real),
        ("poisson", {}, one, counts),
        ("gamma", {}, one, counts),
        ("tweedie", {"power": 1.2}, one, counts),
        ("binary_cross_entropy", {"activation": "sigmoid"}, one, binary),
        ("binary_cross_entropy_with_logits", {"pos_weight": 2.0}, one, binary),
        ("sigmoid_focal", {"gamma": 1.5, "alpha": 0.75}, one, binary),
        ("hinge", {}, one, binary),
        ("squared_hinge", {}, one, binary),
        ("softmax_cross_entropy", softmax, several, labels),
        ("kl_divergence_with_logits", {"temperature": 2.0}, several, several[::-1].copy()),
    ]
    for booster in "lightgbm", "xgboost":
        for loss, options, scores, label in cases:
            adapter = getattr(boosting, booster)(loss, **options)
            grad, hess = adapter.sklearn_objective(label, scores, weight)
            yield {
                "made_by": (booster, loss, options),
                "fields": dict(vars(adapter)),
                "adapter": adapter,
                "methods": (adapter.objective, adapter.metric, adapter.sklearn_objective),
                "inputs": (label.tolist(), scores.tolist(), weight.tolist()),
                "grad": grad.tolist(),
                "hess": hess.tolist(),
                "metric": adapter.metric(scores, Data(label, weight)),
                "initial_score": adapter.initial_score(label, weight).tolist(),
            }


class Data:
    def __init__(self, label, weight):
        self.get_label, self.get_weight = lambda: label, lambda: weight


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    cases = list(modules())
    (folder / "modules.pickle").write_bytes(pickle.dumps(cases))
    torch.save([case["module"] for case in cases], folder / "modules.pt")
    torch.save([case["module"].state_dict() for case in cases], folder / "state_dicts.pt")
    (folder / "adapters.pickle").write_bytes(pickle.dumps(list(adapters(np.random.default_rng(0)))))
