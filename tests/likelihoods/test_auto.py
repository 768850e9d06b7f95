"""The likelihood that the targets choose."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import LINEAR, linked_table, slope_tasks

from sklearn_meta import BayesianMetaRidge, TaskClassifier
from sklearn_meta.exceptions import DataWarning

X, Y = slope_tasks(30, 10)
IS_HIGH = Y > 10


def learn(y, **params):
    return BayesianMetaRidge(task="store", **params).fit(X, y)


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (Y, "gaussian"),
        (Y - 10, "gaussian"),
        (np.exp(Y / 2), "lognormal"),
        (IS_HIGH, "bernoulli"),
        (1.0 * IS_HIGH, "bernoulli"),
        (np.where(IS_HIGH, "yes", "no"), "bernoulli"),
        (np.where(IS_HIGH, 5, 2), "gaussian"),
    ],
)
def test_auto_gives_the_fit_of_the_likelihood_that_it_names(y, expected):
    auto, named = learn(y), learn(y, likelihood=expected)
    assert (auto.likelihood, auto.likelihood_, named.likelihood_) == ("auto", expected, expected)
    assert_allclose(*(each.make_regressor().fit(X[:5], y[:5]).predict(X) for each in (auto, named)))


@pytest.mark.parametrize("y", [np.exp(Y / 2), 1.0 * IS_HIGH])
def test_the_linear_form_keeps_the_targets_scale(y):
    assert learn(y, robust=False, **LINEAR).likelihood_ == "gaussian"


def test_a_range_beyond_two_labels_keeps_them_numbers():
    assert learn(1.0 * IS_HIGH, target_range=(0, 5)).likelihood_ == "gaussian"


def test_a_table_classifier_needs_no_likelihood():
    X, y = linked_table("bernoulli", 30)
    model = TaskClassifier(BayesianMetaRidge(task="store")).fit(X, y)
    assert model.meta_.likelihood_ == "bernoulli"
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_a_chosen_logarithm_takes_later_labels_that_are_not_positive():
    y = np.exp(Y / 2)
    regressor = learn(y, robust=False).make_regressor()
    floored = regressor.fit(X[:5], np.r_[y.min() / 2, y[1:5]]).predict(X)
    assert_allclose(regressor.fit(X[:5], np.r_[0, y[1:5]]).predict(X), floored)
    with pytest.warns(DataWarning, match="gaussian"):
        assert_allclose(regressor.fit(X[:5], np.r_[-1, y[1:5]]).predict(X), floored)
