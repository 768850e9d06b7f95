"""From a user's table to finite float64 rows."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.reading.numbers import parse_numbers
from sklearn_meta._persistence.parts import Part
from sklearn_meta._preprocessing.encoding.categories import TargetEncoding
from sklearn_meta._preprocessing.encoding.coding import Coding, warn_of_unseen
from sklearn_meta._preprocessing.encoding.imputer import Imputer
from sklearn_meta._preprocessing.encoding.seasons import Dates
from sklearn_meta._utils.checks import is_number_or_none
from sklearn_meta._utils.memory import MAX_NARROW
from sklearn_meta._utils.typing import Array, Locate, Matrix, Table

# Sums of the squares of larger numbers overflow.
_LARGEST = 1e150


class Encoder(Part, tag="encoder"):
    """Applies the user's fitted ``transformer``, the ``codings`` and the imputer, each if set.

    ``codings`` has ``None`` for a numeric column, and is empty if all are numeric. Without an
    ``imputer``, missing values raise. ``level_ratio`` is the variance of the task intercepts
    divided by the noise variance.
    """

    codings: tuple[Coding | None, ...] = ()
    transformer: Any = None
    imputer: Imputer | None = None
    level_ratio: float = 0.0
    # Whether the encoded rows are objects or row numbers that only the user's kernel can read.
    is_opaque = False

    @property
    def takes_numbers(self) -> bool:
        """Whether an array of finite numbers can be passed in place of a data frame."""
        return not (self.codings or self.is_opaque) and self.transformer is None

    @property
    def is_cross_fitted(self) -> bool:
        """Whether any column is target encoded, so that past tasks must be encoded out of fold."""
        return any(isinstance(each, TargetEncoding) and each.variance for each in self.codings)

    @property
    def has_uneven_noise(self) -> bool:
        """Whether target encoding or imputation makes the noise variance differ between rows."""
        return self.is_cross_fitted or (
            self.imputer is not None and self.imputer.variances is not None
        )

    @cached_property
    def starts(self) -> Array:
        """The offset of each input column among the encoded columns, then their total number."""
        return np.cumsum([0, *(1 if each is None else len(each.suffixes) for each in self.codings)])

    def owners(self, n_columns: int) -> Array:
        """Return the column of the table that each encoded column comes from."""
        owners = np.repeat(np.arange(n_columns), np.diff(self.starts) if self.codings else 1)
        return owners if self.imputer is None else np.append(owners, owners[self.imputer.marked])

    def is_target_encoded(self, width: int) -> Array:
        """Mark those of the ``width`` encoded columns that hold a category's effect."""
        marks = np.zeros(width, dtype=bool)
        for j, coding in enumerate(self.codings):
            marks[self.starts[j] : self.starts[j + 1]] = isinstance(coding, TargetEncoding)
        return marks

    def scales(self, inverse_std: Array) -> Array:
        """Return the factors that standardise the encoded columns.

        A date's seasonal features together weigh as one column, and missing-value indicators stay 0
        or 1. They would otherwise dominate the other columns in a kernel.
        """
        scales = inverse_std.copy()
        for start, coding in zip(self.starts, self.codings, strict=False):
            if isinstance(coding, Dates) and (count := len(coding.waves)):
                scales[start + 1 : start + 1 + count] /= np.sqrt(count)
        if self.imputer is not None:
            scales[len(self.imputer.center) :] = inverse_std[len(self.imputer.center) :] > 0
        return scales

    def output_names(self, names: Sequence[str]) -> list[str]:
        """Return the names of the encoded columns, given those of the features."""
        if self.transformer is not None:
            names = list(self.transformer.get_feature_names_out())
        coded = [
            name + suffix
            for name, each in zip(names, self.codings or [None] * len(names), strict=True)
            for suffix in ([""] if each is None else each.suffixes)
        ]
        return coded + [f"{names[j]}_missing" for j in self.owners(len(names))[len(coded) :]]

    def table(self, X: Table) -> Table:
        """Return the table that is to be encoded."""
        return X if self.transformer is None else tables.as_table(self.transformer.transform(X))

    def __call__(self, X: Table, locate: Locate, folds: Array | None = None) -> Matrix:
        """Return numeric rows, dense unless they are both sparse and wide."""
        rows = self._coded(X := self.table(X), folds)
        if tables.are_within(_cells(rows), _LARGEST):
            return (
                self.imputer(rows)
                if self.imputer is not None and len(self.imputer.marked)
                else rows
            )
        self._refuse(
            np.isinf if self.imputer else lambda cells: ~np.isfinite(cells), rows, X, locate
        )
        assert self.imputer is not None
        owners = self.owners(X.shape[1])
        gaps = rows.indices[np.isnan(rows.data)] if sparse.issparse(rows) else np.isnan(rows).any(0)
        if len(new := np.setdiff1d(owners[: rows.shape[1]][gaps], owners[self.imputer.marked])):
            warn_of_unseen(
                f"No past task had a missing value in {tables.column_label(X, new[0])}, but these "
                "rows do. They get a typical value, and intervals do not allow for its error. "
                "Fill them in, or fit on tasks with missing values there."
            )
        return self.imputer(rows)

    def read(self, X: Table, locate: Locate) -> Matrix:
        """Return the encoded rows before imputation."""
        rows = self._coded(X := self.table(X), None)
        self._refuse(np.isinf, rows, X, locate)
        return rows

    def extra_variance(self, X: Table, n_labelled: Array | float | None) -> Array:
        """Return how much more each row's target varies than a typical past row's, in its units.

        The extra variance comes from missing values and from rare or new levels. It is that of a
        prediction after ``n_labelled`` rows; with ``None``, only the part that is independent
        between rows.
        """
        extra = np.zeros(X.shape[0])
        X = self.table(X) if self.codings or self.has_uneven_noise else X
        kept = None if n_labelled is None else 1 / (1 + self.level_ratio * n_labelled)
        for j, coding in enumerate(self.codings):
            if coding is not None:
                extra += coding.extra_variance(tables.get_column(X, j), kept)
        if self.imputer is not None and self.imputer.variances is not None:
            owners = self.owners(X.shape[1])[self.imputer.marked]
            for j, variance in zip(owners.tolist(), self.imputer.variances, strict=True):
                extra += variance * tables.missing_cells(tables.get_column(X, j))
            extra -= self.imputer.usual_variance
        return extra

    def _coded(self, X: Table, folds: Array | None) -> Matrix:
        if not self.codings:
            rows = _numbers(X, self._subject)
        else:
            blocks = self._blocks(X, folds)
            if self.starts[-1] <= MAX_NARROW:
                return np.hstack([tables.to_dense(block) for block in blocks])
            rows = sparse.csr_array(sparse.hstack(list(map(sparse.csr_array, blocks)), "csr"))
        return rows.toarray() if sparse.issparse(rows) and rows.shape[1] <= MAX_NARROW else rows

    def _blocks(self, X: Table, folds: Array | None) -> list[Matrix]:
        if not tables.is_frame(X):
            raise ValueError(
                "Expected a data frame, as the past tasks had categories or dates, got "
                f"{type(X).__name__}. Pass a data frame with the same columns."
            )
        (values, others), blocks = tables.typed_numbers(X), []
        for j, coding in enumerate(self.codings):
            if coding is not None:
                blocks.append(coding(tables.get_column(X, j), tables.column_label(X, j), folds))
            else:
                blocks.append((_numeric(X, j, "X") if j in others else values[:, j])[:, None])
        return blocks

    @property
    def _subject(self) -> str:
        return "X" if self.transformer is None else "The preprocessor's output"

    def _refuse(self, is_bad: Any, rows: Matrix, X: Table, locate: Locate) -> None:
        if found := tables.largest_beyond(rows, _LARGEST):
            row, column, value = found
            raise ValueError(
                f"{self._subject} must hold numbers of at most {_LARGEST:g} in size, or their "
                f"squares overflow, got {value:g} in "
                f"{tables.column_label(X, self.owners(X.shape[1])[column])} of {locate(row)}. "
                "Correct it, or rescale the column."
            )
        if not is_bad(_cells(rows)).any():
            return
        cells = sparse.coo_array(rows)
        row, column = (int(each[is_bad(cells.data).argmax()]) for each in cells.coords)
        label = tables.column_label(X, self.owners(X.shape[1])[column])
        if is_bad is np.isinf:
            raise ValueError(
                f"{self._subject} contains infinity, in {label} of {locate(row)}. Replace it by a "
                "number, or by NaN if it is missing."
            )
        raise ValueError(
            f"{self._subject} contains NaN or infinity, in {label} of {locate(row)}. Fill in the "
            "missing values, or fit a learner with scaling='auto' and no preprocessor, which does."
        )


def _cells(rows: Matrix) -> Array:
    return rows.data if sparse.issparse(rows) else rows


def _numbers(X: Table, subject: str) -> Matrix:
    if sparse.issparse(X):
        rows = X.astype(np.float64)
        rows.sum_duplicates()
        return rows
    rows, others = tables.typed_numbers(X)
    for j in others:
        rows[:, j] = _numeric(X, j, subject)
    return np.ascontiguousarray(rows)


def _numeric(X: Table, position: int, subject: str) -> Array:
    column = tables.get_column(X, position)
    if tables.is_frame(X) and tables.is_blank(column):
        return np.full(len(column), np.nan)
    kind = tables.kind_of(column) if tables.is_frame(X) else None
    if kind == tables.CATEGORY:
        return parse_numbers(column, tables.column_label(X, position), subject)
    if kind == tables.NUMBER or (kind is None and X.dtype.kind not in "mM"):
        with suppress(ValueError):
            return tables.to_floats(column)
    values = tables.to_values(column)
    cell = next((each for each in values.tolist() if not is_number_or_none(each)), values[0])
    raise ValueError(
        f"{subject} must be numeric in {tables.column_label(X, position)}, got {values.dtype} "
        f"values such as {cell!r}. Convert or drop the column, or encode it in a preprocessor. "
        "(The default one, under scaling='auto', encodes the columns that held text, categories "
        "or dates in the past tasks' data frames.)"
    )
