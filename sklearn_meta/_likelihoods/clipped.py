"""The standard deviations and covariances of targets that are clipped to their range."""

from dataclasses import dataclass

import numpy as np
from scipy.special import factorial, softmax

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array

# Clipping makes a kink, which an even grid integrates better than a Gauss-Hermite rule.
_NODES = np.linspace(-6, 6, 161)
_WEIGHTS = softmax(-(_NODES**2) / 2)
_N_TERMS, _N_BINS = 16, 64
# A count lies within this many standard deviations below and above its mean.
_BELOW, _ABOVE = 8, 30
# A row far outside the range keeps this share of its standard deviation, so that none is zero.
_LEAST_SHARE = 1e-6


def _std(values: Array, chances: Array) -> Array:
    gaps = values - np.sum(values * chances, axis=1, keepdims=True)
    return np.sqrt(np.sum(gaps**2 * chances, axis=1))


@dataclass(frozen=True, eq=False)
class Clipped:
    """Rows with a Gaussian on the scale of the link, whose targets are clipped to ``limits``."""

    likelihood: Likelihood
    center: Array
    stated: Array
    noise: bool
    limits: tuple[float, float]

    @property
    def _is_discrete(self) -> bool:
        return self.noise and isinstance(self.likelihood, Discrete)

    def _targets(self, rows: Array | slice, nodes: Array) -> Array:
        """Return targets that are a function of the Gaussian, at some of its standard scores."""
        values = self.center[rows, None] + self.stated[rows, None] * nodes
        return self.likelihood.at(rows).with_last_axis.expected(values)

    def _reach(self, std: Array) -> Array:
        """Return the least and the largest target that each row may have before clipping."""
        if not self._is_discrete:
            return self._targets(slice(None), _NODES[[0, -1]]).T
        assert isinstance(self.likelihood, Discrete)
        ends = self.likelihood.mean(self.center, self.stated) + np.outer([-_BELOW, _ABOVE], std)
        return np.clip(ends, 0, self.likelihood.largest)

    def _binned(self, rows: Array, reach: Array) -> tuple[Array, Array]:
        """Return counts and their probabilities, merged into bins if there are many."""
        likelihood = self.likelihood.at(rows)
        assert isinstance(likelihood, Discrete)
        (low, high), steps = np.floor(np.clip(reach, *self.limits))[..., None], np.arange(_N_BINS)
        widening = np.floor((high - low) * (steps / steps[-1]) ** 2)
        edges = np.minimum(low + np.maximum(steps, widening), high)
        gaussian = self.center[rows], self.stated[rows]
        above = np.column_stack([likelihood.chance(each, *gaussian, True) for each in edges.T])
        middles = np.hstack([low, (edges[:, :-1] + 1 + edges[:, 1:]) / 2, high + 1])
        return middles, np.maximum(-np.diff(above, prepend=1, append=0), 0)

    def std(self, unclipped: Array) -> Array:
        """Return the standard deviations, given those before clipping."""
        result, reach = unclipped.copy(), self._reach(unclipped)
        near = np.flatnonzero((reach[0] < self.limits[0]) | (reach[1] > self.limits[1]))
        for rows in map(near.__getitem__, chunks(len(near), len(_NODES), BATCH_CELLS)):
            if self._is_discrete:
                values, chances = self._binned(rows, reach[:, rows])
            else:
                values, chances = self._targets(rows, _NODES), _WEIGHTS
            result[rows] = _std(np.clip(values, *self.limits), chances)
        return np.maximum(result, _LEAST_SHARE * unclipped)

    def covariance(self, rows: Array, correlation: Array, shares: Array) -> Array:
        """Return the covariance of different rows, whose standard deviations keep these shares."""
        if self._is_discrete:  # Counts roughly keep their correlations.
            own = self.likelihood.at(rows)
            total = own.covariance(self.center[rows], self.stated[rows], correlation)
            return total * np.outer(shares, shares)
        # Mehler's series in Hermite polynomials stays positive definite when it is cut short.
        polynomials = np.polynomial.hermite_e.hermevander(_NODES, _N_TERMS)[:, 1:]
        polynomials /= np.sqrt(factorial(np.arange(1, _N_TERMS + 1)))
        values = np.clip(self._targets(rows, _NODES), *self.limits)
        terms = (values - (values @ _WEIGHTS)[:, None]) * _WEIGHTS @ polynomials
        total = np.zeros_like(correlation)
        for term in terms.T[::-1]:
            total += np.outer(term, term)
            total *= correlation
        return total
