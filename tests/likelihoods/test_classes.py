"""Ratings, and a choice among several classes."""

import copy
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from support import LINEAR, after_five_rows

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    CPRegressor,
    TaskClassifier,
    TaskRegressor,
    certify,
)
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import TaskKFold, compare

LEVELS, CUTS = np.array(["poor", "fair", "good", "great"]), np.array([-1.5, 0, 2])


def table(kind, n_tasks, seed=0):
    """Return rows, their labels, and the true probabilities of the ``LEVELS``."""
    random, person = np.random.default_rng(seed), np.arange(n_tasks).repeat(12)
    x = random.normal(size=(len(person), 1))
    if kind == "ordinal":
        above = special.expit(random.normal(0, 1.2, (n_tasks, 1))[person] + x - CUTS)
        chances = -np.diff(above, prepend=1, append=0)
    else:
        chances = special.softmax(random.normal(size=(n_tasks, 4))[person] + x * [1, -1, 0, 0], 1)
    codes = np.sum(random.random((len(x), 1)) > chances.cumsum(axis=1), axis=1)
    y = pd.Series(pd.Categorical.from_codes(codes, LEVELS, ordered=kind == "ordinal"))
    X = pd.DataFrame({"store": person + 1000 * seed, "x": x[:, 0]})
    return X, y if kind == "ordinal" else y.astype(str), chances


def learner(**settings):
    return BayesianMetaRidge(task="store", **settings)


@cache
def fitted(kind):
    return learner().fit(*table(kind, 80)[:2])


each_kind = pytest.mark.parametrize("kind", ["ordinal", "categorical"])


@each_kind
def test_probabilities_add_up_and_are_calibrated_and_learn_from_a_tasks_rows(kind):
    (X, y, _), meta = table(kind, 300, seed=1), fitted(kind)
    assert meta.likelihood_ == kind and meta.classes_.tolist() == sorted(LEVELS)
    known = X.index % 12 < 5
    model = TaskClassifier(FrozenEstimator(meta)).fit(X[known], y[known])
    X, y = X[~known], y[~known].astype(str).to_numpy()
    chances = model.predict_proba(X)
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(model.predict(X), model.classes_[model.decision_function(X).argmax(axis=1)])
    pooled = LogisticRegression().fit(X[["x"]], y).predict_proba(X[["x"]])
    assert log_loss(y, chances) < 0.96 * log_loss(y, pooled)
    gaps = pd.Series((chances - (y[:, None] == model.classes_)).ravel())
    assert gaps.groupby(pd.qcut(chances.ravel(), 5), observed=True).mean().abs().max() < 0.03


@each_kind
def test_every_route_gives_the_same_probabilities(kind):
    (X, y, _), meta = table(kind, 4, seed=1), fitted(kind)
    model = TaskClassifier(FrozenEstimator(meta)).fit(X[:15], y[:15]).partial_fit(X[15:], y[15:])
    one = meta.make_classifier().fit(X[12:24], y[12:24])
    for each in (model, model.without_rows()):
        assert_allclose(each.predict_proba(X[12:24]), one.predict_proba(X[12:24]))
    lazy = model.predict_proba(dd.from_pandas(X, 2)).compute()
    assert_allclose(lazy[model.classes_], model.predict_proba(X))
    twice = meta.make_classifier().fit(pd.concat([X[:3]] * 2), pd.concat([y[:3]] * 2))
    weighted = meta.make_classifier().fit(X[:3], y[:3], [2, 2, 2])
    assert_allclose(weighted.predict_proba(X), twice.predict_proba(X), rtol=1e-4)

    X, y = X[:12], y[:12]
    refits = (meta.make_classifier().fit(X.drop(i), y.drop(i)) for i in X.index)
    chances = np.vstack([each.predict_proba(X[i : i + 1]) for i, each in enumerate(refits)])
    truth = y.astype(str).to_numpy()[:, None] == meta.classes_
    errors = {"neg_log_loss": -np.log(chances[truth]), None: np.sum((chances - truth) ** 2, 1) / 2}
    if kind == "ordinal":
        errors[None] = ((chances - truth) @ np.argsort(LEVELS)) ** 2
    for scoring, expected in errors.items():
        found = make_few_shot_scorer(None, scoring)(meta, X, y)
        assert found == pytest.approx(-expected.mean(), rel=1e-4)
    right = truth[X.index, chances.argmax(axis=1)].mean()
    for settings in ({"scoring": "accuracy"}, {"scoring": lambda model, *data: model.score(*data)}):
        assert make_few_shot_scorer(None, **settings)(meta, X, y) == pytest.approx(right)
    assert make_few_shot_scorer(None, loss="zero_one")(meta, X, y) == pytest.approx(right - 1)


@each_kind
def test_certificates(kind):
    X, y, _ = table(kind, 40, seed=2)
    assert 0.4 < certify(fitted(kind), X, y, loss="zero_one").bound < 0.8
    meta = CertifiedLearner(learner(likelihood=kind, **LINEAR), min_tasks=14).fit(X, y)
    scored = "count as 0, 1, 2, 3" if kind == "ordinal" else "half the sum"
    assert scored in str(meta.certificate_) and scored in str(certify(fitted(kind), X, y))
    X, y, _ = table(kind, 40, seed=3)
    assert -meta.score(X, y) < meta.certificate_.bound
    model = TaskClassifier(FrozenEstimator(meta)).fit(X[:12], y[:12])
    chances = meta.make_classifier().fit(X[:12], y[:12]).predict_proba(X[:12])
    assert_allclose(model.without_rows().predict_proba(X[:12]), chances)
    assert_allclose(chances.sum(axis=1), 1)


def test_a_search_inside_a_certified_learner_keeps_the_order():
    X, y, _ = table("ordinal", 12)
    search = GridSearchCV(learner(likelihood="ordinal", **LINEAR), {"shrinkage": [1]}, cv=2)
    assert "poor < fair" in str(CertifiedLearner(search).fit(X, y).meta_.summary())


def test_ratings_have_a_mean_intervals_and_samples_in_their_own_values():
    X, y, _ = table("ordinal", 80)
    values = np.array([1, 2, 3, 5])
    meta = learner(likelihood="ordinal", shrinkage=0, varying=[], **LINEAR)
    meta.fit(X, values[y.cat.codes])
    cuts = meta.chorus_._model.prior.likelihood.cuts - meta.intercept_
    assert np.abs(cuts - CUTS).max() < 3 * meta.intercept_std_error_
    found = *np.diff(cuts), *meta.coef_, meta.covariance_[0, 0] ** 0.5
    assert_allclose(found, [*np.diff(CUTS), 1, 1.2], atol=0.2)
    X, y, _ = table("ordinal", 100, seed=1)
    y = values[y.cat.codes]
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    chances = meta.make_classifier().fit(X[:5], y[:5]).predict_proba(X[:4])
    assert_allclose(regressor.predict(X[:4]), chances @ values)
    draws = regressor.sample_y(X[:4], 20_000)
    assert_allclose((draws[..., None] == values).mean(axis=1), chances, atol=0.015)
    assert set(regressor.predict_interval(X).ravel()) == set(values)
    assert regressor.score(X[:12], y[:12]) == pytest.approx(
        TaskRegressor(FrozenEstimator(meta)).fit(X[:5], y[:5]).score(X[:12], y[:12])
    )
    calibrated = copy.copy(meta).calibrate(X[:600], y[:600])
    assert 0.88 < after_five_rows(calibrated, X[600:], y[600:])[2].mean() < 0.95


def test_compare_takes_ratings_as_their_positions():
    X, y, _ = table("ordinal", 15)
    meta = learner(likelihood="ordinal", **LINEAR)
    words, numbers = (compare(meta, X, each).to_frame() for each in (y, y.cat.codes))
    assert_allclose(words.select_dtypes("number"), numbers.select_dtypes("number"), rtol=0.3)


@pytest.mark.simulation
@each_kind
def test_with_time_the_latest_labels_count_most(kind):
    random, X = np.random.default_rng(0), pd.DataFrame({"store": np.arange(3000) // 12})
    y = np.digitize(random.logistic(random.normal(0, 1.5, (250, 12)).cumsum(axis=1)), [-2, 2])
    X, y, losses = X.assign(week=X.index % 12), y.ravel(), []
    known, asked = ((X["store"] >= 50) & rows for rows in (X["week"] < 9, X["week"] == 9))
    for time, rows in [(None, X[["store"]]), ("week", X)]:
        meta = learner(likelihood=kind, time=time).fit(rows[:600], y[:600])
        model = TaskClassifier(FrozenEstimator(meta)).fit(rows[known], y[known])
        losses.append(log_loss(y[asked], model.predict_proba(rows[asked])))
    assert losses[1] < 0.95 * losses[0]


def test_the_type_of_the_labels_chooses_in_every_library():
    X, y, _ = table("ordinal", 6)
    rows, quick = pl.DataFrame(X.to_dict("list")), {"kernel": "linear", "mean": "auto"}
    for kind, labels in [
        ("ordinal", y.array),
        ("ordinal", y.cat.rename_categories([1, 2, 3, 4])),
        ("ordinal", pl.Series(y.tolist(), dtype=pl.Enum(LEVELS.tolist()))),
        ("categorical", y.cat.codes.astype("category")),
        ("categorical", pl.Series(y.tolist(), dtype=pl.Categorical)),
        ("categorical", y.tolist()),
        ("gaussian", y.cat.codes),
        ("gaussian", y.cat.codes.astype(str)),
    ]:
        given = rows if isinstance(labels, pl.Series) else X
        assert learner(**quick).fit(given, labels).likelihood_ == kind
    pairs = [(rows.drop(columns="store"), y[rows.index]) for _, rows in X.groupby("store")]
    assert BayesianMetaRidge(**quick).fit(pairs).likelihood_ == "ordinal"
    assert TaskClassifier(learner(**LINEAR)).fit(X, y.cat.codes).meta_.likelihood_ == "categorical"
    for labels in (y, y.astype(str)):
        model = TaskClassifier(learner(**LINEAR))
        expected = model.fit(X, labels).predict_proba(X)
        assert_allclose(
            model.fit(dd.from_pandas(X.assign(y=labels), 2), "y").predict_proba(X), expected
        )


@each_kind
def test_a_class_that_no_past_row_has_is_rare_but_can_be_learned(kind):
    X, y, _ = table(kind, 10)
    model = TaskClassifier(learner(likelihood=kind, **LINEAR))
    model.partial_fit(X[y != "good"], y[y != "good"], classes=LEVELS)
    column = model.classes_.tolist().index("good")
    assert 0 < model.predict_proba(X)[:, column].max() < 0.1
    assert np.isfinite(model.partial_fit(X[y == "good"], y[y == "good"]).predict_proba(X)).all()


@pytest.mark.parametrize(
    ("likelihood", "labels", "message"),
    [
        ("ordinal", ["low", "high", "mid"], "needs the order of the classes"),
        ("categorical", ["a"], "got one class"),
        ("categorical", [0.5, 1.5, 2], "Unknown label type: continuous"),
        ("auto", [f"note {chr(200 + i)}" for i in range(120)], "from 2 to 100 classes"),
        ("auto", ["yes", "no", "Yes"], r"in one way.*\['Yes', 'yes'\]"),
        ("auto", ["red", "blue", " "], "no blank label"),
        ("auto", ["red", "blue", "green", None], "label is missing.*row 3"),
        ("auto", ["1.5", "2", "n/a", "?"], "y must be numeric"),
        ("auto", ["$12", "$15", "$1,200"], "y must be numeric"),
    ],
)
def test_labels_that_are_no_clear_classes_are_refused(likelihood, labels, message):
    X = table("ordinal", 10)[0]
    with pytest.raises(ValueError, match=message):
        learner(likelihood=likelihood).fit(X, np.resize(np.array(labels), 120))


@pytest.mark.parametrize(
    ("likelihood", "labels", "message"),
    [
        ("auto", ["no", "yes"], r"got 'no' in row 0.*likelihood='bernoulli'"),
        ("gaussian", ["no", "yes", None], "likelihood='bernoulli'"),
        ("ordinal", ["no", "yes"], "likelihood='bernoulli'"),
        ("auto", ["low", "mid", "high"], "likelihood='categorical'.*'ordinal'"),
        ("auto", ["1.5", "2", "3", "?"], r"got '\?' in row 3"),
    ],
)
def test_words_as_targets_are_sent_to_the_likelihood_that_suits_them(likelihood, labels, message):
    X = table("ordinal", 10)[0]
    with pytest.raises(ValueError, match=message):
        learner(likelihood=likelihood, **LINEAR).fit(X, np.resize(np.array(labels), 120))


def test_what_needs_an_order_is_refused_by_name():
    (X, y, _), meta = table("categorical", 8, seed=1), fitted("categorical")
    for attempt in [
        meta.make_regressor,
        lambda: CPRegressor(meta.chorus_).fit(X[:5], y[:5]),
        lambda: CPRegressor(meta.chorus_).sample_y(X[:5]),
        lambda: TaskRegressor(FrozenEstimator(meta)).fit(X, y),
        lambda: copy.copy(meta).calibrate(X, y),
        lambda: meta.transform(X),
        lambda: meta.chorus_features(X),
        lambda: meta.chorus_.prior_mean(X),
        lambda: meta.chorus_.kernel(X),
        lambda: certify(meta, X, y, loss="absolute"),
        lambda: certify(meta, X, y, baseline=LogisticRegression()),
        lambda: make_few_shot_scorer(5, "r2")(meta, X, y),
        lambda: compare(learner(), X, y, cv=TaskKFold(2)),
        lambda: learner(likelihood="categorical", target_range=(0, 1)).fit(X, y),
        lambda: learner(likelihood="categorical", exposure="x").fit(X, y),
    ]:
        with pytest.raises(ValueError, match="likelihood='categorical'"):
            attempt()
    with pytest.raises(AttributeError, match="likelihood='categorical'"):
        _ = meta.coef_
    assert "each against the rest" in str(meta.summary())
    assert meta.feature_importances_.tolist() == [0, 1]
