"""From a user's table to finite float64 rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.memory import MAX_NARROW
from sklearn_meta._utils.typing import Array, Rows, Table

Locate = Callable[[int], str]
Categories = tuple[tuple[str, ...] | None, ...]


def by_row_number(row: int) -> str:
    """Name a row that belongs to no particular task."""
    return f"row {row}"


@dataclass(frozen=True)
class Labels:
    """The labels met in each categorical column. These add up across shards."""

    by_column: dict[int, frozenset[str]]

    @classmethod
    def of(cls, X: Table) -> "Labels":
        """Collect the labels of a data frame."""
        columns = {j: tables.get_column(X, j) for j in tables.untyped_columns(X)}
        text = [j for j, column in columns.items() if tables.kind_of(column) == tables.CATEGORY]
        return cls({j: frozenset(tables.factorize(columns[j])[1]) for j in text})

    def __add__(self, other: "Labels") -> "Labels":
        both = {j: self.by_column.get(j, frozenset()) | new for j, new in other.by_column.items()}
        return Labels(self.by_column | both)

    def categories(self, n_columns: int) -> Categories:
        """Return each column's sorted labels, or ``None`` for a numeric one."""
        found = self.by_column
        return tuple(tuple(sorted(found[j])) if j in found else None for j in range(n_columns))


class Encoder(Part, tag="encoder"):
    """Applies the user's fitted transformer, or else one-hot encodes ``categories``."""

    categories: Categories = ()
    transformer: Any = None

    def __call__(self, X: Table, locate: Locate) -> Rows:
        """Return numeric rows, dense unless they are both sparse and wide."""
        if any(labels is not None for labels in self.categories):
            rows = self._one_hot(X, locate)
        elif self.transformer is None:
            rows = _numbers(X, locate, "X")
        else:
            output = tables.as_table(self.transformer.transform(X))
            rows = _numbers(output, locate, "The preprocessor's output")
        return rows.toarray() if sparse.issparse(rows) and rows.shape[1] <= MAX_NARROW else rows

    def _one_hot(self, X: Table, locate: Locate) -> Rows:
        if not tables.is_frame(X):
            raise ValueError(
                "Expected a data frame, as the past tasks had categorical columns, got "
                f"{type(X).__name__}. Pass a data frame with the same columns."
            )
        # Each input column fills at most one output cell in a row.
        values, others = tables.typed_numbers(X)
        values, places, width = values.copy(), np.empty(X.shape, dtype=np.intp), 0
        for j, labels in enumerate(self.categories):
            if labels is None:
                places[:, j] = width
                if j in others:
                    values[:, j] = _numeric_column(X, j, "X")
            else:
                codes, found = tables.factorize(tables.get_column(X, j))
                place_of = {label: place for place, label in enumerate(labels)}
                place = np.array([*(place_of.get(label, -1) for label in found), -1])[codes]
                values[:, j] = np.where(codes < 0, np.nan, place >= 0)
                places[:, j] = width + np.maximum(place, 0)
            width += 1 if labels is None else len(labels)
        _require_finite(values, X, locate, "X")
        starts = np.arange(0, values.size + 1, X.shape[1])
        return sparse.csr_array((values.ravel(), places.ravel(), starts), (X.shape[0], width))

    def output_names(self, names: tuple[str, ...]) -> list[str]:
        """Return the names of the encoded columns, given those of the features."""
        if self.transformer is not None:
            return list(self.transformer.get_feature_names_out())
        categories = self.categories or (None,) * len(names)
        return [
            name + suffix
            for name, labels in zip(names, categories, strict=True)
            for suffix in ([""] if labels is None else [f"_{label}" for label in labels])
        ]


def _numbers(X: Table, locate: Locate, what: str) -> Rows:
    if sparse.issparse(X):
        rows = X.astype(np.float64)
        rows.sum_duplicates()
    else:
        rows, others = tables.typed_numbers(X)
        for j in others:
            rows[:, j] = _numeric_column(X, j, what)
        rows = np.ascontiguousarray(rows)
    _require_finite(rows, X, locate, what)
    return rows


def _numeric_column(X: Table, position: int, what: str) -> Array:
    column = tables.get_column(X, position)
    if tables.kind_of(column) == tables.NUMBER if tables.is_frame(X) else X.dtype.kind not in "mM":
        with suppress(ValueError):
            return tables.to_floats(column)
    values = tables.to_values(column)
    raise ValueError(
        f"{what} must be numeric in {tables.column_label(X, position)}, got {values.dtype} values "
        f"such as {values[:1].tolist()}. Convert or drop the column, or encode "
        "it in a preprocessor. (The default one, under scaling='auto', encodes the columns that "
        "held strings or categories in the past tasks' data frames.)"
    )


def _require_finite(rows: Rows, X: Table, locate: Locate, what: str) -> None:
    if np.isfinite(rows.data if sparse.issparse(rows) else rows).all():
        return
    cells = sparse.coo_array(rows)
    first = np.isfinite(cells.data).argmin()
    raise ValueError(
        f"{what} contains NaN or infinity, in {tables.column_label(X, int(cells.col[first]))} of "
        f"{locate(int(cells.row[first]))}. Fill in the missing values, or give the learner an "
        "imputer as its preprocessor."
    )
