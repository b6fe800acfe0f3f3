"""A cross-entropy's slope by a score is at most its row's mass. So a feature whose entries times
those masses sum to less than l1 never gets a weight. In text, most words are that rare."""

import numpy as np

from libloss._convert import Array
from libloss.fitting._coordinates import is_plain, masses_and_targets
from libloss.fitting._methods import choose
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Method, Outcome, Progress

AHEAD = 2  # the features that are kept serve until l1 is this many times smaller
MOST_KEPT = 0.5  # of the features. Beyond, a copy of their columns costs more than it saves


def can_screen(objective: Objective) -> bool:
    data, loss = objective.summary, objective.loss
    has_masses = is_plain(objective) and (loss.is_softmax or data.outputs == 1)
    return bool(objective.l1) and objective.is_local and data.sparse and has_masses


class Screened:
    """A path's method, on the features that could get a weight. A single fit would gain nothing."""

    def __init__(self, objective: Objective, progress: Progress) -> None:
        self.progress = progress
        design = objective.rows.design(objective.setup)
        self.steepest = design.sums_of(np.abs, masses_and_targets(objective)[0])
        self._keep(objective, objective.l1)

    def _keep(self, objective: Objective, least: float) -> None:
        may_enter = ~(self.steepest < least)  # a NaN stays, for the fit to name
        self.least, self.kept, self.part = least, np.append(may_enter, True), objective
        if may_enter.mean() > MOST_KEPT:
            self.least, self.kept[:] = 0, True
        else:
            self.part = objective.restricted(np.flatnonzero(may_enter))
        self.method: Method = choose(self.part, self.progress)

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        if objective.l1 < self.least:
            self._keep(objective, objective.l1 / AHEAD)
        part, kept = self.part.changed(l1=objective.l1, l2=objective.l2), np.flatnonzero(self.kept)
        outcome = self.method.minimize(part, [theta[kept] for theta in starts])
        theta = np.zeros(starts[0].shape)
        theta[kept] = outcome.theta
        return outcome._replace(theta=theta)
