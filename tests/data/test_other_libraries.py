"""Forms of input that other libraries produce, and settings that they offer."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, get_config
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeRegressor
from support import adapt, each_learner, frame, learner, long_table, messy_table, stack

from sklearn_meta import BayesianMetaRidge, CPRegressor, MetaRidge, TaskRegressor


@pytest.mark.parametrize(
    "settings", [{"kernel": "laplacian"}, {"primer": DecisionTreeRegressor()}], ids=str
)
def test_sparse_rows_may_have_64_bit_indices(settings):
    X = sparse.random_array((60, 2000), density=0.01, format="csr", random_state=0)
    y, ids = np.sin(np.arange(60)), np.arange(60) // 6

    def predict(dtype):
        rows = sparse.csr_array((X.data, X.indices.astype(dtype), X.indptr.astype(dtype)), X.shape)
        return adapt(MetaRidge(**settings).fit(rows, y, ids), (rows[:5], -y[:5], rows))

    assert_array_equal(predict(np.int64), predict(np.int32))


@pytest.mark.parametrize(
    "with_codes",
    [
        lambda X, codes: frame(X).assign(code=pd.Categorical(codes)),
        lambda X, codes: pl.DataFrame(X, ["x0", "x1"]).with_columns(
            code=pl.Series(codes.astype(str), dtype=pl.Enum(np.unique(codes).astype(str)))
        ),
    ],
    ids=["pandas", "polars"],
)
def test_frames_that_list_different_categories_give_one_categorical_column(past, with_codes):
    tasks = [(with_codes(X, i % 2 + np.arange(8) % 2), y) for i, (X, y) in enumerate(past)]
    assert MetaRidge().fit(tasks).chorus_.coef_names[2:] == ("code_0", "code_1", "code_2")


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas], ids=["polars", "arrow"])
def test_any_frame_gives_the_result_and_the_record_of_a_pandas_one(past, convert):
    X, y = long_table(past)
    X = X.assign(kind=np.tile(["p", "q"], 80), flag=X["x0"] > 0, n=np.arange(160) % 7)
    meta, other = (MetaRidge(task="store").fit(table, y) for table in [X, convert(X)])
    assert_allclose(other.transform(convert(X)), meta.transform(X))
    with pytest.warns(UserWarning, match="already seen exactly these tasks"):
        meta.score(convert(X.assign(store="new " + X["store"])), y)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tasks_may_differ_in_the_numeric_type_of_a_column(past, new, library):
    past = [(X.round() if i % 2 else X, y) for i, (X, y) in enumerate(past)]
    tasks = [
        (library({"a": X[:, 0].astype(int if i % 2 else float), "b": X[:, 1]}), y)
        for i, (X, y) in enumerate(past)
    ]
    assert_allclose(MetaRidge().fit(tasks).transform(tasks), MetaRidge().fit(past).transform(past))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_scorer_of_ones_own_gets_frames_of_the_users_library(past, library):
    X, y = long_table(past)
    X = library({name: X[name].to_list() for name in X})

    def scoring(learner, tasks):
        assert {(type(rows), rows.shape) for rows, _ in tasks} == {(type(X), (8, 2))}
        return learner.mu

    assert learner("cv", task="store", scoring=scoring).fit(X, y).mu_ == 0.8


@pytest.mark.parametrize("labels", [[0, 0], [np.nan, np.nan], [None, "a"], [0, pd.NA]], ids=str)
def test_labels_that_are_no_names_may_repeat_or_be_missing(past, new, labels):
    tasks = [(pd.DataFrame(X, columns=labels), y) for X, y in past]
    assert_allclose(adapt(MetaRidge().fit(tasks), new), adapt(MetaRidge().fit(past), new))


def test_a_number_far_down_a_column_of_text_is_one_more_level(past):
    X, y = long_table(past)
    mixed = pd.Series(["p"] * 159 + [1.5], dtype=object)
    chorus = MetaRidge(task="store").fit(X.assign(kind=mixed), y).chorus_
    assert chorus.coef_names[2:] == ("kind_1.5", "kind_p")


@pytest.mark.parametrize("name", ["linear", "cv", "bayesian"])
def test_the_multiprocessing_backend_gives_the_same(monkeypatch, past, new, name):
    monkeypatch.setattr("sklearn_meta._shards.base.SHARD_CELLS", 20)
    with joblib.parallel_config(backend="multiprocessing"):
        found = adapt(learner(name, n_jobs=2).fit(past), new)
    assert_allclose(found, adapt(learner(name).fit(past), new))


def test_a_masked_cell_is_missing_and_an_empty_mask_is_nothing(past, new):
    X, y, ids = stack(past)
    expected = adapt(MetaRidge().fit(X, y, ids), new)
    assert_array_equal(adapt(MetaRidge().fit(*map(np.ma.array, (X, y, ids))), new), expected)
    for place, message in enumerate(["X contains NaN", "y contains NaN.*masked", "id is missing"]):
        data = [np.ma.array(part) for part in (X, y, ids)]
        data[place][9] = np.ma.masked
        with pytest.raises(ValueError, match=message):
            MetaRidge(preprocessor="passthrough").fit(*data)
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        CPRegressor().fit(X, y, np.ma.masked_equal(ids, 3))


@each_learner
def test_tiny_units_are_right_or_refused(past, new, name):
    def scaled(X, y):
        return frame(X * [1, 1e-100]), y * 1e-100

    meta = learner(name).fit([scaled(*task) for task in past])
    found = adapt(meta, (*scaled(*new[:2]), scaled(new[2], 0)[0]))
    assert_allclose(found * 1e100, adapt(learner(name).fit(past), new), atol=1e-5)
    with pytest.raises(ValueError, match=r"column 'x1'.*underflow"):
        learner(name).fit([(frame(X * [1, 1e-200]), y) for X, y in past])
    with pytest.raises(ValueError, match=r"of y.*underflow"):
        learner(name).fit([(X, y * 1e-200) for X, y in past])


def test_arrow_string_views_are_text():
    X, y = messy_table(20, 8)
    table = pa.Table.from_pandas(X := X.assign(store="s" + X["store"].astype(str)))
    views = [f.with_type(pa.string_view()) if "string" in str(f.type) else f for f in table.schema]
    model = TaskRegressor(MetaRidge(task="store"))
    expected, table = model.fit(X, y).predict(X), table.cast(pa.schema(views))
    assert_allclose(model.fit(table, y).predict(table), expected)


class NeedsTheConfiguration(Ridge):
    def fit(self, X, y):
        assert get_config()["working_memory"] == 999
        return super().fit(X, y)


def test_workers_get_scikit_learns_configuration(past):
    with config_context(working_memory=999), parallel_config(backend="threading"):
        assert BayesianMetaRidge(mean=NeedsTheConfiguration(), n_jobs=2).fit(past).n_iter_
