"""The record of the tasks that a learner has seen, and the check that tasks are distinct."""

from dataclasses import dataclass, field

import numpy as np
from scipy.stats import betabinom

from sklearn_meta._core.identity import example_hashes, fingerprints, fingerprints_of, row_hashes
from sklearn_meta._core.sources import Source
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array

# Equal tasks count as a leak once so many would occur by chance less often than this.
_CHANCE = 1e-7
# A task with this many rows that no other task has does not come twice by chance.
_DISTINCTIVE_ROWS = 4
_REMEDY = (
    "Errors on seen tasks are too low. Hold out whole tasks, for example with "
    "cv=sklearn_meta.model_selection.TaskKFold(); cv=5 on a long table splits its rows."
)


def _comparable(ids: Array, others: Array) -> tuple[Array, Array]:
    """Return two sets of ids in types that can be compared, as text if need be."""
    kinds = {ids.dtype.kind, others.dtype.kind}
    if len(kinds) == 1 or kinds <= set("biuf"):
        return ids, others
    return ids.astype(str), others.astype(str)


@dataclass(frozen=True, eq=False)
class _Patterns:
    """Which tasks are copies of one another."""

    tasks: Tasks
    examples: Array
    hashes: Array
    pattern: Array
    copies: Array

    @classmethod
    def of(cls, tasks: Tasks) -> "_Patterns":
        examples = example_hashes(tasks)
        hashes = fingerprints_of(examples, tasks.offsets)[:, 0]
        _, first, pattern, counts = np.unique(hashes, True, True, True)
        return cls(tasks, examples, hashes, first[pattern], counts[pattern])

    def own_rows(self, rows: Array) -> tuple[Array, Array]:
        """Count each task's rows that come only once, copies of tasks aside; and count all rows."""
        task = self.tasks.task_of_row
        kept = self.pattern[task] == task
        _, place, counts = np.unique(rows[kept], return_inverse=True, return_counts=True)
        once = np.bincount(task[kept], counts[place] == 1, len(self.hashes))
        return once[self.pattern], counts


def _beyond_chance(equal: Array, seen_counts: Array) -> bool:
    # A new task equals a seen one about as often as a seen task equals another (Good-Turing).
    n_twins, n_single = seen_counts[seen_counts > 1].sum(), np.sum(seen_counts == 1)
    chance = betabinom.sf(equal.sum() - 1, len(equal), n_twins / 2 + 1, n_single / 2 + 0.5)
    return bool(chance < _CHANCE)


def refuse_copies(tasks: Tasks) -> None:
    """Raise if a task is repeated that could not be so by chance, as under a fixed design."""
    patterns = _Patterns.of(tasks)
    if patterns.copies.max() == 1:
        return
    copied = (patterns.copies > 1) & (
        patterns.own_rows(row_hashes(tasks.X))[0] >= _DISTINCTIVE_ROWS
    )
    if copied.any():
        raise ValueError(
            f"A guarantee needs independent tasks, but {copied.sum()} of these {len(tasks)} are "
            f"copies of one another, such as task {tasks.names[copied][0].item()!r}. Pass each "
            "task once."
        )


@dataclass(frozen=True, eq=False)
class Seen:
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

    def are_exactly(self, tasks: Tasks) -> bool:
        """Tell whether these are the recorded tasks, no more and no fewer."""
        return np.array_equal(np.sort(self.fingerprints[:, 0]), np.sort(fingerprints(tasks)[:, 0]))

    def known_ids(self, ids: Array | None) -> Array:
        """Return those of the ids that were seen."""
        if ids is None or not self.ids:
            return np.empty(0)
        return ids[np.any([np.isin(*_comparable(ids, known)) for known in self.ids], axis=0)]

    def known_content(self, tasks: Tasks) -> Array:
        """Mark the tasks whose rows were seen, unless chance explains that."""
        patterns = _Patterns.of(tasks)
        examples = patterns.examples
        equal = np.isin(patterns.hashes, self.fingerprints[:, 0])
        own, counts = patterns.own_rows(examples)
        distinctive = own >= _DISTINCTIVE_ROWS
        # If even such tasks repeat, there are only so many tasks, and any one may come again.
        are_few = np.any(distinctive & (patterns.copies > 1))
        if equal.any():
            seen = np.unique(self.fingerprints[:, 0], return_counts=True)[1]
            nothing_repeats = counts.max() == seen.max() == 1
            if (
                nothing_repeats
                or (np.any(equal & distinctive) and not are_few)
                or _beyond_chance(equal, seen)
            ):
                return equal
        # Part of a task has another hash, but often still holds the one row on record for it.
        witnesses = self.fingerprints[:, 1]
        n_rows, n_equal_pairs = counts.sum(), (counts @ (counts - 1)) / 2
        expected = len(witnesses) * 2 * (n_equal_pairs + 3) / n_rows
        if not are_few and np.isin(np.unique(examples), witnesses).sum() > 8 + 3 * expected:
            return np.logical_or.reduceat(np.isin(examples, witnesses), tasks.offsets[:-1])
        return np.zeros(len(tasks), dtype=bool)

    def refuse_overlap(self, tasks: Tasks, ids: Array | None) -> None:
        """Raise if any of the tasks was seen."""
        if len(repeated := self.known_ids(ids)):
            raise ValueError(
                f"Expected unseen tasks, but the learner has already seen {len(repeated)} of these "
                f"{len(tasks)} ids, such as {repeated[:3].tolist()}. {_REMEDY} If they are "
                "different tasks, give them different ids."
            )
        if (known := self.known_content(tasks)).any():
            raise ValueError(
                f"Expected unseen tasks, but the learner has already seen the rows of "
                f"{known.sum()} of these {len(tasks)}, such as task "
                f"{tasks.names[known][0].item()!r}. {_REMEDY}"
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
