"""Split one Gaussian prior into a mixture, for tasks of several kinds.

The mean of the past tasks' posteriors is a better prior than the one that gave them: it is one EM
step toward the best prior of any shape. Merging similar posteriors makes it small and smooth.
"""

import numpy as np

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile
from sklearn_meta._linalg.clusters import k_means
from sklearn_meta._linalg.ridge import covariance_factor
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
# Multiples of a cluster's noise, and their probabilities. They stand for a standard deviation
# of about 0.5 in the logarithms of tasks' noise variances, and need no further decomposition.
_NOISE_LEVELS = ((1 / 3, 0.1), (1.0, 0.8), (3.0, 0.1))


def split_prior(
    design: Design, at: Profile, uncertainty: Array, rng: np.random.Generator
) -> list[Component]:
    """Cluster the tasks' posteriors, and match each cluster's mean, covariance and noise.

    ``at`` is the single prior, fitted to these tasks, and ``uncertainty`` its mean's covariance.
    """
    # Here the prior's covariance is the identity, and a task's gradient is its posterior mean.
    squares, _ = at.whitened.residuals(at.mean)
    whitened = at.whitened.in_basis(at.relative_factor)
    means = at.gradients @ at.relative_factor
    noises = _task_noises(
        squares - at.noise * (means**2).sum(axis=1), whitened.sizes - whitened.energies()
    )
    effects = means @ at.factor.T
    _, labels = k_means(_descriptions(design, effects, noises, rng), _N_CLUSTERS, 20, rng)

    n_tasks, identity = len(labels), np.eye(means.shape[1])
    clusters = [labels == label for label in range(labels.max() + 1)]
    excesses = [means[c].T @ means[c] - whitened.gram(c)[:-1, :-1] for c in clusters]
    shared = _PRIOR_TASKS * sum(excesses) / (n_tasks + _PRIOR_TASKS)
    # Under a log link the rare high noise level would dominate a target's variance, so use one.
    priors, levels = [], ((1.0, 1.0),) if design.likelihood.link_name else _NOISE_LEVELS
    for cluster, excess in zip(clusters, excesses, strict=True):
        count = cluster.sum()
        centre = means[cluster].sum(axis=0) / (count + _PRIOR_TASKS)
        covariance = identity + (excess + shared) / (count + _PRIOR_TASKS)
        covariance -= np.outer(centre, centre)
        mean = at.mean + at.factor @ centre
        factor = covariance_factor(at.factor @ covariance @ at.factor.T + uncertainty)
        noise = (noises[cluster].sum() + noises.mean()) / (count + 1)
        multiples, shares = np.transpose(levels)
        priors.append(Component(mean, factor, multiples * noise, shares * count / n_tasks))
    return priors


def _task_noises(squares: Array, freedoms: Array) -> Array:
    """Return each task's noise variance from its residuals, shrunk toward the pooled one."""
    squares, freedoms = np.maximum(squares, 0), np.maximum(freedoms, 1e-8)
    pooled = squares.sum() / freedoms.sum()
    return np.maximum((squares + _PRIOR_ROWS * pooled) / (freedoms + _PRIOR_ROWS), NOISE_FLOOR)


def _descriptions(design: Design, effects: Array, noises: Array, rng: np.random.Generator) -> Array:
    """Return features to cluster tasks on: function shape, its size, intercept and noise."""
    probes = rng.permutation(len(design.tasks.y))[:_N_PROBES]
    shapes = effects @ np.hstack([design.tasks.within(part)[probes] for part in design.parts]).T
    shapes /= np.sqrt(shapes.var(axis=0).sum() + NOISE_FLOOR)
    sizes = np.log((shapes**2).sum(axis=1) + 0.05)
    traits = np.column_stack([sizes, effects[:, 0], np.log(noises)])
    traits = (traits - traits.mean(axis=0)) / np.sqrt(traits.var(axis=0) + NOISE_FLOOR)
    return np.hstack([shapes, traits / 2])
