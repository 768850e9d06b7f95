"""An e-process against the claim that losses have at most a given mean."""

from dataclasses import replace

import numpy as np

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array

_STAKES = np.array([0.05, 0.1, 0.2, 0.4, 0.8])
# Losing some wealth keeps the guarantee, and this keeps it finite.
_MOST_WEALTH = 1e100


class Evidence(Part, tag="evidence"):
    """The ``wealth`` of bets at each stake after ``count`` losses, and the ``highest`` value yet.

    A bet begins at every time ``t``, with a weight of ``1 / (t * (t + 1))``. While the claim holds
    each is a non-negative supermartingale, so by Ville's inequality the value ever reaches
    ``1 / delta`` with probability at most ``delta``.
    """

    wealth: tuple[float, ...] = (0.0,) * len(_STAKES)
    count: int = 0
    highest: float = 1.0

    @property
    def value(self) -> float:
        """The mean wealth, plus the weight of the bets that are yet to begin."""
        return sum(self.wealth) / len(self.wealth) + 1 / (self.count + 1)

    def after(self, ratios: Array) -> "Evidence":
        """Add some losses in turn, each divided by the claimed mean."""
        found = self
        for ratio in ratios.tolist():
            count = found.count + 1
            wealth = np.add(found.wealth, 1 / (count * (count + 1))) * (1 + _STAKES * (ratio - 1))
            found = Evidence(tuple(np.minimum(wealth, _MOST_WEALTH).tolist()), count, found.highest)
            found = replace(found, highest=max(found.highest, found.value))
        return found
