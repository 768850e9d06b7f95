"""A learner's record of the tasks that it has been given."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._data.ids import find_ids, id_type
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.enclosing import chosen_among
from sklearn_meta._episodes.limits import Limits, count_at_limits
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.model import Model
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


def _has_two_shared_values(source: Source) -> bool:
    if source.classes is not None or source.shares_rows or source.from_pool:
        return False
    # Try a few tasks first, as nearly all non-binary targets show a third value there.
    first = source.subset(np.arange(min(len(source), 8)))
    parts = (each.y[each.positions].astype(float) for each in (first, source))
    return len(np.unique(next(parts))) <= 2 and len(np.unique(next(parts))) == 2


class Record(Frozen, tag="record"):
    """The tasks that a learner has been given, by how they were used.

    Attributes
    ----------
    seen : Seen or None
        The tasks that the learner was fitted on, or that a sieve selected it on.
    is_lost : bool
        Whether some seen tasks could not be recorded, as after a Dask fit.
    calibrated_on : Seen or None
        The tasks that its intervals were calibrated on.
    ignored : Seen or None
        The tasks given to ``fit`` but not learned from, on which a search may have selected it.
    was_selected : bool
        Whether its settings were chosen by looking at tasks.
    was_weighted : bool
        Whether it learned from rows with sample weights.
    folds_by_id : tuple
        Sorted ids of past tasks, with their folds in the model. Ids, unlike hashes of the rows, are
        unaffected by rounding.
    had_two_values : bool
        Whether it treated a binary target, shared by all tasks, as numeric.
    was_searched : bool
        Whether a search outside it chose its parameters, so that its clones carry that choice.
    n_at_limits : (int, int)
        How many past tasks reach each end of its target range.
    """

    seen: Seen | None = None
    is_lost: bool = False
    calibrated_on: Seen | None = None
    ignored: Seen | None = None
    was_selected: bool = False
    was_weighted: bool = False
    folds_by_id: tuple[tuple[Array, Array], ...] = ()
    had_two_values: bool = False
    was_searched: bool = False
    n_at_limits: tuple[int, int] = (0, 0)

    @classmethod
    def of(cls, source: Source, limits: Limits, hashes: Array | None) -> "Record":
        """Record past tasks. Precomputed ``hashes`` are reused unless the rows have weights."""
        is_weighted = source.weights is not None
        seen = Seen.of(source, None if is_weighted else hashes)
        return cls(
            seen,
            was_weighted=is_weighted,
            had_two_values=_has_two_shared_values(source),
            was_searched=chosen_among() > 1,
            n_at_limits=count_at_limits(source, limits),
        )

    def with_seen(self, more: Seen | None) -> "Record":
        """Add seen tasks."""
        if more is None or self.is_lost:
            return self
        return replace(self, seen=more if self.seen is None else self.seen + more)

    def with_calibration(self, more: Seen) -> "Record":
        """Add calibration tasks."""
        earlier = self.calibrated_on
        return replace(self, calibrated_on=more if earlier is None else earlier + more)

    def require_same(self, tasks: Tasks) -> None:
        """Refuse to cross-fit on anything but the tasks that were learned from, as they were."""
        if self.seen is None:
            raise ValueError(
                "cv needs the tasks that were fitted, but a learner fitted on a Dask DataFrame "
                "keeps no record to check that. Pass assume_unseen=True."
            )
        if self.was_weighted != (tasks.weights is not None):
            raise ValueError(
                "cv refits the learner, so it needs the sample_weight that fit was given, but only "
                "one of them had any. Pass the same to both."
            )
        learned_from = (
            tasks if tasks.weights is None else tasks.select(np.flatnonzero(tasks.weights))
        )
        if not (self.seen.are_exactly(learned_from) or self.seen.are_exactly(tasks)):
            raise ValueError(
                f"cv needs the {len(self.seen.fingerprints)} tasks that were fitted, each with all "
                f"of its rows, got {len(tasks)} that are not those. Pass what fit was given, or "
                "for unseen tasks leave cv unset."
            )

    def with_folds(self, ids: Array, folds: Array) -> "Record":
        """Add the folds of past tasks."""
        order = np.argsort(ids)
        return replace(self, folds_by_id=(*self.folds_by_id, (ids[order], folds[order])))

    def folds_of(self, ids: Array) -> Array:
        """Return the fold of each past task whose id is known, and -1 for other ids."""
        found = np.full(len(ids), -1)
        for known, folds in self.folds_by_id:
            if id_type(known) == id_type(ids):
                found = np.maximum(found, np.append(folds, -1)[find_ids(known, ids)])
        return found


class Recording:
    """Marks a learner of this package, which keeps a :class:`Record` of its tasks."""

    _task_record = Record()


def record_of(estimator: Any) -> Record:
    """Return a learner's record, or one marked as lost for a third-party learner."""
    return estimator._task_record if isinstance(estimator, Recording) else Record(is_lost=True)


def mark_selected(learner: Recording, seen: Seen | None) -> None:
    """Note that a search chose a learner, on these held-out tasks if any."""
    learner._task_record = replace(learner._task_record.with_seen(seen), was_selected=True)


def classes_of(learner: Any) -> Array | None:
    """Return a fitted learner's class labels, or ``None`` unless it models them as classes."""
    model = learned_model(learner)
    return None if model is None else model.scaling.likelihood.labels


def learned_model(learner: Any) -> Model | None:
    """Return the model of a learner of this package, if it has one."""
    has_chorus = isinstance(learner, Recording) and hasattr(learner, "chorus_")
    return model_of(learner.chorus_) if has_chorus else None


def read_like(model: Model, source: Source) -> Source:
    """Return the source set to convert columns as the model does, if their number matches."""
    columns = model.scaling.columns
    if source.columns.count != columns.count:
        return source
    return replace(source, readings=columns.readings, task_level=columns.task_level)


def seen_as_by(learner: Any, source: Source) -> Seen:
    """Record tasks with their columns converted as the learner will convert them in later calls."""
    model = learned_model(learner)
    return Seen.of(source if model is None else read_like(model, source))


def has_numbers(learner: Any) -> bool:
    """Tell whether a fitted learner's targets have an order, and so a mean."""
    model = learned_model(learner)
    return model is None or model.scaling.likelihood.has_numbers
