"""Tell copied tasks from tasks that are equal by chance. docs/seen_tasks.md gives the reasons.

Each test raises a false alarm with probability at most ``FALSE_ALARM``.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import gammaln
from scipy.stats import binom

from sklearn_meta._data.hashes import (
    as_numbers,
    example_hashes,
    fingerprints_of,
    mix,
    row_hashes,
    target_hashes,
)
from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.tables import to_dense
from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._utils.typing import Array

FALSE_ALARM = 1e-3
# Having seen no collision, a rate of up to this many is plausible (the rule of three).
_UNSEEN_COLLISIONS = 3
# A task that shares this much with a different one is a variant of a common kind.
_NEARLY_EQUAL = 0.6
# Fewer patterns than this may all be of different kinds, however few kinds there are.
_ENOUGH_PATTERNS = 100
# Rows in more tasks than this are not followed from task to task, which would be quadratic.
_RARE = 10
# Neighbours are sought for this many of the most surprising tasks.
_MOST_SUSPECTS = 50
# If this share of the past patterns came twice, there are only so many, and any may come again.
_MANY_REPEAT = 0.05
# One or two patterns of common values may be special, as the answers of a perfect pupil are.
_MOST_SPECIAL = 2
# A kind of task that came this often would have shown its variants, if it had any.
_MANY_COPIES = 5
# Samples that differ a little, as one year does from the next, must not pass for copies.
_MUCH_FEWER = 0.75


def _counts(*keys: Array) -> Array:
    """Return how many entries share all keys with each entry, itself included."""
    joined = np.zeros(len(keys[0]), dtype=np.uint64)
    for key in keys:
        joined = mix(joined) + key.astype(np.uint64)
    _, place, counts = np.unique(joined, return_inverse=True, return_counts=True)
    return counts[place]


def _collision_rate(counts: Array) -> float:
    """Bound the chance of drawing again a value that came once (Good and Turing)."""
    n_pairs = np.sum(counts == 1) * len(counts) / 2
    return min(1.0, (np.sum(counts == 2) / 2 + _UNSEEN_COLLISIONS) / max(n_pairs, 1))


def _are_multiples(counts: Array) -> bool:
    factor = int(np.gcd.reduce(counts))
    # No Poisson count above zero is a multiple of the factor more often than this.
    chance = max(1 / factor, (math.pi * factor) ** -0.5)
    return bool(chance ** (len(counts) - 1) < FALSE_ALARM / 4)


def _rows_come_together(x: Array, pattern: Array) -> bool:
    """Tell whether two tasks share most of their rarer rows, as on one form or the same days."""
    is_rare = _counts(x) <= _RARE
    _, column = np.unique(x[is_rare], return_inverse=True)
    shape = (pattern.max() + 1, len(column) + 1)
    has = sparse.csr_array((np.ones(len(column)), (pattern[is_rare], column)), shape)
    shared, sizes = sparse.triu(has @ has.T, 1), np.bincount(pattern)
    larger = np.maximum(sizes[shared.row], sizes[shared.col])
    return bool(np.any((shared.data > 1) & (2 * shared.data >= larger)))


@dataclass(frozen=True, eq=False)
class Repetition:
    """Whether past tasks, or their rows, may well repeat. The defaults stand for no record.

    ``common`` holds the hashes of patterns that came more than once, unless all were copied.
    """

    of_tasks: bool = True
    of_rows: bool = False
    row_rate: float = 1.0
    few_kinds: bool = False
    common: Array = field(default_factory=lambda: np.empty(0, dtype=np.uint64))

    @classmethod
    def of(cls, fingerprints: Array) -> "Repetition":
        """Read it from each task's hash and its least row hash, which two tasks may share."""
        hashes, first, counts = np.unique(fingerprints[:, 0], True, return_counts=True)
        n_equal = np.sum(_counts(fingerprints[first, 1]) - 1) / 2
        rate = (n_equal + _UNSEEN_COLLISIONS) / max(math.comb(len(first), 2), 1)
        of_tasks = len(first) < max(len(fingerprints), _ENOUGH_PATTERNS / 2)
        common = hashes[(counts > 1) & (not _are_multiples(counts))]
        few_kinds = len(common) > max(_MOST_SPECIAL, _MANY_REPEAT * len(counts))
        return cls(of_tasks, n_equal > 0, min(1.0, rate), few_kinds, common)


@dataclass(frozen=True, eq=False)
class Patterns:
    """Tasks by their content. A pattern is the unordered rows of one task, or of equal ones."""

    tasks: Tasks
    examples: Array
    hashes: Array
    first: Array
    of_task: Array
    counts: Array

    @classmethod
    def of(cls, tasks: Tasks) -> "Patterns":
        """Find the patterns, the first task of each, and how many tasks each has."""
        examples = example_hashes(tasks)
        by_task = fingerprints_of(examples, tasks.offsets)[:, 0]
        return cls(tasks, examples, *np.unique(by_task, True, True, True))

    @cached_property
    def _rows(self) -> tuple[Array, Array]:
        """The rows of each pattern's first task, and their pattern."""
        sizes = self.tasks.sizes[self.first]
        rows = ranges(self.tasks.offsets[self.first], sizes)
        return rows, np.repeat(np.arange(len(sizes)), sizes)

    def _surprise_of_targets(self, past: Repetition) -> tuple[Array, Array]:
        """Return minus the log of a generous estimate of the chance of each pattern's targets.

        The first estimate counts only values that no other row has; the second, all.
        """
        rows, pattern = self._rows
        x, size = row_hashes(self.tasks.X)[rows], _counts(pattern)
        y = target_hashes(self.tasks.y)[rows]
        own_x, own_y, own_both = _counts(pattern, x), _counts(pattern, y), _counts(pattern, x, y)
        all_x, all_y = _counts(x), _counts(y)
        # A common value gets the best of three guesses: by its row, all tasks, and its own task.
        guesses = [
            (_counts(x, y) - own_both + 1) / (all_x - own_x + 1) * (all_x > own_x),
            (all_y - own_y + 1) / (len(rows) - size + 1),
            (own_y - 1) / np.maximum(size - 1, 1),
        ]
        rate = min(_collision_rate(all_y), past.row_rate)
        # Rows with equal features can swap their targets and give the same task.
        swaps = gammaln(own_x + 1) / own_x - gammaln(own_both + 1) / own_both
        of_rare, of_all = (
            np.bincount(pattern, -np.log(np.where(all_y == 1, rate, common)) - swaps)
            for common in (1.0, np.max(guesses, axis=0))
        )
        return of_rare, of_all

    def _surprise_of_features(self, past: Repetition) -> Array:
        """Do the same for the features, from the rows that no other task has."""
        rows, pattern = self._rows
        X = as_numbers(self.tasks.X)[rows]
        X = X if sparse.issparse(X) else np.nan_to_num(X)
        # A column that describes the whole task is one coincidence, not one for each row.
        varies = to_dense((X[np.searchsorted(pattern, pattern)] != X).sum(axis=0)).ravel() > 0
        x = row_hashes(X[:, varies]) if varies.any() else np.zeros(len(rows), np.uint64)
        x, pattern = np.unique(np.column_stack([x, pattern.astype(np.uint64)]), axis=0).T
        pattern, n_tasks = pattern.astype(np.intp), _counts(x)
        # A small sample may hide that rows come in sets, as codes and day numbers often do.
        may_hide = past.of_rows or not np.any((X.data if sparse.issparse(X) else X) % 1 > 0)
        if (len(self.counts) < _ENOUGH_PATTERNS and may_hide) or _rows_come_together(x, pattern):
            return np.zeros(len(self.counts))
        n_own = np.bincount(pattern, n_tasks == 1)
        return -n_own * np.log(min(_collision_rate(n_tasks), past.row_rate)) - gammaln(n_own + 1)

    def _has_near_twin(self, suspect: int) -> bool:
        rows, pattern = self._rows
        examples, sizes = self.examples[rows], self.tasks.sizes[self.first]
        shared = np.bincount(pattern, np.isin(examples, examples[pattern == suspect]))
        shared[suspect] = 0
        return bool(np.any((sizes == sizes[suspect]) & (shared >= _NEARLY_EQUAL * sizes)))

    def too_rich(self, suspects: Array, n_pairs: float, past: Repetition) -> bool:
        """Tell whether a marked pattern is too improbable to come twice in so many pairs."""
        limit = math.log(max(n_pairs, 1) / FALSE_ALARM)

        def count(surprise: Array, among: Array) -> int:
            ranked = np.argsort(-surprise * among)[:_MOST_SUSPECTS]
            ranked = ranked[among[ranked] & (surprise[ranked] > limit)]
            return sum(not self._has_near_twin(suspect) for suspect in ranked)

        # Features and targets are judged apart, since the one may determine the other.
        if count(self._surprise_of_features(past), suspects):
            return True
        if past.few_kinds:
            return False
        suspects = suspects & ~np.isin(self.hashes, past.common)
        of_rare, of_all = self._surprise_of_targets(past)
        shows_kinds = len(self.counts) >= _ENOUGH_PATTERNS or not past.of_tasks
        telling = suspects & (shows_kinds | (self.counts >= _MANY_COPIES))
        return count(of_rare, suspects) > 0 or count(of_all, telling) > _MOST_SPECIAL

    def holds_too_many_of(self, recorded: Array) -> bool:
        """Tell whether more of the sorted, distinct recorded rows are here than chance explains."""
        n_found = len(np.unique(self.examples[find_ids(recorded, self.examples) >= 0]))
        if n_found == 0:
            return False
        # A past task's row should be here about as often as one of these is in another of these.
        rows, pattern = self._rows
        examples = self.examples[rows]
        is_shared = _counts(examples) > _counts(pattern, examples)
        share = np.mean(np.bincount(pattern, is_shared) / np.bincount(pattern))
        # Rows may come in runs, so only those with a target of their own are separate trials.
        y = target_hashes(self.tasks.y)[rows]
        n_trials = max(len(self.counts), np.sum(_counts(y) == 1))
        chance = min(1.0, 2 * share + _UNSEEN_COLLISIONS / n_trials)
        return bool(binom.sf(n_found - 1, len(recorded), chance) < FALSE_ALARM)


@dataclass(frozen=True, eq=False)
class Pool:
    """Past and new tasks together. If all are fresh, any of them could have been the new ones."""

    totals: Array
    new: Array

    @classmethod
    def of(cls, past: Array, patterns: Patterns) -> "Pool":
        """Count each pattern among the past tasks' hashes and the new tasks."""
        both = np.concatenate([np.repeat(patterns.hashes, patterns.counts), past])
        _, place, totals = np.unique(both, return_inverse=True, return_counts=True)
        return cls(totals, np.bincount(place[: len(patterns.tasks)], minlength=len(totals)))

    def _dealt(self) -> Iterator[tuple[Array, Array, int]]:
        """Deal the tasks out afresh: yield repeated patterns' totals, new counts, and the rest."""
        totals, n_new = self.totals[self.totals > 1], int(self.new.sum())
        colours, random = np.append(totals, np.sum(self.totals == 1)), np.random.default_rng(0)
        for _ in range(round(1 / FALSE_ALARM) - 1):
            new = random.multivariate_hypergeometric(colours, n_new)
            yield totals, new[:-1], new[-1]

    def are_multiples(self) -> bool:
        """Tell whether counts share a factor, as those of ``tasks * 2`` do, also once split."""
        return _are_multiples(self.new[self.new > 0]) or _are_multiples(self.totals)

    def overlaps_too_much(self) -> bool:
        """Tell whether more new tasks can be paired off with past ones than in every other deal."""
        observed = np.minimum(self.new, self.totals - self.new).sum()
        return all(np.minimum(new, all_ - new).sum() < observed for all_, new, _ in self._dealt())

    def repeats_too_much(self) -> bool:
        """Tell whether the new tasks have far fewer patterns than in every other deal."""
        observed = np.count_nonzero(self.new) / _MUCH_FEWER
        return all(observed < np.count_nonzero(new) + rest for _, new, rest in self._dealt())
