"""Learn features and Gaussian priors from past tasks. docs/learned_prior.md gives the reasons."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from sklearn_meta._core.evidence import Evidence, square_root
from sklearn_meta._core.evidence_shrunk import (
    N_FOLDS,
    fit_by_validation,
    fit_diagonal,
    mean_uncertainty,
)
from sklearn_meta._core.prior_design import Design, Layout
from sklearn_meta._core.prior_features import Features, smooth_blocks
from sklearn_meta._core.prior_mixture import split_prior
from sklearn_meta._core.prior_noise import noise_is_identified
from sklearn_meta._core.prior_pooled import PooledFit, fit_forest, fit_regressor
from sklearn_meta._core.prior_reserves import intercept_prior, vague_prior
from sklearn_meta._core.prior_single import learn_single
from sklearn_meta._core.priors import GaussianPrior, LearnedPrior

# Only the linear model with a given shrinkage uses more rows than this.
MAX_ROWS = 60_000


def learn_prior(
    X: np.ndarray,
    y: np.ndarray,
    offsets: np.ndarray,
    *,
    nonlinear: str | np.ndarray | None,
    mean: Any,
    shrinkage: str | float,
    max_iter: int | None,
    tol: float | None,
    n_jobs: int | None,
    seed: int,
) -> LearnedPrior:
    """Learn features, and priors over their coefficients, from past tasks.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Finite float64 rows. Tasks, and the rows in each, must be in random order, because the
        first ones serve as a sample.
    y : ndarray of shape (n_samples,)
        Standardised targets.
    offsets : ndarray of shape (n_tasks + 1,)
        Task t is rows ``offsets[t]:offsets[t + 1]``, one at least.
    nonlinear : "auto", ndarray of shape (n_samples, n_extra) or None
        Non-linear features: the default ones, the caller's own, or none.
    mean : "auto", "linear" or regressor
        The pooled model whose prediction is a feature: a forest, none, or the caller's own.
    shrinkage : "auto" or float
        ``"auto"`` gives a mixture of priors. A number gives one prior, whose covariance is shrunk
        toward a block-isotropic one as if by that many tasks; 0 is maximum likelihood.
    max_iter : int or None
        Most iterations of each fit. None means 1000, or 5000 with ``shrinkage=0``.
    tol : float or None
        With ``shrinkage=0``, the scaled gradient at convergence (default 1e-3, or 1e-2 from 1000
        tasks). Otherwise the change in log-likelihood per task (1e-2 for ``"auto"``, else 1e-3).
    n_jobs : int or None
        Workers for the pooled model. They do not change the result.
    seed : int
        Seeds every random choice.

    Returns
    -------
    LearnedPrior
        Its ``log_likelihood`` is that of the rows used (at most ``MAX_ROWS``, unless the model is
        linear with a given shrinkage) under one Gaussian prior: for ``"auto"``, the one that is
        then split into the mixture.
    """
    extra = nonlinear if isinstance(nonlinear, np.ndarray) else None
    _check_options(mean, shrinkage)
    layout, rng, rows = Layout(offsets), np.random.default_rng(seed), None
    if max_iter is None:
        max_iter = 5000 if shrinkage == 0 else 1000
    if nonlinear is not None or mean != "linear" or shrinkage == "auto":
        rows, layout = layout.sample(MAX_ROWS)
        X, y, extra = X[rows], y[rows], None if extra is None else extra[rows]

    smooth = isinstance(nonlinear, str)
    features, design, pooled = _learn_features(X, y, layout, smooth, mean, n_jobs, rng)
    if extra is not None:
        design = design.with_parts(extra)
        features = replace(features, width=features.width + extra.shape[1])

    if isinstance(shrinkage, str):
        learned = _learn_mixture(features, design, max_iter, 1e-2 if tol is None else tol, rng)
    else:
        learned = learn_single(features, design, shrinkage, max_iter, tol)
    return replace(
        learned,
        priors=_for_raw_columns(learned.priors, features),
        held_out=tuple(_for_raw_columns(priors, features) for priors in learned.held_out),
        n_rows=len(y),
        rows=rows,
        pooled_folds=None if pooled is None else pooled.folds[layout.offsets[:-1]],
        noise_is_identified=noise_is_identified(design.parts[1], layout, nonlinear is not None),
    )


def _check_options(mean: Any, shrinkage: Any) -> None:
    is_estimator = hasattr(mean, "__sklearn_tags__") and not isinstance(mean, type)
    if not (is_regressor(mean) if is_estimator else mean in ("auto", "linear")):
        raise ValueError(f"mean must be 'auto', 'linear' or a regressor instance, got {mean!r}.")
    if not (0 <= float(shrinkage) < np.inf if isinstance(shrinkage, Real) else shrinkage == "auto"):
        raise ValueError(f"shrinkage must be 'auto' or a finite number >= 0, got {shrinkage!r}.")


def _learn_features(
    X: np.ndarray,
    y: np.ndarray,
    layout: Layout,
    smooth: bool,
    mean: Any,
    n_jobs: int | None,
    rng: np.random.Generator,
) -> tuple[Features, Design, PooledFit | None]:
    """Fit the pooled model and choose the smooth blocks."""
    centre, inverse_scale, X = _standardise(X)
    design = Design((np.ones((len(X), 1)), X), y, layout)
    pooled, model, importances = None, None, np.zeros(X.shape[1])
    # One row leaves nothing to cross-fit on.
    if mean != "linear" and len(X) > 1:
        if mean == "auto":
            pooled = fit_forest(X, y, layout, rng, n_jobs)
        else:
            pooled = fit_regressor(mean, X, y, layout, rng, n_jobs)
        model, importances = pooled.model, pooled.importances
        design = design.with_parts(pooled.crossed[:, None])
    blocks = smooth_blocks(X, _relevance(design, importances), rng) if smooth else ()
    design = design.with_parts(*(block(X) for block in blocks))
    width = sum(part.shape[1] for part in design.parts)
    return Features(width, centre, inverse_scale, model, blocks), design, pooled


def _standardise(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the centre, the inverse scale and the standardised rows; constant columns become 0."""
    # einsum sums a tall, narrow array down its columns several times faster than mean does.
    centre = np.einsum("ij->j", X) / len(X)
    centred = X - centre
    drift = np.einsum("ij->j", centred) / len(X)
    centred -= drift
    scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(X))
    inverse_scale = 1 / np.where(scale > 1e-14 * np.abs(centre), scale, np.inf)
    centred *= inverse_scale
    return centre + drift, inverse_scale, centred


def _relevance(design: Design, importances: np.ndarray) -> np.ndarray:
    """Weigh each column by its use in the forest, and by how much its slope varies over tasks."""
    design = design.sample()
    X = design.parts[1]
    # A ranking needs no more than a rough fit.
    rough = fit_diagonal(design.tasks, design.blocks, max_iter=10, tol=0.05)
    variation = np.diag(rough.root)[1 : X.shape[1] + 1] ** 2 * design.layout.within(X).var(axis=0)
    variation += 1e-10
    if not importances.any():
        importances = np.full(X.shape[1], 1 / X.shape[1])
    return (variation / variation.sum() + importances / importances.sum()) / 2


def _learn_mixture(
    features: Features, design: Design, max_iter: int, tol: float, rng: np.random.Generator
) -> LearnedPrior:
    """Fit a diagonal covariance, let it become full, split it, and add the reserves."""
    sample = design.sample()
    single = fit_diagonal(sample.tasks, design.blocks, max_iter=max_iter, tol=tol)
    fits, reserves = [single], [vague_prior(sample)]
    folds: list[Evidence] = []
    if sample.layout.n_tasks >= N_FOLDS:
        single, folds = fit_by_validation(sample.tasks, single, max_iter=max_iter, tol=tol)
        intercept, fit = intercept_prior(sample, folds, max_iter=max_iter, tol=tol)
        fits += [single, fit]
        if intercept.one_row_weight:
            reserves.append(intercept)

    at = Evidence.of(design.tasks, single.root, single.penalty)
    rest = 1 - sum(prior.weight for prior in reserves)
    one_row_rest = 1 - sum(prior.one_row_weight for prior in reserves)
    mixture = [
        replace(prior, weight=prior.weight * rest, one_row_weight=prior.weight * one_row_rest)
        for prior in split_prior(design, at, mean_uncertainty(at, single.penalty), rng)
    ]
    n_iter, converged = max(fit.n_iter for fit in fits), all(fit.converged for fit in fits)
    held_out = tuple(_with_noises(fold, single.penalty, mixture, rest) for fold in folds)
    priors = (*mixture, *reserves)
    return LearnedPrior(features, priors, at.log_likelihood, n_iter, converged, held_out)


def _with_noises(
    at: Evidence, penalty: np.ndarray, mixture: list[GaussianPrior], total: float
) -> tuple[GaussianPrior, ...]:
    """Return one fold's prior at each of the mixture's noise levels."""
    factor = square_root(at.factor @ at.factor.T + mean_uncertainty(at, penalty))
    return tuple(
        GaussianPrior(at.mean, factor, each.noise, each.weight / total, 0, each.weight / total)
        for each in mixture
    )


def _for_raw_columns(
    priors: tuple[GaussianPrior, ...], features: Features
) -> tuple[GaussianPrior, ...]:
    """Turn priors for the coefficients of standardised X into priors for those of X itself."""
    slopes = slice(1, len(features.centre) + 1)
    converted: dict[int, np.ndarray] = {}

    def convert(coefficients: np.ndarray) -> np.ndarray:
        # Priors that share an array go on sharing it, and with it a factorization.
        if id(coefficients) not in converted:
            raw = converted[id(coefficients)] = coefficients.copy()
            raw[slopes] = (raw[slopes].T * features.inverse_scale).T
            raw[0] -= features.centre @ raw[slopes]
        return converted[id(coefficients)]

    return tuple(replace(p, mean=convert(p.mean), factor=convert(p.factor)) for p in priors)
