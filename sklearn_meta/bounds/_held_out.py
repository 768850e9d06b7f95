"""Confidence bounds on the mean of independent, bounded losses."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_meta._utils import checks
from sklearn_meta.bounds._numerics import hoeffding_radius, invert_mean_test, kl_inverse

METHODS = ("betting", "hoeffding", "kl", "bernstein")

_STAKES = np.array([1, 0.8, 0.6, 0.4, 0.2, 0.1, 0.05, 0.025])
_LOG_SHARES = np.log([1 / 2] + [1 / 14] * 7)

_RANGE_REMEDY = (
    "Clip the predictions, or declare a larger loss_range; it must not be taken from these data. "
    "Clipping the losses instead bounds only the clipped loss, and not for averaged predictions."
)


def _betting_bound(
    values: NDArray[np.float64], counts: NDArray[np.float64], mean: float, delta: float
) -> float:
    def log_wealth_excess(q: float) -> float:
        returns = np.multiply.outer(_STAKES, (q - values) / (1 - q))
        log_wealth = np.logaddexp.reduce(_LOG_SHARES + np.log1p(returns) @ counts)
        return float(log_wealth) + math.log(delta)

    # At a stake of 1, a loss of 1 makes the wealth 0 and its logarithm -inf.
    with np.errstate(divide="ignore"):
        return invert_mean_test(log_wealth_excess, mean)


def unit_upper_bound(
    values: NDArray[np.float64], counts: NDArray[np.float64], delta: float, method: str
) -> float:
    """Bound the mean of ``values`` in [0, 1], given positive, possibly fractional, ``counts``."""
    n = float(counts.sum())
    mean = min(1.0, float(values @ counts) / n)
    if method == "betting":
        return _betting_bound(values, counts, mean, delta)
    if method == "hoeffding":
        return mean + hoeffding_radius(n, delta)
    if method == "kl":
        return kl_inverse(mean, -math.log(delta) / n)
    if n <= 1:
        raise ValueError(
            "method='bernstein' needs at least 2 losses to estimate a variance; got 1. "
            "Use method='betting'."
        )
    variance = float((values - mean) ** 2 @ counts) / (n - 1)
    confidence = math.log(2) - math.log(delta)
    return mean + math.sqrt(2 * variance * confidence / n) + 7 * confidence / (3 * (n - 1))


def _sample_upper_bound(values: NDArray[np.float64], delta: float, method: str) -> float:
    checks.check_option(method, "method", METHODS)
    distinct, counts = np.unique(values, return_counts=True)
    return unit_upper_bound(
        distinct, counts.astype(np.float64), checks.check_probability(delta), method
    )


def mean_upper_bound(
    losses: ArrayLike, *, delta: float = 0.05, method: str = "betting", loss_range: float = 1.0
) -> float:
    """Bound the expectation of independent, identically distributed losses.

    With one loss per held-out task this bounds the transfer risk of any meta-learner. A task's
    loss after training on k of its rows certifies the risk at k rows; its leave-one-out loss
    on m rows certifies the risk at m - 1 (Maurer 2005, Theorem 4).

    Parameters
    ----------
    losses : array-like of shape (n_tasks,)
        One loss per task, in ``[0, loss_range]``. Their order does not matter.
    delta : float, default=0.05
        The probability that the bound fails. Divide it by the number of candidates compared.
    method : {"betting", "hoeffding", "kl", "bernstein"}, default="betting"
        The inequality, to be chosen before seeing the losses. ``"betting"`` is the tightest
        when losses are small and vary little, and ``"kl"`` when they are 0 or `loss_range`.
    loss_range : float, default=1.0
        The largest possible loss, known in advance.

    Returns
    -------
    float
        The bound. ``"hoeffding"`` and ``"bernstein"`` can exceed `loss_range`.

    Notes
    -----
    Scale the n losses to u in [0, 1], with mean p and sample variance V. The bound is
    `loss_range` times

    - ``"hoeffding"``: ``p + sqrt(ln(1/delta) / (2 n))`` (Hoeffding 1963).
    - ``"kl"``: the largest q with ``kl(p, q) <= ln(1/delta) / n`` (Hoeffding 1963).
    - ``"bernstein"``: ``p + sqrt(2 V ln(2/delta) / n) + 7 ln(2/delta) / (3 (n - 1))``
      (Maurer and Pontil 2009).
    - ``"betting"``: the least q at which the wealth
      ``sum_j w_j prod_i (1 - b_j + b_j (1 - u_i) / (1 - q))`` reaches ``1/delta`` (after
      Waudby-Smith and Ramdas 2024). The stakes b are 1, with weight 1/2, and 0.8, 0.6, 0.4,
      0.2, 0.1, 0.05 and 0.025, with 1/14 each. At the true mean the wealth has expectation 1,
      so Markov's inequality applies. The stakes are constant because stakes that adapt to
      earlier losses are invalid on sorted data. The price is a slack that never falls below
      about ``V / (80 (1 - p))``, however many losses there are.

    The model must have been built without these tasks, and the bound does not cover a refit
    that includes them.

    Examples
    --------
    >>> from sklearn_meta.bounds import mean_upper_bound
    >>> losses = [0.01, 0.05] * 100
    >>> round(mean_upper_bound(losses), 4)
    0.0473
    >>> round(mean_upper_bound(losses, method="hoeffding"), 4)
    0.1165
    """
    loss_range = checks.check_positive(loss_range, "loss_range")
    values = checks.check_values(losses, "losses", 0.0, loss_range, remedy=_RANGE_REMEDY)
    return loss_range * _sample_upper_bound(values / loss_range, delta, method)


def paired_upper_bound(
    differences: ArrayLike, *, delta: float = 0.05, method: str = "betting", loss_range: float = 1.0
) -> float:
    """Bound how much greater one method's risk is than a baseline's.

    A negative result certifies a gain of at least its size. Comparing two separate upper
    bounds would prove nothing.

    Parameters
    ----------
    differences : array-like of shape (n_tasks,)
        The method's loss minus the baseline's, on the same independent tasks and splits.
    delta : float, default=0.05
        The probability that the bound fails. To beat every baseline of a fixed grid, take the
        largest of their bounds, with no correction.
    method : {"betting", "hoeffding", "kl", "bernstein"}, default="betting"
        The inequality; see :func:`mean_upper_bound`, which is applied to the differences
        shifted by `loss_range`.
    loss_range : float, default=1.0
        The largest possible loss, so that differences lie in ``[-loss_range, loss_range]``.

    Returns
    -------
    float
        The bound on the expected difference.

    Examples
    --------
    >>> from sklearn_meta.bounds import paired_upper_bound
    >>> round(paired_upper_bound([-0.05, -0.01] * 100), 4)
    -0.0117
    """
    loss_range = checks.check_positive(loss_range, "loss_range")
    values = checks.check_values(
        differences, "differences", -loss_range, loss_range, remedy=_RANGE_REMEDY
    )
    return loss_range * (2 * _sample_upper_bound((values / loss_range + 1) / 2, delta, method) - 1)


def fold_average_bound(
    fold_losses: Sequence[ArrayLike],
    *,
    n_candidates: int = 1,
    delta: float = 0.05,
    method: str = "betting",
    loss_range: float = 1.0,
) -> float:
    """Bound the mean risk of the models built in the folds of a cross-validation.

    That is the risk of one fold's model drawn at random. For a convex loss it also bounds the
    risk of the average of their predictions. It does **not** cover a refit on all tasks.

    Parameters
    ----------
    fold_losses : list of array-like
        For each fold, one loss per held-out task. Tasks must be assigned to folds without
        looking at them, which rules out an unshuffled ``GroupKFold`` on unequal sizes.
    n_candidates : int, default=1
        The number of settings compared, fixed in advance. Their bounds hold together.
    delta : float, default=0.05
        The probability that the bound fails.
    method : {"betting", "hoeffding", "kl", "bernstein"}, default="betting"
        The inequality; see :func:`mean_upper_bound`.
    loss_range : float, default=1.0
        The largest possible loss.

    Returns
    -------
    float
        The mean of the folds' bounds.

    Notes
    -----
    Each fold is bounded at ``delta / (n_candidates * n_folds)``, by the union bound.
    ``"hoeffding"`` needs only ``delta / n_candidates``: by Hoelder's inequality, an average of
    dependent sub-Gaussian errors is sub-Gaussian with the average scale.
    """
    if len(fold_losses) == 0:
        raise ValueError("fold_losses must hold the losses of at least one fold; got none.")
    checks.check_option(method, "method", METHODS)
    share = checks.check_probability(delta) / checks.check_count(n_candidates, "n_candidates")
    if method != "hoeffding":
        share /= len(fold_losses)
    bounds = [
        mean_upper_bound(losses, delta=share, method=method, loss_range=loss_range)
        for losses in fold_losses
    ]
    return math.fsum(bounds) / len(bounds)
