import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.gaussian_process import kernels
from sklearn.tree import ExtraTreeRegressor
from support import draw, waves

from sklearn_meta import BayesianMetaRidge
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.forest import Forest, shrinking
from sklearn_meta._features.pooled import fit_forest
from sklearn_meta._features.smooth import SmoothBlock
from sklearn_meta._linalg.clusters import snap


def test_the_flat_forest_equals_its_trees():
    X, y, _ = draw(waves, n_tasks=300)
    trees = [ExtraTreeRegressor(random_state=i).fit(snap(X[:500]), y[:500]) for i in range(3)]
    trees.append(ExtraTreeRegressor().fit(X, np.ones(len(X))))
    expected = X @ [1, 2] + np.mean([tree.predict(snap(X)) for tree in trees], axis=0)
    assert_allclose(Forest.of(np.array([1.0, 2.0]), trees, 1)(X), expected, atol=1e-6)


def test_shrunk_leaves_add_up_the_damped_steps_along_their_paths():
    X, y, _ = draw(waves, n_tasks=20)
    X, weights = snap(X), np.linspace(0.5, 2, len(y))
    trees = [ExtraTreeRegressor(random_state=i).fit(X, y, weights) for i in range(2)]
    forest = Forest.of(np.zeros(2), trees, 1)
    for shrinkage in [0, 7]:
        expected = np.zeros(len(X))
        for tree in trees:
            for row, path in enumerate(tree.decision_path(X).tolil().rows):
                means, sizes = (
                    tree.tree_.value[path, 0, 0],
                    tree.tree_.weighted_n_node_samples[path],
                )
                expected[row] += (
                    means[0] + np.diff(means) @ (1 / (1 + shrinkage / sizes[:-1]))
                ) / 2
        assert_allclose(shrinking(forest, trees)(shrinkage)(X), expected, atol=1e-5)


def test_smooth_features_give_the_matern_kernel_at_their_landmarks():
    X = snap(draw(waves, n_tasks=1)[0])
    block = SmoothBlock.of(X, np.array([0.64, 0.36]), 20, np.random.default_rng(0))
    expected = kernels.Matern([1.5 / 0.8, 1.5 / 0.6], nu=1.5)(X)
    assert_allclose(block(X) @ block(X).T, expected, atol=1e-3)


def forest_on(function, n_tasks, size, d, seed=0):
    X, y, _ = draw(function, n_tasks, size, d, noise=1, seed=seed)
    tasks = Tasks(X, y, size * np.arange(n_tasks + 1), np.arange(n_tasks))
    folds = Folds.of(n_tasks, 5, random := np.random.default_rng(0))
    return tasks, folds, fit_forest(tasks, folds, random, None)


def test_the_pooled_feature_cannot_fit_noise_in_many_columns():
    fits = [forest_on(lambda X, random: 0, 8, 8, 60, seed) for seed in range(4)]
    assert np.mean([np.var(tasks.y - fit.crossed) for tasks, _, fit in fits]) > 0.9


def test_trees_are_added_only_while_they_gain():
    noise, signal = (
        forest_on(lambda X, random, size=size: size * np.sign(X.prod(axis=1)), 100, 50, 3)[2]
        for size in (0, 10)
    )
    assert noise.model.n_rounds == 2 < signal.model.n_rounds
    assert noise.crossed.var() < 0.04  # Trees that are not shrunk give about 0.07.


def test_a_forest_without_a_fold_gives_that_folds_feature():
    tasks, folds, fit = forest_on(lambda X, random: X[:, 0] + random.normal(), 20, 10, 3)
    assert_allclose(fit.model.slopes, [1, 0, 0], atol=0.25)
    for fold, held in enumerate(folds.masks(20)[:, tasks.task_of_row]):
        assert_allclose(fit.model.without(fold)(tasks.X[held]), fit.crossed[held], atol=1e-5)


@pytest.mark.parametrize("mean", ["auto", ExtraTreesRegressor(10, min_samples_leaf=3)], ids=str)
def test_a_flag_of_one_past_task_has_its_effect_once(mean):
    X, y, ids = draw(lambda X, random: 3 * np.sign(X.prod(axis=1)) + 3 * X[:, 0], 40, 30, 2)
    flag = (ids == 0) & (np.arange(len(y)) % 3 == 0)
    meta = BayesianMetaRidge(mean=mean).fit(np.c_[X, flag], y + 10 * flag, ids)
    regressor = meta.make_regressor().fit(np.c_[X[-5:], np.zeros(5)], y[-5:])
    off, on = (regressor.predict(np.c_[X, np.full(len(X), value)]) for value in (0, 1))
    assert 5 < np.mean(on - off) < 12  # One task is little evidence, so the prior shrinks it.
