"""Threads, forks and the limits that the process runs under."""

import math
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes.util import find_library

import numpy as np
import pytest

import libloss
from libloss._threads import cpu_quota

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and affinities")


def output_of(program, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", f"import os, numpy as np, libloss\n{program}"]
    return subprocess.check_output(
        command, env=inherited | environment, text=True, timeout=60
    ).split()


def test_any_thread_count_from_many_threads_gives_the_same_bits(rng):
    z, labels = rng.normal(size=(20_000, 30)).astype(np.float32), rng.integers(30, size=20_000)

    def bits(threads):
        value, grad = libloss.softmax_cross_entropy(z, labels, threads=threads)
        return value, grad.tobytes()

    with ThreadPoolExecutor(4) as callers:
        assert set(callers.map(bits, [None, 2, 3, 7, 12] * 4)) == {bits(1)}


def test_a_forked_child_gives_the_same_result():
    program = """
z = np.linspace(-3, 3, 1 << 20)
parent = libloss.poisson(z, z * z, threads=2).value
if os.fork() == 0:
    os._exit(any(libloss.poisson(z, z * z, threads=n).value != parent for n in (2, 7, None)))
print(os.wait()[1])
"""
    assert output_of(program) == ["0"]


def test_a_large_call_releases_the_gil():
    z = np.broadcast_to(0.5, 1 << 22)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # From here on, only a release lets the other thread run.
    try:
        other.start()
        go.set()
        assert any(libloss.poisson(z, z, grad=False, threads=1) and ran for _ in range(100))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@linux_only
def test_threads_start_only_for_large_calls():
    program = """
z = np.zeros(1 << 20)
start = len(os.listdir("/proc/self/task"))
for size, threads in (100, 3), (z.size, 1), (z.size, 3), (z.size, 3):
    libloss.mse(z[:size], z[:size], threads=threads)
    print(len(os.listdir("/proc/self/task")) - start)
"""
    assert output_of(program) == ["0", "0", "2", "2"]


@linux_only
def test_the_default_follows_the_environment_and_the_affinity():
    show = "print(libloss.get_num_threads())"
    allowed = str(int(max(1, min(len(os.sched_getaffinity(0)), cpu_quota()))))
    for setting, expected in ("1", "1"), ("1,4", "1"), ("9999", allowed), ("many", allowed):
        assert output_of(show, OMP_NUM_THREADS=setting) == [expected]
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert output_of(f"{show}; {pin}; {show}") == [allowed, "1"]


ODD_NAME = os.fsdecode(b"a b:\xff\x1c")  # a control group may have any name


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "400000 100000"}, 2.5),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1f",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (
            f"0::/{ODD_NAME}\nnonsense",
            {f"{ODD_NAME}/cpu.max": "300000 100000", "cpu.max": "1 0"},
            3,
        ),
    ],
)
def test_container_quotas(tmp_path, groups, files, expected):
    tree = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(text + "\n"))
    assert cpu_quota(tmp_path) == expected


def test_threadpoolctl_limits_the_default():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    before = libloss.get_num_threads()
    for api in None, "libloss":
        with threadpoolctl.threadpool_limits(1, api):
            assert libloss.get_num_threads() == 1
        assert libloss.get_num_threads() == before


@linux_only
@pytest.mark.skipif(not find_library("gomp"), reason="needs an OpenMP runtime")
def test_openmp_pinning_the_main_thread_leaves_the_other_cpus():
    """Importing PyTorch loads OpenMP in the same way."""
    cpus = os.sched_getaffinity(0)
    program = f"""
import ctypes
before, cpus = {int(max(1, min(len(cpus), cpu_quota())))}, {cpus}
ctypes.CDLL("libgomp.so.1").omp_get_num_places()
pinned, tasks = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
libloss.mse(np.zeros(1 << 20), np.zeros(1 << 20), threads=2)
(worker,) = set(os.listdir("/proc/self/task")) - tasks
print(len(pinned), libloss.get_num_threads() == before)
print(os.sched_getaffinity(int(worker)) == cpus, os.sched_getaffinity(0) == pinned)
"""
    assert output_of(program, OMP_PROC_BIND="true") == ["1", "True", "True", "True"]


@linux_only
def test_a_pool_that_cannot_start_leaves_one_thread():
    program = """
import resource
z = np.ones(1 << 17)
libloss.mse(z, z, threads=1, grad=False)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 16), -1))  # no room for a thread's stack
print(libloss.mse(z, z, grad=False).value)
try:
    libloss.mse(z, z, grad=False, threads=3)
except MemoryError as error:
    print("pool" in str(error))
"""
    assert output_of(program) == ["0.0", "True"]


def test_a_thread_with_the_documented_stack_suffices():
    program = """
import threading
z = np.ones((300, 300), np.float32)
def calls():
    libloss.softmax_cross_entropy(z, z, hess=True), libloss.linear(z, z, z), libloss.mse(z, z.T)
    print("done")
threading.stack_size(256 << 10)
threading.Thread(target=calls).start()
"""
    assert output_of(program) == ["done"]
