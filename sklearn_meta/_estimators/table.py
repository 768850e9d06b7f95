"""What the estimators for a long table of many tasks have in common."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data import tables
from sklearn_meta._data.blunders import report_blunders
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.sources import Source, is_task_list, read_ids, read_tasks, require_rows
from sklearn_meta._episodes.record import classes_of, record_of
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.known_tasks import KnownTasks
from sklearn_meta._model.model import Model
from sklearn_meta._model.outcome import Outcome
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils import checks
from sklearn_meta._utils.callers import is_called_from
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly, warn


def is_being_scored() -> bool:
    """Tell whether one of scikit-learn's scorers is among the callers."""
    # Scorers call predict, and nothing tells it what the call is for.
    return is_called_from("sklearn.metrics", "sklearn.model_selection._validation")


def warn_of_unknown_tasks() -> None:
    """Say that a score tells nothing of adapting to a task."""
    warn(
        "No scored row belongs to a known task, so the score is that of the prior mean alone, and "
        "settings such as mu and lam will tie. To choose settings for known tasks, split rows with "
        "KFold(shuffle=True); for new tasks, search the learner with make_few_shot_scorer.",
        stacklevel=3,
    )


def _own_means(model: Model, known: KnownTasks, X: Table, task: Array) -> Array:
    scaling, prior = model.scaling, model.prior
    rows, time = scaling.rows(X), scaling.time(X) if prior.forecasts else None
    if not scaling.likelihood.link_name:
        return scaling.restore(known.predict(prior, rows, time, task)[0])
    moments = known.predict(prior, rows, time, task, noise=True)
    return Outcome.of(scaling, moments, X, known.n_labelled(task)).mean()


class TableEstimator(Versioned, MetaEstimatorMixin, BaseEstimator):
    """Fits a learner, keeps each task's labelled rows, and sends new rows to their own task."""

    __metadata_request__fit = {"groups": True}
    __metadata_request__partial_fit = {"groups": True}
    __metadata_request__predict = {"groups": True}
    __metadata_request__score = {"groups": True}

    _known: KnownTasks

    def __init__(self, meta: Any, *, handle_unknown: str = "prior"):
        self.meta = meta
        self.handle_unknown = handle_unknown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        learner = getattr(self.meta, "estimator", self.meta)
        tags.input_tags.allow_nan = (
            isinstance(learner, Learner) and get_tags(learner).input_tags.allow_nan
        )
        return tags

    def _learner(self) -> Learner:
        learner = self.meta.estimator if isinstance(self.meta, FrozenEstimator) else self.meta
        if not isinstance(learner, Learner):
            raise TypeError(
                "meta must be a MetaRidge, MetaRidgeCV, BayesianMetaRidge or CertifiedLearner, or "
                f"one in a FrozenEstimator, got {self.meta!r}."
            )
        return learner

    def _prepare(self, source: Source, all_seen: bool = False) -> tuple[KnownTasks, Array]:
        """Return the tasks in the model's units, and mark those that the learner was fitted on."""
        model, record = self.meta_._fitted_model(), record_of(self.meta_)
        source = source.coded(classes_of(self.meta_))
        tasks = model.scaling.columns.select(type(self).__name__, source.take())
        model.scaling.likelihood.check(tasks.y, source.locate)
        fitted, calibrated = (
            np.full(len(tasks), all_seen)
            if all_seen or seen is None
            else seen.known_content(tasks) | (source.has_ids & seen.has_ids(source.names))
            for seen in (record.seen, record.calibrated_on)
        )
        own, seen_ids = model.scaling.prepare_labelled(tasks), source.names[fitted | calibrated]
        origins = None if model.prior.guard is None else source.positions
        with quietly():
            stages = tuple(
                KnownTasks(each.scaling.prepare_labelled(tasks), seen_ids, each.scaling)
                for _, each in model.stages
            )
        known = KnownTasks(own, seen_ids, model.scaling, origins, len(source.y), stages=stages)
        return known, fitted

    def _keep(self, known: KnownTasks, changed: Array, reported: Array) -> None:
        """Store tasks, and report the blunders of those that changed, unless they have been."""
        model, discounted = model_of(self.meta_.chorus_), np.empty(0, dtype=np.intp)
        if (guard := model.prior.guard) is not None:
            known = known.examined(model.prior, changed)
            assert known.origins is not None and known.is_blunder is not None
            tasks, origins, rows = known.tasks, known.origins, np.flatnonzero(known.is_blunder)
            report_blunders(
                rows[~np.isin(origins[rows], reported)],
                lambda row: model.scaling.unscaled(tasks.y[row]),
                lambda row: f"row {origins[row]} ({tasks.locate(row)})",
                guard.discounts,
            )
            discounted = known.blunders if guard.discounts else discounted
        self._known, self.tasks_, self.discounted_rows_ = known, known.tasks.names, discounted

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the tasks, and adapt to each of them.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features), or list of (X, y)
            An array, a sparse matrix or a data frame. A list's tasks get the ids 0, 1, ...
        y : array-like of shape (n_samples,)
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The fitted estimator.
        """
        checks.check_option(self.handle_unknown, "handle_unknown", ["prior", "error"])
        learner = self._learner()
        source = learner._read_past(X, y, groups, sample_weight)
        is_frozen = learner is not self.meta
        if is_frozen:
            check_is_fitted(learner)
        # Refitting a frozen learner's original must not reach this model.
        learner = snapshot(learner) if is_frozen else clone(learner).fit(source)
        by_id = source.subset(np.argsort(source.names, kind="stable"))
        with updating(self) as draft:
            draft.meta_ = learner
            known, fitted = draft._prepare(by_id, all_seen=not is_frozen)
            learner._cross_fit(by_id.subset(np.flatnonzero(fitted)).repeated())
            if (past := learner._fitted_model().past) is not None:
                learner._task_record = learner._task_record.with_folds(
                    by_id.names, past.folds(known.tasks)
                )
            plain = getattr(learner, "meta_", learner)
            reported = np.array([] if is_frozen else getattr(plain, "discounted_rows_", []))
            draft._keep(known, by_id.names, reported)
            record_columns(draft, source.template)
        return self

    def partial_fit(self, X: Table, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to known tasks, or new tasks. The chorus stays as it is.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            An array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,)
            Targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The updated estimator. If it was unfitted, this is ``fit``.
        """
        if not hasattr(self, "meta_"):
            return self.fit(X, y, groups, sample_weight)
        with updating(self) as draft:
            source = read_tasks(draft._checked(X), y, groups, draft.meta_._task)
            source = source.weighted(sample_weight)
            draft._known.find(source.names)
            known = draft._known.extended(draft._prepare(source)[0])
            draft._keep(known, source.names, draft._known.blunders)
        return self

    def _fitted(self) -> Self:
        """Return a snapshot of the fitted estimator."""
        check_is_fitted(self)
        state = snapshot(self)
        state.meta_ = snapshot(state.meta_)
        return state

    def _checked(self, X: Table) -> Table:
        if is_task_list(X):
            raise TypeError("Expected a long table with task ids, got a list of tasks. Stack them.")
        X = tables.as_table(X)
        require_rows(X, needs_columns=False)
        self._meta_model().scaling.columns.require_task(X, self.meta_._task, type(self).__name__)
        return X

    def _meta_model(self) -> Model:
        model = model_of(self.meta_.chorus_)
        if self._known.scaling not in (None, model.scaling):
            raise ValueError(
                "Expected meta_ as this regressor fitted it, but it has been refitted or replaced, "
                "and the rows held are in the old one's units. Call fit on the regressor."
            )
        return model

    def _read(self, X: Table, groups: Any) -> tuple[Table, Array, Array]:
        """Return the checked features, their ids, and their places in ``tasks_`` or -1."""
        X = self._checked(X)
        ids, positions = read_ids(X, groups, self.meta_._task)
        task = self._known.find(ids)
        if self.handle_unknown == "error" and task.min() < 0:
            raise ValueError(
                f"Expected known tasks, got the unknown ids {np.unique(ids[task < 0])[:5].tolist()}"
                ". Add them with partial_fit, or use handle_unknown='prior'."
            )
        features = tables.drop_columns(X, positions)
        return self._meta_model().select(features, type(self).__name__), ids, task

    def _predict(self, X: Table, task: Array) -> Array:
        return self._averaged(_own_means(self._meta_model(), self._known, X, task), X, task)

    def _averaged(self, own: Array, X: Table, task: Array) -> Array:
        model = self._meta_model()
        pairs = zip(model.stages, self._known.stages, strict=True)
        return model.averaged(own, (_own_means(each, known, X, task) for (_, each), known in pairs))

    @property
    def coef_(self) -> Array:
        """A linear model's slopes in the data's units, with a row for each of ``tasks_``."""
        state = self._fitted()
        return state._known.coefficients(state._meta_model())[1]

    @property
    def intercept_(self) -> Array:
        """A linear model's intercept for each of ``tasks_``."""
        state = self._fitted()
        return state._known.coefficients(state._meta_model())[0]
