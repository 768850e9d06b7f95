"""Intervals for further rows of the very tasks that were fitted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.tree import ExtraTreeRegressor
from support import coverage, make_tasks, stack

from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._model.out_of_fold import PastRows


def wavy(n_tasks=40, n_rows=30, n_features=8):
    """Rows to fit and as many more, of tasks that share a function which trees can memorise."""
    random, ids = np.random.default_rng(0), np.repeat(np.arange(n_tasks), n_rows)
    slopes = random.normal(size=(n_tasks, n_features)) / n_features**0.5
    for X in random.normal(size=(2, len(ids), n_features)):
        shared = 2 * np.sin(2 * X[:, 0]) * np.sign(X[:, 1])
        yield X, shared + (X * slopes[ids]).sum(axis=1) + random.normal(size=len(ids)), ids


@pytest.mark.parametrize(
    "meta",
    [
        BayesianMetaRidge(),
        BayesianMetaRidge(shrinkage=100),
        BayesianMetaRidge(mean=ExtraTreeRegressor(min_samples_leaf=2)),
        MetaRidge(kernel="rbf"),
        MetaRidge(mu=0.99, lam=0.01, primer=ExtraTreeRegressor()),
    ],
    ids=repr,
)
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.simulation
def test_intervals_cover_further_rows_of_fitted_tasks(meta, is_frozen):
    (X, y, ids), (X_more, y_more, _) = wavy()
    meta = FrozenEstimator(meta.fit(X, y, ids)) if is_frozen else meta
    model = TaskRegressor(meta).fit(X, y, ids)
    assert 0.87 < coverage(model, X_more, y_more, groups=ids) < 0.96
    assert_allclose(model.predict(X_more, ids, return_std=True)[0], model.predict(X_more, ids))


def test_so_they_do_after_more_rows_and_from_a_plain_regressor():
    (X, y, ids), (X_more, y_more, _) = wavy()
    model, early = TaskRegressor(BayesianMetaRidge()).fit(X, y, ids), np.arange(len(y)) % 5 == 0
    regressor = model.meta_.make_regressor()
    covered = [
        coverage(regressor.fit(X[rows][1:], y[rows][1:]), X_more[rows], y_more[rows])
        for rows in (ids == task for task in range(40))
    ]
    model.partial_fit(X_more[early], y_more[early], ids[early])
    assert 0.87 < np.mean(covered) < 0.96
    assert 0.87 < coverage(model, X_more[~early], y_more[~early], groups=ids[~early]) < 0.96


def test_a_table_model_knows_past_tasks_by_id_when_their_rows_were_rounded():
    (X, y, ids), (X_more, y_more, _) = wavy()
    frozen = FrozenEstimator(BayesianMetaRidge().fit(X, y, ids))
    model = TaskRegressor(frozen).fit(X.round(4), y.round(4), ids)
    assert 0.87 < coverage(model, X_more, y_more, groups=ids) < 0.96


def test_a_past_tasks_interval_follows_the_shape_of_the_errors():
    random, (X, y, ids) = np.random.default_rng(0), stack(make_tasks(60, 40, noise=0))
    y = y + random.choice([-1, 1], len(y)) * np.where(random.random(len(y)) < 0.04, 8, 0.3)
    fitted = np.arange(len(y)) % 2 == 0
    model = TaskRegressor(BayesianMetaRidge()).fit(X[fitted], y[fitted], ids[fitted])
    assert 0.87 < coverage(model, X[~fitted], y[~fitted], groups=ids[~fitted]) < 0.93
    widths = [np.ptp(model.predict_interval(X[:1], c, groups=[0])) for c in (0.99, 1 - 1e-9)]
    assert widths[0] < widths[1] < np.inf


def test_where_nothing_can_correct_the_spread_a_warning_says_so(past, unseen):
    exact, X = MetaRidge(kernel="rbf").fit(past), past[0][0]
    part = TaskRegressor(FrozenEstimator(MetaRidge().fit(past))).fit(past[:10])
    for attempt in [
        lambda: exact.make_regressor().fit(*past[0]).predict_interval(X),
        lambda: part.predict(X, [0] * 8, return_std=True),
    ]:
        with pytest.warns(UserWarning, match="too narrow"):
            attempt()
    regressor = exact.calibrate(unseen).make_regressor().fit(X[:5], past[0][1][:5])
    with pytest.warns(UserWarning, match="hold for unseen tasks"):
        regressor.predict_interval(X)


@pytest.mark.parametrize("as_list", [False, True])
def test_calibrating_later_does_not_make_fitted_tasks_conformal(past, unseen, as_list):
    data = [(X[:5], y[:5]) for X, y in past]
    model = TaskRegressor(MetaRidge()).fit(*([data] if as_list else stack(data)))
    model.meta_.calibrate(unseen)
    with pytest.raises(ValueError, match=r"has seen \[3\]"):
        model.predict_interval(past[0][0], groups=[3] * 8)


def test_a_past_task_with_no_rows_here_is_not_conformal_either(past, unseen, new):
    meta = MetaRidge().fit(*stack(past)).calibrate(unseen, n_shots=0)
    model = TaskRegressor(FrozenEstimator(meta)).fit(*new[:2], [99] * 5)
    with pytest.raises(ValueError, match=r"has seen \[3\]"):
        model.predict_interval(new[0], groups=[3] * 5)


def test_past_tasks_are_known_by_most_of_their_rows(past, unseen):
    record, (X, y) = PastRows.of(read_tasks(past).take()), past[7]
    grown = (np.vstack([X, *(X for X, _ in unseen)]), np.r_[y, *(y for _, y in unseen)])
    cases = [past[3], (X[:3], y[:3]), grown, (X[:1], y[:1]), (X, y + 1), unseen[0]]
    assert record.find(read_tasks(cases).take()).tolist() == [3, 7, 7, -1, -1, -1]
