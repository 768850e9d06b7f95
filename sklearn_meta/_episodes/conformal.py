"""Conformal scores on held-out tasks."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.predictions import distributions
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.model import Model
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly, warn
from sklearn_meta.exceptions import EvaluationWarning


def _scores(model: Model, tasks: Tasks, sampler: Sampler) -> tuple[Array, Array]:
    """Return the predicted rows' scores, and weights that add up to one in each task."""
    draws = sampler.draw(tasks)
    scores = distributions(model, draws).surprise(draws.tasks.y)
    return scores[draws.query], draws.weights()[draws.query]


def _described(calibration: Calibration, tasks: Tasks, sampler: Sampler) -> Calibration:
    return replace(
        calibration,
        n_left_out=int(np.sum(~sampler.usable(tasks))),
        support=sampler.settled(tasks).support,
        last_time=-np.inf if tasks.time is None else float(tasks.time.max()),
    )


def on_unseen_tasks(
    model: Model, tasks: Tasks, samplers: list[Sampler], assumed_unseen: bool
) -> tuple[Calibration, ...]:
    """Return a calibration for each sampler's number of shots."""
    calibrations = []
    for sampler in samplers:
        assert sampler.n_shots is not None
        n_tasks = int(sampler.usable(tasks).sum())
        calibration = Calibration.of(sampler.n_shots, *_scores(model, tasks, sampler), n_tasks)
        calibration = replace(calibration, assumed_unseen=assumed_unseen)
        calibrations.append(_described(calibration, tasks, sampler))
        if n_tasks < len(tasks):
            warn(
                f"{len(tasks) - n_tasks} of these {len(tasks)} tasks have no row left to predict "
                f"after {sampler.n_shots}, and were left out. The guarantee covers only tasks with "
                f"more than {sampler.n_shots} rows. Leave the others out yourself to silence this.",
                EvaluationWarning,
            )
    return tuple(calibrations)


def cross_fitted(
    refit: Callable[[Source], Any],
    source: Source,
    tasks: Tasks,
    folds: list[tuple[Array, Array]],
    samplers: list[Sampler],
) -> tuple[Calibration, ...]:
    """Return a calibration for each sampler from past tasks, scored by out-of-fold refits.

    ``tasks`` are those of ``source``, gathered. Their time decides the labelled rows in every fold.
    """
    tested = tasks.take(np.unique(np.concatenate([test for _, test in folds])))
    for sampler in samplers:
        sampler.require_usable(tested)
    found: list[list[tuple[Array, ...]]] = [[] for _ in samplers]
    for train, test in folds:
        with quietly():  # The fit on all tasks has already given any warnings.
            learner = refit(source.subset(train))
        some = replace(tasks.take(test), weights=None)
        for sampler, parts in zip(samplers, found, strict=True):
            if (usable := sampler.usable(some)).any():
                with expecting_unseen_values():
                    parts.append((*_scores(model_of(learner.chorus_), some, sampler), test[usable]))
    calibrations = []
    for sampler, parts in zip(samplers, found, strict=True):
        assert sampler.n_shots is not None
        scores, weights, scored = map(np.concatenate, zip(*parts, strict=True))
        n_tasks = len(np.unique(scored))
        calibration = Calibration.of(sampler.n_shots, scores, weights, n_tasks, len(folds))
        calibrations.append(_described(calibration, tasks, sampler))
    return tuple(calibrations)
