"""The absolute error and the share of misses."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV
from support import RANGE, make_tasks, series_table, timed

from sklearn_meta import MetaRidge, MetaRidgeCV, PerTaskLearner, bounds, certify
from sklearn_meta.displays import CertificateDisplay
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV

ABSOLUTE, MISS = {"loss": "absolute"}, {"loss": "miss", "tolerance": 1.5}
CASES = [(ABSOLUTE, np.abs, 60), (MISS, lambda errors: abs(errors) > 1.5, 1)]


@pytest.mark.parametrize(("settings", "loss", "largest"), CASES)
def test_certificates_and_scorers_equal_a_loop_over_the_tasks(settings, loss, largest):
    meta, (X, y), own, other = timed("linear"), series_table(30, seed=1), [], []
    for rows in X.groupby("store").indices.values():
        first, later = rows[:5], rows[5:]
        fitted = meta.make_regressor().fit(X.iloc[first], y[first])
        own.append(loss(fitted.predict(X.iloc[later]) - y[later]).mean())
        other.append(loss(y[first].mean() - y[later]).mean())
    found = certify(meta, X, y, **settings)
    assert found.bound == pytest.approx(bounds.mean_upper_bound(own, loss_range=largest))
    assert (found.loss, found.tolerance) == (settings["loss"], settings.get("tolerance"))
    assert make_bound_scorer(**settings)(meta, X, y) == -found.bound
    assert make_few_shot_scorer(**settings)(meta, X, y) == pytest.approx(-np.mean(own))
    paired = certify(meta, X, y, baseline=DummyRegressor(), **settings).bound
    gaps = np.subtract(own, other)
    assert paired == pytest.approx(bounds.paired_upper_bound(gaps, loss_range=largest))
    one_task = certify(meta, X, y, method="conformal", delta=0.1, **settings)
    assert one_task.bound == pytest.approx(sorted(own)[27])


@pytest.mark.parametrize("limits", [None, (-30, None)])
def test_misses_need_no_range_and_the_other_losses_point_to_them(past, unseen, limits):
    meta = MetaRidge(target_range=limits).fit(past)
    found = certify(meta, unseen, **MISS)
    stated = float(found.claim.split("is at most ")[1].split("%")[0])
    assert 100 * found.bound <= stated < 100 * found.bound + 0.1
    assert "share of predictions off by more than 1.5" in found.claim and not found.vacuous
    for loss in ["squared", "absolute"]:
        with pytest.raises(ValueError, match=rf"{loss} error needs the range.*loss='miss'"):
            certify(meta, unseen, loss=loss)


def test_an_error_of_just_the_tolerance_is_no_miss(unseen):
    meta = PerTaskLearner(DummyRegressor(strategy="constant", constant=0))
    tasks = [(X, np.full(len(X), 2.0)) for X, _ in unseen]
    assert certify(meta, tasks, loss="miss", tolerance=2).estimate == 0
    found = certify(meta, tasks, loss="miss", tolerance=1.99)
    assert found.estimate == 1 and found.vacuous and "within" not in found.claim


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "miss"}, "needs a tolerance"),
        ({"tolerance": 1}, "belongs to loss='miss'"),
        ({"loss": "miss", "tolerance": -1}, "tolerance must lie"),
        ({"loss": "miss", "tolerance": np.nan}, "tolerance must lie"),
    ],
)
def test_a_tolerance_goes_with_misses(unseen, settings, message):
    for call in [make_bound_scorer, make_few_shot_scorer, lambda **k: certify(None, unseen, **k)]:
        with pytest.raises(ValueError, match=message):
            call(**settings)


@pytest.mark.parametrize("make_scorer", [make_bound_scorer, make_few_shot_scorer])
@pytest.mark.parametrize("settings", [ABSOLUTE, MISS])
def test_the_shared_search_equals_a_grid_search(unseen, make_scorer, settings):
    scoring = pickle.loads(pickle.dumps(make_scorer(**settings)))
    grid = {"mus": [0.1, 0.9], "lams": [0.01, 1], "prototype_lams": [0.1]}
    fast = MetaRidgeCV(**grid, scoring=scoring, target_range=RANGE).fit(unseen)
    grid = {name[:-1]: values for name, values in grid.items()}
    slow = GridSearchCV(MetaRidge(target_range=RANGE), grid, scoring=scoring, cv=3).fit(unseen)
    assert_allclose(fast.cv_results_["mean_test_score"], slow.cv_results_["mean_test_score"])


def test_the_sieve_certifies_misses_in_one_call_and_the_display_names_them():
    sieve = SieveSearchCV(MetaRidge(), {}, bound=make_bound_scorer(**MISS)).fit(make_tasks(60, 10))
    assert sieve.certificate_.n_tasks == 30 and sieve.certificate_.bound < 0.3
    ax = CertificateDisplay([sieve.certificate_]).plot(Figure().subplots()).ax_
    assert ax.get_ylabel() == "Share of predictions off by more than 1.5"


@pytest.mark.parametrize(
    ("settings", "largest"),
    [
        ({"loss": "miss"}, 1),
        (MISS, 1),
        (ABSOLUTE | {"target_range": (2, 12)}, 10),
        (ABSOLUTE | {"loss_range": 10}, 10),
        ({"target_range": (2, 12)}, 100),
    ],
)
def test_plans_take_their_range_from_the_loss(settings, largest):
    for plan, given in [
        (bounds.held_out_tasks_needed, {"mean": 0.1, "std": 0.15}),
        (bounds.paired_tasks_needed, {"std": 0.15}),
    ]:
        assert plan(0.05, **given, **settings) == plan(0.05, **given, loss_range=largest)


def test_a_plan_with_no_spread_takes_the_largest_and_refuses_what_is_unclear():
    plan = bounds.held_out_tasks_needed
    assert plan(0.05, mean=0.1, loss="miss") == plan(0.05, mean=0.1, std=0.3)
    with pytest.raises(ValueError, match="needs the range"):
        plan(0.05, mean=0.1, loss="absolute")
    with pytest.raises(ValueError, match="largest miss loss is 1"):
        plan(0.05, mean=0.1, loss="miss", loss_range=100)
