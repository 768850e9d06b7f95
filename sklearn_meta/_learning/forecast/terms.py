"""Choose the series model's knots, seasons and window from the past tasks' times."""

import numpy as np

from sklearn_meta._data.clock import Clock
from sklearn_meta._data.schedule import MONTH
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.forecast.seasons import Season
from sklearn_meta._model.forecast.series import SeriesTerms
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

_N_KNOTS = 24
# The latest times each get a knot of their own, if this many rows share them on average.
_N_LATEST, _SHARED = 200, 3
# The common path is forecast at these steps after the last time, and then goes on as a line.
_AHEAD = np.append(0.5, np.unique(np.geomspace(2, 200, 14).round()))
# The least and the most rows in a window. It reaches back over three cycles, or _REACH rows.
_WINDOW, _REACH = (64, 160), 1100
_MOST_HARMONICS = 26
# The cycles of dates: their lengths in days, and in calendar months if they follow those.
_CYCLES = {1.0: 0, 7.0: 0, MONTH: 1, 12 * MONTH: 12}
# The rows must span a cycle, give or take the differences between years.
_SPANNED = 1.01


def _knots(values: Array) -> Array:
    return np.unique(np.quantile(values, np.linspace(0, 1, _N_KNOTS), method="nearest"))


def _seasons(
    clock: Clock, periods: tuple[float, ...] | None, step: float, span: float
) -> tuple[Season, ...]:
    """Return the cycles that the rows can show, from the shortest."""
    cycles = _CYCLES if clock.has_dates else {}
    assert clock.schedule is not None
    if periods is not None:
        step = min(step, clock.schedule.step)
        lengths = [each * clock.schedule.step for each in sorted(periods)]
        # Twelve months and 52 weeks both mean the calendar's year.
        lengths = [next((c for c in cycles if abs(c / p - 1) < 0.005), p) for p in lengths]
        cycles = {each: cycles.get(each, 0) for each in lengths}
        if lengths and lengths[-1] > _SPANNED * span:
            warn(
                f"seasons has a period of {max(periods):g} steps, but the past tasks span only "
                f"{span / clock.schedule.step:g}, so it is left out. Remove it, or add rows.",
                FitWarning,
            )
    return tuple(
        Season(period, int(min(period / step / 2 + 0.1, _MOST_HARMONICS)), n_months, clock.zone)
        for period, n_months in cycles.items()
        if 1.9 * step <= period <= _SPANNED * span
    )


def _window(reach: float) -> Array:
    """Return the latest rows, and if it has to reach further, a thinner spread of earlier ones."""
    least, most = _WINDOW
    if reach <= most:
        return np.arange(max(round(reach), least))[::-1]
    earlier = np.linspace(most - least, reach, least).round().astype(int)
    return np.append(np.arange(most - least), earlier)[::-1]


def choose_terms(
    tasks: Tasks, clock: Clock, is_used: Array, periods: tuple[float, ...] | None
) -> SeriesTerms:
    """Return terms that do not depend on the origin and the scale of time. Rows are in order."""
    time = tasks.time
    assert time is not None
    ages = time - tasks.per_row(time[tasks.offsets[:-1]])
    unit, steps = float(np.sqrt(np.mean(tasks.within(ages) ** 2))), np.diff(ages)
    step, (distinct, counts) = np.median(steps[steps > 0]), np.unique(time, return_counts=True)
    latest = distinct[-_N_LATEST:] if counts[-_N_LATEST:].mean() >= _SHARED else distinct[:0]
    calendar = np.union1d(_knots(np.append(time, clock.last)), latest)
    calendar = np.append(calendar, clock.last + step * _AHEAD)

    seasons = _seasons(clock, periods, step, np.ptp(time))
    rows_per_step = (len(time) - len(tasks)) / np.sum(steps > 0)
    # A cycle over the days of the month is too faint to be worth a wider window.
    cycles = {s: rows_per_step * s.period / step for s in seasons if s.n_months != 1}
    window = _window(max([3 * n for n in cycles.values() if 3 * n <= _REACH], default=0))
    n_unbroken = np.sum(window == np.arange(len(window))[::-1])
    lagged = tuple(each for each, n_rows in cycles.items() if n_rows < n_unbroken)
    knots = calendar, _knots(ages) / unit, np.geomspace(step / unit, 1.5, 3)
    return SeriesTerms(unit, time.mean(), time.std(), *knots, is_used, window, seasons, lagged)
