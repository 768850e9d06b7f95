"""The likelihoods' integrals and derivatives, against SciPy's distributions on a fine grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from sklearn_meta._likelihoods.bernoulli import Bernoulli
from sklearn_meta._likelihoods.binomial import Binomial
from sklearn_meta._likelihoods.counts import NegativeBinomial, Poisson
from sklearn_meta._likelihoods.gamma import Gamma
from sklearn_meta._likelihoods.logarithmic import LogNormal
from sklearn_meta._likelihoods.ordinal import Ordinal
from sklearn_meta._likelihoods.truncation import Truncation
from sklearn_meta._likelihoods.tweedie import Tweedie

GRID = np.linspace(-9, 9, 36_001)
WEIGHTS = special.softmax(-(GRID**2) / 2)
DISCRETE = {
    "bernoulli": (Bernoulli(np.arange(2)), lambda f: stats.bernoulli(special.expit(f))),
    "binomial": (Binomial(0.0, usual_size=400.0), lambda f: stats.binom(400, special.expit(f))),
    "poisson": (Poisson(), lambda f: stats.poisson(np.exp(f))),
    "exposed": (Poisson(usual_size=0.2), lambda f: stats.poisson(0.2 * np.exp(f))),
    "dispersed": (
        NegativeBinomial(2.0, usual_size=3.0),
        lambda f: stats.nbinom(0.5, 0.5 / (0.5 + 3 * np.exp(f))),
    ),
    "steady": (NegativeBinomial(0.01), lambda f: stats.nbinom(100, 100 / (100 + np.exp(f)))),
}
RATINGS = Ordinal(np.array([1, 2, 3, 5]), np.array([0.4, 2.0]), np.arange(4.0) - 1, anchor=1)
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
    whole = [0, likelihood.largest if likelihood.is_bounded else np.inf]
    assert np.ravel(likelihood.interval(center, std, np.inf)).tolist() == whole


@each_discrete
@pytest.mark.parametrize("std", [0.3, 1.0, 2.0])
@pytest.mark.parametrize("labels", [[0, 0, 0, 0, 0], [1, 1, 1, 1, 1], [0, 1, 1, 0, 1], [1] * 60])
def test_propagation_finds_the_posterior_of_a_level(likelihood, given, std, labels):
    y = np.array(labels, float) * min(likelihood.largest, 9)
    mean, features = (
        np.linspace(-1, 1, len(y)) - np.log(likelihood.sizes),
        np.full((len(y), 1), std),
    )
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


@pytest.mark.parametrize(
    "likelihood",
    [DISCRETE["bernoulli"][0], Binomial(0.5, usual_size=9.0), RATINGS, Poisson(), LogNormal()],
)
def test_the_covariance_of_two_rows(likelihood):
    center, std, rho = np.array([0.5, -1.0]), np.array([1.2, 0.7]), 0.8
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    a, b, weights = nodes[:, None], nodes, np.outer(weights, weights) / (2 * np.pi)
    both = center[0] + std[0] * a, center[1] + std[1] * (rho * a + (1 - rho**2) ** 0.5 * b)
    first, second = (likelihood.expected(each) for each in both)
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


def compound(power, dispersion, method):
    """A Tweedie's density or survival function, as a sum over the number of gamma jumps."""

    def function(y, mean):
        rate, jumps = mean ** (2 - power) / (dispersion * (2 - power)), np.arange(1, 400)[:, None]
        scale = dispersion * (power - 1) * mean ** (power - 1)
        sums = stats.gamma(jumps * (2 - power) / (power - 1), scale=scale)
        if y == 0:
            return np.exp(-rate) if method == "pdf" else -np.expm1(-rate)
        return np.sum(stats.poisson.pmf(jumps, rate) * getattr(sums, method)(y), axis=0)

    return function


def amounts(power, dispersion):
    """Return the likelihood at an exposure of 2, with its density and its survival function."""
    if power == 2:
        return Gamma(dispersion, usual_size=2.0), *(
            lambda y, mean, method=method: method(y, 1 / dispersion, scale=dispersion * mean)
            for method in (stats.gamma.pdf, stats.gamma.sf)
        )
    own = Tweedie(dispersion, (2 - power) / (power - 1), usual_size=2.0)
    return own, compound(power, dispersion, "pdf"), compound(power, dispersion, "sf")


each_amount = pytest.mark.parametrize(
    ("power", "dispersion"), [(2, 0.01), (2, 3), (1.2, 1), (1.5, 0.1), (1.5, 4), (1.8, 2)]
)


@each_amount
def test_densities_of_amounts_and_their_derivatives(power, dispersion):
    (likelihood, density, _), f, h = amounts(power, dispersion), np.linspace(-0.5, 1, 4), 1e-3
    for y in np.array([[0], [0.4], [2], [9]][int(power == 2) :], float):
        low, middle, high = (np.log(density(y[0], 2 * np.exp(f + step))) for step in (-h, 0, h))
        assert_allclose(likelihood.log_kernel(y, f) + likelihood.log_constant(y), middle, atol=1e-7)
        slope, curvature = likelihood.derivatives(y, f)
        assert_allclose(slope, (high - low) / (2 * h), rtol=1e-4, atol=1e-4)
        assert_allclose(curvature, (2 * middle - high - low) / h**2, rtol=1e-4)
        logs = [np.log(likelihood.derivatives(y, f + step)[1]) for step in (-h, h)]
        assert_allclose(
            likelihood.curvature_slope(y, f), np.diff(logs, axis=0)[0] / 2 / h, atol=1e-5
        )


@pytest.mark.parametrize("shape", [1 / 49, 0.3, 1, 19])
@pytest.mark.parametrize("variance", [1e-6, 1e-3, 0.05, 1, 50])
def test_the_strided_series_is_the_whole_one(shape, variance):
    likelihood, y = Tweedie(variance, shape), np.geomspace(1e-3, 1e2, 9)
    rate = y ** (2 - likelihood.power) / (variance * (2 - likelihood.power))
    for each, own, found in zip(y, rate, likelihood.log_constant(y), strict=True):
        j = np.arange(max(1, int(own - 12 * own**0.5 - 99)), own + 12 * own**0.5 + 99)
        logs = j * np.log(own * (shape * own) ** shape) - special.gammaln([j + 1, j * shape]).sum(0)
        assert found == pytest.approx(special.logsumexp(logs) - np.log(each), rel=1e-12, abs=1e-4)


@each_amount
@pytest.mark.parametrize(("center", "std"), [(0, 1e-3), (-1, 0.6), (0, 1.2)])
def test_quantiles_and_moments_of_amounts(power, dispersion, center, std):
    (likelihood, _, survival), grid = amounts(power, dispersion), np.linspace(-5, 5, 161)
    means, weights = 2 * np.exp(center + std * grid), special.softmax(-(grid**2) / 2)
    center, std, random = np.full(1, center), np.full(1, std), np.random.default_rng(0)
    ends = np.ravel(likelihood.interval(center, std, width := stats.norm.isf(0.1)))
    for end, wanted in zip(ends, [0.9, 0.1], strict=True):
        above, allowed = survival(end, means) @ weights, 1e-4 if power == 2 else 5e-3
        assert above <= wanted + allowed if end == 0 else abs(above - wanted) < allowed
    assert (likelihood.surprise(ends, center, std) <= width + 1e-8).all()
    assert_allclose(likelihood.surprise(ends[ends > 0], center, std), width, rtol=1e-6)
    assert np.ravel(likelihood.interval(center, std, np.inf)).tolist() == [0, np.inf]
    draws = likelihood.draw(random.normal(center, std / 2, 200_000), random)
    moments = likelihood.mean(center, std / 2), likelihood.std(center, std / 2, True)
    assert_allclose([draws.mean(), draws.std()], np.ravel(moments), rtol=0.03)


@pytest.mark.parametrize(("trials", "y"), [(199, 99), (100_000, 99), (100_000, 60_000)])
def test_the_tail_of_many_trials(trials, y):
    likelihood, y = Binomial(usual_size=trials), np.full(1, float(y))
    f = np.dot(np.c_[np.ones(41), np.linspace(-6, 6, 41)], likelihood.threshold(y))[:, 0]
    at = stats.binom(trials, special.expit(f))
    assert_allclose(
        [likelihood.tail(y, f, above) for above in (1, 0)], [at.sf(y), at.cdf(y)], 0, 1e-4
    )


@pytest.mark.parametrize("trials", [5, 100_000])
def test_a_rows_own_variance_is_integrated_out(trials):
    likelihood = Binomial(0.36).given(np.full((1, 1), float(trials)))
    y, center, std = np.full(1, 0.2 * trials), np.full(1, -0.5), np.full(1, 0.8)
    at = stats.binom(trials, special.expit(center + GRID))  # The two variances add up to one.
    joint = at.pmf(y) * WEIGHTS
    assert_allclose(likelihood.log_probability(y, center, std**2), np.log(joint.sum()), atol=1e-4)
    assert_allclose(likelihood.chance(y, center, std, False), at.cdf(y) @ WEIGHTS, atol=1e-4)
    mean = at.mean() @ WEIGHTS
    assert_allclose(likelihood.mean(center, std), mean, rtol=1e-5)
    assert_allclose(likelihood.expected(center + std * GRID) @ WEIGHTS, mean, rtol=1e-5)
    variance = ((at.mean() - mean) ** 2 + at.var()) @ WEIGHTS
    assert_allclose(likelihood.std(center, std, True) ** 2, variance, rtol=1e-4)
    site = likelihood.matched(y, center, std**2, 1.0)
    shift = (site.targets - center) / (1 + 1 / (site.precisions * std**2))
    assert_allclose(shift, std**2 * joint @ GRID / joint.sum(), rtol=1e-3)


@each_gaussian
def test_ordered_classes_follow_the_cumulative_logit(center, std):
    def given(f):
        return -np.diff(special.expit(f - np.c_[[-np.inf, -0.4, 0, 2, np.inf]]), axis=0)

    y, f, h = np.arange(4.0)[:, None], np.linspace(-3, 5, 9), 1e-3
    low, middle, high = (np.log(given(f + step)) for step in (-h, 0, h))
    assert_allclose(RATINGS.log_kernel(y, f) + RATINGS.log_constant(y), middle)
    slopes = (high - low) / (2 * h), (2 * middle - high - low) / h**2
    assert_allclose(RATINGS.derivatives(y, f), slopes, atol=1e-5)
    logs = [np.log(RATINGS.derivatives(y, f + step)[1]) for step in (-h, h)]
    assert_allclose(RATINGS.curvature_slope(y, f), (logs[1] - logs[0]) / (2 * h), atol=1e-5)
    chances, values = given(center + std * GRID) @ WEIGHTS, RATINGS.classes
    center, std = np.full(1, center), np.full(1, std)
    assert_allclose(RATINGS.expectations(center, std)[:, 0], chances, atol=1e-5)
    assert_allclose(
        RATINGS.std(center, std, True) ** 2, np.cov(values, aweights=chances, ddof=0), 1e-3
    )
    ends = values[np.searchsorted(chances.cumsum(), [0.3, 0.7])]
    assert_array_equal(np.ravel(RATINGS.interval(center, std, stats.norm.isf(0.3))), ends)
