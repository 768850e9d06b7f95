"""The likelihoods' integrals and derivatives, against SciPy's distributions on a fine grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_meta._likelihoods.bernoulli import Bernoulli
from sklearn_meta._likelihoods.counts import NegativeBinomial, Poisson
from sklearn_meta._likelihoods.logarithmic import LogNormal
from sklearn_meta._likelihoods.truncation import Truncation

GRID = np.linspace(-9, 9, 36_001)
WEIGHTS = special.softmax(-(GRID**2) / 2)
DISCRETE = {
    "bernoulli": (Bernoulli(np.arange(2)), lambda f: stats.bernoulli(special.expit(f))),
    "poisson": (Poisson(), lambda f: stats.poisson(np.exp(f))),
    "dispersed": (NegativeBinomial(2.0), lambda f: stats.nbinom(0.5, 0.5 / (0.5 + np.exp(f)))),
    "steady": (NegativeBinomial(0.01), lambda f: stats.nbinom(100, 100 / (100 + np.exp(f)))),
}
each_discrete = pytest.mark.parametrize(("likelihood", "given"), DISCRETE.values(), ids=DISCRETE)
each_gaussian = pytest.mark.parametrize(("center", "std"), [(0, 1e-3), (-1, 0.6), (3, 2.5)])


def targets(likelihood):
    return np.array([0.0, 1, 7, 300][: int(min(likelihood.largest + 1, 4))])


@each_discrete
def test_probabilities_and_their_derivatives(likelihood, given):
    y, f, h = targets(likelihood)[:, None], np.linspace(-3, 5, 9), 4e-3
    low, middle, high = (given(f + step).logpmf(y) for step in (-h, 0, h))
    assert_allclose(likelihood.log_kernel(y, f) + likelihood.log_constant(y), middle)
    slope, curvature = likelihood.derivatives(y, f)
    assert_allclose(slope, (high - low) / (2 * h), rtol=1e-4, atol=1e-5)
    assert_allclose(curvature + 0 * y, (2 * middle - high - low) / h**2, rtol=1e-4, atol=1e-5)
    logs = [np.log(likelihood.derivatives(y[0], f + step)[1]) for step in (-h, h)]
    assert_allclose(likelihood.curvature_slope(y[0], f), (logs[1] - logs[0]) / (2 * h), atol=1e-5)


@each_discrete
@each_gaussian
def test_tails_and_moments_over_a_gaussian(likelihood, given, center, std):
    at, y = given(center + std * GRID), targets(likelihood)
    y, center, std = y[y < likelihood.largest], np.full(1, center), np.full(1, std)
    below = at.cdf(y[:, None]) @ WEIGHTS
    assert_allclose(likelihood.chance(y, center, std, False), below, atol=1e-4)
    assert_allclose(likelihood.chance(y, center, std, True), 1 - below, atol=1e-4)
    mean = at.mean() @ WEIGHTS
    between = (at.mean() - mean) ** 2 @ WEIGHTS
    assert_allclose(likelihood.mean(center, std), mean, rtol=1e-4)
    assert_allclose(likelihood.std(center, std, False) ** 2, between, rtol=1e-3)
    assert_allclose(likelihood.std(center, std, True) ** 2, between + at.var() @ WEIGHTS, 1e-3)


@each_discrete
@each_gaussian
def test_an_interval_is_two_quantiles_and_holds_the_unsurprising(likelihood, given, center, std):
    at, width = given(center + std * GRID), stats.norm.isf(0.1)
    center, std = np.full(1, center), np.full(1, std)
    (low,), (high,) = likelihood.interval(center, std, width)
    assert at.cdf(low - 1) @ WEIGHTS < 0.1 <= at.cdf(low) @ WEIGHTS
    assert at.cdf(high - 1) @ WEIGHTS < 0.9 <= at.cdf(high) @ WEIGHTS
    y = np.clip([low - 1, low, high, high + 1], 0, likelihood.largest)
    assert_array_equal(likelihood.surprise(y, center, std) <= width, (low <= y) & (y <= high))
    whole = [0, 1 if likelihood.largest == 1 else np.inf]
    assert np.ravel(likelihood.interval(center, std, np.inf)).tolist() == whole


@each_discrete
@pytest.mark.parametrize("std", [0.3, 1.0, 2.0])
@pytest.mark.parametrize("labels", [[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 1, 0, 1], [1] * 60])
def test_propagation_finds_the_posterior_of_a_level(likelihood, given, std, labels):
    y = np.array(labels, float) * min(likelihood.largest, 9)
    mean, features = np.linspace(-1, 1, len(y)), np.full((len(y), 1), std)
    logs = given(mean[:, None] + std * GRID).logpmf(y[:, None]).sum(axis=0) + np.log(WEIGHTS)
    exact = special.softmax(logs)
    sites, correction = likelihood.sites(y, np.ones(len(y)), mean, features)
    variance = 1 / (1 + std**2 * sites.precisions.sum())
    level = variance * std * sites.precisions @ (sites.targets - mean)
    assert level == pytest.approx(exact @ GRID, abs=0.03)
    assert variance**0.5 == pytest.approx((exact @ (GRID - exact @ GRID) ** 2) ** 0.5, rel=0.15)
    white = np.sqrt(sites.precisions) * np.array([sites.targets - mean, features[:, 0]])
    density = stats.multivariate_normal.logpdf(
        white[0], cov=np.eye(len(y)) + np.outer(*white[[1, 1]])
    )
    assert density + correction == pytest.approx(special.logsumexp(logs), abs=0.06)


@pytest.mark.parametrize("likelihood", [DISCRETE["bernoulli"][0], Poisson(), LogNormal()])
def test_the_covariance_of_two_rows(likelihood):
    center, std, rho = np.array([0.5, -1.0]), np.array([1.2, 0.7]), 0.8
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    a, b, weights = nodes[:, None], nodes, np.outer(weights, weights) / (2 * np.pi)
    both = center[0] + std[0] * a, center[1] + std[1] * (rho * a + (1 - rho**2) ** 0.5 * b)
    first, second = (likelihood.observe(each, False, None) for each in both)
    expected = np.sum(weights * first * second) - np.sum(weights * first) * np.sum(weights * second)
    found = likelihood.covariance(center, std, np.array([[1, rho], [rho, 1]]))
    assert_allclose(found[0, 1], expected, rtol=1e-5)


def test_truncation_cuts_the_gaussian_off():
    center, std = np.array([-20.0, 1, 9]), np.array([1.0, 2, 0.5])
    found, share = Truncation(3, 1)(center, std)
    for i, top in enumerate([9, 1, 2]):
        cut = stats.truncnorm(-9, top, center[i], std[i])
        assert share[i] * std[i] == pytest.approx(cut.std())
        assert LogNormal().mean(found, share * std)[i] == pytest.approx(cut.expect(np.exp))
