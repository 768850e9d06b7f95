"""BLAS runs on one thread inside the package, and as the caller set it outside."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.preprocessing import FunctionTransformer
from support import RANGE, each_learner, learner, stack
from threadpoolctl import ThreadpoolController

from sklearn_meta import CertifiedLearner, MetaRidge, TaskRegressor, certify
from sklearn_meta._utils.threads import single_threaded, threads_for


@pytest.fixture
def counts():
    """Set three threads, and return a function that reads the setting."""
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        pytest.skip("threadpoolctl cannot control this BLAS")
    with blas.limit(limits=3):
        yield lambda: {each.num_threads for each in blas.lib_controllers}


@each_learner
def test_every_step_runs_on_one_thread(name, counts, past, unseen):
    found = set()

    def spy(X):
        found.update(counts())
        return X

    meta = learner(name, preprocessor=FunctionTransformer(spy), target_range=RANGE)
    X, y, ids = stack(past)
    model = TaskRegressor(meta).fit(X, y, ids)
    model.predict_interval(X, groups=ids)
    model.meta_.make_regressor().fit(X[:5], y[:5]).predict(X)
    certify(model.meta_, unseen)
    assert found == {1} and counts() == {3}


def test_an_error_leaves_the_setting_as_it_was(counts, past):
    with pytest.raises(ValueError, match="target_range"):
        CertifiedLearner(MetaRidge()).fit(past)
    assert counts() == {3}


def test_so_do_fits_that_overlap(counts, past):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: MetaRidge().fit(past[:n]), np.arange(60) % 18 + 2))
    assert counts() == {3}


def test_a_large_factorisation_gets_the_callers_threads(counts):
    @single_threaded
    def inside(n_rows):
        with threads_for(n_rows):
            during = counts()
        return during, counts()

    assert inside(100) == ({1}, {1})
    assert inside(5000) == ({3}, {1})
    assert counts() == {3}
