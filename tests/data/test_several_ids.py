"""Ids that several columns make up, and tables that have nothing else."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from support import RANGE, each_learner, learner, plain_table

from sklearn_meta import MetaRidge, TaskRegressor, certify
from sklearn_meta.model_selection import TaskKFold, compare

IDS = ["region", "shop"]


def split_ids(X):
    """Neither column tells the tasks apart, nor does their text when it is joined."""
    region, shop = np.array(["1", "11", "111"])[X["store"] % 3], X["store"] // 3
    return X.drop(columns="store").assign(region=region, shop=shop)


@each_learner
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_two_id_columns_give_what_one_does(name, form):
    X, y, _ = plain_table(36, 8)
    X["store"] = X["store"] % 12 * 3 + X["store"] // 12
    two = form(split_ids(X))
    one = X.assign(store=X["store"] % 3 * 12 + X["store"] // 3)
    model = TaskRegressor(learner(name, task=IDS)).fit(two, y)
    expected = TaskRegressor(learner(name, task="store")).fit(one, y)
    assert_allclose(model.predict(two, return_std=True), expected.predict(one, return_std=True))
    assert model.tasks_.dtype.names == tuple(IDS) and model.tasks_[13].item() == ("11", 1)
    assert model.meta_.chorus_.feature_names == ("x0", "x1", "x2")


def test_positions_in_an_array_and_lists_of_frames():
    X, y, _ = plain_table(12)
    table = split_ids(X).astype(float)
    expected = MetaRidge(task="store").fit(X, y).chorus_.prior_mean(X)
    model = TaskRegressor(MetaRidge(task=[3, -1])).fit(array := table.to_numpy(), y)
    assert_allclose(model.meta_.chorus_.prior_mean(array), expected)
    assert_allclose(model.meta_.chorus_.prior_mean(array[:, :3]), expected)
    parts = [(table.iloc[rows], y[rows]) for rows in table.groupby(IDS).indices.values()]
    assert_allclose(MetaRidge(task=IDS).fit(parts).chorus_.prior_mean(table), expected)
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(array[:, 1:])


def test_new_known_and_mistyped_ids():
    X, y, _ = plain_table(12)
    X = split_ids(X).assign(region=lambda table: "Zone " + table["region"])
    model = TaskRegressor(MetaRidge(task=IDS)).fit(X, y)
    known, prior = model.predict(X[:5]), model.meta_.chorus_.prior_mean(X[:5])
    assert_allclose(model.predict(X[:5].astype({"shop": float})), known)
    new = X[:5].assign(region="A much longer name")
    assert_allclose(model.predict(new), prior)
    assert_allclose(model.partial_fit(new, y[:5]).predict(X[:5]), known)
    assert model.tasks_[0].item() == ("A much longer name", 0) and len(model.tasks_) == 13
    with pytest.raises(ValueError, match=r"\('zone 1', 0\).*nearly matches.*\('Zone 1', 0\)"):
        model.predict(X[:5].assign(region="zone 1"))
    with pytest.raises(ValueError, match="fitted as strings and numbers"):
        model.predict(X.astype({"shop": str}))
    with pytest.raises(ValueError, match="rows of one task, got 2"):
        model.meta_.make_regressor().fit(X[10:15], y[10:15])
    with pytest.raises(ValueError, match="task id is missing"):
        model.predict(X.assign(shop=np.nan))


def test_folds_scores_and_certificates_know_such_ids():
    (X, y, _), (X_new, y_new, _) = plain_table(24), plain_table(24, seed=1)
    X, X_new, meta = split_ids(X), split_ids(X_new), MetaRidge(task=IDS, target_range=RANGE)
    assert np.all(cross_val_score(meta, X, y, cv=TaskKFold(3, task=IDS), error_score="raise") < 0)
    assert compare(meta, X, y).n_shots == 5
    assert certify(meta.fit(X, y), X_new, y_new).n_tasks == 24
    with pytest.raises(ValueError, match="already seen 24 of these 24 ids"):
        certify(meta, X.astype({"shop": str}), y + 1)


@each_learner
@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_table_of_only_ids_shrinks_each_tasks_mean(name, form):
    random = np.random.default_rng(0)
    ids = np.arange(60).repeat(8)
    y = 5 + 2 * random.normal(size=60)[ids] + random.normal(size=480)
    X, means = form(pd.DataFrame({"store": ids})), y.reshape(60, 8).mean(axis=1)
    model = TaskRegressor(learner(name, task="store")).fit(X, y)
    slope = np.polyfit(means, model.predict(X)[::8], 1)[0]
    assert 0.85 < slope < 1 and model.coef_.shape == (60, 0)
    regressor = model.meta_.make_regressor().fit(X[:8], y[:8])
    assert_allclose(regressor.predict_interval(X[:2]).mean(axis=1), model.predict(X[:2]))
    assert model.meta_.transform(X).shape[0] == 480


def test_groups_may_come_with_no_columns_at_all():
    X, y, _ = plain_table(12)
    expected = TaskRegressor(MetaRidge(task="store")).fit(X[["store"]], y).predict(X[["store"]])
    empty, ids = np.empty((len(y), 0)), X["store"]
    assert_array_equal(TaskRegressor(MetaRidge()).fit(empty, y, ids).predict(empty, ids), expected)
    assert compare(MetaRidge(task="store"), X[["store"]], y).n_shots == 5
