"""The interface for encoding one column that does not hold plain numbers."""

from typing import Any

import numpy as np

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Matrix
from sklearn_meta._utils.warning import quietly, warn
from sklearn_meta.exceptions import UnseenValueWarning


def warn_of_unseen(message: str) -> None:
    """Warn that a column holds a value that no past task had."""
    warn(message, UnseenValueWarning)


def expecting_unseen_values() -> Any:
    """Silence ``UnseenValueWarning`` in internal splits, where a fold may lack a rare value."""
    return quietly(UnseenValueWarning)


class Coding(Frozen):
    """Turns a data frame's column into numeric ones."""

    @property
    def suffixes(self) -> list[str]:
        """The suffix that each encoded column adds to the input column's name."""
        return [""]

    @property
    def description(self) -> str:
        """A description of the encoding, for a summary."""
        raise NotImplementedError

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return the numeric columns, with NaN for missing values that are left to the imputer.

        ``label`` names the column in messages. ``folds`` is each row's fold, for past tasks only.
        """
        raise NotImplementedError

    def extra_variance(self, column: Any, kept: Array | float | None) -> Array | float:
        """Return this column's part in :meth:`Encoder.extra_variance`.

        ``kept`` is the share of a task-wide offset that the task's labelled rows leave unexplained.
        """
        return 0.0


class Blank(Coding, tag="blank"):
    """A column that had no value in any past row."""

    description = "ignored, as it was empty"

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return zeros, whatever the column holds."""
        return np.zeros((len(column), 1))
