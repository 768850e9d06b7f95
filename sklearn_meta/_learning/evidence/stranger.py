"""The shape of a task that has a level and a scale of its own, and how common such tasks are."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._linalg.ridge import thin_root
from sklearn_meta._model.guard import Guard
from sklearn_meta._model.posterior import Batch
from sklearn_meta._model.priors import Component, Prior
from sklearn_meta._model.stranger import LEVEL_VARIANCE, Stranger

# The noise's variance over the function's. One decomposition serves them all.
_RATIOS = np.array([0.003, 0.03, 0.3, 3])
_WEIGHT_RANGE = (1e-6, 0.9)
# The weight is learned on the first few rows of some tasks, as it matters most for few.
_N_TASKS, _N_ROWS, _N_STEPS = 300, 5, 50


def _component(design: Design, prior: Prior) -> Component:
    """Mix the past tasks' shapes, their mean included, with slopes in every direction."""
    tasks, varies = design.tasks, design.blocks.varies
    within = tasks.weigh(np.hstack([tasks.within(part) for part in design.parts]), 0.5)
    gram, mean = within.T @ within / design.n_rows, prior.average_mean()
    learned = np.column_stack([mean, prior.joined_factors()]) * varies[:, None]
    shapes = [learned @ learned.T, np.diag(varies & (design.blocks.of_mean == 1)) * 1.0]
    covariance = (
        sum(
            each / max(np.vdot(each, gram), 1e-6 * np.trace(each[1:, 1:]), 1e-100)
            for each in shapes
        )
        / 2
    )
    covariance[0], covariance[:, 0] = 0, 0
    factor = np.column_stack(
        [np.sqrt(LEVEL_VARIANCE) * np.eye(len(mean))[0], thin_root(covariance)]
    )
    return Component(
        mean * ~varies, factor, _RATIOS.copy(), np.full(len(_RATIOS), 1 / len(_RATIOS))
    )


def learn_stranger(design: Design, prior: Prior) -> Stranger:
    """Find the weight that makes the past tasks likeliest, by EM."""
    tasks = design.tasks
    size = np.minimum(tasks.sizes[:_N_TASKS], _N_ROWS)
    rows = np.flatnonzero(np.arange(len(tasks.y)) - tasks.per_row(tasks.offsets[:-1]) < _N_ROWS)
    some = design.select(rows[: size.sum()])
    stranger = Stranger(_component(design, prior), 0.5, prior.mean_noise)
    prior, values = replace(prior, guard=Guard(True, stranger)), np.hstack(some.parts)
    batch, odds = Batch(None, values, np.empty(0), np.empty(0)), np.empty(len(some.tasks))
    for members, rows in some.tasks.batches(values.shape[1]):
        ordinary = prior.posterior(batch.at(rows[:, None]), some.tasks.y[rows[:, None]])
        odds[members] = (stranger.condition(ordinary).log_density() - ordinary.log_density())[:, 0]
    weight = 0.5
    for _ in range(_N_STEPS):
        weight = np.clip(expit(odds + np.log(weight / (1 - weight))).mean(), *_WEIGHT_RANGE)
    return replace(stranger, weight=float(weight))
