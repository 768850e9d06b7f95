"""The features of the past rows, and what fitting a prior to them gives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._learning.evidence.profile import Profile, Stacks
from sklearn_meta._learning.evidence.shrunk import Blocks
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood, Sites
from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# The iterated fits see a quarter of the rows, within these bounds.
_ITERATED_ROWS = (8_000, 32_000)
# A pass over all tasks takes about this many rows at a time.
_PIECE_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Design:
    """Tasks of standardised rows, and ``extra`` blocks of features for the same rows.

    ``fixed`` lists the features whose coefficients all tasks share. If the ``likelihood`` needs
    sites, ``observed`` holds the real targets, and ``tasks.y`` holds pseudo-targets minus
    ``offset``, with known variances ``1 / precisions``. If ``tasks`` is a sample but the prior is
    fitted to all rows, ``everything`` holds the stacks of all rows.
    """

    tasks: Tasks
    extra: tuple[Array, ...] = ()
    fixed: tuple[int, ...] = ()
    likelihood: Likelihood = GAUSSIAN
    observed: Array | None = None
    precisions: Array | None = None
    offset: float = 0.0
    everything: Stacks | None = None

    @classmethod
    def of(cls, tasks: Tasks, likelihood: Likelihood, offset: float | None = None) -> "Design":
        """Build a design of the columns alone, with any sites initialised from the targets."""
        own = likelihood.given(tasks.inputs)
        if (sites := own.first_sites(tasks.y)) is None:
            return cls(tasks, likelihood=likelihood)
        if offset is None:
            offset = float(np.average(own.latent(tasks.y), weights=tasks.weights))
        return cls(tasks, likelihood=likelihood, observed=tasks.y, offset=offset).with_sites(sites)

    @property
    def has_sites(self) -> bool:
        """Whether the tasks hold pseudo-targets."""
        return self.observed is not None

    @property
    def observations(self) -> tuple[NonGaussian, Array]:
        """The rows' likelihood and observed targets. Only for a design with sites."""
        assert isinstance(self.likelihood, NonGaussian) and self.observed is not None
        return self.likelihood.given(self.tasks.inputs), self.observed

    @property
    def sites(self) -> Sites:
        """The pseudo-targets on the link's scale, and their precisions."""
        assert self.precisions is not None
        return Sites(self.tasks.y + self.offset, self.precisions)

    def with_sites(self, sites: Sites) -> "Design":
        """Return the same rows with other pseudo-targets."""
        tasks = self.tasks.with_data(self.tasks.X, sites.targets - self.offset)
        return replace(self, tasks=tasks, precisions=sites.precisions)

    def shifted(self, mean: Array) -> Array:
        """Return mean coefficients with ``offset`` added back to the intercept."""
        return mean + self.offset * (np.arange(len(mean)) == 0)

    def unweighted(self) -> "Design":
        """Return the rows without their precisions."""
        return self if self.precisions is None else replace(self, precisions=None)

    @property
    def row_weights(self) -> Array | None:
        """The user's weights times the precisions, if there are any."""
        return (
            self.tasks.weights if self.precisions is None else self.tasks.counts * self.precisions
        )

    @property
    def parts(self) -> tuple[Array, ...]:
        """All blocks: the constant, the columns, then the others."""
        return np.ones((len(self.tasks.y), 1)), self.tasks.X, *self.extra

    @cached_property
    def blocks(self) -> Blocks:
        """The features' block labels. Each column of X has its own variance between tasks."""
        labels = np.repeat(np.arange(len(self.parts)), [part.shape[1] for part in self.parts])
        starts = (np.diff(labels, prepend=-1) > 0) | (labels == 1)
        return Blocks(labels, np.cumsum(starts) - 1, ~np.isin(np.arange(len(labels)), self.fixed))

    @cached_property
    def stacks(self) -> TaskStacks:
        """The weighted features and targets, as :class:`TaskStacks`."""
        parts, offsets = (*self.parts, self.tasks.y[:, None]), self.tasks.offsets
        stacks = TaskStacks.of(parts, offsets, self.row_weights, self.tasks.totals)
        return stacks if self.precisions is None else replace(stacks, noise=1.0)

    @cached_property
    def gram(self) -> Array:
        """The weighted sum of ``F' F`` over the rows."""
        weights, total = self.row_weights, np.zeros(2 * [len(self.blocks.varies)])
        for rows in chunks(len(self.tasks.y), len(total)):
            values = self.values(rows)
            if weights is not None:
                values *= np.sqrt(weights[rows, None])
            total += values.T @ values
        return total

    def profile(self, relative_factor: Array, penalty: Array) -> Profile:
        """Return :meth:`Profile.of` the tasks, without holding a large table's ``stacks`` too."""
        piece_of_row = self.tasks.per_row(self.tasks.offsets[:-1] // _PIECE_ROWS)
        pieces = map(self.select, group_equal(piece_of_row))
        stacks, log_dets = zip(*(p.stacks.whitened(relative_factor) for p in pieces), strict=True)
        whitened = TaskStacks.joined(stacks)
        return Profile.of_whitened(whitened, np.concatenate(log_dets), relative_factor, penalty)

    @cached_property
    def task_means(self) -> Array:
        """Each task's mean of each feature."""
        return np.hstack([self.tasks.means(part) for part in self.parts])

    def values(self, rows: Array | slice = slice(None)) -> Array:
        """Return all features side by side, at some rows or all."""
        return np.hstack([part[rows] for part in self.parts])

    def times(self, coefficients: Array) -> Array:
        """Return the function with these coefficients at each row."""
        cuts = np.cumsum([part.shape[1] for part in self.parts])
        return np.sum(list(map(np.matmul, self.parts, np.split(coefficients, cuts))), axis=0)

    def linear(self) -> "Design":
        """Return the same rows with only the constant and the columns as features."""
        fixed = tuple(j for j in self.fixed if j <= self.tasks.X.shape[1])
        return replace(self, extra=(), fixed=fixed) if self.extra else self

    @property
    def fitted(self) -> Stacks:
        """The tasks that the prior is fitted to."""
        return self.stacks if self.everything is None else self.everything

    @property
    def n_fitted_rows(self) -> float:
        """The ``n_rows`` of the ``fitted`` tasks, which need not be stacked to tell it."""
        return (self.everything or self).n_rows

    @property
    def n_rows(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.tasks.totals.sum())

    def without_pooled(self) -> "Design":
        """Drop the first of the ``extra`` blocks, which is the pooled model's prediction."""
        place = 1 + self.tasks.X.shape[1]
        fixed = tuple(j - (j > place) for j in self.fixed if j != place)
        rest = self.everything
        if rest is not None:
            rest = rest.in_basis(np.delete(np.eye(rest.width), place, axis=1))
        return replace(self, extra=self.extra[1:], fixed=fixed, everything=rest)

    def select(self, rows: Array) -> "Design":
        """Return some rows, by ascending position."""
        if len(rows) == len(self.tasks.y):
            return self
        both = self.observed, self.precisions
        observed, precisions = (None if each is None else each[rows] for each in both)
        tasks, extra = self.tasks.select(rows), tuple(part[rows] for part in self.extra)
        return replace(
            self,
            tasks=tasks,
            extra=extra,
            observed=observed,
            precisions=precisions,
            everything=None,
        )

    def sample(self) -> "Design":
        """Return the rows that iterated fits see."""
        return self.select(self.tasks.sample(int(np.clip(len(self.tasks.y) // 4, *_ITERATED_ROWS))))


@dataclass(frozen=True, eq=False)
class PriorFit:
    """A prior's components, and how the search for them went.

    ``log_likelihood`` is that of one Gaussian, before any split into a mixture, and
    ``uncertainty`` the covariance of its mean. ``held_out`` has the components that were learned
    without each fold, if any were. In a blend, they and the ``components`` hold several candidates.
    """

    components: tuple[Component, ...]
    log_likelihood: float
    uncertainty: Array
    n_iter: int
    converged: bool
    held_out: tuple[tuple[Component, ...], ...] = ()
