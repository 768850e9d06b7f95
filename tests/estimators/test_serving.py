"""Kept posteriors must give what solving each task afresh gives."""

import pickle
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.frozen import FrozenEstimator
from support import RANGE, learner, series_table

from sklearn_meta import CertifiedLearner, TaskClassifier, TaskRegressor
from sklearn_meta._model import conditioning
from sklearn_meta._model.solution import Solution, ridge_means

pytestmark = pytest.mark.filterwarnings("ignore:.*lie after")
TARGETS = {
    "bernoulli": lambda y: 1.0 * (y > 1),
    "poisson": lambda y: np.floor(np.exp(y / 2)),
    "lognormal": lambda y: np.exp(y / 4),
}
NAMES = ["linear", "nystroem", "mixed", "bayesian", "forecast", "certified", *TARGETS]


def table(name, n_tasks, seed=0):
    X, y = series_table(n_tasks, seed=seed)
    return X, TARGETS[name](y) if name in TARGETS else y


@cache
def fitted(name):
    if name == "forecast":
        return learner("bayesian", task="store", time="week").fit(*table(name, 20))
    if name == "certified":
        meta = CertifiedLearner(learner("linear", task="store", target_range=RANGE))
    elif name in TARGETS:
        meta = learner("bayesian", task="store", likelihood=name)
    else:
        meta = learner(name, task="store")
    return meta.fit(*table(name, 20))


def ragged(name):
    """Two past tasks, and new ones of 1 to 6 rows, of which the last is unlike all others."""
    X, y = table(name, 6, seed=1)
    known = np.flatnonzero(X.groupby("store").cumcount() <= X["store"] - 1000)
    y = y + 500 * (X["store"].to_numpy() == 1005) * (name not in [*TARGETS, "certified"])
    past = table(name, 20)
    return pd.concat([past[0][:24], X.iloc[known]]), np.append(past[1][:24], y[known]), X


@cache
def served(name):
    X, y, later = ragged(name)
    query = pd.concat([later, X[:24], later[:3].assign(store=-1)]).sample(frac=1, random_state=0)
    return TaskRegressor(FrozenEstimator(fitted(name))).fit(X, y), query


@pytest.mark.filterwarnings("ignore:This task's", "ignore:The learner was fitted on these")
@pytest.mark.parametrize("name", NAMES)
def test_kept_posteriors_give_each_tasks_own_regressor(name):
    (model, query), (X, y, _) = served(name), ragged(name)
    light, full = (model.without_rows(spreads=each, latest_rows=True) for each in (False, True))
    means = [each.predict(query) for each in (model, light, pickle.loads(pickle.dumps(light)))]
    for store in model.tasks_:
        own, asked = (rows["store"].to_numpy() == store for rows in (X, query))
        expected = fitted(name).make_regressor().fit(X[own], y[own]).predict(query[asked])
        assert_allclose([each[asked] for each in means], 3 * [expected], rtol=1e-7, atol=1e-9)
    for noise in [True, False]:
        found, expected = (m.predict(query, return_std=True, noise=noise) for m in (full, model))
        assert_allclose(found, expected, rtol=1e-6, atol=1e-9)
        assert_allclose(expected[0], means[0], rtol=1e-7, atol=1e-9)
    assert_allclose(full.predict_interval(query), model.predict_interval(query), rtol=1e-6)


@pytest.mark.filterwarnings("ignore:The learner was fitted on these")
@pytest.mark.parametrize("name", NAMES)
def test_intervals_solve_no_known_task_and_an_update_only_its_own(name, monkeypatch):
    (model, query), (X, y, _) = served(name), ragged(name)
    model, sizes = pickle.loads(pickle.dumps(model)), set()

    def spy(solve, prior, batch, *others):
        sizes.add(batch.index.shape[::2])
        return solve(prior, batch, *others)

    monkeypatch.setattr(Solution, "of", partial(spy, Solution.of))
    monkeypatch.setattr(conditioning, "ridge_means", partial(spy, ridge_means))
    # A linear ridge solves for its intervals when asked, unless it gives up its rows.
    is_linear_ridge = name in ["linear", "mixed", "certified"]
    method = model.predict if is_linear_ridge else model.predict_interval
    for rows, size in [(slice(26, 27), 3), (slice(1), 13)]:
        sizes.clear()
        method(query[query["store"] >= 0])
        assert not sizes
        model.partial_fit(X[rows], y[rows])
        assert sizes - {(1, 0)} == {(1, size)}


@pytest.mark.filterwarnings("ignore:The learner was fitted on these")
@pytest.mark.parametrize("name", ["nystroem", "bayesian", "forecast", "poisson"])
def test_a_table_that_outgrows_the_room_for_intervals_solves_them_when_asked(name, monkeypatch):
    (expected, query), (X, y, _) = served(name), ragged(name)
    model = TaskRegressor(expected.meta).fit(X[:-1], y[:-1])
    assert model._known.stored.for_intervals
    monkeypatch.setattr("sklearn_meta._model.table.stored._INTERVALS_SHARE", -1)
    assert not model.partial_fit(X[-1:], y[-1:])._known.stored.for_intervals
    for each in [model, model.without_rows(spreads=True, latest_rows=True)]:
        found, wanted = (m.predict(query, return_std=True) for m in (each, expected))
        assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The learner was fitted on these")
@pytest.mark.parametrize("name", ["linear", "rbf", "forecast", "poisson"])
def test_small_chunks_and_pieces_change_nothing(name, monkeypatch):
    (model, query), (X, y, _) = served(name), ragged(name)
    expected = model.predict(query), *model.predict(query, return_std=True)
    monkeypatch.setattr("sklearn_meta._model.chunks.CHUNK_CELLS", 20)
    monkeypatch.setattr("sklearn_meta._model.chunks._CHUNKS_AT_ONCE", 2)
    monkeypatch.setattr("sklearn_meta._model.predictor.ENCODED_CELLS", 60)
    monkeypatch.setattr("sklearn_meta._model.table.predictor.ENCODED_CELLS", 60)
    pieced = TaskRegressor(FrozenEstimator(fitted(name))).fit(X[:24], y[:24])
    for start in [26, 24, 25]:
        pieced.partial_fit(X[start::3], y[start::3])
    found = pieced.predict(query), *pieced.predict(query, return_std=True)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-8)
    with pytest.raises(ValueError, match="infinity, in column 'x' of row 70"):
        pieced.predict(query.assign(x=np.where(np.arange(len(query)) == 70, np.inf, 0)))


def test_a_model_without_rows_is_small_and_says_what_it_cannot_do():
    X, y = series_table(3, 300, seed=1)
    model = TaskRegressor(FrozenEstimator(fitted("linear"))).fit(X, y)
    light, sizes = model.without_rows(), (len(pickle.dumps(m)) for m in [model, fitted("linear")])
    assert len(pickle.dumps(light)) < np.average(list(sizes), weights=[1, 7])
    assert_allclose(light.coef_, model.coef_)
    slimmed = model.without_rows(spreads=True).without_rows()
    assert len(pickle.dumps(slimmed)) < len(pickle.dumps(light)) + 100
    for attempt in [
        lambda: light.predict_interval(X),
        lambda: light.without_rows(spreads=True),
        lambda: light.partial_fit(X[:1], y[:1]),
        lambda: model.without_rows(spreads=True).sample_y(X[:3]),
        lambda: model.without_rows(spreads=True).predict(X[:3], return_cov=True),
    ]:
        with pytest.raises(ValueError, match="holds none, as it comes from without_rows"):
            attempt()
    assert light.predict_interval(X[:2].assign(store=-1)).shape == (2, 2)
    with pytest.raises(ValueError, match="n_components"):
        served("rbf")[0].without_rows()
    with pytest.raises(TypeError, match="spreads must be"):
        model.without_rows(spreads="yes")
    with config_context(working_memory=1e-4), pytest.raises(ValueError, match="spreads=False"):
        model.fit(X, y).without_rows(spreads=True)


@pytest.mark.parametrize("spreads", [False, True])
def test_a_model_without_rows_takes_new_tasks(spreads):
    (model, query), (X, y, _) = served("bayesian"), ragged("bayesian")
    late = X["store"].to_numpy() % 2 == 1
    light = TaskRegressor(model.meta).fit(X[~late], y[~late]).without_rows(spreads=spreads)
    light.partial_fit(X[late], y[late])
    assert_allclose(*(each.predict(query, return_std=spreads) for each in (light, model)))


@pytest.mark.parametrize("name", ["linear", "lognormal"])
def test_posteriors_too_large_to_keep_are_solved_when_needed(name, monkeypatch):
    (expected, query), (X, y, _) = served(name), ragged(name)
    monkeypatch.setattr("sklearn_meta._model.table.stored._MEANS_SHARE", 1e-9)
    model = TaskRegressor(expected.meta).fit(X[:-1], y[:-1]).partial_fit(X[-1:], y[-1:])
    assert model._known.stored is None
    for each in [model, model.without_rows()]:
        assert_allclose(each.predict(query), expected.predict(query))
    with config_context(working_memory=1e-4), pytest.raises(ValueError, match="several models"):
        model.without_rows()


def test_a_past_task_that_comes_by_partial_fit_is_known_for_one():
    (X, y), model = table("linear", 20), TaskRegressor(FrozenEstimator(fitted("linear")))
    model.fit(*table("linear", 2, seed=1)).partial_fit(X[:12], y[:12])
    with pytest.warns(UserWarning, match="too narrow"):
        model.predict_interval(X[:1])


def test_a_classifier_needs_no_rows():
    (X, y, query), meta = ragged("bernoulli"), FrozenEstimator(fitted("bernoulli"))
    model = TaskClassifier(meta).fit(X, y)
    assert_array_equal(model.without_rows().predict_proba(query), model.predict_proba(query))


def test_posteriors_follow_a_learner_that_was_extended():
    (X, y), (more, y_more) = series_table(8), series_table(8, seed=1)
    model = TaskRegressor(learner("linear", task="store")).fit(X, y)
    light, before = model.without_rows(), model.predict(X[:12])
    model.meta_.partial_fit(more, y_more)
    expected = model.meta_.make_regressor().fit(X[:12], y[:12]).predict(X[:12])
    assert not np.allclose(expected, before)
    assert_allclose(model.predict(X[:12]), expected)
    assert_allclose(model.partial_fit(X[-1:], y[-1:]).predict(X[:12]), expected)
    assert_allclose(light.predict(X[:12]), before)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X,
        lambda X: X.astype({"x": "float32", "week": "Int64", "store": "category"}),
        lambda X: X.assign(week=X["week"] > 5),
        lambda X: X.astype({"store": float}),
        lambda X: X.assign(store=X["store"] + 2**62),
        lambda X: X[["week", "x", "store"]],
    ],
)
def test_a_few_rows_are_read_as_many_are(change):
    model, query = served("linear")
    assert_allclose(model.predict(change(query)[:3]), model.predict(change(query))[:3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.assign(x="1.5 kg"), "must be numeric in column 'x'"),
        (lambda X: X.assign(x=np.inf), "infinity, in column 'x'"),
        (lambda X: X[["store", "x", "week"]], "same order"),
        (lambda X: X.assign(store=None), "task id is missing"),
        (lambda X: X.assign(store="1"), "fitted as numbers"),
    ],
)
def test_a_few_rows_are_checked_as_many_are(change, message):
    model, query = served("linear")
    with pytest.raises(ValueError, match=message):
        model.predict(change(query[:1]))
