"""Check a prior whose noise is not Gaussian, on past tasks whose rows take turns as labels.

The trees' predictions there are out of fold. The prior is the one that will be used, as the totals
of those without a fold differ from its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import ranges
from sklearn_meta._learning.evidence.check import expected_targets
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.sites import row_cavities, row_marginals
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Recalibration
from sklearn_meta._utils.typing import Array

_FEW, _MOST_ROWS, _N_STEPS = 5, 4000, 4


@dataclass(frozen=True, eq=False)
class Rotations:
    """Some ``rows``, and the distribution of the function at each after ``n_shots`` others.

    Each row is predicted once and labelled in turn, so a large target counts on both sides.
    """

    n_shots: int
    rows: Rows
    center: Array
    std: Array

    @classmethod
    def of(cls, model: Model, design: Design, n_shots: int, seed: int) -> "Rotations":
        """Label each task's shuffled rows ``n_shots`` at a time, and predict the next few."""
        design = design.select(design.tasks.sample(_MOST_ROWS)) if n_shots else design
        tasks = replace(design.tasks, y=design.observed)
        n_shots, random = min(n_shots, tasks.sizes.max() - 1), np.random.default_rng(seed)
        batch = Batch.of_values(replace(tasks, weights=None), design.values(), tasks.weights)
        shuffled = np.lexsort((random.random(len(tasks.y)), tasks.task_of_row))
        strides = np.clip(tasks.sizes - n_shots, 1, length := max(n_shots, 1))
        n_runs = -(-tasks.sizes // strides) * (tasks.sizes > n_shots)
        task = np.repeat(np.arange(len(tasks)), n_runs)[:, None]
        starts, sizes = strides[task] * ranges(0 * n_runs, n_runs)[:, None], tasks.sizes[task]
        runs = shuffled[tasks.offsets[task] + (starts + np.arange(n_shots + length)) % sizes]
        known, asked = np.split(runs[:, None], [n_shots], axis=-1)
        if not n_shots:  # All runs share one posterior.
            known, asked = known[:1], asked.reshape(1, 1, -1)
        prior = replace(model.prior, outliers=None, heavy_tail=None)
        latent = condition(prior, batch.at(known)).predict(batch.at(asked))
        moments = latent.moments()[:2].reshape(2, len(task), length)
        is_asked = np.arange(length) < np.minimum(strides[task], sizes - starts)
        return cls(n_shots, tasks[runs[:, n_shots:][is_asked]], *moments[:, is_asked])

    @classmethod
    def of_all_others(cls, model: Model, design: Design) -> "Rotations":
        """Predict each row from all the others of its task, by their pseudo-targets."""
        (prior,), tasks = model.prior.components, replace(design.tasks, y=design.observed)
        mean = prior.mean - design.shifted(0 * prior.mean)
        center, variance = row_cavities(design, *row_marginals(design, mean, prior.factor))
        return cls(int(np.median(tasks.per_row(tasks.sizes))) - 1, tasks, center, variance**0.5)

    def level(self, model: Model) -> float:
        """Return the shift, under a log link, that makes the predictions add up to the targets."""
        observed, level = self.rows.counts @ self.rows.y, 0.0
        # Truncation keeps the totals from being proportional, so one step is not enough.
        for _ in range(_N_STEPS if observed else 0):
            means = expected_targets(model.scaling, self.rows, self.center + level, self.std)
            level += float(np.log(observed / (self.rows.counts @ means)))
        return level


def _recalibrated(model: Model, counts: Sequence[int], levels: Any, widths: Any) -> Model:
    """Set the corrections after these numbers of rows, and then after any number."""
    table = Recalibration(*(np.array(each, float) for each in ([*counts, np.inf], levels, widths)))
    return replace(model, prior=replace(model.prior, recalibration=table))


def checked_on_rotations(model: Model, design: Design, seed: int) -> tuple[Model, Rotations | None]:
    """Correct the totals under a log link. For one of several classes, return the rotations."""
    likelihood, rotated = model.scaling.likelihood, partial(Rotations.of, model, design)
    if not likelihood.has_numbers:
        return model, rotated(_FEW, seed)
    if likelihood.link_name != "log":
        return model, None
    many = Rotations.of_all_others(model, design)
    checks = [*(rotated(count, seed) for count in (0, _FEW) if count < many.n_shots), many]
    counts, levels = zip(*((each.n_shots, each.level(model)) for each in checks), strict=True)
    return _recalibrated(model, counts, [*levels, levels[-1]], np.ones(len(counts) + 1)), None


def sharpened(models: Sequence[Model], checks: Sequence[Rotations]) -> list[Model]:
    """Narrow each class's model by the factor under which they together predict best.

    Each has learned only from its own class against the rest, so together they know more.
    """
    own, first = models[0].scaling.likelihood, checks[0]
    truth = np.array([each.rows.y for each in checks])

    def loss(width: float) -> float:
        chances = np.array([own.mean(each.center, width * each.std) for each in checks]) + TINY
        return float(first.rows.counts @ np.log(chances.sum(0) / np.sum(truth * chances, axis=0)))

    width = minimize_scalar(loss, bounds=(0, 1), options={"xatol": 0.05}).x
    return [_recalibrated(each, [0, first.n_shots], np.zeros(3), [1, width, 1]) for each in models]
