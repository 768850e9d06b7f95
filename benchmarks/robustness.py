"""What robustness costs on clean tasks, and what it saves when labels are wrong.

    python benchmarks/robustness.py FOLDER [FOLDER ...] [--jobs 2]

Each FOLDER holds SET.csv.gz, with the columns task, y, then features. Up to 450 tasks of up to 150
rows are split into three folds. A held-out task is met three times with five random rows; or once
with its first five, if the set has a column "time". An outlier is off by 10 standard deviations
of y, and a mild one by 3.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from first_rows import N_DRAWS, N_FOLDS, report
from joblib import Parallel, delayed
from scipy.stats import gmean
from sklearn.frozen import FrozenEstimator

from sklearn_meta import BayesianMetaRidge, TaskRegressor

N_SHOTS = 5


def stacked(table, parts):
    """Return some rows for each episode, as tasks of their own."""
    ids = np.repeat(10**6 + np.arange(len(parts)), list(map(len, parts)))
    return table.iloc[np.concatenate(parts)].assign(task=ids).reset_index(drop=True)


def error(meta, known, asked):
    """Return the mean squared error over episodes, and the rows discounted in each."""
    model = TaskRegressor(FrozenEstimator(meta)).fit(known.drop(columns="y"), known["y"])
    squares = (model.predict(asked.drop(columns="y")) - asked["y"]) ** 2
    return squares.groupby(asked["task"]).mean().mean(), len(model.discounted_rows_) / len(
        model.tasks_
    )


def row(path):
    warnings.simplefilter("ignore")
    table, random, found = pd.read_csv(path), np.random.default_rng(0), []
    table["y"], time = table["y"].astype(float), "time" if "time" in table else None
    large = [rows for rows in table.groupby("task").indices.values() if len(rows) > N_SHOTS + 1]
    order, n_draws = (np.sort, 1) if time else (random.permutation, N_DRAWS)
    tasks = [order(large[i])[:150] for i in random.permutation(len(large))[:450]]
    for fold in range(N_FOLDS):
        past = table.iloc[np.concatenate([r for i, r in enumerate(tasks) if i % N_FOLDS != fold])]
        typo = past["y"].to_numpy() + 100 * table["y"].std() * (np.arange(len(past)) == 7)
        robust, plain, misled = (
            BayesianMetaRidge(task="task", time=time, robust=flag).fit(past.drop(columns="y"), y)
            for flag, y in [(True, past["y"]), (False, past["y"]), (True, typo)]
        )
        episodes = [order(rows) for rows in tasks[fold::N_FOLDS] * n_draws]
        known = stacked(table, [rows[:N_SHOTS] for rows in episodes])
        asked = stacked(table, [rows[N_SHOTS:] for rows in episodes])
        wrong = N_SHOTS * np.arange(len(episodes)) + random.integers(N_SHOTS, size=len(episodes))
        spoiled, mild, signs = known.copy(), known.copy(), random.choice([-1, 1], len(wrong))
        spoiled.loc[wrong, "y"] += 10 * table["y"].std() * signs
        mild.loc[wrong, "y"] += 3 * table["y"].std() * signs
        cases = [(robust, known), (plain, known), (robust, known.drop(wrong))]
        cases += [(robust, spoiled), (plain, spoiled), (misled, known), (robust, mild)]
        found.append([error(*case, asked) for case in cases])
    (clean, plain, dropped, guarded, unguarded, misled, mild), alarms = np.mean(found, axis=0).T
    return {
        "clean / not robust": clean / plain,
        "1 + rows discounted": 1 + alarms[0],
        "outlier / dropped": guarded / dropped,
        "the same, not robust": unguarded / dropped,
        "mild / dropped": mild / dropped,
        "past outlier / clean": misled / clean,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    paths = [path for folder in arguments.folders for path in sorted(folder.glob("*.csv.gz"))]
    report(Parallel(arguments.jobs)(map(delayed(row), paths)), paths, gmean)
