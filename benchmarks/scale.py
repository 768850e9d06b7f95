"""Growth of time and memory with the data, what approximation costs, and the Dask client's memory.

    python benchmarks/scale.py [--data FOLDER] [NAME ...]

FOLDER holds the sets of accuracy.py, for the cost of the Nystroem approximation.
"""

import argparse
import multiprocessing
import resource
import tempfile
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import read_tasks
from scipy import sparse, stats
from sklearn import config_context
from speed import timed
from threadpoolctl import threadpool_limits

from sklearn_meta import MetaRidge

MIB = 2**20


def peak(work):
    tracemalloc.start()
    work()
    result = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result


def table(n_tasks, size=10, width=10):
    """Return a shuffled long table."""
    random = np.random.default_rng(0)
    X = random.standard_normal((n_tasks * size, width))
    return X, X[:, 0] + random.standard_normal(len(X)), random.permutation(len(X)) // size


def linear(_):
    for form in ["list", "shuffled table"]:
        seconds, memory = [], []
        for n_tasks in [100_000, 1_000_000]:
            X, y, _ = data = table(n_tasks)
            if form == "list":
                data = (list(zip(X.reshape(-1, 10, 10), y.reshape(-1, 10), strict=True)),)
            seconds.append(timed(lambda data=data: MetaRidge().fit(*data), 2)[0])
            memory.append(peak(lambda data=data: MetaRidge().fit(*data)) / (X.nbytes + y.nbytes))
        print(
            f"{form}, 100,000 to 1,000,000 tasks: {seconds[0]:.1f} to {seconds[1]:.1f} s "
            f"({seconds[1] / seconds[0]:.1f}x); extra memory {memory[0]:.0%} to {memory[1]:.0%}"
        )


def kernel(_):
    fits, predictions = [], []
    for n_tasks in [10_000, 100_000]:
        X, y, _ = data = table(n_tasks)
        seconds, meta = timed(
            lambda data=data: MetaRidge(kernel="rbf", n_components=64).fit(*data), 2
        )
        regressor = meta.make_regressor().fit(X[:5], y[:5])
        fits.append(seconds)
        predictions.append(timed(lambda model=regressor, X=X: model.predict(X[:50_000]), 20)[0])
    print(
        f"RBF, ten times the tasks: fit {fits[1] / fits[0]:.1f}x, "
        f"predict {predictions[1] / predictions[0]:.1f}x"
    )


def approximation(data):
    sizes, ratios = ["auto", 64, 256], []
    for path in sorted(data.glob("*.csv.gz")) if data else []:
        tasks = [(X[:30], y[:30]) for X, y in read_tasks(path)[:195]]
        past, new = tasks[: 2 * len(tasks) // 3], tasks[2 * len(tasks) // 3 :]
        exact, *others = (
            MetaRidge(kernel="rbf", n_components=size).fit(past).score(new)
            for size in [None, *sizes]
        )
        ratios.append(np.array(others) / exact)
    for size, column in zip(sizes, np.transpose(ratios), strict=False):
        print(
            f"{size} landmarks, error over the exact kernel's: geometric mean "
            f"{stats.gmean(column):.3f}, from {column.min():.2f} to {column.max():.2f}"
        )


def _fit_under_cap(name):
    """Run in a process of its own, whose address space may grow by 600 MiB."""
    if name == "exact RBF, 15,000 rows (1.7 GiB as one matrix)":
        meta, data = MetaRidge(kernel="rbf", n_components=None), table(1500, width=5)
    else:
        _, y, ids = table(2000, width=1)
        X = sparse.random_array(
            (len(y), 100_000), density=3e-4, format="csr", random_state=np.random.default_rng(0)
        )
        meta, data = MetaRidge(), (X, y, ids)
    with threadpool_limits(1), config_context(working_memory=512):
        MetaRidge(kernel="rbf").fit(*table(100))  # BLAS reserves its buffers on first use.
        cap = (
            int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
            + 600 * MIB
        )
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        seconds, _ = timed(
            lambda: meta.fit(*data).make_regressor().fit(data[0][:5], data[1][:5]), 1
        )
    return f"{name}: {seconds:.0f} s under a cap of 600 MiB"


def capped(_):
    for name in [
        "exact RBF, 15,000 rows (1.7 GiB as one matrix)",
        "sparse, 20,000 x 100,000 (15 GiB dense)",
    ]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(_fit_under_cap, name).result())


def dask(_):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster):
        for n_tasks in [1000, 50_000, 500_000]:
            X, y, ids = table(n_tasks)
            frame = pd.DataFrame(X).add_prefix("x").assign(task=ids, y=y)
            with tempfile.TemporaryDirectory() as folder:
                for index in range(8):
                    frame[index::8].to_parquet(Path(folder) / f"{index}.parquet")
                used = peak(
                    lambda folder=folder: MetaRidge(task="task").fit(dd.read_parquet(folder), "y")
                )
            if n_tasks > 1000:  # The first run pays for imports.
                print(
                    f"Dask, {X.nbytes / MIB:.0f} MiB of features: client peak {used / MIB:.1f} MiB"
                )


if __name__ == "__main__":
    cases = {case.__name__: case for case in [linear, kernel, approximation, capped, dask]}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(cases))
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1):
        for name in arguments.names:
            cases[name](arguments.data)
