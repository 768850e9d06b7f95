"""Intervals for a new task's total, and the choice of the next rows to label.

    python benchmarks/posterior.py FOLDER

FOLDER holds orangejuice.csv.gz and svm_hpo.csv.gz, with the columns task, y, then features.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from first_rows import folds_of

from sklearn_meta import BayesianMetaRidge

N_SHOTS, BUDGETS = 5, [5, 10, 20]


def linear_tasks(n_tasks, size, random):
    """Levels N(10, 1), three slopes N(1, 0.5), and noise N(0, 0.5)."""
    for X in random.normal(size=(n_tasks, size, 3)):
        yield X, random.normal(10) + X @ random.normal(1, 0.5, 3) + random.normal(0, 0.5, size)


def totals(meta, tasks):
    """Return how often 90% intervals hold the sum of the other rows: sampled, and by variances."""
    hits = []
    for X, y in tasks:
        regressor, total = meta.make_regressor().fit(X[:N_SHOTS], y[:N_SHOTS]), y[N_SHOTS:].sum()
        low, high = np.quantile(regressor.sample_y(X[N_SHOTS:], 1000).sum(axis=0), [0.05, 0.95])
        mean, std = regressor.predict(X[N_SHOTS:], return_std=True)
        hits.append([low <= total <= high, abs(mean.sum() - total) <= 1.645 * np.linalg.norm(std)])
    return np.mean(hits, axis=0).round(3)


def suggested_over_random(meta, tasks):
    """Return the ratio of the squared errors on the other rows, after four labels."""
    errors = []
    for X, y in tasks:
        for rows in (meta.make_regressor().suggest(X, 4), np.arange(4)):
            predicted = meta.make_regressor().fit(X[rows], y[rows]).predict(X)
            errors.append(np.delete((predicted - y) ** 2, rows).mean())
    return np.mean(errors[::2]) / np.mean(errors[1::2])


def search(meta, X, y):
    """Try one suggestion after another."""
    regressor, tried = meta.make_regressor(), []
    for _ in range(max(BUDGETS)):
        tried += regressor.suggest(X, goal="maximize").tolist()
        regressor.fit(X[tried], y[tried])
    return tried


def portfolio(scores):
    """Add the setting that most raises the past tasks' mean best score, again and again."""
    best, chosen = np.zeros(len(scores)), []
    for _ in range(max(BUDGETS)):
        chosen.append(np.maximum(scores, best[:, None]).mean(axis=0).argmax())
        best = np.maximum(best, scores[:, chosen[-1]])
    return chosen


def regrets(table):
    """Return the gap to each task's best score, as a share of the range of its scores."""
    table = table.sort_values(["task", *table.columns.drop(["task", "y"])])
    X, y = table.drop(columns=["task", "y"]).to_numpy(), table["y"].to_numpy()
    found = []
    for past, held in folds_of(table):
        meta = BayesianMetaRidge().fit([(X[rows], y[rows]) for rows in past])
        scores = y[np.array(past)]
        fixed = portfolio((scores - scores.min(1, keepdims=True)) / np.ptp(scores, 1)[:, None])
        for rows in held:
            gaps = (y[rows].max() - y[rows]) / np.ptp(y[rows])
            orders = search(meta, X[rows], y[rows]), fixed
            found.append([[gaps[order[:n]].min() for n in BUDGETS] for order in orders])
    return pd.DataFrame(np.mean(found, axis=0), ["suggest", "portfolio"], BUDGETS).round(3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, random = Path(sys.argv[1]), np.random.default_rng(0)
    meta = BayesianMetaRidge().fit(list(linear_tasks(200, 20, random)))
    print("Totals covered, simulated:", totals(meta, linear_tasks(1000, 20, random)))
    for size in (20, 100):
        ratio = suggested_over_random(meta, linear_tasks(1000, size, random))
        print(f"Suggested over random, from a pool of {size}: {ratio:.3f}")

    juice = pd.read_csv(folder / "orangejuice.csv.gz").sample(frac=1, random_state=0)
    X, logs = juice.drop(columns=["task", "y"]).to_numpy(), juice["y"].to_numpy()
    past, held = next(folds_of(juice))
    for likelihood, y in {"gaussian": logs, "lognormal": np.exp(logs)}.items():
        meta = BayesianMetaRidge(likelihood=likelihood).fit([(X[rows], y[rows]) for rows in past])
        print(
            f"Totals covered, orangejuice, {likelihood}:",
            totals(meta, [(X[r], y[r]) for r in held]),
        )
    print("Regret on svm_hpo", regrets(pd.read_csv(folder / "svm_hpo.csv.gz")), sep="\n")
