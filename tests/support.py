"""Data and plain transcriptions of formulas, shared among the tests."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import GenericKernelMixin, Hyperparameter, Kernel

from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV, TaskRegressor

IS_OLD_SKLEARN = tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9)
RANGE = (-30, 30)

LEARNERS = {
    "linear": MetaRidge(),
    "rbf": MetaRidge(kernel="rbf"),
    "nystroem": MetaRidge(kernel="rbf", n_components=15),
    "cv": MetaRidgeCV(mus=[0.2, 0.8], lams=[0.01, 1], prototype_lams=[0.1], n_shots=3),
    "mixed": BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0),
    "bayesian": BayesianMetaRidge(),
}
each_learner = pytest.mark.parametrize("name", LEARNERS)


def learner(name, **params):
    return clone(LEARNERS[name]).set_params(**params)


def make_tasks(n_tasks, sizes, n_features=2, seed=0, noise=0.3):
    random = np.random.default_rng(seed)
    low, high = np.broadcast_to(sizes, 2)
    tasks = []
    for size in random.integers(low, high + 1, n_tasks):
        X = random.normal(size=(size, n_features))
        slopes = np.linspace(1, -0.5, n_features) + 0.5 * random.normal(size=n_features)
        tasks.append((X, 2 + random.normal() + X @ slopes + noise * random.normal(size=size)))
    return tasks


def draw(function, n_tasks=30, size=8, d=2, noise=0.1, seed=0):
    """Return a long table of tasks with targets ``function(X, random)``; ids differ by seed."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_tasks, size, d))
    y = np.concatenate([function(rows, random) + noise * random.normal(size=size) for rows in X])
    return X.reshape(-1, d), y, 1000 * seed + np.arange(n_tasks).repeat(size)


def waves(X, random):
    return random.normal() * np.sin(2 * X[:, 0]) + 0.5 * random.normal()


def in_unit_ball(tasks):
    """Squash rows into the unit ball, and targets into [0, 1]."""
    return [(np.tanh(X) / np.sqrt(X.shape[1]), 1 / (1 + np.exp(2 - y))) for X, y in tasks]


def stack(tasks, first_id=0):
    ids = np.repeat(first_id + np.arange(len(tasks)), [len(y) for _, y in tasks])
    return np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks]), ids


def frame(X):
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(X.shape[1])])


def long_table(tasks, first_id=0):
    X, y, ids = stack(tasks, first_id)
    return frame(X).assign(store=[f"s{i:05}" for i in ids]), y


def messy_table(n_tasks, size, seed=0):
    """Return a table with gaps, a date, and categories of three and of forty levels."""
    random, n = np.random.default_rng(seed), n_tasks * size
    store, product, days = np.arange(n) // size, random.integers(40, size=n), random.random(n) * 800
    price, colour = random.normal(size=n), random.choice(["red", "green", "blue"], n)
    y = random.normal(size=n_tasks)[store] - price + np.sin(product) + np.sin(days / 58.13)
    table = pd.DataFrame(
        {
            "store": 1000 * seed + store,
            "price": np.where(random.random(n) < 0.1, np.nan, price),
            "colour": pd.Series(colour).mask(random.random(n) < 0.1),
            "product": [f"p{each}" for each in product],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days.astype(int), unit="D"),
        }
    )
    return table, y + (colour == "red") + 0.3 * random.normal(size=n)


def plain_table(n_tasks, size=12, seed=0):
    """Return tasks that differ in their level and three slopes, and a generator for more."""
    X, y, ids = stack(make_tasks(n_tasks, size, 3, seed, noise=0.5), 1000 * seed)
    return frame(X).assign(store=ids), y, np.random.default_rng(100 + seed)


def series_table(n_tasks, size=12, seed=0, walk=0.5, noise=0.1):
    """Return random walks about a line, in time order, with irregular and staggered weeks."""
    random, shape = np.random.default_rng(seed), (n_tasks, size)
    steps, x = random.integers(1, 3, shape), random.normal(size=shape)
    week = random.integers(4, size=(n_tasks, 1)) + steps.cumsum(axis=1)
    y = random.normal(size=(n_tasks, 1)) + 0.1 * week + x + noise * random.normal(size=shape)
    y += (walk * np.sqrt(steps) * random.normal(size=shape)).cumsum(axis=1)
    store = 1000 * seed + np.arange(n_tasks).repeat(size)
    return pd.DataFrame({"store": store, "week": week.ravel(), "x": x.ravel()}), y.ravel()


@cache
def timed(name):
    """Return a learner fitted to such series. It is shared, so do not change it."""
    return learner(name, task="store", time="week", target_range=RANGE).fit(*series_table(40))


def after_five_rows(meta, X, y):
    """Adapt to each new task's first five rows. Mark the others; give their errors and coverage."""
    asked = X.groupby("store").cumcount().to_numpy() >= 5
    model = TaskRegressor(FrozenEstimator(meta)).fit(X[~asked], y[~asked])
    low, high = model.predict_interval(X[asked]).T
    return asked, model.predict(X[asked]) - y[asked], (low <= y[asked]) & (y[asked] <= high)


def rmse_after_five_rows(meta, past, new):
    return np.mean(after_five_rows(clone(meta).fit(*past), *new)[1] ** 2) ** 0.5


def coverage(model, X, y, **groups):
    low, high = model.predict_interval(X, **groups).T
    return np.mean((low <= y) & (y <= high))


def adapt(meta, new):
    X, y, X_query = new
    return meta.make_regressor().fit(X, y).predict(X_query)


def ridge_dual(gram, y, lam):
    return np.linalg.solve(gram + lam * len(y) * np.eye(len(y)), y)


def maurer_kernel(tasks, k, mu, prototype_lam, kappa=None):
    """Equation 35, one prototype at a time."""
    prototypes = []
    for X, y in tasks:
        alpha = ridge_dual(k(X, X), y, prototype_lam)
        if kappa is not None:
            alpha = alpha * min(1, kappa / np.sqrt(alpha @ k(X, X) @ alpha))
        prototypes.append((X, alpha))
    gain = mu / ((kappa or prototype_lam**-0.5) ** 2 * len(tasks))

    def kernel(A, B):
        chorus = sum(np.outer(k(A, X) @ alpha, k(B, X) @ alpha) for X, alpha in prototypes)
        return (1 - mu) * k(A, B) + gain * chorus

    return kernel


def automatic_predictions(tasks, new, raw_features, mu, lam, prototype_lam):
    """The automatic scaling, on explicit features of standardised rows."""
    X, y, _ = stack(tasks)

    def raw(rows):
        return raw_features((rows - X.mean(axis=0)) / X.std(axis=0))

    def phi(rows):
        scaled = raw(rows) / np.sqrt((raw(X) ** 2).sum(axis=1).mean())
        return np.column_stack([np.ones(len(rows)), scaled]) / np.sqrt(2)

    def standard(targets):
        return (targets - y.mean()) / y.std()

    eye = np.eye(phi(X).shape[1])
    parts = [(phi(rows), standard(targets)) for rows, targets in tasks]
    solvers = [np.linalg.solve(F.T @ F + len(F) * prototype_lam * eye, F.T) for F, _ in parts]
    pairs = list(zip(solvers, parts, strict=True))
    w = np.linalg.solve(
        sum(S @ F for S, (F, _) in pairs) + 0.01 * eye, sum(S @ t for S, (_, t) in pairs)
    )
    H = np.array([S @ (t - F @ w) for S, (F, t) in pairs])
    W = (1 - mu) * eye + mu * H.T @ H / ((phi(X) @ H.T) ** 2).sum(axis=1).mean()
    F, Q = phi(new[0]), phi(new[2])
    alpha = ridge_dual(F @ W @ F.T, standard(new[1]) - F @ w, lam)
    return y.mean() + y.std() * (Q @ w + Q @ W @ F.T @ alpha)


def slope_tasks(n_tasks, size=20, seed=0):
    """Return tasks with levels N(10, 1), slopes N(1, 0.5) and noise N(0, 0.5)."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_tasks, size, 3))
    f = random.normal(10, 1, (n_tasks, 1)) + (X @ random.normal(1, 0.5, (n_tasks, 3, 1)))[..., 0]
    ids = 1000 * seed + np.arange(n_tasks).repeat(size)
    return frame(X.reshape(-1, 3)).assign(store=ids), random.normal(f, 0.5).ravel()


@cache
def slope_learner():
    """Return the default learner of such tasks. It is shared, so do not change it."""
    return BayesianMetaRidge(task="store").fit(*slope_tasks(200))


OBSERVE = {
    "bernoulli": lambda f, random: random.binomial(1, 1 / (1 + np.exp(-f))),
    "poisson": lambda f, random: random.poisson(np.exp(1 + f)),
    "negative_binomial": lambda f, random: random.negative_binomial(2, 2 / (2 + np.exp(1 + f))),
    "lognormal": lambda f, random: random.lognormal(f, 0.7),
    "gamma": lambda f, random: random.gamma(2, np.exp(f) / 2),
    # Its power is 1.5, and its dispersion 1.
    "tweedie": lambda f, random: random.gamma(random.poisson(2 * np.exp(f / 2)), np.exp(f / 2) / 2),
}
each_likelihood = pytest.mark.parametrize("likelihood", OBSERVE)
LINEAR = {"kernel": "linear", "mean": "linear"}


def linked_table(likelihood, n_tasks, size=15, seed=0, level=0.8):
    """Return tasks whose function, on the link's scale, has a level, a slope and a shared curve."""
    random = np.random.default_rng(seed)
    X, (levels, slopes) = (
        random.normal(size=(n_tasks, size, 2)),
        random.normal(size=(2, n_tasks, 1)),
    )
    f = level * levels + (0.5 + 0.2 * slopes) * X[..., 0] + np.cos(2 * X[..., 1])
    ids = 1000 * seed + np.arange(n_tasks).repeat(size)
    return frame(X.reshape(-1, 2)).assign(store=ids), OBSERVE[likelihood](f.ravel(), random)


@cache
def linked_learner(likelihood):
    """Return the default learner of such tasks. It is shared, so do not change it."""
    return BayesianMetaRidge(likelihood=likelihood, task="store").fit(
        *linked_table(likelihood, 150)
    )


def letter_counts(words):
    return np.array([["".join(word).count(letter) for letter in "abcd"] for word in words], float)


class SharedLetters(GenericKernelMixin, Kernel):
    """The inner product of two words' counts of letters. It has no gradient."""

    def __init__(self, weight_of_a=1.0, bounds_of_a="fixed"):
        self.weight_of_a, self.bounds_of_a = weight_of_a, bounds_of_a

    @property
    def hyperparameter_weight_of_a(self):
        return Hyperparameter("weight_of_a", "numeric", self.bounds_of_a)

    def __call__(self, X, Y=None):
        left, right = letter_counts(X), letter_counts(X if Y is None else Y)
        return left * [self.weight_of_a, 1, 1, 1] @ right.T

    def diag(self, X):
        return np.diag(self(X))

    def is_stationary(self):
        return False


def word_table(n_tasks, size=10, seed=0, spreads=0.3):
    """Return tasks in which each letter of a word adds its own amount."""
    random, store = np.random.default_rng(seed), np.arange(n_tasks).repeat(size)
    words = ["".join(sorted(random.choice([*"abcd"], random.integers(3, 9)))) for _ in store]
    amounts = random.normal([1, -1, 0.5, 0], spreads, (n_tasks, 4))[store]
    y = random.normal((amounts * letter_counts(words)).sum(axis=1), 0.1)
    return pd.DataFrame({"store": 1000 * seed + store, "word": words}), y
