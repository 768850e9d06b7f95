"""Keep the copies of a row on one side of every split into labelled and predicted rows."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sklearn_meta._data.hashes import as_numbers, mix, odd_multipliers
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.typing import Array, Table

# Rows are copies if this share of the feature vectors that a task repeats have only one target.
_ONE_TARGET = 0.8
# Equal rows are due to chance if they are this common between tasks, relative to within them.
_BY_CHANCE = 0.1


def _exact_hashes(X: Table) -> Array:
    """Hash rows in double precision. In single, values with a large offset would look equal."""
    X = as_numbers(X)
    cells = X.data if sparse.issparse(X) else X
    bits = np.where(cells == 0, np.uint64(0), mix(cells.view(np.uint64)))
    rows = sparse.csr_array((bits, X.indices, X.indptr), X.shape) if sparse.issparse(X) else bits
    return rows @ odd_multipliers(X.shape[1])


def _n_pairs(keys: Array) -> float:
    """Count the ordered pairs of rows that have the same key."""
    counts = np.unique(keys, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1))


def without_copies(tasks: Tasks) -> Tasks:
    """Replace plain copies of a row by one row with their total weight.

    Rows that are equal by chance, as with few levels and few ratings, are independent and stay.
    """
    target, task = mix(np.unique(tasks.y, return_inverse=True)[1]), mix(tasks.task_of_row)
    cells = mix((features := _exact_hashes(tasks.X)) + task)
    _, first, place = np.unique(cells + target, True, True)
    if len(first) == len(place):
        return tasks
    _, cell, n_rows = np.unique(cells, False, True, True)
    has_one_target = np.bincount(cell[first]) == 1
    n_equal, n_within = _n_pairs(place), _n_pairs(task)
    n_between = max(len(place) * (len(place) - 1) - n_within, 1)
    chance = (_n_pairs(mix(features) + target) - n_equal) / n_between
    if has_one_target[n_rows > 1].mean() <= _ONE_TARGET or chance > _BY_CHANCE * n_equal / n_within:
        return tasks
    weights = np.bincount(place, tasks.counts)[np.argsort(first)]
    return replace(tasks.select(np.sort(first)), weights=weights)
