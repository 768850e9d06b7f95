"""Keep a wide Gaussian on the log scale from promising targets that have never been seen.

Its upper tail is a convenience of the model, yet after exponentiating it makes most of the mean.
"""

import numpy as np
from scipy.special import ndtr

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array


class Ceiling(Part, tag="ceiling"):
    """The logarithm of the ``highest`` past target, but at least ``room`` above a row's center."""

    highest: float
    room: float

    def __call__(self, center: Array, spread: Array) -> tuple[Array, Array]:
        """Return the center of the Gaussian cut off there, and the share of its spread left."""
        gap = np.minimum(np.maximum(self.highest - center, self.room) / spread, 30)
        pull = np.exp(-(gap**2) / 2) / np.sqrt(2 * np.pi) / ndtr(gap)
        return center - spread * pull, np.sqrt(1 - pull * (gap + pull))
