"""Learn the drift on the link's scale that a forecast's mean and variance leave out.

Squared errors say little of a skewed target's tail, so the function's variance that follows from
them is often far too small. The targets' own likelihood measures what is missing.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.forecast.episodes import Episodes
from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._model.forecast.correction import Correction
from sklearn_meta._model.forecast.drift import Drift
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._model.latent import TINY
from sklearn_meta._utils.typing import Array

_MOST_ROWS, _MOST_STEPS = 2000, 12
_LARGEST_VARIANCE = 4
# The cost of a bias in the totals, in nats for each row, is this times its square.
_BIAS_COST = 5


def _moments(
    correction: Correction, episodes: Episodes, known: Array | float
) -> tuple[Array, Array]:
    """Return the variance of each row's expected target, and the rest of its own."""
    outlook, (of_posterior, of_series, walk, slope, noise) = episodes.outlook, correction.variances
    drift = of_series * outlook.variance + Drift(walk, slope).variance(outlook.horizon) + known
    variance = of_posterior * episodes.variances + outlook.volatility**2 * drift
    noise = outlook.volatility**2 * (of_series * outlook.noise + noise)
    return episodes.sizes**2 * variance + TINY, episodes.sizes**2 * noise


def with_link_drift(
    correction: Correction,
    episodes: Episodes,
    errors: Array,
    tasks: Tasks,
    scale: TargetScale,
    known: Array | float = 0.0,
) -> Correction:
    """Fit it to the episodes of ``tasks``, given their forecasts' errors in the outlook's units."""
    if not isinstance(likelihood := scale.likelihood, NonGaussian):
        return correction
    some = slice(None, None, -(-len(errors) // _MOST_ROWS))
    rows = tasks[episodes.rows[some]]
    own, room = likelihood.given(rows.inputs), episodes.rooms[some]
    mean = scale.targets(own.at_usual_size(rows.y)) + (errors * episodes.sizes)[some]
    mean = np.clip(mean, likelihood.limits[0] + room, likelihood.limits[1] - room)
    moments = (each[some] for each in _moments(correction, episodes, known))
    center, std = likelihood.approximating(mean, *moments)
    reach = correction.reach(episodes.outlook.horizon[some])

    def total(targets: Array) -> Array:
        return rows.counts @ (targets - likelihood.limits[0]) + TINY

    def loss(found: Array) -> float:
        added = found[0] + found[1] * reach
        moved, variance = center + found[2] * added, std**2 + added
        bias = np.log(total(own.mean(moved, variance**0.5)) / total(own.restored(rows.y, 0, 1)))
        # The episodes' own weights would count a series less if it went on to grow.
        score = np.average(own.log_probability(rows.y, moved, variance), weights=rows.weights)
        return float(_BIAS_COST * bias**2 - score)

    # The center may move as far as keeps the mean, or stay and keep the median.
    farthest = likelihood.recentred(np.zeros(1), np.zeros(1), np.ones(1)).item()
    bounds = (0, _LARGEST_VARIANCE), (0, _LARGEST_VARIANCE), (farthest, 0)
    limits = {"maxiter": _MOST_STEPS, "eps": 1e-5, "ftol": 1e-6}
    found = minimize(
        loss, [0.05, 0.05, farthest / 2], method="L-BFGS-B", bounds=bounds, options=limits
    )
    return replace(correction, on_link=tuple(found.x.tolist()))
