"""Two labels that all tasks share: both classifiers, and their scores and certificates."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from support import LINEAR, linked_learner, linked_table

from sklearn_meta import (
    BayesianMetaRidge,
    CPClassifier,
    MetaRidge,
    TaskClassifier,
    TaskRegressor,
    certify,
)
from sklearn_meta.datasets import make_one_vs_rest_tasks
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold, compare

WORDS = np.array(["no", "yes"])
QUICK = BayesianMetaRidge(likelihood="bernoulli", task="store", **LINEAR)


def worded(n_tasks, seed=0):
    X, y = linked_table("bernoulli", n_tasks, seed=seed)
    return X, WORDS[y]


@cache
def fitted():
    return clone(QUICK).fit(*worded(60))


@pytest.mark.parametrize(
    "write",
    [lambda y: y == 1, lambda y: 2.0 * y - 1, lambda y: pd.Series(WORDS[y], dtype="category")],
)
def test_any_two_labels_give_the_same_probabilities(write):
    (X, y), (X_new, y_new) = linked_table("bernoulli", 60), linked_table("bernoulli", 1, seed=1)
    classifier = clone(QUICK).fit(X, write(y)).make_classifier().fit(X_new, write(y_new))
    expected = fitted().make_classifier().fit(X_new, WORDS[y_new]).predict_proba(X)
    assert_allclose(classifier.predict_proba(X), expected)
    assert_array_equal(classifier.classes_, write(np.arange(2)))
    assert_array_equal(classifier.predict(X), write(expected.argmax(axis=1)))
    assert_allclose(expit(classifier.decision_function(X)), expected[:, 1])


def test_a_classifier_knows_both_classes_whatever_its_rows_hold():
    X, _ = worded(1, seed=1)
    chances = [fitted().make_classifier().fit(X[:5], [w] * 5).predict_proba(X) for w in WORDS]
    prior = fitted().make_regressor().predict_prior(X)
    assert np.all((chances[0][:, 1] < prior) & (prior < chances[1][:, 1]))
    assert fitted().classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match=r"\['no', 'yes'\], got 'Yes' in row 1"):
        fitted().make_classifier().fit(X[:2], ["no", "Yes"])
    with pytest.raises(ValueError, match=r"the chorus's \['no', 'yes'\], got \[0, 1\]"):
        CPClassifier(fitted().chorus_, classes=[0, 1]).fit(X[:2], [0, 1])


def test_many_rows_overrule_past_tasks_that_were_all_alike():
    X, _ = worded(60)
    meta = clone(QUICK).fit(X, np.arange(len(X)) % 15 == 0)
    rows = X[:40].assign(store=0)
    assert meta.make_classifier().fit(rows, [True] * 40).predict_proba(rows)[:, 1].min() > 0.8


def test_classes_fixes_the_columns_under_any_chorus(past, new):
    X, chorus = new[0], MetaRidge().fit(past).chorus_
    lone = CPClassifier(chorus, classes=["b", "a"]).fit(X, ["a"] * 5)
    assert lone.classes_.tolist() == ["a", "b"]
    assert lone.decision_function(X).max() < 0
    assert not hasattr(lone, "predict_proba")
    some = CPClassifier(classes=list("abc")).fit(X, list("ccaac"))
    assert_array_equal(some.predict(X), CPClassifier().fit(X, list("ccaac")).predict(X))
    assert some.decision_function(X).shape == (5, 3)
    for classes, message in [(["a"], "at least two labels"), (["a", "b"], "got 'c' in row 0")]:
        with pytest.raises(ValueError, match=message):
            CPClassifier(classes=classes).fit(X, list("ccaac"))


@pytest.mark.parametrize(
    "meta", [MetaRidge(task="store"), BayesianMetaRidge(task="store", **LINEAR)]
)
def test_a_gaussian_learner_of_two_values_points_to_bernoulli(meta):
    X, y = linked_table("bernoulli", 20)
    with pytest.warns(UserWarning, match="likelihood='bernoulli'"):
        clone(meta).fit(X, y).make_classifier()
    against_the_rest = make_one_vs_rest_tasks(X[["x0", "x1"]], X["store"] % 4)
    assert clone(meta).set_params(task=None).fit(against_the_rest).make_classifier().classes is None


def test_a_table_classifier_is_each_tasks_own_classifier():
    (X, y), (X_new, y_new) = worded(60), worded(2, seed=1)
    model = TaskClassifier(QUICK).fit(X, y).partial_fit(X_new[:5], y_new[:5], classes=WORDS)
    own = fitted().make_classifier().fit(X_new[:5], y_new[:5])
    assert_allclose(model.predict_proba(X_new[:15]), own.predict_proba(X_new[:15]))
    assert_allclose(model.decision_function(X_new[:15]), own.decision_function(X_new[:15]))
    assert model.score(X_new[:15], y_new[:15]) == own.score(X_new[:15], y_new[:15])
    prior = fitted().make_regressor().predict_prior(X_new[15:])
    assert_allclose(model.predict_proba(X_new[15:])[:, 1], prior)
    assert model.coef_.shape == (61, 2)
    with pytest.warns(UserWarning, match="No scored row"):
        model.score(X_new[15:], y_new[15:])
    with pytest.raises(ValueError, match="classes must be None or"):
        model.partial_fit(X_new[15:], y_new[15:], classes=["a", "b"])
    assert len(model.tasks_) == 61
    cv = KFold(2, shuffle=True, random_state=0)
    assert cross_val_score(TaskClassifier(QUICK), X, y, cv=cv, scoring="roc_auc").min() > 0.6
    assert TaskRegressor(QUICK).task_errors(X, y, cv=2).mean() < 0.25


def test_a_table_classifier_needs_a_bernoulli_learner_and_two_labels(past):
    X, y = worded(10)
    for meta in (
        MetaRidge(),
        BayesianMetaRidge(likelihood="gaussian"),
        FrozenEstimator(MetaRidge().fit(past)),
    ):
        with pytest.raises(ValueError, match="likelihood='bernoulli'"):
            TaskClassifier(meta).fit(X, y)
    with pytest.raises(ValueError, match=r"row 3 \(task 0\) has 'ye'"):
        TaskClassifier(QUICK).fit(X, np.where(X.index == 3, "ye", y))
    with pytest.raises(ValueError, match="only one class, 'no'"):
        TaskClassifier(QUICK).fit(X, ["no"] * len(X))


def test_scores_and_certificates_on_a_long_table_of_words():
    meta, (X, y) = fitted(), worded(200, seed=1)
    coded = (y == "yes").astype(int)
    numeric = clone(QUICK).fit(*linked_table("bernoulli", 60))
    for loss in ("zero_one", "squared"):
        certificate, scorer = certify(meta, X, y, loss=loss), make_few_shot_scorer(loss=loss)
        assert certificate.estimate == pytest.approx(-scorer(meta, X, y))
        assert certificate.bound == certify(numeric, X, coded, loss=loss).bound
        assert certificate.estimate < certificate.bound < 0.5
        assert "episodes" not in str(certificate)
        with pytest.raises(ValueError, match="already seen the rows"):
            certify(meta, worded(60)[0].eval("store = store + 5000"), worded(60)[1], loss=loss)
    assert meta.score(X, y) == pytest.approx(-certificate.estimate)
    always = FrozenEstimator(DummyClassifier(strategy="constant", constant="no").fit(X, y))
    gain = certify(meta, X, y, loss="zero_one", baseline=always)
    error = -make_few_shot_scorer(loss="zero_one")(meta, X, y)
    assert gain.estimate == pytest.approx(error - coded.mean(), abs=0.01)


@pytest.mark.parametrize("labels", [(1, 2), (-1, 1)])
def test_squared_errors_are_in_the_units_of_numeric_labels(labels):
    found, tables = [], [linked_table("bernoulli", 60, seed=seed) for seed in (0, 1)]
    for values in (np.arange(2), np.array(labels)):
        past, new = ((X, values[y]) for X, y in tables)
        own, plain = (
            clone(QUICK).fit(*past),
            MetaRidge(task="store", target_range=values).fit(*past),
        )
        scores = [certify(a, *new, baseline=b).estimate for a, b in [(own, plain), (plain, own)]]
        errors = compare({"own": QUICK, "plain": FrozenEstimator(plain)}, *new).mse
        found.append(np.array([*scores, own.score(*new), *errors.values()]) / np.ptp(values) ** 2)
        table, one = (
            TaskRegressor(QUICK).fit(*past),
            own.make_regressor().fit(new[0][:9], new[1][:9]),
        )
        found[-1] = np.r_[found[-1], table.score(*past), one.score(new[0][:15], new[1][:15])]
    assert_allclose(*found, atol=1e-9)
    with pytest.raises(ValueError, match="needs no target_range"):
        clone(QUICK).set_params(target_range=(1, 2)).fit(*past)


def test_a_first_partial_fit_takes_the_classes():
    X, _ = worded(5)
    model = TaskClassifier(QUICK).partial_fit(X, ["no"] * len(X), classes=WORDS)
    assert (model.classes_.tolist(), set(model.predict(X))) == (["no", "yes"], {"no"})


def test_the_batched_error_rate_is_that_of_the_classifier():
    X, y = worded(10, seed=1)
    X, y = X[X.index % 15 < 4], y[X.index % 15 < 4]
    wrong = [
        fitted()
        .make_classifier()
        .fit(rows.drop(i), y[X.index.get_indexer(rows.drop(i).index)])
        .predict(rows.loc[[i]])[0]
        != y[X.index.get_loc(i)]
        for _, rows in X.groupby("store")
        for i in rows.index
    ]
    assert -make_few_shot_scorer(None, loss="zero_one")(fitted(), X, y) == pytest.approx(
        np.mean(wrong)
    )


def test_comparisons_and_searches_on_a_long_table_of_words():
    X, y = worded(90, seed=1)
    scorer, cv = make_few_shot_scorer(loss="zero_one"), TaskKFold(2, task="store")
    search = GridSearchCV(
        QUICK, {"varying": [[], "all"]}, scoring=scorer, cv=cv, error_score="raise"
    )
    learners = {
        "own": QUICK,
        "frozen": FrozenEstimator(fitted()),
        "numbers": MetaRidge(task="store"),
    }
    errors = compare(learners, X, y).mse
    assert max(errors["own"], errors["frozen"]) < min(errors["per-task ridge"], 0.25)
    assert -0.5 < search.fit(X, y).best_score_ < -0.2
    sieve = SieveSearchCV(QUICK, {}, bound=make_bound_scorer(loss="zero_one")).fit(X, y)
    assert sieve.make_classifier().fit(X[:5], y[:5]).predict_proba(X).shape == (len(X), 2)
    assert linked_learner("bernoulli").classes_.tolist() == [0, 1]
