"""Seasonal cycles, as Fourier terms in time."""

import numpy as np

from sklearn_meta._data.dates import in_months, to_local
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


class Season(Frozen, tag="season"):
    """A cycle of length ``period``, in the clock's unit, with the first ``n_harmonics``.

    A cycle of ``n_months`` follows the calendar, whose months differ in length. Dates are read on
    the local clock of any ``zone``.
    """

    period: float
    n_harmonics: int
    n_months: int = 0
    zone: str | None = None

    def phases(self, time: Array) -> Array:
        """Return each time's place in the cycle, from 0 up to 1."""
        time = to_local(time, self.zone)
        return (in_months(time) / self.n_months if self.n_months else time / self.period) % 1

    def waves(self, time: Array) -> Array:
        """Return the cosine and the sine of each harmonic in turn, along a new last axis."""
        first = np.exp(2j * np.pi * self.phases(time))[..., None]
        return first.repeat(self.n_harmonics, axis=-1).cumprod(axis=-1).view(float)

    @property
    def spectra(self) -> Array:
        """The variances of :meth:`waves` in a smooth cycle and in a sharp one, as two rows."""
        powers = np.arange(1.0, self.n_harmonics + 1) ** np.array([[-3], [0]])
        return (powers / powers.sum(axis=1, keepdims=True)).repeat(2, axis=1)
