"""A quick run of the harness in benchmarks/failure_rates.py."""

import numpy as np
import pytest
from failure_rates import DELTA, SOUND, UNSOUND, WORLDS, learner, run
from scipy.stats import binom

from sklearn_meta.metrics import make_few_shot_scorer

pytestmark = pytest.mark.simulation


def is_caught(scenario, n_trials):
    bound, truth = run(scenario, n_trials)
    return binom.sf(np.sum(truth > bound) - 1, n_trials, DELTA) < 0.005


@pytest.mark.parametrize("name", SOUND)
def test_a_certificate_fails_in_at_most_a_share_delta(name):
    is_slow = any(word in name for word in ["sieve", "stages", "absolute", "miss"])
    assert not is_caught(SOUND[name], 12 if is_slow else 40)


@pytest.mark.parametrize("name", UNSOUND)
def test_the_harness_catches_a_false_bound(name):
    assert is_caught(UNSOUND[name], 20)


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
