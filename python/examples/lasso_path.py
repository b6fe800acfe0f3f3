"""Plots how each weight of a lasso grows as the penalty falls, into lasso_path.png.

The data are Efron, Hastie, Johnstone and Tibshirani's 442 diabetes patients, from scikit-learn.
"""

from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import libloss

X, y = load_diabetes(return_X_y=True, as_frame=True)
path = libloss.fit_path(X, y, "half_squared_error")

figure = Figure(figsize=(8, 5), layout="constrained")
axes = figure.subplots()
axes.semilogx(path.penalties, path.weight, label=list(X))
axes.invert_xaxis()
axes.set(xlabel="L1 penalty", ylabel="weight", title="Progression of diabetes after a year")
figure.legend(loc="outside right center")
figure.savefig("lasso_path.png")

entries = (path.weight != 0).argmax(axis=0)
print("The features enter in this order:", *X.columns[entries.argsort(kind="stable")])
