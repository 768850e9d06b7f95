"""Categories with many levels, new levels, and text that is no category."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from support import (
    after_five_rows,
    each_learner,
    learner,
    messy_table,
    plain_table,
    rmse_after_five_rows,
)

from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._features.learned import Projection
from sklearn_meta._preprocessing.encoding import crossed
from sklearn_meta._preprocessing.encoding.intercepts import Intercepts, scatter
from sklearn_meta._shards import base as shards
from sklearn_meta._shards.local import LocalShards

EFFECTS = np.random.default_rng(7).normal(size=2000)
three_learners = pytest.mark.parametrize("name", ["linear", "cv", "bayesian"])


def with_levels(seed, n_levels, size=1.0, per_task=False, n_tasks=100, effects=EFFECTS):
    X, y, random = plain_table(n_tasks, seed=seed)
    level = random.integers(n_levels, size=len(y))
    level = level[::12].repeat(12) if per_task else level
    return X.assign(code=[f"p{each}" for each in level]), y + size * effects[level]


def coding_of(meta, column=-1):
    return meta.chorus_._model.scaling.encoder.codings[column]


@three_learners
@pytest.mark.parametrize("n_levels", [40, 520, "row id"])
@pytest.mark.simulation
def test_levels_that_do_not_matter_cost_nothing(name, n_levels):
    tables = [with_levels(seed, 2 if n_levels == "row id" else n_levels, 0) for seed in (0, 1)]
    if n_levels == "row id":
        tables = [
            (X.assign(code=[f"r{i}" for i in X.index + X["store"] * 12]), y) for X, y in tables
        ]
    plain, meta = [(X.drop(columns="code"), y) for X, y in tables], learner(name, task="store")
    assert rmse_after_five_rows(meta, *tables) < 1.02 * rmse_after_five_rows(meta, *plain)


@three_learners
def test_many_levels_share_one_effect_across_tasks(name):
    past, new = with_levels(0, 100, 2), with_levels(1, 100, 2)
    meta = learner(name, task="store").fit(*past)
    assert meta.chorus_.coef_names == ("x0", "x1", "x2", "code_effect")
    assert coding_of(meta).variance == pytest.approx(4 * EFFECTS[:100].var(), rel=0.15)
    assert np.mean(after_five_rows(meta, *new)[1] ** 2) ** 0.5 < 1.05


@three_learners
def test_effects_are_cross_fitted(name):
    """With a row or two for each level, effects fitted to those rows would look far too good."""
    meta = learner(name, task="store").fit(*with_levels(0, 1000, 1.5))
    _, errors, covered = after_five_rows(meta, *with_levels(1, 1000, 1.5))
    assert covered.mean() > 0.87 and np.mean(errors**2) ** 0.5 < 1.65


def test_effects_solve_the_mixed_model_equations(monkeypatch):
    monkeypatch.setattr(crossed, "_TOLERANCE", 1e-9)
    monkeypatch.setattr(crossed, "_MAX_STEPS", 200)
    random, n = np.random.default_rng(0), 600
    task, a, b = np.arange(n) // 10, random.integers(30, size=n), 30 + random.integers(25, size=n)
    x, w = random.normal(size=n) + EFFECTS[a], 0.5 + random.random(n)
    y = x + EFFECTS[a] + EFFECTS[b] + EFFECTS[100 + task] + random.normal(size=n)
    start = Intercepts.of(*scatter(read_tasks(x[:, None], y, task).weighted(w).take()))
    X, y, fold = np.c_[np.ones(n), x] / start.scale[:2], y / start.scale[2], task % crossed.N_FOLDS
    source = read_tasks(np.c_[X, a, b, fold], y, task).weighted(w)
    fit = crossed.fit_crossed(LocalShards.of(source).gathered(), start, [30, 25])

    W = np.c_[X, np.eye(55)[a] + np.eye(55)[b], np.eye(60)[task]]
    priors = np.r_[1, 1, fit.variances[fit.owners], np.full(60, fit.ratio * fit.noise)]
    for left_out, found in enumerate(fit.solutions.T):
        weighted = W.T * w * (fold != left_out)
        expected = np.linalg.solve(weighted @ W + np.diag(fit.noise / priors), weighted @ y)
        assert_allclose(found, expected[:57], atol=1e-6)
    assert_allclose(fit.noise * start.scale[2] ** 2, 1, rtol=0.15)


def test_a_number_that_goes_with_the_level_keeps_its_own_slope():
    """Dear products sell more, yet each sells less when it is dearer."""
    random, n = np.random.default_rng(0), 2000
    product, store = random.integers(50, size=n), np.arange(n) // 20
    price = 2 * EFFECTS[product] + random.normal(size=n)
    y = 4 * EFFECTS[product] - price + EFFECTS[100 + store] + 0.5 * random.normal(size=n)
    X = pd.DataFrame({"price": price, "product": pd.Categorical(product)})
    assert learner("mixed", varying=[]).fit(X, y, store).coef_[0] == pytest.approx(-1, abs=0.05)


def own_effects(n_tasks, size, n_levels, nested):
    random, store = np.random.default_rng(0), np.arange(n_tasks).repeat(size)
    level = random.integers(n_levels, size=len(store))
    y = 2 * random.normal(size=(n_tasks, n_levels))[store, level] + 0.3 * random.normal(
        size=len(level)
    )
    return pd.DataFrame(
        {"store": store, "code": pd.Categorical(level + nested * n_levels * store)}
    ), y


@pytest.mark.parametrize("shape", [(30, 20, 2, True), (20, 200, 24, False), (1, 300, 25, False)])
def test_levels_that_act_differently_in_each_task_keep_their_indicators(shape):
    X, y = own_effects(*shape)
    model = TaskRegressor(MetaRidge(task="store", lam=1e-4)).fit(X[::2], y[::2])
    assert np.median(np.abs(model.predict(X[1::2]) - y[1::2])) < 0.3


def test_too_many_such_levels_get_a_warning_and_copies_do_not():
    with pytest.warns(
        UserWarning, match=r"\d+ levels of column 'code' act differently in each task"
    ):
        MetaRidge(task="store").fit(*own_effects(150, 10, 2, True))
    meta = MetaRidge(task="store").fit(*with_levels(0, 100), sample_weight=5)
    assert meta.chorus_.coef_names[-1] == "code_effect"


def test_districts_above_schools_predict_a_school_with_no_rows():
    past, (X, y) = (with_levels(seed, 30, 3, per_task=True, n_tasks=150) for seed in (0, 1))
    meta = BayesianMetaRidge(task="store").fit(*past)
    assert coding_of(meta).is_task_level
    assert np.std(meta.chorus_.prior_mean(X) - y) < 0.55 * np.std(y)


@pytest.mark.filterwarnings("ignore:No past task had the level")
@pytest.mark.parametrize("n_levels", [20, 60])
@pytest.mark.parametrize("per_task", [False, True])
@pytest.mark.simulation
def test_a_new_level_gets_an_honest_interval(n_levels, per_task):
    meta = BayesianMetaRidge(task="store").fit(*with_levels(0, n_levels, 2, per_task, 200))
    # The few past levels are all that can be known of the new ones, so those get their moments.
    seen = EFFECTS[:n_levels]
    effects = np.append(seen, seen.mean() + seen.std() * EFFECTS[n_levels:])
    X, y = with_levels(1, 2000, 2, per_task, 200, effects)
    known, y_known = with_levels(1, n_levels, 2, per_task, 200)
    # A few levels are taken to be joined by only a few more, so the labelled rows keep theirs.
    is_kept = (X.index % 12 < 5) & (n_levels == 20) & (not per_task)
    X.loc[is_kept], y[is_kept] = known[is_kept], y_known[is_kept]
    assert 0.83 < after_five_rows(meta, X, y)[2].mean() < 0.97
    unadapted = TaskRegressor(FrozenEstimator(meta)).fit(X[:5], y[:5])
    low, high = unadapted.predict_interval(X[12:]).T
    assert 0.83 < np.mean((low < y[12:]) & (y[12:] < high)) < 0.97


@pytest.mark.parametrize(
    ("past", "new"),
    [
        (["01", "02"], [1, 2]),
        (["a", "b"], ["A", "b"]),
        (["a b", "c"], ["ab", "c"]),
        (["True", "False"], [1, 0]),
        (pd.Categorical([True, False]), [1.0, 0.0]),
        (pd.Categorical([1, 0]), [True, False]),
        ([f"{i:03}" for i in range(30)], list(range(30))),
    ],
)
def test_a_level_written_in_another_way_is_named(past, new):
    X, y, _ = plain_table(20)
    place = np.arange(len(y)) % len(past)
    meta = MetaRidge(task="store").fit(
        X.assign(code=pd.Series(past)[place].array), y + 3 * EFFECTS[place]
    )
    with pytest.raises(ValueError, match=r"In column 'code', .* nearly matches the past level"):
        meta.chorus_.prior_mean(X.assign(code=np.array(new)[place]))


def test_new_levels_warn_only_where_the_past_makes_them_unlikely():
    X, y = with_levels(0, 600, 2)
    chorus = MetaRidge(task="store").fit(X, y).chorus_
    assert np.isfinite(chorus.prior_mean(with_levels(1, 600)[0])).all()
    with pytest.warns(UserWarning, match="No past task had the level 'item p.*column 'code'"):
        chorus.prior_mean(X.assign(code="item " + X["code"]))
    X, y = with_levels(0, 3)
    X.loc[:2, "code"] = ["rare", "rarer", "rarest"]
    with pytest.warns(UserWarning, match="No past task had the level 'Alpha'"):
        MetaRidge(task="store").fit(X, y).chorus_.prior_mean(X.replace({"p0": "Alpha"}))
    chorus = MetaRidge(task="store").fit(*with_levels(0, 3)).chorus_
    with pytest.warns(UserWarning, match="No past task had a missing value in column 'code'"):
        chorus.prior_mean(X.assign(code=None))


@each_learner
def test_a_messy_table_gives_the_same_in_any_order_library_and_sharding(monkeypatch, name):
    X, y = messy_table(40, 12)
    meta = learner(name, task="store", **({"varying": ["price"]} if name == "mixed" else {}))
    expected = meta.fit(X, y).chorus_.prior_mean(X)
    monkeypatch.setattr(shards, "SHARD_CELLS", 500)
    order = np.random.default_rng(0).permutation(len(y))
    assert_allclose(
        meta.fit(pl.from_pandas(X)[order], y[order]).chorus_.prior_mean(X), expected, atol=1e-5
    )


@pytest.mark.parametrize("name", ["rbf", "bayesian"])
def test_past_tasks_are_still_recognised(name):
    X, y = with_levels(0, 40, n_tasks=30)
    chorus = TaskRegressor(learner(name, task="store")).fit(X, y).meta_.chorus_
    past, scaling = chorus._model.past, chorus._model.scaling
    assert past.folds(scaling.prepare(read_tasks(X, y, task="store").take())).min() >= 0


def test_later_tasks_get_the_first_fits_effects():
    meta, (X, y) = MetaRidge(task="store").fit(*with_levels(0, 40, 2)), with_levels(2, 40, 2)
    before = np.std(meta.chorus_.prior_mean(X) - y)
    after = np.std(meta.partial_fit(*with_levels(1, 40, 2)).chorus_.prior_mean(X) - y)
    assert after == pytest.approx(before, rel=0.03)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_numbers_never_share_a_principal_component_with_indicators(form):
    random = np.random.default_rng(0)
    numbers = random.normal(size=(900, 3)) * (random.random((900, 3)) < 0.7)
    rows = np.c_[numbers, np.eye(600)[random.integers(600, size=900)]]
    weights = Projection.of(form(rows), None, 0).weights
    assert_array_equal(weights[:, 128:], np.eye(603, 3))
    assert not weights[:3, :128].any()


def test_text_in_one_shard_makes_the_whole_column_categories(monkeypatch):
    X, y, _ = plain_table(10)
    X["odd"] = pd.Series([*np.arange(119) % 3, "3+"], dtype=object)
    monkeypatch.setattr(shards, "SHARD_CELLS", 100)
    chorus = MetaRidge(task="store").fit(X, y).chorus_
    assert chorus.coef_names[3:] == ("odd_0", "odd_1", "odd_2", "odd_3+")


@pytest.mark.parametrize("load", [pd.read_csv, pl.read_csv])
def test_a_stray_cell_in_new_rows_is_named(load):
    X, y, _ = plain_table(10)
    text = X[:5].assign(x1=[1, 2, "2.5 kg", 3, 4]).to_csv(index=False)
    with pytest.raises(ValueError, match=r"numeric in column 'x1'.*such as '2.5 kg'"):
        MetaRidge(task="store").fit(X, y).chorus_.prior_mean(load(io.StringIO(text)))
