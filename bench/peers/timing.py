"""A cell, its contenders, the check that they agree, and the race between them."""

import ctypes
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

SHORTEST_SAMPLE = 5e-4  # seconds
TURN = 0.015  # seconds; long enough for a pool to wake and the caches to fill
PAUSE = 0.01  # seconds; long enough for the previous contender's pool to stop spinning
ROUNDS = 3
LONGEST_CELL = 8.0  # seconds; after this no further round starts


@dataclass
class Contender:
    run: Callable[[], Any]
    #: Turns what `run` returns into arrays to compare, off the clock. None: it is not compared.
    outputs: Callable[[Any], Sequence[Any]] | None = tuple


@dataclass
class Cell:
    group: str
    name: str
    dtype: str
    shape: tuple[int, ...]
    threads: int
    contenders: Callable[["Cell"], dict[str, Contender]]  # libloss comes first
    quick: bool = False


def as_float64(x: Any) -> np.ndarray:
    if isinstance(x, torch.Tensor):
        x = x.detach().double()
    return np.asarray(x, np.float64).ravel()


def check_agreement(cell: Cell, contenders: dict[str, Contender]) -> None:
    """Runs each contender once, which also compiles it, and compares its outputs with libloss's."""
    tolerance = {"float64": 1e-9, "float32": 1e-3, "bfloat16": 4e-2}[cell.dtype]
    if cell.group == "fit":
        tolerance = 1e-4  # two optimisers stop at slightly different places
    ours = None
    for name, contender in contenders.items():
        result = contender.run()
        if contender.outputs is None:
            continue
        outputs = [None if x is None else as_float64(x) for x in contender.outputs(result)]
        ours = ours or outputs
        for i, (a, b) in enumerate(zip(ours, outputs, strict=True)):
            if a is None or b is None or a is b:
                continue
            error = np.linalg.norm(a - b) / np.linalg.norm(b)
            if not error <= tolerance:
                raise ArithmeticError(f"output {i} differs from {name}'s by {error:.3g}")


def best_of_turn(run: Callable[[], Any]) -> float:
    best, repeats, start = float("inf"), 1, time.perf_counter()
    while (before := time.perf_counter()) - start < TURN:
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
            best[name] = min(best[name], best_of_turn(contender.run))
        if time.perf_counter() - start > LONGEST_CELL:
            break
    return best


def scratch_bytes(contender: Contender) -> int:
    """How far one run raises the resident memory, less the tensors that it returns."""

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak: see proc(5)
    before = peak()
    outputs = contender.run()
    return peak() - before - int(sum(x.nbytes for x in outputs))
