"""What each heuristic of the default prior is worth on real tasks.

    python benchmarks/ablation.py FOLDER [FOLDER ...] [--first] [--seeds 2] [--jobs 2]

Each FOLDER holds SET.csv.gz, with the columns task, y, then features. Up to 450 tasks of up to 150
rows are split into three folds. A held-out task is met four times, with random rows to learn from
and up to 30 others to predict. "Few" learns from only 10 past tasks. The interval score is the
width of a 90% interval, plus 20 times the distance by which it misses.

With --first the sets are panels, with a column "time" and rows in time order. A held-out task is
met once, with its first rows or none, and the parts are those that serve these two questions.
"""

import argparse
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.frozen import FrozenEstimator

from sklearn_meta import BayesianMetaRidge, TaskRegressor

N_FOLDS, N_DRAWS, N_QUERIES, FEW_TASKS, FEWEST_EPISODES = 3, 4, 30, 10, 20
# What replaces each heuristic when it is switched off.
HEURISTICS = {
    "clusters": ("_learning.evidence.clusters._N_CLUSTERS", 1),
    "noise levels": (
        "_learning.evidence.clusters.Clusters.noise_levels",
        lambda *_: (np.ones(1), np.ones(1)),
    ),
    "uncertainty of the mean": (
        "_learning.evidence.shrunk.mean_uncertainty",
        lambda at, penalty: 0 * at.information,
    ),
    "levels in the forest": ("_features.pooled.task_levels", lambda residuals, tasks: 0.0),
    "relevance": (
        "_learning.evidence.basis.column_relevance",
        lambda design: np.full(design.tasks.X.shape[1], 1 / design.tasks.X.shape[1]),
    ),
}
FIRST_ROW_HEURISTICS = {
    "forecaster": ("_learning.evidence.corrections.learn_forecaster", lambda *_: None),
    "persistent errors": (
        "_model.forecast.series_posterior.SeriesPosterior.loadings",
        lambda fit, points: np.zeros((*points.age.shape, fit.errors.shape[-1])),
    ),
    "correcting trees": ("_learning.forecast.correction._LEAF", 10**6),
    "usual shares": ("_learning.forecast.correction._USUAL_TASKS", 0),
    "pooled means": ("_learning.evidence.corrections.learn_unlabelled", lambda *_: None),
}
# likelihoods.py measures these.
COUNT_HEURISTICS = {
    "clipped columns": ("_features.learned._USUAL", np.inf),
    "truncation": ("_learning.evidence.fit._ROOM", np.inf),
}


def without(heuristic):
    """Return a context in which fits do without the heuristic, if one is named."""
    if heuristic is None:
        return nullcontext()
    target, replacement = (HEURISTICS | FIRST_ROW_HEURISTICS | COUNT_HEURISTICS)[heuristic]
    return patch(f"sklearn_meta.{target}", replacement)


def losses(meta, X, y, episodes, n_shots):
    """Return the squared error and the interval score, with equal weight for each episode."""

    def table(parts, name="new"):
        rows, names = np.concatenate(parts), [f"{name} {i}" for i in range(len(parts))]
        return X.iloc[rows].assign(task=np.repeat(names, list(map(len, parts)))), y[rows]

    # A table estimator needs some labelled row, so with no shots it gets one of another task.
    known = table([rows[:n_shots] for rows in episodes]) if n_shots else table([[0]], "other")
    model = TaskRegressor(FrozenEstimator(meta)).fit(*known)
    X_query, truth = table([rows[n_shots:] for rows in episodes])
    mean, std = model.predict(X_query, return_std=True)
    error, half_width = np.abs(mean - truth), 1.645 * std
    score = 2 * half_width + 20 * np.maximum(error - half_width, 0)
    each = pd.DataFrame({"error": error**2, "interval score": score})
    return each.groupby(X_query["task"].to_numpy()).mean().mean()


def measure(path, seed, heuristic, first):
    warnings.simplefilter("ignore")
    table, random, found = pd.read_csv(path), np.random.default_rng(seed), []
    X, y = table.drop(columns="y"), table["y"].to_numpy(float)
    large = [rows for rows in table.groupby("task").indices.values() if len(rows) >= 7]
    order, n_draws = (np.sort, 1) if first else (random.permutation, N_DRAWS)
    tasks = [order(large[i])[:150] for i in random.permutation(len(large))[:450]]
    meta = BayesianMetaRidge(task="task", time="time" if first else None, random_state=seed)
    meta.set_params(robust=False)  # robustness.py measures that.
    counts, fewest = ([0, 1, 5], 1) if first else ([1, 5, 20], FEWEST_EPISODES)
    for fold in range(N_FOLDS):
        past = [rows for i, rows in enumerate(tasks) if i % N_FOLDS != fold]
        for kind, some, shots in [("", past, counts), (", few", past[:FEW_TASKS], [5])]:
            rows = np.concatenate(some)
            with without(heuristic):
                meta.fit(X.iloc[rows], y[rows])
            for k in shots:
                held = [rows for rows in tasks[fold::N_FOLDS] if len(rows) >= k + 2] * n_draws
                episodes = [order(rows)[: k + N_QUERIES] for rows in held]
                if len(episodes) >= fewest:
                    both = losses(meta, X, y, episodes, k)
                    found += [(f"{m} at {k}{kind}", both[m]) for m in both.index[: 1 + (k == 5)]]
    result = pd.DataFrame(found, columns=["measure", "loss"]).groupby("measure").mean()
    return result.assign(set=path.name.split(".")[0], seed=seed, without=heuristic or "nothing")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--first", action="store_true")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    heuristics = list(FIRST_ROW_HEURISTICS if arguments.first else HEURISTICS)
    results = Parallel(arguments.jobs)(
        delayed(measure)(path, seed, heuristic, arguments.first)
        for folder in arguments.folders
        for path in sorted(folder.glob("*.csv.gz"))
        for seed in range(arguments.seeds)
        for heuristic in [None, *heuristics]
    )
    logs = np.log(pd.concat(results).pivot_table("loss", ["measure", "set"], ["without", "seed"]))
    logs = logs.T.groupby("without").mean().T
    logs = logs[heuristics].sub(logs["nothing"], axis=0)
    by_measure, shown = logs.groupby("measure"), {"float_format": "{:+.1%}".format}
    for title, rise in [("by set", logs), ("worst set", by_measure.max()), ("", by_measure.mean())]:
        print(f"\nRise in the loss without each heuristic: {title or 'geometric mean'}")
        print(np.expm1(rise).to_string(**shown))
