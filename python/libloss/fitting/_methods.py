"""Which method fits which problem. docs/fit.md has this table in words."""

from functools import partial

from libloss.fitting._coordinates import reads_columns
from libloss.fitting._costs import LARGEST_HESSIAN, gram_cost, hessian_cost
from libloss.fitting._dual import Dual, has_dual
from libloss.fitting._folding import Folded
from libloss.fitting._interior import LARGEST_SYSTEM, InteriorPoint
from libloss.fitting._narrowing import Narrowing, has_narrow_knee
from libloss.fitting._newton import Newton
from libloss.fitting._objective import Objective
from libloss.fitting._optimality import Maker, Method, Progress
from libloss.fitting._rows import AmongRows
from libloss.fitting._shortest import Shortest
from libloss.fitting._steps import FEW_PASSES
from libloss.fitting._working_sets import LEAST_CANDIDATES, WorkingSets

MOST_ROWS = 2000  # of a dense X, up to which XXᵀ costs less than the passes that it spares
FEW_ROWS = 200  # of a sparse X, likewise
FEW_FEATURES = 500  # up to which an interior point's systems cost less than a dual method's passes
GRAM_USES = 4  # steps that share the cost of XᵀX, which is built once


def choose(objective: Objective, progress: Progress) -> Method:
    data, loss = objective.summary, objective.loss
    # These need all the rows at hand, and a penalty that a rotation of the features leaves alone.
    is_round = objective.is_local and not objective.has_corners
    is_wide = data.features > data.rows
    most_rows = LARGEST_HESSIAN if loss.is_quadratic or loss.is_kinked else MOST_ROWS

    maker: Maker
    if is_round and is_wide and data.rows <= (FEW_ROWS if data.sparse else most_rows):
        name, maker = "among the rows", partial(AmongRows, maker=_among_features)
        maker = partial(Folded, maker=maker) if data.sparse else maker
    elif is_round and data.sparse and objective.l2 and _suits_dual(objective):
        name, maker = "dual ascent", partial(Folded, maker=partial(Dual, rescue=_rescue))
    elif is_round and data.sparse and objective.l2 and is_wide and not loss.is_kinked:
        name, maker = "Newton", partial(Folded, maker=_among_features)
    elif loss.is_kinked:
        name, maker = "interior point", InteriorPoint
    elif objective.has_corners:
        name, maker = "coordinate descent", _among_features
    else:
        name, maker = "least squares" if loss.is_quadratic else "Newton", _among_features
    progress.method = name
    return maker(objective, progress)


def _suits_dual(objective: Objective) -> bool:
    data = objective.summary
    is_large = data.features > (FEW_FEATURES if objective.loss.is_kinked else data.rows)
    return is_large and has_dual(objective)


def _among_features(objective: Objective, progress: Progress) -> Method:
    if objective.loss.is_kinked:
        return InteriorPoint(objective, progress)
    data, is_quadratic = objective.summary, objective.loss.is_quadratic
    # Descent on a sparse X's own columns chooses its working set as it goes.
    is_wide = data.features > 2 * LEAST_CANDIDATES and not (
        data.sparse and reads_columns(objective)
    )
    maker: Maker = Newton
    if objective.has_corners and is_wide:
        cost = gram_cost(objective) / GRAM_USES if is_quadratic else hessian_cost(objective)
        maker = WorkingSets if cost > FEW_PASSES / 2 else Newton
    method = (
        Narrowing(maker, progress) if has_narrow_knee(objective) else maker(objective, progress)
    )
    return method if objective.has_corners else Shortest(method, progress)


def _rescue(objective: Objective, progress: Progress) -> Method | None:
    """For a problem on which dual ascent is slow."""
    data = objective.summary
    if not objective.loss.is_kinked:
        progress.method = "Newton"
        return _among_features(objective, progress)
    if min(data.rows, data.features) > LARGEST_HESSIAN:
        return None
    progress.method = "interior point"
    if data.features <= min(data.rows, LARGEST_SYSTEM):
        return InteriorPoint(objective, progress)
    return AmongRows(objective, progress, _among_features)
