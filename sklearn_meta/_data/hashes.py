"""Recognise rows and tasks by their content, whatever order they come in."""

import sys
import zlib
from collections.abc import Set
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.dates import to_days
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array, Matrix, Table


def mix(values: Array) -> Array:
    """Scramble 64-bit integers with the SplitMix64 finaliser.

    Saved learners store hashes, so the result of every function that feeds a hash must stay fixed.
    """
    z = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@lru_cache(maxsize=8)
def odd_multipliers(width: int, seed: int = 0) -> Array:
    """Return a fixed pseudo-random odd number for each column."""
    return mix(np.arange(width, dtype=np.uint64) + mix(np.array([seed]))) | np.uint64(1)


def _bits(values: Array) -> Array:
    # Use single precision, so that a float32 copy has the same hash. Adding zero removes the sign
    # of -0.0, and zero has no bits set, so sparse and dense rows agree.
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    single += 0
    return single.view(np.uint32).astype(np.uint64)


@lru_cache(maxsize=64)
def _cached_names(kind: type) -> set[str]:
    members = (member for base in kind.__mro__ for member in vars(base).items())
    return {name for name, value in members if isinstance(value, cached_property)}


def content_of(cell: Any) -> str:
    """Return text that is equal for equal objects, also in another process."""
    if isinstance(cell, str):
        return cell
    kind: Any = type(cell)
    # Hash only the attributes: cached properties fill on use, and local classes cannot be pickled.
    if _cached_names(kind) or "<locals>" in kind.__qualname__:
        cell = {
            name: value for name, value in vars(cell).items() if name not in _cached_names(kind)
        }
    with suppress(PicklingError, TypeError):
        return joblib.hash(cell)
    return str(cell)


def _is_spelled_out(cell: Any) -> bool:
    """Tell whether ``str(cell)`` identifies the cell, as it does not for an array or a graph."""
    if isinstance(cell, list | tuple | dict):
        return all(map(_is_spelled_out, cell.items() if isinstance(cell, dict) else cell))
    if isinstance(cell, str | np.generic | Enum):
        return True
    package = type(cell).__module__.partition(".")[0]
    is_plain = package in sys.stdlib_module_names or (package == "pandas" and not np.ndim(cell))
    # An address, or the order of a set, changes from one process to the next.
    return is_plain and not isinstance(cell, Set) and " at 0x" not in str(cell)


def _text_of(cell: Any) -> str:
    return str(cell) if _is_spelled_out(cell) else content_of(cell)


def _stand_in(column: Table, days: bool = False) -> Array:
    if isinstance(column, np.ndarray):
        try:
            return column.astype(np.float64)
        except (TypeError, ValueError):
            column = [_text_of(value) for value in column]
    elif (kind := tables.kind_of(column)) == tables.NUMBER:
        return tables.to_floats(column)
    elif days and kind in (tables.DATE, tables.DURATION):
        return to_days(column)
    elif kind == tables.OTHER:
        column = [None if cell is None else _text_of(cell) for cell in tables.to_objects(column)]
    codes, labels = tables.factorize(column)
    return np.array([*(zlib.crc32(label.encode()) for label in labels), np.nan])[codes]


def as_numbers(X: Table, days: bool = False) -> Matrix:
    """Return any table as numbers that identify its cells: text becomes a checksum.

    Dates become checksums too, unless ``days`` is true: days are the same in every frame library.
    """
    if sparse.issparse(X):
        X = X.astype(np.float64)
        X.sum_duplicates()
        return X
    values, others = tables.typed_numbers(X)
    for j in others:
        values[:, j] = _stand_in(tables.get_column(X, j), days)
    return values


def row_hashes(X: Table) -> Array:
    """Hash each row's features."""
    X = as_numbers(X)
    multipliers = odd_multipliers(X.shape[1])
    if sparse.issparse(X):
        return sparse.csr_array((_bits(X.data), X.indices, X.indptr), X.shape) @ multipliers
    parts = chunks(len(X), X.shape[1], BATCH_CELLS)
    return np.concatenate([np.einsum("ij,j->i", _bits(X[p]), multipliers) for p in parts])


def target_hashes(y: Array) -> Array:
    """Hash each target or label."""
    return mix(_bits(_stand_in(y)))


def example_hashes(tasks: Tasks) -> Array:
    """Hash each row's features together with its target."""
    return mix(row_hashes(tasks.X) + target_hashes(tasks.y))


def fingerprints(tasks: Tasks) -> Array:
    """Return each task's sum of row hashes, which ignores row order, and its smallest row hash."""
    return fingerprints_of(example_hashes(tasks), tasks.offsets)


def fingerprints_of(examples: Array, offsets: Array) -> Array:
    """Return :func:`fingerprints` from the rows' :func:`example_hashes`."""
    starts = offsets[:-1]
    return np.column_stack(
        [np.add.reduceat(examples, starts), np.minimum.reduceat(examples, starts)]
    )


def unit_free(y: Array) -> Array:
    """Rescale targets or labels to [0, 1], to remove their units or their spelling."""
    try:
        y = np.nan_to_num(y.astype(np.float64) / 2)
    except (TypeError, ValueError):
        y = np.unique(y.astype(str), return_inverse=True)[1].astype(np.float64)
    return (y - y.min()) / (np.ptp(y) or 1)


def portable_hashes(X: Table, y: Array | None) -> Array:
    """Return a hash of each row's target and of the whole row, equal across frame libraries."""
    rows = row_hashes(as_numbers(X, days=True))
    targets = mix(rows) if y is None else target_hashes(unit_free(y))
    return np.column_stack([targets, mix(rows + targets)])


def task_hashes(tasks: Tasks) -> Array:
    """Add up each task's :func:`portable_hashes`, whatever the rows' weights."""
    return np.add.reduceat(portable_hashes(tasks.X, tasks.y), tasks.offsets[:-1])


def repeat_numbers(keys: Array) -> Array:
    """Count, for each key, the equal ones that come before it."""
    order = np.argsort(keys, kind="stable")
    repeats = np.empty(len(keys), dtype=np.uint64)
    repeats[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return repeats


def random_order(hashes: Array, seed: int) -> Array:
    """Return the positions of tasks in a pseudo-random order, given their :func:`task_hashes`.

    A guarantee assumes a random split, but all users share the default seed, and one fixed
    permutation is not random for sorted tasks. Only the targets are hashed if they distinguish all
    tasks, so that the order does not depend on the features. The salt depends on all tasks, so that
    a recurring task has no fixed position. Duplicates are numbered, so that they scatter too.
    """
    contents = hashes[:, int(len(np.unique(hashes[:, 0])) < len(hashes))]
    salt = mix(mix(contents).sum(keepdims=True) + mix(np.array([seed])))
    return np.argsort(mix(mix(contents + salt) + repeat_numbers(contents)), kind="stable")


def fold_by_content(tasks: Tasks, n_folds: int) -> Array:
    """Return each task's fold from a hash of its rows, so that it does not depend on the shard."""
    examples = mix(row_hashes(as_numbers(tasks.X, days=True)) + target_hashes(tasks.y))
    totals = np.add.reduceat(examples * np.ceil(tasks.counts).astype(np.uint64), tasks.offsets[:-1])
    return (mix(totals) % np.uint64(n_folds)).astype(np.intp)
