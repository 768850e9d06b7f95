"""Read and change an estimator's state in one step, so that threads never see half of a change."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, RLock
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

# Kept outside the estimators, as a lock cannot be saved.
_WRITING: WeakValueDictionary[int, Any] = WeakValueDictionary()
_LOOKING_UP = Lock()


def snapshot(estimator: T) -> T:
    """Return a shallow copy, which later changes to the estimator do not reach."""
    copy = object.__new__(type(estimator))
    copy.__dict__ = vars(estimator).copy()
    return copy


@contextmanager
def updating(estimator: T) -> Iterator[T]:
    """Yield a draft, which becomes the estimator's state unless an error is raised.

    Writers take turns, so that none undoes another's change. Readers never wait.
    """
    with _LOOKING_UP:
        lock = _WRITING.setdefault(id(estimator), RLock())
    with lock:
        draft = snapshot(estimator)
        yield draft
        vars(estimator).update(vars(draft))
        for name in vars(estimator).keys() - vars(draft).keys():
            delattr(estimator, name)
