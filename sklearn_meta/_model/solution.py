"""The ridge regressions of a batch of tasks under a prior: the solver for all new tasks.

Arrays have the leading axes (tasks, draws). A last axis, where there is one, runs over members.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_meta._linalg.ridge import Spectrum, coefficients
from sklearn_meta._model.batch import TRACE, Batch
from sklearn_meta._model.latent import TINY, Latent
from sklearn_meta._model.posterior import Covariance, Posterior, Support
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import require_gram
from sklearn_meta._utils.typing import Array


def _joined(by_component: Any) -> Array:
    return by_component[0] if len(by_component) == 1 else np.concatenate(by_component, axis=-1)


def _product(*factors: Array | None) -> Array | None:
    """Return the product of the factors that are not ``None``, or ``None`` if all are."""
    product = None
    for each in factors:
        product = each if product is None else product if each is None else product * each
    return product


@dataclass(frozen=True, eq=False)
class Solution:
    """Each component's ridge problem on the labelled rows, decomposed for any penalty.

    Attributes
    ----------
    y : ndarray
        The targets, or the pseudo-targets if the likelihood needs sites.
    sqrt_weights : ndarray
        The square roots of the rows' precisions: the user's weights, times all factors.
    features : tuple of ndarray
        Each component's finite features, multiplied by ``sqrt_weights``.
    dropped : ndarray or None
        The share of each row's weight that was left out as an outlier's, if any.
    correction : ndarray or None
        With pseudo-targets, what turns their log density into the targets' log evidence.
    """

    prior: Prior
    batch: Batch
    y: Array
    sqrt_weights: Array
    features: tuple[Array, ...]
    spectra: tuple[Spectrum, ...]
    dropped: Array | None
    correction: Array | None

    @classmethod
    def of(cls, prior: Prior, batch: Batch, y: Array, dropped: Array | None = None) -> "Solution":
        """Decompose the problems for the targets ``y``, less the rows' ``dropped`` shares."""
        weights, correction = _product(batch.weights, batch.factors_without(dropped)), None
        means = [batch.combination(each.mean) for each in prior.components]
        features = [batch.features(prior, each.factor) for each in prior.components]
        ones = np.ones(batch.index.shape[-1])
        if y.size and (
            found := batch.likelihood(prior).sites(
                y, ones if weights is None else weights, means[0], features[0]
            )
        ):
            sites, correction = found
            y, weights = sites.targets, _product(weights, sites.precisions)
        if prior.exact_share:
            require_gram(len(ones))
        gram = prior.exact_blocks(batch.rows.X, batch.index, batch.rows.X, batch.index)
        sqrt_weights = ones if weights is None else np.sqrt(weights)
        if weights is not None:
            features = [each * sqrt_weights[..., None] for each in features]
            if gram is not None:
                gram = gram * sqrt_weights[..., None] * sqrt_weights[..., None, :]
        pairs = zip(features, means, strict=True)
        spectra = tuple(Spectrum.of(each, sqrt_weights * (y - mean), gram) for each, mean in pairs)
        return cls(prior, batch, y, sqrt_weights, tuple(features), spectra, dropped, correction)

    @property
    def is_approximate(self) -> bool:
        """Whether pseudo-targets stand in for the targets."""
        return self.correction is not None

    @property
    def counts(self) -> Array:
        """How many times each row counts, without its dropped share."""
        weights = np.ones(1) if self.batch.weights is None else self.batch.weights
        return weights if self.dropped is None else weights * (1 - self.dropped)

    @property
    def n_kept(self) -> Any:
        """The weighted row count, as in :attr:`Batch.n_rows`, without the dropped rows."""
        return self.batch.n_rows if self.dropped is None else self.counts.sum(-1, keepdims=True)

    def _penalties(self, n_rows: Any) -> list[Array]:
        return [self.prior.penalties(component, n_rows) for component in self.prior.components]

    def _log_densities(self) -> Array:
        penalties = self._penalties(self.batch.n_rows)
        terms = zip(self.spectra, penalties, self.prior.components, strict=True)
        return _joined([s.log_density(penalty, c.noises, self.n_kept) for s, penalty, c in terms])

    def log_evidence(self) -> Array:
        """Return the log density of each task's targets, up to a term in the rows' factors."""
        total = self.prior.log_evidence(self._log_densities())
        return total if self.correction is None else total + self.correction

    def residuals(self, n_left_out: Any = 0) -> tuple[Array, Array]:
        """Return each member's weighted training residuals, and one minus their leverages.

        The penalty is that of a task with ``n_left_out`` fewer rows, which may be given per row.
        """
        penalties = self._penalties(np.asarray(self.batch.n_rows - n_left_out)[..., None])
        residuals, complements = zip(*map(Spectrum.residuals, self.spectra, penalties), strict=True)
        return _joined(residuals), np.maximum(_joined(complements), TINY)

    def held_out_errors(self) -> Array:
        """Return each row's training residual times its leave-one-out residual."""
        residuals, complements = self.residuals()
        if self.batch.weights is not None:  # Only one of a row's repeats is held out.
            repeats = np.maximum(self.batch.weights, 1)[..., None]
            complements = (complements + (repeats - 1)) / repeats
        return residuals**2 / complements

    def posterior(
        self, with_covariance: bool, shares: Array | None = None, noises: Array | None = None
    ) -> Posterior:
        """Return the posterior. ``shares`` and ``noises``, if given, override the members' own."""
        prior, n_rows, shape = self.prior, self.batch.n_rows, self.y.shape[:-1]
        penalties, means, directions, gains = self._penalties(n_rows), [], [], []
        for index, (spectrum, penalty) in enumerate(zip(self.spectra, penalties, strict=True)):
            gains.append(spectrum.gains(penalty))
            dual = spectrum.vectors @ (gains[-1] * spectrum.rotated[..., None])
            means.append(self._coefficients(index, dual))
            means[-1][..., : prior.basis.width] += prior.components[index].mean
            if with_covariance:
                directions.append(self._coefficients(index, spectrum.vectors))
        shares = prior.shares(self._log_densities, n_rows) if shares is None else shares
        posterior = Posterior.of(np.concatenate(means, axis=-2), shares)
        if prior.exact_share and self.y.size:
            support = Support(self.batch.rows.X, self.batch.index.reshape(-1, self.y.shape[-1]))
            posterior = replace(posterior, support=support)
        if not with_covariance:
            return posterior
        if noises is None:
            noises = prior.noises(lambda: self.held_out_errors().sum(axis=-2), n_rows)
        covariance = Covariance.of(shape, noises, _joined(penalties), directions, gains)
        return replace(posterior, covariance=covariance)

    def _coefficients(self, index: int, dual: Array) -> Array:
        """Turn columns of dual coefficients into rows of coefficients on the basis.

        Under an exact kernel, the coefficients of its values at the labelled rows are appended.
        """
        on_features = dual.mT @ self.features[index]
        flat = on_features.reshape(-1, on_features.shape[-1])
        on_basis = self.prior.coefficients(flat, self.prior.components[index].factor)
        on_basis = on_basis.reshape(*on_features.shape[:-1], self.prior.basis.width)
        if not self.prior.exact_share:
            return on_basis
        return np.concatenate([on_basis, dual.mT * self.sqrt_weights[..., None, :]], axis=-1)

    def left_out(self, free_intercept: bool = False) -> Latent:
        """Return each labelled row's distribution given the others, in closed form.

        Any pseudo-targets stay as fitted to all rows, and the noise is the prior's.
        ``free_intercept`` says that the rows were centred on their own weighted mean.
        """
        counts = np.ones(1) if self.batch.weights is None else self.batch.weights
        (residuals, complements), noises = self.residuals(counts), self.prior.by_member("noises")
        if free_intercept:
            complements = np.maximum(complements - (counts / self.batch.n_rows)[..., None], TINY)

        def log_densities() -> Array:
            own = residuals**2 / (complements * noises) + self.counts[..., None] * np.log(noises)
            return self._log_densities()[..., None, :] + (own - np.log(complements)) / 2

        sqrt_weights = self.sqrt_weights[..., None]
        row_noises = noises / sqrt_weights**2
        kept = 1 if self.dropped is None else np.maximum(1 - self.dropped[..., None], TRACE)
        return Latent(
            self.y[..., None] - residuals / complements / sqrt_weights,
            self.prior.shares(log_densities, (self.batch.n_rows - counts)[..., None]),
            self.prior.likelihood.link_noise(row_noises * kept),
            lambda: row_noises * np.maximum(1 / complements - 1, 0),
        )


def ridge_means(prior: Prior, batch: Batch) -> Posterior:
    """Return the posterior without a covariance, if the prior is a plain ridge.

    That needs no decomposition, and a direct solve is several times quicker.
    """
    (component,), weights = prior.components, _product(batch.weights, batch.factors_without(None))
    features, y = (
        batch.features(prior, component.factor),
        batch.y - batch.combination(component.mean),
    )
    penalty = prior.penalties(component, batch.n_rows)
    if weights is not None:  # Penalties may differ by task, so rescale rows to a penalty of 1.
        scales, penalty = np.sqrt(weights / penalty), np.ones(1)
        features, y = features * scales[..., None], y * scales
    on_features = coefficients(features[:, 0], y[:, 0], penalty.item())
    means = component.mean + prior.coefficients(on_features, component.factor)
    return Posterior(means[:, None], np.ones((len(means), 1)))
