"""What collinear columns leave open: which of the optima to give, and its covariance."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import eigh

if TYPE_CHECKING:
    from libloss._convert import Array
    from libloss.fitting._objective import Objective


class Spectrum:
    """Of the Hessian by the weights, when the bias follows them to its best value.

    That Hessian does not depend on the features' offsets, nor its scaled form on their units."""

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.objective, self.theta, size = objective, theta, theta[:-1].size
        self.total_weight, matrix = objective.hessian(theta)
        by_bias = _Inverse(matrix[size:, size:] * objective.intercept, objective)
        self.bias_inverse = by_bias.root / by_bias.values @ by_bias.root.T
        self.follow = -self.bias_inverse @ matrix[size:, :size]  # the bias's change by the weights'
        by_weights = matrix[:size, :size]
        by_weights += matrix[:size, size:] @ self.follow
        self.inverse = _Inverse(by_weights, objective)

    def shortest(self, slack: float) -> Array:
        """The optimum of least scaled norm: equal columns share a weight equally."""
        weights, scale, flat = self.theta[:-1].ravel(), self.inverse.scale, self.inverse.flat
        scaled = np.divide(weights, scale, np.zeros(len(scale)), where=scale > 0)
        step = -scale * (flat @ (flat.T @ scaled))
        shorter: Array = self.theta + np.append(step, self.follow @ step).reshape(self.theta.shape)
        # A direction may be flat only to the Hessian's precision.
        rise = self.objective.at(shorter).value - self.objective.at(self.theta).value
        return shorter if rise <= slack else self.theta

    def covariance(self) -> Array:
        """The (pseudo-)inverse Hessian of the sum, by the weights and then the uncentred bias."""
        values, outputs = self.inverse.values, self.theta.shape[1]
        weights = self.inverse.root.reshape(*self.theta[:-1].shape, len(values))
        root = weights.transpose(1, 0, 2).reshape(self.inverse.root.shape)
        if self.objective.intercept:
            bias = self.follow @ self.inverse.root
            if (center := self.objective.setup.center) is not None:
                bias -= np.tensordot(center, weights, 1)
            if self.objective.ignores_shifts:
                bias -= bias.mean(axis=0)
            root = np.concatenate([root, bias])
        covariance: Array = root / values @ root.T
        if self.objective.intercept:
            covariance[-outputs:, -outputs:] += self.bias_inverse
        return np.asarray((covariance + covariance.T) / (2 * self.total_weight))


class _Inverse:
    """root / values @ root.T inverts a matrix, but for the directions `flat` of its scaled form."""

    def __init__(self, matrix: Array, objective: Objective) -> None:
        diagonal = abs(matrix.diagonal()).reshape(-1, objective.summary.outputs)
        if objective.ignores_shifts:  # with one scale for all classes, shifts stay apart
            diagonal[:] = diagonal.mean(axis=1, keepdims=True)
        norm = np.sqrt(diagonal).ravel()
        self.scale = np.divide(1, norm, np.zeros(len(norm)), where=norm > 0)
        values, vectors = eigh(self.scale[:, None] * matrix * self.scale, driver="evd")
        is_flat = abs(values) <= 32 * np.finfo(float).eps * values.max(initial=0)
        self.values, self.flat = values[~is_flat], vectors[:, is_flat]
        self.root = self.scale[:, None] * vectors[:, ~is_flat]
