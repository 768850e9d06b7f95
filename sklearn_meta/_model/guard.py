"""Keep one wrong label, or one odd task, from spoiling a posterior."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from sklearn_meta._data.blunders import MAD_TO_STD
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._model.posterior import Batch, Posterior
from sklearn_meta._model.stranger import Stranger
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

if TYPE_CHECKING:
    from sklearn_meta._model.priors import Prior

# A row is examined if it lies this many robust standard deviations from the others of its task,
# or else this many of the past targets' own.
_SUSPECT, _ALWAYS = 3.0, 5.0
# It is a blunder if it lies this many spreads from their prediction of it. It takes up to the
# second number within one standard deviation of the past targets, where true jumps are common,
BLUNDER, _SURE = 6.0, 20.0
# and beyond a spread of this many, which is a stranger's own, and rests on few rows.
_WIDE = 1.5


def _medians(values: Array, counts: Array | None) -> tuple[Array, Array]:
    """Return the lower and the upper median along the last axis, which is kept."""
    if counts is None:
        ordered, size = np.sort(values), values.shape[-1]
        return ordered[..., (size - 1) // 2, None], ordered[..., size // 2, None]
    order = np.argsort(values)
    ordered, mass = np.take_along_axis(values, order, -1), counts[order].cumsum(-1) / counts.sum()
    lower, upper = (np.argmax(mass > half, -1, keepdims=True) for half in (0.5 - 1e-9, 0.5 + 1e-9))
    return np.take_along_axis(ordered, lower, -1), np.take_along_axis(ordered, upper, -1)


class Guard(Frozen, tag="guard"):
    """Finds blunders, and leaves them out if it ``discounts``. It may allow for a ``stranger``."""

    discounts: bool
    stranger: Stranger | None = None

    def condition(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None
    ) -> Posterior:
        """Adapt to labelled rows."""
        dropped = self.blunders(prior, support, y, counts) if self.discounts else None
        return self._without(prior, support, y, counts, dropped)

    def blunders(self, prior: "Prior", support: Batch, y: Array, counts: Array | None) -> Array:
        """Mark the labels that the task's other rows rule out. They are never more than half."""
        if prior.likelihood.labels is not None:
            return np.zeros(y.shape, dtype=bool)
        found = self._suspects(prior, support, y, counts)
        if not (some := found.any(axis=-1)).any():
            return found
        support, y, suspects = (
            support.at(support.index[some, None]),
            y[some, None],
            found[some, None],
        )
        # All suspects are left out together, as two blunders would otherwise vouch for each other.
        predictive = self._without(prior, support, y, counts, suspects).predict(support)
        mean, spread, y = predictive.mean()[suspects], predictive.spread()[suspects], y[suspects]
        if prior.likelihood.is_discrete:
            surprise, least = prior.likelihood.surprise(y, mean, spread), BLUNDER
        else:
            surprise, least = (
                np.abs(y - mean) / spread,
                np.clip(np.maximum(1 / spread, BLUNDER * spread / _WIDE), BLUNDER, _SURE),
            )
        # A row that the user has given little weight is discounted already.
        lightness = 1 if counts is None else np.minimum(counts, 1)[suspects.nonzero()[-1]] ** 0.5
        found[found] = surprise * lightness > least
        return found

    def blunders_of(self, posterior: Posterior, y: Array) -> Array:
        """Mark those among the labels that gave a posterior, whether or not it left them out."""
        if not self.discounts:
            return self.blunders(posterior.prior, posterior.support, y, posterior.counts)
        return np.zeros(y.shape, dtype=bool) if posterior.dropped is None else posterior.dropped

    def _suspects(self, prior: "Prior", support: Batch, y: Array, counts: Array | None) -> Array:
        noise: Array | float = prior.mean_noise
        if isinstance(likelihood := prior.likelihood, Discrete):
            noise, y = 1 / likelihood.information(y + 0.5), likelihood.link(y)
        residuals = y - (support.design @ prior.average_mean()).reshape(y.shape)
        # Where the rows split evenly, the prior decides.
        gaps = np.abs(residuals - np.clip(0, *_medians(residuals, counts)))
        usual = _medians(gaps, counts)[0]
        far = np.clip(_ALWAYS, usual, _SUSPECT * MAD_TO_STD * usual)
        return gaps > np.maximum(far, _SUSPECT * noise**0.5)

    def _without(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None, dropped: Array | None
    ) -> Posterior:
        if dropped is None or not dropped.any():
            dropped = None
        else:  # A dropped row keeps a trace of weight, which a huge label could still use.
            y = np.where(dropped, np.where(dropped, np.inf, y).min(axis=-1, keepdims=True), y)
        posterior = prior.posterior(support, y, counts, dropped)
        strange = self.stranger and self.stranger.condition(posterior, y)
        return replace(posterior, strange=strange) if strange and strange.share.any() else posterior
