"""Searches for worst cases: they never exceed a constant, and come close enough to matter."""

import math

import numpy as np
import pytest
from hypothesis import example, given, settings, target
from hypothesis import strategies as st
from scipy.stats import binom

from sklearn_meta import bounds

search = settings(derandomize=True, deadline=None, database=None, max_examples=200)

# Worst cases sit on the edges of the ranges, which a uniform draw would seldom hit.
unit = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)
angle = st.sampled_from([0.0, math.pi / 2, math.pi]) | st.floats(0, 2 * math.pi)
point = st.builds(lambda r, t: (r * math.cos(t), r * math.sin(t)), st.just(1.0) | unit, angle)
row = st.tuples(point, unit)
penalty = st.floats(-3, 3).map(lambda power: 10.0**power)


def ridge(rows, counts, lam):
    X, y = (np.array(part) for part in zip(*rows, strict=True))
    weighted = X.T * counts / np.sum(counts)
    return np.linalg.solve(weighted @ X + lam * np.eye(2), weighted @ y)


def losses(h, rows):
    return np.array([(h @ x - y) ** 2 for x, y in rows])


def worst_ratio(ratio, hard_case, **strategies):
    """Return the largest ratio of a quantity to its constant that the search finds.

    One hard case is given, since what Hypothesis draws changes from release to release.
    """
    found = []

    @search
    @example(dict(zip(strategies, hard_case, strict=True)))
    @given(st.fixed_dictionaries(strategies))
    def explore(case):
        found.append(float(ratio(**case)))
        assert found[-1] <= 1 + 1e-7
        target(found[-1])

    explore()
    return max(found)


@pytest.mark.parametrize("lam", [0.01, 0.5, 3])
def test_norm_and_loss(lam):
    def ratio(rows):
        norm = np.linalg.norm(ridge(rows, np.ones(len(rows)), lam))
        assert (1 + norm) ** 2 <= bounds.ridge_loss_bound(lam) * (1 + 1e-12)
        return norm / bounds.ridge_norm_bound(lam)

    hard = [[((min(1, math.sqrt(lam)), 0), 1)]]
    assert worst_ratio(ratio, hard, rows=st.lists(row, min_size=1, max_size=3)) > 0.99


@pytest.mark.parametrize("clipped", [False, True])
def test_deleting_a_row(clipped):
    circle = np.linspace(0, 2 * math.pi, 72, endpoint=False)
    probes = np.array([np.cos(circle), np.sin(circle)])

    def ratio(common, deleted, m, lam):
        fits = [ridge([common, deleted], [m - 1, count], lam) for count in (1, 0)]
        predictions = np.array(fits) @ probes
        if clipped:
            predictions = predictions.clip(0, 1)
        change = max(np.ptp((predictions - y) ** 2, axis=0).max() for y in (0, 1))
        return change / bounds.ridge_stability(lam, n_samples=m, clipped=clipped)

    strategies = {"common": row, "deleted": row, "m": st.integers(2, 2000), "lam": penalty}
    hard = ((1, 0), 1), ((-1, 0), 1), 2000, 1000
    assert worst_ratio(ratio, hard, **strategies) > 0.99


def test_risk_factor():
    def ratio(rows, chance, m, lam):
        # A task with two possible rows has few enough samples to average over exactly.
        risk = training = 0.0
        for k, weight in enumerate(binom.pmf(np.arange(m + 1), m, chance)):
            loss = losses(ridge(rows, [k, m - k], lam), rows)
            risk += weight * (loss @ [chance, 1 - chance])
            training += weight * (loss @ [k, m - k]) / m
        if training < 1e-6:
            return 0.0
        return (risk / training - 1) / (bounds.ridge_risk_factor(lam, n_samples=m) - 1)

    signed = st.tuples(point, st.sampled_from([-1.0, 1.0]) | st.floats(-1, 1))
    found = worst_ratio(
        ratio,
        ([((1, 0), 1), ((1, 0), -1)], 0.5, 1, 1000),
        rows=st.tuples(signed, signed),
        chance=st.just(0.5) | st.floats(0.01, 0.99),
        m=st.integers(1, 6),
        lam=penalty,
    )
    assert found > 0.99


@pytest.mark.parametrize(
    ("mu", "lam", "hard", "reach"),
    [(st.just(1.0), penalty, (1, 1000), 0.99), (st.floats(0.01, 0.99), penalty, (0.01, 2), 0.9)],
    ids=["2 mu / lam", "free of lam"],
)
def test_replacing_or_deleting_a_task(mu, lam, hard, reach):
    def ratio(rows, common, old, new, n, mu, lam):
        X, y = (np.array(part) for part in zip(*rows, strict=True))

        def training_error(prototypes):
            H = np.array(prototypes)
            metric = (1 - mu) * np.eye(2) + mu * H.T @ H / len(H)
            alpha = np.linalg.solve(X @ metric @ X.T + lam * len(X) * np.eye(len(X)), y)
            return np.mean((lam * len(X) * alpha) ** 2)

        before, *after = (training_error([common] * (n - 1) + last) for last in ([old], [new], []))
        change = np.abs(np.subtract(after, before)).max()
        gamma = bounds.cp_meta_stability(lam, mu=mu, n_tasks=n)
        assert gamma <= bounds.cp_meta_stability(lam, mu=mu, n_tasks=n, form="printed")
        return change / gamma

    found = worst_ratio(
        ratio,
        ([((1, 0), 1)], (0, 0), (1, 0), (0, 0), 50, *hard),
        rows=st.lists(row, min_size=1, max_size=3),
        common=point,
        old=point,
        new=point,
        n=st.integers(2, 50),
        mu=mu,
        lam=lam,
    )
    assert found > reach


@search
@given(st.lists(unit, min_size=1, max_size=30), st.floats(1e-6, 0.9))
def test_inverted_bounds_lie_on_the_safe_side_of_their_roots(values, delta):
    u = np.array(values)
    stakes = np.array([[1, 0.8, 0.6, 0.4, 0.2, 0.1, 0.05, 0.025]]).T

    def wealth(q):
        return np.prod(1 - stakes + stakes * (1 - u) / (1 - q), axis=1) @ ([7] + [1] * 7) / 14

    def likelihood_ratio(q):
        p = u.mean()
        return ((p / q) ** p * ((1 - p) / (1 - q)) ** (1 - p)) ** len(u)

    for method, evidence in [("betting", wealth), ("kl", likelihood_ratio)]:
        bound = bounds.mean_upper_bound(u, delta=delta, method=method)
        assert u.mean() <= bound <= 1
        assert bound == 1 or evidence(bound) >= (1 - 1e-14) / delta
        assert bound - 1e-9 < u.mean() or evidence(bound - 1e-9) < 1 / delta
    assert bound <= bounds.mean_upper_bound(u, delta=delta, method="hoeffding") + 1e-12
