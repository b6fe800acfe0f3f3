"""Linear models on sparse data, and their Hessians, against SciPy's and NumPy's products."""

from functools import cache, partial
from typing import Any

import numpy as np

import libloss

from .sections import Cell, Contender, Record, Section, Target, each

LOGISTIC, SOFTMAX = "binary_cross_entropy_with_logits", "softmax_cross_entropy"

# Rows, features, outputs, and about how many entries a row has.
ONE_OUTPUT = [(32561, 123, 1, 13), (20242, 47236, 1, 74), (10000, 1360000, 1, 422)]
MANY_OUTPUTS = [(30000, 100000, 5, 91), (30000, 100000, 24, 91)]
FEW_ROWS = (32, 1 << 20, 10, 91)


@cache
def words(rows: int, features: int, entries: int) -> Any:
    """Columns follow Zipf's law, in no order, as the words of a vocabulary do."""
    from scipy.sparse import csr_array

    rng = np.random.default_rng(0)
    starts = np.append(0, np.cumsum(rng.integers(int(0.7 * entries), int(1.7 * entries), rows)))
    ranks = (features ** rng.random(starts[-1])).astype(int)
    columns = rng.permutation(features)[ranks].astype(np.int32)
    x = csr_array((rng.random(len(columns)), columns, starts.astype(np.int32)), (rows, features))
    x.sum_duplicates()
    return x


def shuffled(x: Any) -> Any:
    """As COO, with the entries in no order."""
    x = x.tocoo()
    order = np.random.default_rng(2).permutation(x.nnz)
    return type(x)((x.data[order], (x.row[order], x.col[order])), x.shape)


def parameters(cell: Cell) -> tuple[np.ndarray, np.ndarray, np.ndarray, str]:
    """W, the bias, the target and the loss."""
    rows, features, outputs = cell.shape[:3]
    rng = np.random.default_rng(1)
    w = (rng.random((features, outputs)).T - 0.5).astype(cell.dtype) / 10
    bias = np.zeros(outputs, cell.dtype)
    if outputs == 1:
        return w, bias, rng.integers(2, size=(rows, 1)).astype(cell.dtype), LOGISTIC
    w = np.ascontiguousarray(w) if "by outputs" in cell.name else w
    return w, bias, rng.integers(outputs, size=rows), SOFTMAX


def in_numpy(z: np.ndarray, target: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """The mean loss, its gradient by the scores, and the probabilities."""
    if z.shape[1] == 1:
        e = np.exp(-np.abs(z))
        p = np.where(z < 0, e, 1) / (1 + e)
        return (np.maximum(z, 0) + np.log1p(e) - target * z).mean(), (p - target) / len(z), p
    z -= z.max(1, keepdims=True)
    p = np.exp(z)
    sums = p.sum(1, keepdims=True)
    p /= sums
    labelled = np.arange(len(z)), target
    g = p / len(z)
    g[labelled] -= 1 / len(z)
    return np.log(sums).mean() - z[labelled].mean(), g, p


def gradients(cell: Cell) -> dict[str, Contender]:
    rows, features, _, entries = cell.shape
    x = words(rows, features, entries).astype(cell.dtype, copy=False)
    x = x.tocsc() if "CSC" in cell.name else x
    x = shuffled(x) if "COO" in cell.name else x
    w, bias, target, loss = parameters(cell)
    if "predictions" in cell.name:
        return {
            "libloss": Contender(partial(libloss.linear_predict, x, w), lambda z: [z]),
            "SciPy": Contender(lambda: x @ w.T, lambda z: [z]),
        }

    def in_scipy() -> tuple[Any, np.ndarray, np.ndarray]:
        value, g, _ = in_numpy(x @ w.T + bias, target)
        return value, (x.T @ g).T, g.sum(0)

    data = libloss.LinearData(x, transpose=True) if "transposed" in cell.name else x
    ours = partial(libloss.linear, data, w, target, loss, bias=bias)
    contenders = {"libloss": Contender(ours), "SciPy": Contender(in_scipy)}
    if cell.threads > 1:
        contenders["one thread"] = Contender(partial(ours, threads=1), peer=False)
    return contenders


def hessians(cell: Cell) -> dict[str, Contender]:
    rows, features, outputs = cell.shape
    x = np.random.default_rng(0).random((rows, features), np.dtype(cell.dtype))
    w, bias, target, loss = parameters(cell)
    pairs = [(i, j) for i in range(outputs) for j in range(i + 1)]

    def by_products() -> list[np.ndarray]:
        _, g, p = in_numpy(x @ w.T + bias, target)
        curvatures = (p[:, i] * ((i == j) - p[:, j]) / rows for i, j in pairs)
        return [g.T @ x, *((x.T * c) @ x for c in curvatures)]

    def blocks(r: Any) -> list[np.ndarray]:
        by_weights = r.hessian[: w.size, : w.size].reshape(w.shape * 2)
        return [r.grad_weight, *(by_weights[i, :, j] for i, j in pairs)]

    work = rows * len(pairs) * (features + 1) * (features + 2) // 2
    b = np.ones((1056, 384), cell.dtype)
    a = np.ones((work // b.size, 384), cell.dtype)
    ours = partial(libloss.linear, x, w, target, loss, bias=bias, hessian=True)
    return {
        "libloss": Contender(ours, blocks),
        "NumPy": Contender(by_products),
        "GEMM": Contender(partial(libloss.linear_predict, a, b, blas=False), None, peer=False),
    }


def cells(name: str, shapes: list[Any], threads: tuple[int, ...] = (1,)) -> list[Cell]:
    return [
        Cell(name, "float64", shape, count, gradients, avx2=count == 1 and shape[1] == 47236)
        for shape in shapes
        for count in threads
    ]


def is_plain(r: Record) -> bool:
    return r.threads == 1 and r.name in ("CSR", "CSR, transposed") and r.shape[0] > 32


def share_of_gemm(r: Record) -> float | None:
    return r.ratio("GEMM") if r.shape[1] >= 50 else None


SECTIONS = [
    Section(
        "sparse",
        "Sparse linear models, with the gradient",
        "SciPy's products around NumPy's loss",
        [
            *cells("CSR", ONE_OUTPUT + MANY_OUTPUTS, (1, 2)),
            *cells("CSR, transposed", [ONE_OUTPUT[1], *MANY_OUTPUTS]),
            *cells("CSR, W by outputs", MANY_OUTPUTS),
            *cells("CSC", [ONE_OUTPUT[1]]),
            *cells("COO, unsorted", ONE_OUTPUT + MANY_OUTPUTS),
            *cells("CSR", [FEW_ROWS]),
            *cells("CSR, predictions", [FEW_ROWS]),
        ],
        [
            each(1.2, "one output", lambda r: is_plain(r) and r.shape[2] == 1),
            each(3, "several outputs", lambda r: is_plain(r) and r.shape[2] > 1),
            each(1.5, "W by outputs", lambda r: "by outputs" in r.name),
            each(0.9, "unsorted COO", lambda r: "COO" in r.name),
            each(1, "32 rows", lambda r: r.shape[0] == 32),
            Target(
                "one output: 1.6× from a second thread",
                lambda r: r.ratio("one thread") if r.shape[2] == 1 else None,
                1.6,
            ),
        ],
        "Logistic or softmax regression. A shape is rows, features, outputs and entries in a row, "
        "whose columns follow Zipf's law. W is feature-major unless it is by outputs. Transposed "
        "is a `LinearData` that also holds X by columns. SciPy's sums are plain, and libloss's "
        "compensated.",
        order=45,
    ),
    Section(
        "hessian",
        "Dense linear models, with the gradient and the Hessian",
        "NumPy's products",
        [
            Cell("Hessian", "float64", shape, 1, hessians, avx2=shape[1] == 100)
            for shape in [
                (100000, 30, 1),
                (100000, 50, 1),
                (50000, 100, 1),
                (10000, 300, 1),
                (5000, 64, 10),
            ]
        ],
        [each(2), Target("from 50 features: 70% of GEMM's rate", share_of_gemm, 0.7)],
        "A shape is rows, features and outputs. GEMM is the time for the multiply-adds of half of "
        "each block of the Hessian, as one matrix product of libloss's. A BLAS may not know the "
        "CPU, and would then flatter it.",
        order=46,
    ),
]
