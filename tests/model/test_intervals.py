import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import RANGE, each_learner, learner, make_tasks, stack

from benchmarks.certificates import coverage_and_width
from sklearn_meta import BayesianMetaRidge, MetaRidge, certify
from sklearn_meta._model.calibration import Calibration
from sklearn_meta.datasets import load_chem97


def test_the_mixed_models_interval_is_the_gaussian_posterior(past, new):
    meta, (X, y, X_query) = learner("mixed").fit(past), new
    F, Q = (np.c_[np.ones(len(rows)), rows] for rows in (X, X_query))
    w, C, noise = np.r_[meta.intercept_, meta.coef_], meta.covariance_, meta.noise_variance_
    gain = C @ F.T @ np.linalg.inv(F @ C @ F.T + noise * np.eye(5))
    mean, std = Q @ (w + gain @ (y - F @ w)), np.sqrt(np.diag(Q @ (C - gain @ F @ C) @ Q.T) + noise)
    regressor = meta.make_regressor().fit(X, y)
    assert_allclose(regressor.predict(X_query, return_std=True), [mean, std])
    assert_allclose(regressor.predict_interval(X_query, 0.8).T, stats.norm.interval(0.8, mean, std))


@pytest.mark.parametrize("name", ["linear", "rbf", "nystroem"])
def test_ridges_std_has_the_shape_of_the_gaussian_posterior(past, new, name):
    meta, (X, y, X_query) = learner(name).fit(past), new
    k, alpha = meta.chorus_.kernel, 5 * meta.lam
    variance = np.diag(
        k(X_query) - k(X_query, X) @ np.linalg.solve(k(X) + alpha * np.eye(5), k(X, X_query))
    )
    ratio = meta.make_regressor().fit(X, y).predict(X_query, return_std=True)[1] ** 2 / (
        variance + alpha
    )
    assert_allclose(ratio, ratio[0])


@each_learner
def test_uncalibrated_intervals_are_about_right(name):
    regressor = learner(name).fit(make_tasks(100, 12)).make_regressor()
    assert 0.83 < coverage_and_width(regressor, make_tasks(100, 12, seed=1))[0] < 0.99


def wild_tasks(n_tasks, seed):
    """Heavy tails, and small tasks that are much noisier than large ones."""
    random, tasks = np.random.default_rng(seed), make_tasks(n_tasks, (6, 40), seed=seed, noise=0)
    return [(X, y + 200 / len(y) ** 2 * random.standard_t(2, len(y))) for X, y in tasks]


@pytest.mark.filterwarnings("ignore:Expected labels like the others")
@pytest.mark.parametrize("name", ["linear", "mixed"])
@pytest.mark.simulation
def test_conformal_coverage_holds_with_heavy_tails_and_unequal_noise(name):
    meta = learner(name).fit(wild_tasks(50, 0))
    coverages = [
        coverage_and_width(
            meta.calibrate(wild_tasks(20, seed)).make_regressor(), wild_tasks(25, 99 + seed)
        )[0]
        for seed in range(1, 41)
    ]
    assert 0.9 - 2 * stats.sem(coverages) < np.mean(coverages) < 0.9 + 1 / 21 + 0.02


def test_tasks_have_equal_weight_and_one_more_sits_at_infinity():
    # Three tasks: one row scoring 9, one scoring 5, and a hundred rows scoring 1.
    calibration = Calibration.of(5, np.r_[9, 5, np.ones(100)], np.r_[1, 1, np.full(100, 0.01)], 3)
    levels = [0.25, 0.26, 0.5, 0.51, 0.75, 0.7501]
    assert [calibration.multiplier(level) for level in levels] == [1, 5, 5, 9, 9, np.inf]


@pytest.mark.simulation
def test_calibrated_intervals_on_new_schools():
    chem97, random = load_chem97(), np.random.default_rng(0)
    schools = [chem97.tasks[i] for i in random.permutation(len(chem97.tasks))]
    schools = [(X[order], y[order]) for X, y in schools for order in [random.permutation(len(y))]]
    meta = BayesianMetaRidge(target_range=(0, 10)).fit(schools[:800])
    assert meta.chorus_.calibration_claim is None
    n_small = sum(len(y) <= 5 for _, y in schools[800:1900])
    with pytest.warns(UserWarning, match=f"{n_small} of these 1100 tasks.*more than 5 rows"):
        meta.calibrate(schools[800:1900])
    assert f"left_out=({n_small},)" in repr(meta.chorus_)
    assert f"{1100 - n_small} calibration tasks; {n_small} with" in meta.chorus_.calibration_claim
    coverage, width = coverage_and_width(
        meta.make_regressor(), [t for t in schools[1900:] if len(t[1]) > 5]
    )
    assert 0.88 <= coverage <= 0.93 and width < 7


def test_too_few_tasks_give_the_whole_range_or_a_refusal(past, unseen, new):
    def interval(target_range):
        meta = MetaRidge(target_range=target_range).fit(past).calibrate(unseen[:3])
        return meta.make_regressor().fit(*new[:2]).predict_interval(new[2], 0.95)

    assert_array_equal(interval(RANGE), [RANGE] * 7)
    with pytest.raises(ValueError, match="at least 19 calibration tasks, got 3"):
        interval(None)


@pytest.mark.parametrize(
    ("params", "n_rows", "weights", "message"),
    [
        ({}, 4, None, r"\[2, 5\].*4 labelled"),
        ({"mu": 0.1}, 5, None, "mu=0.1"),
        ({"lam": 9}, 5, None, "lam=9"),
        ({}, 5, 1, "sample_weight"),
    ],
)
def test_what_was_not_calibrated_is_refused_unless_asked_for(
    past, unseen, new, params, n_rows, weights, message
):
    meta, (X, y, X_query) = MetaRidge().fit(past), new
    plain = meta.make_regressor().set_params(**params).fit(X[:n_rows], y[:n_rows], weights)
    regressor = meta.calibrate(unseen, n_shots=[5, 2]).make_regressor().set_params(**params)
    with pytest.raises(ValueError, match=message):
        regressor.fit(X[:n_rows], y[:n_rows], weights).predict_interval(X_query)
    assert_array_equal(
        regressor.predict_interval(X_query, conformal=False), plain.predict_interval(X_query)
    )
    with pytest.raises(ValueError, match="calibrate"):
        plain.predict_interval(X_query, conformal=True)


def test_calibration_needs_unseen_tasks_and_ends_with_the_next_fit(past, unseen):
    meta = MetaRidge(target_range=RANGE).fit(past)
    with pytest.raises(ValueError, match="already seen"):
        meta.calibrate(past)
    with pytest.raises(ValueError, match="n_shots"):
        meta.calibrate(unseen, n_shots=[])
    before = meta.chorus_
    assert meta.calibrate(unseen).calibrate(*stack(unseen), n_shots=[0, 3]) is meta
    assert (before.calibrated_shots, meta.chorus_.calibrated_shots) == ((), (0, 3))
    assert certify(meta, unseen) == certify(MetaRidge(target_range=RANGE).fit(past), unseen)
    assert meta.partial_fit(make_tasks(2, 5, seed=9)).chorus_.calibrated_shots == ()
    assert meta.calibrate(unseen).fit(past).chorus_.calibrated_shots == ()
