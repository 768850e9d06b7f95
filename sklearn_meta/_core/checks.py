"""Checks of scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_scalar


def check_between(value: Any, name: str, low: float, high: float, closed: str) -> float:
    """Return a finite real number that lies in the interval."""
    check_scalar(value, name, Real, min_val=low, max_val=high, include_boundaries=closed)
    if not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value}.")
    return float(value)


def check_positive(value: Any, name: str) -> float:
    """Return a finite number above zero."""
    return check_between(value, name, 0, math.inf, "neither")


def check_probability(value: Any, name: str) -> float:
    """Return a number strictly between 0 and 1."""
    return check_between(value, name, 0, 1, "neither")


def check_mu(value: Any) -> float:
    """Return the chorus's share of the kernel."""
    return check_between(value, "mu", 0, 1, "both")


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    """Return an integer of at least ``minimum``."""
    return int(check_scalar(value, name, Integral, min_val=minimum))


def check_shot_counts(n_shots: Any) -> list[int]:
    """Return one number of labelled rows, or several, as a sorted list without repeats."""
    return sorted({check_count(count, "n_shots", 0) for count in np.ravel(n_shots).tolist()})


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Refuse a value that is not one of the named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_target_range(value: Any) -> tuple[float, float] | None:
    """Return ``None`` or a finite, increasing pair."""
    if value is None:
        return None
    is_pair = np.shape(value) == (2,) and all(isinstance(end, Real) for end in value)
    if not (is_pair and -math.inf < value[0] < value[1] < math.inf):
        raise ValueError(
            f"target_range must be None or a finite pair (low, high) with low < high, "
            f"got {value!r}."
        )
    return float(value[0]), float(value[1])


def seed_from(random_state: Any) -> int:
    """Return an integer seed. ``None`` gives 0, so that results repeat by default."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return 0 if random_state is None else check_count(random_state, "random_state", 0)
