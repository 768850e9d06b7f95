"""A prior adapted to labelled rows: the one place where that is done, for any number of tasks.

Arrays have the leading axes (tasks, draws). A last axis, where there is one, runs over members.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_meta._linalg import ridge
from sklearn_meta._model.latent import TINY, Latent
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import require_gram
from sklearn_meta._utils.typing import Array, Matrix

if TYPE_CHECKING:
    from sklearn_meta._model.heavy_tail import StrangePosterior, StrangeSolution
    from sklearn_meta._model.priors import Prior

# The weight of a dropped row. It stays in its place, so that tasks keep one shape.
TRACE = 1e-10


@dataclass(frozen=True, eq=False)
class Batch:
    """Standardised rows and the basis's ``values`` at them, from which ``index`` picks some.

    ``index`` has the shape (tasks, draws, rows); rows to predict may have one draw for all.
    ``design`` holds the picked rows' values, one below the other. ``factors``, if any, multiply
    the weights of ``rows`` without making them count as more or fewer. ``time``, if any,
    is that of each of ``rows``. Rows that stand in for a tall task's cannot show how many of its
    targets repeat another, so they come with ``n_ties``.
    """

    rows: Matrix
    values: Array
    index: Array
    design: Array
    factors: Array | None = None
    time: Array | None = None
    n_ties: float | None = None

    @property
    def times(self) -> Array:
        """The picked rows' times, shaped like ``index``."""
        assert self.time is not None
        return self.time[self.index]

    def factors_without(self, dropped: Array | None) -> Array | None:
        """Return the picked rows' factors, if any, with next to none for those ``dropped``."""
        factors = None if self.factors is None else self.factors[self.index]
        if dropped is None:
            return factors
        return np.where(dropped, TRACE, 1) * (1 if factors is None else factors)

    def at(self, index: Array) -> "Batch":
        """Pick other rows."""
        design = self.values.take(index.ravel(), axis=0)
        return Batch(self.rows, self.values, index, design, self.factors, self.time, self.n_ties)


class Fit(Frozen, tag="fit"):
    """One component's solutions, ``values``, in the eigenvectors of the support's Gram matrix.

    ``loadings`` and ``dual`` take finite features and exact kernel values to those eigenvectors.
    """

    loadings: Array
    dual: Array | None
    gains: Array
    values: Array


class Solution(Frozen, tag="solution"):
    """What predictions need of a posterior. It holds the support only under an exact kernel."""

    fits: tuple[Fit, ...]
    shares: Array
    penalties: Array
    noises: Array
    n_rows: float
    support_rows: Matrix
    support: Any
    strange: "StrangeSolution | None" = field(default=None, kw_only=True)

    def predict(self, prior: "Prior", query: Batch) -> Latent:
        """Return the distribution of new targets, under the prior that this came from."""
        ordinary = self._ordinary(prior, query)
        return ordinary if self.strange is None else self.strange.mixed_into(ordinary, prior, query)

    def _ordinary(self, prior: "Prior", query: Batch) -> Latent:
        cross = None
        if self.support is not None:
            cross = prior.exact_blocks(query.rows, query.index, self.support_rows, self.support)
        means, norms, projections = [], [], []
        for component, fit in zip(prior.components, self.fits, strict=True):
            mean, features = prior.lift(component, query)
            projections.append(features @ fit.loadings)
            if cross is not None:
                projections[-1] += cross @ fit.dual
            means.append(mean[..., None] + projections[-1] @ fit.values)
            norms.append(np.einsum("...f,...f->...", features, features))

        scales = self.noises / self.penalties
        members = [(c, m) for c, fit in enumerate(self.fits) for m in range(fit.gains.shape[-1])]

        def variances() -> Array:
            exact: Any = 0.0
            if prior.exact_share and prior.basis.exact is not None:
                diagonal = prior.basis.exact.diagonal(query.rows[query.index.ravel()])
                exact = prior.exact_share * diagonal.reshape(query.index.shape)
            terms = zip(norms, projections, self.fits, strict=True)
            left = _joined([(n + exact)[..., None] - p**2 @ f.gains for n, p, f in terms])
            return scales[..., None, :] * np.maximum(left, 0)

        def root(member: int) -> Array:
            c, m = members[member]
            fit, features = self.fits[c], prior.lift(prior.components[c], query)[1]
            gains, p = fit.gains[..., None, :, m], projections[c]
            if prior.exact_share:
                require_gram(query.index.shape[-1])
                exact = prior.exact_blocks(query.rows, query.index, query.rows, query.index)
                values, vectors = np.linalg.eigh(exact + features @ features.mT - gains * p @ p.mT)
                left = vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
            else:  # The loadings are orthogonal, so each can be shrunk by itself.
                kept = 1 - gains * np.sum(fit.loadings**2, axis=-2, keepdims=True)
                left = features - gains / (1 + np.sqrt(np.maximum(kept, 0))) * p @ fit.loadings.mT
            return np.sqrt(scales[..., member, None, None]) * left

        # The noise of pseudo-targets is not that of a discrete target.
        noises = self.noises[..., None, :] * (not prior.likelihood.is_discrete)
        return Latent(_joined(means), self.shares[..., None, :], noises, variances, root)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each component's ridge problems on the support rows, decomposed for any penalty.

    ``counts`` are the user's weights. ``roots`` are the square roots of the rows' whole weights,
    which include the likelihood's factors, and ``features`` are multiplied by them. ``dropped``
    marks any blunders, and ``strange`` is there if some task may be unlike the past ones.
    Where ``y`` holds pseudo-targets, ``correction`` leads from their log density to the labels'.
    """

    prior: "Prior"
    support: Batch
    y: Array
    counts: Array | None
    roots: Array
    features: tuple[Array, ...]
    spectra: tuple[ridge.Spectrum, ...]
    dropped: Array | None = None
    strange: "StrangePosterior | None" = None
    correction: Array | float = 0.0

    @classmethod
    def of(
        cls,
        prior: "Prior",
        support: Batch,
        y: Array,
        counts: Array | None,
        factors: Array | None,
        dropped: Array | None = None,
    ) -> "Posterior":
        """Decompose the problems for Gaussian targets."""
        index = support.index
        if (own := support.factors_without(dropped)) is not None:
            factors = own * (1 if factors is None else factors)
        is_weighted = counts is not None or factors is not None
        weights = np.ones(index.shape[-1]) if counts is None else counts
        roots = np.sqrt(weights if factors is None else weights * factors)
        if prior.exact_share:
            require_gram(index.shape[-1])
        gram = prior.exact_blocks(support.rows, index, support.rows, index)
        if gram is not None and is_weighted:
            gram = gram * roots[..., None] * roots[..., None, :]
        weighted, spectra = [], []
        for component in prior.components:
            mean, features = prior.lift(component, support)
            weighted.append(features * roots[..., None] if is_weighted else features)
            spectra.append(ridge.Spectrum.of(weighted[-1], roots * (y - mean), gram))
        return cls(prior, support, y, counts, roots, tuple(weighted), tuple(spectra), dropped)

    @property
    def n_rows(self) -> float:
        """The number of labelled rows, each counted as often as the user said."""
        return self.support.index.shape[-1] if self.counts is None else float(self.counts.sum())

    @property
    def n_kept(self) -> Array | float:
        """The same without the dropped rows; if there are any, along a last axis of one."""
        if self.dropped is None:
            return self.n_rows
        counts = 1 if self.counts is None else self.counts
        return np.sum(counts * ~self.dropped, axis=-1, keepdims=True)

    def _penalties(self, n_rows: Array | float) -> list[Array]:
        return [self.prior.penalties(component, n_rows) for component in self.prior.components]

    def _log_densities(self) -> list[Array]:
        terms = zip(self.spectra, self._penalties(self.n_rows), self.prior.components, strict=True)
        return [s.log_density(penalty, each.noises, self.n_kept) for s, penalty, each in terms]

    def log_density(self) -> Array:
        """Return the log density of each task's weighted targets, under the components."""
        densities = _joined(self._log_densities()) + np.log(self.prior.by_member("weights"))
        return np.logaddexp.reduce(densities, axis=-1) + self.correction

    def log_evidence(self) -> Array:
        """Return the log density of each task's targets, or the log-probability of its labels."""
        if self.prior.likelihood.is_discrete:
            return self.log_density()
        counts = 1 if self.counts is None else self.counts
        return self.log_density() + 0.5 * (counts * np.log(self.roots**2 / counts)).sum(axis=-1)

    def residuals(self, n_rows: Array | float) -> list[tuple[Array, Array]]:
        """Return each component's weighted training residuals, and one minus their leverages.

        The penalty is that of a task of ``n_rows``, which may be a column with a size for each row.
        """
        terms = map(ridge.Spectrum.residuals, self.spectra, self._penalties(n_rows))
        return [(residuals, np.maximum(complements, TINY)) for residuals, complements in terms]

    def solve(self) -> Solution:
        """Keep only what predictions need."""
        prior, penalties, fits = self.prior, self._penalties(self.n_rows), []
        for spectrum, features, penalty in zip(self.spectra, self.features, penalties, strict=True):
            vectors, gains = spectrum.vectors, spectrum.gains(penalty)
            dual = self.roots[..., None] * vectors if prior.exact_share else None
            fits.append(
                Fit(features.mT @ vectors, dual, gains, gains * spectrum.rotated[..., None])
            )
        shares = prior.shares(lambda: _joined(self._log_densities()), self.n_rows)
        kept = (self.support.rows, self.support.index) if prior.exact_share else (None, None)
        facts = tuple(fits), shares, _joined(penalties), prior.noises(self), self.n_rows
        return Solution(
            *facts, *kept, strange=None if self.strange is None else self.strange.solve()
        )

    def predict(self, query: Batch) -> Latent:
        """Return the distribution of new targets at these rows."""
        return self.solve().predict(self.prior, query)

    def leave_one_out(self, free_intercept: bool = False) -> Latent:
        """Return each support row's distribution under a refit without it, at the prior's noise.

        ``free_intercept`` says that the rows were centred on their own weighted mean. Any
        pseudo-targets, blunders and stranger stay as all the rows made them.
        """
        ordinary = self._ordinary_left_out(free_intercept)
        if self.strange is None or self.y.shape[-1] == 1:
            return ordinary
        return self.strange.mixed_into(ordinary)

    def _ordinary_left_out(self, free_intercept: bool) -> Latent:
        counts = 1.0 if self.counts is None else self.counts[:, None]
        others, roots = self.n_rows - counts, self.roots[..., None]
        residuals, complements = map(_joined, zip(*self.residuals(others), strict=True))
        if free_intercept:
            complements = np.maximum(complements - counts / self.n_rows, TINY)

        def log_densities() -> Array:
            noises = self.prior.by_member("noises")
            own = residuals**2 / (complements * noises) + counts * np.log(noises)
            own *= 1 if self.dropped is None else ~self.dropped[..., None]
            return _joined(self._log_densities())[..., None, :] + (own - np.log(complements)) / 2

        noises = self.prior.by_member("noises") / roots**2
        return Latent(
            self.y[..., None] - residuals / complements / roots,
            self.prior.shares(log_densities, others),
            noises * (not self.prior.likelihood.is_discrete),
            lambda: noises * np.maximum(1 / complements - 1, 0),
        )


def _joined(by_component: Any) -> Array:
    return by_component[0] if len(by_component) == 1 else np.concatenate(by_component, axis=-1)


def predict_unadapted(prior: "Prior", rows: Matrix, time: Array | None) -> Latent:
    """Predict rows of a task that has no labelled ones."""
    query = prior.embed(rows, time=time)
    return prior.condition(query.at(query.index[..., :0]), np.empty((1, 1, 0))).predict(query)


def fitted_weights(prior: "Prior", support: Batch, y: Array, counts: Array | None) -> Array:
    """Return each task's posterior mean as weights on the basis, if the prior is a plain ridge.

    That needs no decomposition, and a direct solve is several times quicker.
    """
    (component,), (root,) = prior.components, prior.roots
    (penalty,) = prior.penalties(component, y.shape[-1] if counts is None else counts.sum())
    mean, features = prior.lift(component, support)
    residuals = y - mean
    for weights in (counts, support.factors_without(None)):
        if weights is not None:
            features, residuals = features * np.sqrt(weights)[..., None], residuals * weights**0.5
    return component.mean + ridge.coefficients(features[:, 0], residuals[:, 0], penalty) @ root.T
