"""Ways to run the code under test."""

import subprocess
import sys
import tracemalloc


def traced(function):
    """Its result, and the most bytes that it held."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_program(source):
    subprocess.run([sys.executable, "-c", source], check=True)
