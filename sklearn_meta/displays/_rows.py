"""Rows that differ in one column alone, along which a function can be drawn as a line."""

from collections.abc import Callable

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly

# Limits on the columns tried, the candidate rows to fix other columns at, and the rows evaluated.
_COLUMNS, _CANDIDATES, _ROWS = 100, 16, 200


def feature_values(X: Table, feature: str | int) -> tuple[Array, str]:
    """Return one column of a table, and its name. A missing number or date is not drawn."""
    X = tables.as_table(X)
    position, names = tables.find_column(X, feature, "feature"), tables.column_names(X)
    column = tables.get_column(X, position)
    is_missing = tables.missing_cells(column)
    present = tables.read_labels(tables.to_values(column)[~is_missing], "feature value")
    gap = np.array({"U": "(missing)", "M": "NaT", "m": "NaT"}.get(present.dtype.kind, np.nan))
    gap = gap.astype(present.dtype) if present.dtype.kind in "mM" else gap
    values = np.append(present, gap)[np.where(is_missing, -1, np.cumsum(~is_missing) - 1)]
    values = values if is_missing.any() else present
    return values, f"column {position}" if names is None else names[position]


def _evenly(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _held_at(X: Table, row: Table, position: int) -> Table:
    repeated = tables.renumbered(tables.take_rows(row, np.zeros(X.shape[0], dtype=int)))
    return tables.with_column_from(repeated, tables.renumbered(X), position)


def held(X: Table, position: int, function: Callable[[Table], Array]) -> Table:
    """Return ``X`` with all columns but ``position`` fixed at the values of one typical row.

    That row is the candidate that changes the output of ``function`` least.
    """
    some = tables.take_rows(X, _evenly(X.shape[0], _ROWS))
    rows = [tables.take_rows(X, i) for i in _evenly(X.shape[0], _CANDIDATES)[:, None]]
    with quietly():
        actual = function(some)
        changes = [np.sum((function(_held_at(some, row, position)) - actual) ** 2) for row in rows]
    return _held_at(X, rows[np.argmin(changes)], position)


def leading_column(X: Table, positions: Array, function: Callable[[Table], Array]) -> int:
    """Return the column among ``positions`` along which ``function`` varies most.

    Columns that are not text and have more than two values are preferred, as they give a curve.
    """
    X = tables.take_rows(X, _evenly(X.shape[0], _ROWS))

    def merit(position: int) -> tuple[bool, bool, float]:
        values = feature_values(X, position)[0]
        count = len(np.unique(values))
        std = float(np.std(function(_held_at(X, middle, position))))
        return count > 2 and values.dtype.kind != "U", count > 1, std

    with quietly():
        middle = tables.take_rows(X, np.argsort(function(X))[[X.shape[0] // 2]])
        return max(positions[:_COLUMNS].tolist(), key=merit, default=0)
