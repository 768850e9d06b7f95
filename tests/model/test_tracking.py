"""Intervals that learn from their misses."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from support import timed

from sklearn_meta import TaskRegressor
from sklearn_meta._model.forecast.tracking import COVERAGES, N_HORIZONS, Tracker

STEP = 2  # The median gap between the shared learner's past rows.


def run(needed, n_steps):
    """Feed each step's needed stretches; return those issued, and the shares of misses."""
    tracker, issued, misses = Tracker.starting(1, 0), [], np.zeros((n_steps, N_HORIZONS))
    for now in range(1, n_steps + 1):
        issued.append(tracker.stretch(now + np.arange(N_HORIZONS), 0.9))
        tracker = tracker.reaching(now)
        for number, origin in enumerate(tracker.origins.astype(int)):
            ratios, horizon = needed(now, issued), now - origin
            misses[origin, horizon - 1] = np.mean(ratios > issued[origin][horizon - 1])
            ratios = np.tile(ratios, (len(COVERAGES), 1)).T
            tracker = tracker.judging(number, np.full(len(ratios), horizon), ratios)
    return np.array(issued), misses


def test_the_stretches_are_those_worked_out_by_hand():
    issued, _ = run(lambda *_: np.array([0.5, 1.2, 2, 3]), 4)
    assert_allclose(issued[:, 0], [1, 1.915541, 2.857651, 3.320117], rtol=1e-6)
    assert_allclose(issued[:, 1], [1, 1, 1.915541, 3.669297], rtol=1e-6)


@pytest.mark.parametrize(
    "needed",
    [
        lambda now, issued: np.array([1e6]),
        lambda now, issued: np.minimum(1.01 * issued[-1], 1e6),
        lambda now, issued: np.random.default_rng(now).exponential(1 + now % 40, 5),
    ],
    ids=["hopeless", "just outside", "restless"],
)
def test_misses_are_bounded_whatever_the_targets_do(needed):
    n_batches = 200 - N_HORIZONS
    misses = run(needed, 200)[1][:n_batches].mean(axis=0)
    assert (misses <= 0.1 + (np.log(100) + 0.9 * np.arange(1, 4)) / n_batches).all()


def test_a_higher_coverage_never_gets_a_narrower_interval():
    tracker = Tracker.starting(1, 0)
    tracker = replace(tracker, settled=tracker.settled + 2 * (COVERAGES == 0.8))
    assert 1.645 * tracker.stretch(np.ones(1), 0.9) == pytest.approx(1.2816 * np.e**2, rel=1e-3)


def walks():
    """Return random walks that become four times as wild after week 25."""
    week, store = np.tile(np.arange(10, 31), 8), 500 + np.arange(8).repeat(21)
    steps = np.random.default_rng(0).normal(size=168) * np.where(week > 25, 2, 0.5)
    X = pd.DataFrame({"store": store, "week": STEP * week, "x": 0.0})
    return X, steps.reshape(8, 21).cumsum(axis=1).ravel(), week


def test_a_table_judges_the_intervals_that_it_issued_however_rows_are_split():
    X, y, week = walks()
    start = TaskRegressor(FrozenEstimator(timed("bayesian"))).fit(X[week <= 25], y[week <= 25])
    whole, split = (pickle.loads(pickle.dumps(start)) for _ in range(2))
    logs, issued = np.zeros(3), {}
    for now in range(26, 30):
        for horizon in range(3):
            if (rows := week == now + horizon).any():
                low, high = whole.predict_interval(X[rows]).T
                issued[now + horizon, horizon] = np.mean((y[rows] < low) | (y[rows] > high))
        whole.partial_fit(X[week == now], y[week == now])
        for part in np.array_split(np.flatnonzero(week == now), 2):
            split.partial_fit(X.iloc[part], y[part])
        logs = np.maximum(logs + [issued.get((now, h), 0.1) - 0.1 for h in range(3)], 0)
    later = X[:3].assign(week=STEP * np.arange(30, 33))
    mean, std = whole.predict(later, return_std=True)
    assert logs.min() > 0
    for model in (whole, pickle.loads(pickle.dumps(split))):
        assert_allclose(
            model.predict_interval(later)[:, 1], mean + 1.644854 * std * np.exp(logs), 1e-5
        )
    assert whole.fit(X, y)._tracker is None
