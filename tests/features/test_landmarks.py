import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw, make_tasks, waves

from sklearn_meta import BayesianMetaRidge, MetaRidge


def test_a_callable_linear_kernel_gets_a_landmark_for_each_column():
    past, new = make_tasks(110, 20, 100), make_tasks(20, 20, 100, seed=1)
    meta = MetaRidge(kernel=np.inner).fit(past)
    assert meta.n_components_ == 128
    assert_allclose(meta.score(new), MetaRidge().fit(past).score(new), rtol=0.01)


def test_a_smooth_kernel_gets_few():
    assert MetaRidge(kernel="rbf").fit(make_tasks(110, 20, 1)).n_components_ == 64


def test_many_rows_get_fewer_landmarks_and_a_warning():
    X, y, ids = draw(waves, n_tasks=60, size=10, d=10)
    with pytest.warns(UserWarning, match="stopped at 128 landmarks.*saves time on 1,200,000 rows"):
        meta = MetaRidge(kernel="rbf").fit(X, y, groups=ids, sample_weight=np.full(600, 2000))
    assert meta.n_components_ == 128


def test_a_kernel_that_the_most_landmarks_miss_is_warned_of():
    X, y, ids = draw(waves, n_tasks=60, size=10, d=3)
    meta = BayesianMetaRidge(kernel="rbf", kernel_params={"gamma": 20}, mean="linear")
    with pytest.warns(UserWarning, match="stopped at 256 landmarks.*raise n_components"):
        meta.fit(X, y, groups=ids)
    assert meta.set_params(n_components=20).fit(X, y, groups=ids).n_components_ == 20
