"""Intervals for a new task's total, and the choice of the next rows to label."""

import numpy as np

from benchmarks.data import N_SHOTS, all_tasks, arrays, folds
from benchmarks.report import markdown, table
from sklearn_meta import BayesianMetaRidge

BUDGETS = [5, 10, 20]


def linear_tasks(n_tasks, size, random):
    """Levels N(10, 1), three slopes N(1, 0.5), and noise N(0, 0.5)."""
    for X in random.normal(size=(n_tasks, size, 3)):
        yield X, random.normal(10) + X @ random.normal(1, 0.5, 3) + random.normal(0, 0.5, size)


def totals_covered(meta, tasks):
    """Return how often 90% intervals hold the sum of the other rows: sampled, and by variances."""
    hits = []
    for X, y in tasks:
        regressor, total = meta.make_regressor().fit(X[:N_SHOTS], y[:N_SHOTS]), y[N_SHOTS:].sum()
        low, high = np.quantile(regressor.sample_y(X[N_SHOTS:], 1000).sum(axis=0), [0.05, 0.95])
        mean, std = regressor.predict(X[N_SHOTS:], return_std=True)
        hits.append([low <= total <= high, abs(mean.sum() - total) <= 1.645 * np.linalg.norm(std)])
    return dict(zip(["by `sample_y`", "by added variances"], np.mean(hits, axis=0), strict=True))


@table
def totals(options):
    """How often a 90% interval covers the total of a new task's rows."""
    random = np.random.default_rng(0)
    meta = BayesianMetaRidge().fit(list(linear_tasks(200, 20, random)))
    found = {"simulated": totals_covered(meta, linear_tasks(options.trials or 1000, 20, random))}
    juice = options.read("orangejuice").sample(frac=1, random_state=0)
    (X, logs), (past, held) = arrays(juice), next(folds(all_tasks(juice)[: options.trials]))
    for name, likelihood, y in [
        ("orangejuice, log sales", "gaussian", logs),
        ('orangejuice, sales, `likelihood="lognormal"`', "lognormal", np.exp(logs)),
    ]:
        meta = BayesianMetaRidge(likelihood=likelihood).fit([(X[rows], y[rows]) for rows in past])
        found[name] = totals_covered(meta, [(X[rows], y[rows]) for rows in held])
    return markdown("tasks", found, "{:.0%}")


def search(meta, X, y):
    """Try one suggestion after another."""
    regressor, tried = meta.make_regressor(), []
    for _ in range(max(BUDGETS)):
        tried += regressor.suggest(X, goal="maximize").tolist()
        regressor.fit(X[tried], y[tried])
    return tried


def portfolio(scores):
    """Add the setting that most raises the past tasks' mean best score, again and again."""
    best, chosen = np.zeros(len(scores)), []
    for _ in range(max(BUDGETS)):
        chosen.append(np.maximum(scores, best[:, None]).mean(axis=0).argmax())
        best = np.maximum(best, scores[:, chosen[-1]])
    return chosen


@table
def suggestions(options):
    """The regret of a search that follows `suggest`, beside a fixed portfolio."""
    grid = options.read("svm_hpo")
    grid = grid.sort_values(["task", *grid.columns.drop(["task", "y"])])
    (X, y), found = arrays(grid), []
    for past, held in folds(all_tasks(grid)):
        meta = BayesianMetaRidge().fit([(X[rows], y[rows]) for rows in past])
        scores = y[np.array(past)]
        fixed = portfolio((scores - scores.min(1, keepdims=True)) / np.ptp(scores, 1)[:, None])
        for rows in held[: options.trials]:
            gaps = (y[rows].max() - y[rows]) / np.ptp(y[rows])
            orders = search(meta, X[rows], y[rows]), fixed
            found.append([[gaps[order[:n]].min() for n in BUDGETS] for order in orders])
    names = ['`suggest(goal="maximize")`', "portfolio"]
    regrets = {
        name: {f"{n} settings": regret for n, regret in zip(BUDGETS, each, strict=True)}
        for name, each in zip(names, np.mean(found, axis=0), strict=True)
    }
    return markdown("regret after", regrets)
