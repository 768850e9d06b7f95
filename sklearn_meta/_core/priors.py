"""What learning from past tasks by marginal likelihood produces."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._core.prior_features import Features


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A task's ``y = features(X) @ w + N(0, noise)``, with ``w ~ N(mean, factor @ factor.T)``.

    Attributes
    ----------
    mean : ndarray of shape (width,)
        Mean of a task's coefficients.
    factor : ndarray of shape (width, rank)
        A square root of their covariance.
    noise : float
        Variance of the noise.
    weight : float
        Prior probability. The weights of all the priors add up to 1.
    group : int
        Priors of one group form a mixture: they share the group's total weight in proportion to
        ``weight`` times the marginal likelihood of a task's rows. Groups are averaged.
    one_row_weight : float
        Takes the place of ``weight`` for a task with exactly one row. These add up to 1 as well.
    """

    mean: np.ndarray
    factor: np.ndarray
    noise: float
    weight: float
    group: int
    one_row_weight: float


@dataclass(frozen=True, eq=False)
class LearnedPrior:
    """A feature map, and priors over the coefficients of its columns.

    Attributes
    ----------
    features : Features
        Maps rows to features. Column 0 is the constant 1.
    priors : tuple of GaussianPrior
        The priors whose predictions are combined.
    log_likelihood : float
        Marginal log-likelihood of the past rows used, under a single Gaussian prior.
    n_iter : int
        Most iterations that any of the fits took.
    converged : bool
        Whether every fit met its tolerance.
    held_out : tuple of tuple of GaussianPrior
        Priors learned without task ``t`` are at ``t % len(held_out)``. There may be none.
    n_rows : int
        How many past rows were used.
    rows : ndarray or None
        Their positions, in order, if they are a sample.
    pooled_folds : ndarray or None
        For each task used, the fold of the pooled model that held it out.
    noise_is_identified : bool
        Whether the rows tell the noise from the differences between tasks.
    """

    features: Features
    priors: tuple[GaussianPrior, ...]
    log_likelihood: float
    n_iter: int
    converged: bool
    held_out: tuple[tuple[GaussianPrior, ...], ...] = ()
    n_rows: int = 0
    rows: np.ndarray | None = None
    pooled_folds: np.ndarray | None = None
    noise_is_identified: bool = True
