"""Time and memory as tables grow: updates, large fits on one machine, and Dask."""

import pickle
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context

from benchmarks import forecasts
from benchmarks.costs import MIB, fastest, fresh, resident_peak, timed, traced_peak
from benchmarks.data import split
from benchmarks.report import markdown, table
from benchmarks.scoring import adapted
from benchmarks.speed import stores, whole_table
from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor

ROWS_PER_FILE = 500_000


@table
def updates(options):
    """The time of a one-row update, the memory of a tall task, and the size of a saved model."""
    past, later = stores(options)
    model, found = whole_table(*split(past)), {}
    noise = np.random.default_rng(0).normal(0, 0.1, 25 * len(past))
    taller = pd.concat(25 * [past]).assign(y=lambda rows: rows["y"] + noise)
    more = taller.assign(task=taller["task"] + 10**6 * (np.arange(len(taller)) // len(past)))
    news = [split(later[i : i + 1]) for i in range(100)]
    for name, rows in [
        ("those 40,000 rows", past),
        ("1,000,000 rows in 25 times as many tasks", more),
        ("1,000,000 rows in tasks 25 times as tall", taller),
    ]:
        held = adapted(model.meta_, rows)
        (seconds,) = fastest(lambda held=held: [held.partial_fit(*new) for new in news], repeats=2)
        found[f"a one-row `partial_fit`, holding {name}"] = f"{1000 * seconds / len(news):.1f} ms"
    rows = past.sample(500_000, replace=True, random_state=0).assign(task=0)
    tall, (X, y) = adapted(model.meta_, past), split(rows)
    for name, work in [
        ("adapting to one task of 500,000 rows (57 MiB)", lambda: tall.fit(X, y)),
        ("predicting all its rows", lambda: tall.predict(X)),
    ]:
        found[f"peak traced memory of {name}"] = f"{traced_peak(work):.0f} MiB"
    for name, each in [
        ("the learner alone", model.meta_),
        ("the model", model),
        ("`without_rows()`", model.without_rows()),
        ("`without_rows(spreads=True)`", model.without_rows(spreads=True)),
    ]:
        found[f"pickled size of {name}"] = f"{len(pickle.dumps(each)) / MIB:.1f} MiB"
    return markdown("work", {name: {"cost": cost} for name, cost in found.items()})


# Each of these makes its data, and returns the work to measure.
def long_table(n_tasks, width=10, is_sparse=False, **settings):
    random = np.random.default_rng(0)
    X = random.standard_normal((10 * n_tasks, 1 if is_sparse else width))
    y, ids = X[:, 0] + random.standard_normal(len(X)), random.permutation(len(X)) // 10
    if is_sparse:
        X = sparse.random_array((len(y), width), density=3e-4, format="csr", random_state=random)
    return lambda: MetaRidge(**settings).fit(X, y, ids).make_regressor().fit(X[:5], y[:5])


def with_levels(n_rows, n_levels):
    random = np.random.default_rng(0)
    level, X = random.integers(n_levels, size=n_rows), random.normal(size=(n_rows, 3))
    task = np.arange(n_rows) // 20
    y = X.sum(axis=1) + random.normal(size=n_levels)[level] + random.normal(size=n_rows)
    X = pd.DataFrame(X, columns=list("abc")).mask(random.random(X.shape) < 0.05)
    X = X.assign(task=task, product=pd.Series(level).map("p{}".format))
    y += random.normal(size=n_rows // 20)[task]
    return lambda: TaskRegressor(BayesianMetaRidge(task="task")).fit(X, y).predict(X)


def monthly(n_series, length):
    random, months = np.random.default_rng(0), np.arange(length)[:, None]
    logs = 0.02 * random.normal(size=(length, n_series)).cumsum(axis=0) + np.sin(months) / 4
    index = pd.date_range("1940", periods=length, freq="MS", name="time")
    wide = pd.DataFrame(np.exp(logs + random.normal(size=n_series)), index)
    return partial(forecasts.ours, wide.rename_axis(columns="task"), 12, 12)


LARGE = {
    "`MetaRidge`, 100,000 tasks of 10 rows and 10 columns (76 MiB)": partial(long_table, 100_000),
    "the same, 1,000,000 tasks (763 MiB)": partial(long_table, 1_000_000),
    "RBF kernel on 64 landmarks, 10,000 tasks": partial(
        long_table, 10_000, kernel="rbf", n_components=64
    ),
    "the same, 100,000 tasks": partial(long_table, 100_000, kernel="rbf", n_components=64),
    "exact RBF kernel, 15,000 rows (1.7 GiB as one matrix)": partial(
        long_table, 1500, 5, kernel="rbf", n_components=None
    ),
    "sparse, 20,000 rows and 100,000 columns (15 GiB if dense)": partial(
        long_table, 2000, 100_000, True
    ),
    "the default learner, 40,000 rows, a category of 1,000 levels": partial(
        with_levels, 40_000, 1000
    ),
    "the same, 400,000 rows": partial(with_levels, 400_000, 1000),
    "the same, 400,000 rows and 100,000 levels": partial(with_levels, 400_000, 100_000),
    "a forecast of 90 monthly series of 100 rows": partial(monthly, 90, 100),
    "the same, 900 series": partial(monthly, 900, 100),
    "the same, 90 series of 1,000 rows": partial(monthly, 90, 1000),
}


def cost(make):
    work = make()
    before = resident_peak(reset=True)
    with config_context(working_memory=512):
        return {"seconds": timed(work)[0], "extra memory": resident_peak() - before}


@table
def scale(options):
    """Time and memory of large fits on one thread. --sets takes the labels of the table's lines."""
    found = {name: fresh(cost, LARGE[name]) for name in options.pick(LARGE)}
    return markdown("work", found, "{:.1f}", {"extra memory": "{:,.0f} MiB"})


def write(folder, n_rows):
    """Slopes are N(1, 0.5^2), levels N(0, 1), and the noise N(0, 1)."""
    random = np.random.default_rng(0)
    effects = random.normal([0] + 5 * [1], [1] + 5 * [0.5], (n_rows // 20, 6))
    for index in range(n_rows // ROWS_PER_FILE):
        X = random.standard_normal((ROWS_PER_FILE, 5))
        ids = random.integers(len(effects), size=len(X))
        y = effects[ids, 0] + np.sum(effects[ids, 1:] * X, axis=1) + random.standard_normal(len(X))
        rows = pd.DataFrame(X).add_prefix("x").assign(task=ids, y=y)
        rows.to_parquet(Path(folder) / f"{index}.parquet")


def on_cluster(n_rows):
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    mixed = BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0, task="task")
    settings, found = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "2GiB"}, {}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(host="127.0.0.1", dashboard_address=None, **settings) as cluster,
        Client(cluster) as client,
    ):
        write(folder, n_rows)
        for name, meta in {
            "linear `BayesianMetaRidge`": mixed,
            "`MetaRidge`": MetaRidge(task="task"),
        }.items():
            before = client.run(time.process_time)
            seconds, peak = timed(traced_peak, partial(meta.fit, dd.read_parquet(folder), "y"))
            after = client.run(time.process_time)
            assert before.keys() == after.keys(), "A worker ran out of memory."
            work = sum(after.values()) - sum(before.values())
            found[f"{name}, {n_rows:,} rows"] = {
                "seconds": seconds,
                "workers' processor seconds for a million rows": f"{1e6 * work / n_rows:.1f}",
                "the client's peak traced memory": f"{peak:.0f} MiB",
            }
    return found


@table
def dask(options):
    """Fits to Parquet files on two local workers. --trials sets the number of files."""
    found = {}
    for n_files in [options.trials] if options.trials else [4, 40]:
        found |= on_cluster(n_files * ROWS_PER_FILE)
    return markdown("fit", found, "{:.0f}")
