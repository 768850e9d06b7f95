import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import long_table, series_table

from sklearn_meta import MetaRidge, TaskRegressor


def before(meta, columns, **params):
    step = make_column_transformer((StandardScaler(), columns), **params)
    return make_pipeline(step, TaskRegressor(meta))


def test_columns_are_found_under_the_names_that_the_step_gives_them():
    (X, y), meta = series_table(20), MetaRidge(task="store", time="week")
    pipeline = before(meta, ["x"], remainder="passthrough").set_output(transform="pandas")
    later = X.assign(week=X["week"] + 30)
    assert_allclose(pipeline.fit(X, y).predict(later), TaskRegressor(meta).fit(X, y).predict(later))


@pytest.mark.parametrize("remainder", ["drop", "passthrough"])
def test_a_lost_task_column_comes_with_the_fix(past, remainder):
    with pytest.raises(ValueError, match=r"remainder='passthrough'\).set_output"):
        before(MetaRidge(task="store"), ["x0", "x1"], remainder=remainder).fit(*long_table(past))


def test_a_position_that_the_step_has_moved_is_noticed():
    X, y = series_table(20)
    X["x"] = X["x"].round()
    with pytest.raises(ValueError, match="ColumnTransformer moves columns"):
        before(MetaRidge(task=0), [2], remainder="passthrough").fit(X.to_numpy(), y)
