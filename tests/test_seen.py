"""Ways in which a seen or repeated task could slip into a guarantee."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from support import RANGE, in_unit_ball, long_table, stack

from sklearn_meta import MetaRidge, PerTaskLearner, TaskRegressor, certify, certify_by_stability
from sklearn_meta.datasets import load_chem97
from sklearn_meta.model_selection import SieveSearchCV


def seen():
    return pytest.raises(ValueError, match="already seen")


@pytest.fixture
def meta(past):
    return MetaRidge(target_range=RANGE).fit(past)


def test_copies_among_past_tasks_or_rows_are_no_sign_of_chance(past, meta, unseen):
    with seen():
        certify(meta.partial_fit(past), past)
    X, y = unseen[0]
    with seen():
        certify(meta, [(X[[0, *range(6)]], y[[0, *range(6)]]), *unseen[1:], past[0]])


def test_one_large_school_is_never_a_chance_match():
    schools = load_chem97().tasks
    meta = MetaRidge(target_range=(0, 10)).fit(schools[::2])
    with seen():
        certify(meta, [*schools[1::2], max(schools[::2], key=lambda task: len(task[1]))])


def test_a_few_kinds_of_task_on_a_fixed_design_may_repeat():
    random = np.random.default_rng(0)
    tasks = [(np.eye(8), y) for y in random.choice(random.random((100, 8)), 200)]
    assert certify(MetaRidge(target_range=(0, 1)).fit(tasks[:100]), tasks[100:]).n_tasks == 100


@pytest.mark.parametrize(
    "change", [lambda X, y: (X.astype("f4"), y.astype("f4")), lambda X, y: (X[1:], y[1:])]
)
def test_near_copies_are_seen(past, meta, change):
    with seen():
        certify(meta, [change(X, y) for X, y in past])


def test_repeated_tasks_are_not_independent(meta, unseen):
    ball = in_unit_ball(unseen) * 2
    for attempt in [
        lambda: certify(meta, unseen[:3] * 10),
        lambda: meta.calibrate(unseen[:3] * 10),
        lambda: certify_by_stability(MetaRidge(scaling="fixed").fit(ball), ball, min_task_size=1),
    ]:
        with pytest.raises(ValueError, match="copies of one another"):
            attempt()


def test_a_task_column_left_in_hides_nothing(past):
    X, y, ids = stack(past)
    table = np.c_[ids, X]
    with seen():
        MetaRidge(task=0).fit(table, y).score([(table[ids == i], y[ids == i]) for i in range(20)])


def test_ids_inside_a_list_of_frames_count(past, unseen):
    meta, (table, y) = MetaRidge(task="store").fit(*long_table(past)), long_table(unseen, 19)
    with pytest.raises(ValueError, match="1 of these 30 ids"):
        meta.score([(rows, y[rows.index]) for _, rows in table.groupby("store")])
    with pytest.raises(ValueError, match="one whole task"):
        meta.score([(table, y)])


def test_a_chorus_in_a_plain_regressor_has_no_record_to_check(meta, unseen):
    wrapped = PerTaskLearner(meta.make_regressor(), target_range=RANGE)
    with pytest.raises(ValueError, match="no record"):
        certify(wrapped, unseen)
    certificate = certify(wrapped, unseen, assume_unseen=True)
    assert certificate.bound == pytest.approx(certify(meta, unseen).bound)
    assert "no record" in str(certificate)


def test_whatever_a_sieve_selects_has_seen_the_tasks(meta, unseen):
    nested = GridSearchCV(MetaRidge(target_range=RANGE), {"mu": [0, 1]}, cv=2)
    for candidate, n_certifying in [(Ridge(), 30), (FrozenEstimator(meta), 30), (nested, 15)]:
        sieve = SieveSearchCV([candidate], {}, bound="kl", target_range=RANGE).fit(unseen)
        assert sieve.certificate_.n_tasks == n_certifying and sieve.make_regressor()
        with pytest.raises(ValueError, match="already seen the rows of 30"):
            certify(sieve, unseen)
    assert certify(meta, unseen).n_tasks == 30


def test_selection_and_calibration_are_not_forgotten(past, meta, unseen):
    ball = in_unit_ball(past)
    sieve = SieveSearchCV(MetaRidge(scaling="fixed"), {"mu": [0, 1]}, bound="stability")
    winner = sieve.fit(ball[1:]).best_estimator_.partial_fit(ball[:1])
    with pytest.raises(ValueError, match="chose"):
        certify_by_stability(winner, ball, min_task_size=1)
    with seen():
        certify(meta.calibrate(unseen[:15]).calibrate(unseen[15:]), unseen[:15])
    with pytest.raises(ValueError, match="has seen"):
        TaskRegressor(FrozenEstimator(meta)).fit(past).predict_interval(past[0][0], groups=[0] * 8)
