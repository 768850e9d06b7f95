"""Ratings, classes, trials, exposures and amounts with zeros, after five random rows.

    python benchmarks/other_targets.py FOLDER

FOLDER holds KIND/SET.csv.gz, with the columns task and y, features, and any column named trials
or exposure. The peers see the past tasks and the labelled rows. They are a generalised linear
model with a penalised effect for each task, and LightGBM with the task as a category.
"""

import argparse
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.preprocessing import scale

from sklearn_meta import BayesianMetaRidge, TaskClassifier, TaskRegressor

N_SHOTS, N_FOLDS, N_DRAWS = 5, 3, 5
SETTINGS = {
    "ordinal": {"likelihood": "ordinal"},
    "multiclass": {"likelihood": "categorical"},
    "trials": {"trials": "trials"},
    "exposure": {"exposure": "exposure"},
    "amounts": {"likelihood": "tweedie"},
}
POWERS = {"exposure": 1, "amounts": 1.5}


def peers(kind, X, y, sizes, known, asked):
    """Yield each peer's probabilities, or its expected targets."""
    columns = pd.get_dummies(X.drop(columns="task")).astype(float)
    columns = scale(columns.fillna(columns.mean()))
    wide = np.hstack([columns, pd.get_dummies(X["task"])])
    trees = {"n_estimators": 200, "learning_rate": 0.03, "num_leaves": 12, "verbose": -1}
    coded = pd.DataFrame(columns).assign(task=X["task"].astype("category")).rename(columns=str)
    targets, weights = y[known], None
    if kind in POWERS:
        targets, weights = y[known] / sizes[known], sizes[known]
        linear = TweedieRegressor(power=POWERS[kind], alpha=10 / weights.sum(), max_iter=999)
        boosted = lightgbm.LGBMRegressor(objective="poisson" if kind in X else "tweedie", **trees)
    else:
        linear, boosted = LogisticRegression(C=0.3, max_iter=999), lightgbm.LGBMClassifier(**trees)
    if kind == "trials":
        targets, weights = np.repeat([1, 0], len(known)), np.r_[y[known], (sizes - y)[known]]
        known = np.tile(known, 2)
    for model, table in [(linear, pd.DataFrame(wide)), (boosted, coded)]:
        model.fit(table.iloc[known], targets, sample_weight=weights)
        found = getattr(model, "predict_proba", model.predict)(table.iloc[asked])
        found = found[:, 1] if kind == "trials" else found
        yield found * sizes[asked] if found.ndim == 1 else found


def loss(kind, predicted, y, sizes):
    if kind in POWERS:
        return mean_tweedie_deviance(y, predicted, power=POWERS[kind])
    if kind == "trials":
        logs = special.xlogy([y, sizes - y], np.array([predicted, sizes - predicted]) / sizes)
        return -logs.sum() / sizes.sum()
    return log_loss(y, predicted)


def calibration_error(chances, y):
    """Average the gap between probability and frequency over ten bins, for all classes."""
    gaps = chances - (y[:, None] == np.arange(chances.shape[1]))
    return (
        np.abs(np.bincount((9.999 * chances).astype(int).ravel(), gaps.ravel())).sum() / gaps.size
    )


def row(kind, table):
    is_class = kind in ("ordinal", "multiclass")
    X, y = table.drop(columns="y"), table["y"].to_numpy()
    y = np.unique(y, return_inverse=True)[1] if is_class else y
    sizes = X[kind].to_numpy() if kind in X else np.ones(len(y))
    X = X.assign(log_size=np.log(sizes)) if kind in X else X
    tasks, random, found = list(X.groupby("task").indices.values()), np.random.default_rng(0), []
    for fold in range(N_FOLDS):
        past = np.concatenate([rows for i, rows in enumerate(tasks) if i % N_FOLDS != fold])
        meta = BayesianMetaRidge(task="task", **SETTINGS[kind]).fit(X.iloc[past], y[past])
        model = (TaskClassifier if is_class else TaskRegressor)(FrozenEstimator(meta))
        for _ in range(N_DRAWS):
            parts = [np.split(random.permutation(rows), [N_SHOTS]) for rows in tasks[fold::N_FOLDS]]
            few, asked = map(np.concatenate, zip(*parts, strict=True))
            model.fit(X.iloc[few], y[few])
            own = getattr(model, "predict_proba", model.predict)(X.iloc[asked])
            found.append([asked, own, *peers(kind, X, y, sizes, np.r_[past, few], asked)])
    asked, *predictions = map(np.concatenate, zip(*found, strict=True))
    own, linear, trees = (loss(kind, each, y[asked], sizes[asked]) for each in predictions)
    result = {"over the GLM": own / linear, "over LightGBM": own / trees}
    if not is_class:
        return result | {"predicted over observed": predictions[0].sum() / y[asked].sum()}
    errors = (calibration_error(each, y[asked]) for each in predictions)
    return result | dict(zip(["calibration error", "the GLM's"], errors, strict=False))


def seconds(n_trials):
    """Time a fit and the intervals of 3,000 rows."""
    random, task = np.random.default_rng(0), np.arange(3000) // 15
    X = pd.DataFrame({"task": task, "x": random.normal(size=3000), "trials": n_trials})
    y = random.binomial(n_trials, special.expit(random.normal(size=200)[task] + X["x"] / 2))
    start = time.perf_counter()
    TaskRegressor(BayesianMetaRidge(task="task", trials="trials")).fit(X, y).predict_interval(X)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore")
    paths = [path for kind in SETTINGS for path in sorted(folder.glob(f"{kind}/*.csv.gz"))]
    rows = {path.name.split(".")[0]: row(path.parent.name, pd.read_csv(path)) for path in paths}
    print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))
    many, few = (min(seconds(count) for _ in range(3)) for count in (100_000, 10))
    print(f"Rows of 100,000 trials take {many / few:.2f} times as long as rows of 10.")
