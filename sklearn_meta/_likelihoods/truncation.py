"""Truncate a wide Gaussian on the log scale near the highest past target.

Its upper tail is a convenience of the model, yet after exponentiating it makes most of the mean.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array


class Truncation(Part, tag="truncation"):
    """An upper limit: the ``highest`` past log target, or center plus ``room`` if larger."""

    highest: float
    room: float

    def __call__(self, center: Array, std: Array) -> tuple[Array, Array]:
        """Return a Gaussian's center, and the factor on its standard deviation, once truncated.

        The result has the truncated distribution's variance, and after exponentiating its mean.
        """
        gap = np.minimum(np.maximum(self.highest - center, self.room) / std, std + 30)
        pull = np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) / ndtr(gap)
        lost = pull * (gap + pull)
        shift = lost * std**2 / 2 + log_ndtr(gap - std) - log_ndtr(gap)
        return center + shift, np.sqrt(1 - lost)
