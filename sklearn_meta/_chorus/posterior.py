"""Adapt a chorus to tasks. Everything here is in the model's units, and batched.

Support rows are given as indices of shape (tasks, draws, shots), query rows as (tasks, rows).
A last axis, where there is one, runs over a component's penalties.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from sklearn_meta._chorus.chorus import Chorus, Component
from sklearn_meta._core import ridge
from sklearn_meta._core.checks import check_mu, check_positive
from sklearn_meta._core.memory import require_gram
from sklearn_meta._core.typing import Array, Rows

# The past tasks' noise level counts as this many rows beside a new task's own errors.
PRIOR_ROWS = 4
_TINY = np.finfo(np.float64).eps ** 2


@dataclass(frozen=True, eq=False)
class Embedded:
    """Standardised rows, and the basis's values at them."""

    rows: Rows
    design: Array


@dataclass(frozen=True, eq=False)
class Model:
    """A chorus with the ``mu`` and ``lam`` to use; both are ``None`` for a Bayesian one."""

    chorus: Chorus
    mu: float | None
    lam: float | None

    @classmethod
    def of(cls, chorus: Any, mu: Any = None, lam: Any = None) -> "Model":
        """Check a consumer's arguments; ``None`` means as the chorus was learned."""
        if not isinstance(chorus, Chorus):
            raise TypeError(
                f"chorus must be a Chorus or None, got {type(chorus).__name__}. Pass a fitted "
                "learner's chorus_, or call its make_regressor()."
            )
        if chorus.mu is None and (mu is not None or lam is not None):
            raise ValueError(
                f"A BayesianMetaRidge's chorus has learned its own kernel and noise, so mu and "
                f"lam must be None, got mu={mu!r} and lam={lam!r}."
            )
        mu = chorus.mu if mu is None else check_mu(mu)
        return cls(chorus, mu, chorus.lam if lam is None else check_positive(lam, "lam"))

    @property
    def exact_share(self) -> float:
        """The weight of the part of the kernel that has no finite features."""
        return 0.0 if self.chorus._basis.exact is None or self.mu is None else 1 - self.mu

    def embed(self, rows: Rows) -> Embedded:
        """Evaluate the basis."""
        return Embedded(rows, self.chorus._basis(rows))

    def penalties(self, component: Component, total_weight: float) -> Array:
        """Return ridge's ``alpha`` for each member, on a task of this size."""
        if self.lam is None:
            return component.noises
        # With no rows any penalty gives the prior; that of one row sets its variance.
        return np.array([self.lam * (total_weight or 1.0)])

    def lift(self, component: Component, data: Embedded, index: Array) -> tuple[Array, Array]:
        """Return the prior mean and the finite features of some rows."""
        design = data.design[index.ravel()]
        features = self.chorus._features(design, component.factor, self.mu)
        mean = (design @ component.mean).reshape(index.shape)
        return mean, features.reshape(*index.shape, features.shape[1])

    def exact_blocks(self, A: Rows, left: Array, B: Rows, right: Array) -> Array:
        """Return stacked blocks of the part of the kernel that has no finite features."""
        assert self.chorus._basis.exact is not None
        return self.exact_share * self.chorus._basis.exact.blocks(A, left, B, right)

    def shares(self, log_evidence: Array, n_rows: Array | float) -> Array:
        """Return the members' weights, given how well each explains that many rows."""
        parts = self.chorus._components
        weights = np.where(
            (n_rows > 0) & (n_rows <= 1),
            np.concatenate([part.one_row_weights for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )
        groups = np.concatenate([part.groups for part in parts])
        shares = np.empty_like(log_evidence)
        for members in (groups == group for group in np.unique(groups)):
            logits = log_evidence[..., members] + np.log(weights[..., members])
            total = weights[..., members].sum(axis=-1, keepdims=True)
            shares[..., members] = total * softmax(logits, axis=-1)
        return shares


@dataclass(frozen=True, eq=False)
class Solved:
    """One component's ridge problems on the support rows, decomposed for any penalty."""

    component: Component
    spectrum: ridge.Spectrum
    features: Array
    weights: Array

    @classmethod
    def of(
        cls,
        model: Model,
        component: Component,
        data: Embedded,
        support: Array,
        y: Array,
        weights: Array | None = None,
        around_prior: bool = True,
    ) -> "Solved":
        """Decompose. ``y`` is shaped like ``support``, or has several targets for one draw."""
        n_tasks, n_draws, n_shots = support.shape
        is_weighted, weights = weights is not None, np.ones(n_shots) if weights is None else weights
        root = np.sqrt(weights)
        gram = None
        if model.exact_share:
            require_gram(n_shots)
            flat = support.reshape(-1, n_shots)
            gram = model.exact_blocks(data.rows, flat, data.rows, flat) * np.outer(root, root)
            gram = gram.reshape(n_tasks, n_draws, n_shots, n_shots)
        mean, features = model.lift(component, data, support)
        if is_weighted:
            features *= root[:, None]
        residuals = root * (y - mean if around_prior else y)
        return cls(component, ridge.Spectrum.of(features, residuals, gram), features, weights)

    def fit(self, penalties: Array) -> "Fit":
        """Keep what predictions under these penalties need."""
        spectrum = self.spectrum
        loadings, gains = self.features.mT @ spectrum.vectors, spectrum.gains(penalties)
        is_dual = spectrum.remainder is None
        dual = np.sqrt(self.weights)[:, None] * spectrum.vectors if is_dual else None
        return Fit(self.component, loadings, dual, gains, gains * spectrum.rotated[..., None])


@dataclass(frozen=True, eq=False)
class Fit:
    """One component's solutions, in the eigenvectors of the support's Gram matrix."""

    component: Component
    loadings: Array
    dual: Array | None
    gains: Array
    solution: Array

    def predict(
        self, model: Model, data: Embedded, query: Array, cross: Array | None, variance: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return the prior mean, the fitted deviation from it, and that function's variance."""
        mean, features = model.lift(self.component, data, query[:, None])
        projected = features @ self.loadings
        if cross is not None:
            projected += cross @ self.dual
        deviation = projected @ self.solution
        if not variance:
            return mean[..., None], deviation, None
        prior = np.einsum("...f,...f->...", features, features)
        prior += prior_diagonal(model, data, query)[:, None]
        remaining = prior[..., None] - projected**2 @ self.gains
        return mean[..., None], deviation, np.maximum(remaining, 0)


def prior_diagonal(model: Model, data: Embedded, index: Array) -> Array:
    """Return the diagonal of the part of the kernel that has no finite features."""
    exact = model.chorus._basis.exact
    if exact is None:
        return np.zeros(index.shape)
    return model.exact_share * exact.diagonal(data.rows[index.ravel()]).reshape(index.shape)


def cross_kernel(
    model: Model, support_rows: Rows, support: Array, data: Embedded, query: Array
) -> Array | None:
    """Return the exact kernel between query and support rows: (tasks, draws, rows, shots)."""
    if not model.exact_share:
        return None
    n_tasks, n_draws, n_shots = support.shape
    blocks = model.exact_blocks(data.rows, query, support_rows, support.reshape(n_tasks, -1))
    return blocks.reshape(n_tasks, -1, n_draws, n_shots).transpose(0, 2, 1, 3)


def solve_components(
    model: Model,
    data: Embedded,
    support: Array,
    y: Array,
    weights: Array | None = None,
    around_prior: bool = True,
) -> list[Solved]:
    """Decompose the support rows under each component."""
    parts = model.chorus._components
    return [Solved.of(model, part, data, support, y, weights, around_prior) for part in parts]


@dataclass(frozen=True, eq=False)
class Posterior:
    """A chorus adapted to support rows. It holds those rows only under an exact kernel."""

    model: Model
    fits: tuple[Fit, ...]
    shares: Array
    penalties: Array
    noises: Array
    support_rows: Rows
    support: Array | None

    @classmethod
    def of(cls, model: Model, solved: list[Solved], data: Embedded, support: Array) -> "Posterior":
        """Solve the decomposed problems at the model's own penalties."""
        total = float(solved[0].weights.sum())
        penalties = [model.penalties(part.component, total) for part in solved]
        fits = tuple(part.fit(penalty) for part, penalty in zip(solved, penalties, strict=True))
        if model.lam is None:
            evidence = [part.spectrum.log_evidence(part.component.noises, total) for part in solved]
            shares, noises = (
                model.shares(np.concatenate(evidence, -1), total),
                np.concatenate(penalties),
            )
        else:
            # lam fixes only the ratio of noise to signal; held-out errors give their size.
            residuals, slack = solved[0].spectrum.residuals(penalties[0])
            errors = (residuals**2 / np.maximum(slack, _TINY)).sum(axis=-2)
            noises = (PRIOR_ROWS * solved[0].component.noises + errors) / (PRIOR_ROWS + total)
            shares = np.ones(noises.shape)
        kept = (data.rows, support) if model.exact_share else (None, None)
        return cls(model, fits, shares, np.concatenate(penalties), noises, *kept)

    def predict(
        self, data: Embedded, query: Array, std: bool = False, around_prior: bool = True
    ) -> tuple[Array, Array | None]:
        """Return the mean, and a new observation's standard deviation: (tasks, draws, rows)."""
        cross = None
        if self.support is not None:
            cross = cross_kernel(self.model, self.support_rows, self.support, data, query)
        parts = [fit.predict(self.model, data, query, cross, std) for fit in self.fits]
        means = np.concatenate([around_prior * prior + fitted for prior, fitted, _ in parts], -1)
        mean = ridge.matvec(means, self.shares)
        if not std:
            return mean, None
        variances = np.concatenate([variance for *_, variance in parts if variance is not None], -1)
        variances = self.noises[..., None, :] * (1 + variances / self.penalties)
        spread = ridge.matvec(variances + (means - mean[..., None]) ** 2, self.shares)
        return mean, np.sqrt(np.maximum(spread, _TINY))


def predict_unadapted(model: Model, data: Embedded) -> tuple[Array, Array]:
    """Return the mean and standard deviation of each row of a task with no labelled rows."""
    index = np.arange(len(data.design))
    means, variances, weights = [], [], []
    for part in model.chorus._components:
        mean, features = model.lift(part, data, index)
        prior = (features**2).sum(axis=1) + prior_diagonal(model, data, index)
        means.append(np.repeat(mean[:, None], len(part.noises), axis=1))
        variances.append(part.noises * (1 + prior[:, None] / model.penalties(part, 0)))
        weights.append(part.weights)
    shares, members = np.concatenate(weights), np.hstack(means)
    mean = members @ shares
    spread = (np.hstack(variances) + (members - mean[:, None]) ** 2) @ shares
    return mean, np.sqrt(np.maximum(spread, _TINY))


def leave_one_out(model: Model, solved: list[Solved], free_intercept: bool = False) -> Array:
    """Return the residual of each support row under a refit without it."""
    weights = solved[0].weights
    root = np.sqrt(weights)
    total = weights.sum()
    if model.lam is not None:
        # A refit has one row's weight less, and so a smaller penalty.
        others = total - weights
        penalty = model.lam * np.where(others > 0, others, 1.0)
        residuals, slack = solved[0].spectrum.residuals(penalty[:, None])
        slack = slack[..., 0] - free_intercept * weights / total
        return residuals[..., 0] / np.maximum(slack, _TINY) / root
    return leave_one_out_mixture(model, solved)[0]


def leave_one_out_mixture(model: Model, solved: list[Solved]) -> tuple[Array, Array]:
    """Return those residuals under a Bayesian chorus, and their standard deviations."""
    weights = solved[0].weights
    root, total = np.sqrt(weights), weights.sum()
    errors, variances, evidence = [], [], []
    for part in solved:
        noise = part.component.noises
        residuals, slack = part.spectrum.residuals(noise)
        slack = np.maximum(slack, _TINY)
        own = -0.5 * (residuals**2 / (slack * noise) + weights[:, None] * np.log(noise))
        everything = part.spectrum.log_evidence(noise, total)[..., None, :]
        evidence.append(everything - own - 0.5 * np.log(slack))
        errors.append(residuals / slack / root[:, None])
        variances.append(noise / slack / weights[:, None])
    shares = model.shares(np.concatenate(evidence, axis=-1), (total - weights)[:, None])
    each = np.concatenate(errors, axis=-1)
    error = (shares * each).sum(axis=-1)
    spread = np.concatenate(variances, axis=-1) + (each - error[..., None]) ** 2
    return error, np.sqrt((shares * spread).sum(axis=-1))
