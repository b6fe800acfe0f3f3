"""scikit-learn's linear estimators, fitted by `libloss.fit`: change the import, and nothing else.

An estimator that has a namesake in scikit-learn has its parameters, methods and attributes, so
its help gives only the differences. Coefficients and predictions are always float64, and
`n_iter_` counts the steps of libloss's solver.

The examples assume `import numpy as np` and `import libloss.sklearn`.
"""

from libloss._extras import require

require("sklearn")

from libloss.sklearn._classifiers import LinearClassifier, LinearSVC, LogisticRegression
from libloss.sklearn._least_squares import ElasticNet, Lasso, LinearRegression, Ridge
from libloss.sklearn._logistic_cv import LogisticRegressionCV
from libloss.sklearn._net_cv import ElasticNetCV, LassoCV
from libloss.sklearn._regressors import (
    GammaRegressor,
    LinearRegressor,
    PoissonRegressor,
    QuantileRegressor,
    TweedieRegressor,
)

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GammaRegressor",
    "Lasso",
    "LassoCV",
    "LinearClassifier",
    "LinearRegression",
    "LinearRegressor",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "QuantileRegressor",
    "Ridge",
    "TweedieRegressor",
]
