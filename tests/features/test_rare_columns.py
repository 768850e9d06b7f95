import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_meta import BayesianMetaRidge, MetaRidge
from sklearn_meta._preprocessing.summaries import Moments, absolute_deviations, departure_scales


def pictures(seed):
    """Return tasks whose signal is in ten central pixels, beside a margin of stray ones."""
    random = np.random.default_rng(seed)
    X = 1.0 * (random.random((40, 20, 110)) < np.repeat([0.4, 0.005], [10, 100]))
    return [(x, x[:, :10] @ random.normal(size=10) + random.normal(0, 0.1, 20)) for x in X]


def predictions(meta, tasks):
    regressor = meta.make_regressor()
    return np.array([regressor.fit(X[:14], y[:14]).predict(X[14:]) for X, y in tasks])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_rare_pixels_do_no_more_harm_than_unscaled(kernel):
    new = pictures(1)
    scaled, unscaled = (
        np.std(predictions(meta.fit(pictures(0)), new) - [y[14:] for _, y in new])
        for meta in (MetaRidge(kernel=kernel, preprocessor=each) for each in [None, "passthrough"])
    )
    assert scaled < 1.02 * unscaled


@pytest.mark.parametrize("learner", [MetaRidge, BayesianMetaRidge])
def test_the_pixels_units_do_not_matter(learner):
    units = np.random.default_rng(0).lognormal(0, 3, 110)
    past, new = ([(X * units - 7, y) for X, y in pictures(seed)] for seed in range(2))
    meta = learner(kernel="rbf", n_components=20)
    expected = predictions(meta.fit(pictures(0)), pictures(1))
    assert_allclose(predictions(meta.fit(past), new), expected, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_indicators_scale_does_not_depend_on_its_frequency(form):
    random = np.random.default_rng(0)
    X = form(np.c_[random.random((5000, 2)) < [0.002, 0.1], random.normal(5, 2, 5000)])
    scales = departure_scales(moments := Moments.of(X), absolute_deviations(X, moments.mean))
    assert_allclose(scales, [2, 2, 0.4], rtol=0.02)
