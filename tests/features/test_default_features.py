import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels
from sklearn.tree import ExtraTreeRegressor
from support import draw, waves

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.forest import Forest
from sklearn_meta._features.pooled import fit_forest
from sklearn_meta._features.smooth import SmoothBlock
from sklearn_meta._linalg.clusters import snap


def test_the_flat_forest_equals_its_trees():
    X, y, _ = draw(waves, n_tasks=300)
    trees = [ExtraTreeRegressor(random_state=i).fit(snap(X[:500]), y[:500]) for i in range(3)]
    trees.append(ExtraTreeRegressor().fit(X, np.ones(len(X))))
    expected = X @ [1, 2] + np.mean([tree.predict(snap(X)) for tree in trees], axis=0)
    assert_allclose(Forest.of(np.array([1.0, 2.0]), trees, 1)(X), expected, atol=1e-6)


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


def test_a_forest_without_a_fold_gives_that_folds_feature():
    tasks, folds, fit = forest_on(lambda X, random: X[:, 0] + random.normal(), 20, 10, 3)
    assert_allclose(fit.model.slopes, [1, 0, 0], atol=0.25)
    for fold, held in enumerate(folds.masks(20)[:, tasks.task_of_row]):
        assert_allclose(fit.model.without(fold)(tasks.X[held]), fit.crossed[held], atol=1e-5)
