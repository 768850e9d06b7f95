"""Any learner's losses on drawn episodes."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._chorus.episodes import predict_draws
from sklearn_meta._chorus.scaling import require_in_range
from sklearn_meta._core.checks import check_target_range
from sklearn_meta._core.draws import Draws
from sklearn_meta._core.sources import Source, read_tasks
from sklearn_meta._core.tables import take_rows
from sklearn_meta._core.typing import Array
from sklearn_meta._estimators.classifier import ONE_CLASS
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._estimators.state import snapshot


def is_learner(estimator: Any) -> bool:
    """Tell a learner, which makes regressors for new tasks, from a plain regressor."""
    if hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions"):
        # A sieve over a list of estimators makes learners of them.
        return isinstance(estimator.estimator, list | tuple) or is_learner(estimator.estimator)
    return hasattr(estimator, "make_regressor")


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError):
        return False
    return True


def forgets_when_cloned(estimator: Any) -> bool:
    """Tell a fitted plain estimator, whose fit would be lost, from a frozen or unfitted one."""
    is_plain = hasattr(estimator, "get_params") and not is_learner(estimator)
    return is_plain and _is_fitted(estimator) and not _is_fitted(clone(estimator))


def as_learner(estimator: Any, target_range: Any = None) -> Any:
    """Return a learner as it is, and a plain regressor as one that fits it to each task."""
    if is_learner(estimator):
        return estimator
    if isinstance(estimator, Pipeline) and is_learner(estimator[-1]):
        raise TypeError(
            "Expected a learner, got a Pipeline that ends in one, whose regressors would lack the "
            "earlier steps. Give those to the learner as preprocessor=...."
        )
    if not hasattr(estimator, "predict"):
        raise TypeError(f"Expected a learner or a regressor, got {estimator!r}.")
    return PerTaskLearner(estimator, target_range=target_range)


def unwrap(estimator: Any) -> Any:
    """Return the learner inside a fitted search or a ``FrozenEstimator``; leave anything else."""
    is_frozen = isinstance(estimator, FrozenEstimator)
    inner = estimator.estimator if is_frozen else getattr(estimator, "best_estimator_", None)
    if inner is None:
        return estimator
    inner = unwrap(inner)
    return inner if is_learner(inner[-1] if isinstance(inner, Pipeline) else inner) else estimator


def read_for(estimator: Any, X: Any, y: Any, groups: Any) -> tuple[Any, Source]:
    """Return the fitted learner inside an estimator, and the tasks as they would reach it."""
    learner = unwrap(estimator)
    if isinstance(learner, Pipeline) and is_learner(learner[-1]):
        X = learner[:-1].transform(X) if len(learner) > 1 else X
        learner = unwrap(learner[-1])
    if not is_learner(learner):
        raise TypeError(
            f"Expected a fitted learner, which has make_regressor, got {learner!r}. Wrap a plain "
            "regressor in PerTaskLearner; of a TaskRegressor, pass meta_."
        )
    if isinstance(learner, Learner):
        check_is_fitted(learner)
        learner = snapshot(learner)
    return learner, read_tasks(X, y, groups, getattr(learner, "task", None))


def range_of(learner: Any) -> tuple[float, float] | None:
    """Return the range to which a fitted learner's predictions are clipped."""
    if isinstance(learner, Learner):
        return learner.chorus_.target_range
    return check_target_range(getattr(learner, "target_range", None))


def loss_range(target_range: tuple[float, float] | None) -> float:
    """Return the largest possible squared error."""
    if target_range is None:
        raise ValueError(
            "A bound on the squared error needs the range of the target, but target_range is None. "
            "Give the learner target_range=(low, high), known in advance and not read off the data."
        )
    return (target_range[1] - target_range[0]) ** 2


def _one_by_one(estimator: Any, draws: Draws) -> Array:
    X, y = draws.tasks.X, draws.tasks.y
    predictions = np.zeros(draws.query.shape, dtype=y.dtype)
    random = np.random.default_rng(0)
    with warnings.catch_warnings():
        # A draw may hold one class by chance, and its errors count like any others.
        warnings.filterwarnings("ignore", ONE_CLASS)
        for draw, support, query in draws.episodes():
            if len(support) == 0:
                raise ValueError(f"{estimator!r} needs labelled rows, got n_shots=0.")
            # Some estimators depend on the order of their rows, and the table may be sorted by y.
            support = random.permutation(support)
            fitted = clone(estimator, safe=False).fit(take_rows(X, support), y[support])
            predictions[draw, query] = np.ravel(fitted.predict(take_rows(X, query)))
    return predictions


def squared_errors(learner: Any, draws: Draws, limits: tuple[float, float] | None) -> Array:
    """Return the squared errors of predictions clipped to ``limits``, shaped like the query."""
    require_in_range(draws.tasks.y, limits, draws.tasks.locate)
    if isinstance(learner, Learner):
        predictions, _ = predict_draws(learner.chorus_, draws)
    else:
        predictions = _one_by_one(learner.make_regressor(), draws)
    if not np.isfinite(predictions).all():
        raise ValueError(f"Predictions must be finite, but {learner!r} gave NaN or infinity.")
    clipped = predictions if limits is None else np.clip(predictions, *limits)
    return (clipped - draws.tasks.y) ** 2


def mistakes(learner: Any, draws: Draws) -> Array:
    """Return 1 where a label is predicted wrongly and 0 elsewhere, shaped like the query."""
    make = getattr(learner, "make_classifier", learner.make_regressor)
    classifier = make()
    if not is_classifier(classifier):
        raise TypeError(f"loss='zero_one' needs a classifier, got {classifier!r}.")
    return (_one_by_one(classifier, draws) != draws.tasks.y).astype(float)


def first_setting(name: str, learners: Iterable[Any], given: Any = None) -> Any:
    """Return the setting that was given, or else the first that one of the learners has."""
    values = (given, *(getattr(learner, name, None) for learner in learners))
    return next((value for value in values if value is not None), None)


def fit_on(learner: Any, source: Source) -> Any:
    """Fit a learner. One from elsewhere gets the tasks as a list of ``(X, y)`` pairs."""
    if isinstance(learner, FrozenEstimator):
        return snapshot(unwrap(learner))  # What is noted on it later must not reach the original.
    is_ours = isinstance(learner, Learner | PerTaskLearner)
    return learner.fit(source if is_ours else list(source.take()))
