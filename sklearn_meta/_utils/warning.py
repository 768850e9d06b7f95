"""Warnings that can be silenced in one thread alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sklearn_meta._utils.callers import depth_in_package

# warnings.catch_warnings is shared by all threads, and two at once can leave it on for good.
_SILENCED: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())
_Said = list[tuple[str, type[Warning]]]
_COLLECTED: ContextVar[_Said | None] = ContextVar("collected", default=None)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line that called this package, unless inside :func:`quietly`."""
    if issubclass(category, _SILENCED.get()):
        return
    if (collected := _COLLECTED.get()) is None:
        warnings.warn(message, category, stacklevel=depth_in_package())
    else:
        collected.append((message, category))


@contextmanager
def collecting() -> Iterator[_Said]:
    """Collect this package's warnings in a list, so that a worker can return them to the client."""
    collected: _Said = []
    token = _COLLECTED.set(collected)
    try:
        yield collected
    finally:
        _COLLECTED.reset(token)


@contextmanager
def quietly(category: type[Warning] = Warning) -> Iterator[None]:
    """Silence this package's warnings of ``category``, in the current thread only."""
    token = _SILENCED.set((*_SILENCED.get(), category))
    try:
        yield
    finally:
        _SILENCED.reset(token)
