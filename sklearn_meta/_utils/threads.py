"""Limit BLAS to one thread, since more threads slow down work on small matrices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

# Factorising a matrix of more rows than this gains from the caller's threads.
_LARGE = 2000
# The libraries that were lowered to one thread, each with the caller's number of threads.
_LOWERED: ContextVar[tuple[tuple[Any, int], ...]] = ContextVar("lowered", default=())


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _use_callers_threads(on: bool) -> None:
    for library, count in _LOWERED.get():
        library.set_num_threads(count if on else 1)


def single_threaded(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function with one BLAS thread, and then put the caller's setting back.

    The setting may be shared by all Python threads. A call that finds it at one leaves it alone, or
    it could "restore" one thread after a concurrent call has restored the original number.
    """

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        threaded = tuple((each, n) for each in _libraries() if (n := each.num_threads or 1) > 1)
        if not threaded:
            return function(*args, **kwargs)
        token = _LOWERED.set(threaded)
        try:
            _use_callers_threads(False)
            return function(*args, **kwargs)
        finally:
            _use_callers_threads(True)
            _LOWERED.reset(token)

    return limited


@contextmanager
def threads_for(n_rows: int) -> Iterator[None]:
    """Restore the caller's BLAS threads while a square matrix is factorised, if it is large."""
    if n_rows > _LARGE:
        _use_callers_threads(True)
    try:
        yield
    finally:
        if n_rows > _LARGE:
            _use_callers_threads(False)
