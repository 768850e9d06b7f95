"""The default learner's forecasts, against plain formulas and through every route."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from support import series_table, timed

from sklearn_meta import TaskRegressor
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.forecast.history import WINDOW, History

X, Y = series_table(6, seed=1)


@pytest.fixture
def meta():
    return timed("bayesian")


def predictive(meta, n_known, plain=False):
    """Return the distribution of a task's rows, some of them after the last time seen."""
    model, rows = model_of(meta.chorus_), X[["week", "x"]][:12]
    prior, rows = model.prior, rows.assign(week=2 * rows["week"])
    prior = replace(prior, forecaster=None) if plain else prior
    batch = Batch.of(prior, model.scaling.prepare(Tasks.single(rows, Y[:12])))
    return condition(prior, batch.at(np.arange(n_known)[None, None])).predict(batch)


def test_the_series_model_is_a_gaussian_process_over_ages(meta):
    series = replace(model_of(meta.chorus_).prior.forecaster.series, variances=np.arange(1.0, 9))
    time, later, weights = np.array([3.0, 4, 4, 9]), np.array([10.0, 30]), np.array([1.0, 2, 1, 3])
    residuals, terms = np.array([0.5, -1, 2, 0.3]), series.terms

    def kernel(a, b):
        a, b = sorted([(a - 3) / terms.unit, (b - 3) / terms.unit])
        fading = [np.exp(-(b - a) / memory) for memory in terms.memories]
        return np.arange(1, 8) @ np.array([1, a * b, a, a**3 / 3 + a**2 * (b - a) / 2, *fading])

    gram, cross = (np.array([[kernel(a, b) for b in time] for a in each]) for each in (time, later))
    history = History(time, residuals, weights, np.empty((4, 0)), time[:1], 4)
    expected = cross @ np.linalg.solve(gram + np.diag(8 / weights), residuals)
    assert_allclose(series.own_part(history, residuals, later), expected)


def test_rows_up_to_the_last_labelled_one_keep_the_posterior(meta):
    found, plain = predictive(meta, 5), predictive(meta, 5, plain=True)
    assert_allclose(found.mean()[..., :5], plain.mean()[..., :5])
    assert_allclose(found.std()[..., :5], plain.std()[..., :5])
    assert np.all(abs(found.mean() - plain.mean())[..., 5:] > 1e-6)


def test_the_variance_of_a_forecast_adds_up_from_its_parts(meta):
    forecaster, week = model_of(meta.chorus_).prior.forecaster, 2 * X["week"].to_numpy()[:12]
    ahead, unseen = (
        np.maximum(week[5:] - since, 0) / forecaster.series.terms.unit
        for since in (week[4], forecaster.last_time)
    )
    assert unseen.min() == 0 < unseen.max()
    expected = forecaster.scale**2 * predictive(meta, 5, True).std()[0, 0, 5:] ** 2
    for drift, lag in [(forecaster.own, ahead), (forecaster.common, unseen)]:
        expected += drift.walk * lag + drift.slope * lag**2
    assert_allclose(predictive(meta, 5).std()[0, 0, 5:] ** 2, expected + forecaster.noise)


@pytest.mark.parametrize("n_known", [0, 1, 5])
def test_the_covariance_agrees_with_the_spread(meta, n_known):
    found = predictive(meta, n_known)
    covariance = found.covariance()[0, 0]
    assert_allclose(np.diag(covariance), found.std()[0, 0] ** 2)
    assert np.linalg.eigvalsh(covariance).min() > 0


@pytest.mark.parametrize("weeks", [[5], [5, 2], [3, 9, 1, 4], [3, 9, 9, 4]])
def test_leave_one_out_equals_refitting(meta, weeks):
    rows, y = X[: len(weeks)].assign(week=weeks), Y[: len(weeks)]
    regressor = meta.make_regressor()
    expected = [
        regressor.fit(rows.drop(i), np.delete(y, i)).predict(rows.loc[[i]])
        if len(weeks) > 1
        else regressor.predict_prior(rows)
        for i in rows.index
    ]
    assert_allclose(regressor.fit(rows, y).loo_predictions_, np.ravel(expected), atol=1e-7)


def test_a_table_of_ragged_tasks_equals_one_regressor_for_each(meta):
    known = (X.groupby("store").cumcount() < X["store"] % 1000 * 2).to_numpy()
    early = known & (X["week"] < 6)
    model = TaskRegressor(FrozenEstimator(meta)).fit(X[known & ~early], Y[known & ~early])
    mean, std = model.partial_fit(X[early], Y[early]).predict(X, return_std=True)
    assert_allclose(mean[:12], meta.make_regressor().predict_prior(X[:12]))
    for own in [(X["store"] == store).to_numpy() for store in range(1001, 1006)]:
        regressor = meta.make_regressor().fit(X[own & known], Y[own & known])
        assert_allclose(regressor.predict(X[own], return_std=True), [mean[own], std[own]])


def test_a_weight_counts_as_copies_of_a_row(meta):
    counts, regressor = np.array([2, 0, 1, 3, 1, 0]), meta.make_regressor()
    copies = np.arange(6).repeat(counts)
    expected = regressor.fit(X.iloc[copies], Y[copies]).predict(X[:12], return_std=True)
    found = regressor.fit(X[:6], Y[:6], sample_weight=counts).predict(X[:12], return_std=True)
    assert_allclose(found, expected)


@pytest.mark.parametrize("row", [0, 3, 4])
def test_a_row_of_almost_no_weight_has_almost_no_effect(meta, row):
    weights, regressor = np.where(np.arange(5) == row, 1e-9, 1), meta.make_regressor()
    found = [
        regressor.fit(X[:5], Y[:5] + outlier * (weights < 1), weights).predict(X[5:12])
        for outlier in (0, 25)
    ]
    assert_allclose(*found, atol=1e-4)


def test_the_order_of_many_tied_rows_does_not_matter(meta):
    rows, y = series_table(1, 2 * WINDOW, seed=2)
    rows["week"] = np.arange(len(y)) // 9
    found = [
        meta.make_regressor().fit(rows[::step], y[::step]).predict(rows[:3].assign(week=20))
        for step in (1, -1)
    ]
    assert_allclose(*found)


def test_neither_the_order_of_past_rows_nor_the_units_of_time_matter(meta):
    past, y = series_table(40)
    order, rescaled = np.random.default_rng(0).permutation(len(y)), X.eval("week = 8 * week + 2000")
    other = clone(meta).fit(past.eval("week = 8 * week + 2000").iloc[order], y[order])
    assert_allclose(
        other.make_regressor().fit(rescaled[:5], Y[:5]).predict(rescaled[:12], return_std=True),
        meta.make_regressor().fit(X[:5], Y[:5]).predict(X[:12], return_std=True),
        atol=1e-5,
    )


def test_a_saved_forecaster_answers_as_before(meta):
    regressor = meta.make_regressor().fit(X[:5], Y[:5])
    saved = skops.io.dumps(regressor)
    trusted = skops.io.get_untrusted_types(data=saved)
    for opened in [pickle.loads(pickle.dumps(regressor)), skops.io.loads(saved, trusted=trusted)]:
        assert_allclose(opened.predict(X, return_std=True), regressor.predict(X, return_std=True))


def test_a_classifier_ignores_the_forecaster(meta):
    rows, labels = X.drop(columns="store"), np.where(X["x"] > 0, "up", "down")
    assert meta.make_classifier().fit(rows[:24], labels[:24]).score(rows[24:], labels[24:]) > 0.8


@pytest.mark.filterwarnings("ignore:.*lie after")
def test_a_far_off_task_has_no_drift_to_draw(meta):
    regressor, weeks = meta.make_regressor().fit(X[:6], Y[:6] + 28), np.arange(20, 2020)
    with config_context(working_memory=24):
        assert regressor.sample_y(X.iloc[0 * weeks].assign(week=weeks), 2).shape == (2000, 2)
