"""The version stamp on everything that can be saved."""

import warnings
from typing import Any

import sklearn.base
from sklearn.exceptions import InconsistentVersionWarning

FORMAT_VERSION = 2


def _require_known(cls: type, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This {cls.__name__} was saved in format {version}, but this release of "
            f"sklearn_meta reads formats up to {FORMAT_VERSION}. Upgrade sklearn_meta."
        )


def blank(cls: type, version: int) -> Any:
    """Start loading an object, before any of its parts, which a later format may have renamed."""
    _require_known(cls, version)
    return object.__new__(cls)


class Versioned:
    """Stamp the saved state, and refuse one that a later release wrote.

    A change to any saved attribute of a released format raises ``FORMAT_VERSION``. An attribute
    that earlier formats lack has a default on its class.
    """

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank, (type(self), FORMAT_VERSION), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        stamps = {"format_version": FORMAT_VERSION}
        # scikit-learn stamps only the estimators that are defined in its own modules.
        if isinstance(self, sklearn.base.BaseEstimator):
            stamps["_sklearn_version"] = sklearn.base.__version__
        return self.__dict__ | stamps

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, current = dict(state), sklearn.base.__version__
        _require_known(type(self), state.pop("format_version"))
        if (original := state.pop("_sklearn_version", current)) != current:
            warning = InconsistentVersionWarning(
                estimator_name=type(self).__name__,
                current_sklearn_version=current,
                original_sklearn_version=original,
            )
            warnings.warn(warning, stacklevel=2)
        self.__dict__.update(state)
