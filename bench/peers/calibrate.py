"""Finds each peer's loosest tolerance that solves each real problem, and writes tolerances.json.

    PYTHONPATH=bench OMP_NUM_THREADS=1 python -m peers.calibrate [REGULAR_EXPRESSION]

A solver is left out if it refuses the problem, never gets there, or takes several times as long as
the fastest. Each trial runs in a process of its own, so that a slow one can be stopped.
"""

import json
import multiprocessing
import re
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from .real_problems import DENSE, SPARSE, Problem

TOLERANCES = Path(__file__).with_name("tolerances.json")
SAME_OPTIMUM = 1e-6  # the objective's relative excess
SLOWEST = 5  # times the fastest peer
FIRST_GUESS = 10  # times libloss: it stands in for the fastest peer until one has got there
START = 0.3  # seconds that any trial may take
PREPARING = {"skglm": 25, "glum": 5}  # seconds, to import and to compile

Trial = tuple[float, float, float]  # the tolerance, the objective and the seconds


def _try_tolerances(problem: Problem, name: str, pipe: Any) -> None:
    warnings.simplefilter("ignore")
    try:
        make = problem.peers()[name]
        make(1e-3 if name == "skglm" else 1e9).fit(*problem.arrays)  # to compile, or to warm up
        pipe.send("ready")
        for tol in (10.0**-digits for digits in range(13)):
            estimator, start = make(tol), time.perf_counter()
            estimator.fit(*problem.arrays)
            pipe.send((tol, problem.objective(estimator), time.perf_counter() - start))
    except Exception as error:  # whatever a peer raises for what it does not take
        print(f"  {name}: {error!r:.90}")
    pipe.send(None)


def _trials(problem: Problem, name: str, patience: float, goal: float) -> list[Trial]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=_try_tolerances, args=(problem, name, theirs)
    )
    process.start()
    trials: list[Trial] = []
    if ours.poll(patience + PREPARING.get(name, 0)) and ours.recv():
        while ours.poll(patience) and (trial := ours.recv()):
            trials.append(trial)
            if trial[1] <= goal:
                break
    process.kill()
    process.join()
    return trials


def calibrate(problem: Problem) -> dict[str, float]:
    import libloss.sklearn

    start = time.perf_counter()
    optimum = problem.objective(problem.estimator(libloss.sklearn).fit(*problem.arrays))
    guess = FIRST_GUESS * (time.perf_counter() - start)
    goal = optimum * (1 + SAME_OPTIMUM)
    solved: dict[str, Trial] = {}
    for name in problem.peers():
        fastest = min((trial[2] for trial in solved.values()), default=guess)
        trials = _trials(problem, name, SLOWEST * fastest + START, goal)
        assert all(not trial[1] < optimum * (1 - SAME_OPTIMUM / 10) for trial in trials), name
        if trials and trials[-1][1] <= goal:
            solved[name] = trials[-1]
    print(problem.name, {name: f"{1e3 * trial[2]:.3g} ms" for name, trial in solved.items()})
    fastest = min(trial[2] for trial in solved.values())
    return {name: trial[0] for name, trial in solved.items() if trial[2] < SLOWEST * fastest}


if __name__ == "__main__":
    known = json.loads(TOLERANCES.read_text()) if TOLERANCES.exists() else {}
    for each in DENSE + SPARSE:
        if re.search(sys.argv[1] if sys.argv[1:] else "", each.name):
            known[each.name] = calibrate(each)
            lines = (f"{json.dumps(name)}: {json.dumps(peers)}" for name, peers in known.items())
            TOLERANCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
