"""Covariances, samples and suggestions, through the estimators."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from support import (
    LINEAR,
    each_learner,
    each_likelihood,
    learner,
    linked_learner,
    linked_table,
    make_tasks,
    messy_table,
    series_table,
    slope_learner,
    slope_tasks,
    stack,
    timed,
)

from sklearn_meta import BayesianMetaRidge, CPRegressor, MetaRidge, TaskRegressor


def assert_consistent(predict, sample, tolerance=0.06):
    """The spread, the covariance and the samples agree, with the noise and without."""
    for noise in (True, False):
        mean, std = predict(return_std=True, noise=noise)
        same, covariance = predict(return_cov=True, noise=noise)
        draws, sizes = sample(n_samples=20_000, noise=noise), np.outer(std, std)
        assert_allclose([same, predict()], [mean, mean])
        assert_allclose(np.diag(covariance), std**2)
        assert np.linalg.eigvalsh(covariance / sizes).min() > -1e-9
        assert_allclose((draws.mean(axis=1) - mean) / std, 0, atol=0.04)
        assert_allclose((np.cov(draws) - covariance) / sizes, 0, atol=tolerance)


def check(model, X, method="predict"):
    assert_consistent(
        lambda **k: getattr(model, method)(X, **k), lambda **k: model.sample_y(X, **k)
    )


@each_learner
def test_spreads_covariances_and_samples_agree(past, new, name):
    regressor = learner(name).fit(past).make_regressor()
    check(regressor, new[2], "predict_prior")
    check(regressor.fit(*new[:2]), new[2])
    noisy, clean = (regressor.predict(new[2], return_cov=True, noise=n)[1] for n in (True, False))
    assert_allclose(noisy - clean, (noisy - clean)[0, 0] * np.eye(7), atol=1e-9)


@pytest.mark.filterwarnings("ignore:No past task had")
@pytest.mark.parametrize("case", ["forecast", "messy", "past task", "stranger", "no chorus"])
def test_they_agree_under_every_refinement(case):
    meta, (X, y) = slope_learner(), slope_tasks(1, seed=case != "past task")
    if case == "forecast":
        meta, (X, y) = timed("bayesian"), series_table(1, seed=1)
        X.loc[11, "week"] = 60
    elif case == "messy":
        meta = BayesianMetaRidge(task="store").fit(*messy_table(40, 12))
        X, y = messy_table(1, 12, seed=1)
    elif case == "past task":
        X, y = (each[:20] for each in slope_tasks(200))
    regressor = CPRegressor() if case == "no chorus" else meta.make_regressor()
    check(regressor.fit(X[:5], y[:5] + 1000 * (case == "stranger")), X[3:12])


def test_a_mixed_models_covariance_is_the_textbooks(past, new):
    meta, (X, y, X_new) = learner("mixed").fit(past), new
    Z, Z_new = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X, X_new))
    left = np.linalg.inv(np.linalg.inv(meta.covariance_) + Z.T @ Z / meta.noise_variance_)
    found = meta.make_regressor().fit(X, y).predict(X_new, False, True, noise=False)[1]
    assert_allclose(found, Z_new @ left @ Z_new.T, atol=1e-8)


def test_with_no_chorus_the_level_is_uncertain_too(new):
    regressor, centre = CPRegressor().fit(*new[:2]), new[0].mean(axis=0, keepdims=True)
    noisy, clean = (regressor.predict(centre, True, noise=n)[1] ** 2 for n in (True, False))
    assert clean == pytest.approx((noisy - clean) / 5)


def test_a_mixture_is_sampled_as_a_mixture():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 12, 1))
    tasks = [(x, random.choice([-2, 2]) * x[:, 0] + random.normal(0, 0.2, 12)) for x in X]
    draws = BayesianMetaRidge(**LINEAR).fit(tasks).make_regressor().sample_y([[3.0]], 4000)
    assert np.mean(np.abs(draws) < 1) < 0.6 * (2 * stats.norm.cdf(1 / draws.std()) - 1)


def test_samples_follow_their_seed_and_the_targets_range(past, new):
    regressor = MetaRidge(target_range=(-9, 9)).fit(past).make_regressor()
    draws = regressor.sample_y(30 * new[2], 5, 1)
    assert (draws.shape, np.abs(draws).max(), regressor.sample_y(new[2]).shape) == (
        (7, 5),
        9,
        (7, 1),
    )
    assert_array_equal(draws, regressor.sample_y(30 * new[2], 5, 1))
    assert not np.allclose(draws, regressor.sample_y(30 * new[2], 5, 2))


@pytest.mark.simulation
def test_an_interval_for_a_total_covers():
    X, y = slope_tasks(300, seed=1)
    known = X.index % 20 < 5
    model = TaskRegressor(FrozenEstimator(slope_learner())).fit(X[known], y[known])
    draws = pd.DataFrame(model.sample_y(X[~known], 500)).groupby(X["store"][~known].values).sum()
    low, high = draws.quantile([0.05, 0.95], axis=1).to_numpy()
    totals = y[~known].reshape(300, 15).sum(axis=1)
    hits = (low <= totals) & (totals <= high)
    assert 0.85 < hits.mean() < 0.95


def test_a_table_draws_each_id_as_a_task_of_its_own():
    (X, y), (X_past, y_past) = slope_tasks(3, 4, seed=1), slope_tasks(200)
    model = TaskRegressor(FrozenEstimator(slope_learner())).fit(X_past[:20], y_past[:20])
    model.partial_fit(X[:4], y[:4], sample_weight=[1, 2, 0.5, 1])
    rows = pd.concat([X, X_past[:2]]).sample(frac=1, random_state=0)
    check(model, rows)
    covariance, ids = model.predict(rows, return_cov=True)[1], rows["store"].to_numpy()
    assert_array_equal(covariance != 0, ids == ids[:, None])
    own = slope_learner().make_regressor().fit(X[:4], y[:4], [1, 2, 0.5, 1])
    expected = own.predict(rows[ids == 1000], return_cov=True)[1]
    assert_allclose(covariance[ids == 1000][:, ids == 1000], expected)


def test_what_would_not_fit_is_refused_and_samples_need_no_covariance(cp, new):
    table = TaskRegressor(MetaRidge(task=0)).fit(np.arange(12.0).reshape(6, 2) // [6, 1], range(6))
    X, cp = np.zeros((3000, 2)), cp.fit(*new[:2])
    with sklearn.config_context(working_memory=16):
        for predict in (cp.predict, cp.predict_prior, table.predict):
            with pytest.raises(ValueError, match="covariance of 3,000 rows needs about 275 MiB"):
                predict(X, return_cov=True)
        assert cp.sample_y(X, 10).shape == (3000, 10)
        for attempt in (cp.sample_y, table.sample_y):
            with pytest.raises(ValueError, match="Drawing 1,000 samples"):
                attempt(X, 1000)
    with pytest.raises(ValueError, match="at most one of"):
        cp.predict(X, True, True)


@each_learner
def test_to_learn_is_to_lower_the_pools_variance_greedily(past, new, name):
    regressor, pool = learner(name).fit(past).make_regressor().fit(*new[:2]), new[2]
    noisy, left = (regressor.predict(pool, return_cov=True, noise=n)[1] for n in (True, False))
    noise, expected = np.diag(noisy - left), []
    for _ in range(4):
        gains = (left**2).sum(axis=0) / (np.diag(left) + noise)
        gains[expected] = -1
        expected.append(row := gains.argmax())
        left = left - np.outer(left[row], left[row]) / (left[row, row] + noise[row])
    assert regressor.suggest(pool, 4).tolist() == expected


@pytest.mark.simulation
def test_four_suggested_rows_beat_four_random_ones():
    (X, y), errors = slope_tasks(60, 50, seed=1), []
    regressor = slope_learner().make_regressor()
    picks = [pool.index[regressor.suggest(pool, 4)] for _, pool in X.groupby("store")]
    for known in (X.index.isin(np.ravel(picks)), X.index % 50 < 4):
        model = TaskRegressor(FrozenEstimator(slope_learner())).fit(X[known], y[known])
        errors.append(np.mean((model.predict(X) - y)[~known] ** 2))
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_best_is_sought_by_expected_improvement(past, goal, sign):
    ((X, y),), regressor = make_tasks(1, 60, seed=3), learner("mixed").fit(past).make_regressor()
    assert regressor.suggest(X, goal=goal) == np.argmax(sign * regressor.predict_prior(X))
    mean, std = regressor.fit(X[:3], y[:3]).predict(X, True, noise=False)
    gaps = (sign * mean - np.max(sign * mean[:3])) / std
    improvement = std * (gaps * stats.norm.cdf(gaps) + stats.norm.pdf(gaps))
    assert regressor.suggest(X, goal=goal) == 3 + improvement[3:].argmax()
    everything = regressor.suggest(X, 60, goal=goal)
    assert sorted(everything) == list(range(60))
    assert sorted(everything[-3:]) == [0, 1, 2]
    # A copy of the first choice adds nothing to it.
    doubled = regressor.suggest(np.vstack([X, X]), 2, goal=goal) % 60
    assert doubled[0] != doubled[1]


@each_likelihood
@pytest.mark.parametrize("goal", ["learn", "maximize"])
def test_any_likelihood_suggests_useful_rows(likelihood, goal):
    X = linked_table(likelihood, 1, seed=1)[0].assign(x0=np.linspace(-2, 2, 15), x1=0)
    chosen = linked_learner(likelihood).make_regressor().suggest(X, 3, goal=goal)
    assert len(set(chosen)) == 3
    assert chosen[0] >= 13 if goal == "maximize" else X["x0"][chosen].abs().max() > 1


def test_bad_requests_are_explained(cp, new):
    for settings, message in [({"goal": "max"}, "goal must be"), ({"n": 8}, "pool's 7 rows")]:
        with pytest.raises(ValueError, match=message):
            cp.suggest(new[2], **settings)
    with pytest.raises(ValueError, match="n_samples must be"):
        cp.sample_y(new[2], 0)
    for method in (CPRegressor().suggest, CPRegressor().sample_y):
        with pytest.raises(NotFittedError, match="needs a chorus"):
            method(new[2])
    with pytest.raises(ValueError, match="two labelled rows"):
        CPRegressor().fit([[0, 1]], [1]).suggest(new[2])


def test_samples_are_fresh_only_with_no_seed(past, new):
    X, y, ids = stack(past)
    one = MetaRidge().fit(past).make_regressor().fit(*new[:2]).sample_y
    many = partial(TaskRegressor(MetaRidge()).fit(X, y, ids).sample_y, groups=ids[:3])
    for sample in [one, many]:
        assert np.array_equal(sample(X[:3]), sample(X[:3]))
        assert (sample(X[:3], random_state=None) != sample(X[:3], random_state=None)).all()
