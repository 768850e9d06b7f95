"""A fit's wall time with BLAS's default threads, over its time on one thread.

    python benchmarks/threads.py [REPEATS]

Each fit runs in a process of its own, alone and then beside another that does the same. The two
settings take turns, so that a busy host slows both.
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
    """Fit whenever a line arrives, and print the time."""
    X, y = datasets.load_chem97(return_X_y=True)
    for _ in sys.stdin:
        start, n_fits = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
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
    seconds([process])  # The first fit also imports and warms up.
    return process


def seconds(processes):
    for process in processes:
        print(file=process.stdin, flush=True)
    return np.mean([float(process.stdout.readline()) for process in processes])


def main(repeats):
    print("| fit | alone | beside another |\n|---|--:|--:|")
    for name in FITS:
        with ExitStack() as stack:
            default, one = ([worker(stack, name, each) for _ in range(2)] for each in (False, True))
            alone, beside = (
                np.median([seconds(default[:n]) / seconds(one[:n]) for _ in range(repeats)])
                for n in (1, 2)
            )
        print(f"| {name} | {alone:.2f} | {beside:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--fit"]:
        fit_on_request(sys.argv[2])
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
