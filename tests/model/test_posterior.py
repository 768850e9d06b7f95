"""Priors, posteriors and predictive distributions, against dense formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support import learner, make_tasks

from sklearn_meta._data.rows import Rows
from sklearn_meta._model import conditioning
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.priors import MixturePrior
from sklearn_meta._model.solution import ridge_means

((X, Y),) = make_tasks(1, 14, seed=2)
QUERY = np.arange(10, 14)
each_prior = pytest.mark.parametrize("name", ["linear", "rbf", "mixed", "bayesian"])


@cache
def prior_of(name):
    prior = model_of(learner(name).fit(make_tasks(20, 8)).chorus_).prior
    if name != "bayesian":
        return prior
    # A blend of one linear candidate and a mixture, whatever weights the fit gave them.
    first, *others = (replace(each, is_linear=False) for each in prior.components)
    assert len(others) > 1
    return MixturePrior(prior.basis, (replace(first, is_linear=True), *others))


def members(prior, n_rows):
    """Yield each Gaussian's weight, mean and kernel on X, penalty and noise."""
    design, (mu, lam) = prior.basis(X), (prior.mu, prior.lam)
    for each in prior.components:
        kernel = (design @ each.factor) @ (design @ each.factor).T
        if mu is not None:
            base = prior.basis.exact(X, X) if prior.basis.exact else design @ design.T
            kernel = (1 - mu) * base + mu * kernel
        for weight, noise in zip(each.weights, each.noises, strict=True):
            penalty = noise if lam is None else lam * max(n_rows, 1)
            penalty = np.average(each.noises, weights=each.weights) if each.is_linear else penalty
            yield weight, design @ each.mean, kernel, penalty, noise


def dense(prior, support, query):
    """Return the log evidence, and the mean and covariance of the query's targets."""
    logits, means, covariances, n = [], [], [], len(support)
    for weight, mean, kernel, penalty, noise in members(prior, n):
        A, cross = kernel[np.ix_(support, support)], kernel[np.ix_(query, support)]
        A, gap = A + penalty * np.eye(n), (Y - mean)[support]
        inverse = np.linalg.inv(A)
        density = stats.multivariate_normal.logpdf(gap, cov=A * noise / penalty) if n else 0
        if prior.lam is not None:
            errors = penalty * np.sum((inverse @ gap) ** 2 / np.diag(inverse))
            noise = (4 * noise + errors) / (4 + n)
        left = kernel[np.ix_(query, query)] - cross @ inverse @ cross.T
        logits.append(np.log(weight) + density)
        means.append(mean[query] + cross @ inverse @ gap)
        covariances.append(noise * (np.eye(len(query)) + left / penalty))
    shares, weights = special.softmax(logits), prior.by_member("weights")
    evidence = special.logsumexp(logits)
    if prior.components[0].is_linear:
        evidence = 0
        for group in np.split(np.arange(len(shares)), [len(prior.components[0].noises)]):
            weight, own = weights[group].sum(), np.take(logits, group)
            shares[group] = weight * special.softmax(own)
            evidence += weight * (special.logsumexp(own) - np.log(weight))
    gaps = np.array(means) - shares @ means
    covariance = np.tensordot(shares, covariances, 1) + gaps.T * shares @ gaps
    return evidence, shares @ means, covariance


def condition(prior, support, weights=None):
    """Return the prior conditioned on support rows shaped (tasks, draws, rows), and the query."""
    batch, support = Batch.of(prior, Rows(X, Y, weights=weights)), np.asarray(support, dtype=int)
    query = batch.at(np.tile(QUERY, (len(support), 1, 1)))
    return conditioning.condition(prior, batch.at(support)), query


@each_prior
@pytest.mark.parametrize("n_rows", [0, 2, 7])
def test_a_batch_of_posteriors_equals_the_dense_formulas(name, n_rows):
    prior, support = prior_of(name), np.arange(4).reshape(2, 2, 1) + np.arange(n_rows)
    posterior, query = condition(prior, support)
    predictive = posterior.predict(query)
    for place in np.ndindex(2, 2):
        evidence, mean, covariance = dense(prior, support[place], QUERY)
        std = np.sqrt(np.diag(covariance))
        assert_allclose(posterior.ordinary.log_evidence()[place], evidence, atol=1e-7)
        assert_allclose(predictive.mean()[place], mean, atol=1e-7)
        assert_allclose(predictive.std()[place], std, atol=1e-7)
        assert_allclose(predictive.covariance()[place], covariance, atol=1e-7)
    assert prior.degrees(n_rows) == (np.inf if prior.lam is None else 4 + n_rows)


@each_prior
def test_leave_one_out_equals_refitting(name):
    prior, rows = prior_of(name), np.arange(5)
    left_out = condition(prior, [[rows]])[0].left_out()
    _, means, variances = zip(*(dense(prior, np.delete(rows, i), [i]) for i in rows), strict=True)
    assert_allclose(left_out.mean().ravel(), np.ravel(means), atol=1e-7)
    if prior.lam is None:
        assert_allclose(left_out.std().ravel() ** 2, np.ravel(variances), atol=1e-7)


@each_prior
def test_each_task_of_a_batch_has_weights_of_its_own_that_repeat_its_rows(name):
    weights = np.r_[2.0, 1, 3, 1, 1, 2, np.ones(8)]
    counted, query = condition(prior_of(name), [[[0, 1, 2]], [[3, 4, 5]]], weights)
    for task, rows in enumerate([[0, 0, 1, 2, 2, 2], [3, 4, 5, 5]]):
        repeated, own = condition(prior_of(name), [[rows]])
        assert_allclose(counted.ordinary.log_evidence()[task], repeated.ordinary.log_evidence()[0])
        assert_allclose(
            counted.predict(query).moments()[:, task], repeated.predict(own).moments()[:, 0]
        )


@pytest.mark.parametrize("name", ["linear", "mixed"])
@pytest.mark.parametrize("weights", [None, 0.5 + np.arange(14) % 3])
def test_the_direct_solve_gives_the_posterior_mean(name, weights):
    conditioned, query = condition(prior_of(name), np.arange(10).reshape(2, 1, 5), weights)
    direct = ridge_means(prior_of(name), conditioned.ordinary.batch)
    assert_allclose(direct.predict(prior_of(name), query).mean(), conditioned.predict(query).mean())


@pytest.mark.parametrize("name", ["linear", "mixed", "bayesian"])
@pytest.mark.parametrize("n_rows", [1, 10])
def test_merging_the_members_keeps_the_mean_and_the_covariance(name, n_rows):
    prior = prior_of(name)
    conditioned, query = condition(prior, np.arange(2).reshape(2, 1, 1) + np.arange(n_rows))
    merged, whole = conditioned.posterior().merged(prior), conditioned.predict(query)
    assert merged.means.shape[1] == 1 and merged.covariance.terms.sizes.max() <= prior.basis.width
    assert_allclose(merged.predict(prior, query).moments(), whole.moments(), atol=1e-9)
    assert_allclose(merged.predict(prior, query).covariance(), whole.covariance(), atol=1e-9)


@each_prior
def test_the_covariance_of_more_rows_than_features_has_that_of_a_few_in_it(name):
    prior, rows = prior_of(name), np.tile(QUERY, 60)[None, None]
    conditioned, query = condition(prior, [[[0, 1, 2]]])
    many, few = (conditioned.predict(each).without_noise() for each in (query.at(rows), query))
    assert_allclose(many.covariance()[..., :4, :4], few.covariance(), atol=1e-7)


@pytest.mark.parametrize("name", ["rbf", "bayesian"])
def test_samples_have_the_predictive_mean_and_covariance(name):
    posterior, query = condition(prior_of(name), [[[0, 1]]])
    predictive = posterior.predict(query)
    samples, scale = predictive.sample(20_000, np.random.default_rng(0)), predictive.std()[0, 0]
    gaps = (samples - predictive.mean()[0, 0, :, None]) / scale[:, None]
    assert_allclose(gaps.mean(axis=1), 0, atol=0.03)
    assert_allclose(np.cov(gaps), predictive.covariance()[0, 0] / np.outer(scale, scale), atol=0.06)
