"""Bounds that hold for a share of tasks. They need no range of the loss."""

import math

import numpy as np
from scipy import stats

from sklearn_meta._utils.typing import Array


def delta_of_each(delta: float, has_baseline: bool) -> float:
    """Split ``delta`` between the bound and, if there is a baseline, the share won."""
    return delta / 2 if has_baseline else delta


def scored_tasks_needed(share: float, delta: float) -> int:
    """Return the fewest errors whose largest bounds this share of new ones."""
    return math.ceil(math.log(delta) / math.log(share) - 1e-12)


def quantile_rank(n_tasks: int, share: float, delta: float) -> int:
    """Return the least ``k`` with ``P(Binomial(n_tasks, share) >= k) <= delta``.

    Each error lies strictly below the true quantile with probability at most ``share``, ties or
    not. The ``k``-th smallest can fall short of that quantile only if ``k`` errors do.
    """
    return int(np.sum(stats.binom.sf(np.arange(-1, n_tasks + 1), n_tasks, share) > delta))


def quantile_upper_bound(errors: Array, share: float, delta: float) -> float:
    """Bound the error that at least a ``share`` of new tasks stay within."""
    if (rank := quantile_rank(len(errors), share, delta)) > len(errors):
        raise ValueError(
            f"A claim on share={share} of new tasks at delta={delta:.3g} needs at least "
            f"{scored_tasks_needed(share, delta)} scored tasks, got {len(errors)}. Add tasks, or "
            "lower the share."
        )
    return float(np.sort(errors)[rank - 1])


def share_lower_bound(n_won: int, n_tasks: int, delta: float) -> float:
    """Return the Clopper-Pearson lower bound on the probability of a win."""
    return float(stats.beta.ppf(delta, n_won, n_tasks - n_won + 1)) if n_won else 0.0
