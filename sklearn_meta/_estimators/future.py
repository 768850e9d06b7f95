"""The table of each known task's next steps, with any other columns that the user supplies."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.clock import Clock, read_time
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.ids import find_ids, id_parts
from sklearn_meta._data.sources import read_ids
from sklearn_meta._model.table.predictor import TablePredictor
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array, Table


def library_of(X: Any) -> str:
    """Name the library of a data frame. Results for any other table are given in pandas."""
    return str(tables.wrap(X).implementation.value) if tables.is_frame(X) else "pandas"


@dataclass(frozen=True, eq=False)
class Future:
    """The next ``times`` of the tasks with these ``ids``, shaped (tasks, steps)."""

    ids: Array
    times: Array
    clock: Clock
    columns: Columns
    library: Any

    @classmethod
    def of(cls, predictor: TablePredictor, tasks: Array, horizon: int, library: str) -> "Future":
        """Step on from the last labelled row of each of some known tasks."""
        scaling, ids = predictor.model.scaling, predictor.known.ids[tasks]
        if scaling.clock is None:
            raise ValueError(
                "A forecast needs a time column, but this model has none. Name it with time=; "
                "'auto' finds one only if a single column of dates varies within tasks."
            )
        if scaling.clock.schedule is None:
            raise ValueError(
                "A forecast needs the step between rows, but this model was saved by a release "
                "that did not record it. Fit it again, or pass the later rows to predict."
            )
        cells = 8 * len(ids) * horizon * scaling.columns.table_width
        require_cells(cells, f"Forecasting {len(ids):,} tasks {horizon:,} steps", "Lower horizon")
        last = predictor.last_times(tasks)
        times = scaling.clock.schedule.following(last, horizon, scaling.clock.zone)
        return cls(ids, times, scaling.clock, scaling.columns, library)

    @property
    def row_ids(self) -> Array:
        """The id of each row."""
        return self.ids.repeat(self.times.shape[1])

    @property
    def _labels(self) -> list[Any]:
        return self.columns.table_labels or list(range(self.columns.table_width))

    @property
    def _time_position(self) -> int:
        return int(self.columns.positions[self.clock.position])

    def _series(self, values: Array) -> Any:
        return nw.new_series(
            "", values.tolist() if values.dtype.kind in "UO" else values, backend=self.library
        )

    def _keys(self) -> list[Any]:
        """Return the id columns, and then the time column."""
        time = self._series(self.clock.values(self.times.ravel()))
        if self.clock.zone is not None:
            time = time.dt.replace_time_zone("UTC").dt.convert_time_zone(self.clock.zone)
        return [*map(self._series, id_parts(self.row_ids)), time]

    def frame(self, **results: Array) -> Any:
        """Return a data frame of the ids, the times and some results."""
        keys, named = self._keys(), self.columns.names
        names = self.columns.task_names or self.ids.dtype.names or ["task"]
        names = [*names, named[self.clock.position] if named else "time"]
        columns = dict(zip(names, keys, strict=True))
        return nw.from_dict(columns | {k: self._series(v) for k, v in results.items()}).to_native()

    def table(self, X: Table | None, groups: Any, task: Any) -> Table:
        """Return the rows to predict, with other columns from the rows of ``X`` that match."""
        labels, columns = self._labels, self.columns
        X = None if X is None else tables.as_table(X)
        given = [] if X is None else tables.column_labels(X) if columns.names else range(X.shape[1])
        keyed = [*columns.task_positions, self._time_position]
        known = [*keyed, *columns.positions[list(columns.task_level)]]
        if lacking := [
            each for j, each in enumerate(labels) if j not in known and each not in given
        ]:
            raise ValueError(
                f"A forecast needs the later values of the columns {lacking}, but X has none. Pass "
                "them as X=, beside the task and time columns that they depend on."
            )
        if X is not None:
            X = tables.renumbered(tables.take_rows(X, self._matches(X, list(given), groups, task)))
            if not columns.names:
                return X
        keys = dict(zip(keyed, self._keys()[-len(keyed) :], strict=True))
        blank = self._series(np.full(self.times.size, np.nan))
        found = [
            tables.wrap(X)[label] if label in given and j not in keys else keys.get(j, blank)
            for j, label in enumerate(labels)
        ]
        table = nw.from_dict(dict(zip(map(str, labels), found, strict=True)))
        return table.to_native() if columns.names else table.to_numpy()

    def _matches(self, X: Table, given: list[Any], groups: Any, task: Any) -> Array:
        """Return the row of ``X`` for each later row, by its task, its time or both."""
        labels, clock, n_steps = self._labels, self.clock, self.times.shape[1]
        wanted, found = np.zeros(self.times.size, np.intp), np.zeros(X.shape[0], np.intp)
        if groups is not None or any(labels[j] in given for j in self.columns.task_positions):
            found = find_ids(self.ids, read_ids(X, groups, self.columns.task_names or task)[0])
            wanted = np.arange(len(self.ids)).repeat(n_steps)
        if (label := labels[self._time_position]) in given:
            reading = (
                self.columns.readings[clock.position] if self.columns.readings else clock.reading
            )
            time = read_time(X, given.index(label), tables.by_row_number, reading)[0]
            assert clock.schedule is not None
            own, new = (
                np.rint((each - clock.last) / clock.schedule.step * 1e4)
                for each in (self.times.ravel(), time)
            )
            grid, place = np.unique(own, return_inverse=True)
            wanted, at = wanted * len(grid) + place, find_ids(grid, new)
            found = np.where(at < 0, -1, found * len(grid) + at)
        order = np.argsort(found, kind="stable")
        first, end = (np.searchsorted(found[order], wanted, side) for side in ("left", "right"))
        if (is_wrong := end - first != 1).any():
            row = int(is_wrong.argmax())
            raise ValueError(
                f"Expected one row of X for task {self.row_ids[row].item()!r} at "
                f"{clock.show(self.times.flat[row])}, got {end[row] - first[row]}. Give X one row "
                "for each task and later time, or for each task or each time alone."
            )
        return order[first]
