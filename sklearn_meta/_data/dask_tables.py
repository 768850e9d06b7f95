"""A Dask data frame and its targets as one table, read as they would be in memory."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._utils.typing import Array

TARGET, WEIGHT = "sklearn_meta target", "sklearn_meta weight"
NO_ROWS = "Expected at least one task, got a Dask DataFrame with no rows."
# Text with more distinct fractions than this is a measurement, whatever it was before.
_MOST_LEVELS = 20
# How Python prints them. Of a time with an offset, the clock is what counts.
_PRINTED = {
    tables.DATE: r"\d{4}-\d\d-\d\d( [\d:.+-]+)?",
    tables.DURATION: r"(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?",
}
_OFFSET = r"[-+]\d\d:\d\d$"
_ONE_TABLE = "Keep y and sample_weight in the table, and pass the names of their columns."


def _text_columns(X: Any, task_positions: tuple[int, ...]) -> list[Any]:
    return [
        name
        for j, (name, dtype) in enumerate(X.dtypes.items())
        if dtype == "string" and j not in task_positions and name not in (TARGET, WEIGHT)
    ]


def _columns_before(X: Any, names: list[Any]) -> dict[Any, Any]:
    """Return the columns as they were in pandas, if ``X`` still knows its sources."""
    sources = [node.frame for node in X.expr.walk() if type(node).__name__ == "FromPandas"]
    return {
        name: source.get(name)
        for source in sources
        for name in names
        if name in getattr(source, "columns", ())
    }


def _kinds_before(X: Any, names: list[Any]) -> dict[Any, str]:
    """Tell what they held there as objects."""
    return {
        name: tables.kind_of(column) if column.dtype == object else tables.OTHER
        for name, column in _columns_before(X, names).items()
    }


def with_exact_labels(series: Any) -> Any:
    """Restore a Dask series of whole numbers or booleans that were objects, and so became text."""
    before = _columns_before(series, [series.name] if series.dtype == "string" else [])
    dtype = before[series.name].infer_objects().dtype if before else None
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf"):
        return series
    return (series == "True" if dtype.kind == "b" else series).astype(dtype)


def with_exact_ids(X: Any, task_positions: tuple[int, ...]) -> Any:
    """Do that to the task columns."""
    for name in X.columns[list(task_positions)]:
        if (ids := with_exact_labels(column := X[name])) is not column:
            X = X.assign(**{name: ids})
    return X


def _parse(text: Any) -> Any:
    return text.replace({"True": "1", "False": "0"}).astype("Float64").astype(np.float64)


def _count_fractions(text: Any) -> float:
    """Count the distinct numbers that are not whole; NaN if any cell is no number."""
    try:
        values = _parse(text)
    except ValueError:
        return np.nan
    return values[values % 1 > 0].nunique()


def _parse_times(text: Any, kind: str) -> Any:
    import pandas as pd

    if kind == tables.DURATION:
        return pd.to_timedelta(text)
    return pd.to_datetime(text.str.replace(_OFFSET, "", regex=True), format="ISO8601")


def _describe(frame: Any, numbers: list[Any], times: dict[Any, str]) -> list[float]:
    fractions = (_count_fractions(frame[name]) for name in numbers)
    matches = (frame[name].dropna().str.fullmatch(_PRINTED[kind]) for name, kind in times.items())
    return [len(frame), *fractions, *(not each.all() for each in matches)]


def _restore(frame: Any, numbers: list[Any], times: dict[Any, str]) -> Any:
    frame = frame.copy(deep=False)
    for name in numbers:
        frame[name] = _parse(frame[name])
    for name, kind in times.items():
        frame[name] = _parse_times(frame[name], kind)
    return frame


def _restore_if_possible(frame: Any, numbers: list[Any], times: dict[Any, str]) -> Any:
    """Leave text that is no number for the encoder, whose error names the column and the cell."""
    numbers = [name for name in numbers if not np.isnan(_count_fractions(frame[name]))]
    return _restore(frame, numbers, times)


def with_known_types(X: Any, task_positions: tuple[int, ...], numeric: Collection[Any]) -> Any:
    """Lazily restore what Dask made text of: by its source, or as a model takes it for a number."""
    from dask.dataframe.utils import make_meta

    X, text = with_exact_ids(X, task_positions), _text_columns(X, task_positions)
    before = _kinds_before(X, text)
    numbers = [name for name in text if name in numeric or before.get(name) == tables.NUMBER]
    times = {name: kind for name, kind in before.items() if kind in _PRINTED}
    if not (numbers or times):
        return X
    restore = partial(_restore_if_possible, numbers=numbers, times=times)
    return X.map_partitions(restore, meta=restore(make_meta(X)), enforce_metadata=False)


def _pair(frame: Any, name: str, cuts: list[slice], *pieces: Any) -> Any:
    import pandas as pd

    y = pd.concat([piece.iloc[cut] for piece, cut in zip(pieces, cuts, strict=True)])
    if not frame.index.equals(y.index):
        raise ValueError(
            "Expected the rows of X and y in the same order, but their indexes differ: "
            f"{frame.index[:3].tolist()}... against {y.index[:3].tolist()}.... {_ONE_TABLE}"
        )
    return frame.assign(**{name: y.array})


def _with_column(parts: list[Any], sizes: Array, name: str, y_parts: list[Any]) -> list[Any]:
    """Pair rows by position. Dask's own assignment goes by the index, whose labels may repeat."""
    import dask

    starts, y_starts = offsets_of(sizes), offsets_of(dask.compute(*map(dask.delayed(len), y_parts)))
    if starts[-1] != y_starts[-1]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {starts[-1]} rows and y has "
            f"{y_starts[-1]}. {_ONE_TABLE}"
        )
    paired = []
    for part, start, stop in zip(parts, starts[:-1], starts[1:], strict=True):
        used = np.flatnonzero((y_starts[:-1] < stop) & (y_starts[1:] > start))
        cuts = [slice(max(start - y_starts[i], 0), stop - y_starts[i]) for i in used]
        paired.append(dask.delayed(_pair)(part, name, cuts, *(y_parts[i] for i in used)))
    return paired


def read_dask_table(X: Any, series: dict[str, Any], task_positions: tuple[int, ...]) -> Any:
    """Return the table with some Dask series, by name, as its last columns."""
    import dask
    import dask.dataframe as dd

    text = _text_columns(X, task_positions)
    if not series and not text:
        return X
    # Optimised apart, X and y would each repeat a shared shuffle, perhaps in another order.
    lazy = {name: each.to_delayed(optimize_graph=False) for name, each in series.items()}
    parts, pieces = dask.persist(X.to_delayed(optimize_graph=not series), lazy)

    # Dask turns every object column into text, numbers and dates too.
    before = _kinds_before(X, text)
    times = {name: kind for name, kind in before.items() if kind in _PRINTED}
    text = [name for name in text if before.get(name, tables.NUMBER) == tables.NUMBER]
    describe = dask.delayed(_describe)
    described = np.array(dask.compute(*(describe(part, text, times) for part in parts)))
    sizes = described[:, 0].astype(np.intp)
    if not sizes.any():
        raise ValueError(NO_ROWS)
    found = dict(zip([*text, *times], described[:, 1:].max(axis=0), strict=True))
    times = {name: kind for name, kind in times.items() if not found[name]}
    numeric = {name: found[name] for name in text if not np.isnan(found[name])}
    numbers = [name for name, count in numeric.items() if name in before or count > _MOST_LEVELS]

    parts = [
        dask.delayed(_restore)(part, numbers, times)
        for part, size in zip(parts, sizes, strict=True)
        if size
    ]
    template = _restore(dd.utils.make_meta(X), numbers, times)
    for name, each in series.items():
        parts = _with_column(parts, sizes[sizes > 0], name, pieces[name])
        template[name] = dd.utils.make_meta(each)
    return dd.from_delayed(parts, meta=template, verify_meta=False)
