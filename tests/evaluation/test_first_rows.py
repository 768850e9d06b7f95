"""Everything that draws labelled rows, asked for a task's first ones."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from support import (
    RANGE,
    after_five_rows,
    each_learner,
    in_unit_ball,
    learner,
    make_tasks,
    series_table,
    timed,
)

from sklearn_meta import MetaRidge, PerTaskLearner, TaskRegressor, certify, certify_by_stability
from sklearn_meta.displays import FewShotCurveDisplay
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold, compare

X, Y = series_table(30, seed=1)
X, Y = X[X["week"] < 20], Y[X["week"] < 20]  # No later than the past tasks.
ORDER = np.random.default_rng(0).permutation(len(Y))
SHUFFLED = X.iloc[ORDER], Y[ORDER]
SETTINGS = {"task": "store", "time": "week", "target_range": RANGE}
FIRST = "the first 5 rows in time"


def mean_over_tasks(errors, asked):
    return X[asked].assign(loss=errors**2).groupby("store")["loss"].mean().mean()


@each_learner
def test_scores_and_certificates_are_those_of_fitting_the_first_rows(name):
    meta = timed(name)
    asked, errors, _ = after_five_rows(meta, X, Y)
    expected = pytest.approx(mean_over_tasks(errors, asked))
    assert -meta.score(*SHUFFLED) == expected
    assert -make_few_shot_scorer()(meta, *SHUFFLED) == expected
    certificate = certify(meta, *SHUFFLED)
    assert certificate.estimate == expected
    assert -make_bound_scorer()(meta, *SHUFFLED) == certificate.bound
    assert FIRST in certificate.claim
    assert "Nothing is claimed of later times" in str(certificate)


def test_random_rows_can_still_be_asked_for_and_are_easier():
    first, random = (certify(timed("bayesian"), X, Y, support=each) for each in ("first", "random"))
    assert "5 random rows" in random.claim
    assert random.estimate < 0.6 * first.estimate


def test_a_plain_regressor_gets_the_first_rows():
    meta = PerTaskLearner(DummyRegressor(), **SETTINGS).fit(X, Y)
    table = X.assign(y=Y)
    asked, means = table.groupby("store").cumcount() >= 5, table.groupby("store").head(5)
    errors = Y - X["store"].map(means.groupby("store")["y"].mean())
    assert -make_few_shot_scorer()(meta, *SHUFFLED) == pytest.approx(
        mean_over_tasks(errors[asked], asked)
    )


def test_ties_are_broken_at_random_whatever_the_order_of_the_table():
    rows, y = np.c_[np.repeat([0, 1], [2, 8])], np.arange(10.0)
    tasks = [(rows, y + 100 * shift) for shift in range(40)]
    meta, scorer = PerTaskLearner(DummyRegressor(), time=0), make_few_shot_scorer(3, n_draws=8)
    score = scorer(meta.fit(tasks), tasks)
    each = [np.mean((np.setdiff1d(y[2:], third) - (1 + third) / 3) ** 2) for third in y[2:]]
    assert -score == pytest.approx(np.mean(each), rel=0.05)
    assert scorer(meta, [(rows[::-1], y[::-1]) for rows, y in tasks]) == pytest.approx(score)


@pytest.mark.parametrize(
    "ask",
    [
        lambda meta, **first: certify(meta, X, Y, **first),
        lambda meta, **first: make_few_shot_scorer(**first)(meta, X, Y),
        lambda meta, **first: make_bound_scorer(**first)(meta, X, Y),
        lambda meta, **first: meta.calibrate(X, Y, **first),
        lambda meta, **first: compare(meta, X, Y, **first),
        lambda meta, **first: learner("cv", task="store", **first).fit(X, Y),
        lambda meta, **first: SieveSearchCV(meta, {"mu": [0]}, bound="kl", **first).fit(X, Y),
    ],
)
def test_first_rows_need_a_time_and_support_a_known_name(ask):
    meta = MetaRidge(**SETTINGS | {"time": None}).fit(*series_table(10))
    with pytest.raises(ValueError, match=r"support='first' needs .* but time is None"):
        ask(meta, support="first")
    with pytest.raises(ValueError, match=r"support must be .*'last'"):
        ask(meta, support="last")


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="cannot be combined with learning from all but one"):
        make_few_shot_scorer(None, support="first")
    search = learner("cv", **SETTINGS, support="first")
    with pytest.raises(ValueError, match="set support in one place"):
        search.set_params(scoring=make_few_shot_scorer(support="random")).fit(X, Y)
    with pytest.raises(ValueError, match="draws its own rows"):
        search.set_params(scoring=lambda *_: 0.0).fit(X, Y)


def test_a_stability_bound_refuses_first_rows():
    tasks = in_unit_ball(make_tasks(20, 6))
    meta = MetaRidge(scaling="fixed", target_range=(0, 1), time=0).fit(tasks)
    with pytest.raises(ValueError, match="proved for independent random rows"):
        certify_by_stability(meta, tasks, min_task_size=6)
    untimed = clone(meta).set_params(time=None)
    bound = make_bound_scorer(method="stability", min_task_size=6)
    with pytest.raises(ValueError, match="proved for independent random rows"):
        SieveSearchCV(untimed, {"mu": [0.5]}, bound=bound, support="first").fit(tasks)
    found = certify_by_stability(meta, tasks, min_task_size=6, support="random")
    assert found.bound == certify_by_stability(untimed.fit(tasks), tasks, min_task_size=6).bound


@pytest.mark.parametrize("support", ["auto", "random"])
def test_the_quick_search_equals_a_grid_search(support):
    cv, grid = TaskKFold(3, task="store"), {"mu": [0.2, 0.8], "lam": [0.01, 1]}
    quick = learner("cv", **SETTINGS, support=support, cv=TaskKFold(3)).fit(*SHUFFLED)
    scorer = make_few_shot_scorer(3, support=support)
    slow = GridSearchCV(MetaRidge(**SETTINGS), grid, scoring=scorer, cv=cv, error_score="raise")
    assert quick.best_score_ == pytest.approx(slow.fit(X, Y).best_score_)


def test_the_sieve_certifies_first_rows_wherever_time_is_named():
    own = SieveSearchCV(MetaRidge(**SETTINGS), {"mu": [0, 0.5]}, bound="kl")
    plain = SieveSearchCV(Ridge(), {"alpha": [1, 9]}, bound="kl", **SETTINGS)
    for sieve in (own, plain):
        assert FIRST in sieve.fit(X, Y).certificate_.claim
        assert FIRST in certify(sieve, *series_table(9, seed=2)).claim
        assert "random rows" in sieve.set_params(support="random").fit(X, Y).certificate_.claim


def test_a_comparison_of_first_rows_adds_the_last_value():
    found = compare(MetaRidge(**SETTINGS), *SHUFFLED)
    table = X.assign(y=Y)
    asked, last = table.groupby("store").cumcount() >= 5, table.groupby("store").nth(4)
    errors = Y - X["store"].map(last.set_index("store")["y"])
    assert found.mse["last value"] == pytest.approx(mean_over_tasks(errors[asked], asked))
    assert str(found).startswith("5 first rows")
    assert "last value" not in compare(MetaRidge(**SETTINGS), X, Y, support="random").mse


def test_all_compared_learners_get_the_same_rows_whichever_names_the_time():
    untimed, expected = MetaRidge(task="store"), compare(MetaRidge(**SETTINGS), X, Y).mse
    search = GridSearchCV(MetaRidge(task="store", time="week"), {"mu": [0.5]}, cv=2)
    for found in [compare(untimed, X, Y, time="week"), compare([untimed, search], X, Y)]:
        assert found.mse["MetaRidge"] == pytest.approx(expected["MetaRidge"])


def test_learners_that_name_different_times_need_to_be_told_which():
    learners = {time: MetaRidge(task="store", time=time) for time in ("week", "x")}
    with pytest.raises(ValueError, match=r"one time column, got \['week', 'x'\]. Pass time="):
        compare(learners, X, Y)
    assert "first rows" in repr(compare(learners, X, Y, time="week"))


def test_a_curve_says_that_its_rows_are_first_ones():
    display = FewShotCurveDisplay.from_estimator(MetaRidge(**SETTINGS), X, Y, n_shots=[0, 1, 3])
    assert display.ax_.get_xlabel() == "First rows from the new task"
    assert display.ax_.lines[-1].get_label().startswith("last value")
    assert np.isfinite(display.curve.mse["last value"]).all()


@pytest.mark.parametrize("name", ["linear", "bayesian"])
def test_intervals_calibrated_on_first_rows_cover_the_later_ones(name):
    meta = copy.copy(timed(name)).calibrate(*series_table(400, seed=2))
    assert f"{FIRST} of a new task, an interval covers a random later" in (
        meta.chorus_.calibration_claim
    )
    new, y = series_table(400, 11, seed=3)
    assert after_five_rows(meta, new, y)[2].mean() == pytest.approx(0.9, abs=0.03)


def test_intervals_calibrated_on_random_rows_say_so():
    meta = copy.copy(timed("linear")).calibrate(X, Y, support="random")
    assert "5 random rows" in meta.chorus_.calibration_claim


@pytest.mark.parametrize(
    ("week", "message"),
    [(99, "1 of these rows lie after 2., .*No guarantee"), (-9, "come before a labelled one")],
)
def test_calibrated_intervals_warn_at_times_that_they_do_not_cover(week, message):
    meta = copy.copy(timed("bayesian")).calibrate(X, Y)
    asked = X[5:7].assign(week=[19, week])
    for model in [meta.make_regressor(), TaskRegressor(FrozenEstimator(meta))]:
        model.fit(X[:5].assign(store=-1), Y[:5])
        with pytest.warns(UserWarning, match=message):
            model.predict_interval(asked.assign(store=-1))
        own = model.predict_interval(asked.assign(store=-1), conformal=False)
        assert_allclose(own.mean(axis=1), model.predict(asked.assign(store=-1)), atol=1)


@pytest.mark.parametrize("name", ["linear", "mixed"])
def test_a_learner_that_cannot_widen_its_intervals_says_so(name):
    regressor, late = timed(name).make_regressor().fit(X[:5], Y[:5]), X[5:7].assign(week=99)
    assert np.isfinite(regressor.predict(late)).all()
    with pytest.warns(UserWarning, match="takes the past pattern to go on"):
        regressor.predict(late, return_std=True)
