"""Ridge slopes that all tasks share, fitted without each fold."""

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.typing import Array

# Ridge penalties for each unit of the rows' total weight.
_PENALTIES = np.logspace(-6, 3, 37)


def _path(rows: Array, held: Array, penalties: Array) -> tuple[Array, Array]:
    """Regress the last column on the others. Return each penalty's slopes and held-out error."""
    kept, left = rows[~held], rows[held]
    gram = kept.T @ kept
    values, vectors = np.linalg.eigh(gram[:-1, :-1])
    slopes = vectors @ ((gram[-1, :-1] @ vectors)[:, None] / (values[:, None] + penalties))
    contrasts = np.vstack([slopes, -np.ones(len(penalties))])
    return slopes, np.sum(contrasts * (left.T @ left @ contrasts), axis=0)


def slopes_by_fold(tasks: Tasks, masks: Array) -> Array:
    """Return within-task slopes without each mask's rows, at the least out-of-fold error."""
    rows = tasks.weigh(tasks.within(np.column_stack([tasks.X, tasks.y])), 0.5)
    penalties = _PENALTIES * tasks.totals.sum()
    slopes, errors = zip(*(_path(rows, held, penalties) for held in masks), strict=True)
    return np.array(slopes)[..., np.sum(errors, axis=0).argmin()]
