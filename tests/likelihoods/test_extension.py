"""A new likelihood is one class: here, one with a learned parameter and an input for each row."""

import pickle
from functools import cache
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.frozen import FrozenEstimator
from support import LINEAR

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.logarithmic import LogLink
from sklearn_meta.metrics import make_few_shot_scorer, make_loo_scorer


class Claims(LogLink, Discrete, tag="claims"):
    """A negative binomial count of a learned ``size``, whose mean is ``exposure * exp(f)``."""

    size: float = 1.0

    parameter_ranges: ClassVar = {"size": (0.01, 1e4)}

    def _odds(self, f):
        return f + np.log(self.sizes / self.size)

    def link(self, y):
        return np.log((y + 0.5) / self.sizes)

    def log_kernel(self, y, f):
        return y * self._odds(f) - (y + self.size) * np.logaddexp(0, self._odds(f))

    def log_constant(self, y):
        return -special.betaln(y + 1, self.size) - np.log(y + self.size)

    def derivatives(self, y, f):
        share = special.expit(self._odds(f))
        return y - (y + self.size) * share, (y + self.size) * share * (1 - share)

    def curvature_slope(self, y, f):
        return 1 - 2 * special.expit(self._odds(f))

    def information(self, mean):
        return mean / (1 + mean / self.size)

    def tail(self, y, f, above):
        counts = stats.nbinom(self.size, special.expit(-self._odds(f)))
        return counts.sf(y) if above else counts.cdf(y)

    def threshold(self, y):
        mean = special.digamma(y + 1) - special.digamma(self.size) - self._odds(0)
        return mean, np.sqrt(special.polygamma(1, y + 1) + special.polygamma(1, self.size))

    def log_threshold_density(self, y, f):
        return self.log_kernel(y + 1, f)

    def std(self, center, std, noise):
        mean = self.mean(center, std)
        of_rate = mean**2 * np.expm1(std**2)
        return np.sqrt(of_rate + noise * (mean + (of_rate + mean**2) / self.size))

    def draw(self, f, random):
        return random.poisson(random.gamma(self.size, self.expected(f) / self.size))


SIZE, SLOPE = 4, 0.5
FORMS = {"default": {}, "maximum likelihood": {**LINEAR, "shrinkage": 0}}
each_form = pytest.mark.parametrize("form", FORMS)


def table(n_tasks, seed):
    random, task = np.random.default_rng(seed), np.arange(n_tasks).repeat(12)
    x, years = random.normal(size=len(task)), random.uniform(0.5, 20, len(task))
    rates = years * np.exp(0.7 * random.normal(size=n_tasks)[task] + SLOPE * x)
    X = pd.DataFrame({"years": years, "task": task + 1000 * seed, "x": x})
    return X, random.poisson(random.gamma(SIZE, rates / SIZE))


def exact_means(X, y):
    """Return each row's mean under the true prior, given its task's first five rows."""
    levels, y = np.linspace(-4, 4, 161), y.reshape(-1, 12, 1)
    rates = (X["years"] * np.exp(SLOPE * X["x"])).to_numpy().reshape(y.shape) * np.exp(levels)
    logs = stats.nbinom.logpmf(y, SIZE, SIZE / (SIZE + rates))[:, :5].sum(axis=1, keepdims=True)
    return np.sum(rates * special.softmax(logs - (levels / 0.7) ** 2 / 2, axis=-1), axis=-1).ravel()


@cache
def fitted(form):
    meta = BayesianMetaRidge(likelihood=Claims(columns=("years",)), task="task", **FORMS[form])
    return meta.fit(*table(100, 0))


@each_form
def test_it_learns_its_parameter_and_its_input_is_no_feature(form):
    meta = fitted(form)
    assert meta.chorus_._model.prior.likelihood.size == pytest.approx(SIZE, rel=0.2)
    assert meta.feature_importances_.tolist() == [0, 0, 1]
    if form != "default":
        assert_allclose(meta.coef_, [SLOPE], atol=0.05)


@each_form
def test_it_adapts_and_its_intervals_cover(form):
    X, y = table(100, 1)
    is_known = np.arange(len(y)) % 12 < 5
    model = TaskRegressor(FrozenEstimator(fitted(form))).fit(X[is_known], y[is_known])
    exact, X, y = exact_means(X, y)[~is_known], X[~is_known], y[~is_known]
    adapted = model.predict(X)
    assert np.std(np.log(adapted / exact)) < 0.1 * np.std(np.log(exact))
    assert adapted.sum() == pytest.approx(y.sum(), rel=0.1)
    assert_allclose(model.predict(X.eval("years = 10 * years")), 10 * adapted)
    low, high = model.predict_interval(X).T
    assert 0.88 < np.mean((low <= y) & (y <= high)) < 0.96
    assert_allclose(
        pickle.loads(pickle.dumps(model)).predict_interval(X[:9]).T, [low[:9], high[:9]]
    )


@each_form
def test_a_regressor_a_table_and_the_scorers_agree(form):
    (X, y), meta = table(1, 2), fitted(form)
    regressor, model = (
        meta.make_regressor().fit(X, y),
        TaskRegressor(FrozenEstimator(meta)).fit(X, y),
    )
    mean, std = regressor.predict(X, return_std=True)
    assert_allclose(model.predict(X, return_std=True), [mean, std])
    assert_allclose(regressor.sample_y(X, 4000).mean(axis=1), mean, rtol=0.08)
    assert len(regressor.suggest(X, 2)) == 2
    refits = [meta.make_regressor().fit(X.drop(i), np.delete(y, i)).predict(X)[i] for i in X.index]
    assert make_loo_scorer()(meta, X, y) == pytest.approx(-np.mean((refits - y) ** 2), rel=1e-4)
    unadapted = -np.mean((meta.chorus_.prior_mean(X) - y) ** 2)
    assert make_few_shot_scorer(0)(meta, X, y) == pytest.approx(unadapted)


def test_at_an_exposure_of_one_it_is_the_negative_binomial():
    (X, y), settings = table(40, 0), {"task": "task", **LINEAR}
    X = X.assign(years=1.0)
    models = (
        TaskRegressor(BayesianMetaRidge(likelihood=each, **settings)).fit(X, y)
        for each in [Claims(2.0, columns=("years",)), "negative_binomial"]
    )
    assert_allclose(*(model.predict(X, return_std=True) for model in models), rtol=1e-4)


def test_the_learner_knows_its_tasks_and_checks_the_input():
    (X, y), meta = table(100, 0), fitted("default")
    with pytest.raises(ValueError, match="already seen"):
        meta.score(X[:600].eval("task = task + 5000"), y[:600])
    with pytest.raises(ValueError, match="must be a number in column 'years', got nan in row 1"):
        meta.make_regressor().fit(X[:2].assign(years=[1, np.nan]), y[:2])
