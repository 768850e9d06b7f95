"""Peers for first rows and for none, called as those of peers.py are.

A task's rows are in time order, and time is the first column.
"""

import numpy as np
from peers import ones_and
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV


def pooled(regressor):
    def learn(X, y, ids):
        regressor.fit(X, y)
        return lambda X, y, X_query: regressor.predict(X_query)

    return learn


POOLED = {
    "pooled ridge": pooled(RidgeCV(np.logspace(-2, 4, 7))),
    "pooled forest": pooled(
        ExtraTreesRegressor(30, min_samples_leaf=5, max_features=0.5, random_state=0)
    ),
}


def last_value(X, y, ids):
    return lambda X, y, X_query: np.repeat(y[-1], len(X_query))


def boosted_episodes(n_shots, in_order):
    """LightGBM learns a row's distance from the last label, or their mean, on past episodes."""
    import lightgbm

    options = {"learning_rate": 0.06, "num_leaves": 12, "min_data_in_leaf": 40, "max_bin": 63}
    options |= {"feature_fraction": 0.6, "extra_trees": True, "num_threads": 1, "verbose": -1}

    def anchor(values):
        return values[-1] if in_order else values.mean(axis=0)

    def features(X, y, X_query):
        labels = [y.mean(), y.std(), *np.quantile(y, [0, 0.5, 1])]
        labels += [y[-1], *(y[-1] - y[:-1])] * in_order
        return np.hstack([X_query, X_query - anchor(X), [labels] * len(X_query)])

    def episodes(ids):
        """Yield a task, an order of its rows, and a weight. Late starts count for less."""
        random = np.random.default_rng(0)
        for task in np.unique(ids):
            rows = np.flatnonzero(ids == task)
            for start in range(4 if in_order else min(max(30_000 // len(ids), 2), 8)):
                order = rows[start:] if in_order else random.permutation(rows)
                if len(order) > n_shots:
                    yield task, order, 0.3 if in_order and start else 1

    def learn(X, y, ids):
        blocks = []
        for task, order, weight in episodes(ids):
            known, rest = order[:n_shots], order[n_shots:]
            facts = np.broadcast_arrays(y[rest] - anchor(y[known]), weight / len(rest), task % 5)
            blocks.append(np.column_stack([*facts, features(X[known], y[known], X[rest])]))
        table = np.vstack(blocks)
        table[:, 1] /= table[:, 1].mean()
        most, fifth, whole = (
            lightgbm.Dataset(part[:, 3:], part[:, 0], weight=part[:, 1])
            for part in (table[table[:, 2] > 0], table[table[:, 2] == 0], table)
        )
        stop = [lightgbm.early_stopping(40, verbose=False)]
        rounds = lightgbm.train(options, most, 600, [fifth], callbacks=stop).best_iteration
        trees = lightgbm.train(options, whole, max(rounds, 30))
        return lambda X, y, X_query: (
            anchor(y) + trees.predict(features(X, y, X_query), num_threads=1)
        )

    return learn


def autoregressive(X, y, ids):
    """A mixed model with a cubic trend, a random level and slope in time, and CAR(1) errors."""
    span, sizes = (X[:, 0].min(), X[:, 0].max()), np.bincount(ids)
    by_size = [np.flatnonzero(sizes[ids] == size).reshape(-1, size) for size in np.unique(sizes)]

    def fixed(X):
        time = np.clip(X[:, 0], *span)
        return np.column_stack([ones_and(X), time**2, time**3])

    def covariance(theta, left, right=None):
        level, shared, slope, log_fading, log_memory, log_noise = theta
        s, t = left[..., :, None], (left if right is None else right)[..., None, :]
        effects = (level + shared * s) * (level + shared * t) + slope**2 * s * t
        total = effects + np.exp(log_fading - abs(s - t) * np.exp(-log_memory))
        return total + (np.exp(log_noise) * np.eye(s.shape[-2]) if right is None else 0)

    design = np.column_stack([fixed(X), y])

    def deviance_and_slopes(theta):
        products, deviance = np.eye(design.shape[1]), 0
        for rows in by_size:
            V = covariance(theta, X[rows, 0])
            products += (design[rows].mT @ np.linalg.solve(V, design[rows])).sum(axis=0)
            deviance += np.linalg.slogdet(V)[1].sum()
        slopes = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
        return (deviance + products[-1, -1] - slopes @ products[:-1, -1]) / len(y), slopes

    theta = minimize(
        lambda theta: deviance_and_slopes(theta)[0],
        [0.5, 0, 0.1, -3, 0, -3],
        bounds=[(-3, 3), (-3, 3), (-3, 3), (-14, 2), (-4, 4), (-14, 2)],
        options={"maxiter": 40},
    ).x
    slopes = deviance_and_slopes(theta)[1]

    def adapt(X, y, X_query):
        dual = np.linalg.solve(covariance(theta, X[:, 0]), y - fixed(X) @ slopes)
        return fixed(X_query) @ slopes + covariance(theta, X_query[:, 0], X[:, 0]) @ dual

    return adapt
