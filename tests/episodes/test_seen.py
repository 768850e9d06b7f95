"""Ways in which a seen or repeated task could slip into a guarantee."""

from functools import partial

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from support import RANGE, in_unit_ball, learner, long_table, make_tasks, stack

from benchmarks.seen_tasks import (
    MISTAKES,
    SIZES,
    WORLDS,
    caught,
    false_alarms,
    is_refused,
    measurements,
    on_one_design,
    raters,
)
from sklearn_meta import MetaRidge, PerTaskLearner, TaskRegressor, certify, certify_by_stability
from sklearn_meta.datasets import load_chem97
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, compare


def seen():
    return pytest.raises(ValueError, match="already seen")


@pytest.fixture
def meta(past):
    return MetaRidge(target_range=RANGE).fit(past)


def test_copies_among_past_tasks_or_rows_are_no_sign_of_chance(past, meta, unseen):
    with seen():
        certify(meta.partial_fit(past), past)
    X, y = unseen[0]
    with seen():
        certify(meta, [(X[[0, *range(6)]], y[[0, *range(6)]]), *unseen[1:], past[0]])


def test_one_large_school_is_never_a_chance_match():
    schools = load_chem97().tasks
    meta = MetaRidge(target_range=(0, 10)).fit(schools[::2])
    with seen():
        certify(meta, [*schools[1::2], max(schools[::2], key=lambda task: len(task[1]))])


def test_a_few_kinds_of_task_on_a_fixed_design_may_repeat():
    random = np.random.default_rng(0)
    tasks = [(np.eye(8), y) for y in random.choice(random.random((100, 8)), 200)]
    certificate = certify(MetaRidge(target_range=(0, 1)).fit(tasks[:100]), tasks[100:])
    assert certificate.n_tasks == 100 and "by chance" in str(certificate)


@pytest.mark.parametrize(
    "change", [lambda X, y: (X.astype("f4"), y.astype("f4")), lambda X, y: (X[1:], y[1:])]
)
def test_near_copies_are_seen(past, meta, change):
    with seen():
        certify(meta, [change(X, y) for X, y in past])


def test_repeated_tasks_are_not_independent(meta, unseen):
    ball = in_unit_ball(unseen) * 2
    for attempt in [
        lambda: certify(meta, unseen[:3] * 10),
        lambda: meta.calibrate(unseen[:3] * 10),
        lambda: certify_by_stability(MetaRidge(scaling="fixed").fit(ball), ball, min_task_size=1),
    ]:
        with pytest.raises(ValueError, match="copies of one another"):
            attempt()


def test_a_task_column_left_in_hides_nothing(past):
    X, y, ids = stack(past)
    table = np.c_[ids, X]
    with seen():
        MetaRidge(task=0).fit(table, y).score([(table[ids == i], y[ids == i]) for i in range(19)])


def test_ids_inside_a_list_of_frames_count(past, unseen):
    meta, (table, y) = MetaRidge(task="store").fit(*long_table(past)), long_table(unseen, 19)
    with pytest.raises(ValueError, match="1 of these 30 ids"):
        meta.score([(rows, y[rows.index]) for _, rows in table.groupby("store")])
    with pytest.raises(ValueError, match="one whole task"):
        meta.score([(table, y)])


def test_a_chorus_in_a_plain_regressor_has_no_record_to_check(meta, unseen):
    wrapped = PerTaskLearner(meta.make_regressor(), target_range=RANGE)
    with pytest.raises(ValueError, match="no record"):
        certify(wrapped, unseen)
    certificate = certify(wrapped, unseen, assume_unseen=True)
    assert certificate.bound == pytest.approx(certify(meta, unseen).bound)
    assert "no record" in str(certificate)


def test_whatever_a_sieve_selects_has_seen_the_tasks(meta, unseen):
    nested = GridSearchCV(MetaRidge(target_range=RANGE), {"mu": [0, 1]}, cv=2)
    for candidate, n_certifying in [(Ridge(), 30), (FrozenEstimator(meta), 30), (nested, 15)]:
        sieve = SieveSearchCV([candidate], {}, bound="kl", target_range=RANGE).fit(unseen)
        assert sieve.certificate_.n_tasks == n_certifying and sieve.make_regressor()
        with pytest.raises(ValueError, match="already seen the rows of 30"):
            certify(sieve, unseen)
    assert certify(meta, unseen).n_tasks == 30


def test_selection_and_calibration_are_not_forgotten(past, meta, unseen):
    ball = in_unit_ball(past)
    sieve = SieveSearchCV(MetaRidge(scaling="fixed"), {"mu": [0, 1]}, bound="stability")
    winner = sieve.fit(ball[1:]).best_estimator_.partial_fit(ball[:1])
    with pytest.raises(ValueError, match="chose"):
        certify_by_stability(winner, ball, min_task_size=1)
    frozen = FrozenEstimator(meta.calibrate(unseen[:15]).calibrate(unseen[15:]))
    for tasks in [past, unseen[:15]]:
        with pytest.raises(ValueError, match="has seen"):
            TaskRegressor(frozen).fit(tasks).predict_interval(past[0][0], groups=[0] * 8)


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
@pytest.mark.simulation
def test_fresh_tasks_are_seldom_refused(world):
    assert np.mean([false_alarms(world, sizes, 12) for sizes in SIZES]) < 0.01


@pytest.mark.parametrize("mistake", MISTAKES)
@pytest.mark.parametrize(
    "world", ["the same, 1% all zero", "6 ratings of 1 to 5", "yes or no, own rows"]
)
def test_copies_are_refused(world, mistake):
    # One rater's six ratings can be another's, so no test could tell.
    can_be_chance = (world, mistake) == ("6 ratings of 1 to 5", "one past task")
    assert caught(WORLDS[world], MISTAKES[mistake], 3) == (not can_be_chance)


@pytest.mark.parametrize("world", [measurements, raters])
def test_copies_on_one_design_are_refused_unless_overridden(world):
    random = np.random.default_rng(0)
    meta, tasks = MetaRidge(target_range=RANGE).fit(world(30, random)), world(20, random) * 100
    plain = PerTaskLearner(Ridge(), target_range=RANGE)
    for attempt in [partial(certify, meta), partial(certify, plain), meta.calibrate]:
        with pytest.raises(ValueError, match="copies of one another"):
            attempt(tasks)
    assert "assume_unseen=True" in certify(meta, tasks, assume_unseen=True).claim
    assert "assumed unseen" in meta.calibrate(tasks, assume_unseen=True).chorus_.calibration_claim


def test_many_copies_of_discrete_tasks_are_refused_with_no_record_and_no_common_factor():
    *tasks, other = raters(21, np.random.default_rng(0), n_items=20, n_levels=10)
    with pytest.raises(ValueError, match="copies of one another"):
        certify(PerTaskLearner(Ridge(), target_range=RANGE), [*tasks * 25, other])


def test_a_few_seen_tasks_are_refused_where_no_permutation_test_could_tell():
    random = np.random.default_rng(0)
    short = measurements(200, random, n_rows=3)
    assert is_refused(short, short[:1])
    ratings = raters(250, random, n_items=20, n_levels=10)
    assert is_refused(ratings[:200], ratings[195:])


def one_default_curve(random):
    return np.where(random.random((400, 1)) < 0.05, random.random(8), random.random((400, 8)))


def one_rating_for_every_item(random):
    ratings = random.integers(10, size=(400, 20))
    return np.where(random.random((400, 1)) < 0.1, ratings[:, :1], ratings)


def fifty_parties(random):
    lines = random.choice(random.integers(3, size=(50, 30)), 400)
    return np.where(random.random(lines.shape) < 0.1, random.integers(3, size=lines.shape), lines)


@pytest.mark.parametrize("targets", [one_default_curve, one_rating_for_every_item, fifty_parties])
def test_common_kinds_of_task_may_repeat_among_improbable_ones(targets):
    random = np.random.default_rng(0)
    for _ in range(5):
        tasks = on_one_design(targets(random))
        assert not is_refused(tasks[:200], tasks[200:])


def test_values_too_small_to_hash_are_not_taken_for_seen(past, unseen):
    past, unseen = ([(X[:6] * 1e-60, y[:6] * 1e-60) for X, y in each] for each in (past, unseen))
    assert MetaRidge().fit(past).score(unseen) < 0


def test_tasks_that_were_doubled_and_then_split_are_refused():
    random = np.random.default_rng(0)
    tasks = measurements(40, random) * 3
    past, new = ([tasks[i] for i in half] for half in np.split(random.permutation(120), 2))
    with pytest.raises(ValueError, match=r"copies of one another|already seen"):
        certify(MetaRidge(target_range=RANGE).fit(past), new)


def test_copies_of_three_rows_and_small_parts_of_past_tasks_are_refused(meta):
    with pytest.raises(ValueError, match="copies of one another"):
        certify(meta, make_tasks(20, 3, seed=5) * 100, n_shots=1)
    large = make_tasks(100, 50)
    with seen():
        MetaRidge().fit(large).score([(X[:10], y[:10]) for X, y in large])


def test_assume_unseen_overrides_every_match(past):
    meta = MetaRidge(task="store", target_range=RANGE).fit(*long_table(past))
    certificate = certify(meta, *long_table(past), assume_unseen=True)
    assert "assumed unseen" in certificate.claim and "unseen tasks" not in certificate.claim
    assert make_bound_scorer(assume_unseen=True)(meta, *long_table(past)) == -certificate.bound
    score = make_few_shot_scorer(assume_unseen=True)(meta, *long_table(past))
    assert score == pytest.approx(-certificate.estimate)


def test_large_ids_are_not_taken_for_their_neighbours(past, unseen):
    (X, y, ids), (X_new, y_new, new_ids) = stack(past), stack(unseen)
    meta = MetaRidge().fit(X, y, ids + (2**63 - 20))
    assert meta.score(X_new, y_new, new_ids.astype(np.uint64) + 2**63) < 0


def test_an_id_that_nearly_matches_a_seen_one_is_refused(past, unseen):
    meta, (table, y) = MetaRidge(task="store").fit(*long_table(past)), long_table(unseen)
    with pytest.raises(ValueError, match=r"got 'S00000'.*'s00000'"):
        meta.score(table.assign(store=table["store"].str.upper()), y)


def test_a_search_has_seen_the_tasks_on_which_it_chose_a_plain_regressor(past, unseen):
    plain = PerTaskLearner(Ridge(), target_range=RANGE)
    search = GridSearchCV(plain, {"estimator__alpha": [1, 9]}, scoring=make_few_shot_scorer())
    with seen():
        certify(search.fit(past), past)
    with seen():
        certify(search.best_estimator_, past)
    assert certify(search, unseen).n_tasks == 30


def test_a_second_sieve_does_not_erase_the_first_ones_tasks(past, unseen):
    first = SieveSearchCV([Ridge()], {}, bound="kl", target_range=RANGE).fit(past)
    second = SieveSearchCV([FrozenEstimator(first.best_estimator_)], {}, bound="kl").fit(unseen)
    with seen():
        certify(second, past)


def test_the_fast_search_checks_a_bound_scorers_tasks(past):
    with seen():
        learner("cv", cv=2, scoring=make_bound_scorer(), target_range=RANGE).fit(past * 2)


def test_frozen_parts_are_checked_or_named(past, unseen):
    inner = FrozenEstimator(MetaRidge().fit(unseen))
    meta = MetaRidge(preprocessor=inner, target_range=RANGE).fit(past)
    search = learner("cv", preprocessor=inner, target_range=RANGE, scoring=make_bound_scorer())
    scorers = [partial(make_few_shot_scorer(), meta), meta.score]
    for attempt in [partial(certify, meta), *scorers, meta.calibrate, search.fit]:
        with seen():
            attempt(unseen)
    scaler = FrozenEstimator(StandardScaler().fit(stack(unseen)[0]))
    certificate = certify(meta.set_params(preprocessor=scaler).fit(past), unseen)
    assert "(StandardScaler) has not seen them" in " ".join(certificate.assumptions)


def test_a_baseline_that_a_search_chose_has_seen_its_tasks(past, unseen):
    grid, scorer = {"estimator__alpha": [1, 10]}, make_few_shot_scorer(n_draws=1)
    search = GridSearchCV(PerTaskLearner(Ridge()), grid, scoring=scorer, cv=2).fit(unseen)
    with seen():
        certify(MetaRidge(target_range=RANGE).fit(past), unseen, baseline=search)


def test_a_chorus_inside_a_plain_regressor_knows_its_past_tasks(past):
    meta = MetaRidge(kernel="rbf").fit(past)
    with seen():
        compare(meta.make_regressor(), past)
    with pytest.raises(ValueError, match="no record"):
        certify(PerTaskLearner(SVR(kernel=meta.chorus_.kernel), target_range=RANGE), past)


def test_steps_and_searches_around_a_frozen_learner_are_named(past, unseen):
    meta = FrozenEstimator(MetaRidge(target_range=RANGE).fit(past))
    X, y, ids = stack(unseen)
    pipeline = make_pipeline(StandardScaler(), meta).fit(X, y)
    assumed = " ".join(certify(pipeline, X, y, groups=ids).assumptions)
    assert "pipeline's earlier steps" in assumed and "Those steps have not seen" in assumed
    search = GridSearchCV(Pipeline([("m", meta)]), {"m": [meta]}, scoring=make_few_shot_scorer())
    assert "The search has not seen" in " ".join(certify(search.fit(unseen), unseen).assumptions)
