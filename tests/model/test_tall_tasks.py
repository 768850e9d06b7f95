"""Sums that stand in for a task's rows must give what the rows themselves give."""

import tracemalloc
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from support import learner, messy_table, series_table

from sklearn_meta import CPRegressor, TaskRegressor
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._model import sufficient


@cache
def fitted(name):
    if name == "forecast":
        return learner("bayesian", task="store", time="week").fit(*series_table(15))
    if name == "gaps":
        return learner("bayesian", task="store").fit(*messy_table(20, 12))
    return learner(name, task="store").fit(*series_table(30))


def one_task(name, size=400):
    X, y = messy_table(1, size, 1) if name == "gaps" else series_table(1, size, 1, walk=0.01)
    if name != "gaps":
        X, y = X.assign(week=X["week"] / 30), y - 0.097 * X["week"].to_numpy()
    return X, y


def answers(meta, X, y, weights, query):
    with warnings.catch_warnings(action="ignore"):
        one = (CPRegressor() if meta is None else meta.make_regressor()).fit(X, y, weights)
        return [*one.predict(query, return_std=True), one.loo_predictions_, one.discounted_rows_]


def with_typos(y):
    return y + 300 * np.isin(np.arange(len(y)), [3, 200, len(y) - 1]) + 1e7 * (y == y[50])


CHANGES = {
    "none": lambda y: y,
    "typos": with_typos,
    "own level": lambda y: y + 5000,
    "own scale": lambda y: 40 * y,
    "rounded": lambda y: np.round(40 * y, -1),
    "constant": lambda y: 0 * y + 1,
}


@pytest.mark.parametrize(
    ("name", "change", "is_weighted"),
    [
        *(("bayesian", change, False) for change in CHANGES),
        *((name, "typos", True) for name in ["forecast", "gaps", "mixed"]),
        ("forecast", "none", False),
        ("linear", "none", False),
        ("nystroem", "own level", True),
        ("plain", "none", True),
    ],
)
def test_sums_give_what_the_rows_give(name, change, is_weighted, monkeypatch):
    (X, y), meta = one_task(name, 450), None if name == "plain" else fitted(name)
    query = X[::40] if name == "gaps" else X[::40].assign(week=X["week"][::40] + 10)
    weights = 0.5 + np.arange(len(y)) % 3 if is_weighted else None
    monkeypatch.setattr(sufficient, "_LEAST_CELLS", 10**9)
    expected = answers(meta, X, y := CHANGES[change](y), weights, query)
    monkeypatch.setattr(sufficient, "_LEAST_CELLS", 0)
    monkeypatch.setattr(
        sufficient, "chunks", lambda n, _: (slice(i, i + 150) for i in range(0, n, 150))
    )
    found = answers(meta, X, y, weights, query)
    assert meta is None or sufficient.is_summed(
        meta.make_regressor().chorus._model.prior, np.array(len(y))
    )
    for own, other in zip(found[:3], expected[:3], strict=True):
        assert_allclose(own, other, rtol=1e-5, atol=1e-6)
    assert_array_equal(found[3], expected[3])
    assert len(found[3]) == (4 if change == "typos" and name != "mixed" else 0)


@pytest.mark.filterwarnings("ignore:Expected labels like", "ignore:.*lie after")
@pytest.mark.parametrize("name", ["linear", "bayesian", "forecast"])
def test_a_task_that_grows_tall_equals_one_fitted_at_once(name, monkeypatch):
    monkeypatch.setattr(sufficient, "_LEAST_CELLS", 0)
    (X, y), meta = one_task(name, 500), fitted(name)
    y, query = y if name == "linear" else with_typos(y), X[-3:].assign(week=[1, 30, 40])
    model = TaskRegressor(FrozenEstimator(meta))
    for rows in np.split(np.arange(500), [5, 400, 401, 499]):
        model.partial_fit(X.iloc[rows], y[rows])
    expected = meta.make_regressor().fit(X, y)
    assert_allclose(model.predict(query), expected.predict(query), rtol=1e-6)
    for each in [model, model.without_rows(spreads=True, latest_rows=True)]:
        found = each.predict(query, return_std=True)
        assert_allclose(found, expected.predict(query, return_std=True), rtol=1e-6)
    assert_array_equal(model.discounted_rows_, expected.discounted_rows_)


def test_a_tall_task_takes_memory_by_its_features_and_an_update_reads_one_row(monkeypatch):
    (X, y), model = one_task("bayesian"), TaskRegressor(FrozenEstimator(fitted("bayesian")))
    X, y = pd.concat(75 * [X]), np.tile(y, 75) + np.random.default_rng(0).normal(0, 0.1, 30_000)
    tracemalloc.start()
    model.fit(X, y).predict(X, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # The features of all rows, for each part of the prior, come to 300 MB.

    evaluate, counts = LearnedBasis.__call__, []
    monkeypatch.setattr(
        LearnedBasis, "__call__", lambda own, rows: counts.append(len(rows)) or evaluate(own, rows)
    )
    model.partial_fit(X[:1], y[:1])
    assert sum(counts) == 1
