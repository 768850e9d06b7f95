import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from support import make_tasks, series_table

from sklearn_meta import MetaRidge, MetaRidgeCV, TaskRegressor
from sklearn_meta.model_selection import CalendarSplit, compare

X, Y = series_table(20)


@pytest.mark.parametrize("gap", [0, 2])
@pytest.mark.parametrize("as_dates", [False, True])
def test_each_period_follows_all_that_is_learned_from(gap, as_dates):
    table = X.sample(frac=1, random_state=0)
    week, weeks = table["week"].to_numpy(), np.unique(X["week"])
    if as_dates:
        table["week"] = pd.to_datetime(7 * week, unit="D")
    splits = list(CalendarSplit(3, time="week", test_size=4, gap=gap).split(table))
    for (train, test), start in zip(splits, len(weeks) - np.array([12, 8, 4]), strict=True):
        assert train.tolist() == np.flatnonzero(week < weeks[start - gap]).tolist()
        assert test.tolist() == np.flatnonzero(np.isin(week, weeks[start : start + 4])).tolist()


def test_it_backtests_a_table_estimator():
    model, cv = TaskRegressor(MetaRidge(task="store", time="week")), CalendarSplit(2, time="week")
    scores = cross_val_score(model, X, Y, cv=cv, error_score="raise")
    weeks = np.unique(X["week"])
    is_past = X["week"] < weeks[-(len(weeks) // 3)]
    assert len(scores) == cv.get_n_splits()
    assert scores[-1] == model.fit(X[is_past], Y[is_past]).score(X[~is_past], Y[~is_past])


@pytest.mark.parametrize(
    ("cv", "table", "error", "message"),
    [
        (CalendarSplit(time="week", test_size=9), X, ValueError, "at least 46 distinct times, got"),
        (CalendarSplit(time=None), X, ValueError, "got None"),
        (CalendarSplit(time="week"), X.assign(week="early"), ValueError, "must hold numbers"),
        (CalendarSplit(time=0), make_tasks(9, 4), TypeError, "got a list of tasks"),
    ],
)
def test_what_cannot_be_split_is_refused(cv, table, error, message):
    with pytest.raises(error, match=message):
        next(cv.split(table))


def test_it_is_refused_where_whole_tasks_are_split():
    cv = CalendarSplit(time=0)
    with pytest.raises(ValueError, match="CalendarSplit splits their rows"):
        MetaRidgeCV(task="store", cv=cv).fit(X, Y)
    with pytest.raises(ValueError, match="CalendarSplit splits their rows"):
        compare(MetaRidge(task="store"), X, Y, cv=cv)
