"""Stability bounds on the transfer risk of CP-Regression."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_meta._utils import checks
from sklearn_meta.bounds._general import stability_bound
from sklearn_meta.bounds._numerics import hoeffding_radius
from sklearn_meta.bounds._ridge import ridge_risk_factor, ridge_stability, risk_excess

FORMS = ("tight", "repaired", "printed")


def cp_meta_stability(lam: float, *, mu: float, n_tasks: int, form: str = "tight") -> float:
    """Bound how far one past task can move the training error of CP-Regression on any task.

    Parameters
    ----------
    lam : float
        The ridge penalty; see :func:`cp_transfer_terms` for the setting.
    mu : float
        The weight of the learned kernel, in [0, 1].
    n_tasks : int
        The number of past tasks, n; at least 2.
    form : {"tight", "printed"}, default="tight"
        ``"tight"`` is ``min(2 mu / lam, (3 sqrt(3) / 16) mu / (1 - mu)) / n``, for deleting or
        replacing a task. ``"printed"`` is ``4 mu / (lam (n - 1))``, for deleting one: true,
        but loose (Maurer 2005, Corollary 10, from the change in the Gram matrix in equation
        38).

    Returns
    -------
    float
        The stability, at any task size. It is for the error of raw predictions.

    Notes
    -----
    One task moves the metric W of the learned kernel by at most ``mu / n``. With K the Gram
    matrix over m, the training error is ``||lam (K + lam)^-1 y||**2 / m``, and its derivative
    along a change E of K is ``-2 lam**2 y.T (K + lam)^-2 E (K + lam)^-1 y / m``.
    ``||E|| <= mu / n`` gives the first entry. As ``W >= (1 - mu) I``, E is also
    ``K^1/2 F K^1/2`` with ``||F|| <= mu / (n (1 - mu))``, which gives the second.
    """
    checks.check_option(form, "form", ("tight", "printed"))
    lam = checks.check_positive(lam, "lam")
    mu = checks.check_number(mu, "mu", 0.0, 1.0)
    n_tasks = checks.check_count(n_tasks, "n_tasks", 2)
    if form == "printed":
        return 4 * mu / (lam * (n_tasks - 1))
    free_of_lam = 3 * math.sqrt(3) / 16 * mu / (1 - mu) if mu < 1 else math.inf
    return min(2 * mu / lam, free_of_lam) / n_tasks


def slack_terms(
    training_error: float,
    *,
    lam: float,
    mu: float,
    n_tasks: int,
    n_samples: int,
    delta: float,
    form: str,
    clipped: bool,
) -> dict[str, float]:
    """Return what a bound adds to the training error, when all tasks have the same size."""
    beta = cp_meta_stability(
        lam, mu=mu, n_tasks=n_tasks, form="tight" if form == "tight" else "printed"
    )
    radius = hoeffding_radius(n_tasks, checks.check_probability(delta))
    if form == "tight":
        factor = ridge_risk_factor(lam, n_samples=n_samples)
        within = risk_excess(float(lam), float(n_samples)) * training_error
        across = factor * beta * (1 + 2 * n_tasks * radius)
        sampling = factor * radius
    else:
        within = 2 * ridge_stability(lam, n_samples=n_samples, clipped=clipped, form=form)
        across = 2 * beta * (1 + 2 * n_tasks * radius)
        sampling = radius / float(lam) if form == "printed" else radius
    return {
        "overfitting within tasks": within,
        "overfitting across tasks": across,
        "sampling of tasks": sampling,
    }


def _check_tasks(
    training_errors: ArrayLike, sizes: ArrayLike, min_task_size: int, largest_error: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    errors = checks.check_values(
        training_errors,
        "training_errors",
        0.0,
        largest_error,
        remedy="Map the targets onto [0, 1] with limits known in advance.",
    )
    sizes = checks.check_sizes(sizes, "sizes", len(errors))
    if sizes.min() < checks.check_count(min_task_size, "min_task_size"):
        raise ValueError(
            f"Every task must have at least min_task_size={min_task_size} rows; got one with "
            f"{sizes.min():.0f}. Declare a limit that holds for all possible tasks; 1 always does."
        )
    return errors, sizes


def cp_transfer_terms(
    training_errors: ArrayLike,
    sizes: ArrayLike,
    *,
    lam: float,
    mu: float,
    min_task_size: int,
    delta: float = 0.05,
    form: str = "tight",
    clipped: bool = True,
) -> dict[str, float]:
    """Split the stability bound on the transfer risk of CP-Regression into its terms.

    The transfer risk is the expected squared error on a new row of a new task, after training
    on as many rows as such a task has. No task is held out.

    Parameters
    ----------
    training_errors : array-like of shape (n_tasks,)
        Each task's mean squared training error, from raw predictions under the kernel learned
        from all the tasks. A leave-one-out or clipped error will not do.
    sizes : int or array-like of shape (n_tasks,)
        The number of rows in each task.
    lam : float
        The ridge penalty: a task of m rows is fitted with ``alpha = lam * m``.
    mu : float
        The weight of the learned kernel, in [0, 1].
    min_task_size : int
        A lower limit on the size of all possible tasks, declared in advance. It is not the
        smallest size observed; 1 is always valid.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"tight", "repaired", "printed"}, default="tight"
        ``"printed"`` is equation 36 of Maurer (2005). It is proven only for ``lam <= 1`` and
        ``lam * m >= 1.25``, and is **false** for large `lam`: at 1000 it can fail half of the
        time. ``"repaired"`` follows the paper's proof with correct constants. Both need tasks
        of one fixed size.
    clipped : bool, default=True
        Whether the predictions to certify are clipped to [0, 1]. Only ``"repaired"`` depends
        on it.

    Returns
    -------
    dict of str to float
        ``"training error"``, the plain mean; ``"overfitting within tasks"``, which falls with
        their size; ``"overfitting across tasks"``, which is 0 at ``mu=0``; and
        ``"sampling of tasks"``. They add up to the bound.

    Notes
    -----
    Tasks are independent and identically distributed, and so are the rows of a task, whose
    number must not depend on their values. Targets lie in [0, 1], ``k(x, x) <= 1``, and there
    is no intercept. Each prototype depends on its own task alone and has a norm of at most
    kappa. The kernel, kappa, `lam`, `mu` and any scaling are fixed in advance.

    With c for :func:`ridge_risk_factor`, gamma for :func:`cp_meta_stability`, n tasks and
    ``s = sqrt(ln(1/delta) / (2 n))``, the tight bound is::

        mean(c(sizes) * training_errors) + c(min_task_size) * (gamma + (2 n gamma + 1) s)

    It is the replace-one :func:`stability_bound` for ``c(m)`` times a task's training error,
    which lies in ``[0, c(min_task_size)]`` and whose expectation bounds the risk.
    """
    checks.check_option(form, "form", FORMS)
    errors, sizes = _check_tasks(training_errors, sizes, min_task_size, 1.0)
    if form != "tight" and sizes.min() != sizes.max():
        raise ValueError(
            f"form={form!r} needs tasks of equal size; got sizes from {sizes.min():.0f} to "
            f"{sizes.max():.0f}. Use form='tight'."
        )
    mean = float(errors.mean())
    terms = slack_terms(
        mean,
        lam=lam,
        mu=mu,
        n_tasks=len(errors),
        n_samples=min_task_size if form == "tight" else int(sizes[0]),
        delta=delta,
        form=form,
        clipped=clipped,
    )
    if form == "tight":
        terms["overfitting within tasks"] = float(np.mean(risk_excess(lam, sizes) * errors))
    return {"training error": mean, **terms}


def cp_transfer_bound(
    training_errors: ArrayLike,
    sizes: ArrayLike,
    *,
    lam: float,
    mu: float,
    min_task_size: int,
    delta: float = 0.05,
    form: str = "tight",
    clipped: bool = True,
) -> float:
    """Bound the transfer risk of CP-Regression from the tasks it was fitted on.

    This is the sum of :func:`cp_transfer_terms`, which states the assumptions.

    Parameters
    ----------
    training_errors : array-like of shape (n_tasks,)
        Each task's mean squared training error, from raw predictions.
    sizes : int or array-like of shape (n_tasks,)
        The number of rows in each task.
    lam : float
        The ridge penalty.
    mu : float
        The weight of the learned kernel, in [0, 1].
    min_task_size : int
        A lower limit on the size of all possible tasks, declared in advance.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"tight", "repaired", "printed"}, default="tight"
        ``"printed"`` is equation 36 of Maurer (2005), which is **false** for large `lam`.
    clipped : bool, default=True
        Whether the predictions to certify are clipped to [0, 1].

    Returns
    -------
    float
        The bound on the transfer risk.

    Examples
    --------
    >>> from sklearn_meta.bounds import cp_transfer_bound
    >>> setting = dict(lam=0.1, mu=0.5, min_task_size=100)
    >>> round(cp_transfer_bound([0.05] * 200, 100, **setting), 3)
    0.237
    >>> round(cp_transfer_bound([0.05] * 200, 100, **setting, form="printed"), 3)
    8.474
    """
    terms = cp_transfer_terms(
        training_errors,
        sizes,
        lam=lam,
        mu=mu,
        min_task_size=min_task_size,
        delta=delta,
        form=form,
        clipped=clipped,
    )
    return sum(terms.values())


def cp_offset_transfer_bound(
    training_errors: ArrayLike,
    sizes: ArrayLike,
    *,
    lam: float,
    mu: float,
    min_task_size: int,
    offset: float = 0.5,
    mean_weight: float = 0.0,
    kappa: float = 1.0,
    delta: float = 0.05,
) -> float:
    """Bound the transfer risk of CP-Regression around an offset and a prior mean.

    The algorithm predicts ``offset + mean_weight * <mean prototype, x>``, plus CP-Regression
    fitted to the residuals. An offset of 1/2 alone divides the terms that shrink with the
    number of tasks by 4; a prior mean enlarges them.

    Parameters
    ----------
    training_errors : array-like of shape (n_tasks,)
        Each task's mean squared training error, from raw predictions.
    sizes : int or array-like of shape (n_tasks,)
        The number of rows in each task.
    lam : float
        The ridge penalty.
    mu : float
        The weight of the learned kernel, in [0, 1].
    min_task_size : int
        A lower limit on the size of all possible tasks, declared in advance.
    offset : float, default=0.5
        The constant, in [0, 1] and fixed in advance.
    mean_weight : float, default=0.0
        The weight of the mean prototype, in [0, 1] and fixed in advance.
    kappa : float, default=1.0
        The limit on the norm of a prototype, fixed in advance.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    float
        The bound on the transfer risk.

    Notes
    -----
    This extends equation 36 of Maurer (2005), under the assumptions of
    :func:`cp_transfer_terms`. The residuals are at most
    ``Y = max(offset, 1 - offset) + mean_weight * kappa`` in size, and one of n tasks moves the
    mean prototype by at most ``2 kappa / n``. So training errors lie in ``[0, Y**2]``, with
    stability ``Y**2 * cp_meta_stability + 4 * mean_weight * kappa * Y / n``.
    """
    offset = checks.check_number(offset, "offset", 0.0, 1.0)
    prior = checks.check_number(mean_weight, "mean_weight", 0.0, 1.0) * checks.check_positive(
        kappa, "kappa"
    )
    reach = max(offset, 1 - offset) + prior
    errors, sizes = _check_tasks(training_errors, sizes, min_task_size, reach**2)
    n_tasks = len(errors)
    beta = reach**2 * cp_meta_stability(lam, mu=mu, n_tasks=n_tasks) + 4 * prior * reach / n_tasks
    slack = stability_bound(
        0.0, beta=beta, n_samples=n_tasks, delta=delta, loss_range=reach**2, form="replace_one"
    )
    inflated = float(np.mean((1 + risk_excess(lam, sizes)) * errors))
    return inflated + ridge_risk_factor(lam, n_samples=min_task_size) * slack
