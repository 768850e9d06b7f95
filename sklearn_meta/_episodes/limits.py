"""Tell a target range that was declared from one that was read off the data."""

import numpy as np

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import offsets_of

Limits = tuple[float, float] | None


def count_at_limits(source: Source, limits: Limits) -> tuple[int, int]:
    """Count the tasks that have a target at the lower end, and those that have one at the upper."""
    if limits is None or source.classes is not None:
        return 0, 0
    y, starts = source.y[source.positions].astype(float), offsets_of(source.sizes)[:-1]
    low, high = (int(np.logical_or.reduceat(y == end, starts).sum()) for end in limits)
    return low, high


def _is_round(end: float) -> bool:
    """Tell whether ``end`` is a round number that ends a scale, such as 0, 0.5, 63, 100 or 255."""
    return any(
        float(f"{value:.1g}") == value or (value % 1 == 0 and float(f"{value:.2g}") == value)
        for value in (end, 2 * end)
    )


def require_declared(limits: Limits, *counts: tuple[int, int]) -> None:
    """Refuse an end that is no round number, and is the target of exactly one task.

    The largest target seen does not bound the next, and a long tail carries much of the risk.
    """
    for end, n_tasks in zip(limits or (), np.sum(counts, axis=0), strict=False):
        if n_tasks == 1 and not _is_round(end):
            raise ValueError(
                f"A certificate needs a target_range that holds every possible target, but its end "
                f"{end!r} is the most extreme target of one task, so it seems to have been read "
                "off the data. Declare limits that are known in advance; if this is one, give a "
                "round number just beyond it. If there are none, certify loss='miss' or use "
                "method='conformal', which need no range."
            )
