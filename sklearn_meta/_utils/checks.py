"""Checks of the numbers and options that users pass."""

import math
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
from sklearn.utils.validation import has_fit_parameter

from sklearn_meta._utils.typing import Array

# The share of a range by which a value may overshoot it: enough for single precision.
ROUNDING = 1e-6


def check_number(
    value: Any, name: str, low: float = 0.0, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return a finite number in ``[low, high]``, or in ``(low, high)`` if ``strict``."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    number = float(value)
    inside = low < number < high if strict else low <= number <= high
    if not (inside and math.isfinite(number)):
        left = "(" if strict or math.isinf(low) else "["
        right = ")" if strict or math.isinf(high) else "]"
        raise ValueError(f"{name} must lie in {left}{low:g}, {high:g}{right}; got {number!r}.")
    return number


def check_positive(value: Any, name: str) -> float:
    """Return a finite number above zero."""
    return check_number(value, name, strict=True)


def check_probability(value: Any, name: str = "delta") -> float:
    """Return a number strictly between 0 and 1."""
    return check_number(value, name, 0.0, 1.0, strict=True)


def check_mu(value: Any) -> float:
    """Return the chorus's share of the kernel."""
    return check_number(value, "mu", 0.0, 1.0)


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return a whole number of at least ``least``."""
    # The size of a class can be too large for a float.
    exact = type(value) is int
    if not (exact or check_number(value, name, -math.inf).is_integer()) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value}.")
    return int(value)


def check_shot_counts(n_shots: Any) -> list[int]:
    """Return one number of labelled rows, or several, as a sorted list without repeats."""
    return sorted({check_count(count, "n_shots", 0) for count in np.ravel(n_shots).tolist()})


def check_option(value: Any, name: str, options: Collection[str]) -> None:
    """Refuse a value that is not one of the named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_target_range(value: Any) -> tuple[float, float] | None:
    """Return ``None`` or an increasing pair, of which one end may be infinite."""
    if value is None:
        return None
    if np.shape(value) == (2,) and all(isinstance(end, Real | None) for end in value):
        ends = zip(value, (-math.inf, math.inf), strict=True)
        low, high = (default if end is None else float(end) for end, default in ends)
        if low < high:
            return None if (low, high) == (-math.inf, math.inf) else (low, high)
    raise ValueError(
        "target_range must be None or a pair (low, high) with low < high, where None leaves an "
        f"end open; got {value!r}."
    )


def is_bounded(target_range: tuple[float, float] | None) -> bool:
    """Tell whether a checked range has both of its ends."""
    return target_range is not None and math.isfinite(target_range[1] - target_range[0])


def check_values(
    values: ArrayLike, name: str, low: float = 0.0, high: float = math.inf, *, remedy: str = ""
) -> Array:
    """Return a new, non-empty vector in ``[low, high]``, forgiving rounding errors."""
    array = np.asarray(values, dtype=np.float64)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} must be a non-empty vector; got shape {array.shape}.")
    finite = np.isfinite(array)
    if not finite.all():
        first = int(np.argmin(finite))
        raise ValueError(f"{name} must be finite; got {array[first]} at position {first}.")
    allowance = ROUNDING * (high - low) if math.isfinite(high) else 0.0
    if array.min() < low - allowance or array.max() > high + allowance:
        raise ValueError(
            f"{name} must lie in [{low:g}, {high:g}]; got values from {array.min():g} to "
            f"{array.max():g}. {remedy}".strip()
        )
    return np.clip(array, low, high)


def check_error(value: float, name: str, loss_range: float = 1.0) -> float:
    """Return a mean loss in ``[0, loss_range]``, forgiving rounding errors."""
    return float(check_values([check_number(value, name, -math.inf)], name, 0.0, loss_range)[0])


def check_sizes(sizes: ArrayLike, name: str, length: int) -> Array:
    """Return `length` positive whole numbers, repeating a single one."""
    array = np.asarray(sizes, dtype=np.float64)
    array = check_values(np.full(length, array) if array.ndim == 0 else array, name, 1.0)
    if len(array) != length:
        raise ValueError(f"{name} must be one number or {length} of them; got {len(array)}.")
    fractional = array[array % 1 != 0]
    if fractional.size:
        raise ValueError(f"{name} must be whole numbers; got {fractional[0]:g}.")
    return array


def weight_argument(estimator: Any, weights: Array | None, name: str) -> dict[str, Any]:
    """Return the keyword that hands weights to the ``fit`` of a user's estimator, if any."""
    if weights is None:
        return {}
    if not has_fit_parameter(estimator, "sample_weight"):
        raise ValueError(
            f"With these weights, {name} must take sample_weight in fit, but "
            f"{type(estimator).__name__} does not. Use another, or small whole weights."
        )
    return {"sample_weight": weights}


def seed_from(random_state: Any) -> int:
    """Return an integer seed. ``None`` gives 0, so that results repeat by default."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return 0 if random_state is None else check_count(random_state, "random_state", 0)


def fresh_seed_from(random_state: Any) -> int:
    """Return an integer seed. As in scikit-learn, ``None`` uses NumPy's global generator."""
    return seed_from(check_random_state(None) if random_state is None else random_state)


def is_number_or_none(cell: Any) -> bool:
    """Tell whether NumPy can turn a cell into a float, as it does ``None``."""
    try:
        float(cell)
    except (TypeError, ValueError):
        return cell is None
    return True
