"""Parallel work whose results are used as they come."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from joblib import effective_n_jobs
from sklearn.utils.parallel import Parallel

# Enough calls for each worker that waiting for a round's slowest costs little.
_CALLS_PER_WORKER = 8


def in_rounds(calls: Iterable[Any], n_jobs: int | None, prefer: str | None = None) -> Iterator[Any]:
    """Yield the results of delayed calls in order, holding only a few at a time.

    joblib's own ``return_as="generator"`` is not available under every backend.
    """
    calls, n_workers = iter(calls), effective_n_jobs(n_jobs)
    size = 1 if n_workers == 1 else _CALLS_PER_WORKER * n_workers
    with Parallel(n_jobs, prefer=prefer) as parallel:
        while some := list(islice(calls, size)):
            yield from parallel(some)
