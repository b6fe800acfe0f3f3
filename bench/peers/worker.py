"""Times the cells of one instruction set and thread count, printing a line of JSON for each."""

import gc
import json
import os
import re
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

import libloss

from .results import Results
from .sections import Cell, Record, load, title
from .timing import check_agreement, race, scratch_bytes


def measure(section: str, cell: Cell, held: bool, warm: bool) -> Record | None:
    contenders = cell.contenders(cell)
    check_agreement(cell, contenders)
    if warm:
        return None
    if reported := {name: c.reported() for name, c in contenders.items() if c.reported}:
        seconds, memory = ({name: pair[i] for name, pair in reported.items()} for i in (0, 1))
        memory = memory if cell.memory else {}
    else:
        seconds = race(cell, contenders)
        memory = {name: scratch_bytes(c) for name, c in contenders.items() if cell.memory}
    return Record(
        *(section, cell.name, cell.dtype, list(cell.shape), cell.threads, libloss.isa()),
        seconds=seconds,
        peers=[name for name, c in contenders.items() if c.peer and name != "libloss"],
        memory=memory,
        held=held,
        data_shape=list(cell.data_shape),
    )


def main(
    only: list[str], pattern: str, threads: int, held: bool, quick: bool, warm: bool, done: str = ""
) -> int:
    """It skips the cells that the file of results `done` has."""
    stored = Results(Path(done)).records if done else []
    timed = {(r.section, title(r)) for r in stored if r.held == held}
    records = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a peer prints is no record
    failures = 0
    gc.disable()  # as timeit does
    for section, cell in [(s.key, cell) for s in load(only) for cell in s.cells]:
        wanted = (cell.avx2 or not held) and (cell.quick or not quick) and cell.threads == threads
        wanted &= (section, title(cell)) not in timed
        if not (wanted and re.search(pattern, f"{section} {title(cell)}")):
            continue
        try:
            if record := measure(section, cell, held, warm):
                print(json.dumps(asdict(record)), file=records, flush=True)
        except Exception:  # the other cells are still worth their time
            print(f"{section} {title(cell)} failed:\n{traceback.format_exc()}", file=sys.stderr)
            failures += 1
        gc.collect()
        gc.freeze()  # or each collection would walk the compilers' growing caches
    gc.unfreeze()  # extensions report what is left at exit as leaks
    return failures


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])) > 0)
