"""Rows with a basis's values at them, arranged as tasks of one size."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.rows import Rows
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.priors import Prior
from sklearn_meta._preprocessing.scaling import with_extra
from sklearn_meta._utils.typing import Array

# The weight of a dropped row. It stays in its place, so that tasks keep one shape.
TRACE = 1e-10


def noise_factors(prior: Prior, rows: Rows) -> Array | None:
    """Return the factor by which extra noise scales each row's precision, or ``None``."""
    if rows.extra_noise is None:
        return None
    noise = max(prior.mean_noise, TINY)
    return noise / with_extra(noise, rows.extra_noise)


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows in the model's units, the basis's ``values`` at them, and an ``index`` into both.

    Attributes
    ----------
    index : ndarray of shape (n_tasks, n_draws, n_rows)
        A draw is one choice of a task's rows. Rows to predict may have one draw for all.
    design : ndarray of shape (index.size, width)
        The values of the picked rows.
    factors : ndarray or None
        Multiplies each row's precision. Unlike a weight, it does not count the row more often.
    n_ties : float or None
        The task's number of duplicate targets, given when synthetic rows replace its real ones.
    """

    rows: Rows
    values: Array
    index: Array
    design: Array
    factors: Array | None = None
    n_ties: float | None = None

    @classmethod
    def of(cls, prior: Prior, rows: Rows) -> "Batch":
        """Evaluate the prior's basis, and return all rows as a batch of one task."""
        return cls.of_values(rows, prior.basis(rows.X), noise_factors(prior, rows))

    @classmethod
    def of_values(
        cls, rows: Rows, values: Array, factors: Array | None = None, n_ties: float | None = None
    ) -> "Batch":
        """Return all rows as a batch of one task, given the basis's values at them."""
        return cls(rows, values, np.arange(len(values))[None, None], values, factors, n_ties)

    def at(self, index: Array) -> "Batch":
        """Return a batch of the same stored rows with another ``index``."""
        design = self.values.take(index.ravel(), axis=0)
        return Batch(self.rows, self.values, index, design, self.factors, self.n_ties)

    def _picked(self, values: Array | None) -> Any:
        return None if values is None else values[self.index]

    @cached_property
    def y(self) -> Array:
        """The picked rows' targets. With several outputs, those replace the axis of draws."""
        y = self.rows.y[self.index]
        return y if self.rows.y.ndim == 1 else y[:, 0].mT

    @cached_property
    def weights(self) -> Array | None:
        """How many times each picked row counts, if the rows have weights."""
        return self._picked(self.rows.weights)

    @property
    def time(self) -> Any:
        """The picked rows' times, if the rows have any."""
        return self._picked(self.rows.time)

    @property
    def n_rows(self) -> Any:
        """Each task's weighted row count: a scalar if unweighted, else (n_tasks, n_draws, 1)."""
        if self.weights is None:
            return self.index.shape[-1]
        return self.weights.sum(axis=-1, keepdims=True)

    def likelihood(self, prior: Prior) -> Likelihood:
        """Return the likelihood of the picked rows."""
        return prior.likelihood.given(self._picked(self.rows.inputs))

    def factors_without(self, dropped: Array | None) -> Array | None:
        """Return the picked rows' precision factors, if any, less the ``dropped`` shares."""
        factors = self._picked(self.factors)
        if dropped is None:
            return factors
        return np.maximum(1 - dropped, TRACE) * (1 if factors is None else factors)

    def combination(self, coefficients: Array) -> Array:
        """Return ``design @ coefficients``, shaped like ``index``."""
        return (self.design @ coefficients).reshape(self.index.shape)

    def features(self, prior: Prior, factor: Any) -> Array:
        """Return the finite features of a component's kernel, along a new last axis."""
        features = prior.features(self.design, factor)
        return features.reshape(*self.index.shape, features.shape[1])
