"""Stretch intervals by their recent misses, after quantile tracking (Angelopoulos et al. 2023)."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

COVERAGES = np.array([0.5, 0.8, 0.9, 0.95, 0.99])
N_HORIZONS = 3
# From this stretch an interval is the whole line, which bounds the share of misses.
_MOST = 100


def _stretches(logs: Array) -> Array:
    return np.where(logs < np.log(_MOST), np.exp(logs), np.inf)


class Tracker(Frozen, tag="tracker"):
    """The logarithms of the stretches, one for each horizon and each of the ``COVERAGES``.

    A *batch* is all forecasts from one origin at one horizon. Its share of misses, less the allowed
    one, is added to that horizon's logarithm, which never falls below zero. The latest origins'
    batches stay open, so that their rows may arrive in any number of parts.

    Attributes
    ----------
    step, latest : float
        The length of a step, and the latest time of any labelled row.
    settled : ndarray of shape (N_HORIZONS, n_coverages)
        The logarithms after all closed batches.
    origins : ndarray of shape (n_open,)
        The earlier values of ``latest``, in ascending order.
    issued, misses : ndarray of shape (n_open, N_HORIZONS, n_coverages)
        The logarithms as they were at each origin, and its batches' numbers of misses.
    counts : ndarray of shape (n_open, N_HORIZONS)
        The batches' numbers of rows.
    """

    step: float
    latest: float
    settled: Array
    origins: Array
    issued: Array
    misses: Array
    counts: Array

    @classmethod
    def starting(cls, step: float, latest: float) -> "Tracker":
        """Return a tracker that has seen no miss."""
        none = np.zeros((0, N_HORIZONS, len(COVERAGES)))
        return cls(step, latest, none.sum(axis=0), np.zeros(0), none, none, none[..., 0])

    def _after(self, n_origins: int) -> Array:
        logs = self.settled
        for misses, counts in zip(self.misses[:n_origins], self.counts[..., None], strict=False):
            excess = (misses - (1 - COVERAGES) * counts) / np.maximum(counts, 1)
            logs = np.maximum(logs + excess, 0)
        return logs

    def horizons(self, time: Array, origin: float) -> Array:
        """Return the number of steps from the origin, or zero for times that are not after it."""
        return (time > origin) * np.maximum(np.rint((time - origin) / self.step), 1).astype(np.intp)

    def reaching(self, time: float) -> "Tracker":
        """If the time is later than any so far, open an origin, and close the oldest if need be."""
        if time <= self.latest:
            return self
        n_closed, now = int(len(self.origins) == N_HORIZONS), self._after(N_HORIZONS)
        added = self.latest, now, 0 * now, 0 * now[:, 0]
        pairs = zip((self.origins, self.issued, self.misses, self.counts), added, strict=True)
        arrays = (np.concatenate([old[n_closed:], [new]]) for old, new in pairs)
        return Tracker(self.step, time, self._after(n_closed), *arrays)

    def judging(self, number: int, horizons: Array, ratios: Array) -> "Tracker":
        """Count rows of an open origin, given the stretch that each needed at each coverage."""
        misses, counts = self.misses.copy(), self.counts.copy()
        is_missed = ratios > _stretches(self.issued[number, horizons - 1])
        np.add.at(misses[number], horizons - 1, is_missed)
        np.add.at(counts[number], horizons - 1, 1)
        return replace(self, misses=misses, counts=counts)

    def stretch(self, time: Array, coverage: float) -> Array:
        """Return the factors on the intervals of rows to predict.

        Further horizons get the last one's, and other coverages an interpolated one. No interval is
        left narrower than one of lower coverage.
        """
        logs, lower = self._after(N_HORIZONS), coverage > COVERAGES
        own = _stretches(np.array([np.interp(coverage, COVERAGES, each) for each in logs]))
        widths = ndtri((1 + COVERAGES[lower]) / 2) / ndtri((1 + coverage) / 2)
        own = np.maximum(own, np.max(_stretches(logs[:, lower]) * widths, axis=1, initial=1))
        return np.append(1, own)[np.minimum(self.horizons(time, self.latest), N_HORIZONS)]
