"""The file of results, and the verdicts on them."""

import json
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from .sections import Record, Section, Target, title


class Results:
    """A rerun replaces a cell's record, and keeps the others."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = json.loads(path.read_text()) if path.exists() else {}
        self.machine: str = stored.get("machine", "")
        self.versions: str = stored.get("versions", "")
        self._records: dict[tuple[str, ...], Record] = {}
        self.add(Record(**fields) for fields in stored.get("records", []))

    @property
    def records(self) -> list[Record]:
        return list(self._records.values())

    @property
    def cpu(self) -> str:
        return self.machine.partition(";")[0]

    def add(self, records: Iterable[Record]) -> None:
        self._records |= {(r.section, r.isa, title(r)): r for r in records}

    def save(self) -> None:
        records = [vars(r) for r in self.records]
        draft = self.path.with_suffix(".part")  # a run may be stopped at any moment
        draft.write_text(
            json.dumps({"machine": self.machine, "versions": self.versions, "records": records})
        )
        draft.replace(self.path)


def verdict(target: Target, records: list[Record]) -> tuple[str, str]:
    """Whether the target is met, and the figures that say so."""
    measured = [(target.measure(r), r) for r in records if target.held or not r.held]
    figures = [(x, r) for x, r in measured if x is not None]
    if not figures:
        return "untimed", ""
    if target.of_mean:
        mean = geometric_mean(x for x, _ in figures)
        return "met" if target.holds(mean) else "MISSED", f"{mean:.3g} over {len(figures)} cells"
    figures.sort(key=lambda pair: pair[0], reverse=not target.least)
    missed = [(x, r) for x, r in figures if not target.holds(x)]
    worst = "; ".join(f"{x:.3g} at {title(r)} {r.isa}" for x, r in missed[:3] or figures[:1])
    outcome = "met" if len(figures) - len(missed) >= target.share * len(figures) else "MISSED"
    return outcome, f"{len(figures) - len(missed)} of {len(figures)}; {worst}"


def check(sections: list[Section], records: list[Record]) -> bool:
    """Prints each target's verdict, and returns whether none is missed."""
    passed = True
    for section in sections:
        print(f"\n{section.title}")
        for target in section.targets:
            outcome, figures = verdict(target, section.of(records))
            print(f"  {outcome:8}{target.text}" + f" ({figures})" * bool(figures))
            passed &= outcome != "MISSED"
    return passed
