"""The usual step between a task's rows, and the times that follow a given one."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sklearn_meta._data.dates import days_of, from_local, in_months, to_local
from sklearn_meta._data.tables import DATE, DURATION
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

MONTH = 365.2425 / 12
_MINUTES, _MILLISECONDS = 1440, 86_400e3
# Rows are evenly spaced if this share of the gaps between them are equal.
_EVEN = 0.25
# Only this many of a shard's most common gaps are counted.
_N_GAPS = 32
# A time of the week is one without rows if this many weeks have shown none at it.
_LEAST_WEEKS = 2


def _minute_of_week(local: Array) -> Array:
    return np.rint(local * _MINUTES) % (7 * _MINUTES)


class Schedule(Frozen, tag="schedule"):
    """When rows come: every ``step``, in the clock's unit, or every ``n_months`` of the calendar.

    Any ``minutes`` are the only ones of the week that have rows, as with opening hours.
    """

    step: float
    n_months: int = 0
    minutes: Array | None = None

    def following(self, last: Array, count: int, zone: str | None) -> Array:
        """Return the ``count`` times after each of the ``last``, along a new last axis."""
        if self.n_months:
            return from_local(self._months_after(to_local(last, zone), count), zone)
        # Whole days keep their time of day when the clocks change.
        daily = zone if self.step % 1 == 0 else None
        n_tried = (
            count
            if self.minutes is None
            else int((count / len(self.minutes) + 1) * 7 / self.step) + 1
        )
        distinct, place = np.unique(last, return_inverse=True)
        steps = self.step * np.arange(1, max(n_tried, count) + 1)
        times = from_local(to_local(distinct, daily)[:, None] + steps, daily)
        if self.minutes is not None:
            is_closed = ~np.isin(_minute_of_week(to_local(times, zone)), self.minutes)
            times = np.take_along_axis(times, np.argsort(is_closed, kind="stable"), axis=1)
        return np.sort(times[:, :count])[place]

    def _months_after(self, local: Array, count: int) -> Array:
        month = np.floor(local).astype("datetime64[D]").astype("datetime64[M]")[:, None]
        day = local[:, None] - days_of(month)
        is_end = day + 1 >= days_of(month + 1) - days_of(month)
        months = month + self.n_months * np.arange(1, count + 1)
        ends = days_of(months + 1) - 1 + day % 1
        return np.where(is_end, ends, np.minimum(days_of(months) + day, ends))


@dataclass(frozen=True, eq=False)
class Spacing:
    """The common gaps between a task's times, and their minutes of the week; added over shards."""

    gaps: Counter[float]
    n_gaps: int
    minutes: Array
    first: float
    last: float

    @classmethod
    def of(cls, time: Array, task: Array, kind: str, zone: str | None) -> "Spacing":
        """Measure the rows of some tasks. A gap of whole months counts as minus their number."""
        time, task = to_local(time, zone)[order := np.lexsort((time, task))], task[order]
        is_step = (np.diff(task) == 0) & (np.diff(time) > 0)
        gaps = np.diff(time)[is_step]
        if kind == DURATION:
            gaps = np.rint(gaps * _MILLISECONDS) / _MILLISECONDS
        elif kind == DATE:
            months = np.diff(in_months(time))[is_step]
            is_whole = (np.abs(months - months.round()) < 0.06) & (months > 0.5)
            gaps = np.where(
                is_whole, -months.round(), np.rint(gaps * _MILLISECONDS) / _MILLISECONDS
            )
        else:  # Decimal fractions differ in their last digits.
            scale = 10 ** (7 - np.floor(np.log10(gaps)))
            gaps = np.rint(gaps * scale) / scale
        values, counts = np.unique(gaps[gaps != 0], return_counts=True)
        common = np.argsort(-counts, kind="stable")[:_N_GAPS]
        found = Counter(dict(zip(values[common].tolist(), counts[common].tolist(), strict=True)))
        minutes = np.unique(_minute_of_week(time)) if kind == DATE else np.empty(0)
        return cls(found, len(gaps), minutes, time.min(), time.max())

    def __add__(self, other: "Spacing") -> "Spacing":
        ends = min(self.first, other.first), max(self.last, other.last)
        minutes = np.union1d(self.minutes, other.minutes)
        return Spacing(self.gaps + other.gaps, self.n_gaps + other.n_gaps, minutes, *ends)

    def schedule(self) -> Schedule:
        """Return the most common gap as the step, or one unit if rows are unevenly spaced."""
        gap = min(self.gaps, key=lambda each: (-self.gaps[each], abs(each)), default=1.0)
        if self.gaps[gap] < max(_EVEN * self.n_gaps, 1):
            return Schedule(1.0)
        if gap < 0:
            return Schedule(-gap * MONTH, int(-gap))
        is_known = len(self.minutes) and self.last - self.first >= 7 * _LEAST_WEEKS - 3
        return Schedule(
            gap, 0, self.minutes if is_known and 1 <= gap * _MINUTES <= _MINUTES else None
        )
