"""The version stamp on everything that can be saved."""

from typing import Any

FORMAT_VERSION = 1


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

    A change to any saved attribute raises ``FORMAT_VERSION`` and adds its migration to
    ``__setstate__``.
    """

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return blank, (type(self), FORMAT_VERSION), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        _require_known(type(self), state.pop("format_version"))
        self.__dict__.update(state)
