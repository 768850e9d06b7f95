"""Warnings that can be silenced in one thread alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# warnings.catch_warnings is shared by all threads, and two at once can leave it on for good.
_SILENCED: ContextVar[tuple[type[Warning], ...]] = ContextVar("silenced", default=())


def warn(message: str, category: type[Warning] = UserWarning, *, stacklevel: int) -> None:
    """Warn as :func:`warnings.warn` does, unless inside :func:`quietly`."""
    if not issubclass(category, _SILENCED.get()):
        warnings.warn(message, category, stacklevel=stacklevel + 1)


@contextmanager
def quietly(category: type[Warning] = Warning) -> Iterator[None]:
    """Silence this package's warnings, where other work has given them already."""
    token = _SILENCED.set((*_SILENCED.get(), category))
    try:
        yield
    finally:
        _SILENCED.reset(token)
