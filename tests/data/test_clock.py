"""The time column, in every form that it may take."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from support import each_learner, learner, series_table

from sklearn_meta import BayesianMetaRidge, MetaRidge
from sklearn_meta.metrics import make_few_shot_scorer

(X, Y), (NEW, NEW_Y) = series_table(20), series_table(10, seed=1)
START = pd.Timestamp("2021-10-04")


def days(week):
    return pd.to_timedelta(7 * week, unit="D")


def as_tasks(table, y):
    return [(rows.drop(columns="store"), y[rows.index]) for _, rows in table.groupby("store")]


def first_rows_score(table, **settings):
    """Score a learner whose only feature is x, so that time can only order the rows."""
    only_x = make_column_transformer(("passthrough", ["x"]))
    meta = MetaRidge(task="store", time="week", preprocessor=only_x, **settings)
    return meta.fit(table(X), Y).score(table(NEW)[::-1], NEW_Y[::-1])


@pytest.mark.parametrize(
    "convert",
    [
        lambda week: week.astype("Int64"),
        lambda week: week.astype(object),
        lambda week: 1e9 + week / 8,
        days,
        lambda week: START + days(week),
        lambda week: (START + days(week)).dt.date,
        lambda week: (START + days(week)).dt.to_period("W"),
        # The local clock repeats an hour on that night.
        lambda week: (
            pd.Timestamp("2021-10-30 23:30Z") + week * pd.Timedelta("10min")
        ).dt.tz_convert("Europe/Berlin"),
    ],
)
def test_any_kind_of_time_orders_rows_alike(convert):
    found = first_rows_score(lambda table: table.assign(week=convert(table["week"])))
    assert found == pytest.approx(first_rows_score(lambda table: table))


@pytest.mark.parametrize(
    ("convert", "settings"),
    [
        (lambda X, y: (pl.DataFrame(X.to_dict("list")), y), {"task": "store", "time": "week"}),
        (lambda X, y: (X.to_numpy(), y), {"task": 0, "time": 1}),
        (lambda X, y: (X.to_numpy()[:, [1, 2, 0]], y), {"task": -1, "time": -3}),
        (lambda X, y: (X.to_numpy()[:, 1:], y, X["store"]), {"time": 0}),
        (lambda X, y: (as_tasks(X, y),), {"time": "week"}),
    ],
)
def test_any_form_of_table_gives_the_same_score(convert, settings):
    expected = MetaRidge(task="store", time="week").fit(X, Y).score(NEW, NEW_Y)
    found = MetaRidge(**settings).fit(*convert(X, Y)).score(*convert(NEW, NEW_Y))
    assert found == pytest.approx(expected)


def test_a_sparse_matrix_may_hold_the_time():
    meta = MetaRidge(time=0).fit(sparse.csr_array(X[["week", "x"]]), Y, X["store"])
    rows, known = sparse.csr_array(NEW[["week", "x"]][:12]), slice(5)
    errors = meta.make_regressor().fit(rows[known], NEW_Y[known]).predict(rows) - NEW_Y[:12]
    assert meta.score(rows, NEW_Y[:12], [-1] * 12) == pytest.approx(-np.mean(errors[5:] ** 2))


@each_learner
def test_an_unknown_time_is_an_error_that_names_the_row(name):
    gap = X.assign(week=X["week"].mask(X.index == 30))
    with pytest.raises(
        ValueError, match=r"'week', must be known in every row.* 1, first in .*task 2"
    ):
        learner(name, task="store", time="week").fit(gap, Y)


@pytest.mark.parametrize(
    ("table", "time", "error", "message"),
    [
        (X.assign(week="W" + X["week"].astype(str)), "week", ValueError, "such as 'W.*to_datetime"),
        (
            X.assign(week="early").astype({"week": "category"}),
            "week",
            ValueError,
            "text or categories",
        ),
        (X.assign(week=np.inf), "week", ValueError, "missing or infinite"),
        (X, "day", ValueError, "time='day'"),
        (X, "store", ValueError, "it is a task column"),
        (X, ["week"], TypeError, "one column of X, got list"),
        (X, True, TypeError, "got bool"),
    ],
)
def test_what_is_no_time_is_refused(table, time, error, message):
    with pytest.raises(error, match=message):
        BayesianMetaRidge(task="store", time=time).fit(table, Y)


def test_new_rows_need_the_kind_of_time_that_past_ones_had():
    only_x = make_column_transformer(("passthrough", ["x"]))
    meta = MetaRidge(task="store", time="week", preprocessor=only_x).fit(X, Y)
    with pytest.raises(ValueError, match="in column 'week', as in the past tasks"):
        meta.make_regressor().fit(NEW.assign(week=START + days(NEW["week"]))[:5], NEW_Y[:5])


@pytest.mark.parametrize("name", ["linear", "mixed"])
def test_time_stays_a_feature_and_changes_no_linear_fit(name):
    fits = [learner(name, task="store", time=each).fit(X, Y) for each in (None, "week")]
    plain, timed = (each.make_regressor().fit(NEW[:5], NEW_Y[:5]).predict(NEW) for each in fits)
    assert_allclose(timed, plain)
    random = make_few_shot_scorer(support="random")
    assert random(fits[1], NEW, NEW_Y) == pytest.approx(fits[0].score(NEW, NEW_Y))


def test_the_last_time_seen_covers_all_partitions_and_later_tasks():
    dated, new = (each.assign(week=START + days(each["week"])) for each in (X, NEW))
    lazy = dd.from_pandas(dated.assign(y=Y), npartitions=3)
    meta = MetaRidge(task="store", time="week").fit(lazy.drop(columns="y"), lazy["y"])
    later = new.assign(week=new["week"] + days(30))
    with pytest.warns(UserWarning, match=f"after {dated['week'].max().date()}, the last time"):
        meta.make_regressor().fit(later[:5], NEW_Y[:5]).predict_interval(later[5:12])
    regressor = meta.partial_fit(later[12:], NEW_Y[12:]).make_regressor()
    assert regressor.fit(later[:5], NEW_Y[:5]).predict_interval(later[5:8]).shape == (3, 2)
