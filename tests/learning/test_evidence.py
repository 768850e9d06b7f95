"""The batched likelihood and its fits, against dense transcriptions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from support import learner

from sklearn_meta._learning.evidence.maximum import maximise_likelihood
from sklearn_meta._learning.evidence.profile import Profile, log_likelihood
from sklearn_meta._learning.evidence.shrunk import Blocks, fit_diagonal, fit_shrunk
from sklearn_meta._linalg.stacks import TaskStacks


def draw(sizes, root, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    offsets = np.append(0, np.cumsum(sizes))
    F = np.column_stack([np.ones(offsets[-1]), rng.normal(size=(offsets[-1], len(root) - 1))])
    weights = 0.5 + rng.normal(size=(len(sizes), root.shape[1])) @ root.T
    y = (F * np.repeat(weights, sizes, axis=0)).sum(axis=1) + noise * rng.normal(size=len(F))
    return F, y, offsets


def split(F, y, offsets):
    return list(zip(np.split(F, offsets[1:-1]), np.split(y, offsets[1:-1]), strict=True))


def dense_likelihoods(tasks, mean, factor, noise):
    return np.array(
        [
            multivariate_normal.logpdf(
                y, F @ mean, F @ factor @ factor.T @ F.T + noise * np.eye(len(y))
            )
            for F, y in tasks
        ]
    )


def second_moment(tasks, at):
    C, total = at.factor @ at.factor.T, 0
    for F, y in tasks:
        gain = C @ F.T @ np.linalg.inv(F @ C @ F.T + at.noise * np.eye(len(y)))
        effect = gain @ (y - F @ at.mean)
        total = total + np.outer(effect, effect) + C - gain @ F @ C
    return total / len(tasks)


def maximum(F, y, offsets, max_iter=5000):
    stacks = TaskStacks.of([F, y[:, None]], offsets)
    return maximise_likelihood(stacks, np.ones(F.shape[1], bool), max_iter=max_iter, tol=1e-3)


@pytest.mark.parametrize(
    ("sizes", "width"), [([1, 2, 3, 7, 8, 40, 5], 3), ([2, 9] * 110, 3), ([1, 5, 6, 35, 60], 40)]
)
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_evidence_equals_the_dense_formulas(sizes, width, is_diagonal):
    root = np.random.default_rng(1).normal(size=(width, 2))
    root = np.diag(root[:, 0]) if is_diagonal else root
    F, y, offsets = draw(sizes, root)
    tasks, among, penalty = split(F, y, offsets), np.arange(len(sizes)) != 1, np.full(width, 0.3)
    at = Profile.of(TaskStacks.of([F, y[:, None]], offsets), root, penalty, among)

    fitted = [
        (F, y, np.linalg.inv(np.eye(len(y)) + F @ root @ root.T @ F.T))
        for F, y in tasks[:1] + tasks[2:]
    ]
    information = sum(F.T @ P @ F for F, _, P in fitted)
    mean = np.linalg.solve(information + np.diag(penalty), sum(F.T @ P @ y for F, y, P in fitted))
    squares = sum((y - F @ mean) @ P @ (y - F @ mean) for F, y, P in fitted)
    noise = (squares + penalty @ mean**2) / (len(y) - sizes[1])
    gradients = [F.T @ P @ (y - F @ mean) / np.sqrt(noise) for F, y, P in fitted]
    assert_allclose(at.information, information, atol=1e-9)
    assert_allclose(at.mean, mean, atol=1e-9)
    assert_allclose(at.noise, noise)
    assert_allclose(at.gradients, gradients, atol=1e-9)
    assert_allclose(at.log_likelihoods, dense_likelihoods(tasks, mean, at.factor, noise))


@pytest.mark.parametrize("sizes", [[1, 2, 3, 7, 8, 40, 5], [2, 9] * 160])
def test_fits_that_share_a_whitening_and_selected_tasks_equal_separate_ones(sizes):
    root, penalty = np.random.default_rng(1).normal(size=(3, 2)), np.full(3, 0.3)
    F, y, offsets = draw(sizes, root)
    stacks = TaskStacks.of([F[:, :1], F[:, 1:], y[:, None]], offsets)
    folds = np.arange(len(sizes)) % 3 == np.arange(3)[:, None]
    for at, held in zip(Profile.without_each(stacks, root, penalty, folds), folds, strict=True):
        alone = Profile.of(stacks, root, penalty, ~held)
        assert_allclose(at.gradients, alone.gradients, atol=1e-9)
        expected = dense_likelihoods(split(F, y, offsets), alone.mean, alone.factor, alone.noise)
        assert_allclose(at.log_likelihoods, expected)
        found = log_likelihood(stacks.select(held), at.mean, root, at.noise)
        assert_allclose(found, expected[held].sum())


def test_shrunk_and_diagonal_covariances_solve_their_equations(monkeypatch):
    # Without the correction of the intercept's variance, as in REML, they are EM's equations.
    monkeypatch.setattr("sklearn_meta._learning.evidence.shrunk._absorbed_scatter", lambda *_: 0)
    F, y, offsets = draw([6] * 30, np.random.default_rng(1).normal(size=(4, 2)))
    stacks, labels = TaskStacks.of([F, y[:, None]], offsets), np.array([0, 1, 1, 1])
    for nu in (5.0, None):
        options = {"max_iter": 2000, "tol": 1e-11}
        if nu:
            fit = fit_shrunk(stacks, Blocks(labels, labels, labels >= 0), nu, **options)
        else:
            fit = fit_diagonal(stacks, Blocks(labels, labels, labels >= 0), **options)
        at = Profile.of(stacks, fit.relative_factor, fit.penalty)
        S = second_moment(split(F, y, offsets), at)
        T = np.diag([S[0, 0], *[np.diag(S)[1:].mean()] * 3])
        assert fit.converged
        assert_allclose(
            at.factor @ at.factor.T, (30 * S + nu * T) / (30 + nu) if nu else T, atol=1e-5
        )


@pytest.mark.parametrize("rank", [0, 1, 3])
def test_no_nearby_prior_beats_the_maximum(rank):
    rng = np.random.default_rng(2)
    F, y, offsets = draw(rng.integers(1, 12, 40), rng.normal(size=(3, rank)))
    F[:, 1:] = F[:, 1:] * [10, 0.1] + 5
    learned, tasks = maximum(F, y, offsets), split(F, y, offsets)
    (prior,) = learned.components
    best = dense_likelihoods(tasks, prior.mean, prior.factor, prior.noises[0]).sum()
    assert learned.converged
    assert learned.log_likelihood == pytest.approx(best)
    for _ in range(5):
        factor = np.column_stack([prior.factor, 0.003 * rng.normal(size=3)])
        assert dense_likelihoods(tasks, prior.mean, factor, prior.noises[0]).sum() < best + 1e-6


def test_a_zero_covariance_gives_least_squares():
    F, y, offsets = draw([8], np.zeros((3, 0)))
    (prior,) = maximum(np.tile(F, (20, 1)), np.tile(y, 20), np.arange(21) * 8).components
    coefficients, squares, *_ = np.linalg.lstsq(F, y)
    assert_allclose(prior.mean, coefficients, atol=1e-8)
    assert_allclose(prior.noises[0], squares[0] / offsets[-1], rtol=1e-6)
    assert_allclose(prior.factor @ prior.factor.T, 0, atol=1e-7)


def test_redundant_and_offset_columns_leave_the_likelihood_alone():
    F, y, offsets = draw([8] * 20, np.eye(3))
    awkward = np.column_stack([F[:, 1:] + 1e6, 3 * F[:, 1], np.full(len(y), 0.1)])
    meta = learner("mixed", preprocessor="passthrough").fit(awkward, y, np.arange(160) // 8)
    expected = maximum(F, y, offsets).log_likelihood
    assert meta.log_marginal_likelihood_ == pytest.approx(expected, abs=1e-4)


def test_noiseless_tasks_give_the_covariance_of_their_coefficients():
    F, y, offsets = draw([8] * 20, np.eye(3), noise=0)
    learned = maximum(F, y, offsets)
    weights = np.array([np.linalg.lstsq(*task)[0] for task in split(F, y, offsets)])
    (prior,) = learned.components
    assert learned.converged
    assert_allclose(prior.factor @ prior.factor.T, np.cov(weights.T, bias=True), atol=2e-3)
    assert not maximum(F, y, offsets, max_iter=1).converged
