"""What becomes of one column that does not hold plain numbers."""

from typing import Any

import numpy as np

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Matrix
from sklearn_meta._utils.warning import quietly, warn
from sklearn_meta.exceptions import UnseenValueWarning


def warn_of_unseen(message: str) -> None:
    """Say that a column holds something that it never did in the past tasks."""
    warn(message, UnseenValueWarning)


def expecting_unseen_values() -> Any:
    """Silence that warning where tasks were held out by us, and any fold may lack a rare value."""
    return quietly(UnseenValueWarning)


class Coding(Frozen):
    """Turns a data frame's column into numeric ones."""

    @property
    def suffixes(self) -> list[str]:
        """What each of those adds to the column's name."""
        return [""]

    @property
    def description(self) -> str:
        """What they are, for a summary."""
        raise NotImplementedError

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return the numeric columns, with NaN for any gap that is still to be filled.

        ``label`` names the column in messages. ``folds`` has an entry for each row of past tasks.
        """
        raise NotImplementedError

    def extra_variance(self, column: Any, kept: Array | float | None) -> Array | float:
        """Return this column's part in :meth:`Encoder.extra_variance`.

        ``kept`` is the share of a shift in a whole task that its labelled rows leave unexplained.
        """
        return 0.0


class Blank(Coding, tag="blank"):
    """A column that had no value in any past row."""

    description = "ignored, as it was empty"

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return zeros, whatever it holds now."""
        return np.zeros((len(column), 1))
