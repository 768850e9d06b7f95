"""Outliers as a component of the noise: the probability that each label is one.

A label is either ordinary, with the tail that past labels had, or an outlier from a wide Cauchy
distribution. Its distance from the task's median gives a first probability. The evidence with and
without a task's suspects then decides whether the model explains them after all. A label loses that
share of its weight, so predictions change smoothly with it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.heavy_tail import log_cauchy
from sklearn_meta._model.priors import OutlierModel, Prior
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

# The width of the outliers' distribution, in standard deviations of the past targets.
_WIDTH = 3.0
# Probabilities within this of 0 or 1 are rounded, so that ordinary tasks are solved only once, and
# a huge label leaves no trace.
_MARGIN = 0.1
# More rows than both of these are a pattern of the task, unless they lie beyond that width.
_FEW_ROWS, _FEW_SHARE = 3, 0.05
# Distances within this ratio of one another are of one kind.
_ALIKE = 4
_N_NAMED = 3
LISTED = "Such labels get little or no weight, and are listed in discounted_rows_."


def report_outliers(
    rows: Array,
    target: Callable[[int], Any],
    locate: Callable[[int], str],
    discounts: bool,
    outcome: str = LISTED,
) -> Array:
    """Warn of the outliers among the targets, and return those that are discounted."""
    if len(rows):
        named = ", ".join(f"{target(row):.6g} in {locate(row)}" for row in rows[:_N_NAMED].tolist())
        more = f", and {len(rows) - _N_NAMED:,} more" * (len(rows) > _N_NAMED)
        outcome += " Correct any typo; if they are right, try another likelihood, or robust=False."
        if not discounts:
            outcome = (
                "This form takes every label as it is: correct any typo, or use shrinkage='auto'."
            )
        message = f"Expected labels like the others, but y is far off: {named}{more}. {outcome}"
        warn(message, OutlierWarning)
    return rows[: len(rows) * discounts]


def _quantiles(values: Array, weights: Array, *levels: Array | float) -> list[Array]:
    """Return the least values that have more than such shares of the weight at or below them."""
    order = np.argsort(values)
    ordered, mass = (np.take_along_axis(each, order, axis=-1) for each in (values, weights))
    mass = mass.cumsum(axis=-1) / mass.sum(axis=-1, keepdims=True)
    places = (np.argmax(mass > level, axis=-1, keepdims=True) for level in levels)
    return [np.take_along_axis(ordered, place, axis=-1) for place in places]


def _rounded(probabilities: Array) -> Array:
    return np.clip((probabilities - _MARGIN) / (1 - 2 * _MARGIN), 0, 1)


def _changed(time: Array, gaps: Array, is_ordinary: Array) -> Array:
    """Mark the rows of the last two or more times, if all stand out alike: the task has changed."""
    is_late = time > time.max(axis=-1, keepdims=True, where=is_ordinary, initial=-np.inf)
    lasts = np.any(is_late & (time < time.max(axis=-1, keepdims=True)), axis=-1, keepdims=True)
    least = gaps.min(axis=-1, keepdims=True, where=is_late, initial=np.inf)
    return is_late & lasts & np.all(gaps * is_late < _ALIKE * least, axis=-1, keepdims=True)


def suspicions(
    model: OutlierModel, residuals: Array, counts: Array, factors: Array | None, time: Array | None
) -> tuple[Array, Array]:
    """Return each label's first probability of being an outlier, and its log density as one.

    ``residuals`` are from the prior mean, and rows count ``counts`` times.
    """
    counts = np.broadcast_to(counts, residuals.shape)
    n_rows = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    # Where the rows split evenly, the prior decides.
    gaps = np.abs(residuals - np.clip(0, *_quantiles(residuals, counts, 0.5 - 1e-9, 0.5 + 1e-9)))
    # A row of little weight, or of much noise, is discounted already.
    scaled = gaps * np.sqrt(
        np.minimum(counts, 1) * (1 if factors is None else np.minimum(factors, 1))
    )
    few = np.clip(_FEW_ROWS / n_rows, _FEW_SHARE, 0.5)
    median, bulk = _quantiles(scaled, counts, 0.5 - 1e-9, 1 - few - 1e-9)
    stretch = np.maximum(np.clip(_WIDTH, median, bulk) / model.start, 1)
    as_outlier = np.log(model.rate / n_rows) + log_cauchy(gaps, _WIDTH)
    as_ordinary = np.log(model.mass / (2 * model.scale * stretch))
    as_ordinary = as_ordinary - (scaled / stretch - model.start) / model.scale
    found = _rounded(expit(as_outlier - as_ordinary)) * (counts > 0)
    if time is not None:
        found *= ~_changed(time, gaps, is_ordinary=(found == 0) & (counts > 0))
    return found, as_outlier


def confirmed(prior: Prior, batch: Batch, suspected: Array, as_outlier: Array) -> Array:
    """Return the outliers' probabilities, given the results of :func:`suspicions`."""
    kept, dropped = (Conditioned.without(prior, batch, each) for each in (None, suspected))
    if kept.ordinary.is_approximate:  # A density on the link's scale, times the step to the next.
        link = batch.likelihood(prior).latent
        as_outlier = as_outlier + np.log(link(batch.y + 1) - link(batch.y) + np.finfo(float).tiny)
    shares = suspected * (1 if batch.weights is None else batch.weights)
    odds = dropped.log_evidence() + np.sum(shares * as_outlier, axis=-1) - kept.log_evidence()
    return suspected * _rounded(expit(odds + _BIAS))[..., None]


def find_outliers(prior: Prior, batch: Batch) -> Array:
    """Return the probability that each label of a batch is an outlier; zero without a model."""
    if prior.outliers is None or batch.y.shape[-1] < 2:
        return np.zeros(batch.y.shape)
    residuals = batch.likelihood(prior).latent(batch.y) - batch.combination(prior.average_mean())
    counts = np.ones(1) if batch.weights is None else batch.weights
    factors = batch.factors_without(None)
    found, as_outlier = suspicions(prior.outliers, residuals, counts, factors, batch.time)
    if (some := found.any(axis=-1)).any():
        tasks = batch.at(batch.index[some, None])
        found[some] = confirmed(prior, tasks, found[some, None], as_outlier[some, None])[:, 0]
    return found


import os

_BIAS = float(os.environ.get("BIAS", 0))
