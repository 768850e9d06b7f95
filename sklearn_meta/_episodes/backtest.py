"""Cross-validation folds that end at one moment for all tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, TimeSeriesSplit

from sklearn_meta._data.clock import find_time, read_time
from sklearn_meta._data.reading.readings import Survey
from sklearn_meta._data.sources import is_task_list
from sklearn_meta._data.tables import as_table, by_row_number, column_label, get_column
from sklearn_meta._utils.checks import check_count
from sklearn_meta._utils.typing import Array


class CalendarSplit(BaseCrossValidator):
    """Backtest a long table: learn from all rows up to some time, and test on the next times.

    This is ``TimeSeriesSplit`` over the distinct times, so rows may be tied and in any order. It
    splits rows, and so is for :class:`~sklearn_meta.TaskRegressor` and plain regressors. It
    measures what no certificate covers, the error after the last time seen, and guarantees nothing.

    Parameters
    ----------
    n_splits : int, default=5
        The number of test periods. The last ends with the table.
    time : str or int
        The name or position of a column of numbers or dates.
    test_size : int, default=None
        The distinct times in each test period. By default, their number over ``n_splits + 1``.
    gap : int, default=0
        Distinct times left out before each test period, as when labels arrive late.

    Examples
    --------
    >>> from sklearn_meta.model_selection import CalendarSplit
    >>> table = [["a", 2021], ["a", 2022], ["a", 2023], ["b", 2023], ["b", 2022]]
    >>> for train, test in CalendarSplit(2, time=1).split(table):
    ...     print(train, test)
    [0] [1 4]
    [0 1 4] [2 3]
    """

    def __init__(
        self, n_splits: int = 5, *, time: str | int, test_size: int | None = None, gap: int = 0
    ):
        self.n_splits = check_count(n_splits, "n_splits", 2)
        self.time = time
        self.test_size = None if test_size is None else check_count(test_size, "test_size")
        self.gap = check_count(gap, "gap", 0)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of test periods.

        Parameters
        ----------
        X, y, groups : ignored
            Present for scikit-learn.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield each period's training and test positions, earliest first.

        Parameters
        ----------
        X : long table
            The rows of all tasks.
        y, groups : ignored
            Present for scikit-learn.

        Yields
        ------
        train, test : ndarray
            Positions of rows.
        """
        if is_task_list(X):
            raise TypeError(
                "CalendarSplit splits the rows of a long table, got a list of tasks. Stack them, "
                "with a column of task ids."
            )
        table = as_table(X)
        if (position := find_time(table, self.time, ())) is None:
            raise ValueError("time must be the name or position of a column of X, got None.")
        reading = Survey.of(get_column(table, position)).time_reading(column_label(table, position))
        time = read_time(table, position, by_row_number, reading)[0]
        times, step = np.unique(time, return_inverse=True)
        test_size = self.test_size or max(len(times) // (self.n_splits + 1), 1)
        if len(times) < (needed := self.n_splits * test_size + self.gap + 1):
            raise ValueError(
                f"{self!r} needs at least {needed} distinct times, got {len(times)}. Lower "
                "n_splits, test_size or gap."
            )
        periods = TimeSeriesSplit(self.n_splits, test_size=test_size, gap=self.gap)
        for train, test in periods.split(times):
            yield np.flatnonzero(np.isin(step, train)), np.flatnonzero(np.isin(step, test))
