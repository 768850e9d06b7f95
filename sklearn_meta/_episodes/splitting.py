"""Cross-validation folds of whole tasks."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from sklearn_meta._data.hashes import portable_hashes, random_order, task_hashes
from sklearn_meta._data.sources import Source, is_task_list, read_ids, read_tasks, read_y
from sklearn_meta._data.tables import as_table, drop_columns
from sklearn_meta._episodes.backtest import CalendarSplit
from sklearn_meta._utils.checks import check_count, seed_from
from sklearn_meta._utils.typing import Array, ColumnKeys


class TaskKFold(BaseCrossValidator):
    """Assign whole tasks to folds at random.

    ``GroupKFold`` by default balances folds by task size, which makes them unlike samples of
    tasks, and so unfit for a bound. Here the folds follow a hash of the seed and of each task's
    content, so the order of the tasks does not matter.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds. Their counts of tasks differ by at most one.
    task : str, int or list of them, default=None
        The name or position of a long table's task column, used when there is no ``groups``.
    shuffle : bool, default=True
        With ``False``, folds are runs of tasks in the order of their list, or of their ids.
    random_state : int, default=0
        The seed of the assignment.

    Examples
    --------
    >>> from sklearn_meta.model_selection import TaskKFold
    >>> table = [["a", 1.0], ["b", 2.0], ["a", 3.0], ["b", 4.0]]
    >>> [test.tolist() for _, test in TaskKFold(2, task=0, shuffle=False).split(table)]
    [[0, 2], [1, 3]]
    """

    __metadata_request__split = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        task: ColumnKeys | None = None,
        shuffle: bool = True,
        random_state: Any = 0,
    ):
        self.n_splits = check_count(n_splits, "n_splits", 2)
        self.task = task
        self.shuffle = shuffle
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X, y, groups : ignored
            Present for scikit-learn.

        Returns
        -------
        int
            ``n_splits``.
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training and test positions.

        Parameters
        ----------
        X : list of (X, y), or long table
            The tasks.
        y : array-like of shape (n_samples,), default=None
            A long table's targets. They are part of the content, so the folds depend on them.
        groups : array-like, default=None
            Labels that keep a table's rows, or a list's tasks, together.

        Yields
        ------
        train, test : ndarray
            Positions of tasks in a list, or of rows in a table.
        """
        if is_task_list(X) or isinstance(X, Source):
            hashes = task_hashes(read_tasks(X, task=self.task).take(labels=True))
            ids = np.arange(len(X)) if groups is None else np.asarray(groups)
        else:
            ids, columns = read_ids(X := as_table(X), groups, self.task if groups is None else None)
            y = None if y is None else read_y(y, X.shape[0])
            hashes = portable_hashes(drop_columns(X, columns), y)
        names, task = np.unique(ids, return_inverse=True)
        if len(names) < self.n_splits:
            raise ValueError(
                f"n_splits={self.n_splits} needs at least as many tasks, got {len(names)}."
            )
        places = np.arange(len(names))
        if self.shuffle:
            np.add.at(totals := np.zeros((len(names), 2), np.uint64), task, hashes)
            places = np.argsort(random_order(totals, seed_from(self.random_state)))
        fold = (places * self.n_splits // len(names))[task]
        for index in range(self.n_splits):
            yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)


def wants_groups(cv: Any) -> bool:
    """Tell whether a splitter uses ``groups``."""
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def shuffled(source: Source, seed: int) -> Array:
    """Return the tasks' positions in a random order that does not depend on the input order."""
    return random_order(task_hashes(source.take(labels=True)), seed)


def shuffled_folds(cv: Any, source: Source, seed: int) -> list[tuple[Array, Array]]:
    """Split tasks by ``cv``; an integer means a shuffled :class:`TaskKFold`."""
    cv = TaskKFold(int(cv), random_state=seed) if isinstance(cv, Integral) else cv
    return split_tasks(cv, source)


def split_tasks(cv: Any, source: Source) -> list[tuple[Array, Array]]:
    """Apply a splitter to the tasks themselves, as ``GridSearchCV`` does to a list of them."""
    if isinstance(cv, CalendarSplit):
        raise ValueError(
            "cv must split whole tasks here, but CalendarSplit splits their rows. Use TaskKFold, "
            "or backtest with cross_val_score(TaskRegressor(learner), X, y, cv=CalendarSplit(...))."
        )
    splitter, positions = check_cv(cv), np.arange(n_tasks := len(source))
    tasks = source if isinstance(splitter, TaskKFold) else positions[:, None]
    groups = positions if wants_groups(splitter) else None
    try:
        folds = list(splitter.split(tasks, None, groups))
    except ValueError as error:
        raise ValueError(f"cv={cv!r} cannot split {n_tasks} task(s): {error}") from None
    for train, test in folds:
        if not np.isin(np.r_[train, test], positions).all() or np.isin(test, train).any():
            raise ValueError(
                f"cv must give disjoint positions of tasks, from 0 to {n_tasks - 1}, but a split "
                "overlaps or goes beyond that. Split tasks, not rows."
            )
    return [(np.asarray(train), np.asarray(test)) for train, test in folds]
