"""Keep a wide Gaussian on the log scale from promising targets that have never been seen.

Its upper tail is a convenience of the model, yet after exponentiating it makes most of the mean.
"""

import numpy as np
from scipy.special import log_ndtr, ndtr

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array


class Truncation(Part, tag="ceiling"):
    """The logarithm of the ``highest`` past target, but at least ``room`` above a row's center."""

    highest: float
    room: float

    def __call__(self, center: Array, spread: Array) -> tuple[Array, Array]:
        """Return the center of a stand-in for the Gaussian cut off there, and its share of spread.

        It has the same spread, and after exponentiating the same mean.
        """
        gap = np.minimum(np.maximum(self.highest - center, self.room) / spread, spread + 30)
        pull = np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) / ndtr(gap)
        lost = pull * (gap + pull)
        shift = lost * spread**2 / 2 + log_ndtr(gap - spread) - log_ndtr(gap)
        return center + shift, np.sqrt(1 - lost)
