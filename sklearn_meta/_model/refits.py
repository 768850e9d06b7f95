"""Leave-one-out predictions that owe nothing to the row left out, as a guarantee needs.

The closed form holds fixed what all rows gave: pseudo-targets, blunders, and a stranger's scale.
"""

import numpy as np

from sklearn_meta._model.heavy_tail import LEAST_SHARE
from sklearn_meta._model.outliers import BLUNDER
from sklearn_meta._model.posterior import Batch, Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# Margins, in spreads and in log-odds, beyond which losing one row changes none of those choices.
_SPREADS, _ODDS = 2.0, 5.0
# In a task this small, one row can change anything.
_MOST_REFITTED = 12


def _is_settled(posterior: Posterior, y: Array, moments: Array) -> Array:
    """Mark the tasks on which the closed form, which gave ``moments``, is that of a refit."""
    prior, support = posterior.prior, posterior.support
    if prior.likelihood.is_discrete or prior.guard is None or not prior.guard.discounts:
        return np.full(len(y), not prior.likelihood.is_discrete)
    if y.shape[-1] <= _MOST_REFITTED:
        return np.zeros(len(y), dtype=bool)
    is_settled = np.all(np.abs(y - moments[0]) < (BLUNDER - _SPREADS) * moments[1], axis=(1, 2))
    is_settled &= ~prior.guard.blunders_of(posterior, y).any(axis=(1, 2))
    if (stranger := prior.guard.stranger) is not None:
        strange = stranger.condition(prior.posterior(support, y), y)
        assert strange is not None
        is_settled &= strange.log_odds[:, 0] < np.log(LEAST_SHARE) - _ODDS
    return is_settled


def left_out_moments(prior: Prior, support: Batch, y: Array) -> Array:
    """Return :meth:`Latent.moments` of each row given the others; there is one draw."""
    posterior, size = prior.condition(support, y), y.shape[-1]
    moments = posterior.leave_one_out().moments()
    tasks = np.flatnonzero(~_is_settled(posterior, y, moments))
    for part in chunks(size * bool(len(tasks)), len(tasks) * size * prior.basis.width):
        out = np.arange(size)[part]
        others = np.arange(size - 1) + (np.arange(size - 1) >= out[:, None])
        index, targets = support.index[tasks, 0], y[tasks, 0]
        posterior = prior.condition(support.at(index[:, others]), targets[:, others])
        refit = posterior.predict(support.at(index[:, out, None]))
        moments[:, tasks[:, None], 0, out] = refit.moments()[..., 0]
    return moments
