"""Bounds against risks that are known exactly."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom

from sklearn_meta import bounds

METHODS = ["betting", "hoeffding", "kl", "bernstein"]

# A task draws its rows evenly from two points, with one of four kinds of targets.
POINTS = np.array([[1.0, 0.0], [0.6, 0.8]])
TARGETS = np.array([[0.0, 0.0], [1.0, 1.0], [1.0, 0.0], [0.9, 0.6]])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n", "chance"), [(20, 0.12), (60, 0.04), (60, 0.5)])
def test_rare_large_losses_fool_a_bound_at_most_delta_of_the_time(method, n, chance):
    counts = np.arange(n + 1)
    samples = [np.where(np.arange(n) < k, 1, 0.01) for k in counts]
    found = np.array([bounds.mean_upper_bound(u, delta=0.1, method=method) for u in samples])
    risk = chance + 0.01 * (1 - chance)
    assert binom.pmf(counts, n, chance) @ (found < risk) <= 0.1
    normal = np.array([u.mean() + 1.282 * u.std(ddof=1) / np.sqrt(n) for u in samples])
    assert chance == 0.5 or binom.pmf(counts, n, chance) @ (normal < risk) > 0.2


def fit(counts, targets, metric, lam):
    """Return the predictions at both points, for a stack of samples given as counts."""
    gram = POINTS @ metric @ POINTS.T
    shares = counts / counts.sum(axis=1, keepdims=True)
    system = shares[:, :, None] * gram + lam * np.eye(2)
    return np.linalg.solve(system, (shares * targets)[..., None])[..., 0] @ gram, shares


@pytest.mark.parametrize(
    ("sizes", "lam", "mu", "offset", "mean_weight"),
    [
        ((3, 3, 3, 3), 30.0, 0.5, 0.0, 0.0),
        ((1, 12, 1, 4), 30.0, 0.5, 0.0, 0.0),
        ((2, 12, 1, 4), 0.3, 0.9, 0.0, 0.0),
        ((4, 4, 4, 4), 30.0, 0.2, 0.5, 0.0),
        ((4, 9, 4, 4), 3.0, 0.2, 0.1, 0.3),
    ],
)
def test_stability_bounds_cover_the_transfer_risk(sizes, lam, mu, offset, mean_weight):
    # Every sample that the environment can produce, with its probability.
    kind, first = np.array([(t, k) for t, m in enumerate(sizes) for k in range(m + 1)]).T
    size = np.array(sizes)[kind]
    chance = binom.pmf(first, size, 0.5) * np.array([0.4, 0.4, 0.1, 0.1])[kind]
    counts, targets = np.c_[first, size - first], TARGETS[kind]
    primed, _ = fit(counts, targets, np.eye(2), 0.25)  # at this penalty norms are at most 1
    prototypes = np.linalg.solve(POINTS, primed.T).T

    rng = np.random.default_rng(0)
    setting = {"lam": lam, "mu": mu, "min_task_size": min(sizes), "delta": 0.2}
    missed, unprotected = [], []
    for _ in range(150):
        drawn = rng.choice(len(chance), size=100, p=chance)
        H = prototypes[drawn]
        residuals = targets - offset - mean_weight * POINTS @ H.mean(axis=0)
        metric = (1 - mu) * np.eye(2) + mu * H.T @ H / len(H)
        predictions, shares = fit(counts, residuals, metric, lam)
        losses = (predictions - residuals) ** 2
        risk, errors = chance @ losses.mean(axis=1), (shares * losses).sum(axis=1)[drawn]
        if offset:
            bound = bounds.cp_offset_transfer_bound(
                errors, size[drawn], offset=offset, mean_weight=mean_weight, **setting
            )
        else:
            bound = bounds.cp_transfer_bound(errors, size[drawn], **setting)
        missed.append(bound < risk)
        unprotected.append(errors.mean() < risk)
    assert np.mean(missed) <= 0.2 < np.mean(unprotected)


@pytest.mark.parametrize("method", ["betting", "hoeffding", "kl"])
def test_fold_averages_cover_the_winner_only_when_corrected(method):
    # Each setting votes on its own coin. A fold's model repeats the majority of its training
    # part, so that the folds depend on each other.
    rng = np.random.default_rng(0)
    n_candidates, chance, folds = 40, 0.48, np.array_split(np.arange(61), 2)
    missed = {1: [], n_candidates: []}
    for _ in range(100):
        coins = rng.random((n_candidates, 61)) < chance
        votes = np.array([np.delete(coins, fold, axis=1).mean(axis=1) > 0.5 for fold in folds])
        losses = [coins[:, fold] != vote[:, None] for fold, vote in zip(folds, votes, strict=True)]
        best = np.argmin(sum(loss.mean(axis=1) for loss in losses))
        risk = np.where(votes[:, best], 1 - chance, chance).mean()
        for correction, record in missed.items():
            bound = bounds.fold_average_bound(
                [loss[best] for loss in losses], n_candidates=correction, delta=0.5, method=method
            )
            record.append(bound < risk)
    assert np.mean(missed[n_candidates]) <= 0.1
    assert method == "betting" or np.mean(missed[1]) > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_drawing_the_promised_number_of_terms_separates_the_sample(seed):
    rng = np.random.default_rng(seed)
    y = rng.choice([-1, 1], size=150)
    X = np.outer(y, np.eye(80)[0]) + 0.2 * rng.normal(size=(150, 80)) / np.sqrt(80)
    alpha = y * rng.random(150) + 0.8 * rng.normal(size=150)
    alpha /= np.linalg.norm(alpha @ X)
    w, total = alpha @ X, np.abs(alpha).sum()
    margin = np.min(y * (X @ w) / np.linalg.norm(X, axis=1))
    order = np.r_[np.argmax(y), np.argmin(y), rng.permutation(150)]
    order = order[np.sort(np.unique(order, return_index=True)[1])]
    distances = np.linalg.norm(X[:, None] - X[order], axis=2)
    radii = np.minimum.accumulate(distances, axis=1).max(axis=0)

    n_terms = bounds.sparse_terms_needed(radii, weight_sum=total, margin=margin)
    assert n_terms < 10
    n_centres = next(
        i for i in itertools.count(1) if (total * radii[i - 1] / margin) ** 2 < n_terms - i
    )
    centres = X[order[distances[:, :n_centres].argmin(axis=1)]]
    drawn = rng.choice(150, size=(500, n_terms - n_centres), p=np.abs(alpha) / total)
    sparse = alpha @ centres + total * (np.sign(alpha)[:, None] * (X - centres))[drawn].mean(axis=1)
    squared = np.sum((sparse - w) ** 2, axis=1)
    promised = (total * radii[n_centres - 1]) ** 2 / drawn.shape[1]
    assert promised / 3 < squared.mean() <= promised < margin**2
    assert np.all(y * (sparse[squared < margin**2] @ X.T) > 0)
