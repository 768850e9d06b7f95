"""Each heuristic of the default prior, on tasks of the kind that it is for."""

import numpy as np
import pandas as pd
import pytest
from support import draw, series_table

from benchmarks.ablation import FIRST_ROW_HEURISTICS, HEURISTICS, losses, without
from sklearn_meta import BayesianMetaRidge

pytestmark = pytest.mark.simulation


def three_kinds(X, random):
    """The level tells the slope, in a way that no covariance can."""
    level = random.choice([-5, 0, 5])
    return level + (0.5 if level else -1) * X[:, 0]


def the_same_slopes(X, random):
    return X.sum(axis=1) / 3


def far_apart(X, random):
    return np.sin(2 * X[:, 0]) * np.sign(X[:, 1]) + 10 * random.normal()


def curved_in_the_last_column(X, random):
    return random.normal() * np.tanh(4 * X[:, -1])


def rise(heuristic, measure, function, past, new, n_shots, seed):
    """Return the loss without the heuristic over that with it."""
    X, y, ids = draw(function, **past, seed=2 * seed)
    X_new, y_new, _ = draw(function, **past | {"n_tasks": 60, "size": 40} | new, seed=2 * seed + 1)
    found = []
    for name in [heuristic, None]:
        with without(name):
            meta = BayesianMetaRidge(task="task").fit(table(X).assign(task=ids), y)
        episodes = np.split(np.arange(len(y_new)), 60)
        found.append(losses(meta, table(X_new), y_new, episodes, n_shots)[measure])
    return found[0] / found[1]


def table(X):
    return pd.DataFrame(X).add_prefix("x")


# The loss, the tasks, how past ones are drawn, how new ones differ, and their labelled rows.
CASES = {
    "clusters": ("error", three_kinds, {"n_tasks": 100, "noise": 0.3}, {}, 1),
    "noise levels": ("interval score", three_kinds, {"noise": 0.3}, {"noise": 0.7}, 20),
    "uncertainty of the mean": (
        "interval score",
        the_same_slopes,
        {"size": 8, "d": 60, "n_tasks": 8, "noise": 0.3},
        {},
        3,
    ),
    "levels in the forest": ("error", far_apart, {"size": 20}, {}, 5),
    "relevance": ("error", curved_in_the_last_column, {"size": 15, "d": 8}, {}, 5),
}


@pytest.mark.filterwarnings("ignore:Expected labels like the others")
@pytest.mark.parametrize("heuristic", HEURISTICS)
def test_the_loss_is_clearly_higher_without_it(heuristic):
    # The heavy tail and the checked widths make up for a part of these two.
    least = 1.1 if heuristic in ["noise levels", "uncertainty of the mean"] else 1.2
    assert rise(heuristic, *CASES[heuristic], seed=0) > least


def two_attractors(n_tasks, seed):
    """Each step depends on the level, along a curve."""
    random = np.random.default_rng(seed)
    y = [random.uniform(-2, 2, n_tasks)]
    for _ in range(11):
        y.append(1.3 * y[-1] - 0.075 * y[-1] ** 3 + 0.05 * random.normal(size=n_tasks))
    store, week = np.divmod(np.arange(12 * n_tasks), 12)
    return pd.DataFrame({"store": store, "week": week}), np.ravel(y, "F")


def wandering_slopes(n_tasks, seed):
    X, y = series_table(n_tasks, seed=seed, walk=0)
    kicks = np.random.default_rng(seed).normal(size=(n_tasks, 12))
    return X, y + 0.3 * kicks.cumsum(axis=1).cumsum(axis=1).ravel()


def level_against_slope(n_tasks, seed):
    X, y = series_table(n_tasks, seed=seed, walk=0)
    centre = np.random.default_rng(seed + 50).normal(size=n_tasks).repeat(12)
    return X.assign(x=X["x"] + 2 * centre), y - 2 * centre


# The loss, the series, the past ones, the first rows, the seeds, and the least rise.
FIRST_ROW_CASES = {
    "forecaster": ("error", two_attractors, 60, 5, 1, 3),
    "persistent errors": ("error", wandering_slopes, 20, 5, 3, 1.05),
    "correcting trees": ("error", two_attractors, 60, 1, 1, 3),
    "usual shares": ("error", two_attractors, 8, 5, 12, 1.1),
    "pooled means": ("error", level_against_slope, 60, 0, 1, 2),
}


@pytest.mark.filterwarnings("ignore:.*the last time seen")
@pytest.mark.parametrize("heuristic", FIRST_ROW_HEURISTICS)
def test_the_loss_after_first_rows_is_higher_without_it(heuristic):
    measure, series, n_tasks, n_shots, n_seeds, least = FIRST_ROW_CASES[heuristic]

    def loss(name, seed):
        (X, y), (X_new, y_new) = series(n_tasks, 2 * seed), series(100, 2 * seed + 1)
        meta, episodes = (
            BayesianMetaRidge(task="task", time="week"),
            np.arange(1200).reshape(100, 12),
        )
        with without(name):
            meta.fit(X.rename(columns={"store": "task"}), y)
            return losses(meta, X_new.drop(columns="store"), y_new, episodes, n_shots)[measure]

    assert np.mean([loss(heuristic, seed) / loss(None, seed) for seed in range(n_seeds)]) > least
