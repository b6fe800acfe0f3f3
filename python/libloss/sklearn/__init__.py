"""scikit-learn's linear estimators on `libloss.fit`: change the import, and nothing else."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "libloss.sklearn needs scikit-learn: pip install 'libloss[sklearn]'", name="sklearn"
    )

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
