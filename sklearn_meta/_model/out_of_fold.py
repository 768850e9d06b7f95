"""Recognise a chorus's past tasks, and hold the out-of-fold models that exclude them.

A chorus fits its own past tasks too well, so their rows understate its errors.
"""

import numpy as np

from sklearn_meta._data.hashes import example_hashes, fingerprints_of
from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.priors import Component
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import SeenTaskWarning


def _look_up(keys: Array, owners: Array, wanted: Array) -> Array:
    return np.append(owners, -1)[find_ids(keys, wanted)]


class PastRows(Frozen, tag="past_rows"):
    """Sorted hashes of past tasks and of rows unique to one task, with the task of each."""

    whole: Array
    task_of_whole: Array
    rows: Array
    task_of_row: Array
    n_rows: Array

    @classmethod
    def of(cls, tasks: Tasks) -> "PastRows":
        """Record tasks in the model's units."""
        examples, task = example_hashes(tasks), tasks.task_of_row
        whole, first = np.unique(fingerprints_of(examples, tasks.offsets)[:, 0], return_index=True)
        rows, row, place = np.unique(examples, return_index=True, return_inverse=True)
        is_own = np.bincount(place, task != task[row][place]) == 0
        owners = task[row[is_own]].astype(np.int32)
        return cls(whole, first, rows[is_own], owners, np.bincount(owners, minlength=len(tasks)))

    def find(self, tasks: Tasks) -> Array:
        """Return the position of the past task that matches each of ``tasks``, or -1.

        Tasks match if they are equal, or share more than half the rows of the smaller one. A single
        shared row is never enough, as it may be equal by chance.
        """
        examples, n_past = example_hashes(tasks), len(self.n_rows)
        whole = fingerprints_of(examples, tasks.offsets)[:, 0]
        found = np.where(tasks.sizes > 1, _look_up(self.whole, self.task_of_whole, whole), -1)
        owners = _look_up(self.rows, self.task_of_row, examples)
        if owners.max() >= 0:
            pairs = (tasks.task_of_row * n_past + owners)[owners >= 0]
            pairs, votes = np.unique(pairs, return_counts=True)
            task, owner = np.divmod(pairs, n_past)
            wins = (votes > 1) & (2 * votes > np.minimum(tasks.sizes[task], self.n_rows[owner]))
            found[task[wins]] = owner[wins]
        return found


class OutOfFold(Frozen, tag="out_of_fold"):
    """The out-of-fold models: ``without[fold_of_task[t]]`` was learned without past task ``t``.

    Each is a basis and its components; ``without`` is empty if only the rows were recorded.
    ``errors`` holds the past rows' leave-one-out errors under them, in standard deviations.
    """

    rows: PastRows
    fold_of_task: Array
    without: tuple[tuple[Basis, tuple[Component, ...]], ...] = ()
    errors: Calibration | None = None

    @classmethod
    def of(cls, tasks: Tasks) -> "OutOfFold":
        """Record only the rows, of tasks in the model's units."""
        return cls(PastRows.of(tasks), np.zeros(len(tasks), dtype=np.intp))

    def folds(self, tasks: Tasks) -> Array:
        """Return each task's fold, or -1 if it is no past task."""
        return np.append(self.fold_of_task, -1)[self.rows.find(tasks)]


def warn_of_past_task() -> None:
    """Warn that a past task's standard deviations are too small and cannot be corrected."""
    warn(
        "The learner was fitted on these labelled rows, so their standard deviations and intervals "
        "are too narrow. TaskRegressor corrects that if it is fitted on all past tasks, "
        "and there are several.",
        SeenTaskWarning,
    )
