"""The classifier for one new task."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import type_of_target

from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.sources import read_weights, read_y
from sklearn_meta._data.tables import as_table, read_labels
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.losses import ONE_CLASS
from sklearn_meta._estimators.one_task import OneTaskEstimator
from sklearn_meta._model.adapted import adapt
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.typing import Array, Table


class CPClassifier(ClassifierMixin, OneTaskEstimator):
    """Least-squares classification on a new task, one class against the rest.

    Each class is a ridge regression on targets of -1 and 1 under the kernel of
    :class:`CPRegressor`, and the highest score wins. The chorus's prior mean favours no class, so
    it is left out.

    Parameters
    ----------
    chorus : Chorus, default=None
        A fitted learner's ``chorus_``. With ``None`` this is ``RidgeClassifier(alpha=lam * m)``.
    mu : float in [0, 1], default=None
        The chorus's share of the kernel. ``None`` means as the chorus was learned.
    lam : float, default=None
        The penalty per row. ``None`` means as the chorus was learned, or 0.01 with no chorus.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_meta import CPClassifier, MetaRidge
    >>> from sklearn_meta.datasets import make_one_vs_rest_tasks
    >>> X, y = load_digits(return_X_y=True)
    >>> meta = MetaRidge(preprocessor="passthrough").fit(make_one_vs_rest_tasks(X[y < 7], y[y < 7]))
    >>> X, y = X[y >= 7], y[y >= 7]
    >>> CPClassifier(meta.chorus_, lam=0.001).fit(X[:15], y[:15]).score(X[15:], y[15:]) > 0.75
    True
    """

    _offsets: tuple[float, ...]

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Adapt to one task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows, with the past tasks' columns.
        y : array-like of shape (n_samples,)
            Labels of any one type.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The fitted classifier.
        """
        table = as_table(X)
        y = read_labels(read_y(y, table.shape[0]), "class label")
        if y.dtype.kind == "f" and not (np.isfinite(y).all() and type_of_target(y) != "continuous"):
            raise ValueError(
                "Unknown label type: expected classes, got continuous values or infinity in y. "
                "Use CPRegressor for a numeric target."
            )
        weights = read_weights(sample_weight, len(y))
        chorus, features = self._chorus_for(table, np.zeros(len(y)), weights)
        rows, classes = model_of(chorus).scaling.rows(features), np.unique(y)
        targets = np.where(y == (classes[1:] if len(classes) == 2 else classes)[:, None], 1.0, -1.0)
        offsets = np.average(targets, axis=1, weights=weights) * (self.chorus is None)
        task, offsets = Tasks.single(rows, targets.T - offsets, weights), tuple(offsets.tolist())
        adapted, _ = adapt(chorus, self.mu, self.lam, task, keeps_mean=False)
        if len(present := np.unique(y if weights is None else y[weights > 0])) == 1:
            warnings.warn(
                f"{ONE_CLASS}, got only one class, {present[0].item()!r}, so decision_function "
                "compares it with nothing. Add a labelled row of another class; or, if past tasks "
                "had the same two labels as 0 and 1, use make_regressor and a threshold of 0.5.",
                UserWarning,
                stacklevel=2,
            )
        with updating(self) as draft:
            draft._adapted, draft._offsets, draft.classes_ = adapted, offsets, classes
            record_columns(draft, table)
        return self

    def decision_function(self, X: Table) -> Array:
        """Score each class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes there is one score, positive for ``classes_[1]``.
        """
        state = self._fitted()
        scores = state._adapted.scores(X, type(self).__name__) + state._offsets
        return scores[:, 0] if len(state.classes_) == 2 else scores

    def predict(self, X: Table) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class with the highest score.
        """
        state = self._fitted()
        scores = state.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return state.classes_[best]
