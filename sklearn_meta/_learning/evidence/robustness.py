"""How far past rows stray; and the prior of a task that has a level or a scale of its own."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.heavy_tail import LEVEL_VARIANCE, HeavyTailSolution
from sklearn_meta._model.priors import Component, HeavyTail, OutlierModel, Prior
from sklearn_meta._model.solution import Solution
from sklearn_meta._utils.typing import Array

# The share of pairs of a past task's rows that lie no further apart than is usual.
_USUAL = 0.998
# The chance of a level of its own. It takes over at about six standard deviations of the levels.
_SHIFTED = 1e-8
# At any ordinary weight, a scale of its own would explain a mere outlier. So that weight leaves
# its floor only if more past tasks than these few call for it.
_SCALED_RANGE, _BY_CHANCE = (_SHIFTED, 0.9), 3
# The noise's variance over the function's. One decomposition serves them all.
_RATIOS = np.array([0.003, 0.03, 0.3, 3])
# The weight is learned on the first few rows of some tasks, as it matters most for few.
_N_TASKS, _N_ROWS, _N_STEPS = 300, 5, 50
# With pseudo-targets, the variance of the heavy tail's level, on the link's scale.
_WIDE_LEVEL = 25.0


def _with_free_level(covariance: Array) -> Array:
    """Return a factor of the covariance, with a wide constant that is independent of the rest."""
    covariance[0], covariance[:, 0] = 0, 0
    return np.column_stack(
        [np.sqrt(LEVEL_VARIANCE) * np.eye(len(covariance))[0], covariance_factor(covariance)]
    )


def _shifted(prior: Prior) -> Component:
    factor, noises = prior.joined_factors(), prior.mean_noise * np.array([1 / 3, 1, 3])
    weights = _SHIFTED * np.array([0.1, 0.8, 0.1])
    return Component(prior.average_mean(), _with_free_level(factor @ factor.T), noises, weights)


def _scaled(design: Design, prior: Prior) -> Component:
    """Mix the past tasks' shapes, their mean included, with slopes in every direction."""
    tasks, varies = design.tasks, design.blocks.varies
    within = tasks.weigh(np.hstack([tasks.within(part) for part in design.parts]), 0.5)
    gram, mean = within.T @ within / design.n_rows, prior.average_mean()
    learned = np.column_stack([mean, prior.joined_factors()]) * varies[:, None]
    covariance = np.zeros_like(gram)
    for shape in (learned @ learned.T, np.diag(varies & (design.blocks.of_mean == 1)) * 1.0):
        covariance += shape / max(2 * np.vdot(shape, gram), 1e-6 * np.trace(shape), 1e-100)
    weights = np.full(len(_RATIOS), 1 / len(_RATIOS))
    return Component(mean * ~varies, _with_free_level(covariance), _RATIOS.copy(), weights)


def _weight_of(heavy_tail: HeavyTail, design: Design, prior: Prior) -> float:
    """Return the weight of its second component that makes the past tasks likeliest, by EM."""
    tasks = design.tasks
    is_early = np.arange(len(tasks.y)) - tasks.per_row(tasks.offsets[:-1]) < _N_ROWS
    some = design.select(np.flatnonzero(is_early & (tasks.task_of_row < _N_TASKS)))
    prior, values = (
        replace(prior, outliers=OutlierModel(True, heavy_tail=heavy_tail)),
        np.hstack(some.parts),
    )
    batch, odds = (
        Batch.of_values(replace(some.tasks, weights=None), values),
        np.empty(len(some.tasks)),
    )
    for members, rows in some.tasks.batches(values.shape[1]):
        labelled = batch.at(rows[:, None])
        heavy = HeavyTailSolution.of(Solution.of(prior, labelled, labelled.y), labelled.y)
        assert heavy is not None
        odds[members] = heavy.log_odds[:, 0]
    weight = 0.5
    for _ in range(_N_STEPS):
        count = expit(odds + np.log(weight / (1 - weight))).sum() - _BY_CHANCE
        weight = float(np.clip(count / len(odds), *_SCALED_RANGE))
    return weight


def _widened(design: Design, prior: Prior) -> Component:
    """Add a vague level, and slopes that together move the function by about one."""
    (learned,), blocks = prior.components, design.blocks
    variances = 1.0 * (blocks.varies & (blocks.of_mean == 1))
    variances /= max(variances.sum(), 1)
    variances[0] = _WIDE_LEVEL
    factor = covariance_factor(learned.factor @ learned.factor.T + np.diag(variances))
    return Component.single(learned.mean, factor, 1.0, _SHIFTED)


def _heavy_tail(design: Design, prior: Prior, usual: float) -> HeavyTail:
    if design.has_sites:
        return HeavyTail((_widened(design, prior),), 1.0)
    shifted, scaled = _shifted(prior), _scaled(design, prior)

    def at(weight: float) -> HeavyTail:
        return HeavyTail(
            (shifted, replace(scaled, weights=weight * scaled.weights)), prior.mean_noise
        )

    weight = _weight_of(at(0.5), design, prior)
    if weight > _SCALED_RANGE[0]:
        return at(weight)
    # A series that merely moves a lot is better served by its forecast.
    return replace(at(weight), least_std=usual / 2 if design.tasks.time is None else np.inf)


def learn_outlier_model(design: Design, prior: Prior, discounts: bool) -> OutlierModel:
    """Measure how far past rows stray from the prior that was learned on this design."""
    tasks, mean = design.tasks, prior.average_mean()
    targets = (
        design.likelihood.given(tasks.inputs).latent(design.observed)
        if design.observed is not None
        else tasks.y
    )
    residuals = targets - np.hstack(design.parts) @ mean
    gaps = np.abs(np.diff(residuals))[np.diff(tasks.task_of_row) == 0]
    usual = float(np.quantile(gaps, _USUAL)) if len(gaps) else 0.0
    return OutlierModel(discounts, usual, _heavy_tail(design, prior, usual) if discounts else None)
