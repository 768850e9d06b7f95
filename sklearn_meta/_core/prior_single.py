"""One Gaussian prior, at a shrinkage that the user gave, and whether the tasks can bear it."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_meta._core.evidence import Evidence
from sklearn_meta._core.evidence_maximum import maximise_likelihood
from sklearn_meta._core.evidence_shrunk import N_FOLDS, Blocks, fit_diagonal, fit_shrunk
from sklearn_meta._core.prior_design import Design
from sklearn_meta._core.prior_features import Features
from sklearn_meta._core.priors import GaussianPrior, LearnedPrior

# With fewer, the mixed model's simulated errors were about a quarter above the default's, or more.
_ROWS_PER_PARAMETER = 4
# In nats for each row: what errors larger by a quarter would cost.
_LARGEST_LOSS = np.log(1.25)


def _fit(
    features: Features, shrinkage: float, max_iter: int, tol: float | None, design: Design
) -> LearnedPrior:
    if shrinkage > 0:
        tasks, labels, tol = design.tasks, design.blocks.of_mean, 1e-3 if tol is None else tol
        if shrinkage == np.inf:
            fit = fit_diagonal(tasks, Blocks(labels, labels), max_iter=max_iter, tol=tol)
        else:
            fit = fit_shrunk(tasks, design.blocks, shrinkage, max_iter=max_iter, tol=tol)
        at = Evidence.of(tasks, fit.root, fit.penalty)
        prior = GaussianPrior(at.mean, at.factor, at.noise, 1.0, 0, 1.0)
        return LearnedPrior(features, (prior,), at.log_likelihood, fit.n_iter, fit.converged)
    if tol is None:
        # With many tasks the likelihood is nearly quadratic, and a looser gradient is safe.
        tol = 1e-2 if design.layout.n_tasks >= 1000 else 1e-3
    best = maximise_likelihood(design.tasks, max_iter=max_iter, tol=tol)
    return LearnedPrior(features, (best.prior,), best.log_likelihood, best.n_iter, best.converged)


def _log_likelihood(design: Design, prior: GaussianPrior) -> float:
    whitened, log_dets = design.tasks.whitened(prior.factor / np.sqrt(prior.noise))
    squares, _ = whitened.residuals(prior.mean)
    total = log_dets.sum() + squares.sum() / prior.noise
    return -0.5 * float(total + len(design.y) * np.log(2 * np.pi * prior.noise))


def _shortfall(learned: LearnedPrior, fitted: Design, judged: Design) -> float:
    """Return how much less likely some tasks are under a prior than under infinite shrinkage."""
    (diagonal,) = _fit(learned.features, np.inf, 1000, None, fitted).priors
    return _log_likelihood(judged, diagonal) - _log_likelihood(judged, learned.priors[0])


def _validate(
    fit: Callable[[Design], LearnedPrior], design: Design
) -> tuple[tuple[GaussianPrior, ...], ...] | None:
    """Return the priors learned without each fold of tasks, or ``None`` if they overfit."""
    labels, priors, shortfall = np.arange(design.layout.n_tasks) % N_FOLDS, [], 0.0
    for fold in range(N_FOLDS if len(labels) >= N_FOLDS else 0):
        fitted, held = design.take(labels != fold), design.take(labels == fold)
        learned = fit(fitted)
        priors.append(learned.priors)
        shortfall += _shortfall(learned, fitted, held)
        if not shortfall <= _LARGEST_LOSS * len(design.y):
            return None
    return tuple(priors)


def _n_parameters(design: Design) -> int:
    width = int(np.linalg.matrix_rank(design.tasks.gram()[:-1, :-1], hermitian=True))
    return width * (width + 3) // 2


def _attempt(
    fit: Callable[[Design], LearnedPrior], design: Design, may_overfit: bool
) -> tuple[LearnedPrior | None, bool]:
    """Return the fit if it is usable, and whether it overfits."""
    # The steps can diverge, until a factorization fails or the likelihood collapses.
    try:
        held_out = _validate(fit, design)
        if held_out is None and not may_overfit:
            return None, True
        learned = replace(fit(design), held_out=held_out or ())
    except np.linalg.LinAlgError:
        return None, True
    is_sound = _shortfall(learned, design, design) <= _LARGEST_LOSS * len(design.y)
    return learned if is_sound else None, held_out is None


def learn_single(
    features: Features, design: Design, shrinkage: float, max_iter: int, tol: float | None
) -> LearnedPrior:
    """Fit the prior; ``shrinkage=0`` is maximum likelihood.

    A linear form that overfits is kept, with a warning, since its estimates may be what the user
    is after. Other fits that overfit or diverge predict wildly, and are never returned.
    """
    is_linear, n_rows = len(design.parts) == 2, len(design.y)
    complaint = (
        f"shrinkage={shrinkage} overfits the covariance of {features.width} features on {n_rows} "
        f"rows in {design.layout.n_tasks} task(s), which spoils predictions and "
        "intervals. Use shrinkage='auto', or a larger number"
    )

    def fit_at(amount: float) -> Callable[[Design], LearnedPrior]:
        return partial(_fit, features, amount, max_iter, tol)

    learned: LearnedPrior | None = None
    if shrinkage > 0:
        learned, overfits = _attempt(fit_at(shrinkage), design, is_linear)
        if learned is None:
            diagonal, overfits = fit_at(np.inf), True
            learned = replace(diagonal(design), held_out=_validate(diagonal, design) or ())
            complaint += ". A diagonal covariance was used in its place"
    elif is_linear:
        learned, overfits = fit_at(0)(design), n_rows < _ROWS_PER_PARAMETER * _n_parameters(design)
    elif n_rows >= _ROWS_PER_PARAMETER * _n_parameters(design):
        learned, overfits = _attempt(fit_at(0), design, False)
    if learned is None:
        raise ValueError(
            f"{complaint}. The mixed model is the linear form: kernel='linear', mean='linear', "
            "shrinkage=0."
        )
    if overfits:
        warnings.warn(f"{complaint}.", UserWarning, stacklevel=2)
    return learned
