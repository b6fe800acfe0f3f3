from collections.abc import Mapping
from types import EllipsisType
from typing import Any, Final, final, type_check_only

from numpy.typing import NDArray

@type_check_only
class _Totals:
    value: Final[Any]
    total_weight: Final[float]
    sum: Final[float]

# An output that was not asked for is None.
@final
class Result(_Totals, tuple[Any, NDArray[Any]]):
    grad: Final[NDArray[Any]]
    hess: Final[NDArray[Any]]
    log_sum_exp: Final[NDArray[Any]]
    arg_max: Final[NDArray[Any]]
    entropy: Final[NDArray[Any]]
    target_grad: Final[NDArray[Any]]

@final
class LinearResult(_Totals, tuple[Any, NDArray[Any], NDArray[Any]]):
    grad_weight: Final[NDArray[Any]]
    grad_bias: Final[NDArray[Any]]
    grad_input: Final[NDArray[Any]]
    hvp_weight: Final[NDArray[Any]]
    hvp_bias: Final[NDArray[Any]]
    prediction: Final[NDArray[Any]]
    scores: Final[NDArray[Any]]
    hessian: Final[NDArray[Any]]
    diagonal_weight: Final[NDArray[Any]]
    diagonal_bias: Final[NDArray[Any]]
    curvature: Final[NDArray[Any]]
    log_sum_exp: Final[NDArray[Any]]
    arg_max: Final[NDArray[Any]]
    entropy: Final[NDArray[Any]]

@final
class CTCResult(_Totals, tuple[Any, NDArray[Any]]):
    grad: Final[NDArray[Any]]

@final
class DiceResult(tuple[Any, NDArray[Any]]):
    value: Final[Any]
    grad: Final[NDArray[Any]]
    class_terms: Final[NDArray[Any]]

@final
class GaussianResult(_Totals, tuple[Any, NDArray[Any], NDArray[Any]]):
    grad_mean: Final[NDArray[Any]]
    grad_variance: Final[NDArray[Any]]
    grad_target: Final[NDArray[Any]]
    def __new__(cls, items: tuple[Any, ...], others: dict[str, Any], /) -> GaussianResult: ...

@final
class CosineResult(_Totals, tuple[Any, NDArray[Any], NDArray[Any]]):
    grad_first: Final[NDArray[Any]]
    grad_second: Final[NDArray[Any]]

@final
class TripletResult(_Totals, tuple[Any, NDArray[Any], NDArray[Any], NDArray[Any]]):
    grad_anchor: Final[NDArray[Any]]
    grad_positive: Final[NDArray[Any]]
    grad_negative: Final[NDArray[Any]]

@final
class SSIMResult(_Totals, tuple[Any, NDArray[Any]]):
    grad: Final[NDArray[Any]]
    grad_target: Final[NDArray[Any]]

# A line of src/catalogue/losses.def, in lower case.
@final
class Loss:
    name: Final[str]
    function: Final[str]
    activation: Final[str | None]
    prediction: Final[str]
    target: Final[str]
    options: Final[frozenset[str]]
    traits: Final[frozenset[str]]

catalogue: Mapping[str, Loss]
version: str
MOST_ELEMENTS: int

def isa() -> str: ...
def get_num_threads() -> int: ...
def set_thread_limit(threads: float, /) -> None: ...
def set_cpu_quota(cpus: float, /) -> None: ...
def evaluate(loss: str, /, *arrays_and_options: object, **more: object) -> Result: ...
def shard_scan(
    loss: str, prediction: object, target: object, options: Mapping[str, object], /, **more: object
) -> NDArray[Any]: ...
def shard_finish(
    loss: str, prediction: object, target: object, options: Mapping[str, object], /, **more: object
) -> Result: ...
def activate(
    activation: str, logits: object, upstream: object, options: Mapping[str, object], /
) -> NDArray[Any]: ...
def linear(
    loss: str | EllipsisType, x: object, weight: object, /, *rest: object
) -> LinearResult: ...
def moments(x: object, options: Mapping[str, object], /) -> NDArray[Any]: ...
def ctc(*first: object, **fields: object) -> CTCResult: ...
def dice(*first: object, **fields: object) -> DiceResult: ...
def dice_scan(*first: object, **fields: object) -> NDArray[Any]: ...
def gaussian_nll(*first: object, **fields: object) -> GaussianResult: ...
def cosine_embedding(*first: object, **fields: object) -> CosineResult: ...
def triplet_margin(*first: object, **fields: object) -> TripletResult: ...
def ssim(*first: object, **fields: object) -> SSIMResult: ...

# For libloss.fitting. src/solvers/solvers.h explains the arguments.
def solve_lasso(problem: object, hessian: object, limits: object, /) -> tuple[int, int, float]: ...
def multiply_by_rows(rows: object, *vectors: NDArray[Any]) -> None: ...
def solve_dual(*arguments: object) -> tuple[int, int, float]: ...
def fold_columns(rows: object, *results: NDArray[Any]) -> int: ...

# For libloss.torch.
DICE_STATISTICS: int
SHARD_STATISTICS: int

def bind_torch(tensor_type: type, exchange: object, parallel_for: bytes, /) -> None: ...
def advise_huge_pages(tensor: object, /) -> None: ...
def is_one(tensor: object, /) -> bool: ...
def tensor_loss(loss: str, options: dict[str, Any], /, **fields: object) -> float: ...
def tensor_linear(loss: str, options: dict[str, Any], /, **fields: object) -> float: ...

# For libloss.jax.
xla_handler: object
job_fields: dict[str, list[tuple[str, str, str, bool]]]

def tensor_activate(*first: object, **fields: object) -> float: ...
def tensor_ctc(*first: object, **fields: object) -> float: ...
def tensor_dice(*first: object, **fields: object) -> float: ...
def tensor_gaussian_nll(*first: object, **fields: object) -> float: ...
def tensor_cosine_embedding(*first: object, **fields: object) -> float: ...
def tensor_triplet_margin(*first: object, **fields: object) -> float: ...
def tensor_ssim(*first: object, **fields: object) -> float: ...
