"""Any regressor on all past rows, plus an offset for the new task."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor
from support import adapt, draw, long_table, make_tasks, messy_table, series_table, stack

from sklearn_meta import MetaRidge, PooledLearner, certify
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import compare, few_shot_curve


def levels(X, random):
    return random.normal() + X[:, 0]


@pytest.mark.parametrize("estimator", [LinearRegression(), DecisionTreeRegressor(max_depth=6)])
def test_the_offset_is_shrunk_as_a_random_intercept_is(estimator):
    """Levels have a variance of 1 and the noise of 4, so four rows count for about half."""
    meta = PooledLearner(estimator).fit(*draw(levels, 400, 10, noise=2))
    X = np.random.default_rng(1).normal(size=(4, 2))
    shared = meta.estimator_.predict(X)
    assert_allclose(adapt(meta, (X, shared + 1, X)) - shared, 0.5, atol=0.07)


def test_the_estimator_learns_from_all_rows_and_weights_count_rows(past, new):
    X, y, ids = stack(past)
    weights = 1 + np.arange(len(y)) % 3
    meta = PooledLearner(Ridge()).fit(X, y, ids, sample_weight=weights)
    assert_allclose(meta.estimator_.coef_, Ridge().fit(X, y, weights).coef_)
    twice = meta.make_regressor().fit(*new[:2], sample_weight=[2, 1, 1, 1, 0])
    rows = [0, 0, 1, 2, 3]
    assert_allclose(twice.predict(new[2]), adapt(meta, (new[0][rows], new[1][rows], new[2])))


@pytest.mark.parametrize("n_shots", [5, None])
def test_scores_in_bulk_equal_a_loop_over_regressors(n_shots):
    meta = PooledLearner(Ridge(), task="store", target_range=(-9, 12))
    meta, (X, y), errors = meta.fit(*series_table(20)), series_table(4, seed=1), []
    for rows in X.groupby("store").indices.values():
        splits = [(np.delete(rows, i), rows[[i]]) for i in range(12)]
        for known, asked in splits if n_shots is None else [(rows[:5], rows[5:])]:
            errors.append(adapt(meta, (X.iloc[known], y[known], X.iloc[asked])) - y[asked])
    if n_shots is not None:
        meta = meta.set_params(time="week").fit(*series_table(20))
    assert make_few_shot_scorer(n_shots)(meta, X, y) == pytest.approx(-np.mean(np.square(errors)))


@pytest.mark.parametrize("load", [pd.read_csv, pl.read_csv])
def test_lightgbm_takes_text_dates_and_gaps_as_they_are_read(load):
    X, y = messy_table(30, 12)
    X = load(io.StringIO(X.to_csv(index=False)))
    rival = PooledLearner(LGBMRegressor(n_estimators=30, min_child_samples=5, verbose=-1, n_jobs=1))
    found = compare({"ours": MetaRidge(task="store"), "rival": rival}, X, y, support="random").mse
    assert found["rival"] < 0.8 * found["per-task ridge"]


def test_its_curve_is_that_of_the_built_in_pooled_models():
    X, y, ids = draw(levels, 60, 12)
    curve = few_shot_curve(PooledLearner(LinearRegression()), X, y, groups=ids, n_shots=[0, 5])
    for each, name in zip(curve.comparisons, ["pooled ridge", "pooled + offset"], strict=True):
        assert each.mse["PooledLearner"] == pytest.approx(each.mse[name], rel=0.1)


def test_its_tasks_count_as_seen(past, unseen):
    meta, rival = MetaRidge().fit(past), PooledLearner(DummyRegressor())
    found = certify(meta, unseen, share=0.8, baseline=clone(rival).fit(past))
    assert found.share_won > 0.5 and "with what it learned beforehand" in found.claim
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, unseen, share=0.8, baseline=rival.fit(unseen))


def test_a_regressor_outlives_a_refit_and_bad_input_is_refused(past, unseen, new):
    meta = PooledLearner(Ridge())
    with pytest.raises(NotFittedError):
        meta.make_regressor()
    regressor, before = meta.fit(past).make_regressor(), adapt(meta, new)
    meta.fit(unseen)
    assert_allclose(clone(regressor).fit(*new[:2]).predict(new[2]), before)
    with pytest.raises(TypeError, match="must be a regressor"):
        PooledLearner(LogisticRegression()).fit(past)
    X, y = long_table(make_tasks(5, 8))
    with pytest.raises(ValueError, match="x1"):
        PooledLearner(Ridge(), task="store").fit(X, y).make_regressor().fit(X[["x0"]], y)
