"""Constants of ridge regression, and its stability bound on one task."""

import math
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from sklearn_meta._utils.checks import check_count, check_error, check_option, check_positive
from sklearn_meta.bounds._general import stability_bound

_Size = TypeVar("_Size", float, NDArray[np.float64])


def risk_excess(lam: float, sizes: _Size) -> _Size:
    """Return `ridge_risk_factor` minus 1, for one size or many, without validation."""
    a = 1 / (lam * sizes)
    return a * (2 + a * (2 + a / 2))


def ridge_norm_bound(lam: float) -> float:
    """Bound the norm of a ridge solution.

    Here ridge regression minimises ``mean((<h, x> - y)**2) + lam * ||h||**2`` with no
    intercept, for ``||x|| <= 1`` (with a kernel, ``k(x, x) <= 1``) and y in [0, 1]. On m rows
    that is scikit-learn's ``alpha = lam * m``.

    Parameters
    ----------
    lam : float
        The penalty, above zero.

    Returns
    -------
    float
        ``1 / (2 sqrt(lam))`` up to ``lam = 1``, and ``1 / (1 + lam)`` beyond.

    Notes
    -----
    This is the maximum of ``u / (u**2 + lam)`` on [0, 1], and it is attained. Maurer (2005)
    uses ``lam ** -0.5``, which is at least twice as large.
    """
    lam = check_positive(lam, "lam")
    return 1 / (2 * math.sqrt(lam)) if lam <= 1 else 1 / (1 + lam)


def ridge_loss_bound(lam: float) -> float:
    """Bound the squared loss of a ridge solution whose predictions are not clipped.

    Parameters
    ----------
    lam : float
        The penalty; see :func:`ridge_norm_bound` for the setting.

    Returns
    -------
    float
        ``(1 + ridge_norm_bound(lam)) ** 2``, which is attained.

    Notes
    -----
    Maurer (2005) uses ``1 / lam``, which holds only for ``lam <= 1/4``: at ``lam = 1``,
    training on x = 1, y = 1 gives a loss of 2.25 at x = -1, y = 1.
    """
    return (1 + ridge_norm_bound(lam)) ** 2


def ridge_stability(
    lam: float, *, n_samples: int, clipped: bool = True, form: str = "repaired"
) -> float:
    """Bound how far deleting one training row moves the squared loss of ridge regression.

    Parameters
    ----------
    lam : float
        The penalty; see :func:`ridge_norm_bound` for the setting.
    n_samples : int
        The number of rows, m, before the deletion; at least 2.
    clipped : bool, default=True
        Whether predictions are clipped to [0, 1].
    form : {"repaired", "printed"}, default="repaired"
        ``"printed"`` is the ``2 / (lam * m)`` of Maurer (2005). It is **false**, clipped or
        not, and serves only to reproduce the paper.

    Returns
    -------
    float
        The uniform stability, beta.

    Notes
    -----
    Let h' be the refit without (x, y), and rho be :func:`ridge_norm_bound`. Then
    ``(X.T X + m lam I)(h - h') = (y - <h', x>) x - lam h'``, so ``||h - h'||`` is at most
    ``D = rho(m lam) (1 + rho(lam)) + rho(lam) / m``. The loss moves by at most
    ``2 (1 + rho(lam)) D``, and by at most ``min(1, 2 D)`` after clipping.
    """
    check_option(form, "form", ("repaired", "printed"))
    lam = check_positive(lam, "lam")
    n_samples = check_count(n_samples, "n_samples", 2)
    if form == "printed":
        return 2 / (lam * n_samples)
    norm = ridge_norm_bound(lam)
    shift = ridge_norm_bound(n_samples * lam) * (1 + norm) + norm / n_samples
    return min(1.0, 2 * shift) if clipped else 2 * (1 + norm) * shift


def ridge_risk_factor(lam: float, *, n_samples: int) -> float:
    """Bound the ratio of expected risk to expected training error in ridge regression.

    It holds for every task and any real targets. The training error is that of the raw
    predictions; the risk may be that of raw or of clipped ones.

    Parameters
    ----------
    lam : float
        The penalty; see :func:`ridge_norm_bound` for the setting.
    n_samples : int
        The number of training rows, m.

    Returns
    -------
    float
        ``1 + 2 a + 2 a**2 + a**3 / 2``, with ``a = 1 / (lam * m)``.

    Notes
    -----
    This replaces the additive ``2 beta`` of Theorem 6 in Maurer (2005). Fix m - 1 rows, and
    let P be the inverse of their ``X.T X + m lam I``. Let r and r' be the training residuals
    of two more rows when each in turn completes the sample. The residual at the first after
    training with the second is ``(1 + q) r - k r'``, where ``q = x.T P x`` and
    ``k = x.T P x'`` are at most a in size. In its expected square, the two squares give at
    most ``((1 + a)**2 + a**2) E r**2`` and the cross term at most ``(a**3 / 2) E r**2``.
    """
    return 1 + risk_excess(check_positive(lam, "lam"), float(check_count(n_samples, "n_samples")))


def ridge_risk_bound(
    training_error: float, *, lam: float, n_samples: int, delta: float = 0.05, clipped: bool = True
) -> float:
    """Bound the risk of ridge regression on one task, from its training error.

    Parameters
    ----------
    training_error : float
        The mean squared error on the training rows.
    lam : float
        The penalty, fixed in advance; see :func:`ridge_norm_bound` for the setting.
    n_samples : int
        The number of independent, identically distributed rows; at least 2.
    delta : float, default=0.05
        The probability that the bound fails.
    clipped : bool, default=True
        Whether the predictions to certify are clipped to [0, 1].

    Returns
    -------
    float
        The bound on the expected squared error.

    Notes
    -----
    Theorem 2 of Maurer (2005), due to Bousquet and Elisseeff (2002): :func:`stability_bound`
    with :func:`ridge_stability`, and :func:`ridge_loss_bound` if not clipped.
    """
    return stability_bound(
        check_error(training_error, "training_error"),
        beta=ridge_stability(lam, n_samples=n_samples, clipped=clipped),
        n_samples=n_samples,
        delta=delta,
        loss_range=1.0 if clipped else ridge_loss_bound(lam),
    )
