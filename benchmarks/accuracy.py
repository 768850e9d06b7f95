"""Accuracy on real sets with a numeric target and random labelled rows."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor
from scipy.stats import gmean
from sklearn.gaussian_process.kernels import RBF

from benchmarks import peers
from benchmarks.data import N_SHOTS, all_tasks, arrays, folds, sampled_tasks, split
from benchmarks.report import markdown, table
from benchmarks.scoring import (
    N_DRAWS,
    adapted,
    fitted,
    held_out,
    on_arrays,
    on_table,
    remembered,
    theirs,
)
from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV, TaskRegressor
from sklearn_meta.metrics import make_few_shot_scorer

SHOTS = {1: "1 row", 2: "2 rows", 5: "5 rows", 20: "20 rows", 100: "100 rows"}


def errors(learn, rows, shots=(N_SHOTS,)):
    """Return the squared errors on a sample of the tasks, over the variance of the target."""
    tasks = sampled_tasks(rows)
    variance = rows["y"].iloc[np.concatenate(tasks)].var(ddof=0)
    return held_out(learn, rows, tasks, shots, spare=2) / variance


@remembered
def numeric_peers(options, name):
    rows = options.read(name)
    found = {key: errors(theirs(peer, rows), rows, SHOTS) for key, peer in peers.FEW_ROWS.items()}
    return pd.DataFrame(found)


@table
def accuracy(options):
    """The error on new tasks of the eleven numeric sets, over the best peer's."""
    found = {}
    for name in options.sets(""):
        rows, others = options.read(name), numeric_peers(options, name)
        own = errors(on_arrays(BayesianMetaRidge(), rows), rows, SHOTS)
        searched = errors(on_arrays(MetaRidgeCV(), rows), rows)
        found[name] = {
            "error at 5 rows": f"{own[5]:.3f}",
            "best peer at 5 rows": others.loc[5].idxmin(),
            **(own / others.min(axis=1)).reindex(SHOTS).rename(SHOTS),
            "`MetaRidgeCV` over ridge": searched[5] / others.loc[5, "per-task ridge"],
        }
    return markdown("set", found, average="geometric mean")


@remembered
def table_peers(options, name, shots):
    """Return each peer's error on a raw table, with no rows and with each number of shots."""
    rows = options.read(name)
    is_panel = "time" in rows

    def measure(peer, shots):
        return held_out(theirs(peer, rows), rows, all_tasks(rows), shots, in_order=is_panel)

    some = peers.FEW_ROWS | (peers.SERIES if is_panel else {})
    found = {key: measure(peer, shots) for key, peer in some.items()}
    found |= {key: measure(peer, [0]) for key, peer in peers.NO_ROWS.items()}
    boosted = [measure(peers.boosted_episodes(count, is_panel), [count]) for count in shots]
    return pd.DataFrame(found | {"LightGBM": pd.concat(boosted)})


@table
def raw_tables(options):
    """The error on tables with text columns, after no rows and five, over the best peer's."""
    found = {}
    for name in options.sets("grouped"):
        rows, others = options.read(name), table_peers(options, name, [5])
        own = held_out(on_table(options, name), rows, all_tasks(rows), [0, 5]) / others.min(axis=1)
        best = others.loc[5].idxmin()
        found[name] = {"best peer at 5 rows": best, "no rows": own[0], "5 rows": own[5]}
    return markdown("set", found, average="geometric mean")


@table
def missing_values(options):
    """The error with a fifth of the cells blank, over that after mean imputation."""
    found, scorer = {}, make_few_shot_scorer(N_SHOTS)
    learners = {f"`{each.__name__}`": each for each in [BayesianMetaRidge, MetaRidgeCV, MetaRidge]}
    for name in options.sets("grouped"):
        rows, scores = options.read(name), np.zeros((2, len(learners)))
        features, y = rows.drop(columns=["task", "y"]), rows["y"]
        for seed, fold in np.ndindex(options.trials or 3, 3):
            X = features.mask(np.random.default_rng(seed).random(features.shape) < 0.2)
            is_new = rows["task"].factorize()[0] % 3 == fold
            fills = {**X[~is_new].mode().iloc[0], **X[~is_new].mean(numeric_only=True)}
            for total, each in zip(scores, [X, X.fillna(fills)], strict=True):
                each = each.assign(task=rows["task"])
                fits = (L(task="task").fit(each[~is_new], y[~is_new]) for L in learners.values())
                total += [scorer(meta, each[is_new], y[is_new]) for meta in fits]
        found[name] = dict(zip(learners, scores[0] / scores[1], strict=True))
    return markdown("set", found, average="geometric mean")


def seen_and_unseen_rows(rows):
    """Split up to 300 tasks of up to 150 rows at random, with 70% of the rows to fit."""
    random = np.random.default_rng(0)
    rows = rows[rows["task"].isin(random.permutation(rows["task"].unique())[:300])]
    rows = rows.sample(frac=1, random_state=0).groupby("task").head(150)
    rows = rows.astype(dict.fromkeys([*rows.select_dtypes(exclude="number"), "task"], "category"))
    is_seen = random.random(len(rows)) < 0.7
    return *split(rows[is_seen]), *split(rows[~is_seen & rows["task"].isin(rows["task"][is_seen])])


@remembered
def known_tasks_peer(options, name):
    """Take the best number of trees on a fifth of the fitted rows, then refit on all."""
    X, y, X_test, y_test = seen_and_unseen_rows(options.read(name))
    settings = {"learning_rate": 0.05, "n_jobs": 1, "verbose": -1}
    held = np.arange(len(y)) % 5 == 0
    trial = LGBMRegressor(n_estimators=1000, **settings).fit(X[~held], y[~held])
    best = min(
        [30, 50, 100, 200, 300, 500, 1000],
        key=lambda count: np.mean((trial.predict(X[held], num_iteration=count) - y[held]) ** 2),
    )
    predicted = LGBMRegressor(n_estimators=best, **settings).fit(X, y).predict(X_test)
    return np.mean((predicted - y_test) ** 2) ** 0.5


@table
def known_tasks(options):
    """The error and coverage on further rows of the fitted tasks, beside LightGBM."""
    found = {}
    for name in options.sets("", "grouped", "panel"):
        X, y, X_test, y_test = seen_and_unseen_rows(options.read(name))
        model = TaskRegressor(BayesianMetaRidge(task="task")).fit(X, y)
        rmse = np.mean((model.predict(X_test) - y_test) ** 2) ** 0.5
        inside = y_test.between(*model.predict_interval(X_test).T).mean()
        found[name] = {
            "inside 90% intervals": f"{inside:.1%}",
            "RMSE over LightGBM's": rmse / known_tasks_peer(options, name),
        }
    return markdown("set", found, average="geometric mean")


def as_new_tasks(rows, parts):
    ids = np.repeat(10**6 + np.arange(len(parts)), list(map(len, parts)))
    return rows.iloc[np.concatenate(parts)].assign(task=ids).reset_index(drop=True)


def with_wrong_labels(options, name):
    """Return the ratios of errors on one set, and the rows left out for each clean task."""
    rows, random, found = options.read(name).astype({"y": float}), np.random.default_rng(0), []
    time, std = "time" if "time" in rows else None, rows["y"].std()
    order, n_draws = (np.sort, 1) if time else (random.permutation, N_DRAWS)
    for past, held in folds(sampled_tasks(rows, random)):
        X, y = split(rows.iloc[np.concatenate(past)])
        robust, misled = (
            BayesianMetaRidge(task="task", time=time).fit(X, y + typo * (np.arange(len(y)) == 7))
            for typo in [0, 100 * std]
        )
        plain = fitted(options, name, past, time=time, robust=False)
        episodes = [order(each) for each in held * n_draws]
        known = as_new_tasks(rows, [each[:N_SHOTS] for each in episodes])
        X, y = split(as_new_tasks(rows, [each[N_SHOTS:] for each in episodes]))
        wrong = N_SHOTS * np.arange(len(episodes)) + random.integers(N_SHOTS, size=len(episodes))
        shift = np.zeros(len(known))
        shift[wrong] = std * random.choice([-1, 1], len(wrong))
        far, near = (known.assign(y=known["y"] + size * shift) for size in (10, 3))
        cases = [(robust, known), (plain, known), (robust, known.drop(wrong)), (robust, far)]
        cases += [(plain, far), (robust, near), (misled, known)]
        models = [adapted(*case) for case in cases]
        squares = (((model.predict(X) - y) ** 2).groupby(X["task"]).mean() for model in models)
        found.append([*map(np.mean, squares), len(models[0].discounted_rows_) / len(episodes)])
    clean, plain, dropped, far, unguarded, near, misled, alarms = np.mean(found, axis=0)
    return {
        "clean data, over `robust=False`": clean / plain,
        "one of the five is off by ten, over dropping it": far / dropped,
        "the same with `robust=False`": unguarded / dropped,
        "one of the five is off by three, over dropping it": near / dropped,
        "one past label is off by a hundred, over clean data": misled / clean,
    }, alarms


@table
def wrong_labels(options):
    """What robustness costs on clean tasks, and what it saves when labels are wrong."""
    names = options.sets("", "grouped", "panel")
    ratios, alarms = zip(*(with_wrong_labels(options, name) for name in names), strict=True)

    def summary(values, average, style):
        worst = f"{style.format(values.max())} ({values.idxmax()})"
        return {"mean": style.format(average(values)), "worst set": worst}

    found = {
        case: summary(each, gmean, "{:,.0f}" if gmean(each) > 10 else "{:.3f}")
        for case, each in pd.DataFrame(ratios, names).items()
    }
    found["rows left out for each 100 clean tasks"] = summary(
        100 * pd.Series(alarms, names), np.mean, "{:.1f}"
    )
    return markdown("case", found)


def inner_products(A, B):
    return A @ B.T


def learned_lengths(options):
    rows = options.read("svm_hpo")

    def error(length, **settings):
        return errors(on_arrays(BayesianMetaRidge(kernel=RBF(length), **settings), rows), rows)[5]

    grid = {length: error(length) for length in [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]}
    best, beside = min(grid.values()), "the best of nine lengths, on svm_hpo"
    for start in [0.01, 100]:
        yield f"`RBF({start})` as given", beside, grid[start] / best
        yield f"`RBF({start})`, learned", beside, error(start, learn_kernel=True) / best


def callables(options):
    rows = options.read("mhc")
    for kind in [MetaRidge, BayesianMetaRidge]:
        own, linear = (
            errors(on_arrays(kind(kernel=each), rows), rows)[5]
            for each in [inner_products, "linear"]
        )
        yield f"the callable `A @ B.T` in `{kind.__name__}`", '`"linear"`, on mhc', own / linear


def landmarks(options):
    sizes, ratios = ["auto", 64, 256], []
    for rows in map(options.read, options.sets("")):
        X, y = arrays(rows)
        tasks = [(X[each[:30]], y[each[:30]]) for each in sampled_tasks(rows)[:195]]
        past, new = tasks[: 2 * len(tasks) // 3], tasks[2 * len(tasks) // 3 :]
        exact, *others = (
            MetaRidge(kernel="rbf", n_components=size).fit(past).score(new)
            for size in [None, *sizes]
        )
        ratios.append(np.array(others) / exact)
    for size, each in zip(sizes, np.transpose(ratios), strict=True):
        found = f"{gmean(each):.2f} ({each.min():.2f} to {each.max():.2f})"
        label = f"RBF in `MetaRidge`, `n_components={size!r}`".replace("'", '"')
        yield label, "the exact kernel, on the eleven sets", found


@table
def kernels(options):
    """The error with learned, callable and approximated kernels."""
    names, parts = options.sets(""), {"svm_hpo": learned_lengths, "mhc": callables}
    found = {
        label: {"compared with": beside, "ratio of errors": ratio}
        for part in [*(parts[name] for name in parts if name in names), landmarks]
        for label, beside, ratio in part(options)
    }
    return markdown("kernel", found)
