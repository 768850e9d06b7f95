"""How many tasks, and rows per task, a wanted guarantee needs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._utils import checks
from sklearn_meta.bounds._cp import FORMS, slack_terms
from sklearn_meta.bounds._held_out import METHODS, unit_upper_bound
from sklearn_meta.bounds._losses import LOSSES, Loss
from sklearn_meta.bounds._numerics import least_count

# Stands for an unlimited count: every term that decreases with the count rounds to zero.
_UNLIMITED = 10**100


def _slack_test(
    slack: float, error: float, lam: float, mu: float, delta: float, form: str, clipped: bool
) -> Callable[[int, int], bool]:
    """Return a test of whether n tasks of m rows each bring the bound within `slack`."""
    checks.check_option(form, "form", FORMS)
    slack = checks.check_positive(slack, "slack")
    error = checks.check_error(error, "training_error")
    terms = partial(slack_terms, error, lam=lam, mu=mu, delta=delta, form=form, clipped=clipped)
    return lambda n, m: sum(terms(n_tasks=n, n_samples=m).values()) < slack


def cp_tasks_needed(
    slack: float,
    *,
    lam: float,
    mu: float,
    training_error: float,
    n_samples: int | None = None,
    delta: float = 0.05,
    form: str = "tight",
    clipped: bool = True,
) -> int:
    """Count the tasks that bring the stability bound of CP-Regression within a slack.

    Parameters
    ----------
    slack : float
        The wanted distance from the training error to :func:`cp_transfer_bound`.
    lam : float
        The ridge penalty.
    mu : float
        The weight of the learned kernel, in [0, 1].
    training_error : float
        The training error expected, for targets in [0, 1].
    n_samples : int, default=None
        The number of rows in each task. By default there is no limit.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"tight", "repaired", "printed"}, default="tight"
        The bound; see :func:`cp_transfer_terms`.
    clipped : bool, default=True
        Whether the predictions to certify are clipped to [0, 1].

    Returns
    -------
    int
        The least number of tasks.

    Examples
    --------
    >>> from sklearn_meta.bounds import cp_tasks_needed
    >>> cp_tasks_needed(0.25, lam=0.1, mu=0.5, training_error=0.05, n_samples=20)
    916
    """
    enough = _slack_test(slack, training_error, lam, mu, delta, form, clipped)
    size = _UNLIMITED if n_samples is None else checks.check_count(n_samples, "n_samples")
    return least_count(
        lambda n: enough(n, size),
        2,
        f"No number of tasks reaches slack={slack:g} at lam={lam} and n_samples={n_samples}. "
        "Raise one of the three; cp_samples_needed gives the least n_samples.",
    )


def cp_samples_needed(
    slack: float,
    *,
    lam: float,
    mu: float,
    training_error: float,
    n_tasks: int | None = None,
    delta: float = 0.05,
    form: str = "tight",
    clipped: bool = True,
) -> int:
    """Count the rows per task that bring the stability bound of CP-Regression within a slack.

    Parameters
    ----------
    slack : float
        The wanted distance from the training error to :func:`cp_transfer_bound`.
    lam : float
        The ridge penalty.
    mu : float
        The weight of the learned kernel, in [0, 1].
    training_error : float
        The training error expected, for targets in [0, 1].
    n_tasks : int, default=None
        The number of tasks. By default there is no limit.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"tight", "repaired", "printed"}, default="tight"
        The bound; see :func:`cp_transfer_terms`.
    clipped : bool, default=True
        Whether the predictions to certify are clipped to [0, 1].

    Returns
    -------
    int
        The least number of rows in each task.

    Examples
    --------
    >>> from sklearn_meta.bounds import cp_samples_needed
    >>> cp_samples_needed(0.25, lam=0.1, mu=0.5, training_error=0.05)
    10
    """
    enough = _slack_test(slack, training_error, lam, mu, delta, form, clipped)
    count = _UNLIMITED if n_tasks is None else checks.check_count(n_tasks, "n_tasks", 2)
    return least_count(
        lambda m: enough(count, m),
        1 if form == "tight" else 2,
        f"No number of rows reaches slack={slack:g} at mu={mu} and n_tasks={n_tasks}. Lower mu "
        "or raise one of the others; cp_tasks_needed gives the least n_tasks.",
    )


def _largest_loss(loss_range: Any, loss: Any, tolerance: Any, target_range: Any) -> float:
    """Return the largest possible loss, from `loss_range` or from the loss and `target_range`."""
    if loss is None and tolerance is None and target_range is None:
        return 1.0 if loss_range is None else checks.check_positive(loss_range, "loss_range")
    loss = "squared" if loss is None else loss
    checks.check_option(loss, "loss", LOSSES)
    measure = Loss(loss) if tolerance is None else Loss.checked(loss, tolerance)
    if loss_range is not None and target_range is None and not measure.is_share:
        return checks.check_positive(loss_range, "loss_range")
    largest = measure.largest(checks.check_target_range(target_range))
    if loss_range not in (None, largest):
        raise ValueError(
            f"The largest {loss} loss is {largest:g} here, got loss_range={loss_range!r}. Leave "
            "loss_range unset."
        )
    return largest


def _tasks_needed(
    target: float, mean: float, std: Any, low: float, high: float, delta: float, method: str
) -> int:
    """Count the values in ``[low, high]``, with this `mean` and `std`, that certify `target`."""
    checks.check_option(method, "method", METHODS)
    delta = checks.check_probability(delta)
    widest = math.sqrt((mean - low) * (high - mean))
    std = widest if std is None else checks.check_number(std, "std")
    if std > widest * (1 + 1e-9):
        raise ValueError(
            f"std can be at most {widest:g} for values in [{low:g}, {high:g}] with mean {mean:g}; "
            f"got {std:g}. Check loss_range."
        )
    if std == 0:
        values, shares = np.array([mean]), np.ones(1)
    else:
        # Two values with this mean and variance, as symmetric as the range allows.
        below = min(max(std, std**2 / (high - mean)), mean - low)
        above = std**2 / below
        values = np.array([mean - below, mean + above])
        shares = np.array([above, below]) / (above + below)
    unit = np.clip((values - low) / (high - low), 0.0, 1.0)
    return least_count(
        lambda n: low + (high - low) * unit_upper_bound(unit, n * shares, delta, method) < target,
        2 if method == "bernstein" else 1,
        f"No number of tasks brings method={method!r} from {mean:g} to below {target:g}. "
        "Ask for less, or use method='bernstein', whose slack falls to 0.",
    )


def held_out_tasks_needed(
    slack: float,
    *,
    mean: float,
    std: float | None = None,
    delta: float = 0.05,
    method: str = "betting",
    loss_range: float | None = None,
    loss: str | None = None,
    tolerance: float | None = None,
    target_range: tuple[float, float] | None = None,
) -> int:
    """Count the held-out tasks that bring :func:`mean_upper_bound` within a slack of the mean.

    A task needs only one row beyond those it is trained on. More rows help by lowering `std`.

    Parameters
    ----------
    slack : float
        The wanted distance from the mean loss to the bound.
    mean : float
        The mean loss expected, say from a pilot.
    std : float, default=None
        Its standard deviation over tasks; by default the largest possible.
    delta : float, default=0.05
        The probability that the bound fails.
    method : {"betting", "hoeffding", "kl", "bernstein"}, default="betting"
        The inequality.
    loss_range : float, default=None
        The largest possible loss. By default it follows from `loss`, and without one it is 1.
    loss, tolerance, target_range : default=None
        As in :func:`~sklearn_meta.certify` and its learner, in place of `loss_range`. `mean` and
        `std` are those of that loss, and so already reflect any `tolerance`.

    Returns
    -------
    int
        The least number of tasks, if their losses have just this mean and variance.

    Notes
    -----
    This is a plan and no guarantee. ``"betting"`` also depends on the shape of the losses,
    which are taken to have two values, ``mean - std`` and ``mean + std`` where the range allows.
    A longer right tail needs more tasks.

    Examples
    --------
    >>> from sklearn_meta.bounds import held_out_tasks_needed
    >>> held_out_tasks_needed(0.02, mean=0.03, std=0.02)
    173
    >>> held_out_tasks_needed(0.02, mean=0.03, std=0.02, method="hoeffding")
    3745
    >>> held_out_tasks_needed(0.05, mean=0.1, std=0.15, loss="miss")
    85
    """
    loss_range = _largest_loss(loss_range, loss, tolerance, target_range)
    mean = checks.check_error(mean, "mean", loss_range)
    target = mean + checks.check_positive(slack, "slack")
    return _tasks_needed(target, mean, std, 0.0, loss_range, delta, method)


def paired_tasks_needed(
    gain: float,
    *,
    std: float | None = None,
    delta: float = 0.05,
    method: str = "betting",
    loss_range: float | None = None,
    loss: str | None = None,
    tolerance: float | None = None,
    target_range: tuple[float, float] | None = None,
) -> int:
    """Count the held-out tasks that make :func:`paired_upper_bound` negative.

    Parameters
    ----------
    gain : float
        The baseline's mean loss minus the method's, as expected; above zero.
    std : float, default=None
        The standard deviation of that difference over tasks; by default the largest possible.
    delta : float, default=0.05
        The probability that the bound fails.
    method : {"betting", "hoeffding", "kl", "bernstein"}, default="betting"
        The inequality.
    loss_range, loss, tolerance, target_range : see :func:`held_out_tasks_needed`
        As there.

    Returns
    -------
    int
        The least number of tasks, if their differences have just this mean and variance. The gain
        observed falls short of the true one about half of the time, so plan for a smaller one.

    Examples
    --------
    >>> from sklearn_meta.bounds import paired_tasks_needed
    >>> paired_tasks_needed(0.03, std=0.02)
    121
    """
    loss_range = _largest_loss(loss_range, loss, tolerance, target_range)
    gain = checks.check_error(checks.check_positive(gain, "gain"), "gain", loss_range)
    return _tasks_needed(0.0, -gain, std, -loss_range, loss_range, delta, method)
