"""Ways to run the code under test."""

import contextlib
import multiprocessing
import os
import runpy
import subprocess
import sys
import tracemalloc
from pathlib import Path

ROOT = Path(__file__).parents[2]


def traced(function):
    """Its result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run(*command, cwd=None, timeout=300, **environment):
    """What it prints."""
    options = {"cwd": cwd, "env": os.environ | environment, "timeout": timeout}
    return subprocess.check_output(command, text=True, **options)


def run_program(source, **options):
    return run(sys.executable, "-c", source, **options)


def with_pytorch_loaded():
    """A context whose processes are forked from one that has made the slow imports. libloss is not
    among them, so each process still has to import what it uses of it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "transformers.trainer"])
    return context


def _run_as_main(path, output):
    sys.argv = [str(path)]
    with open(output, "w") as file, contextlib.redirect_stdout(file):
        runpy.run_path(str(path), run_name="__main__")


def run_with_pytorch_loaded(path, output):
    """What the program prints, which passes through the file `output`."""
    process = with_pytorch_loaded().Process(target=_run_as_main, args=(path, output))
    process.start()
    process.join(timeout=300)
    process.kill()
    assert process.exitcode == 0
    return output.read_text()
