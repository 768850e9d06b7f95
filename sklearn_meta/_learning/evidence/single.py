"""Fit one Gaussian prior at the user's shrinkage, and check it for overfitting."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.maximum import maximise_likelihood
from sklearn_meta._learning.evidence.profile import Profile, log_likelihood
from sklearn_meta._learning.evidence.shrunk import (
    fit_diagonal,
    fit_shrunk,
    sampling_covariance,
)
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

# With fewer rows per parameter, the mixed model's simulated errors exceeded the default's by about
# a quarter or more.
_ROWS_PER_PARAMETER = 4
# The largest loss of log-likelihood allowed, in nats per row: that of errors 25% larger.
_LARGEST_LOSS = np.log(1.25)


def _fit(shrinkage: float, max_iter: int, tol: float | None, design: Design) -> PriorFit:
    if shrinkage > 0:
        tasks, blocks = design.fitted, design.blocks
        if shrinkage == np.inf:
            tasks, blocks = design.stacks, replace(blocks, of_tasks=blocks.of_mean)
            fit = fit_diagonal(tasks, blocks, max_iter=max_iter, tol=tol or 1e-2)
        else:
            fit = fit_shrunk(tasks, blocks, shrinkage, max_iter=max_iter, tol=tol or 1e-3)
        at = Profile.of(tasks, fit.relative_factor, fit.penalty)
        prior, uncertainty = Component.single(at.mean, at.factor, at.noise), sampling_covariance(at)
        return PriorFit((prior,), at.log_likelihood, uncertainty, fit.n_iter, fit.converged)
    if tol is None:
        # With many tasks the likelihood is nearly quadratic, and a looser gradient is safe.
        tol = 1e-2 if design.fitted.n_tasks >= 1000 else 1e-3
    return maximise_likelihood(design.fitted, design.blocks.varies, max_iter=max_iter, tol=tol)


def _log_likelihood(design: Design, fit: PriorFit) -> float:
    (prior,), (noise,) = fit.components, fit.components[0].noises
    return log_likelihood(design.stacks, prior.mean, prior.factor / np.sqrt(noise), noise)


def _shortfall(learned: PriorFit, fitted: Design, judged: Design) -> float:
    """Return the log-likelihood that ``learned`` loses on ``judged`` to a diagonal prior.

    The diagonal prior, which is infinite shrinkage, is fitted to the tasks ``fitted``.
    """
    diagonal = _fit(np.inf, 1000, None, fitted)
    return _log_likelihood(judged, diagonal) - _log_likelihood(judged, learned)


def _validate(
    fit: Callable[[Design], PriorFit], design: Design, folds: Folds
) -> tuple[tuple[Component, ...], ...] | None:
    """Return the priors learned without each fold of tasks, or ``None`` if they overfit."""
    priors, shortfall = [], 0.0
    for is_held in (
        folds.masks(len(design.tasks))[:, design.tasks.task_of_row] if folds.can_validate else []
    ):
        fitted, held = (design.select(np.flatnonzero(rows)) for rows in (~is_held, is_held))
        learned = fit(fitted)
        priors.append(learned.components)
        shortfall += _shortfall(learned, fitted, held)
        if not shortfall <= _LARGEST_LOSS * design.n_rows:
            return None
    return tuple(priors)


def _n_parameters(design: Design) -> tuple[int, int]:
    """Count the free parameters of the mean, and of the covariance."""
    gram, varies = design.gram, design.blocks.varies
    n_means, n_varying = (
        int(np.linalg.matrix_rank(each, hermitian=True)) for each in (gram, gram[varies][:, varies])
    )
    return n_means, n_varying * (n_varying + 1) // 2


def _complaint(design: Design, shrinkage: float) -> str:
    """Say which part of the prior overfits. Only ``shrinkage=0`` leaves the mean unpenalised."""
    n_means, n_covariances = _n_parameters(design)
    if shrinkage == 0 and n_means > n_covariances:
        part, fewer = f"the {design.stacks.width} coefficients that all tasks share", "columns"
    else:
        part = f"the covariance of {design.blocks.varies.sum()} varying feature(s)"
        fewer = "varying columns"
    return (
        f"shrinkage={shrinkage} overfits {part}, given {design.n_fitted_rows:.0f} rows in "
        f"{design.fitted.n_tasks} task(s). That spoils predictions and intervals. Use "
        f"shrinkage='auto', a larger number, or fewer {fewer}."
    )


def _attempt(
    fit: Callable[[Design], PriorFit], design: Design, folds: Folds, may_overfit: bool
) -> tuple[PriorFit | None, bool]:
    """Return the fit if it is usable, and whether it overfits."""
    # The steps can diverge, until a factorization fails or the likelihood collapses.
    try:
        held_out = _validate(fit, design, folds)
        if held_out is None and not may_overfit:
            return None, True
        learned = replace(fit(design), held_out=held_out or ())
    except np.linalg.LinAlgError:
        return None, True
    is_sound = _shortfall(learned, design, design) <= _LARGEST_LOSS * design.n_rows
    return learned if is_sound else None, held_out is None


def learn_single(
    design: Design, folds: Folds, shrinkage: float, max_iter: int, tol: float | None
) -> PriorFit:
    """Fit the prior; ``shrinkage=0`` is maximum likelihood.

    A linear form that overfits is kept, with a warning, since its estimates may be what the user
    is after. Other fits that overfit or diverge predict wildly, and are never returned.
    """
    is_linear, n_rows, outcome = not design.extra, design.n_fitted_rows, ""

    def fit_at(amount: float) -> Callable[[Design], PriorFit]:
        return partial(_fit, amount, max_iter, tol)

    learned: PriorFit | None = None
    if shrinkage > 0:
        learned, overfits = _attempt(fit_at(shrinkage), design, folds, is_linear)
        if learned is None:
            diagonal, overfits = fit_at(np.inf), True
            learned = replace(diagonal(design), held_out=_validate(diagonal, design, folds) or ())
            outcome = " A diagonal covariance was used in its place."
    elif is_linear:
        learned = fit_at(0)(design)
        overfits = n_rows < _ROWS_PER_PARAMETER * sum(_n_parameters(design))
    elif n_rows >= _ROWS_PER_PARAMETER * sum(_n_parameters(design)):
        learned, overfits = _attempt(fit_at(0), design, folds, False)
    if learned is None:
        raise ValueError(
            f"{_complaint(design, shrinkage)} The mixed model is the linear form: kernel='linear', "
            "mean='linear', shrinkage=0."
        )
    if overfits:
        warn(_complaint(design, shrinkage) + outcome, FitWarning)
    return learned
