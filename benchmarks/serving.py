"""Predicting and updating beside LightGBM, in one run on one thread; and the memory that takes.

    python benchmarks/serving.py FOLDER [NAME ...]

FOLDER holds orangejuice.csv.gz, with the columns task, y, then numeric features. The model is the
default TaskRegressor on 500 of its tasks, with 80 rows each. LightGBM has the task as a category.
"""

import argparse
import pickle
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scale import MIB, peak
from sklearn.frozen import FrozenEstimator
from speed import timed
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, TaskRegressor

N_TASKS, N_ROWS = 500, 80


@cache
def fitted(folder):
    """Return the model, the table that it was fitted on, and each task's next row."""
    table = pd.read_csv(folder / "orangejuice.csv.gz")
    sizes = table["task"].value_counts(sort=False)
    tasks = table[table["task"].isin(sizes.index[sizes > N_ROWS][:N_TASKS])].groupby("task")
    past, later = tasks.head(N_ROWS), tasks.nth(N_ROWS)
    return TaskRegressor(BayesianMetaRidge(task="task")).fit(*split(past)), past, later


def split(table):
    return table.drop(columns="y"), table["y"]


def each_call(work, tables, repeats):
    """Return the milliseconds for one table."""
    return 1000 * timed(lambda: list(map(work, tables)), repeats)[0] / len(tables)


def predict(folder):
    model, past, later = fitted(folder)
    trees = LGBMRegressor(n_estimators=300, n_jobs=1, verbose=-1)
    trees.fit(*split(past), categorical_feature=["task"])
    X = split(later)[0]
    for name, tables in [
        (f"one row for each of {N_TASKS} tasks", 20 * [X]),
        ("one row", [X[i : i + 1] for i in range(N_TASKS)]),
    ]:
        ours, peer = (each_call(work, tables, 7) for work in [model.predict, trees.predict])
        intervals = each_call(model.predict_interval, tables[:20], 3)
        print(
            f"{name}: {ours:.2f} ms, {ours / peer:.2f} times LightGBM's time; intervals "
            f"{intervals:.1f} ms, {intervals / peer:.1f} times"
        )


def update(folder):
    model, past, later = fitted(folder)
    noise = np.random.default_rng(0).normal(0, 0.1, 25 * len(past))
    taller = pd.concat(25 * [past]).assign(y=lambda table: table["y"] + noise)
    more = taller.assign(task=taller["task"] + 10**6 * (np.arange(len(taller)) // len(past)))
    rows, seconds = [split(later[i : i + 1]) for i in range(100)], {}
    for name, table in [("base", past), ("more tasks", more), ("taller tasks", taller)]:
        held = TaskRegressor(FrozenEstimator(model.meta_)).fit(*split(table))
        seconds[name] = timed(lambda held=held: [held.partial_fit(*row) for row in rows], 2)[0]
    base = seconds.pop("base")
    print(f"a one-row partial_fit, holding {len(past):,} rows: {1000 * base / len(rows):.1f} ms")
    for name, each in seconds.items():
        print(f"    holding {len(more):,} in {name}: {each / base:.2f} times that")


def memory(folder):
    model, past, _ = fitted(folder)
    for n_rows in [50_000, 500_000]:
        X, y = split(past.sample(n_rows, replace=True, random_state=0).assign(task=0))
        tall = TaskRegressor(FrozenEstimator(model.meta_))
        fitting = peak(lambda tall=tall, X=X, y=y: tall.fit(X, y)) / MIB
        asking = peak(lambda tall=tall, X=X: tall.predict(X[:10], return_std=True)) / MIB
        many = peak(lambda tall=tall, X=X: tall.predict(X)) / MIB
        print(
            f"one task of {n_rows:,} rows ({X.size * 8 / MIB:.0f} MiB): fit {fitting:.0f} MiB, "
            f"intervals of 10 rows {asking:.0f} MiB, predict all {many:.0f} MiB"
        )
    forms = [model.meta_, model, model.without_rows(), model.without_rows(spreads=True)]
    sizes = ", ".join(f"{len(pickle.dumps(each)) / MIB:.1f}" for each in forms)
    print(f"saved learner, model, without rows, and that with intervals: {sizes} MiB")


if __name__ == "__main__":
    cases = {case.__name__: case for case in [predict, update, memory]}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(cases))
    arguments = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in arguments.names:
            cases[name](arguments.folder)
