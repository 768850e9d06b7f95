"""The predictor for a table of tasks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import group_equal, offsets_of, ranges
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import Chorus
from sklearn_meta._model.chunks import take
from sklearn_meta._model.conditioning import posteriors
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.predictive import expectations
from sklearn_meta._model.predictor import ENCODED_CELLS, Latents, Predictor, predict_task
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.regression import Regression, adapt_regression
from sklearn_meta._model.table.known import NO_ROWS, KnownTasks
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array


def _runs(task: Array) -> tuple[Array, Array, Array]:
    """Return the distinct tasks among sorted ones, where each starts, and how often it comes."""
    starts = np.flatnonzero(np.diff(task, prepend=-1))
    return task[starts], starts, np.diff(starts, append=len(task))


def _aligned(shapes: Array, counts: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield tasks of one shape, and the positions of the ``counts`` rows asked of each.

    Those rows are listed task by task, and repeat to fill an array of (tasks, 1, rows).
    """
    starts = offsets_of(counts)
    # Counts within a factor of two share a batch, so repeats at most double the work.
    for group in group_equal(shapes * 64 + np.log2(counts).astype(int)):
        longest = counts[group].max()
        for part in chunks(len(group), longest * width, BATCH_CELLS):
            batch = group[part, None, None]
            yield group[part], starts[batch] + np.minimum(np.arange(longest), counts[batch] - 1)


def _predict_tasks(
    prior: Prior, posterior_of: Callable[[Array], Posterior], rows: Rows, task: Array
) -> Latents:
    """Predict rows in ascending order of ``task``, given a way to get some tasks' posteriors."""
    first = posterior_of(task[:1])
    if task[0] == task[-1]:
        yield from predict_task(prior, first, rows)
        return
    width = first.means.shape[-1]
    # A covariance is far larger than a row, so fewer tasks are taken at once.
    cells_each = width * (1 if first.covariance is None else width)
    if prior.forecaster is not None:  # So are the kernels between a task's latest rows.
        cells_each += 4 * len(prior.forecaster.series.terms.window) ** 2
    for part in chunks(len(task), width):
        batch = Batch.of(prior, rows[part])
        tasks, starts, counts = _runs(task[part])
        for some in chunks(len(tasks), cells_each, ENCODED_CELLS):
            posterior, start = posterior_of(tasks[some]), starts[some.start]
            for members, index in _aligned(posterior.shapes, counts[some], width):
                alike = posterior if len(members) == len(counts[some]) else take(posterior, members)
                yield part.start + start + index, alike.predict(prior, batch.at(start + index))


@dataclass(frozen=True, eq=False)
class TablePredictor(Predictor):
    """It reads the stored posteriors, and solves from the rows what is not stored.

    Attributes
    ----------
    folds_of_ids : callable
        Gives the fold of each past task by its id, and -1 for other ids.
    fold : int
        The fold that the model never saw, or -1 for the learner's own model.
    is_stale : bool
        Whether the learner has changed since the posteriors were stored.
    """

    known: KnownTasks
    folds_of_ids: Callable[[Array], Array]
    fold: int = -1
    is_stale: bool = False

    def _solved(self, tasks: Array, with_std: bool, purpose: str) -> Iterator[Any]:
        sums = {} if self.is_stale else self.known.sums.setdefault(self.fold, {})
        return posteriors(
            self.model.prior, self.known.rows_of(tasks, purpose).tasks, with_std, sums
        )

    def latents(self, rows: Rows, task: Array, with_std: bool) -> Latents:
        """Predict rows of known tasks."""
        known, prior = self.known, self.model.prior
        stored = None if self.is_stale else known.stored
        if stored and (found := stored.find(self.fold, task, known.ids, with_std)):
            yield from _predict_tasks(prior, found[0].take, rows, found[1])
            return
        tasks, starts, counts = _runs(task)
        for some in [np.arange(len(tasks))] if known.rows is None else known.rows.pieces(tasks):
            for members, posterior, _ in self._solved(
                tasks[some], with_std, "Adapting a task anew"
            ):
                asked = ranges(starts[some[members]], sizes := counts[some[members]])
                own = np.arange(len(members)).repeat(sizes)
                for index, latent in _predict_tasks(
                    prior, partial(take, posterior), rows[asked], own
                ):
                    yield asked[index], latent

    def posterior(self, task: int) -> Posterior:
        """Solve the task again, as its stored posterior has merged the members."""
        ((_, posterior, _),) = self._solved(np.array([task]), True, "Treating a task jointly")
        return posterior

    def alone(self, task: int) -> Regression:
        """Adapt to one known task as its own regressor would, with leave-one-out expectations."""
        model, place = self.model, np.array([task])
        rows = self.known.rows_of(place, "Adapting a task on its own").tasks
        rows = rows if (rows.counts != 1).any() else replace(rows, weights=None)
        fit = adapt_regression(Chorus(model), None, None, rows, False, int(self.folds(place)[0]))
        own = expectations(model.scaling, fit.left_out, rows, lambda: fit.adapted.n_rows - 1)
        stages = [each.alone(task) for each in self.stages()]
        adapted = replace(fit.adapted, stages=tuple(each.adapted for each in stages))
        averaged = model.averaged(own, (each.left_out for each in stages))
        return Regression(
            adapted, averaged, fit.outliers[: len(fit.outliers) * model.prior.discounts]
        )

    def n_labelled(self, task: Array) -> Array:
        """Return the number of labelled rows of each row's task."""
        return self.known.fact("n_rows", task, 0)

    def last_times(self, task: Array) -> Array:
        """Return the time of the latest labelled row of each row's task."""
        return self.known.fact("last_times", task, -np.inf)

    def folds(self, task: Array) -> Array:
        """Return the fold of each row's task if the learner was fitted on it, and else -1."""
        if not len(wanted := np.unique(task[task >= 0])):
            return super().folds(task)
        found = self.known.facts.take(wanted).folds_given(self.folds_of_ids(self.known.ids[wanted]))
        return np.where(task < 0, -1, found[np.searchsorted(wanted, task)])

    def held_out(self, fold: int) -> Predictor | None:
        """Return the same tasks under the model that never saw that fold, if there is one."""
        others = self.model.without_folds
        return replace(self, model=others[fold], fold=int(fold)) if others else None

    def stages(self) -> Iterator["TablePredictor"]:
        """Yield the same tasks under each of the model's stages."""
        pairs = zip(self.model.stages, self.known.stages, strict=True)
        return (replace(self, model=m, known=k, is_stale=False) for (_, m), k in pairs)

    def distribution(self, X: Any, task: Array | None = None, *args: Any, **kwargs: Any) -> Any:
        """Refuse known tasks if only their means are stored."""
        if not self.known.gives_intervals and np.max(self._tasks(X, task)) >= 0:
            raise ValueError(
                f"Standard deviations and intervals need a task's labelled rows, but {NO_ROWS}, "
                "and kept only what predict needs. Use without_rows(spreads=True); before a fit on "
                "Dask, raise scikit-learn's working_memory."
            )
        return super().distribution(X, task, *args, **kwargs)
