"""Categorical columns: one-hot encoding for few levels, target encoding for many."""

from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from sklearn_meta._data import tables
from sklearn_meta._data.reading.text import KEEP_APART, clean, plain_text
from sklearn_meta._preprocessing.encoding.coding import Coding, warn_of_unseen
from sklearn_meta._utils.typing import Array, Matrix

# Warn if the probability of so many new levels, judging by the past tasks, is below this.
_SURPRISING = 1e-3
# Also warn if new levels fill this many times as many rows as expected.
_TOO_COMMON = 20


def _plain(label: str) -> str:
    text = plain_text(label)
    return {"false": "0", "true": "1"}.get(text, text)


class Categories(Coding):
    """The past levels: sorted ``labels``, and then the missing value if there was one.

    ``novelty`` is the share of past rows whose level no other task had. ``variances`` holds each
    level's :meth:`extra_variance` followed by that of a new level, or the new level's alone.
    """

    labels: tuple[str, ...]
    has_missing: bool = field(default=False, kw_only=True)
    novelty: float = field(default=1.0, kw_only=True)
    is_task_level: bool = field(default=False, kw_only=True)
    variances: Array = field(default_factory=lambda: np.zeros(1), kw_only=True)

    @property
    def n_levels(self) -> int:
        """The number of levels, counting the missing value if there was one."""
        return len(self.labels) + self.has_missing

    @property
    def is_shared(self) -> bool:
        """Whether a new level will come in many of a task's rows."""
        return self.is_task_level

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def _clean_places(self) -> dict[str, int]:
        # Save formats 1 and 2 stored labels without cleaning them.
        return {clean(label): place for label, place in self._places.items()}

    @cached_property
    def _by_plain_text(self) -> dict[str, str]:
        return {_plain(label): label for label in self.labels}

    def codes(self, column: Any, label: str | None = None) -> Array:
        """Return each row's level index, or -1 for a new level.

        If the column's ``label`` is given, raise on a near match and warn of unexpected new levels.
        """
        codes, found = tables.factorize(column)
        places = [self._places.get(each, -1) for each in found]
        if -1 in places:
            places = [
                self._clean_places.get(clean(each), -1) if place < 0 else place
                for each, place in zip(found, places, strict=True)
            ]
        levels = np.array([*places, len(self.labels) if self.has_missing else -1])[codes]
        if label is not None and levels.min(initial=0) < 0:
            new = [found[code] if code >= 0 else None for code in np.unique(codes[levels < 0])]
            if not tables.is_declared_category(column):
                self._refuse_near_matches(new, label)
            self._warn_of(new, levels < 0, label)
        return levels

    def _refuse_near_matches(self, new: list[str | None], label: str) -> None:
        for each in filter(None, new):
            if (known := self._by_plain_text.get(_plain(each))) is not None:
                raise ValueError(
                    f"In {label}, {each!r} nearly matches the past level {known!r}. If they are "
                    f"one, write it as it was fitted. {KEEP_APART}"
                )

    def _warn_of(self, new: list[str | None], is_new: Array, label: str) -> None:
        outcome = "It gets an average effect, and wider intervals."
        are_common = is_new.sum() > 1 + _TOO_COMMON * self.novelty * len(is_new)
        if are_common or bdtrc(len(new) - 1, len(is_new), self.novelty) < _SURPRISING:
            what = "a missing value" if new[0] is None else f"the level {new[0]!r}"
            warn_of_unseen(
                f"No past task had {what} in {label}; they had levels such as "
                f"{list(self.labels[:5])}. {outcome} Check the spelling, or fit on tasks with it."
            )

    def extra_variance(self, column: Any, kept: Array | float | None) -> Array | float:
        """Return the extra target variance of each row due to the uncertain effect of its level."""
        if not self.variances.any() or (kept is None and self.is_shared):
            return 0.0
        padded = np.pad(self.variances, (self.n_levels + 1 - len(self.variances), 0))
        return padded[self.codes(column)] * (
            kept**2 if self.is_task_level and kept is not None else 1
        )


class Indicators(Categories, tag="indicators"):
    """A column for each level. A new level is zero in all of them."""

    is_shared = True  # The levels are few.

    @property
    def suffixes(self) -> list[str]:
        """One suffix for each level."""
        return [f"_{label}" for label in self.labels] + ["_missing"] * self.has_missing

    @property
    def description(self) -> str:
        """The encoding and its number of levels, for a summary."""
        return f"indicators of {self.n_levels:,} levels"

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return sparse indicators."""
        codes = self.codes(column, label)
        is_known = codes >= 0
        starts = np.append(0, np.cumsum(is_known))
        cells = np.ones(starts[-1]), codes[is_known], starts
        return sparse.csr_array(cells, (len(codes), self.n_levels))


class TargetEncoding(Categories, tag="target_encoding"):
    """One column: the level's shrunken effect on the target across tasks, zero for a new level.

    Column ``k`` of ``effects`` was learned without fold ``k`` of the past tasks, and the last
    column from all of them. ``variance`` is the effects' prior variance; if it is zero, none are
    stored.
    """

    effects: Array
    variance: float = 0.0
    suffixes = ["_effect"]

    @property
    def description(self) -> str:
        """The encoding and its number of levels, for a summary."""
        if not self.variance:
            return "ignored, as its levels show no effect across tasks"
        return f"shrunken effect of {self.n_levels:,} levels"

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return each row's effect, out of fold if ``folds`` is given."""
        if not self.variance:
            return np.zeros((len(column), 1))
        codes = self.codes(column, label)
        return np.where(codes >= 0, self.effects[codes, -1 if folds is None else folds], 0)[:, None]
