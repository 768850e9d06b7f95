"""Learners of labels, counts and positive amounts, as users meet them."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.frozen import FrozenEstimator
from support import (
    LINEAR,
    OBSERVE,
    after_five_rows,
    coverage,
    each_likelihood,
    linked_learner,
    linked_table,
    messy_table,
)

from benchmarks.ablation import without
from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta.metrics import make_few_shot_scorer, make_loo_scorer

FORMS = [{}, LINEAR, LINEAR | {"shrinkage": 5}, LINEAR | {"shrinkage": 0}]
pytestmark = pytest.mark.filterwarnings("ignore:likelihood='poisson' expects")


def learner(likelihood, **settings):
    return BayesianMetaRidge(likelihood=likelihood, task="store", **settings)


def loss(likelihood, meta, X, y):
    asked, errors, _ = after_five_rows(meta, X, y)
    y, mean = y[asked], np.maximum(y[asked] + errors, 1e-3)
    if likelihood == "bernoulli":
        return np.mean(special.kl_div(y, mean) + special.kl_div(1 - y, np.maximum(1 - mean, 1e-3)))
    return np.mean(special.kl_div(y, mean))


@pytest.mark.filterwarnings("ignore:Expected labels like the others")
@each_likelihood
@pytest.mark.simulation
def test_the_default_beats_its_linear_form_and_gaussian_noise(likelihood):
    past, new = linked_table(likelihood, 150), linked_table(likelihood, 300, seed=1)
    own = loss(likelihood, linked_learner(likelihood), *new)
    assert own < 0.95 * loss(likelihood, learner(likelihood, **LINEAR).fit(*past), *new)
    assert own < loss(likelihood, learner("gaussian").fit(*past), *new)


@each_likelihood
@pytest.mark.simulation
def test_predictions_are_means_and_intervals_are_quantiles_in_the_support(likelihood):
    meta, (X, y) = linked_learner(likelihood), linked_table(likelihood, 500, seed=1)
    asked, errors, is_covered = after_five_rows(meta, X, y)
    assert np.mean(y[asked] / (y[asked] + errors)) == pytest.approx(1, abs=0.04)
    assert np.mean(meta.make_regressor().predict_prior(X)) == pytest.approx(y.mean(), rel=0.2)
    assert 0.88 < is_covered.mean() <= {"bernoulli": 1, "lognormal": 0.92}.get(likelihood, 0.97)
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    ends = regressor.predict_interval(X)
    assert (ends.min() > 0) == (likelihood in ("lognormal", "gamma")) and ends.min() >= 0
    assert (ends % 1).any() == (likelihood in ("lognormal", "gamma", "tweedie"))
    (mean, std), draws = (
        regressor.predict(X[:4], return_std=True),
        regressor.sample_y(X[:4], 50_000),
    )
    assert_allclose([draws.mean(axis=1), draws.std(axis=1)], [mean, std], rtol=0.1)
    covariance = regressor.predict(X[:4], return_cov=True, noise=False)[1]
    draws, sizes = regressor.sample_y(X[:4], 50_000, noise=False), np.sqrt(np.diag(covariance))
    assert_allclose((np.cov(draws) - covariance) / np.outer(sizes, sizes), 0, atol=0.15)


@each_likelihood
@pytest.mark.simulation
def test_calibrated_intervals_cover_and_stay_in_the_support(likelihood):
    meta = copy.copy(linked_learner(likelihood)).calibrate(*linked_table(likelihood, 200, seed=2))
    X, y = linked_table(likelihood, 300, seed=3)
    known = X.index % 15 < 5
    model = TaskRegressor(FrozenEstimator(meta)).fit(X[known], y[known])
    assert 0.88 < coverage(model, X[~known], y[~known]) < 0.93
    assert model.predict_interval(X).min() >= 0


@each_likelihood
def test_every_route_gives_the_same_answer(likelihood):
    meta, (X, y) = linked_learner(likelihood), linked_table(likelihood, 3, size=7, seed=1)
    table = TaskRegressor(FrozenEstimator(meta)).fit(X[:14], y[:14])
    one, rows = meta.make_regressor().fit(X[7:14], y[7:14]), X[14:].assign(store=1001)
    assert_allclose(table.predict(rows, return_std=True), one.predict(rows, return_std=True))
    assert_allclose(table.predict(rows), one.predict(rows))
    assert_allclose(table.predict_interval(rows), one.predict_interval(rows))
    assert_allclose(table.predict(X[14:]), one.predict_prior(rows))
    refits = [
        meta.make_regressor().fit(X[7:14].drop(i), np.delete(y[7:14], i - 7)).predict(X[i : i + 1])
        for i in range(7, 14)
    ]
    assert_allclose(one.loo_predictions_, np.ravel(refits), rtol=0.02)
    expected = np.mean((np.ravel(refits) - y[7:14]) ** 2)
    assert make_loo_scorer()(meta, X[7:14], y[7:14]) == pytest.approx(-expected)
    ends, draws = one.predict_interval(rows, noise=False), one.sample_y(rows, 20_000, noise=False)
    assert_allclose(ends.T, np.quantile(draws, [0.05, 0.95], axis=1), rtol=0.04)
    assert_allclose(table.predict_interval(rows, noise=False), ends)
    skopsed = skops.io.dumps(table)
    trusted = skops.io.get_untrusted_types(data=skopsed)
    assert not any("._" in name for name in trusted if name.startswith("sklearn_meta"))
    for loaded in (pickle.loads(pickle.dumps(table)), skops.io.loads(skopsed, trusted=trusted)):
        assert_array_equal(loaded.predict(X), table.predict(X))


@each_likelihood
def test_a_weight_repeats_a_row(likelihood):
    (X, y), weights = linked_table(likelihood, 20, size=6), np.arange(120) % 3
    rows, adapt = np.arange(120).repeat(weights), linked_learner(likelihood).make_regressor
    new, labels = linked_table(likelihood, 1, size=6, seed=1)
    weighted = adapt().fit(new, labels, weights[:6]).predict(X)
    assert_allclose(weighted, adapt().fit(new.iloc[rows[:6]], labels[rows[:6]]).predict(X), 1e-4)
    light = adapt().fit(new, labels, [1e-9, 1, 1, 1, 1, 1]).predict(X)
    assert_allclose(light, adapt().fit(new[1:], labels[1:]).predict(X), rtol=1e-3)
    mixed = learner(likelihood, shrinkage=0, varying=[], **LINEAR)
    repeated = mixed.fit(X.iloc[rows], y[rows]).coef_
    assert_allclose(mixed.fit(X, y, sample_weight=weights + 1e-9).coef_, repeated, rtol=1e-3)


@each_likelihood
@pytest.mark.simulation
def test_with_time_a_task_is_learned_from_its_first_rows(likelihood):
    def series(n_tasks, seed):
        random, week = np.random.default_rng(seed), np.arange(12)
        f = random.normal(size=(n_tasks, 1)) + random.normal(0, 0.3, (n_tasks, 12)).cumsum(axis=1)
        X = pd.DataFrame({"store": 1000 * seed + np.arange(n_tasks).repeat(12)})
        return X.assign(week=np.tile(week, n_tasks)), OBSERVE[likelihood](f.ravel(), random)

    meta, (X, y) = learner(likelihood, time="week").fit(*series(150, 0)), series(300, 1)
    asked, errors, is_covered = after_five_rows(meta, X, y)
    assert make_few_shot_scorer()(meta, X, y) == pytest.approx(-np.mean(errors**2))
    assert is_covered[X["week"][asked] == 11].mean() > 0.85
    assert "first 5 rows" in meta.calibrate(X, y).chorus_.calibration_claim
    with pytest.warns(UserWarning, match="No guarantee covers them"):
        meta.make_regressor().fit(X[:5], y[:5]).predict_interval(X[:1].assign(week=20))


@pytest.mark.filterwarnings("ignore:No past task had")
@each_likelihood
def test_gaps_dates_and_many_levels_are_learned_from(likelihood):
    (X, f), (X_new, f_new) = messy_table(80, 15), messy_table(80, 15, seed=1)
    y, y_new = (OBSERVE[likelihood](0.7 * each, np.random.default_rng(0)) for each in (f, f_new))
    model = TaskRegressor(learner(likelihood, time=None)).fit(X, y)
    asked, errors, is_covered = after_five_rows(model.meta_, X_new, y_new)
    predicted = y_new[asked] + errors
    link = special.logit if likelihood == "bernoulli" else np.log
    assert np.corrcoef(link(predicted), f_new[asked])[0, 1] > 0.65
    assert min(is_covered.mean(), coverage(model, X, y)) > 0.86
    assert model.meta_.feature_importances_[1] > 0.1


@pytest.mark.parametrize(
    ("likelihood", "bad", "advice"),
    [
        ("poisson", -1, "gaussian"),
        ("poisson", 2.5, "tweedie"),
        ("negative_binomial", 0.1, "tweedie"),
        ("lognormal", 0, "tweedie"),
        ("gamma", 0, "tweedie"),
        ("tweedie", -0.5, "gaussian"),
        ("bernoulli", 2, "categorical"),
    ],
)
def test_a_target_outside_the_support_is_named_with_a_likelihood_for_it(likelihood, bad, advice):
    X, y = linked_table(likelihood, 20, seed=1)
    X, y, meta = X[::-1], np.where(np.arange(300) == 17, bad, y), linked_learner(likelihood)
    with pytest.raises(ValueError, match=rf"row 17 \(task 1018\).*likelihood='{advice}'"):
        learner(likelihood).fit(X, y)
    assert learner(advice, robust=False, **LINEAR).fit(X, y).likelihood_ == advice
    with pytest.raises(ValueError, match=f"{bad}.* in row 2"):
        meta.make_regressor().fit(X[15:20], y[15:20])
    for attempt in (
        TaskRegressor(FrozenEstimator(meta)).fit,
        meta.score,
        copy.copy(meta).calibrate,
    ):
        with pytest.raises(ValueError, match=r"row 17 \(task 1018\)"):
            attempt(X, y)


@pytest.mark.filterwarnings(
    "ignore:Some columns or", "ignore:shrinkage=", "ignore:The fitted prior"
)
@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "negative_binomial"])
@pytest.mark.parametrize("case", ["all zero", "by task", "by column"])
def test_separated_targets_give_finite_and_sensible_answers(likelihood, form, case):
    X, _ = linked_table(likelihood, 20, size=8)
    y = {"all zero": 0 * X["store"], "by task": X["store"] % 2, "by column": 1 * (X["x0"] > 0)}[
        case
    ]
    model = TaskRegressor(learner(likelihood, **form)).fit(X, y)
    mean = model.predict(X)
    assert mean[y == 0].mean() < 0.3
    assert case == "all zero" or mean[y == 1].mean() > 0.7
    for labels in (np.zeros(5), np.ones(5)):
        regressor = model.meta_.make_regressor().fit(X[:5].add([0.1, 0.1, 0]), labels)
        assert np.isfinite(regressor.predict(X, return_std=True)).all()


def test_the_dispersion_is_learned_and_poisson_says_when_there_is_one():
    assert linked_learner("negative_binomial").dispersion_ == pytest.approx(0.5, rel=0.15)
    assert learner("negative_binomial").fit(*linked_table("poisson", 60)).dispersion_ < 0.03
    assert linked_learner("poisson").dispersion_ == 0
    gamma, tweedie = linked_learner("gamma"), linked_learner("tweedie")
    assert_allclose([gamma.dispersion_, tweedie.dispersion_], [0.5, 1], rtol=0.1)
    assert tweedie.power_ == pytest.approx(1.5, abs=0.03) and not hasattr(gamma, "power_")
    assert not any(hasattr(linked_learner("lognormal"), n) for n in ["dispersion_", "classes_"])
    with pytest.warns(UserWarning, match="Use likelihood='negative_binomial'"):
        learner("poisson").fit(*linked_table("negative_binomial", 60))


@pytest.mark.parametrize("likelihood", ["negative_binomial", "tweedie"])
def test_totals_are_right_though_the_tasks_levels_are_not_gaussian(likelihood):
    X = pd.DataFrame({"store": np.arange(2000) // 10})
    y = OBSERVE[likelihood](np.where(X["store"] % 3, 1.5, -2.0), np.random.default_rng(0))
    meta = learner(likelihood, robust=False).fit(X, y)
    first = X.index % 10 < 5
    models = (TaskRegressor(FrozenEstimator(meta)).fit(X[k], y[k]) for k in (first, ~first))
    totals = meta.chorus_.prior_mean(X).sum(), sum(each.predict(X[first]).sum() for each in models)
    assert_allclose(totals, y.sum(), rtol=0.02)


@pytest.mark.parametrize("likelihood", ["gamma", "tweedie"])
def test_amounts_have_no_natural_unit_and_a_typo_is_left_out(likelihood):
    X, y = linked_table(likelihood, 30)
    plain, huge = (TaskRegressor(learner(likelihood, **LINEAR)).fit(X, k * y) for k in (1, 1e9))
    assert_allclose(huge.predict_interval(X[:9]), 1e9 * plain.predict_interval(X[:9]), rtol=1e-3)
    with pytest.warns(UserWarning, match="far off: .* in row 7 "):
        typed = TaskRegressor(plain.meta).fit(X, np.where(X.index == 7, 1e9, y))
    assert_allclose(typed.predict(X[15:]), plain.predict(X[15:]), rtol=0.1)


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial"])
def test_huge_counts_lose_no_accuracy(likelihood):
    X, y = linked_table("lognormal", 40)
    rates = 1e9 * np.exp(X["store"] % 7 / 3 + X["x0"] / 2)
    y = np.random.default_rng(0).poisson(rates)
    model = TaskRegressor(learner(likelihood, **LINEAR)).fit(X, y)
    assert_allclose(model.predict(X), rates, rtol=0.01)


def test_lognormal_is_the_gaussian_model_of_the_logarithms():
    (X, y), form = linked_table("lognormal", 30), LINEAR | {"shrinkage": 0}
    own, logs = (
        learner("lognormal", **form).fit(X, y),
        learner("gaussian", **form).fit(X, np.log(y)),
    )
    assert_allclose([*own.coef_, own.noise_variance_], [*logs.coef_, logs.noise_variance_])
    assert own.log_marginal_likelihood_ == pytest.approx(
        logs.log_marginal_likelihood_ - np.log(y).sum()
    )
    own, logs = (
        own.make_regressor().fit(X[:5], y[:5]),
        logs.make_regressor().fit(X[:5], np.log(y[:5])),
    )
    mean, std = logs.predict(X, return_std=True)
    assert_allclose(own.predict(X), np.exp(mean + std**2 / 2))
    assert_allclose(own.predict_interval(X), np.exp(logs.predict_interval(X)))


@pytest.mark.filterwarnings("ignore:Expected labels like the others")
@pytest.mark.parametrize(
    ("heuristic", "form", "tails", "power"),
    [("clipped columns", {}, (0.7, 1.2), 2), ("truncation", LINEAR, (1.5, 1.5), 0.7)],
)
def test_a_long_tailed_column_does_not_make_counts_explode(heuristic, form, tails, power):
    def table(seed):
        random, store = np.random.default_rng(seed), np.arange(1500) // 15
        x = random.lognormal(0, tails[seed], 1500)
        f = random.normal(size=100)[store] + random.normal(power, 0.4, 100)[store] * np.log1p(x)
        return pd.DataFrame({"store": store + 1000 * seed, "x": x}), random.poisson(np.exp(f))

    losses = []
    for name in (heuristic, None):
        with without(name):
            meta = learner("negative_binomial", **form).fit(*table(0))
            losses.append(loss("poisson", meta, *table(1)))
    assert losses[0] > 2 * losses[1]


@pytest.mark.filterwarnings("ignore:Expected labels like the others")
def test_calibration_repairs_even_a_hopeless_likelihood():
    X, random = linked_table("poisson", 60)[0], np.random.default_rng(0)
    y = random.poisson(random.gamma(2, 2500, len(X)))
    meta = learner("poisson", **LINEAR).fit(X[:300], y[:300]).calibrate(X[300:600], y[300:600])
    assert after_five_rows(meta, X[600:], y[600:])[2].mean() > 0.85


def test_unknown_settings_are_refused():
    with pytest.raises(ValueError, match=r"likelihood must be one of .*'poisson'.*got 'beta'"):
        learner("beta").fit(*linked_table("bernoulli", 5))
    with pytest.raises(TypeError, match="robust must be True or False"):
        learner("bernoulli", robust="no").fit(*linked_table("bernoulli", 5))
