"""Bounds for finite classes and stable algorithms, over rows, over tasks and over both."""

import math
from collections.abc import Callable

from sklearn_meta._utils import checks
from sklearn_meta.bounds._numerics import hoeffding_radius, least_value


def finite_class_bound(
    error: float,
    *,
    n_samples: int,
    n_candidates: int = 1,
    delta: float = 0.05,
    loss_range: float = 1.0,
) -> float:
    """Bound the risk of a candidate picked in any way from a fixed, finite set.

    The bound is ``error + loss_range * sqrt(ln(n_candidates / delta) / (2 n_samples))``.

    Parameters
    ----------
    error : float
        The candidate's mean loss on the sample.
    n_samples : int
        The number of independent, identically distributed items behind `error`: rows when the
        candidates are hypotheses, tasks when they are learning algorithms.
    n_candidates : int, default=1
        The size of the set, which must not depend on the sample.
    delta : float, default=0.05
        The probability that the bound fails.
    loss_range : float, default=1.0
        The largest possible loss.

    Returns
    -------
    float
        The bound on the expectation of `error`.

    Notes
    -----
    Maurer (2005), equations 12 and 22. With the mean over tasks of the leave-one-out error
    it is equation 20, which by Theorem 4 bounds the transfer risk after training on one row
    fewer than the tasks have. Tasks may differ in size if each has the same weight.
    """
    loss_range = checks.check_positive(loss_range, "loss_range")
    return checks.check_error(error, "error", loss_range) + loss_range * hoeffding_radius(
        checks.check_count(n_samples, "n_samples"),
        checks.check_probability(delta),
        checks.check_count(n_candidates, "n_candidates"),
    )


def finite_class_radius(
    n_samples: int, *, n_candidates: int = 1, delta: float = 0.05, loss_range: float = 1.0
) -> float:
    """Bound the distance, in either direction, between risk and mean loss in a finite set.

    The radius is ``loss_range * sqrt(ln(2 n_candidates / delta) / (2 n_samples))``.

    Parameters
    ----------
    n_samples : int
        The number of independent, identically distributed items.
    n_candidates : int, default=1
        The size of the set, which must not depend on the sample.
    delta : float, default=0.05
        The probability that some candidate lies outside the radius.
    loss_range : float, default=1.0
        The largest possible loss.

    Returns
    -------
    float
        The radius.

    Notes
    -----
    Maurer (2005), equation 11, which lacks the factor 2 in the logarithm. Without it three
    tosses of a fair coin exceed the radius for ``delta=0.23`` with probability 0.25.
    """
    return finite_class_bound(
        0.0,
        n_samples=n_samples,
        n_candidates=2 * checks.check_count(n_candidates, "n_candidates"),
        delta=delta,
        loss_range=loss_range,
    )


def selection_advantage(
    observed_gap: float, *, n_tasks: int, n_candidates: int, delta: float = 0.05
) -> float:
    """Bound from below what choosing an algorithm on past tasks gains over choosing at random.

    The gain is the expected training error of a random candidate minus the bound that
    :func:`finite_class_bound` gives the best one at ``delta / 2``. It compares training
    errors: to show that transfer lowers the risk, use :func:`paired_upper_bound`.

    Parameters
    ----------
    observed_gap : float
        The average minus the least of the candidates' mean training errors, for losses in
        [0, 1].
    n_tasks : int
        The number of independent, identically distributed tasks.
    n_candidates : int
        The number of algorithms, fixed in advance.
    delta : float, default=0.05
        The probability that this bound or the best candidate's fails.

    Returns
    -------
    float
        The lower bound; it shows a gain only when positive.

    Notes
    -----
    Maurer (2005), equation 23, whose two events have ``delta / 2`` each.
    """
    n_tasks = checks.check_count(n_tasks, "n_tasks")
    half = checks.check_probability(delta) / 2
    return (
        checks.check_error(observed_gap, "observed_gap")
        - hoeffding_radius(n_tasks, half)
        - hoeffding_radius(n_tasks, half, checks.check_count(n_candidates, "n_candidates"))
    )


def stability_bound(
    error: float,
    *,
    beta: float,
    n_samples: int,
    delta: float = 0.05,
    loss_range: float = 1.0,
    form: str = "training",
) -> float:
    """Bound the risk of a uniformly stable algorithm that ignores the order of its input.

    With ``s = sqrt(ln(1/delta) / (2 n))`` for n items, and M for `loss_range`, the bound is
    `error` plus

    - ``"training"``: ``2 beta + (4 n beta + M) s``;
    - ``"leave_one_out"``: ``beta + (4 n beta + M) s``;
    - ``"replace_one"``: ``beta + (2 n beta + M) s``.

    Parameters
    ----------
    error : float
        The training error, or for ``"leave_one_out"`` the leave-one-out error.
    beta : float
        The most that deleting one item, or for ``"replace_one"`` replacing one, can move the
        loss anywhere. ``"leave_one_out"`` needs it to hold at n - 1 items as well.
    n_samples : int
        The number of independent, identically distributed items: rows for a learner, tasks
        for a meta-learner, whose loss on a task is that task's estimated error.
    delta : float, default=0.05
        The probability that the bound fails.
    loss_range : float, default=1.0
        The largest possible loss.
    form : {"training", "leave_one_out", "replace_one"}, default="training"
        Which error and which kind of stability were given.

    Returns
    -------
    float
        The bound on the expected loss on a new item.

    Notes
    -----
    The first two forms are due to Bousquet and Elisseeff (2002). They are Theorem 2 of
    Maurer (2005) over rows, and equations 17 and 16 over tasks. The third is McDiarmid's
    inequality with differences ``2 beta + M / n``.
    """
    checks.check_option(form, "form", ("training", "leave_one_out", "replace_one"))
    loss_range = checks.check_positive(loss_range, "loss_range")
    beta = checks.check_number(beta, "beta")
    n_samples = checks.check_count(n_samples, "n_samples")
    bias = 2 * beta if form == "training" else beta
    replacement = beta if form == "replace_one" else 2 * beta
    radius = hoeffding_radius(n_samples, checks.check_probability(delta))
    error = checks.check_error(error, "error", loss_range)
    return error + bias + (2 * n_samples * replacement + loss_range) * radius


def transfer_bound_by_deviation(
    training_error_bound: float, *, deviation: Callable[[float], float], loss_range: float = 1.0
) -> float:
    """Turn a bound on the expected training error into one on the transfer risk, by deviations.

    The result is ``training_error_bound + min_eta (deviation(eta) + loss_range * eta)``.

    Parameters
    ----------
    training_error_bound : float
        A bound on the expected training error on a new task. The result fails when it does.
    deviation : callable
        Maps a probability eta to a distance between risk and training error that is exceeded
        with probability at most eta, on every task and for every algorithm that can be
        learned; for example :func:`finite_class_radius`.
    loss_range : float, default=1.0
        The largest possible loss.

    Returns
    -------
    float
        The bound on the transfer risk.

    Notes
    -----
    Maurer (2005), Theorem 5.

    Examples
    --------
    >>> from sklearn_meta.bounds import finite_class_radius, transfer_bound_by_deviation
    >>> def deviation(eta):
    ...     return finite_class_radius(100, n_candidates=10, delta=eta)
    >>> round(transfer_bound_by_deviation(0.1, deviation=deviation), 4)
    0.3046
    """
    loss_range = checks.check_positive(loss_range, "loss_range")

    def slack(eta: float) -> float:
        return checks.check_number(deviation(eta), f"deviation({eta:g})") + loss_range * eta

    start = checks.check_number(training_error_bound, "training_error_bound")
    return start + least_value(slack, 1e-15, math.nextafter(1.0, 0.0))


def transfer_bound_by_stability(training_error_bound: float, *, beta: float) -> float:
    """Turn a bound on the expected training error into one on the transfer risk, by stability.

    The result is ``training_error_bound + 2 beta``.

    Parameters
    ----------
    training_error_bound : float
        A bound on the expected training error on a new task. The result fails when it does.
    beta : float
        The uniform stability, under deleting a row, of every algorithm that can be learned.

    Returns
    -------
    float
        The bound on the transfer risk.

    Notes
    -----
    Maurer (2005), Theorem 6.
    """
    start = checks.check_number(training_error_bound, "training_error_bound")
    return start + 2 * checks.check_number(beta, "beta")


def meta_stability_bound(
    training_error: float,
    *,
    meta_beta: float,
    beta: float,
    n_tasks: int,
    delta: float = 0.05,
    loss_range: float = 1.0,
) -> float:
    """Bound the transfer risk of a stable meta-learner that returns stable algorithms.

    This is :func:`stability_bound` over tasks, then :func:`transfer_bound_by_stability`.

    Parameters
    ----------
    training_error : float
        The mean training error of the learned algorithm over the tasks it was learned from.
    meta_beta : float
        The most that deleting one past task can move the training error on any task.
    beta : float
        The uniform stability, under deleting a row, of every algorithm that can be learned.
    n_tasks : int
        The number of independent, identically distributed tasks.
    delta : float, default=0.05
        The probability that the bound fails.
    loss_range : float, default=1.0
        The largest possible training error.

    Returns
    -------
    float
        The bound on the transfer risk.

    Notes
    -----
    Maurer (2005), Theorem 1 (equation 8).
    """
    loss_range = checks.check_positive(loss_range, "loss_range")
    over_tasks = stability_bound(
        checks.check_error(training_error, "training_error", loss_range),
        beta=checks.check_number(meta_beta, "meta_beta"),
        n_samples=checks.check_count(n_tasks, "n_tasks"),
        delta=delta,
        loss_range=loss_range,
    )
    return transfer_bound_by_stability(over_tasks, beta=beta)
