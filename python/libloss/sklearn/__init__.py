"""scikit-learn's linear estimators on `libloss.fit`: change the import, and nothing else."""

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
