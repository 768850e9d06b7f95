"""What the default learner learns of first rows, and of tasks with none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from support import after_five_rows, coverage, series_table, timed

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta._linalg.blend import blend, variance_parts

TIMED = BayesianMetaRidge(task="store", time="week")


def test_a_blend_minimises_its_objective_on_the_simplex():
    errors = np.random.default_rng(0).normal(size=(50, 4)) @ np.triu(np.ones((4, 4)))
    products, usual = errors.T @ errors, np.array([0.5, 0.5, 0, 0])
    best = optimize.minimize(
        lambda w: w @ products @ w / np.diag(products).min() + 0.3 * np.sum((w - usual) ** 2),
        usual,
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    assert_allclose(blend(products, usual, 0.3), best.x, atol=1e-5)


def test_the_parts_of_a_variance_are_the_likeliest():
    random = np.random.default_rng(0)
    parts, weights = random.random((500, 3)), random.random(500)
    errors = np.sqrt(parts @ [2, 0, 0.5]) * random.normal(size=500)
    best = optimize.minimize(
        lambda x: weights @ (np.log(parts @ x) + errors**2 / (parts @ x)),
        np.ones(3),
        bounds=[(1e-9, None)] * 3,
    )
    assert_allclose(variance_parts(parts, errors, weights), best.x, atol=0.01)


def test_random_walks_are_forecast_nearly_as_well_as_by_the_true_model():
    X, y = series_table(300, seed=1)
    asked, errors, covered = after_five_rows(timed("bayesian"), X, y)
    horizon = (X["week"] - np.repeat(X["week"][4::12].to_numpy(), 12))[asked]
    assert np.mean(errors**2) < 1.15 * np.mean(0.5**2 * horizon + 2 * 0.1**2)
    for rows in (horizon <= 2, horizon >= 8):
        assert covered[rows].mean() == pytest.approx(0.9, abs=0.05)


def test_known_tasks_are_forecast_from_their_latest_rows():
    X, y = series_table(60, 33)
    is_next = (X.groupby("store").cumcount() >= 30).to_numpy()
    errors = [
        TaskRegressor(meta).fit(X[~is_next], y[~is_next]).predict(X[is_next]) - y[is_next]
        for meta in (TIMED, clone(TIMED).set_params(time=None))
    ]
    assert np.mean(errors[0] ** 2) < 0.9 * np.mean(errors[1] ** 2)


@pytest.mark.simulation
def test_intervals_widen_beyond_the_last_time_for_a_drift_that_all_tasks_share():
    covered = []
    for seed in range(16):  # A draw is mostly covered wholly or not at all, so few would be noisy.
        random, week = np.random.default_rng(seed), np.tile(np.arange(30), 15)
        X, is_past = pd.DataFrame({"store": np.arange(15).repeat(30), "week": week}), week < 24
        y = random.normal(size=30).cumsum()[week] + 0.2 * random.normal(size=len(week))
        model = TaskRegressor(TIMED).fit(X[is_past], y[is_past])
        covered.append(coverage(model, X[~is_past], y[~is_past]))
        for store in (0, 99):
            std = model.predict(X[23:30].assign(store=store), return_std=True)[1]
            assert std[-1] > 2 * std[0]
    assert np.mean(covered) > 0.7  # Without time, about 0.2.


def beyond_seven_weeks(path):
    """Return the errors and the coverage over three more weeks of a path that all tasks share."""
    random, week = np.random.default_rng(0), np.tile(np.arange(10), 20)
    X = pd.DataFrame({"store": np.arange(20).repeat(10), "week": week, "x": random.random(200)})
    y, is_past = X["store"] + path(week) + 0.1 * random.normal(size=200), week < 7
    model = TaskRegressor(TIMED).fit(X[is_past], y[is_past])
    return model.predict(X[~is_past]) - y[~is_past], coverage(model, X[~is_past], y[~is_past])


def test_a_straight_trend_goes_on_beyond_the_last_time():
    errors = beyond_seven_weeks(lambda week: 2 * week)[0]
    # The pooled model shrinks its slope by 7% on so few rows, which is 0.4 in three weeks.
    assert np.mean(errors**2) ** 0.5 < 0.35


def test_a_bend_that_the_pooled_trees_learn_still_counts_as_drift():
    assert beyond_seven_weeks(lambda week: 8 * week**0.5)[1] > 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (X, 0 * y),
        lambda X, y: (X, 1.0 * X["week"]),
        lambda X, y: (X.assign(week=X["week"] // 12), y),
        lambda X, y: (X.assign(week=np.where(X.index == 11, 1e6, X["week"])), y),
        lambda X, y: (X[:36], y[:36]),
        lambda X, y: (X.assign(store=X.index // 2), y),
        lambda X, y: (X[["store", "week"]], y),
    ],
    ids=["constant", "exact", "ties", "far time", "three tasks", "two rows", "no other column"],
)
def test_awkward_series_give_finite_forecasts(change):
    X, y = change(*series_table(12))
    regressor = clone(TIMED).fit(X, y).make_regressor().fit(X[:2], y[:2] + 0.1)
    assert np.isfinite(regressor.predict(X.eval("week = 2 * week"), return_std=True)).all()


def test_tasks_that_never_move_in_time_teach_no_forecast_and_say_so():
    X, y = series_table(12)
    regressor = clone(TIMED).fit(X.assign(week=X["store"]), y).make_regressor().fit(X[:2], y[:2])
    with pytest.warns(UserWarning, match="three past tasks that span some"):
        regressor.predict_interval(X)


def test_with_no_rows_opposite_slopes_within_and_between_tasks_do_not_mislead():
    def table(seed):
        random, store = np.random.default_rng(seed), np.arange(200).repeat(10)
        centre, own = random.normal(size=200)[store], random.normal(size=2000)
        y = centre - 0.5 * own + 0.5 * random.normal(size=200)[store]
        return pd.DataFrame({"x": centre + own}), y + 0.3 * random.normal(size=2000), store

    (X, y, store), (X_new, y_new, new_store) = table(0), table(1)
    model = TaskRegressor(BayesianMetaRidge()).fit(X, y, store)
    predicted = model.predict(X_new, groups=1000 + new_store)
    pooled = LinearRegression().fit(X, y).predict(X_new)
    assert np.mean((predicted - y_new) ** 2) < 1.02 * np.mean((pooled - y_new) ** 2)
    assert coverage(model, X_new, y_new, groups=1000 + new_store) == pytest.approx(0.9, abs=0.04)
    assert_allclose(model.meta_.make_regressor().predict_prior(X_new), predicted)
    assert_allclose(model.meta_.chorus_.prior_mean(X_new), predicted)
