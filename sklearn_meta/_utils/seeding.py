"""Reproducible clones of estimators."""

from typing import Any

from sklearn.base import clone


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone an estimator, giving every ``random_state`` that is unset the seed."""
    copy = clone(estimator)
    if copy is estimator:  # A FrozenEstimator clones to itself.
        return copy
    unset = [
        name
        for name, value in copy.get_params().items()
        if name.rsplit("__", 1)[-1] == "random_state" and value is None
    ]
    return copy.set_params(**dict.fromkeys(unset, seed)) if unset else copy
