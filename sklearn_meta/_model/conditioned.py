"""A prior conditioned on a batch of tasks, once it is known how far to trust each row."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._model.batch import Batch
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.heavy_tail import HeavyTailSolution
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.posterior import LatestRows, Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.solution import Solution
from sklearn_meta._utils.typing import Array


def _without_outliers(y: Array, dropped: Array | None) -> Array:
    """Replace the dropped rows' targets, which may be huge, as those rows keep a tiny weight."""
    if dropped is None:
        return y
    is_out = dropped == 1
    return np.where(is_out, np.where(is_out, np.inf, y).min(axis=-1, keepdims=True), y)


@dataclass(frozen=True, eq=False)
class Conditioned:
    """The solutions for the ``ordinary`` components and, if needed, the heavy-tailed ones."""

    ordinary: Solution
    heavy: HeavyTailSolution | None

    @classmethod
    def without(cls, prior: Prior, batch: Batch, dropped: Array | None = None) -> "Conditioned":
        """Condition on the rows, less a ``dropped`` share of each one's weight."""
        dropped = dropped if dropped is not None and dropped.any() else None
        y = _without_outliers(batch.y, dropped)
        ordinary = Solution.of(prior, batch, y, dropped)
        heavy = HeavyTailSolution.of(ordinary, y) if prior.heavy_tail and y.size else None
        return cls(ordinary, heavy if heavy and heavy.share.any() else None)

    def log_evidence(self) -> Array:
        """Return :meth:`Solution.log_evidence`, with the heavy tail."""
        own = self.ordinary.log_evidence()
        return own if self.heavy is None else own + np.logaddexp(0, self.heavy.log_odds)

    def _history(self, columns: Array, window: Array) -> History:
        """Return a ``window`` of labelled rows, with some ``columns`` of the basis."""
        batch, dropped = self.ordinary.batch, self.ordinary.dropped
        values, weights = batch.values[batch.index[..., None], columns], np.ones(batch.y.shape)
        likelihood = batch.likelihood(self.ordinary.prior)
        for each in (batch.weights, batch.factors_without(dropped), likelihood.reliabilities()):
            weights *= 1 if each is None else each
        y = _without_outliers(likelihood.at_usual_size(batch.y), dropped)
        return History.of(batch.time, y, weights, values, batch.n_rows, window)

    def posterior(self, with_covariance: bool = True, noises: Array | None = None) -> Posterior:
        """Return the posterior. ``noises`` overrides the ordinary members' noise variances."""
        prior = self.ordinary.prior
        posterior = self.ordinary.posterior(with_covariance, None, noises)
        if not self.ordinary.y.size and prior.unlabelled is not None:
            posterior = posterior.restated(prior.unlabelled.scale, prior.unlabelled.mean)
        if prior.recalibration is not None:
            level, width = prior.recalibration.at(self.ordinary.n_kept)
            posterior = posterior.restated(width).shifted(level)
        if self.heavy is not None:
            heavy = self.heavy.posterior(with_covariance)
            posterior = posterior.mixed_with(heavy, self.heavy.share.ravel())
        if (forecaster := prior.forecaster) is None or not self.ordinary.y.size:
            return posterior
        history = self._history(forecaster.columns, forecaster.series.terms.window)
        return replace(posterior, latest=LatestRows.of(history))

    def predict(self, query: Batch, with_std: bool = True) -> Latent:
        """Return the distribution at some rows of each task."""
        return self.posterior(with_std).predict(self.ordinary.prior, query)

    def left_out(self, free_intercept: bool = False) -> Latent:
        """Return leave-one-out distributions, without re-estimating the heavy tail's share."""
        own = self.ordinary
        ordinary = own.left_out(free_intercept)
        if own.prior.recalibration is not None:
            ordinary = ordinary.restated(*own.prior.recalibration.at(own.n_kept - own.counts))
        if self.heavy is None or own.y.shape[-1] == 1:
            return ordinary
        return ordinary.mixed_with(self.heavy.left_out(), self.heavy.share[..., None, None])
