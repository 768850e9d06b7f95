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
from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.forecast.series import fit_series
from sklearn_meta._learning.forecast.terms import choose_terms
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.forecast.drift import Drift
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.seasons import Season
from sklearn_meta._model.forecast.series_posterior import SeriesPosterior
from sklearn_meta._model.forecast.target_scale import TargetScale

X, Y = series_table(6, seed=1)


@pytest.fixture
def meta():
    return timed("bayesian")


def predictive(meta, n_known, forecaster=...):
    """Return the distribution of a task's rows, some of them after the last time seen."""
    model, rows = model_of(meta.chorus_), X[["week", "x"]][:12]
    prior, rows = model.prior, rows.assign(week=2 * rows["week"])
    prior = prior if forecaster is ... else replace(prior, forecaster=forecaster)
    batch = Batch.of(prior, model.scaling.prepare(Tasks.single(rows, Y[:12])))
    return condition(prior, batch.at(np.arange(n_known)[None, None])).predict(batch)


def test_the_series_model_is_a_gaussian_process_over_ages(meta):
    series, season = model_of(meta.chorus_).prior.forecaster.series, Season(5.0, 2)
    terms, variances = replace(series.terms, seasons=(season,)), np.arange(1.0, 14)
    series = replace(series, terms=terms, variances=variances, prior_rows=np.inf, outlying=np.inf)
    time, later, weights = np.array([3.0, 4, 4, 9]), np.array([10.0, 30]), np.array([1.0, 2, 1, 3])
    residuals = np.array([0.5, -1, 2, 0.3])

    def kernel(s, t):
        a, b = sorted([(s - 3) / terms.unit, (t - 3) / terms.unit])
        fading = [np.exp(-(b - a) / memory) for memory in terms.memories]
        waves = np.array([[8 / 9, 1 / 9], [0.5, 0.5]]) @ np.cos(2 * np.pi * (s - t) / [5, 2.5])
        plain = [1, np.sin(s) * np.sin(t), a * b, a, a**3 / 3 + a**2 * (b - a) / 2, *fading]
        return variances[:-1] @ [*plain, *waves, *waves * np.exp(-abs(s - t) / 30)]

    def points(times):
        return terms.points(np.outer(np.sin(times), terms.is_used), times, time[:1])

    gram, cross = (np.array([[kernel(a, b) for b in time] for a in each]) for each in (time, later))
    history = History(time, residuals, weights, np.empty((4, 0)), time[:1], 4)
    fit = SeriesPosterior.of(series, series.slopes, history, points(time), residuals)
    loadings, inverse = fit.loadings(points(later)), np.linalg.inv(gram + np.diag(13 / weights))
    assert_allclose(loadings @ fit.errors, cross @ inverse @ residuals)
    assert_allclose(loadings @ loadings.T, cross @ inverse @ cross.T)
    assert_allclose(fit.kernel(points(later)), [kernel(each, each) for each in later])


def test_rows_up_to_the_last_labelled_one_keep_the_posterior(meta):
    found, plain = predictive(meta, 5), predictive(meta, 5, None)
    assert_allclose(found.mean()[..., :5], plain.mean()[..., :5])
    assert_allclose(found.std()[..., :5], plain.std()[..., :5])
    assert np.all(abs(found.mean() - plain.mean())[..., 5:] > 1e-6)


def test_the_variance_of_a_forecast_adds_up_from_its_parts(meta):
    model, week = model_of(meta.chorus_), 2 * X["week"].to_numpy()[:12]
    old = model.prior.forecaster
    correction = replace(old.within, variances=np.array([0.5, 0, 0.3, 0.2, 0.1]))
    series, common = replace(old.series, prior_rows=np.inf), Drift(0.7, 0.6, 0.4)
    new = replace(old, series=series, within=correction, beyond=correction, common=common)
    ahead, unseen = (
        np.maximum(week[5:] - t, 0) / series.terms.unit for t in (week[4], old.last_time)
    )
    assert unseen.min() == 0 < unseen.max()
    expected = 0.5 * predictive(meta, 5, None).std()[0, 0, 5:] ** 2 + 0.3 * ahead + 0.2 * ahead**2
    expected += 0.1 + 0.7 * unseen + 0.6 * unseen**2 + 0.4 * (unseen > 0)
    assert_allclose(predictive(meta, 5, new).std()[0, 0, 5:] ** 2, expected)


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
    rows, y = series_table(1, 128, seed=2)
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


def test_a_far_off_task_is_forecast_at_its_own_level(meta):
    regressor = meta.make_regressor()
    near, far = (regressor.fit(X[:6], Y[:6] + shift).predict(X[6:12]) for shift in (0, 28))
    assert_allclose(far - 28, near, atol=1.5)


def test_too_many_later_times_are_refused_before_they_are_drawn(meta):
    regressor, weeks = meta.make_regressor().fit(X[:6], Y[:6]), np.arange(20, 2020)
    with config_context(working_memory=24), pytest.raises(ValueError, match="fewer rows"):
        regressor.sample_y(X.iloc[0 * weeks].assign(week=weeks), 2)


def test_the_trend_of_a_backtest_is_that_of_the_earlier_rows_alone(meta):
    model, (past, y) = model_of(meta.chorus_), series_table(10)
    tasks = model.scaling.prepare(Tasks.of(Rows(past[["week", "x"]], y), [12] * 10, np.arange(10)))
    terms = choose_terms(tasks, model.scaling.clock, np.array([False, True]), None)
    fit = fit_series(tasks, terms, TargetScale())
    slopes = fit.slopes_until(np.array([6.0, 11]))[1]
    changed = replace(fit, table=fit.table * np.where(fit.time > 11, 5, 1)[:, None])
    assert_allclose(changed.slopes_until(np.array([11.0]))[0], slopes, atol=1e-9)
    early = fit.table[fit.time <= 11]
    covariance = early[:, :-1] @ fit.prior @ early[:, :-1].T + np.eye(len(early))
    expected = fit.prior @ early[:, :-1].T @ np.linalg.solve(covariance, early[:, -1])
    assert_allclose(slopes, expected, atol=1e-7)
