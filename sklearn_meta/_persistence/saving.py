"""The saved state of public objects, and the names under which they are saved."""

import warnings
from importlib import import_module
from typing import Any

import sklearn.base
from sklearn.exceptions import InconsistentVersionWarning

from sklearn_meta._persistence import format_1
from sklearn_meta._persistence.parts import pack, unpack

FORMAT_VERSION = 3


def publish(package: str, *modules: str) -> None:
    """Have what a package and these modules export be saved under its public name."""
    public = {}
    for module in (import_module(f".{name}", package) for name in ["", *modules]):
        for name in module.__all__:
            public[name] = getattr(module, name)
            public[name].__module__ = module.__name__
    format_1.provide_modules(public)


class Versioned:
    """Save private parts as plain data; migrate an earlier format, and refuse a later one."""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: pack(value) for name, value in vars(self).copy().items()}
        # scikit-learn stamps only the estimators that are defined in its own modules.
        if isinstance(self, sklearn.base.BaseEstimator):
            state["_sklearn_version"] = sklearn.base.__version__
        return state | {"format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state, current = dict(state), sklearn.base.__version__
        if (version := state.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version}, but this release of "
                f"sklearn_meta reads formats up to {FORMAT_VERSION}. Upgrade sklearn_meta."
            )
        if (original := state.pop("_sklearn_version", current)) != current:
            warning = InconsistentVersionWarning(
                estimator_name=type(self).__name__,
                current_sklearn_version=current,
                original_sklearn_version=original,
            )
            warnings.warn(warning, stacklevel=2)
        if version == 1:
            state = format_1.migrate(state)
        vars(self).update({name: unpack(value) for name, value in state.items()})
