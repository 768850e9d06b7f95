"""Every route to a certified learner's predictions gives the average of its stages."""

import pickle
from functools import cache

import numpy as np
import pytest
import skops.io
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from support import LINEAR, RANGE, adapt, after_five_rows, linked_table, plain_table, series_table

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    CPRegressor,
    MetaRidge,
    TaskClassifier,
    TaskRegressor,
    certify,
    displays,
)
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, compare

CASES = {
    "ridge": (MetaRidge(), lambda n, seed=0: series_table(n, seed=seed)),
    "forecast": (BayesianMetaRidge(), lambda n, seed=0: series_table(n, seed=seed)),
    "counts": (
        BayesianMetaRidge(likelihood="negative_binomial", **LINEAR),
        lambda n, seed=0: (series_table(n, seed=seed)[0], linked_table("poisson", n, 12, seed)[1]),
    ),
}
each_case = pytest.mark.parametrize("name", CASES)
pytestmark = pytest.mark.filterwarnings("ignore:.* of these rows lie after")


@cache
def fitted(name):
    inner, table = CASES[name]
    meta = CertifiedLearner(inner, task="store", time="week", target_range=(-30, 300))
    return meta.fit(*table(30)), *table(3, seed=1)


@each_case
def test_regressors_tables_and_scorers_agree(name):
    meta, X, y = fitted(name)
    asked, errors, _ = after_five_rows(meta, X, y)
    regressor = make_pipeline(CPRegressor(meta.chorus_)).fit(X[:5], y[:5])
    assert_allclose(regressor.predict(X[5:12]) - y[5:12], errors[:7])
    assert not np.allclose(errors, after_five_rows(meta.meta_, X, y)[1])
    assert certify(meta, X, y).estimate == pytest.approx(np.mean(errors**2))
    grown = TaskRegressor(FrozenEstimator(meta)).fit(X[:2], y[:2])
    grown.partial_fit(X[~asked][2:], y[~asked][2:])
    assert_allclose(grown.predict(X[asked]) - y[asked], errors)
    assert_allclose(grown.predict(X[asked], return_std=True)[0] - y[asked], errors)


@each_case
def test_they_agree_with_no_labelled_rows_too(name):
    meta, X, y = fitted(name)
    regressor, table = meta.make_regressor(), TaskRegressor(FrozenEstimator(meta)).fit(X[:2], y[:2])
    prior = regressor.predict_prior(X)
    assert not np.allclose(prior, meta.meta_.chorus_.prior_mean(X))
    assert_allclose(regressor.predict_prior(X, return_std=True)[0], prior)
    assert_allclose(table.predict(X[12:]), prior[12:])
    assert make_few_shot_scorer(0)(meta, X, y) == pytest.approx(-np.mean((prior - y) ** 2))


@each_case
def test_spreads_are_the_plain_fits_about_the_certified_prediction(name):
    meta, X, y = fitted(name)
    own, plain = (each.make_regressor().fit(X[:5], y[:5]) for each in (meta, meta.meta_))
    (mean, covariance), asked = own.predict(X[5:12], return_cov=True), X[5:12]
    center, about_center = plain.predict(asked, return_cov=True)
    assert_array_equal(mean, own.predict(asked))
    assert_allclose(covariance, about_center + np.outer(mean - center, mean - center))
    assert_allclose(own.predict(asked, return_std=True)[1] ** 2, covariance.diagonal())
    assert_allclose(own.predict_interval(asked), plain.predict_interval(asked))
    assert_array_equal(own.sample_y(asked), plain.sample_y(asked))
    if name != "counts":
        low, high = own.predict_interval(asked, 1e-6).T
        assert np.all((low <= mean) & (mean <= high))


def test_leave_one_out_predictions_are_refits_and_there_are_no_coefficients():
    meta, X, y = fitted("ridge")
    regressor = meta.make_regressor().fit(X[:6], y[:6])
    assert regressor.loo_predictions_[5] == pytest.approx(adapt(meta, (X[:5], y[:5], X[5:6]))[0])
    with pytest.raises(AttributeError, match="average of clipped stages"):
        _ = regressor.coef_


@pytest.mark.parametrize("inner", [MetaRidge(), BayesianMetaRidge(**LINEAR)])
def test_a_table_regressor_certifies_as_it_fits_and_knows_its_past_tasks(inner):
    X, y, _ = plain_table(20)
    meta = CertifiedLearner(clone(inner).set_params(task="store"), target_range=RANGE)
    model, plain = TaskRegressor(meta).fit(X, y), TaskRegressor(meta.meta).fit(X, y)
    assert model.meta_.certificate_ == meta.fit(X, y).certificate_
    assert_allclose(model.predict(X[:12]), adapt(meta, (X[:12], y[:12], X[:12])))
    assert_allclose(model.predict_interval(X), plain.predict_interval(X))
    with pytest.raises(TypeError, match="need a chorus"):
        TaskRegressor(CertifiedLearner(Ridge(), task="store", target_range=RANGE)).fit(X, y)


def test_a_table_classifier_does_too():
    X, y = linked_table("bernoulli", 20)
    meta = CertifiedLearner(BayesianMetaRidge(likelihood="bernoulli", task="store", **LINEAR))
    chances = TaskClassifier(meta).fit(X, y).predict_proba(X[:15])[:, 1]
    assert_allclose(chances, adapt(meta.fit(X, y), (X[:15], y[:15], X[:15])))


@pytest.mark.parametrize("cv", [None, 5])
def test_it_is_calibrated_as_its_plain_fit_is_and_keeps_its_certificate(cv):
    past, unseen, (X, y) = (plain_table(30, seed=seed)[:2] for seed in range(3))
    meta = CertifiedLearner(MetaRidge(task="store", target_range=RANGE)).fit(*past)
    before = meta.certificate_, after_five_rows(meta, X, y)[1].tolist()
    own, plain = (
        each.calibrate(*(past if cv else unseen), cv=cv).make_regressor().fit(X[:5], y[:5])
        for each in (meta, clone(meta.meta).fit(*past))
    )
    assert_allclose(own.predict_interval(X), plain.predict_interval(X))
    assert (meta.certificate_, after_five_rows(meta, X, y)[1].tolist()) == before


def test_it_is_a_candidate_in_the_sieve_and_in_a_comparison():
    X, y = series_table(40)
    meta = CertifiedLearner(MetaRidge(task="store", time="week", target_range=RANGE))
    sieve = SieveSearchCV(meta, {"meta__lam": [1e6, 0.1]}, bound="betting").fit(X, y)
    assert sieve.best_params_ == {"meta__lam": 0.1} and "first 5" in sieve.certificate_.claim
    assert sieve.make_regressor().chorus is sieve.best_estimator_.chorus_
    result = compare(meta, X, y, cv=2)
    assert result.support == "first" and result.mse["CertifiedLearner"] < result.mse["pooled ridge"]


def test_the_displays_take_it():
    (meta, X, y), past = fitted("ridge"), series_table(30)
    drawn = displays.CertificateDisplay.from_estimator(meta, *past, ax=Figure().subplots())
    assert [each.n_tasks for each in drawn.certificates] == [7, 22]
    assert drawn.certificates[-1] == meta.certificate_
    drawn = displays.CertificateDisplay.from_estimator(meta, X, y, ax=Figure().subplots())
    assert drawn.certificates[-1] == certify(meta, X, y)
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    drawn = displays.TaskFitDisplay.from_estimator(regressor, X[5:12], ax=Figure().subplots())
    assert_array_equal(drawn.prediction, regressor.predict(X[5:12]))
    with pytest.raises(TypeError, match="Expected a fitted CPRegressor"):
        displays.TaskFitDisplay.from_estimator(Ridge().fit(X, y), X)
    drawn = displays.ChorusDisplay.from_estimator(meta, X, ax=Figure().subplots())
    assert drawn.shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("inner", [MetaRidge(), Ridge()])
def test_it_is_saved_under_public_names(inner):
    (X, y, _), new = plain_table(20), plain_table(1, seed=1)
    meta = CertifiedLearner(inner, task="store", target_range=RANGE).fit(X, y)
    new = new[0].iloc[:5, :3], new[1][:5], new[0].iloc[:, :3]
    saved = skops.io.dumps(meta)
    types = skops.io.get_untrusted_types(data=saved)
    assert not [name for name in types if name.startswith("sklearn_meta._")]
    for loaded in [skops.io.loads(saved, trusted=types), pickle.loads(pickle.dumps(meta))]:
        assert loaded.certificate_ == meta.certificate_
        assert_array_equal(adapt(loaded, new), adapt(meta, new))
