"""Tasks cut from one labelled data set."""

from typing import Any

import numpy as np

from sklearn_meta._data.sources import Episode, SharedRowsTask, read_y
from sklearn_meta._data.tables import as_table, read_labels, take_rows
from sklearn_meta._data.tasks import group_equal
from sklearn_meta._utils.checks import check_count, seed_from
from sklearn_meta._utils.typing import Array, Table


def _by_class(X: Any, y: Any, n_classes: int) -> tuple[Table, Array, list[Array]]:
    X = as_table(X)
    y = read_labels(read_y(y, X.shape[0]), "class label")
    members = group_equal(np.unique(y, return_inverse=True)[1])
    if len(members) < n_classes:
        raise ValueError(f"Expected at least {n_classes} classes in y, got {len(members)}.")
    return X, y, members


def make_one_vs_rest_tasks(
    X: Any, y: Any, *, n_negatives: int | None = None, random_state: Any = 0
) -> list[tuple[Table, Array]]:
    """Turn each class into a past task: its rows are 1, and a sample of the others 0.

    The tasks share rows, so they are not independent, and certificates refuse them. Certify on
    :func:`make_episodes` of other classes.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Labels of any one type.
    n_negatives : int, default=None
        Rows of other classes in each task, or all of them if there are fewer. ``None`` means as
        many as the class has.
    random_state : int, default=0
        The seed of that sample.

    Returns
    -------
    list of (X, y)
        One task for each class, in ascending order of label.
    """
    X, y, members = _by_class(X, y, 2)
    if n_negatives is not None:
        n_negatives = check_count(n_negatives, "n_negatives")
    random, tasks = np.random.default_rng(seed_from(random_state)), []
    for own in members:
        others = np.delete(np.arange(len(y)), own)
        negatives = random.choice(others, min(n_negatives or len(own), len(others)), replace=False)
        targets = np.repeat([1.0, 0.0], [len(own), len(negatives)])
        tasks.append(SharedRowsTask((take_rows(X, np.concatenate([own, negatives])), targets)))
    return list(tasks)


def make_episodes(
    X: Any,
    y: Any,
    *,
    n_episodes: int = 200,
    n_classes: int = 5,
    n_per_class: int = 10,
    random_state: Any = 0,
) -> list[tuple[Table, Array]]:
    """Draw classification tasks independently from a pool of labelled rows.

    A certificate from them covers further episodes from these same rows, and no other rows.

    Parameters
    ----------
    X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
        The pool's rows. To certify a learner, they must be of classes that it has not seen.
    y : array-like of shape (n_samples,)
        Labels of any one type.
    n_episodes : int, default=200
        The number of tasks.
    n_classes : int, default=5
        Classes in each, drawn uniformly.
    n_per_class : int, default=10
        Rows of each class, both to learn from and to predict.
    random_state : int, default=0
        The seed.

    Returns
    -------
    list of (X, y)
        The episodes, with the pool's own labels.
    """
    X, y, members = _by_class(X, y, check_count(n_classes, "n_classes", 2))
    smallest = min(members, key=len)
    if len(smallest) < check_count(n_per_class, "n_per_class"):
        raise ValueError(
            f"n_per_class={n_per_class} needs that many rows of every class, but class "
            f"{y[smallest[0]].item()!r} has {len(smallest)}. Lower it, or leave that class out."
        )
    random, episodes = np.random.default_rng(seed_from(random_state)), []
    for _ in range(check_count(n_episodes, "n_episodes")):
        chosen = random.choice(len(members), n_classes, replace=False)
        rows = np.concatenate(
            [random.choice(members[c], n_per_class, replace=False) for c in chosen]
        )
        episodes.append(Episode((take_rows(X, rows), y[rows])))
    return list(episodes)
