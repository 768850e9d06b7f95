"""What a table estimator knows of its tasks, and how that changes."""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from sklearn_meta._data.ids import Roster, find_ids
from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._model.chunks import ByTask, Chunks, in_order
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.table.held import Held, is_weighted
from sklearn_meta._model.table.kept import most_cells
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.memory import require_cells, working_cells
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly

# Posteriors that would take more of working_memory than this are solved when they are needed.
_KEPT_SHARE = 0.5
NO_ROWS = "this model holds none, as it comes from without_rows or from a fit on a Dask DataFrame"


class Facts(ByTask, tag="facts"):
    """Each task's rows counted by their weights, and the time of its latest or minus infinity.

    ``is_seen`` marks those that the learner had met. ``folds`` are those of the past tasks that
    their rows show them to be, or -1.
    """

    n_rows: Array
    last_times: Array
    is_weighted: Array
    has_several: Array
    is_seen: Array
    folds: Array

    @classmethod
    def of(cls, model: Model, tasks: Tasks, is_seen: Array, is_flattered: Any) -> "Facts":
        """Read them from the rows."""
        last = np.full(len(tasks), -np.inf)
        if tasks.time is not None:
            last = np.maximum.reduceat(tasks.time, tasks.offsets[:-1])
        folds = np.full(len(tasks), -1) if model.past is None else model.past.folds(tasks)
        if not (model.past and model.past.without):  # Any fold then stands for a warning.
            folds = np.maximum(folds, (is_flattered & (tasks.sizes > 1)) - 1)
        marks = is_weighted(tasks), tasks.sizes > 1, is_seen
        return cls(tasks.totals.astype(float), last, *marks, folds)


@dataclass(frozen=True, eq=False)
class Arrival:
    """Labelled rows, sorted by id, in the units of a model and then of each of its stages.

    ``origins`` are their positions among all that were ever given. ``is_flattered`` marks past
    tasks whose spreads are too narrow, whether or not the model can recognise them.
    """

    tasks: tuple[Tasks, ...]
    is_seen: Array
    origins: Array | None
    is_flattered: Array | bool = False

    @classmethod
    def of(cls, model: Model, raw: Tasks, is_seen: Array, origins: Array) -> "Arrival":
        """Prepare tasks whose columns have been checked."""
        own = model.scaling.prepare_labelled(raw)
        with quietly():
            stages = tuple(each.scaling.prepare_labelled(raw) for _, each in model.stages)
        return cls((own, *stages), is_seen, None if model.prior.guard is None else origins)


@dataclass(frozen=True, eq=False)
class Outliers:
    """Labels that cannot be right: their origins, their values in the model's units, their ids."""

    origins: Array
    y: Array
    ids: Array


def _no_rows() -> Array:
    return np.empty(0, dtype=np.intp)


class KnownTasks(Frozen, tag="known_tasks"):
    """Tasks sorted by id: the rows ``held`` in the units of ``scaling``, and posteriors ``kept``.

    The posteriors are those under ``prior``, unless they are too large to keep. ``blunders`` are
    the sorted origins of such rows. ``stages`` are the same tasks under each of the model's stages.
    Once the rows are gone, ``held_out`` may have each fold's past tasks under the prior without it.
    """

    roster: Roster
    scaling: Scaling
    prior: Prior
    facts: Chunks
    held: Chunks | None
    kept: Chunks | None
    blunders: Array
    stages: tuple["KnownTasks", ...] = ()
    held_out: tuple["KnownTasks | None", ...] = ()

    @classmethod
    def of(
        cls, model: Model, arrival: Arrival, earlier: "KnownTasks | None" = None
    ) -> tuple["KnownTasks", Outliers]:
        """Adapt to the tasks that arrive, with any ``earlier`` rows of theirs; find blunders."""
        (tasks, *staged), prior, is_seen = arrival.tasks, model.prior, arrival.is_seen.copy()
        held = Held.of(prior, tasks, arrival.origins)
        if earlier is None:
            fits = kept_cells(model, tasks.sizes, False) <= _KEPT_SHARE * working_cells()
            keeps, spreads = prior.is_compact and fits, _is_linked(model)
        else:
            keeps, spreads = earlier.kept is not None, earlier.has_spreads
            places = find_ids(earlier.ids, tasks.names)
            if len(which := np.flatnonzero(places >= 0)):
                held = held.after(earlier.rows(prior, places[which], "Extending a task"), which)
                is_seen[which] |= earlier.facts.take(places[which], "is_seen")
        held, kept, rows = held.adapted(prior, keeps, spreads)
        origins = _no_rows() if held.origins is None else held.origins.arrays[0][rows]
        owners = np.searchsorted(held.tasks.offsets, rows, "right") - 1
        befores = [None] * len(staged) if earlier is None else earlier.stages
        with quietly():
            stages = tuple(
                cls.of(stage, Arrival((own,), is_seen, None), before)[0]
                for (_, stage), own, before in zip(model.stages, staged, befores, strict=True)
            )
        pages = (
            Chunks.of(Facts.of(model, held.tasks, is_seen, arrival.is_flattered)),
            Chunks.of(held),
            None if kept is None else Chunks.of(kept),
        )
        known = cls(Roster(tasks.names), model.scaling, prior, *pages, np.sort(origins), stages)
        return known, Outliers(origins, held.tasks.y[rows], tasks.names[owners])

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> Array:
        """The tasks' ids."""
        return self.roster.ids

    @property
    def has_spreads(self) -> bool:
        """Whether the posteriors kept give more than the function's mean."""
        return self.kept is not None and self.kept.pages[0].spreads is not None

    def rows(self, prior: Prior, tasks: Array, purpose: str) -> Held:
        """Return the rows of some tasks, by ascending position, for use under a prior."""
        if self.held is None:
            raise ValueError(
                f"{purpose} needs its labelled rows, but {NO_ROWS}. Use a model that was fitted in "
                "memory on the tasks that you need: FrozenEstimator(model.meta_) saves learning."
            )
        held: Held = self.held.take(tasks)
        return held if prior is self.prior else held.without_sums(prior)

    def fact(self, name: str, task: Array, unknown: Any) -> Array:
        """Return one of the :class:`Facts` for each row's task, or else the ``unknown`` value."""
        wanted, place = np.unique(task, return_inverse=True)
        known = [self.facts.take(wanted[wanted >= 0], name)] if wanted[-1] >= 0 else []
        return np.concatenate([np.full(int(wanted[0] < 0), unknown), *known])[place]

    def folds(self, tasks: Array, by_id: Array) -> Array:
        """Return the folds in the model of some tasks, by ascending position; -1 if not past.

        Any that have -1 ``by_id`` are known by their content.
        """
        facts: Facts = self.facts.take(tasks)
        # As in a plain regressor, one row does not make a past task.
        return np.where(facts.has_several & (by_id >= 0), by_id, facts.folds)

    def with_tasks(self, other: "KnownTasks") -> "KnownTasks":
        """Add another's tasks, which replace any of the same id. Only their pages are copied."""
        roster, places, is_new = self.roster.with_ids(other.ids)
        blunders, everything = self.blunders, np.arange(len(other))
        if len(blunders) and not is_new.all():
            replaced = self.rows(self.prior, places[~is_new], "Replacing a task").origins
            blunders = np.setdiff1d(blunders, () if replaced is None else replaced.arrays[0], True)
        pages = {
            name: own.updated(places, is_new, getattr(other, name).take(everything))
            for name in ("facts", "held", "kept")
            if (own := getattr(self, name)) is not None
        }
        held_out = zip(self.held_out, other.held_out, strict=True)
        return replace(
            self,
            roster=roster,
            blunders=np.sort(np.append(blunders, other.blunders)),
            stages=tuple(map(KnownTasks.with_tasks, self.stages, other.stages)),
            held_out=tuple(a.with_tasks(b) if a and b else a or b for a, b in held_out),
            **pages,
        )

    def linked(self, model: Model | None) -> "KnownTasks":
        """Tie it to its model; or untie it, so that a worker need not send the model back."""
        own: Any = model or SimpleNamespace(scaling=None, prior=None)
        stages = [None] * len(self.stages) if model is None else [each for _, each in model.stages]
        held_out = enumerate(self.held_out)
        return replace(
            self,
            scaling=own.scaling,
            prior=own.prior,
            stages=tuple(map(KnownTasks.linked, self.stages, stages)),
            held_out=tuple(
                each and each.linked(model and model.without(f)) for f, each in held_out
            ),
        )

    def under(self, model: Model) -> "KnownTasks":
        """Return the same tasks adapted to a model in the same units, if its prior is another."""
        if model.prior is self.prior:
            return self
        # Only MetaRidge can change its prior alone, and it has neither a guard nor stages.
        everything = np.arange(len(self))
        tasks = self.rows(model.prior, everything, "Adapting a task anew").tasks
        return self.of(model, Arrival((tasks,), self.facts.take(everything, "is_seen"), None))[0]

    def _solved(self, prior: Prior, tasks: Array, spreads: bool) -> Chunks:
        assert self.held is not None
        parts = [
            (some, self.rows(prior, tasks[some], "").adapted(prior, True, spreads)[1])
            for some in self.held.pieces(tasks)
        ]
        return Chunks.of(in_order(parts))

    def without_rows(self, model: Model, by_id: Array, spreads: bool) -> "KnownTasks":
        """Keep only the posteriors, with ``spreads`` if asked. ``by_id`` is as in :meth:`folds`."""
        require_compact(model.prior)
        own, everything = self.under(model), np.arange(len(self))
        if own.held is None:
            if spreads and not own.gives_spreads:
                own.rows(model.prior, everything, "Finding a task's spreads")
            if spreads or _is_linked(model):
                return own if spreads else replace(own, held_out=())
            assert own.kept is not None
            means = Chunks.of(own.kept.take(everything).without_spreads())
            return replace(own, kept=means, held_out=())
        facts = replace(own.facts.take(everything), folds=own.folds(everything, by_id))
        kept, needs_spreads = own.kept, spreads or _is_linked(model)
        if spreads or kept is None:
            require_room(kept_cells(model, facts.n_rows, spreads), len(own), spreads)
        if kept is None or needs_spreads > own.has_spreads:
            kept = own._solved(model.prior, everything, needs_spreads)
        held_out = own._held_out(model, facts) if spreads else []
        stages = zip(own.stages, model.stages, strict=True)
        return replace(
            own,
            facts=Chunks.of(facts),
            held=None,
            kept=kept,
            stages=tuple(each.without_rows(stage, by_id, False) for each, (_, stage) in stages),
            held_out=tuple(held_out),
        )

    @property
    def gives_spreads(self) -> bool:
        """Whether it holds what every task's honest spread needs."""
        return self.held is not None or bool(self.held_out)

    def _held_out(self, model: Model, facts: Facts) -> list["KnownTasks | None"]:
        """Return an entry for each fold, and always one at least."""
        n_folds = 0 if model.past is None else len(model.past.without)
        found: list[KnownTasks | None] = [None] * max(n_folds, 1)
        for some in group_equal(facts.folds) if n_folds else []:
            if (fold := facts.folds[some[0]]) >= 0:
                prior, roster = model.without(fold).prior, Roster(self.ids[some])
                pages = Chunks.of(self.facts.take(some)), None, self._solved(prior, some, True)
                found[fold] = KnownTasks(roster, self.scaling, prior, *pages, _no_rows())
        return found


def require_compact(prior: Prior) -> None:
    """Refuse to do without the rows where they are the posterior."""
    if not prior.is_compact:
        raise ValueError(
            "A model can do without its rows only if it has at most 2,048 features, but this one "
            "has an exact kernel or more of them. Give the learner n_components, such as 200."
        )


def require_room(n_cells: int, n_tasks: int, spreads: bool = False) -> None:
    """Refuse posteriors that would not fit in memory."""
    remedy = "Pass spreads=False" if spreads else "Split the tasks among several models"
    require_cells(n_cells, f"Keeping the posteriors of {n_tasks:,} tasks", remedy)


def _is_linked(model: Model) -> bool:
    """Tell whether even the mean of a target depends on the function's spread."""
    return bool(model.prior.likelihood.link_name)


def kept_cells(model: Model, n_rows: Array, spreads: bool) -> int:
    """Return about how many numbers the posteriors take, with or without honest ``spreads``."""
    has_others = model.past is not None and bool(model.past.without)
    copies = 1 + has_others if spreads else _is_linked(model)
    of_spreads = copies and copies * int(most_cells(model.prior, np.ceil(n_rows)).sum())
    return len(n_rows) * model.prior.basis.width + of_spreads
