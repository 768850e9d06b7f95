"""Leave-one-out predictions that owe nothing to the row left out, as a guarantee needs.

The closed form holds fixed what all rows gave: pseudo-targets, blunders, and a stranger's scale.
"""

import numpy as np

from sklearn_meta._model.guard import BLUNDER
from sklearn_meta._model.posterior import Batch
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.stranger import LEAST_SHARE
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# Margins, in spreads and in log-odds, beyond which losing one row changes none of those choices.
_SPREADS, _ODDS = 2.0, 5.0


def _is_settled(prior: Prior, support: Batch, y: Array, moments: Array) -> Array:
    """Mark the tasks on which the closed form, which gave ``moments``, is that of a refit."""
    if prior.likelihood.is_discrete or prior.guard is None or not prior.guard.discounts:
        return np.full(len(y), not prior.likelihood.is_discrete)
    is_settled = np.all(np.abs(y - moments[0]) < (BLUNDER - _SPREADS) * moments[1], axis=(1, 2))
    if (stranger := prior.guard.stranger) is not None:
        strange = stranger.condition(prior.posterior(support, y), y)
        assert strange is not None
        is_settled &= strange.log_odds[:, 0] < np.log(LEAST_SHARE) - _ODDS
    return is_settled


def left_out_moments(prior: Prior, support: Batch, y: Array) -> Array:
    """Return :meth:`Predictive.moments` of each row given the others; there is one draw."""
    moments, size = prior.condition(support, y).leave_one_out().moments(), y.shape[-1]
    tasks = np.flatnonzero(~_is_settled(prior, support, y, moments))
    for part in chunks(size * bool(len(tasks)), len(tasks) * size * prior.basis.width):
        out = np.arange(size)[part]
        others = np.arange(size - 1) + (np.arange(size - 1) >= out[:, None])
        index, targets = support.index[tasks, 0], y[tasks, 0]
        posterior = prior.condition(support.at(index[:, others]), targets[:, others])
        refit = posterior.predict(support.at(index[:, out, None]))
        moments[:, tasks[:, None], 0, out] = refit.moments()[..., 0]
    return moments
