"""The posteriors that a table estimator stores, and how much memory they may take."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from sklearn_meta._data.ids import Roster, find_ids
from sklearn_meta._data.tasks import Tasks, group_equal, ranges
from sklearn_meta._model.chunks import CHUNK_CELLS, Chunks, in_order
from sklearn_meta._model.conditioning import posteriors
from sklearn_meta._model.model import Model
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.sufficient import Sums
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import require_cells, working_cells
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array

# The shares of working_memory that the means, and all that intervals need, may take unasked.
_MEANS_SHARE, _INTERVALS_SHARE = 1 / 2, 1 / 16
# The sums of large tasks, by the fold of their prior and then by id.
SumsByFold: TypeAlias = dict[int, dict[Any, Sums]]


@dataclass(frozen=True)
class Cells:
    """About how many numbers some tasks take: for their ``means``, and more for ``intervals``."""

    n_tasks: int
    means: int
    intervals: int

    @classmethod
    def of(cls, model: Model, sizes: Array, is_past: Array | bool) -> "Cells":
        """Estimate them from the tasks' numbers of rows."""
        own, others = _covariance_cells(model.prior, sizes), model.without_folds
        held_out = _covariance_cells(others[0].prior, sizes) * is_past if others else 0 * own
        means = len(sizes) * model.prior.basis.width
        if model.prior.likelihood.mean_needs_std:
            return cls(len(sizes), means + int(own.sum()), int(held_out.sum()))
        return cls(len(sizes), means, int(np.where(held_out, held_out, own).sum()))

    def __add__(self, other: "Cells") -> "Cells":
        return Cells(*map(sum, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def means_fit(self) -> bool:
        """Whether the means are stored unasked."""
        return self.means <= _MEANS_SHARE * working_cells()

    @property
    def intervals_fit(self) -> bool:
        """Whether all that intervals need is stored unasked."""
        return self.means_fit and self.intervals <= _INTERVALS_SHARE * working_cells()

    def require_room(self, for_intervals: bool) -> None:
        """Refuse posteriors that would not fit in all of ``working_memory``."""
        remedy = "Pass spreads=False" if for_intervals else "Split the tasks among several models"
        what = f"Keeping the posteriors of {self.n_tasks:,} tasks"
        require_cells(self.means + for_intervals * self.intervals, what, remedy)


def _covariance_cells(prior: Prior, sizes: Array) -> Array:
    n_directions = len(prior.components) * sizes + len(prior.by_member("weights"))
    return (prior.basis.width + 1) * np.minimum(n_directions, prior.basis.width).astype(int)


class FoldPosteriors(Frozen, tag="fold_posteriors"):
    """The posteriors of some of a table's tasks, by id."""

    roster: Roster
    posteriors: Chunks

    def with_tasks(self, other: "FoldPosteriors") -> "FoldPosteriors":
        """Add another's tasks, which replace any of the same id."""
        roster, places, is_new = self.roster.with_ids(other.roster.ids)
        return FoldPosteriors(roster, self.posteriors.updated(places, is_new, other.posteriors))


def _merged(
    prior: Prior,
    tasks: Tasks,
    which: Array,
    with_covariance: bool,
    sums: dict[Any, Sums],
    track: Tracker,
) -> tuple[Posterior, Array]:
    """Return the merged posteriors of some tasks, and their outliers' positions among all rows."""
    some, parts, outliers = tasks if len(which) == len(tasks) else tasks.take(which), [], []
    for positions, posterior, rows in posteriors(prior, some, with_covariance, sums, track):
        parts.append((positions, posterior.merged(prior)))
        outliers.append(rows)
    return in_order(parts), ranges(tasks.offsets[which], some.sizes)[np.concatenate(outliers)]


class Stored(Frozen, tag="stored"):
    """What predictions need of a table's tasks.

    Attributes
    ----------
    own : Chunks
        Each task's posterior under the model's prior. It has a covariance if the mean needs one.
    for_intervals : tuple of FoldPosteriors or None
        Posteriors with covariances, under priors that never saw their tasks; empty if there are
        none. Entry ``fold + 1`` has the past tasks of a fold. The first has all other tasks, under
        the model's prior, unless ``own`` serves for those.
    """

    own: Chunks
    for_intervals: tuple[FoldPosteriors | None, ...] = ()

    @classmethod
    def of(
        cls,
        model: Model,
        tasks: Tasks,
        folds: Array | None,
        sums: SumsByFold,
        has_covariance: bool = False,
        track: Tracker = untracked,
    ) -> tuple["Stored", Array]:
        """Solve tasks, for intervals too if their ``folds`` are given; also find their outliers."""
        has_covariance |= model.prior.likelihood.mean_needs_std
        priors = [model.prior, *(each.prior for each in model.without_folds)]
        if folds is not None and len(priors) == 1:
            folds = np.full(len(tasks), -1)

        def solve(fold: int, which: Array, with_covariance: bool) -> tuple[Posterior, Array]:
            own_sums = sums.setdefault(fold, {})
            return _merged(priors[fold + 1], tasks, which, with_covariance, own_sums, track)

        stores: list[FoldPosteriors | None] = [None] * (0 if folds is None else len(priors))
        parts, outliers, is_left = [], [], np.ones(len(tasks), dtype=bool)
        for which in [] if folds is None else group_equal(folds):
            assert folds is not None
            if (fold := int(folds[which[0]])) < 0 and has_covariance:
                continue
            posterior, rows = solve(fold, which, True)
            stores[fold + 1] = FoldPosteriors(Roster(tasks.names[which]), Chunks.of(posterior))
            if fold < 0:  # These are under the model's own prior, and need no second solve.
                parts, outliers = [(which, posterior.without_covariance())], [rows]
                is_left[which] = False
        if len(which := np.flatnonzero(is_left)):
            posterior, rows = solve(-1, which, has_covariance)
            parts, outliers = [*parts, (which, posterior)], [*outliers, rows]
        return cls(Chunks.of(in_order(parts)), tuple(stores)), np.sort(np.concatenate(outliers))

    @property
    def has_covariance(self) -> bool:
        """Whether the tasks' own posteriors have one."""
        return self.own.chunks[0].covariance is not None

    @property
    def cells(self) -> Cells:
        """About how many numbers intervals take."""
        n_chunks = sum(len(each.posteriors.chunks) - 1 for each in self.for_intervals if each)
        return Cells(0, 0, n_chunks * CHUNK_CELLS)

    def find(
        self, fold: int, tasks: Array, ids: Array, with_covariance: bool
    ) -> tuple[Chunks, Array] | None:
        """Locate the posteriors of some of the table's ``ids`` under a fold's prior, if stored."""
        if fold < 0 and (self.has_covariance or not with_covariance):
            return self.own, tasks
        if fold + 1 >= len(self.for_intervals) or not (store := self.for_intervals[fold + 1]):
            return None
        places = find_ids(store.roster.ids, ids[tasks])
        return (store.posteriors, places) if places.min() >= 0 else None

    def with_tasks(self, other: "Stored", places: Array, is_new: Array) -> "Stored":
        """Add another's tasks at these places. Intervals stay only if both have them."""
        pairs = zip_longest(self.for_intervals, other.for_intervals)
        stores = tuple(a.with_tasks(b) if a and b else a or b for a, b in pairs)
        has_both = self.for_intervals and other.for_intervals
        return Stored(self.own.updated(places, is_new, other.own), stores if has_both else ())

    def for_means(self, model: Model) -> "Stored":
        """Drop all that the means do not need."""
        if model.prior.likelihood.mean_needs_std or not self.has_covariance:
            return Stored(self.own)
        chunks = tuple(each.without_covariance() for each in self.own.chunks)
        return Stored(replace(self.own, chunks=chunks))
