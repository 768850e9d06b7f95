"""Sample weights on past tasks, and ranges with one end."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from support import (
    LEARNERS,
    each_learner,
    in_unit_ball,
    learner,
    make_tasks,
    messy_table,
    plain_table,
    stack,
)

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    PerTaskLearner,
    TaskRegressor,
    certify,
    certify_by_stability,
)
from sklearn_meta._dask import shards
from sklearn_meta._data import sources
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer


def whole_weights(n_rows):
    weights = np.random.default_rng(0).integers(0, 4, n_rows)
    weights[:12] = 0
    return weights, np.repeat(np.arange(n_rows), weights)


@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "bayesian"])
def test_a_whole_weight_equals_repeating_the_row(name):
    X, y = messy_table(40, 12)
    weights, rows = whole_weights(len(y))
    meta = learner(name, task="store", **({"varying": ["price"]} if name == "mixed" else {}))
    found = TaskRegressor(meta).fit(X, y, sample_weight=weights)
    expected = TaskRegressor(meta).fit(X.iloc[rows], y[rows])
    assert_allclose(found.predict(X.iloc[rows]), expected.predict(X.iloc[rows]), atol=1e-7)
    assert found.tasks_.tolist() == list(range(1, 40))


EXACT = {name: LEARNERS[name] for name in ["linear", "rbf", "nystroem", "mixed"]} | {
    "fixed": MetaRidge(scaling="fixed", kappa=0.5),
    "fixed rbf": MetaRidge(scaling="fixed", kernel="rbf", kappa=0.5),
    "shrunk": BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=5, tol=1e-9),
}


@pytest.mark.parametrize("name", EXACT)
def test_weights_that_are_carried_equal_repeated_rows_too(monkeypatch, name):
    """This is the route of fractional weights, and of very large ones."""
    X, y, ids = stack(in_unit_ball(make_tasks(40, 12)))
    weights, rows = whole_weights(len(y))
    expected = TaskRegressor(EXACT[name]).fit(X[rows], y[rows], ids[rows])
    monkeypatch.setattr(sources, "MOST_REPEATS", -np.inf)
    found = TaskRegressor(EXACT[name]).fit(sparse.csr_array(X), y, ids, weights)
    assert_allclose(found.predict(X, ids), expected.predict(X, ids), rtol=1e-5)
    ours, theirs = (each.meta_.make_regressor().fit(X[:5], y[:5]) for each in (found, expected))
    assert_allclose(ours.predict_interval(X), theirs.predict_interval(X), atol=1e-5)
    if name == "mixed":
        for attribute in ["log_marginal_likelihood_", "coef_std_error_", "feature_importances_"]:
            assert_allclose(*(getattr(m.meta_, attribute) for m in (found, expected)), rtol=1e-4)


@pytest.mark.parametrize(
    "meta",
    [*LEARNERS.values(), BayesianMetaRidge(mean=Ridge()), MetaRidge(primer=Ridge())],
    ids=repr,
)
def test_a_tiny_weight_all_but_removes_a_bad_row(meta):
    X, y, ids = stack(make_tasks(40, 12))
    is_bad = np.arange(len(y)) % 6 == 0
    weights = np.where(is_bad, 1e-6, 1.5)
    model = TaskRegressor(meta).fit(X, y + 20 * is_bad * np.sign(X[:, 0]), ids, weights)
    assert np.std(model.predict(X, ids) - y) < 0.6


@pytest.mark.parametrize("weights", [2, 2.5, 1 + np.arange(400) % 5])
def test_copies_of_rows_are_no_evidence_against_noise(weights):
    tasks = make_tasks(40, 10, noise=0.5)
    found, expected = (BayesianMetaRidge().fit(tasks, sample_weight=w) for w in (weights, None))
    assert found.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.2)


def survey_weights(n_rows):
    return np.random.default_rng(0).integers(500, 1501, n_rows)


@pytest.mark.parametrize("likelihood", ["gaussian", "poisson"])
def test_the_scale_of_the_default_learners_weights_does_not_matter(likelihood):
    X, y = messy_table(30, 12)
    y = y if likelihood == "gaussian" else np.random.default_rng(0).poisson(np.exp(y / 3))
    weights, _ = whole_weights(len(y))
    meta, X = (
        BayesianMetaRidge(task="store", likelihood=likelihood),
        X[["store", "price", "product"]],
    )
    expected, *others = (
        TaskRegressor(meta).fit(X, y, sample_weight=scale * weights)
        for scale in (1, 1000, 1 / weights.sum())
    )
    X = X[weights > 0]
    for found in others:
        assert_allclose(found.predict(X), expected.predict(X))
        assert_allclose(found.predict_interval(X), expected.predict_interval(X))


def test_later_weights_are_on_the_scale_of_the_fit():
    (X, y, _), (X_new, y_new, _) = plain_table(30), plain_table(1, seed=1)
    weights, found = 1 + np.arange(len(y)) % 5, []
    for scale in (1, 700):
        model = TaskRegressor(BayesianMetaRidge(task="store")).fit(X, y, None, scale * weights)
        one = model.meta_.make_regressor()
        # The mean weight is three, which is what a row without a weight counts as.
        typical = one.fit(X_new[:4], y_new[:4], [3 * scale] * 4).predict_interval(X_new)
        assert_allclose(typical, one.fit(X_new[:4], y_new[:4]).predict_interval(X_new))
        model.partial_fit(X_new[:4], y_new[:4], sample_weight=[scale] * 4)
        found.append(model.predict_interval(X_new))
        assert_allclose(found[-1], one.fit(X_new[:4], y_new[:4], scale).predict_interval(X_new))
    assert_allclose(*found)


def test_relative_weights_on_dask(monkeypatch):
    monkeypatch.setattr(shards, "_SMALL", 0)
    X, y, _ = plain_table(30)
    weights = np.where(X["store"] == 0, 1 + np.arange(len(y)), 1)  # Most partitions have only ones.
    model = TaskRegressor(BayesianMetaRidge(task="store", mean="linear"))
    expected = model.fit(X, y, sample_weight=1000 * weights).predict_interval(X)
    with dask.config.set(scheduler="synchronous"):
        model.fit(dd.from_pandas(X.assign(y=y, w=weights), 3), "y", sample_weight="w")
    assert_allclose(model.predict_interval(X), expected, atol=1e-5)


def test_certificates_and_calibrations_ignore_the_scale_of_relative_weights():
    (X, y, _), (X_new, y_new, _) = plain_table(30), plain_table(1, seed=1)
    meta = BayesianMetaRidge(task="store", mean="linear", target_range=(-30, 30))
    found = []
    for weights in (survey_weights(len(y)), survey_weights(len(y)) / 1e5):
        model = TaskRegressor(CertifiedLearner(meta, min_tasks=15)).fit(X, y, None, weights)
        meta.fit(X, y, None, weights).calibrate(X, y, cv=2, sample_weight=weights)
        interval = meta.make_regressor().fit(X_new[:5], y_new[:5]).predict_interval(X_new)
        found.append([model.meta_.certificate_.bound, *model.predict(X), *interval.ravel()])
    assert_allclose(*found)


@pytest.mark.parametrize("n_shots", [5, None])
def test_copies_of_a_row_stay_on_one_side_of_a_split(n_shots):
    X, y, ids = stack(make_tasks(30, 8, 6, noise=1))
    copies = tuple(each.repeat(4, axis=0) for each in (X, y, ids))
    search = MetaRidgeCV(mus=[0.5], prototype_lams=[0.1], n_shots=n_shots)
    expected = search.fit(X, y, ids).cv_results_["mean_test_score"]
    for data in [(X, y, ids, 4), copies]:
        assert_allclose(search.fit(*data).cv_results_["mean_test_score"], expected)
    meta, scorer = MetaRidge().fit(make_tasks(30, 8, 6, seed=1)), make_few_shot_scorer(n_shots)
    assert scorer(meta, *copies[:2], groups=copies[2]) == pytest.approx(
        scorer(meta, X, y, groups=ids)
    )
    assert meta.score(*copies) == pytest.approx(meta.score(X, y, ids))


def test_ratings_that_are_equal_by_chance_are_all_scored():
    random = np.random.default_rng(0)
    past, new = (
        [(random.integers(2, size=(100, 1)), random.integers(5, size=100)) for _ in range(10)]
        for _ in range(2)
    )
    # A task has only ten distinct rows.
    assert make_few_shot_scorer(50)(MetaRidge().fit(past), new) == pytest.approx(-2, abs=0.3)


def test_rows_that_are_equal_by_chance_all_count():
    random, ids = np.random.default_rng(0), np.arange(40).repeat(20)
    X = random.integers(2, size=(800, 1))
    for y in (random.integers(5, size=800), random.random(800) < 0.03):
        meta = BayesianMetaRidge().fit(X, y, ids)
        assert meta.summary().to_frame()["estimate"]["rows used"] == 800


def test_lists_partial_fits_and_scores_take_weights(past, unseen):
    X, y, ids = stack(past)
    weights, rows = whole_weights(len(y))
    expected = MetaRidge().fit(X[rows], y[rows], ids[rows])
    for each in (weights, np.split(weights, 20)):
        found = MetaRidge().fit(past, sample_weight=each)
        assert_allclose(found.chorus_.prior_mean(X), expected.chorus_.prior_mean(X))
    with pytest.warns(UserWarning, match="already seen exactly these tasks"):
        MetaRidge().fit(past, sample_weight=1 + weights).score(past)

    X, y, ids = stack(unseen, 100)
    weights, rows = whole_weights(len(y))
    repeated = X[rows], y[rows], ids[rows]
    assert found.score(unseen, sample_weight=10) == pytest.approx(found.score(unseen))
    is_bad = np.arange(len(y)) % 7 == 0
    assert found.score(X, y + 9 * is_bad, ids, sample_weight=1 - 0.9999999 * is_bad) > -5
    ours, theirs = (TaskRegressor(MetaRidge()).fit(past) for _ in range(2))
    assert_allclose(
        ours.partial_fit(X, y, ids, weights).predict_interval(X, groups=ids),
        theirs.partial_fit(*repeated).predict_interval(X, groups=ids),
    )
    assert_allclose(
        found.partial_fit(X, y, ids, weights).chorus_.prior_mean(X),
        expected.partial_fit(*repeated).chorus_.prior_mean(X),
    )


def test_guarantees_that_assume_equal_rows_refuse_weights(past, unseen, new):
    tasks = in_unit_ball(past)
    meta = MetaRidge(scaling="fixed").fit(tasks[:10], sample_weight=2).partial_fit(tasks[10:])
    with pytest.raises(ValueError, match="fitted with sample_weight"):
        certify_by_stability(meta, tasks, min_task_size=8)
    model = TaskRegressor(FrozenEstimator(MetaRidge().fit(past).calibrate(unseen)))
    model.fit(new[0][:4], new[1][:4], [99] * 4, [1, 1, 1, 2])
    with pytest.raises(ValueError, match="task 99 came with sample_weight"):
        model.predict_interval(new[0], groups=[99] * 5)


def test_bad_and_doubtful_weights(past):
    for weights, message in [
        (np.ones(20), r"shape \(160,\)"),
        ([np.ones(8)] * 19, "one array for each of the 20 tasks"),
        (np.r_[-1, np.ones(159)], "non-negative"),
        (np.r_[np.nan, np.ones(159)], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            MetaRidge().fit(past, sample_weight=weights)
    with pytest.raises(ValueError, match="mean must take sample_weight"):
        BayesianMetaRidge(mean=KNeighborsRegressor()).fit(
            past, sample_weight=1 + np.arange(160) % 2
        )
    with pytest.warns(UserWarning, match="divide them by their mean"):
        BayesianMetaRidge(kernel="linear", mean="linear").fit(past, sample_weight=1 / 160)


@each_learner
@pytest.mark.parametrize("sign", [1, -1])
def test_a_range_may_have_one_end(name, sign):
    X, y, _ = plain_table(30)
    y, ends = sign * np.maximum(y - 2, 0), (0, None if sign > 0 else -np.inf)[::sign]
    model = TaskRegressor(learner(name, task="store", target_range=ends)).fit(X, y)
    free = TaskRegressor(learner(name, task="store")).fit(X, y)
    assert model.meta_.chorus_.target_range == (0, sign * np.inf)[::sign]
    assert np.min(sign * model.predict_interval(X)) == 0 > np.min(sign * free.predict_interval(X))
    with pytest.raises(ValueError, match="y must lie in target_range"):
        model.fit(X, -y)


def test_what_needs_both_ends_refuses_one(past, unseen, new):
    meta = MetaRidge(target_range=(-30, None)).fit(past)
    for refused in [
        lambda: certify(meta, unseen),
        lambda: make_bound_scorer()(meta, unseen),
        lambda: certify(PerTaskLearner(Ridge(), target_range=(None, 30)), unseen),
        lambda: MetaRidge(scaling="fixed", target_range=(0, np.inf)).fit(in_unit_ball(past)),
    ]:
        with pytest.raises(ValueError, match="both ends"):
            refused()
    assert not certify(meta, unseen, method="conformal", delta=0.2).vacuous
    with pytest.raises(ValueError, match="at least 9 calibration tasks"):
        meta.calibrate(unseen[:3]).make_regressor().fit(*new[:2]).predict_interval(new[2])
    assert MetaRidge(target_range=(None, None)).fit(past).chorus_.target_range is None
