"""Most words of a text occur in one row. Under an L2 penalty, the columns that only one row stores
act as a single column, whose entry is their norm. They pass the test of optimality if it does."""

import numpy as np
import scipy.sparse

from libloss import _core
from libloss._convert import Array
from libloss.fitting._design import lines_of
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Maker, Outcome, Progress
from libloss.fitting._rows import fit_through


class Folded:
    """`maker`'s method, on the shared columns and then one for each row."""

    def __init__(self, objective: Objective, progress: Progress, maker: Maker) -> None:
        design = objective.rows.design(objective.setup)
        self.matrix, (rows, features) = design.matrix, design.shape
        self.place, entries = np.empty(features, np.int32), self.matrix.indptr[-1]
        folded = np.empty(entries), np.empty(rows + 1, np.int64), np.empty(entries, np.int32)
        self.count = _core.fold_columns(design.row_lines, self.place, *folded)
        if self.count < 0:  # an entry repeats
            self.matrix = design.by_columns.tocsr()
            self.count = _core.fold_columns(lines_of(self.matrix), self.place, *folded)
        self.shared, starts = np.flatnonzero(self.place >= 0), folded[1]
        values, indices = folded[0][: starts[-1]], folded[2][: starts[-1]]
        if not values @ values < np.inf:
            objective.squares()  # which names the column as the caller knows it

        stored = np.flatnonzero(starts[1:] > starts[:-1])
        last = starts[stored + 1] - 1
        has_own = indices[last] >= self.count
        self.inverse_norms = np.zeros((rows, 1))
        self.inverse_norms[stored[has_own], 0] = 1 / values[last[has_own]]
        if starts[-1] < 2**31:  # or SciPy would widen the indices to match
            starts = starts.astype(np.int32)
        shape = rows, self.count + rows
        self.objective = objective.on(scipy.sparse.csr_array((values, indices, starts), shape))
        self.method = maker(self.objective, progress)

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        return fit_through(self, self.method, objective, starts)

    def reduced(self, theta: Array) -> Array:
        own = self.matrix @ np.where(self.place[:, None] < 0, theta[:-1], 0) * self.inverse_norms
        return np.vstack([theta[self.shared], own, theta[-1]])

    def expanded(self, theta: Array) -> Array:
        m, (rows, features) = self.matrix, self.matrix.shape
        transposed = scipy.sparse.csc_array((m.data, m.indices, m.indptr), (features + 1, rows))
        whole: Array = transposed @ (theta[self.count : -1] * self.inverse_norms)
        whole[self.shared], whole[-1] = theta[: self.count], theta[-1]
        return whole
