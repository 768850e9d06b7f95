"""Accuracy and coverage on further rows of the tasks that were fitted, beside LightGBM.

    python benchmarks/known_tasks.py FOLDER [SET ...] [--seed 0]

FOLDER and its subfolders grouped and panel hold SET.csv.gz, with the columns task, y, then
features. Up to 300 tasks of up to 150 rows are split at random, 70% of the rows to fit and the
rest to predict. LightGBM gets the task as a category.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, TaskRegressor

MAX_TASKS, MAX_ROWS = 300, 150


def split(path, seed):
    table, random = pd.read_csv(path), np.random.default_rng(seed)
    table = table[table["task"].isin(random.permutation(table["task"].unique())[:MAX_TASKS])]
    table = table.sample(frac=1, random_state=seed).groupby("task").head(MAX_ROWS)
    table = table.astype(
        dict.fromkeys([*table.select_dtypes(exclude="number"), "task"], "category")
    )
    fitted = random.random(len(table)) < 0.7
    return table[fitted], table[~fitted & table["task"].isin(table["task"][fitted])]


def lightgbm_predictions(X, y, X_test):
    """Take the better number of trees on a fifth of the fitted rows, then refit on all."""
    settings = {"learning_rate": 0.05, "n_jobs": 1, "verbose": -1}
    held = np.arange(len(y)) % 5 == 0
    trial = LGBMRegressor(n_estimators=1000, **settings).fit(X[~held], y[~held])
    best = min(
        [30, 50, 100, 200, 300, 500, 1000],
        key=lambda count: np.mean((trial.predict(X[held], num_iteration=count) - y[held]) ** 2),
    )
    return LGBMRegressor(n_estimators=best, **settings).fit(X, y).predict(X_test)


def row(path, seed):
    (X, y), (X_test, y_test) = ((part.drop(columns="y"), part["y"]) for part in split(path, seed))
    model = TaskRegressor(BayesianMetaRidge(task="task")).fit(X, y)
    ours, peer = (
        np.mean((predictions - y_test) ** 2) ** 0.5
        for predictions in (model.predict(X_test), lightgbm_predictions(X, y, X_test))
    )
    covered = y_test.between(*model.predict_interval(X_test).T).mean()
    return {"rows": len(y_test), "covered": covered, "RMSE": ours, "LightGBM": peer}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths = {
        path.name.split(".")[0]: path
        for folder in ["", "grouped", "panel"]
        for path in sorted((arguments.folder / folder).glob("*.csv.gz"))
    }
    with threadpool_limits(1):
        rows = {name: row(paths[name], arguments.seed) for name in arguments.sets or paths}
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["ratio"] = table["RMSE"] / table["LightGBM"]
    print(table.to_string(float_format="{:.4g}".format))
    print(f"Lower error on {np.sum(table['ratio'] < 1)} of {len(table)} sets;", end=" ")
    print(f"geometric mean of the ratios {gmean(table['ratio']):.3f}")
