"""Columns that describe a task, which people often fill in on only some of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import bdtr

from sklearn_meta._data import tables
from sklearn_meta._data.dates import zone_of
from sklearn_meta._data.hashes import as_numbers, unit_free
from sklearn_meta._data.ids import Roster, find_ids
from sklearn_meta._data.reading.readings import kind_of
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Table

# A column may be task-level if this many tasks repeat its value, however many tasks lack one.
_LEAST_REPEATING = 5
# Below this p-value of a sign test on the targets, missing values are informative, as in "no
# discount that day".
_MEANINGFUL = 1e-3


@dataclass(frozen=True, eq=False)
class Constancy:
    """Each column's behaviour within tasks, and its range; can be added across shards.

    The six rows of ``counts`` count, for each column, the tasks that: have several rows; vary in
    the column; have several rows and a value; have a value in several rows; have higher targets
    where the column is present; and have lower targets there.
    """

    counts: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, tasks: Tasks) -> "Constancy":
        """Summarise tasks with dense features."""
        values, starts = np.asarray(as_numbers(tasks.X, days=True)), tasks.offsets[:-1]
        low, high = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
        is_present, sizes = ~np.isnan(values), tasks.sizes[:, None]
        n_present = np.add.reduceat(is_present, starts, dtype=np.intp)
        lift = np.zeros(low.shape)
        if len(partial := np.flatnonzero((n_present < sizes).any(axis=0))):
            y = tasks.within(unit_free(tasks.y))
            lift[:, partial] = np.add.reduceat(is_present[:, partial] * y[:, None], starts)
            # Skip a lone value on the first row, as in spreadsheets: a trend would bias its target.
            lift[(n_present == sizes) | ((n_present == 1) & is_present[starts])] = 0
        several = np.broadcast_to(sizes > 1, low.shape)
        marks = several, high > low, several & (n_present > 0), n_present > 1, lift > 0, lift < 0
        return cls(np.sum(marks, axis=1), np.fmin.reduce(low), np.fmax.reduce(high))

    def __add__(self, other: "Constancy") -> "Constancy":
        ends = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        return Constancy(self.counts + other.counts, *ends)

    @property
    def never_changes(self) -> Array:
        """Mark the columns that change within no task."""
        return self.counts[1] == 0

    @property
    def describes_task(self) -> Array:
        """Mark the columns that vary only between tasks, and whose missingness is uninformative."""
        n_several, _, n_with_value, n_repeating, n_higher, n_lower = self.counts
        is_shown = (2 * n_with_value > n_several) | (n_repeating >= _LEAST_REPEATING)
        chance = 2 * bdtr(np.minimum(n_higher, n_lower), n_higher + n_lower, 0.5)
        return self.never_changes & (self.high > self.low) & is_shown & (chance > _MEANINGFUL)


def _cells(column: Any) -> Array | None:
    """Return a column as floats, text or naive dates, or ``None`` for any other kind."""
    kind = kind_of(column)
    if kind == tables.NUMBER:
        return tables.to_floats(column)
    if kind == tables.CATEGORY and not isinstance(column, np.ndarray):
        codes, labels = tables.factorize(column)
        return np.array([*labels, None], dtype=object)[codes]
    if kind == tables.DATE and zone_of(column) is None:
        values = tables.wrap(column).to_numpy()
        return values.astype("datetime64[us]") if values.dtype.kind == "M" else None
    return None


def _agreed(cells: Array, task: Array, n_tasks: int) -> Array:
    """Return each task's value, or a missing value if its rows have none or disagree."""
    rows = np.flatnonzero(~tables.is_missing(cells))
    values = np.full(n_tasks, None, cells.dtype)
    values[task[rows]] = cells[rows]
    values[task[rows][values[task[rows]] != cells[rows]]] = None
    return values


def _with_values(X: Table, position: int, values: Array) -> Table:
    """Fill a column's missing values from ``values``, which has one entry for each row."""
    column = tables.get_column(X, position)
    is_gap = tables.missing_cells(column)
    if not (is_gap & ~tables.is_missing(values)).any():
        return X
    cells = values if is_gap.all() else _cells(column)
    if cells is None or cells.dtype != values.dtype:
        return X  # The encoder will report that the column's type has changed.
    return tables.with_cells(X, position, np.where(is_gap, values, cells))


def _with_gaps(X: Table, positions: Sequence[int]) -> list[int]:
    if not positions or sparse.issparse(X):
        return []
    return [j for j in positions if tables.missing_cells(tables.get_column(X, j)).any()]


def fill_within(X: Table, positions: Sequence[int], task: Array) -> Table:
    """Fill missing values in the given columns from the same task's other rows, if they agree."""
    for j in _with_gaps(X, positions):
        if (cells := _cells(tables.get_column(X, j))) is not None:
            names, place = np.unique(task, return_inverse=True)
            X = _with_values(X, j, _agreed(cells, place, len(names))[place])
    return X


class TaskValues(Frozen, tag="task_values"):
    """The task-level column values of the tasks with these sorted ``ids``, to fill later rows."""

    ids: Array = field(default_factory=lambda: np.empty(0))
    positions: tuple[int, ...] = ()
    values: tuple[Array, ...] = ()

    @classmethod
    def of(cls, tasks: Tasks, positions: Sequence[int]) -> "TaskValues":
        """Record each task's values in the columns at ``positions`` of checked features."""
        positions = () if sparse.issparse(tasks.X) else positions
        columns = {j: _cells(tables.get_column(tasks.X, j)) for j in positions}
        if not (columns := {j: cells for j, cells in columns.items() if cells is not None}):
            return cls()
        order = np.argsort(tasks.names)
        values = (
            _agreed(cells, tasks.task_of_row, len(tasks))[order] for cells in columns.values()
        )
        return cls(tasks.names[order], tuple(columns), tuple(values))

    def __add__(self, other: "TaskValues") -> "TaskValues":
        if not (self.positions and other.positions):
            return self if self.positions else other
        if self._holds(other):  # Fast path: most updates add nothing, and need not copy all tasks.
            return self
        ids = Roster(self.ids).with_ids(other.ids)[0].ids
        joined: dict[int, Array] = {}
        for part in (self, other):
            places = np.arange(len(ids)) if part.ids is ids else find_ids(ids, part.ids)
            for j, values in zip(part.positions, part.values, strict=True):
                if (is_known := ~tables.is_missing(values)).any():
                    column = joined.setdefault(j, np.full(len(ids), None, values.dtype))
                    column[places[is_known]] = values[is_known]
        return TaskValues(ids, tuple(joined), tuple(joined.values()))

    def of_one(self, name: Array) -> "TaskValues":
        """Return the values of the task with this one id, under the id 0."""
        if not self.positions or (places := find_ids(self.ids, name))[0] < 0:
            return TaskValues()
        values = tuple(each[places] for each in self.values)
        return TaskValues(np.zeros(1, dtype=int), self.positions, values)

    def _holds(self, other: "TaskValues") -> bool:
        places = find_ids(self.ids, other.ids)
        if other.positions != self.positions or places.min() < 0:
            return False
        for own, new in zip(self.values, other.values, strict=True):
            is_given = ~tables.is_missing(new)
            if own[places[is_given]].tolist() != new[is_given].tolist():
                return False
        return True

    def fill(self, X: Table, ids: Array) -> Table:
        """Fill the missing values of checked features, given each row's task id."""
        for j in _with_gaps(X, self.positions):
            places = find_ids(self.ids, ids)
            values = self.values[self.positions.index(j)][places]
            values[places < 0] = None
            X = _with_values(X, j, values)
        return X
