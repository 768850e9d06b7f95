"""One of several classes against the rest. A model of them all has a stage for each."""

from dataclasses import replace
from typing import Self

import numpy as np

from sklearn_meta._likelihoods.bernoulli import Bernoulli
from sklearn_meta._utils.typing import Array


class Categorical(Bernoulli, tag="categorical"):
    """The function is the log-odds of the class at ``position``. Targets are such positions."""

    position: int = 0

    has_numbers = False
    support = "the position of a class"

    @property
    def stages(self) -> tuple[Self, ...]:
        """The likelihood of each of the later classes."""
        return tuple(replace(self, position=each) for each in range(1, len(self.classes)))

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The classes."""
        return [("Classes", ", ".join(map(str, self.classes)) + "; each against the rest")]

    def allows(self, y: Array) -> Array:
        """Mark the positions of classes."""
        return np.isin(y, np.arange(len(self.classes)))

    def standardised(self, y: Array, origin: float, unit: float) -> Array:
        """Return 1 for this class, and 0 for the others."""
        return 1.0 * (y == self.position)

    def link(self, y: Array) -> Array:
        """Return the working response of this class."""
        return self.latent(self.standardised(y, 0, 1))

    def expectations(self, center: Array, std: Array) -> Array:
        """Return this class's probability, and zero for the others, along a new first axis."""
        found = np.zeros((len(self.classes), *center.shape))
        found[self.position] = np.maximum(self.mean(center, std), 1e-300)
        return found
