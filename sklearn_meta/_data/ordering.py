"""Orders and samples of rows that do not depend on the order, form or units of the input."""

import zlib

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.hashes import as_numbers, content_of, mix, odd_multipliers, repeat_numbers
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.typing import Array, Matrix


def project(X: Matrix, center: Array, inverse_scale: Array, seed: int = 0) -> Array:
    """Project standardised rows on a fixed direction; equal rows get exactly equal values."""
    direction = inverse_scale * (odd_multipliers(X.shape[1], seed) / 2.0**64 + 0.5)
    if sparse.issparse(X):
        return X @ direction - center @ direction
    # A matrix product may round a row differently depending on its position in X.
    terms = np.subtract(X, center, order="C")
    terms *= direction
    return terms.sum(axis=1)


def sampling_keys(X: Matrix, center: Array, inverse_scale: Array, seed: int) -> Array:
    """Give each row a pseudo-random number that a change of units barely moves."""
    phase = float(odd_multipliers(1, seed + 1)[0]) / 2.0**64
    return np.abs((997 * project(X, center, inverse_scale, seed) + phase) % 1 - 0.5)


def opaque_keys(rows: Array, seed: int) -> Array:
    """Return a pseudo-random key for each row of objects or of integer identifiers."""
    if rows.dtype == object:
        sums = [zlib.crc32(content_of(cell).encode()) for cell in rows.flat]
        rows = np.reshape(sums, rows.shape)
    return mix(mix(rows.astype(np.int64)) @ odd_multipliers(rows.shape[1], seed))


def _apart(keys: Array) -> Array:
    """Rehash repeated keys, so that duplicates scatter and any sorted prefix is a random sample."""
    repeats = repeat_numbers(keys)
    return np.where(repeats > 0, mix(keys + repeats), keys)


def canonical_order(tasks: Tasks, scatters_equals: bool = False) -> tuple[Array, Array]:
    """Return a pseudo-random order of the tasks, and one of all rows that follows it.

    Both depend on ranks alone, so not on the order, form or units of the input. Duplicate tasks,
    and duplicate rows of a task, are adjacent unless ``scatters_equals`` is true.
    """
    X = as_numbers(tasks.X, days=True)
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

    apart = _apart if scatters_equals else np.asarray
    task_keys = apart(np.add.reduceat(mix(ranks), tasks.offsets[:-1]))
    task_order = np.argsort(task_keys, kind="stable")
    task = tasks.task_of_row
    row_keys = apart(mix(mix(ranks) ^ task_keys[task]))
    return task_order, np.lexsort((row_keys, np.argsort(task_order)[task]))


def in_canonical_order(tasks: Tasks) -> tuple[Tasks, Array]:
    """Return the tasks and their rows in canonical order, and the order of the tasks."""
    task_order, rows = canonical_order(tasks, scatters_equals=True)
    return tasks.regroup(rows, tasks.sizes[task_order], tasks.names[task_order]), task_order
