"""scikit-learn's linear estimators on `libloss.fit`: change the import, and nothing else."""

from libloss._extras import require

require("sklearn")

from libloss.sklearn._classifiers import LinearClassifier, LogisticRegression
from libloss.sklearn._regressors import (
    GammaRegressor,
    LinearRegressor,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)

__all__ = [
    "GammaRegressor",
    "LinearClassifier",
    "LinearRegressor",
    "LogisticRegression",
    "PoissonRegressor",
    "Ridge",
    "TweedieRegressor",
]
