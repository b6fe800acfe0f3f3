"""The check that a cell's contenders agree, and the race between them."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .sections import Cell, Contender

SHORTEST_SAMPLE = 5e-4  # seconds
PAUSE = 0.01  # seconds; long enough for the previous contender's pool to stop spinning
ROUNDS = 3
LONGEST_CELL = 2.0  # seconds; after this no further round starts
TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "float16": 1e-2, "bfloat16": 4e-2}


def as_float64(x: Any) -> np.ndarray:
    """Of a large array, a sample."""
    flat = x.detach().reshape(-1) if isinstance(x, torch.Tensor) else np.asarray(x).reshape(-1)
    flat = flat[:: 1 if len(flat) <= 1 << 20 else 17]
    return np.asarray(flat.double() if isinstance(flat, torch.Tensor) else flat, np.float64)


def check_agreement(cell: Cell, contenders: dict[str, Contender]) -> None:
    """Runs each contender once, which also compiles it, and compares its outputs with libloss's."""
    tolerance = cell.tolerance or TOLERANCES[cell.dtype]
    ours = None
    for name, contender in contenders.items():
        result = contender.run()
        if contender.outputs is None:
            continue
        outputs = [None if x is None else as_float64(x) for x in contender.outputs(result)]
        ours = ours or outputs
        for i, (a, b) in enumerate(zip(ours, outputs, strict=True)):
            if a is None or b is None or np.array_equal(a, b):
                continue
            counts = np.isfinite(b) | (a != b)  # both may have overflowed a 16-bit type
            error = np.linalg.norm(a[counts] - b[counts]) / np.linalg.norm(b[counts])
            if not error <= tolerance:
                raise ArithmeticError(f"output {i} differs from {name}'s by {error:.3g}")


def best_of_turn(run: Callable[[], Any], turn: float) -> float:
    best, repeats, start = float("inf"), 1, time.perf_counter()
    while (before := time.perf_counter()) - start < turn:
        for _ in range(repeats):
            run()
        best = min(best, (time.perf_counter() - before) / repeats)
        repeats = int(SHORTEST_SAMPLE / best) + 1
    return best


def race(cell: Cell, contenders: dict[str, Contender]) -> dict[str, float]:
    """Each contender's best time in seconds. They take turns, so noise falls on all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    start = time.perf_counter()
    for _ in range(ROUNDS):
        for name, contender in contenders.items():
            time.sleep(PAUSE * (cell.threads > 1))
            best[name] = min(best[name], best_of_turn(contender.run, cell.turn))
        if time.perf_counter() - start > LONGEST_CELL:
            break
    return best


def scratch_bytes(contender: Contender) -> int:
    """How far one run raises the resident memory, less the arrays that it returns."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak: see proc(5)
    before = peak()
    outputs = contender.run()
    returned = outputs if isinstance(outputs, list | tuple) else [outputs]
    return peak() - before - int(sum(getattr(x, "nbytes", 0) for x in returned))
