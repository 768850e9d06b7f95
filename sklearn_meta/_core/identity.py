"""Recognise rows and tasks by their content, whatever order they come in."""

import zlib
from functools import lru_cache

import numpy as np
from scipy import sparse

from sklearn_meta._core import tables
from sklearn_meta._core.memory import BATCH_CELLS, chunks
from sklearn_meta._core.tasks import Tasks, offsets_of
from sklearn_meta._core.typing import Array, Rows, Table


def mix(values: Array) -> Array:
    """Scramble 64-bit integers with the SplitMix64 finaliser.

    Saved learners hold hashes, so no function that feeds one may change its result.
    """
    z = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@lru_cache(maxsize=8)
def _multipliers(width: int, seed: int = 0) -> Array:
    return mix(np.arange(width, dtype=np.uint64) + mix(np.array([seed]))) | np.uint64(1)


def _bits(values: Array) -> Array:
    # In single precision, so that a float32 copy is the same row. Adding zero removes the sign of
    # -0.0, and zero has no bits set, so sparse and dense rows agree.
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    single += 0
    return single.view(np.uint32).astype(np.uint64)


def _stand_in(column: Table) -> Array:
    if isinstance(column, np.ndarray):
        try:
            return column.astype(np.float64)
        except (TypeError, ValueError):
            column = [str(value) for value in column]
    elif tables.kind_of(column) == tables.NUMBER:
        return tables.to_floats(column)
    codes, labels = tables.factorize(column)
    return np.array([*(zlib.crc32(label.encode()) for label in labels), np.nan])[codes]


def as_numbers(X: Table) -> Rows:
    """Return any table as numbers that identify its cells: text becomes a checksum."""
    if sparse.issparse(X):
        X = X.astype(np.float64)
        X.sum_duplicates()
        return X
    values, others = tables.typed_numbers(X)
    for j in others:
        values[:, j] = _stand_in(tables.get_column(X, j))
    return values


def row_hashes(X: Table) -> Array:
    """Hash each row's features."""
    X = as_numbers(X)
    multipliers = _multipliers(X.shape[1])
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
    """Return two numbers for each task: a hash of its unordered rows, and that of one of them."""
    return fingerprints_of(example_hashes(tasks), tasks.offsets)


def fingerprints_of(examples: Array, offsets: Array) -> Array:
    """Return :func:`fingerprints` from the rows' :func:`example_hashes`."""
    starts = offsets[:-1]
    return np.column_stack(
        [np.add.reduceat(examples, starts), np.minimum.reduceat(examples, starts)]
    )


def project(X: Rows, center: Array, inverse_scale: Array, seed: int = 0) -> Array:
    """Project standardised rows on a fixed direction; equal rows get exactly equal values."""
    direction = inverse_scale * (_multipliers(X.shape[1], seed) / 2.0**64 + 0.5)
    if sparse.issparse(X):
        return X @ direction - center @ direction
    # A matrix product may round a row differently depending on where it stands.
    terms = np.subtract(X, center, order="C")
    terms *= direction
    return terms.sum(axis=1)


def lottery_keys(X: Rows, center: Array, inverse_scale: Array, seed: int) -> Array:
    """Give each row a pseudo-random number that a change of units barely moves."""
    phase = float(_multipliers(1, seed + 1)[0]) / 2.0**64
    return np.abs((997 * project(X, center, inverse_scale, seed) + phase) % 1 - 0.5)


def canonical_order(tasks: Tasks) -> tuple[Array, Array]:
    """Return a pseudo-random order of the tasks, and one of all rows that follows it.

    Both depend on ranks alone, so not on the order, form or units of the input.
    """
    X = as_numbers(tasks.X)
    if sparse.issparse(X):
        X.data[~np.isfinite(X.data)] = 0
        low, high = (tables.to_dense(end).ravel() for end in (X.min(axis=0), X.max(axis=0)))
    else:
        present = np.isfinite(X)
        low = X.min(axis=0, where=present, initial=np.finfo(float).max / 4)
        X = np.where(present, X, low)
        high = X.max(axis=0)
    inverse_range = np.divide(1, high - low, out=np.zeros(len(low)), where=high > low)
    position = project(X, low, inverse_range)

    # The ranks of y alone would be the same in every task, and so would the order.
    y_ranks, x_ranks = (np.unique(values, return_inverse=True)[1] for values in (tasks.y, position))
    ranks = mix(y_ranks) + x_ranks.astype(np.uint64)

    task_keys = np.add.reduceat(mix(ranks), tasks.offsets[:-1])
    task_order = np.argsort(task_keys, kind="stable")
    task = tasks.task_of_row
    row_keys = mix(mix(ranks) ^ task_keys[task])
    return task_order, np.lexsort((row_keys, np.argsort(task_order)[task]))


def in_canonical_order(tasks: Tasks) -> tuple[Tasks, Array]:
    """Return the tasks and their rows in canonical order, and the order of the tasks."""
    task_order, rows = canonical_order(tasks)
    offsets = offsets_of(tasks.sizes[task_order])
    X = tables.take_rows(tasks.X, rows)
    return Tasks(X, tasks.y[rows], offsets, tasks.names[task_order]), task_order
