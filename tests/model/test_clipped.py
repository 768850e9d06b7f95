"""Standard deviations and covariances near an end of ``target_range``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import learner, plain_table

from sklearn_meta import MetaRidge


def test_the_standard_deviation_is_that_of_a_censored_normal():
    (X, y, _), (X_new, y_new, _) = plain_table(30), plain_table(1, seed=1)
    free, floored = (
        MetaRidge(task="store", target_range=ends).fit(X, np.maximum(y, 2)).make_regressor()
        for ends in (None, (2, None))
    )
    labelled = X_new[:3], np.maximum(y_new[:3], 2)
    mean, std = free.fit(*labelled).predict(X_new, return_std=True)
    z = (mean - 2) / std
    inside, density = stats.norm.cdf(z), stats.norm.pdf(z)
    variance = (1 + z**2) * inside + z * density - (z * inside + density) ** 2
    assert variance.min() < 0.5
    found = floored.fit(*labelled).predict(X_new, return_std=True)[1]
    assert_allclose(found, std * np.sqrt(variance), rtol=2e-3)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("likelihood", ["gaussian", "lognormal", "poisson"])
def test_standard_deviations_and_covariances_are_those_of_the_draws(likelihood, noise):
    X, y, random = plain_table(30)
    y = {"gaussian": y, "lognormal": np.exp(y / 2), "poisson": random.poisson(np.exp(y / 2))}
    meta = learner("mixed", task="store", likelihood=likelihood, target_range=(1, 4), robust=False)
    meta.fit(X, np.clip(y[likelihood], 1, 4))
    X_new = plain_table(1, seed=1)[0]
    regressor = meta.make_regressor().fit(X_new[:1], [3])
    std = regressor.predict(X_new, return_std=True, noise=noise)[1]
    covariance = regressor.predict(X_new, return_cov=True, noise=noise)[1]
    draws = regressor.sample_y(X_new, 100_000, random_state=0, noise=noise)
    assert_allclose(std, draws.std(axis=1), rtol=0.02, atol=1e-6)
    assert_allclose(covariance, np.cov(draws), atol=0.02 * std.max() ** 2)
    assert_allclose(np.diag(covariance), std**2)
    assert np.linalg.eigvalsh(covariance).min() > -1e-9
