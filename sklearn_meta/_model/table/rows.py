"""What a table estimator holds of its tasks' labelled rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._model.chunks import ByTask, Ragged, join
from sklearn_meta._model.model import Model
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly


@dataclass(frozen=True, eq=False)
class Arrival:
    """Labelled rows that come to a table estimator, sorted by id.

    Attributes
    ----------
    tasks : Tasks
        The rows in the model's units.
    is_seen : ndarray of shape (n_tasks,)
        Marks the tasks that the learner has met.
    origins : ndarray of shape (n_rows,) or None
        The rows' positions among all that were ever given, if outliers are to be reported.
    is_flattered : ndarray of shape (n_tasks,) or bool
        Marks past tasks whose intervals are too narrow, even if the model cannot recognise them.
    folds_by_id : ndarray of shape (n_tasks,) or int
        The folds of the past tasks that have these ids, or -1.
    stages : tuple of Arrival
        The same rows for each of the model's stages.
    """

    tasks: Tasks
    is_seen: Array
    origins: Array | None
    is_flattered: Array | bool = False
    folds_by_id: Array | int = -1
    stages: tuple["Arrival", ...] = ()

    @classmethod
    def of(cls, model: Model, raw: Tasks, is_seen: Array, origins: Array | None) -> "Arrival":
        """Prepare tasks whose columns have been checked."""
        own = model.scaling.prepare_labelled(raw)
        with quietly():
            stages = tuple(cls.of(each, raw, is_seen, None) for _, each in model.stages)
        return cls(own, is_seen, None if model.prior.outliers is None else origins, stages=stages)


class LabelledRows(ByTask, tag="labelled_rows"):
    """Tasks in the model's units, and their rows' ``origins`` as in :class:`Arrival`."""

    tasks: Tasks
    origins: Ragged | None

    @classmethod
    def of(cls, tasks: Tasks, origins: Array | None) -> "LabelledRows":
        """Hold the rows."""
        return cls(tasks, None if origins is None else Ragged(tasks.offsets, (origins,)))

    def after(self, earlier: "LabelledRows", which: Array) -> "LabelledRows":
        """Put earlier rows before those of some tasks, by ascending position."""
        both, task = join([earlier, self]), np.append(which, np.arange(len(self.tasks)))
        order, sizes = np.argsort(task, kind="stable"), both.tasks.sizes
        rows = ranges(both.tasks.offsets[order], sizes[order])
        tasks = both.tasks.regroup(rows, np.bincount(task, sizes).astype(int), self.tasks.names)
        return self.of(tasks, both.origins and both.origins.arrays[0][rows])


class Facts(ByTask, tag="facts"):
    """Each task's rows counted by their weights, and the time of its latest or minus infinity.

    ``is_seen`` marks those that the learner had met. ``folds`` are those of the past tasks that
    their rows show them to be, or -1.
    """

    n_rows: Array
    last_times: Array
    is_weighted: Array
    has_several: Array
    is_seen: Array
    folds: Array

    @classmethod
    def of(cls, model: Model, tasks: Tasks, is_seen: Array, is_flattered: Any) -> "Facts":
        """Read them from the rows."""
        last = np.full(len(tasks), -np.inf)
        if tasks.time is not None:
            last = np.maximum.reduceat(tasks.time, tasks.offsets[:-1])
        folds = np.full(len(tasks), -1) if model.past is None else model.past.folds(tasks)
        # With no out-of-fold model to correct it, a past task gets fold 0, and so a warning.
        if not model.without_folds:
            folds = np.maximum(folds, (is_flattered & (tasks.sizes > 1)) - 1)
        is_weighted = np.logical_or.reduceat(tasks.counts != 1, tasks.offsets[:-1])
        marks = is_weighted, tasks.sizes > 1, is_seen
        return cls(tasks.totals.astype(float), last, *marks, folds)

    def folds_given(self, by_id: Array | int) -> Array:
        """Return each task's fold: that of its id if there is one, and else that of its rows."""
        # As in a plain regressor, one row does not make a past task.
        return np.where(self.has_several & (by_id >= 0), by_id, self.folds)
