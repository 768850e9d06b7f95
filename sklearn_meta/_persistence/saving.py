"""The saved state of public objects, and the names under which they are saved."""

import warnings
from importlib import import_module
from typing import Any

import sklearn.base
from sklearn.exceptions import InconsistentVersionWarning

from sklearn_meta._persistence import format_1, format_2
from sklearn_meta._persistence.parts import pack, unpack

FORMAT_VERSION = 3


class _PublicModule(str):
    """A class's ``__module__`` that is saved as the public name, yet finds the defining module.

    pickle and skops write the text. ``inspect`` looks it up in ``sys.modules`` to find the source.
    """

    defining: str

    def __hash__(self) -> int:
        return hash(self.defining)

    def __eq__(self, other: object) -> bool:
        return other in (self.defining, str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def publish(package: str, *modules: str) -> None:
    """Set ``__module__`` on all that a package and these modules export to the public name."""
    public = {}
    for module in (import_module(f".{name}", package) for name in ["", *modules]):
        for name in module.__all__:
            member = public[name] = getattr(module, name)
            _move(member, module.__name__)
    format_1.provide_modules(public)


def _move(member: Any, module: str) -> None:
    if not isinstance(member, type):  # inspect finds a function's file from its code.
        member.__module__ = module
        return
    name, line = _PublicModule(module), vars(member).get("__firstlineno__")
    name.defining, member.__module__ = member.__module__, name
    if line is not None:  # From Python 3.13 on, setting __module__ deletes __firstlineno__.
        member.__firstlineno__ = line  # type: ignore[attr-defined]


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
        if version <= 2:
            state = format_2.migrate(state, [each.__name__ for each in type(self).__mro__])
        vars(self).update({name: unpack(value) for name, value in state.items()})
