"""Times the chosen cells, merges them into the results, and reports, checks or publishes those."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import c, environment, pages
from .environment import ROOT, WORK, run
from .results import Results, check
from .sections import Record, benchmarks, load, title


def build_here() -> Path:
    build = WORK / "build"
    options = ("BUILD_BENCH=ON", "BUILD_PYTHON=ON", "BUILD_TESTS=OFF", "BUILD_EXAMPLES=OFF")
    python = f"-DPython_EXECUTABLE={sys.executable}"
    run("cmake", "-S", ROOT, "-B", build, python, *(f"-DLOSS_{o}" for o in options))
    run("cmake", "--build", build, "--parallel", str(os.cpu_count()))
    return build


def worker_records(args: argparse.Namespace, threads: int, held: bool) -> Iterator[Record]:
    """Runs a worker that sees only `threads` CPUs, since that is what sizes JAX's pool."""
    cpus = sorted(os.sched_getaffinity(0))[-threads:]
    if len(cpus) < threads:
        print(f"skipping the cells that need {threads} CPUs", file=sys.stderr)
        return
    job = {"only": args.only, "pattern": args.name, "threads": threads, "held": held}
    job |= {"quick": args.quick, "warm": args.warm, "done": str(args.json) * args.resume}
    with subprocess.Popen(
        [sys.executable, "-m", "peers.worker", json.dumps(job)],
        env=environment.for_worker(args.build, args.cache, threads, held),
        stdout=subprocess.PIPE,
        preexec_fn=partial(os.sched_setaffinity, 0, cpus),
    ) as worker:
        yield from (Record(**json.loads(line)) for line in worker.stdout or ())
    args.failed |= worker.returncode != 0


def measure(results: Results, args: argparse.Namespace) -> None:
    results.machine, results.versions = environment.machine(), environment.versions()
    start = time.monotonic()
    if "c" in args.only and not args.warm:
        for records in c.measure(args.build, args.also, args.release, args.name, args.quick):
            results.add(records)
            results.save()
            print(f"{time.monotonic() - start:4.0f} s  {len(records)} cells in C", flush=True)
    for isa in args.isa if set(args.only) - {"c"} else ():
        for threads in args.threads:
            for r in worker_records(args, threads, isa == "avx2"):
                results.add([r])
                results.save()
                line = f"{r.speedup:6.2f}× {r.fastest_peer:14} {r.section} {title(r)} {r.isa}"
                print(f"{time.monotonic() - start:4.0f} s {line}", flush=True)


def parse() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    add = parser.add_argument_group("what to time").add_argument
    add("--quick", action="store_true", help="a sample of the cells")
    add("--only", nargs="+", choices=benchmarks(), default=benchmarks(), help="c is loss-bench")
    add("--name", default="", help="a regular expression, as for 'core mse float32 65536 1t'")
    add("--resume", action="store_true", help="skip the Python cells that the results have")
    add("--seed", type=int, default=1, help="of the sweep's draws")
    add("--threads", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    add("--isa", nargs="+", choices=["best", "avx2"], help="in Python; default: both on AVX-512")
    add = parser.add_argument_group("with what").add_argument
    add("--build", type=path, help="a finished build with LOSS_BUILD_BENCH and LOSS_BUILD_PYTHON")
    add(
        "--also",
        nargs=2,
        action="append",
        default=[],
        metavar=("LABEL", "LIBRARY"),
        help="another build's libloss.so, to time beside this one on a few cells in C",
    )
    add("--release", type=path, help="libloss.so of release 1.0, to time beside this one in C")
    add("--cache", type=path, default=WORK / "compiled", help="where torch.compile's code is kept")
    add("--json", type=path, help="the results to merge into; default: under build-bench/")
    add = parser.add_argument_group("in place of timing").add_argument
    add("--warm", action="store_true", help="compile the peers, and compare their outputs")
    add("--check", action="store_true", help="judge the results against the targets")
    add("--worst", type=int, metavar="N", help="show the sweep's distribution and its worst draws")
    add("--publish", action="store_true", help="rewrite the pages and the chart from the results")
    args = parser.parse_args()
    args.isa = args.isa or ["best"] + ["avx2"] * (environment.has_avx512() and not args.quick)
    args.json = args.json or WORK / ("quick.json" if args.quick else "results.json")
    args.failed = False
    return args


def main() -> None:
    args = parse()
    os.environ["SWEEP_SEED"] = str(args.seed)
    WORK.mkdir(exist_ok=True)
    args.build = args.build or build_here()
    sys.path.insert(0, str(args.build / "python"))
    results = Results(args.json)
    if not (args.check or args.publish or args.worst):
        measure(results, args)
        if args.failed:
            sys.exit(f"Some cells failed: see above. The others are in {results.path}.")
        if not args.warm:
            print(f"The results are in {results.path}. --check and --publish report on them.")
    elif not results.records:
        sys.exit(f"{results.path} has no results: run bench/run first")
    if args.worst:
        print(pages.sweep_report(results, args.worst))
    if args.publish:
        pages.publish(load(benchmarks()), results)
    if args.check:
        args.failed |= not check(load(args.only), results.records)
    sys.exit(args.failed)


if __name__ == "__main__":
    main()
