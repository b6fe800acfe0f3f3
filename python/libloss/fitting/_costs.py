"""What a Hessian costs beside a gradient. This chooses among the ways to a step, and never changes
the result. The unit is one entry of a dense X in a gradient's pass."""

import numpy as np

from libloss.fitting._objective import Objective

LARGEST_HESSIAN = 4096  # parameters: 128 MB
SMALL_MATRIX = 10**6  # entries. A dense matrix that stands for X may have these, or twice X's

CALL = 80_000  # the Python around a pass
SCORE = 10  # the loss of one score
SPARSE_ENTRY = 3  # which is gathered and scattered
FURTHER_OUTPUT = 1 / 6  # an entry that has been read already
BLOCKED = 1 / 10  # a multiply-add in a product of matrices, or in a factorisation
ELEMENT = 10  # of a vector or matrix that NumPy goes over a few times


def may_be_dense(objective: Objective) -> bool:
    data = objective.summary
    return data.rows * data.features <= max(2 * data.entries, SMALL_MATRIX)


def hessian_cost(objective: Objective, stride: int = 1) -> float:
    """Of the Hessian of every stride-th row and its factors, as a number of passes."""
    data = objective.summary
    blocks = data.outputs * (data.outputs + 1) / 2 if objective.loss.is_softmax else data.outputs
    return _cost(objective, stride, blocks, (data.features + 1) * data.outputs)


def gram_cost(objective: Objective) -> float:
    """The same for XᵀX."""
    return _cost(objective, 1, 1, objective.summary.features + 1)


def _cost(objective: Objective, stride: int, blocks: float, size: int) -> float:
    if size > LARGEST_HESSIAN:
        return np.inf
    data = objective.summary
    width = data.entries / data.rows + 1
    entry, product = (SPARSE_ENTRY, SPARSE_ENTRY) if data.sparse else (1, BLOCKED)
    row = SCORE * data.outputs + width * entry * (1 + FURTHER_OUTPUT * (data.outputs - 1))
    gradient = CALL + data.rows * row + ELEMENT * data.features * data.outputs
    matrix = data.rows / stride * (row + blocks * width**2 / 2 * product)
    factors = 0 if objective.has_corners else BLOCKED * size**3 / 4
    return float((matrix + factors + ELEMENT * size**2) / gradient)
