"""Three forecasts of later rows, and the features from which their errors are predicted."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._utils.typing import Array


@dataclass(frozen=True, eq=False)
class Outlook:
    """For some rows: ``forecasts`` by the last value, the series model and the posterior.

    ``description`` holds features that compare each row and its forecasts with the task's latest
    labelled rows.
    """

    forecasts: Array
    description: Array

    @property
    def last_value(self) -> Array:
        """The naive forecast: the task's last labelled value."""
        return self.forecasts[:, 0]

    @property
    def horizon(self) -> Array:
        """The time since the last labelled row, in the series model's unit."""
        return self.description[:, 0]

    @classmethod
    def of(
        cls, series: Series, history: History, columns: Array, time: Array, posterior: Array
    ) -> "Outlook":
        """Forecast rows shaped (tasks, draws, rows), given their ``posterior`` means.

        The result is flattened over those three axes.
        """
        terms, start, latest = series.terms, history.start, history.shares(0)

        def average(values: Array, shares: Array = latest) -> Array:
            return np.sum(values * shares, axis=-1, keepdims=True)

        def calendar(moment: Array) -> Array:
            return (moment - terms.calendar.mean()) / terms.calendar.std()

        y, everything, trend = history.y, history.shares(), series.trend(columns, time, start)
        residuals = y - series.trend(history.columns, history.time, start)
        by_series = trend + series.own_part(history, residuals, time)
        last, level, residual = average(y), average(y, everything), average(residuals)
        end = history.end - average(history.end - history.time)
        numbers = [
            (time - end) / terms.unit,
            posterior - last,
            by_series - last,
            trend - (last - residual),
            last,
            last - level,
            *(last - average(y, history.shares(steps)) for steps in (1, 2, 4)),
            residual,
            residual - average(residuals, everything),
            calendar(end),
            posterior - by_series,
            np.sqrt(average((y - level) ** 2, everything)),
            np.log(history.n_rows),
            calendar(time),
            (time - start) / terms.unit,
            (end - start) / terms.unit,
        ]
        changes = columns - latest[..., None, :] @ history.columns
        blocks = [np.stack(np.broadcast_arrays(*numbers), axis=-1), changes]
        description = np.concatenate([*blocks, np.broadcast_to(columns, changes.shape)], axis=-1)
        forecasts = np.stack(np.broadcast_arrays(last, by_series, posterior), axis=-1)
        return cls(*(each.reshape(posterior.size, -1) for each in (forecasts, description)))
