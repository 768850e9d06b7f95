"""scikit-learn's checks, and tests for what they cannot cover."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks
from sklearn.utils import get_tags
from support import each_learner, frame, learner, long_table

from sklearn_meta import (
    BayesianMetaRidge,
    CPClassifier,
    CPRegressor,
    MetaRidge,
    MetaRidgeCV,
    TaskClassifier,
    TaskRegressor,
)
from sklearn_meta._data import sources
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._estimators import meta_ridge
from sklearn_meta.metrics import make_empirical_scorer

# The checks pass no groups, so their first column is taken as the task id. Nearly every task then
# has one row, which of the scorers only the empirical one can judge.
LEARNERS = [
    MetaRidge(task=0),
    MetaRidge(task=0, kernel="rbf", n_components=5),
    MetaRidgeCV(
        task=0, mus=[0.5], lams=[0.1, 1], prototype_lams=[0.1], scoring=make_empirical_scorer()
    ),
    BayesianMetaRidge(task=0),
    BayesianMetaRidge(task=0, kernel="linear", mean="linear"),
]
CONSUMERS = [CPRegressor(), CPClassifier(), TaskRegressor(MetaRidge(task=0))]
CONSUMERS += [TaskClassifier(BayesianMetaRidge(likelihood="bernoulli", task=0))]


# What a learner does by design that some checks take for a fault, and the error that results.
BY_DESIGN = {
    # transform takes a table with or without the task column, and does not read that column.
    "check_n_features_in_after_fitting": "does not check for consistency",
    "check_transformer_general": "does not raise an error when the number of features",
    "check_estimators_nan_inf": "NaN and inf in transform",
    # partial_fit refuses the tasks of fit.
    "check_fit_score_takes_y": "partial_fit adds new tasks",
}
pytestmark = pytest.mark.filterwarnings(
    "ignore:The noise is not identified",
    "ignore:Expected labelled rows of at least two classes",
    "ignore:.*this is a training score",
    "ignore:.*this is the leave-one-out score",
)


def every_check():
    for estimator in LEARNERS + CONSUMERS:
        for instance, check in checks.estimator_checks_generator(estimator):
            name = check.func.__name__
            if isinstance(estimator, MetaRidgeCV) and "sample_weight_equivalence" in name:
                continue  # It gives cv positions of rows, not of tasks. See test_weights.py.
            is_binary = isinstance(estimator, TaskClassifier)
            is_default = is_binary or estimator is LEARNERS[3]
            if is_default and "sample_weight_equivalence" in name:
                continue  # Its weights are relative, not counts of rows. See test_weights.py.
            reason = BY_DESIGN.get(name) if estimator in LEARNERS else None
            if name == "check_fit_score_takes_y" and not hasattr(estimator, "partial_fit"):
                reason = None
            is_slow = is_binary or estimator is LEARNERS[3]  # These grow forests.
            marks, label = [pytest.mark.simulation] * is_slow, f"{type(estimator).__name__}-{name}"
            yield pytest.param(instance, check, reason, id=label, marks=marks)


def without_task_column(monkeypatch, learner):
    """Deal the rows to three tasks, and let those be scored."""
    monkeypatch.setattr(sources, "read_ids", lambda X, *_: (np.arange(X.shape[0]) % 3, ()))
    monkeypatch.setattr(Seen, "refuse_overlap", lambda *_: None)
    monkeypatch.setattr(meta_ridge, "_refuse_repeats", lambda *_: None)
    return clone(learner).set_params(task=None)


@pytest.mark.parametrize(("estimator", "check", "reason"), list(every_check()))
def test_default_checks(monkeypatch, estimator, check, reason):
    if reason is not None:
        with pytest.raises((AssertionError, ValueError), match=reason):
            check(estimator)
        estimator = without_task_column(monkeypatch, estimator)
        if reason == BY_DESIGN["check_estimators_nan_inf"]:
            # With no task column, gaps are allowed, and scikit-learn checks that instead.
            assert get_tags(estimator).input_tags.allow_nan
            check = partial(checks.check_estimators_pickle, type(estimator).__name__)
    check(estimator)


@pytest.mark.parametrize("estimator", LEARNERS + CONSUMERS[:2], ids=lambda e: type(e).__name__)
def test_column_name_check(monkeypatch, estimator):
    estimator = without_task_column(monkeypatch, estimator) if estimator in LEARNERS else estimator
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("estimator", LEARNERS, ids=lambda e: type(e).__name__)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
    ],
)
def test_output_checks(estimator, check):
    check(type(estimator).__name__, estimator)


@each_learner
def test_scoring_contract(past, unseen, name):
    fitted, held_out = long_table(past), long_table(unseen, 100)
    meta = learner(name, task="store")
    with pytest.raises(NotFittedError):
        meta.score(*held_out)
    pipeline = make_pipeline(clone(meta)).fit(*fitted)
    assert pipeline.score(*held_out) == meta.fit(*fitted).score(*held_out) < 0
    assert_array_equal(pipeline.transform(held_out[0]), meta.transform(held_out[0]))
    with pytest.raises(ValueError, match="already seen"):
        meta.score(*long_table(past[1:], 1))


@pytest.mark.parametrize("consumer", [CPRegressor, CPClassifier])
def test_contract_with_a_chorus(past, new, consumer):
    """A chorus fixes the number of features, which the checks vary."""
    chorus = MetaRidge().fit([(frame(X), y) for X, y in past]).chorus_
    model, X, y = consumer(chorus), frame(new[0]), np.arange(5) % 2
    for check in [checks.check_no_attributes_set_in_init, checks.check_get_params_invariance]:
        check(consumer.__name__, model)
    with pytest.raises(NotFittedError):
        model.predict(X)
    params = model.get_params()
    assert model.fit(X, y) is model
    assert model.get_params() == params
    assert (model.n_features_in_, list(model.feature_names_in_)) == (2, ["x0", "x1"])
    assert model.predict(X[::-1]) == pytest.approx(
        [model.predict(X[i : i + 1])[0] for i in range(5)][::-1]
    )
    with pytest.raises(ValueError, match="infinity"):
        model.predict(X * np.inf)
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(X[:0])
    with pytest.raises(ValueError, match="X has 1 features"):
        model.fit(new[0][:, :1], y)
    with pytest.warns(UserWarning, match="valid feature names"):
        assert not hasattr(model.fit(new[0], y), "feature_names_in_")
