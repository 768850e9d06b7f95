"""Conformal quantiles across tasks."""

import math

import numpy as np

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Quantiles are kept on this grid of coverages, and a request is rounded up to it.
_STEPS = 2000
_ROUNDING = 1e-9


def tasks_needed(coverage: float) -> int:
    """Return the fewest calibration tasks that give a finite bound at this coverage."""
    return math.ceil(coverage / (1 - coverage) - _ROUNDING)


def conformal_quantiles(scores: Array, weights: Array, n_tasks: int, levels: Array) -> Array:
    """Return quantiles of scores whose weights add up to one in each task.

    One more task's weight sits at infinity, for the task that is yet to come.
    """
    scores, weights = np.append(scores, np.inf), np.append(weights * n_tasks / weights.sum(), 1)
    return np.quantile(
        scores,
        np.maximum(levels - _ROUNDING / (n_tasks + 1), 0),
        method="inverted_cdf",
        weights=weights,
    )


class Calibration(Frozen, tag="calibration"):
    """Half-widths, in standard deviations, of intervals after ``n_shots`` labelled rows.

    ``support`` says whether the labelled rows are random or the first in time. ``last_time`` is the
    latest time in the calibration tasks. If ``n_folds`` is nonzero, the calibration tasks were past
    tasks, scored by that many out-of-fold refits.
    """

    n_shots: int
    n_tasks: int
    multipliers: Array
    largest: float
    n_left_out: int | None = None
    assumed_unseen: bool = False
    support: str = "random"
    last_time: float = -math.inf
    n_folds: int = 0

    @classmethod
    def of(
        cls, n_shots: int, scores: Array, weights: Array, n_tasks: int, n_folds: int = 0
    ) -> "Calibration":
        """Tabulate the quantiles of absolute errors divided by their standard deviations."""
        levels = np.arange(_STEPS + 1) / _STEPS
        if n_folds:  # The weight at infinity serves only the proof, and would overcover.
            levels *= n_tasks / (n_tasks + 1)
        multipliers = conformal_quantiles(scores, weights, n_tasks, levels)
        return cls(n_shots, n_tasks, multipliers, float(scores.max()), n_folds=n_folds)

    @property
    def claim(self) -> str:
        """The guarantee, or the estimate, in words."""
        left_out = f"; {self.n_left_out} with no row to predict were left out"
        assumed = " Those were assumed unseen and distinct, not checked." * self.assumed_unseen
        labelled, other = f"{self.n_shots} random rows", "another random row"
        if self.support == "first":
            labelled, other = f"the first {self.n_shots} rows in time", "a random later row"
        later = " It says nothing of times after the last one seen." * (self.last_time > -math.inf)
        if self.n_folds:
            return (
                f"After learning from {labelled} of a new task, an interval covers {other} with "
                "about the stated probability. That is an estimate, with no proof: it comes from "
                f"{self.n_folds} refits, each scored on past tasks that it had not learned from. "
                f"It speaks of tasks like those {self.n_tasks}, with more than {self.n_shots} rows"
                f"{left_out if self.n_left_out else ''}.{later}"
            )
        return (
            f"After learning from {labelled} of a new task, an interval covers "
            f"{other} with at least the stated probability, over calibration tasks, new "
            f"tasks and rows together. It covers tasks with more than {self.n_shots} rows, drawn "
            f"independently from the population of the {self.n_tasks} calibration tasks"
            f"{left_out if self.n_left_out else ''}.{later}{assumed}"
        )

    def multiplier(self, coverage: float) -> float:
        """Return the quantile, which is infinite if the tasks were too few."""
        if self.n_tasks < tasks_needed(coverage):
            return math.inf
        return min(self.multipliers[math.ceil(coverage * _STEPS - _ROUNDING)], self.largest)
