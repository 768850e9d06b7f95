"""The default prior, whose answers to two questions were learned on held-out past tasks.

Marginal likelihood treats a task's rows as alike and its level as known. It says little about a
task with no labelled rows, or about the rows that come after the labelled ones in time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sklearn_meta._model.forecast.forecaster import Drift, Forecaster
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.outlook import Outlook
from sklearn_meta._model.latent import Latent, side_by_side
from sklearn_meta._model.posterior import Batch, Posterior, Solution
from sklearn_meta._model.priors import MixturePrior, Prior
from sklearn_meta._utils.typing import Array


def _fields(plain: Any) -> dict[str, Any]:
    return {each.name: getattr(plain, each.name) for each in fields(plain)}


def _restated(
    plain: Latent, mean: Array, scale: Any, noise: Any, drifts: Sequence[tuple[Drift, Array]]
) -> Latent:
    """Move a distribution to ``mean``, scale its spread, and add noise and drifts over lags."""
    scale, noise = (np.broadcast_to(each, mean.shape)[..., None] for each in (scale, noise))

    def variances() -> Array:
        added = (drift.covariance(lag, lag)[..., None] for drift, lag in drifts)
        return sum(added, scale**2 * plain.variances())

    def root(member: int) -> Array:
        assert plain.root is not None
        return side_by_side(scale * plain.root(member), *(drift.root(lag) for drift, lag in drifts))

    means = mean[..., None] + scale * (plain.means - plain.mean()[..., None])
    return Latent(means, plain.shares, scale**2 * plain.noises + noise, variances, root)


class RefinedPrior(MixturePrior, tag="refined_prior"):
    """A mixture; the mean and relative spread of a task with no labelled rows; and a forecaster."""

    first_mean: Array
    first_scale: float
    forecaster: Forecaster | None

    @property
    def forecasts(self) -> bool:
        """Whether it learned to."""
        return self.forecaster is not None

    @property
    def is_plain_ridge(self) -> bool:
        """Never."""
        return False

    def unlabelled_mean(self) -> Array:
        """Return the weights that did best on held-out tasks."""
        return self.first_mean

    def without_mean(self) -> Prior:
        """Drop both refinements too: they were learned for the past tasks' target."""
        return MixturePrior(self.basis, self.components).without_mean()

    def posterior(
        self, support: Batch, y: Array, counts: Array | None = None, dropped: Array | None = None
    ) -> Posterior:
        """Adapt to labelled rows, of which there may be none."""
        return RefinedPosterior(**_fields(super().posterior(support, y, counts, dropped)))

    def forecast(self, plain: Latent, history: History, query: Batch) -> Latent:
        """Restate a posterior's predictions for the rows that come after the labelled ones."""
        forecaster = self.forecaster
        assert forecaster is not None
        if not (is_ahead := query.times > history.end).any():
            return plain
        time, mean = np.maximum(query.times, history.end), plain.mean()
        columns = query.values[query.index[..., None], forecaster.columns]
        outlook = Outlook.of(forecaster.series, history, columns, time, mean)
        ahead = forecaster.correction(outlook).reshape(mean.shape)
        unseen = forecaster.lag(time, np.maximum(history.end, forecaster.last_time))
        drifts = [(forecaster.own, forecaster.lag(time, history.end)), (forecaster.common, unseen)]
        scale, noise = np.where(is_ahead, forecaster.scale, 1), is_ahead * forecaster.noise
        return _restated(plain, np.where(is_ahead, ahead, mean), scale, noise, drifts)


class RefinedSolution(Solution, tag="refined_solution"):
    """A solution, and its tasks' latest rows if there are any and the prior forecasts."""

    history: History | None

    def _ordinary(self, prior: Prior, query: Batch) -> Latent:
        """Leave the posterior as it is, except with no labelled rows, and after the last one."""
        assert isinstance(prior, RefinedPrior)
        plain, forecaster, history = super()._ordinary(prior, query), prior.forecaster, self.history
        if self.n_rows == 0:
            mean = (query.design @ prior.first_mean).reshape(query.index.shape)
            drifts = []
            if forecaster is not None:
                drifts = [(forecaster.common, forecaster.lag(query.times, forecaster.last_time))]
            return _restated(plain, mean, prior.first_scale, 0, drifts)
        return plain if history is None else prior.forecast(plain, history, query)


@dataclass(frozen=True, eq=False)
class RefinedPosterior(Posterior):
    """A posterior under that prior."""

    prior: RefinedPrior

    def solve(self) -> Solution:
        """Keep only what predictions need."""
        forecaster = self.prior.forecaster
        history = History.of(self, forecaster.columns) if forecaster and self.n_rows else None
        return RefinedSolution(**_fields(super().solve()), history=history)

    def _ordinary_left_out(self, free_intercept: bool) -> Latent:
        """Refit without the latest row, or the only one: no other's prediction is refined."""
        plain, support = super()._ordinary_left_out(free_intercept), self.support
        if support.index.shape[-1] > 1 and not self.prior.forecasts:
            return plain
        order = np.argsort(support.index if support.time is None else support.times)
        index, y = (np.take_along_axis(each, order, axis=-1) for each in (support.index, self.y))
        counts = None if self.counts is None else self.counts[order[0, 0, :-1]]
        dropped = self.dropped
        dropped = None if dropped is None else np.take_along_axis(dropped, order[..., :-1], axis=-1)
        others = self.prior.posterior(support.at(index[..., :-1]), y[..., :-1], counts, dropped)
        refit = others.predict(support.at(index[..., -1:]))
        is_last = (np.arange(order.shape[-1]) == order[..., -1:])[..., None]
        return replace(
            plain,
            means=np.where(is_last, refit.means, plain.means),
            noises=np.where(is_last, refit.noises, plain.noises),
            variances=lambda: np.where(is_last, refit.variances(), plain.variances()),
        )
