"""The forms that tasks arrive in, and tables as pandas and polars really load them."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.impute import SimpleImputer
from support import (
    IS_OLD_SKLEARN,
    adapt,
    each_learner,
    frame,
    learner,
    long_table,
    make_tasks,
    stack,
)

from sklearn_meta import MetaRidge, TaskRegressor
from sklearn_meta._data.sources import sort_by_id
from sklearn_meta._data.tables import take_rows
from sklearn_meta.metrics import make_loo_scorer


def shuffled_table(tasks):
    table, y = long_table(tasks)
    table = table.assign(y=y).sample(frac=1, random_state=0)
    table["store"] = pd.Categorical(table["store"], [*sorted(set(table["store"])), "unused"])
    return table.drop(columns="y"), table["y"]


FORMS = {
    "groups": lambda X, y, ids: ({}, (X, y, ids), np.asarray),
    "lists": lambda X, y, ids: ({}, (X.tolist(), y.tolist(), ids.tolist()), np.ndarray.tolist),
    "numpy column": lambda X, y, ids: ({"task": -1}, (np.c_[X, ids], y), np.asarray),
    "numpy objects": lambda X, y, ids: (
        {"task": 0},
        ([[f"s{i:03}", *row] for i, row in zip(ids, X, strict=True)], y),
        np.asarray,
    ),
    "fortran": lambda X, y, ids: ({}, (np.asfortranarray(X), y, ids), np.asfortranarray),
    "sparse": lambda X, y, ids: ({}, (sparse.csc_matrix(X), y, ids), sparse.coo_array),
    "sparse column": lambda X, y, ids: (
        {"task": 0},
        (sparse.csr_array(np.c_[ids, X]), y),
        np.asarray,
    ),
    "polars": lambda X, y, ids: (
        {"task": "id"},
        (pl.from_pandas(frame(X).assign(id=ids)), pl.Series(y)),
        lambda rows: pl.from_pandas(frame(rows)),
    ),
    "date ids": lambda X, y, ids: (
        {"task": "day"},
        (frame(X).assign(day=pd.to_datetime(ids, unit="D")), y),
        frame,
    ),
}


@each_learner
@pytest.mark.parametrize("form", FORMS)
def test_every_long_table_gives_what_the_list_gives(new, name, form):
    past = make_tasks(12, (4, 9))
    settings, data, convert = FORMS[form](*stack(past))
    found = adapt(learner(name, **settings).fit(*data), (convert(new[0]), new[1], convert(new[2])))
    assert_allclose(found, adapt(learner(name).fit(past), new), rtol=1e-6)


@pytest.mark.parametrize(
    "convert", [frame, sparse.csr_matrix, np.ndarray.tolist, lambda X: pl.from_pandas(frame(X))]
)
def test_a_list_may_hold_any_kind_of_table(past, new, convert):
    meta = MetaRidge().fit([(convert(X), list(y)) for X, y in past])
    found = adapt(meta, (convert(new[0]), new[1], convert(new[2])))
    assert_allclose(found, adapt(MetaRidge().fit(past), new))


def test_string_ids_shuffled_rows_and_an_unused_category(past, new):
    meta, expected = MetaRidge(task="store").fit(*shuffled_table(past)), MetaRidge().fit(past)
    assert_allclose(meta.prototype_outputs(frame(new[0])), expected.prototype_outputs(new[0]))
    assert list(meta.feature_names_in_) == ["x0", "x1", "store"]
    assert meta.chorus_.feature_names == ("x0", "x1")


def test_tables_cut_from_a_long_one_may_keep_its_task_column(past):
    table, y = long_table(past)
    parts = [(table.iloc[rows], y[rows]) for rows in table.groupby("store").indices.values()]
    assert MetaRidge(task="store").fit(parts).chorus_.feature_names == ("x0", "x1")


def test_large_integer_ids_stay_apart(past):
    X, y, ids = stack(past)
    table = frame(X.astype(np.float32)).assign(id=ids + 2**60)
    assert MetaRidge(task="id").fit(table, y).chorus_.n_tasks == 20
    with pytest.raises(ValueError, match="float32 merges"):
        MetaRidge(task=0).fit(np.c_[ids + 20_000_000, X].astype(np.float32), y)


def messy_csv():
    table, y = long_table(make_tasks(10, 6))
    table = table.assign(
        count=np.arange(60) % 7, promo=np.arange(60) % 3 == 0, colour=list("rgb") * 20
    )
    return table.to_csv(index=False), y + table["promo"].to_numpy() + (table["colour"] == "g")


LOADERS = {
    "pandas": pd.read_csv,
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "arrow": lambda file: pd.read_csv(file, dtype_backend="pyarrow"),
    "categories": lambda file: pd.read_csv(file, dtype={"colour": "category", "store": "category"}),
    "objects": lambda file: pd.read_csv(file).astype(object),
    "polars": pl.read_csv,
    "polars categories": lambda file: pl.read_csv(
        file, schema_overrides={"colour": pl.Categorical}
    ),
    "arrow dictionary": lambda file: pl.read_csv(
        file, schema_overrides={"colour": pl.Categorical}
    ).to_pandas(use_pyarrow_extension_array=True),
}
each_loader = pytest.mark.parametrize("load", LOADERS.values(), ids=LOADERS)


@each_loader
def test_loaded_tables_equal_their_one_hot_encoding(load):
    text, y = messy_csv()
    table, plain = load(io.StringIO(text)), pd.read_csv(io.StringIO(text))
    encoded = pd.get_dummies(plain, columns=["colour"])
    ours, expected = (TaskRegressor(MetaRidge(task="store")).fit(X, y) for X in (table, encoded))
    assert_allclose(ours.predict(table), expected.predict(encoded))
    assert ours.meta_.chorus_.coef_names == tuple(encoded.columns.drop("store"))


@each_loader
def test_a_missing_id_names_its_row(load):
    text, y = messy_csv()
    table = pd.read_csv(io.StringIO(text), dtype=str)
    table.loc[20, "store"] = None
    with pytest.raises(ValueError, match=r"task id is missing.*row 20"):
        MetaRidge(task="store").fit(load(io.StringIO(table.to_csv(index=False))), y)


@each_loader
def test_gaps_and_an_empty_column_are_read_alike_by_every_loader(load):
    text, y = messy_csv()
    table = pd.read_csv(io.StringIO(text), dtype=str).assign(empty=None)
    for row, column in enumerate(["x1", "count", "promo", "colour"]):
        table.loc[row::7, column] = None
    text = table.to_csv(index=False)
    ours, expected = (
        TaskRegressor(MetaRidge(task="store")).fit(X, y).predict(X, return_std=True)
        for X in (load(io.StringIO(text)), pd.read_csv(io.StringIO(text)))
    )
    assert_allclose(ours, expected)


@pytest.mark.parametrize("loader", ["pandas", "nullable", "arrow", "polars"])
def test_an_imputer_as_preprocessor_takes_missing_values(past, unseen, loader):
    if loader == "polars" and IS_OLD_SKLEARN:
        pytest.skip("scikit-learn's own transformers lose polars column names before 1.9")

    def with_gaps(tasks, first_id, fill=None):
        table, y = long_table(tasks, first_id)
        table.loc[::9, "x1"] = fill
        return LOADERS[loader](io.StringIO(table.to_csv(index=False))), y

    imputing = MetaRidge(
        task="store", preprocessor=SimpleImputer(strategy="constant", fill_value=0)
    )
    filled = MetaRidge(task="store", preprocessor="passthrough").fit(*with_gaps(past, 0, 0))
    score = make_loo_scorer()(imputing.fit(*with_gaps(past, 0)), *with_gaps(unseen, 100))
    assert score == pytest.approx(make_loo_scorer()(filled, *with_gaps(unseen, 100, 0)))


def test_an_unknown_category_encodes_as_zeros():
    text, y = messy_csv()
    table = pd.read_csv(io.StringIO(text)).drop(columns="store")
    regressor = MetaRidge().fit(table, y, np.arange(60) // 6).make_regressor().fit(table[:5], y[:5])
    expected = table.iloc[:, :4].to_numpy(float) @ regressor.coef_[:4] + regressor.intercept_
    with pytest.warns(UserWarning, match="No past task had the level 'mauve' in column 'colour'"):
        assert_allclose(regressor.predict(table.assign(colour="mauve")), expected)
    with (
        pytest.warns(UserWarning, match="feature names"),
        pytest.raises(ValueError, match="data frame"),
    ):
        regressor.predict(table.to_numpy())


def test_numbered_categories_match_plain_numbers_and_decimals_are_numbers(past):
    table, y = long_table(past)
    table = table.assign(size=np.arange(160) % 3, x0=[Decimal(str(x)) for x in table["x0"]])
    chorus = MetaRidge(task="store").fit(table.astype({"size": "category"}), y).chorus_
    assert_allclose(*(chorus.prior_mean(table.astype({"size": t})) for t in ["category", float]))


X8, Y8, IDS8 = stack(make_tasks(2, 4))


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({}, ([],), "at least one task"),
        ({}, (iter([(X8, Y8)]),), r"list\("),
        ({}, ([(X8, Y8)], Y8), "carries its own"),
        ({}, ([(X8, Y8), (X8, Y8, Y8)],), "task 1 is not"),
        ({}, ([(X8, Y8), (X8, Y8[1:])],), "task 1.*8 rows and y has 7"),
        ({}, ([(X8, Y8), (X8[0], Y8[:2])],), "task 1.*2D"),
        ({}, ([(X8, Y8), (X8[:0], Y8[:0])],), "task 1 has no rows"),
        ({}, ([(X8, Y8), (X8[:, :1], Y8)],), "task 0 has 2.*task 1 has 1"),
        ({}, ([(frame(X8), Y8), (frame(X8)[["x1", "x0"]], Y8)],), r"task 1 has \['x1', 'x0'\]"),
        ({}, (X8, Y8, IDS8[1:]), "8 task ids"),
        ({}, (X8, Y8, np.c_[IDS8, IDS8]), "one task id for each row"),
        ({}, (X8, Y8, [1, "1"] * 4), "one type"),
        ({}, (X8, list("abcdefgh"), IDS8), "y must be numeric"),
        ({}, (X8, "price", IDS8), "only in a data frame"),
        ({}, (X8 * 1e160, Y8, IDS8), "overflow"),
        ({}, (pl.LazyFrame({"x": Y8}), Y8, IDS8), "collect"),
        ({}, (X8, Y8 + 1j, IDS8), "Complex"),
        ({}, (X8, IDS8.astype("datetime64[D]"), IDS8), "y must be numeric"),
        ({}, (np.c_[X8.astype(object), list("abcdefgh")], Y8, IDS8), "column 2"),
        ({}, (frame(X8).assign(day=[datetime.date(2020, 1, 1), 3] * 4), Y8, IDS8), "column 'day'"),
        ({}, (frame(X8).assign(tags=[["a"]] * 8), Y8, IDS8), "column 'tags'"),
        ({}, (frame(X8).assign(c="a", x1=-np.inf), Y8, IDS8), "infinity, in column 'x1' of task 0"),
        ({}, (frame(X8).assign(c="a"), Y8 * 1e160, IDS8), "overflow"),
        ({"task": ["x0", 0]}, (frame(X8), Y8), "names a column twice"),
        ({"task": []}, (frame(X8), Y8), "Expected a task id"),
        ({}, (frame(X8)[["x0", "x0"]], Y8, IDS8), "unique column names"),
        ({"task": "shop"}, (frame(X8), Y8), r"task='shop'.*\['x0', 'x1'\]"),
        ({"task": 1}, (pd.DataFrame(X8, columns=[1, 0]), Y8), "has that label"),
        ({"task": 5}, (X8, Y8), "2 unnamed columns"),
        ({"scaling": "fixed"}, (frame(X8).assign(c="a"), Y8, IDS8), "column 'c'"),
    ],
)
def test_bad_data_get_an_error_that_says_where(settings, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MetaRidge(**settings).fit(*data)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([0, 1, 127], np.int8),
        ([0, 200, 255], np.uint8),
        ([-3, 0, 5], np.int64),
        ([0, 7, 2**63 // 50 - 1], np.int64),  # The largest id that shares a number with its row.
        ([0, 7, 2**63 // 50], np.int64),
        ([0, 7, 2**64 - 1], np.uint64),
    ],
)
def test_integer_ids_sort_as_in_a_stable_argsort(values, dtype):
    ids = np.random.default_rng(0).choice(np.array(values, dtype), 50)
    order, names, sizes = sort_by_id(ids)
    assert_array_equal(order, np.argsort(ids, kind="stable"))
    assert_array_equal(names, np.array(values, dtype))
    assert_array_equal(sizes, np.unique(ids, return_counts=True)[1])


@pytest.mark.parametrize("layout", ["C", "F"])
def test_rows_are_taken_as_by_indexing(layout):
    X, rows = np.arange(12.0).reshape(4, 3).copy(layout), np.array([3, 0, 0, 2])
    assert_array_equal(take_rows(X, rows), X[rows])
