"""Cases, worked from scratch, in which a printed result fails and ours holds."""

import itertools
import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binom

from sklearn_meta import bounds

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(name):
    rows = REFERENCE[f"counterexample_{name}"]
    return pytest.mark.parametrize(
        ("c", "expected"), [(SimpleNamespace(**given), value) for given, value in rows]
    )


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-15)


def ridge(X, y, lam):
    return np.linalg.solve(X.T @ X + lam * len(X) * np.eye(X.shape[1]), X.T @ y)


@cases("eq11")
def test_two_sided_radius_needs_a_factor_two(c, expected):
    heads = np.arange(c.m + 1)

    def failure(radius):
        return binom.pmf(heads, c.m, c.p) @ (np.abs(heads / c.m - c.p) > radius)

    printed = math.sqrt(math.log(c.K / c.delta) / (2 * c.m))
    assert {"radius": printed, "failure_probability": failure(printed)} == close(expected)
    ours = bounds.finite_class_radius(c.m, n_candidates=c.K, delta=c.delta)
    assert failure(ours) <= c.delta < failure(printed)


@cases("loss_bound")
def test_ridge_loss_exceeds_one_over_lam(c, expected):
    loss = (ridge(np.array([c.x]), [c.y], c.lam) @ c.x_test - c.y_test) ** 2
    assert {"loss": loss, "printed": 1 / c.lam} == close(expected)
    assert 1 / c.lam < loss <= bounds.ridge_loss_bound(c.lam)


@cases("beta")
def test_ridge_is_less_stable_than_printed(c, expected):
    X = np.array([c.x_repeated] * (c.m - 1) + [c.x_deleted], dtype=float)
    y = np.full(c.m, c.y_all)
    raw = np.array([ridge(X, y, c.lam), ridge(X[:-1], y[:-1], c.lam)]) @ c.x_test
    found = {
        "change_raw": np.ptp((raw - c.y_test) ** 2),
        "change_clipped": np.ptp((raw.clip(0, 1) - c.y_test) ** 2),
        "printed": bounds.ridge_stability(c.lam, n_samples=c.m, form="printed"),
        "beta_raw": bounds.ridge_stability(c.lam, n_samples=c.m, clipped=False),
        "beta_clip": bounds.ridge_stability(c.lam, n_samples=c.m),
    }
    assert found == close(expected)
    assert found["printed"] < found["change_raw"] <= found["beta_raw"]
    assert found["change_clipped"] <= found["beta_clip"]


@cases("eq36")
def test_equation_36_fails_for_large_lam(c, expected):
    # x is always 1, and a fair coin makes a task's targets all 0 or all 1.
    loss = (ridge(np.ones((c.m, 1)), np.ones(c.m), c.lam)[0] - 1) ** 2
    risk = loss / 2

    def bound(n_ones, form):
        errors = loss * (np.arange(c.n) < n_ones)
        return bounds.cp_transfer_bound(
            errors, c.m, lam=c.lam, mu=c.mu, min_task_size=c.m, delta=c.delta, form=form
        )

    def failure(form):
        return sum(binom.pmf(k, c.n, 0.5) for k in range(c.n + 1) if bound(k, form) < risk)

    assert {
        "risk": risk,
        "printed_slack": bound(0, "printed"),
        "failure_probability_printed": failure("printed"),
        "failure_probability_sharp": failure("tight"),
    } == close(expected)
    assert max(failure("tight"), failure("repaired")) <= c.delta < failure("printed")


@cases("kappa_from_data")
def test_kappa_from_the_data_destroys_stability(c, expected):
    prototypes = np.array([[c.small, 0]] * (c.n - 1) + [[0, 1]])

    def training_error(H, kappa):
        metric = (1 - c.mu) * np.eye(2) + c.mu * H.T @ H / (kappa**2 * len(H))
        X = np.full((5, 1), math.sqrt(metric[0, 0]))  # x = (1, 0) under that metric
        return np.mean((X @ ridge(X, np.ones(5), c.lam) - 1) ** 2)

    samples = [prototypes, prototypes[:-1]]
    estimated = np.ptp([training_error(H, np.linalg.norm(H, axis=1).max()) for H in samples])
    fixed = np.ptp([training_error(H, 1) for H in samples])
    printed = bounds.cp_meta_stability(c.lam, mu=c.mu, n_tasks=c.n, form="printed")
    assert {"change": estimated, "printed": printed} == close(expected)
    assert fixed <= bounds.cp_meta_stability(c.lam, mu=c.mu, n_tasks=c.n) < printed < estimated


def distance_to_span(w, points):
    return np.linalg.norm(w - points.T @ np.linalg.lstsq(points.T, w)[0])


def radii_from(X, order):
    distances = np.linalg.norm(X[:, None] - X[order], axis=2)
    return np.minimum.accumulate(distances, axis=1).max(axis=0)


@cases("sparsification")
def test_printed_number_of_terms_is_too_few(c, expected):
    angles = np.radians([0, 120, 240])
    X = np.array([*([1, c.r * np.cos(t), c.r * np.sin(t), 0] for t in angles), [0, 0, 0, 1]])
    alpha = np.array([1 / 3, 1 / 3, 1 / 3, c.v])
    alpha /= np.linalg.norm(alpha @ X)
    w = alpha @ X
    setting = {"weight_sum": alpha.sum(), "margin": np.min(X @ w / np.linalg.norm(X, axis=1))}
    # One ball needs half of the diameter or more; two need the circle; three, half of a side.
    radii = np.array([np.linalg.norm(X[0] - X[3]), 2 * c.r, np.linalg.norm(X[0] - X[1]), 0]) / 2
    ratios = (radii * alpha.sum() / setting["margin"]) ** 2

    def nearest(k):
        return min(distance_to_span(w, np.array(rows)) for rows in itertools.combinations(X, k))

    printed = bounds.printed_margin_terms(radii, **setting)
    assert {
        "Gamma": setting["margin"],
        "A": alpha.sum(),
        "ratio_at_1_at_least": ratios[0],
        "ratio_at_2": ratios[1],
        "printed_k": printed,
        "best_two_term_distance": nearest(2),
    } == close(expected)
    ours = bounds.sparse_terms_needed(radii_from(X, [0, 3, 1, 2]), **setting)
    assert nearest(ours) < setting["margin"] < nearest(printed)


@cases("omega_small")
def test_printed_omega_misses_loss_patterns(c, expected):
    half = c.m // 2
    basis = np.eye(3 * half + 1)
    near, far = math.sqrt(1 - c.r**2) * basis[0] + c.r * basis[1:], basis[1 : half + 1]

    def train(pattern):
        """Fit the first half that holds the near partners of just the far points in a pattern."""
        rows = np.flatnonzero(pattern)
        X = near[np.r_[rows, half : half + c.m - len(rows)]]
        alpha = np.linalg.solve(X @ X.T, np.ones(c.m))
        assert np.all(alpha > 0)  # so every margin is tight, and this is the widest one
        alpha /= np.linalg.norm(alpha @ X)
        return X, alpha

    rng = np.random.default_rng(0)
    for pattern in [np.zeros(half, bool), np.ones(half, bool), *(rng.random((30, half)) < 0.5)]:
        X, alpha = train(pattern)
        w = alpha @ X
        setting = {"weight_sum": alpha.sum(), "margin": np.min(X @ w)}
        radius = np.linalg.norm(X - X.mean(axis=0), axis=1).max()
        assert radius <= c.r
        assert bounds.printed_margin_terms([c.r] * (c.m - 1) + [0], **setting) == 1
        # Any pattern can be asked for, so equally lucky samples make all 2**half of them.
        np.testing.assert_array_equal(far @ w > 0, pattern)

    assert {
        "ratio_at_1": (c.r * alpha.sum() / setting["margin"]) ** 2,
        "loss_patterns_at_least": 2.0**half,
        "printed_omega": (2 * math.e * c.m) ** 2,
    } == close(expected)
    assert (2 * math.e * c.m) ** 2 < 2**half

    # Ours counts the sparse classifiers themselves, and those do stay within their omega.
    assert bounds.sparse_terms_needed(radii_from(X, np.arange(c.m)), **setting) == 2
    points = np.vstack([near, far])
    gram = points @ points.T
    patterns = {
        (a * gram[i] + b * gram[j] > 0).tobytes()
        for i, j in itertools.combinations(range(3 * half), 2)
        for a, b in [(1, 1), (1, -0.5), (-0.5, 1)]
    }
    bits = c.m / 2 * bounds.sparse_kernel_bound(
        0, n_terms=2, n_samples=c.m, intercept=False, form="realizable"
    ) - math.log2(4 * c.m / 0.05)
    assert half < len(patterns) <= 2**bits


def adaptive_betting_bound(losses, delta):
    """Bet in proportion to the inverse of the running spread, and stop at the peak wealth."""
    seen = np.arange(1, len(losses) + 1)
    means = (0.5 + np.cumsum(losses)) / (seen + 1)
    variances = np.r_[0.25, (0.25 + np.cumsum((losses - means) ** 2)) / (seen + 1)][:-1]
    bets = np.sqrt(2 * math.log(1 / delta) / (len(losses) * variances))
    for q in np.arange(0.01, 1, 0.01):
        wealth = np.cumsum(np.log1p(np.minimum(bets, 0.5 / (1 - q)) * (q - losses)))
        if wealth.max() >= math.log(1 / delta):
            return q
    return 1.0


def test_adaptive_bets_fail_on_sorted_losses():
    ascending = np.linspace(0, 1, 1000)
    shuffled = np.random.default_rng(0).permutation(ascending)
    assert adaptive_betting_bound(ascending, 0.05) < 0.15
    assert adaptive_betting_bound(shuffled, 0.05) > 0.5
    assert 0.5 < bounds.mean_upper_bound(ascending) == bounds.mean_upper_bound(shuffled) < 0.55
