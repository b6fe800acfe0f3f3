"""The file of results, and each record's ratio and target. A record is one cell's JSON object."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Record = dict[str, Any]

PEERS = {
    "torch": "PyTorch",
    "compiled": "torch.compile",
    "jax": "JAX",
    "sklearn": "scikit-learn",
    "chunked": "PyTorch, chunked",
}
SCRATCH_LIMIT = 128e6


class Results:
    """The records of the peer benchmark and of loss-bench. A rerun replaces a cell's record."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {}
        self.machine: str = stored.get("machine", "")
        self.peers: list[Record] = stored.get("peers", [])
        self.c: list[Record] = stored.get("c", [])

    def add(self, new: Record) -> None:
        records = self.peers if "seconds" in new else self.c
        key = ("build", "isa", "group", "name", "dtype", "shape", "threads", "type", "size")
        same = [i for i, old in enumerate(records) if all(old.get(k) == new.get(k) for k in key)]
        if same:
            records[same[0]] = new
        else:
            records.append(new)

    def save(self) -> None:
        self.path.write_text(
            json.dumps({"machine": self.machine, "peers": self.peers, "c": self.c})
        )


def title(r: Record) -> str:
    return f"{r['name']} {r['dtype']} {'x'.join(map(str, r['shape']))} {r['threads']}t"


def is_wide_softmax(r: Record) -> bool:
    return r["group"] == "core" and len(r["shape"]) == 2 and r["shape"][1] >= 100


def fastest_peer(r: Record) -> str:
    """Of a head, only the unchunked form counts."""
    peers: list[str] = [name for name in r["seconds"] if name in PEERS and name != "chunked"]
    return min(peers, key=r["seconds"].get)


def speedup(r: Record) -> float:
    return float(r["seconds"][fastest_peer(r)] / r["seconds"]["libloss"])


def is_small(r: Record) -> bool:
    return bool(prod(r["shape"]) < 65536)


def goal(r: Record) -> float:
    """The least speed-up that is asked of this cell by itself, or 0."""
    if r["build"] == "inline" and r["dtype"] == "float32":
        return 1.9
    return {
        "core": 1.15 if is_wide_softmax(r) else 2,
        "other": 1.2,
        "torch": 0.9 if is_small(r) else 0,
        "linear": 2 if r["shape"][-1] <= 16 else 0,
        "head": 1.1,
        "fit": 2.5,
    }[r["group"]]


def met(r: Record) -> bool:
    if r["group"] == "head" and r["scratch"]["libloss"] > SCRATCH_LIMIT:
        return False
    streams = r["seconds"].get("stream", 0) >= 0.85 * r["seconds"]["libloss"]
    return speedup(r) >= goal(r) or bool(streams and r["build"] == "default")


@dataclass
class Section:
    name: str
    group: str
    target: str
    mean_goal: float = 0
    where: Callable[[Record], bool] = lambda r: True
    build: str = "default"

    def of(self, records: list[Record]) -> list[Record]:
        """Its records, worst first."""
        ours = [r for r in records if (r["group"], r["build"]) == (self.group, self.build)]
        return sorted(filter(self.where, ours), key=speedup)

    def verdict(self, records: list[Record]) -> str:
        missed = sum(not met(r) for r in records)
        faults = ["the mean"] * (geometric_mean(map(speedup, records)) < self.mean_goal)
        faults += [f"{missed} cell{'s' * (missed > 1)}"] * (missed > 0)
        return "missed: " + ", ".join(faults) if faults else "met"


SECTIONS = [
    Section(
        "NumPy: MSE, both BCEs, softmax cross-entropy",
        "core",
        "mean 5×; each 2× or 85% of streaming; 1.15× from 100 classes",
        5,
    ),
    Section("NumPy: wide softmax, LOSS_INLINE_EXP", "core", "1.9× in float32", build="inline"),
    Section("NumPy: other losses and options", "other", "mean 4×; each 1.2×", 4),
    Section(
        "libloss.torch, from 65,536 elements", "torch", "mean 3×", 3, lambda r: not is_small(r)
    ),
    Section("libloss.torch, small tensors", "torch", "each 0.9×", where=is_small),
    Section("libloss.linear", "linear", "2× up to 16 outputs"),
    Section("linear_cross_entropy", "head", "1.1× unchunked PyTorch, in 128 MB"),
    Section("Whole regression fits", "fit", "2.5× scikit-learn"),
]
