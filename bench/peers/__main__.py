"""The command line: builds libloss, runs the chosen cells, merges the results and reports them."""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import chart, tables
from .results import Record, Results, speedup, title

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build-bench"
GROUPS = ["core", "other", "torch", "linear", "fit", "head", "c"]

# loss-bench's filters in each build. Its linear cells and the scalar set take long to run in full.
C_RUNS = {
    "default": [
        ["--group", "losses|options", "--isa", "avx|neon"],
        ["--group", "losses", "--isa", "scalar", "--size", "L2"],
        ["--group", "linear", "--isa", "{best}"],
    ],
    "inline": [["--group", "losses", "--isa", "avx|neon", "--name", "^softmax_ce$"]],
}
QUICK_C_RUN = ["--group", "losses", "--isa", "{best}", "--size", "tiny|L2"]


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def inline_option(build: str) -> str:
    return f"LOSS_INLINE_EXP={'ON' if build == 'inline' else 'OFF'}"


def install_package(build: str) -> None:
    run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"),
        *("--no-deps", "--no-build-isolation", "--upgrade", "--target", WORK / build / "site"),
        *(f"-Cbuild-dir={WORK / build / 'wheel'}", f"-Ccmake.define.{inline_option(build)}", ROOT),
    )


def build_loss_bench(build: str) -> None:
    directory = WORK / build / "c"
    run("cmake", "-S", ROOT, "-B", directory, "-DLOSS_BUILD_BENCH=ON", f"-D{inline_option(build)}")
    run("cmake", "--build", directory, "--target", "loss-bench", "--parallel", str(os.cpu_count()))


def peer_records(build: str, threads: int, args: argparse.Namespace) -> Iterator[Record]:
    """Runs a worker that sees only `threads` CPUs, since that is what sizes JAX's pool."""
    cpus = sorted(os.sched_getaffinity(0))[-threads:]
    if len(cpus) < threads:
        print(f"skipping the cells that need {threads} CPUs", file=sys.stderr)
        return
    environment = os.environ | {
        "PYTHONPATH": f"{WORK / build / 'site'}{os.pathsep}{ROOT / 'bench'}",
        "MALLOC_MMAP_MAX_": "0",  # with these two, glibc keeps its pages and nobody pays for faults
        "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_THREAD_TIMEOUT": "20",  # spin for 2^20 cycles, not through a rival pool's turn
        "JAX_PLATFORMS": "cpu",
        "TORCHINDUCTOR_CACHE_DIR": str(WORK / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # no compiler's process wakes during a race
    }
    job = {"build": build, "threads": threads, "quick": args.quick}
    job |= {"groups": args.group, "pattern": args.name}
    with subprocess.Popen(
        [sys.executable, "-m", "peers.worker", json.dumps(job)],
        env=environment,
        stdout=subprocess.PIPE,
        preexec_fn=partial(os.sched_setaffinity, 0, cpus),
    ) as worker:
        yield from map(json.loads, worker.stdout or ())
    if worker.returncode:
        sys.exit("the benchmark failed: see above")


def c_records(build: str, args: argparse.Namespace) -> Iterator[Record]:
    program = WORK / build / "c" / "loss-bench"
    best = json.loads(run(program, "--json", "--name", "^$"))[0]["isa"]
    for filters in [QUICK_C_RUN] if args.quick else C_RUNS[build]:
        filters = [word.format(best=best) for word in filters]
        for part in json.loads(run(program, "--json", "--name", args.name or ".", *filters)):
            yield from ({"build": build, "isa": part["isa"]} | cell for cell in part["cells"])


def machine() -> str:
    cpu = dict(re.findall(r"^(.+?): +(.+)$", run("env", "LC_ALL=C", "lscpu"), re.MULTILINE))
    family = f" (family {cpu['CPU family']}, model {cpu['Model']})" if "CPU family" in cpu else ""
    cores = f"{cpu['CPU(s)']} {'virtual ' * ('Hypervisor vendor' in cpu)}CPUs"
    return f"{cpu['Model name']}{family}, {cores}; {run('cc', '--version').splitlines()[0]}"


def measure(results: Results, args: argparse.Namespace) -> None:
    in_python = set(args.group) - {"c"}
    for build in args.build:
        if "c" in args.group:
            if not args.no_build:
                build_loss_bench(build)
            print(f"loss-bench, {build} build", file=sys.stderr)
            for record in c_records(build, args):
                results.add(record)
            results.save()
        if "core" in in_python or (in_python and build == "default"):
            if not args.no_build:
                install_package(build)
            for threads in args.threads:
                for record in peer_records(build, threads, args):
                    print(f"{speedup(record):6.2f}× {record['group']:6}", title(record), flush=True)
                    results.add(record)
                    results.save()


def main() -> None:
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="a sample of the cells, in the default build")
    add("--group", nargs="+", choices=GROUPS, default=GROUPS, help="c is loss-bench")
    add("--name", default="", help="a regular expression, for titles like 'bce float32 65536 1t'")
    add("--threads", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    add("--build", nargs="+", choices=list(C_RUNS), help="inline turns on LOSS_INLINE_EXP")
    add("--no-build", action="store_true", help="time the builds that the last run made")
    add("--json", type=Path, help="the results to merge into; default: under build-bench/")
    add("--publish", action="store_true", help="time nothing: refresh the docs and the chart")
    args = parser.parse_args()
    args.build = args.build or (["default"] if args.quick else list(C_RUNS))

    WORK.mkdir(exist_ok=True)
    results = Results(args.json or WORK / ("quick.json" if args.quick else "results.json"))
    if args.publish:
        if not (results.peers and results.c):
            sys.exit(f"{results.path} lacks the results of one benchmark: run bench/run first")
        for page in ("README.md", "docs/performance.md"):
            tables.refresh(ROOT / page, results)
        chart.draw(ROOT / "docs/performance.svg", results)
    else:
        results.machine = machine()
        measure(results, args)
        shown = [r for r in results.peers if r["group"] in args.group]
        print(f"\n{tables.peer_cells(shown, padded=True)}")
    if results.peers:
        chart.draw(results.path.with_suffix(".png"), results)
        print(f"\n{tables.summary(results.peers, padded=True)}")
    if results.c:
        print(f"\n{tables.c_summary(results.c, padded=True)}")
    print(f"\nThese are all the results in {results.path}, earlier runs included.")


if __name__ == "__main__":
    main()
