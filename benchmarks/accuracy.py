"""Few-shot accuracy on real tasks, beside mixed models and GPBoost.

    python benchmarks/accuracy.py FOLDER [SET ...] [--shots 1 2 5 20 100]

FOLDER holds SET.csv.gz, with the columns task, y, then numeric features. Up to 450 tasks of up to
150 rows are split into three folds. Each held-out task is met three times, with random rows to
learn from and the rest to predict. The error is the mean over tasks, over the variance of y.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PEERS
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, MetaRidgeCV

N_FOLDS, N_DRAWS, FEWEST_TASKS = 3, 3, 15


def read_tasks(path):
    table, random = pd.read_csv(path), np.random.default_rng(0)
    X, y = table.drop(columns=["task", "y"]).to_numpy(float), table["y"].to_numpy(float)
    large = [rows for rows in table.groupby("task").indices.values() if len(rows) >= 7]
    chosen = [random.permutation(large[i])[:150] for i in random.permutation(len(large))[:450]]
    return [(X[rows], y[rows]) for rows in chosen]


def ours(learner, past):
    regressor = learner.fit(past).make_regressor()
    return lambda X, y, X_query: regressor.fit(X, y).predict(X_query)


def standardised(peer, past):
    X, y = (np.concatenate(part) for part in zip(*past, strict=True))
    ids = np.repeat(np.arange(len(past)), [len(targets) for _, targets in past])
    center, scale, level, spread = X.mean(axis=0), X.std(axis=0), y.mean(), y.std()
    scale[scale < 1e-12] = 1
    adapt = peer((X - center) / scale, (y - level) / spread, ids)
    return adapt and (
        lambda X, y, X_query: (
            level
            + spread * adapt((X - center) / scale, (y - level) / spread, (X_query - center) / scale)
        )
    )


def measure(learn, tasks, shots):
    """Return the error at each number of shots, and the seconds of one fit."""
    errors, seconds = {count: [] for count in shots}, 0
    for fold in range(N_FOLDS):
        start = time.process_time()
        adapt = learn([task for i, task in enumerate(tasks) if i % N_FOLDS != fold])
        seconds += (time.process_time() - start) / N_FOLDS
        if adapt is None:
            return dict.fromkeys(shots, np.inf), np.nan
        for count in shots:
            random = np.random.default_rng(fold)
            for X, y in [task for task in tasks[fold::N_FOLDS] if len(task[1]) >= count + 2]:
                for _ in range(N_DRAWS):
                    known, rest = np.split(random.permutation(len(y)), [count])
                    errors[count].append(
                        np.mean((adapt(X[known], y[known], X[rest]) - y[rest]) ** 2)
                    )
    variance = np.var(np.concatenate([y for _, y in tasks]))
    return {count: np.mean(errors[count]) / variance for count in shots}, seconds


def row(path, shots):
    tasks = read_tasks(path)
    asked, shots = (
        shots,
        [k for k in shots if sum(len(y) >= k + 2 for _, y in tasks) >= FEWEST_TASKS],
    )
    peers = {
        name: measure(partial(standardised, peer), tasks, shots) for name, peer in PEERS.items()
    }
    errors, seconds = measure(partial(ours, BayesianMetaRidge()), tasks, shots)
    ridge, _ = measure(partial(ours, MetaRidgeCV()), tasks, [5])
    best = {k: min(peers, key=lambda name, k=k: peers[name][0][k]) for k in shots}
    return {
        "error": errors[5],
        "best peer": best[5],
        **{f"{k} rows": errors[k] / peers[best[k]][0][k] if k in shots else np.nan for k in asked},
        "time / GPBoost": seconds / peers["GPBoost"][1],
        "MetaRidgeCV / ridge": ridge[5] / peers["per-task ridge"][0][5],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--shots", nargs="*", type=int, default=[1, 2, 5, 20, 100])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Expected labels like the others")
    names = arguments.sets or [
        p.name.split(".")[0] for p in sorted(arguments.folder.glob("*.csv.gz"))
    ]
    rows = {}
    with threadpool_limits(1):
        for name in names:
            rows[name] = row(arguments.folder / f"{name}.csv.gz", sorted({5, *arguments.shots}))
            print(f"{name} is done", file=sys.stderr)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table.loc["geometric mean"] = table.select_dtypes("number").apply(gmean, nan_policy="omit")
    print("Errors of BayesianMetaRidge over the best peer's, by the number of labelled rows")
    print(table.to_string(float_format="{:.3f}".format, na_rep=""))
