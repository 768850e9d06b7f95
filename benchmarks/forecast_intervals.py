"""How often 90% intervals cover later rows, within the past tasks' times and beyond them.

    python benchmarks/forecast_intervals.py FOLDER

FOLDER holds the panels of first_rows.py. New tasks give their first five rows, in three folds; for
calibrated intervals, a third of the past tasks calibrate. The backtest fits a TaskRegressor up to
each of three times, and predicts the known tasks over the next eighth of all times.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from first_rows import folds_of, report
from joblib import Parallel, delayed
from sklearn.frozen import FrozenEstimator

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta.model_selection import CalendarSplit


def split(table, tasks):
    rows = table.iloc[np.concatenate(tasks)]
    return rows.drop(columns="y"), rows["y"]


def covered(model, X, y):
    """Return the share of each task's rows inside their intervals."""
    return y.between(*model.predict_interval(X).T).groupby(X["task"]).mean()


def new_tasks(table, calibrate):
    shares = []
    for past, held in folds_of(table):
        meta = BayesianMetaRidge(task="task", time="time")
        if calibrate:
            meta.fit(*split(table, past[1::3] + past[2::3])).calibrate(*split(table, past[::3]))
        else:
            meta.fit(*split(table, past))
        model = TaskRegressor(FrozenEstimator(meta)).fit(*split(table, [rows[:5] for rows in held]))
        shares.append(covered(model, *split(table, [rows[5:] for rows in held])))
    return pd.concat(shares).mean()


def backtest(table, time):
    """Return the coverage, and the squared error over the last value's."""
    shares, errors, naive = [], [], []
    cv = CalendarSplit(3, time="time", test_size=max(table["time"].nunique() // 8, 1))
    for train, test in cv.split(table):
        last = table.iloc[train].groupby("task")["y"].last()
        X, y = split(table, [test[table["task"].iloc[test].isin(last.index)]])
        model = TaskRegressor(BayesianMetaRidge(task="task", time=time)).fit(*split(table, [train]))
        shares.append(covered(model, X, y).mean())
        errors.append(np.mean((model.predict(X) - y) ** 2))
        naive.append(np.mean((X["task"].map(last) - y) ** 2))
    return np.mean(shares), sum(errors) / sum(naive)


def row(path):
    warnings.simplefilter("ignore")
    table = pd.read_csv(path)
    n_tasks = table["task"].nunique()
    (share, error), (untimed_share, untimed_error) = (backtest(table, t) for t in ("time", None))
    return {
        "tasks": str(n_tasks),
        "own": new_tasks(table, calibrate=False),
        "calibrated": new_tasks(table, calibrate=True) if n_tasks >= 100 else np.nan,
        "backtest": share,
        "without time": untimed_share,
        "error / last value's": error,
        "the same without time": untimed_error,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.glob("*.csv.gz"))
    report(Parallel(arguments.jobs)(map(delayed(row), paths)), paths, np.mean)
