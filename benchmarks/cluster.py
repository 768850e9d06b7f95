"""The linear mixed model on a Parquet table, on a local cluster with 2 GiB for each worker.

    python benchmarks/cluster.py [MILLIONS ...]

Tasks have 20 rows and 5 features, and their rows are scattered over all files. The client's peak is
that of its Python allocations, the scheduler's included.
"""

import argparse
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scale import MIB, peak

from sklearn_meta import BayesianMetaRidge

SIZE, WIDTH, ROWS_PER_FILE = 20, 5, 500_000


def write(folder, n_rows):
    """Slopes are N(1, 0.5^2), levels N(0, 1), and the noise N(0, 1)."""
    random = np.random.default_rng(0)
    effects = random.normal([0] + WIDTH * [1], [1] + WIDTH * [0.5], (n_rows // SIZE, 1 + WIDTH))
    for index in range(n_rows // ROWS_PER_FILE):
        X = random.standard_normal((ROWS_PER_FILE, WIDTH))
        ids = random.integers(len(effects), size=len(X))
        y = effects[ids, 0] + np.sum(effects[ids, 1:] * X, axis=1) + random.standard_normal(len(X))
        table = pd.DataFrame(X).add_prefix("x").assign(task=ids, y=y)
        table.to_parquet(Path(folder) / f"{index}.parquet")


def measure(n_rows):
    meta = BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0, task="task")
    settings = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GiB"}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as cluster,
        Client(cluster) as client,
    ):
        write(folder, n_rows)
        before, start = client.run(time.process_time), time.perf_counter()
        used = peak(lambda: meta.fit(dd.read_parquet(folder), "y"))
        wall, after = time.perf_counter() - start, client.run(time.process_time)
    assert before.keys() == after.keys(), "A worker ran out of memory."
    seconds = sum(after.values()) - sum(before.values())
    print(
        f"{n_rows:,} rows: {wall:.0f} s, {seconds:.0f} s of the workers' processors "
        f"({1e6 * seconds / n_rows:.1f} for each million), {meta.n_iter_} iterations, client peak "
        f"{used / MIB:.0f} MiB; slopes within {np.abs(meta.coef_ - 1).max():.4f} of the truth",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("millions", nargs="*", type=int, default=[2, 5, 20])
    for millions in parser.parse_args().millions:
        measure(millions * 10**6)
