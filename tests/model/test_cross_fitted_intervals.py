"""Calibration on the very tasks that were fitted."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from support import (
    LINEAR,
    RANGE,
    adapt,
    after_five_rows,
    each_learner,
    each_likelihood,
    learner,
    linked_table,
    make_tasks,
    messy_table,
    plain_table,
    series_table,
)

from sklearn_meta import BayesianMetaRidge, CertifiedLearner, MetaRidge
from sklearn_meta.model_selection import TaskKFold


def half_width(meta, X, y, asked, coverage=0.9):
    """Return the interval's half-width in standard deviations."""
    fitted = meta.make_regressor().fit(X, y)
    low, high = fitted.predict_interval(asked, coverage).T
    return (high - low) / 2 / fitted.predict(asked, return_std=True)[1]


@pytest.mark.filterwarnings("ignore:.* of these rows lie after")
def test_the_width_is_the_quantile_of_scores_from_refits_without_each_fold():
    (X, y), scores = series_table(20), []
    meta = MetaRidge(task="store", time="week")
    for train, test in TaskKFold(4, task="store").split(X, y):
        regressor = clone(meta).fit(X.iloc[train], y[train]).make_regressor()
        for rows in test.reshape(-1, 12):
            fitted = regressor.fit(X.iloc[rows[:5]], y[rows[:5]])
            mean, std = fitted.predict(X.iloc[rows[5:]], return_std=True)
            scores.extend(abs(mean - y[rows[5:]]) / std)
    X_new, y_new = series_table(1, seed=1)
    found = half_width(meta.fit(X, y).calibrate(X, y, cv=4), X_new[:5], y_new[:5], X_new[5:6])
    assert found == pytest.approx(np.quantile(scores, 0.9, method="inverted_cdf"))
    assert "the first 5 rows" in meta.chorus_.calibration_claim


@pytest.mark.simulation
def test_thirty_tasks_cover_about_as_asked_where_the_models_own_intervals_do_not():
    covered = []
    for seed in range(1, 13):
        X, y, _ = plain_table(30, seed=seed)
        meta, new = MetaRidge(task="store", lam=1e-3).fit(X, y), plain_table(200, seed=99)[:2]
        own = after_five_rows(meta, *new)[2].mean()
        covered.append([own, after_five_rows(meta.calibrate(X, y, cv=5), *new)[2].mean()])
    own, calibrated = np.mean(covered, axis=0)
    assert abs(own - 0.9) > 0.04 and 0.88 < calibrated < 0.92


@each_learner
def test_predictions_stay_and_nothing_is_called_guaranteed(new, name):
    past = make_tasks(20, (4, 12))
    meta = learner(name).fit(past)
    before = adapt(meta, new)
    meta = pickle.loads(pickle.dumps(meta.calibrate(past[::-1], cv=2, n_shots=[3, 5])))
    assert_array_equal(adapt(meta, new), before)
    claim = meta.chorus_.calibration_claim
    assert "estimate" in claim and "guarantee" not in claim and "at least" not in claim
    assert "cross_fitted=True" in repr(meta.chorus_) and meta.chorus_.calibrated_shots == (3, 5)
    with pytest.raises(ValueError, match="calibrated for n_shots") as caught:
        meta.make_regressor().fit(new[0][:4], new[1][:4]).predict_interval(new[2])
    assert "guarantee" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:likelihood='poisson' expects")
@each_likelihood
def test_every_likelihood_is_covered(likelihood):
    X, y = linked_table(likelihood, 80)
    meta = BayesianMetaRidge(likelihood=likelihood, task="store", **LINEAR).fit(X, y)
    new = linked_table(likelihood, 100, seed=1)
    assert after_five_rows(meta.calibrate(X, y, cv=3), *new)[2].mean() > 0.86


def test_a_level_that_only_one_fold_has_gives_no_warning():
    X, y = messy_table(20, 10)
    X.loc[0, "colour"] = "pink"
    assert MetaRidge(task="store").fit(X, y).calibrate(X, y, cv=5).chorus_.calibrated_shots == (5,)


def test_any_splitter_of_tasks_works_and_a_task_counts_once(past):
    meta = MetaRidge().fit(past).calibrate(past, cv=ShuffleSplit(9, test_size=0.5, random_state=0))
    assert "9 refits" in meta.chorus_.calibration_claim
    assert "those 20," in meta.chorus_.calibration_claim


def test_a_time_that_only_the_refits_choose_does_not_change_the_rows_that_are_scored():
    def prefers_time_on_few(meta, tasks):
        return float((meta.time is None) == (len(tasks) >= 10))

    (X, y), (X_new, y_new) = series_table(20), series_table(1, seed=1)
    search = GridSearchCV(MetaRidge(), {"time": [None, "week"]}, scoring=prefers_time_on_few, cv=2)
    meta = CertifiedLearner(search, task="store", target_range=RANGE).fit(X, y)
    found, expected = (
        half_width(meta.calibrate(X, y, cv=2, support=support), X_new[:5], y_new[:5], X_new[5:])
        for support in ["auto", "random"]
    )
    assert_allclose(found, expected)


def test_weights_reach_the_refits(past, new):
    weights = [np.full(8, 1.0 + 4 * (i % 2)) for i in range(20)]
    meta = MetaRidge().fit(past, sample_weight=weights)
    with pytest.raises(ValueError, match="sample_weight that fit was given"):
        meta.calibrate(past, cv=5)
    with pytest.raises(ValueError, match="cv=None"):
        meta.calibrate(past, sample_weight=weights)
    weighted = half_width(meta.calibrate(past, cv=5, sample_weight=weights), *new)
    plain = half_width(MetaRidge().fit(past).calibrate(past, cv=5), *new)
    assert_allclose(weighted, plain, rtol=0.2)
    assert not np.allclose(weighted, plain)


def test_other_tasks_copies_and_leaks_are_refused_and_change_nothing(past, unseen):
    with pytest.raises(NotFittedError):
        MetaRidge().calibrate(past, cv=5)
    meta = MetaRidge().fit(past)
    for tasks in [unseen, past[:-1], past + unseen]:
        with pytest.raises(ValueError, match="the 20 tasks that were fitted"):
            meta.calibrate(tasks, cv=5)
    with pytest.raises(ValueError, match="cannot split 20"):
        meta.calibrate(past, cv=21)
    with pytest.raises(ValueError, match="more than 8 rows"):
        meta.calibrate(past, cv=5, n_shots=8)
    assert meta.chorus_.calibration_claim is None
    with pytest.raises(ValueError, match="copies"):
        MetaRidge().fit(past * 2).calibrate(past * 2, cv=5)
    with pytest.raises(ValueError, match="already seen"):
        MetaRidge(preprocessor=FrozenEstimator(meta)).fit(past).calibrate(past, cv=5)
