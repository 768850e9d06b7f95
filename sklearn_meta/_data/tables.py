"""One way to read arrays, sparse matrices and data frames.

Frames stay in their own library, as a user's preprocessor expects, and are read through narwhals.
"""

from collections.abc import Collection, Hashable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_meta._utils.typing import Array, Matrix, Table

NUMBER, CATEGORY, DATE, DURATION, OTHER = "numbers", "categories", "dates", "durations", "other"
_CATEGORICAL = (nw.Categorical, nw.Enum)
_JOIN = "Give each part a column of its own, and pass the list of their names as task."
_KEEP_COLUMN = (
    "If a step comes before this one, it must leave that column as it is, and keep its name: "
    "ColumnTransformer(..., remainder='passthrough').set_output(transform='pandas'). Or give that "
    "step to the learner as preprocessor=...."
)


def by_row_number(row: int) -> str:
    """Name a row that belongs to no particular task."""
    return f"row {row}"


def is_frame(X: Any) -> bool:
    """Tell a data frame from an array."""
    return hasattr(X, "columns")


def is_pandas(X: Any) -> bool:
    """Tell whether ``X`` is a pandas object, for which a fast path avoids narwhals's overhead."""
    return hasattr(type(X), "iloc") and not is_dask(X)


def wrap(data: Any) -> Any:
    """Wrap a data frame or a series in narwhals; leave anything else."""
    if isinstance(data, np.ndarray | nw.DataFrame):  # narwhals's own type check is slow.
        return data
    return nw.from_native(data, allow_series=True, pass_through=True)


def is_dask(X: Any) -> bool:
    """Tell whether the data are a lazy Dask collection."""
    return hasattr(type(X), "__dask_graph__")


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
            "Expected data in memory, got a Dask collection. Only the fit of MetaRidge and "
            "BayesianMetaRidge takes one, and a table estimator's fit and predict. Call .compute() "
            "on the rows you need."
        )
    if hasattr(type(X), "collect") and not hasattr(X, "shape"):
        raise TypeError(f"Expected data in memory, got a {type(X).__name__}. Call .collect().")
    if is_frame(X):
        return _with_unique_labels(_without_views(X))
    if not sparse.issparse(X):
        X = unmasked(X)
        try:
            table = np.asarray(X)
        except ValueError as error:
            raise ValueError(
                f"Expected rows of equal length, but NumPy says: {error} If each is one object for "
                "a kernel, pass them as one column of a data frame."
            ) from None
        # NumPy turns a list that mixes numbers and strings into all strings.
        X = np.array(X, dtype=object) if table.dtype.kind == "U" and table is not X else table
    if X.ndim == 1 and X.dtype.kind in "OUT" and holds_objects(X[:1, None]):
        X = X[:, None]  # A sequence of strings or other objects can only be one column.
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D array of rows, got shape {X.shape}. Reshape your data with "
            "X.reshape(-1, 1) for one feature or X.reshape(1, -1) for one row."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass real and imaginary parts as columns.")
    return sparse.csr_array(X) if sparse.issparse(X) else X


def _without_views(X: Table) -> Table:
    """Give an Arrow table's text the plain type, as Arrow cannot gather rows of string views."""
    if not nw.dependencies.is_pyarrow_table(X):
        return X
    import pyarrow as pa

    for j, field in enumerate(X.schema):
        if pa.types.is_string_view(field.type):
            X = X.set_column(j, field.name, X[j].cast(pa.large_string()))
        elif pa.types.is_dictionary(field.type) and pa.types.is_string_view(field.type.value_type):
            X = X.set_column(j, field.name, pa.array(X[j].to_pylist()).dictionary_encode())
    return X


def _with_unique_labels(X: Table) -> Table:
    labels = column_labels(X)
    if not all(isinstance(each, str) for each in labels):
        # Such labels are never used, but narwhals has to compare them.
        texts = set(map(str, labels))
        is_odd = len(texts) < len(labels) or texts & {"nan", "None", "<NA>", "NaT"}
        return X.set_axis(range(len(labels)), axis=1) if is_odd else X
    if len(set(labels)) == len(labels):
        return X
    repeated = sorted({name for name in labels if labels.count(name) > 1})
    raise ValueError(f"Expected unique column names, got {repeated} twice. Rename them.")


def column_labels(X: Table) -> list[Any]:
    """Return a data frame's labels, of whatever type, or else the columns' positions."""
    if not is_frame(X):
        return list(range(X.shape[1]))
    if is_pandas(X):
        return list(X.columns.to_numpy(object))
    return X.column_names if nw.dependencies.is_pyarrow_table(X) else list(X.columns)


def column_names(X: Table) -> tuple[str, ...] | None:
    """Return the column names, if the table has them and all are strings."""
    names = tuple(column_labels(X)) if is_frame(X) else None
    return names if names is None or all(isinstance(name, str) for name in names) else None


def column_label(X: Table, position: int) -> str:
    """Name a column for an error message."""
    return f"column {column_labels(X)[position]!r}"


def find_column(X: Table, key: Any, argument: str) -> int:
    """Return the position of the column that the user's ``argument`` names or numbers."""
    width, names = X.shape[1], column_names(X)
    if isinstance(key, Integral) and -width <= int(key) < width:
        position = int(key) % width
        if is_frame(X) and key in (labels := column_labels(X)) and labels[position] != key:
            raise ValueError(
                f"{argument}={key!r} is a position, but another column of X has that label. Give "
                "the columns string names, and pass a name."
            )
        return position
    if isinstance(key, str) and names is not None and names.count(key) == 1:
        return names.index(key)
    # A ColumnTransformer puts the name of its step in front.
    renamed = [j for j, name in enumerate(names or ()) if name.endswith(f"__{key}")]
    if isinstance(key, str) and len(renamed) == 1:
        return renamed[0]
    have = f"{width} unnamed columns" if names is None else f"the columns {list(names)}"
    raise ValueError(
        f"{argument}={key!r} must be the name or position of one column of X, but X has {have}."
        + f" {_KEEP_COLUMN}" * (isinstance(key, str) and argument in ("task", "time"))
    )


def find_columns(X: Table, keys: Any, argument: str) -> tuple[int, ...]:
    """Return the positions of the columns that ``keys`` gives by name or position."""
    positions = tuple(find_column(X, key, argument) for key in as_keys(keys))
    if len(set(positions)) < len(positions):
        raise ValueError(f"{argument}={keys!r} names a column twice. Name each one once.")
    return positions


def as_keys(keys: Any) -> list[Any]:
    """Return ``None``, one column key or a collection of keys as a list."""
    is_many = isinstance(keys, Collection) and not isinstance(keys, str)
    return [] if keys is None else list(keys) if is_many else [keys]


def has_positions(keys: Any) -> bool:
    """Tell whether ``keys`` gives any column by position rather than by name."""
    return not all(isinstance(key, str) for key in as_keys(keys))


def take_rows(X: Table, rows: Array | slice) -> Table:
    """Return rows by position; ``rows`` is never a mask."""
    if isinstance(X, np.ndarray) and X.flags.c_contiguous and not isinstance(rows, slice):
        # Three times as fast as indexing, but it would copy all of an array in another layout.
        return X.take(rows, axis=0)
    if not is_frame(X):
        return X[rows]
    if is_pandas(X):
        return X.iloc[rows] if isinstance(rows, slice) else X.take(rows)
    # narwhals mistakes a slice of NumPy integers for a slice of column names.
    return wrap(X)[slice(*rows.indices(len(X))) if isinstance(rows, slice) else rows].to_native()


def renumbered(X: Table) -> Table:
    """Return the table with its index reset, so that pandas does not align rows on it."""
    return nw.maybe_reset_index(wrap(X)).to_native() if is_frame(X) else X


def get_column(X: Table, position: int) -> Any:
    """Return one column by position, as a series or a 1-D array."""
    if sparse.issparse(X):
        return X[:, [position]].toarray().ravel()
    if is_pandas(X):
        return X.iloc[:, position]
    return wrap(X)[:, position].to_native() if is_frame(X) else X[:, position]


def drop_columns(X: Table, positions: Sequence[int]) -> Table:
    """Return the table without some columns."""
    if not positions:
        return X
    keep = [j for j in range(X.shape[1]) if j not in positions]
    if not keep:  # Some data frames would forget how many rows they have.
        return np.empty((X.shape[0], 0))
    if is_frame(X) and not is_pandas(X):
        return wrap(X)[:, keep].to_native()
    # A run of columns needs no copy.
    columns = slice(keep[0], keep[-1] + 1) if keep[-1] - keep[0] < len(keep) else keep
    return X.iloc[:, columns] if is_frame(X) else X[:, columns]


def with_column_from(X: Table, other: Table, position: int) -> Table:
    """Return a copy of a table, with one column taken from another of the same shape."""
    if is_frame(X):
        return wrap(X).with_columns(wrap(other)[:, position]).to_native()
    is_taken = np.arange(X.shape[1]) == position
    if sparse.issparse(X):
        return sparse.csr_array(X * ~is_taken + other * is_taken)
    return np.where(is_taken, other, X)


def with_cells(X: Table, position: int, cells: Array, zone: str | None = None) -> Table:
    """Return a copy of a dense table with one column replaced; a categorical stays categorical.

    If ``zone`` is given, the ``cells`` are dates in UTC and are converted to that time zone.
    """
    if not is_frame(X):
        X = X.copy()
        X[:, position] = cells
        return X
    old, is_text = wrap(get_column(X, position)), cells.dtype == object
    if is_pandas(X):
        new = wrap(type(old.to_native())(cells, X.index))
    else:
        values, dtype = (cells.tolist(), nw.String) if is_text else (cells, None)
        new = nw.new_series(column_labels(X)[position], values, dtype, backend=old.implementation)
    if zone is not None:
        new = new.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    if is_text and old.dtype in _CATEGORICAL:
        new = new.cast(nw.Categorical)
    if not is_pandas(X):
        return wrap(X).with_columns(new).to_native()
    X = X.copy(deep=False)
    X.isetitem(position, new.to_native().array)
    return X


def stack_rows(parts: Sequence[Table]) -> Table:
    """Join tables of one kind and the same columns, one below the other."""
    if is_frame(parts[0]):
        return _stack_frames([wrap(part) for part in parts]).to_native()
    if sparse.issparse(parts[0]):
        return sparse.csr_array(sparse.vstack(parts))
    return np.concatenate(parts)


def _stack_frames(frames: list[Any]) -> Any:
    # Reading a schema costs more than joining a small frame, so read one for each set of dtypes.
    distinct = {tuple(getattr(f.to_native(), "dtypes", [i])): f for i, f in enumerate(frames)}
    types = [
        set(each) for each in zip(*(f.schema.dtypes() for f in distinct.values()), strict=True)
    ]
    # pandas finds a common type for a column by itself; other libraries demand one.
    casts = [nw.nth(j).cast(_common(t)) for j, t in enumerate(types) if len(t) > 1]
    if casts and not frames[0].implementation.is_pandas_like():
        frames = [frame.with_columns(casts) for frame in frames]
    # Where the parts list different categories, a plain join forgets that they are categories.
    categorical = [j for j, t in enumerate(types) if any(isinstance(d, _CATEGORICAL) for d in t)]
    joined = nw.maybe_reset_index(nw.concat(frames))
    lost = [joined[:, j] for j in categorical if joined[:, j].dtype not in _CATEGORICAL]
    return joined.with_columns(each.cast(nw.Categorical) for each in lost) if lost else joined


def _common(types: set[Any]) -> Any:
    types = {dtype for dtype in types if dtype not in (nw.Unknown, nw.Boolean)} or {nw.Int64()}
    if all(dtype.is_integer() for dtype in types):
        return nw.UInt64 if nw.UInt64() in types else nw.Int64
    if all(dtype.is_temporal() for dtype in types):
        return min(types, key=str)
    return nw.Float64 if all(t.is_numeric() or t.is_temporal() for t in types) else nw.String


def to_dense(X: Any) -> Array:
    """Return an array from an array or a sparse matrix."""
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def _is_number(dtype: Any) -> bool:
    return dtype.is_numeric() or dtype == nw.Boolean


def _is_numpy_backed(X: Table) -> bool:
    """Tell whether all columns have numeric NumPy dtypes, so that none needs inspecting."""
    types = set(getattr(X, "dtypes", [None])) if is_frame(X) else {X.dtype}
    return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in types)


def untyped_columns(X: Table) -> list[int]:
    """Return the positions of the columns whose types do not say that they hold numbers."""
    if _is_numpy_backed(X):
        return []
    if is_frame(X):
        return [j for j, dtype in enumerate(wrap(X).schema.dtypes()) if not _is_number(dtype)]
    return list(range(X.shape[1]))


def plain_values(column: Any) -> Array | None:
    """Return the column as an array if it has a numeric or time NumPy dtype, else ``None``."""
    dtype = getattr(column, "dtype", None)
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biufmM"
    return np.asarray(unmasked(column)) if is_plain else None


def kind_of(column: Any) -> str:
    """Return the kind of a data frame's column. Any text in it makes it ``CATEGORY``."""
    if (values := plain_values(column)) is not None:
        return {"M": DATE, "m": DURATION}.get(values.dtype.kind, NUMBER)
    series = wrap(column)
    dtype = series.dtype
    # narwhals judges a column of objects by its first cells alone.
    if dtype in (nw.Object, nw.Unknown) or getattr(column, "dtype", None) is np.dtype(object):
        kinds = set(map(_kind_of_cell, set(map(type, series.drop_nulls().to_list())))) or {NUMBER}
        if len(kinds) == 1:
            return kinds.pop()
        return CATEGORY if CATEGORY in kinds and OTHER not in kinds else OTHER
    if _is_number(dtype):
        return NUMBER
    if dtype.is_temporal():
        return DATE if dtype in (nw.Date, nw.Datetime) else DURATION
    return CATEGORY if dtype in (nw.String, *_CATEGORICAL) else OTHER


def _kind_of_cell(kind: type) -> str:
    if issubclass(kind, timedelta | time | np.timedelta64):
        return DURATION
    if issubclass(kind, date | np.datetime64) or hasattr(kind, "to_timestamp"):
        return DATE
    if issubclass(kind, Real | Decimal | np.bool_):
        return NUMBER
    return CATEGORY if issubclass(kind, str) else OTHER


def is_declared_category(column: Any) -> bool:
    """Tell whether a column has a categorical type, rather than plain text."""
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype):
        return False
    series = wrap(column)
    return series.dtype in _CATEGORICAL if isinstance(series, nw.Series) else dtype == "category"


def is_blank(column: Any) -> bool:
    """Tell whether every cell of a data frame's column is missing."""
    if (values := plain_values(column)) is not None:
        return bool(is_missing(values).all())
    return wrap(column).null_count() == len(column)


def to_floats(column: Any) -> Array:
    """Return a numeric column as float64, with NaN for what is missing."""
    values = plain_values(column)
    return (to_values(column) if values is None else values).astype(np.float64, copy=False)


def typed_numbers(X: Table) -> tuple[Array, list[int]]:
    """Return a dense table as float64, and its :func:`untyped_columns`, which are left unfilled.

    If there are none, the result may be a view of ``X``.
    """
    if _is_numpy_backed(X):
        return X.to_numpy(np.float64) if is_pandas(X) else np.asarray(X, dtype=np.float64), []
    values, others = np.empty(X.shape), untyped_columns(frame := wrap(X))
    if typed := sorted(set(range(X.shape[1])) - set(others)):
        block = frame[:, typed].to_native() if others else X
        if not _is_numpy_backed(block):
            # In an object array, missing values can be identified reliably only column by column.
            array = wrap(block).to_numpy()
            block = to_values(block) if array.dtype == object else array
        values[:, typed] = np.asarray(block, dtype=np.float64)
    return values, others


def to_values(column: Any) -> Array:
    """Return any column as an array, with ``None`` or NaN for what is missing."""
    if isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "biu":
        return np.asarray(unmasked(column))
    data = wrap(column)
    if isinstance(data, nw.DataFrame):
        return np.column_stack([to_values(each.to_native()) for each in data.iter_columns()])
    if isinstance(data, nw.Series) and data.null_count():
        values = np.fromiter(data.to_list(), object)
        values[data.is_null().to_numpy()] = None
        return values
    if isinstance(column, list | tuple):
        return np.array(column, dtype=object)
    values = np.asarray(unmasked(column))
    if values.dtype.kind == "T":
        missing = getattr(values.dtype, "na_object", None)
        return np.array([None if v is missing else v for v in values.flat], object).reshape(
            values.shape
        )
    return values


def to_objects(column: Any) -> Array:
    """Return a column's cells as they are, even lists or arrays, with ``None`` for nulls."""
    if not isinstance(series := wrap(column), nw.Series):
        return np.asarray(column).astype(object)
    cells = np.fromiter(series.to_list(), object, len(series))
    cells[series.is_null().to_numpy()] = None
    return cells


def holds_objects(X: Table) -> bool:
    """Tell whether any cell is neither a number nor missing."""
    columns = [] if sparse.issparse(X) else (get_column(X, j) for j in untyped_columns(X))
    kinds = {type(cell) for column in columns for cell in to_objects(column)} - {type(None)}
    return any(_kind_of_cell(kind) != NUMBER for kind in kinds)


def is_missing(values: Array) -> Array:
    """Mark ``None``, NaN and NaT."""
    missing = values != values
    return missing | np.equal(values, np.array(None)) if values.dtype == object else missing


def missing_cells(column: Any) -> Array:
    """Return a mask of the missing values in a column of any type, whether nulls or NaN."""
    if (values := plain_values(column)) is not None:
        return is_missing(values)
    if not isinstance(series := wrap(column), nw.Series):
        return is_missing(to_values(column))
    nulls = series.is_null()
    return (
        nulls | series.is_nan().fill_null(True) if series.dtype.is_float() else nulls
    ).to_numpy()


def are_within(cells: Array, limit: float) -> bool:
    """Tell whether no number is larger in size than ``limit``, and none is NaN."""
    return bool(cells.max(initial=0) <= limit and cells.min(initial=0) >= -limit)


def largest_beyond(rows: Matrix, limit: float) -> tuple[int, int, float] | None:
    """Return the row, column and value of the largest finite cell, if it exceeds ``limit``."""
    if are_within(cells := rows.data if sparse.issparse(rows) else rows, limit):
        return None
    sizes = np.where(np.isfinite(cells), np.abs(cells), 0)
    if sizes.flat[place := int(sizes.argmax())] <= limit:
        return None
    if sparse.issparse(rows):
        row, column = (each[place] for each in rows.tocoo().coords)
    else:
        row, column = divmod(place, rows.shape[1])
    return int(row), int(column), float(cells.flat[place])


def factorize(column: Any) -> tuple[Array, list[str]]:
    """Return a code for each row, -1 if missing, and the label of each code."""
    if hasattr(column, "factorize"):  # Many times faster, and narwhals has no such method.
        codes, index = column.factorize()
        values = index.tolist()
    else:
        seen: dict[Any, int] = {None: -1}
        cells = column if isinstance(column, list) else wrap(column).to_list()
        codes = np.array([seen.setdefault(value, len(seen) - 1) for value in cells], dtype=int)
        values = list(seen)[1:]
    return codes, [value if type(value) is str else _label(value) for value in values]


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
        return values.astype(np.int64)  # NumPy promotes uint64 with int64 to float.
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
