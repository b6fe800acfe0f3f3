"""The directions that collinear columns leave flat, the rank, and the covariance.

A Hessian's rounding hides a direction in which X is under 10⁻⁸ of its size. Products with X see
down to X's own rounding, as its QR factors would. So weak directions are measured again by those.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh, qr

from libloss._convert import Array
from libloss.fitting._objective import Objective
from libloss.fitting._partition import Partition, Setup
from libloss.fitting._quadratic import EPSILON

WEAK = 1e-6  # of the largest eigenvalue. The others have ten digits as they are
ROUNDING = 32 * EPSILON  # of the terms of a score, beneath which a direction is flat
MOST_ROUNDS = 4  # each of which sees eight more digits of the Hessian
UNINVOLVED = 1e-7  # a parameter's share of the flat directions that is only their rounding


class Spectrum:
    """The Hessian at θ, as `root`, whose columns have a curvature of `signs` and none between them;
    and `flat`, the directions that change no score."""

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.objective, self.theta = objective, theta
        self.size = theta.size - (0 if objective.intercept else theta.shape[1])
        hessian = objective.hessian(theta)[: self.size, : self.size]
        self.diagonal = diagonal = abs(hessian.diagonal())
        if objective.summary.ignores_shifts:  # with one scale for all classes, shifts stay apart
            diagonal = diagonal.reshape(-1, theta.shape[1]).mean(axis=1).repeat(theta.shape[1])
        self.scale = np.divide(1, np.sqrt(diagonal), np.ones(self.size), where=diagonal > 0)
        hessian *= self.scale[:, None]
        hessian *= self.scale
        live = np.flatnonzero(diagonal)  # the others, such as a constant column's, stay out of all
        values, vectors = _eigen(hessian[np.ix_(live, live)])
        basis = np.zeros((self.size, len(live)))
        basis[live] = vectors * self.scale[live, None]
        is_weak = abs(values) < WEAK * abs(values).max(initial=1)

        flat = np.zeros((self.size, 0))
        if is_weak.any():
            strong = basis[:, ~is_weak] / np.sqrt(abs(values[~is_weak]))
            signs = np.sign(values[~is_weak])
            self.root, self.signs, flat = self._refined(strong, signs, basis[:, is_weak])
        else:
            self.root, self.signs = basis / np.sqrt(abs(values)), np.sign(values)
        self.strong = np.count_nonzero(~is_weak)
        involved = np.square(flat / self.scale[:, None]).sum(axis=1) > UNINVOLVED**2
        self.flat = flat * involved[:, None]

    def _refined(self, root: Array, signs: Array, weak: Array) -> tuple[Array, Array, Array]:
        """Moves directions from `weak` to `root`, as products with them show their curvature."""
        for _ in range(MOST_ROUNDS):
            image = self._times(weak, self.objective.product)
            coupling = root.T @ image * signs[:, None]
            weak = weak - root @ coupling
            if np.square(coupling).sum() > self._noise(weak).min():
                image = self._times(weak, self.objective.product)
            values, rotation = _eigen((weak.T @ image + image.T @ weak) / 2)
            weak = weak @ rotation
            is_real = abs(values) > self._noise(weak)
            is_clear = is_real & (abs(values) >= WEAK * abs(values).max())
            root = np.hstack([root, weak[:, is_clear] / np.sqrt(abs(values[is_clear]))])
            signs, weak = np.append(signs, np.sign(values[is_clear])), weak[:, ~is_clear]
            if (is_real == is_clear).all():
                break
        return root, signs, weak

    def _noise(self, directions: Array) -> Array:
        """The curvature that X's own rounding gives these. It grows with the columns' offsets."""
        objective, outputs = self.objective, self.theta.shape[1]
        squares = self.scale**-2 * (self.diagonal > 0)
        if objective.setup.center is not None:
            squares[:-outputs] += np.outer(objective.setup.center**2, squares[-outputs:]).ravel()
        # A softmax's shift cancels in the curvature, and not in the scores, so less exactly.
        shifts = 0.0
        if objective.summary.ignores_shifts:
            means = directions.reshape(-1, outputs, directions.shape[1]).mean(axis=1)
            shifts = ROUNDING * (squares[::outputs] @ means**2)
        return np.asarray(ROUNDING**2 * (squares @ directions**2) + shifts + np.finfo(float).tiny)

    def _times(self, directions: Array, product: Callable[[Array, Array], Array]) -> Array:
        image, step = np.empty(directions.shape), np.zeros(self.theta.shape)
        for k, direction in enumerate(directions.T):
            step.reshape(-1)[: self.size] = direction
            image[:, k] = product(self.theta, step).ravel()[: self.size]
        return image

    @property
    def rank(self) -> int:
        return int(self.root.shape[1])

    def without_flat_part(self, vectors: Array) -> Array:
        """Moves each along the flat directions, to where its weights have the least norm."""
        weights = self.theta[:-1].size
        if not self.flat.size or not weights:
            return vectors
        # Directions that move the biases alone are a softmax's shift, which is settled elsewhere.
        scaled = self.flat[:weights] / self.scale[:weights, None]
        values, rotation = _eigen(scaled.T @ scaled)
        flat = self.flat @ rotation[:, values > UNINVOLVED]
        if not flat.size:
            return vectors
        sizes = abs(flat[:weights]).max(axis=1)
        order = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        q, r, columns = qr(flat[order], mode="economic", pivoting=True)
        return np.asarray(vectors - flat[:, columns] @ np.linalg.solve(r, q.T @ vectors[order]))

    def covariance(self, robust: bool) -> Array:
        """Of the summed objective, by the weights output by output and then the uncentered bias."""
        objective, (features, outputs) = self.objective, self.theta.shape
        middle = np.diag(self.signs)
        if robust:
            middle = self._scatter() * np.outer(self.signs, self.signs)
        root = self.without_flat_part(self.root)
        weights = root[: (features - 1) * outputs].reshape(features - 1, outputs, self.rank)
        parts = [weights.transpose(1, 0, 2).reshape((features - 1) * outputs, self.rank)]
        if objective.intercept:
            bias = root[-outputs:].copy()
            if (center := objective.setup.center) is not None:
                bias -= np.tensordot(center, weights, 1)
            parts.append(bias - bias.mean(axis=0) * objective.summary.ignores_shifts)
        root = np.concatenate(parts)
        covariance = (root @ middle if robust else root * self.signs) @ root.T
        return np.asarray((covariance + covariance.T) / (2 * objective.total_weight(self.theta)))

    def _scatter(self) -> Array:
        """The mean of ggᵀ over the rows' gradients g, in the basis `root`."""
        objective, root = self.objective, self.root
        matrix = objective.mean(scatter, self.theta)[: self.size, : self.size]
        middle = root.T @ matrix @ root
        weak = root[:, self.strong :]
        image = self._times(weak, lambda theta, step: objective.mean(scatter, theta, step))
        # Of two directions, the product with the weaker one has the smaller error.
        known = root.T @ image
        for k in range(weak.shape[1]):
            last = self.strong + k
            middle[: last + 1, last] = middle[last, : last + 1] = known[: last + 1, k]
        return np.asarray(middle)


def scatter(
    part: Partition, setup: Setup, theta: Array, step: Array | None = None
) -> tuple[float, Array]:
    """The total weight, and the mean of ggᵀ or of its product with a step. A row of weight 2 counts
    as two rows."""
    rows = part.by_row(setup, part.scores(setup, theta))
    slopes = rows.grad * np.sqrt(rows.total_weight)
    if part.weight is not None:
        root = np.sqrt(part.weight if part.weight.ndim == 2 else part.weight[:, None], dtype=float)
        slopes /= np.where(root > 0, root, 1)
    if step is not None:
        along = (slopes * part.scores(setup, step, offset=False)).sum(axis=1, keepdims=True)
        return rows.total_weight, part.transposed(setup, slopes * along)
    features, outputs = theta.shape
    matrix, zeros = np.empty((features, outputs, features, outputs)), np.zeros(len(slopes))
    for k, j in zip(*np.triu_indices(outputs), strict=True):
        pair = part.sums(setup, zeros, slopes[:, k] * slopes[:, j], hessian=True)
        matrix[:, k, :, j] = matrix[:, j, :, k] = pair.hessian
    return rows.total_weight, matrix.reshape(theta.size, theta.size)


def _eigen(matrix: Array) -> tuple[Array, Array]:
    if not matrix.size:
        return np.zeros(0), matrix
    values, vectors = eigh(matrix, driver="evd", overwrite_a=True, check_finite=False)
    return values, vectors
