"""How long a user waits for the default learner, on one thread and on default threads."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from benchmarks import peers
from benchmarks.costs import fastest, fresh, resident_peak, timed, traced_peak
from benchmarks.data import folds, sampled_tasks, split
from benchmarks.report import markdown, table
from benchmarks.scoring import on_arrays, theirs
from sklearn_meta import BayesianMetaRidge, TaskRegressor

THREADS = {"one thread": 1, "default threads": None}


def on_both(measure, options):
    """Return a row for each figure of `measure(options, threads)`, with a column per setting."""
    found = {name: fresh(measure, options, n, threads=n) for name, n in THREADS.items()}
    return pd.DataFrame(found).to_dict("index")


def lightgbm(X, y, threads):
    trees = LGBMRegressor(n_estimators=300, n_jobs=threads, verbose=-1)
    return trees.fit(X, y, categorical_feature=["task"])


def fits(options, threads):
    """Return the mean seconds of our fit and of GPBoost's, for each set."""
    found = {}
    for name in options.sets(""):
        rows = options.read(name)
        tasks, gpboost = sampled_tasks(rows), partial(peers.gpboost, threads=threads)
        learners = on_arrays(BayesianMetaRidge(), rows), theirs(gpboost, rows)
        if not found:  # The first fit also imports and warms up.
            for learn in learners:
                learn(tasks[:20])
        turns = [[timed(learn, past)[0] for learn in learners] for past, _ in folds(tasks)]
        found[name] = tuple(np.mean(turns, axis=0))
    return found


@table
def fit_time(options):
    """The default fit beside GPBoost's, on the eleven numeric sets."""
    rows = {
        name: {"seconds, one thread": each["one thread"][0]}
        | {f"over GPBoost's, {setting}": own / peer for setting, (own, peer) in each.items()}
        for name, each in on_both(fits, options).items()
    }
    return markdown("set", rows, "{:.2f}", average="geometric mean")


def stores(options):
    """Return 80 rows of each of 500 orangejuice tasks, and each task's next row."""
    rows = options.read("orangejuice")
    sizes = rows["task"].value_counts(sort=False)
    tasks = rows[rows["task"].isin(sizes.index[sizes > 80][:500])].groupby("task")
    return tasks.head(80), tasks.nth(80)


def whole_table(X, y, **weights):
    return TaskRegressor(BayesianMetaRidge(task="task")).fit(X, y, **weights)


def predictions(options, threads):
    past, (X, _) = map(split, stores(options))
    model, trees, found = whole_table(*past), lightgbm(*past, threads), {}
    cases = {
        "a row of each of 500 tasks": 10 * [X],
        "one row": [X[i : i + 1] for i in range(0, len(X), 5)],
    }
    for name, tables in cases.items():
        works = model.predict, model.predict_interval, trees.predict
        calls = [lambda work=work, tables=tables: list(map(work, tables)) for work in works]
        *own, peer = 1000 * np.array(fastest(*calls, repeats=7)) / len(tables)
        for what, each in zip(["predictions", "intervals"], own, strict=True):
            found[f"{what} for {name}"] = f"{each / peer:.2f} ({each:.2f} ms)"
    return found


@table
def serving(options):
    """Predictions and intervals for fitted tasks, beside LightGBM's predictions."""
    return markdown("time over that of LightGBM's `predict`", on_both(predictions, options))


def wide(options, threads):
    def fit(width):
        random = np.random.default_rng(0)
        X = random.normal(size=(50, 20, width))
        y = X[..., :5].sum(axis=-1) + random.normal(size=(50, 1))
        y += X[..., 0] * random.normal(0, 0.5, (50, 1)) + random.normal(size=y.shape)
        return lambda: BayesianMetaRidge().fit(list(zip(X, y, strict=True)))

    few, many = fastest(fit(50), fit(500), repeats=2)
    return {
        "a fit on 500 columns, over one on 50": f"{many / few:.1f} ({many:.2f} s)",
        "peak traced memory on 500 columns": f"{traced_peak(fit(500)):.0f} MiB",
    }


def weights(options, threads):
    (X, y), (X_next, _) = map(split, stores(options))
    cases, models = [{}, {"sample_weight": np.random.default_rng(0).uniform(0.5, 1.5, len(y))}], {}

    def fit(index):
        models[index] = whole_table(X, y, **cases[index])

    fitting = fastest(partial(fit, 0), partial(fit, 1), repeats=2)
    asking = fastest(*(partial(m.predict_interval, X_next) for m in models.values()), repeats=7)
    return {
        f"{what} with fractional weights, over none": f"{weighted / plain:.2f}"
        for what, (plain, weighted) in {"a fit": fitting, "intervals": asking}.items()
    }


def demo(options, threads):
    command = [sys.executable, "-m", "sklearn_meta"]
    (seconds,) = fastest(partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))
    return {"`python -m sklearn_meta`": f"{seconds:.1f} s"}


@table
def waits(options):
    """Many columns, fractional weights and the demo. --sets takes wide, weights and demo."""
    cases, rows = {case.__name__: case for case in [wide, weights, demo]}, {}
    for name in options.pick(cases):
        rows |= on_both(cases[name], options)
    return markdown("work", rows)


def large_fit(who, n_tasks, threads):
    """Fit tasks of 100 rows: Friedman's first function, with levels and slopes of their own."""
    random = np.random.default_rng(0)
    X = random.random((n_tasks + 500, 100, 10))
    y = 10 * np.sin(np.pi * X[..., 0] * X[..., 1]) + 20 * (X[..., 2] - 0.5) ** 2
    y += (X[..., 3:5] @ random.normal([[10], [5]], 2, (len(X), 2, 1)))[..., 0]
    y += random.normal(0, 2, (len(X), 1)) + random.normal(size=y.shape)
    if who == "LightGBM":
        rows = pd.DataFrame(X[:n_tasks].reshape(-1, 10), copy=False).add_prefix("x")
        rows["task"] = np.arange(n_tasks).repeat(100)
        return timed(lightgbm, rows, y[:n_tasks].ravel(), threads)[0], resident_peak(), None
    tasks, meta = list(zip(X, y, strict=True)), BayesianMetaRidge(n_jobs=who)
    return timed(meta.fit, tasks[:n_tasks])[0], resident_peak(), -meta.score(tasks[n_tasks:])


@table
def million_rows(options):
    """The default fit on a million rows, beside LightGBM's. --trials sets the number of tasks."""
    found = {}
    for setting, threads in THREADS.items():
        (own, memory, error), (parallel, *_), (peer, peer_memory, _) = (
            fresh(large_fit, who, options.trials or 10_000, threads, threads=threads)
            for who in [None, 2, "LightGBM"]
        )
        found[setting] = {
            "time": f"{own:.1f} s",
            "LightGBM's time": f"{peer:.1f} s",
            "peak resident memory": f"{memory:,.0f} MiB",
            "LightGBM's peak resident memory": f"{peer_memory:,.0f} MiB",
            "time with `n_jobs=2`, over that with `n_jobs=None`": f"{parallel / own:.2f}",
            "squared error on 500 new tasks after five rows": f"{error:.3f}",
        }
    return markdown("the default fit", pd.DataFrame(found).to_dict("index"))
