"""Ridge slopes that all tasks share, fitted without each fold."""

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.centring import Centred
from sklearn_meta._utils.typing import Array

# Ridge penalties for each unit of the rows' total weight.
_PENALTIES = np.logspace(-6, 3, 37)


def _least_error(by_fold: list[Array], masks: Array, total: float) -> tuple[Array, float]:
    """Regress the last column of each fold's rows on the others, without that fold's mask.

    Return the slopes at the penalty of least out-of-fold error, and that error.
    """
    paths, errors = [], np.zeros(len(_PENALTIES))
    for rows, held in zip(by_fold, masks, strict=True):
        kept, left = rows[~held], rows[held]
        gram = kept.T @ kept
        values, vectors = np.linalg.eigh(gram[:-1, :-1])
        paths.append(
            vectors * (gram[-1, :-1] @ vectors) @ (1 / np.add.outer(values, total * _PENALTIES))
        )
        contrasts = np.vstack([paths[-1], -np.ones(len(errors))])
        errors += np.sum(contrasts * (left.T @ left @ contrasts), axis=0)
    return np.array(paths)[..., errors.argmin()], errors.min()


def slopes_by_fold(tasks: Tasks, masks: Array) -> Array:
    """Return the within-task slopes of a few dense columns, without each mask's rows."""
    rows = tasks.weigh(tasks.within(np.column_stack([tasks.X, tasks.y])), 0.5)
    return _least_error([rows] * len(masks), masks, tasks.totals.sum())[0]


def wide_slopes_by_fold(
    centred: Centred, scales: Array, masks: Array, n_steps: int
) -> tuple[Array, float]:
    """Return slopes on any number of columns without each mask's rows, and their error there.

    The penalty applies to the columns times ``scales``. Each fold's slopes are sought in the
    Krylov subspace of ``n_steps`` conjugate gradients, which is the same for every penalty.
    """
    y, n_folds = centred.y, len(masks)
    directions, values = np.zeros((n_folds, n_steps, len(scales))), [np.tile(y, (n_folds, 1))]
    for step in range(n_steps):
        new, earlier = centred.products((values[-1] * ~masks).T).T * scales, directions[:, :step]
        size = np.linalg.norm(new, axis=1, keepdims=True)
        for _ in range(2):  # Once leaves rounding errors that grow from step to step.
            new -= ((earlier @ new[..., None]).mT @ earlier)[:, 0]
        left = np.linalg.norm(new, axis=1, keepdims=True)
        np.divide(new, left, out=directions[:, step], where=left > 1e-8 * size)
        values.append(centred.times((directions[:, step] * scales).T).T)
    by_fold = list(np.stack([*values[1:], values[0]], axis=-1))
    slopes, error = _least_error(by_fold, masks, centred.tasks.totals.sum())
    return (slopes[:, None] @ directions)[:, 0] * scales, error
