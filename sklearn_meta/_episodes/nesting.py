"""Learners inside searches and other learners, and the settings that they hold."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_meta._data.clock import is_auto


class Wrapping:
    """Marks a learner of this package that wraps another learner, its ``meta``."""

    meta: Any


def is_search(estimator: Any) -> bool:
    """Tell whether an estimator is a hyperparameter search, fitted or not."""
    return hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")


def inside(estimator: Any) -> list[Any]:
    """Return what an estimator wraps as a parameter, one level down."""
    inner: Any = []
    if isinstance(estimator, Wrapping):
        inner = estimator.meta
    elif is_search(estimator) or isinstance(estimator, FrozenEstimator):
        inner = estimator.estimator
    elif isinstance(estimator, Pipeline):
        inner = estimator[-1]
    return list(inner) if isinstance(inner, list | tuple) else [inner]


def nested(estimator: Any) -> list[Any]:
    """Return an estimator and all that it wraps, outermost first."""
    return [estimator, *(each for inner in inside(estimator) for each in nested(inner))]


def setting_of(estimator: Any, name: str) -> Any:
    """Return the outermost value of a setting that is not ``None``, if any.

    A time that is named comes before ``"auto"``.
    """
    values = [getattr(each, name, None) for each in nested(estimator)]
    values = sorted(values, key=is_auto) if name == "time" else values
    return next((value for value in values if value is not None), None)
