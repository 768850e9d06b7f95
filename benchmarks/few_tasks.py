"""Certificates and intervals with no tasks set aside.

    python benchmarks/few_tasks.py [--data FOLDER] [NAME ...]

FOLDER holds SET.csv.gz, with the columns task, y, then features, for the intervals.
"""

import argparse
import time
import warnings
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from threadpoolctl import threadpool_limits

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    TaskRegressor,
    certify,
    datasets,
)
from sklearn_meta._evaluation import stages

SHOTS = 5
# The cuts, and the fewest tasks in the first stage.
SCHEDULES = [
    ((0.5,), 8),
    ((0.1, 0.4), 8),
    ((0.04, 0.12, 0.3, 0.6), 8),
    ((0.04, 0.12, 0.25, 0.45, 0.7), 4),
    ((0.04, 0.12, 0.25, 0.45, 0.7), 8),
    ((0.04, 0.12, 0.25, 0.45, 0.7), 16),
    ((0.12, 0.25, 0.45, 0.7), 8),
    ((0.02, 0.05, 0.1, 0.17, 0.25, 0.35, 0.46, 0.6, 0.78), 8),
]


def processor_time(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def cuts(_):
    """Simulated worlds. The bound and the risk are over the risk of a plain fit on all tasks."""
    makers = [
        getattr(datasets, f"make_{n}_environment") for n in ("linear", "low_rank", "nonlinear")
    ]
    rows = []
    for make, learner, n_tasks, seed in product(
        makers, [BayesianMetaRidge, MetaRidgeCV], [30, 60, 200, 1000], range(2)
    ):
        world = make(random_state=seed)
        tasks, meta = world.sample(n_tasks, (8, 25)), learner(target_range=world.target_range)
        plain, seconds = processor_time(clone(meta).fit, tasks)
        risk = world.risk(plain, n_tasks=1000)
        for shares, least in SCHEDULES:
            with patch.object(stages, "CUTS", shares):
                fitted, took = processor_time(CertifiedLearner(meta, min_tasks=least).fit, tasks)
            rows.append(
                {
                    "schedule": f"{shares}, {least}",
                    "tasks": n_tasks,
                    "bound": fitted.certificate_.bound / risk,
                    "risk": world.risk(fitted, n_tasks=1000) / risk,
                    "time": took / seconds,
                }
            )
    table = pd.DataFrame(rows).pivot_table(index="schedule", columns="tasks", aggfunc=gmean)
    print(table.to_string(float_format="{:.3f}".format))


def chem97(_):
    """Schools of more than five pupils. Errors are on other schools, where any are left."""
    data = datasets.load_chem97()
    schools = [task for task in data.tasks if len(task[1]) > SHOTS]
    meta, rows = BayesianMetaRidge(target_range=data.target_range), []
    for n_tasks, n_repeats in [(60, 20), (200, 20), (1000, 5), (len(schools), 5)]:
        for seed in range(n_repeats):
            order = np.random.default_rng(seed).permutation(len(schools))
            own, others = ([schools[i] for i in part] for part in np.split(order, [n_tasks]))
            staged, seconds = processor_time(CertifiedLearner(meta).fit, own)
            plain, plain_seconds = processor_time(clone(meta).fit, own)
            half = clone(meta).fit(own[: n_tasks // 2])
            bound, halved = staged.certificate_.bound, certify(half, own[n_tasks // 2 :]).bound
            row = {
                "schools": n_tasks,
                "bound": bound,
                "half split": halved,
                "ratio": bound / halved,
            }
            row["over observed"] = bound / staged.certificate_.estimate
            row["time"] = seconds / plain_seconds
            for name, each in {"error": staged, "plain": plain, "half": half}.items():
                row[name] = -each.score(others) if others else np.nan
            rows.append(row)
    table = pd.DataFrame(rows).groupby("schools")
    print(table.mean().to_string(float_format="{:.3f}".format))
    print(table[["ratio", "over observed"]].max().add_prefix("worst ").to_string())


def coverage_after_five_rows(meta, X, y):
    is_asked = X.groupby("task").cumcount() >= SHOTS
    model = TaskRegressor(FrozenEstimator(meta)).fit(X[~is_asked], y[~is_asked])
    covered = y[is_asked].between(*model.predict_interval(X[is_asked]).T)
    return covered.groupby(X["task"]).mean().mean()


def intervals(folder):
    """Cross-fitted 90% intervals on new tasks, in five splits that leave at least five of those."""
    rows = []
    for path, seed in product(sorted(folder.glob("*.csv.gz")), range(5)):
        table = pd.read_csv(path).sample(frac=1, random_state=seed).groupby("task").head(150)
        table = table[table.groupby("task")["y"].transform("size") > SHOTS]
        X, y = table.drop(columns="y"), table["y"]
        ids = np.random.default_rng(seed).permutation(np.unique(X["task"]))
        for n_past in {min(count, len(ids) - 5) for count in (30, 100)}:
            past, new = X["task"].isin(ids[:n_past]), X["task"].isin(ids[n_past : n_past + 300])
            row = {"set": path.name.split(".")[0], "past": n_past}
            for meta in [BayesianMetaRidge, MetaRidge, MetaRidgeCV]:
                fitted = meta(task="task").fit(X[past], y[past]).calibrate(X[past], y[past], cv=5)
                row[meta.__name__] = coverage_after_five_rows(fitted, X[new], y[new])
            rows.append(row)
    table = pd.DataFrame(rows).groupby(["set", "past"]).mean()
    for each in (table, table.groupby("set").first().mean(), table.groupby("set").last().mean()):
        print(each.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in arguments.names or ["cuts", "chem97"] + ["intervals"] * bool(arguments.data):
            print(f"{name}: {globals()[name].__doc__}")
            globals()[name](arguments.data)
