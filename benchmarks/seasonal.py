"""Forecast seasonal series beyond the last time, beside the last season and LightGBM.

    python benchmarks/seasonal.py FOLDER
    python benchmarks/seasonal.py --scale

FOLDER holds SET.csv.gz, with the columns task, time and y: daily, monthly or quarterly series that
end together. Each set is cut twice. Every third series is young, and keeps only six rows. A series'
error is its RMSE over the mean of its last six labels, and all series count alike.

With --scale it times fits on made-up monthly series, with ten times as many and ten times as long.
"""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from sklearn_meta import BayesianMetaRidge, TaskRegressor

YOUNG, N_CUTS = 6, 2
# The period and the horizon, by the least number of days in a step.
SEASONS = {80: (4, 8), 25: (12, 12), 0: (7, 14)}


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
        n_estimators=300, learning_rate=0.05, objective="huber", alpha=0.2, verbose=-1
    )
    table, level = rows(len(wide), [])
    model.fit(X[np.isfinite(y)], y[np.isfinite(y)])
    return [model.predict(table).reshape(horizon, -1) * level]


def measure(path):
    whole = pd.read_csv(path, parse_dates=["time"]).pivot(index="time", columns="task", values="y")
    days = (whole.index[1] - whole.index[0]).days
    period, horizon = next(pair for least, pair in SEASONS.items() if days >= least)
    errors, seconds, covered = [], dict.fromkeys([ours, last_season, lightgbm], 0), []
    for cut in range(1, N_CUTS + 1):
        past, truth = whole[: -cut * horizon].astype(float), whole[-cut * horizon :][:horizon]
        is_young = np.arange(past.shape[1]) % 3 == cut % 3
        past.iloc[:-YOUNG, is_young] = np.nan
        errors.append(pd.DataFrame(index=np.where(is_young, "young", "established")))
        for method in seconds:
            start = time.perf_counter()
            mean, *ends = method(past, period, horizon)
            seconds[method] += time.perf_counter() - start
            rmse = ((mean - truth) ** 2).mean() ** 0.5
            errors[-1][method.__name__] = (rmse / past[-YOUNG:].mean()).to_numpy()
            covered += [((ends[0] <= truth) & (truth <= ends[1])).mean(axis=None)] if ends else []
    means = pd.concat(errors).groupby(level=0).mean()
    ratios = {
        f"{age} / {peer}": means["ours"][age] / means[peer][age]
        for age in means.index
        for peer in ("last_season", "lightgbm")
    }
    return ratios | {"covered": np.mean(covered), "time": seconds[ours] / seconds[lightgbm]}


def scale():
    for n_series, length in [(90, 100), (900, 100), (90, 1000)]:
        random, months = np.random.default_rng(0), np.arange(length)[:, None]
        logs = 0.02 * random.normal(size=(length, n_series)).cumsum(axis=0) + np.sin(months) / 4
        index = pd.date_range("1940", periods=length, freq="MS", name="time")
        wide = pd.DataFrame(np.exp(logs + random.normal(size=n_series)), index)
        wide, seconds = wide.rename_axis(columns="task"), []
        for method in (ours, lightgbm):
            start = time.perf_counter()
            method(wide, 12, 12)
            seconds.append(time.perf_counter() - start)
        tracemalloc.start()
        ours(wide, 12, 12)
        memory, (own, other) = tracemalloc.get_traced_memory()[1] / 1e6, seconds
        tracemalloc.stop()
        print(f"{n_series} x {length}: {own:.1f} s, {own / other:.2f} of LightGBM, {memory:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.scale:
        scale()
    else:
        paths = sorted(arguments.folder.glob("*.csv.gz"))
        result = pd.DataFrame({path.name.split(".")[0]: measure(path) for path in paths}).T
        result.loc["geometric mean"] = np.exp(np.log(result).mean())
        print(result.round(3).to_string())
