"""Score many settings of Maurer's learner on folds of tasks, sharing the work among them."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.copies import without_copies
from sklearn_meta._episodes.predictions import grid_losses
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._learning.prototypes.fit import PrototypeFit
from sklearn_meta._learning.prototypes.setup import Settings, fit_setup
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.bounds._losses import Loss


@dataclass(frozen=True, kw_only=True)
class LossScorer:
    """A scorer that needs only each task's loss, which a search can compute for it in bulk.

    This is the interface through which :class:`~sklearn_meta.MetaRidgeCV` scores in bulk. The base
    class is that learner's default scorer: minus the mean loss.
    """

    sampler: Sampler
    loss: str = "squared"
    assume_unseen: bool = False
    tolerance: float | None = None

    @property
    def works_in_bulk(self) -> bool:
        """Whether the score needs only a regressor's losses, so can be computed in bulk."""
        return not (self.measure.is_of_labels or self.measure.is_relative)

    @property
    def measure(self) -> Loss:
        """The loss with its tolerance."""
        return Loss(self.loss, self.tolerance)

    def checked_tasks(self, learner: Any, source: Source) -> Tasks:
        """Return one fold's held-out tasks. Subclasses raise on tasks that invalidate the score."""
        return without_copies(source.take())

    def score_losses(self, task_losses: Array, target_range: Any) -> float:
        """Score the tasks' mean losses."""
        return -float(task_losses.mean())


def score_fold(
    train: Source,
    test: Source,
    settings: Settings,
    grid: dict[str, list[float]],
    scoring: Any,
    make_learner: Callable[[PrototypeFit, Seen, Table, float, float], Any],
) -> tuple[Array, float, float]:
    """Return scores in the order of ``ParameterGrid``, and the times to fit and to score."""
    train = train.repeated()
    start, shards = time.perf_counter(), LocalShards.of(train).gathered()
    setup, hashes = fit_setup(shards, settings)
    fits = [PrototypeFit.of(shards, setup, lam) for lam in grid["prototype_lam"]]
    fit_time, seen = time.perf_counter() - start, Seen.of(train, hashes)

    mus, lams = np.array(grid["mu"]), np.array(grid["lam"])
    scores = np.empty((len(lams), len(mus), len(fits)))
    with expecting_unseen_values():
        if isinstance(scoring, LossScorer) and scoring.works_in_bulk:
            learner = make_learner(fits[0], seen, train.template, mus[0], lams[0])
            draws = scoring.sampler.draw(scoring.checked_tasks(learner, test))
            score = partial(scoring.score_losses, target_range=settings.target_range)
            for k, fit in enumerate(fits):
                losses = grid_losses(fit.model(0, 1), draws, mus, lams, scoring.measure)
                scores[..., k] = np.apply_along_axis(score, -1, losses).T
        else:
            tasks = list(without_copies(test.take()))
            for i, j, k in np.ndindex(scores.shape):
                learner = make_learner(fits[k], seen, train.template, mus[j], lams[i])
                scores[i, j, k] = scoring(learner, tasks)
    return scores.ravel(), fit_time, time.perf_counter() - start - fit_time


def search_results(candidates: list[dict[str, float]], folds: Iterable[Any]) -> dict[str, Any]:
    """Lay out what :func:`score_fold` gave for each fold as ``cv_results_``."""
    scores, fit_times, score_times = map(np.array, zip(*folds, strict=True))
    if not np.isfinite(scores).all():
        raise ValueError(
            f"Every score must be finite, but {np.sum(~np.isfinite(scores))} of {scores.size} are "
            "NaN or infinite. Check the scorer."
        )
    results: dict[str, Any] = {}
    for name, times in [("fit", fit_times), ("score", score_times)]:
        each = times / len(candidates)
        results[f"mean_{name}_time"] = np.full(len(candidates), each.mean())
        results[f"std_{name}_time"] = np.full(len(candidates), each.std())
    for name in candidates[0]:
        results[f"param_{name}"] = np.ma.array([params[name] for params in candidates], mask=False)
    results["params"] = candidates
    results |= {f"split{i}_test_score": fold for i, fold in enumerate(scores)}
    results["mean_test_score"], results["std_test_score"] = scores.mean(axis=0), scores.std(axis=0)
    results["rank_test_score"] = rankdata(-scores.mean(axis=0), method="min").astype(np.int32)
    return results
