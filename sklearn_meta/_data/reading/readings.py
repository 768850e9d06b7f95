"""How each column is read. That is settled once, on the whole table, and kept with the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dates import zone_named_for, zone_of
from sklearn_meta._data.reading import times
from sklearn_meta._data.reading.numbers import PLACEHOLDER, are_numbers, parse_numbers
from sklearn_meta._data.reading.text import KEEP_APART, clean, clean_levels, first_alike, plain_text
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Table

# A column's kind is inferred from a sample of at most this many distinct cells.
_N_JUDGED = 500


def kind_of(column: Any) -> str:
    """Return the kind of a column, which may be a series or a 1-D array."""
    if not isinstance(column, np.ndarray):
        return tables.kind_of(column)
    if column.dtype.kind in "OUT" and any(isinstance(cell, str) for cell in column.tolist()):
        return tables.CATEGORY
    return tables.OTHER if column.dtype.kind in "mM" else tables.NUMBER


def _levels(column: Any) -> tuple[Array, list[str]]:
    if not isinstance(column, np.ndarray):
        return clean_levels(column)
    return clean_levels([cell if cell == cell else None for cell in column.tolist()])


class Reading(Frozen, tag="reading"):
    """How to convert a column to ``kind``. A column of that type already is left as it is.

    ``day_first`` is the order of day and month in text dates. Dates with UTC offsets are converted
    to ``zone``, which is ``None`` if the past dates had none. Numbers are read as dates if
    ``from_digits`` is true (as in 20140101), or if they count a time ``unit`` from its epoch.
    """

    kind: str
    day_first: bool | None = None
    zone: str | None = None
    from_digits: bool = False
    unit: str | None = None

    def cells(self, column: Any, label: str) -> Array | None:
        """Return the column's cells converted to ``kind``, or ``None`` if nothing would change."""
        if self.kind == tables.CATEGORY:
            if not any(clean(each) != each or not each for each in tables.factorize(column)[1]):
                return None
            codes, labels = _levels(column)
            return np.array([*labels, None], dtype=object)[codes]
        kind = kind_of(column)
        if kind == tables.NUMBER and self.unit:
            return times.from_counts(tables.to_floats(column), self.unit)
        if kind != tables.CATEGORY and not (kind == tables.NUMBER and self.from_digits):
            if kind == self.kind == tables.DATE and not tables.is_blank(column):
                self._require_zone(zone_of(column) is not None, label)
            return None
        if self.kind == tables.NUMBER:
            return parse_numbers(column, label)
        codes, labels = _levels(column)
        if self.kind == tables.DURATION:
            durations = times.parse_durations(labels, label)
            return np.append(durations, np.timedelta64("NaT", "us"))[codes]
        dates, offset = times.parse_dates(labels, label, self.day_first)
        if labels:
            self._require_zone(offset is not None, label)
        return np.append(dates, np.datetime64("NaT", "us"))[codes]

    def _require_zone(self, has_zone: bool, label: str) -> None:
        if has_zone != (self.zone is not None):
            expected = f"a time zone, such as {self.zone}," if self.zone else "no time zone"
            raise ValueError(
                f"Expected dates with {expected} in {label}, as in the past tasks, got dates with "
                f"{'one' if has_zone else 'none'}. Add or remove it, as with dt.tz_localize."
            )

    def __call__(self, X: Table, position: int) -> Table:
        """Return the data frame with the column at ``position`` converted."""
        cells = self.cells(tables.get_column(X, position), tables.column_label(X, position))
        return X if cells is None else tables.with_cells(X, position, cells, self.zone)


@dataclass(frozen=True, eq=False)
class Survey:
    """A summary of a column's values, which can be added across partitions.

    ``cells`` counts the distinct values, as cleaned text. It is empty for a date dtype, and holds
    only one value of a numeric column unless all could be dates such as 20140101.
    """

    kinds: frozenset[str] = frozenset()
    cells: Counter[str] = field(default_factory=Counter)
    zone: str | None = None
    is_declared: bool = False
    n_rows: int = 0
    low: float = np.inf
    high: float = -np.inf

    @classmethod
    def of(cls, column: Any) -> "Survey":
        """Summarise a column."""
        if not isinstance(column, np.ndarray) and tables.is_blank(column):
            return cls()
        kind, cells, ends = kind_of(column), Counter[str](), (np.inf, -np.inf)
        if kind == tables.CATEGORY:
            codes, labels = _levels(column)
            cells.update(dict(zip(labels, np.bincount(codes[codes >= 0]).tolist(), strict=True)))
        elif kind == tables.NUMBER:
            values = tables.to_floats(column)
            values = values[~np.isnan(values)]
            ends = values.min(initial=np.inf), values.max(initial=-np.inf)
            # One number that cannot be a date is enough to rule out a column of dates.
            may_be_dates = times.may_be_digits(values)
            values = np.unique(values if may_be_dates.all() else values[~may_be_dates][:1])
            cells.update(f"{each:.15g}" for each in values.tolist())
        zone = zone_of(column) if kind == tables.DATE else None
        is_declared = tables.is_declared_category(column)
        return cls(frozenset([kind]), cells, zone, is_declared, len(column), *ends)

    @classmethod
    def joined(cls, parts: Sequence["Survey"]) -> "Survey":
        """Merge surveys, in time linear in their total number of distinct cells."""
        cells = Counter[str]()
        for part in parts:
            cells.update(part.cells)
        return cls(
            frozenset().union(*(part.kinds for part in parts)),
            cells,
            max((part.zone for part in parts if part.zone), default=None),
            any(part.is_declared for part in parts),
            sum(part.n_rows for part in parts),
            min(part.low for part in parts),
            max(part.high for part in parts),
        )

    def __add__(self, other: "Survey") -> "Survey":
        return self.joined([self, other])

    def counted_dates(self) -> Reading | None:
        """Return a date reading if the numbers could be spreadsheet days or Unix timestamps."""
        unit = times.unit_counted(self.low, self.high) if self.kinds == {tables.NUMBER} else None
        return None if unit is None else Reading(tables.DATE, unit=unit)

    def time_reading(self, label: str) -> Reading | None:
        """Decide how to read a column that orders the rows."""
        reading = self.reading(label, is_time=True)
        return None if reading is None or reading.kind == tables.CATEGORY else reading

    def reading(self, label: str, is_time: bool = False) -> Reading | None:
        """Decide how to read the column, or raise if that is unclear. Numbers need no reading."""
        cells = sorted(self.cells)
        if self.kinds == {tables.DATE}:
            return Reading(tables.DATE, zone=self.zone)
        if self.kinds == {tables.DURATION}:
            return Reading(tables.DURATION)
        if self.is_declared and not is_time:
            return Reading(tables.CATEGORY)
        if self.kinds <= {tables.NUMBER, tables.CATEGORY} and times.are_digit_dates(
            cells, label, is_time
        ):
            return Reading(tables.DATE, from_digits=True)
        if tables.CATEGORY not in self.kinds or tables.OTHER in self.kinds:
            return None
        judged = [
            each
            for each in cells[:: 1 + len(cells) // _N_JUDGED]
            if not PLACEHOLDER.fullmatch(each)
        ]
        if times.are_dates(judged):
            day_first = times.day_order(cells, label, None)
            offset = times.parse_dates(cells, label, day_first)[1]
            return Reading(
                tables.DATE, day_first, None if offset is None else zone_named_for(offset)
            )
        if times.are_durations(judged):
            return Reading(tables.DURATION)
        if (is_time and all(map(str.isdigit, cells))) or are_numbers(self.cells, judged, label):
            return Reading(tables.NUMBER)
        # A column in which most rows differ is free text or a row id, from which little is learned.
        if 2 * len(cells) <= self.n_rows and (pair := first_alike(cells, map(plain_text, cells))):
            raise ValueError(
                f"In {label}, the levels {pair[0]!r} and {pair[1]!r} are nearly the same. If they "
                f"are one, write it in one way, as with str.lower(). {KEEP_APART}"
            )
        return Reading(tables.CATEGORY)


def read_columns(X: Table, readings: tuple[Reading | None, ...]) -> Table:
    """Return features with each column read as the past tasks' was."""
    for position, reading in enumerate(readings if tables.is_frame(X) else ()):
        X = X if reading is None else reading(X, position)
    return X
