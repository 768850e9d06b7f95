"""Work that is cut into pieces gives the same answer, and work that cannot be is refused."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from support import (
    IS_OLD_SKLEARN,
    RANGE,
    adapt,
    each_learner,
    learner,
    long_table,
    make_tasks,
    stack,
)

from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor
from sklearn_meta.model_selection import SieveSearchCV, compare


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@each_learner
@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.simulation
def test_shards_and_workers_change_no_result(monkeypatch, unseen, name, n_jobs):
    def table(tasks, first_id):
        X, y = long_table(tasks, first_id)
        return X.assign(kind=np.where(X["x0"] > 1, "rare", "common")), y

    past = table(make_tasks(25, (1, 14)), 0)
    expected = learner(name, task="store").fit(*past).score(*table(unseen, 50))
    monkeypatch.setattr("sklearn_meta._shards.base.SHARD_CELLS", 150)
    meta = learner(name, task="store", n_jobs=n_jobs).fit(*past)
    assert meta.score(*table(unseen, 50)) == pytest.approx(expected, rel=1e-6)
    parts = [X.drop(columns="store") for _, X in past[0].groupby("store")]
    with pytest.warns(UserWarning, match="already seen exactly these tasks"):
        meta.score([(X, past[1][X.index]) for X in parts])


def test_prototypes_keep_their_order_across_shards(monkeypatch, new):
    tasks = make_tasks(25, (1, 14))
    expected = MetaRidge().fit(tasks).prototype_outputs(new[0])
    monkeypatch.setattr("sklearn_meta._shards.base.SHARD_CELLS", 100)
    assert_allclose(MetaRidge().fit(tasks).prototype_outputs(new[0]), expected)


@pytest.mark.parametrize("name", ["linear", "rbf", "mixed"])
def test_one_huge_task_pads_no_other(name):
    tasks = make_tasks(10_000, 5) + make_tasks(1, 50_000, seed=1)
    assert peak_bytes(lambda: learner(name).fit(tasks)) < 250 * 2**20


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.simulation
def test_extra_memory_is_under_half_of_a_large_input(as_list):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(150_000, 10, 10)), random.normal(size=(150_000, 10))
    shuffled = (X.reshape(-1, 10), y.ravel(), random.permutation(y.size) // 10)
    data = (list(zip(X, y, strict=True)),) if as_list else shuffled
    # A few shards are in flight whatever the size of the input.
    assert peak_bytes(lambda: MetaRidge().fit(*data)) < (X.nbytes + y.nbytes) / 2 + 24 * 2**20


@pytest.mark.parametrize("kernel", ["rbf", RBF()])
def test_an_exact_kernel_beyond_working_memory_is_chunked(new, kernel):
    tasks, meta = make_tasks(150, (2, 14)), MetaRidge(kernel=kernel, n_components=None)
    expected = adapt(meta.fit(tasks), new)
    with config_context(working_memory=2):
        assert peak_bytes(lambda: meta.fit(tasks)) < 8 * len(stack(tasks)[1]) ** 2 / 2
        assert_allclose(adapt(meta, new), expected, rtol=1e-7)


@pytest.mark.parametrize("primer", [None, Ridge()])
def test_automatic_components_approximate_a_new_task_too_large_to_be_exact(past, primer):
    (X, y), meta = make_tasks(1, 300, seed=3)[0], MetaRidge(kernel="rbf", primer=primer).fit(past)
    exact = adapt(meta, (X, y, past[0][0]))
    with config_context(working_memory=1):
        assert 0 < np.abs(adapt(meta, (X, y, past[0][0])) - exact).max() < 1e-4


def test_what_cannot_be_chunked_is_refused_before_it_is_allocated(past):
    huge, exact = make_tasks(1, 50_000), MetaRidge(kernel="rbf", n_components=None)

    def refuse():
        for attempt in [
            lambda: exact.fit(past + huge),
            lambda: exact.fit(past).make_regressor().fit(*huge[0]),
            lambda: exact.set_params(n_components=40_000).fit(huge),
        ]:
            with pytest.raises(ValueError, match=r"working_memory.*n_components"):
                attempt()

    assert peak_bytes(refuse) < 30 * 2**20


def sparse_tasks(n_tasks, size, width, seed=0):
    """Ten busy columns that carry the signal, then many rare ones."""
    tasks = make_tasks(n_tasks, size, 10, seed)
    rare = sparse.random_array(
        (n_tasks * size, width - 10),
        density=10 / width,
        format="csr",
        random_state=np.random.default_rng(seed),
    )
    return [
        (sparse.hstack([sparse.csr_array(X + 1), rare[i * size : (i + 1) * size]], "csr"), y)
        for i, (X, y) in enumerate(tasks)
    ]


@pytest.mark.parametrize("working_memory", [1024, 0.5], ids=["direct", "iterative"])
@pytest.mark.parametrize(
    "form", [sparse.csr_matrix, sparse.csr_array.toarray], ids=["sparse", "dense"]
)
def test_the_wide_route_equals_the_narrow_one(monkeypatch, form, working_memory):
    *past, (X, y) = sparse_tasks(21, 8, 60)
    narrow = MetaRidge().fit(past)
    expected = narrow.make_regressor().fit(X[:5], y[:5])
    for module in ["_learning.prototypes.setup", "_preprocessing.encoding.encoder"]:
        monkeypatch.setattr(f"sklearn_meta.{module}.MAX_NARROW", 20)
    with config_context(working_memory=working_memory):
        wide = MetaRidge().fit([(form(A), t) for A, t in past])
    assert wide.chorus_._model.prior.basis.exact is not None
    found = wide.make_regressor().fit(X[:5].toarray(), y[:5])
    assert_allclose(found.predict_interval(X), expected.predict_interval(X.toarray()), rtol=1e-7)
    assert_allclose(
        np.r_[found.intercept_, found.coef_], np.r_[expected.intercept_, expected.coef_], atol=1e-7
    )
    assert_allclose(wide.transform(X) @ wide.transform(X).T, narrow.chorus_.kernel(X), atol=1e-7)


@pytest.mark.parametrize(
    "meta",
    [MetaRidge(), MetaRidge(kernel="rbf"), MetaRidge(n_components=50), learner("cv")],
    ids=str,
)
@pytest.mark.simulation
def test_a_hundred_thousand_sparse_columns_are_never_dense(meta):
    tasks, new = sparse_tasks(300, 8, 100_000), sparse_tasks(20, 8, 100_000, seed=1)
    X, y, ids = (
        sparse.vstack([X for X, _ in tasks]),
        np.concatenate([y for _, y in tasks]),
        np.arange(2400) // 8,
    )

    def work():
        model = TaskRegressor(meta).fit(X, y, ids)
        assert np.isfinite(model.predict(X, ids)).all() and model.meta_.score(new) < 0

    assert peak_bytes(work) < X.shape[0] * X.shape[1] * 8 / 8


def test_wide_sparse_rows_refuse_what_would_make_them_dense():
    tasks = sparse_tasks(100, 8, 100_000)
    with pytest.raises(ValueError, match="chorus_features"):
        MetaRidge().fit(tasks).transform(tasks * 3)
    with pytest.raises(ValueError, match="needs dense rows"):
        MetaRidge(kernel=RBF()).fit(tasks)
    with pytest.raises(ValueError, match="shrinkage=0"):
        learner("mixed").fit(tasks)
    assert np.isfinite(list(compare(MetaRidge(), tasks[:12]).mse.values())).all()


def test_the_bayesian_learner_reduces_wide_rows_alike_in_either_form():
    *past, (X, y) = sparse_tasks(13, 8, 1100)
    meta, new = BayesianMetaRidge(kernel="linear", mean="linear"), (X[:5], y[:5], X[5:])
    assert_allclose(
        adapt(meta.fit(past), new),
        adapt(meta.fit([(A.toarray(), t) for A, t in past]), new),
        rtol=1e-5,
    )


def test_thousands_of_levels_are_sparse_indicators_for_a_users_own_kernel():
    X, y, ids = stack(make_tasks(400, 8))
    table = pd.DataFrame({"x": X[:, 0], "customer": [f"c{i % 3000}" for i in range(3200)]})
    with pytest.warns(UserWarning, match="3,000 indicators"):
        meta = MetaRidge(kernel=lambda A, B: A @ B.T).fit(table, y, ids)
    assert meta.chorus_._model.scaling.standardiser.is_sparse
    assert len(meta.chorus_.coef_names) == 3001


class Recorder:
    max_propagation_depth = None

    def __init__(self):
        self.events, self.names = [], set()

    def __deepcopy__(self, memo):
        return self

    def setup(self, estimator, context):
        self.events.append("setup")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(1)
        self.names.add(context.task_name)

    def on_fit_task_end(self, estimator, context):
        self.events.append(-1)

    def teardown(self, estimator, context):
        self.events.append("teardown")


@pytest.mark.skipif(IS_OLD_SKLEARN, reason="scikit-learn has callbacks from 1.9")
@pytest.mark.parametrize("name", ["linear", "cv", "mixed", "sieve"])
def test_fits_and_searches_report_progress(monkeypatch, past, name):
    monkeypatch.setattr("sklearn_meta._shards.base.SHARD_CELLS", 150)
    sieve = SieveSearchCV(MetaRidge(target_range=RANGE), {"mu": [0, 0.5, 1]}, bound="kl")
    recorder = Recorder()
    (sieve if name == "sieve" else learner(name)).set_callbacks(recorder).fit(past)
    first, *steps, last = recorder.events
    assert (first, last, sum(steps)) == ("setup", "teardown", 0) and len(steps) >= 10


@pytest.mark.skipif(IS_OLD_SKLEARN, reason="scikit-learn has callbacks from 1.9")
def test_cross_validation_reports_the_fit_of_each_fold(past):
    meta = MetaRidge().fit(past).set_callbacks(recorder := Recorder())
    compare(meta, past, cv=3)
    assert recorder.events.count("setup") == 3
    meta.calibrate(past, cv=2)
    assert recorder.events.count("setup") == 5


@pytest.mark.skipif(IS_OLD_SKLEARN, reason="scikit-learn has callbacks from 1.9")
def test_a_table_reports_its_own_stages_and_its_learners(past):
    class Propagated(Recorder):
        max_propagation_depth = None

    model = TaskRegressor(BayesianMetaRidge()).set_callbacks(recorder := Propagated()).fit(past)
    first, *steps, last = recorder.events
    assert (first, last, sum(steps)) == ("setup", "teardown", 0)
    assert recorder.names >= {"grow trees", "learn the prior", "adapt to tasks"}
    # A local class cannot be pickled, so this shows that nothing else holds on to it.
    pickle.dumps(model.set_callbacks())
