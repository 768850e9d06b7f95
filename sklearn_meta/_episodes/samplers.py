"""The ways to choose a task's labelled rows. Nothing else chooses them."""

from typing import Any

import numpy as np

from sklearn_meta._data.ordering import canonical_order
from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.checks import check_count, check_option, seed_from
from sklearn_meta._utils.typing import Array

SUPPORTS = ["auto", "first", "random"]


class Sampler(Part):
    """Chooses each task's labelled rows, and describes that choice for a certificate."""

    # The number of rows, if it is the same for every task.
    n_shots: int | None
    support = "random"

    def asking(self, support: Any) -> "Sampler":
        """Return the sampler under a user's ``support``, refusing one that it contradicts."""
        check_option(support, "support", SUPPORTS)
        if support not in ("auto", self.support):
            raise ValueError(
                f"support={support!r} cannot be combined with learning from {self.training}. Give "
                "n_shots a number, and set support in one place."
            )
        return self

    def settled(self, tasks: Tasks) -> "Sampler":
        """Return the concrete sampler for these tasks, resolving ``support="auto"``."""
        return self

    @property
    def training(self) -> str:
        """The text that follows "after learning from" in a certificate."""
        raise NotImplementedError

    @property
    def too_few(self) -> int:
        """The size up to which a task has no row left to predict."""
        return 1 if self.n_shots is None else self.n_shots

    @property
    def covered(self) -> str:
        """A description of the tasks that a certificate covers."""
        return f"tasks with more than {self.too_few} rows"

    @property
    def assumptions(self) -> list[str]:
        """What must be true of a new task's labelled rows."""
        random = "A new task's labelled rows are random ones of its rows, not its first in time."
        return [random] if self.too_few else []

    def usable(self, tasks: Tasks) -> Array:
        """Mark the tasks that are covered."""
        return tasks.sizes > self.too_few

    def choose(self, tasks: Tasks) -> Array | None:
        """Mark the labelled rows, shaped (draws, rows); ``None`` leaves each row out in turn."""
        raise NotImplementedError

    def require_usable(self, tasks: Tasks) -> Array:
        """Mark the tasks that are covered, refusing if there are none."""
        if not (usable := self.usable(tasks)).any():
            raise ValueError(
                f"n_shots={self.n_shots} needs {self.covered}, but none of these {len(tasks)} "
                "has that many. Lower n_shots. A halving search or a learning curve thins out a "
                "long table's rows: give it a list of tasks, or a larger first size."
            )
        return usable

    def draw(self, tasks: Tasks) -> Draws:
        """Choose the labelled rows of the tasks that are covered, and count the others."""
        usable = self.require_usable(tasks)
        support = self.settled(tasks).choose(tasks)
        if usable.all():
            return Draws(tasks, support)
        support = None if support is None else support[:, tasks.per_row(usable)]
        return Draws(tasks.take(np.flatnonzero(usable)), support, int(np.sum(~usable)))


class LeaveOneOut(Sampler, tag="leave_one_out", eq=True):
    """Each row is predicted from all the others."""

    n_shots: None = None
    training = "all but one of a task's rows"

    def choose(self, tasks: Tasks) -> None:
        """Return ``None``, which stands for leave-one-out."""


class RandomRows(Sampler, tag="random_rows", eq=True):
    """``n_shots`` rows of each task, or of each of its classes, uniformly at random."""

    n_shots: int
    n_draws: int
    seed: int
    per_class: bool = False

    @property
    def training(self) -> str:
        """A description of the labelled rows, for a certificate."""
        return f"{self.n_shots} random rows" + " of each class" * self.per_class

    @property
    def covered(self) -> str:
        """A description of the covered tasks: those with more than ``n_shots`` rows."""
        return super().covered + " of each class" * self.per_class

    def usable(self, tasks: Tasks) -> Array:
        """Mark the tasks with more than ``n_shots`` rows, in each class if ``per_class``."""
        if not self.per_class:
            return super().usable(tasks)
        classes = tasks.class_of_row
        return np.minimum.reduceat(np.bincount(classes)[classes], tasks.offsets[:-1]) > self.n_shots

    def choose(self, tasks: Tasks) -> Array:
        """Draw in a way that the order of rows and tasks cannot affect."""
        stratum = tasks.class_of_row if self.per_class else tasks.task_of_row
        sizes, rows = np.bincount(stratum), canonical_order(tasks)[1]
        place, random = ranges(np.zeros_like(sizes), sizes), np.random.default_rng(self.seed)
        support = np.empty((self.n_draws, len(rows)), dtype=bool)
        for chosen in support:
            shuffled = self.ranked(tasks, random.permutation(rows))
            chosen[shuffled[np.argsort(stratum[shuffled], kind="stable")]] = place < self.n_shots
        return support

    def ranked(self, tasks: Tasks, shuffled: Array) -> Array:
        """Return shuffled rows in the order in which they are to be labelled."""
        return shuffled


class FirstRows(RandomRows, tag="first_rows", eq=True):
    """The earliest ``n_shots`` rows of each task or class, with ties broken at random."""

    support = "first"

    @property
    def training(self) -> str:
        """A description of the labelled rows, for a certificate."""
        return f"the first {self.n_shots} rows in time" + " of each class" * self.per_class

    @property
    def assumptions(self) -> list[str]:
        """What must be true of a new task's labelled rows, and of the others."""
        return [
            "A new task's labelled rows are its first in time; its error is on all its later rows.",
            "New tasks lie in time as these do. Nothing is claimed of later times.",
        ]

    def ranked(self, tasks: Tasks, shuffled: Array) -> Array:
        """Sort by time, which leaves ties shuffled."""
        if tasks.time is None:
            raise ValueError(
                "support='first' needs to know which rows come first, but time is None. Give the "
                "learner time=..., the name or position of that column, and fit it."
            )
        return shuffled[np.argsort(tasks.time[shuffled], kind="stable")]

    def choose(self, tasks: Tasks) -> Array:
        """Mark the earliest rows, returning a single draw if all draws are equal."""
        support = super().choose(tasks)
        return support[:1] if (support == support[0]).all() else support


class FirstIfTimed(RandomRows, tag="first_if_timed", eq=True):
    """First rows of tasks that have a time, and random rows of others."""

    support = "auto"

    def asking(self, support: Any) -> Sampler:
        """Return the sampler that ``support`` names, with the same settings."""
        check_option(support, "support", SUPPORTS)
        kind = {"auto": FirstIfTimed, "first": FirstRows, "random": RandomRows}[support]
        return kind(self.n_shots, self.n_draws, self.seed, self.per_class)

    def settled(self, tasks: Tasks) -> Sampler:
        """Return :class:`FirstRows` if the tasks have a time, else :class:`RandomRows`."""
        return self.asking("random" if tasks.time is None else "first")


def make_sampler(
    n_shots: Any, n_draws: Any, random_state: Any, support: Any = "auto", per_class: bool = False
) -> Sampler:
    """Check the user's arguments, and return the sampler that they ask for."""
    n_draws, seed = check_count(n_draws, "n_draws"), seed_from(random_state)
    if n_shots is None:
        return LeaveOneOut().asking(support)
    n_shots = check_count(n_shots, "n_shots", 0)
    return FirstIfTimed(n_shots, n_draws, seed, per_class).asking(support)
