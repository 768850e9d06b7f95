"""Dates and times of day that arrive as text, or as digits such as 20140101."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
from dateutil import parser

from sklearn_meta._utils.typing import Array

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""( \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\ ?\d\d?[-/.]\ ?(\d\d|\d{{4}}) | \d{{8}}(?=t)
         | (19|20)\d\d([-/m](0[1-9]|1[0-2]) | [- ]?q[1-4] | -?w\d\d(-?\d)?)
         | (\d\d?[-/] | q[1-4][- ]?) (19|20)\d\d | \d{{4}}[- ]{_MONTH}([- ]\d\d?)?
         | ([a-z]+,?\ )? (\d\d?[a-z.]*[-/ ]?)? {_MONTH} [-/, ]* (\d\d?[a-z]*,?[- ])? (\d\d|\d{{4}})
         ) (t\d.* | [,\ ]+(at\ )?\d\d?:\d\d.*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d+)")
_QUARTER = re.compile(r"(?=.*(\d{4}))(?=.*q([1-4]))[-q\d ]{6,7}", re.IGNORECASE)
_DIGITS = re.compile(r"(19|20)\d\d(\d\d){1,5}")
_DIGIT_RANGES = np.outer(100.0 ** np.arange(2, 7), [19, 21]).ravel()
_TIME = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?", re.I)
# The whole word, as in order_date or OrderDate, and not in UPDATE_COUNT.
_NAMED_DATE = re.compile(r"((?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:date|timestamp)(?![a-z])")
# Spreadsheet days and Unix times: each unit's epoch, and its values in roughly 1980 and 2060.
COUNTS = {
    "D": ("1899-12-30", 3e4, 6e4),
    "s": ("1970-01-01", 3e8, 3e9),
    "ms": ("1970-01-01", 3e11, 3e12),
}
_CONVERT = "Convert the column with pandas.to_datetime(..., format=...)."


@lru_cache(maxsize=2**16)
def _parse(cell: str, day_first: bool = False) -> datetime | None:
    """Return the date that a cell spells, if any. A month or a quarter counts as its start."""
    with suppress(ValueError, OverflowError):
        if _DIGITS.fullmatch(cell):
            return datetime.strptime(cell, "%Y%m%d%H%M%S"[: len(cell) - 2])
        if not _DATE.fullmatch(cell):
            return None
        if quarter := _QUARTER.fullmatch(cell):
            return datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
        with suppress(ValueError):  # Far quicker than dateutil, and parses ISO weeks.
            return datetime.fromisoformat(cell)
        # A zone's abbreviation may stand for several, so only an offset counts.
        return parser.parse(
            re.sub(r"^(\d{4})[mM](?=\d)", r"\1-", cell),
            default=datetime.min,
            dayfirst=day_first and bool(_DAY_AND_MONTH.match(cell)),
            tzinfos=lambda name, offset: offset,
        )
    return None


def are_dates(judged: Sequence[str]) -> bool:
    """Tell whether most of some distinct cells are dates, other than bare digits."""
    return 2 * sum(not each.isdigit() and bool(_parse(each)) for each in judged) > len(judged)


def are_durations(judged: Sequence[str]) -> bool:
    """Tell whether most of the cells are times of day or durations."""
    return 2 * sum(bool(_TIME.fullmatch(each)) for each in judged) > len(judged)


def may_be_digits(values: Array) -> Array:
    """Mark the numbers that begin with a year, and go on with pairs of digits."""
    return np.searchsorted(_DIGIT_RANGES, values) % 2 == 1


def are_digit_dates(cells: Sequence[str], column: str, is_time: bool) -> bool:
    """Tell whether all cells are dates such as 20140101, or months such as 201401."""
    if not (cells and all(map(_DIGITS.fullmatch, cells)) and len(set(map(len, cells))) == 1):
        return False
    odd, is_short = [each for each in cells if not _parse(each)], len(cells[0]) == 6
    has_years = len({each[:4] for each in cells}) > 1
    are_weeks = is_short and has_years and all("01" <= each[4:] <= "53" for each in cells)
    if odd and is_time and (are_weeks or (not is_short and 4 * len(odd) < len(cells))):
        raise ValueError(
            f"The time, in {column}, looks like a year followed by more digits, but {odd[0]} is no "
            f"date or month, and as numbers they would jump at each new year. {_CONVERT}"
        )
    # Within one year, numbers such as 201401 to 201412 may as well be codes, and count evenly.
    return not odd and (is_time or has_years or not is_short)


def may_be_counted(name: object, is_time: bool) -> bool:
    """Tell whether a column's numbers may be dates: it is the time column, or named as a date."""
    return is_time or bool(_NAMED_DATE.search(str(name)))


def unit_counted(low: float, high: float) -> str | None:
    """Return the unit in which numbers of this range count dates, if there is one."""
    return next((unit for unit, (_, a, b) in COUNTS.items() if a <= low <= high <= b), None)


def from_counts(values: Array, unit: str) -> Array:
    """Convert counts of ``unit`` since its epoch to dates, rounded to the millisecond."""
    ticks = np.round(values * (np.array(1, f"timedelta64[{unit}]") / np.timedelta64(1, "ms")))
    return np.datetime64(COUNTS[unit][0], "us") + ticks.astype("timedelta64[ms]")


def day_order(cells: Sequence[str], column: str, known: bool | None) -> bool | None:
    """Tell whether the day precedes the month; ``None`` if no cell decides it and none is known."""
    found = [match for match in map(_DAY_AND_MONTH.match, cells) if match]
    day_first, month_first = ([m for m in found if int(m[k]) > 12] for k in (1, 2))
    if (day_first or known) and (month_first or known is False):
        cell = (month_first if known or known is None else day_first)[0].string
        raise ValueError(
            f"Expected one order of day and month in {column}, here and in any past tasks, but "
            f"{cell!r} has the other. {_CONVERT}"
        )
    if known is not None or not found:
        return known
    if day_first and len(day_first[0][3]) == 2:
        raise ValueError(
            f"In {column}, the day and the year of {day_first[0].string!r} cannot be told apart. "
            f"{_CONVERT}"
        )
    if day_first or month_first:
        return bool(day_first)
    if unclear := [match for match in found if int(match[1]) != int(match[2])]:
        raise ValueError(
            f"In {column}, the day and the month of {unclear[0].string!r} cannot be told apart, "
            f"and no other cell settles it. {_CONVERT}"
        )
    return None


def parse_dates(
    cells: Sequence[str], column: str, day_first: bool | None
) -> tuple[Array, timedelta | None]:
    """Return the dates, in UTC if they have offsets, and the largest offset or ``None``."""
    day_first = bool(day_order(cells, column, day_first))
    dates: list[datetime] = []
    for cell in cells:
        date = _parse(cell, day_first)
        if date is None:
            raise ValueError(
                f"Expected dates in {column}, got {cell!r}. Correct or blank such cells. If the "
                "column holds categories, say so with astype('category')."
            )
        # Two digits may be a day, or a year of either century.
        if f"{date.year:04}" not in cell and not 1 < date.year <= datetime.now().year + 10:
            raise ValueError(f"In {column}, the year of {cell!r} is unclear. {_CONVERT}")
        if dates and (date.tzinfo is None) != (dates[0].tzinfo is None):
            raise ValueError(
                f"Expected an offset from UTC in all cells of {column} or in none, got "
                f"{cells[0]!r} and {cell!r}. {_CONVERT}"
            )
        dates.append(date)
    offsets = [offset for date in dates if (offset := date.utcoffset()) is not None]
    instants = [date.astimezone(UTC).replace(tzinfo=None) for date in dates] if offsets else dates
    return np.array(instants, "datetime64[us]"), max(offsets, default=None)


def parse_durations(cells: Sequence[str], column: str) -> Array:
    """Return durations; a time of day is the duration since midnight."""
    durations = []
    for cell in cells:
        if not (match := _TIME.fullmatch(cell)):
            raise ValueError(
                f"Expected times such as '13:45' in {column}, got {cell!r}. Correct or blank such "
                "cells. If the column holds categories, say so with astype('category')."
            )
        days, hours, minutes, seconds = (float(each or 0) for each in match.groups()[:4])
        hours = hours % 12 + 12 * (match[5].lower() == "pm") if match[5] else hours
        durations.append(timedelta(days, seconds, minutes=minutes, hours=hours))
    return np.array(durations, "timedelta64[us]")
