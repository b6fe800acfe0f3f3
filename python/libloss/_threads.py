"""The limits on the default number of threads that lie outside the process's affinity."""

import math
import os
from pathlib import Path

from libloss import _core


def _read(path: Path) -> str:
    """A control group's name may hold any bytes but a newline."""
    try:
        return os.fsdecode(path.read_bytes())
    except (OSError, ValueError):
        return ""


def _limit(group: Path) -> float:
    """Version 2 keeps "quota period" in one file, version 1 in two; no limit is "max" or -1."""
    text = _read(group / "cpu.max") or " ".join(
        _read(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    )
    try:
        quota, period = map(int, text.split())
    except ValueError:
        return math.inf
    return quota / period if quota > 0 and period > 0 else math.inf


def cpu_quota(root: Path = Path("/")) -> float:
    """The tightest limit, in CPUs, of the process's control groups and their ancestors."""
    limits = [math.inf]
    for line in _read(root / "proc/self/cgroup").split("\n"):
        _, _, rest = line.partition(":")
        controllers, _, name = rest.partition(":")
        if name and (not controllers or "cpu" in controllers.split(",")):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            group = Path(name.lstrip("/"))
            limits += [_limit(mount / path) for path in (group, *group.parents)]
    return min(limits)


def follow_limits() -> None:
    """Reads the container's quota, and shows the threads to threadpoolctl if that is installed."""
    _core.set_cpu_quota(cpu_quota())
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):
        user_api = internal_api = "libloss"
        filename_prefixes = ("libloss",)
        check_symbols = ("loss_evaluate",)

        def get_num_threads(self) -> int:
            return _core.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            # A limit is undone by setting the count that it found, which must leave no limit.
            _core.set_thread_limit(math.inf)
            if num_threads < _core.get_num_threads():
                _core.set_thread_limit(num_threads)

        def get_version(self) -> str:
            return _core.version

    register(Controller)
