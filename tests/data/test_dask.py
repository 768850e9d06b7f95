import os
import signal
from pathlib import Path

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import RANGE, in_unit_ball, learner, long_table, make_tasks, messy_table

from sklearn_meta import MetaRidge, TaskRegressor, certify, certify_by_stability
from sklearn_meta.metrics import make_few_shot_scorer

pytestmark = [
    pytest.mark.simulation,
    # A cluster's sockets are closed by its own threads, at times of their choosing.
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]


@pytest.fixture(scope="module")
def client():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        # The scheduler serves HTTP even with no dashboard, and two test runs may overlap.
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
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
    for index in range(4):
        table[index::4].to_parquet(folder / f"{index}.parquet")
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
        (learner("cv", task="store"), "y", "Only the fit of MetaRidge"),
        (TaskRegressor(learner("cv", task="store")), "y", "FrozenEstimator"),
        (learner("mixed", task="store", preprocessor=StandardScaler()), "y", "FrozenEstimator"),
    ],
)
def test_what_a_cluster_cannot_do_is_refused_by_name(lazy, meta, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        meta.fit(lazy, y)


def test_searches_and_fits_run_under_joblibs_dask_backend(client, past, monkeypatch):
    monkeypatch.setattr("sklearn_meta._shards.base.SHARD_CELLS", 150)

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


def test_nor_does_it_for_a_mixed_model_of_a_whole_table(client, table, lazy, tmp_path, monkeypatch):
    monkeypatch.setattr("sklearn_meta._dask.shards._SMALL", 0)
    client_pid, calls = os.getpid(), tmp_path / "calls"

    def columns(X):
        """Ends one of this test's own workers, once the table is shuffled and measured."""
        if os.getpid() != client_pid:
            with calls.open("a") as file:
                file.write(".")
                is_time = file.tell() >= 6 and not (tmp_path / "ended").exists()
            if is_time:
                (tmp_path / "ended").touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return X[["x0"]]

    step = FrozenEstimator(FunctionTransformer(columns))
    quick = {"max_samples": 500, "varying": [], "tol": 0.3, "robust": False}
    model = TaskRegressor(learner("mixed", task="store", preprocessor=step, **quick))
    X, lazy = table.drop(columns="y"), lazy.repartition(npartitions=2)
    expected = clone(model).fit(X, table["y"])
    rows = lazy.drop(columns="y")
    found = rows.assign(found=model.fit(lazy, "y").predict(rows)).compute()
    client.wait_for_workers(2)
    assert (tmp_path / "ended").exists()
    assert_allclose(found["found"], expected.predict(found[list(X)]), atol=1e-7)


@pytest.fixture(scope="module")
def files(table, client, tmp_path_factory):
    """Read from CSV, each partition's index starts again at 0."""
    folder = tmp_path_factory.mktemp("csv")
    for index, rows in enumerate(np.array_split(np.arange(len(table)), 4)):
        table.iloc[rows].to_csv(folder / f"{index}.csv", index=False)
    return dd.read_csv(folder / "*.csv")


@pytest.mark.parametrize(
    "apart",
    [
        lambda X, y: (X.persist(), y.persist()),
        lambda X, y: (X, y.repartition(npartitions=3)),
        lambda X, y: (X.repartition(npartitions=7), y),
    ],
)
@pytest.mark.filterwarnings("ignore:Running on a single-machine scheduler")
@pytest.mark.parametrize("scheduler", ["distributed", "threads"])
def test_targets_pair_with_their_own_rows(table, files, apart, scheduler):
    shuffle = {"dataframe.shuffle.method": "disk"} if scheduler == "threads" else {}
    with dask.config.set({"scheduler": scheduler, **shuffle}):
        meta = MetaRidge(task="store").fit(*apart(files.drop(columns="y"), files["y"]))
    assert_allclose(predictions(meta, table), predictions(in_memory(table), table), atol=1e-8)


def test_lazy_predictions_pair_with_their_own_rows(table, files):
    model = TaskRegressor(MetaRidge(task="store")).fit(table.drop(columns="y"), table["y"])
    found = files.assign(y=model.predict(files.drop(columns="y"))).compute()
    assert_allclose(found["y"], model.predict(table.drop(columns="y")))


def test_targets_in_another_order_or_number_are_refused(files):
    X = files.drop(columns="y")
    for y, message in [
        (files.sort_values("x0")["y"], "same order"),
        (files["y"][files["x0"] > 0], "inconsistent numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            MetaRidge(task="store").fit(X, y)


def test_object_columns_are_read_as_their_computed_table_is(table, in_this_thread):
    table = table.assign(flag=table["x1"] > 0, b=2).astype(
        dict.fromkeys(["x0", "flag", "b"], object)
    )
    lazy = dd.from_pandas(table, 3, sort=False)
    lazy = lazy.assign(b="zone" + lazy["b"])
    meta, expected = MetaRidge(task="store").fit(lazy, "y"), in_memory(table := lazy.compute())
    assert meta.chorus_.coef_names == expected.chorus_.coef_names
    assert {"x0", "flag_True", "b_zone2"} <= set(meta.chorus_.coef_names)
    assert_allclose(predictions(meta, table), predictions(expected, table), atol=1e-8)


@pytest.fixture
def in_this_thread():
    """How a table is read does not depend on the scheduler, and this one is far quicker."""
    with dask.config.set(scheduler="synchronous"):
        yield


def test_a_table_as_people_type_it_is_read_as_the_clean_one(in_this_thread):
    X, y = messy_table(30, 12)
    X = X.assign(store="s" + X["store"].astype(str), size=X["store"] % 7, y=y)
    typed = X.assign(
        store=X["store"].mask(X.index % 2 == 0, X["store"] + " "),
        day=X["day"].dt.strftime("%d/%m/%Y"),
        size=X["size"].where(X.index % 12 == 0),
    )
    lazy = dd.from_pandas(typed.sample(frac=1, random_state=0), 5, sort=False)
    meta = MetaRidge(task="store", time="day")
    found, expected = clone(meta).fit(lazy, "y").chorus_, meta.fit(X, "y").chorus_
    assert_allclose(
        *(each.prior_mean(X.drop(columns="y")) for each in (found, expected)), atol=1e-6
    )
    typed.loc[5, "store"] = "S0"
    with pytest.raises(ValueError, match="ids 'S0' and 's0' are nearly the same"):
        meta.fit(dd.from_pandas(typed, 5), "y")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_gaps_dates_many_levels_weights_and_two_ids_are_read_as_in_memory(in_this_thread, kernel):
    X, y = messy_table(60, 12)
    X = X.assign(opened=X["day"].dt.date, chain=X["store"] % 7, store=X["store"] // 7)
    wait = pd.to_timedelta(X.index.to_series() % 50, unit="h")
    X = X.assign(wait=wait.astype(object), clock=(X["day"] + wait).dt.time)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    meta = MetaRidge(task=["chain", "store"], kernel=kernel, n_components=20)
    expected = clone(meta).fit(X, y, sample_weight=weights).chorus_
    lazy = dd.from_pandas(X.assign(y=y, w=weights).sample(frac=1, random_state=0), 4, sort=False)
    for data in [(lazy, "y", None, "w"), (lazy[list(X)], lazy["y"], None, lazy["w"])]:
        found = meta.fit(*data).chorus_
        assert found.coef_names == expected.coef_names
        assert {"product_effect", "opened_year_sin1", "price_missing"} <= set(found.coef_names)
        used = X[weights > 0]
        assert_allclose(found.prior_mean(used), expected.prior_mean(used), atol=1e-5)


def test_mistyped_text_and_a_table_of_only_ids_on_dask(in_this_thread):
    X, y = messy_table(30, 8)
    table = X[["store"]].assign(y=y)
    found = MetaRidge(task="store").fit(dd.from_pandas(table, 3), "y").chorus_
    assert_allclose(found.prior_mean(X[["store"]]), y.mean(), rtol=1e-3)
    table = table.assign(size=[*np.arange(239) / 7, "?"], day=X["day"].astype(str))
    with pytest.raises(ValueError, match=r"plain numbers in column 'size'.*got '\?'"):
        MetaRidge(task="store").fit(dd.from_pandas(table, 3), "y")
    with pytest.raises(ValueError, match="sample_weight must be a Dask Series"):
        MetaRidge(task="store").fit(dd.from_pandas(table, 3), "y", sample_weight=np.ones(240))


def test_partial_fit_refuses_fitted_ids_in_a_dask_table(table, in_this_thread):
    with pytest.raises(ValueError, match="partial_fit adds new tasks"):
        in_memory(table).partial_fit(dd.from_pandas(table[:50], 2, sort=False), "y")
