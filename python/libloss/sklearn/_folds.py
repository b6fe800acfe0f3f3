"""What the cross-validated estimators share: the folds, their metadata, and the paths on them."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.parallel import Parallel, delayed

from libloss._convert import Array
from libloss.fitting import Partition, PathResult, solve_path
from libloss.sklearn._base import LinearModel

# A path on some rows, and the score of each of its models on the others.
Scored = tuple[PathResult, Array]

USUAL_FOLDS = 5  # scikit-learn's default


class CrossValidated(LinearModel):
    cv: Any
    n_jobs: int | None
    verbose: int

    _max_iter_counts_steps = False

    def get_metadata_routing(self) -> Any:
        """`fit` passes metadata, such as groups, on to the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        to_split = MethodMapping().add(caller="fit", callee="split")
        return router.add(splitter=self.cv, method_mapping=to_split)

    def _routed(self, method: str, weight: Any, params: dict[str, Any]) -> Any:
        """The metadata for each receiver, or None if routing is off."""
        if get_config()["enable_metadata_routing"]:
            weights = {} if weight is None else {"sample_weight": weight}
            return process_routing(self, method, **weights, **params)
        if params:
            raise ValueError(
                f"{method} takes {', '.join(params)} only if enable_metadata_routing=True; see "
                "sklearn.set_config"
            )
        return None

    def _folds(self, X: Any, y: Array, weight: Array | None, routed: Any) -> list[Any]:
        # So that an error names a row of the whole X, and not of a fold.
        Partition(X, y, sample_weight=weight).check_features()
        cv, by_class = self.cv, is_classifier(self)
        if cv is None and by_class:  # some class must have a row for each fold
            cv = int(np.bincount(y).max().clip(2, USUAL_FOLDS))
        metadata = {} if routed is None else routed["splitter"]["split"]
        folds = list(check_cv(cv, y, classifier=by_class).split(X, y, **metadata))
        if not folds:
            raise ValueError("cv gave no folds; a generator can only be used once")
        return folds

    def _path(
        self, part: Partition, loss: str, alphas: Array, l1_ratio: float, **options: Any
    ) -> PathResult:
        options |= self._settings() | {"verbose": self.verbose > 1}
        return solve_path(part, loss, alphas, l1_ratio, **options)

    def _on_folds(
        self, on_fold: Callable[..., list[Scored]], folds: list[Any]
    ) -> list[list[Scored]]:
        """What on_fold(train, test) gives for each. Threads serve, since C releases the GIL."""
        run = Parallel(self.n_jobs, verbose=self.verbose, prefer="threads")
        results = run(delayed(on_fold)(train, test) for train, test in folds)
        if failed := [path for fold in results for path, _ in fold if not path.converged.all()]:
            warnings.warn(f"on a fold, {failed[0].message}", ConvergenceWarning, stacklevel=3)
        return results


def rows_of(values: Array | None, rows: Any) -> Array | None:
    return None if values is None else values[rows]
