"""Dates, periods and durations of any library, as numbers of days."""

import re
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array

_DAY, _HOUR = np.timedelta64(1, "D"), timedelta(hours=1)
# How dateutil prints a zone of the tz database.
_FILE = re.compile(r"tzfile\('(?:.*zoneinfo/)?(.+)'\)")
_OFFSET = re.compile(r"(?:UTC)?([-+])(\d\d):(\d\d)")
# Clocks change only at a multiple of this many seconds.
_STEP = 900


def zone_named_for(offset: timedelta) -> str:
    """Return the name of a fixed-offset time zone, or UTC if the offset is not whole hours."""
    return "UTC" if not offset or offset % _HOUR else f"Etc/GMT{-offset // _HOUR:+}"


def _name(cell: datetime) -> str:
    """Return the name of a datetime's time zone, from any library, or else its UTC offset."""
    zone, file = cell.tzinfo, _FILE.fullmatch(repr(cell.tzinfo))
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or (file and file[1])
    is_known = name and not name.startswith("/")
    return str(name if is_known else timezone(cell.utcoffset() or timedelta()))


def _zone(name: str) -> tzinfo:
    if offset := _OFFSET.fullmatch(name):
        size = timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return timezone(-size if offset[1] == "-" else size)
    file = _FILE.fullmatch(name)
    return ZoneInfo(file[1] if file else name)


def zone_of(column: Any) -> str | None:
    """Return the time zone of a data frame's column, if its dates have one."""
    if tables.plain_values(column) is not None:
        return None
    series = tables.wrap(column)
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone is None:
        return None
    cells = series.drop_nulls()
    cells = (cells.head(1) if series.dtype == nw.Datetime else cells).to_list()
    aware = [cell for cell in cells if isinstance(cell, datetime) and cell.tzinfo]
    if aware and len(aware) < len(cells):
        raise ValueError(
            f"Expected a time zone on all dates of column {series.name!r} or on none, but only "
            f"some have one, such as {aware[0]}. Give the others one."
        )
    return _name(max(aware, key=lambda cell: cell.utcoffset() or timedelta())) if aware else None


def to_days(column: Any, zone: str | None = None) -> Array:
    """Return days since 1970 on the local clock, or a duration's days; NaN if missing.

    Time-zone-aware values are converted to ``zone``, if it is given. A period counts as its start.
    """
    if hasattr(getattr(column, "array", None), "to_timestamp"):
        column = column.dt.to_timestamp()
    if (plain := tables.plain_values(column)) is not None:
        return days_of(plain)
    series, own = tables.wrap(column), zone_of(column)
    if own is not None and series.dtype == nw.Datetime:
        # Data frame libraries agree on UTC timestamps, but not on their conversion to local time.
        ticks = tables.to_floats(series.dt.timestamp("us").to_native())
        return _on_clock(ticks, _zone(zone or own))
    values = series.to_numpy() if series.dtype != nw.Time else np.empty(0)
    if values.dtype.kind in "mM":
        return days_of(values)
    cells = tables.to_values(series.to_native()).tolist()
    if own is not None:
        ticks = np.array([np.nan if cell is None else cell.timestamp() * 1e6 for cell in cells])
        return _on_clock(ticks.round(), _zone(zone or own))
    days = {cell: _cell_days(cell) for cell in set(cells)}
    return np.array([days[cell] for cell in cells], dtype=float)


def _on_clock(microseconds: Array, zone: tzinfo) -> Array:
    steps, place = np.unique(np.nan_to_num(microseconds) // (_STEP * 1e6), return_inverse=True)
    start = datetime.fromtimestamp(0, UTC)
    moments = (
        (start + timedelta(seconds=_STEP * step)).astimezone(zone) for step in steps.tolist()
    )
    offsets = np.array([(moment.utcoffset() or timedelta()).total_seconds() for moment in moments])
    return (microseconds + 1e6 * offsets[place.reshape(microseconds.shape)]) / 86400e6


def to_local(days: Array, zone: str | None) -> Array:
    """Turn days since 1970 in UTC into days on the clock of ``zone``, if there is one."""
    return days if zone is None else _on_clock(np.round(days * 86400e6), _zone(zone))


def from_local(days: Array, zone: str | None) -> Array:
    """Undo :func:`to_local`."""
    guess = 2 * days - to_local(days, zone)
    return days + guess - to_local(guess, zone)


def in_months(days: Array) -> Array:
    """Turn days since 1970 into months since then, with the part of each month that has passed."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    start, end = days_of(months), days_of(months + 1)
    return months.astype(float) + (days - start) / (end - start)


def days_of(values: Any) -> Any:
    """Return NumPy's dates as days since 1970, and its durations as days."""
    return (values - np.datetime64(0, "D") if values.dtype.kind == "M" else values) / _DAY


def _cell_days(cell: Any) -> float:
    if cell is None:
        return np.nan
    if isinstance(cell, time):
        cell = datetime.combine(datetime.min, cell, None) - datetime.min
    if isinstance(cell, timedelta | np.timedelta64):
        return days_of(np.timedelta64(cell))
    return days_of(np.datetime64(cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell))
