"""What a benchmark declares (sections, their cells and their targets), and what a cell measures."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any


@dataclass
class Contender:
    run: Callable[[], Any]
    #: Turns what `run` returns into arrays to compare, off the clock. None: it is not compared.
    outputs: Callable[[Any], Sequence[Any]] | None = tuple
    #: False for a yardstick, such as a streaming loop, which no speed-up is taken over.
    peer: bool = True
    #: For a program that measures itself: gives its seconds and bytes, and `run` is not timed.
    reported: Callable[[], tuple[float, float]] | None = None


@dataclass
class Cell:
    name: str
    dtype: str
    shape: tuple[int, ...]
    threads: int  # 1 or 2
    #: Makes the data, and names each contender as the tables will. "libloss" comes first.
    contenders: Callable[["Cell"], dict[str, Contender]]
    quick: bool = False  # it is in the sample that --quick times
    avx2: bool = False  # on AVX-512, it is timed again with every contender held to AVX2
    tolerance: float | None = None  # of the outputs' relative difference; by default, the type's
    memory: bool = False  # each contender's scratch memory is measured too
    turn: float = 0.015  # seconds; long enough for a pool to wake and the caches to fill
    data_shape: tuple[int, ...] = ()  # for real data, `contenders` sets this, and `shape` is empty


@dataclass
class Record:
    """One cell's measurements."""

    section: str
    name: str
    dtype: str
    shape: list[int]
    threads: int
    isa: str
    seconds: dict[str, float]  # each contender's best
    peers: list[str]
    memory: dict[str, float] = field(default_factory=dict)  # in bytes
    held: bool = False  # to AVX2, on a CPU that has more
    level: str = ""  # of the memory that holds a C cell's data
    data_shape: list[int] = field(default_factory=list)

    def ratio(self, slower: str, faster: str = "libloss") -> float | None:
        """How many times as long one contender took as another, if both were timed."""
        timed = slower in self.seconds and faster in self.seconds
        return self.seconds[slower] / self.seconds[faster] if timed else None

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.seconds.__getitem__)

    @property
    def speedup(self) -> float:
        return self.seconds[self.fastest_peer] / self.seconds["libloss"]


def title(cell: Cell | Record) -> str:
    return f"{cell.name} {cell.dtype} {'x'.join(map(str, cell.shape))} {cell.threads}t"


@dataclass
class Target:
    """A bound on a figure, which `measure` takes from a record; None leaves the record out."""

    text: str
    measure: Callable[[Record], float | None]
    least: float = 0
    most: float = float("inf")
    of_mean: bool = False  # it bounds the figures' geometric mean, and not each of them
    held: bool = False  # it also applies to the cells that are held to AVX2
    share: float = 1  # of the cells, which must be within the bound

    def holds(self, figure: float) -> bool:
        return self.least <= figure <= self.most


def each(least: float, of: str = "", where: Callable[[Record], bool] = bool) -> Target:
    """The least speed-up of each cell, or of those that `where` picks and `of` describes."""
    text = f"{of or 'each cell'}: {least:g}× the fastest peer"
    return Target(text, lambda r: r.speedup if where(r) else None, least)


def mean(least: float, of: str = "", where: Callable[[Record], bool] = bool) -> Target:
    text = f"{of or 'all cells'}: a mean of {least:g}× the fastest peer"
    return Target(text, each(least, of, where).measure, least, of_mean=True)


@dataclass
class Section:
    key: str  # a word, as in <!-- mean KEY --><!-- end -->, which --publish fills in
    title: str
    against: str  # the peers, in a few words
    cells: Sequence[Cell]
    targets: Sequence[Target] = ()
    method: str = ""  # a paragraph above its table: what is timed, and on what data
    order: int = 50  # in the summary, which starts with whole jobs (10) and ends with C (90)
    page: str = ""  # a key of pages.publish, for sections that are timed and published apart

    def of(self, records: Iterable[Record]) -> list[Record]:
        """Its records. Those of cells that it has since dropped are left out."""
        titles = set(map(title, self.cells))
        return [r for r in records if r.section == self.key and (not titles or title(r) in titles)]


def mean_speedup(records: Iterable[Record]) -> float:
    return geometric_mean(r.speedup for r in records)


def benchmarks() -> list[str]:
    files = sorted(Path(__file__).parent.glob("[a-z]*.py"))
    return [f.stem for f in files if "\nSECTIONS" in f.read_text(encoding="utf-8")]


def load(names: Iterable[str]) -> list[Section]:
    modules = [importlib.import_module(f"{__package__}.{name}") for name in names]
    return sorted((s for module in modules for s in module.SECTIONS), key=lambda s: s.order)
