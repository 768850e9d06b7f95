"""Validation of the numbers that go into a bound."""

import math
from collections.abc import Collection
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

# The share of a range by which a value may overshoot it: enough for single precision.
ROUNDING = 1e-6


def check_number(
    value: float, name: str, low: float = 0.0, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return a finite number in ``[low, high]``, or in ``(low, high)`` if `strict`."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    number = float(value)
    inside = low < number < high if strict else low <= number <= high
    if not (inside and math.isfinite(number)):
        left = "(" if strict or math.isinf(low) else "["
        right = ")" if strict or math.isinf(high) else "]"
        raise ValueError(f"{name} must lie in {left}{low:g}, {high:g}{right}; got {number!r}.")
    return number


def check_positive(value: float, name: str) -> float:
    """Return a finite number above zero."""
    return check_number(value, name, strict=True)


def check_delta(delta: float) -> float:
    """Return a failure probability."""
    return check_number(delta, "delta", 0.0, 1.0, strict=True)


def check_count(value: int, name: str, least: int = 1) -> int:
    """Return a whole number of at least `least`."""
    # The size of a class can be too large for a float.
    exact = type(value) is int
    if not (exact or check_number(value, name, -math.inf).is_integer()) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value}.")
    return int(value)


def check_option(value: str, name: str, options: Collection[str]) -> None:
    """Refuse a string that is not among the options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_values(
    values: ArrayLike, name: str, low: float = 0.0, high: float = math.inf, *, remedy: str = ""
) -> NDArray[np.float64]:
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


def check_sizes(sizes: ArrayLike, name: str, length: int) -> NDArray[np.float64]:
    """Return `length` positive whole numbers, repeating a single one."""
    array = np.asarray(sizes, dtype=np.float64)
    array = check_values(np.full(length, array) if array.ndim == 0 else array, name, 1.0)
    if len(array) != length:
        raise ValueError(f"{name} must be one number or {length} of them; got {len(array)}.")
    fractional = array[array % 1 != 0]
    if fractional.size:
        raise ValueError(f"{name} must be whole numbers; got {fractional[0]:g}.")
    return array
