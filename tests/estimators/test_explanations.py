"""One task's own model, and the parts of a prediction."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from support import (
    LINEAR,
    RANGE,
    adapt,
    linked_table,
    long_table,
    make_tasks,
    messy_table,
    series_table,
)

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    CPRegressor,
    MetaRidge,
    TaskClassifier,
    TaskRegressor,
)
from sklearn_meta.displays import TaskFitDisplay

PLAIN = long_table(make_tasks(30, 8))
CASES = {
    "linear": (MetaRidge(), PLAIN),
    "rbf": (MetaRidge(kernel="rbf"), PLAIN),
    "default": (BayesianMetaRidge(), PLAIN),
    "stages": (CertifiedLearner(MetaRidge(), target_range=RANGE), PLAIN),
    "counts": (
        BayesianMetaRidge(likelihood="negative_binomial", **LINEAR),
        linked_table("poisson", 20),
    ),
    "messy": (BayesianMetaRidge(), messy_table(20, 10)),
    "series": (BayesianMetaRidge(time="week"), series_table(20)),
}
each_case = pytest.mark.parametrize("name", CASES)


@cache
def fitted(name):
    meta, (X, y) = CASES[name]
    return TaskRegressor(meta.set_params(task="store")).fit(X, y), X, y


@each_case
def test_a_tasks_own_regressor_predicts_as_the_table_does(name):
    model, X, _ = fitted(name)
    rows = X[X["store"] == model.tasks_[3]]
    for asked in [rows, rows.assign(week=rows["week"] + 30)] if name == "series" else [rows]:
        own, features = model.for_task(model.tasks_[3]), asked.drop(columns="store")
        assert_allclose(own.predict(features), model.predict(asked), rtol=1e-6)
        assert_allclose(own.predict_interval(features), model.predict_interval(asked), rtol=1e-6)
    assert_allclose(pickle.loads(pickle.dumps(own)).predict(features), own.predict(features))


@each_case
def test_the_parts_add_up_to_the_prediction(name):
    model, X, _ = fitted(name)
    rows = X.sample(20, random_state=0)
    found = model.explain(rows)
    assert list(found) == ["prior", "task", "prediction"] and found.index.equals(rows.index)
    assert_allclose(found["prediction"], model.predict(rows))
    assert_allclose(found["prior"] + found["task"], found["prediction"])
    assert_allclose(found["prior"], model.meta_.make_regressor().predict_prior(rows), rtol=1e-6)
    assert found["task"].std() > 0.1


@pytest.mark.parametrize("name", ["linear", "rbf", "default", "stages", "counts"])
def test_an_influence_is_the_change_from_leaving_the_row_out(name):
    model, X, y = fitted(name)
    X, y, asked = X[:5].drop(columns="store"), y[:5] + 1, X[20:23].drop(columns="store")
    regressor = model.meta_.make_regressor().fit(X, y)
    without = [adapt(model.meta_, (X.drop(i), np.delete(y, i), asked)) for i in range(5)]
    found = regressor.explain(asked, by="row").pivot(index="labelled_row", columns="row")
    assert_allclose(found, regressor.predict(asked) - without, atol=1e-6)
    assert_allclose(regressor.explain(asked)["prediction"], regressor.predict(asked))


def test_a_table_gives_each_row_its_own_tasks_influences_and_an_unknown_task_none():
    model, X, _ = fitted("linear")
    rows = pl.from_pandas(X.iloc[[9, 0, 0, 10]].assign(store=["s00001", "new", "s00000", "s00001"]))
    found = model.explain(rows, by="row")
    assert isinstance(found, pl.DataFrame)
    assert found["row"].to_list() == [0] * 8 + [2] * 8 + [3] * 8
    own = model.for_task("s00001").explain(X.iloc[[10]], by="row")
    assert_allclose(found["influence"][16:], own["influence"])
    assert model.explain(rows)["task"][1] == 0


def test_a_single_labelled_row_has_all_of_the_influence(cp, new):
    cp.fit(new[0][:1], new[1][:1])
    assert_allclose(cp.explain(new[2], by="row")["influence"], cp.explain(new[2])["task"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_explains_a_probability(n_classes):
    X, y = linked_table("poisson", 20)
    labels = np.array(["a", "b", "c"])[np.digitize(y, [2.5, 6][: n_classes - 1])]
    model = TaskClassifier(BayesianMetaRidge(task="store", **LINEAR)).fit(X, labels)
    found, chances = model.explain(X[:15]), model.predict_proba(X[:15])
    assert_allclose(found["prediction"], chances[:, 1] if n_classes == 2 else chances.max(axis=1))
    assert_allclose(model.for_task(0).predict_proba(X[:15]), chances, atol=1e-6)
    assert_array_equal(model.for_task(0).predict(X[:15]), model.predict(X[:15]))
    assert len(model.explain(X[:2], by="row")) == 30
    assert ("class" in found) == (n_classes == 3)


def test_scikit_learns_inspection_finds_a_tasks_own_slopes():
    model, X, y = fitted("linear")
    own, X, y = model.for_task("s00000"), X[:8].drop(columns="store"), y[:8]
    assert_allclose(own.coef_, model.coef_[0])
    curve = partial_dependence(own, X, ["x0"])
    assert_allclose(np.diff(curve["average"][0]) / np.diff(curve["grid_values"][0]), own.coef_[0])
    found = permutation_importance(own, X, y, random_state=0).importances_mean
    assert found.argmax() == np.argmax(abs(own.coef_) * X.std())


def test_a_task_is_found_by_any_form_of_its_id_and_is_not_changed_later():
    X, y = PLAIN
    X = X.assign(store=np.arange(len(y)) // 16, shelf=["a"] * 8 * 15 + ["b"] * 8 * 15)
    meta = MetaRidge(task=["store", "shelf"]).fit(X, y)
    model = TaskRegressor(FrozenEstimator(meta)).fit(X, y)
    own, before = model.for_task((0, "a")), model.predict(X[:3])
    assert_allclose(model.for_task(model.tasks_[0]).predict(X[:3]), before)
    model.partial_fit(X[:5], y[:5] + 1)
    assert_allclose(own.predict(X[:3]), before)
    for task in [0, (0, "b"), "x"]:
        with pytest.raises(ValueError, match="listed in tasks_"):
            model.for_task(task)


def test_what_cannot_be_explained_says_why(cp, new):
    with pytest.raises(ValueError, match="needs a chorus"):
        CPRegressor().fit(*new[:2]).explain(new[2])
    with pytest.raises(ValueError, match="by must be one of"):
        cp.fit(*new[:2]).explain(new[2], by="column")
    with pytest.raises(ValueError, match="a saved regressor holds none"):
        pickle.loads(pickle.dumps(cp)).explain(new[2], by="row")


def test_the_display_takes_a_table_estimator_and_the_users_names():
    X, y = PLAIN
    X, y = X.rename(columns={"x0": "price $"}), pd.Series(y, name="sales")
    model = TaskRegressor(MetaRidge(task="store")).fit(X, y)
    settings = {"task": "s00002", "feature": "price $", "hold_others": False}
    shown = TaskFitDisplay.from_estimator(model, X, y, ax=Figure().subplots(), **settings)
    assert_allclose(shown.prediction, model.predict(X[16:24]))
    assert_allclose(shown.points["its rows"][1], y[16:24])
    ax = shown.ax_
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == (r"price \$", "sales", "s00002")
    with pytest.raises(TypeError, match="pass task="):
        TaskFitDisplay.from_estimator(model, X)
