"""LightGBM with a focal loss, which it lacks, finding the eights among the digits."""

import lightgbm
import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

import libloss

pixels, digits = load_digits(return_X_y=True)
is_eight = digits == 8
held_out = np.arange(len(digits)) % 5 == 0

focal = libloss.boosting.lightgbm("sigmoid_focal", gamma=2.0, alpha=0.75)
train, valid = (lightgbm.Dataset(pixels[rows], is_eight[rows]) for rows in (~held_out, held_out))
model = focal.train(
    {"verbosity": -1},
    train,
    num_boost_round=200,
    valid_sets=[valid],
    callbacks=[lightgbm.early_stopping(20), lightgbm.log_evaluation(20)],
)

probability = focal.predict(model, pixels[held_out])
precision = average_precision_score(is_eight[held_out], probability)
print(f"held-out average precision: {precision:.3f}")
assert precision > 0.9
