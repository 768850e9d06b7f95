"""What each column of the past rows holds, in summaries that add up across shards."""

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.dates import to_days, zone_of
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.encoding.seasons import Calendar
from sklearn_meta._utils.typing import Array, Matrix


@dataclass(frozen=True, eq=False)
class Observed:
    """Each column's number of missing values, and the total weight, sum and range of the rest."""

    n_gaps: Array
    counts: Array
    sums: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, rows: Matrix, weights: Array) -> "Observed":
        """Summarise rows in which NaN marks a missing value."""
        if sparse.issparse(rows):
            gaps, filled, far = rows.copy(), rows.copy(), np.full(rows.shape[1], np.inf)
            gaps.data, filled.data = np.isnan(rows.data) * 1.0, np.nan_to_num(rows.data)
            return cls(
                gaps.sum(axis=0), weights.sum() - weights @ gaps, weights @ filled, -far, far
            )
        gaps = np.isnan(rows)
        sums = weights @ np.where(gaps, 0, rows)
        return cls(
            gaps.sum(axis=0), weights @ ~gaps, sums, np.fmin.reduce(rows), np.fmax.reduce(rows)
        )

    def __add__(self, other: "Observed") -> "Observed":
        return Observed(
            self.n_gaps + other.n_gaps,
            self.counts + other.counts,
            self.sums + other.sums,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
        )

    @property
    def means(self) -> Array:
        """The means: exact for a constant column, and zero for an empty one."""
        means = np.divide(self.sums, self.counts, np.zeros(len(self.sums)), where=self.counts > 0)
        return np.fmin(np.fmax(means, self.low), self.high)


@dataclass(frozen=True, eq=False)
class Tally:
    """For each level of a category, the number of tasks that have it and its rows' total weight.

    Parts are merged only once they outgrow the first, so even a row-id column takes linear time.
    """

    parts: tuple[tuple[list[str], Array], ...]

    @classmethod
    def of(cls, codes: Array, labels: list[str], tasks: Tasks) -> "Tally":
        """Count the rows whose code is not -1."""
        present, size = codes >= 0, len(labels)
        pairs = np.unique((tasks.task_of_row * size + codes)[present])
        weights = np.bincount(codes[present], tasks.counts[present], size)
        return cls(((labels, np.column_stack([np.bincount(pairs % size, None, size), weights])),))

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.parts + other.parts)
        first, *others = (len(labels) for labels, _ in both.parts)
        return Tally((both.merged,)) if sum(others) >= first else both

    @cached_property
    def merged(self) -> tuple[list[str], Array]:
        """The sorted labels, and an array of each one's number of tasks and total weight."""
        listed = [label for labels, _ in self.parts for label in labels]
        place_of = {label: place for place, label in enumerate(sorted(set(listed)))}
        places, numbers = [place_of[each] for each in listed], np.vstack([n for _, n in self.parts])
        return list(place_of), np.column_stack([np.bincount(places, each) for each in numbers.T])

    @property
    def labels(self) -> list[str]:
        """The levels, sorted."""
        return self.merged[0]

    @property
    def n_tasks(self) -> Array:
        """The number of tasks that have each level."""
        return self.merged[1][:, 0]

    @property
    def weights(self) -> Array:
        """The total weight of each level's rows."""
        return self.merged[1][:, 1]


@dataclass(frozen=True, eq=False)
class Contents:
    """The kinds, time zone, levels and calendar found in each column, keyed by its position.

    ``observed`` has dates as days, categories as codes that mean nothing, and the target as its
    last column.
    """

    kinds: dict[int, frozenset[str]]
    zones: dict[int, str | None]
    levels: dict[int, Tally]
    calendars: dict[int, Calendar]
    observed: Observed

    @classmethod
    def of(cls, tasks: Tasks, as_text: frozenset[int]) -> "Contents":
        """Summarise raw tasks, reading the columns in ``as_text`` as categories."""
        X, kinds, zones, levels, calendars = tasks.X, {}, {}, {}, {}
        values, others = (
            tables.typed_numbers(X) if tables.is_frame(X) else (Encoder().read(X, tasks.locate), [])
        )
        for j in others:
            if tables.is_blank(column := tables.get_column(X, j)):
                values[:, j] = np.nan
                continue
            kind = tables.CATEGORY if j in as_text else tables.kind_of(column)
            kinds[j], values[:, j] = frozenset([kind]), 0
            if kind == tables.NUMBER:
                values[:, j] = tables.to_floats(column)
            elif kind == tables.CATEGORY:
                codes, labels = tables.factorize(column)
                levels[j], values[:, j] = (
                    Tally.of(codes, labels, tasks),
                    np.where(codes < 0, np.nan, codes),
                )
            elif kind != tables.OTHER:
                values[:, j], zones[j] = to_days(column), zone_of(column)
                calendars[j] = Calendar.of(values[:, j])
        join: Any = sparse.hstack if sparse.issparse(values) else np.hstack
        both = join([values, tasks.y[:, None]])
        with np.errstate(over="ignore", invalid="ignore"):
            observed = Observed.of(both.tocsr() if sparse.issparse(both) else both, tasks.counts)
        return cls(kinds, zones, levels, calendars, observed)

    def __add__(self, other: "Contents") -> "Contents":
        def joined(name: str, add: Any = operator.add) -> Any:
            own, new = getattr(self, name), getattr(other, name)
            return own | {j: add(own[j], each) if j in own else each for j, each in new.items()}

        return Contents(
            joined("kinds", operator.or_),
            self.zones | other.zones,
            joined("levels"),
            joined("calendars"),
            self.observed + other.observed,
        )
