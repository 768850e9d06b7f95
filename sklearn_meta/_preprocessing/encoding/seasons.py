"""Dates as a trend, and Fourier features for the seasonal cycles that the past rows span."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dates import to_days
from sklearn_meta._preprocessing.encoding.coding import Coding
from sklearn_meta._utils.typing import Array, Matrix

# Each cycle's length in days, and the number of steps in which its phases are recorded.
CYCLES = {"year": (365.2425, 365), "week": (7.0, 7), "day": (1.0, 96)}
# Three harmonics give every weekday its own level.
_N_HARMONICS = 3
# Seven days span 6/7 of a week, and twelve months 11/12 of a year.
_WHOLE_CYCLE = 0.85
# A sinusoid has a standard deviation of 0.7. One is dropped if less than this is left after
# regressing it on those already kept.
_LEAST_STD = 0.25
# Monthly dates fall on at most four days of the month, and on any weekday by accident.
_MONTHLY = 4
# Waves are trusted up to the first share of a cycle from the past rows, and not from the second.
_REACH = (1 / 22, 1 / 11)

Wave = tuple[str, str, int]


def _wave(function: str, harmonic: int, phases: Array) -> Array:
    return getattr(np, function)(2 * np.pi * harmonic * phases)


def _phases(cycle: str, days: Array) -> Array:
    return (np.floor(days) if cycle == "week" else days) / CYCLES[cycle][0] % 1


def _strangeness(phases: Array, seen: Array) -> Array:
    """Return a number that rises from 0 to 1 as phases lie further from the ``seen`` ones."""
    ring = np.concatenate([seen[-1:] - 1, seen, seen[:1] + 1])
    after = np.searchsorted(ring, np.nan_to_num(phases))
    return np.interp(np.minimum(ring[after] - phases, phases - ring[after - 1]), _REACH, (0, 1))


@dataclass(frozen=True, eq=False)
class Calendar:
    """The steps of each cycle and the days of the month that dates fall on; added by union."""

    steps: dict[str, Array]

    @classmethod
    def of(cls, days: Array) -> "Calendar":
        """Record the dates that are not missing."""
        days = days[~np.isnan(days)]
        steps = {
            cycle: np.unique(np.round(_phases(cycle, days) * count) % count)
            for cycle, (_, count) in CYCLES.items()
        }
        dates = np.unique(np.floor(days)).astype(np.int64).astype("datetime64[D]")
        return cls(steps | {"month": np.unique(dates - dates.astype("datetime64[M]"))})

    def __add__(self, other: "Calendar") -> "Calendar":
        return Calendar({key: np.union1d(own, other.steps[key]) for key, own in self.steps.items()})

    def waves(self, span: float) -> tuple[Wave, ...]:
        """Choose the Fourier terms that are identifiable from dates spanning ``span`` days."""
        waves = []
        for cycle, (length, count) in CYCLES.items():
            is_accident = cycle == "week" and len(self.steps["month"]) <= _MONTHLY
            if span < _WHOLE_CYCLE * length or is_accident:
                continue
            phases = self.steps[cycle] / count
            kept = np.ones((len(phases), 1))
            for harmonic in range(1, _N_HARMONICS + 1):
                for function in ("sin", "cos"):
                    values = _wave(function, harmonic, phases)
                    if (values - kept @ np.linalg.lstsq(kept, values)[0]).std() > _LEAST_STD:
                        kept = np.column_stack([kept, values])
                        waves.append((cycle, function, harmonic))
        return tuple(waves)

    def seen(self, waves: tuple[Wave, ...]) -> tuple[tuple[str, Array], ...]:
        """Return the phases that dates fell on, for those of the waves' cycles that have a hole."""
        found = (
            (cycle, self.steps[cycle] / CYCLES[cycle][1]) for cycle in sorted({w[0] for w in waves})
        )
        return tuple(
            (cycle, phases)
            for cycle, phases in found
            if _strangeness(np.arange(CYCLES[cycle][1]) / CYCLES[cycle][1], phases).any()
        )


class Dates(Coding, tag="dates"):
    """Days since 1970 on the clock of ``zone``, then the ``waves``; or a duration's days.

    ``seen`` has the past rows' phases in the cycles that they cover only in part. Far from those,
    waves take their past means, and a target gains ``variance``.
    """

    kind: str
    zone: str | None = None
    waves: tuple[Wave, ...] = ()
    seen: tuple[tuple[str, Array], ...] = ()
    variance: float = 0.0

    @property
    def suffixes(self) -> list[str]:
        """The trend, then names such as ``_year_sin1``."""
        return ["_days", *("_{}_{}{}".format(*wave) for wave in self.waves)]

    @property
    def description(self) -> str:
        """The trend and any seasonal cycles, for a summary."""
        cycles = ", ".join(dict.fromkeys(cycle for cycle, _, _ in self.waves))
        return f"trend in days, and seasons of the {cycles}" if cycles else "trend in days"

    def __call__(self, column: Any, label: str, folds: Array | None) -> Matrix:
        """Return the trend and the waves."""
        if tables.is_blank(column):
            return np.full((len(column), 1 + len(self.waves)), np.nan)
        if (kind := tables.kind_of(column)) != self.kind:
            cell = next(cell for cell in tables.to_values(column).tolist() if cell is not None)
            raise ValueError(
                f"Expected {self.kind} in {label}, as in the past tasks, got "
                f"{'text' if isinstance(cell, str) else kind} such as {cell!r}. Convert the "
                "column, for example with pandas.to_datetime or pandas.to_timedelta."
            )
        days = to_days(column, self.zone)
        waves, seen = [], dict(self.seen)
        for cycle, function, harmonic in self.waves:
            waves.append(_wave(function, harmonic, phases := _phases(cycle, days)))
            if cycle in seen:
                mean = _wave(function, harmonic, seen[cycle]).mean()
                waves[-1] += _strangeness(phases, seen[cycle]) * (mean - waves[-1])
        return np.column_stack([days, *waves])

    def extra_variance(self, column: Any, kept: Array | float | None) -> Array | float:
        """Return the variance of an unseen part of a cycle."""
        if not self.seen or kept is None or tables.is_blank(column):
            return 0.0
        days = to_days(column, self.zone)
        shares = [_strangeness(_phases(cycle, days), phases) for cycle, phases in self.seen]
        return self.variance * np.nan_to_num(np.max(shares, axis=0))
