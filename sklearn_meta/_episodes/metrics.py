"""Any of scikit-learn's scorers, on each episode's predicted rows."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import (
    check_scoring,
    explained_variance_score,
    get_scorer,
    make_scorer,
    r2_score,
)

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tables import read_labels, take_rows
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.losses import (
    chances,
    classifier_of,
    clipped_predictions,
    decoded,
    fits,
    range_of,
)
from sklearn_meta._episodes.record import classes_of, learned_model
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly

# By default these scorers return 0 or 1 where the score is undefined, so use force_finite=False.
_STRICT = {
    repr(make_scorer(function)): make_scorer(function, force_finite=False)
    for function in (r2_score, explained_variance_score)
}
# The task's position, a fitted estimator, and the rows and targets to score it on.
_Case = tuple[int, Any, Table, Array]


class FewShotRegressor(RegressorMixin, BaseEstimator):
    """A stand-in regressor for scorers, which looks up precomputed predictions by row number."""

    def __init__(self, values: Array):
        self.values = values

    def predict(self, rows: Array) -> Array:
        """Return the stored predictions at these row numbers."""
        return self.values[rows]


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A stand-in binary classifier for scorers, which looks up precomputed predictions.

    ``values`` are on a scale on which 0 is the first class and 1 the second.
    """

    def __init__(self, values: Array, classes: Array):
        self.values, self.classes = values, classes
        self.classes_ = classes

    def decision_function(self, rows: Array) -> Array:
        """Return scores that are positive for the second class."""
        return self.values[rows] - 0.5

    def predict(self, rows: Array) -> Array:
        """Return the likelier class."""
        return self.classes_[(self.values[rows] > 0.5).astype(int)]

    def predict_proba(self, rows: Array) -> Array:
        """Return the predictions, clipped to [0, 1], as class probabilities."""
        second = np.clip(self.values[rows], 0, 1)
        return np.column_stack([1 - second, second])


class FewShotMulticlass(ClassifierMixin, BaseEstimator):
    """A stand-in classifier for scorers, which looks up the ``values`` of its probabilities."""

    def __init__(self, values: Array, classes: Array):
        self.values, self.classes = values, classes
        self.classes_ = classes

    def predict_proba(self, rows: Array) -> Array:
        """Return the stored probabilities at these row numbers."""
        return self.values[rows]

    def predict(self, rows: Array) -> Array:
        """Return the likeliest class."""
        return self.classes_[self.values[rows].argmax(axis=1)]


def _padded(estimator: Any, X: Table, y: Array) -> tuple[Table, Array, Array]:
    """Add a row of weight zero for each class that ``y`` lacks, as log loss needs them all."""
    lacking = np.setdiff1d(estimator.classes_, y)
    rows = np.arange(-len(lacking), len(y))
    return take_rows(X, rows % len(y)), np.append(lacking, y), 1.0 * (rows >= 0)


@dataclass(frozen=True)
class Metric:
    """A scorer, and what to call it."""

    scorer: Any
    name: str

    @classmethod
    def checked(cls, scoring: Any) -> "Metric":
        """Check the user's ``scoring``."""
        if not (isinstance(scoring, str) or callable(scoring)):
            raise TypeError(
                f"scoring must be one scikit-learn scorer or its name, got {scoring!r}. For "
                "several, give a search a dict of few-shot scorers."
            )
        scorer = check_scoring(None, scoring)
        name = scoring if isinstance(scoring, str) else getattr(scoring, "__name__", repr(scoring))
        return cls(_STRICT.get(repr(scorer), scorer), name)

    @property
    def needs_only_predictions(self) -> bool:
        """Whether the scorer is from ``make_scorer``; other callables may need a real estimator."""
        return isinstance(self.scorer, type(get_scorer("r2")))

    def is_of_labels(self, y: Array) -> bool:
        """Tell whether this is a classification metric for ``y``, by trying it on toy data."""
        if y.dtype.kind == "f" and (y % 1).any():
            return False
        rows, values = np.arange(4), np.array([0.2, 0.7, 0.6, 0.4])
        classes = found[:2] if len(found := np.unique(y)) > 1 else np.arange(2)
        as_numbers = FewShotRegressor(1 + values), rows, 1 + rows % 2
        as_labels = FewShotClassifier(values, classes), rows, classes[rows % 2]
        return (
            self.needs_only_predictions
            and not self._takes(as_numbers, "error")
            and (y.dtype.kind not in "biuf" or self._takes(as_labels, "ignore"))
        )

    def _takes(self, arguments: tuple[Any, ...], action: Any) -> bool:
        with (
            warnings.catch_warnings(action=action),
            suppress(ValueError, AttributeError, UserWarning),
        ):
            self.scorer(*arguments)
            return True
        return False

    def _on_few_values(self, estimator: Any, X: Table, y: Array) -> float:
        """Score rows that have one value or lack a class; NaN if the scorer raises or warns."""
        classes = getattr(estimator, "classes_", y[:1])
        with warnings.catch_warnings(action="error"), quietly():
            try:
                if len(classes) > 2:
                    with suppress(ValueError):
                        return float(self.scorer(estimator, X, y))
                if len(classes) > 1 and self.needs_only_predictions:
                    *padded, weights = _padded(estimator, X, y)
                    with suppress(TypeError):
                        return float(self.scorer(estimator, *padded, sample_weight=weights))
                return float(self.scorer(estimator, X, y))
            except (ValueError, UserWarning, RuntimeWarning):
                return np.nan

    def _on_any_values(self, estimator: Any, X: Table, y: Array) -> float:
        """Score rows; return NaN where scikit-learn warns that the metric is undefined."""
        with warnings.catch_warnings(action="error", category=UndefinedMetricWarning):
            try:
                return float(self.scorer(estimator, X, y))
            except UndefinedMetricWarning:
                return np.nan

    def _task_means(self, cases: Iterable[_Case], n_tasks: int) -> Array:
        """Average each task's scores over the draws that have one; NaN if none does."""
        sums, counts = np.zeros((2, n_tasks))
        with config_context(skip_parameter_validation=True):
            for task, estimator, X, y in cases:
                n_classes = len(estimator.classes_) if hasattr(estimator, "predict_proba") else 0
                is_flat = len(np.unique(y)) < max(n_classes, 2)
                score = (self._on_few_values if is_flat else self._on_any_values)(estimator, X, y)
                if np.isfinite(score) or (np.isinf(score) and not is_flat):
                    sums[task] += score
                    counts[task] += 1
        return np.divide(sums, counts, out=np.full(n_tasks, np.nan), where=counts > 0)

    def of_predictions(self, predictions: Array, draws: Draws, classes: Array | None) -> Array:
        """Return each task's mean score of ``predictions``, which are shaped like the query.

        With ``classes``, a higher prediction favours the second class.
        """
        y, estimators = draws.tasks.y, list(map(FewShotRegressor, predictions))
        if classes is not None:
            low, high = values_of(classes)
            classes = self._named(classes)
            y = classes[(y == high).astype(int)]
            estimators = [FewShotClassifier((p - low) / (high - low), classes) for p in predictions]
        try:
            return self._task_means(_cases(estimators, draws, y), len(draws.tasks))
        except (ValueError, AttributeError) as error:
            if classes is not None or not self.needs_only_predictions:
                raise
            raise ValueError(
                f"scoring={self.name!r} failed on predictions of a numeric target: {error}. If it "
                "is a metric of labels, y must hold classes. If it needs positive predictions, "
                "choose a likelihood or a target_range that gives them."
            ) from error

    def _named(self, classes: Array) -> Array:
        """Return the labels to pass the scorer: 0 and 1 for text, unless it has a ``pos_label``."""
        knows_them = classes.dtype.kind in "biuf" or "pos_label" in repr(self.scorer)
        return classes if knows_them else np.arange(2)

    def _of_estimator(self, estimator: Any, draws: Draws) -> Array:
        """Fit a clone to each episode, and score it."""
        X, y, task_of_row = draws.tasks.X, draws.tasks.y, draws.tasks.task_of_row
        cases = (
            (task_of_row[query[0]], fitted, take_rows(X, query), y[query])
            for fitted, _, query in fits(estimator, draws)
        )
        return self._task_means(cases, len(draws.tasks))

    def takes_predictions_of(self, learner: Any, view: "View") -> bool:
        """Tell whether a learner's numeric predictions are all that there is to score."""
        is_enough = self.needs_only_predictions and view.has_numbers
        return is_enough and not is_classifier(learner.make_regressor())

    def of_learner(self, learner: Any, draws: Draws, view: "View") -> Array:
        """Return each task's mean score for a learner. ``view.codes`` decodes any coded targets."""
        model, classes = learned_model(learner), classes_of(learner)
        if model and classes is not None and self.needs_only_predictions and not view.has_numbers:
            draws, order = decoded(draws, view.codes, labels=True), np.argsort(classes)
            by_draw = np.moveaxis(chances(model, draws, classes)[order], 0, -1)
            estimators = [FewShotMulticlass(each, classes[order]) for each in by_draw]
            return self._task_means(_cases(estimators, draws, draws.tasks.y), len(draws.tasks))
        if not self.takes_predictions_of(learner, view):
            return self.of_own_estimator(learner, draws, view)
        draws = decoded(draws, view.codes)
        predictions = clipped_predictions(learner, draws, range_of(learner))
        return self.of_predictions(predictions, draws, view.two_classes)

    def of_own_estimator(self, learner: Any, draws: Draws, view: "View") -> Array:
        """Return each task's mean score, fitting the learner's estimator to every episode."""
        is_probabilistic = classes_of(learner) is not None
        if not (view.is_of_labels or is_probabilistic or is_classifier(learner.make_regressor())):
            return self._of_estimator(learner.make_regressor(), decoded(draws, view.codes))
        labels = view.codes
        if labels is not None and self.needs_only_predictions and not is_probabilistic:
            labels = self._named(labels)
        return self._of_estimator(classifier_of(learner), decoded(draws, labels, labels=True))


def _cases(estimators: list[Any], draws: Draws, y: Array) -> Iterable[_Case]:
    """Pair each draw's stand-in estimator with the rows that it predicts in each task."""
    for estimator, asked in zip(estimators, map(np.flatnonzero, draws.query), strict=True):
        parts = np.split(asked, np.searchsorted(asked, draws.tasks.offsets[1:-1]))
        yield from ((task, estimator, rows, y[rows]) for task, rows in enumerate(parts))


@dataclass(frozen=True, eq=False)
class View:
    """How the targets are to be passed to a metric: as numbers or as class labels.

    ``codes`` are the labels that the targets stand for, if they are coded. ``two_classes``
    are the labels that all tasks share, if this is a classification metric and there are two.
    """

    is_of_labels: bool
    codes: Array | None
    two_classes: Array | None

    @property
    def has_numbers(self) -> bool:
        """Whether one number for each row is all that the metric needs."""
        return not self.is_of_labels or self.two_classes is not None

    @classmethod
    def of(cls, metric: Metric, source: Source, per_class: bool = False) -> "View":
        """Choose the view from the metric and the targets, which may be coded as 0 and 1."""
        y = source.classes
        y = read_labels(source.y[source.positions], "target") if y is None else y
        if not (per_class or source.from_pool or metric.is_of_labels(y)):
            return cls(False, source.classes, None)
        values = np.unique(y)
        is_shared = len(values) == 2 and values.dtype.kind in "biuf" and not source.from_pool
        two_classes = values if is_shared and not per_class else source.classes
        return cls(True, source.classes, two_classes if len(values) == 2 else None)
