"""The default learner beside plain models, over shapes of table and kinds of noise.

A task has a level, a slope of its own on the first column, and slopes that all tasks share. New
tasks come with five labelled rows. Small tables are drawn several times, and pooled.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeCV

from benchmarks.report import markdown, table
from sklearn_meta import BayesianMetaRidge, TaskRegressor

N_NEW, N_SHOTS, N_QUERIES, POOLED_ROWS, MOST_DRAWS = 100, 5, 10, 1500, 8
# Tasks, rows in each, and columns.
SHAPES = [
    (1, 30, 3), (1, 200, 10), (2, 10, 1), (3, 20, 3), (10, 2, 3), (10, 5, 0), (10, 5, 3),
    (8, 8, 60), (10, 5, 500), (30, 10, 10), (30, 200, 3), (40, 15, 100), (100, 2, 30),
    (100, 20, 513), (50, 10, 2000), (300, 8, 0), (300, 8, 1), (300, 20, 10), (3000, 2, 3),
    (3000, 8, 10),
]  # fmt: skip
NOISES = {
    "gaussian": lambda f, random: 10 + f + random.normal(size=len(f)),
    "skewed": lambda f, random: np.exp(f / 4 + random.normal(size=len(f))),
    "mostly zero": lambda f, random: (
        np.exp(f / 4) * random.gamma(3, 30, len(f)) * (random.random(len(f)) < 0.1)
    ),
    "heavy-tailed": lambda f, random: 10 + f + random.standard_t(3, len(f)),
    "proportional": lambda f, random: np.exp(f / 2) * random.gamma(100, 0.01, len(f)),
}


def draw(slopes, noise, first, n_tasks, size, random):
    """Return a table whose first column is the task, and its targets."""
    task, X = np.arange(n_tasks).repeat(size), random.normal(size=(n_tasks * size, len(slopes)))
    level, own = random.normal(size=(2, n_tasks))[:, task]
    f = 1.5 * level + X @ slopes + 0.5 * own * X[:, :1].sum(axis=1)
    return np.column_stack([first + task, X]), NOISES[noise](f, random)


def ridge_plus_offset(X, y, X_known, y_known, X_asked):
    """Predict by one ridge regression, plus a random intercept that is estimated by moments."""

    def features(rows):
        return np.column_stack([np.zeros(len(rows)), rows[:, 1:]])

    ridge = RidgeCV(np.logspace(-2, 6, 17), store_cv_results=True, scoring="r2").fit(features(X), y)
    left = y - ridge.cv_results_[:, np.flatnonzero(ridge.alphas == ridge.alpha_)[0]]
    by_task = pd.Series(left).groupby(X[:, 0])
    noise, share = by_task.var().mean(), 1.0
    if len(by_task) > 1:
        between = max(by_task.mean().var() - noise * len(by_task) / len(y), 0)
        share = between / (between + noise / N_SHOTS + 1e-12)
    offsets = (y_known - ridge.predict(features(X_known))).reshape(N_NEW, -1).mean(axis=1)
    return ridge.predict(features(X_asked)) + share * offsets.repeat(N_QUERIES)


def mixed_model(X, y, X_known, y_known, X_asked):
    """Predict by maximum likelihood, with the intercept and the slope that truly vary."""
    if 2 * X.shape[1] > min(len(y), 1000):
        return np.full(len(X_asked), np.inf)
    form = {"kernel": "linear", "mean": "linear", "shrinkage": 0, "robust": False}
    meta = BayesianMetaRidge(task=0, varying=[1][: X.shape[1] - 1], **form).fit(X, y)
    return TaskRegressor(FrozenEstimator(meta)).fit(X_known, y_known).predict(X_asked)


def one_draw(shape, noise, random):
    """Return sums over one past table and its new tasks."""
    slopes = random.normal(size=shape[2]) / np.sqrt(max(shape[2], 1))
    slopes[:1] = 1
    X, y = draw(slopes, noise, 0, *shape[:2], random)
    X_new, y_new = draw(slopes, noise, len(y), N_NEW, N_SHOTS + N_QUERIES, random)
    is_known = np.arange(len(y_new)) % (N_SHOTS + N_QUERIES) < N_SHOTS
    known, X_asked, truth = (X_new[is_known], y_new[is_known]), X_new[~is_known], y_new[~is_known]
    whole = TaskRegressor(BayesianMetaRidge(task=0)).fit(X, y)
    model = TaskRegressor(FrozenEstimator(whole.meta_))
    predicted, (low, high) = model.fit(*known).predict(X_asked), model.predict_interval(X_asked).T
    by_task = (predicted - truth).reshape(N_NEW, -1).mean(axis=1)
    return {
        "own": np.mean((predicted - truth) ** 2),
        "mixed": np.mean((mixed_model(X, y, *known, X_asked) - truth) ** 2),
        "ridge": np.mean((ridge_plus_offset(X, y, *known, X_asked) - truth) ** 2),
        "covered": np.mean((low <= truth) & (truth <= high)),
        "predicted": predicted.mean(),
        "observed": truth.mean(),
        "fitted": whole.predict(X).mean(),
        "past": y.mean(),
        # Both the new rows and the past ones are samples.
        "variance": by_task.var() / N_NEW + np.mean((predicted - truth) ** 2) / len(y),
    }


def cell(shape, noise, seed=0, most_draws=MOST_DRAWS):
    """Return the figures of one shape and one kind of noise."""
    random = np.random.default_rng([seed, *shape, list(NOISES).index(noise)])
    n_draws = int(np.clip(POOLED_ROWS // (shape[0] * shape[1]), 1, most_draws))
    with warnings.catch_warnings(action="ignore"):
        mean = pd.DataFrame([one_draw(shape, noise, random) for _ in range(n_draws)]).mean()
    return {
        "error": (mean["own"] / min(mean["mixed"], mean["ridge"])) ** 0.5,
        "covered": mean["covered"],
        "new totals": mean["predicted"] / mean["observed"],
        "their std. error": (mean["variance"] / n_draws) ** 0.5 / mean["observed"],
        "fitted totals": mean["fitted"] / mean["past"],
    }


def misses(figures):
    """Name the aims that a cell misses."""
    missed = {
        "error": figures["error"] > 1.1,
        "coverage": figures["covered"] < 0.85,
        "new totals": abs(figures["new totals"] - 1) > max(0.03, 2 * figures["their std. error"]),
        "fitted totals": abs(figures["fitted totals"] - 1) > 0.03,
    }
    return [name for name, is_missed in missed.items() if is_missed]


@table
def shapes(options):
    """Simulated tables of 20 shapes. --sets takes kinds of noise, --trials a number of shapes."""
    found = {}
    for noise in options.pick(NOISES):
        cells = pd.DataFrame([cell(shape, noise) for shape in SHAPES[: options.trials]])
        error, covered, totals = cells["error"], cells["covered"], cells["fitted totals"]
        ends = f"{totals.min():.2f}", f"{totals.max():.2f}"
        found[noise] = {
            "error, geometric mean": gmean(error),
            "worst": error.max(),
            "shapes above 1.1": str(sum(error > 1.1)),
            "inside 90% intervals": f"{covered.mean():.0%}",
            "lowest": f"{covered.min():.0%}",
            "predicted over observed total": " to ".join(sorted({*ends})),
        }
    return markdown("noise", found, "{:.2f}")
