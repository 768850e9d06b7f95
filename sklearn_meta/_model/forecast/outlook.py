"""Three forecasts of later rows, and a description of each row from which to correct them."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._utils.typing import Array

# The places of two forecasts, and of the horizon in a description.
LAST_VALUE, SERIES, HORIZON = 0, 1, 0
# The leading entries of a description whose effect may grow in proportion to the horizon.
N_GROWING = 12


@dataclass(frozen=True, eq=False)
class Outlook:
    """For some rows: ``forecasts`` by the last value, the series model and the posterior.

    A row's ``description`` compares it, and those forecasts, with its task's latest labelled rows.
    """

    forecasts: Array
    description: Array

    @classmethod
    def of(
        cls, series: Series, history: History, columns: Array, time: Array, posterior: Array
    ) -> "Outlook":
        """Look ahead to rows shaped (tasks, draws, rows), given the posterior's means there."""
        terms, start, latest = series.terms, history.start, history.shares(0)

        def average(values: Array, shares: Array = latest) -> Array:
            return np.sum(values * shares, axis=-1, keepdims=True)

        def calendar(moment: Array) -> Array:
            return (moment - terms.calendar.mean()) / terms.calendar.std()

        y, everything, trend = history.y, history.shares(), series.trend(columns, time, start)
        residuals = y - series.trend(history.columns, history.time, start)
        by_series = trend + series.own_part(history, residuals, time)
        last, level, residual = average(y), average(y, everything), average(residuals)
        numbers = [
            (time - history.end) / terms.unit,
            posterior - last,
            by_series - last,
            trend - (last - residual),
            last,
            last - level,
            *(last - average(y, history.shares(steps)) for steps in (1, 2, 4)),
            residual,
            residual - average(residuals, everything),
            calendar(history.end),
            posterior - by_series,
            np.sqrt(average((y - level) ** 2, everything)),
            np.log(history.n_rows),
            calendar(time),
            (time - start) / terms.unit,
            (history.end - start) / terms.unit,
        ]
        changes = columns - latest[..., None, :] @ history.columns
        blocks = [np.stack(np.broadcast_arrays(*numbers), axis=-1), changes]
        description = np.concatenate([*blocks, np.broadcast_to(columns, changes.shape)], axis=-1)
        return cls(np.stack(np.broadcast_arrays(last, by_series, posterior), axis=-1), description)


def with_growth(description: Array) -> Array:
    """Return the features of a linear correction: effects that are fixed, and ones that grow."""
    horizon = description[:, HORIZON, None]
    return np.hstack([np.ones_like(horizon), description, horizon * description[:, :N_GROWING]])
