"""Split one Gaussian prior into a mixture, for tasks of several kinds.

The mean of the past tasks' posteriors is a better prior than the one that gave them: it is one EM
step toward the best prior of any shape. Merging similar posteriors makes it small and smooth.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile
from sklearn_meta._linalg.clusters import k_means
from sklearn_meta._linalg.ridge import cholesky_factor
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# Each cluster costs a new task one more decomposition, so they are few.
_N_CLUSTERS = 6
# Each cluster is shrunk toward the single prior, which has the weight of this many tasks.
_PRIOR_TASKS = 8
# Each task's noise variance is shrunk toward the pooled one, with the weight of this many rows.
_PRIOR_ROWS = 4
# Tasks' functions are compared at this many rows.
_N_PROBES = 128
# Multiples of a component's noise variance, which need no further decomposition, and their weights
# before any task is seen.
_MULTIPLES = 3.0 ** np.arange(-3, 4)
_USUAL_WEIGHTS = np.array([0.002, 0.002, 0.1, 0.784, 0.1, 0.01, 0.002])
# The outer multiples are kept only if the past tasks give them this much weight.
_LEAST_WEIGHT = 0.005
_N_STEPS = 20


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each past task's cluster, and the sum of squares and degrees of freedom of its residuals.

    A task ``is_tied`` if all its targets are equal.
    """

    labels: Array
    squares: Array
    freedoms: Array
    is_tied: Array
    has_levels: bool

    @classmethod
    def of(cls, design: Design, at: Profile, rng: np.random.Generator) -> "Clusters":
        """Cluster the tasks' posteriors under the single prior ``at``, which was fitted to them."""
        means, fitted = _posterior_means(at), at.whitened.energies(at.relative_factor)
        squares = at.whitened.residuals(at.mean)[0] - at.noise * (means**2).sum(axis=1)
        squares, freedoms = np.maximum(squares, 0), at.whitened.sizes - fitted
        y, starts = design.tasks.y, design.tasks.offsets[:-1]
        is_tied = np.maximum.reduceat(y, starts) == np.minimum.reduceat(y, starts)
        # Under a log link the rare high noise level would dominate a target's variance.
        has_levels = not design.likelihood.link_name
        one = cls(np.zeros(0), squares, np.maximum(freedoms, 1e-8), is_tied, has_levels)
        traits = _descriptions(design, means @ at.factor.T, one.noises, rng)
        return replace(one, labels=k_means(traits, _N_CLUSTERS, 20, rng)[1])

    @cached_property
    def pooled(self) -> float:
        """The noise variance of all tasks together."""
        return max(float(self.squares.sum() / self.freedoms.sum()), NOISE_FLOOR)

    @cached_property
    def noises(self) -> Array:
        """Each task's noise variance, shrunk toward the pooled one."""
        return (self.squares + _PRIOR_ROWS * self.pooled) / (self.freedoms + _PRIOR_ROWS)

    def noise_levels(self, noises: Array | float) -> tuple[Array, Array]:
        """Return multiples of the tasks' expected ``noises``, and their weights, by EM."""
        if not self.has_levels:
            return np.ones(1), np.ones(1)
        # Equal targets come from rounding or a floor, and are no evidence of a tiny noise.
        ratios = np.maximum(self.squares / noises, self.is_tied * self.freedoms / 3)
        ratios = ratios[:, None] / _MULTIPLES
        densities = softmax(-(ratios + self.freedoms[:, None] * np.log(_MULTIPLES)) / 2, axis=1)
        weights = _USUAL_WEIGHTS
        for _ in range(_N_STEPS):
            counts = weights * (densities.T @ (1 / (densities @ weights)))
            weights = (counts + _PRIOR_TASKS * _USUAL_WEIGHTS) / (len(ratios) + _PRIOR_TASKS)
        is_kept = np.maximum(weights, _USUAL_WEIGHTS) > _LEAST_WEIGHT
        return _MULTIPLES[is_kept], weights[is_kept] / weights[is_kept].sum()

    @cached_property
    def _noise_by_cluster(self) -> tuple[Array, Array, Array]:
        totals = np.bincount(self.labels, self.noises) + self.noises.mean()
        noises = totals / (np.bincount(self.labels) + 1)
        return noises / self.pooled, *self.noise_levels(noises[self.labels])

    def split(self, at: Profile, uncertainty: Array, among: Array) -> tuple[Component, ...]:
        """Match each cluster's mean, covariance and noise.

        ``at`` is a single prior, fitted to the first tasks that ``among`` marks, and
        ``uncertainty`` the covariance of its mean.
        """
        basis, means = at.relative_factor, _posterior_means(at)
        labels, (noises, multiples, shares) = self.labels[: len(among)], self._noise_by_cluster
        clusters = {label: among & (labels == label) for label in np.unique(labels[among])}
        excesses = [
            means[c[among]].T @ means[c[among]] - basis.T @ at.whitened.gram(c)[:-1, :-1] @ basis
            for c in clusters.values()
        ]
        shared, priors = _PRIOR_TASKS * sum(excesses) / (len(means) + _PRIOR_TASKS), []
        for (label, cluster), excess in zip(clusters.items(), excesses, strict=True):
            count = cluster.sum()
            centre = means[cluster[among]].sum(axis=0) / (count + _PRIOR_TASKS)
            covariance = np.eye(len(centre)) + (excess + shared) / (count + _PRIOR_TASKS)
            covariance -= np.outer(centre, centre)
            factor = cholesky_factor(at.factor @ covariance @ at.factor.T + uncertainty)
            levels = multiples * noises[label] * at.noise, shares * count / len(means)
            priors.append(Component(at.mean + at.factor @ centre, factor, *levels))
        return tuple(priors)


def _posterior_means(at: Profile) -> Array:
    # Where the prior's covariance is the identity, a task's gradient is its posterior mean.
    return at.gradients @ at.relative_factor


def _descriptions(design: Design, effects: Array, noises: Array, rng: np.random.Generator) -> Array:
    """Return features to cluster tasks on: function shape, its size, intercept and noise."""
    probes = rng.permutation(len(design.tasks.y))[:_N_PROBES]
    levels = design.task_means[design.tasks.task_of_row[probes]]
    shapes = effects @ (design.values(probes) - levels).T
    shapes /= np.sqrt(shapes.var(axis=0).sum() + NOISE_FLOOR)
    sizes = np.log((shapes**2).sum(axis=1) + 0.05)
    traits = np.column_stack([sizes, effects[:, 0], np.log(noises)])
    traits = (traits - traits.mean(axis=0)) / np.sqrt(traits.var(axis=0) + NOISE_FLOOR)
    return np.hstack([shapes, traits / 2])
