"""Tell copied tasks from tasks that are equal by chance. docs/bounds.md gives the reasons.

Each test raises a false alarm with probability at most ``FALSE_ALARM``.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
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


def _splits(past: Array, new: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the past and new counts of repeated hashes: as observed, then under permutations."""
    _, place, totals = np.unique(np.append(new, past), return_inverse=True, return_counts=True)
    observed = np.bincount(place[: len(new)], minlength=len(totals))[totals > 1]
    # Hashes that came once are drawn as one group, which keeps a large record cheap.
    groups, random = np.append(totals[totals > 1], np.sum(totals == 1)), np.random.default_rng(0)
    yield groups[:-1] - observed, observed
    for _ in range(round(1 / FALSE_ALARM) - 1):
        drawn = random.multivariate_hypergeometric(groups, len(new))[:-1]
        yield groups[:-1] - drawn, drawn


def too_many_matches(past: Array, new: Array) -> bool:
    """Tell whether more new hashes pair off with past ones than under every permutation."""
    n_matches = (np.minimum(*counts).sum() for counts in _splits(past, new))
    observed = next(n_matches)
    return all(observed > each for each in n_matches)


def too_few_distinct(past: Array, new: Array) -> bool:
    """Tell whether far fewer new hashes are distinct than under every permutation."""
    n_distinct = (len(new) - np.sum(n[n > 0] - 1) for _, n in _splits(past, new))
    observed = next(n_distinct)
    return all(observed < _MUCH_FEWER * each for each in n_distinct)


def have_common_factor(hashes: Array) -> bool:
    """Tell whether the hashes' counts share a factor beyond chance, as in ``tasks * 2``."""
    counts = np.unique(hashes, return_counts=True)[1]
    factor = max(int(np.gcd.reduce(counts)), 1)
    # No Poisson count above zero is a multiple of the factor more often than this.
    chance = max(1 / factor, (math.pi * factor) ** -0.5)
    return bool(chance ** (len(counts) - 1) < FALSE_ALARM / 4)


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

    def _surprise_of_targets(self, row_rate: float) -> tuple[Array, Array]:
        """Return minus the log of a generous estimate of the chance of each pattern's targets.

        The first estimate counts only values that no other row has; the second, all.
        """
        rows, pattern = self._rows
        y, size = target_hashes(self.tasks.y)[rows], _counts(pattern)
        n_own, n_all = _counts(pattern, y), _counts(y)
        in_others = (n_all - n_own + 1) / (len(rows) - size + 1)
        frequency = np.maximum(in_others, (n_own - 1) / np.maximum(size - 1, 1))
        rate = min(_collision_rate(n_all), row_rate)
        of_rare = np.bincount(pattern, n_all == 1) * -math.log(rate)
        return of_rare, of_rare - np.bincount(pattern, np.log(frequency) * (n_all > 1))

    def _surprise_of_features(self, row_rate: float, past_rows_repeat: bool) -> Array:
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
        may_hide = past_rows_repeat or not np.any((X.data if sparse.issparse(X) else X) % 1 > 0)
        if (len(self.counts) < _ENOUGH_PATTERNS and may_hide) or _rows_come_together(x, pattern):
            return np.zeros(len(self.counts))
        n_own = np.bincount(pattern, n_tasks == 1)
        return -n_own * np.log(min(_collision_rate(n_tasks), row_rate)) - gammaln(n_own + 1)

    def _has_near_twin(self, suspect: int) -> bool:
        rows, pattern = self._rows
        examples, sizes = self.examples[rows], self.tasks.sizes[self.first]
        shared = np.bincount(pattern, np.isin(examples, examples[pattern == suspect]))
        shared[suspect] = 0
        return bool(np.any((sizes == sizes[suspect]) & (shared >= _NEARLY_EQUAL * sizes)))

    def too_improbable(self, suspects: Array, n_pairs: float, past: Array) -> bool:
        """Tell whether a marked pattern is too improbable to come twice in so many pairs.

        This is the birthday bound. ``past`` holds fingerprints, which show what often repeats.
        """
        limit = math.log(max(n_pairs, 1) / FALSE_ALARM)

        def count(surprise: Array, among: Array) -> int:
            ranked = np.argsort(-surprise * among)[:_MOST_SUSPECTS]
            ranked = ranked[among[ranked] & (surprise[ranked] > limit)]
            return sum(not self._has_near_twin(suspect) for suspect in ranked)

        hashes, first, counts = np.unique(past[:, 0], True, return_counts=True)
        n_collisions = np.sum(_counts(past[first, 1]) - 1) / 2
        row_rate = (n_collisions + _UNSEEN_COLLISIONS) / max(math.comb(len(hashes), 2), 1)
        # Features and targets are judged apart, since the one may determine the other.
        if count(self._surprise_of_features(row_rate, n_collisions > 0), suspects):
            return True
        # Past tasks that were all copied say nothing about chance.
        common = hashes[(counts > 1) & (not have_common_factor(past[:, 0]))]
        if len(common) > max(_MOST_SPECIAL, _MANY_REPEAT * len(hashes)):
            return False
        suspects = suspects & ~np.isin(self.hashes, common)
        of_rare, of_all = self._surprise_of_targets(row_rate)
        none_repeats = len(hashes) == len(past) >= _ENOUGH_PATTERNS / 2
        is_enough = none_repeats or len(self.counts) >= _ENOUGH_PATTERNS
        telling = suspects & (is_enough | (self.counts >= _MANY_COPIES))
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
