"""Few-shot episodes of held-out past tasks, predicted by each candidate of a blend."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.typing import Array

# All episodes together label this share of the table's rows, within these bounds.
_LABELLED_SHARE, _LABELLED_ROWS = 0.2, (500, 1500)
# The most episodes, and rows to predict in each.
_N_EPISODES, _N_ASKED = 300, 10


@dataclass(frozen=True, eq=False)
class Episodes:
    """Held-out rows, shaped (episodes, rows), and on a last axis each candidate's predictions.

    ``linear`` stacks the mean and standard deviation of the single Gaussian alone. That is
    linear in the labels, so it has no bias, whatever their distribution.
    """

    n_shots: int
    y: Array
    weights: Array
    inputs: Array | None
    means: Array
    variances: Array
    linear: Array

    @classmethod
    def of(
        cls,
        priors: list[Prior],
        design: Design,
        folds: Folds,
        n_shots: int,
        rng: np.random.Generator,
    ) -> "Episodes":
        """Predict other rows of tasks from ``n_shots`` random ones, by out-of-fold ``priors``."""
        tasks, found = design.tasks, []
        large = np.flatnonzero(tasks.sizes > n_shots)
        n_labelled = int(np.clip(_LABELLED_SHARE * len(tasks.y), *_LABELLED_ROWS))
        count = min(_N_EPISODES, n_labelled // max(n_shots, 1), tasks.sizes[large].sum())
        chosen = np.resize(large, count)
        # Each episode takes consecutive rows, from a random place in its task's shuffled rows.
        shuffled = np.lexsort((rng.random(len(tasks.y)), tasks.task_of_row))
        sizes, first = tasks.sizes[chosen, None], tasks.offsets[chosen, None]
        asked = n_shots + np.arange(min(_N_ASKED, sizes.max() - n_shots))
        steps = np.append(np.arange(n_shots), asked)
        rows = shuffled[first + (rng.integers(sizes) + steps) % sizes]
        own, values = tasks[rows.ravel()], design.values(rows.ravel())
        batch = Batch.of_values(replace(own, weights=None), values, own.weights)
        index = np.arange(rows.size).reshape(rows.shape)
        for fold, prior in enumerate(priors):
            if len(some := np.flatnonzero(folds.labels[chosen] == fold)):
                known, query = np.split(index[some, None], [n_shots], axis=-1)
                found.append((some, *_by_candidate(prior, batch.at(known), batch.at(query))))
        order, *predictions = map(np.concatenate, zip(*found, strict=True))
        query = rows[order, n_shots:]
        weights = tasks.counts[query] * (asked < sizes[order])
        inputs = None if tasks.inputs is None else tasks.inputs[query]
        return cls(n_shots, tasks.y[query], weights / weights.sum(), inputs, *predictions)

    def average(self, values: Array) -> Array:
        """Return the weighted mean over the held-out rows, keeping any further axes."""
        return np.tensordot(self.weights, values)

    def error_products(self) -> Array:
        """Return the mean products of the candidates' errors."""
        errors = self.means - self.y[..., None]
        return self.average(errors[..., None] * errors[..., None, :])

    def moments(self, shares: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of a blend."""
        mean = self.means @ shares
        variance = (self.variances + (self.means - mean[..., None]) ** 2) @ shares
        return mean, np.sqrt(np.maximum(variance, TINY))


def _by_candidate(prior: Prior, known: Batch, query: Batch) -> tuple[Array, ...]:
    """Return each candidate's means and variances, and the linear predictions."""
    shape, places = query.index.shape[::2], prior.candidates
    if not known.index.size:  # Episodes without rows share one posterior.
        known, query = known.at(known.index[:1]), query.at(query.index.reshape(1, 1, -1))
    latent, owners = condition(prior, known).predict(query), np.eye(places[-1] + 1)[places]
    # Any further members are the heavy tail's, which every candidate has.
    factors = np.ones((latent.means.shape[-1], owners.shape[1]))
    factors[: len(places)] = owners / (prior.by_member("weights") @ owners)
    center, variances = latent.mean()[..., None], latent.variances() + latent.noises
    gaps, single = latent.means - center, np.argmax(places == 1)
    means = latent.shares * gaps @ factors
    squares = latent.shares * (variances + gaps**2) @ factors
    linear = np.stack([latent.means[..., single], np.sqrt(variances[..., single])], axis=-1)
    return tuple(each.reshape(*shape, -1) for each in (center + means, squares - means**2, linear))
