"""What every learner from past tasks has in common."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.episodes import predict_draws
from sklearn_meta._chorus.intervals import calibrated
from sklearn_meta._chorus.row_wise import require_row_wise
from sklearn_meta._core import tables
from sklearn_meta._core.checks import check_shot_counts
from sklearn_meta._core.draws import Protocol
from sklearn_meta._core.identity import fingerprints
from sklearn_meta._core.ids import find_ids, id_type
from sklearn_meta._core.saving import Versioned
from sklearn_meta._core.seen import Seen, refuse_copies
from sklearn_meta._core.sources import Source, is_task_list, read_tasks
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array, Table
from sklearn_meta._estimators.classifier import CPClassifier
from sklearn_meta._estimators.consumer import record_columns
from sklearn_meta._estimators.history import History
from sklearn_meta._estimators.progress import CallbackSupportMixin
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._estimators.state import snapshot, updating


def stacked(X: Any) -> Table:
    """Return a list of tasks as one table, and anything else as it is."""
    return tables.stack_rows([tables.as_table(rows) for rows, _ in X]) if is_task_list(X) else X


class Learner(
    Versioned,
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
):
    """Learns a chorus from past tasks, and remembers which tasks those were."""

    __metadata_request__fit = {"groups": True}
    __metadata_request__score = {"groups": True}

    kernel: Any
    task: str | int | None
    # Sorted ids of past tasks, with their folds in the chorus. Content alone changes with rounding.
    _folds_by_id: tuple[tuple[Array, Array], ...] = ()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A kernel object is copied before its own parameters are set.

        Parameters
        ----------
        **params : dict
            Parameters, nested ones such as ``kernel__length_scale`` included.

        Returns
        -------
        self
            The learner.
        """
        if any(name.startswith("kernel__") for name in params):
            params["kernel"] = clone(params.get("kernel", self.kernel), safe=False)
        return super().set_params(**params)

    def _read_past(self, X: Any, y: Any, groups: Any) -> Source:
        if is_task_list(X) and not isinstance(self.task, str | None):
            raise ValueError(
                f"task={self.task!r} numbers a column of a long table, but X is a list of tasks. "
                "Leave task unset for a list."
            )
        return read_tasks(X, y, groups, self.task)

    def _store(self, chorus: Chorus, seen: Seen | None, template: Table) -> None:
        self.chorus_ = chorus
        self._seen = seen
        self._calibrated_on: Seen | None = None
        self._was_selected, self._folds_by_id = False, ()
        record_columns(self, template)

    def _mark_selected(self, seen: Seen | None) -> None:
        """Note that a search chose this learner, on these held-out tasks if any."""
        self._was_selected = True
        if seen is not None and self._seen is not None:
            self._seen += seen

    def _note_folds(self, ids: Array, folds: Array) -> None:
        order = np.argsort(ids)
        self._folds_by_id += ((ids[order], folds[order]),)

    def _folds_of(self, ids: Array) -> Array:
        """Return the fold of each past task whose id is known, and -1 for other ids."""
        found = np.full(len(ids), -1)
        for known, folds in self._folds_by_id:
            if id_type(known) == id_type(ids):
                found = np.maximum(found, np.append(folds, -1)[find_ids(known, ids)])
        return found

    def _cross_fit(self, source: Source, is_seen: Array) -> None:
        """Prepare honest spreads for those of the tasks that were fitted, if ``fit`` did not."""

    def _unseen(self, tasks: Tasks, ids: Array | None, assume: bool = False) -> Tasks:
        """Return the tasks with checked columns, or refuse if any of them was seen."""
        check_is_fitted(self)
        tasks = self.chorus_._scaling.columns.select(type(self).__name__, tasks)
        if assume:
            return tasks
        if self._seen is None:
            raise ValueError(
                "A learner fitted on a Dask DataFrame keeps no record of its tasks, so it cannot "
                "check that these are unseen. Scorers, certify and calibrate take "
                "assume_unseen=True."
            )
        self._seen.refuse_overlap(tasks, ids)
        return tasks

    def make_regressor(self) -> CPRegressor:
        """Return an unfitted regressor for a new task.

        Returns
        -------
        CPRegressor
            It holds the present chorus, and later fits of this learner do not affect it.
        """
        check_is_fitted(self)
        return CPRegressor(self.chorus_)

    def make_classifier(self) -> CPClassifier:
        """Return an unfitted classifier for a new task.

        Returns
        -------
        CPClassifier
            It holds the present chorus, and later fits of this learner do not affect it.
        """
        check_is_fitted(self)
        return CPClassifier(self.chorus_)

    def transform(self, X: Any) -> Array:
        """Return features ``Z`` whose inner products are the kernel for new tasks.

        They let ``mu`` act on any other model. They carry no prior mean. Under an exact
        non-linear kernel the base part is a Nystroem approximation on up to 2,000 past rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or list of (X, y)
            Raw rows, with or without the task column. A list of tasks is stacked.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The base kernel's features, then the chorus's.
        """
        check_is_fitted(self)
        chorus = self.chorus_
        rows = chorus._scaling.rows(chorus._select(stacked(X), type(self).__name__))
        return chorus._all_features(rows)

    @property
    def _n_features_out(self) -> int:
        chorus = self.chorus_
        return chorus._all_features(chorus._scaling.probes()[:1]).shape[1]

    def chorus_features(self, X: Any) -> Array:
        """Return features whose inner products are the learned kernel alone, without ``mu``.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or list of (X, y)
            Raw rows, with or without the task column. A list of tasks is stacked.

        Returns
        -------
        ndarray of shape (n_samples, n_chorus_features)
            The features.
        """
        check_is_fitted(self)
        chorus = self.chorus_
        return chorus._combine(stacked(X), chorus._average_factor(), type(self).__name__)

    def score(
        self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: None = None
    ) -> float:
        """Return minus the five-shot mean squared error on unseen tasks, on fixed draws.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks that the learner has not seen.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : None
            Not supported. A ``Pipeline`` passes it on even when it is ``None``.

        Returns
        -------
        float
            The same as :func:`sklearn_meta.metrics.make_few_shot_scorer` by default.
        """
        if sample_weight is not None:
            raise ValueError("score gives every task equal weight, so sample_weight must be None.")
        source = read_tasks(X, y, groups, self.task)
        state = snapshot(self)
        tasks = state._unseen(source.take(), source.ids)
        draws = Protocol(n_shots=5, n_draws=5, seed=0).draw(tasks)
        predictions, _ = predict_draws(state.chorus_, draws)
        return -float(draws.task_means((predictions - draws.tasks.y) ** 2).mean())

    def calibrate(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        n_shots: int | list[int] = 5,
        n_draws: int = 5,
        random_state: Any = 0,
        assume_unseen: bool = False,
    ) -> Self:
        """Make intervals conformal across tasks, for regressors made from now on.

        Each task has equal weight whatever its size, and one more task's weight sits at infinity.
        The guarantee covers a new task fitted on exactly ``n_shots`` random rows, among tasks
        with more rows than that. Smaller tasks are left out here too, with a warning, and
        ``chorus_.calibration_claim`` states the guarantee with their number. Predictions do not
        change, so the same tasks may also be certified on.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks that the learner was not fitted or selected on.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        n_shots : int or list of int, default=5
            The numbers of labelled rows to calibrate for. They replace any earlier ones.
        n_draws : int, default=5
            Random draws of those rows from each task.
        random_state : int, default=0
            The seed of the draws.
        assume_unseen : bool, default=False
            Skip the checks for seen and copied tasks, where they err or there is no record, as
            after a Dask fit. The claim then says so.

        Returns
        -------
        self
            The learner, with a new ``chorus_``.
        """
        counts = check_shot_counts(n_shots)
        if not counts:
            raise ValueError("n_shots must be a number of rows or a list of them, got none.")
        protocols = [Protocol.checked(count, n_draws, random_state) for count in counts]
        source = read_tasks(X, y, groups, self.task)
        source.require_independent()
        with updating(self) as draft:
            tasks = draft._unseen(source.take(), source.ids, assume_unseen)
            if not assume_unseen:
                History.of_parts(draft).refuse_overlap(tasks, source.ids)
                refuse_copies(tasks, draft._seen)
            require_row_wise(draft.chorus_, tasks.X)
            draft.chorus_ = calibrated(draft.chorus_, tasks, protocols, assume_unseen)
            seen, earlier = Seen.of(source, fingerprints(tasks)), draft._calibrated_on
            draft._calibrated_on = seen if earlier is None else earlier + seen
        return self
