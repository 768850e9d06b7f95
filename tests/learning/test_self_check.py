"""The default learner beside plain models, on tables unlike the benchmarks'."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from support import LINEAR, after_five_rows, linked_table, slope_learner, slope_tasks

from benchmarks.shapes import cell, misses
from sklearn_meta import BayesianMetaRidge, TaskRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Expected labels like the others")


def table(n_tasks, size, n_columns, random, first=0):
    """Return standard normal columns, and a standard normal level for each row's task."""
    X = pd.DataFrame(random.normal(size=(n_tasks * size, n_columns))).add_prefix("x")
    ids = np.arange(n_tasks).repeat(size)
    return X.assign(store=first + ids), random.normal(size=n_tasks)[ids]


def fitted(X, y, **params):
    return TaskRegressor(BayesianMetaRidge(task="store", **params)).fit(X, y)


def sometimes(chance, random, X):
    return random.random(len(X)) < chance


def exponential(X, level, random):
    return 100 * np.exp(level / 2) * random.exponential(size=len(X))


SKEWED = {
    "mostly zero": lambda X, level, r: r.gamma(3, 30, len(X)) * sometimes(0.1, r, X),
    "rare events": lambda X, level, r: 1.0 * sometimes(0.03 * np.exp(level / 2), r, X),
    "lognormal": lambda X, level, r: r.lognormal(level / 2 + X["x0"] / 2),
    "spikes": lambda X, level, r: r.normal(20 + 3 * level) * (1 + 5 * sometimes(0.03, r, X)),
}


@pytest.mark.parametrize("kind", SKEWED)
@pytest.mark.parametrize("robust", [True, pytest.param(False, marks=pytest.mark.simulation)])
def test_predictions_of_a_skewed_target_add_up_to_its_total(kind, robust):
    X, level = table(300, 8, 1, random := np.random.default_rng(0))
    model = fitted(X, y := SKEWED[kind](X, level, random), robust=robust)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.03)
    assert model.predict(X.assign(store=-1)).sum() == pytest.approx(y.sum(), rel=0.03)
    assert len(model.meta_.discounted_rows_) == 0


def test_rare_events_in_long_tasks_add_up_too():
    X, level = table(60, 40, 1, random := np.random.default_rng(0))
    y = SKEWED["rare events"](X, level, random)
    # The total of 79 events has a standard error of 11%.
    assert fitted(X, y).predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


def test_unknown_tasks_add_up_where_large_tasks_have_steep_slopes():
    X, level = table(150, 9, 1, random := np.random.default_rng(0))
    X["x0"] = level + X["x0"] / 3
    y = random.poisson(10 * np.exp(level + X["x0"] / 2))
    assert fitted(X, y).predict(X.assign(store=-1)).sum() == pytest.approx(y.sum(), rel=0.03)


@pytest.mark.parametrize("tiny", [0, 0.2])
def test_lognormal_totals_hold_for_amounts_that_are_not_lognormal(tiny):
    ratios = []
    for random in map(np.random.default_rng, range(4)):
        X, level = table(300, 8, 1, random)
        y = np.where(sometimes(tiny, random, X), 0.01, exponential(X, level, random))
        ratios.append(fitted(X, y, likelihood="lognormal").predict(X).sum() / y.sum())
    # One table's ratio has a standard deviation of about 2.5%, and the mean of four has half that.
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("shape", "noise"),
    [
        ((1, 30, 3), "gaussian"),
        ((10, 5, 3), "gaussian"),
        ((8, 8, 60), "gaussian"),
        ((10, 5, 500), "gaussian"),
        ((10, 5, 0), "mostly zero"),
        ((300, 8, 1), "skewed"),
        ((30, 10, 10), "heavy-tailed"),
        ((300, 8, 1), "proportional"),
    ],
    ids=str,
)
def test_a_corner_of_the_sweep(shape, noise):
    assert misses(cell(shape, noise, most_draws=4)) == []


def test_a_tiny_or_wide_table_finds_its_noise_and_keeps_its_labels():
    for shape in [(10, 5, 3), (8, 8, 60)]:
        X, level = table(*shape, random := np.random.default_rng(0))
        model = fitted(X, random.normal(level + X["x0"]))
        assert 0.3 < model.meta_.noise_variance_ < 3
        assert len(model.discounted_rows_) == 0


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["sizes", "noise"])
def test_each_fifth_of_the_tasks_is_covered(kind):
    X, level = table(300, 40, 1, random := np.random.default_rng(0))
    key, noise = random.normal(size=300).repeat(40), random.normal(size=len(X))
    y = level + X["x0"] + np.exp(key / 2) * noise
    if kind == "sizes":
        y = np.exp(3 + 1.5 * key) * (1 + X["x0"] / 10 + noise / 10)
    is_past = X.index % 40 < 20
    low, high = fitted(X[is_past], y[is_past]).predict_interval(X[~is_past]).T
    by_fifth = y[~is_past].between(low, high).groupby(pd.qcut(key, 5, labels=False)[~is_past])
    assert by_fifth.mean().min() > 0.85


def test_predictions_change_smoothly_as_a_label_becomes_an_outlier():
    (X, y), moves = slope_tasks(1, seed=1), np.arange(0, 20, 0.01)
    known = pd.concat([X[:5]] * len(moves)).assign(store=np.arange(len(moves)).repeat(5))
    labels = y[:5] + np.outer(moves, np.eye(5)[0])
    model = TaskRegressor(FrozenEstimator(slope_learner())).fit(known, labels.ravel())
    predicted = model.predict(known[::5])
    assert predicted.max() > predicted[-1] + 1
    assert np.abs(np.diff(predicted)).max() < 0.06 * y.std()


def test_a_wrong_count_under_a_polynomial_kernel_stays_near_the_others():
    X, y = linked_table("poisson", 30)
    meta = BayesianMetaRidge(task="store", likelihood="poisson", kernel="poly").fit(X, y)
    assert meta.make_regressor().fit(X[:5], np.r_[1e6, y[1:5]]).predict(X).max() < 2 * y.max()


def test_the_summary_reports_the_errors_that_new_tasks_will_have():
    (check,) = (each for each in slope_learner()._explanation.checks if each.n_shots == 5)
    _, errors, is_covered = after_five_rows(slope_learner(), *slope_tasks(400, seed=1))
    assert check.error == pytest.approx(np.mean(errors**2) ** 0.5, rel=0.1)
    assert check.coverage == pytest.approx(is_covered.mean(), abs=0.03)
    assert f"RMSE {check.error:.4g} (plain model" in str(slope_learner().summary())


def test_the_plain_model_leads_unless_the_folds_show_curves():
    X, level = table(100, 15, 2, random := np.random.default_rng(0))
    noise, few = random.normal(size=len(X)) / 3, X.index < 60
    curved = level + np.sin(3 * X["x0"]) + noise
    weights = [
        BayesianMetaRidge(task="store").fit(*data)._explanation.checks[0].plain_weight
        for data in [(X, curved), (X[few], (level + X["x0"] + noise)[few])]
    ]
    assert weights[0] < 0.1 and weights[1] > 0.5


def test_many_rows_rule_out_a_plain_model_that_the_blend_kept(monkeypatch):
    shares = np.array([0.05, 0, 0.95])
    monkeypatch.setattr("sklearn_meta._learning.evidence.check._shares", lambda *_: shares)
    X, level = table(60, 20, 1, random := np.random.default_rng(0))
    meta = BayesianMetaRidge(task="store").fit(X, random.normal(level + np.cos(2 * X["x0"]), 0.1))
    truth = np.cos(2 * (X := table(1, 100, 1, random, first=99)[0].clip(-2, 2))["x0"])
    regressor = meta.make_regressor().fit(X, random.normal(truth, 0.1))
    assert np.std(regressor.predict(X) - truth) < 0.025


def test_the_mixed_model_is_not_checked():
    meta = BayesianMetaRidge(task="store", shrinkage=0, **LINEAR).fit(*slope_tasks(30))
    assert "Held out" not in str(meta.summary())
