"""What every likelihood answers, and the answers for Gaussian noise."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array


class Likelihood(Part):
    """Leads from a Gaussian on the scale of the link to targets. Its tag is the user's name for it.

    That Gaussian has a ``center`` and a ``spread``. For a continuous target it includes the noise,
    which a discrete one adds afterwards. Without ``noise``, the subject is a row's expected target.
    """

    is_discrete: ClassVar[bool] = False
    # The scale on which a task's function is linear in its features, if not the target's.
    link_name: ClassVar[str | None] = None
    # What the targets must be, and what to do if they are not.
    support: ClassVar[str] = ""
    remedy: ClassVar[str] = ""

    @property
    def labels(self) -> Array | None:
        """The classes that the targets 0 and 1 stand for, if they do."""
        return None

    def allows(self, y: Array) -> Array:
        """Mark the targets that are possible."""
        return np.ones(len(y), dtype=bool)

    def check(self, y: Array, locate: Callable[[int], str]) -> None:
        """Refuse a target that is impossible."""
        if self.support and not (allowed := self.allows(y)).all():
            row = int(allowed.argmin())
            raise ValueError(
                f"likelihood={self.tag!r} needs {self.support} in y, got {y[row]:.12g} in "
                f"{locate(row)}. {self.remedy}"
            )

    def link(self, y: Array) -> Array:
        """Put targets on the scale of the link; only roughly if they are discrete."""
        return y

    def steadied(self, y: Array) -> Array:
        """Put targets on a scale where their noise is of about one size."""
        return self.link(y)

    def mean(self, center: Array, spread: Array) -> Array:
        """Return the expected target."""
        return center

    def recentred(self, center: Array, spread: Array, other: Array) -> Array:
        """Return the center that has about the same mean under an ``other`` spread."""
        return center

    def std(self, center: Array, spread: Array, noise: bool) -> Array:
        """Return the standard deviation."""
        return spread

    def covariance(self, center: Array, spread: Array, correlation: Array) -> Array:
        """Return the covariance between different rows; the diagonal is left to :meth:`std`."""
        correlation *= spread
        correlation *= spread[:, None]
        return correlation

    def observe(self, values: Array, noise: bool, random: np.random.Generator) -> Array:
        """Turn draws from the Gaussian into targets."""
        return values

    def surprise(self, y: Array, center: Array, spread: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target."""
        return np.abs(self.link(y) - center) / spread

    def interval(self, center: Array, spread: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles at which a standard normal is ``-width`` and ``width``."""
        return center - width * spread, center + width * spread


class Gaussian(Likelihood, tag="gaussian", eq=True):
    """The function plus Gaussian noise."""


GAUSSIAN = Gaussian()
