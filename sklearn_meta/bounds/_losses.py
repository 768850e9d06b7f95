"""The losses that can be certified: their values, ranges and descriptions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._utils import checks
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._certificate import rounded_up, with_rmse

LOSSES = ("squared", "absolute", "miss", "zero_one")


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
        if target_range is None or not checks.is_bounded(target_range):
            raise ValueError(
                f"A bound on the {self.name} error needs the range of the target, with both ends, "
                f"but target_range is {target_range}. Give target_range=(low, high), known in "
                "advance and not read off the data. Or bound the share of predictions that are off "
                "by more than t, which needs no range: give certify or make_bound_scorer "
                "loss='miss' and tolerance=t."
            )
        return float(self(np.array(target_range[1] - target_range[0])))

    @property
    def quantity(self) -> str:
        """The name of the mean loss, for a certificate's statement."""
        if self.name == "miss":
            return f"share of predictions off by more than {self.tolerance:.15g}"
        return "error rate" if self.is_of_labels else f"mean {self.name} error"

    def amount(self, bound: float) -> str:
        """Format a bound on the mean loss, rounded up."""
        if self.name == "squared":
            return with_rmse(bound)
        shown = rounded_up(bound)
        if self.name == "miss" and shown < 1:
            return f"{shown:g} (at least {100 - 100 * shown:.10g}% within {self.tolerance:.15g})"
        return f"{shown:g}"
