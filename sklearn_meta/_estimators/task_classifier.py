"""One classifier for a long table of many tasks that share their classes."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.classes import code_classes, find_classes
from sklearn_meta._data.sources import Source, without_named
from sklearn_meta._data.tables import is_dask
from sklearn_meta._episodes.enclosing import is_being_scored
from sklearn_meta._episodes.nesting import nested, setting_of
from sklearn_meta._episodes.record import classes_of
from sklearn_meta._estimators.classifier import CPClassifier, class_scores, probabilities
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.table import TableEstimator, warn_of_unknown_tasks
from sklearn_meta._learning.evidence.screening import glance_at
from sklearn_meta._likelihoods.names import OF_CLASSES
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, Table


class TaskClassifier(ClassifierMixin, TableEstimator):
    """Fit a long table of labels, and send each row to its own task's model.

    It mirrors :class:`TaskRegressor`: each task is what
    ``meta_.make_classifier().fit(rows of the task)`` would give.

    Parameters
    ----------
    meta : BayesianMetaRidge
        With ``likelihood="auto"``, ``"bernoulli"``, ``"ordinal"`` or ``"categorical"``. It is
        cloned and fitted. Its ``task`` names the task column; without one, pass ``groups`` to
        every method. Wrap a fitted learner in ``FrozenEstimator`` to use it as it is.
    handle_unknown : {"prior", "error"}, default="prior"
        What a row of a task with no labelled rows gets: the prior's probabilities, or an error.

    Attributes
    ----------
    meta_ : BayesianMetaRidge
        The fitted learner.
    tasks_ : ndarray of shape (n_tasks,)
        The ids of the known tasks, sorted. Several id columns give a field each.
    n_features_in_ : int
        The number of columns seen in ``fit``, a task column included.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_meta import BayesianMetaRidge, TaskClassifier
    >>> table = pd.DataFrame({"person": list("aaaaabbbbbccccc")})
    >>> answers = 5 * ["yes"] + 5 * ["no"] + ["yes", "no", "yes", "yes", "yes"]
    >>> model = TaskClassifier(BayesianMetaRidge(likelihood="bernoulli", task="person"))
    >>> model.fit(table, answers).predict(pd.DataFrame({"person": ["a", "b"]})).tolist()
    ['yes', 'no']
    """

    __metadata_request__predict_proba = {"groups": True}
    __metadata_request__decision_function = {"groups": True}

    _stores_intervals = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = setting_of(self.meta, "likelihood") != "bernoulli"
        return tags

    def _learner(self) -> Learner:
        learner = super()._learner()
        has_classes = setting_of(learner, "likelihood") in ("auto", *OF_CLASSES)
        if learner is not self.meta and hasattr(learner, "chorus_"):
            has_classes = classes_of(learner) is not None
        if not has_classes:
            raise ValueError(
                "meta must be a BayesianMetaRidge with likelihood='bernoulli', 'ordinal' or "
                f"'categorical', got {learner!r}. If tasks have classes of their own, use a "
                "learner's make_classifier on each."
            )
        return learner

    def _unfitted(self, learner: Learner, given: Source | Shards) -> Any:
        # Here any labels are classes, even numbers that "auto" would leave as numbers.
        fresh = super()._unfitted(learner, given)
        for each in nested(fresh):
            if getattr(each, "likelihood", None) == "auto":
                glance = given.glance() if isinstance(given, Source) else glance_at(given)
                each.set_params(likelihood=glance.as_classes)
        return fresh

    @property
    def classes_(self) -> Array:
        """The labels, sorted as scikit-learn's metrics expect, whatever their own order."""
        check_is_fitted(self)
        return np.sort(np.asarray(classes_of(self.meta_)))

    def partial_fit(
        self, X: Table, y: Any, groups: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> "TaskClassifier":
        """Add rows to known tasks, or new tasks. The chorus stays as it is.

        Parameters
        ----------
        X, y, groups, sample_weight : see :meth:`fit`
            As there, but a long table.
        classes : array-like of shape (n_classes,), default=None
            All labels. Only a first call needs them, and only if its rows lack one.

        Returns
        -------
        self
            The updated classifier. If it was unfitted, this is ``fit``.
        """
        if classes is not None and not hasattr(self, "meta_") and self._learner() is self.meta:
            X = self.meta._read_past(X, y, groups, sample_weight)
            name = setting_of(self.meta, "likelihood")
            glance = replace(X.glance(), distinct=frozenset(np.unique(classes).tolist()))
            name = glance.as_classes if name == "auto" else name
            X = X.coded(find_classes(np.asarray(classes), name, X.label_type, lambda _: "classes"))
            y = groups = sample_weight = None
        with updating(self) as draft:
            super(TaskClassifier, draft).partial_fit(X, y, groups, sample_weight)
            if classes is not None and set(np.unique(classes).tolist()) != set(draft.classes_):
                raise ValueError(
                    f"classes must be None or the learner's {draft.classes_.tolist()}, got "
                    f"{np.unique(classes).tolist()}. Leave it unset."
                )
        return self

    @single_threaded
    def _chances(self, X: Table, groups: Any, is_scored: bool = False) -> Array:
        rows, _, task = self._read(X, groups)
        if task.max() < 0 and (is_scored or is_being_scored()):
            warn_of_unknown_tasks()
        return probabilities(self._predictor, rows, task)

    @single_threaded
    def for_task(self, task: Any) -> CPClassifier:
        """Return one task's own fitted classifier, to inspect or to explain.

        Parameters
        ----------
        task : id
            One of ``tasks_``; a tuple if several columns make up the id.

        Returns
        -------
        CPClassifier
            It predicts as this model does for that task, and needs no task column. Later changes
            to this model do not affect it.
        """
        state = self._fitted()
        state._for_task(task, classifier := CPClassifier(state.meta_.chorus_))
        classifier.classes_, classifier._offsets = state.classes_, ()
        return classifier

    def predict_proba(self, X: Table, groups: Any = None) -> Array:
        """Give each class's probability, for rows of known and unseen tasks.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows. A Dask DataFrame gives a lazy result.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of ``classes_``.
        """
        state = self._fitted()
        if is_dask(X):
            return state._lazily(state.predict_proba, X, groups, state.classes_)
        return state._chances(X, groups)

    def decision_function(self, X: Table, groups: Any = None) -> Array:
        """Give the log-odds of each class.

        Parameters
        ----------
        X, groups : see :meth:`predict_proba`
            As there.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes there is one score, positive for ``classes_[1]``.
        """
        state = self._fitted()
        if is_dask(X):
            columns = state.classes_ if len(state.classes_) > 2 else None
            return state._lazily(state.decision_function, X, groups, columns)
        return class_scores(state._chances(X, groups))

    def predict(self, X: Table, groups: Any = None) -> Array:
        """Predict labels.

        Parameters
        ----------
        X, groups : see :meth:`predict_proba`
            As there.

        Returns
        -------
        ndarray of shape (n_samples,)
            The likeliest class.
        """
        state = self._fitted()
        if is_dask(X):
            return state._lazily(state.predict, X, groups, dtype=state.classes_.dtype)
        return state.classes_[state._chances(X, groups).argmax(axis=1)]

    def score(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the accuracy of the predictions.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows. On fitted rows this is a training score.
        y : array-like of shape (n_samples,)
            Labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        float
            The share of all rows that are right. If none is of a known task, a warning says so.
        """
        state, (X, y, sample_weight) = self._fitted(), without_named(X, y, sample_weight)
        codes = code_classes(y, state.classes_)
        predicted = state._chances(X, groups, is_scored=True).argmax(axis=1)
        return float(accuracy_score(codes, predicted, sample_weight=sample_weight))
