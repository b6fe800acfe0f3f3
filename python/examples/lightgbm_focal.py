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
start = focal.initial_score(is_eight[~held_out])
train, valid = (
    lightgbm.Dataset(pixels[rows], is_eight[rows], init_score=np.full(rows.sum(), start))
    for rows in (~held_out, held_out)
)
model = lightgbm.train(
    {"objective": focal.objective, "metric": "None", "verbosity": -1},
    train,
    num_boost_round=200,
    valid_sets=[valid],
    feval=focal.metric,
    callbacks=[lightgbm.early_stopping(20), lightgbm.log_evaluation(20)],
)

# LightGBM's predictions leave the initial score out.
probability = libloss.sigmoid(start + model.predict(pixels[held_out]))
precision = average_precision_score(is_eight[held_out], probability)
print(f"held-out average precision: {precision:.3f}")
assert precision > 0.9
