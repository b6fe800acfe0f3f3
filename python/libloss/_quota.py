"""The CPU time that a container allows this process."""

import math
from pathlib import Path


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _limit(group: Path) -> float:
    """Version 2 keeps "quota period" in one file, version 1 in two; no limit is "max" or -1."""
    words = _words(group / "cpu.max") or (
        _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
    )
    return int(words[0]) / int(words[1]) if len(words) == 2 and words[0].isdigit() else math.inf


def cpu_quota(root: Path = Path("/")) -> float:
    """The tightest limit, in CPUs, of the process's control groups and their ancestors."""
    limits = [math.inf]
    for line in _words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, name = rest.partition(":")
        if name and (not controllers or "cpu" in controllers.split(",")):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            group = Path(name.lstrip("/"))
            limits += [_limit(mount / path) for path in (group, *group.parents)]
    return min(limits)
