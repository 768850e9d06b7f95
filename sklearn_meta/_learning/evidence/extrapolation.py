"""Make a fitted prior uncertain about rows that are unlike all past ones."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from sklearn_meta._features.basis import Basis
from sklearn_meta._features.extrapolation import Extrapolation
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._learning.evidence.sample import Sample
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Component, Prior
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# More constant columns than this are the like of unused words or pixels, and one more is no news.
_MOST_CONSTANT = 16
# A departure's standard deviation in the ordinary components and in the heavy tail, for each link.
# Under a log link a variance raises the mean, and on any link a few units are as good as vague.
_DEPARTURE, _ON_OTHER_LINKS = {None: (1.0, 100.0), "log": (0.3, 5.0)}, (1.0, 5.0)
# The limit of a standard deviation that is kept apart: on the log scale, and else in the targets'.
_WIDEST_LOG, _WIDEST = 5.0, 1000.0
# A smaller share of a constant is rounding, as by single precision.
_ROUNDING = 1e-6
# In this many past rows each column is moved to an end of its range, and this share of it inside.
_N_PROBES, _EDGE = 24, 0.2


def _is_untimed(scaling: Scaling) -> Array:
    """Mark the encoded columns that surely do not come from the time column."""
    return ~scaling.is_timed() & (scaling.clock is None or scaling.encoder.transformer is None)


def _letting_through(scaling: Scaling, constant: Array, sample: Sample) -> tuple[Scaling, Array]:
    """Stop the scaling from zeroing these columns. Return it, and the columns that it now keeps."""

    def keeping(columns: Array) -> Scaling:
        scales = scaling.standardiser.inverse_scale.copy()
        scales[columns] += scales[columns] == 0
        return replace(scaling, standardiser=replace(scaling.standardiser, inverse_scale=scales))

    if not 0 < len(constant) <= _MOST_CONSTANT:
        return scaling, constant[:0]
    # Past rows are known by their hashes, so a column that varies by rounding has to stay zero.
    is_same = keeping(constant).matrix(sample.raw.X)[:, constant] == sample.tasks.X[0, constant]
    constant = constant[is_same.all(axis=0)]
    return keeping(constant), constant


def _slopes(prior: Prior, rows: Array, columns: Array) -> Array:
    """Return the root mean square slope of a task's function: toward the ends, or near them."""
    ends = np.column_stack([rows.min(axis=0), rows.max(axis=0)])[columns]
    ends = np.stack([ends, ends + _EDGE * (ends[:, ::-1] - ends)])[..., np.arange(_N_PROBES) % 2]
    rows = rows[np.linspace(0, len(rows) - 1, _N_PROBES).astype(int)]
    factor = np.column_stack([prior.average_mean(), prior.joined_factors()])
    products, start, squares = factor @ factor.T, prior.basis(rows), np.empty((2, len(columns)))
    for part in chunks(len(columns), 2 * _N_PROBES * max(rows.shape[1], prior.basis.width)):
        moved = np.tile(rows, (len(some := columns[part]), 2, 1, 1))
        moved[np.arange(len(some)), ..., some] = ends[:, part].swapaxes(0, 1)
        values = prior.basis(moved.reshape(-1, rows.shape[1])).reshape(len(some), 2, *start.shape)
        changes = np.stack([values[:, 0] - start, values[:, 0] - values[:, 1]])
        squares[:, part] = np.sum(changes @ products * changes, axis=(2, 3))
    steps = np.sum(np.stack([ends[0] - rows[:, columns].T, ends[0] - ends[1]]) ** 2, axis=-1)
    slopes = np.divide(squares, steps, out=np.zeros_like(steps), where=steps > 0)
    return np.sqrt(slopes.max(axis=0, initial=0))


def _measured(model: Model, basis: LearnedBasis, sample: Sample) -> tuple[Scaling, Extrapolation]:
    rows, is_untimed = sample.tasks.X, _is_untimed(model.scaling)
    low, high = rows.min(axis=0), rows.max(axis=0)
    constant = np.flatnonzero(is_untimed & (low == high))
    scaling, constant = _letting_through(model.scaling, constant, sample)
    sizes = np.abs(scaling.standardiser.center * scaling.standardiser.inverse_scale + low)[constant]
    moves, usual = is_untimed & (low < high), rows
    if basis.projection is not None:  # Only a column that it keeps as it is can matter much alone.
        is_used = basis.projection.weights[: len(low)] != 0
        moves &= is_used[:, is_used.sum(axis=0) == 1].any(axis=1)
    if (fences := basis.fences) is not None:  # The way to a far cell would hide the usual slope.
        usual = rows.copy()
        usual[:, fences.columns] = np.clip(rows[:, fences.columns], fences.low, fences.high)
    columns = np.flatnonzero(moves)
    # Under a log link a variance would raise the expected target. A series would take its level
    # for an effect of the distance, and carry that on as the distance grows.
    is_log = scaling.likelihood.link_name == "log"
    is_apart = is_log or model.prior.forecaster is not None
    weights = _slopes(model.prior, usual, columns) * (scaling.y_scale if is_apart else 1)
    box = columns, low[columns], high[columns], weights
    widest = _WIDEST_LOG if is_log else _WIDEST * scaling.y_scale
    departures = constant, low[constant], _ROUNDING * sizes
    return scaling, Extrapolation(*departures, *box, is_apart, widest)


def with_extrapolation(model: Model, sample: Sample) -> Model:
    """Add the functions of :class:`Extrapolation` to a finished model, with a prior mean of zero.

    They are zero at the sample's rows, so all that was learned from those stays as it is. A linear
    form stays linear, and sparse rows and the inputs of a user's own kernel have no useful range.
    """
    prior, past, basis = model.prior, model.past, model.prior.basis
    assert isinstance(basis, LearnedBasis)
    if basis.is_linear or basis.is_through_kernel or sparse.issparse(sample.tasks.X):
        return model
    scaling, added = _measured(model, basis, sample)
    zeros = np.zeros(added.width)
    usual, vague = _DEPARTURE.get(scaling.likelihood.link_name, _ON_OTHER_LINKS)

    def padded(
        components: tuple[Component, ...], departure: float = usual
    ) -> tuple[Component, ...]:
        own = np.diag(np.where(np.arange(added.width) < len(added.constant), departure, 1.0))
        return tuple(
            replace(each, mean=np.append(each.mean, zeros), factor=block_diag(each.factor, own))
            for each in components
        )

    def extended(basis: Basis) -> LearnedBasis:
        assert isinstance(basis, LearnedBasis)
        return replace(basis, extrapolation=added)

    tail, unlabelled = prior.heavy_tail, prior.unlabelled
    if tail is not None:
        tail = replace(tail, components=padded(tail.components, vague))
    if unlabelled is not None:
        unlabelled = replace(unlabelled, mean=np.append(unlabelled.mean, zeros))
    if past is not None:
        past = replace(past, without=tuple((extended(b), padded(c)) for b, c in past.without))
    prior = replace(
        prior,
        basis=extended(basis),
        components=padded(prior.components),
        heavy_tail=tail,
        unlabelled=unlabelled,
    )
    return replace(model, scaling=scaling, prior=prior, past=past)
