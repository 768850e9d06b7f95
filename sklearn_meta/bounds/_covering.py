"""Bounds from covering numbers, for losses in [0, 1]."""

import math
from collections.abc import Callable

from sklearn_meta._utils import checks
from sklearn_meta.bounds._numerics import least_count, least_value, upper_root

LogCovering = Callable[[float, int], float]


def _log_size(log_covering: LogCovering, radius: float, n_points: int) -> float:
    name = f"The log covering number at radius {radius:g} and {n_points} points"
    # A cover has at least one element, whatever a formula such as radius ** -p says.
    return max(0.0, checks.check_number(log_covering(radius, n_points), name, -math.inf))


def _log_failure(slack: float, log_covering: LogCovering, n_samples: int) -> float:
    log_size = _log_size(log_covering, slack / 8, 2 * n_samples)
    return math.log(4) + log_size - slack**2 * n_samples / 32


def covering_failure_probability(
    slack: float, *, log_covering: LogCovering, n_samples: int
) -> float:
    """Bound the probability that some hypothesis has a risk far from its mean loss.

    The bound is ``4 N(slack / 8, 2 n) exp(-slack**2 n / 32)`` for n items.

    Parameters
    ----------
    slack : float
        The distance, in either direction.
    log_covering : callable
        ``log_covering(radius, n_points)`` is ln N: the log of the size of a smallest cover of
        the class of losses, in mean absolute difference, on the worst sample of that size.
        The class must be fixed in advance, and its losses must lie in [0, 1].
    n_samples : int
        The number of independent, identically distributed items.

    Returns
    -------
    float
        The bound, which can exceed 1 and is infinite if it overflows.

    Notes
    -----
    Maurer (2005), equation 13, after Anthony and Bartlett (1999).
    """
    exponent = _log_failure(
        checks.check_positive(slack, "slack"),
        log_covering,
        checks.check_count(n_samples, "n_samples"),
    )
    try:
        return math.exp(exponent)
    except OverflowError:
        return math.inf


def covering_bound(
    error: float, *, log_covering: LogCovering, n_samples: int, delta: float = 0.05
) -> float:
    """Bound the risk of any member of a class with known covering numbers.

    The bound is `error` plus the least slack whose :func:`covering_failure_probability` is at
    most `delta`.

    Parameters
    ----------
    error : float
        The mean loss on the sample, in [0, 1].
    log_covering : callable
        ``log_covering(radius, n_points)``; see :func:`covering_failure_probability`.
    n_samples : int
        The number of independent, identically distributed items: rows for a class of
        hypotheses, tasks for a class of algorithms.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    float
        The bound on the expectation of `error`.

    Notes
    -----
    Maurer (2005), equation 14 over rows and equation 15 over tasks.
    """
    error = checks.check_error(error, "error")
    n_samples = checks.check_count(n_samples, "n_samples")
    log_delta = math.log(checks.check_probability(delta))

    def excess(slack: float) -> float:
        return log_delta - _log_failure(slack, log_covering, n_samples)

    # The slack of a class with one member, below which no class can go.
    low = high = math.sqrt(32 * (math.log(4) - log_delta) / n_samples)
    while excess(high) < 0:
        low, high = high, 2 * high
    return error + upper_root(excess, low, high)


def covering_transfer_bound(
    training_error: float,
    *,
    log_covering: LogCovering,
    meta_log_covering: LogCovering,
    n_tasks: int,
    n_samples: int,
    delta: float = 0.05,
) -> float:
    """Bound the transfer risk of minimising the training error in a learned hypothesis space.

    Parameters
    ----------
    training_error : float
        The mean over tasks of the least training error in the chosen space, in [0, 1].
    log_covering : callable
        ``log_covering(radius, n_points)``, the largest over the fixed family of spaces; see
        :func:`covering_failure_probability`.
    meta_log_covering : callable
        The same for the maps from a task to its least training error, one map per space.
    n_tasks : int
        The number of independent, identically distributed tasks.
    n_samples : int
        The number of rows in each task.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    float
        The bound on the transfer risk.

    Notes
    -----
    Maurer (2005), Corollary 7: :func:`covering_bound` over tasks, plus the least value of
    ``slack + covering_failure_probability(slack)`` over rows.
    """
    n_samples = checks.check_count(n_samples, "n_samples")
    over_tasks = covering_bound(
        checks.check_error(training_error, "training_error"),
        log_covering=meta_log_covering,
        n_samples=checks.check_count(n_tasks, "n_tasks"),
        delta=delta,
    )

    def log_over_rows(slack: float) -> float:
        terms = math.log(slack), _log_failure(slack, log_covering, n_samples)
        return max(terms) + math.log1p(math.exp(min(terms) - max(terms)))

    # At this slack the failure probability is negligible, so the minimum lies below it.
    widest = covering_bound(0.0, log_covering=log_covering, n_samples=n_samples, delta=1e-15)
    return over_tasks + math.exp(least_value(log_over_rows, 1e-3 * widest, widest))


def covering_sizes_needed(
    slack: float, *, log_covering: LogCovering, meta_log_covering: LogCovering, delta: float = 0.05
) -> tuple[int, int]:
    """Count the tasks, and rows per task, that bring a covering bound within a slack.

    They satisfy ``n >= 128 / slack**2 * ln(4 N_meta(slack / 16, 2 n) / delta)`` and
    ``m >= 512 / slack**2 * ln(4 N(slack / 32, 2 m) / slack)``.

    Parameters
    ----------
    slack : float
        The wanted distance from the training error to the bound, in (0, 1).
    log_covering, meta_log_covering : callable
        As in :func:`covering_transfer_bound`. They must grow more slowly than the number of
        points.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    n_tasks : int
        The number of tasks, n.
    n_samples : int
        The number of rows in each, m.

    Notes
    -----
    Maurer (2005), Corollary 8 (equations 25 and 26), where "probability greater than delta"
    is a misprint for 1 - delta.
    """
    slack = checks.check_number(slack, "slack", 0.0, 1.0, strict=True)

    def needed(covering: LogCovering, factor: int, radius: float, failure: float) -> int:
        def enough(count: int) -> bool:
            log_size = _log_size(covering, radius, 2 * count)
            return count >= factor / slack**2 * (math.log(4 / failure) + log_size)

        return least_count(
            enough, 1, f"No sample reaches slack={slack:g}: the covering numbers grow too fast."
        )

    return (
        needed(meta_log_covering, 128, slack / 16, checks.check_probability(delta)),
        needed(log_covering, 512, slack / 32, slack),
    )


def baxter_sizes_needed(
    slack: float,
    *,
    log_capacity: LogCovering,
    meta_log_capacity: Callable[[float], float],
    delta: float = 0.05,
) -> tuple[int, int]:
    """Count the tasks, and rows per task, that Baxter's bound on bias learning needs.

    That bound is on the expected risk of the *best* hypothesis in the learned space, which is
    at most the transfer risk (Maurer 2005, equations 27 and 28). It does not bound the
    transfer risk; :func:`covering_sizes_needed` is the count for that.

    Parameters
    ----------
    slack : float
        The wanted distance from the training error to the bound, in (0, 1).
    log_capacity : callable
        ``log_capacity(radius, n_tasks)`` is ln C_n: the log of the worst-case L1 covering
        number of the losses of `n_tasks` hypotheses drawn from one space. Losses lie in [0, 1].
    meta_log_capacity : callable
        ``meta_log_capacity(radius)`` is ln C: the same for the maps from a task to the least
        risk in a space.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    n_tasks : int
        ``256 / slack**2 * ln(8 C(slack / 32) / delta)``, rounded up.
    n_samples : int
        The larger of ``256 / (n_tasks * slack**2) * ln(8 C_n(slack / 32) / delta)`` and
        ``64 / slack**2``, rounded up.

    Notes
    -----
    Baxter (2000). Maurer (2005) quotes the first count as equation 29 and omits the second,
    without which the bound does not hold.
    """
    slack = checks.check_number(slack, "slack", 0.0, 1.0, strict=True)
    confidence = math.log(8 / checks.check_probability(delta))
    meta_size = checks.check_number(meta_log_capacity(slack / 32), "meta_log_capacity")
    n_tasks = math.ceil(256 / slack**2 * (confidence + meta_size))
    size = _log_size(log_capacity, slack / 32, n_tasks)
    return n_tasks, math.ceil(max(256 * (confidence + size) / n_tasks, 64) / slack**2)
