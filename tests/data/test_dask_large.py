"""Tables too large for one process, with the limits lowered. Dask's own scheduler runs them."""

import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from support import LINEAR, learner, messy_table, plain_table, series_table

from sklearn_meta import BayesianMetaRidge, TaskClassifier, TaskRegressor
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.sample import sample_size

SAMPLE = 300


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr("sklearn_meta._dask.shards._SMALL", 0)
    with dask.config.set(scheduler="sync"):
        yield


def lazy(X, y=None, **more):
    return dd.from_pandas(X if y is None else X.assign(y=y, **more), 3, sort=False)


def shuffled(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order].reset_index(drop=True), y[order]


def on_new_task(meta, X, y):
    rows = X[X["store"] == X["store"].iloc[0]].drop(columns="store")
    return meta.make_regressor().fit(rows[:3], y[rows.index[:3]]).predict(rows, return_std=True)


@pytest.mark.parametrize(
    "settings",
    [
        {"varying": ["x0", "x1"]},
        {"shrinkage": 3},
        {"likelihood": "lognormal", "varying": []},
        {"likelihood": "negative_binomial", "varying": []},
    ],
)
def test_the_linear_form_uses_every_row_and_equals_the_fit_in_memory(settings):
    X, y = shuffled(*plain_table(80)[:2])
    # A sample would take the first of these for a constant.
    X = X.assign(rare=1.0 * (X.index == 7), size=X["store"] % 5)
    y, weights = np.exp(y / 3) if "likelihood" in settings else y, 0.5 + np.arange(len(y)) % 2
    y = np.floor(y**2) if "negative_binomial" in settings.values() else y
    meta = learner("mixed", task="store", max_samples=SAMPLE, **settings)
    found = [clone(meta).fit(lazy(X, y, w=weights), "y", sample_weight="w")]
    found.append(clone(meta).fit(X, y, sample_weight=weights))
    meta.set_params(max_samples="auto").fit(X, y, sample_weight=weights)
    names = "coef_ covariance_ noise_variance_ log_marginal_likelihood_ coef_std_error_"
    for each in found:
        for name in [*names.split(), "feature_importances_"]:
            assert_allclose(getattr(each, name), getattr(meta, name), rtol=1e-5, atol=1e-7)
        assert str(each.summary()) == str(meta.summary())


@pytest.mark.filterwarnings("ignore:.*lie after", "ignore:Column .* levels")
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: messy_table(30, 16), {}),
        (lambda: series_table(8, 60), {"time": "week"}),
        (lambda: series_table(60), {"likelihood": "bernoulli", **LINEAR}),
    ],
)
def test_the_workers_draw_the_sample_that_one_process_draws(make, settings):
    X, y = shuffled(*make())
    y = np.where(y > 1, "yes", "no") if "likelihood" in settings else y
    meta = BayesianMetaRidge(task="store", max_samples=SAMPLE, **settings)
    found, expected = clone(meta).fit(lazy(X, y), "y"), meta.fit(X[::-1], y[::-1])
    assert_allclose(on_new_task(found, X, y), on_new_task(expected, X, y), atol=1e-6)
    assert 0.6 * SAMPLE < found._explanation.n_used <= SAMPLE
    assert found.chorus_.n_tasks == X["store"].nunique()


@pytest.mark.parametrize(("n_tasks", "size"), [(3, 2000), (2000, 2)])
def test_a_sample_of_equal_rows_or_equal_tasks_keeps_their_proportions(n_tasks, size):
    X = pd.DataFrame({"store": np.arange(n_tasks).repeat(size)})
    y = 1.0 * (np.random.default_rng(0).random(len(X)) < 0.3)
    meta = BayesianMetaRidge(task="store", max_samples=SAMPLE, **LINEAR).fit(X, y)
    assert abs(meta.intercept_ - 0.3) < 0.08
    assert abs(meta.noise_variance_ - 0.21) < 0.06


def test_the_one_linear_form_that_has_no_sums_says_that_it_samples():
    X, y, _ = plain_table(40)
    meta = learner("mixed", task="store", likelihood="bernoulli", shrinkage=9, max_samples=SAMPLE)
    with pytest.warns(UserWarning, match="learns from 300 of the 480 rows"):
        meta.fit(lazy(X, y > 2), "y")
    assert meta.fit(X, y > 2)._explanation.n_used == 480


def test_the_sample_grows_with_the_table_within_a_limit_on_memory():
    default, linear = (Options.checked(learner(n).get_params()) for n in ["bayesian", "mixed"])
    sizes = [sample_size(n_rows, 10, default) for n_rows in [10**5, 600_000, 10**8]]
    assert sizes == [120_000, 300_000, 500_000]
    assert sample_size(10**8, 10, linear) < sample_size(10**8, 10**4, default) < 10**5
    with pytest.raises(ValueError, match="max_samples must be"):
        BayesianMetaRidge(max_samples=0.5).fit(*plain_table(5)[:2])


def test_bad_targets_are_named_by_their_row_in_the_whole_table():
    X, y = shuffled(*plain_table(40)[:2])
    meta, is_odd = BayesianMetaRidge(task="store", **LINEAR), np.arange(len(y)) == 333
    with pytest.warns(UserWarning, match="1e\\+06 in row 333") as caught:
        model = TaskRegressor(meta).fit(lazy(X, np.where(is_odd, 1e6, y)), "y")
    assert len(caught) == 1
    assert model.discounted_rows_.tolist() == model.meta_.discounted_rows_.tolist() == [333]
    with pytest.raises(ValueError, match="NaN or infinity in row 333"):
        meta.fit(lazy(X, np.where(is_odd, np.nan, y)), "y")
    with pytest.raises(ValueError, match=r"row 333 .* has 2"):
        meta.set_params(likelihood="bernoulli").fit(lazy(X, np.where(is_odd, 2, y > 2)), "y")


@pytest.mark.parametrize("quantile_rows", [200, 10**6])
def test_outliers_are_judged_against_the_whole_table(quantile_rows, monkeypatch):
    monkeypatch.setattr("sklearn_meta._dask.shards._QUANTILE_ROWS", quantile_rows)
    X, y, _ = plain_table(5, 200)
    X, y, wrong = X[:803], y[:803], [*range(0, 24, 2), 801]  # The last task has three rows.
    y[wrong] = 9999
    table = dd.from_pandas(X.assign(y=y), 8)
    with pytest.warns(UserWarning, match="9999 in row 0 .* and 10 more"):
        meta = BayesianMetaRidge(task="store", **LINEAR).fit(table, "y")
    assert meta.discounted_rows_.tolist() == wrong


@pytest.mark.parametrize("n_tasks", [4, 600])
@pytest.mark.parametrize("as_level", [False, True])
def test_the_sample_takes_the_rows_of_a_rare_column(n_tasks, as_level):
    X, y, random = plain_table(n_tasks, 6000 // n_tasks)
    is_flagged = np.isin(X.index, random.choice(len(y), 5, replace=False))
    X, y = (
        X.assign(promo=np.where(is_flagged, "yes", "no") if as_level else is_flagged),
        y + 3 * is_flagged,
    )
    meta = BayesianMetaRidge(task="store", max_samples=300, robust=False, **LINEAR)
    on_dask, in_memory = clone(meta).fit(lazy(X, y), "y"), meta.fit(X, y)
    effect = np.diff(meta.coef_[-2:])[0] if as_level else meta.coef_[-1]
    assert effect == pytest.approx(3, abs=0.75)
    assert_allclose(on_dask.coef_, in_memory.coef_, atol=1e-6)
    assert meta.summary().to_frame()["estimate"]["rows used"] <= 300


def test_an_object_column_that_is_recoded_on_dask_is_taken_as_recoded():
    X, y = series_table(12)
    table = lazy(X.astype({"store": object, "x": object}), pd.Series(y > 1, dtype=object))
    table = table.assign(
        store=table["store"].mask(table["week"] % 2 == 0, "even " + table["store"]),
        y=table["y"].replace({"True": "yes", "False": "no"}),
    )
    model = TaskClassifier(BayesianMetaRidge(task="store", likelihood="bernoulli", **LINEAR))
    X = table.drop(columns="y").compute()
    expected = clone(model).fit(table.compute(), "y").predict_proba(X)
    assert len(model.fit(table, "y").tasks_) == 24
    assert_allclose(model.predict_proba(lazy(X)).compute(), expected)
    with pytest.raises(ValueError, match="numeric in column 'x'"):
        model.predict(lazy(X.assign(x="?"))).compute()


@pytest.mark.filterwarnings("ignore:The learner was fitted on these")
@pytest.mark.parametrize("name", ["linear", "bayesian"])
def test_a_table_is_fitted_on_the_workers_and_predicted_lazily(name):
    X, y = shuffled(*plain_table(24)[:2])
    X = X.assign(store="s" + X["store"].astype(str), x2=X["x2"].astype(object))
    model = TaskRegressor(learner(name, task="store"))
    expected, found = clone(model).fit(X, y), pickle.loads(pickle.dumps(model.fit(lazy(X, y), "y")))
    assert_array_equal(found.tasks_, expected.tasks_)
    query = X[:50].assign(store=X["store"].mask(X.index % 7 == 0, "new"))[::-1]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        results = found.predict(lazy(query)), *found.predict(lazy(query), return_std=True)
        ends = found.predict_interval(lazy(query))
    mean, again, std, ends = dask.compute(*results, ends)
    assert_array_equal(mean.index, query.index)
    assert_allclose([mean, again], 2 * [expected.predict(query)], atol=1e-7)
    assert_allclose(ends, found.predict_interval(query))
    if name == "bayesian":
        assert_allclose(std, expected.predict(query, return_std=True)[1], rtol=1e-6)
    else:
        with pytest.warns(UserWarning, match="too narrow"):
            found.predict_interval(query)
    with pytest.raises(ValueError, match="feature names should match"):
        found.predict(lazy(query.drop(columns="x0")))
    with pytest.raises(TypeError, match="got a Dask collection"):
        found.predict(lazy(query), return_cov=True)


def test_a_frozen_classifier_on_dask_hands_on_its_workers_warnings():
    (X, y), (new, y_new) = series_table(20), series_table(10, seed=1)
    y, y_new = (np.where(each > 1, "yes", "no") for each in (y, y_new))
    meta = BayesianMetaRidge(task="store", likelihood="bernoulli", **LINEAR).fit(X, y)
    model, gaps = TaskClassifier(FrozenEstimator(meta)), new.assign(x=new["x"].shift())
    with pytest.warns(UserWarning, match="No past task had a missing value"):
        expected = clone(model).fit(gaps, y_new)
    with pytest.warns(UserWarning, match="No past task had a missing value"):
        model.fit(lazy(gaps, y_new), "y")
    query = lazy(new).query("store > 1004")  # One partition is then empty.
    rows = query.compute()
    assert model.predict(query).compute().tolist() == expected.predict(rows).tolist()
    assert_allclose(model.predict_proba(query)["yes"].compute(), expected.predict_proba(rows)[:, 1])
    assert_allclose(model.decision_function(query).compute(), expected.decision_function(rows))


def test_what_comes_back_from_the_workers_depends_on_its_size(monkeypatch):
    X, y, _ = plain_table(200, 3)
    model = TaskRegressor(learner("linear", task="store"))
    with config_context(working_memory=0.1):
        model.fit(lazy(X, y), "y")
    with pytest.raises(ValueError, match="working_memory"):
        model.predict_interval(X)
    monkeypatch.setattr("sklearn_meta._dask.shards._SMALL", len(y))
    model.fit(lazy(X, y), "y").partial_fit(X[:1], y[:1])
    expected = clone(model).fit(X, y).partial_fit(X[:1], y[:1])
    assert_allclose(model.sample_y(X[:9]), expected.sample_y(X[:9]))
