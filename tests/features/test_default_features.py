import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels
from sklearn.tree import ExtraTreeRegressor
from support import draw, waves

from sklearn_meta._features.pooled import Forest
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
