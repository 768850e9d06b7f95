"""Finding the time column, and the table of each task's next steps."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from sklearn_meta import MetaRidge, PerTaskLearner, TaskRegressor
from sklearn_meta.displays import ForecastDisplay
from sklearn_meta.exceptions import DataWarning
from sklearn_meta.model_selection import compare

pytestmark = pytest.mark.filterwarnings("ignore:.*lie after")
DAYS = pd.date_range("2021-01-01", periods=12)


def table(times=DAYS, **columns):
    X = pd.DataFrame({"store": np.repeat(["a", "$b$", "c"], len(times))})
    X["when"] = times[np.tile(np.arange(len(times)), 3)]
    return X.assign(**columns), np.random.default_rng(0).normal(size=len(X))


def fitted(X, y, **settings):
    return TaskRegressor(MetaRidge(**{"task": "store"} | settings)).fit(X, y)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda X: X, "when"),
        (lambda X: X.assign(when=X["when"].dt.strftime("%Y-%m-%d")), "when"),
        (lambda X: X.assign(opened=DAYS[np.arange(36) // 12]), "when"),
        (pl.from_pandas, "when"),
        (lambda X: X.assign(paid=X["when"][::-1].to_numpy()), None),
        (lambda X: X.assign(when=np.arange(36)), None),
    ],
    ids=["dates", "text", "beside a task's date", "polars", "two dates", "numbers"],
)
def test_auto_takes_the_one_date_that_varies_within_tasks(change, expected):
    X, y = table()
    assert fitted(change(X), y).time_ == expected
    assert fitted(change(X), y, time=None).time_ is None


def test_dates_with_gaps_are_no_time_and_it_says_so():
    X, y = table()
    with pytest.warns(DataWarning, match="1 are missing, so nothing is forecast"):
        assert fitted(X.assign(when=X["when"].mask(X.index == 3)), y).time_ is None


def test_a_comparison_finds_the_time_that_a_learner_would():
    X, y = table()
    X["when"] = X["when"].dt.strftime("%Y-%m-%d")
    assert "first rows" in str(compare(MetaRidge(task="store"), X, y, n_shots=3, cv=3))


def test_a_named_time_comes_before_auto_in_a_comparison():
    X, y = table(np.arange(12))
    learners = {"own": MetaRidge(task="store", time="when"), "plain": PerTaskLearner(Ridge())}
    assert "first rows" in str(compare(learners, X, y, n_shots=3, cv=3))


HOURS = pd.date_range("2021-03-01", periods=24 * 19, freq="h")
SCHEDULES = {
    "numbers": 5 * np.arange(20),
    "quarters of a year": 2000 + np.arange(20) / 4,
    "tenths": np.arange(20) / 10,
    "durations": pd.to_timedelta(np.arange(20), unit="h"),
    "opening hours": HOURS[(HOURS.hour >= 8) & (HOURS.hour <= 18)][:-5],
    "summer time": pd.date_range("2021-03-12", periods=20, tz="Europe/Paris"),
    "local months": pd.date_range("2020-01-01", periods=20, freq="MS", tz="Australia/Sydney"),
    **{
        f: pd.date_range("2020-01-01", periods=25, freq=f)
        for f in ["B", "W", "MS", "ME", "QE", "YS"]
    },
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_next_steps_follow_the_calendar(name):
    times = SCHEDULES[name]
    model, (X, _) = fitted(*table(times[:-8]), time="when"), table(times[-8:])
    found, X = model.forecast(8, coverage=0.8), X.sort_values("store", kind="stable")
    assert list(found) == ["store", "when", "prediction", "lower", "upper"]
    assert found["store"].tolist() == X["store"].tolist()
    expected = X["when"].tolist()
    assert found["when"].tolist() == (pytest.approx(expected) if name == "tenths" else expected)
    assert_allclose(found["prediction"], model.predict(X))
    assert_allclose(found[["lower", "upper"]], model.predict_interval(X, 0.8))


def test_each_task_goes_on_from_its_own_last_row():
    X, y = table(np.arange(12))
    model = fitted(X[:-4], y[:-4], time="when").partial_fit(X[:1].assign(when=20), y[:1])
    assert model.forecast(1)["when"].tolist() == [12, 21, 8]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_the_result_is_in_the_library_of_the_table(convert):
    X, y = table()
    found = fitted(convert(X), y).forecast(2)
    assert type(found) is type(convert(X))
    assert_allclose(found["prediction"].to_numpy(), fitted(X, y).forecast(2)["prediction"])


@pytest.mark.parametrize("keys", [["store", "when"], ["when"]])
def test_other_columns_are_matched_by_task_and_time(keys):
    X, y = table(price=np.arange(36) % 12 % 5, area=np.arange(36) // 12)
    is_past = (X["when"] < DAYS[10]).to_numpy()
    model, later = fitted(X[is_past], y[is_past]), X[~is_past].sort_values("store", kind="stable")
    given = X[["price", *keys]].drop_duplicates()[::-1]
    assert_allclose(model.forecast(2, given)["prediction"], model.predict(later))
    with pytest.raises(ValueError, match=r"later values of the columns \['price'\]"):
        model.forecast(2)
    with pytest.raises(ValueError, match=r"one row of X for task '\$b\$' at 2021-01-13, got 0"):
        model.forecast(3, given)


def test_ids_may_be_groups_several_columns_or_a_column_of_an_array():
    X, y = table(np.arange(12))
    X["store"] = np.arange(36) // 12
    expected = fitted(X, y, time="when").forecast(2)
    by_groups = TaskRegressor(MetaRidge(time="when")).fit(X[["when"]], y, X["store"]).forecast(2)
    of_array = fitted(X.to_numpy(), y, task=0, time=1).forecast(2)
    of_two = fitted(X.assign(chain="x"), y, task=["chain", "store"], time="when").forecast(2)
    for found in (by_groups, of_array, of_two.drop(columns="chain")):
        assert_allclose(found.to_numpy(float), expected.to_numpy(float))


def test_a_forecast_needs_a_time_and_a_horizon():
    with pytest.raises(ValueError, match="needs a time column"):
        fitted(*table(np.arange(12))).forecast(2)
    with pytest.raises(ValueError, match="horizon"):
        fitted(*table()).forecast(0)


def test_the_picture_has_the_history_the_forecast_and_its_band():
    pyplot, (X, y) = pytest.importorskip("matplotlib.pyplot"), table()
    model = fitted(X[::-1], y[::-1])
    display, expected = ForecastDisplay.from_estimator(model, "$b$", 3), model.forecast(3)[:3]
    history, forecast = display.ax_.lines
    assert_allclose(history.get_ydata(), y[12:24])
    assert_allclose(forecast.get_ydata(), expected["prediction"])
    assert_allclose(display.interval, expected[["lower", "upper"]])
    assert display.times.tolist() == expected["when"].tolist()
    assert (display.ax_.get_title(), display.ax_.get_xlabel()) == (r"\$b\$", "when")
    pyplot.close(display.figure_)
    with pytest.raises(ValueError, match="got 'z'"):
        ForecastDisplay.from_estimator(model, "z", 3)
