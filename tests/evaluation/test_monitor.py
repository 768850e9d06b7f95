"""Watching live tasks against a certificate."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from support import RANGE, long_table, make_tasks, series_table

from sklearn_meta import CertificateMonitor, CertifiedLearner, MetaRidge, TaskRegressor, certify
from sklearn_meta.bounds._monitoring import Evidence
from sklearn_meta.exceptions import EvaluationWarning
from sklearn_meta.metrics import make_bound_scorer
from sklearn_meta.model_selection import SieveSearchCV


def evidence(losses, claimed):
    return Evidence().after(np.divide(losses, claimed)).value


def test_the_evidence_is_the_reference_value():
    assert_allclose([evidence([1] * n, 0.1) for n in range(4)], [1, 2.395, 11.16025, 72.020613])
    assert evidence([0, 1, 0, 1, 1], 0.2) == pytest.approx(3.592085)


def test_a_claim_that_is_just_true_gives_few_alarms_however_long_it_is_watched():
    losses = np.random.default_rng(0).random((200, 300)) < 0.1
    assert 0 < np.mean([Evidence().after(each / 0.1).highest >= 10 for each in losses]) <= 0.1


def constant(values, seed=0):
    random = np.random.default_rng(seed)
    return [(random.random((7, 1)), np.full(7, float(value))) for value in values]


@pytest.mark.parametrize("settings", [{"share": 0.9}, {"target_range": (0, 4)}])
def test_the_monitor_bets_on_the_certified_loss(settings):
    zero = DummyRegressor(strategy="constant", constant=0)
    meta = CertifiedLearner(zero, **settings).fit(constant([1] * 40))
    monitor, values = CertificateMonitor(meta), np.array([1, 3, 0.5, 3, 1])
    for task in constant(values, seed=1):
        monitor.update([task])
    bound = meta.certificate_.bound
    expected = evidence(values > 1, 0.1) if "share" in settings else evidence(values**2, bound)
    assert (monitor.n_tasks_, monitor.evidence_) == (5, pytest.approx(expected))


def test_the_alarm_sounds_for_larger_errors_and_stays_on():
    model = TaskRegressor(CertifiedLearner(MetaRidge(task="store")))
    model.fit(*long_table(make_tasks(60, 10)))
    monitor = CertificateMonitor(model).update(*long_table(make_tasks(60, 10, seed=1), 100))
    assert not monitor.alarm_ and monitor.n_tasks_ == 60
    monitor = pickle.loads(pickle.dumps(monitor))
    assert monitor.update(*long_table(make_tasks(20, 10, seed=2, noise=2), 200)).alarm_
    monitor.update(*long_table(make_tasks(600, 7, seed=3), 300))
    assert monitor.alarm_ and monitor.evidence_ < 20


def test_the_order_within_an_update_does_not_matter(unseen):
    meta = CertifiedLearner(MetaRidge(), target_range=RANGE).fit(make_tasks(20, 8))
    one, other = (CertificateMonitor(meta).update(each) for each in (unseen, unseen[::-1]))
    assert one.evidence_ == pytest.approx(other.evidence_)


def test_a_target_outside_the_certified_range_sounds_the_alarm(unseen):
    meta = CertifiedLearner(MetaRidge(), target_range=RANGE).fit(make_tasks(20, 8))
    assert CertificateMonitor(meta).update([(unseen[0][0], unseen[0][1] + 50)]).alarm_


def test_seen_and_repeated_tasks_are_refused_and_small_ones_skipped(unseen):
    past = make_tasks(30, 8)
    monitor = CertificateMonitor(CertifiedLearner(MetaRidge()).fit(past)).update(unseen[:9])
    before = monitor.evidence_
    for tasks, message in [(past[-2:], "already seen"), (unseen[8:], "already scored 1")]:
        with pytest.raises(ValueError, match=message):
            monitor.update(tasks)
    with pytest.warns(EvaluationWarning, match="2 of these 2 were skipped"):
        monitor.update(make_tasks(2, 5, seed=5))
    assert (monitor.n_tasks_, monitor.evidence_) == (9, before)


def test_first_rows_a_sieve_and_a_certificate_from_certify_can_be_watched(past, unseen):
    meta = CertifiedLearner(MetaRidge(task="store", time="week")).fit(*series_table(30))
    X, y = series_table(30, seed=1)
    # Only the later rows are moved, so random labelled rows would take the move in.
    assert CertificateMonitor(meta).update(X, y + 20 * (np.arange(len(y)) % 12 >= 5)).alarm_
    sieve = SieveSearchCV(MetaRidge(), {}, bound=make_bound_scorer(share=0.8)).fit(unseen)
    fitted, live = MetaRidge().fit(past), make_tasks(30, 8, seed=4, noise=3)
    found = certify(fitted, unseen, share=0.8)
    for monitor in [CertificateMonitor(sieve), CertificateMonitor(fitted, certificate=found)]:
        assert monitor.update(live).alarm_


def test_what_promises_no_mean_loss_is_refused(past, unseen):
    fitted = MetaRidge(target_range=RANGE).fit(past)
    with pytest.raises(TypeError, match="pass the result of certify"):
        CertificateMonitor(fitted)
    for settings in [{"method": "conformal"}, {"baseline": DummyRegressor()}]:
        with pytest.raises(ValueError, match="Expected a bound on the mean loss"):
            CertificateMonitor(fitted, certificate=certify(fitted, unseen, **settings))
