"""What a table estimator knows of its tasks, and how that changes."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_meta._data.ids import Roster, find_ids
from sklearn_meta._model.chunks import Chunks
from sklearn_meta._model.conditioning import posteriors
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.table.rows import Arrival, Facts, LabelledRows
from sklearn_meta._model.table.stored import Cells, Stored, SumsByFold
from sklearn_meta._persistence.parts import NOT_SAVED, Frozen
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly

NO_ROWS = "this model holds none, as it comes from without_rows or from a fit on a Dask DataFrame"


@dataclass(frozen=True, eq=False)
class Outliers:
    """Labels that cannot be right: their origins, their values and their ids."""

    origins: Array
    y: Array
    ids: Array


class KnownTasks(Frozen, tag="known_tasks"):
    """A table's tasks, sorted by id.

    Attributes
    ----------
    scaling, prior : Scaling, Prior
        Those of the model that the tasks were prepared for, and solved under.
    facts, rows : Chunks
        The tasks' :class:`Facts`, and their :class:`LabelledRows` unless those were given up.
    stored : Stored or None
        Their posteriors. What is too large to store is solved from the rows when it is needed.
    outliers : ndarray
        The sorted origins of the labels that were found to be outliers.
    stages : tuple of KnownTasks
        The same tasks under each of the model's stages.
    sums : dict
        A cache of large tasks' sufficient statistics.
    """

    roster: Roster
    scaling: Scaling
    prior: Prior
    facts: Chunks
    rows: Chunks | None
    stored: Stored | None
    outliers: Array
    stages: tuple["KnownTasks", ...] = ()
    sums: SumsByFold = field(default_factory=dict, metadata=NOT_SAVED)

    @classmethod
    def of(
        cls,
        model: Model,
        arrival: Arrival,
        earlier: "KnownTasks | None" = None,
        for_intervals: bool | None = None,
        track: Tracker = untracked,
    ) -> tuple["KnownTasks", Outliers]:
        """Adapt to the tasks that arrive, with any ``earlier`` rows of theirs; find outliers.

        By default, what intervals need is stored if it fits in memory.
        """
        tasks, staged, is_seen = arrival.tasks, arrival.stages, arrival.is_seen.copy()
        rows, sums = LabelledRows.of(tasks, arrival.origins), {}
        if earlier is not None:
            sums = {fold: dict(each) for fold, each in earlier.sums.items()}
            places = find_ids(earlier.ids, tasks.names)
            if len(which := np.flatnonzero(places >= 0)):
                rows = rows.after(earlier.rows_of(places[which], "Extending a task"), which)
                is_seen[which] |= earlier.facts.take(places[which], "is_seen")
        tasks, facts = rows.tasks, Facts.of(model, rows.tasks, is_seen, arrival.is_flattered)
        folds, before = facts.folds_given(arrival.folds_by_id), earlier and earlier.stored
        cells, stored = Cells.of(model, tasks.sizes, folds >= 0), None
        if before or (earlier is None and model.prior.is_compact and cells.means_fit):
            if for_intervals is None:
                cells += before.cells if before else Cells(0, 0, 0)
                is_wanted = bool(before.for_intervals) if before else not _is_quick(model.prior)
                for_intervals = is_wanted and cells.intervals_fit
            like = bool(before and before.has_covariance)
            stored, found = Stored.of(
                model, tasks, folds if for_intervals else None, sums, like, track
            )
        else:
            solved = posteriors(model.prior, tasks, False, sums.setdefault(-1, {}), track)
            marked = [each for *_, each in solved] if model.prior.outliers else []
            found = np.sort(np.concatenate([np.empty(0, dtype=np.intp), *marked]))
        origins = found if rows.origins is None else rows.origins.arrays[0][found]
        owners = np.searchsorted(tasks.offsets, found, "right") - 1
        befores = [None] * len(staged) if earlier is None else earlier.stages
        with quietly():
            stages = tuple(
                cls.of(stage, own, previous, False, track)[0]
                for (_, stage), own, previous in zip(model.stages, staged, befores, strict=True)
            )
        held = Chunks.of(facts), Chunks.of(rows), stored, np.sort(origins)
        known = cls(Roster(tasks.names), model.scaling, model.prior, *held, stages, sums)
        return known, Outliers(origins, model.scaling.unscaled(tasks)[found], tasks.names[owners])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> Array:
        """The tasks' ids."""
        return self.roster.ids

    @property
    def gives_intervals(self) -> bool:
        """Whether it holds what every task's standard deviation needs."""
        return self.rows is not None or bool(self.stored and self.stored.for_intervals)

    def rows_of(self, tasks: Array, purpose: str) -> LabelledRows:
        """Return the rows of some tasks, by ascending position."""
        if self.rows is None:
            raise ValueError(
                f"{purpose} needs its labelled rows, but {NO_ROWS}. Use the model that "
                "without_rows was called on, or fit one in memory on the tasks that you need. Give "
                "it FrozenEstimator(model.meta_) as its learner to keep the present prior."
            )
        return self.rows.take(tasks)

    def until(self, model: Model, tasks: Array, time: float) -> "KnownTasks":
        """Return some tasks as they were at a time, unsolved, and without any that began later."""
        rows = self.rows_of(tasks, "Extending a task").tasks
        assert rows.time is not None
        if not (is_early := rows.time <= time).any():
            return replace(self, roster=Roster(self.ids[:0]))
        rows = rows.select(np.flatnonzero(is_early))
        facts = Facts.of(model, rows, np.zeros(len(rows), dtype=bool), False)
        pairs = zip(self.stages, model.stages, strict=True)
        stages = tuple(each.until(stage, tasks, time) for each, (_, stage) in pairs)
        held = Chunks.of(facts), Chunks.of(LabelledRows.of(rows, None)), None, self.outliers[:0]
        return KnownTasks(Roster(rows.names), self.scaling, self.prior, *held, stages)

    def fact(self, name: str, task: Array, unknown: Any) -> Array:
        """Return one of the :class:`Facts` for each row's task, or else the ``unknown`` value."""
        wanted, place = np.unique(task, return_inverse=True)
        known = [self.facts.take(wanted[wanted >= 0], name)] if wanted[-1] >= 0 else []
        return np.concatenate([np.full(int(wanted[0] < 0), unknown), *known])[place]

    def with_tasks(self, other: "KnownTasks") -> "KnownTasks":
        """Add another's tasks, which replace any of the same id. Only their chunks are copied."""
        roster, places, is_new = self.roster.with_ids(other.ids)
        outliers, rows, stored = self.outliers, self.rows, self.stored
        if len(outliers) and not is_new.all():
            replaced = self.rows_of(places[~is_new], "Replacing a task").origins
            outliers = np.setdiff1d(outliers, () if replaced is None else replaced.arrays[0], True)
        return replace(
            self,
            roster=roster,
            facts=self.facts.updated(places, is_new, other.facts),
            rows=rows and other.rows and rows.updated(places, is_new, other.rows),
            stored=stored and other.stored and stored.with_tasks(other.stored, places, is_new),
            outliers=np.sort(np.append(outliers, other.outliers)),
            stages=tuple(map(KnownTasks.with_tasks, self.stages, other.stages)),
            sums=other.sums,
        )

    def linked(self, model: Model | None) -> "KnownTasks":
        """Tie it to its model; or untie it, so that a worker need not send the model back."""
        own: Any = model or SimpleNamespace(scaling=None, prior=None)
        models = [None] * len(self.stages) if model is None else [each for _, each in model.stages]
        stages = tuple(map(KnownTasks.linked, self.stages, models))
        return replace(self, scaling=own.scaling, prior=own.prior, stages=stages)

    def under(self, model: Model) -> "KnownTasks":
        """Return the same tasks adapted to a model in the same units, if its prior is another."""
        if model.prior is self.prior:
            return self
        # Only MetaRidge can change its prior alone, and it has neither outliers nor stages.
        everything = np.arange(len(self))
        tasks = self.rows_of(everything, "Adapting a task anew").tasks
        return self.of(model, Arrival(tasks, self.facts.take(everything, "is_seen"), None))[0]

    def _solved(self, model: Model, folds: Array | None) -> Stored:
        tasks = self.rows_of(np.arange(len(self)), "Finding a task's standard deviations").tasks
        return Stored.of(model, tasks, folds, self.sums)[0]

    def reopened(self, model: Model) -> "KnownTasks":
        """Solve the tasks of a saved model that has no posteriors, if they fit in memory here."""
        if self.stored or model.prior is not self.prior or not model.prior.is_compact:
            return self
        sizes = self.facts.take(np.arange(len(self)), "n_rows")
        fits = Cells.of(model, sizes, False).means_fit
        return replace(self, stored=self._solved(model, None)) if fits else self

    def without_rows(self, model: Model, by_id: Array, for_intervals: bool) -> "KnownTasks":
        """Keep only the posteriors. ``by_id`` has the fold of each task's id, or -1."""
        require_compact(model.prior)
        own = self.under(model)
        facts, stored = own.facts.take(np.arange(len(own))), own.stored
        facts = replace(facts, folds=facts.folds_given(by_id))
        if stored is None or (for_intervals and not stored.for_intervals):
            Cells.of(model, facts.n_rows, facts.folds >= 0).require_room(for_intervals)
            stored = own._solved(model, facts.folds if for_intervals else None)
        stages = zip(own.stages, model.stages, strict=True)
        return replace(
            own,
            facts=Chunks.of(facts),
            rows=None,
            stored=stored if for_intervals else stored.for_means(model),
            stages=tuple(each.without_rows(stage, by_id, False) for each, (_, stage) in stages),
            sums={},
        )


def _is_quick(prior: Prior) -> bool:
    """Tell whether the prior is a linear ridge, whose intervals are too quick to store."""
    return prior.is_plain_ridge and prior.basis.is_linear


def require_compact(prior: Prior) -> None:
    """Refuse to do without the rows where they are the posterior."""
    if not prior.is_compact:
        raise ValueError(
            "A model can do without its rows only if it has at most 2,048 features, but this one "
            "has an exact kernel or more of them. Give the learner n_components, such as 200."
        )
