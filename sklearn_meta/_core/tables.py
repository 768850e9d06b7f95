"""One way to read arrays, sparse matrices, and pandas and polars data frames."""

from collections.abc import Hashable, Sequence
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._core.typing import Array, Table

NUMBER, CATEGORY, OTHER = "number", "category", "other"
_INFERRED_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_JOIN = "Join the parts of each tuple into one string, such as 'north/12'."


def is_frame(X: Any) -> bool:
    """Tell a pandas or polars data frame from an array."""
    return hasattr(X, "columns")


def _is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def is_dask(X: Any) -> bool:
    """Tell whether the data are a lazy Dask collection."""
    return hasattr(X, "__dask_graph__")


def unmasked(values: Any) -> Any:
    """Return a masked array with NaN or ``None`` for its masked cells; leave anything else."""
    if not np.ma.isMaskedArray(values):
        return values
    if not np.ma.is_masked(values):
        return np.asarray(values)
    missing: Any = np.nan if values.dtype.kind in "biuf" else None
    return np.where(values.mask, missing, values.data)


def with_small_indices(rows: Any) -> Any:
    """Return a CSR array with 32-bit indices if they fit, as compiled estimators need."""
    if not sparse.issparse(rows) or max(rows.nnz, *rows.shape) >= 2**31:
        return rows
    indices, starts = (part.astype(np.int32) for part in (rows.indices, rows.indptr))
    return sparse.csr_array((rows.data, indices, starts), rows.shape)


def as_table(X: Any) -> Table:
    """Return a data frame, a CSR array or a 2-D array, without copying where possible."""
    if is_dask(X):
        raise TypeError(
            "Expected data in memory, got a Dask collection: only MetaRidge.fit takes one. "
            "Call .compute() on the rows you need."
        )
    if hasattr(X, "collect") and not hasattr(X, "shape"):
        raise TypeError(f"Expected data in memory, got a {type(X).__name__}. Call .collect().")
    if is_frame(X):
        return X
    if not sparse.issparse(X):
        X = unmasked(X)
        table = np.asarray(X)
        # NumPy turns a list that mixes numbers and strings into all strings.
        X = np.array(X, dtype=object) if table.dtype.kind == "U" and table is not X else table
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows, got shape {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass real and imaginary parts as columns.")
    return sparse.csr_array(X) if sparse.issparse(X) else X


def column_names(X: Table) -> tuple[str, ...] | None:
    """Return the column names, if the table has them and all are strings."""
    if not is_frame(X):
        return None
    names = tuple(X.columns)
    return names if all(isinstance(name, str) for name in names) else None


def column_label(X: Table, position: int) -> str:
    """Name a column for an error message."""
    return f"column {X.columns[position]!r}" if is_frame(X) else f"column {position}"


def find_column(X: Table, key: Any, argument: str) -> int:
    """Return the position of the column that the user's ``argument`` names or numbers."""
    width, names = X.shape[1], column_names(X)
    if isinstance(key, Integral) and -width <= int(key) < width:
        position = int(key) % width
        if is_frame(X) and key in list(X.columns) and X.columns[position] != key:
            raise ValueError(
                f"{argument}={key!r} is a position, but another column of X has that label. Give "
                "the columns string names, and pass a name."
            )
        return position
    if isinstance(key, str) and names is not None and names.count(key) == 1:
        return names.index(key)
    have = f"{width} unnamed columns" if names is None else f"the columns {list(names)}"
    raise ValueError(
        f"{argument}={key!r} must be the name or position of one column of X, but X has {have}."
    )


def take_rows(X: Table, rows: Array | slice) -> Table:
    """Return rows by position; ``rows`` is never a mask."""
    if isinstance(X, np.ndarray) and X.flags.c_contiguous and not isinstance(rows, slice):
        # Three times as fast as indexing, but it would copy all of an array in another layout.
        return X.take(rows, axis=0)
    return X.iloc[rows] if _is_pandas(X) else X[rows]


def get_column(X: Table, position: int) -> Any:
    """Return one column by position, as a series or a 1-D array."""
    if sparse.issparse(X):
        return X[:, [position]].toarray().ravel()
    return X.iloc[:, position] if _is_pandas(X) else X[:, position]


def drop_column(X: Table, position: int) -> Table:
    """Return the table without one column."""
    keep = [j for j in range(X.shape[1]) if j != position]
    return X.iloc[:, keep] if _is_pandas(X) else X[:, keep]


def stack_rows(parts: Sequence[Table]) -> Table:
    """Join tables of one kind and the same columns, one below the other."""
    # Where the parts list different categories, a plain join forgets that they are categories.
    if _is_pandas(parts[0]):
        import pandas as pd

        joined = pd.concat(parts, ignore_index=True)
        for j in {j for part in parts for j, t in enumerate(part.dtypes) if t.name == "category"}:
            joined.isetitem(j, joined.iloc[:, j].astype("category"))
        return joined
    if is_frame(parts[0]):
        import polars as pl

        if len({tuple(part.dtypes) for part in parts}) > 1:
            as_text = pl.selectors.by_dtype(pl.Enum, pl.Categorical).cast(pl.String)
            parts = [part.with_columns(as_text) for part in parts]
        return pl.concat(parts, how="vertical_relaxed")
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.vstack(parts))
    return np.concatenate(parts)


def to_dense(X: Any) -> Array:
    """Return an array from an array or a sparse matrix."""
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def has_only_numbers(X: Table) -> bool:
    """Tell from the types alone that no column holds categories or anything else."""
    if _is_pandas(X):
        return all(dtype.kind in "biuf" for dtype in X.dtypes)
    if is_frame(X):
        return all(dtype.is_integer() or dtype.is_float() for dtype in X.dtypes)
    return sparse.issparse(X) or X.dtype.kind in "biuf"


def kind_of(column: Any) -> str:
    """Classify a data frame's column as ``NUMBER``, ``CATEGORY`` or ``OTHER``."""
    if _is_pandas(column):
        from pandas.api.types import infer_dtype

        inferred = infer_dtype(column, skipna=True)
        if column.dtype.kind in "biuf" or inferred in _INFERRED_NUMBERS:
            return NUMBER
        is_arrow_text = str(column.dtype).startswith(("dictionary", "string", "large_string"))
        return CATEGORY if inferred in ("string", "categorical") or is_arrow_text else OTHER
    import polars as pl

    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return NUMBER
    return CATEGORY if column.dtype in (pl.String, pl.Categorical, pl.Enum) else OTHER


def to_floats(values: Any) -> Array:
    """Return a numeric column or table as float64, with NaN for what is missing."""
    if _is_pandas(values):
        return values.to_numpy(dtype=np.float64, na_value=np.nan)
    if hasattr(values, "cast"):
        import polars as pl

        return values.cast(pl.Float64).to_numpy()
    return np.asarray(values, dtype=np.float64)


def to_values(column: Any) -> Array:
    """Return any column as an array, with ``None`` or NaN for what is missing."""
    if _is_pandas(column) and np.any(column.isna()):
        return column.astype(object).to_numpy(dtype=object, na_value=None)
    if isinstance(column, list | tuple):
        return np.array(column, dtype=object)
    values = np.asarray(unmasked(column))
    if values.dtype.kind == "T":
        missing = getattr(values.dtype, "na_object", None)
        return np.array([None if v is missing else v for v in values.flat], object).reshape(
            values.shape
        )
    return values


def is_missing(values: Array) -> Array:
    """Mark ``None``, NaN and NaT."""
    missing = values != values
    return missing | np.equal(values, np.array(None)) if values.dtype == object else missing


def factorize(column: Any) -> tuple[Array, list[str]]:
    """Return a code for each row, -1 if missing, and the label of each code."""
    if _is_pandas(column):
        codes, values = column.factorize()
    else:
        seen: dict[Any, int] = {None: -1}
        codes = np.array([seen.setdefault(value, len(seen) - 1) for value in column], dtype=int)
        values = list(seen)[1:]
    return codes, [_label(value) for value in values]


def _label(value: Any) -> str:
    # Categories 1 and 1.0 are the same; a missing value elsewhere turns one into the other.
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else str(value)


def read_labels(column: Any, name: str) -> Array:
    """Return ids or class labels as a flat array of numbers, strings or dates."""
    values = to_values(column)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"Expected one {name} for each row, got shape {values.shape}. {_JOIN}")
    types = set(map(type, values)) if values.dtype == object else set()
    if any(not issubclass(kind, Hashable) for kind in types):
        raise TypeError(
            f"Each {name} argument must be a string or a number, got the types "
            f"{sorted(kind.__name__ for kind in types)}."
        )
    if any(issubclass(kind, tuple) for kind in types):
        raise ValueError(f"Each {name} must be a string, a number or a date, got tuples. {_JOIN}")
    missing = is_missing(values)
    if missing.any():
        raise ValueError(
            f"The {name} is missing in {missing.sum()} rows, first in row {missing.argmax()}. "
            "Replace the None or NaN, or remove those rows."
        )
    if values.dtype == np.uint64 and values.max(initial=0) < 2**63:
        return values.astype(np.int64)  # The two types would otherwise meet as floats.
    if values.dtype != object:
        return values
    labels = _in_one_type(values, types, name)
    if labels.dtype == object or len(set(labels.tolist())) < len(set(values.tolist())):
        raise ValueError(
            f"Every {name} must be exact, but no NumPy type tells all of these apart, such as "
            f"{values[0]!r}. Convert them to strings."
        )
    return labels


def _in_one_type(values: Array, types: set[type], name: str) -> Array:
    if all(issubclass(kind, datetime) for kind in types):
        instants = [v.astimezone(UTC).replace(tzinfo=None) if v.tzinfo else v for v in values]
        return np.array(instants, dtype="datetime64[us]")
    if all(issubclass(kind, Real | np.bool_) for kind in types):
        return np.array(values.tolist())
    if len(types) > 1 and not all(issubclass(kind, str) for kind in types):
        raise ValueError(
            f"Every {name} must be of one type, got {sorted(kind.__name__ for kind in types)}. "
            "Convert them all to strings or all to integers."
        )
    return values.astype(str)
