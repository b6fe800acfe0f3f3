"""Fits of large synthetic problems, against the solvers of scikit-learn and glum that contend."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

from .sections import Cell, Contender, Record, Section, Target

SAME_OPTIMUM = 1e-8  # the objective's relative excess


def table(rng: np.random.Generator, rows: int, features: int, shared: bool) -> np.ndarray:
    """Standardised columns, a quarter skewed and a quarter binary, perhaps with shared factors."""
    x = rng.standard_normal((rows, features))
    if shared:
        x += rng.standard_normal((rows, 8)) @ rng.standard_normal((8, features)) / np.sqrt(8)
    x[:, ::4], x[:, 1::4] = np.exp(x[:, ::4] / 2), x[:, 1::4] > 1
    x -= x.mean(axis=0)
    x /= x.std(axis=0)
    return x


def documents(rng: np.random.Generator, rows: int, words: int, classes: int) -> tuple[Any, Any]:
    """Tf-idf of 100 words each, by Zipf's law. A few are topical, and a tenth of topics mislead."""
    from sklearn.feature_extraction.text import TfidfTransformer

    y = rng.integers(classes, size=rows)
    word = (words ** rng.random((rows, 100))).astype(int)
    is_topical = rng.random(word.shape) < 0.06
    topic = np.where(rng.random(rows) < 0.9, y, rng.integers(classes, size=rows))
    word = np.where(is_topical, (word + 997 * (topic[:, None] + 1)) % words, word)
    cells = np.repeat(np.arange(rows, dtype=np.int32), 100), word.ravel().astype(np.int32)
    counts = scipy.sparse.csr_array((np.ones(word.size), cells), shape=(rows, words))
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts), y


@dataclass
class Problem:
    data: str  # "unscaled", "scaled", "uncorrelated", "text", "digits" or "scaled digits"
    model: str  # "logistic", "softmax", "Poisson" or "Tweedie"
    shape: tuple[int, int, int]  # rows, features, outputs
    #: Each peer's loosest tolerance, among the powers of ten, that reaches the same optimum.
    peers: dict[str, float]
    l1: bool = False
    threads: tuple[int, ...] = (1,)

    @property
    def intercept(self) -> bool:
        """liblinear would penalise one, and so reach another optimum."""
        return "liblinear" not in self.peers

    @property
    def name(self) -> str:
        return (
            f"{'L1 ' * self.l1}{self.model}, {self.data}{', no intercept' * (not self.intercept)}"
        )

    @property
    def alpha(self) -> float:
        """Against the mean loss. It is C = 1, or where that would give no zeros, C = 0.01."""
        return (100 if self.l1 and self.data != "text" else 1) / self.shape[0]

    def make(self) -> tuple[Any, np.ndarray]:
        from sklearn.datasets import load_digits

        rng, (rows, features, outputs) = np.random.default_rng(0), self.shape
        if self.data == "text":
            return documents(rng, rows, features, max(outputs, 2))
        if self.data.endswith("digits"):
            x, y = load_digits(return_X_y=True)
            return np.ascontiguousarray(x / (1 if self.data == "digits" else 16)), y

        x = table(rng, rows, features, shared=self.data != "uncorrelated")
        w = rng.standard_normal((features, outputs))
        z = x @ (w * (rng.random((features, 1)) < (0.2 if self.l1 else 1)))
        z /= z.std()
        if self.model == "logistic":
            y = (2 * z[:, 0] - 1 > rng.logistic(size=rows)).astype(int)
        elif self.model == "softmax":
            y = (2 * z + rng.gumbel(size=z.shape)).argmax(axis=1)
        else:
            y = rng.poisson(np.exp(z[:, 0] / 2 - 1)).astype(float)
            y = rng.gamma(2 * y, 500) if self.model == "Tweedie" else y
        if self.data == "unscaled":
            x += rng.uniform(0, 5, features)
            x *= np.geomspace(1e-2, 1e4, features)
        return x, y

    def objective(self, x: Any, y: np.ndarray, fitted: Any) -> list[float]:
        w = np.atleast_2d(fitted.coef_)
        z = x @ w.T + fitted.intercept_
        if self.model == "Poisson":
            terms = np.exp(z[:, 0]) - y * z[:, 0]
        elif self.model == "Tweedie":
            terms = 2 * np.exp(z[:, 0] / 2) + 2 * y * np.exp(-z[:, 0] / 2)
        else:
            z = z if self.model == "softmax" else np.c_[np.zeros(len(z)), z]
            terms = logsumexp(z, axis=1) - z[np.arange(len(z)), y]
        return [terms.mean() + self.alpha * (abs(w) if self.l1 else w * w / 2).sum()]

    def estimator(self, module: Any, **settings: Any) -> Any:
        settings |= {"fit_intercept": self.intercept, "l1_ratio": float(self.l1)}
        if self.model == "Poisson":
            return module.PoissonRegressor(alpha=self.alpha, **settings)
        if self.model == "Tweedie":
            return module.TweedieRegressor(alpha=self.alpha, power=1.5, **settings)
        return module.LogisticRegression(C=1 / (self.alpha * self.shape[0]), **settings)

    def peer(self, name: str) -> Any:
        from sklearn import linear_model

        if name == "glum":
            from glum import GeneralizedLinearRegressor

            return GeneralizedLinearRegressor(
                family={"logistic": "binomial", "Poisson": "poisson"}.get(self.model, "tweedie"),
                alpha=self.alpha,
                l1_ratio=float(self.l1),
                fit_intercept=self.intercept,
                gradient_tol=self.peers[name],
            )
        solver, _, dual = name.partition(", ")
        settings = {"solver": solver, "tol": self.peers[name], "max_iter": 1000}
        if solver in ("liblinear", "saga"):
            settings |= {"dual": bool(dual), "random_state": 0}
        return self.estimator(linear_model, **settings)

    def contenders(self, _: Cell) -> dict[str, Contender]:
        import libloss.sklearn

        warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")
        x, y = self.make()
        estimators = {"libloss": self.estimator(libloss.sklearn)}
        estimators |= {name: self.peer(name) for name in self.peers}
        outputs = partial(self.objective, x, y)
        return {name: Contender(partial(e.fit, x, y), outputs) for name, e in estimators.items()}

    def cells(self) -> list[Cell]:
        cell = partial(Cell, self.name, "float64", self.shape, tolerance=SAME_OPTIMUM)
        is_first = self is UNSCALED[0]
        return [cell(n, self.contenders, quick=is_first) for n in self.threads]


CHOLESKY, CG, BOTH = "newton-cholesky", "newton-cg", (1, 2)
UNSCALED = [
    Problem("unscaled", "logistic", (300_000, 30, 1), {CHOLESKY: 1e-4, "glum": 1e-3}),
    Problem("unscaled", "logistic", (200_000, 100, 1), {CHOLESKY: 1e-4}, threads=BOTH),
    Problem("unscaled", "softmax", (50_000, 30, 5), {CHOLESKY: 1e-4}),
    Problem("unscaled", "Poisson", (200_000, 50, 1), {CHOLESKY: 1e-4, "glum": 1e-3}),
    Problem("unscaled", "Tweedie", (200_000, 50, 1), {CHOLESKY: 1e-4, "glum": 1e-1}),
    Problem("digits", "softmax", (1797, 64, 10), {CHOLESKY: 1e-7}),
]
SCALED = [
    Problem("scaled", "logistic", (200_000, 100, 1), {"lbfgs": 1e-5, CHOLESKY: 1e-5}),
    Problem("uncorrelated", "logistic", (200_000, 100, 1), {"lbfgs": 1e-4}, threads=BOTH),
    Problem("scaled", "softmax", (20_000, 256, 10), {"lbfgs": 1e-6, CG: 1e-5}),
    Problem("scaled digits", "softmax", (1797, 64, 10), {"lbfgs": 1e-7, CG: 1e-6}),
]
TEXT = (20_000, 50_000, 1)
BINARY_TEXT = [
    Problem("text", "logistic", TEXT, {"lbfgs": 1e-7, CG: 1e-7}, threads=BOTH),
    Problem("text", "logistic", TEXT, {"liblinear": 1e-3, "liblinear, dual": 1e-2, "lbfgs": 1e-7}),
]
TOPICS = [Problem("text", "softmax", (10_000, 30_000, 20), {CG: 1e-5}, threads=BOTH)]
L1_SOLVERS = {"liblinear": 1e-4, "saga": 1e-4}
LASSO = [
    Problem("text", "logistic", TEXT, L1_SOLVERS, l1=True),
    Problem(
        "scaled",
        "logistic",
        (50_000, 100, 1),
        L1_SOLVERS | {"newton-cd-gram": 1e-4, "glum": 1e-4},
        l1=True,
    ),
]


def target(least: float, of: str, problems: list[Problem], *solvers: str) -> Target:
    def measure(record: Record) -> float | None:
        if not any((x.name, x.shape) == (record.name, tuple(record.shape)) for x in problems):
            return None
        names = solvers or [name for name in record.peers if name != "glum"]
        return min(record.seconds[name] for name in names) / record.seconds["libloss"]

    against = " and ".join(solvers) or "scikit-learn's fastest solver"
    return Target(f"{of}: {least:g}× {against}", measure, least)


SECTIONS = [
    Section(
        "fit",
        "Fits of large synthetic problems",
        "scikit-learn's solvers, glum",
        [cell for x in UNSCALED + SCALED + BINARY_TEXT + TOPICS + LASSO for cell in x.cells()],
        [
            target(4, "dense and unscaled", UNSCALED),
            target(3, "dense and scaled", SCALED),
            target(2, "sparse text, binary", BINARY_TEXT),
            target(3, "sparse text, many classes", TOPICS),
            target(3, "L1 logistic", LASSO, *L1_SOLVERS),
        ],
        "Each time is an estimator's `fit`. libloss.sklearn has default settings. Each peer has "
        "the loosest tolerance that brings its objective within 10⁻⁸ of the optimum, and solvers "
        "that are far slower or never get there are left out. The digits are scikit-learn's copy "
        "of UCI's; the other data are synthetic. Shapes are rows × features × outputs.",
        order=7,
        page="fits",
    )
]
