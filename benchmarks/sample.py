"""What it costs the default BayesianMetaRidge to learn from a sample of the past rows.

    python benchmarks/sample.py FOLDER [SET ...]

FOLDER holds kiba.csv.gz and orangejuice.csv.gz, as for accuracy.py. Every past row is offered. The
error is the mean squared one on held-out tasks after five rows, as in a learner's score.
"""

import argparse
import pickle
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge

N_FOLDS = 5


def real(path):
    """Yield past and held-out tasks. Each fold holds out a fifth of them."""
    table = pd.read_csv(path)
    X, y = table.drop(columns=["task", "y"]).to_numpy(float), table["y"].to_numpy(float)
    tasks = [(X[rows], y[rows]) for rows in table.groupby("task").indices.values()]
    for fold in range(N_FOLDS):
        yield [task for i, task in enumerate(tasks) if i % N_FOLDS != fold], tasks[fold::N_FOLDS]


def simulated():
    """Yield 10,000 past tasks of 100 rows: Friedman's first function, own levels and slopes."""
    random = np.random.default_rng(0)
    X = random.random((10_500, 100, 10))
    y = 10 * np.sin(np.pi * X[..., 0] * X[..., 1]) + 20 * (X[..., 2] - 0.5) ** 2
    y += (X[..., 3:5] @ random.normal([[10], [5]], 2, (len(X), 2, 1)))[..., 0]
    y += random.normal(0, 2, (len(X), 1)) + random.normal(size=y.shape)
    tasks = list(zip(X, y, strict=True))
    yield tasks[:10_000], tasks[10_000:]


def measure(past, held, size):
    """Return the error, the seconds of the fit, and the saved size in MiB."""
    start = time.process_time()
    meta = BayesianMetaRidge(max_samples=size).fit(past)
    return -meta.score(held), time.process_time() - start, len(pickle.dumps(meta.chorus_)) / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=["kiba", "orangejuice", "simulated"])
    arguments = parser.parse_args()
    for name in arguments.names:
        is_real = name != "simulated"
        sizes = [10**6, 60_000] if is_real else [10**6, 500_000, 250_000, 120_000, 60_000]
        splits = real(arguments.folder / f"{name}.csv.gz") if is_real else simulated()
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            found = np.mean([[measure(*split, size) for size in sizes] for split in splits], axis=0)
        for size, (error, seconds, saved) in zip(sizes, found, strict=True):
            print(
                f"{name}, at most {size:,} rows: error {error / found[0, 0]:.3f} of that with all, "
                f"{seconds:.0f} s, {saved:.0f} MiB",
                flush=True,
            )
