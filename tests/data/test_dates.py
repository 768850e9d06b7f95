"""Dates, periods and durations."""

import datetime
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose
from support import learner, messy_table, plain_table, rmse_after_five_rows

from sklearn_meta import BayesianMetaRidge, MetaRidge
from sklearn_meta.model_selection import CalendarSplit

START = pd.Timestamp("2020-01-01")


def dated(seed, first_day):
    X, y, random = plain_table(60, seed=seed)
    days = first_day + random.integers(730, size=len(y))
    y = y + days / 365 + 2 * np.sin(2 * np.pi * days / 365.25) + 2 * (days % 7 == 3)
    return X[["x0", "x1", "x2", "store"]].assign(day=START + pd.to_timedelta(days, unit="D")), y


@pytest.mark.parametrize("name", ["linear", "cv", "bayesian"])
def test_the_trend_and_seasons_carry_into_later_years(name):
    assert (
        rmse_after_five_rows(learner(name, task="store", time=None), dated(0, 0), dated(1, 730))
        < 1.05
    )


def names_for(values):
    table = pd.DataFrame({"d": values})
    return MetaRidge().fit(table, np.sin(table.index), table.index % 2).chorus_.coef_names


@pytest.mark.parametrize(
    ("step", "count", "waves"),
    [
        ("YS", 30, {}),
        ("6MS", 12, {"year": 1}),
        ("QS", 12, {"year": 3}),
        ("MS", 8, {}),
        ("MS", 12, {"year": 6}),
        ("ME", 40, {"year": 6}),
        ("W", 110, {"year": 6}),
        ("D", 5, {}),
        ("D", 90, {"week": 6}),
        ("B", 400, {"year": 6, "week": 4}),
        ("h", 12, {}),
        ("h", 72, {"day": 6}),
        ("12h", 30, {"week": 6, "day": 1}),
    ],
)
def test_only_the_seasons_that_the_data_span_and_resolve_are_used(step, count, waves):
    first, *others = names_for(pd.date_range(START, periods=count, freq=step))
    cycles = [name.split("_")[1] for name in others]
    assert first == "d_days" and {cycle: cycles.count(cycle) for cycle in cycles} == waves


def arrow(table, kind):
    return table.astype({"day": pd.ArrowDtype(kind)})


FORMS = {
    "seconds": lambda X: X.astype({"day": "datetime64[s]"}),
    "date objects": lambda X: X.assign(day=X["day"].dt.date),
    "timestamp objects": lambda X: X.astype({"day": object}),
    "zoned": lambda X: X.assign(day=X["day"].dt.tz_localize("America/Chicago")),
    "zoned objects": lambda X: X.assign(day=X["day"].dt.tz_localize("Asia/Tokyo").astype(object)),
    "periods": lambda X: X.assign(day=X["day"].dt.to_period("D")),
    "period objects": lambda X: X.assign(day=X["day"].dt.to_period("D").astype(object)),
    "arrow dates": lambda X: arrow(X, pa.date32()),
    "arrow timestamps": lambda X: arrow(X, pa.timestamp("ms")),
    "polars": pl.from_pandas,
    "polars dates": lambda X: pl.from_pandas(X).with_columns(pl.col("day").dt.date()),
    "arrow table": pa.Table.from_pandas,
}


@cache
def prior_means(form):
    X, y = messy_table(8, 12)
    X.loc[::11, "day"] = pd.NaT
    X = FORMS[form](X) if form else X
    chorus = BayesianMetaRidge(task="store", kernel="linear", time=None).fit(X, y).chorus_
    assert chorus.coef_names[-1] == "day_missing"
    return chorus.prior_mean(X)


@pytest.mark.parametrize("form", FORMS)
def test_every_type_of_date_gives_the_same_model(form):
    assert_allclose(prior_means(form), prior_means(None), rtol=1e-7)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X,
        lambda X: X.astype({"x0": object}),
        pl.from_pandas,
        lambda X: X.assign(x0=(START + X["x0"]).dt.time),
        lambda X: pl.from_pandas(X.assign(x0=(START + X["x0"]).dt.time)),
    ],
)
def test_a_duration_or_a_time_of_day_is_its_number_of_days(form):
    X, y, random = plain_table(10)
    seconds = pd.Series(random.integers(86400, size=len(y))).mask(X.index % 9 == 0)
    tables = form(X.assign(x0=pd.to_timedelta(seconds, unit="s"))), X.assign(x0=seconds / 86400)
    assert_allclose(*(MetaRidge(task="store").fit(T, y).chorus_.prior_mean(T) for T in tables))


def test_an_instant_is_read_on_the_past_tasks_clock():
    X, y, random = plain_table(10)
    hours = pd.to_timedelta(random.integers(200, size=len(y)), unit="h")
    X["at"] = (START + hours).tz_localize("Europe/Paris")
    chorus = MetaRidge(task="store").fit(X, y).chorus_
    assert_allclose(*map(chorus.prior_mean, [X, X.assign(at=X["at"].dt.tz_convert("UTC"))]))
    with pytest.raises(ValueError, match=r"such as Europe/Paris, in column 'at'.*tz_localize"):
        chorus.prior_mean(X.assign(at=X["at"].dt.tz_localize(None)))


@pytest.mark.parametrize("value", [20210304, datetime.timedelta(3)])
def test_a_date_column_must_stay_one(value):
    X, y = messy_table(8, 12)
    chorus = MetaRidge(task="store").fit(X, y).chorus_
    with pytest.raises(ValueError, match=r"Expected dates in column 'day'.*to_datetime"):
        chorus.prior_mean(X.assign(day=value))
    with pytest.warns(UserWarning, match="missing value in column 'day'"):
        assert np.isfinite(chorus.prior_mean(X.assign(day=None))).all()


@pytest.mark.parametrize("name", ["linear", "bayesian"])
@pytest.mark.filterwarnings("ignore:.*lie after")
def test_a_date_that_does_not_matter_costs_little(name):
    plain, with_date = [], []
    for seed in (0, 1):
        X, y, random = plain_table(60, seed=seed)
        day = START + pd.to_timedelta(1000 * random.random(len(y)), unit="D")
        plain.append((X, y))
        with_date.append((X.assign(day=day), y))
    meta = learner(name, task="store")
    assert rmse_after_five_rows(meta, *with_date) < 1.1 * rmse_after_five_rows(meta, *plain)


def hourly():
    """Return a table whose hours cross the night on which Berlin's clocks go back."""
    X, y, random = plain_table(10)
    hours = random.integers(96, size=len(y))
    at = pd.Timestamp("2021-10-29", tz="UTC") + pd.to_timedelta(hours, unit="h")
    return X.assign(at=at.tz_convert("Europe/Berlin")), y + np.sin(hours / 3.82)


IN_BERLIN = {
    "arrow in pandas": lambda X: X.astype(
        {"at": pd.ArrowDtype(pa.timestamp("us", "Europe/Berlin"))}
    ),
    "dateutil": lambda X: X.assign(at=X["at"].dt.tz_convert(tz.gettz("Europe/Berlin"))),
    "objects": lambda X: X.assign(at=pd.Series([t.to_pydatetime() for t in X["at"]], dtype=object)),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
}


@pytest.mark.parametrize("form", IN_BERLIN.values(), ids=IN_BERLIN)
def test_the_same_instants_give_the_same_result_in_any_type(form):
    X, y = hourly()
    meta = MetaRidge(task="store", time="at")
    expected = meta.fit(X, y).chorus_.prior_mean(X)
    assert_allclose(meta.chorus_.prior_mean(form(X)), expected)
    assert_allclose(meta.fit(form(X), y).chorus_.prior_mean(X), expected)
    for train, test in CalendarSplit(40, time="at", test_size=1).split(form(X)):
        assert X["at"].iloc[train].max() < X["at"].iloc[test].min()


@pytest.mark.parametrize("form", IN_BERLIN.values(), ids=IN_BERLIN)
@pytest.mark.parametrize("offset", ["+02:00", "-03:30"])
def test_a_fit_at_a_fixed_offset_predicts_any_type(form, offset):
    X, y = hourly()
    fixed = X.assign(at=X["at"].dt.tz_convert(offset))
    chorus = MetaRidge(task="store", time="at").fit(fixed, y).chorus_
    assert_allclose(chorus.prior_mean(form(X)), chorus.prior_mean(fixed))
