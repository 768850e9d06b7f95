"""Forecasts: panels after a task's first rows, and seasonal series beyond their last time."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from benchmarks.accuracy import table_peers
from benchmarks.costs import timed
from benchmarks.data import N_SHOTS, all_tasks, folds, split
from benchmarks.report import markdown, table
from benchmarks.scoring import adapted, covered, fitted, held_out, on_table
from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta.model_selection import CalendarSplit

SHOTS = {0: "no rows", 1: "1 row", 3: "3 rows", 5: "5 rows", 10: "10 rows"}
YOUNG, N_CUTS = 6, 2
# The period and the horizon, by the least number of days in a step.
SEASONS = {80: (4, 8), 25: (12, 12), 0: (7, 14)}


@table
def first_rows(options):
    """The error on later rows of a panel's new tasks, over the best peer's."""
    found = {}
    for name in options.sets("panel"):
        rows, others = options.read(name), table_peers(options, name, list(SHOTS)[1:])
        own, untimed = (
            held_out(learn, rows, all_tasks(rows), shots, in_order=True) / others.min(axis=1)
            for learn, shots in [
                (on_table(options, name, time="time"), SHOTS),
                (on_table(options, name), [5]),
            ]
        )
        found[name] = {
            "best peer at 5 rows": others.loc[5].idxmin(),
            **own.reindex(SHOTS).rename(SHOTS),
            "5 rows, without `time`": untimed[5],
        }
    return markdown("set", found, average="geometric mean")


def new_tasks(options, name, calibrate):
    rows, shares = options.read(name), []

    def take(tasks, part=slice(None)):
        return rows.iloc[np.concatenate([each[part] for each in tasks])]

    for past, held in folds(all_tasks(rows)):
        if calibrate:
            meta = fitted(options, name, past[1::3] + past[2::3], keep=False, time="time")
            meta.calibrate(*split(take(past[::3])))
        else:
            meta = fitted(options, name, past, time="time")
        model = adapted(meta, take(held, slice(N_SHOTS)))
        shares.append(covered(model, take(held, slice(N_SHOTS, None))))
    return pd.concat(shares).mean()


def backtest(rows, time):
    """Return the coverage, and the squared error over the last value's."""
    shares, errors, naive = [], [], []
    cv = CalendarSplit(3, time="time", test_size=max(rows["time"].nunique() // 8, 1))
    for train, test in cv.split(rows):
        last = rows.iloc[train].groupby("task")["y"].last()
        X, y = split(later := rows.iloc[test[rows["task"].iloc[test].isin(last.index)]])
        model = TaskRegressor(BayesianMetaRidge(task="task", time=time))
        shares.append(covered(model.fit(*split(rows.iloc[train])), later).mean())
        errors.append(np.mean((model.predict(X) - y) ** 2))
        naive.append(np.mean((X["task"].map(last) - y) ** 2))
    return np.mean(shares), sum(errors) / sum(naive)


@table
def forecast_intervals(options):
    """How often 90% intervals cover a panel's later rows."""
    found, errors = {}, ["backtest's error", "the same without `time`"]
    for name in options.sets("panel"):
        rows = options.read(name)
        n_tasks = rows["task"].nunique()
        shares, ratios = zip(backtest(rows, "time"), backtest(rows, None), strict=True)
        found[name] = {
            "tasks": str(n_tasks),
            "new tasks": new_tasks(options, name, False),
            "calibrated": new_tasks(options, name, True) if n_tasks >= 100 else np.nan,
            **dict(zip(["backtest", "without `time`", *errors], shares + ratios, strict=True)),
        }
    return markdown("set", found, "{:.0%}", dict.fromkeys(errors, "{:.2f}"), average="mean")


def ours(wide, period, horizon):
    long = wide.melt(ignore_index=False, value_name="y").dropna().reset_index()
    found = TaskRegressor(BayesianMetaRidge(task="task")).fit(long, "y").forecast(horizon)
    return [found[name].to_numpy().reshape(-1, horizon).T for name in found.columns[2:]]


def last_season(wide, period, horizon):
    repeated = np.resize(wide.to_numpy()[-period:], (horizon, wide.shape[1]))
    return [np.where(wide[-period:].notna().all(), repeated, wide.to_numpy()[-1])]


def lightgbm(wide, period, horizon):
    """Fit one model to every origin and step, on three seasons of lags over the recent level."""
    depth, random = 3 * period, np.random.default_rng(0)
    values = np.pad(wide.to_numpy(), ((depth, horizon), (0, 0)), constant_values=np.nan)

    def rows(end, young):
        lags = values[end : end + depth].copy()
        lags[:-YOUNG, young] = np.nan
        lags /= (level := np.nanmean(lags[-period:], axis=0) + 1e-9)
        blocks = [
            np.vstack([0 * level + h, 0 * level + (end + h) % period, lags[h % period :: period]])
            for h in range(horizon)
        ]
        return np.hstack([np.vstack([each, lags[-period - 1 :]]) for each in blocks]).T, level

    features, targets = [], []
    for end in range(YOUNG, len(wide)):
        table, level = rows(end, random.random(wide.shape[1]) < 1 / 3)
        features.append(table)
        targets.append((values[end + depth :][:horizon] / level).ravel())
    X, y = np.vstack(features), np.concatenate(targets).clip(0, 10)
    model = LGBMRegressor(
        n_estimators=300, learning_rate=0.05, objective="huber", alpha=0.2, n_jobs=1, verbose=-1
    )
    table, level = rows(len(wide), [])
    model.fit(X[np.isfinite(y)], y[np.isfinite(y)])
    return [model.predict(table).reshape(horizon, -1) * level]


def seasonal_row(rows):
    whole = rows.pivot(index="time", columns="task", values="y").rename(pd.Timestamp)
    days = (whole.index[1] - whole.index[0]).days
    period, horizon = next(pair for least, pair in SEASONS.items() if days >= least)
    errors, seconds, inside = [], dict.fromkeys([ours, last_season, lightgbm], 0), []
    for cut in range(1, N_CUTS + 1):
        past, truth = whole[: -cut * horizon].astype(float), whole[-cut * horizon :][:horizon]
        is_young = np.arange(past.shape[1]) % 3 == cut % 3
        past.iloc[:-YOUNG, is_young] = np.nan
        errors.append(pd.DataFrame(index=np.where(is_young, "young", "established")))
        for method in seconds:
            took, (mean, *ends) = timed(method, past, period, horizon)
            seconds[method] += took
            rmse = ((mean - truth) ** 2).mean() ** 0.5
            errors[-1][method.__name__] = (rmse / past[-YOUNG:].mean()).to_numpy()
            inside += [((ends[0] <= truth) & (truth <= ends[1])).mean(axis=None)] if ends else []
    means = pd.concat(errors).groupby(level=0).mean()
    ratios = {
        f"{age}, over {label}": means["ours"][age] / means[peer][age]
        for age in means.index
        for peer, label in [("last_season", "last season"), ("lightgbm", "LightGBM")]
    }
    ratios["inside 90% intervals"] = np.mean(inside)
    return ratios | {"time over LightGBM's": seconds[ours] / seconds[lightgbm]}


@table
def seasonal(options):
    """Forecasts of seasonal series, beside the last season and LightGBM."""
    found = {name: seasonal_row(options.read(name)) for name in options.sets("series")}
    styles = {"inside 90% intervals": "{:.0%}", "time over LightGBM's": "{:.1f}"}
    return markdown("set", found, "{:.2f}", styles, average="geometric mean")
