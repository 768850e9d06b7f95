"""Keep the copies of a row on one side of every split into labelled and predicted rows."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.hashes import example_hashes, mix, row_hashes
from sklearn_meta._data.tasks import Tasks

# Rows are copies if this share of the feature vectors that a task repeats have only one target.
_ONE_TARGET = 0.8
# Nothing is merged if two random targets are equal this often, as two-valued ones always are.
_BY_CHANCE = 0.5


def without_copies(tasks: Tasks) -> Tasks:
    """Replace plain copies of a row by one row with their total weight.

    Rows that are equal by chance, as with few levels and few ratings, are independent and stay.
    """
    task = mix(tasks.task_of_row)
    _, first, place = np.unique(example_hashes(tasks) + task, True, True)
    if len(first) == len(place):
        return tasks
    _, cell, n_rows = np.unique(row_hashes(tasks.X) + task, False, True, True)
    has_one_target = np.bincount(cell[first]) == 1
    shares = np.unique(tasks.y, return_counts=True)[1] / len(place)
    if has_one_target[n_rows > 1].mean() <= _ONE_TARGET or shares @ shares >= _BY_CHANCE:
        return tasks
    weights = np.bincount(place, tasks.counts)[np.argsort(first)]
    return replace(tasks.select(np.sort(first)), weights=weights)
