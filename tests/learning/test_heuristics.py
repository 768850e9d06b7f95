"""Each heuristic of the default prior, on tasks of the kind that it is for."""

import numpy as np
import pandas as pd
import pytest
from ablation import HEURISTICS, losses, without
from support import draw

from sklearn_meta import BayesianMetaRidge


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
        {"size": 3, "d": 30, "n_tasks": 20, "noise": 0.3},
        {},
        3,
    ),
    "levels in the forest": ("error", far_apart, {"size": 20}, {}, 5),
    "relevance": ("error", curved_in_the_last_column, {"size": 15, "d": 8}, {}, 5),
}


@pytest.mark.parametrize("heuristic", HEURISTICS)
def test_the_loss_is_clearly_higher_without_it(heuristic):
    assert rise(heuristic, *CASES[heuristic], seed=0) > 1.2
