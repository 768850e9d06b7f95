"""Wall time and memory, and fresh processes to measure them in. Resident memory needs Linux."""

import multiprocessing
import os
import re
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

MIB = 2**20
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ["OMP", "OPENBLAS", "MKL", "RAYON"]}


def timed(work, *arguments):
    """Return the seconds of one call, and its result."""
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def fastest(*works, repeats=3):
    """Return the least seconds of each work. They take turns, so a busy host slows them all."""
    turns = [[timed(work)[0] for work in works] for _ in range(repeats)]
    return [min(each) for each in zip(*turns, strict=True)]


def traced_peak(work):
    """Return the most MiB that Python and NumPy held at once for the work."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / MIB
    finally:
        tracemalloc.stop()


def resident_peak(reset=False):
    """Return the most MiB that this process has held, or with `reset` start again from now."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _quiet():
    """Keep warnings and the peers' messages out of the printed table."""
    warnings.simplefilter("ignore")
    sys.stdout = sys.stderr


def fresh(work, *arguments, threads=1):
    """Run the work in a new process, on one thread or with `threads=None` on default threads."""
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    context = multiprocessing.get_context("spawn")
    with (
        patch.dict(os.environ, env | (ONE_THREAD if threads else {}), clear=True),
        ProcessPoolExecutor(1, context, _quiet) as pool,
    ):
        return pool.submit(work, *arguments).result()
