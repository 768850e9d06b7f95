"""Leave-one-out predictions of each task's labelled rows.

The closed form keeps the pseudo-targets, the outliers and the heavy tail's share as estimated from
all rows, and ignores the forecaster. Where that matters, the task is refitted without the row.
"""

import numpy as np

from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.heavy_tail import LEAST_SHARE, HeavyTailSolution
from sklearn_meta._model.outliers import suspicion
from sklearn_meta._model.solution import Solution
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# The margin, in log-odds, within which removing one row might give the heavy tail a share.
_ODDS = 5.0
# Tasks up to this size are always refitted if there is a heavy tail and exactness is needed.
_MOST_REFITTED = 12


def leave_one_out(
    conditioned: Conditioned, with_std: bool, is_exact: bool = False, free_intercept: bool = False
) -> Array:
    """Return the :meth:`Latent.moments` of each row given the others; there is one draw.

    With ``is_exact``, they are fully independent of the row's own target, as a guarantee needs.
    ``is_exact`` requires ``with_std``.
    """
    solution, moments = conditioned.ordinary, conditioned.left_out(free_intercept).moments(with_std)
    prior, (n_tasks, _, size) = solution.prior, solution.y.shape
    if prior.forecaster is not None or (prior.unlabelled is not None and size == 1):
        time = solution.y if size == 1 else solution.batch.time
        _refit(solution, moments, np.arange(n_tasks), time.argmax(axis=-1), keeps_outliers=True)
    if is_exact and len(tasks := np.flatnonzero(~_is_settled(solution))):
        for part in chunks(size, len(tasks) * size * prior.basis.width):
            out = np.tile(np.arange(size)[part], (len(tasks), 1))
            _refit(solution, moments, tasks, out, keeps_outliers=False)
    return moments


def _refit(
    solution: Solution, moments: Array, tasks: Array, out: Array, keeps_outliers: bool
) -> None:
    """Overwrite the moments of the rows ``out``, shaped (tasks, rows), with those of refits."""
    prior, batch, task = solution.prior, solution.batch, tasks[:, None, None]
    steps = np.arange(solution.y.shape[-1] - 1)
    others = steps + (steps >= out[..., None])
    labelled = batch.at(batch.index[task, 0, others])
    if keeps_outliers:
        dropped = None if solution.dropped is None else solution.dropped[task, 0, others]
        refit = Conditioned.without(prior, labelled, dropped)
    else:
        refit = condition(prior, labelled)
    predicted = refit.predict(
        batch.at(batch.index[task, 0, out[..., None]]), with_std := len(moments) > 1
    )
    moments[:, tasks[:, None], 0, out] = predicted.moments(with_std)[..., 0]


def _is_settled(solution: Solution) -> Array:
    """Mark the tasks whose closed-form moments equal those that refits would give."""
    prior, batch, size = solution.prior, solution.batch, solution.y.shape[-1]
    is_settled = np.ones(len(batch.y), dtype=bool)
    if solution.is_approximate or (prior.heavy_tail and size <= _MOST_REFITTED):
        return ~is_settled
    if prior.outliers is not None and prior.discounts:
        # Without one row, the median moves by at most one place.
        ordered = np.sort(batch.y - batch.combination(prior.average_mean()))[:, 0]
        gaps = ordered[:, [-1, size // 2 + 1]] - ordered[:, [(size - 1) // 2 - 1, 0]]
        is_settled &= suspicion(prior.outliers, gaps.max(axis=1), size - 1) == 0
    if prior.heavy_tail is not None and (heavy := HeavyTailSolution.of(solution, batch.y)):
        is_settled &= heavy.log_odds[:, 0] < np.log(LEAST_SHARE) - _ODDS
    return is_settled
