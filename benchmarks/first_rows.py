"""Accuracy on raw tables after a task's first rows, after random ones, and after none.

    python benchmarks/first_rows.py FOLDER [--jobs 2]

FOLDER holds panel/SET.csv.gz and grouped/SET.csv.gz, with the columns task, y, then features. A
panel has a column "time", and its rows are in time order. Tasks are split into three folds, and
count alike. We get the table as it is, and the peers get indicators for its text.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import standardised
from joblib import Parallel, delayed
from peers import PEERS
from scipy.stats import gmean
from series_peers import POOLED, autoregressive, boosted_episodes, last_value

from sklearn_meta import BayesianMetaRidge

N_FOLDS, N_DRAWS, FEWEST_TASKS = 3, 3, 15
FIRST_ROWS = [1, 3, 5, 10]


def folds_of(table):
    """Yield the rows of each past task, and of each held-out one."""
    tasks = list(table.groupby("task").indices.values())
    for fold in range(N_FOLDS):
        yield [rows for i, rows in enumerate(tasks) if i % N_FOLDS != fold], tasks[fold::N_FOLDS]


def ours(table, past, **settings):
    X, y, rows = table.drop(columns="y"), table["y"].to_numpy(), np.concatenate(past)
    meta = BayesianMetaRidge(task="task", **settings).fit(X.iloc[rows], y[rows])
    regressor = meta.make_regressor()
    return lambda known, rest: (
        regressor.fit(X.iloc[known], y[known]).predict(X.iloc[rest])
        if len(known)
        else regressor.predict_prior(X.iloc[rest])
    )


def theirs(peer, table, past):
    X = pd.get_dummies(table.drop(columns=["task", "y"]), drop_first=True)
    X = X[sorted(X, key=lambda name: name != "time")].to_numpy(float)
    y = table["y"].to_numpy(float)
    adapt = standardised(peer, [(X[rows], y[rows]) for rows in past])
    return adapt and (lambda known, rest: adapt(X[known], y[known], X[rest]))


def errors(learn, table, shots, in_order):
    """Return the mean squared error after each number of rows."""
    y, found = table["y"].to_numpy(), {count: [] for count in shots}
    for fold, (past, held) in enumerate(folds_of(table)):
        if (predict := learn(table, past)) is None:
            return dict.fromkeys(shots, np.inf)
        for count in shots:
            random, tasks = (
                np.random.default_rng(fold),
                [rows for rows in held if len(rows) > count],
            )
            if count and not in_order:
                tasks = [random.permutation(rows) for rows in tasks for _ in range(N_DRAWS)]
            for known, rest in (np.split(rows, [count]) for rows in tasks):
                found[count].append(np.mean((predict(known, rest) - y[rest]) ** 2))
    return {count: np.mean(each) for count, each in found.items()}


def fit_seconds(table, **settings):
    start = time.process_time()
    for past, _ in folds_of(table):
        ours(table, past, **settings)
    return time.process_time() - start


def row(path):
    warnings.simplefilter("ignore")
    table = pd.read_csv(path)
    is_panel, sizes = "time" in table, table.groupby("task").size()
    shots = [k for k in FIRST_ROWS if (sizes > k).sum() >= FEWEST_TASKS] if is_panel else [5]
    measure = partial(errors, table=table, in_order=is_panel)
    peers = PEERS | ({"last value": last_value, "CAR(1)": autoregressive} if is_panel else {})
    found = {name: measure(partial(theirs, peer), shots=shots) for name, peer in peers.items()}
    found |= {name: measure(partial(theirs, peer), shots=[0]) for name, peer in POOLED.items()}
    found["LightGBM"] = {
        k: measure(partial(theirs, boosted_episodes(k, is_panel)), shots=[k])[k] for k in shots
    }
    found = pd.DataFrame(found)
    own = measure(partial(ours, time="time" if is_panel else None), shots=[0, *shots])
    result = {"best peer at 5": found.loc[5].idxmin()}
    result |= {f"{k} rows": own[k] / found.loc[k].min() for k in own}
    if is_panel:
        result["5, without time"] = measure(ours, shots=[5])[5] / found.loc[5].min()
        result["fit time / without"] = fit_seconds(table, time="time") / fit_seconds(table)
    return result


def report(results, paths, average):
    """Print a row for each set, and their average."""
    table = pd.DataFrame(results, index=[path.name.split(".")[0] for path in paths])
    table.loc["mean"] = table.select_dtypes("number").apply(lambda each: average(each.dropna()))
    print(table.to_string(float_format="{:.3f}".format, na_rep=""), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    print("Errors of BayesianMetaRidge over the best peer's, and their geometric means")
    for kind in ["panel", "grouped"]:
        paths = sorted((arguments.folder / kind).glob("*.csv.gz"))
        report(Parallel(arguments.jobs)(map(delayed(row), paths)), paths, gmean)
