"""Recognise tasks that were seen before, and copies among new ones."""

from dataclasses import field, replace
from functools import cached_property

import numpy as np

from sklearn_meta._data.hashes import fingerprints, row_hashes
from sklearn_meta._data.ids import Roster, find_ids, id_type
from sklearn_meta._data.reading.text import KEEP_APART
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.chance import (
    Patterns,
    have_common_factor,
    too_few_distinct,
    too_many_matches,
)
from sklearn_meta._persistence.parts import Frozen, read_only
from sklearn_meta._utils.typing import Array
from sklearn_meta.exceptions import TaskSplitError

_IF_SOME_SEEN = (
    "Errors on seen tasks are too low, so hold out whole tasks. In a search or a cross-validation, "
    "use cv=sklearn_meta.model_selection.TaskKFold(task=...), because a number as cv divides "
    "a task's rows. To score further rows of known tasks, wrap the learner in TaskRegressor."
)
_IF_SAME_TASKS = (
    "Errors on seen tasks are too low, so use tasks that were kept out of fit. To calibrate on the "
    "past tasks, give calibrate cv=5."
)
_OVERRIDE = "If they are equal by chance, give certify, calibrate or a scorer assume_unseen=True."


def refuse_copies(tasks: Tasks, past: "Seen | None" = None) -> int:
    """Raise if tasks repeat by more than chance; ``past`` shows how often fresh ones do.

    Return how many equal another, here or in the past.
    """
    patterns = Patterns.of(tasks)
    repeated, n_patterns = patterns.counts > 1, len(patterns.counts)
    record = np.empty((0, 2), np.uint64) if past is None else past.fingerprints
    hashes, new = record[:, 0], patterns.hashes[patterns.of_task]
    n_equal = int(patterns.counts[repeated | np.isin(patterns.hashes, hashes)].sum())
    if not repeated.any():
        return n_equal
    if (
        have_common_factor(new)
        # The tasks may have been copied before they were split.
        or have_common_factor(np.append(hashes, new))
        or patterns.too_improbable(repeated, n_patterns * (n_patterns - 1) / 2, record)
        or too_few_distinct(hashes, new)
    ):
        copied = repeated[patterns.of_task]
        raise ValueError(
            f"A guarantee needs independent tasks, but {copied.sum()} of these {len(tasks)} are "
            f"copies of one another, such as task {tasks.names[copied][0].item()!r}. Pass each "
            f"task once. {_OVERRIDE}"
        )
    return n_equal


def by_chance(n_equal: int) -> list[str]:
    """Return what a certificate must assume of the equal tasks that were let through."""
    return [f"The {n_equal} tasks that equal another one do so by chance."] if n_equal else []


class Seen(Frozen, tag="seen"):
    """Tasks' fingerprints, their ids where they had any, and the hashes of rows they shared."""

    fingerprints: Array
    ids: tuple[Array, ...] = ()
    shared_rows: Array = field(default_factory=lambda: np.empty(0, dtype=np.uint64))

    @classmethod
    def of(cls, source: Source, known: Array | None = None) -> "Seen":
        """Record tasks, whose fingerprints may be known already."""
        known = fingerprints(source.take(labels=True)) if known is None else known
        ids = () if source.ids is None else (source.ids,)
        if source.shares_rows:
            return cls(known, ids, np.unique(row_hashes(source.take().X)))
        return cls(known, ids)

    def __add__(self, other: "Seen") -> "Seen":
        both = np.concatenate([self.fingerprints, other.fingerprints])
        return Seen(both, self.ids + other.ids, np.union1d(self.shared_rows, other.shared_rows))

    def joined(self, other: "Seen") -> "Seen":
        """Add tasks, and keep ids of one type together, so that many additions stay quick."""
        both = self + other
        if len(both.ids) < 2 or id_type(both.ids[-2]) != id_type(both.ids[-1]):
            return both
        last = Roster(np.sort(both.ids[-2])).with_ids(np.sort(both.ids[-1]))[0].ids
        return replace(both, ids=(*both.ids[:-2], last))

    def refuse_repeats(self, tasks: Tasks, ids: Array | None) -> None:
        """Raise if a monitor has scored any of the tasks."""
        if len(found := self.known_ids(ids)) or len(
            found := tasks.names[self.known_content(tasks)]
        ):
            raise ValueError(
                f"Expected each task once, but the monitor has already scored {len(found)} of "
                f"these, such as {found[:3].tolist()}. Leave them out."
            )

    def are_exactly(self, tasks: Tasks) -> bool:
        """Tell whether these are the recorded tasks, no more and no fewer."""
        return np.array_equal(np.sort(self.fingerprints[:, 0]), np.sort(fingerprints(tasks)[:, 0]))

    def known_ids(self, ids: Array | None) -> Array:
        """Return those of the ids that were seen."""
        return np.empty(0) if ids is None else ids[self.has_ids(ids)]

    def has_ids(self, ids: Array) -> Array:
        """Mark the ids that were seen."""
        return np.any([np.zeros(len(ids), bool), *(k.holds(ids) for k in self._rosters)], axis=0)

    # Sorted once, so that looking up a few tasks does not take longer the more were seen.
    @cached_property
    def _rosters(self) -> tuple[Roster, ...]:
        return tuple(Roster(np.sort(each)) for each in self.ids)

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """The tasks' distinct hashes, the row on record for each, and those rows' distinct ones."""
        hashes, first = np.unique(self.fingerprints[:, 0], return_index=True)
        recorded = self.fingerprints[first, 1]
        return read_only((hashes, recorded, np.unique(recorded)))

    def known_content(self, tasks: Tasks) -> Array:
        """Mark the tasks whose rows were seen, unless chance explains that."""
        patterns = Patterns.of(tasks)
        hashes, by_task, recorded = self._distinct
        equal = (places := find_ids(hashes, patterns.hashes)) >= 0
        if equal.any() and (
            patterns.too_improbable(equal, len(equal) * len(hashes), self.fingerprints)
            or too_many_matches(self.fingerprints[:, 0], patterns.hashes[patterns.of_task])
        ):
            return equal[patterns.of_task]
        # Part of a task has another hash, but often still holds the one row on record for it.
        if equal.any():
            recorded = np.unique(np.delete(by_task, places[equal]))
        if patterns.holds_too_many_of(recorded):
            return np.logical_or.reduceat(np.isin(patterns.examples, recorded), tasks.offsets[:-1])
        return np.zeros(len(tasks), dtype=bool)

    def refuse_overlap(self, tasks: Tasks, ids: Array | None) -> None:
        """Raise if any of the tasks was seen."""
        if len(repeated := self.known_ids(ids)):
            found = f"{len(repeated)} of these {len(tasks)} ids, such as {repeated[:3].tolist()}"
            otherwise = "If they are different tasks, give them different ids."
        elif (known := self.known_content(tasks)).any():
            found = (
                f"the rows of {known.sum()} of these {len(tasks)}, such as task "
                f"{tasks.names[known][0].item()!r}"
            )
            otherwise = _OVERRIDE
        else:
            return
        # A search may ask for a training score, and can go on without it.
        are_same = self.are_exactly(tasks)
        kind, remedy = (ValueError, _IF_SAME_TASKS) if are_same else (TaskSplitError, _IF_SOME_SEEN)
        raise kind(
            f"Expected unseen tasks, but the learner has already seen {found}. {remedy} {otherwise}"
        )

    def refuse_near_matches(self, source: Source) -> None:
        """Raise if an id differs from a seen one only in case, spacing or rounding."""
        for past in self._rosters if source.has_ids and not source.are_exact else ():
            if pair := past.near_match(source.names):
                raise TaskSplitError(
                    f"Expected unseen tasks, got {pair[0]!r}, and the learner has seen "
                    f"{pair[1]!r}. If they are one task, leave it out here. {KEEP_APART}"
                )

    def refuse_shared_classes(self, tasks: Tasks) -> None:
        """Raise if all rows of some class in some episode were used in learning."""
        if not len(self.shared_rows):
            return
        groups = tasks.class_of_row
        n_fresh = np.bincount(groups, ~np.isin(row_hashes(tasks.X), self.shared_rows))
        if not n_fresh.all():
            row = int(np.argmin(n_fresh[groups]))
            raise ValueError(
                f"Expected classes unused in learning, but the learner has already seen the rows "
                f"of class {tasks.y[row].item()!r} in {tasks.locate(row)}. Split the classes in "
                "two, and draw the episodes from the part that it has not seen."
            )
