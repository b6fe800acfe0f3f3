"""Logistic regression, with the penalty chosen by cross-validation."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import sklearn
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MethodMapping

from libloss._convert import Array
from libloss.fitting import Partition, PathResult
from libloss.sklearn._classifiers import Logistic, LogisticRegression
from libloss.sklearn._docs import documented
from libloss.sklearn._folds import CrossValidated, Scored, rows_of
from libloss.sklearn._inputs import product, total_weight
from libloss.sklearn._parameters import checked_list, chosen, given
from libloss.sklearn._scorings import at_once

if TYPE_CHECKING:
    from typing_extensions import Self

COUNT = 10  # of alphas, by default
DECADES = 4  # that they span on each side of 1, as scikit-learn's Cs do
ONLY_L2 = (0.0,)
# scikit-learn 1.10 changed the shapes of the attributes, and a program expects its own version's.
IS_LEGACY = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 10)


class Trial(NamedTuple):
    """The models that were tried, by problem, fold, l1_ratio and alpha."""

    weight: Array  # and then by output and feature
    bias: Array  # and then by output
    steps: Array
    scores: Array


@documented
class LogisticRegressionCV(CrossValidated, Logistic):
    """Cross-validated `LogisticRegression`, as `sklearn.linear_model.LogisticRegressionCV`.

    It takes the parameters of scikit-learn 1.6 to 1.10, whichever is installed. Those that differ
    between the versions are below. `solver` matters as in `LogisticRegression`, and `n_jobs` runs
    the folds in threads.
    {stopping}

    Parameters
    ----------
    alphas : int or array_like, default 10
        The strengths of the penalty to try, or their number.
    Cs : int or array_like, optional
        The inverses of the strengths, or their number. Set either this or `alphas`.
    l1_ratios : array_like, default (0.0,)
        The shares of L1 in the penalty to try.
    penalty : {"l1", "l2", "elasticnet"}, optional
        "l1" and "l2" override `l1_ratios`.
    {multi_class}
    use_legacy_attributes : bool, optional
        Whether `scores_` and the other attributes of the search have the shapes that they had
        before scikit-learn 1.10. By default they follow the installed version.

    Examples
    --------
    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]], [0, 0, 1, 0, 1, 1]
    >>> model = libloss.sklearn.LogisticRegressionCV(Cs=[0.1, 10.0], cv=3, scoring="neg_log_loss")
    >>> model = model.fit(X, y)
    >>> print(np.ravel(model.C_), model.coef_.round(3))
    [0.1] [[0.245]]
    """

    # Their types depend on use_legacy_attributes.
    alpha_: Any
    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    def __init__(
        self,
        *,
        alphas: Any = COUNT,
        Cs: Any = "deprecated",
        l1_ratios: Any = ONLY_L2,
        penalty: str = "deprecated",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1,
        multi_class: str = "auto",
        random_state: Any = None,
        use_legacy_attributes: bool | str = "deprecated",
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` are metadata for the splitter and the scorer."""
        self._check_multi_class()
        self._set_grid()
        get_scorer(given(self.scoring))  # which refuses an unknown name
        X, labels, weight = self._labelled_data(X, y, sample_weight)
        problems = list(self._problems(labels, weight, self._is_softmax, "rows"))
        # scikit-learn scores with the class weights, but did not while it fitted against the rest.
        scored = problems[0][1] if len(problems) == 1 else weight
        routed = self._routed("fit", scored, params)
        metadata = self._for_scorer(routed, scored)

        def on_fold(train: Any, test: Any) -> list[Scored]:
            X_train, X_test, results = X[train], X[test], []
            held_out = {name: _held_out(x, test, len(labels)) for name, x in metadata.items()}
            for target, by_row in problems:
                for path in self._paths(X_train, target[train], rows_of(by_row, train)):
                    results.append((path, self._scores_of(path, X_test, target[test], held_out)))
            return results

        folds = self._folds(X, labels.astype(int), weight, routed)
        trial = _stacked(self._on_folds(on_fold, folds), len(problems))
        choices = [
            self._choose(X, *problem, Trial(*(x[k] for x in trial)))
            for k, problem in enumerate(problems)
        ]
        weights, biases, *penalties = zip(*choices, strict=True)
        self.coef_, self.intercept_ = self._coefficients(np.vstack(weights), np.hstack(biases))
        self._describe(trial, *map(np.array, penalties))
        self.solver_ = self.solver
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> float:
        """By `scoring`. `params` are metadata for it."""
        metadata = self._for_scorer(self._routed("score", sample_weight, params), sample_weight)
        return float(get_scorer(given(self.scoring) or "accuracy")(self, X, y, **metadata))

    def get_metadata_routing(self) -> Any:
        """`fit` passes metadata on to the splitter, and both it and `score` to a scorer object."""
        router = super().get_metadata_routing()
        if not callable(self.scoring):
            return router
        to_score = MethodMapping().add(caller="fit", callee="score")
        to_score.add(caller="score", callee="score")
        return router.add(scorer=self.scoring, method_mapping=to_score)

    def _for_scorer(self, routed: Any, weight: Any) -> dict[str, Any]:
        if routed is not None and callable(self.scoring):
            return dict(routed["scorer"]["score"])
        return {} if weight is None else {"sample_weight": weight}

    # ---- The grid ----

    def _set_grid(self) -> None:
        Cs, has_alphas = given(self.Cs), not np.array_equal(self.alphas, COUNT)
        if Cs is not None and has_alphas:
            raise ValueError("set either alphas or Cs, which are 1 / alphas, but not both")
        with np.errstate(divide="ignore"):
            if Cs is None:
                self.alphas_ = _grid("alphas", self.alphas, DECADES)
                self.Cs_ = 1 / self.alphas_
            else:
                self.Cs_ = _grid("Cs", Cs, -DECADES)
                self.alphas_ = 1 / self.Cs_
        if not self.Cs_.all():
            raise ValueError("each of Cs must be positive, and each of alphas finite")
        kind = chosen("penalty", self.penalty, "deprecated", "elasticnet", "l1", "l2")
        ratios = {"l1": [1.0], "l2": ONLY_L2}.get(kind, given(self.l1_ratios))
        if ratios is None and kind != "elasticnet":
            ratios = ONLY_L2
        self.l1_ratios_ = checked_list("l1_ratios", ratios, 1)

    # ---- On a fold ----

    def _paths(self, X: Any, y: Array, weight: Array | None) -> list[PathResult]:
        part, loss = Partition(X, y, sample_weight=weight), self._loss
        alphas = self.alphas_ / (total_weight(y, weight) or 1)
        options = self._every_class(y, weight) if loss.is_softmax else {}
        return [
            self._path(part, loss.name, *self._of_logit(alphas, ratio), **options)
            for ratio in self.l1_ratios_.tolist()
        ]

    def _scores_of(self, path: PathResult, X: Any, y: Array, metadata: dict[str, Any]) -> Array:
        models, scoring = len(path.penalties), given(self.scoring)
        weight, bias = path.weight.reshape(models, -1, X.shape[1]), path.bias.reshape(models, -1)
        if score := at_once(scoring, y):
            logits = product(X, weight.reshape(-1, X.shape[1]), bias.ravel())
            return score(logits.reshape(len(y), models, -1), y, metadata.get("sample_weight"))

        model = LogisticRegression(solver=self.solver, multi_class=self.multi_class)
        model.classes_ = np.arange(max(weight.shape[1], 2))
        model.n_features_in_ = self.n_features_in_
        X, y = X[:, :-1] if self._constant else X, y.astype(int)
        scorer, scores = get_scorer(scoring), []
        for each in zip(self.alphas_, *self._coefficients(weight, bias), strict=True):
            model.alpha, model.coef_, model.intercept_ = each
            scores.append(scorer(model, X, y, **metadata))
        return np.array(scores, float)

    # ---- The choice ----

    def _choose(self, X: Any, y: Array, weight: Array | None, trial: Trial) -> tuple[Any, ...]:
        """One problem's weight and bias, and its alpha, C and l1_ratio. Of equal scores, the first
        alpha wins."""
        scores = trial.scores.swapaxes(1, 2)
        folds, shape = np.arange(len(scores)), scores.shape[1:]
        flat = scores.reshape(len(folds), -1)
        best = flat.sum(axis=0).argmax() if self.refit else flat.argmax(axis=1)
        j, i = np.unravel_index(best, shape)
        model = trial.weight[folds, i, j].mean(axis=0), trial.bias[folds, i, j].mean(axis=0)
        alpha, C, ratio = (
            float(np.mean(x)) for x in (self.alphas_[j], self.Cs_[j], self.l1_ratios_[i])
        )
        if not self.refit:  # the mean is of whichever the program names
            if given(self.Cs) is not None or (IS_LEGACY and np.array_equal(self.alphas, COUNT)):
                return *model, 1 / C, C, ratio
            return *model, alpha, 1 / alpha if alpha else np.inf, ratio

        loss, penalty = self._loss, self._of_logit(alpha / total_weight(y, weight), ratio)
        options = self._every_class(y, weight) if loss.is_softmax else {}
        part = Partition(X, y, sample_weight=weight)
        fit = self._solve(part, loss.name, *penalty, start=model, **options)
        return fit.weight, fit.bias, alpha, C, ratio

    def _describe(self, trial: Trial, alphas: Array, Cs: Array, ratios: Array) -> None:
        """Sets the attributes that tell of the search."""
        paths, intercepts = self._coefficients(trial.weight, trial.bias)
        if self.fit_intercept:
            paths = np.concatenate([paths, intercepts[..., None]], axis=-1)
        # Several problems have one output each, and one problem may have several.
        paths = paths[0] if len(paths) == 1 else paths.swapaxes(0, -2)[0]
        steps = trial.steps.astype(np.int32)
        # Only the older shapes have room for a choice by each class.
        if len(alphas) == 1 and not given(self.use_legacy_attributes, IS_LEGACY):
            self.alpha_, self.C_, self.l1_ratio_ = (float(x[0]) for x in (alphas, Cs, ratios))
            self.scores_, self.coefs_paths_, self.n_iter_ = trial.scores[0], paths, steps[0]
            return

        outputs = len(self.coef_)
        self.alpha_, self.C_, self.l1_ratio_ = (np.resize(x, outputs) for x in (alphas, Cs, ratios))
        scores = np.resize(trial.scores, (outputs, *trial.scores.shape[1:]))
        arrays = [x.swapaxes(2, 3) for x in (scores, np.moveaxis(paths, -2, 0), steps)]
        listed = given(self.l1_ratios)
        if listed is None or (IS_LEGACY and isinstance(listed, tuple) and listed == ONLY_L2):
            arrays = [x[:, :, :, 0] for x in arrays]
        self.scores_, self.coefs_paths_ = (
            dict(zip(self.classes_[-outputs:], x, strict=True)) for x in arrays[:2]
        )
        self.n_iter_ = arrays[2]


def _stacked(results: list[list[Scored]], problems: int) -> Trial:
    """Each fold's paths come by problem, and then by l1_ratio."""
    first = results[0][0][0]
    axes = len(results), problems, len(results[0]) // problems, len(first.penalties)
    tails = (-1, first.weight.shape[-1]), (-1,), (), ()
    rows = [(x.weight, x.bias, x.iterations, scores) for fold in results for x, scores in fold]
    columns = zip(zip(*rows, strict=True), tails, strict=True)
    return Trial(*(np.array(x).reshape(*axes, *tail).swapaxes(0, 1) for x, tail in columns))


def _grid(name: str, values: Any, first_power: int) -> Array:
    if not isinstance(values, Integral):
        return checked_list(name, values)
    if values < 1:
        raise ValueError(f"the number of {name} must be at least 1, not {values}")
    return np.logspace(first_power, -first_power, int(values))


def _held_out(value: Any, test: Any, rows: int) -> Any:
    """Metadata that has a value for each row is split as X is."""
    return np.asarray(value)[test] if np.shape(value)[:1] == (rows,) else value
