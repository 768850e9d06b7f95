"""scikit-learn's checks. What they cannot cover is listed, with the test in its place."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks
from support import each_learner, frame, learner, long_table

from sklearn_meta import (
    BayesianMetaRidge,
    CPClassifier,
    CPRegressor,
    MetaRidge,
    MetaRidgeCV,
    TaskRegressor,
)
from sklearn_meta._core.seen import Seen


def in_turn(X):
    return np.arange(X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))) % 3


class TakesRowsInTurn:
    """Lifts the two refusals that the checks cannot get past, so that every check runs.

    The checks pass no task ids: see test_a_long_table_without_ids_is_never_one_task.
    They score on the fitted rows: see test_scoring_contract.
    """

    def _read_past(self, X, y, groups):
        return super()._read_past(X, y, in_turn(X))

    def _store(self, chorus, seen, template):
        super()._store(chorus, Seen(np.empty((0, 2), dtype=np.uint64)), template)

    def score(self, X, y):
        return super().score(X, y, in_turn(X))


class CheckedMetaRidge(TakesRowsInTurn, MetaRidge):
    pass


class CheckedMetaRidgeCV(TakesRowsInTurn, MetaRidgeCV):
    pass


class CheckedBayesianMetaRidge(TakesRowsInTurn, BayesianMetaRidge):
    pass


LEARNERS = [
    CheckedMetaRidge(),
    CheckedMetaRidge(kernel="rbf", n_components=5),
    CheckedMetaRidgeCV(mus=[0.5], lams=[0.1, 1], prototype_lams=[0.1], n_shots=1),
    CheckedBayesianMetaRidge(kernel="linear", mean="linear"),
]
CONSUMERS = [CPRegressor(), CPClassifier(), TaskRegressor(MetaRidge(task=0))]


def every_check():
    for estimator in LEARNERS + CONSUMERS:
        for instance, check in checks.estimator_checks_generator(estimator):
            yield pytest.param(
                instance, check, id=f"{type(estimator).__name__}-{check.func.__name__}"
            )


@pytest.mark.parametrize(("estimator", "check"), list(every_check()))
@pytest.mark.filterwarnings("ignore:Expected labelled rows of at least two classes")
def test_default_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", LEARNERS + CONSUMERS[:2], ids=lambda e: type(e).__name__)
def test_column_name_check(estimator):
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
        meta.score(*fitted)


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
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.nan)
    with pytest.raises(ValueError, match="0 sample"):
        model.predict(X[:0])
    with pytest.raises(ValueError, match="X has 1 features"):
        model.fit(new[0][:, :1], y)
    with pytest.warns(UserWarning, match="valid feature names"):
        assert not hasattr(model.fit(new[0], y), "feature_names_in_")
