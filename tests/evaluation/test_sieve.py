import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, is_classifier
from sklearn.datasets import load_digits, make_circles
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.svm import SVC
from support import RANGE, in_unit_ball, learner, long_table, make_tasks, stack

from sklearn_meta import MetaRidge, PerTaskLearner, bounds, certify, certify_by_stability
from sklearn_meta.metrics import (
    CompressionScorer,
    VCScorer,
    make_bound_scorer,
    make_few_shot_scorer,
)
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold

GRID = {"mu": [0.0, 0.5], "lam": [0.1, 2.0]}
WEIGHTS = [0.4, 0.3, 0.2, 0.05]


@pytest.fixture
def tasks():
    return in_unit_ball(make_tasks(40, (8, 14)))


def test_by_stability_each_candidate_pays_its_own_weight(tasks):
    meta, bound = MetaRidge(scaling="fixed"), make_bound_scorer(method="stability", min_task_size=8)
    sieve = SieveSearchCV(meta, GRID, bound=bound, delta=0.1, weights=WEIGHTS).fit(tasks)
    expected = [
        certify_by_stability(
            meta.set_params(**params).fit(tasks), tasks, min_task_size=8, delta=0.1 * w
        ).bound
        for params, w in zip(sieve.cv_results_["params"], WEIGHTS, strict=True)
    ]
    assert_allclose(-sieve.cv_results_["mean_test_score"], expected)
    assert sieve.certificate_.bound == -sieve.best_score_ == pytest.approx(min(expected))
    assert sieve.certificate_.delta == 0.1 and "at least 90%" in sieve.certificate_.claim
    assert sieve.best_estimator_.chorus_.n_tasks == 40
    assert sieve.make_regressor().chorus.lam == sieve.best_params_["lam"]
    with pytest.raises(ValueError, match="chose"):
        certify_by_stability(sieve.best_estimator_, tasks, min_task_size=8)


def test_on_held_out_tasks_the_very_model_returned_is_certified(tasks):
    sieve = SieveSearchCV(MetaRidge(target_range=(0, 1)), GRID, bound="kl", holdout=0.25).fit(tasks)
    held = np.isin(np.arange(40), next(TaskKFold(4).split(tasks))[1])
    past, new = (
        [task for task, h in zip(tasks, held, strict=True) if h == side] for side in (0, 1)
    )
    rebuilt = MetaRidge(target_range=(0, 1), **sieve.best_params_).fit(past)
    assert_allclose(sieve.best_estimator_.transform(tasks), rebuilt.transform(tasks))
    assert sieve.certificate_.bound == pytest.approx(
        certify(rebuilt, new, method="kl", delta=0.05 / 4).bound
    )
    with pytest.raises(ValueError, match="already seen"):
        certify(sieve, new)


def test_input_form_and_workers_change_nothing(tasks):
    def bound(meta, *data, **options):
        return SieveSearchCV(meta, GRID, bound="betting", **options).fit(*data).certificate_.bound

    expected = pytest.approx(bound(MetaRidge(target_range=(0, 1)), tasks))
    assert bound(MetaRidge(target_range=(0, 1)), *stack(tasks), n_jobs=2) == expected
    assert bound(MetaRidge(target_range=(0, 1), task="store"), *long_table(tasks)) == expected


@pytest.mark.simulation
def test_selection_from_plain_regressors_is_equation_20(tasks):
    regressors, bound = (
        [DummyRegressor(), Ridge(0.1)],
        make_bound_scorer(method="hoeffding", n_shots=None),
    )
    sieve = SieveSearchCV(regressors, {}, bound=bound, target_range=(0, 1), task="store")
    sieve.fit(*long_table(tasks))
    error = -make_few_shot_scorer(None)(PerTaskLearner(Ridge(0.1), target_range=(0, 1)), tasks)
    assert sieve.certificate_.bound == pytest.approx(error + np.sqrt(np.log(2 / 0.05) / 80))
    assert sieve.best_params_ == {"estimator": regressors[1]}
    X, y = tasks[0]
    assert sieve.make_regressor().fit(X, y).predict(100 * X).max() == 1


class Pooling(BaseEstimator):
    target_range = RANGE

    def fit(self, tasks):
        self.level_ = np.mean([y.mean() for _, y in tasks])
        return self

    def make_regressor(self):
        return DummyRegressor(strategy="constant", constant=self.level_)


def test_any_learners_can_compete(past):
    learners = [Pooling(), learner("mixed", target_range=RANGE), DummyRegressor()]
    sieve = SieveSearchCV(learners, {}, bound="betting", target_range=RANGE).fit(past)
    assert (sieve.best_index_, sieve.certificate_.n_tasks) == (1, 10)


def test_an_svc_for_odd_against_even_digits_needs_no_validation_split():
    X, digit = load_digits(return_X_y=True)
    grid = {"C": [10, 1000], "gamma": [0.01, 0.1]}
    sieve = SieveSearchCV(SVC(), grid, bound=CompressionScorer()).fit(X / 16, digit % 2)
    assert sieve.certificate_.bound < 0.36
    assert is_classifier(sieve) and sieve.score(X / 16, digit % 2) == 1
    assert_array_equal(
        sieve.classes_[(sieve.decision_function(X / 16) > 0) * 1], sieve.predict(X / 16)
    )


def test_structural_risk_minimisation_picks_the_simplest_class_that_fits():
    X, y = make_circles(600, noise=0.03, factor=0.4, random_state=0)
    svc, weights = SVC(kernel="poly", gamma=1.0, coef0=1.0, C=10), bounds.srm_weights(4)
    sieve = SieveSearchCV(svc, {"degree": [1, 2, 3, 4]}, bound=VCScorer(), weights=weights).fit(
        X, y
    )
    assert sieve.best_params_ == {"degree": 2}
    assert (
        sieve.certificate_.bound
        == VCScorer().certify(sieve.best_estimator_, X, y, delta=0.05 * weights[1]).bound
    )
    with pytest.raises(ValueError, match="groups"):
        sieve.fit(X, y, groups=y)
    with pytest.raises(ValueError, match="gamma"):
        SieveSearchCV(SVC(), {"C": [1]}, bound=CompressionScorer()).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": [0.5] * 4}, "sum of at most 1"),
        ({"weights": [0.5, 0.5]}, "4 positive"),
        ({"weights": [1, 0, 0, 0]}, "positive"),
        ({"bound": make_few_shot_scorer()}, "certifies nothing"),
        ({"bound": "stability"}, "scaling='auto'"),
        ({"bound": make_bound_scorer(delta=0.001)}, "Set delta on the sieve"),
        ({"holdout": 0.001}, "holdout"),
        ({"estimator": []}, "at least one candidate"),
    ],
)
def test_bad_settings_leave_it_unfitted(tasks, settings, message):
    sieve = SieveSearchCV(MetaRidge(target_range=(0, 1)), GRID, bound="kl").set_params(**settings)
    with pytest.raises((ValueError, TypeError), match=message):
        sieve.fit(tasks)
    assert not [name for name in vars(sieve) if name.endswith("_")]
