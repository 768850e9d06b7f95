"""Learn on more and more tasks, and score each stage on the tasks that come next."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sklearn_meta._data.sources import Source
from sklearn_meta._episodes.conditions import require_row_wise, unseen_tasks
from sklearn_meta._episodes.losses import episode_losses
from sklearn_meta._episodes.record import classes_of, learned_model
from sklearn_meta._episodes.row_wise import probed_rows
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._evaluation.held_out import require_comparable
from sklearn_meta._evaluation.wrappers import fitted_clone
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly
from sklearn_meta.bounds._losses import Loss

# The shares of the tasks that the stages learn from.
CUTS = (0.04, 0.12, 0.25, 0.45, 0.7)
# A stage that would learn from less than this multiple of the one before it is not worth a fit.
_LEAST_GROWTH = 1.25


def cuts_for(n_tasks: int, min_tasks: int) -> list[int]:
    """Return the number of tasks that each stage learns from, and then ``n_tasks``."""
    cuts = [max(min_tasks, round(CUTS[0] * n_tasks))]
    for count in (round(share * n_tasks) for share in CUTS[1:]):
        if count >= _LEAST_GROWTH * cuts[-1]:
            cuts.append(count)
    return [*cuts, n_tasks]


def split_in_stages(usable: Array, cuts: list[int], order: Array) -> list[tuple[Array, Array]]:
    """Return the positions of the tasks that each stage learns from, and is scored on.

    Tasks too small to score are independent of the others, so every stage learns from them.
    """
    small, order = np.flatnonzero(~usable), order[usable[order]]
    return [
        (np.sort(np.append(small, order[:start])), np.sort(order[start:stop]))
        for start, stop in pairwise(cuts)
    ]


@dataclass(frozen=True, eq=False)
class Stager:
    """Fits and scores one stage of the ``learners``: the certified one, and then any baseline.

    ``is_quiet`` silences warnings that the full fit has given.
    """

    learners: list[Any]
    loss: Loss
    limits: Any
    is_quiet: bool

    def __call__(self, past: Source, coming: Source, sampler: Sampler) -> tuple[Any, Array]:
        """Return a learner fitted on ``past``, and its loss on each task of ``coming``.

        The losses have a second row if there is a baseline.
        """
        try:
            with quietly() if self.is_quiet else nullcontext():
                learners = [fitted_clone(each, past) for each in self.learners]
                with expecting_unseen_values():
                    losses = self._losses(learners, replace(coming, weights=None), sampler)
                return learners[0], losses
        except Exception as error:
            if len(past):
                error.add_note(
                    f"CertifiedLearner met this in a stage that learns from {len(past)} tasks and "
                    f"predicts {len(coming)} others. The learner must accept values that so few "
                    "tasks lack. If it needs more tasks, raise min_tasks."
                )
            raise

    def _losses(self, learners: list[Any], coming: Source, sampler: Sampler) -> Array:
        if not hasattr(learner := learners[0], "make_regressor"):
            raise TypeError(
                f"Expected a search that ends with a fitted learner, but {learner!r} has none. "
                "Give it refit=True."
            )
        if (classes_of(learner) is None) != (coming.classes is None):
            raise ValueError(
                "Expected a likelihood for classes in all candidates or in none, but a grid or "
                "'auto' chose one for some. Name the likelihood on the learner itself."
            )
        require_comparable(learner, learners[-1], self.loss)
        # All tasks were already checked for copies, and these are disjoint from the past ones.
        tasks = unseen_tasks(learners, coming, self.loss.is_of_labels, assume_unseen=True)
        for model in filter(None, map(learned_model, learners)):
            require_row_wise(model, model.select(probed_rows(tasks.X)))
        settings = sampler.draw(tasks), self.loss, self.limits, coming.classes
        return np.array([episode_losses(each, *settings).mean(axis=0) for each in learners])
