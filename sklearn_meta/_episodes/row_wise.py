"""Whether a user's function treats each row on its own."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import as_numbers
from sklearn_meta._data.tables import as_table, take_rows, to_dense
from sklearn_meta._utils.typing import Array, Table

_N_PROBED = 64


def probed_rows(X: Table) -> Table:
    """Return a few rows from all over a table."""
    X = as_table(X)
    return take_rows(X, np.unique(np.linspace(0, X.shape[0] - 1, _N_PROBED).astype(np.intp)))


def agree(alone: Any, in_company: Any) -> bool:
    """Tell whether two results are equal up to rounding in single precision."""
    left, right = (to_dense(as_numbers(as_table(part))) for part in (alone, in_company))
    floor = 1e-5 * np.abs(np.nan_to_num(right)).max(initial=0)
    return left.shape == right.shape and np.allclose(left, right, 1e-4, floor, equal_nan=True)


def parts_of(n_rows: int) -> list[Array]:
    """Return several small sets of rows, as one alone could pass the row-wise test by chance."""
    rows = np.arange(n_rows)
    return [rows[:1], rows[n_rows // 2 :][:3], rows[-1:]]


def is_row_wise(transform: Callable[[Table], Any], X: Table) -> bool:
    """Tell whether some rows come out the same in small groups as all together."""
    X = probed_rows(X)
    together = as_table(transform(X))
    return all(
        agree(transform(take_rows(X, rows)), take_rows(together, rows))
        for rows in parts_of(X.shape[0])
    )
