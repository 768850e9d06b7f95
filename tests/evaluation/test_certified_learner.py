"""Learning and certifying on the same tasks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import FunctionTransformer
from support import (
    IS_OLD_SKLEARN,
    LINEAR,
    RANGE,
    adapt,
    frame,
    learner,
    linked_table,
    long_table,
    make_tasks,
    messy_table,
    series_table,
    stack,
)

from sklearn_meta import BayesianMetaRidge, CertifiedLearner, MetaRidge, PerTaskLearner, certify
from sklearn_meta._evaluation.stages import cuts_for
from sklearn_meta.bounds._sequential import sequential_upper_bound
from sklearn_meta.datasets import load_chem97, make_one_vs_rest_tasks
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV

TASKS = make_tasks(40, (4, 12))


def certified(meta=None, **params):
    return CertifiedLearner(MetaRidge() if meta is None else meta, target_range=RANGE, **params)


class Spy(BaseEstimator):
    """Notes which constant tasks it was fitted on, and predicts ten times their mean, less 200."""

    fits = []

    def fit(self, tasks):
        self.values_ = [y[0] for _, y in tasks]
        self.fits.append(self.values_)
        return self

    def make_regressor(self):
        return DummyRegressor(strategy="constant", constant=10 * np.mean(self.values_) - 200)


@pytest.mark.parametrize(("name", "loss"), [("squared", np.square), ("absolute", np.abs)])
def test_the_bound_and_the_predictor_equal_a_transcription(monkeypatch, name, loss):
    monkeypatch.setattr(Spy, "fits", [])
    tasks = [(np.zeros((3 if i < 4 else 7, 1)), np.full(3 if i < 4 else 7, i)) for i in range(64)]
    meta = CertifiedLearner(Spy(), loss=name, target_range=(0, 70), delta=0.1).fit(tasks)
    learned = [*map(set, Spy.fits), set(range(64))]
    assert learned[0] > set(range(4)) and len(learned[0]) == 4 + 8
    losses, predictions = [], []
    for past, following in zip(learned, learned[1:], strict=False):  # noqa: RUF007
        assert past < following
        predicted = np.clip(10 * np.mean(list(past)) - 200, 0, 70)
        losses += [loss(predicted - value) for value in following - past]
        predictions += [predicted] * len(following - past)
    found = meta.certificate_
    assert (found.n_tasks, found.n_left_out, found.loss, found.delta) == (52, 4, name, 0.1)
    assert found.estimate == pytest.approx(np.mean(losses))
    bound = sequential_upper_bound(losses, delta=0.1, loss_range=float(loss(70)))
    assert found.bound == pytest.approx(bound) == sum(found.terms.values())
    assert max(predictions) == 70 and len(set(predictions)) > 1
    assert_allclose(adapt(meta, (*tasks[9], [[0]])), np.mean(predictions))
    assert meta.stage_sizes_.tolist() == list(map(len, Spy.fits))
    with pytest.raises(TypeError, match="need a chorus"):
        meta.calibrate(tasks, cv=5)


class Foreign(BaseEstimator):
    """Hides one of our learners, so that only its regressors can be used."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, tasks):
        self.inner_ = clone(self.inner).fit(tasks)
        return self

    def make_regressor(self):
        return self.inner_.make_regressor()


@pytest.mark.filterwarnings("ignore:The noise is not identified", "ignore:Expected labels like")
@pytest.mark.parametrize("name", ["rbf", "cv", "bayesian"])
def test_stages_in_a_chorus_equal_an_average_of_separate_regressors(new, name):
    inner = learner(name, target_range=RANGE)
    ours, theirs = (certified(each, n_draws=1).fit(TASKS) for each in (inner, Foreign(inner)))
    assert ours.certificate_.bound == pytest.approx(theirs.certificate_.bound)
    assert_allclose(adapt(ours, new), adapt(theirs, new))
    assert not np.allclose(adapt(ours, new), adapt(ours.meta_, new))
    assert_allclose(adapt(ours.meta_, new), adapt(inner.fit(TASKS), new))
    unseen = make_tasks(4, 8, seed=1)
    assert ours.score(unseen) == pytest.approx(theirs.score(unseen))


def test_cuts_grow_and_leave_tasks_to_score():
    for n_tasks in [*range(9, 300), 10**6]:
        cuts = cuts_for(n_tasks, 8)
        assert cuts[0] >= 8 and cuts[-1] == n_tasks and np.diff(cuts).min() > 0


def test_every_input_form_and_any_workers_give_one_result(new):
    X, y, ids = stack(TASKS)
    table, reference = long_table(TASKS)[0], certified().fit(TASKS)
    order = np.random.default_rng(0).permutation(len(y))
    fits = [
        certified(n_jobs=2).fit(TASKS),
        certified().fit(X[order], y[order], ids[order]),
        certified().fit(sparse.csr_array(X), y, groups=ids),
        certified(task=0).fit(np.column_stack([ids, X]), y),
        certified(task="store").fit(table, pd.Series(y)),
        certified(MetaRidge(task="store")).fit(pl.from_pandas(table), y),
        certified(task=["store", "half"]).fit(table.assign(half=ids // 20), y),
    ]
    for meta in fits:
        assert meta.certificate_.bound == pytest.approx(reference.certificate_.bound)
        rows = (frame(new[0]), new[1], frame(new[2])) if meta.chorus_.feature_names else new
        assert_allclose(adapt(meta, rows), adapt(reference, new))
    assert certified(random_state=1).fit(TASKS).certificate_ != reference.certificate_


@pytest.mark.parametrize("inner", [MetaRidge(), Ridge()])
def test_time_is_passed_on_and_means_first_rows(inner):
    X, y = series_table(30)
    first = certified(inner, task="store", time="week").fit(X, y)
    assert "first 5 rows in time" in first.certificate_.claim and getattr(inner, "time", 0) in (
        0,
        "auto",
    )
    unseen = series_table(5, seed=1)
    assert "first 5 rows" in certify(first, *unseen).claim
    assert first.score(*unseen) == make_few_shot_scorer(support="first")(first, *unseen)
    random = clone(first).set_params(support="random").fit(X, y).certificate_
    assert "random rows" in random.claim and random.estimate < first.certificate_.estimate


@pytest.mark.parametrize("task", ["store", 0])
def test_a_search_is_run_anew_in_each_stage_whichever_way_it_names_columns(task):
    X, y = series_table(30)
    inner, scoring = MetaRidge(task=task, time=1), make_few_shot_scorer()
    cv = GroupKFold(2)
    search = GridSearchCV(inner, {"lam": [0.1, 1e6]}, scoring=scoring, cv=cv, error_score="raise")
    expected = certified(inner).fit(X, y)
    found, (X_new, y_new) = certified(search).fit(X, y), series_table(1, seed=1)
    assert found.certificate_.bound == pytest.approx(expected.certificate_.bound)
    new = X_new[:5], y_new[:5], X_new[5:]
    assert_allclose(adapt(found, new), adapt(expected, new))
    assert search.estimator.target_range is None and not hasattr(search, "cv_results_")


def test_a_time_that_only_a_grid_sets_does_not_change_the_rows_that_are_scored():
    search = GridSearchCV(MetaRidge(), {"time": ["week"]}, cv=2)
    found, expected = (
        certified(each, task="store", support=support).fit(*series_table(20)).certificate_
        for each, support in [(search, "auto"), (MetaRidge(time="week"), "random")]
    )
    assert "random rows" in found.claim and found.bound == pytest.approx(expected.bound)


def test_a_frozen_regressor_with_no_record_is_refused_inside_a_search_too():
    plain = PerTaskLearner(FrozenEstimator(Ridge().fit(*stack(TASKS)[:2])))
    for inner in [plain, GridSearchCV(plain, {}, scoring=make_few_shot_scorer())]:
        with pytest.raises(ValueError, match="no record of its tasks"):
            certified(inner).fit(TASKS)


def test_the_claim_says_how_a_probability_stands_for_numeric_labels():
    inner = BayesianMetaRidge(likelihood="bernoulli", task="store", **LINEAR)
    (X, y), (X_new, y_new) = linked_table("bernoulli", 12), linked_table("bernoulli", 3, seed=1)
    meta = CertifiedLearner(inner).fit(X, 1 + 3 * y)
    for found in [meta.certificate_, certify(meta.meta_, X_new, 1 + 3 * y_new)]:
        assert "counts as the prediction 1 + 3 p" in found.claim
    assert "counts as" not in meta.fit(X, y).certificate_.claim
    search = GridSearchCV(
        inner.set_params(likelihood="gaussian"), {"likelihood": ["bernoulli"]}, cv=2
    )
    with pytest.raises(ValueError, match="in all candidates or in none"):
        CertifiedLearner(search, target_range=(0, 1)).fit(X, y)


def test_a_sieve_of_mixed_candidates_and_stages_of_stages(new):
    sieve = SieveSearchCV([Ridge(1e6), MetaRidge()], {}, bound="betting")
    for inner in [sieve, CertifiedLearner(MetaRidge(), min_tasks=4)]:
        meta, unseen = certified(inner).fit(TASKS), make_tasks(30, 8, seed=1)
        assert -meta.score(unseen) < 2 < meta.certificate_.bound
        assert adapt(meta, new).shape == (7,)


def test_what_learns_nothing_is_certified_on_all_tasks(past, unseen, new):
    fitted = MetaRidge(target_range=RANGE).fit(past)
    for inner in [Ridge(), FrozenEstimator(fitted)]:
        meta = certified(inner).fit(unseen)
        assert meta.certificate_.n_tasks == 30 and meta.stage_sizes_.tolist() == [0]
    assert_allclose(adapt(meta, new), adapt(fitted, new))
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, past)
    with pytest.raises(ValueError, match="already seen"):
        meta.fit(past)


def test_a_messy_table_warns_once_of_a_outlier_and_never_of_what_a_stage_lacks():
    X, y = messy_table(24, 10)
    X.loc[7, "colour"], y[50] = "pink", 29.0
    with pytest.warns(UserWarning, match="labels like the others") as caught:
        meta = certified(BayesianMetaRidge(task="store")).fit(X, y)
    assert len(caught) == 1 and meta.meta_.discounted_rows_.tolist() == [50]
    X, y = messy_table(1, 9, seed=1)
    X["colour"], y[0] = "pink", 29.0
    with pytest.warns(UserWarning, match="labels like the others") as caught:
        assert np.isfinite(adapt(meta, (X[:5], y[:5], X[5:]))).all()
    assert len(caught) == 1


@pytest.mark.parametrize("is_searched", [False, True])
def test_two_labels_need_no_range(is_searched):
    (X, y), inner = (
        linked_table("bernoulli", 30),
        BayesianMetaRidge(likelihood="bernoulli", **LINEAR),
    )
    if is_searched:
        inner = GridSearchCV(inner, {"varying": [[]]}, cv=2, error_score="raise")
    words = np.array(["no", "yes"])[y]
    meta = CertifiedLearner(inner, task="store").fit(X, words)
    assert meta.certificate_.estimate < 0.26 < meta.certificate_.bound < 0.5
    X, y = linked_table("bernoulli", 1, seed=1)
    new = X[:5], np.array(["no", "yes"])[y[:5]], X[5:]
    assert_allclose(
        meta.make_classifier().fit(*new[:2]).predict_proba(new[2])[:, 1], adapt(meta, new)
    )


def test_weights_are_for_learning_and_the_certificate_says_so():
    weights = [1.0 + np.arange(len(y)) % 2 for _, y in TASKS]
    found = certified().fit(TASKS, sample_weight=weights).certificate_
    plain = certified().fit(TASKS).certificate_
    assert found.n_tasks == plain.n_tasks and found.estimate != plain.estimate
    assert "without sample weights" in str(found)
    with pytest.raises(ValueError, match="sample_weight reaches only"):
        certified(Spy()).fit(TASKS, sample_weight=weights)


def centred(X):
    return X - X.mean(axis=0)


@pytest.mark.parametrize(
    ("params", "tasks", "message"),
    [
        ({"share": 1}, TASKS, "share must lie"),
        ({"share": 0.9}, TASKS, "at least 29 to score, and so 57 tasks"),
        ({"loss": "huber"}, TASKS, "must be one of"),
        ({"delta": 1}, TASKS, "delta"),
        ({"target_range": None}, make_tasks(26, 8), "and so 27 tasks.*got 26"),
        ({"target_range": (0, 3)}, TASKS, r"must lie in target_range.*row \d+ \(task"),
        ({"meta": MetaRidge(target_range=(-40, 40))}, TASKS, "one target_range"),
        ({"support": "first"}, TASKS, "time is None"),
        ({"meta": Ridge().fit([[0]], [0])}, TASKS, "FrozenEstimator"),
        ({"meta": MetaRidge(preprocessor=FunctionTransformer(centred))}, TASKS, "on its own"),
        ({}, make_tasks(8, 9), "more than min_tasks=8"),
        ({}, make_tasks(20, 5), "more than 5 rows"),
        ({}, TASKS * 2, "copies"),
        ({}, make_one_vs_rest_tasks(stack(TASKS)[0][:90], np.arange(90) % 15), "share rows"),
    ],
)
def test_a_fit_that_could_not_be_certified_is_refused_and_changes_nothing(params, tasks, message):
    meta = certified().fit(TASKS)
    before = meta.certificate_, meta.chorus_
    with pytest.raises(ValueError, match=message):
        meta.set_params(**params).fit(tasks)
    assert (meta.certificate_, meta.chorus_) == before
    with pytest.raises(NotFittedError):
        clone(meta).make_regressor()


def test_a_stage_that_fails_says_which_it_is():
    search = GridSearchCV(MetaRidge(), {"mu": [0.5]}, cv=10)
    with pytest.raises(ValueError, match=r"(?s)n_splits=10.*from 8 tasks.*min_tasks"):
        certified(search).fit(make_tasks(14, 8))
    assert certified(search, min_tasks=10).fit(make_tasks(14, 8)).certificate_.n_tasks == 4
    with pytest.raises(TypeError, match="refit=True"):
        certified(search.set_params(cv=2, refit=False)).fit(make_tasks(14, 8))


def test_its_tasks_count_as_seen_and_a_refit_leaves_nothing_behind():
    meta = certified().fit(TASKS)
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, TASKS[-10:])
    assert not hasattr(meta.set_params(meta=Ridge()).fit(TASKS), "chorus_")
    assert "not checked" in str(certified(assume_unseen=True).fit(TASKS * 2).certificate_)


@pytest.mark.skipif(IS_OLD_SKLEARN, reason="Callbacks arrived in scikit-learn 1.9.")
def test_progress_is_reported_for_each_stage():
    class Counter:
        names = []

        def setup(self, estimator, context): ...

        def teardown(self, estimator, context): ...

        def on_fit_task_begin(self, estimator, context): ...

        def on_fit_task_end(self, estimator, context):
            self.names.append(context.task_name)

    meta = certified().set_callbacks(Counter()).fit(TASKS)
    steps = ["step"] * len(meta.stage_sizes_)
    assert_array_equal(Counter.names, ["step", "all tasks", *steps, "stages", "fit"])


@pytest.mark.simulation
def test_sixty_schools_get_a_tighter_bound_than_a_half_split():
    schools = [task for task in load_chem97().tasks if len(task[1]) > 5][::26][:60]
    inner = BayesianMetaRidge(target_range=(0, 10))
    halved = certify(clone(inner).fit(schools[::2]), schools[1::2]).bound
    assert CertifiedLearner(inner).fit(schools).certificate_.bound < 0.87 * halved
