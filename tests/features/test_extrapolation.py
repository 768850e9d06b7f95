import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_meta import BayesianMetaRidge, TaskRegressor

IDS = np.arange(600) // 15
LEVELS = np.random.default_rng(1).normal(size=40) / 2
OBSERVE = {
    "gaussian": lambda f, random: random.normal(f, 0.5),
    "lognormal": lambda f, random: random.lognormal(f, 0.2),
    "poisson": lambda f, random: random.poisson(np.exp(f)),
}


def table(function, x, ids, likelihood="gaussian", flag=0.0, seed=0):
    X = pd.DataFrame({"x": x, "flag": flag, "id": ids})
    return X, OBSERVE[likelihood](function(X["x"]) + LEVELS[ids], np.random.default_rng(seed))


def past(function, likelihood="gaussian", flag=0.0):
    return table(function, np.random.default_rng(2).uniform(0, 10, 600), IDS, likelihood, flag)


def fitted(X, y, **params):
    return TaskRegressor(BayesianMetaRidge(task="id", **params)).fit(X, y)


def saturating(x):
    return 20 * np.tanh(x / 4)


def growing(x):
    return 0.3 * x


@pytest.mark.parametrize(
    ("function", "params", "asked"),
    [
        (saturating, {}, [12, 20, 30]),
        (saturating, {"kernel": "rbf"}, [12, 20, 30]),
        (lambda x: (x - 5) ** 2 / 5, {}, [-0.5, 11, -1.5]),
        (growing, {"likelihood": "lognormal"}, [12, 20, 30]),
        (growing, {"likelihood": "poisson"}, [12, 20, 30]),
    ],
)
def test_intervals_widen_beyond_the_past_rows(function, params, asked):
    likelihood, widths = params.get("likelihood", "gaussian"), []
    model = fitted(*past(function, likelihood), **params)
    for x in asked:
        X, y = table(function, x, np.arange(40), likelihood)
        low, high = model.predict_interval(X).T
        assert np.mean((low <= y) & (y <= high)) > 0.75
        widths.append(np.median(high - low))
    assert widths == sorted(widths)


@pytest.mark.parametrize("likelihood", OBSERVE)
def test_nothing_changes_among_the_past_rows(likelihood, monkeypatch):
    X, y = past(growing, likelihood)
    own = fitted(X, y, likelihood=likelihood).predict(X, return_std=True)
    monkeypatch.setattr("sklearn_meta._learning.evidence.fit.with_extrapolation", lambda m, _: m)
    assert_allclose(own, fitted(X, y, likelihood=likelihood).predict(X, return_std=True), rtol=1e-6)


def test_the_time_column_is_left_to_the_forecaster(monkeypatch):
    X, y = past(growing)
    own = fitted(X, y, time="x").predict(X.assign(x=11), return_std=True)
    monkeypatch.setattr("sklearn_meta._learning.evidence.fit.with_extrapolation", lambda m, _: m)
    assert_allclose(own, fitted(X, y, time="x").predict(X.assign(x=11), return_std=True))


@pytest.mark.filterwarnings("ignore:.*the last time seen")
def test_a_series_beyond_the_past_rows_keeps_its_forecast_and_gets_wider_intervals(monkeypatch):
    (X, y), week = past(growing), np.arange(600) % 15
    X_new, y_new = table(growing, 12.0 + week[:15], IDS[:15])

    def forecast():
        meta = BayesianMetaRidge(task="id", time="week").fit(X.assign(week=week), y)
        rows = X_new.assign(week=week[:15], id=99)
        return meta.make_regressor().fit(rows[:2], y_new[:2]).predict(rows[2:], return_std=True)

    mean, std = forecast()
    monkeypatch.setattr("sklearn_meta._learning.evidence.fit.with_extrapolation", lambda m, _: m)
    assert_allclose(mean, (plain := forecast())[0])
    assert np.all(std > plain[1])


@pytest.mark.parametrize("params", [{}, {"robust": False}, {"kernel": "rbf"}], ids=str)
@pytest.mark.parametrize(("off", "on"), [(0.0, 1.0), (2e-9, 1e-9), (False, True)])
def test_a_flag_that_was_constant_gets_its_lift(off, on, params):
    model, ids = fitted(*past(growing, flag=off), **params), np.arange(120) // 3
    X, y = table(growing, np.tile([2, 5, 8], 40), ids, flag=on)
    before = model.predict(X.assign(flag=off))
    assert_allclose(model.predict(X), before)
    model.partial_fit(X, y + 100)
    assert_allclose(model.predict(X), before + 100, atol=1.5)
    assert_allclose(model.predict(X.assign(flag=off)), before, atol=0.5)


def test_a_constant_in_single_precision_has_not_departed():
    X, y = past(growing, flag=0.1)
    model, rounded = fitted(X, y), X.assign(flag=float(np.float32(0.1)))
    assert_allclose(model.predict_interval(rounded), model.predict_interval(X))
