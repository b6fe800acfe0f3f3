"""Fits of real data: each problem's objective, and its estimator in libloss and in every peer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import logsumexp, xlogy
from sklearn import linear_model, svm

from .real_data import Data, corner_of_caravan, digits, late_flights, one_hot, table, text, tweets

NEWTONS = "newton-cg", "newton-cholesky", "newton-cd-gram", "newton-cd", "lbfgs"
POWERS = {"Poisson": 1, "Tweedie": 1.5, "gamma": 2}
MOST_STEPS = 100_000


@dataclass
class Problem:
    model: str
    data: str
    load: Callable[[], Data]
    #: Of the penalty, as scikit-learn's estimator has it: C for a classifier, and otherwise alpha.
    #: A lasso's is a share of the least that zeroes every weight.
    strength: float = 1
    l1_ratio: float = 0
    intercept: bool = True  # liblinear penalises one, so it is a peer only where there is none

    @property
    def name(self) -> str:
        kind = "" if self.model == "lasso" or not self.l1_ratio else "L1 "
        kind = "elastic net " if 0 < self.l1_ratio < 1 else kind
        model = f"{kind}{self.model}".removesuffix(" lasso")
        return f"{model}, {self.data}{', no intercept' * (not self.intercept)}"

    @cached_property
    def arrays(self) -> Data:
        return self.load()

    @property
    def is_sparse(self) -> bool:
        return bool(scipy.sparse.issparse(self.arrays[0]))

    @cached_property
    def alpha(self) -> float:
        """The penalty's weight against the mean loss."""
        x, y = self.arrays
        if self.model == "lasso":
            return float(self.strength * abs(x.T @ (y - y.mean())).max() / len(y) / self.l1_ratio)
        if self.model in POWERS:
            return self.strength
        return (self.strength if self.model == "ridge" else 1 / self.strength) / len(y)

    def objective(self, fitted: Any) -> float:
        """The mean loss, less that of a perfect fit, and the penalty."""
        x, y = self.arrays
        w = np.atleast_2d(fitted.coef_)
        scores = x @ w.T + np.ravel(getattr(fitted, "intercept_", 0))
        z = scores[:, 0]
        if self.model in ("ridge", "lasso"):
            terms = (z - y) ** 2 / 2
        elif self.model == "Poisson":
            terms = np.exp(z) - y * z - y + xlogy(y, y)
        elif self.model == "gamma":
            terms = z + y * np.exp(-z) - 1 - np.log(y)
        elif self.model == "Tweedie":
            terms = 2 * np.exp(z / 2) + 2 * y * np.exp(-z / 2) - 4 * np.sqrt(y)
        elif self.model.endswith("hinge"):
            terms = np.maximum(1 - (2 * y - 1) * z, 0) ** (1 if self.model == "hinge" else 2)
        else:
            scores = scores if self.model == "softmax" else np.c_[np.zeros(len(z)), z]
            terms = logsumexp(scores, axis=1) - scores[np.arange(len(z)), y]
        penalty = self.l1_ratio * abs(w).sum() + (1 - self.l1_ratio) * (w * w).sum() / 2
        return float(terms.mean() + self.alpha * penalty)

    def estimator(self, module: Any, **settings: Any) -> Any:
        """From scikit-learn, or from libloss.sklearn, which has the same names."""
        settings["fit_intercept"] = self.intercept
        if self.model == "ridge":
            return module.Ridge(self.strength, **settings)
        if self.model.endswith("hinge"):
            penalty, loss = "l1" if self.l1_ratio else "l2", self.model.replace(" ", "_")
            module = svm if module is linear_model else module
            return module.LinearSVC(penalty, loss, C=self.strength, **settings)
        settings["l1_ratio"] = self.l1_ratio
        if self.model == "lasso":
            return module.ElasticNet(self.alpha, **settings)
        if self.model in POWERS:
            return module.TweedieRegressor(power=POWERS[self.model], alpha=self.alpha, **settings)
        return module.LogisticRegression(C=self.strength, **settings)

    def peers(self) -> dict[str, Callable[[float], Any]]:
        """Each solver that might apply, as a function of its tolerance."""

        def scikit_learn(**settings: Any) -> Callable[[float], Any]:
            return lambda tol: self.estimator(
                linear_model, tol=tol, max_iter=MOST_STEPS, **settings
            )

        if self.model == "ridge":
            names = "cholesky", "svd", "sparse_cg", "lsqr", "sag", "saga"
            peers = {name: scikit_learn(solver=name, random_state=0) for name in names}
        elif self.model == "lasso":
            peers = {"Lasso": scikit_learn(), "Lasso, Gram": scikit_learn(precompute=True)}
        elif self.model.endswith("hinge"):
            peers = {} if self.intercept else self._liblinear(scikit_learn)
        else:
            peers = {name: scikit_learn(solver=name) for name in NEWTONS}
        if self.model in ("logistic", "softmax"):
            peers |= {name: scikit_learn(solver=name, random_state=0) for name in ("sag", "saga")}
        if self.model == "logistic" and not self.intercept:
            peers |= self._liblinear(partial(scikit_learn, solver="liblinear"))
        return peers | {"skglm": self._skglm, "glum": self._glum}

    @staticmethod
    def _liblinear(scikit_learn: Any) -> dict[str, Any]:
        return {
            "liblinear": scikit_learn(dual=False, random_state=0),
            "liblinear, dual": scikit_learn(dual=True, random_state=0),
        }

    def _glum(self, tol: float) -> Any:
        from glum import GeneralizedLinearRegressor

        families = {"ridge": "normal", "lasso": "normal", "logistic": "binomial"}
        return GeneralizedLinearRegressor(
            family=(families | {name: name.lower() for name in POWERS})[self.model],
            link="log" if self.model in POWERS else "auto",
            alpha=self.alpha,
            l1_ratio=self.l1_ratio,
            fit_intercept=self.intercept,
            gradient_tol=tol,
            max_iter=1000,
        )

    def _skglm(self, tol: float) -> Any:
        from skglm import GeneralizedLinearEstimator, LinearSVC, datafits, penalties, solvers

        settings = {"tol": tol, "fit_intercept": self.intercept, "max_iter": 1000}
        if self.model == "hinge":
            return LinearSVC(self.strength, **settings)
        is_squared = self.model in ("ridge", "lasso")
        names = {"logistic": "Logistic", "Poisson": "Poisson", "gamma": "Gamma"}
        return GeneralizedLinearEstimator(
            getattr(datafits, "Quadratic" if is_squared else names[self.model])(),
            penalties.L1_plus_L2(self.alpha, float(self.l1_ratio)),
            (solvers.AndersonCD if is_squared else solvers.ProxNewton)(**settings),
        )


def _table(name: str, target: str, *dropped: str, scaled: bool = False) -> tuple[str, Any]:
    load = partial(table, name, target, *dropped, scaled=scaled)
    return name.split("/")[1] + ", scaled" * scaled, load


def _one_hot(name: str, *columns: str) -> tuple[str, Any]:
    return f"{name.split('/')[1]}, one-hot", partial(one_hot, name, *columns)


LENDING, NCI60 = ("modeldata/lending_club", "Class"), _table("ISLR/NCI60", "labs")
DIAMONDS, SPEECH = ("ggplot2/diamonds", "price"), ("modeldata/pd_speech", "class")
AMES, DOCTORS = (
    ("modeldata/ames", "Sale_Price", "Mas_Vnr_Type", "Misc_Feature"),
    ("Ecdat/DoctorContacts", "mdu"),
)
RATINGS = _one_hot("lme4/InstEval", "y", "s", "d", "dept", "lectage")
TEXT, TOPICS = ("text", text), ("text", partial(text, 10))
LIBLINEAR: Any = {"intercept": False}

DENSE = [
    Problem("logistic", *_table(*LENDING)),
    Problem("logistic", *_table("ISLR/Caravan", "Purchase")),
    Problem("logistic", "a corner of Caravan", corner_of_caravan, **LIBLINEAR),
    Problem("logistic", *_table("ISLR/Default", "default")),
    Problem("logistic", *_table("modeldata/cells", "class", "case", scaled=True)),
    Problem("logistic", *_table(*SPEECH, scaled=True)),
    Problem("logistic", *_table(*SPEECH, scaled=True), l1_ratio=1, **LIBLINEAR),
    Problem("logistic", *_table("modeldata/mlc_churn", "churn"), 0.1, l1_ratio=1),
    Problem("softmax", *NCI60),
    Problem("softmax", *_table("modeldata/hpc_data", "class")),
    Problem("softmax", "digits", digits, 0.01, l1_ratio=1),
    Problem("squared hinge", *_table("ISLR/Caravan", "Purchase", scaled=True), **LIBLINEAR),
    Problem("ridge", *NCI60),
    Problem("ridge", *_table("modeldata/permeability_qsar", "permeability")),
    Problem("ridge", *_table(*DIAMONDS)),
    Problem("ridge", *_table(*AMES)),
    Problem("lasso", *NCI60, 0.05, l1_ratio=1),
    Problem("lasso", *_table(*DIAMONDS, scaled=True), 0.005, l1_ratio=1),
    Problem("lasso", *_table("modeldata/meats", "fat", "water", "protein"), 0.01, l1_ratio=1),
    Problem("lasso", *_table(*AMES, scaled=True), 0.01, l1_ratio=0.99),
    Problem("Poisson", *_table("AER/NMES1988", "visits"), 1e-4),
    Problem("Tweedie", *_table(*DOCTORS), 1e-4),
    Problem("gamma", *_table(*DIAMONDS), 1e-4),
]
SPARSE = [
    Problem("logistic", "flights, one-hot", late_flights),
    Problem("logistic", *TEXT, **LIBLINEAR),
    Problem("logistic", *TEXT, 10),
    Problem("logistic", "text, counts", partial(text, tf_idf=False), **LIBLINEAR),
    Problem("logistic", *TEXT, 10, l1_ratio=1, **LIBLINEAR),
    Problem("softmax", *TOPICS),
    Problem("squared hinge", *TEXT, **LIBLINEAR),
    Problem("squared hinge", *TEXT, l1_ratio=1, **LIBLINEAR),
    Problem("squared hinge", "trump_tweets", tweets, **LIBLINEAR),
    Problem("hinge", *TEXT, **LIBLINEAR),
    Problem("ridge", *RATINGS),
    Problem("ridge", *TOPICS),
    Problem("lasso", *_one_hot("dslabs/movielens", "rating", "userId", "movieId"), 0.01, 1),
    Problem("Poisson", *RATINGS, 1e-4),
]
