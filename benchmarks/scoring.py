"""The loss on held-out tasks after a few rows, measured alike for us and for the peers.

A learner here is a function `learn(past)` of the past tasks' row numbers. It returns
`predict(known, rest)`, which predicts some rows of a new task from its labelled ones.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.frozen import FrozenEstimator

from benchmarks.data import arrays, folds, split
from sklearn_meta import BayesianMetaRidge, TaskRegressor

N_DRAWS, FEWEST_TASKS = 3, 15


def remembered(function):
    """Keep a peer's scores on disk. Delete the folder after changing a peer or a data set."""

    def call(*arguments):
        memory = Memory(Path(__file__).parent / ".cache", verbose=0)
        return memory.cache(function, ignore=["options"])(*arguments)

    return call


def squared(predicted, y):
    return np.mean((predicted - y) ** 2)


def held_out(learn, table, tasks, shots, *, in_order=False, spare=1, loss=squared):
    """Return the mean loss after each number of rows, on tasks that have `spare` rows more."""
    y = table["y"].to_numpy()
    found = {k: [] for k in shots if sum(len(rows) >= k + spare for rows in tasks) >= FEWEST_TASKS}
    for fold, (past, held) in enumerate(folds(tasks) if found else []):
        if (predict := learn(past)) is None:
            return pd.Series(np.inf, list(found))
        for count, losses in found.items():
            random, met = np.random.default_rng(fold), [r for r in held if len(r) >= count + spare]
            if count and not in_order:
                met = [random.permutation(rows) for rows in met for _ in range(N_DRAWS)]
            for known, rest in (np.split(rows, [count]) for rows in met):
                losses.append(loss(predict(known, rest), y[rest]))
    return pd.Series({count: np.mean(losses) for count, losses in found.items()}, dtype=float)


def on_arrays(meta, table):
    """Learn with one of our learners, from a list of numeric tasks."""
    X, y = arrays(table)

    def learn(past):
        regressor = meta.fit([(X[rows], y[rows]) for rows in past]).make_regressor()
        return lambda known, rest: regressor.fit(X[known], y[known]).predict(X[rest])

    return learn


@cache
def _fitted(options, name, rows, settings):
    X, y = split(options.read(name).iloc[np.frombuffer(rows, np.intp)])
    return BayesianMetaRidge(task="task", **dict(settings)).fit(X, y)


def fitted(options, name, past, keep=True, **settings):
    """Fit the default learner to a raw table. A kept fit serves all tables of one command."""
    fit = _fitted if keep else _fitted.__wrapped__
    return fit(options, name, np.concatenate(past).tobytes(), frozenset(settings.items()))


def on_table(options, name, **settings):
    """Learn with the default learner, from the table as it is."""
    X, y = split(options.read(name))

    def learn(past):
        regressor = fitted(options, name, past, **settings).make_regressor()
        return lambda known, rest: (
            regressor.fit(X.iloc[known], y.to_numpy()[known]).predict(X.iloc[rest])
            if len(known)
            else regressor.predict_prior(X.iloc[rest])
        )

    return learn


def theirs(peer, table, scale_target=True):
    """Learn with a peer, which gets standardised columns, time first, and indicators for text."""
    X = pd.get_dummies(table.drop(columns=["task", "y"]), drop_first=True)
    X = X[sorted(X, key=lambda name: name != "time")].to_numpy(float)
    y = table["y"].to_numpy(float)

    def learn(past):
        rows, ids = np.concatenate(past), np.repeat(np.arange(len(past)), list(map(len, past)))
        scale = X[rows].std(axis=0)
        Z = (X - X[rows].mean(axis=0)) / np.where(scale < 1e-12, 1, scale)
        level, spread = (y[rows].mean(), y[rows].std()) if scale_target else (0, 1)
        t = (y - level) / spread
        adapt = peer(Z[rows], t[rows], ids)
        return adapt and (lambda known, rest: level + spread * adapt(Z[known], t[known], Z[rest]))

    return learn


def adapted(meta, known):
    """Return a fitted learner's model of new tasks, given a table of their labelled rows."""
    return TaskRegressor(FrozenEstimator(meta)).fit(*split(known))


def covered(model, table):
    """Return the share of each task's rows that lie inside their 90% intervals."""
    X, y = split(table)
    return y.between(*model.predict_interval(X).T).groupby(X["task"]).mean()
