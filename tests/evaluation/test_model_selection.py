import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import RANGE, adapt, each_learner, in_unit_ball, learner, long_table, make_tasks, stack

from sklearn_meta import MetaRidge, MetaRidgeCV, PerTaskLearner
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._episodes.samplers import RandomRows
from sklearn_meta.exceptions import TaskSplitError
from sklearn_meta.metrics import (
    make_bound_scorer,
    make_empirical_scorer,
    make_few_shot_scorer,
    make_loo_scorer,
)
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold

SCORERS = [make_few_shot_scorer(3), make_bound_scorer(n_shots=3)]


@each_learner
@pytest.mark.parametrize("n_shots", [1, 7, None])
def test_the_batched_score_equals_fitting_each_episode(past, name, n_shots):
    meta, unseen = learner(name, target_range=(-6, 9)).fit(past), make_tasks(6, (6, 11), seed=3)
    scorer = make_few_shot_scorer(n_shots, n_draws=2)
    assert scorer(meta, unseen) == pytest.approx(
        scorer(PerTaskLearner(meta.make_regressor()), unseen)
    )


def test_every_task_has_equal_weight_and_small_ones_are_left_out(past):
    meta, unseen = MetaRidge().fit(past), make_tasks(8, (2, 60), seed=3)
    errors = [np.mean((meta.chorus_.prior_mean(X) - y) ** 2) for X, y in unseen]
    assert make_few_shot_scorer(0)(meta, unseen) == pytest.approx(-np.mean(errors))
    with pytest.raises(ValueError, match="more than 60 rows"):
        make_few_shot_scorer(60)(meta, unseen)


def test_the_meta_estimators_are_maurers(past, unseen):
    past, unseen = in_unit_ball(past), in_unit_ball(unseen)
    meta = MetaRidge(scaling="fixed", kernel="rbf", mu=0).fit(past)
    fits = [KernelRidge(0.1 * len(y), kernel="rbf").fit(X, y).predict(X) - y for X, y in past]
    assert make_empirical_scorer()(meta, past) == pytest.approx(-np.mean(np.square(fits)))
    loo = [np.mean((meta.make_regressor().fit(X, y).loo_predictions_ - y) ** 2) for X, y in unseen]
    assert make_loo_scorer()(meta, unseen) == pytest.approx(-np.mean(loo))
    with pytest.raises(TypeError, match="MetaRidge"):
        make_empirical_scorer()(PerTaskLearner(Ridge()), past)


def test_score_is_the_default_few_shot_scorer(past, unseen):
    meta = MetaRidge().fit(past)
    assert meta.score(unseen) == pytest.approx(make_few_shot_scorer()(meta, unseen))
    assert meta.score(unseen) != make_few_shot_scorer(random_state=1)(meta, unseen)


def test_support_rows_are_uniform_even_when_rows_are_sorted():
    tasks = read_tasks([(np.arange(10.0)[:, None], np.arange(10.0))] * 2000).take()
    support = RandomRows(3, 1, 0).draw(tasks).support.reshape(2000, 10)
    assert_array_equal(support.sum(axis=1), 3)
    assert_allclose(support.mean(axis=0), 0.3, atol=0.035)


def search(meta, scorer, cv, **options):
    grid = {"mu": [0.1, 0.9], "lam": [0.01, 1], "kernel__length_scale": [1.0, 4.0]}
    meta.set_params(kernel=RBF(), target_range=RANGE)
    return GridSearchCV(meta, grid, scoring=scorer, cv=cv, error_score="raise", **options)


@pytest.mark.parametrize("scorer", SCORERS, ids=["few-shot", "bound"])
@pytest.mark.parametrize("routing", [False, True])
def test_a_search_on_a_long_table_equals_one_on_a_list(past, scorer, routing):
    X, y, ids = stack(past)
    with config_context(enable_metadata_routing=routing):
        searches = [
            search(MetaRidge(), scorer, TaskKFold(2)).fit(past),
            search(MetaRidge(task="store"), scorer, TaskKFold(2, task="store")).fit(
                *long_table(past)
            ),
            search(MetaRidge(task=0), scorer, TaskKFold(2)).fit(np.c_[ids, X], y, groups=ids),
        ]
        if routing:
            searches.append(
                search(MetaRidge(), scorer, TaskKFold(2), n_jobs=2).fit(X, y, groups=ids)
            )
    expected = searches[0].cv_results_["mean_test_score"]
    assert len(set(expected)) == 8
    for each in searches[1:]:
        assert_allclose(each.cv_results_["mean_test_score"], expected)


def test_routing_reaches_the_learners_own_score(past):
    X, y, ids = stack(past)
    with config_context(enable_metadata_routing=True):
        routed = cross_val_score(MetaRidge(), X, y, params={"groups": ids}, cv=TaskKFold(2))
    assert_allclose(routed, cross_val_score(MetaRidge(), past, cv=TaskKFold(2)))


@pytest.mark.parametrize("scorer", SCORERS, ids=["few-shot", "bound"])
def test_ids_that_fail_to_arrive_are_an_error_with_the_fix(past, unseen, scorer):
    X, y, ids = stack(past)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        search(MetaRidge(), scorer, GroupKFold(2)).fit(X, y, groups=ids)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        scorer(MetaRidge(target_range=RANGE).fit(past), *stack(unseen)[:2])


def test_splitting_rows_instead_of_tasks_is_an_error(past):
    with pytest.raises(ValueError, match=r"already seen.*TaskKFold"):
        search(MetaRidge(task="store"), SCORERS[0], KFold(3)).fit(*long_table(past))


@pytest.mark.parametrize("scoring", [None, *SCORERS, {"few": SCORERS[0]}])
def test_folds_that_split_tasks_stop_a_search_with_the_error_itself(past, scoring):
    meta, (X, y) = MetaRidge(task="store", target_range=RANGE), long_table(past)
    grid = GridSearchCV(meta, {"lam": [1]}, scoring=scoring, cv=3, refit=False)
    with pytest.raises(TaskSplitError, match=r"^Expected unseen.*TaskKFold\(task=.*ids\.$"):
        grid.fit(X, y)
    if not isinstance(scoring, dict):
        with pytest.raises(TaskSplitError, match=r"^Expected unseen.*TaskRegressor"):
            cross_val_score(meta, X, y, scoring=scoring, cv=3)


def test_calibrating_on_the_past_tasks_is_refused_with_the_fix(past):
    with pytest.raises(ValueError, match="give calibrate cv=5"):
        MetaRidge().fit(past).calibrate(past)


def test_scorers_take_a_pipeline_and_survive_pickling(past, unseen):
    scale = make_column_transformer((StandardScaler(), ["x0", "x1"]), remainder="passthrough")
    pipeline = make_pipeline(scale, MetaRidge(task=2)).fit(*long_table(past))
    scorer = pickle.loads(pickle.dumps(make_few_shot_scorer()))
    assert scorer(pipeline, *long_table(unseen, 50)) == pytest.approx(
        MetaRidge().fit(past).score(unseen)
    )
    with pytest.raises(TypeError, match="PerTaskLearner"):
        scorer(Ridge(), unseen)


def test_task_folds_hold_whole_tasks_and_equally_many_whatever_their_sizes():
    def held_out(sizes):
        ids = np.repeat(np.arange(11), sizes)
        folds = list(TaskKFold(3).split(np.zeros((len(ids), 1)), groups=ids))
        assert all(not set(ids[train]) & set(ids[test]) for train, test in folds)
        return [set(ids[test]) for _, test in folds]

    for sizes in [1, np.arange(11, 0, -1), [100] + [1] * 10]:
        assert sorted(map(len, held_out(sizes))) == [3, 4, 4]
    with pytest.raises(ValueError, match="got 2"):
        next(TaskKFold(3).split(make_tasks(2, 3)))


GRID = {"mu": [0, 0.5, 1], "lam": [0.001, 0.3], "prototype_lam": [0.05, 1]}


@pytest.mark.parametrize(
    ("settings", "choice", "scorer"),
    [
        ({}, {}, make_few_shot_scorer(5)),
        ({}, {"n_shots": None}, make_loo_scorer()),
        ({"kernel": "rbf"}, {"n_shots": 2, "n_draws": 3}, make_few_shot_scorer(2, n_draws=3)),
        ({"kernel": "rbf"}, {"n_shots": None}, make_loo_scorer()),
        (
            {"kernel": "rbf", "n_components": 9, "random_state": 4},
            {},
            make_few_shot_scorer(random_state=4),
        ),
        ({"target_range": (0, 1), "scaling": "fixed"}, {"scoring": SCORERS[1]}, SCORERS[1]),
        ({"primer": Ridge()}, {"scoring": SCORERS[0]}, SCORERS[0]),
        ({}, {"scoring": MetaRidge.score}, None),
    ],
)
def test_meta_ridge_cv_equals_grid_search(new, settings, choice, scorer):
    tasks, grids = in_unit_ball(make_tasks(18, (4, 10))), {f"{k}s": v for k, v in GRID.items()}
    ours = MetaRidgeCV(**grids, **settings, **choice).fit(tasks)
    stock = GridSearchCV(MetaRidge(**settings), GRID, scoring=scorer, cv=3, error_score="raise")
    stock.fit(tasks)
    assert list(ours.cv_results_) == list(stock.cv_results_)
    assert ours.cv_results_["params"] == stock.cv_results_["params"]
    for key in [key for key in stock.cv_results_ if key.endswith("score")]:
        assert_allclose(ours.cv_results_[key], stock.cv_results_[key], rtol=1e-8, atol=1e-12)
    assert ours.best_params_ == stock.best_params_
    assert (ours.mu_, ours.lam_) == (stock.best_params_["mu"], stock.best_params_["lam"])
    assert ours.best_score_ == pytest.approx(stock.best_score_)
    assert_allclose(ours.chorus_.kernel(new[0]), stock.best_estimator_.chorus_.kernel(new[0]))


@pytest.mark.parametrize(
    "cv", [GroupKFold(2), TaskKFold(2, task="store"), [(range(9), range(9, 20))]]
)
def test_meta_ridge_cv_applies_any_splitter_to_tasks(past, new, cv):
    from_table = learner("cv", cv=cv, task="store", n_jobs=2).fit(*long_table(past))
    from_list = learner("cv", cv=cv).fit(past)
    assert from_table.best_score_ == pytest.approx(from_list.best_score_)
    assert_allclose(
        adapt(from_list, new), adapt(MetaRidge(**from_list.best_params_).fit(past), new)
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mus": []}, "mus"),
        ({"mus": [2]}, "mu"),
        ({"lams": 0.1}, "lams"),
        ({"n_shots": 0}, "n_shots"),
        ({"scoring": "r2"}, "scoring"),
        ({"scoring": SCORERS[1]}, "target_range"),
        ({"cv": 21}, "20 task"),
        ({"cv": [(range(80), range(80, 160))]}, "not rows"),
        ({"cv": [(range(20), range(20))]}, "disjoint"),
    ],
)
def test_meta_ridge_cv_refuses_bad_settings(past, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learner("cv", **settings).fit(past)


def test_a_lone_tasks_support_rows_are_no_fixed_order_statistics():
    supports = [
        RandomRows(3, 1, 0).draw(read_tasks([task]).take()).support[0, np.argsort(task[1])]
        for task in make_tasks(300, 10)
    ]
    assert_allclose(np.mean(supports, axis=0), 0.3, atol=0.09)


def test_routing_lets_through_pipelines_sieves_and_groups_of_tasks(past):
    X, y, ids = stack(past)
    expected = cross_val_score(MetaRidge(), past, cv=TaskKFold(2))
    sieve = SieveSearchCV(MetaRidge(target_range=RANGE), {"mu": [0.5]}, bound="kl")
    with config_context(enable_metadata_routing=True):
        run = partial(cross_val_score, cv=TaskKFold(2), error_score="raise")
        pipeline = make_pipeline(MetaRidge()).fit(X[:80], y[:80], groups=ids[:80])
        score = pipeline.score(X[80:], y[80:], groups=ids[80:])
        assert score == pytest.approx(MetaRidge().fit(past[:10]).score(past[10:]))
        assert_allclose(run(MetaRidge(), past, params={"groups": np.arange(20)}), expected)
        assert np.all(run(sieve, X, y, params={"groups": ids}) < 0)


def test_meta_ridge_cv_skips_a_fold_of_tasks_too_small_to_score():
    assert MetaRidgeCV().fit(make_tasks(20, 4) + make_tasks(10, 9, seed=1)).n_splits_ == 1
