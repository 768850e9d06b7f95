"""Dates, periods and durations of any library, as numbers of days."""

from datetime import datetime, time, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array

_DAY = np.timedelta64(1, "D")


def zone_of(column: Any) -> str | None:
    """Return the time zone of a data frame's column, if its type has one."""
    return getattr(tables.wrap(column).dtype, "time_zone", None)


def to_days(column: Any, zone: str | None = None) -> Array:
    """Return days since 1970 on the local clock, or a duration's days; NaN if missing.

    Times with a zone are first moved to ``zone``, if that is given. A period counts as its start.
    """
    if hasattr(getattr(column, "array", None), "to_timestamp"):
        column = column.dt.to_timestamp()
    series = tables.wrap(column)
    if (own := zone_of(column)) is not None:
        series = series if zone in (None, own) else series.dt.convert_time_zone(zone)
        series = series.dt.replace_time_zone(None)
    values = series.to_numpy() if series.dtype != nw.Time else np.empty(0)
    if values.dtype.kind in "mM":
        return _days(values)
    cells = tables.to_values(series.to_native()).tolist()
    days = {cell: _cell_days(cell) for cell in set(cells)}
    return np.array([days[cell] for cell in cells], dtype=float)


def _days(values: Any) -> Any:
    return (values - np.datetime64(0, "D") if values.dtype.kind == "M" else values) / _DAY


def _cell_days(cell: Any) -> float:
    if cell is None:
        return np.nan
    if isinstance(cell, time):
        cell = datetime.combine(datetime.min, cell, None) - datetime.min
    if isinstance(cell, timedelta | np.timedelta64):
        return _days(np.timedelta64(cell))
    cell = cell.to_timestamp() if hasattr(cell, "to_timestamp") else cell
    return _days(np.datetime64(cell.replace(tzinfo=None) if isinstance(cell, datetime) else cell))
