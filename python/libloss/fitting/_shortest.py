"""Where columns are collinear, many weights fit equally well. A fit gives the shortest."""

import numpy as np
from numpy.linalg import LinAlgError

from libloss._convert import Array
from libloss.fitting._costs import hessian_cost
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import TOL, Method, Outcome, Progress
from libloss.fitting._quadratic import conjugate_gradients
from libloss.fitting._spectrum import Spectrum
from libloss.fitting._steps import Stepper

LEAST_PRODUCTS, MOST_PRODUCTS = 200, 10_000  # between them, as many as a Hessian would cost
SAFETY = 10  # divides `enough`, as conjugate gradients only estimate what they leave


class Shortest:
    def __init__(self, method: Method, progress: Progress) -> None:
        self.method, self.progress = method, progress

    def minimize(self, objective: Objective, starts: list[Array]) -> Outcome:
        constant, is_short = objective.constant(), False
        if objective.loss.is_quadratic and not objective.l2 and Stepper(objective).iterates:
            point = objective.best([constant])
            theta, is_short = self._along_rows(objective, constant, point.gradient, point.value)
            starts = [theta]
        outcome = self.method.minimize(objective, starts)
        if outcome.failure or is_short:
            return outcome
        theta = outcome.theta
        if outcome.is_singular is None and not objective.l2 and not objective.loss.is_quadratic:
            gradient = objective.product(theta, constant - theta)
            theta, is_short = self._along_rows(objective, theta, gradient, outcome.value)
            if is_short or hessian_cost(objective) == np.inf:
                return self.method.minimize(objective, [theta])
        is_unknown = outcome.is_singular is None and not objective.l2
        if outcome.is_singular or (is_unknown and hessian_cost(objective) < np.inf):
            return outcome._replace(theta=_without_flat_part(objective, outcome.theta))
        return outcome

    def _along_rows(
        self, objective: Objective, at: Array, gradient: Array, value: float
    ) -> tuple[Array, bool]:
        """The minimum of the quadratic model that has the Hessian at θ, and this gradient at the
        constant model; and whether it was reached.

        Conjugate gradients that do not scale the features stay among the combinations of the
        centered rows, and the shortest optimum is the only one there."""
        probe = np.zeros(at.shape)
        probe[-1, 0] = 1
        column = objective.product(at, probe)[:, :1] * objective.intercept
        means, scale = column[:-1] / (column[-1] or 1), objective.usual_diagonal()[:-1].mean()

        def centered(slopes: Array) -> Array:
            weights = (slopes[:-1] - means * slopes[-1]) / (scale or 1)
            return np.vstack([weights, slopes[-1] / (column[-1] or np.inf) - means.T @ weights])

        wanted = objective.resolution(value, self.progress.tol) / SAFETY
        limit = int(np.clip(hessian_cost(objective), LEAST_PRODUCTS, MOST_PRODUCTS))
        try:
            step, _, count = conjugate_gradients(
                lambda x: objective.product(at, x), centered, gradient, lambda _: wanted, limit
            )
        except LinAlgError:
            return at, False
        return objective.constant() + step, count < limit


def _without_flat_part(objective: Objective, theta: Array) -> Array:
    spectrum, shorter = Spectrum(objective.changed(l2=0), theta), theta.copy()
    free = shorter.reshape(-1)[: spectrum.size]
    free[:] = spectrum.without_flat_part(free[:, None])[:, 0]
    # Where a loss has no curvature, a direction may be flat only near this point.
    point = objective.at(theta)
    rise = objective.at(shorter).value - point.value
    noise = objective.rounding(point)
    noise += 2 * np.sqrt(noise * abs(point.value))
    return shorter if rise <= objective.resolution(point.value, TOL) + noise else theta
