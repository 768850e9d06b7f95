"""The losses that can be certified: their values, ranges and descriptions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._utils import checks
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._certificate import percent, shown

LOSSES = ("squared", "absolute", "relative", "miss", "zero_one")


@dataclass(frozen=True)
class Loss:
    """A loss by its name. A miss is a prediction that is off by more than ``tolerance``."""

    name: str = "squared"
    tolerance: float | None = None

    @classmethod
    def checked(cls, name: Any, tolerance: Any) -> "Loss":
        """Check the user's ``loss`` and ``tolerance``."""
        checks.check_option(name, "loss", LOSSES)
        if name == "miss" and tolerance is None:
            raise ValueError(
                "loss='miss' needs a tolerance, got None. Pass tolerance=t, in the target's units, "
                "to count the predictions that are off by more than t."
            )
        if name != "miss" and tolerance is not None:
            raise ValueError(
                f"tolerance belongs to loss='miss', got tolerance={tolerance!r} and loss={name!r}. "
                "Pass loss='miss', or leave tolerance unset."
            )
        return cls(name, None if tolerance is None else checks.check_number(tolerance, "tolerance"))

    @property
    def is_of_labels(self) -> bool:
        """Whether this is a classification loss."""
        return self.name == "zero_one"

    @property
    def is_share(self) -> bool:
        """Whether each row's loss is 0 or 1. Such a loss needs no range, and is not convex."""
        return self.name in ("miss", "zero_one")

    @property
    def is_relative(self) -> bool:
        """Whether a task's absolute errors are divided by its absolute targets."""
        return self.name == "relative"

    def error(self, losses: Any) -> Any:
        """Turn mean losses into errors in the target's units, if they are in their squares."""
        return losses**0.5 if self.name == "squared" else losses

    def __call__(self, errors: Array) -> Array:
        """Return the loss of each difference between a prediction and its target."""
        if self.name == "squared":
            return errors**2
        sizes = np.abs(errors)
        return sizes if self.tolerance is None else (sizes > self.tolerance).astype(float)

    def largest(self, target_range: tuple[float, float] | None) -> float:
        """Return the largest possible loss of predictions that are clipped to the range."""
        if self.is_share:
            return 1.0
        if self.is_relative:
            raise ValueError(
                "A relative error has no largest value, so its mean cannot be bounded. Pass "
                "share=0.9 for the error that nine in ten tasks stay within."
            )
        if target_range is None or not checks.is_bounded(target_range):
            raise ValueError(
                f"A bound on the {self.name} error needs the range of the target, with both ends, "
                f"but target_range is {target_range}. Give target_range=(low, high), known in "
                "advance and not read off the data. Two claims need no range: share=0.9 for the "
                "error that nine in ten tasks stay within, and loss='miss' with tolerance=t for "
                "the share of predictions that are off by more than t."
            )
        return float(self(np.array(target_range[1] - target_range[0])))

    @property
    def _shown_tolerance(self) -> str:
        # A larger tolerance has no more misses, so it may be rounded up.
        assert self.tolerance is not None
        is_short = float(f"{self.tolerance:.6g}") == self.tolerance
        return shown(self.tolerance, "up", 6 if is_short else 3)

    def of_mean(self, target: str | None = None) -> str:
        """Name the mean loss, for a certificate's statement."""
        of = "" if target is None else f" of {target}"
        if self.name == "miss":
            return f"share of predictions{of} off by more than {self._shown_tolerance}"
        named = {"zero_one": "error rate", "relative": "relative error"}
        return named.get(self.name, f"mean {self.name} error") + of

    def of_error(self, target: str | None = None) -> str:
        """Name what :meth:`error` gives."""
        return self.of_mean(target).replace("mean squared error", "RMSE", 1)

    def shown(self, error: float, direction: str = "up") -> str:
        """Format an :meth:`error`."""
        if self.is_share or self.is_relative:
            return percent(error, 3, direction)
        return shown(error, direction)

    def amount(self, bound: float) -> str:
        """Format a bound on the mean loss, rounded up."""
        if self.name != "squared":
            return self.shown(bound)
        return f"{shown(bound**0.5)} (a mean squared error of {shown(bound)})"
