"""Condition a prior on a batch of equally sized tasks, on tasks of any sizes, or on no rows."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import Tasks, pack_tasks, ranges
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.outliers import find_outliers
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.solution import ridge_means
from sklearn_meta._model.sufficient import SufficientStatistics, Sums, is_summed
from sklearn_meta._utils import memory
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array

_WITHOUT_ROWS: WeakKeyDictionary[Prior, Posterior] = WeakKeyDictionary()


def condition(prior: Prior, batch: Batch) -> Conditioned:
    """Condition on a batch of labelled rows, less any outliers that the prior leaves out."""
    return Conditioned.without(
        prior, batch, find_outliers(prior, batch) if prior.discounts else None
    )


def outliers_of(conditioned: Conditioned) -> Array:
    """Mark the sure outliers in a result of :func:`condition`, dropped or not."""
    solution = conditioned.ordinary
    if not solution.prior.discounts:
        return find_outliers(solution.prior, solution.batch) == 1
    return np.zeros(solution.y.shape, bool) if solution.dropped is None else solution.dropped == 1


def without_rows(prior: Prior) -> Posterior:
    """Return the posterior of a task that has no labelled rows."""
    if (posterior := _WITHOUT_ROWS.get(prior)) is None:
        values = np.empty((0, prior.basis.width))
        batch = Batch.of_values(Rows(values, np.empty(0)), values)
        posterior = _WITHOUT_ROWS[prior] = condition(prior, batch).posterior()
    return posterior


def memory_pieces(sizes: Array, prior: Prior) -> list[Array]:
    """Group tasks so that the basis's values at one group's rows fit in memory."""
    return pack_tasks(sizes, prior.basis.width, min(memory.SHARD_CELLS, memory.working_cells()))


def posteriors(
    prior: Prior,
    tasks: Tasks,
    with_covariance: bool,
    sums: dict[Any, Sums],
    track: Tracker = untracked,
) -> Iterator[tuple[Array, Posterior, Array]]:
    """Yield, batch by batch, the tasks' positions, their posterior and their outliers' rows.

    ``sums`` caches large tasks' sufficient statistics by task name, and is updated in place.
    """
    sizes = tasks.sizes
    is_large = is_summed(prior, sizes)
    small, large = np.flatnonzero(~is_large), np.flatnonzero(is_large).tolist()
    pieces = [small[each] for each in memory_pieces(sizes[small], prior)]
    for piece in track(pieces, "adapt to tasks", len(pieces)):
        some, place = tasks.take(piece), ranges(tasks.offsets[piece], sizes[piece])
        everything = Batch.of(prior, some)
        for members, rows in some.batches(prior.basis.width):
            batch = everything.at(rows[:, None])
            if prior.is_plain_ridge and not with_covariance:
                posterior, outliers = ridge_means(prior, batch), find_outliers(prior, batch) == 1
            else:
                conditioned = condition(prior, batch)
                posterior, outliers = (
                    conditioned.posterior(with_covariance),
                    outliers_of(conditioned),
                )
            yield piece[members], posterior, place[rows[outliers[:, 0]]]
    for task in track(large, "adapt to large tasks", len(large)):
        (start, stop), name = tasks.offsets[task : task + 2], tasks.names[task].item()
        statistics = SufficientStatistics(prior, tasks[start:stop], sums.get(name))
        sums[name], outliers = statistics.sums, start + np.flatnonzero(statistics.outliers)
        yield np.array([task]), statistics.posterior(with_covariance), outliers
