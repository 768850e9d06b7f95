import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    StandardScaler,
    minmax_scale,
    scale,
)
from support import RANGE, each_learner, in_unit_ball, learner, long_table, make_tasks, stack

from sklearn_meta import MetaRidge, PerTaskLearner, bounds, certify, certify_by_stability
from sklearn_meta.datasets import load_chem97
from sklearn_meta.displays import CertificateDisplay
from sklearn_meta.metrics import VCScorer, make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, compare


@pytest.fixture
def meta(past):
    return MetaRidge(target_range=RANGE).fit(past)


def loo_errors(learner, tasks):
    regressor = learner.make_regressor()
    return np.array([np.mean((regressor.fit(X, y).loo_predictions_ - y) ** 2) for X, y in tasks])


@pytest.mark.parametrize("method", ["betting", "hoeffding", "kl", "bernstein"])
def test_the_bound_is_the_formula_on_one_loss_for_each_task(meta, unseen, method):
    errors = loo_errors(meta, unseen)
    certificate = certify(meta, unseen, n_shots=None, method=method, delta=0.01)
    expected = bounds.mean_upper_bound(errors, delta=0.01, method=method, loss_range=3600)
    assert (certificate.bound, certificate.estimate) == pytest.approx((expected, errors.mean()))
    assert sum(certificate.terms.values()) == pytest.approx(expected)
    scorer = make_bound_scorer(method=method, n_shots=None, delta=0.05, n_candidates=5)
    assert scorer(meta, unseen) == pytest.approx(-expected)


@each_learner
def test_every_learner_is_certified_from_any_form_of_tasks(past, unseen, name):
    meta = learner(name, target_range=RANGE).fit(past)
    X, y, ids = stack(unseen)
    certificate = certify(meta, unseen)
    assert certificate.estimate == pytest.approx(-meta.score(unseen))
    assert certify(FrozenEstimator(meta), X, y, groups=ids).bound == pytest.approx(
        certificate.bound
    )


def test_the_claim_names_what_was_left_out(meta, unseen):
    certificate = certify(meta, unseen + make_tasks(4, 5, seed=8))
    assert (certificate.n_tasks, certificate.loss, certificate.delta) == (30, "squared", 0.05)
    text = " ".join(str(certificate).split())
    for words in [
        "at least 95%",
        "5 random rows",
        "more than 5 rows; 4 with no row",
        "[-30.0, 30.0]",
    ]:
        assert words in text
    assert float(text.split("at most ")[1].split()[0]) ** 2 >= certificate.bound
    assert float(text.split("mean squared error of ")[1].split(")")[0]) >= certificate.bound
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.bound = 0


def test_a_vacuous_bound_says_so_and_is_not_capped(meta, unseen):
    certificate = certify(meta, unseen[:2], method="bernstein")
    assert certificate.vacuous and certificate.bound > 3600 and "vacuous" in str(certificate)


def test_the_paired_bound_is_the_formula_on_the_differences(past, meta, unseen):
    plain = MetaRidge(mu=0, lam=50, target_range=RANGE).fit(past)
    differences = loo_errors(meta, unseen) - loo_errors(plain, unseen)
    certificate = certify(meta, unseen, n_shots=None, baseline=plain)
    assert certificate.bound == pytest.approx(
        bounds.paired_upper_bound(differences, loss_range=3600)
    )
    assert certificate.estimate < 0 < certificate.bound and "no gain" in certificate.claim


def test_a_plain_baseline_meets_the_same_draws_and_is_clipped(meta, unseen):
    assert certify(meta, unseen, baseline=meta.make_regressor()).estimate == pytest.approx(
        0, abs=1e-12
    )
    wild, edge = (DummyRegressor(strategy="constant", constant=c) for c in (1e9, 30))
    assert certify(meta, unseen, baseline=wild).bound == certify(meta, unseen, baseline=edge).bound


def test_the_conformal_bound_is_an_order_statistic(past, unseen):
    meta = MetaRidge().fit(past)
    certificate = certify(meta, unseen, n_shots=None, method="conformal", delta=0.1)
    assert certificate.bound == pytest.approx(
        np.sort(loo_errors(meta, unseen))[27]
    )  # ceil(.9 * 31)
    assert "one new task" in certificate.claim and not certificate.vacuous
    with pytest.raises(ValueError, match="at least 9 tasks, got 8"):
        certify(meta, unseen[:8], method="conformal", delta=0.1)


def test_a_learner_from_elsewhere_is_certified_with_a_caveat(unseen):
    class Foreign:
        target_range = RANGE

        def make_regressor(self):
            return Ridge()

    foreign, ours = (
        certify(Foreign(), unseen),
        certify(PerTaskLearner(Ridge(), target_range=RANGE), unseen),
    )
    assert foreign.bound == ours.bound
    assert "no record" in str(foreign) and "no record" not in str(ours)


def test_seen_tasks_are_refused_by_content_whatever_their_order_and_form(past, meta, unseen):
    X, y = past[4]
    for tasks in [past, [*unseen, (X[::-1], y[::-1])], [(X.tolist(), y.tolist())]]:
        with pytest.raises(ValueError, match="already seen the rows"):
            certify(meta, tasks)
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, unseen, baseline=MetaRidge().fit(unseen))
    with pytest.raises(ValueError, match="already seen"):
        certify(GridSearchCV(meta, {"mu": [0, 1]}).fit(unseen), unseen[:5])


@pytest.mark.parametrize("as_type", [int, float, str])
def test_seen_tasks_are_refused_by_id(past, unseen, as_type):
    meta, (X, y, ids) = MetaRidge(target_range=RANGE).fit(*stack(past)), stack(unseen, 19)
    with pytest.raises(ValueError, match="1 of these 30 ids"):
        certify(meta, X, y, groups=ids.astype(as_type))


def test_small_discrete_tasks_may_match_by_chance_but_not_wholesale():
    random = np.random.default_rng(0)
    tasks = [(random.integers(5, size=(3, 1)), random.integers(5, size=3)) for _ in range(600)]
    rows = [sorted(zip(X[:, 0], y, strict=True)) for X, y in tasks]
    assert sum(task in rows[:300] for task in rows[300:]) > 10
    meta = MetaRidge(target_range=(0, 4)).fit(tasks[:300])
    assert certify(meta, tasks[300:], n_shots=2).n_tasks == 300
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, tasks[200:], n_shots=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delta": 1}, "delta"),
        ({"method": "best"}, "method"),
        ({"loss": "huber"}, "loss"),
        ({"n_draws": 0}, "n_draws"),
        ({"per_class": True}, "per_class.*loss"),
        ({"method": "conformal", "baseline": Ridge()}, "conformal.*baseline"),
        ({"baseline": "ridge"}, "learner or a regressor"),
        ({"baseline": make_pipeline(MetaRidge())}, "preprocessor"),
        ({"baseline": Ridge(), "n_shots": 0}, "needs labelled rows"),
    ],
)
def test_bad_arguments_are_refused(meta, unseen, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        certify(meta, unseen, **settings)


def test_failed_conditions_are_refused(past, meta, unseen):
    with pytest.raises(NotFittedError):
        certify(MetaRidge(), unseen)
    with pytest.raises(ValueError, match="target_range is None"):
        certify(MetaRidge().fit(past), unseen)
    with pytest.raises(ValueError, match=r"target_range.*task 30"):
        certify(meta, [*unseen, (unseen[0][0], unseen[0][1] + 100)])
    with pytest.raises(ValueError, match="method='stability'"):
        make_bound_scorer(min_task_size=5)


def test_chem97_is_certified_within_a_tenth_and_beats_ridge():
    chem97 = load_chem97()
    order = np.random.default_rng(0).permutation(len(chem97.tasks))
    past, new = ([chem97.tasks[i] for i in half] for half in np.split(order, 2))
    meta = learner("mixed", target_range=chem97.target_range).fit(past)
    certificate = certify(meta, new)
    assert certificate.bound <= 1.1 * certificate.estimate
    gain = certify(meta, new, n_draws=1, baseline=RidgeCV(np.logspace(-2, 4, 13)))
    assert gain.bound < 0 and "below the baseline's" in gain.claim


@pytest.fixture
def ball():
    return in_unit_ball(make_tasks(30, 15))


def fixed(**settings):
    return MetaRidge(**{"scaling": "fixed", "mu": 0.3, "lam": 0.2} | settings)


@pytest.mark.parametrize(
    ("form", "sizes"), [("tight", (9, 20)), ("tight", 15), ("repaired", 15), ("printed", 15)]
)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_stability_bound_is_the_formula_on_raw_training_errors(form, sizes, kernel):
    tasks = in_unit_ball(make_tasks(30, sizes))
    regressor = fixed(kernel=kernel).fit(tasks).make_regressor()
    errors = [np.mean((regressor.fit(X, y).predict(X) - y) ** 2) for X, y in tasks]
    settings = {"min_task_size": 9, "delta": 0.02, "form": form}
    expected = bounds.cp_transfer_bound(
        errors, [len(y) for _, y in tasks], lam=0.2, mu=0.3, **settings
    )

    tasks = [(X, 10 * y - 5) for X, y in tasks]
    meta = fixed(kernel=kernel, target_range=(-5, 5)).fit(tasks)
    certificate = certify_by_stability(meta, tasks[::-1], **settings)
    assert_allclose(
        [certificate.bound, certificate.estimate], [100 * expected, 100 * np.mean(errors)]
    )
    assert certificate.vacuous == (expected >= 1)
    assert make_bound_scorer(method="stability", **settings)(meta, tasks) == pytest.approx(
        -100 * expected
    )


def test_a_stock_search_takes_the_stability_scorer(ball):
    everything = np.arange(30 * 15)
    search = GridSearchCV(
        fixed(task="store", preprocessor=Normalizer()),
        {"lam": [1e-3, 0.5, 1e3]},
        scoring=make_bound_scorer(method="stability", min_task_size=15, n_candidates=3),
        cv=[(everything, everything)],
        error_score="raise",
    )
    assert np.argmin(search.fit(*long_table(ball)).cv_results_["mean_test_score"]) == 0


@pytest.mark.parametrize(
    ("meta", "settings", "message"),
    [
        (MetaRidge(), {}, "scaling='auto'"),
        (learner("cv", scaling="fixed"), {}, "chose"),
        (learner("mixed"), {}, "chose"),
        (GridSearchCV(fixed(), {"mu": [0]}, scoring=make_few_shot_scorer()), {}, "chose"),
        (fixed(kernel="rbf", preprocessor=StandardScaler()), {}, "preprocessor"),
        (fixed(), {"min_task_size": 16}, "min_task_size=16.*15 rows"),
        (fixed(lam=2), {"form": "printed"}, "lam <= 1"),
        (fixed(lam=0.05), {"form": "printed"}, "1.25"),
        (fixed(), {"form": "loose"}, "form"),
    ],
)
def test_whatever_voids_the_stability_proof_is_refused(ball, meta, settings, message):
    with pytest.raises(ValueError, match=message):
        certify_by_stability(meta.fit(ball), ball, **{"min_task_size": 1} | settings)


def test_stability_needs_the_fitted_tasks_in_range_and_for_older_forms_of_one_size(ball):
    def attempt(fitted, given=None, **settings):
        certify_by_stability(fixed().fit(fitted), given or fitted, min_task_size=1, **settings)

    with pytest.raises(ValueError, match="exactly the 30 tasks"):
        attempt(ball, ball[1:])
    with pytest.raises(ValueError, match="target_range"):
        attempt([(X, 2 * y) for X, y in ball])
    with pytest.raises(ValueError, match="equal size"):
        attempt([*ball, (ball[0][0][:4], ball[0][1][:4])], form="repaired")


def test_stability_speaks_of_the_fitted_settings_not_of_later_ones(ball):
    meta = fixed().fit(ball)
    before = certify_by_stability(meta, ball, min_task_size=15)
    assert certify_by_stability(meta.set_params(mu=0, lam=9), ball, min_task_size=15) == before


def test_a_missing_range_is_refused_before_anything_is_fitted(unseen):
    with pytest.raises(ValueError, match="needs the range"):
        certify(PerTaskLearner(Ridge(alpha="no number")), unseen)


def test_a_frozen_baseline_stays_frozen(past, meta, unseen):
    pooled = Ridge().fit(*stack(past)[:2])
    errors = [np.mean((pooled.predict(X) - y) ** 2) for X, y in unseen]
    certificate = certify(meta, unseen, n_shots=None, baseline=FrozenEstimator(pooled))
    assert certificate.estimate == pytest.approx(np.mean(loo_errors(meta, unseen) - errors))


def test_a_regressor_is_no_baseline_for_labels(meta, unseen):
    with pytest.raises(TypeError, match="needs a classifier"):
        certify(meta, [(X, y > 2) for X, y in unseen], loss="zero_one", baseline=Ridge())


def test_a_fitted_baseline_is_never_refitted_in_silence(past, meta, unseen):
    X, y, _ = stack(past)
    search = GridSearchCV(Ridge(), {"alpha": [1]})
    for model in [Ridge(), make_pipeline(StandardScaler(), Ridge()), search]:
        with pytest.raises(ValueError, match="FrozenEstimator"):
            certify(meta, unseen, baseline=model.fit(X, y))
    with pytest.warns(UserWarning, match="FrozenEstimator"):
        compare(Ridge().fit(X, y), unseen)


def test_the_claim_names_the_baseline_and_its_training(past, meta, unseen):
    for baseline, words in [
        (Ridge(2), "Ridge(alpha=2), fitted to those same rows alone"),
        (FrozenEstimator(Ridge().fit(*past[0])), "Ridge()), as it was fitted beforehand"),
        (MetaRidge(mu=0).fit(past), "MetaRidge(mu=0), with what it learned beforehand"),
    ]:
        assert words in certify(meta, unseen, baseline=baseline, n_draws=1).claim


@pytest.mark.parametrize(("bound", "shown"), [(7.98412, "7.985"), (-1.23456, "-1.234")])
def test_every_number_that_bounds_is_rounded_to_the_safe_side(meta, unseen, bound, shown):
    certificate = dataclasses.replace(certify(meta, unseen), bound=bound, delta=1e-15)
    assert f"<th>bound</th><td>{shown}</td>" in certificate._repr_html_()
    assert "at least 99.99999999%" in certificate.claim


def by_median(A, B):
    distances = cdist(A, B, "sqeuclidean")
    return np.exp(-distances / (1 + np.median(distances)))


@pytest.mark.parametrize(
    "settings", [{"preprocessor": FunctionTransformer(scale)}, {"kernel": by_median}]
)
def test_a_learner_that_mixes_rows_gets_no_guarantee(past, unseen, settings):
    meta = MetaRidge(target_range=RANGE, **settings).fit(past)
    for attempt in [lambda: certify(meta, unseen), lambda: meta.calibrate(unseen)]:
        with pytest.raises(ValueError, match="company of others"):
            attempt()


def test_nor_does_a_pipeline_that_mixes_rows_on_sorted_data(past, unseen):
    X, y, ids = stack(past)
    steps = FunctionTransformer(minmax_scale), MetaRidge(target_range=RANGE)
    pipeline = make_pipeline(*steps).fit(X, y, metaridge__groups=ids)
    with pytest.raises(ValueError, match="company of others"):
        certify(pipeline, *stack(unseen)[:2], groups=stack(unseen, 50)[2])
    X = np.sort(X, axis=0)
    classifier = make_pipeline(steps[0], LogisticRegression()).fit(X, X[:, 0] > 0)
    with pytest.raises(ValueError, match="company of others"):
        VCScorer()(classifier, X, X[:, 0] > 0)


def test_the_order_of_a_table_cannot_flatter_an_estimator_that_heeds_it():
    random = np.random.default_rng(0)
    tasks = [(np.zeros((12, 1)), y[np.argsort(abs(y - 0.5))]) for y in random.random((150, 12))]
    first_row = PerTaskLearner(KNeighborsRegressor(1, algorithm="brute"), target_range=(0, 1))
    twice_the_variance = 2 / 12
    assert certify(first_row, tasks, n_draws=2).estimate > 0.85 * twice_the_variance


def test_a_bound_on_unclipped_predictions_is_vacuous_only_beyond_their_range(ball):
    certificate = certify_by_stability(fixed().fit(ball), ball, min_task_size=15)
    assert 1 < certificate.bound < bounds.ridge_loss_bound(0.2) and not certificate.vacuous


def test_the_sieve_hands_out_the_clipped_regressor_that_it_certified(unseen):
    class Foreign(BaseEstimator):
        target_range = RANGE

        def fit(self, tasks):
            return self

        def make_regressor(self):
            return DummyRegressor(strategy="constant", constant=1000)

    regressor = SieveSearchCV(Foreign(), {}, bound="kl").fit(unseen).make_regressor()
    assert regressor.fit(*unseen[0]).predict(unseen[0][0]).max() == 30


def test_a_display_refuses_what_the_stability_bound_does(ball):
    sieve = SieveSearchCV(fixed(), {"mu": [0, 1]}, bound="stability").fit(ball)
    with pytest.raises(ValueError, match="chose"):
        CertificateDisplay.from_estimator(sieve, ball, method="stability", min_task_size=1)
