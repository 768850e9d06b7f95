"""Any learner's losses on drawn episodes."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier

from sklearn_meta._data.classes import code_classes
from sklearn_meta._data.tables import take_rows
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.nesting import setting_of
from sklearn_meta._episodes.pooling import pooled_of
from sklearn_meta._episodes.predictions import draw_expectations, predict_draws
from sklearn_meta._episodes.record import classes_of, has_numbers, learned_model
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._model.model import Model
from sklearn_meta._preprocessing.scaling import require_in_range
from sklearn_meta._utils.checks import check_target_range
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.bounds._losses import Loss

ONE_CLASS = "Expected labelled rows of at least two classes"


def range_of_classes(classes: Array, are_ordered: bool) -> tuple[float, float] | None:
    """Return the range of the classes' values, or for unordered ones that of a probability."""
    return check_target_range(values_of(classes)[[0, -1]] if are_ordered else (0, 1))


def range_of(learner: Any) -> tuple[float, float] | None:
    """Return the range to which a fitted learner's predictions are clipped."""
    if (classes := classes_of(learner)) is not None:
        return range_of_classes(classes, has_numbers(learner))
    if model := learned_model(learner):
        return model.scaling.target_range
    return check_target_range(setting_of(learner, "target_range"))


def _fitted(estimator: Any, X: Table, y: Array, everything: Array) -> Any:
    """Fit a clone. A draw may hold one class by chance, and its errors count like any others."""
    if not (is_classifier(estimator) and (y == y[0]).all()):
        return clone(estimator, safe=False).fit(X, y)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ONE_CLASS)
        with suppress(ValueError):
            fitted = clone(estimator, safe=False).fit(X, y)
            if np.shape(getattr(fitted, "classes_", ())) != (1,):
                return fitted
    # If the classifier fails on one class, or learns only that class, predict it constantly.
    classes = np.unique(everything)
    return DummyClassifier().fit(classes, classes, sample_weight=classes == y[0])


def fits(estimator: Any, draws: Draws) -> Iterator[tuple[Any, int, Array]]:
    """Yield a clone that is fitted to each episode, its draw, and the rows to predict."""
    X, y, random = draws.tasks.X, draws.tasks.y, np.random.default_rng(0)
    are_shared = is_classifier(estimator) and len(np.unique(y)) == 2
    for draw, support, query in draws.episodes():
        if len(support) == 0:
            raise ValueError(f"{estimator!r} needs labelled rows, got n_shots=0.")
        # Some estimators depend on the order of their rows, and the table may be sorted by y.
        support = random.permutation(support)
        if draws.tasks.time is not None:
            support = support[np.argsort(draws.tasks.time[support], kind="stable")]
        whole = y if are_shared else y[np.append(support, query)]
        try:
            fitted = _fitted(estimator, take_rows(X, support), y[support], whole)
        except ValueError as error:
            error.add_note(
                f"{type(estimator).__name__} was fitted to {len(support)} rows of one task, with "
                "the columns as given. If it cannot take their text, dates or gaps, put it in a "
                "pipeline that encodes them. If it needs more rows, raise n_shots."
            )
            raise
        yield fitted, draw, query


def _one_by_one(estimator: Any, draws: Draws) -> Array:
    predictions = np.zeros(draws.query.shape, dtype=draws.tasks.y.dtype)
    for fitted, draw, query in fits(estimator, draws):
        predictions[draw, query] = np.ravel(fitted.predict(take_rows(draws.tasks.X, query)))
    return predictions


def _with_targets(draws: Draws, y: Array) -> Draws:
    return replace(draws, tasks=draws.tasks.with_data(draws.tasks.X, y))


def decoded(draws: Draws, classes: Array | None, labels: bool = False) -> Draws:
    """Replace the codes of any classes by their labels, or else by their values as numbers."""
    if classes is None:
        return draws
    return _with_targets(
        draws, (classes if labels else values_of(classes))[draws.tasks.y.astype(int)]
    )


def chances(model: Model, draws: Draws, classes: Array) -> Array:
    """Return the probability of each of the model's classes, whose labels the draws hold."""
    codes = code_classes(draws.tasks.y, classes, draws.tasks.locate)
    return draw_expectations(model, _with_targets(draws, codes))


def clipped_predictions(learner: Any, draws: Draws, limits: tuple[float, float] | None) -> Array:
    """Return predictions within ``limits``, shaped like the query."""
    if model := learned_model(learner):
        model.scaling.likelihood.require_numbers()
    require_in_range(draws.tasks.y, limits, draws.tasks.locate)
    classes = classes_of(learner)
    if model and classes is not None:
        # Use the labels' units, to be comparable with a learner that treats them as numbers.
        predictions = np.tensordot(values := values_of(classes), chances(model, draws, values), 1)
    elif model:
        predictions = predict_draws(model, draws)
    elif pooled := pooled_of(learner):
        predictions = pooled.predictions(draws)
    else:
        predictions = _one_by_one(learner.make_regressor(), draws)
    if not np.isfinite(predictions).all():
        raise ValueError(f"Predictions must be finite, but {learner!r} gave NaN or infinity.")
    return predictions if limits is None else np.clip(predictions, *limits)


def classifier_of(learner: Any) -> Any:
    """Return a learner's unfitted classifier for a new task."""
    classifier = getattr(learner, "make_classifier", learner.make_regressor)()
    if not is_classifier(classifier):
        raise TypeError(
            f"loss='zero_one', like any score of labels, needs a classifier, got {classifier!r}."
        )
    return classifier


def mistakes(learner: Any, draws: Draws) -> Array:
    """Return 1 where a label is predicted wrongly and 0 elsewhere, shaped like the query."""
    if (model := learned_model(learner)) and (classes := classes_of(learner)) is not None:
        predicted = classes[chances(model, draws, classes).argmax(axis=0)]
        return (predicted != draws.tasks.y).astype(float)
    return (_one_by_one(classifier_of(learner), draws) != draws.tasks.y).astype(float)


def _brier_scores(learner: Any, draws: Draws, loss: Loss) -> Array:
    """Return half the squared errors of the probabilities, which for two classes is one's."""
    if loss.name != "squared":
        raise ValueError(
            f"loss={loss.name!r} needs targets with an order, but the learner has "
            "likelihood='categorical'. Use loss='zero_one', or 'squared' for the Brier score."
        )
    model, classes = learned_model(learner), classes_of(learner)
    assert model is not None and classes is not None
    truth = classes[:, None, None] == draws.tasks.y
    return np.sum((chances(model, draws, classes) - truth) ** 2, axis=0) / 2


def episode_losses(
    learner: Any, draws: Draws, loss: Loss, limits: Any, classes: Array | None = None
) -> Array:
    """Return each draw's mean loss on each task. Targets are indices into ``classes``, if given."""
    draws = decoded(draws, classes, labels=loss.is_of_labels or not has_numbers(learner))
    if loss.is_of_labels:
        return draws.episode_means(mistakes(learner, draws))
    if not has_numbers(learner):
        return draws.episode_means(_brier_scores(learner, draws, loss))
    means = draws.episode_means(loss(clipped_predictions(learner, draws, limits) - draws.tasks.y))
    if not loss.is_relative:
        return means
    # Where all targets are zero, any error is infinitely large beside them.
    sizes = draws.episode_means(np.abs(draws.tasks.y))
    return np.divide(means, sizes, out=np.where(means > 0, np.inf, 0), where=sizes > 0)
