"""A chorus from priors learned by marginal likelihood."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._chorus.bases import Basis, NystroemBasis
from sklearn_meta._chorus.chorus import Chorus, Component
from sklearn_meta._chorus.past import Past, PastRows
from sklearn_meta._chorus.posterior import Model, leave_one_out_mixture, solve_components
from sklearn_meta._chorus.space import AUTO_COMPONENTS, PROBE_ROWS
from sklearn_meta._chorus.survey import Survey
from sklearn_meta._core.conformal import Calibration
from sklearn_meta._core.frozen import Frozen
from sklearn_meta._core.identity import in_canonical_order
from sklearn_meta._core.kernels import Kernel, probe_kernel
from sklearn_meta._core.prior_design import Layout
from sklearn_meta._core.prior_learning import learn_prior
from sklearn_meta._core.priors import GaussianPrior, LearnedPrior
from sklearn_meta._core.shards import Shards
from sklearn_meta._core.summaries import Moments
from sklearn_meta._core.tables import to_dense
from sklearn_meta._core.tasks import Tasks, group_equal
from sklearn_meta._core.typing import Array, Rows

# A covariance over more columns than this is learned over their leading principal components.
MAX_COLUMNS = 512
N_PRINCIPAL = 128
# This many errors fix a 90% quantile to about half a point of coverage.
_MEASURED_ROWS = 4000


@dataclass(frozen=True, eq=False)
class Projection(Frozen):
    """Standardises the rows whatever the preprocessor did, and narrows wide ones."""

    center: Array
    inverse_scale: Array
    directions: Array | None = None

    @classmethod
    def of(cls, rows: Rows, seed: int) -> "Projection":
        """Measure the rows; the principal directions come from randomised subspace iteration."""
        moments = Moments.of(rows)
        projection = cls(moments.mean, moments.inverse_std)
        if rows.shape[1] <= MAX_COLUMNS:
            return projection
        shape = (rows.shape[1], min(N_PRINCIPAL, rows.shape[0]))
        directions = np.random.default_rng(seed).standard_normal(shape)
        for _ in range(4):
            scores = replace(projection, directions=directions)(rows)
            pulled = rows.T @ scores - np.outer(moments.mean, scores.sum(axis=0))
            directions, sizes, _ = np.linalg.svd(moments.inverse_std[:, None] * pulled, False)
            directions = directions[:, : max(1, np.sum(sizes > 1e-9 * sizes[0]))]
        largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
        directions = directions * np.sign(largest)
        spread = Moments.of(replace(projection, directions=directions)(rows)).inverse_std
        return replace(projection, directions=directions * spread)

    def __call__(self, rows: Rows) -> Array:
        """Return dense rows."""
        if self.directions is None:
            return (to_dense(rows) - self.center) * self.inverse_scale
        weights = self.inverse_scale[:, None] * self.directions
        if sparse.issparse(rows):
            return rows @ weights - self.center @ weights
        return (rows - self.center) @ weights


@dataclass(frozen=True, eq=False)
class LearnedBasis(Basis):
    """The feature map that came with the priors."""

    projection: Projection
    nystroem: NystroemBasis | None
    features: Any
    linear: bool

    @property
    def width(self) -> int:
        """The number of features."""
        return self.features.width

    @property
    def is_linear(self) -> bool:
        """Whether the features are just the constant and the columns."""
        return self.linear

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        extra = None if self.nystroem is None else self.nystroem(rows)[:, 1:]
        return self.features(self.projection(rows), extra)


@dataclass(frozen=True, eq=False)
class HeldOutBasis(Basis):
    """A learned basis, with the part of its pooled model that never saw one fold of the tasks."""

    inner: LearnedBasis
    fold: int

    @property
    def width(self) -> int:
        """As in the inner basis."""
        return self.inner.width

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        features = self.inner.features
        features = replace(features, pooled=features.pooled.without(self.fold))
        return replace(self.inner, features=features)(rows)


def _components(priors: tuple[GaussianPrior, ...]) -> tuple[Component, ...]:
    """Join priors that differ only in their noise, so that they share a decomposition."""
    alike: dict[tuple[int, int], list[GaussianPrior]] = {}
    for prior in priors:
        alike.setdefault((id(prior.mean), id(prior.factor)), []).append(prior)
    return tuple(
        Component(
            members[0].mean,
            members[0].factor if members[0].factor.size else np.zeros((len(members[0].mean), 1)),
            np.array([member.noise for member in members]),
            np.array([member.weight for member in members]),
            np.array([member.one_row_weight for member in members]),
            np.array([member.group for member in members]),
        )
        for members in alike.values()
    )


def _first_rows(tasks: Tasks, rows: Array) -> Tasks:
    """Return some rows, which are the first ones of the first tasks."""
    offsets = np.unique(np.searchsorted(rows, tasks.offsets))
    return Tasks(tasks.X[rows], tasks.y[rows], offsets, tasks.names[: len(offsets) - 1])


def _held_out_errors(chorus: Chorus, tasks: Tasks, folds: Array) -> Calibration:
    """Tabulate past rows' leave-one-out errors under what was learned without their tasks."""
    tasks = _first_rows(tasks, Layout(tasks.offsets).sample(_MEASURED_ROWS)[0])
    scores = np.empty(0)
    for members in group_equal(folds[: len(tasks)]):
        model, some = Model.of(chorus._without(folds[members[0]])), tasks.take(members)
        data = model.embed(some.X)
        for _, rows in some.batches(chorus._basis.width):
            solved = solve_components(model, data, rows[:, None], some.y[rows][:, None])
            scores = np.append(scores, np.abs(np.divide(*leave_one_out_mixture(model, solved))))
    return Calibration.of(0, scores, np.ones(len(scores)), len(scores))


def _with_past(chorus: Chorus, basis: LearnedBasis, learned: LearnedPrior, tasks: Tasks) -> Chorus:
    """Add what the cross-fitting left: for each past task, a basis and a prior that lack it."""
    bases: list[Basis] = [basis]
    priors = [_components(each) for each in learned.held_out] or [chorus._components]
    folds = np.arange(len(tasks)) % len(priors)
    if learned.pooled_folds is not None and len(tasks) > 1:
        bases = [HeldOutBasis(basis, fold) for fold in range(learned.pooled_folds.max() + 1)]
        folds += len(priors) * learned.pooled_folds
    if len(bases) == len(priors) == 1:
        return chorus
    past = Past(PastRows.of(tasks), folds, tuple(product(bases, priors)))
    errors = _held_out_errors(replace(chorus, _past=past), tasks, folds)
    return replace(chorus, _past=replace(past, errors=errors))


def learn_chorus(
    shards: Shards, survey: Survey, kernel: Kernel | None, seed: int, **options: Any
) -> tuple[Chorus, LearnedPrior, Array]:
    """Learn from raw tasks. No ``kernel`` means the default non-linear features.

    The last result names the tasks that were used, in the order in which the chorus knows them.
    """
    linear = kernel is not None and kernel.is_linear and options["mean"] == "linear"
    tasks = shards.collect("BayesianMetaRidge")
    # Maximum likelihood alone takes no samples, so no order can affect it.
    if not (linear and options["shrinkage"] == 0):
        tasks, _ = in_canonical_order(tasks)
    tasks = survey.scaling.prepare(tasks)
    nystroem = None
    nonlinear: Any = "auto" if kernel is None else None
    if kernel is not None and not kernel.is_linear:
        kernel = replace(kernel, center=survey.scaling.standardiser.pending_center)
        sample = survey.sample(shards, PROBE_ROWS, seed)
        if kernel.is_custom:
            probe_kernel(kernel, sample)
        kernel = replace(kernel, gain=1 / float(kernel.diagonal(sample).mean() or 1))
        nystroem = NystroemBasis.of(kernel, sample[:AUTO_COMPONENTS])
        nonlinear = nystroem(tasks.X)[:, 1:]
    projection = Projection.of(tasks.X, seed)
    X = projection(tasks.X)
    learned = learn_prior(X, tasks.y, tasks.offsets, nonlinear=nonlinear, seed=seed, **options)
    basis = LearnedBasis(projection, nystroem, learned.features, linear)
    chorus = Chorus(survey.scaling, basis, _components(learned.priors), None, None, len(tasks))
    used = tasks if learned.rows is None else _first_rows(tasks, learned.rows)
    return _with_past(chorus, basis, learned, used), learned, used.names
