"""Priors over a task's function, as plain data in the model's units."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.special import softmax

from sklearn_meta._features.basis import Basis
from sklearn_meta._features.nystroem import ApproximatedBasis
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._linalg import ridge
from sklearn_meta._model.forecast.forecaster import Forecaster
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.checks import check_mu, check_positive
from sklearn_meta._utils.memory import MAX_NARROW, gram_cells, working_cells
from sklearn_meta._utils.typing import Array, Matrix

# In a new task's noise estimate, the past tasks' noise variance has the weight of this many rows.
_PRIOR_ROWS = 4


class Component(Frozen, tag="component"):
    """A prior mean ``basis @ mean`` and a learned kernel with features ``basis @ factor``.

    A *member* is one Gaussian of a mixture, prior or posterior. A component has one member for each
    entry of ``noises`` (noise variances) and ``weights`` (mixture weights). They share its mean and
    kernel, so that one decomposition serves them all.

    A component that ``is_linear`` predicts linearly in a task's targets: they do not change its
    total weight, and its members scale the kernel with the noise, so that they have one mean.
    """

    mean: Array
    factor: Any
    noises: Array
    weights: Array
    is_linear: bool = False

    @classmethod
    def single(cls, mean: Array, factor: Any, noise: float, weight: float = 1.0) -> "Component":
        """Build a component of one member."""
        return cls(mean, factor, np.array([noise]), np.array([weight]))


class HeavyTail(Frozen, tag="heavy_tail"):
    """Heavy-tailed components, for a task that is unlike the past ones.

    Their weights add up to the probability of such a task. The first differs from the past tasks
    only in its intercept. The second has a free scale, so it gives only the shape of a function and
    the ratios of the noise to it. ``noise`` is the past tasks' typical noise variance.
    """

    components: tuple[Component, ...]
    noise: float


class OutlierModel(Frozen, tag="outlier_model"):
    """The tail of the noise, and whether outliers are only reported or also ``discounts``.

    Distances are of a label from its task's median, on the link's scale, after the prior mean. A
    ``mass`` of the past labels lay beyond ``start``, by ``scale`` on average. Only beyond ``far``
    can a label be a sure outlier. A task has an outlier with the probability ``rate``.
    """

    discounts: bool
    start: float
    scale: float
    mass: float
    far: float
    rate: float


class Recalibration(Frozen, tag="recalibration"):
    """What held-out tasks showed: a shift of the function, and a factor on standard deviations.

    There is one of each for some ascending numbers of labelled rows, the last of them infinite.
    """

    n_rows: Array
    levels: Array
    widths: Array

    def at(self, n_rows: Array | float) -> tuple[Any, Any]:
        """Interpolate the level and the width, in the prior's share of a task's estimate."""
        wanted, known = -1 / (1 + n_rows), -1 / (1 + self.n_rows)
        return np.interp(wanted, known, self.levels), np.interp(wanted, known, self.widths)


class Unlabelled(Frozen, tag="unlabelled"):
    """The coefficients for a task with no labelled rows, and a factor on its standard deviation."""

    mean: Array
    scale: float


class Prior(Frozen):
    """A mixture of Gaussians over the coefficients of a basis, and a likelihood.

    A blend's candidates keep their weights, unless a task's rows put one's log evidence more than
    ``leeway`` behind another's. The last three fields were learned on held-out tasks, as marginal
    likelihood says little about a task with no labelled rows, about totals and coverage, or about
    later rows in time.
    """

    basis: Basis
    components: tuple[Component, ...]
    likelihood: Likelihood = field(default=GAUSSIAN, kw_only=True)
    outliers: OutlierModel | None = field(default=None, kw_only=True)
    heavy_tail: HeavyTail | None = field(default=None, kw_only=True)
    leeway: float = field(default=np.inf, kw_only=True)
    unlabelled: Unlabelled | None = field(default=None, kw_only=True)
    recalibration: Recalibration | None = field(default=None, kw_only=True)
    forecaster: Forecaster | None = field(default=None, kw_only=True)

    # Only Maurer's prior, PrototypePrior, sets these.
    mu = lam = cast(Any, None)

    @property
    def exact_share(self) -> float:
        """The weight of the part of the kernel that has no finite features."""
        return 0.0

    @property
    def is_one_gaussian(self) -> bool:
        """Whether there is just one member."""
        return len(self.components) == len(self.components[0].noises) == 1

    @property
    def is_conjugate(self) -> bool:
        """Whether a posterior depends on its rows only through their sufficient statistics."""
        return self.likelihood.has_gaussian_noise and not self.exact_share

    @property
    def is_plain_ridge(self) -> bool:
        """Whether a posterior's mean is one ridge regression on finite features."""
        additions = self.discounts, self.heavy_tail, self.recalibration, self.forecaster
        return self.is_conjugate and self.is_one_gaussian and not any(additions)

    @property
    def discounts(self) -> bool:
        """Whether outliers are left out."""
        return self.outliers is not None and self.outliers.discounts

    @cached_property
    def of_heavy_tail(self) -> "Prior":
        """The heavy-tailed components as a prior of their own, up to intercept and scale."""
        assert self.heavy_tail is not None
        return MixturePrior(self.basis, self.heavy_tail.components, likelihood=self.likelihood)

    @property
    def all_components(self) -> tuple[Component, ...]:
        """The components, and then those of any heavy tail."""
        return self.components + (self.heavy_tail.components if self.heavy_tail else ())

    @property
    def is_compact(self) -> bool:
        """Whether a posterior is small enough to store as basis coefficients, without its rows."""
        return self.basis.exact is None and self.basis.width <= 2 * MAX_NARROW

    @property
    def mean_noise(self) -> float:
        """The noise variance of the past tasks."""
        return float(self.by_member("weights") @ self.by_member("noises"))

    def tuned(self, mu: Any, lam: Any) -> "Prior":
        """Return the prior under a user's ``mu`` and ``lam``; ``None`` means as it was learned."""
        raise NotImplementedError

    def features(self, design: Array, factor: Any) -> Array:
        """Return the kernel's finite features, from the basis's values at some rows."""
        return design @ factor

    def coefficients(self, on_features: Array, factor: Any) -> Array:
        """Turn rows of coefficients on :meth:`features` into coefficients on the basis."""
        return on_features @ factor.T

    def penalties(self, component: Component, n_rows: Array | float) -> Array:
        """Return ridge's ``alpha`` for each member, on a task of this size."""
        raise NotImplementedError

    def noises(self, errors: Callable[[], Array], n_rows: Array | float) -> Array:
        """Return each member's noise variance, given the total of a task's held-out errors."""
        return self.by_member("noises")

    def degrees(self, n_rows: float) -> float:
        """Return the degrees of freedom of the noise variance, for Student's t intervals."""
        return np.inf

    def kernel_factor(self) -> Any:
        """Return the covariance factor of a single kernel that summarises all components."""
        return self.components[0].factor

    def by_member(self, name: str) -> Array:
        """Concatenate the components' ``noises`` or ``weights``, with an entry for each member."""
        return np.concatenate([getattr(each, name) for each in self.components])

    @cached_property
    def candidates(self) -> Array:
        """Each member's place in the blend: one for each linear component, and then the mixture."""
        places = np.cumsum([0] + [each.is_linear for each in self.components[:-1]])
        return places.repeat([len(each.noises) for each in self.components])

    def average_mean(self) -> Array:
        """Return the coefficients of the prior mean."""
        return np.sum([each.weights.sum() * each.mean for each in self.components], axis=0)

    def joined_factors(self) -> Array:
        """Return a factor of the mixture's covariance, within components and between them."""
        blocks = []
        # The candidates of a blend disagree about the mean, which is no variation between tasks.
        linear = ([each] for each in self.components if each.is_linear)
        for group in filter(None, [*linear, [c for c in self.components if not c.is_linear]]):
            means = np.array([each.mean for each in group])
            weights = np.array([each.weights.sum() for each in group])
            # Averaging differences keeps equal means exact.
            gaps = means - means[0] - np.average(means - means[0], 0, weights)
            parts = zip(group, weights, gaps, strict=True)
            blocks += [w**0.5 * np.column_stack([each.factor, gap]) for each, w, gap in parts]
        return np.hstack(blocks)

    def shares(self, log_evidence: Callable[[], Array], n_rows: Array | float) -> Array:
        """Return the members' posterior weights, given their log evidence on ``n_rows`` rows."""
        if self.is_one_gaussian:
            return np.ones(1)
        logs = log_evidence() + np.log(self.by_member("weights"))
        if not self.candidates[-1]:
            return softmax(logs, axis=-1)
        each, _, shares = self._by_candidate(logs)
        return np.exp(logs - each[..., self.candidates]) * shares[..., self.candidates]

    def log_evidence(self, by_member: Array) -> Array:
        """Combine the members' log evidence. A blend is only as good as its average candidate."""
        each, weights, shares = self._by_candidate(by_member + np.log(self.by_member("weights")))
        return np.sum(shares * (each - np.log(weights)), axis=-1)

    def _by_candidate(self, logs: Array) -> tuple[Array, Array, Array]:
        """Add up the members' weighted evidence; also return the prior and posterior weights."""
        starts = np.flatnonzero(np.diff(self.candidates, prepend=-1))
        each = np.logaddexp.reduceat(logs, starts, axis=-1)
        weights = np.add.reduceat(self.by_member("weights"), starts)
        own = each - np.log(weights := weights / weights.sum())
        behind = np.maximum(own.max(axis=-1, keepdims=True) - own - self.leeway, 0)
        return each, weights, softmax(np.log(weights) - behind, axis=-1)

    def without_mean(self) -> "Prior":
        """Return a zero-mean prior with the same kernels, for targets unlike the past tasks'."""

        def centred(part: Any) -> Any:
            components = (replace(each, mean=0 * each.mean) for each in part.components)
            return replace(part, components=tuple(components))

        dropped: Any = dict.fromkeys(["outliers", "unlabelled", "recalibration", "forecaster"])
        tail = self.heavy_tail if self.heavy_tail and self.likelihood.has_gaussian_noise else None
        if tail:  # Such targets are as likely to be unlike the past ones in their shape too.
            even = (replace(c, weights=c.weights / c.weights.sum() / 4) for c in tail.components)
            tail = centred(replace(tail, components=tuple(even)))
        return replace(centred(self), heavy_tail=tail, likelihood=GAUSSIAN, **dropped)

    def for_task_of(self, n_rows: int) -> "Prior":
        """Return this prior, or a finite approximation if the Gram matrix exceeds the memory.

        A basis that allows no approximation is kept as it is.
        """
        base = self.basis.stand_in() if gram_cells(n_rows) > working_cells() else None
        if base is None:
            return self
        (part,) = self.components
        factor = sparse.vstack([sparse.csr_array((base.width, part.factor.shape[1])), part.factor])
        part = replace(part, mean=np.pad(part.mean, (base.width, 0)), factor=factor.tocsr())
        return replace(self, basis=ApproximatedBasis(base, self.basis), components=(part,))

    def exact_blocks(self, A: Matrix, left: Array, B: Matrix, right: Array) -> Array | None:
        """Return the part of the kernel that has no finite features, if any, between some rows.

        ``right`` is shaped (tasks, draws, rows). ``left`` has as many draws, or one for all.
        """
        if not (self.exact_share and right.size):
            return None
        assert self.basis.exact is not None
        (n_tasks, n_draws, width), height = right.shape, left.shape[2]
        left = left.reshape(-1, height)
        blocks = self.exact_share * self.basis.exact.blocks(
            A, left, B, right.reshape(len(left), -1)
        )
        if len(left) > n_tasks:
            return blocks.reshape(n_tasks, n_draws, height, width)
        return blocks.reshape(n_tasks, height, n_draws, width).transpose(0, 2, 1, 3)


class PrototypePrior(Prior, tag="prototype_prior"):
    """Maurer's prior: ``(1 - mu) * base kernel + mu * chorus kernel``, and ``lam`` per row.

    A search passes an array as ``lam``, and gets the means for each value from one decomposition.
    """

    mu: float
    lam: Any

    @property
    def exact_share(self) -> float:
        """The base kernel's share, if that kernel is exact."""
        return 0.0 if self.basis.exact is None else 1 - self.mu

    def tuned(self, mu: Any, lam: Any) -> Prior:
        """Check and apply the settings that are not ``None``."""
        if (mu is None or mu is self.mu) and (lam is None or lam is self.lam):
            return self
        mu = self.mu if mu is None else check_mu(mu)
        return replace(self, mu=mu, lam=self.lam if lam is None else check_positive(lam, "lam"))

    def features(self, design: Array, factor: Any) -> Array:
        """Return the base kernel's features, then the chorus's."""
        learned = design @ factor
        learned *= self.mu**0.5
        return np.concatenate([(1 - self.mu) ** 0.5 * design[:, : self.basis.n_base], learned], 1)

    def coefficients(self, on_features: Array, factor: Any) -> Array:
        """Apply the transpose of :meth:`features`."""
        n_base = self.basis.n_base
        coefficients = self.mu**0.5 * (on_features[:, n_base:] @ factor.T)
        coefficients[:, :n_base] += (1 - self.mu) ** 0.5 * on_features[:, :n_base]
        return coefficients

    def penalties(self, component: Component, n_rows: Array | float) -> Array:
        """Return ``lam * n_rows``. A task with no rows counts as one, to set its variance."""
        return np.array(self.lam * (n_rows + (n_rows <= 0)), ndmin=1)

    def noises(self, errors: Callable[[], Array], n_rows: Array | float) -> Array:
        """Estimate the noise from held-out errors, as ``lam`` fixes only a ratio to the signal."""
        return (_PRIOR_ROWS * self.components[0].noises + errors()) / (_PRIOR_ROWS + n_rows)

    def degrees(self, n_rows: float) -> float:
        """Return the task's rows plus the pseudo-rows of the past tasks' noise estimate."""
        return _PRIOR_ROWS + n_rows


class MixturePrior(Prior, tag="mixture_prior"):
    """Gaussians over the basis's coefficients, each with its own noise variances as penalties."""

    def tuned(self, mu: Any, lam: Any) -> Prior:
        """Return this prior; raise if ``mu`` or ``lam`` is given."""
        if mu is not None or lam is not None:
            raise ValueError(
                f"A BayesianMetaRidge's chorus has learned its own kernel and noise, so mu and "
                f"lam must be None, got mu={mu!r} and lam={lam!r}."
            )
        return self

    def penalties(self, component: Component, n_rows: Array | float) -> Array:
        """Return the noise variances, whatever the size; for a linear component, their mean."""
        if component.is_linear:
            mean = np.average(component.noises, weights=component.weights)
            return np.full(len(component.noises), mean)
        return component.noises

    def kernel_factor(self) -> Any:
        """Return a factor of the mixture's covariance."""
        if len(self.components) == 1:
            return self.components[0].factor
        joined = self.joined_factors()
        return ridge.psd_sqrt(joined @ joined.T)


class GroupedPrior(MixturePrior, tag="grouped_prior"):
    """The default prior of format 1, in which each group of members has a fixed total weight.

    For a task of one row, ``one_row_weights`` take the place of the members' own. ``factor`` gives
    the features of ``transform``, on which a saved pipeline's later steps were fitted.
    """

    groups: Array
    one_row_weights: Array
    factor: Array

    def shares(self, log_evidence: Callable[[], Array], n_rows: Array | float) -> Array:
        """Return the members' posterior weights, normalised within each group."""
        is_one_row = (n_rows > 0) & (n_rows <= 1)
        weights = np.where(is_one_row, self.one_row_weights, self.by_member("weights"))
        shares = log_evidence() + np.log(weights)
        for members in (self.groups == group for group in np.unique(self.groups)):
            total = weights[..., members].sum(axis=-1, keepdims=True)
            shares[..., members] = total * softmax(shares[..., members], axis=-1)
        return shares

    def kernel_factor(self) -> Array:
        """Return the saved factor, which leaves out the covariance between components."""
        return self.factor
