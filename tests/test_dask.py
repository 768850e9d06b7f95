import os
import signal
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from support import RANGE, in_unit_ball, learner, long_table, make_tasks

from sklearn_meta import MetaRidge, certify, certify_by_stability
from sklearn_meta.metrics import make_few_shot_scorer

# A cluster's sockets are closed by its own threads, at times of their choosing.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def table():
    """Shuffled, so that every task starts out split across partitions."""
    X, y = long_table(in_unit_ball(make_tasks(300, (1, 16), 3)))
    return X.assign(y=y, kind=np.where(X["x0"] > 0.5, "rare", "common")).sample(
        frac=1, random_state=0
    )


@pytest.fixture(scope="module")
def lazy(table, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parquet")
    for index in range(10):
        table[index::10].to_parquet(folder / f"{index}.parquet")
    return dd.read_parquet(folder)


def predictions(meta, table):
    rows = table.drop(columns=["store", "y"])
    return meta.make_regressor().fit(rows[:5], table["y"][:5]).predict(rows[5:50], return_std=True)


def in_memory(table, **settings):
    return MetaRidge(task="store", **settings).fit(table.drop(columns="y"), table["y"])


@pytest.mark.parametrize(
    "settings", [{}, {"kernel": "rbf"}, {"kernel": "laplacian", "n_components": 20}]
)
def test_a_dask_fit_equals_the_one_in_memory(table, lazy, settings):
    meta = MetaRidge(task="store", **settings).fit(lazy.drop(columns="y"), lazy["y"])
    assert meta.chorus_.n_tasks == 300
    assert_allclose(
        predictions(meta, table),
        predictions(in_memory(table, **settings), table),
        rtol=0,
        atol=1e-8,
    )


def test_a_frozen_preprocessor_fixed_scaling_and_partial_fit(table, lazy):
    table, lazy = table.drop(columns="kind"), lazy.drop(columns="kind")
    frozen = {"preprocessor": FrozenEstimator(StandardScaler().fit(table[["x0", "x1", "x2"]]))}
    found = MetaRidge(task="store", **frozen).fit(lazy, "y")
    assert_allclose(
        predictions(found, table), predictions(in_memory(table, **frozen), table), atol=1e-8
    )

    late = table[table["store"] >= "s00003"]
    found = MetaRidge(task="store", scaling="fixed").fit(lazy[lazy["store"] < "s00003"], "y")
    found.partial_fit(late.drop(columns="y"), late["y"])
    assert_allclose(
        predictions(found, table), predictions(in_memory(table, scaling="fixed"), table), atol=1e-8
    )
    with pytest.raises(ValueError, match="Dask"):
        certify_by_stability(found, table.drop(columns="y"), table["y"], min_task_size=1)


def test_what_needs_each_task_is_refused(table, lazy):
    meta, new = (
        MetaRidge(task="store", target_range=RANGE).fit(lazy, "y"),
        long_table(make_tasks(9, 8, 3), 500),
    )
    new = (new[0].assign(kind="common"), new[1])
    for attempt in [
        lambda: meta.prototype_outputs(new[0]),
        lambda: meta.score(*new),
        lambda: certify(meta, *new),
    ]:
        with pytest.raises(ValueError, match="Dask"):
            attempt()
    assert "no record" in str(certify(meta, *new, assume_unseen=True))
    assert meta.calibrate(*new, assume_unseen=True).chorus_.calibrated_shots == (5,)


@pytest.mark.parametrize(
    ("meta", "y", "message"),
    [
        (MetaRidge(), "y", "task="),
        (MetaRidge(task="store"), "price", "Dask Series"),
        (MetaRidge(task="store", kernel="rbf", n_components=None), "y", "exact kernel"),
        (MetaRidge(task="store", primer=Ridge()), "y", "primer"),
        (MetaRidge(task="store", preprocessor=StandardScaler()), "y", "FrozenEstimator"),
        (MetaRidge(task="store", target_range=(0, 0.5)), "y", "in task 's0"),
        (learner("mixed", task="store"), "y", "only MetaRidge.fit"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused_by_name(lazy, meta, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        meta.fit(lazy, y)


def test_searches_and_fits_run_under_joblibs_dask_backend(client, past, monkeypatch):
    monkeypatch.setattr("sklearn_meta._core.shards.SHARD_CELLS", 150)

    def scores():
        search = GridSearchCV(
            MetaRidge(), {"mu": [0, 1]}, scoring=make_few_shot_scorer(), n_jobs=-1, cv=2
        )
        return search.fit(past).best_score_, learner("cv", n_jobs=-1).fit(past).chorus_.kernel(
            past[0][0]
        ).sum()

    with joblib.parallel_config(backend="sequential"):
        expected = scores()
    with joblib.parallel_config(backend="dask"):
        assert_allclose(scores(), expected)


def test_losing_a_worker_midway_changes_nothing(client, table, lazy, tmp_path):
    client_pid, flag = os.getpid(), str(tmp_path / "ended")

    def kernel(A, B):
        """Ends the first of this test's own workers that evaluates it."""
        if os.getpid() != client_pid and not Path(flag).exists():
            Path(flag).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return (1 + A @ B.T) ** 2

    before, settings = set(client.run(os.getpid).values()), {"kernel": kernel, "n_components": 30}
    meta = MetaRidge(task="store", **settings).fit(lazy, "y")
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    assert_allclose(
        predictions(meta, table),
        predictions(in_memory(table, **settings), table),
        rtol=0,
        atol=1e-8,
    )
