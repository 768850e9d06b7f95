import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import each_learner, frame, learner, long_table, make_tasks, stack

from sklearn_meta import MetaRidge, TaskRegressor
from sklearn_meta.metrics import make_loo_scorer
from sklearn_meta.model_selection import TaskKFold

SHUFFLED = KFold(3, shuffle=True, random_state=0)


@each_learner
def test_each_row_goes_to_its_own_tasks_model_in_input_order(name):
    tasks, random = make_tasks(14, (1, 12)), np.random.default_rng(0)
    model = TaskRegressor(learner(name)).fit(*stack(tasks))
    X, ids = random.normal(size=(90, 2)), random.integers(-2, 16, 90)
    regressor = model.meta_.make_regressor()
    mean, std = model.predict(X, ids, return_std=True)
    intervals = model.predict_interval(X, 0.8, groups=ids)
    assert_allclose(model.predict(X, ids), mean)
    for task in range(14):
        rows = ids == task
        assert_allclose(
            [mean[rows], std[rows]], regressor.fit(*tasks[task]).predict(X[rows], return_std=True)
        )
        assert_allclose(intervals[rows], regressor.predict_interval(X[rows], 0.8))
    unknown = (ids < 0) | (ids > 13)
    assert_allclose(mean[unknown], regressor.predict_prior(X[unknown]))
    assert std[unknown].mean() > std[~unknown].mean()


@pytest.mark.parametrize("name", ["linear", "mixed"])
def test_coefficients_are_each_tasks_own(past, name):
    model = TaskRegressor(learner(name)).fit(past)
    alone = [model.meta_.make_regressor().fit(X, y) for X, y in past]
    assert_array_equal(model.tasks_, np.arange(20))
    assert_allclose(model.coef_, [each.coef_ for each in alone])
    assert_allclose(model.intercept_, [each.intercept_ for each in alone])


def test_partial_fit_appends_rows_and_tasks_and_leaves_the_chorus(past, new):
    model, (X, y, X_query) = (
        TaskRegressor(MetaRidge(task="store")).partial_fit(*long_table(past)),
        new,
    )
    chorus, regressor = model.meta_.chorus_, model.meta_.make_regressor()
    model.partial_fit(frame(X).assign(store=["s00003", "a much longer name"] * 2 + ["s00003"]), y)
    assert model.meta_.chorus_ is chorus and len(model.tasks_) == 21
    extended = (np.vstack([past[3][0], X[::2]]), np.r_[past[3][1], y[::2]])
    for store, (rows, targets) in {
        "s00003": extended,
        "a much longer name": (X[1::2], y[1::2]),
    }.items():
        expected = regressor.fit(frame(rows), targets).predict(frame(X_query))
        assert_allclose(model.predict(frame(X_query).assign(store=store)), expected)


def test_unknown_tasks_can_be_an_error(past):
    X, y, ids = stack(past)
    with pytest.raises(ValueError, match=r"unknown ids \[20\]"):
        TaskRegressor(MetaRidge(), handle_unknown="error").fit(X, y, ids).predict(X, ids + 1)


def test_ids_must_arrive_and_keep_their_type(past):
    X, y, ids = stack(past)
    model = TaskRegressor(MetaRidge()).fit(X, y, ids)
    assert_array_equal(model.predict(X, ids.astype(float)), model.predict(X, ids))
    with pytest.raises(ValueError, match=r"fitted as numbers.*arrived as strings"):
        model.predict(X, ids.astype(str))
    with pytest.raises(ValueError, match="fitted as numbers"):
        model.partial_fit(X, y, ids.astype(str))
    with pytest.raises(ValueError, match="task id"):
        model.predict(X)
    with pytest.raises(TypeError, match="meta must be"):
        TaskRegressor(Ridge()).fit(X, y, ids)


def test_it_works_in_pipelines_cross_validation_and_searches(past):
    (table, y), (X, _, ids) = long_table(past), stack(past)
    model = TaskRegressor(MetaRidge(task="store"))
    scores = cross_val_score(model, table, y, cv=SHUFFLED, n_jobs=2)
    assert scores.mean() > 0.75

    scale = make_column_transformer((StandardScaler(), ["x0", "x1"]), remainder="passthrough")
    pipeline = make_pipeline(
        scale.set_output(transform="pandas"), TaskRegressor(MetaRidge(task="remainder__store"))
    )
    assert_allclose(cross_val_score(pipeline, table, y, cv=SHUFFLED), scores)
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(
            TaskRegressor(MetaRidge()), X, y, params={"groups": ids}, cv=SHUFFLED
        )
    assert_allclose(routed, scores)
    search = GridSearchCV(model, {"meta__lam": [100, 0.1]}, cv=SHUFFLED).fit(table, y)
    assert search.best_score_ == pytest.approx(scores.mean())


@pytest.mark.parametrize(
    "scoring", [None, "neg_mean_squared_error", lambda m, X, y: -np.var(m.predict(X) - y)]
)
def test_a_search_that_scores_no_known_task_says_so(past, scoring):
    model, cv = TaskRegressor(MetaRidge(task="store")), TaskKFold(2, task="store")
    search = GridSearchCV(model, {"meta__lam": [100, 0.1]}, cv=cv, scoring=scoring)
    with pytest.warns(UserWarning, match="No scored row belongs to a known task"):
        search.fit(*long_table(past))
    assert search.predict(long_table(past, 100)[0]).shape == (160,)


def test_a_tasks_own_prototype_does_not_flatter_its_reported_error():
    random = np.random.default_rng(0)
    noise = [(random.normal(size=(8, 40)), random.normal(size=8)) for _ in range(10)]
    meta = MetaRidge(mu=0.99, lam=0.01)
    model = TaskRegressor(meta).fit(noise)
    leaky = [
        np.mean((model.meta_.make_regressor().fit(X, y).loo_predictions_ - y) ** 2)
        for X, y in noise
    ]
    honest = model.task_errors(noise)
    assert np.mean(leaky) < 0.5 and honest.mean() > 0.9
    assert honest.mean() == pytest.approx(
        -cross_val_score(meta, noise, scoring=make_loo_scorer()).mean()
    )


def test_a_frozen_calibrated_learner_gives_conformal_intervals_for_new_tasks(past, unseen, new):
    meta = MetaRidge(task="store").fit(*long_table(past)).calibrate(*long_table(unseen, 50))
    X, y, X_query = frame(new[0]).assign(store="new"), new[1], frame(new[2]).assign(store="new")
    expected = meta.make_regressor().fit(X, y).predict_interval(X_query)
    model = TaskRegressor(FrozenEstimator(meta)).fit(X, y).partial_fit(X.assign(store="s00001"), y)
    meta.fit(*long_table(unseen))
    assert_allclose(model.predict_interval(X_query), expected)
    with pytest.raises(ValueError, match=r"has seen \['s00001'\]"):
        model.predict_interval(X_query.assign(store="s00001"))
    with pytest.raises(ValueError, match="0 labelled rows"):
        model.predict_interval(X_query.assign(store="unheard of"))


def test_equal_ids_of_another_type_or_time_zone_are_the_same_task(past):
    X, y, ids = stack(past)
    hours = pd.Series(pd.to_datetime(ids, unit="h", utc=True))
    for fitted, given in [
        (hours, hours.dt.tz_convert("Asia/Tokyo")),
        (ids + 2**60, ids.astype("u8") + 2**60),
    ]:
        model = TaskRegressor(MetaRidge()).fit(X, y, fitted)
        assert_array_equal(model.predict(X, given), model.predict(X, fitted))
    with pytest.raises(TypeError, match="groups must hold"):
        model.predict(X, True)
    with pytest.raises(TypeError, match="long table"):
        model.partial_fit(past, None)
