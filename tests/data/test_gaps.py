"""Missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from support import (
    after_five_rows,
    learner,
    plain_table,
    rmse_after_five_rows,
    stack,
)

from sklearn_meta import BayesianMetaRidge, CPRegressor, MetaRidge, MetaRidgeCV, TaskRegressor
from sklearn_meta._preprocessing.encoding.imputer import Imputer
from sklearn_meta.model_selection import compare


def blanked(n_tasks, seed, columns=("x0", "x2")):
    X, y, random = plain_table(n_tasks, seed=seed)
    for name in columns:
        X[name] = X[name].mask(random.random(len(y)) < 0.2)
    return X, y


@pytest.mark.parametrize("name", ["linear", "rbf", "cv", "mixed", "bayesian"])
@pytest.mark.parametrize("values", [[1.5, 2.5], ["p", "q"]], ids=["numbers", "text"])
def test_that_a_value_is_missing_is_learned_from(name, values):
    tables = []
    for seed in (0, 1):
        X, y, random = plain_table(60, seed=seed)
        is_missing = random.random(len(y)) < 0.3
        extra = pd.Series(random.choice(values, len(y))).mask(is_missing)
        tables.append((X.assign(extra=extra), y + 3 * is_missing))
    before = tables[0][0].copy()
    assert rmse_after_five_rows(learner(name, task="store"), *tables) < 1.15
    pd.testing.assert_frame_equal(tables[0][0], before)


def test_a_gap_gets_its_conditional_mean():
    random = np.random.default_rng(0)
    root, center, scale = random.normal(size=(5, 8)), random.normal(size=5), 1 + random.random(5)
    C = np.corrcoef(root)
    rows = np.where(random.random((60, 5)) < 0.4, np.nan, random.normal(size=(60, 5)))
    found = Imputer(center, np.array([0, 3]), scale, np.linalg.inv(C))(rows)
    for row, result in zip(rows, found, strict=True):
        m, z = np.isnan(row), (row - center) / scale
        z[m] = C[m][:, ~m] @ np.linalg.solve(C[~m][:, ~m], z[~m])
        assert_allclose(result, [*(center + scale * z), m[0], m[3]], atol=1e-12)


def test_related_columns_fill_gaps_better_than_the_mean():
    tables, filled = [], []
    for seed in (0, 1):
        X, y, random = plain_table(60, seed=seed)
        X["twin"], y = X["x0"] + 0.3 * random.normal(size=len(y)), y + 2 * X["x0"].to_numpy()
        X["x0"] = X["x0"].mask(random.random(len(y)) < 0.3)
        tables.append((X, y))
        filled.append((X.fillna(0), y))
    ours, mean = (rmse_after_five_rows(MetaRidge(task="store"), *each) for each in (tables, filled))
    assert ours < 0.95 * mean


def test_columns_that_go_missing_together_fill_in_nothing_wild():
    X, y, random = plain_table(60)
    X["twin"] = X["x0"] + 0.01 * random.normal(size=len(y))
    X.loc[random.random(len(y)) < 0.9, ["x0", "twin"]] = np.nan
    encoder = MetaRidge(task="store").fit(X, y).chorus_._model.scaling.encoder
    assert 0.8 < encoder(pd.DataFrame([[np.nan, 0, 0, 1]]), str)[0, 0] < 1.05


def test_intervals_are_wider_where_a_value_is_missing_and_narrower_elsewhere():
    X, y = blanked(300, 1, ["x0"])
    meta = BayesianMetaRidge(task="store").fit(*blanked(150, 0, ["x0"]))
    asked, _, covered = after_five_rows(meta, X, y)
    is_missing = X["x0"].isna().to_numpy()[asked]
    assert 0.85 < covered[is_missing].mean() < 0.94 and 0.87 < covered[~is_missing].mean() < 0.94


def test_labelled_rows_with_gaps_count_for_less():
    meta, (X, y) = learner("mixed", task="store", varying=[]).fit(*blanked(60, 0)), blanked(1, 1)
    X, scaling = X.fillna(0), meta.chorus_._model.scaling
    X.loc[[0, 1], "x0"] = np.nan
    rows = np.c_[np.ones(12), scaling.encoder(X.drop(columns="store"), str)]
    prior = rows @ np.r_[meta.intercept_, meta.coef_]
    noises = meta.noise_variance_ + scaling.encoder.extra_variance(X.drop(columns="store"), None)
    assert noises[0] > 1.5 * noises[2]
    level = np.sum((y - prior)[:5] / noises[:5]) / (
        1 / meta.covariance_[0, 0] + sum(1 / noises[:5])
    )
    assert_allclose(meta.make_regressor().fit(X[:5], y[:5]).predict(X), prior + level)
    table = TaskRegressor(FrozenEstimator(meta)).fit(X[:3], y[:3]).partial_fit(X[3:5], y[3:5])
    assert_allclose(table.predict(X), prior + level)


def test_every_route_gives_the_same_calibrated_intervals():
    meta, (X, y) = MetaRidge(task="store").fit(*blanked(40, 0)), blanked(300, 2)
    meta.calibrate(*blanked(200, 1))
    assert 0.87 < after_five_rows(meta, X, y)[2].mean() < 0.93
    table = TaskRegressor(FrozenEstimator(meta))
    single = meta.make_regressor().fit(X[:5], y[:5]).predict_interval(X[5:12])
    assert_allclose(table.fit(X[:5], y[:5]).predict_interval(X[5:12]), single)


@pytest.mark.parametrize(
    "form",
    [np.asarray, sparse.csr_array, np.ma.masked_invalid, lambda X: np.where(X == X, X, None)],
)
def test_arrays_have_gaps_too(form):
    table, y = blanked(20, 0)
    X, ids = table.drop(columns="store").to_numpy(), table["store"]
    chorus, expected = (
        MetaRidge().fit(form(X), y, ids).chorus_,
        MetaRidge(task="store").fit(table, y),
    )
    assert chorus.coef_names == ("x0", "x1", "x2", "x0_missing", "x2_missing")
    assert_allclose(chorus.prior_mean(form(X)), expected.chorus_.prior_mean(table))


def test_wide_sparse_rows_get_the_mean_and_a_mark(past):
    X, y, ids = stack(past)
    X[::5, 1] = np.nan
    wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(160, 1100)], format="csr")
    encoder = MetaRidge().fit(wide, y, ids).chorus_._model.scaling.encoder
    rows = encoder(wide, str).toarray()
    assert_allclose(rows[::5, 1], np.nanmean(X[:, 1]))
    assert_array_equal(rows[:, -1], np.isnan(X[:, 1]))


def test_a_gap_that_the_past_never_had_gets_the_mean_and_a_warning():
    X, y, _ = plain_table(20)
    regressor = MetaRidge(task="store").fit(X, y).make_regressor().fit(X[:5], y[:5])
    with pytest.warns(UserWarning, match="No past task had a missing value in column 'x1'"):
        found = regressor.predict(X[:3].assign(x1=None))
    assert_allclose(found, regressor.predict(X[:3].assign(x1=X["x1"].mean())))


def test_our_own_folds_do_not_warn_of_a_rare_gap_or_level():
    X, y, _ = plain_table(12)
    X = X.assign(kind=["odd", *"pq" * 71, "p"])
    X.loc[3, "x0"] = np.nan
    assert MetaRidgeCV(task="store").fit(X, y).n_splits_ == 3
    assert np.isfinite(TaskRegressor(MetaRidge(task="store")).task_errors(X, y)).all()
    assert compare(MetaRidge(task="store"), X, y).n_shots == 5


def test_a_task_level_column_with_gaps_stays_one():
    X, y, random = plain_table(40)
    size = np.where(np.arange(40) % 4 == 0, np.nan, random.normal(size=40))[X["store"]]
    X = X.assign(size=size, x1=X["x1"] + np.nan_to_num(size))
    covariance = learner("mixed", task="store").fit(X, y).covariance_
    assert covariance[:4, :4].all() and not covariance[4:].any()


@pytest.mark.parametrize(
    "estimator",
    [MetaRidge(scaling="fixed"), MetaRidge(preprocessor="passthrough"), CPRegressor()],
    ids=repr,
)
def test_what_estimates_nothing_refuses_gaps(past, estimator):
    X, y, ids = stack(past)
    X[9, 1] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 1.*scaling='auto' and no preprocessor"):
        estimator.fit(X / 9, y / 99 + 0.5, 1 + ids)
