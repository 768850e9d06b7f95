"""Bounds for one task that tighten when the sample is lucky."""

import math

from scipy.special import betaln

from sklearn_meta._utils import checks
from sklearn_meta.bounds._numerics import kl_inverse


def _log2_growth(size: int, n_samples: int) -> float:
    """Bound log2 of the number of subsets of at most `size` among ``2 * n_samples`` points."""
    size = min(size, 2 * n_samples)
    return size * math.log2(2 * math.e * n_samples / size) if size else 0.0


def _check_subset(size: int, name: str, n_samples: int, least: int) -> int:
    size = checks.check_count(size, name, least)
    if size > checks.check_count(n_samples, "n_samples"):
        raise ValueError(f"{name} must be at most n_samples={n_samples}; got {size}.")
    return size


def luckiness_bound(
    log2_omega: float, *, n_samples: int, delta: float = 0.05, weight: float | None = None
) -> float:
    """Bound the error of a lucky classifier that makes no training error.

    The bound is ``(2 / m) (d + log2(4 / (weight * delta)))`` for m rows, with d the least
    positive integer that is at least `log2_omega`.

    Parameters
    ----------
    log2_omega : float
        The base-2 logarithm of omega at the classifier's luckiness and at the probability
        ``weight * delta / 4``. Omega bounds the number of loss patterns that classifiers at
        least as lucky make on 2 m rows. That the luckiness is probably smooth with respect to
        omega is for the caller to prove; it cannot be checked from data.
    n_samples : int
        The number of independent, identically distributed rows.
    delta : float, default=0.05
        The probability that the bound fails for some classifier.
    weight : float, default=None
        The share of `delta` given in advance to this d; over all d the shares add up to at
        most 1. By default, ``1 / n_samples``.

    Returns
    -------
    float
        The bound on the probability of an error.

    Notes
    -----
    Shawe-Taylor, Bartlett, Williamson and Anthony (1998), as stated in Williamson (2002).
    """
    n_samples = checks.check_count(n_samples, "n_samples")
    weight = 1 / n_samples if weight is None else checks.check_number(weight, "weight", 0.0, 1.0)
    if weight == 0:
        raise ValueError("weight must lie in (0, 1]; got 0.")
    bits = max(1, math.ceil(checks.check_number(log2_omega, "log2_omega")))
    return (
        2 / n_samples * (bits + math.log2(4 / weight) - math.log2(checks.check_probability(delta)))
    )


def algorithmic_luckiness_bound(
    training_error: float,
    *,
    log2_omega: float,
    n_samples: int,
    delta: float = 0.05,
    tau: float = 0.0,
    form: str = "agnostic",
) -> float:
    """Bound the risk of what a deterministic algorithm returned on a lucky sample.

    For m rows, with ``B = ceil(log2_omega) + log2(4 m / delta)``, the bound is

    - ``"agnostic"``: ``training_error + sqrt(8 B ln(2) / m) + 4 tau``;
    - ``"printed"``: the same without ``ln(2)``, as published; true, but wider;
    - ``"realizable"``: ``2 B / m``, for the 0/1 loss, no training error and ``tau=0``.

    Parameters
    ----------
    training_error : float
        The mean loss on the training rows, for a loss in [0, 1].
    log2_omega : float
        The base-2 logarithm of omega at this run's luckiness, the probability
        ``delta / (4 m)`` and the scale `tau`. Take 2 m rows, and the algorithm's outputs on the
        first halves of all reorderings that are at least as lucky as the actual one. The caller
        must prove that their covering number exceeds omega with less than that probability.
    n_samples : int
        The number of independent, identically distributed rows.
    delta : float, default=0.05
        The probability that the bound fails.
    tau : float, default=0.0
        The radius of the cover in mean absolute loss, fixed in advance; 0 if omega counts
        distinct loss patterns.
    form : {"agnostic", "realizable", "printed"}, default="agnostic"
        To be chosen in advance. To choose after seeing the training error, halve `delta`.

    Returns
    -------
    float
        The bound on the risk.

    Notes
    -----
    Herbrich and Williamson (2002), as stated in Williamson (2002). The proof of the agnostic
    bound pays ``2**d exp(-m (eps - 4 tau)**2 / 8)``, so it holds with natural logarithms.
    """
    checks.check_option(form, "form", ("agnostic", "realizable", "printed"))
    training_error = checks.check_error(training_error, "training_error")
    n_samples = checks.check_count(n_samples, "n_samples")
    tau = checks.check_number(tau, "tau")
    bits = math.ceil(checks.check_number(log2_omega, "log2_omega"))
    budget = (
        bits + math.log2(4 * n_samples) - math.log2(checks.check_probability(delta))
    ) / n_samples
    if form == "realizable":
        for name, value in [("training error", training_error), ("tau", tau)]:
            if value > 0:
                raise ValueError(
                    f"form='realizable' needs a {name} of 0; got {value:g}. Use form='agnostic'."
                )
        return 2 * budget
    unit = math.log(2) if form == "agnostic" else 1.0
    return training_error + math.sqrt(8 * unit * budget) + 4 * tau


def vc_bound(
    training_error: float,
    *,
    vc_dimension: int,
    n_samples: int,
    delta: float = 0.05,
    form: str = "agnostic",
) -> float:
    """Bound the error of any classifier from a class of finite VC dimension.

    Parameters
    ----------
    training_error : float
        The share of training rows misclassified.
    vc_dimension : int
        The VC dimension, v, of a class fixed in advance. Halfspaces in p dimensions have p, or
        p + 1 with an intercept.
    n_samples : int
        The number of independent, identically distributed rows, m.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"agnostic", "realizable", "printed"}, default="agnostic"
        See :func:`algorithmic_luckiness_bound`.

    Returns
    -------
    float
        The bound on the probability of an error.

    Notes
    -----
    Algorithmic luckiness (Herbrich and Williamson 2002) with a constant luckiness. Omega is
    the growth function at 2 m points, at most ``(2 e m / v)**v``; v is capped at 2 m.

    Examples
    --------
    >>> from sklearn_meta.bounds import vc_bound
    >>> round(vc_bound(0.0, vc_dimension=3, n_samples=1000, form="realizable"), 4)
    0.0986
    """
    log2_omega = _log2_growth(
        checks.check_count(vc_dimension, "vc_dimension"), checks.check_count(n_samples, "n_samples")
    )
    return algorithmic_luckiness_bound(
        training_error, log2_omega=log2_omega, n_samples=n_samples, delta=delta, form=form
    )


def sparsity_bound(
    training_error: float,
    *,
    n_support: int,
    n_samples: int,
    delta: float = 0.05,
    form: str = "agnostic",
) -> float:
    """Bound the risk of a model that a few of its training rows determine.

    :func:`compression_bound` rests on the same assumption and is usually much tighter.

    Parameters
    ----------
    training_error : float
        The mean loss on all training rows, for a loss in [0, 1].
    n_support : int
        The number of rows, k, from which a fixed rule rebuilds the model, without using their
        order or anything else from the sample. Having few non-zero dual weights is not enough;
        for that see :func:`sparse_kernel_bound`.
    n_samples : int
        The number of independent, identically distributed rows, m.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"agnostic", "realizable", "printed"}, default="agnostic"
        See :func:`algorithmic_luckiness_bound`.

    Returns
    -------
    float
        The bound on the risk.

    Notes
    -----
    The sparsity luckiness of Herbrich and Williamson (2002): omega is ``(2 e m / k)**k``.
    """
    log2_omega = _log2_growth(_check_subset(n_support, "n_support", n_samples, 0), n_samples)
    return algorithmic_luckiness_bound(
        training_error, log2_omega=log2_omega, n_samples=n_samples, delta=delta, form=form
    )


def compression_bound(
    outside_error: float, *, n_support: int, n_samples: int, delta: float = 0.05
) -> float:
    """Bound the risk of a model that a few rows determine, by testing it on the others.

    For k of m rows, the bound is the largest q with
    ``kl(outside_error, q) <= ln(m C(m, k) / delta) / (m - k)``, and 1 if k is m.

    Parameters
    ----------
    outside_error : float
        The mean loss on the other m - k training rows, for a loss in [0, 1].
    n_support : int
        The number of rows from which a fixed rule rebuilds the model, using nothing else from
        the sample. They may be picked in any way.
    n_samples : int
        The number of independent, identically distributed rows.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    float
        The bound on the risk.

    Notes
    -----
    After Littlestone and Warmuth (1986). For each subset the other rows are a test set, and a
    union bound covers the C(m, k) subsets of each of the m sizes.

    Examples
    --------
    >>> from sklearn_meta.bounds import compression_bound
    >>> round(compression_bound(0.0, n_support=3, n_samples=1000), 4)
    0.0285
    """
    outside_error = checks.check_error(outside_error, "outside_error")
    n_support = _check_subset(n_support, "n_support", n_samples, 0)
    confidence = math.log(n_samples) - math.log(checks.check_probability(delta))
    n_outside = int(n_samples) - n_support
    if n_outside == 0:
        return 1.0
    log_subsets = -math.log(n_samples + 1) - float(betaln(n_outside + 1, n_support + 1))
    return kl_inverse(outside_error, (log_subsets + confidence) / n_outside)


def sparse_kernel_bound(
    training_error: float,
    *,
    n_terms: int,
    n_samples: int,
    intercept: bool = True,
    delta: float = 0.05,
    form: str = "agnostic",
) -> float:
    """Bound the error of a kernel classifier with few terms, however it was found.

    Parameters
    ----------
    training_error : float
        The share of training rows misclassified.
    n_terms : int
        The number, k, of training rows with a non-zero dual weight. The kernel must be fixed
        in advance.
    n_samples : int
        The number of independent, identically distributed rows, m.
    intercept : bool, default=True
        Whether the classifier may have an intercept.
    delta : float, default=0.05
        The probability that the bound fails.
    form : {"agnostic", "realizable", "printed"}, default="agnostic"
        See :func:`algorithmic_luckiness_bound`.

    Returns
    -------
    float
        The bound on the probability of an error. It is for the sparse classifier, and says
        nothing of a dense one that this approximates.

    Notes
    -----
    Algorithmic luckiness (Herbrich and Williamson 2002). There are at most ``(2 e m / k)**k``
    choices of k among 2 m rows, and each spans halfspaces of VC dimension k, or k + 1 with an
    intercept.
    """
    n_terms = _check_subset(n_terms, "n_terms", n_samples, 1)
    dimension = n_terms + bool(intercept)
    log2_omega = _log2_growth(n_terms, n_samples) + _log2_growth(dimension, n_samples)
    return algorithmic_luckiness_bound(
        training_error, log2_omega=log2_omega, n_samples=n_samples, delta=delta, form=form
    )
