"""A Dask data frame and its targets as one table, read as they would be in memory."""

import warnings
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._utils.typing import Array

TARGET = "sklearn_meta target"
# Text with more distinct fractions than this is a measurement, whatever it was before.
_MOST_LEVELS = 20
_ONE_TABLE = "Keep the target in the table, and pass the name of its column as y."


def _were_numbers(X: Any, names: list[Any]) -> dict[Any, bool]:
    """Tell which columns held numbers as objects in pandas, if ``X`` still knows its sources."""
    sources = [node.frame for node in X.expr.walk() if type(node).__name__ == "FromPandas"]
    return {
        name: column.dtype == object and tables.kind_of(column) == tables.NUMBER
        for source in sources
        for name in names
        if name in getattr(source, "columns", ())
        for column in [source.get(name)]
    }


def _parse(text: Any) -> Any:
    return text.replace({"True": "1", "False": "0"}).astype("Float64").astype(np.float64)


def _count_fractions(text: Any) -> float:
    """Count the distinct numbers that are not whole; NaN if any cell is no number."""
    try:
        values = _parse(text)
    except ValueError:
        return np.nan
    return values[values % 1 > 0].nunique()


def _describe(frame: Any, names: list[Any]) -> list[float]:
    return [len(frame), *(_count_fractions(frame[name]) for name in names)]


def _restore_numbers(frame: Any, names: list[Any]) -> Any:
    frame = frame.copy(deep=False)
    for name in names:
        frame[name] = _parse(frame[name])
    return frame


def _pair(frame: Any, cuts: list[slice], *pieces: Any) -> Any:
    import pandas as pd

    y = pd.concat([piece.iloc[cut] for piece, cut in zip(pieces, cuts, strict=True)])
    if not frame.index.equals(y.index):
        raise ValueError(
            "Expected the rows of X and y in the same order, but their indexes differ: "
            f"{frame.index[:3].tolist()}... against {y.index[:3].tolist()}.... {_ONE_TABLE}"
        )
    return frame.assign(**{TARGET: y.array})


def _with_targets(parts: list[Any], sizes: Array, y_parts: list[Any]) -> list[Any]:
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
        paired.append(dask.delayed(_pair)(part, cuts, *(y_parts[i] for i in used)))
    return paired


def read_dask_table(X: Any, y: Any, task_position: int) -> Any:
    """Return the table with the targets as its last column, ``TARGET``.

    ``y`` is a Dask series, or ``None`` if that column is there already.
    """
    import dask
    import dask.dataframe as dd

    text = [
        name
        for j, (name, dtype) in enumerate(X.dtypes.items())
        if dtype == "string" and j != task_position and name != TARGET
    ]
    if y is None and not text:
        return X
    # Optimised apart, X and y would each repeat a shared shuffle, perhaps in another order.
    lazy = X.to_delayed(optimize_graph=y is None)
    lazy_y = [] if y is None else y.to_delayed(optimize_graph=False)
    parts, y_parts = dask.persist(lazy, lazy_y)

    # Dask turns every object column into text, numbers too.
    before = _were_numbers(X, text)
    text = [name for name in text if before.get(name, True)]
    described = np.array(dask.compute(*(dask.delayed(_describe)(part, text) for part in parts)))
    sizes = described[:, 0].astype(np.intp)
    if not sizes.any():
        raise ValueError("Expected at least one task, got a Dask DataFrame with no rows.")
    counts = zip(text, described[:, 1:].max(axis=0), strict=True)
    numeric = {name: count for name, count in counts if not np.isnan(count)}
    numbers = [name for name, count in numeric.items() if name in before or count > _MOST_LEVELS]
    if doubtful := [name for name in numeric if name not in numbers]:
        warnings.warn(
            f"The columns {doubtful} hold only numbers, but as text, which Dask makes of every "
            "object column. They are taken as categories. Convert them with astype(float), or "
            "with astype('category') if they are categories.",
            UserWarning,
            stacklevel=2,
        )

    parts = [
        dask.delayed(_restore_numbers)(part, numbers)
        for part, size in zip(parts, sizes, strict=True)
        if size
    ]
    template = _restore_numbers(dd.utils.make_meta(X), numbers)
    if y is not None:
        parts = _with_targets(parts, sizes[sizes > 0], y_parts)
        template[TARGET] = dd.utils.make_meta(y)
    return dd.from_delayed(parts, meta=template, verify_meta=False)
