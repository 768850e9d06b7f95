"""Outliers as a component of the noise: the probability that each label is one.

A label is either ordinary or an outlier from a wide Cauchy distribution. It is suspect if it lies
further from its task's median than past labels did from theirs. The evidence with and without the
suspects then gives their probabilities, and a label loses that share of its weight. Every step is
continuous, so predictions change smoothly with the labels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.heavy_tail import log_cauchy
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.priors import OutlierModel, Prior
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

# The width of the outliers' distribution, in standard deviations of the past targets.
_WIDTH = 3.0
# Probabilities within this of 0 or 1 are rounded, so that ordinary tasks are solved only once, and
# a huge label leaves no trace.
_MARGIN = 0.1
# More rows than both of these are a pattern of the task, unless they lie beyond this distance.
_FEW_ROWS, _FEW_SHARE, _PATTERN = 3, 0.05, 5.0
# A sure outlier lies this many times its task's median gap away: three standard deviations.
_MEDIANS = 4.5
# About this share of ordinary tasks has a label that is half suspect.
_SUSPECT_TASKS = 0.1
# Distances within this ratio of one another are of one kind.
_ALIKE = 4
_N_NAMED = 3
LISTED = "Such labels are left out, and are listed in discounted_rows_."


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


def _changed(time: Array, gaps: Array, is_ordinary: Array) -> Array:
    """Mark the rows of the last two or more times, if all stand out alike: the task has changed."""
    is_late = time > time.max(axis=-1, keepdims=True, where=is_ordinary, initial=-np.inf)
    lasts = np.any(is_late & (time < time.max(axis=-1, keepdims=True)), axis=-1, keepdims=True)
    least = gaps.min(axis=-1, keepdims=True, where=is_late, initial=np.inf)
    return is_late & lasts & np.all(gaps * is_late < _ALIKE * least, axis=-1, keepdims=True)


def suspicion(model: OutlierModel, gaps: Array, n_rows: Array | float) -> Array:
    """Return a number that rises from 0 to 1 as labels lie further from their task's median."""
    # A long task has larger gaps by chance, and each of its rows matters less.
    by_chance = np.log(np.maximum(model.mass * n_rows / _SUSPECT_TASKS, 1))
    return np.clip(((gaps - model.start) / model.scale - by_chance + 1) / 2, 0, 1)


@dataclass(frozen=True, eq=False)
class Suspects:
    """How far each label is under suspicion, from 0 to 1, and its ``gaps`` from the task's median.

    ``log_densities`` are the labels' as outliers, with the probability of being one. Their
    probabilities cannot exceed the ``limits``, which are 1 only for labels that are plainly wrong.
    """

    shares: Array
    gaps: Array
    log_densities: Array
    limits: Array

    @classmethod
    def of(
        cls, model: OutlierModel, residuals: Array, counts: Array, factors: Any, time: Any
    ) -> "Suspects":
        """Screen residuals from the prior mean, of rows that count ``counts`` times."""
        counts = np.broadcast_to(counts, residuals.shape)
        n_rows = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        # Where the rows split evenly, the prior decides.
        middle = np.clip(0, *_quantiles(residuals, counts, 0.5 - 1e-9, 0.5 + 1e-9))
        gaps = np.abs(residuals - middle)
        wide = log_cauchy(gaps, _WIDTH) - np.log(n_rows)
        # A row of little weight or exposure, or of much noise, is discounted already.
        gaps *= np.sqrt(np.minimum(counts, 1) * (1 if factors is None else np.minimum(factors, 1)))
        few = np.clip(_FEW_ROWS / n_rows, _FEW_SHARE, 0.5)
        median, bulk = _quantiles(gaps, counts, 0.5 - 1e-9, 1 - few - 1e-9)
        stretch = np.maximum(np.clip(_PATTERN, median, bulk) / model.start, 1)
        shares = suspicion(model, gaps / stretch, n_rows)
        shares *= np.clip(gaps / (median + TINY) - 1, 0, 1)
        if time is not None:
            shares *= ~_changed(time, gaps, is_ordinary=(shares < 0.5) & (counts > 0))
        far = np.maximum(model.far, _MEDIANS * median)
        limits = 1 - _MARGIN * np.clip(4 - 4 * gaps / far, 0, 1)
        return cls(shares, gaps, wide + np.log(model.rate), limits)

    def mapped(self, function: Callable[[Array], Array]) -> "Suspects":
        """Rearrange the labels."""
        return Suspects(*map(function, vars(self).values()))

    def probabilities(self, prior: Prior, batch: Batch) -> Array:
        """Return those of being an outlier, in a batch of one draw where every task has suspects.

        The evidence weighs three cases: no outlier, the farthest suspects, and all of them.
        """
        farthest = np.max(self.gaps * (self.shares > 0), axis=-1, keepdims=True)
        gross = self.shares * np.clip(4 * self.gaps / farthest - 2.5, 0, 1)
        cases, densities = np.hstack([0 * gross, gross, self.shares]), self.log_densities
        fits = Conditioned.without(prior, batch.at(batch.index.repeat(3, axis=1)), cases)
        if fits.ordinary.is_approximate:  # A density on the link's scale, times a count's step.
            densities = densities + np.log(batch.likelihood(prior).latent_step(batch.y) + TINY)
        counts = cases * (1 if batch.weights is None else batch.weights)
        logs = fits.log_evidence() + np.sum(counts * densities, axis=-1)
        found = softmax(logs, axis=1)[:, None] @ cases
        return np.clip((found - _MARGIN) / (1 - 2 * _MARGIN), 0, self.limits)


def find_outliers(prior: Prior, batch: Batch) -> Array:
    """Return the probability that each label of a batch is an outlier; zero without a model."""
    found = np.zeros(batch.y.shape)
    if prior.outliers is None or batch.y.shape[-1] < 2:
        return found
    likelihood, factors = batch.likelihood(prior), batch.factors_without(None)
    residuals = likelihood.latent(batch.y) - batch.combination(prior.average_mean())
    counts = np.ones(1) if batch.weights is None else batch.weights
    factors = likelihood.reliabilities() * (1 if factors is None else factors)
    suspects = Suspects.of(prior.outliers, residuals, counts, factors, batch.time)
    if (some := suspects.shares.any(axis=-1)).any():
        suspects = suspects.mapped(lambda each: each[some, None])
        found[some] = suspects.probabilities(prior, batch.at(batch.index[some, None]))[:, 0]
    return found
