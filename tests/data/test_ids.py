import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import stack

from sklearn_meta import MetaRidge, TaskRegressor


@pytest.fixture
def data(past):
    return stack(past)


@pytest.mark.parametrize(
    ("first", "added"), [(2**60, 5.0), (np.uint64(2**63), 5), (np.uint64(2**63), np.float32(5))]
)
def test_ids_of_another_numeric_type_merge_none(data, first, added):
    X, y, ids = data
    ids = ids.astype(np.asarray(first).dtype) + first
    model = TaskRegressor(MetaRidge()).fit(X, y, ids)
    before = model.predict(X, ids)
    model.partial_fit(X[:2], y[:2], np.full(2, added))
    assert model.tasks_.tolist() == [5, *np.unique(ids).tolist()]
    assert_array_equal(model.predict(X, ids), before)


def test_ids_that_no_type_holds_together_are_refused(data):
    X, y, ids = data
    model = TaskRegressor(MetaRidge()).fit(X, y, ids + 2**60)
    with pytest.raises(ValueError, match="must be exact"):
        model.partial_fit(X[:1], y[:1], [0.5])
    assert len(model.tasks_) == 20
    assert model.predict(X[:1], [0.5]) == pytest.approx(model.meta_.chorus_.prior_mean(X[:1]))
    nanoseconds = pd.Series(pd.to_datetime(ids, unit="ns", utc=True))
    for groups in [nanoseconds, [2**70 + task for task in ids.tolist()]]:
        with pytest.raises(ValueError, match="must be exact"):
            MetaRidge().fit(X, y, groups)


@pytest.mark.parametrize(
    ("known", "sent"),
    [
        ("Store1", "store1"),
        ("Store1", "Store 1"),
        ("007", "7.0"),
        (0.1, np.float32(0.1)),
        (np.float32(0.1), 0.1),
        (0.3, 0.1 + 0.2),
    ],
)
def test_a_near_match_is_named(data, known, sent):
    X, y, ids = data
    groups = np.where(ids == 0, known, ids.astype(type(known)) if known != "007" else "x")
    model = TaskRegressor(MetaRidge()).fit(X, y, groups)
    for use in [model.predict, lambda X, ids: model.partial_fit(X, y[:1], ids)]:
        with pytest.raises(ValueError, match=f"nearly matches the known task.*{str(known)[:5]}"):
            use(X[:1], np.array([sent]))


def test_numpy_strings_of_either_type_are_the_same_ids(data):
    X, y, ids = data
    text = ids.astype(str)
    model = TaskRegressor(MetaRidge()).fit(X, y, text.astype(np.dtypes.StringDType()))
    expected = TaskRegressor(MetaRidge()).fit(X, y, text).predict(X, text)
    assert_array_equal(model.predict(X, text), expected)
    gap = np.array([*text[1:], np.nan], np.dtypes.StringDType(na_object=np.nan))
    with pytest.raises(ValueError, match="task id is missing"):
        model.predict(X, gap)


@pytest.mark.parametrize("form", [list, pd.Series, pd.MultiIndex.from_tuples])
def test_tuples_are_refused_with_the_fix(data, form):
    X, y, ids = data
    with pytest.raises(ValueError, match="Give each part a column of its own"):
        MetaRidge().fit(X, y, form([("north", task) for task in ids]))
