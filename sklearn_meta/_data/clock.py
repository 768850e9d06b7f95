"""The column that orders a task's rows in time."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dates import days_of, to_days, zone_of
from sklearn_meta._data.reading.readings import Reading
from sklearn_meta._data.schedule import Schedule, Spacing
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Locate, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning


def is_auto(time: Any) -> bool:
    """Tell whether the time column is to be found from the data."""
    return isinstance(time, str) and time == "auto"


def date_columns(tasks: Tasks) -> tuple[Array]:
    """Count for each column the tasks in which it holds different dates, and its missing dates."""
    X, counts = tasks.X, np.zeros((2, tasks.X.shape[1]), dtype=np.intp)
    for j in tables.untyped_columns(X) if tables.is_frame(X) else ():
        if tables.is_blank(column := tables.get_column(X, j)):
            counts[1, j] = len(column)
        elif tables.kind_of(column) == tables.DATE:
            days, starts = to_days(column, "UTC"), tasks.offsets[:-1]
            varies = np.fmax.reduceat(days, starts) > np.fmin.reduceat(days, starts)
            counts[:, j] = varies.sum(), np.isnan(days).sum()
    return (counts,)


def dated_column(X: Table, task_positions: tuple[int, ...], counts: Array) -> int | None:
    """Return the position in ``X`` of the one column of dates that varies within tasks, if any."""
    if len(found := np.flatnonzero(counts[0])) != 1:
        return None
    position = int(np.delete(np.arange(X.shape[1]), task_positions)[found[0]])
    if n_missing := counts[1, found[0]]:
        warn(
            f"The dates in {tables.column_label(X, position)} would order each task's rows, but "
            f"{n_missing:,} are missing, so nothing is forecast and later rows may be far off. "
            "Fill them in, or pass time=None if the rows have no order.",
            DataWarning,
        )
    return None if n_missing else position


def find_time(X: Table, time: Any, task_positions: tuple[int, ...]) -> int | None:
    """Return the position of the column ``time`` after the task columns are dropped, if named."""
    if time is None or is_auto(time):
        return None
    if isinstance(time, bool) or not isinstance(time, str | int | np.integer):
        raise TypeError(
            f"time must be the name or position of one column of X, got {type(time).__name__}. "
            "Put the times in a column, and name it."
        )
    position = tables.find_column(X, time, "time")
    if position in task_positions:
        raise ValueError(
            f"time={time!r} must order the rows within a task, but it is a task column. Name "
            "another column."
        )
    return position - sum(each < position for each in task_positions)


def read_time(
    X: Table, position: int, locate: Locate, reading: Reading | None = None
) -> tuple[Array, str]:
    """Return each row's time as a finite number, and the kind of column. Dates become days."""
    column, values = tables.get_column(X, position), None
    kind = tables.kind_of(column) if tables.is_frame(X) else tables.NUMBER
    if reading and (cells := reading.cells(column, tables.column_label(X, position))) is not None:
        values, kind = cells if reading.kind == tables.NUMBER else days_of(cells), reading.kind
    elif kind in (tables.DATE, tables.DURATION):
        values = to_days(column, "UTC")  # A local clock runs backwards once a year.
    elif kind == tables.NUMBER and (tables.is_frame(X) or X.dtype.kind not in "mM"):
        with suppress(TypeError, ValueError):
            values = np.array(tables.to_floats(column))
    subject = f"The time, in {tables.column_label(X, position)},"
    if values is None:
        given = tables.to_values(column).tolist()
        cell = next((each for each in given if isinstance(each, str)), given[0])
        raise ValueError(
            f"{subject} must hold numbers, or a data frame's dates, got text or categories such "
            f"as {cell!r}. Convert it, for example with pandas.to_datetime or pandas.to_numeric."
        )
    if (is_unknown := ~np.isfinite(values)).any():
        raise ValueError(
            f"{subject} must be known in every row, but is missing or infinite in "
            f"{is_unknown.sum()}, first in {locate(int(is_unknown.argmax()))}. Fill it in, or "
            "remove those rows."
        )
    return values, kind


class Clock(Frozen, tag="clock"):
    """The time column's position among the features, its kind, and the last time in past tasks.

    ``reading`` parses the column if it arrives unconverted, and dates may have a time ``zone``.
    Adding the clocks of two shards keeps the later ``last``.
    """

    position: int
    kind: str
    last: float
    reading: Reading | None = None
    zone: str | None = None
    schedule: Schedule | None = None

    @property
    def has_dates(self) -> bool:
        """Whether the times are dates, which are counted in days."""
        return self.kind == tables.DATE

    @classmethod
    def of(cls, tasks: Tasks, position: int, reading: Reading | None) -> tuple["Clock", Spacing]:
        """Read the past tasks' time column, and measure what the schedule follows from."""
        time, kind = read_time(tasks.X, position, tasks.locate, reading)
        zone = reading.zone if reading else None
        if kind == tables.DATE and not reading:
            zone = zone_of(tables.get_column(tasks.X, position))
        spacing = Spacing.of(time, tasks.task_of_row, kind, zone)
        return cls(position, kind, float(time.max()), reading, zone), spacing

    def __add__(self, other: "Clock") -> "Clock":
        return replace(self, last=max(self.last, other.last))

    def __call__(self, X: Table, locate: Locate) -> Array:
        """Return the time of each row of checked features."""
        time, kind = read_time(X, self.position, locate, self.reading)
        if kind != self.kind:
            raise ValueError(
                f"Expected {self.kind} in {tables.column_label(X, self.position)}, as in the past "
                f"tasks, got {kind}. Convert the column."
            )
        return time

    def values(self, time: Array) -> Array:
        """Return times as NumPy's dates or durations, or as whole numbers if they are."""
        if self.kind == tables.NUMBER:
            return time.astype(np.int64) if (time % 1 == 0).all() else time
        durations = np.rint(time * 86_400e3).astype("timedelta64[ms]").astype("timedelta64[us]")
        return np.datetime64(0, "us") + durations if self.has_dates else durations

    def show(self, time: float) -> str:
        """Format a time for a message: as a date, a duration in days or a number."""
        if self.kind == tables.DATE:
            return str(np.datetime_as_string(np.datetime64(round(time * 86400), "s"), "auto"))
        return f"{time:.12g}" + " days" * (self.kind == tables.DURATION)
