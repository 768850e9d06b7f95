"""The bound for losses whose expectations change along the way."""

from itertools import product

import numpy as np
import pytest

from sklearn_meta.bounds._sequential import SHARES, STAKES, sequential_upper_bound


@pytest.mark.parametrize("n", [1, 52, 1500])
def test_the_bound_is_where_the_wealth_reaches_one_over_delta(n):
    losses = 100 * np.random.default_rng(n).beta(2, 30, n)
    q, u = sequential_upper_bound(losses, delta=0.05, loss_range=100) / 100, losses / 100
    bets = zip(STAKES, SHARES, strict=True)
    assert SHARES.sum() == pytest.approx(1)
    assert sum(w * np.prod((1 - b * u) / (1 - b * q)) for b, w in bets) == pytest.approx(20)


@pytest.mark.parametrize("n", [20, 200, 2000])
def test_no_centre_makes_the_linearised_bound_tighter(n):
    u = np.random.default_rng(n).beta(1, 8, n)
    bound = sequential_upper_bound(u, delta=0.05, loss_range=1)
    for centre, (b, w) in product(np.linspace(0, 0.5, 51), zip(STAKES, SHARES, strict=True)):
        rate = b / (1 - b * centre)
        gains = -np.log(1 - rate * (u - centre)).mean() + np.log(1 / (w * 0.05)) / n
        assert bound <= centre + gains / rate + 1e-12


@pytest.mark.parametrize("delta", [0.05, 0.3])
def test_no_adversary_makes_it_fail_more_often_than_delta(delta):
    """Each toss's chance is picked after seeing the earlier ones, in the worst way on a grid."""
    n, steps = 24, 20
    bounds = [
        sequential_upper_bound(np.arange(n) < ones, delta=delta, loss_range=1)
        for ones in range(n + 1)
    ]
    # By the number of ones, and the sum of the chances so far.
    failure = 1.0 * (np.arange(n * steps + 1) / (n * steps) > np.array(bounds)[:, None])
    for toss in reversed(range(n)):
        width = toss * steps + 1
        options = [
            k / steps * failure[1:, k : k + width] + (1 - k / steps) * failure[:-1, k : k + width]
            for k in range(steps + 1)
        ]
        failure = np.max(options, axis=0)
    assert delta / 4 < failure.item() <= delta


def test_losses_of_the_largest_size_give_that_size():
    assert sequential_upper_bound([4.0] * 30, delta=0.05, loss_range=4) == 4
