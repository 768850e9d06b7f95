"""Inputs that only a user's kernel can read: objects, and row numbers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array, Locate, Matrix, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

_NULL_TYPES = ("NoneType", "NAType", "NaTType")


class OpaqueEncoder(Encoder, tag="opaque_encoder"):
    """Passes on the cells of all columns but the ``time``, or those of a transformer's output."""

    time: int | None = None
    holds_objects: bool = False
    is_opaque = True

    def owners(self, n_columns: int) -> Array:
        """Return the columns that are passed on."""
        return np.delete(np.arange(n_columns), [] if self.time is None else self.time)

    def output_names(self, names: Sequence[str]) -> list[str]:
        """Return the names of the columns that are passed on."""
        if self.transformer is not None:
            return super().output_names(names)
        return [names[j] for j in self.owners(len(names))]

    def table(self, X: Table) -> Table:
        """Return what the kernel is to read."""
        if self.transformer is not None:
            return super().table(X)
        return tables.drop_columns(X, [] if self.time is None else [self.time])

    def __call__(self, X: Table, locate: Locate, folds: Array | None = None) -> Matrix:
        """Return new rows of objects, or of numbers."""
        X = self.table(X)
        if self.holds_objects:
            rows = _cells(X)
        else:
            # Row numbers are identifiers, so they may have a categorical dtype.
            is_coded = tables.untyped_columns(X) and not tables.holds_objects(X)
            rows = np.array(tables.to_dense(Encoder().read(_cells(X) if is_coded else X, locate)))
        is_missing = _is_missing(rows) if self.holds_objects else np.isnan(rows)
        if is_missing.any():
            row, column = np.argwhere(is_missing)[0]
            raise ValueError(
                f"The kernel reads {tables.column_label(X, column)} as it is, but it is missing in "
                f"{locate(row)}. Fill it in, or remove the row."
            )
        return rows


def _cells(X: Table) -> Array:
    rows = np.empty(X.shape, dtype=object)
    for j in range(X.shape[1]):
        rows[:, j] = tables.to_objects(tables.get_column(X, j))
    return rows


def _is_missing(rows: Array) -> Array:
    # The usual NaN test, cell != cell, does not work on arrays and graphs.
    found = (
        type(cell).__name__ in _NULL_TYPES or (isinstance(cell, float) and cell != cell)
        for cell in rows.flat
    )
    return np.fromiter(found, bool).reshape(rows.shape)


def _look(encoder: OpaqueEncoder, tasks: Tasks) -> Any:
    X = encoder.table(tasks.X)
    return (int(tables.holds_objects(X)), X.shape[1], 1)


def opaque_encoder(
    shards: Shards, transformer: Any, time: int | None, takes_objects: bool
) -> OpaqueEncoder | None:
    """Return the encoder for row numbers or objects; ``None`` if the "objects" are all numbers."""
    encoder = OpaqueEncoder(transformer=transformer, time=time if transformer is None else None)
    if not takes_objects:
        return encoder
    (n_with_objects, widths, n_shards) = shards.sum(partial(_look, encoder), "find objects")
    if n_with_objects and widths > n_shards:
        warn(
            f"The kernel takes objects, but there are {widths // n_shards} columns of them, so it "
            "gets each row as an array of cells. Drop the columns that it does not read, or put "
            "all that it needs in one column of a data frame, as tuples.",
            DataWarning,
        )
    return replace(encoder, holds_objects=True) if n_with_objects else None
