"""A fit's wall time with BLAS's default threads, over its time on one thread.

    python benchmarks/threads.py [REPEATS]

Each fit runs in a process of its own, alone and then beside another process that repeats it.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    TaskRegressor,
    datasets,
)

FITS = {
    "default": BayesianMetaRidge(task="school"),
    "linear": BayesianMetaRidge(task="school", kernel="linear", mean="linear"),
    "table": TaskRegressor(BayesianMetaRidge(task="school")),
    "rbf": MetaRidge(task="school", kernel="rbf"),
    "search": MetaRidgeCV(task="school"),
    "certified": CertifiedLearner(BayesianMetaRidge(task="school", target_range=(0, 10))),
}


def fit_on_request(name):
    """Fit whenever a line arrives, and print the time. The word "busy" means without end."""
    X, y = datasets.load_chem97(return_X_y=True)
    for line in sys.stdin:
        start, n_fits = time.perf_counter(), 0
        while time.perf_counter() - start < 0.5 or line == "busy\n":
            FITS[name].fit(X, y)
            n_fits += 1
        print((time.perf_counter() - start) / n_fits, flush=True)


def worker(stack, name, one_thread):
    env = {key: value for key, value in os.environ.items() if not key.endswith("_NUM_THREADS")}
    env |= {"OMP_NUM_THREADS": "1"} if one_thread else {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, __file__, "--fit", name], env=env, **pipes)
    stack.enter_context(process)
    stack.callback(process.kill)
    seconds(process)  # The first fit also imports and warms up.
    return process


def seconds(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def median_time(name, one_thread, beside, repeats):
    with ExitStack() as stack:
        timed = worker(stack, name, one_thread)
        if beside:
            print("busy", file=worker(stack, name, one_thread).stdin, flush=True)
        return np.median([seconds(timed) for _ in range(repeats)])


def main(repeats):
    print("| fit | alone | beside another |\n|---|---|---|")
    for name in FITS:
        ratios = [
            median_time(name, False, beside, repeats) / median_time(name, True, beside, repeats)
            for beside in (False, True)
        ]
        print(f"| {name} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit_on_request(sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
