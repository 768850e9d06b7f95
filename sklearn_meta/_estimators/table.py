"""What the estimators for a long table of many tasks have in common."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._dask.lazy import empty_features, lazily
from sklearn_meta._dask.shards import DaskShards
from sklearn_meta._data import tables
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.ids import combine_ids
from sklearn_meta._data.reading.task_columns import TaskValues, fill_within
from sklearn_meta._data.sources import (
    Source,
    has_exact_ids,
    is_task_list,
    read_ids,
    read_tasks,
    require_rows,
    without_named,
)
from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._episodes.enclosing import chosen_among
from sklearn_meta._episodes.record import classes_of, read_like, record_of
from sklearn_meta._estimators.explanations import BY, NO_INFLUENCES, frame_like, influences, parts
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.one_task import OneTaskEstimator
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.model import Model
from sklearn_meta._model.outliers import report_outliers
from sklearn_meta._model.regression import Regression
from sklearn_meta._model.table.known import KnownTasks, Outliers, require_compact
from sklearn_meta._model.table.predictor import TablePredictor
from sklearn_meta._model.table.rows import Arrival
from sklearn_meta._model.table.stored import Cells
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils import checks
from sklearn_meta._utils.progress import CallbackSupportMixin, Tracker, progress, with_callbacks
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import collecting, quietly, warn
from sklearn_meta.exceptions import EvaluationWarning


def _cells(model: Model, are_past: bool, source: Source) -> tuple[Cells]:
    return (Cells.of(model, source.sizes, are_past),)


def _merged(pieces: Sequence[KnownTasks]) -> KnownTasks:
    half = len(pieces) // 2
    return _merged(pieces[:half]).with_tasks(_merged(pieces[half:])) if half else pieces[0]


def warn_of_unknown_tasks() -> None:
    """Warn that no scored row is of a known task, so the score says nothing of adaptation."""
    warn(
        "No scored row belongs to a known task, so the score is that of the prior mean alone, and "
        "settings such as mu and lam will tie. To choose settings for known tasks, split rows with "
        "KFold(shuffle=True); for new tasks, search the learner with make_few_shot_scorer.",
        EvaluationWarning,
    )


class TableEstimator(Versioned, CallbackSupportMixin, MetaEstimatorMixin, BaseEstimator):
    """Fits a learner, adapts to each task, and sends new rows to their own task."""

    __metadata_request__fit = {"groups": True}
    __metadata_request__partial_fit = {"groups": True}
    __metadata_request__predict = {"groups": True}
    __metadata_request__score = {"groups": True}

    # Whether to store what intervals need; ``None`` means if there is room.
    _stores_intervals: bool | None = None
    _known: KnownTasks
    _n_given: int
    _task_values: TaskValues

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

    def _unfitted(self, learner: Learner, given: Source | Shards) -> Any:
        return clone(learner)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_known" in state:
            self._known = self._known.reopened(model_of(self.meta_.chorus_))

    def _selected(self, source: Source) -> Tasks:
        """Return tasks with checked features and targets."""
        scaling = self.meta_._fitted_model().scaling
        source = source.coded(classes_of(self.meta_))
        tasks = scaling.columns.select(type(self).__name__, source.take())
        scaling.likelihood.given(tasks.inputs).check(tasks.y, source.locate)
        return tasks

    def _filled(self, tasks: Tasks) -> Tasks:
        """Fill the gaps in task-level columns with the values that those tasks had before."""
        if not self._task_values.positions:
            return tasks
        return tasks.with_data(self._task_values.fill(tasks.X, tasks.per_row(tasks.names)), tasks.y)

    def _note_fit(self, template: Table) -> None:
        """Record what is needed of the table of ``fit``."""
        record_columns(self, template)

    def _note_arrival(self, source: Source) -> None:
        """Learn from the rows of ``partial_fit``, before they are stored."""

    def _arrival(self, source: Source, all_seen: bool = False) -> tuple[Arrival, Array, TaskValues]:
        """Prepare tasks, sorted by id, for storage.

        Return them in the model's units, a mask of those that the learner was fitted on, and their
        values in the task-level columns.
        """
        model, record = self.meta_._fitted_model(), record_of(self.meta_)
        tasks = self._selected(source := source.with_ones())
        fitted, calibrated = (
            np.full(len(tasks), all_seen)
            if all_seen or seen is None
            else seen.known_content(tasks) | (source.has_ids & seen.has_ids(source.names))
            for seen in (record.seen, record.calibrated_on)
        )
        tasks, origins = self._filled(tasks), self._n_given + source.origins
        arrival = Arrival.of(model, tasks, fitted | calibrated, origins)
        is_flattered, folds = fitted & self.meta_._flatters_its_tasks, record.folds_of(tasks.names)
        arrival = replace(arrival, is_flattered=is_flattered, folds_by_id=folds)
        return arrival, fitted, TaskValues.of(tasks, model.scaling.columns.task_level)

    def _keep(
        self, known: KnownTasks, found: Outliers, values: TaskValues, reported: Array
    ) -> None:
        """Store the tasks, and report the outliers ``found`` that are not already ``reported``."""
        discounts = known.prior.discounts
        report_outliers(
            np.flatnonzero(~np.isin(found.origins, reported)),
            found.y.item,
            lambda row: f"row {found.origins[row]} (task {found.ids[row].item()!r})",
            discounts,
        )
        self._known, self.tasks_, self._task_values = known, known.ids, self._task_values + values
        self.discounted_rows_ = known.outliers[: len(known.outliers) * discounts]

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the tasks, and adapt to each of them.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features), or list of (X, y)
            An array, a sparse matrix or a data frame. A list's tasks get the ids 0, 1, ...
            For a Dask DataFrame, see :doc:`/serving`.
        y : array-like of shape (n_samples,)
            A long table's targets. This and ``sample_weight`` may each be the name of a column of
            a data frame, and with Dask must be that or a series.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            As in the learner's ``fit``.

        Returns
        -------
        self
            The fitted estimator.
        """
        checks.check_option(self.handle_unknown, "handle_unknown", ["prior", "error"])
        learner = self._learner()
        is_frozen = learner is not self.meta
        if is_frozen:
            check_is_fitted(learner)
            chosen_among()  # As a learner's fit does, stop a search that has no scores.
        given = self._read_past(learner, X, y, groups, sample_weight)
        # Snapshot a frozen learner, so that refitting the original cannot change this model.
        learner = snapshot(learner) if is_frozen else self._unfitted(learner, given)
        with progress(self) as track:
            if not is_frozen:
                with track.delegated("learn from the tasks", learner):
                    learner.fit(given)
            with updating(self) as draft:
                draft.meta_, draft._n_given, draft._task_values = learner, 0, TaskValues()
                if isinstance(given, Source):
                    adapted, draft._n_given = (
                        draft._adapt(given.positive(), not is_frozen, track),
                        len(given.y),
                    )
                else:
                    adapted, draft._n_given = (
                        draft._adapt_on_workers(given, not is_frozen),
                        given.n_rows,
                    )
                plain = getattr(learner, "meta_", learner)
                reported = np.array([] if is_frozen else getattr(plain, "discounted_rows_", []))
                draft._keep(*adapted, reported)
                draft._note_fit(given.template)
        return self

    def _read_past(self, learner: Learner, X: Any, *others: Any) -> Source | DaskShards:
        if not tables.is_dask(X):
            return learner._read_past(X, *others)
        if learner is self.meta and not learner._takes_dask:
            raise TypeError(
                "With a Dask DataFrame, meta must be a MetaRidge, a BayesianMetaRidge, or a fitted "
                f"learner in a FrozenEstimator, got {learner!r}. Fit it on some tasks in memory."
            )
        y, groups, sample_weight = others
        table = DaskShards.read(X, y, groups, sample_weight, learner._task)
        # A small table is read into memory, so that the model can keep its rows.
        return table.in_one_if_small().each(replace)[0] if table.is_small else table

    def _adapt(
        self, source: Source, all_seen: bool, track: Tracker
    ) -> tuple[KnownTasks, Outliers, TaskValues]:
        """Adapt to the tasks of ``fit``, and cross-fit the learner on those it learned from."""
        learner, by_id = self.meta_, source.subset(np.argsort(source.names, kind="stable"))
        arrival, fitted, values = self._arrival(by_id, all_seen)
        past = read_like(learner._fitted_model(), by_id.subset(np.flatnonzero(fitted)))
        learner._cross_fit(past.repeated())
        known, found = KnownTasks.of(
            model := learner._fitted_model(), arrival, None, self._stores_intervals, track
        )
        if model.past is not None:
            folds = known.facts.take(np.arange(len(known)), "folds")
            learner._task_record = learner._task_record.with_folds(by_id.names, folds)
        return known, found, values

    def _adapt_shard(self, all_seen: bool, for_intervals: bool, source: Source) -> Any:
        """Return a shard's posteriors without their prior, its outliers, values and warnings."""
        with collecting() as said:
            arrival, _, values = self._arrival(source, all_seen)
            known, outliers = KnownTasks.of(
                self.meta_._fitted_model(), arrival, None, for_intervals
            )
            return self._without_rows(known, for_intervals).linked(None), outliers, values, said

    def _adapt_on_workers(
        self, table: Shards, all_seen: bool
    ) -> tuple[KnownTasks, Outliers, TaskValues]:
        """Adapt to every task on its Dask worker, so that the rows need not be gathered."""
        model = self.meta_._fitted_model()
        require_compact(model.prior)
        (cells,) = table.sum(partial(_cells, model, all_seen))
        cells.require_room(for_intervals=False)
        for_intervals = cells.intervals_fit and self._stores_intervals is None
        found = table.each(partial(self._adapt_shard, all_seen, for_intervals))
        pieces, outliers, values, said = zip(*found, strict=True)
        for message, category in dict.fromkeys(warning for each in said for warning in each):
            warn(message, category)
        fields = zip(*(vars(each).values() for each in outliers), strict=True)
        return (
            _merged(pieces).linked(model),
            Outliers(*map(np.concatenate, fields)),
            sum(values, TaskValues()),
        )

    def _lazily(
        self, method: Any, X: Any, groups: Any, columns: Any = None, dtype: Any = float
    ) -> Any:
        """Return a method's lazy result on a Dask DataFrame, whose columns are checked now."""
        features = empty_features(X, groups, self.meta_._task)
        with quietly():
            self._meta_model().scaling.columns.split(features, type(self).__name__)
        return lazily(method, X, columns, dtype)

    @single_threaded
    def partial_fit(self, X: Table, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to known tasks, or new tasks. The prior is not learned again.

        Give each row only once. A row that comes again is added beside the first, and does not
        replace it.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            An array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,)
            Targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            On the scale of the weights that the learner was fitted with: see :doc:`/whole_table`.

        Returns
        -------
        self
            The updated estimator. If it was unfitted, this is ``fit``.
        """
        if not hasattr(self, "meta_"):
            return self.fit(X, y, groups, sample_weight)
        with updating(self) as draft:
            X, y, sample_weight = without_named(X, y, sample_weight)
            source = read_tasks(draft._checked(X), y, groups, draft.meta_._task)
            source = source.weighted(sample_weight)
            model = draft._meta_model()
            known = draft._known.under(model)
            known.roster.find(source.names, lambda: source.are_exact)
            source = replace(source, names=known.roster.as_known(source.names))
            arrival, _, values = draft._arrival(source.subset(np.argsort(source.names)))
            # A model without rows cannot recompute covariances, so it keeps any that it has.
            for_intervals = known.gives_intervals if known.rows is None else None
            changed, found = KnownTasks.of(model, arrival, known, for_intervals)
            if for_intervals is not None:
                changed = draft._without_rows(changed, for_intervals)
            draft._note_arrival(source)
            draft._keep(known.with_tasks(changed), found, values, known.outliers)
            draft._n_given += len(source.y)
        return self

    def _without_rows(self, known: KnownTasks, for_intervals: bool) -> KnownTasks:
        by_id = record_of(self.meta_).folds_of(known.ids)
        return known.without_rows(self.meta_._fitted_model(), by_id, for_intervals)

    @single_threaded
    def without_rows(self, *, spreads: bool = False, latest_rows: bool = False) -> Self:
        """Return a copy for serving, which holds each task's posterior and not its rows.

        It predicts as this model does, and can take new tasks. It cannot add rows to a known task,
        nor give one's covariances or samples. See :doc:`/serving`.

        Parameters
        ----------
        spreads : bool, default=False
            Whether it is also to give standard deviations and intervals. That takes up to twice
            the number of features, squared, for each task.
        latest_rows : bool, default=False
            A forecaster predicts from each task's latest labelled rows, and is refused unless
            this allows the copy to keep them. Their labels can then be read from it. ``forecast``
            gives intervals, so it needs ``spreads`` too.

        Returns
        -------
        estimator
            A fitted estimator of the same class. This one is unchanged.
        """
        for name, value in [("spreads", spreads), ("latest_rows", latest_rows)]:
            if not isinstance(value, bool | np.bool_):
                raise TypeError(f"{name} must be True or False, got {value!r}.")
        state = self._fitted()
        model = state._meta_model()
        models = [model, *(stage for _, stage in model.stages)]
        if any(each.prior.forecaster for each in models) and not latest_rows:
            raise ValueError(
                "Expected a model that can do without rows, but this one forecasts from each "
                "task's latest labelled rows, which for a short series are all of them. Pass "
                "latest_rows=True to keep those, or fit with time=None."
            )
        state._known = state._without_rows(state._known, bool(spreads))
        return state

    def _fitted(self) -> Self:
        """Return a snapshot of the fitted estimator."""
        if not hasattr(self, "meta_"):  # check_is_fitted is slow next to predicting one row.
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
        if self._known.scaling is not model.scaling:
            raise ValueError(
                "Expected meta_ as this regressor fitted it, but it has been refitted or replaced, "
                "and the rows held are in the old one's units. Call fit on the regressor."
            )
        return model

    def _read(self, X: Table, groups: Any) -> tuple[Table, Array, Array]:
        """Return the checked features, their ids, and their places in ``tasks_`` or -1."""
        model, keys = self._meta_model(), self.meta_._task
        is_plain = model.scaling.encoder.takes_numbers and groups is None
        if is_plain and (few := model.scaling.columns.read_few(X, keys)):
            (features, ids), positions = few, model.scaling.columns.task_positions
        else:
            ids, positions = read_ids(X := self._checked(X), groups, keys)
            features = model.select(tables.drop_columns(X, positions), type(self).__name__)
            features = self._task_values.fill(features, ids)
            features = fill_within(features, model.scaling.columns.task_level, ids)
        task = self._known.roster.find(ids, lambda: has_exact_ids(X, groups, positions))
        if self.handle_unknown == "error" and task.min() < 0:
            raise ValueError(
                f"Expected known tasks, got the unknown ids {np.unique(ids[task < 0])[:5].tolist()}"
                ". Add them with partial_fit, or use handle_unknown='prior'."
            )
        return features, ids, task

    @property
    def _predictor(self) -> TablePredictor:
        model, known = self._meta_model(), self._known
        folds_of = record_of(self.meta_).folds_of
        return TablePredictor(model, known, folds_of, is_stale=model.prior is not known.prior)

    def _place_of(self, task: Any) -> int:
        """Return the position in ``tasks_`` of an id, which is a tuple if it has several parts."""
        known, task = self._known, task.item() if isinstance(task, np.void) else task
        given = task if isinstance(task, tuple) else [task]
        found = [tables.read_labels([each], "task id") for each in given]
        names, place = known.ids.dtype.names, -1
        if len(found) == len(names or [""]):
            place = int(known.roster.find(combine_ids(found, names), lambda: True)[0])
        if place < 0:
            raise ValueError(
                f"Expected one of the tasks {known.ids[:3].tolist()}, ..., got {task!r}. They are "
                "listed in tasks_."
            )
        return place

    def _alone(self, place: int) -> Regression:
        with quietly():  # Any warnings were given when the rows came.
            fit = self._predictor.alone(place)
        values = self._task_values.of_one(self._known.ids[place : place + 1])
        return replace(fit, adapted=replace(fit.adapted, values=values))

    def _for_task(self, task: Any, estimator: OneTaskEstimator) -> Regression:
        """Make an estimator the fit to one task, and return that fit."""
        fit, columns = self._alone(self._place_of(task)), self._known.scaling.columns
        estimator._adapted, estimator.n_features_in_ = fit.adapted, columns.count
        if columns.names is not None:
            estimator.feature_names_in_ = np.array(columns.names, dtype=object)
        return fit

    @single_threaded
    def explain(self, X: Table, groups: Any = None, *, by: str = "part") -> Any:
        """Say how much of each prediction comes from all tasks, and how much from the row's own.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        by : {"part", "row"}, default="part"
            As in :meth:`CPRegressor.explain`. A ``labelled_row`` is counted within its task, in the
            order in which rows came, without any of weight zero. Unknown tasks have none.

        Returns
        -------
        data frame
            As there. A classifier explains the probability of the second of two classes, or of
            the likeliest of more, which is then named in a column ``class``.
        """
        checks.check_option(by, "by", BY)
        state, of_classes = self._fitted(), is_classifier(self)
        rows, _, task = state._read(X, groups)
        if by == "part":
            return frame_like(X, parts(state._predictor, rows, task, of_classes), keeps_index=True)
        found = [NO_INFLUENCES]
        for some in (each for each in group_equal(task) if task[each[0]] >= 0):
            adapted = state._alone(task[some[0]]).adapted
            found.append(influences(adapted, tables.take_rows(rows, some), some, of_classes))
        order = np.argsort(np.concatenate([each["row"] for each in found]), kind="stable")
        return frame_like(X, {k: np.concatenate([e[k] for e in found])[order] for k in found[0]})

    @property
    def time_(self) -> str | int | None:
        """The learner's time column, if it has one."""
        found: str | int | None = self._fitted().meta_.time_
        return found

    @property
    def coef_(self) -> Array:
        """A linear model's slopes in the data's units, with a row for each of ``tasks_``."""
        state = self._fitted()
        return state._predictor.coefficients(len(state._known))[1]

    @property
    def intercept_(self) -> Array:
        """A linear model's intercept for each of ``tasks_``."""
        state = self._fitted()
        return state._predictor.coefficients(len(state._known))[0]


def rows_of_task(model: TableEstimator, X: Table, groups: Any, task: Any) -> Array:
    """Return the positions in a long table of one known task's rows."""
    state = model._fitted()
    with quietly():
        return np.flatnonzero(state._read(X, groups)[2] == state._place_of(task))
