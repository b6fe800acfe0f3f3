"""Times the cells of one build and thread count, printing a line of JSON for each."""

import gc
import json
import re
import sys
from importlib.metadata import version
from typing import Any

import libloss

from . import losses, models
from .results import is_wide_softmax, title
from .timing import check_agreement, race, scratch_bytes

PACKAGES = ("torch", "jax", "optax", "scikit-learn", "numpy")


def main(build: str, threads: int, quick: bool, groups: list[str], pattern: str) -> int:
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    failures = 0
    gc.disable()  # as timeit does
    for cell in (*losses.cells(), *models.cells()):
        record: dict[str, Any] = {"build": build, "isa": libloss.isa(), "versions": versions}
        record |= {k: getattr(cell, k) for k in ("group", "name", "dtype", "shape", "threads")}
        if cell.threads != threads or cell.group not in groups or (quick and not cell.quick):
            continue
        if not re.search(pattern, title(record)):
            continue
        if build == "inline" and not is_wide_softmax(record):
            continue
        contenders = cell.contenders(cell)
        try:
            check_agreement(cell, contenders)
        except ArithmeticError as error:
            print(f"{cell.group} {title(record)}: {error}", file=sys.stderr)
            failures += 1
            continue
        record["seconds"] = race(cell, contenders)
        if cell.group == "head":
            record["scratch"] = {name: scratch_bytes(c) for name, c in contenders.items()}
        print(json.dumps(record), flush=True)
        del contenders
        gc.collect()
        gc.freeze()  # or each collection would walk the compilers' growing caches
    gc.unfreeze()  # extensions report what is left at exit as leaks
    return failures


if __name__ == "__main__":
    sys.exit(main(**json.loads(sys.argv[1])) > 0)
