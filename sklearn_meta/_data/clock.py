"""The column that orders a task's rows in time."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dates import days_of, to_days
from sklearn_meta._data.reading.readings import Reading
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Locate, Table


def find_time(X: Table, time: Any, task_positions: tuple[int, ...]) -> int | None:
    """Return the position of the column ``time`` after the task columns are dropped."""
    if time is None:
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

    ``reading`` parses the column if it arrives unconverted. Adding the clocks of two shards keeps
    the later ``last``.
    """

    position: int
    kind: str
    last: float
    reading: Reading | None = None
    zone: str | None = None
    periods: tuple[float, ...] | None = None

    @property
    def has_dates(self) -> bool:
        """Whether the times are dates, which are counted in days."""
        return self.kind == tables.DATE

    @classmethod
    def of(cls, X: Table, position: int, locate: Locate, reading: Reading | None) -> "Clock":
        """Build the clock from the time column of the past tasks' rows."""
        time, kind = read_time(X, position, locate, reading)
        return cls(position, kind, float(time.max()), reading)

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

    def show(self, time: float) -> str:
        """Format a time for a message: as a date, a duration in days or a number."""
        if self.kind == tables.DATE:
            return str(np.datetime_as_string(np.datetime64(round(time * 86400), "s"), "auto"))
        return f"{time:.12g}" + " days" * (self.kind == tables.DURATION)
