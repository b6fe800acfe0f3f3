"""Records as Markdown tables."""

from collections.abc import Iterable, Sequence

from .sections import Record

ISA_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON"}
MOST_COLUMNS = 9  # of contenders


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))


def figure(x: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{x:,.{0 if x >= 99.95 else 1 if x >= 9.995 else 2 if x >= 0.9995 else 3}f}"


def times(x: float) -> str:
    return f"{x:.{1 if x >= 9.995 else 2}f}×"


def shape(r: Record) -> str:
    return " × ".join(f"{n:,}" for n in r.shape or r.data_shape)


def isa_name(isa: str) -> str:
    first, comma, rest = isa.partition(",")
    return ISA_NAMES.get(first, first) + comma + rest


def every_cell(records: list[Record]) -> str:
    slow = min(r.seconds["libloss"] for r in records) > 1e-4
    unit, scale = ("ms", 1e3) if slow else ("µs", 1e6)
    columns = list(dict.fromkeys(name for r in records for name in r.seconds))
    if len(columns) > MOST_COLUMNS:
        return with_peers_listed(records)

    def entry(r: Record, name: str) -> str:
        memory = f" in {max(r.memory[name], 0) / 1e6:,.0f} MB" if name in r.memory else ""
        return figure(r.seconds[name] * scale) + memory if name in r.seconds else ""

    rows = (
        [
            *(r.name, r.dtype, shape(r), str(r.threads), isa_name(r.isa)),
            *(entry(r, name) for name in columns),
            times(r.speedup),
        ]
        for r in sorted(records, key=lambda r: (r.held, r.speedup))
    )
    header = ["cell", "type", "shape", "threads", "set", *columns, "speed-up"]
    return f"In {unit} per call.\n\n{table(header, rows)}"


def with_peers_listed(records: list[Record]) -> str:
    """For cells of one type and thread count, which each have other peers."""

    def peers(r: Record) -> str:
        names = sorted(r.peers, key=r.seconds.__getitem__)
        return "; ".join(f"{name} {figure(r.seconds[name] * 1e3)}" for name in names)

    on_avx2 = {r.name: times(r.speedup) for r in records if r.held}
    rows = (
        [
            *(r.name, shape(r), figure(r.seconds["libloss"] * 1e3), peers(r), times(r.speedup)),
            on_avx2.get(r.name, ""),
        ]
        for r in sorted(records, key=lambda r: r.speedup)
        if not r.held
    )
    header = ["cell", "shape", "libloss", "peers", "speed-up", "all on AVX2"]
    return f"In ms per call.\n\n{table(header, rows)}"
