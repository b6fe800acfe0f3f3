"""Records as Markdown tables."""

from collections.abc import Iterable, Sequence

from .sections import Record

ISA_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "neon": "NEON"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))


def figure(x: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{x:,.{0 if x >= 99.95 else 1 if x >= 9.995 else 2 if x >= 0.9995 else 3}f}"


def times(x: float) -> str:
    return f"{x:.{1 if x >= 9.995 else 2}f}×"


def shape(r: Record) -> str:
    return " × ".join(f"{n:,}" for n in r.shape)


def isa_name(isa: str) -> str:
    first, comma, rest = isa.partition(",")
    return ISA_NAMES.get(first, first) + comma + rest


def every_cell(records: list[Record]) -> str:
    slow = min(r.seconds["libloss"] for r in records) > 1e-4
    unit, scale = ("ms", 1e3) if slow else ("µs", 1e6)
    columns = list(dict.fromkeys(name for r in records for name in r.seconds))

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
