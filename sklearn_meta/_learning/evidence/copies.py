"""Merge duplicated rows, which would otherwise look like evidence of zero noise.

Non-linear features can fit a task's distinct rows exactly. If each row is repeated with the same
target, as under a weight of 2, the likelihood is highest with no noise at all.
"""

import numpy as np

from sklearn_meta._data.hashes import example_hashes, mix, row_hashes
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.typing import Array

# Rows with equal features are copies if more than this share of them also have equal targets.
_EQUAL_TARGETS = 0.8
# Nothing is merged if two random targets are equal this often, as two-valued ones always are.
_BY_CHANCE = 0.5


def distinct_rows(tasks: Tasks) -> tuple[Array, Array | None]:
    """Return the positions of the rows to learn from, and any weights, whose mean is then one."""
    rows, weights, task = np.arange(len(tasks.y)), tasks.weights, mix(tasks.task_of_row)
    _, first, place = np.unique(example_hashes(tasks) + task, True, True)
    if len(first) < len(rows):
        n_repeats = len(rows) - len(np.unique(row_hashes(tasks.X) + task))
        shares = np.unique(tasks.y, return_counts=True)[1] / len(rows)
        if len(rows) - len(first) > _EQUAL_TARGETS * n_repeats and shares @ shares < _BY_CHANCE:
            rows, weights = np.sort(first), np.bincount(place, tasks.counts)[np.argsort(first)]
    return rows, None if weights is None else weights / weights.mean()
