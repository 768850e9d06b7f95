"""The tail of the past rows' noise; and the prior of a task with a level or a scale of its own."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.past_outliers import task_medians
from sklearn_meta._learning.evidence.shrunk import block_variances
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.heavy_tail import LEAST_SHARE, LEVEL_VARIANCE, HeavyTailSolution
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Component, HeavyTail, OutlierModel, Prior
from sklearn_meta._model.solution import Solution
from sklearn_meta._utils.typing import Array

# Suspects are at most this share of the past rows, and carry at most this share of their total.
_TAIL_SHARE, _TAIL_TOTAL = 0.02, 0.015
# The share in a series, whose jumps tend to last, and for counts, which have a tail of their own.
_RARE_SHARE = 0.002
# A label is wholly left out only this many standard deviations of the noise away.
_SURE = 6
# The probability that a task has an outlier, if no past task had one.
_LEAST_RATE = 0.05
# The least chance of a level of its own. It takes over at five standard deviations of the levels.
_LEAST_SHIFTED = 1e-5
# At any ordinary weight, a scale of its own would explain a mere outlier. So past tasks raise that
# weight from its floor only if more than these few call for it.
_WEIGHT_RANGE, _BY_CHANCE = (1e-8, 0.7), 3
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
    weights = np.array([0.1, 0.8, 0.1])
    return Component(prior.average_mean(), _with_free_level(factor @ factor.T), noises, weights)


def _scaled(design: Design, prior: Prior) -> Component:
    """Mix the past tasks' shapes, their mean included, with slopes in every direction."""
    tasks, varies = design.tasks, design.blocks.varies
    levels, mean = design.task_means, prior.average_mean()
    gram = (design.gram - levels.T * tasks.totals @ levels) / design.n_rows
    learned = np.column_stack([mean, prior.joined_factors()]) * varies[:, None]
    covariance, labels = np.zeros_like(gram), design.blocks.of_mean
    # Slopes get most of the free part, and other features the rest.
    free = varies * block_variances(design.gram / design.n_rows, labels)
    free *= np.where(labels == 1, 1, 0.1)
    for shape in (learned @ learned.T, np.diag(free)):
        covariance += shape / max(2 * np.vdot(shape, gram), 1e-6 * np.trace(shape), 1e-100)
    weights = np.full(len(_RATIOS), 1 / len(_RATIOS))
    return Component(mean * ~varies, _with_free_level(covariance), _RATIOS.copy(), weights)


def _weight_of(heavy_tail: HeavyTail, design: Design, prior: Prior) -> float:
    """Return the weight of its second component that makes the past tasks likeliest, by EM."""
    tasks = design.tasks
    is_early = np.arange(len(tasks.y)) - tasks.per_row(tasks.offsets[:-1]) < _N_ROWS
    some = design.select(np.flatnonzero(is_early & (tasks.task_of_row < _N_TASKS)))
    prior, values = replace(prior, heavy_tail=heavy_tail), some.values()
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
        weight = float(np.clip(count / len(odds), *_WEIGHT_RANGE))
    return weight


def _widened(design: Design, prior: Prior) -> Component:
    """Add a vague level, and slopes that together move the function by about one."""
    (learned,), blocks = prior.components, design.blocks
    variances = 1.0 * (blocks.varies & (blocks.of_mean == 1))
    variances /= max(variances.sum(), 1)
    variances[0] = _WIDE_LEVEL
    factor = covariance_factor(learned.factor @ learned.factor.T + np.diag(variances))
    return Component.single(learned.mean, factor, 1.0)


def _weighted(component: Component, weight: float) -> Component:
    return replace(component, weights=weight * component.weights)


def learn_heavy_tail(design: Design, prior: Prior) -> HeavyTail:
    """Build the heavy-tailed components. The fewer the past tasks, the likelier an odd one is."""
    least = max((len(design.tasks) + 1) ** -3.0, _LEAST_SHIFTED)
    if design.has_sites:
        return HeavyTail((_weighted(_widened(design, prior), least),), 1.0)
    shifted, scaled = _shifted(prior), _scaled(design, prior)
    trial = HeavyTail((_weighted(shifted, least), _weighted(scaled, 0.5)), prior.mean_noise)
    weight = max(_weight_of(trial, design, prior), 2 * (len(design.tasks) + 1) ** -4.0)
    return replace(trial, components=(trial.components[0], _weighted(scaled, weight)))


def learn_outlier_model(
    design: Design, model: Model, discounts: bool, outliers_per_task: float
) -> OutlierModel:
    """Fit an exponential tail to the past rows' distances from their tasks' medians.

    Extremes that recur on one side make up much of the targets' total. The tail begins beyond them.
    """
    tasks, prior, scaling = design.tasks, model.prior, model.scaling
    own, y = (
        design.likelihood.given(tasks.inputs),
        tasks.y if design.observed is None else design.observed,
    )
    residuals = own.latent(y) - design.times(prior.average_mean())
    gaps = residuals - task_medians(residuals, tasks)
    usual = own.mean(scaling.y_center + scaling.y_scale * (own.latent(y) - gaps), 0 * gaps)
    gaps = gaps * np.sqrt(np.minimum(own.reliabilities(), 1))
    y, order = own.restored(y, scaling.y_center, scaling.y_scale), np.argsort(-np.abs(gaps))
    carried = np.cumsum(tasks.weigh(y - usual)[order]) / max(tasks.counts @ (y - y.min()), TINY)
    n_rows, gaps = max(int(np.count_nonzero(gaps)), 1), np.abs(gaps[order])
    count = int(np.sum(np.maximum.accumulate(np.abs(carried)) < _TAIL_TOTAL))
    share = _TAIL_SHARE if tasks.time is None and not design.has_sites else _RARE_SHARE
    count = min(count, int(share * n_rows))
    # The noise is the least that rows can stray by, however well the past ones were fitted.
    noise = prior.likelihood.link_noise(prior.mean_noise) ** 0.5
    start = max(float(gaps[count] if count else 1.5 * gaps[0]), 2 * noise) or 1.0
    scale = float(np.clip(gaps[: count + 1].mean() - start, start / 8, start / 2))
    far, rate = max(_SURE * noise, 2 * start), min(_LEAST_RATE + outliers_per_task, 1)
    return OutlierModel(discounts, start, scale, max(count, 1) / n_rows, far, rate)


def with_rare_scales(tail: HeavyTail) -> HeavyTail | None:
    """Return the heavy tail with the least weight on a free scale, unless that is rare already."""
    *others, scaled = tail.components
    if not others or (weight := scaled.weights.sum()) < LEAST_SHARE:
        return None
    return replace(tail, components=(*others, _weighted(scaled, _WEIGHT_RANGE[0] / weight)))
