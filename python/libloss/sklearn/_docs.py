"""The text that the estimators' docstrings share."""

from libloss._docs import SharedText

documented = SharedText(
    """
X : array_like, data frame or sparse matrix of shape (rows, features)
    The features, which need not be scaled.
y : array_like of shape (rows,)
    The targets.
sample_weight : array_like of shape (rows,), optional
    A weight for each row.
offset : array_like of shape (rows,), optional
    Is added to each row's score, such as the logarithm of its exposure.
loss_options : dict, optional
    The loss's own options, such as `{"delta": 2.0}` for "huber".
l1_ratio : float, default 0.0
    The share of L1 in the penalty, from 0 to 1.
fit_intercept : bool, default True
    Whether the model has an intercept, which is not penalised.
tol : float, default 1e-6
    The tolerance of `libloss.fit`. Only a value below the default has an effect.
max_iter : int, default 1000
    The most steps of the solver. The value 100, which is scikit-learn's default, allows 1,000.
verbose : int, default 0
    If it is not 0, a line is printed for each step.
warm_start : bool, default False
    Whether a fit starts from the previous one's coefficients.
""",
    objective="    mean loss + alpha (l1_ratio |W|_1 + (1 - l1_ratio) |W|^2 / 2)",
    solver="{tol max_iter verbose warm_start}",
    stopping="`tol` has an effect only below 1e-6, and `max_iter` only above 1,000.",
    generalized="""
`fit`, `predict` and `score` also take an `offset`, such as the logarithm of each row's exposure.
`solver` does nothing, and `tol` has an effect only below 1e-6. `max_iter` counts the solver's
steps, except that the default of 100 allows 1,000.

Parameters
----------
{l1_ratio}
""",
    alphas="""
n_alphas : int, default 100
    The number of alphas to try, as in older versions of scikit-learn.
alphas : int or array_like, default 100
    The alphas to try, or their number.
""",
    multi_class="""
multi_class : {"auto", "ovr", "multinomial"}, default "auto"
    "ovr" fits each class against the rest, and "multinomial" fits a softmax. "auto" fits a
    softmax if there are over two classes, unless the solver is "liblinear".
""",
)
