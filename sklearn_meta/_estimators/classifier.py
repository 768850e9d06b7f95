"""The classifier for one new task."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target

from sklearn_meta._data.classes import code_classes
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.sources import read_weights, read_y, without_named
from sklearn_meta._data.tables import as_table, read_labels
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.losses import ONE_CLASS
from sklearn_meta._estimators.one_task import OneTaskEstimator
from sklearn_meta._likelihoods.bounded import log_odds
from sklearn_meta._model.adapted import Adapted, adapt, with_values
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.predictor import Predictor
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning


def probabilities(predictor: Predictor, X: Table, task: Array | None = None) -> Array:
    """Return a column of probabilities for each class, in sorted order."""
    order = np.argsort(np.asarray(predictor.model.scaling.likelihood.labels))
    return predictor.expectations(X, task)[order].T


def class_scores(chances: Array) -> Array:
    """Return the log-odds of each class, or of the second if there are two."""
    return log_odds(chances[:, 1] if chances.shape[1] == 2 else chances)


class CPClassifier(ClassifierMixin, OneTaskEstimator):
    """Classification on a new task, under what was learned from past ones.

    Under a chorus that was learned with ``likelihood="bernoulli"``, ``"ordinal"`` or
    ``"categorical"``, it is Bayesian logistic regression on the past tasks' labels, and has
    probabilities. Under any other, each class is a ridge regression on targets of -1 and 1 under
    the kernel of :class:`CPRegressor`, and the highest score wins. That chorus's prior mean
    favours no class, so it is left out.

    Parameters
    ----------
    chorus : Chorus, default=None
        A fitted learner's ``chorus_``. With ``None`` this is ``RidgeClassifier(alpha=lam * m)``.
    mu : float in [0, 1], default=None
        The chorus's share of the kernel. ``None`` means as the chorus was learned.
    lam : float, default=None
        The penalty per row. ``None`` means as the chorus was learned, or 0.01 with no chorus.
    classes : array-like, default=None
        Every possible label, of which ``fit`` may see only some. ``None`` means the past
        tasks' if the chorus has them, or else those in ``y``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted as scikit-learn's metrics expect, whatever their own order.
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

    def __init__(
        self,
        chorus: Chorus | None = None,
        *,
        mu: float | None = None,
        lam: float | None = None,
        classes: Any = None,
    ):
        super().__init__(chorus, mu=mu, lam=lam)
        self.classes = classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._likelihood.tag != "bernoulli"
        return tags

    @single_threaded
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
        table, y, sample_weight = without_named(as_table(X), y, sample_weight)
        y = read_labels(read_y(y, table.shape[0]), "class label")
        shared = self._likelihood.labels
        is_open = shared is None and y.dtype.kind == "f"
        if is_open and not (np.isfinite(y).all() and type_of_target(y) != "continuous"):
            raise ValueError(
                "Unknown label type: expected classes, got continuous values or infinity in y. "
                "Use CPRegressor for a numeric target."
            )
        weights, classes = read_weights(sample_weight, len(y)), self._classes_for(y)
        codes = code_classes(y, classes if shared is None else shared)
        offsets: tuple[float, ...] = ()
        if shared is not None:
            adapted = self._regress(table, codes, weights)[0]
        else:
            adapted, offsets = self._against_the_rest(table, codes, weights, classes)
        with updating(self) as draft:
            draft._adapted, draft._offsets, draft.classes_ = adapted, offsets, classes
            record_columns(draft, table)
        return self

    def _classes_for(self, y: Array) -> Array:
        shared = None if (labels := self._likelihood.labels) is None else np.sort(labels)
        if self.classes is None:
            return np.unique(y) if shared is None else shared
        classes = np.unique(read_labels(self.classes, "class label"))
        if len(classes) < 2 or (shared is not None and classes.tolist() != shared.tolist()):
            wanted = "at least two labels" if shared is None else f"the chorus's {shared.tolist()}"
            raise ValueError(f"classes must be None or {wanted}, got {classes.tolist()}.")
        return classes

    def _against_the_rest(
        self, X: Table, codes: Array, weights: Array | None, classes: Array
    ) -> tuple[Adapted, tuple[float, ...]]:
        chorus, features = self._chorus_for(X, np.zeros(len(codes)), weights)
        scored = np.arange(len(classes) == 2, len(classes))
        targets = np.where(codes == scored[:, None], 1.0, -1.0)
        offsets = np.average(targets, axis=1, weights=weights) * (self.chorus is None)
        task = Tasks.single(model_of(chorus).scaling.matrix(features), targets.T - offsets, weights)
        adapted, _ = adapt(chorus, self.mu, self.lam, task, keeps_mean=False)
        present = np.unique(codes if weights is None else codes[weights > 0]).astype(int)
        if len(present) == 1 and self.classes is None:
            warn(
                f"{ONE_CLASS}, got only one class, {classes[present[0]].item()!r}, so "
                "decision_function compares it with nothing. Add a labelled row of another class, "
                "or list all in classes=; or, if past tasks had the same two labels, learn from "
                "them with BayesianMetaRidge(likelihood='bernoulli').",
                DataWarning,
            )
        return with_values(adapted, features), tuple(offsets.tolist())

    def _chances(self, adapted: Adapted, X: Table) -> Array:
        return probabilities(adapted.predictor, adapted.select(X, type(self).__name__))

    def _has_probabilities(self) -> bool:
        if self._likelihood.labels is None:
            raise AttributeError(
                "Least squares gives scores, not probabilities. Use decision_function, or a "
                "chorus from BayesianMetaRidge(likelihood='bernoulli' or 'categorical')."
            )
        return True

    @available_if(_has_probabilities)
    @single_threaded
    def predict_proba(self, X: Table) -> Array:
        """Give each class's probability, averaged over what is not known of the task.

        It needs a chorus that was learned with a likelihood for classes.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of ``classes_``.
        """
        return self._chances(self._fitted()._adapted, X)

    @single_threaded
    def decision_function(self, X: Table) -> Array:
        """Score each class.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            With two classes there is one score, positive for ``classes_[1]``. If there are
            probabilities, the scores are their log-odds.
        """
        state = self._fitted()
        if state._adapted.keeps_mean:
            return class_scores(self._chances(state._adapted, X))
        features = state._adapted.select(X, type(self).__name__)
        scores = state._adapted.predictor.scores(features) + state._offsets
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
