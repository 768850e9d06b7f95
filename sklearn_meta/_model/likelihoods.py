"""How a task's targets depend on its function."""

from collections.abc import Callable
from typing import Any

from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array


class Likelihood(Part):
    """Turns targets into weighted pseudo-targets, so that the Gaussian solver serves it."""

    def pseudo_targets(
        self, y: Array, solve: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array | None]:
        """Return targets for the solver, and the factors on their weights, if any.

        ``solve(targets, factors)`` gives the fitted function at the same rows, for a likelihood
        that has to iterate. All of these arrays are shaped (tasks, draws, rows).
        """
        raise NotImplementedError


class Gaussian(Likelihood, tag="gaussian", eq=True):
    """The function plus Gaussian noise."""

    def pseudo_targets(self, y: Array, solve: Any) -> tuple[Array, None]:
        """Return the targets as they are."""
        return y, None
