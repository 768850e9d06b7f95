import copy
import gzip
import importlib
import io
import os
import pickle
import pickletools
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
import skops.io
from numpy.testing import assert_allclose
from saved_models import (
    BY_FORMAT,
    MODELS,
    OWN_PARTS,
    PAST,
    PORTABLE,
    RELEASED,
    SAVED,
    SAVED_UNDER,
    load_skops,
    outputs,
    signs,
    tolerances,
)
from scipy import sparse
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import Ridge
from support import messy_table

import sklearn_meta
from sklearn_meta import (
    BayesianMetaRidge,
    CPRegressor,
    MetaRidge,
    PerTaskLearner,
    TaskRegressor,
    certify,
    datasets,
    metrics,
    model_selection,
)
from sklearn_meta._persistence import parts, saving

# The examples are tiny, to keep their files small.
pytestmark = pytest.mark.filterwarnings("ignore:shrinkage=.* overfits")

IN_A_NEW_PROCESS = """
import pickle, sys
from pathlib import Path
import joblib, numpy as np
from saved_models import load_skops, outputs

loaders = {".joblib": joblib.load, ".skops": load_skops}
loaders[".pickle"] = lambda path: pickle.loads(path.read_bytes())
for path in list(Path(sys.argv[1]).iterdir()):
    np.save(f"{path}.npy", outputs(path.stem, loaders[path.suffix](path)))
"""


@cache
def fitted(name):
    return MODELS[name][0]()


def test_everything_round_trips_through_a_new_process(tmp_path):
    expected = {}
    for name, (fit, _) in MODELS.items():
        model = fit()
        (tmp_path / f"{name}.pickle").write_bytes(pickle.dumps(model))
        joblib.dump(model, tmp_path / f"{name}.joblib")
        skops.io.dump(model, tmp_path / f"{name}.skops")
        expected[name] = outputs(name, model)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([sys.executable, "-c", IN_A_NEW_PROCESS, tmp_path], env=environment, check=True)
    for name in MODELS:
        for suffix in ["pickle", "joblib", "skops"]:
            found = np.load(tmp_path / f"{name}.{suffix}.npy")
            assert_allclose(found, expected[name], atol=1e-10, err_msg=f"{name}.{suffix}")


@pytest.mark.simulation
@pytest.mark.filterwarnings("ignore::sklearn_meta.exceptions.ExtrapolationWarning")
@pytest.mark.parametrize("name", sorted(BY_FORMAT[RELEASED].keys() - MODELS.keys()))
def test_the_later_examples_round_trip_when_fitted_afresh(name):
    model = BY_FORMAT[RELEASED][name][0]()
    saved = pickle.dumps(model)
    assert b"sklearn_meta._" not in saved
    assert_allclose(outputs(name, pickle.loads(saved)), outputs(name, model))


@pytest.mark.parametrize("name", MODELS)
def test_a_file_names_only_public_classes(name):
    model = fitted(name)
    assert b"sklearn_meta._" not in pickle.dumps(model)
    for path in skops.io.get_untrusted_types(data=skops.io.dumps(model)):
        module, _, member = path.rpartition(".")
        assert not module.startswith("sklearn_meta") or member in sys.modules[module].__all__


def test_so_does_one_of_anything_else_that_users_are_given():
    X, y = signs()
    things = [
        PerTaskLearner(Ridge(), target_range=(0, 1)).make_regressor(),
        metrics.make_loo_scorer(),
        metrics.make_empirical_scorer(),
        metrics.make_bound_scorer(method="stability"),
        datasets.make_episodes(X, np.arange(len(y)) % 6, n_episodes=2, n_per_class=3),
        datasets.make_one_vs_rest_tasks(X, np.arange(len(y)) % 6),
        datasets.make_linear_environment(),
        fitted("sparse").kernel_,
        certify,
    ]
    saved = pickle.dumps(things)
    assert not re.search(rb"sklearn_meta(\.\w+)?\._", saved)
    assert pickle.loads(saved)[1:4] == things[1:4]


def arrays_in(value, is_private=False):
    """Yield the arrays that this package's private objects hold."""
    if isinstance(value, np.ndarray) and is_private:
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from arrays_in(each, is_private)
    elif isinstance(value, parts.Part | saving.Versioned) or sparse.issparse(value):
        is_private = is_private or isinstance(value, parts.Part)
        yield from arrays_in(list(vars(value).values()), is_private)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"curve", "srm", "sparse"}))
def test_learned_arrays_are_read_only_however_the_model_arrives(name):
    model = fitted(name)
    models = [model, copy.deepcopy(model), pickle.loads(pickle.dumps(model, protocol=4))]
    if name in OWN_PARTS:
        path = SAVED / "format_1" / f"{name}.pickle.gz"
        models.append(pickle.loads(gzip.decompress(path.read_bytes())))
    for each in models:
        assert {array.flags.writeable for array in arrays_in(each)} == {False}


def test_what_a_model_shares_is_saved_once_in_every_generation():
    def saved(model):
        joblib.dump(model, file := io.BytesIO())
        return file.getvalue()

    regressor = BayesianMetaRidge(task="task").fit(*PAST).make_regressor()
    alone, first = saved(regressor.chorus), saved(regressor.fit(PAST[0][:5], PAST[1][:5]))
    assert len(saved(joblib.load(io.BytesIO(first)))) < 1.02 * len(first) < 1.2 * len(alone)


def test_a_shallow_copy_shares_its_parts():
    model = fitted("tasks")
    assert_allclose(copy.copy(model).predict(PAST[0]), model.predict(PAST[0]))


def test_a_kernel_of_format_1_works_outside_its_classifier():
    # What the released code writes for the kernel_ of an SVC with gamma=1.
    saved = pickle.dumps(fitted("sparse").kernel_, protocol=0)
    saved = saved.replace(b"sklearn_meta.luckiness", b"sklearn_meta._core.kernels")
    assert_allclose(pickle.loads(saved)(np.eye(2), np.eye(2)), np.exp(2 * np.eye(2) - 2))


def test_a_subclass_of_format_1_keeps_attributes_named_like_ours():
    own = {"_components": 3, "_seen": [1], "_known": 2, "_space": "a", "protocol": 4}
    model = CPRegressor()
    model.__setstate__(own | {"format_version": 1})
    assert vars(model).items() >= own.items()


def test_every_name_in_a_file_of_format_1_still_resolves():
    for line in (SAVED / "format_1" / "names.txt").read_text().split():
        module, _, name = line.rpartition(".")
        assert callable(getattr(importlib.import_module(module), name))


def test_every_released_format_has_its_fixtures():
    assert saving.FORMAT_VERSION - RELEASED in (0, 1)
    for version in range(1, RELEASED + 1):
        found = {path.stem for path in (SAVED / f"format_{version}").glob("*.npy")}
        assert found == set(BY_FORMAT[version])


def test_the_latest_fixtures_hold_every_part_and_every_estimator():
    words = set()
    for path in (SAVED / f"format_{RELEASED}").glob("*.gz"):
        saved = gzip.decompress(path.read_bytes())
        assert b"sklearn_meta._" not in saved
        words |= {word for _, word, _ in pickletools.genops(saved)}
    estimators = {
        name
        for module in (sklearn_meta, model_selection)
        for name in module.__all__
        if hasattr(getattr(module, name), "fit")
    }
    # Only a migration from format 1 makes that prior.
    own = {tag for tag, cls in parts._CLASSES.items() if cls.__module__.startswith("sklearn_meta")}
    assert own - words == {"grouped_prior"}
    assert estimators <= words


@pytest.mark.parametrize("name", ["linear", "regressor", "tasks", "sieve", "sparse"])
def test_another_scikit_learn_gives_its_usual_warning(monkeypatch, name):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("sklearn.base.__version__", "1.0.0")
        saved = pickle.dumps(model := MODELS[name][0]())
    with pytest.warns(InconsistentVersionWarning) as caught:
        loaded = pickle.loads(saved)
    assert caught[-1].message.estimator_name == type(model).__name__
    assert caught[-1].message.original_sklearn_version == "1.0.0"
    assert vars(loaded).keys() == vars(model).keys()


def test_a_chorus_from_format_1_keeps_the_features_that_later_steps_were_fitted_on():
    path = SAVED / "format_1" / "bayesian.pickle.gz"
    old = pickle.loads(gzip.decompress(path.read_bytes())).chorus
    design, components = (
        old._model.prior.basis(old._model.matrix(PAST[0])),
        old._model.prior.components,
    )
    within = sum(part.weights.sum() * part.factor @ part.factor.T for part in components)
    for chorus in [old, pickle.loads(pickle.dumps(old))]:
        assert_allclose(chorus.kernel(PAST[0]), design @ within @ design.T, atol=1e-8)


def test_a_saved_table_model_still_knows_its_past_tasks(tmp_path):
    model = TaskRegressor(BayesianMetaRidge(task="task")).fit(*PAST)
    skops.io.dump(model, tmp_path / "model.skops")
    for loaded in [pickle.loads(pickle.dumps(model)), load_skops(tmp_path / "model.skops")]:
        assert_allclose(loaded.predict_interval(PAST[0]), model.predict_interval(PAST[0]))


@pytest.mark.parametrize(
    "path",
    sorted([*SAVED.glob("*/*.gz"), *SAVED.glob("*/*.skops")]),
    ids=lambda p: f"{p.parent.name}/{p.name}",
)
@pytest.mark.filterwarnings("ignore:.*lie after", "ignore:Trying to unpickle estimator")
def test_a_model_saved_by_an_earlier_release_opens_whole(path):
    name = path.name.split(".")[0]
    if name not in PORTABLE and sklearn.__version__ != SAVED_UNDER:
        pytest.skip(f"it holds objects of scikit-learn {SAVED_UNDER}")
    is_skops = path.suffix == ".skops"
    model = load_skops(path) if is_skops else pickle.loads(gzip.decompress(path.read_bytes()))
    for each in [pickle.loads(pickle.dumps(model)), model]:
        expected = np.load(path.with_name(f"{name}.npy"))
        allowed = tolerances(path.parent.name, name, len(expected)) + 1e-6 * np.abs(expected)
        assert np.isclose(outputs(name, each), expected, 0, allowed, equal_nan=True).all()


@pytest.mark.parametrize("name", ["linear", "regressor", "tasks", "sieve", "sparse"])
def test_a_newer_format_is_refused_even_if_its_parts_are_unknown(monkeypatch, tmp_path, name):
    model = MODELS[name][0]()
    with monkeypatch.context() as later_release:
        later_release.setattr(saving, "FORMAT_VERSION", 99)
        renamed = pickle.dumps(model).replace(b"linear_basis", b"future_basis")
        skops.io.dump(model, tmp_path / "model.skops")
    for load in [lambda: pickle.loads(renamed), lambda: load_skops(tmp_path / "model.skops")]:
        with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
            load()


@pytest.mark.parametrize("meta", [BayesianMetaRidge(varying=["price"]), MetaRidge()], ids=repr)
def test_a_model_of_a_messy_table_is_saved_whole(meta):
    X, y = messy_table(30, 12)
    X, weights = X.assign(chain="a", empty=None), 0.5 + np.arange(len(y)) % 3
    model = TaskRegressor(meta.set_params(task=["chain", "store"])).fit(X, y, None, weights)
    pickled, saved = pickle.dumps(model), skops.io.dumps(model)
    assert b"sklearn_meta._" not in pickled
    trusted = skops.io.get_untrusted_types(data=saved)
    for loaded in (pickle.loads(pickled), skops.io.loads(saved, trusted=trusted)):
        assert_allclose(loaded.predict_interval(X), model.predict_interval(X))
        if hasattr(meta, "summary"):
            assert str(loaded.meta_.summary()) == str(model.meta_.summary())
