import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import adapt, each_learner, frame, learner, long_table, make_tasks

from sklearn_meta import CPRegressor, MetaRidge


@pytest.mark.parametrize("shape", [(5, 3), (5, 30), (40, 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_without_a_chorus_it_is_ridge(shape, weighted):
    ((X, y),) = make_tasks(1, *shape)
    weights = np.linspace(0.5, 3, len(y)) if weighted else None
    ours = CPRegressor(lam=0.2).fit(X, y + 50, weights)
    ridge = Ridge(0.2 * (weights.sum() if weighted else len(y))).fit(X, y + 50, weights)
    assert_allclose(ours.coef_, ridge.coef_)
    assert_allclose(ours.intercept_, ridge.intercept_)
    params = {"sample_weight": weights}
    refits = cross_val_predict(ours, X, y + 50, cv=LeaveOneOut(), params=params)
    assert_allclose(ours.loo_predictions_, refits)


def test_without_a_chorus_wide_sparse_rows_are_ridge_too():
    X, y = (
        sparse.random_array((12, 3000), density=0.05, format="csr", random_state=0),
        np.arange(12.0),
    )
    ours, ridge = CPRegressor().fit(X, y), Ridge(0.12).fit(X.toarray(), y)
    assert_allclose(ours.coef_, ridge.coef_, atol=1e-9)
    assert_allclose(ours.intercept_, ridge.intercept_)


@each_learner
@pytest.mark.parametrize("size", [2, 4, 25])
@pytest.mark.parametrize("weighted", [False, True])
def test_leave_one_out_equals_refitting(past, name, size, weighted):
    ((X, y),) = make_tasks(1, size, seed=4)
    weights = np.arange(1, size + 1) % 3 * 1.5 if weighted else None
    regressor = learner(name).fit(past).make_regressor()
    refits = cross_val_predict(regressor, X, y, cv=LeaveOneOut(), params={"sample_weight": weights})
    assert_allclose(regressor.fit(X, y, weights).loo_predictions_, refits, rtol=1e-7)


@each_learner
def test_a_weight_counts_a_row_that_many_times(past, new, name):
    (X, y, X_query), counts = new, np.array([2, 0, 1, 3, 1])
    regressor = learner(name).fit(past).make_regressor()
    repeated = clone(regressor).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(regressor.fit(X, y, counts).predict(X_query), repeated.predict(X_query))


def test_one_weight_for_all_rows_changes_nothing(cp, new):
    assert_allclose(cp.fit(*new[:2], 7.0).predict(new[2]), cp.fit(*new[:2]).predict(new[2]))


@pytest.mark.parametrize("weights", [[1, 1], [1, 1, 1, 1, -1], [0] * 5, [1, 1, 1, 1, np.nan]])
def test_bad_weights_are_refused(cp, new, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        cp.fit(*new[:2], weights)


@pytest.mark.parametrize("name", ["linear", "cv", "mixed"])
def test_coefficients_are_in_the_datas_units(past, new, name):
    def stretch(X):
        return X * [1e3, 1e-2] + [50, -7]

    meta = learner(name).fit([(stretch(X), 9 * y + 100) for X, y in past])
    regressor, X = meta.make_regressor().fit(stretch(new[0]), 9 * new[1] + 100), stretch(new[2])
    assert_allclose(X @ regressor.coef_ + regressor.intercept_, regressor.predict(X))


@pytest.mark.parametrize("name", ["rbf", "nystroem", "bayesian"])
def test_a_non_linear_model_has_no_coefficients(past, new, name):
    assert not hasattr(learner(name).fit(past).make_regressor().fit(*new[:2]), "coef_")


def test_an_enormous_penalty_gives_the_prior(cp, new):
    assert_allclose(cp.predict_prior(new[2]), cp.set_params(lam=1e12).fit(*new[:2]).predict(new[2]))


def test_mu_and_lam_override_those_of_the_chorus(past, cp, new):
    expected = adapt(MetaRidge(mu=0.9, lam=0.01).fit(past), new)
    assert_allclose(cp.set_params(mu=0.9, lam=0.01).fit(*new[:2]).predict(new[2]), expected)


def test_what_needs_a_chorus_says_so(new):
    with pytest.raises(ValueError, match="chorus is None"):
        CPRegressor().predict_prior(new[0])
    with pytest.raises(ValueError, match="chorus is None"):
        CPRegressor(mu=0.5).fit(*new[:2])


def test_predictions_stay_in_the_target_range(past, new):
    regressor = MetaRidge(target_range=(-6, 9)).fit(past).make_regressor().fit(*new[:2])
    far = np.array([[100.0, 0], [-100, 0]])
    assert_array_equal(regressor.predict(far), [9, -6])
    assert_array_equal(regressor.predict_prior(far), [9, -6])
    with pytest.raises(ValueError, match="target_range"):
        regressor.fit(new[0], new[1] + 100)


def test_the_chorus_survives_cloning_pipelines_searches_and_workers(cp):
    ((X, y),) = make_tasks(1, 12, seed=6)
    assert clone(cp).chorus is cp.chorus
    expected, scoring = clone(cp).fit(X, y).predict(X), "neg_mean_squared_error"
    assert_array_equal(
        clone(make_pipeline(FunctionTransformer(), cp)).fit(X, y).predict(X), expected
    )
    search = GridSearchCV(cp, {"lam": [0.1, 1e6]}, scoring=scoring, cv=3).fit(X, y)
    assert search.best_estimator_.chorus is cp.chorus
    assert_array_equal(search.predict(X), expected)
    scores = [cross_val_score(cp, X, y, cv=KFold(3), scoring=scoring, n_jobs=n) for n in (1, 2)]
    assert_allclose(*scores)


def test_a_new_tasks_table_may_keep_its_task_column(past, new):
    meta = MetaRidge(task="store").fit(*long_table(past))
    X, y, X_query = frame(new[0]), new[1], frame(new[2])
    kept = adapt(meta, (X.assign(store="new"), y, X_query.assign(store="new")))
    assert_array_equal(kept, adapt(meta, (X, y, X_query)))
    with pytest.raises(ValueError, match="TaskRegressor"):
        meta.make_regressor().fit(X.assign(store=list("aabbb")), y)


@pytest.mark.parametrize("name", ["linear", "rbf", "nystroem"])
@pytest.mark.simulation
def test_a_task_of_a_hundred_thousand_rows(past, name):
    ((X, y),) = make_tasks(1, 100_000, seed=7)
    regressor = learner(name, lam=1e-4).fit(past).make_regressor().fit(X, y)
    mean, std = regressor.predict(X, return_std=True)
    assert regressor.score(X, y) > 0.8
    assert std.mean() == pytest.approx(np.std(mean - y), rel=0.05)
