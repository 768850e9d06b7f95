"""A quick run of the harness in benchmarks/failure_rates.py."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import failure_rates
from benchmarks.failure_rates import SOUND, UNSOUND, WORLDS, learner, run
from sklearn_meta.metrics import make_few_shot_scorer

pytestmark = pytest.mark.simulation


# At a large delta few trials tell a certificate that fails too often from one that does not.
DELTA, N_TRIALS = 0.25, 20
MOST_FAILURES = binom.isf(0.005, N_TRIALS, DELTA)


def n_failures(scenario):
    bound, truth = run(scenario, N_TRIALS)
    return np.sum(truth > bound)


def test_a_certificate_that_fails_three_times_too_often_would_be_caught():
    assert binom.sf(MOST_FAILURES, N_TRIALS, 3 * DELTA) > 0.98


@pytest.mark.parametrize("name", SOUND)
def test_a_certificate_fails_in_at_most_a_share_delta(monkeypatch, name):
    monkeypatch.setattr(failure_rates, "DELTA", DELTA)
    assert n_failures(SOUND[name]) <= MOST_FAILURES


@pytest.mark.parametrize("name", UNSOUND)
def test_the_harness_catches_a_false_bound(name):
    assert n_failures(UNSOUND[name]) > binom.isf(0.005, N_TRIALS, failure_rates.DELTA)


def test_the_harness_has_one_risk_by_formula_and_by_regressor():
    world = WORLDS["unequal sizes"]
    meta = learner().fit(world.sample(10, np.random.default_rng(0)))
    by_formula = world.risk(meta, lambda size: 2, larger_than=2)
    assert world.regressor_risk(meta, "squared") == pytest.approx(by_formula)


def test_the_harness_knows_the_true_risk():
    world, random = WORLDS["unequal sizes"], np.random.default_rng(0)
    meta = learner().fit(world.sample(10, random))
    observed = -make_few_shot_scorer(2)(meta, world.sample(20_000, random))
    assert observed == pytest.approx(world.risk(meta, lambda size: 2, larger_than=2), rel=0.02)
