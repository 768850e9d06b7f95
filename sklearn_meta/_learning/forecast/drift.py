"""Measure what all tasks do together, and how far a task strays where the calendar has a gap."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.forecast.episodes import Episodes
from sklearn_meta._linalg.blend import non_negative_solution, variance_parts
from sklearn_meta._model.forecast.correction import Correction
from sklearn_meta._model.forecast.drift import Drift, Gaps
from sklearn_meta._model.forecast.series import SeriesTerms
from sklearn_meta._utils.typing import Array

# A stretch without rows is a gap from this many steps.
_LEAST_GAP = 3.5
_N_PAIRS = 20_000
# The next stretch of time may be unlike the last few. As with Student's t, the tasks' own variances
# and the common ones grow by these shares, divided by the number of stretches.
_DOUBT = (1.0, 4.0)


def common_drift(tasks: Tasks, episodes: Episodes, errors: Array, terms: SeriesTerms) -> Drift:
    """Return the covariance of different tasks' errors, from the same origin at the same knot.

    Pairs of tasks count by their sizes, as they do in a total. Errors are in their volatilities.
    """
    assert tasks.time is not None
    time, origins = tasks.time[episodes.rows], episodes.origins
    cases = np.column_stack([origins, terms.places(time)[0], tasks.task_of_row[episodes.rows]])
    cases, first = np.unique(cases, axis=0, return_index=True)
    group = np.unique(cases[:, :2], axis=0, return_inverse=True)[1].ravel()
    weights = (episodes.sizes * episodes.outlook.volatility)[first]
    weights = np.minimum(weights, np.quantile(weights, 0.9))

    def over_pairs(values: Array) -> Array:
        return np.bincount(group, values) ** 2 - np.bincount(group, values**2)

    lags = np.bincount(group, (time - origins)[first] / terms.unit) / np.bincount(group)
    products, totals = over_pairs(weights * errors[first]), over_pairs(weights)
    # Later errors are larger, and would otherwise decide the fit alone.
    parts = Drift.parts(lags)
    weighted = parts.T / (lags + lags.mean()) ** 2
    gram = (weighted * totals) @ parts
    return Drift(*non_negative_solution(gram, weighted @ products).tolist())


def with_doubt(
    beyond: Correction, common: Drift, origins: Array, lags: Array
) -> tuple[Correction, Drift]:
    """Widen variances for the few separate stretches of time that backtests measured them on."""
    n_stretches = 1 + np.ptp(origins) / np.quantile(lags, 0.9)
    own, shared = (1 + each / float(n_stretches) for each in _DOUBT)
    common = Drift(shared * common.walk, shared * common.slope, shared * common.shock)
    return replace(beyond, variances=own * beyond.variances), common


def find_gaps(
    tasks: Tasks, times: Array, residuals: Array, terms: SeriesTerms, rng: np.random.Generator
) -> Gaps | None:
    """Find the gaps among ``times``, and how much a task's residuals change over such lags."""
    assert tasks.time is not None
    times = np.unique(times)
    if not len(starts := np.flatnonzero(np.diff(times) > _LEAST_GAP * terms.step)):
        return None
    early = (len(residuals) * rng.random(_N_PAIRS)).astype(np.intp)
    longest, end = (
        float(np.diff(times).max() / terms.step),
        tasks.offsets[tasks.task_of_row[early] + 1],
    )
    late: Array = np.minimum(early + np.power(longest, rng.random(_N_PAIRS)).astype(int), end - 1)
    lags = (tasks.time[late] - tasks.time[early]) / terms.unit
    parts, changes = Drift.parts(lags[lags > 0]), (residuals[late] - residuals[early])[lags > 0]
    # What changes from one row to the next is noise, which the posterior has already.
    walk, slope, _ = variance_parts(parts, changes, np.ones(len(changes))).tolist()
    return Gaps(np.column_stack([times[starts], times[starts + 1]]).ravel(), Drift(walk, slope))
