import gc

import pytest
from hypothesis import settings
from support import make_tasks

from sklearn_meta import MetaRidge

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# By default the collector keeps searching the many imported modules, for a twentieth of the time.
gc.set_threshold(50_000)


@pytest.fixture
def past():
    return make_tasks(20, 8)


@pytest.fixture
def unseen():
    return make_tasks(30, (6, 12), seed=1)


@pytest.fixture
def new():
    """Five labelled rows of a new task, and rows to predict."""
    ((X, y),) = make_tasks(1, 12, seed=2)
    return X[:5], y[:5], X[5:]


@pytest.fixture
def cp(past):
    return MetaRidge().fit(past).make_regressor()
